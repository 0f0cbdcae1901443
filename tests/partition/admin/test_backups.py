"""Several databases, and exporting, importing and deleting a partition."""

import json
import math
from functools import partial
from pathlib import Path

import msgspec
import pytest

import lab
from durable import Check, Index, Row, Schema, Table
from durable.backup import api, archive
from durable.backup.api import AdminApi, Described
from durable.backup.verify import verify
from durable.errors import Unavailable
from durable.partition.base.host import Databases
from durable.partition.base.placement import Placement
from durable.project.errors import ProjectError
from durable.schema import ddl
from durable.schema.shape import TableShape
from durable.storage import head
from durable.storage.database import Statement
from durable.testing import delete, upsert
from durable.testing.fakes import MemoryHost, SqliteD1
from operated import Post, app, posts
from support import ROOT
from support.admin import admin, events, operate
from support.projects import durable, first_migration
from support.rows import fill, item
from support.servers import eventually

DATABASES = ("DB", "MORE")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(api, "FIRST_PAUSE_SECONDS", 0)


def holdings(server, partition, database):
    """The partition's rows in each table that has any."""
    listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(sql, '_sync_partition')"
    tables = server.sql(listing, database=database)
    counts = {
        name: server.sql(f'SELECT count(*) AS n FROM "{name}" WHERE _sync_partition = ?', partition, database=database)
        for name in (table["name"] for table in tables)
    }
    search = """SELECT count(*) AS n FROM "_sync_search:posts" WHERE tenant = hex(?)"""
    counts["search"] = server.sql(search, partition, database=database)
    return {name: found[0]["n"] for name, found in counts.items() if found[0]["n"]}


def home(server, partition):
    return admin(server, "status", partition=partition).json()["database"]


def replica(server, partition):
    device = server.device(partition)
    device.subscribe(lab.items, projectId="p")
    device.subscribe(lab.numbered, shelf="1")
    for table in (lab.samples, lab.opaque, lab.wide, posts):
        device.subscribe(table, project_id="p")
    device.sync()
    return device


def contents(device):
    return {table.name: (device.rows(table), device.versions(table)) for table in app.schema.tables.values()}


def populate(server, partition):
    device = server.device(partition)
    odd = lab.Sample("\0é😀", "p", "a\0\n\u2028", -(2**53) + 1, -math.inf, True, '{"a": 1}', bytes(range(256)))
    attached = lab.Sample("", "p", real=0.1, data=b"", file=device.upload(b"blob" * 500_000))
    rows = [upsert(table, row) for table in (lab.samples, lab.opaque) for row in (odd, attached)]
    large = [upsert(lab.samples, lab.Sample(f"big{n}", "p", data=bytes([n]) * 900_000)) for n in range(3)]
    others = [upsert(lab.numbered, lab.Numbered(-7, 1)), upsert(lab.wide, lab.Wide("w", "p", *"x" * 95))]
    assert device.commit(*rows, *large, *others, upsert(posts, Post("a", title="mail")), commit_id="first") == "applied"
    assert device.commit(upsert(posts, Post("a", title="stale"), 7), commit_id="second") == "sync.version_conflict"
    fill(device, (item(f"{n:04}", slug=str(n)) for n in range(2500)))
    eventually(lambda: operate("reactions", partition, "--json")[0]["status"] == "dead-letter")
    return device


def test_partitions_spread_over_the_databases_and_stay(operated, partition):
    names = [f"{partition}-{n}" for n in range(24)]
    for name in names:
        assert operated.device(name).commit(item("a")) == "applied"
    placed = {each["name"]: each["database"] for each in operate("list", "--json") if each["name"] in names}
    assert (sorted(placed), set(placed.values())) == (sorted(names), set(DATABASES))
    twin = operated.device(names[0], twin=True)  # Its object has no record of the placement.
    assert twin.commit(item("b")) == "applied"
    assert [holdings(operated, names[0], each).get("items") for each in DATABASES].count(2) == 1
    operated.device(names[0]).sync()
    assert operated._workerd.control("located") == {"jurisdiction": "eu", "locationHint": "weur"}


def test_adding_a_database_moves_nobody(in_process):
    world, bound = in_process(app), {name: SqliteD1([first_migration(app.schema)]) for name in "AB"}

    def visit(name, host, listed, taking):
        placement = Placement(Databases({each: bound[each] for each in listed}, taking), app.schema, name, host)
        advance = head.advance(None, "epoch", 0)
        world.run(placement.batch([Statement(advance.sql, (name, *advance.params))]))
        return world.run(placement.find())

    host = MemoryHost("old")
    assert visit("old", host, "A", "A") == "A"
    assert [visit("old", host, "AB", "B"), visit("old", MemoryHost("old"), "AB", "B")] == ["A", "A"]
    assert visit("new", MemoryHost("new"), "AB", "B") == "B"
    with pytest.raises(Unavailable, match="does not list"):
        visit("old", host, "B", "B")


def test_a_partition_comes_back_whole_in_another_database(operated, partition, tmp_path):
    writer, file = populate(operated, partition), tmp_path / "backup"
    reader, source = replica(operated, partition), home(operated, partition)
    before, figures = contents(reader), admin(operated, "status", partition=partition).json()
    assert "Exported 2510 rows and 1 blobs, as of commit 6" in operate("export", partition, file)
    writer.commit(item("later"), delete(lab.items, "0000"), upsert(posts, Post("a", title="changed")))
    orphan = json.loads(writer.upload(b"orphan"))["blobId"]
    (target,) = set(DATABASES) - {source}
    with reader.connect() as live:
        live.drain()
        operate("import", partition, file, "--database", target)
        assert live.wait_closed()[0] == 1012
    assert reader.sync_once().header.reset_required
    reader.sync()
    assert contents(reader) == before
    after = admin(operated, "status", partition=partition).json()
    assert (after["database"], after["rows"], after["seq"]) == (target, 2510, 6)
    assert figures["bytes"] / 4 < after["bytes"] < figures["bytes"]  # A backup holds no log.
    assert holdings(operated, partition, source) == {"_sync_partitions": 1}
    assert [each["database"] for each in operate("list", "--json") if each["name"] == partition] == [target]
    assert [[row["id"] for row in reader.query("find", text=word)] for word in ("mail", "changed")] == [["a"], []]
    writer.epoch = reader.epoch
    replays = [writer.commit(item("x"), commit_id=name) for name in ("first", "second", "third")]
    assert replays == ["cached", "sync.version_conflict", "applied"]
    assert operate("reactions", partition, "--json")[0]["status"] == "dead-letter"
    swept = operated.sql("SELECT blob_id FROM _sync_blobs WHERE _sync_partition = ?", partition, database=target)
    assert {"blob_id": orphan} in swept

    copy = f"{partition}/../?copy é"
    operate("import", copy, file)
    clone = replica(operated, copy)
    assert contents(clone) == before
    blob = json.loads(clone.rows(lab.samples)[""].file)["blobId"]
    assert clone.http.get(f"/blobs/{blob}", headers=clone.headers).content == b"blob" * 500_000


def test_an_export_is_one_moment_while_commits_go_on(operated, partition, tmp_path, monkeypatch):
    device, post, rounds = operated.device(partition), AdminApi.post, []
    fill(device, (item(f"{n:04}", amount=0, slug=str(n)) for n in range(4500)))

    def post_and_commit(*arguments, **fields):
        answer = post(*arguments, **fields)
        n = len(rounds) + 1
        # The first page's slug passes to a row of the last page, and their amounts always add up to nothing.
        changes = item(f"{n:04}", amount=n), item(f"{4499 - n}", amount=-n, slug=str(n)), delete(lab.items, f"1{n:03}")
        rounds.append(device.commit(*changes))
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(AdminApi, "post", post_and_commit)
        operate("export", partition, tmp_path / "backup")
    lines = [json.loads(line) for line in (tmp_path / "backup").read_text().splitlines()]
    rows, during = [line["values"] for line in lines if line["kind"] == "row"], lines[0]["seq"] - 9
    assert set(rounds) == {"applied"} and 5 < during < len(rounds)
    assert (len(rows), sum(row["amount"] for row in rows)) == (4500 - during, 0)
    assert sum(row["amount"] > 0 for row in rows) == during
    assert sum(line.get("of") == "result" for line in lines) == lines[0]["seq"]
    operate("import", partition, tmp_path / "backup")


def test_a_damaged_file_changes_nothing(operated, partition, tmp_path):
    device, file = operated.device(partition), tmp_path / "backup"
    device.commit(item("a", kind="original"), upsert(lab.samples, lab.Sample("s", "p", file=device.upload(b"x"))))
    operate("export", partition, file)
    whole = file.read_bytes()
    lines = whole.splitlines(keepends=True)
    for damaged in [
        b"",
        whole[:-1],
        whole[: len(whole) // 2],
        b"".join(lines[:-1]),
        b"".join([lines[0], *lines[2:]]),
        whole + b"\n",
        whole + whole,
        whole.replace(b"original", b"Original"),
        whole.replace(b"\n", b"\r\n"),
        whole.replace(b'"version":1', b'"version":2', 1),
        whole.decode().encode("utf-16"),
        b"[" * 100_000,
    ]:
        file.write_bytes(damaged)
        done = durable(ROOT, "partitions", "import", partition, file)
        assert (done.exit_code, done.output.splitlines()[-1].startswith(f"Error: {file} ")) == (1, True), done.output
    assert device.commit(item("b")) == "applied"


def test_delete_leaves_nothing_and_spares_the_neighbour(operated, partition, tmp_path):
    neighbour = f"{partition}-2"
    operated.device(neighbour).commit(upsert(posts, Post("a")))
    operated.device(neighbour).upload(b"theirs")
    device = populate(operated, partition)
    replica(operated, partition)
    kept = ddl.create_table(posts, "old_v1")
    operated.sql(kept, database=home(operated, partition))
    operated.sql(
        "INSERT INTO old_v1 VALUES (?, 'set aside', 'p', 't', 1)", partition, database=home(operated, partition)
    )
    assert device.commit(upsert(posts, Post("slow", title="mail"))) == "applied"
    eventually(lambda: operate("reactions", partition, "--json")[0]["status"] == "leased")
    operated.inject("late", match="SET lock = ?2")
    operated.inject("after", match="DELETE FROM _sync_partitions")
    assert durable(ROOT, "partitions", "delete", partition).exit_code == 1
    with device.connect() as live:
        live.drain()
        operate("delete", partition, "--yes")
        assert live.wait_closed()[0] == 1012
    operated.release()
    operated.advance_clock(21)  # The handler returns.
    eventually(lambda: events(operated, partition=partition, event="reaction.unrecorded"))
    assert admin(operated, "status", partition=partition).status_code == 404
    assert "no such partition" in durable(ROOT, "partitions", "export", partition, tmp_path / "backup").output
    assert "no database held" in durable(ROOT, "partitions", "delete", partition, "--yes").output
    assert [holdings(operated, partition, each) for each in DATABASES] == [{}, {}]
    assert (operated.r2_objects(partition), list(tmp_path.iterdir())) == ({}, [])
    assert (len(operated.r2_objects(neighbour)), len(operated.device(neighbour).query("find", text="t"))) == (1, 1)
    assert device.sync_once().header.reset_required
    assert sum(bucket["commits"] for bucket in admin(operated, "status", partition=partition).json()["activity"]) == 0


@pytest.mark.parametrize("action", ["NO ACTION", "SET NULL", "CASCADE"])
def test_the_apps_own_rows_are_never_erased_by_an_import(operated, partition, tmp_path, action):
    device = operated.device(partition)
    device.commit(item("a"))
    operate("export", partition, tmp_path / "backup")
    sql = partial(operated.sql, database=home(operated, partition))
    sql(f"CREATE TABLE own (tenant, item, FOREIGN KEY (tenant, item) REFERENCES items ON DELETE {action})")
    try:
        sql("INSERT INTO own VALUES (?, 'a')", partition)
        assert "your own table 'own'" in durable(ROOT, "partitions", "import", partition, tmp_path / "backup").output
        assert (device.commit(item("b")), len(sql("SELECT * FROM own"))) == ("applied", 1)
        operate("import", f"{partition}-2", tmp_path / "backup", "--database", home(operated, partition))
        assert durable(ROOT, "partitions", "delete", partition, "--yes").exit_code == (action != "CASCADE")
    finally:
        sql("DROP TABLE own")


@pytest.mark.parametrize(
    ("fields", "more", "problem"),
    [
        ({"title": str, "added": int | None}, {}, None),
        ({"title": str, "added": int}, {}, "is no integer"),
        ({"title": int}, {}, "no column posts.title of this type"),
        ({"name": str}, {}, "no column posts.title"),
        ({"title": str}, {"indexes": [Index("once", "title", unique=True)]}, "the key in once occurs twice"),
        ({"title": str}, {"checks": [Check("c", "title != 't'")]}, "breaks"),
    ],
)
def test_a_file_is_held_against_the_servers_schema_first(tmp_path, fields, more, problem):
    with (tmp_path / "backup").open("w+b") as file:
        writer = archive.Writer(file)
        writer.write(archive.Header(archive.FORMAT, 1, "p", 1, 0, 1, [TableShape.of(posts)]))
        for row_id in "ab":
            writer.write(archive.Row("posts", 1, {"id": row_id, "project_id": "p", "title": "t"}))
        writer.end()
        row = msgspec.defstruct("Newer", [("id", str), ("project_id", str), *fields.items()], bases=(Row,))
        schema = Schema(version=2, tables=[Table("posts", row, scopes=lab.PROJECT, **more)])
        server = Described(2, [TableShape.of(schema.tables["posts"])], 1, {"DB": ["once"], "UNBUILT": []})
        with pytest.raises(ProjectError, match="below the server's floor"):
            verify(Path(), file, msgspec.structs.replace(server, floor=2), None)
        if "indexes" in more:
            assert verify(Path(), file, server, "UNBUILT").counts == {"rows": 2}
        if problem is None:
            assert verify(Path(), file, server, None).counts == {"rows": 2}
        else:
            with pytest.raises(ProjectError, match=problem):
                verify(Path(), file, server, None)
