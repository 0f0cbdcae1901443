"""A renamed column, and a new required one, leave older clients, replicas and backups working."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated
from uuid import UUID, uuid4

import msgspec
import pytest
from msgspec.structs import replace

from durable import App, Index, Put, RenamedFrom, Row, Schema, SchemaError, Since, Table
from durable.backup.api import AdminApi
from durable.backup.export import Export
from durable.backup.restore import restore
from durable.backup.verify import verify
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_SQLITE, PullHeader
from durable.protocol.segments import decode_segment
from support.clients import Link
from support.plans import BASE, World, table


class Old(Row):
    id: str
    team_id: str
    title: str


class New(Row):
    key: Annotated[str, RenamedFrom("id", 2)]
    crew: Annotated[str, RenamedFrom("team_id", 2)]
    summary: Annotated[str, RenamedFrom("title", 2)]
    rank: Annotated[int, Since(2)] = 3
    tags: Annotated[list[str], Since(2)] = msgspec.field(default_factory=list)


old = Table("orders", Old, scopes=["team:{team_id}"])
new = Table("orders", New, scopes={"team:{team_id}": "crew"}, primary_key="key")
FIRST, SECOND = Schema(version=1, tables=[old]), Schema(version=2, tables=[new])


def old_device(world):
    device = world.device()
    device.schema = FIRST
    device.subscribe(old, team_id="t")
    return device


def test_both_versions_share_rows(in_process):
    world = in_process(App(SECOND))
    older, newer = old_device(world), world.device()
    newer.subscribe(new, team_id="t")
    for device in (older, newer):
        device.sync()
    assert newer.commit(Put(new, New("a", "t", "first", 7, ["x"]))) == "applied"
    assert older.commit(Put(old, Old("a", "t", "edited")), Put(old, Old("b", "t", "added"))) == "applied"
    for device in (older, newer):
        device.sync()
    assert list(older.rows(old).values()) == [Old("a", "t", "edited"), Old("b", "t", "added")]
    assert list(newer.rows(new).values()) == [New("a", "t", "edited", 7, ["x"]), New("b", "t", "added", 3, [])]


def test_an_older_clients_bootstrap_has_its_own_names(in_process):
    world = in_process(App(SECOND))
    world.device().commit(Put(new, New("a", "t", "first")), Put(new, New("b", "t", "second")))
    (inline,) = old_device(world).sync_once().sections["orders"].body
    assert [column.name for column in decode_segment(inline.payload).columns] == ["id", "team_id", "title"]
    device = old_device(world)
    device.pull = PullHeader(limit_snapshot_rows=1, accept=device.pull.accept | ACCEPT_EXTERNAL | ACCEPT_SQLITE)
    (reference,) = device.sync_once().sections["orders"].body
    with closing(sqlite3.connect(":memory:")) as image:
        image.deserialize(device.download(device.subscriptions["orders"], reference))
        found = image.execute("SELECT name, pk FROM pragma_table_info('orders')").fetchall()
    assert found == [("id", 1), ("team_id", 0), ("title", 0), ("_syncular_version", 0)]


def test_a_replica_carries_its_pending_writes_over(in_process, tmp_path):
    link = Link(in_process(App(SECOND)))
    link.world.device().commit(Put(new, New("a", "t", "first", 7)))
    with link.client(tmp_path / "replica", FIRST) as client:
        client.subscribe(old, team_id="t")
        client.sync()
        client.commit([Put(old, Old("a", "t", "offline")), Put(old, Old("b", "t", "added"))])
    with link.client(tmp_path / "replica") as client:
        assert client.get(new, "b") == New("b", "t", "added")
        client.commit([Put(new, replace(client.get(new, "a"), summary="again"))])
        client.sync()
        assert (client.rejected(), client.rows(new)) == ([], [New("a", "t", "again", 7), New("b", "t", "added")])


def test_an_older_backup_loads(in_process, tmp_path):
    source, target, path = in_process(App(FIRST)), in_process(App(SECOND)), tmp_path / "backup"
    source.device().commit(Put(old, Old("a", "t", "first")))
    Export(AdminApi(source.http, ""), "tenant", lambda *_: None).write(path)
    api = AdminApi(target.http, "")
    with path.open("rb") as file:
        restore(api, "tenant", path, file, verify(path, file, api.schema(), None), None, lambda *_: None)
    assert target.sql("SELECT key, crew, summary, rank, tags FROM orders") == [("a", "t", "first", 3, "[]")]


def added(default, annotation, version=2, name="extra", fields=BASE):
    declared = [*fields.items(), (name, Annotated[annotation, Since(version)], default)]
    row = msgspec.defstruct("Thing", declared, bases=(Row,))
    return Table("things", row, scopes=["project:{project_id}"], indexes=[Index("things_by_title", "title")])


@pytest.mark.parametrize(
    ("default", "annotation", "stored"),
    [
        *((3, int, 3), (True, bool, 1), (-2, float, -2.0), ("it's; \n", str, "it's; \n")),
        (datetime(2026, 1, 2, tzinfo=UTC), datetime, "2026-01-02T00:00:00.000Z"),
    ],
)
def test_a_required_column_is_added_without_turning_anyone_away(tmp_path, default, annotation, stored):
    world = World(tmp_path)
    world.migrate(Schema(version=2, tables=[added(default, annotation)]))
    world.sql(
        "INSERT INTO things (_sync_partition, id, project_id, title, _sync_version) VALUES ('t', 'c', 'p', '', 1)"
    )
    assert world.sql("SELECT DISTINCT extra FROM things") == [(stored,)]
    assert world.sql("SELECT oldest_code FROM _sync_schema") == [(1,)]


def test_a_rename_stops_old_code_and_no_client(tmp_path):
    world = World(tmp_path)
    swapped = {"id": str, "project_id": str}
    swapped |= {"size": Annotated[str, RenamedFrom("title", 2)], "title": Annotated[str | None, RenamedFrom("size", 2)]}
    world.migrate(Schema(version=2, tables=[table(fields=swapped)]))
    assert world.sql("SELECT size, title FROM things") == [("one", "12"), ("two", None)]
    assert world.sql("SELECT oldest_code FROM _sync_schema") == [(2,)]
    world.migrate(Schema(version=3, tables=[added(3, int, 3, fields=swapped)]))
    unmarked = added(3, int, 3, fields={"id": str, "project_id": str, "size": str, "title": str | None})
    assert "could not use things" in world.plan(Schema(version=3, tables=[unmarked])).problems[0]
    world.migrate(Schema(version=3, floor=2, tables=[unmarked]))
    assert "could not use things" not in str(world.plan(Schema(version=3, floor=2, tables=[unmarked])).problems)


def test_the_floor_cannot_go_back_below_a_mark_that_was_removed(tmp_path):
    world = World(tmp_path)
    fields = {"id": str, "project_id": str, "title": str}
    world.migrate(
        Schema(version=2, tables=[table(fields=fields | {"n": Annotated[str | None, RenamedFrom("size", 2)]})])
    )
    unmarked = table(fields=fields | {"n": str | None})
    world.migrate(Schema(version=2, floor=2, tables=[unmarked]))
    assert "floor cannot be below 2" in world.plan(Schema(version=2, tables=[unmarked])).problems[0]


@pytest.mark.parametrize(
    ("default", "annotation", "message"),
    [
        (msgspec.field(default_factory=uuid4), UUID, "must be one finite value"),
        ("three", int, "the default of extra is no integer"),
        (b"", bytes, "must be nullable, since"),
        (None, Annotated[int | None, RenamedFrom("before", 2)], "did not exist before"),
    ],
)
def test_a_mark_that_cannot_hold_is_refused(default, annotation, message):
    with pytest.raises(SchemaError, match=message):
        added(default, annotation)
