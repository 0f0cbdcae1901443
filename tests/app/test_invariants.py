"""Declared invariants, audits, and the migration of checks and search indexes."""

import json
from pathlib import Path
from typing import Annotated

import apsw
import pytest

import office
from durable import App, Check, Encrypted, Row, Schema, SchemaError, Table
from durable.migrate.choices import Choices
from durable.migrate.inventory import Inventory
from durable.migrate.migrations import compose
from durable.migrate.plan import Plan
from durable.migrate.survey import replay, survey
from durable.migrate.targets import Local
from durable.project.errors import SqlError
from durable.project.migration_folder import MigrationFolder
from durable.testing import delete, upsert
from office import File, Folder, Trail, files, folders, jobs, trail
from support.rows import comment_edits, comments, note, put
from support.servers import d1_cost, stored, stored_ids


def verdict(device, *operations):
    reply = device.push(operations)
    if reply.outcomes == ["applied"]:
        return "applied"
    record = reply.results[0].results[0]
    details = json.loads(reply.frames[-1].entries[0].details) if len(reply.frames) > 1 else {}
    return record.code, record.op_index, details.get("fieldPaths")


def test_rules_name_themselves_and_their_fields(offices, partition):
    device = offices.device(partition)
    assert verdict(device, put(File("a", size=5)), put(File("b", name="BIG", size=500)), put(File("c"))) == "applied"
    assert verdict(device, put(File("x")), put(File("y", size=500))) == ("file.size", 1, ["name", "size"])
    assert verdict(device, put(File("a", size=4))) == ("file.shrinks", 0, ["size"])
    assert verdict(device, put(File("a", size=5, owner="x"))) == ("file.owner", 0, ["owner"])
    assert verdict(device, delete(files, "a"), put(File("a", size=4))) == ("file.shrinks", 1, ["size"])
    assert verdict(device, delete(files, "a"), put(File("a", size=5, owner="x"))) == ("file.owner", 1, ["owner"])
    assert verdict(device, put(File("a", size=6)), delete(files, "b")) == "applied"
    with pytest.raises(SqlError, match="CHECK constraint failed"):
        offices.sql("UPDATE files SET size = -1 WHERE _sync_partition = ?", partition)
    assert list(survey(Local(offices._workerd), "DB").drift(office.schema.tables.values())) == []


def test_references_hold_in_the_candidate_state(offices, partition):
    device = offices.device(partition)
    assert verdict(device, put(File("x")), put(File("a", folder="quiet"))) == ("file.folder", 1, ["folder"])
    assert verdict(device, put(File("a", folder="quiet")), put(Folder("quiet"))) == "applied"
    assert verdict(device, put(File("x")), delete(folders, "quiet")) == ("file.folder", 1, ["id"])
    assert verdict(device, delete(folders, "quiet"), put(Folder("quiet"))) == "applied"
    assert device.push([delete(folders, "quiet"), delete(files, "a")], [put(File("b", folder="quiet"))]).outcomes == [
        "applied",
        "file.folder",
    ]
    names = [f"quiet{n}" for n in range(100)]
    device.commit(*(put(Folder(name)) for name in names))
    calls = []
    for operations in ([put(File(name, folder=name)) for name in names[:50]], [delete(folders, n) for n in names[50:]]):
        with d1_cost(offices) as cost:
            assert device.commit(*operations) == "applied"
        calls.append(cost["calls"])
    assert calls == [1, 2]  # The folders are remembered, but not which files refer to them.


def test_a_parent_outside_the_writers_scopes_is_missing(offices, partition):
    offices.device(partition).commit(put(Folder("quiet", "q")))
    outcomes = [
        offices.device(partition, scopes={"project_id": held}).commit(put(File("a", folder="quiet")))
        for held in (["p"], ["p", "q"])
    ]
    assert outcomes == ["file.folder", "applied"]


def test_a_value_that_makes_a_check_read_the_clock_fails_it():
    (check,) = things(checks=[Check("c", "date(name) IS NOT NULL")]).checks
    assert [check.holds(("1", name, None)) for name in ("2026-01-01", "now", "x")] == [True, False, False]


def test_an_audit_row_is_part_of_the_commit_and_only_the_server_writes_it(offices, partition):
    device = offices.device(partition)
    assert len(device.push([put(Folder("f")), delete(folders, "absent")]).results[0].results) == 2
    assert verdict(device, put(Folder("g")), put(File("a", folder="nope")))[0] == "file.folder"
    assert verdict(device, put(Folder("quiet")), delete(folders, "f")) == "applied"
    assert verdict(device, put(File("a")), put(Folder("f"))) == ("sync.constraint_violation", 1, None)
    assert verdict(device, put(Trail("forged", "p", "bob"))) == ("sync.forbidden", 0, None)
    assert device.command("run", source="[Delete(trail, 'f:upsert:1')]")["results"][0]["code"] == "trail.final"
    assert stored_ids(offices, partition, "trail") == ["f:delete:None", "f:upsert:1"]
    device.subscribe(trail, project_id="p")
    device.subscriptions["trail"].cursor = 0
    assert [frame.commit_seq for frame in device.sync_once().sections["trail"].commits] == [1, 2]


def test_the_examples_comments(server, partition):
    def comment(text, note_id="n"):
        return upsert(comments, comments.row("c", "p", note_id, text))

    commits = [
        [comment("a")],
        [note("n"), comment(" ")],
        [note("n"), comment("a")],
        [comment("b")],
        [comment("b", "m")],
    ]
    outcomes = ["comment.note_required", "comment.empty", "applied", "applied", "comment.cannot_move"]
    assert server.device(partition).push(*commits).outcomes == outcomes
    assert stored(server, partition, comment_edits.name, "actor, old_text") == [{"actor": "alice", "old_text": "a"}]


class Thing(Row):
    id: str
    name: str
    secret: Annotated[bytes, Encrypted()] | None = None


def things(row=Thing, **more):
    return Table("things", row, scopes=["thing:{id}"], **more)


@pytest.mark.parametrize(
    "sql",
    [
        "name IN (SELECT name FROM things)",
        "name != (SELECT 1)",
        "random() > length(name)",
        "name < date('now')",
        "CASE WHEN name IS NULL THEN 1 ELSE name < date('now') END",
        "name IS NULL OR name < datetime( )",
        'name != "nope"',
        "nope > 1",
        "name != ';'",
        "name != ?",
        "count(name) > 0",
        "length(secret) > 3",
        "1",
        "",
    ],
)
def test_a_check_that_d1_cannot_enforce_is_refused(sql):
    with pytest.raises(SchemaError, match="D1 cannot enforce the check 'c'"):
        things(checks=[Check("c", sql)])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: [app.audit(a, into=b)(print) for a, b in ((files, trail), (trail, jobs))], "chain"),
        (lambda app: [app.audit(a, into=b)(print) for a, b in ((trail, jobs), (files, trail))], "chain"),
        (lambda app: app.audit(files, into=files)(print), "chain"),
        (lambda app: app.reference("r", files, "name", folders), "needs an Index"),
        (lambda app: app.reference("r", files, "size", folders), "the type of the key"),
        (lambda app: app.immutable("r", files, "nope"), "unknown column"),
        (lambda app: app.append_only("sync.r", files), "cannot be reported"),
        (lambda app: app.rule("r", files, on="update")(print), "a list of events"),
        (lambda app: app.rule("r", files)(office.linger), "plain function"),
        (lambda app: app.search("s", jobs, params=office.Words, row=office.Id), "no columns to search"),
        (lambda app: things(payload_only=True, checks=[Check("c", "name != ''")]), "payload_only"),
    ],
)
def test_wrong_declarations(declare, message):
    with pytest.raises(SchemaError, match=message):
        declare(App(office.schema))


def test_checks_and_search_follow_their_table_through_migrations():
    class Renamed(Row):
        id: str
        title: str
        secret: Annotated[bytes, Encrypted()] | None = None

    database, done = apsw.Connection(":memory:"), []

    def migrate(table, version=1, **choices):
        schema = Schema(version=version, floor=version, tables=[table])
        plan = Plan(replay(done) if done else Inventory(), schema, Choices(choices, (), (), {}))
        assert plan.problems == []
        file = compose(MigrationFolder(Path("no such folder")), "", plan)
        with database:
            database.execute(file.text).fetchall()
        done.append(file)
        assert (list(replay(done).drift([table])), Plan(replay(done), schema).statements) == ([], [])

    def found():
        return database.execute("SELECT id FROM \"_sync_search:things\"('word')").fetchall()

    migrate(things())
    database.execute("INSERT INTO things VALUES ('t', '1', 'word', NULL, 1)")
    strict = things(checks=[Check("long", "length(name) > 4")], search=["name"])
    assert len(list(replay(done).drift([strict]))) == 2
    with pytest.raises(apsw.SQLError, match="rows of things that break long"):
        migrate(strict)
    migrate(things(checks=[Check("long", "length(name) > 3")], search=["name"]))
    assert found() == [("1",)]
    migrate(
        things(Renamed, checks=[Check("long", "length(title) > 3")], search=["title"]), 2, **{"things.name": "title"}
    )
    with pytest.raises(apsw.ConstraintError):
        database.execute("UPDATE things SET title = ''")
    assert found() == [("1",)]
    migrate(things(Renamed), 2)
    database.execute("UPDATE things SET title = ''")
    assert database.execute("SELECT name FROM sqlite_master WHERE name LIKE '%search%'").fetchall() == []


def test_declaring_a_check_asks_for_no_entropy(offices):
    assert any(table.checks for table in offices.app.schema.tables.values())
    assert "Entropy call failed" not in offices.log()
