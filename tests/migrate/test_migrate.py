"""Schema changes on workerd's D1, through the command line, under a running app."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

import lab
from durable.migrate import applying
from durable.migrate.survey import survey
from durable.migrate.targets import Wrangler
from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import SqlError
from durable.project.source import Source
from durable.testing import Device, Server, delete, upsert
from support import ROOT
from support.projects import durable, make_project
from support.rows import commit, item, report
from support.scans import query_plans, scanning_queries
from support.servers import eventually, refused, retryable, stored

V1 = """
from typing import Annotated
from durable import App, Index, Row, Schema, Since, Table

class Doc(Row):
    id: str
    project_id: str
    # NEW COLUMN
    title: str

SCOPE = ["project:{project_id}"]
docs = Table("docs", Doc, scopes=SCOPE, indexes=[Index("docs by slug", "title", unique=True)])
sealed = Table("sealed", Doc, scopes=SCOPE, payload_only=True)
app = App(Schema(version=1, tables=[docs, sealed]))
"""
V2 = V1.replace("# NEW COLUMN", "stars: Annotated[int | None, Since(2)]").replace(
    "version=1, tables=[docs, sealed]", 'version=2, tables=[docs, sealed, Table("tags", Doc, scopes=SCOPE, since=2)]'
)
V3 = V2.replace("title", "name").replace("version=2", "version=3, floor=3")


def declare(folder, source):
    (folder / "worker/app.py").write_text(source)
    return Source.read(folder / "wrangler.toml").load_app().schema


def run(folder, *arguments, status=0):
    result = durable(folder, "migrate", *arguments)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


def client(server, schema, cursor=-1, client_id=None):
    device = Device(server.http, schema, server.device("t").headers, client_id=client_id)
    for name in ("docs", "sealed"):
        device.subscribe(schema.tables[name], project_id="p")
        device.subscriptions[name].cursor = cursor
    return device


def write(schema, name, *values, base=None):
    table = schema.tables[name]
    return upsert(table, table.row(values[0], "p", *values[1:]), base)


def seen(device, name):
    device.sync()
    table = device.schema.tables[name]
    return [(row.id, *table.to_values(row)[2:]) for row in device.rows(table).values()]


def test_an_app_through_three_versions(tmp_path):
    folder, state = make_project(tmp_path / "app", V1), tmp_path / "app/.wrangler/state"
    v1 = declare(folder, V1)
    conflict = commit(write(v1, "docs", "a", "stale", base=9))
    with Server(folder, state=state) as server:
        old = client(server, v1, client_id="phone")
        assert old.commit(*(write(v1, name, row, row) for name in ("docs", "sealed") for row in "ab")) == "applied"
        assert old.send([conflict]).outcomes == ["sync.version_conflict"]
    v2 = declare(folder, V2)
    assert "no migration yet to add column docs.stars" in run(folder, "check", status=1)
    run(folder, "new", "Add stars!")

    # The new code comes first, by mistake.
    with Server(folder, state=state, migrate=False) as server:
        with retryable():
            client(server, v1).sync()
        eventually(lambda: "durable migrate apply" in server.log())
        assert "run 0002_add_stars.sql" in run(folder, "plan")
        run(folder, "apply")
        old, new = client(server, v1), client(server, v2, client_id="phone")
        for name in ("docs", "sealed"):
            assert new.commit(write(v2, name, "a", 5, "new")) == "applied"
            assert old.commit(write(v1, name, "a", "old"), write(v1, name, "c", "c")) == "applied"
            for cursor in (-1, 0, 0):
                assert seen(client(server, v1, cursor), name) == [("a", "old"), ("b", "b"), ("c", "c")]
                assert seen(client(server, v2, cursor), name) == [("a", 5, "old"), ("b", None, "b"), ("c", None, "c")]
                server.evict("t") if cursor == 0 else None
        replayed = new.send([conflict]).results[0].results[0]
        assert v2.tables["docs"].codec.decode(replayed.server_row) == ("a", "p", None, "a")
        fresh = old.push([write(v1, "docs", "a", "x", base=9)])
        assert v1.tables["docs"].codec.decode(fresh.results[0].results[0].server_row) == ("a", "p", "old")
        assert (fresh.header.required_schema_version, fresh.header.latest_schema_version) == (None, 2)
        assert old.commit(delete(v2.tables["tags"], "a")) == "sync.unknown_table"
        head = stored(server, "t", "_sync_partitions", "seq")[0]["seq"]

    # A rollback: the old code serves, and keeps the column that it does not know. Then a breaking change stops it.
    declare(folder, V1)
    with Server(folder, state=state) as server:
        old = client(server, v1)
        swap = [write(v1, "docs", "a", "spare"), write(v1, "docs", "b", "old"), write(v1, "docs", "a", "b")]
        assert old.commit(*swap) == "applied"
        assert stored(server, "t", "docs", "id, stars, title")[0] == {"id": "a", "stars": 5, "title": "b"}
    declare(folder, V2)
    with Server(folder, state=state) as server:
        assert seen(client(server, v2, head), "docs") == [("a", 5, "b"), ("b", None, "old"), ("c", None, "c")]
        v3 = declare(folder, V3)
        assert "--rename docs.title=NEW" in run(folder, "new", status=1)
        renames = ["--rename", "docs.title=name", "--rename", "tags.title=name", "--rename", "sealed.title=name"]
        run(folder, "new", *renames, "--assert", "SELECT count(*) FROM docs WHERE name != 'b';", "2")
        assert server.migrate() == []
        with retryable():
            client(server, v2).commit(write(v2, "sealed", "z", 1, "z"))
    with Server(folder, state=state) as server:
        header = client(server, v2).sync_once().header
        assert (header.required_schema_version, header.latest_schema_version) == (3, 3)
        assert seen(client(server, v3, 0), "docs") == [("a", 5, "b"), ("b", None, "old"), ("c", None, "c")]
        assert seen(client(server, v3), "sealed") == [("a", 5, "old"), ("b", None, "b"), ("c", None, "c")]
        assert client(server, v3, client_id="phone").send([conflict]).outcomes == ["sync.version_conflict"]
    run(folder, "check")


def test_one_failing_index_costs_one_index(tmp_path):
    plain = V1.replace('Index("docs by slug", "title", unique=True)', "")
    folder, state = make_project(tmp_path, plain), tmp_path / ".wrangler/state"
    indexes = 'Index("first", "id"), Index("it\'s \\"unique\\"", "title", unique=True), Index("last", "id", "title")'
    schema = declare(folder, plain.replace("indexes=[]", f"indexes=[{indexes}]"))
    with Server(folder, state=state) as server:
        server.sql("INSERT INTO docs SELECT 't', key, 'p', value, 1 FROM json_each(?)", json.dumps(list("xxxyyz")))
        rows = stored(server, "t", "docs")
        run(folder, "new")
        for _ in range(2):
            output = run(folder, "apply", status=1)
            assert (
                "on table 'docs' is missing" in output
                and 'CREATE UNIQUE INDEX IF NOT EXISTS "it\'s ""unique"""' in output
            )
            assert all(part in output for part in ("UNIQUE constraint failed", "5 rows share 2 key(s)", "consequence:"))
        inventory = json.loads(run(folder, "inspect", "--json"))["DB"]
        assert {"first", "last"} <= {found["name"] for found in inventory["objects"]}
        assert (len(inventory["drift"]), stored(server, "t", "docs")) == (1, rows)

        device, docs = client(server, schema), schema.tables["docs"]
        attempts = [[write(schema, "docs", "new", title)] for title in "xz"] + [[write(schema, "docs", "0", "x")]]
        assert device.push(*attempts).outcomes == ["sync.constraint_violation"] * 2 + ["applied"]
        eventually(lambda: "index.missing" in server.log())
        assert device.commit(delete(docs, "1"), delete(docs, "2"), write(schema, "docs", "4", "w")) == "applied"
        assert "Built index it's" in run(folder, "apply")
        assert "No drift." in run(folder, "inspect")


@pytest.mark.workerd
def test_looking_writes_nothing(tmp_path):
    folder = make_project(tmp_path, V1)
    declare(folder, V2)
    before = sorted(folder.rglob("*"))
    assert 'ALTER TABLE "docs" ADD COLUMN "stars" INTEGER' in run(folder, "plan", "--sql")
    assert "no migration of the kit's has been applied" in run(folder, "inspect")
    run(folder, "check", status=1)
    assert 'no such column: "typo"' in run(folder, "new", "--replace", 'docs.stars="typo"', status=1)
    declare(folder, V3)
    renaming = ["--rename", "docs.title=name", "--replace", "docs.name=upper(title)"]
    assert "use the new name, name, in the SQL" in run(folder, "new", *renaming, status=1)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.workerd
def test_wrangler_and_the_kit_take_turns(tmp_path):
    """`wrangler d1 execute --local` stands in for `--remote`, which differs in that one flag."""
    folder = make_project(tmp_path, V1)
    project = Project(folder)
    through_wrangler = Wrangler(project, ["--local"])
    assert applying.apply(through_wrangler, project.databases[0]) == []
    with pytest.raises(SqlError, match="no such table"):
        through_wrangler.batch("DB", ["SELECT * FROM nowhere"])
    declare(folder, V2.replace("indexes=[", 'indexes=[Index("by stars", "stars"), '))
    run(folder, "new", "--assert", "SELECT count(*) FROM docs", "0")
    apply = [*toolchain.wrangler(), "d1", "migrations", "apply", "DB", "--local"]
    toolchain.run("apply with wrangler", apply, folder, toolchain.environment())
    assert run(folder, "apply") == "No migration is pending.\n"
    assert list(survey(through_wrangler, "DB").drift(project.load_app().schema.tables.values())) == []

    path = folder / "migrations/0002_schema.sql"
    path.write_text("-- An edit\n" + path.read_text())
    for command in ("seal", "check"):
        assert "0002_schema.sql was edited after it was applied" in run(folder, command, status=1)


@pytest.mark.workerd
def test_a_failed_assertion_aborts_the_migration_on_d1(tmp_path):
    folder = make_project(tmp_path, V1)
    declare(folder, V2)
    run(folder, "new", "--assert", "SELECT 'it''s ' || count(*) FROM docs", "it's 1")
    assert "expected 'it''s 1', found 'it''s 0'" in run(folder, "apply", status=1)
    inventory = json.loads(run(folder, "inspect", "--json"))["DB"]
    assert (inventory["schema_version"], inventory["applied"]) == (1, ["0001_schema.sql"])
    assert "stars" not in json.dumps(inventory["objects"])


def test_d1_has_the_indexes_that_plain_sqlite_gets(server, labs):
    indexes = "SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL ORDER BY name"
    for running, folder in ((server, ROOT), (labs, labs._project.root)):
        with closing(sqlite3.connect(":memory:")) as plain:
            for path in sorted(folder.glob("migrations/*.sql")):
                plain.executescript(path.read_text())
            expected = plain.execute(indexes).fetchall()
        assert [tuple(row.values()) for row in running.sql(indexes)] == expected
        across = [name for name, _, sql in expected if not re.search(r'\("?_sync_partition"?, ', sql)]
        assert across == ["_sync_untagged_epochs"]


def test_every_query_searches(labs, partition):
    """The shared servers repeat this check when they stop, over the queries of every test."""
    device = labs.device(partition)
    device.commit(item("a", slug="x"), item("b"))
    device.commit(item("a", slug="y"), delete(lab.items, "b"))
    for method, arguments in [("scan", [{"org_id": ["o", "p"]}]), ("count", [{"projectId": "p"}]), ("get", ["z"])]:
        report(device, ["call", method, "items", arguments, {}])
    report(device, ["call", "scan_by_index", "items", ["items_by_kind", "p", None], {}])
    labs.evict(partition)
    for cursor in (-1, 0):
        device.subscribe(lab.items, projectId=["p", "q"])
        device.subscriptions["items"].cursor = cursor
        device.sync()
    steps = "\n".join(step for steps in query_plans(labs).values() for step in steps)
    assert all(f"INDEX {name}" in steps for name in ("items_by_kind", "items_by_slug", "_sync_scope:items:org_id"))
    assert scanning_queries(labs) == []
    with refused("sync.unknown_table"):
        device.subscriptions["items"].table = "_sync_results"
        device.sync()
