"""The columns that the kit adds: the id of a composite key, and the scope of a table for the whole tenant."""

import subprocess
from datetime import date

import apsw
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable import App, Delete, Put, Reject, Row, Schema, SchemaError, Table
from durable.app.plain_writes import mutations_of
from durable.migrate.alter import composite_id_sql
from durable.migrate.syncular import key_rules
from durable.project import toolchain
from durable.protocol.requests import PushOperation
from durable.schema.table import composite_id
from support.clients import Link
from support.plans import BASE, World, breaking, table

DAY = date(2026, 1, 2)


class Booking(Row):
    room: str
    seat: int
    day: date
    late: bool = False
    guest: str = ""


class Task(Row):
    id: str
    project: str


bookings = Table("bookings", Booking, primary_key=["room", "seat", "day", "late"], tenant_wide=True)
tasks = Table("tasks", Task, scopes=["project:{project}"])
schema = Schema(version=1, tables=[bookings, tasks])
ID = '["a,b",1,"2026-01-02",false]'


def sent(row_id, tenant="all"):
    payload = bookings.codec.encode(["a,b", 1, "2026-01-02", False, "", row_id, tenant])
    return PushOperation("bookings", row_id, "upsert", None, payload)


def test_python_code_names_a_row_by_its_parts(in_process):
    app, seen = App(schema), []

    @app.validate_commit
    async def look(commit):
        seen.append((await commit.get(bookings, ("a,b", 1, DAY, False)), await commit.count(bookings)))

    link, row = Link(in_process(app)), Booking("a,b", 1, DAY)
    link.scopes = {}
    with link.client() as client:
        client.subscribe(bookings)
        client.commit([Put(bookings, row), Put(bookings, Booking("a", 1, DAY))])
        client.sync()
        assert client.get(bookings, ("a,b", 1, DAY, False)) == client.get(bookings, ID) == row
        client.commit([Delete(bookings, ("a", 1, DAY, False))])
        client.sync()
    assert seen == [(row, 2), (row, 1)]
    assert link.world.sql("SELECT id, tenant_wide FROM bookings") == [(bookings.row_id(row), "all")]
    with pytest.raises(ValueError, match="has 4 values"):
        Delete(bookings, ("a", 1))


def test_plain_writes_need_neither_column():
    parts = {"room": "a,b", "seat": 1, "day": "2026-01-02", "late": False}
    writes = mutations_of(schema, [{"put": "bookings", "row": parts}, {"delete": "bookings", "id": [*parts.values()]}])
    assert [each._change.row_id for each in writes] == [ID, ID]


def test_the_server_checks_the_id_and_sets_the_scope(in_process):
    world = in_process(App(schema))
    for wrong in (ID.replace(",1", ", 1"), ID.replace(",1", ",2"), "a"):
        (record,) = world.device().push([sent(wrong)]).results[0].results
        assert record.message == f"the row id must be spelled {ID}"
    assert world.device().commit(sent(ID, "mine")) == "applied"
    assert world.sql("SELECT tenant_wide FROM bookings") == [("all",)]


def test_every_actor_reads_the_table_and_gains_nothing_else(in_process):
    app = App(schema)

    @app.resolve_scopes
    def resolve(caller):
        if caller.actor == "former":
            raise Reject("user.gone")
        return {"project": ["p"]} if caller.actor == "alice" else {}

    world = in_process(app)
    assert world.device().commit(sent(ID), Put(tasks, Task("t", "p"))) == "applied"
    for actor, count in (("guest", 1), ("former", 0)):
        device = world.device(actor)
        device.subscribe(bookings)
        device.subscribe(tasks, project="p")
        device.sync()
        assert (len(device.rows(bookings)), device.rows(tasks)) == (count, {})


@given(st.text(st.characters(codec="utf-8")), st.integers(1 - 2**53, 2**53 - 1), st.booleans())
def test_a_migration_makes_the_same_id(room, seat, late):
    parts = zip((bookings.columns[at] for at in (0, 1, 3)), ("?1", "?2", "?3"), strict=True)
    found = apsw.Connection("").execute(f"SELECT {composite_id_sql(parts)}", [room, seat, late]).get
    assert found == composite_id([room, seat, late])


@pytest.mark.workerd
def test_typescript_makes_the_same_id(tmp_path):
    room = '"\\/\0\x1f\x7f\b\té\u2028😀'
    call = f"bookingsId({msgspec.json.encode(room).decode()}, -7, '2026-01-02', true)"
    (tmp_path / "keys.mts").write_text(f"{key_rules(schema)}\nprocess.stdout.write({call});", "utf-8")
    done = subprocess.run([toolchain.node(), tmp_path / "keys.mts"], capture_output=True, check=True)
    assert done.stdout.decode() == bookings.row_id(Booking(room, -7, DAY, True))


def test_a_table_can_be_migrated_to_both(tmp_path):
    world = World(tmp_path)
    fields = BASE | {"id": None}
    new = breaking(table(fields=fields, primary_key=["project_id", "title"], scopes=(), tenant_wide=True))
    assert "changes its primary key" in world.plan(new).problems[0]
    world.migrate(new, replace={"things": None})
    assert world.sql("SELECT id, tenant_wide FROM things") == [('["p","one"]', "all"), ('["p","two"]', "all")]


def test_rewriting_a_part_of_the_key_makes_the_ids_anew(tmp_path):
    world, options = World(tmp_path), {"fields": BASE | {"id": None}, "primary_key": ["project_id", "title"]}
    world.migrate(breaking(table(**options)), replace={"things": None})
    later, louder = Schema(version=3, floor=3, tables=[table(**options)]), {"things.title": "upper(title)"}
    assert "--replace things to copy" in world.plan(later, replace=louder).problems[0]
    world.migrate(later, replace=louder | {"things": None})
    assert world.sql("SELECT id FROM things") == [('["p","ONE"]',), ('["p","TWO"]',)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"primary_key": ["title", "size"]}, "'size' cannot be nullable"),
        ({"primary_key": ["title", "title"]}, "declared twice"),
        ({"primary_key": []}, "needs 1 to 16"),
        ({"tenant_wide": True}, "takes no scopes"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(SchemaError, match=message):
        table(**options)


def test_no_other_table_can_share_the_tenants_scope_variable():
    with pytest.raises(SchemaError, match="every actor holds"):
        Schema(version=1, tables=[bookings, table(scopes={"t:{tenant_wide}": "project_id"})])
