"""An import that fails or is given up leaves the old data serving. Nor does a delete leave anything behind."""

import json
import threading
from functools import partial

import httpx
import pytest

import lab
from durable.backup import api, restore
from durable.partition.admin import importer, swap
from durable.protocol.jsontext import content_id
from durable.schema import ddl
from durable.testing import upsert
from operated import Post, posts
from support import ROOT
from support.admin import ADMIN_SECRET, admin, operate
from support.projects import durable
from support.rows import fill, item
from support.servers import eventually, refused, reset, retryable

from test_backups import DATABASES, contents, holdings, home, replica

LOAD = 'INSERT INTO "items" (_sync_partition'
PASSING = ("_sync_blobs", "_sync_segments")
STAGE = ':parts" SELECT'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(api, "FIRST_PAUSE_SECONDS", 0)


class Case:
    """A partition whose backup has two rows of one kind, which its present rows do not."""

    def __init__(self, server, name, file, size):
        self.server, self.name, self.file = server, name, file
        self.writer = server.device(name)
        self.writer.commit(item("a", kind=name), item("b", kind=name), upsert(posts, Post("p", title="before")))
        operate("export", name, file)
        self.exported = contents(replica(server, name))
        self.writer.commit(item("b", kind=f"{name} b"), upsert(posts, Post("p", title="after")))
        if size == "large":
            for n in range(swap.ONE_BATCH_BYTES // 1_800_000 + 1):
                self.writer.commit(upsert(lab.samples, lab.Sample(f"big{n}", "p", data=bytes([n]) * 900_000)))
            fill(self.writer, (item(f"{n:04}") for n in range(1500)))
        self.reader = replica(server, name)
        self.home = home(server, name)
        self.target = next(each for each in DATABASES if (each == self.home) != (size == "moving"))
        self.held = self.holdings()
        self.dropped = []

    def holdings(self):
        found = [holdings(self.server, self.name, each) for each in DATABASES]
        return [{name: n for name, n in each.items() if name not in PASSING} for each in found]

    def create(self, kind, definition, *params):
        self.server.sql(f"CREATE {kind} own {definition}", *params, database=self.target)
        self.dropped.append(f"DROP {kind.split()[-1]} own")

    def run_import(self):
        return durable(ROOT, "partitions", "import", self.name, self.file, "--database", self.target)

    def own_tables(self):
        listing = "SELECT name FROM sqlite_master WHERE name GLOB '_sync_import:*'"
        return [table for each in DATABASES for table in self.server.sql(listing, database=each)]

    def assert_unchanged(self):
        assert self.holdings() == self.held
        assert self.reader.sync_once().is_idle
        assert contents(replica(self.server, self.name)) == contents(self.reader)
        assert [row["id"] for row in self.reader.query("find", text="after")] == ["p"]
        assert self.writer.commit(item("next")) == "applied"

    def assert_replaced(self):
        assert self.reader.sync_once().header.reset_required
        self.reader.sync()
        assert (contents(self.reader), self.own_tables()) == (self.exported, [])
        assert [len(self.reader.query("find", text=word)) for word in ("before", "after")] == [1, 0]


@pytest.fixture
def make_case(operated, partition, tmp_path):
    made = []
    yield lambda size: made.append(Case(operated, partition, tmp_path / "backup", size)) or made[0]
    operated.release()
    for statement in made[0].dropped:
        operated.sql(statement, database=made[0].target)
    operate("delete", partition, "--yes")
    assert made[0].own_tables() == []


@pytest.mark.parametrize("size", ["small", "large", "moving"])
@pytest.mark.parametrize(
    ("kind", "definition", "cause"),
    [
        ("UNIQUE INDEX", "ON items (_sync_partition, kind) WHERE kind = '{}'", "UNIQUE constraint failed"),
        ("UNIQUE INDEX", "ON items (kind) WHERE kind = '{}'", "UNIQUE constraint failed"),
        ("TRIGGER", "BEFORE INSERT ON items WHEN new.kind = '{}' BEGIN SELECT RAISE(ABORT, 'no way'); END", "no way"),
        ("INDEX", "ON posts (json(title)) WHERE title = 'before' AND _sync_partition = '{}'", "malformed JSON"),
    ],
)
def test_the_old_data_serves_whatever_the_database_refuses(make_case, size, kind, definition, cause):
    case = make_case(size)
    case.create(kind, definition.format(case.name))
    done = case.run_import()
    assert (done.exit_code, "nothing was imported" in done.output, cause in done.output) == (1, True, True)
    assert case.own_tables() == []
    case.assert_unchanged()


@pytest.mark.parametrize("size", ["small", "large"])
def test_rows_that_may_not_be_deleted_stay(make_case, size):
    case = make_case(size)
    case.create("TRIGGER", "BEFORE DELETE ON items WHEN old.id = 'b' BEGIN SELECT RAISE(ABORT, 'kept'); END")
    assert "kept" in case.run_import().output
    case.assert_unchanged()


@pytest.mark.parametrize("size", ["small", "large", "moving"])
def test_the_apps_constraints_do_not_see_old_rows_beside_new_ones(make_case, size):
    case = make_case(size)
    case.create("UNIQUE INDEX", f"ON posts (id) WHERE _sync_partition = '{case.name}'")
    assert case.run_import().exit_code == 0
    case.assert_replaced()


def test_an_import_that_is_cut_off_changes_nothing_and_resumes(make_case, operated, monkeypatch):
    case = make_case("small")
    monkeypatch.setattr(restore, "STEP_LINES", 2)
    operated.inject("late", match=STAGE, skip=1, times=api.ATTEMPTS)
    done = case.run_import()
    assert (done.exit_code, "Nothing was replaced; run this again to resume" in done.output) == (1, True)
    operated.evict(case.name)
    case.assert_unchanged()

    staged, load = [], restore._load
    monkeypatch.setattr(restore, "_load", lambda *args: staged.append(args[2]["step"]) or load(*args))
    operated.inject("after", match=STAGE)
    operated.inject("after", match=LOAD)
    assert (case.run_import().exit_code, staged) == (0, [1, 2])
    assert all("no such table" in error for error in operated.release())
    case.assert_replaced()


def test_what_was_staged_is_dropped_after_a_day(make_case, operated):
    case = make_case("small")
    operated.inject("before", match=LOAD, times=api.ATTEMPTS)
    assert "either its old data or all of the file's" in case.run_import().output
    assert len(case.own_tables()) == 2
    operated.advance_clock(importer.STAGED_MS / 1000, case.name)
    eventually(lambda: not case.own_tables())
    reset(operated)
    assert contents(replica(operated, case.name)) == contents(case.reader)


def test_a_swap_whose_caller_has_gone_is_seen_through(make_case, operated, monkeypatch):
    case, post = make_case("large"), api.AdminApi.post

    def give_up(self, action, *arguments, **fields):
        if action == "import/finish":
            operated.inject("before", match=LOAD)
            with pytest.raises(api.ProjectError):
                monkeypatch.setattr(api, "ATTEMPTS", 1)
                post(self, action, *arguments, **fields)
            raise KeyboardInterrupt
        return post(self, action, *arguments, **fields)

    with monkeypatch.context() as patch:
        patch.setattr(api.AdminApi, "post", give_up)
        assert case.run_import().exit_code == 1
    eventually(lambda: not case.own_tables())
    case.assert_replaced()


def test_a_delete_takes_over_from_a_swap(make_case, operated, pool):
    case, twin = make_case("large"), operated.device("any", twin=True).headers["x-dev-twin"]
    post = partial(api.AdminApi(operated.http, ADMIN_SECRET).post, partition=case.name)
    lock = post("import/begin", id="one row")["lock"]
    post("import/load", lock=lock, step=0, rows=[("items", 1, {"id": "x", "org_id": "o", "project_id": "p"})])
    operated.inject("hold", match=LOAD)
    importing = pool.submit(post, "import/finish", lock=lock, step=1, seq=0, epoch="e")
    operated.wait_until_held()
    with retryable():
        case.reader.sync()
    assert admin(operated, "status", partition=case.name).json()["state"] == "importing"
    with httpx.Client(base_url=operated.url, headers={"x-dev-twin": twin}, trust_env=False, timeout=60) as other:
        restore.delete(api.AdminApi(other, ADMIN_SECRET), case.name, lambda *_: None)
    operated.release()
    with pytest.raises(api.AdminError, match="taken over"):
        importing.result()
    assert (case.holdings(), case.own_tables()) == ([{}, {}], [])
    assert operated.device(case.name).commit(item("a")) == "applied"


def test_a_table_that_a_migration_has_added_is_replaced_too(make_case, operated):
    case = make_case("small")
    sql = partial(operated.sql, database=case.home)
    case.create("TABLE", ddl.create_table(posts, "x").removeprefix('CREATE TABLE "x" '))
    sql("INSERT INTO own VALUES (?1, 'old', 'p', 't', 1), (?1 || '-2', 'theirs', 'p', 't', 1)", case.name)
    assert "the partition has rows in 'own'" in case.run_import().output
    case.dropped.append("DELETE FROM _sync_tables WHERE name = 'own'")
    sql("INSERT INTO _sync_tables VALUES ('own', '{}')")
    assert case.run_import().exit_code == 0
    assert sql("SELECT id FROM own") == [{"id": "theirs"}]


def test_rows_that_refer_by_another_key_stop_an_import(make_case, operated):
    case = make_case("small")
    sql = partial(operated.sql, database=case.home)
    sql('DELETE FROM "select"')  # The key below spans partitions, and earlier tests have left theirs.
    case.create("TABLE", '(id TEXT REFERENCES "select" (_sync_row_id) ON DELETE CASCADE)')
    sql('CREATE UNIQUE INDEX own_key ON "select" (_sync_row_id)')
    case.dropped.append("DROP INDEX own_key")
    assert case.writer.commit(upsert(lab.numbered, lab.Numbered(7001, 1))) == "applied"
    sql("INSERT INTO own VALUES ('7001')")
    assert ("your own table 'own'" in case.run_import().output, len(sql("SELECT * FROM own"))) == (True, 1)


@pytest.mark.parametrize(
    ("definition", "is_erased"),
    [
        ("([_sync_partition] TEXT, id TEXT, PRIMARY KEY([_sync_partition],id))without rowid", True),
        ("(_SYNC_PARTITION TEXT, rowid TEXT, CONSTRAINT pk PRIMARY KEY (_SYNC_PARTITION, rowid)) STRICT", True),
        ("(_sync_partition TEXT PRIMARY KEY, id TEXT) WITHOUT ROWID", True),
        ("(_sync_partition TEXT, id TEXT)", False),
    ],
)
def test_a_delete_knows_a_table_by_its_key_and_names_any_other(make_case, operated, definition, is_erased):
    case = make_case("small")
    case.create("TABLE", definition)
    operated.sql("INSERT INTO own VALUES (?1, 'mine'), (?1 || '-2', 'theirs')", case.name, database=case.home)
    said = durable(ROOT, "partitions", "delete", case.name, "--yes").output
    left = [list(row.values())[1] for row in operated.sql("SELECT * FROM own", database=case.home)]
    assert (left, "Your own table 'own'" in said) == (["theirs"] if is_erased else ["mine", "theirs"], not is_erased)
    operated.device(case.name).commit(item("a"))


def test_an_upload_that_a_delete_overtakes_leaves_nothing(operated, partition, pool):
    device, data, deleted = operated.device(partition), b"late" * 50_000, threading.Event()

    def body():
        yield data[:100_000]
        deleted.wait(60)
        yield data[100_000:]

    device.commit(item("a"))
    headers = {**device.headers, "content-length": str(len(data))}
    upload = pool.submit(device.http.put, f"/blobs/{content_id(data)}", content=body(), headers=headers)
    eventually(lambda: "_sync_blobs" in holdings(operated, partition, home(operated, partition)))
    operate("delete", partition, "--yes")
    deleted.set()
    assert (upload.result().status_code, operated.r2_objects(partition)) == (503, {})
    assert [holdings(operated, partition, each) for each in DATABASES] == [{}, {}]


def test_a_refused_import_into_a_new_name_leaves_no_blob(make_case, operated):
    case = make_case("small")
    blob = json.loads(file := case.writer.upload(b"photo"))["blobId"]
    case.writer.commit(upsert(lab.samples, lab.Sample("s", "p", file=file)))
    operate("export", case.name, case.file)
    case.create("UNIQUE INDEX", f"ON items (kind) WHERE kind = '{case.name}'")
    done = durable(ROOT, "partitions", "import", f"{case.name}-copy", case.file, "--database", case.home)
    assert (done.exit_code, operated.r2_objects(f"{case.name}-copy")) == (1, {})
    assert list(operated.r2_objects(case.name)) == [f"{case.name}/blobs/{blob}"]


@pytest.mark.parametrize("renamed", [False, True])
def test_devices_follow_a_tenant_to_a_new_name_only_if_told(make_case, operated, renamed):
    case = make_case("small")
    operate("import", f"{case.name}-new", case.file, *(["--renamed"] if renamed else []))
    case.reader.headers = operated.device(f"{case.name}-new").headers
    if renamed:
        case.assert_replaced()
    else:
        with refused("sync.forbidden"):
            case.reader.sync()
