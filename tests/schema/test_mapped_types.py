"""The column types that SSP2 lacks: what is stored, what is refused, and what the app's code sees."""

import enum
import json
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal, NewType
from uuid import UUID

import msgspec
import pytest
from msgspec import Meta
from msgspec.structs import replace

from durable import App, Copy, Delete, EpochMillis, Index, Int64, Put, Row, Schema, SchemaError, SyncError, Table
from durable.client import RemoteClient
from durable.protocol.requests import PushOperation
from durable.schema.fields import Field
from durable.schema.shape import TableShape
from support.clients import URL, Link

Code = NewType("Code", str)
ID, SITE = UUID(int=0xA), UUID(int=0xB)
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


class Colour(enum.Enum):
    RED = "red"


class Part(msgspec.Struct):
    name: Annotated[str, Meta(min_length=1)]
    price: Decimal = Decimal(0)


class Visit(Row):
    id: UUID = ID
    site: UUID = SITE
    at: datetime = NOON
    seen: EpochMillis | None = NOON
    day: date = date(2026, 1, 2)
    price: Annotated[Decimal, Meta(ge=0, multiple_of=0.01)] = Decimal("12.50")
    views: Int64 = 2**63 - 1
    status: Literal["open", "done"] = "open"
    size: Size = Size.LARGE
    colour: Colour | None = Colour.RED
    code: Code = Code("x")
    title: Annotated[str, Meta(max_length=3, pattern="^[a-z]*$")] = "abc"
    main: Part | None = None
    parts: list[Part] = msgspec.field(default_factory=lambda: [Part("nut", Decimal("0.10"))])
    counts: dict[str, int] = msgspec.field(default_factory=dict)


visits = Table("visits", Visit, scopes=["site:{site}"], indexes=[Index("by_at", "at"), Index("by_views", "views")])
schema = Schema(version=1, tables=[visits])


def sent(**wire):
    """As a client in another language would send it."""
    values = dict(zip(visits.positions, visits.to_values(Visit()), strict=True)) | wire
    return PushOperation("visits", values["id"], "upsert", None, visits.codec.encode(list(values.values())))


@pytest.fixture
def app():
    return App(schema)


@pytest.mark.parametrize(
    ("column", "given", "stored"),
    [
        ("at", "2026-01-02T03:04:05Z", "2026-01-02T03:04:05.000Z"),
        ("at", "2026-01-02t03:04:05.5z", "2026-01-02T03:04:05.500Z"),
        ("at", "2026-01-01 23:04:05.999999999-04:00", "2026-01-02T03:04:05.999Z"),
        ("at", "2016-12-31T23:59:60Z", "2016-12-31T23:59:59.999Z"),
        ("at", "0001-01-01T00:00:00-00:00", "0001-01-01T00:00:00.000Z"),
        ("site", str(SITE).upper(), str(SITE)),
        ("price", "1.500", "1.500"),
        ("price", "+007.5", "7.5"),
        ("price", "1e3", "1000"),
        ("price", "-0.00", "0.00"),
        ("price", "9" * 45, "9" * 45),
        ("views", "-9223372036854775808", "-9223372036854775808"),
        ("parts", '[ {"name": "a", "newer": 1} ]', '[ {"name": "a", "newer": 1} ]'),
    ],
)
def test_what_is_stored_and_sent_on(app, in_process, column, given, stored):
    world = in_process(app)
    follower, late = world.device(), world.device()
    for device in (follower, late):
        device.subscribe(visits, site=str(SITE))
    follower.sync()
    assert world.device().commit(sent(**{column: given})) == "applied"
    assert world.sql(f"SELECT CAST({column} AS TEXT) FROM visits") == [(stored,)]
    for device in (follower, late):
        device.sync()
        assert device._rows["visits"][str(ID)][1][visits.positions[column]] == stored


@pytest.mark.parametrize(
    ("column", "given", "path"),
    [
        *(("at", text, "at") for text in ("2026-01-02T03:04:05", "2026-02-30T00:00:00Z", "2026-01-02", "")),
        *(("at", text, "at") for text in ("0001-01-01T00:00:00+01:00", "2026-01-02T24:00:00Z", "2026-01-02T03:04Z")),
        ("seen", 2**52, "seen"),
        *(("day", text, "day") for text in ("2026-02-30", "20260102", "2026-W01-1", "2026-01-02\n")),
        ("site", SITE.hex, "site"),
        *(("price", text, "price") for text in ("NaN", "Infinity", "1_0", " 1", "\u0661", "1e9999", "-1", "0.001", "")),
        *(("views", text, "views") for text in ("9223372036854775808", "1.0", "1e3")),
        ("status", "Open", "status"),
        ("size", 3, "size"),
        ("colour", "RED", "colour"),
        *(("title", text, "title") for text in ("abcd", "A")),
        ("main", "{}", "main.name"),
        ("main", "null", "main"),
        ("parts", '[{"name":"a"},{"name":""}]', "parts[1].name"),
        ("parts", '[{"name":"a","price":"NaN"}]', "parts[0].price"),
        ("counts", '{"a":"1"}', "counts[...]"),
    ],
)
def test_a_value_that_does_not_fit_rejects_its_commit_with_its_path(app, in_process, column, given, path):
    world = in_process(app)
    reply = world.device().push([sent(id=str(SITE)), sent(**{column: given})])
    (record,) = reply.results[0].results
    assert (record.code, record.op_index) == ("sync.invalid_request", 1)
    assert record.message.startswith(f"the value of visits.{path} does not fit: ")
    hint = path.replace("[0]", "").replace("[1]", "").replace("[...]", "")
    assert json.loads(reply.frames[-1].entries[0].details) == {"reason": "invalid_value", "fieldPaths": [hint]}
    assert world.sql("SELECT * FROM visits") == []


@pytest.mark.parametrize(
    "fields",
    [
        *({"at": NOON.replace(tzinfo=None)}, {"seen": NOON.replace(tzinfo=None)}, {"day": NOON}),
        *({"price": Decimal("NaN")}, {"price": 1.5}, {"views": 2**63}, {"views": True}, {"status": "lost"}),
        *({"parts": [Part("")]}, {"counts": {"a": math.nan}}, {"main": object()}),
    ],
)
def test_put_refuses_it_at_once(fields):
    with pytest.raises(ValueError, match=f"visits.{next(iter(fields))}"):
        Put(visits, Visit(**fields))


def test_a_key_has_one_spelling(app, in_process):
    (record,) = in_process(app).device().push([sent(id=str(ID).upper())]).results[0].results
    assert record.message == f"the row id must be spelled {ID}"


def same(row, expected):
    assert [(type(value), str(value)) for value in msgspec.structs.astuple(row)] == [
        (type(value), str(value)) for value in msgspec.structs.astuple(expected)
    ]


def test_hooks_commands_queries_and_clients_see_python_values(app, in_process):
    class Asked(msgspec.Struct):
        at: datetime
        views: Int64

    seen = []

    @app.validate_commit
    async def look(commit):
        later = NOON.astimezone(timezone(timedelta(hours=2)))
        found = [await commit.get(visits, ID), *await commit.scan(visits, {"site": SITE})]
        seen.extend([commit.operations[0].row, *found, *await commit.scan_by_index(visits, "by_at", later)])

    @app.command("finish", Asked, authorize=lambda caller, params: True)
    async def finish(command, params):
        (row,) = await command.scan_by_index(visits, "by_views", params.views)
        return [Put(visits, replace(row, status="done", at=params.at))]

    app.query("since", "SELECT * FROM visits WHERE at >= :at AND views = :views", params=Asked, row=Visit)
    link = Link(in_process(app))
    with link.client() as client, RemoteClient(URL, http=link.http) as remote:
        client.subscribe(visits, site=SITE)
        client.commit([Put(visits, Visit())])
        client.sync()
        asked = {"at": "2026-01-02T14:00:00+02:00", "views": str(2**63 - 1)}
        found = [client.get(visits, ID), *remote.query("since", asked, row=Visit)]
        assert len(seen + found) == 6
        for row in seen + found:
            same(row, Visit())
        assert remote.query("since", asked | {"at": "2026-01-02T12:00:00.001Z"}) == []
        remote.command("finish", Asked(NOON + timedelta(microseconds=1999), 2**63 - 1))
        client.sync()
        assert client.rows(visits) == [Visit(status="done", at=NOON + timedelta(milliseconds=1))]
        for condition, value in (("at >", NOON), ("seen =", NOON), ("id =", ID), ("colour =", Colour.RED)):
            assert client.sql(f"SELECT code FROM visits WHERE {condition} ?", [value]) == [{"code": "x"}]
        assert client.sql("SELECT code FROM visits WHERE at > :at", {"at": NOON + timedelta(hours=1)}) == []
        client.commit([Delete(visits, ID)])
        assert client.rows(visits) == []


def test_a_time_is_bound_as_its_column_stores_it(app, in_process):
    class Since(msgspec.Struct):
        at: datetime

    class Found(msgspec.Struct):
        seen: EpochMillis

    app.query("seen", "SELECT seen FROM visits WHERE seen > :at", params=Since, row=Found)
    device = in_process(app).device()
    device.commit(sent())
    assert device.query("seen", at="2026-01-02T11:59:59.999Z") == [{"seen": 1767355200000}]
    assert device.query("seen", at="2026-01-02T13:00:00+01:00") == []
    with pytest.raises(SyncError, match="with an offset"):
        device.query("seen", at="2026-01-02T13:00:00")


@pytest.mark.parametrize(
    "condition",
    [
        *("seen = :at AND at IS NOT NULL", ":at = v.seen OR at IS NULL", "at IN (:at) AND seen > 0"),
        *("seen BETWEEN :at AND :at AND at > ''", "coalesce(seen, :at) = :at AND at > ''"),
        *("at = '2026-01-02T14:00:00+02:00'", "NOT at < '2026-01-02T12:00:00Z'", "seen = '2026-01-02T12:00:00Z'"),
    ],
)
def test_a_time_is_spelled_for_the_column_that_it_meets(app, in_process, condition):
    params, row = msgspec.defstruct("At", [("at", datetime)]), msgspec.defstruct("Found", [("at", datetime)])
    app.query("q", f"SELECT at FROM visits v WHERE {condition}", params=params, row=row)
    with pytest.raises(SchemaError, match="stored in different ways"):
        app.query("both", "SELECT at FROM visits WHERE at = :at OR seen = :at", params=params, row=row)
    device = in_process(app).device()
    device.commit(sent())
    assert len(device.query("q", at="2026-01-02T12:00:00Z")) == 1


def test_a_document_that_python_only_writes_back_keeps_its_bytes(app, in_process):
    app.immutable("visit.main", visits, "main")

    @app.command("finish", msgspec.Struct, authorize=lambda caller, params: True)
    async def finish(command, params):
        return [Put(visits, replace(await command.get(visits, ID), status="done"))]

    link, text = Link(world := in_process(app)), '{"name": "nut", "newer": 1}'
    world.device().commit(sent(main=text))
    assert world.device().command("finish")["status"] == "applied"
    with link.client() as client:
        client.subscribe(visits, site=SITE)
        client.sync()
        client.commit([Put(visits, replace(client.get(visits, ID), title="new"))])
        client.sync()
    assert world.sql("SELECT main, status, title FROM visits") == [(text, "done", "new")]


def test_a_lack_of_memory_while_a_value_is_checked_is_no_verdict(app, in_process, monkeypatch):
    device = in_process(app).device()
    with monkeypatch.context() as patch, pytest.raises(SyncError, match="send it again"):
        patch.setattr(Field, "_check_document", lambda *_: bytes(2**62))
        device.commit(sent(), commit_id="once")
    assert device.commit(sent(), commit_id="once") == "applied"


def test_large_integers_go_by_value(in_process):
    class Post(Row):
        id: Int64
        site: str
        views: Int64

    class Total(msgspec.Struct):
        views: Int64

    posts = Table("posts", Post, scopes=["site:{site}"])
    app, sums = App(Schema(version=1, tables=[posts])), []
    app.query("top", "SELECT views FROM posts WHERE views > :views ORDER BY views", params=Total, row=Total)

    @app.validate_commit
    async def add(commit):
        sums.append(await commit.sum(posts, "views", {"site": "s"}))

    link, numbers = Link(in_process(app)), [2**63 - 1, 2**63 - 2, 9, 10, -(2**62) - 1]
    with link.client() as client:
        client.subscribe(posts, site="s")
        for number in numbers:
            client.commit([Put(posts, Post(number, "s", number))])
            client.sync()
        assert [row.id for row in client.rows(posts)] == sorted(numbers)
    assert sums[-1] == sum(numbers)
    assert link.world.device().query("top", views="9") == [{"views": str(each)} for each in sorted(numbers)[2:]]


def test_an_old_client_gets_an_enums_new_value_as_it_is_and_can_keep_it(in_process):
    def version(*statuses):
        fields = [("id", str), ("site", str), ("status", enum.Enum("Status", {s: s for s in statuses})), ("title", str)]
        return Table("jobs", msgspec.defstruct("Job", fields, bases=(Row,)), scopes=["site:{site}"])

    old, new = version("open"), version("open", "paused")
    link = Link(in_process(App(Schema(version=1, tables=[new]))))
    link.world.device().commit(Put(new, new.row("a", "s", "paused", "t")))
    with link.client(schema=Schema(version=1, tables=[old])) as client:
        client.subscribe(old, site="s")
        client.sync()
        assert client.get(old, "a").status == "paused"
        client.commit([Put(old, replace(client.get(old, "a"), title="edited"))])
        client.sync()
    assert link.world.sql("SELECT status, title FROM jobs") == [("paused", "edited")]


def test_a_copy_selects_and_sets_python_values(in_process):
    days = Table("days", msgspec.defstruct("Day", [("id", str), ("day", date)], bases=(Row,)), scopes=["day:{day}"])
    app, first, second = App(Schema(version=1, tables=[days])), date(2027, 3, 1), date(2027, 3, 2)
    repeat = [Copy(days, {"day": first}, id_prefix="next-", values={"day": second})]
    app.command("repeat", msgspec.Struct, authorize=lambda caller, params: True)(lambda command, params: repeat)
    world = in_process(app)
    world.device().commit(Put(days, days.row("a", first)))
    assert world.device().command("repeat")["status"] == "applied"
    assert world.sql("SELECT id, day FROM days ORDER BY id") == [("a", "2027-03-01"), ("next-a", "2027-03-02")]


def test_a_migration_records_the_types():
    text = msgspec.json.encode(TableShape.of(visits))
    assert msgspec.json.encode(TableShape.of(msgspec.json.decode(text, type=TableShape).table())) == text


@pytest.mark.parametrize(
    ("annotation", "options", "message"),
    [
        (list[str], {"indexes": [Index("i", "x")]}, "documents have no order"),
        (Decimal, {"primary_key": "x"}, "'x' is decimal"),
        (Int64, {"scopes": ["x:{x}"]}, "cannot have an Int64"),
        (date, {"search": ["x"]}, "search needs str"),
        (Literal["a", 1], {}, "a Literal or Enum of text or of integers"),
        (int | str, {}, "has the type"),
        (Annotated[date, Meta(ge=1)], {}, "column 'x'"),
        (Annotated[Decimal, Meta(max_length=1)], {}, "a Decimal takes only"),
        (Annotated[datetime, Meta(tz=False)], {}, "always has an offset"),
    ],
)
def test_what_cannot_be_served_is_refused_when_it_is_declared(annotation, options, message):
    row = msgspec.defstruct("Thing", [("id", str), ("x", annotation)], bases=(Row,))
    with pytest.raises(SchemaError, match=message):
        Table("things", row, **{"scopes": ["id:{id}"], **options})
