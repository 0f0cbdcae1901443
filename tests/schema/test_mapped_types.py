"""A column type that SSP2 lacks takes one record in KINDS, and nothing else."""

from datetime import date

import msgspec
import pytest

from durable import App, Copy, Index, Put, Reject, Row, Schema, SchemaError, Table
from durable.migrate.alter import values_fit
from durable.migrate.versions import stored_type
from durable.schema.shape import TableShape
from durable.schema.types import KINDS
from durable.testing import upsert
from support.clients import Link

DAY, NEXT_DAY = date(2027, 3, 1), date(2027, 3, 2)


class Date(type(KINDS["string"])):
    mapped, annotation, spelling, is_key = "date", date, "date", False

    def holds(self, value):
        try:
            return date.fromisoformat(value).isoformat() == value
        except (TypeError, ValueError):
            return False

    def fits_sql(self, value):
        return f"date({value}, '+0 days') IS {value}"

    def to_python(self, value):
        return date.fromisoformat(value)

    def to_wire(self, value):
        return value.isoformat() if isinstance(value, date) else value


class Visit(Row):
    id: str
    project_id: str
    day: date
    left: date | None = None


class OnDay(msgspec.Struct):
    day: date


@pytest.fixture
def visits(monkeypatch):
    monkeypatch.setitem(KINDS, "date", Date())
    return Table("visits", Visit, scopes=["project:{project_id}"], indexes=[Index("by_day", "day")])


@pytest.fixture
def world(visits, in_process):
    app = App(Schema(version=1, tables=[visits]))

    @app.validate_commit
    async def one_a_weekday(commit):
        for op in commit.upserts(visits):
            if op.row.day.weekday() > 4 or await commit.count_by_index(visits, "by_day", op.row.day) > 1:
                raise Reject("visit.no_room")

    @app.command("repeat", OnDay, authorize=lambda caller, params: True)
    def repeat(command, params):
        return [Copy(visits, index="by_day", key=[params.day], id_prefix="next-", values={"day": NEXT_DAY})]

    app.query("on", "SELECT * FROM visits WHERE day = :day", params=OnDay, row=Visit)
    return in_process(app)


def test_hooks_commands_and_queries_see_python_values(world, visits):
    device, first = world.device(), Visit("a", "p", DAY, NEXT_DAY)
    pushed = [first, Visit("b", "p", DAY), Visit("c", "p", date(2027, 3, 6))]
    assert device.push(*([Put(visits, row)] for row in pushed)).outcomes == ["applied", *["visit.no_room"] * 2]
    assert device.command("repeat", day="2027-03-01")["status"] == "applied"
    assert world.sql("SELECT id, day FROM visits ORDER BY id") == [("a", "2027-03-01"), ("next-a", "2027-03-02")]
    assert msgspec.convert(device.query("on", day="2027-03-01"), list[Visit]) == [first]


def test_the_client_sees_them_too(world, visits):
    with Link(world).client() as client:
        client.subscribe(visits, project_id="p")
        client.commit([Put(visits, Visit("a", "p", DAY))])
        client.sync()
        assert (client.pending(), client.rows(visits)) == ([], [Visit("a", "p", DAY)])


def test_a_value_that_only_fits_the_wire_is_refused(world, visits):
    wrong = Visit("a", "p", "2027-02-30")
    (record,) = world.device().push([upsert(visits, wrong)]).results[0].results
    assert (record.code, record.message) == ("sync.invalid_request", "the value of visits.day is no date")
    with pytest.raises(ValueError, match="is no date"):
        Put(visits, wrong)


def test_migrations_record_the_type_and_check_a_change_to_it(visits):
    recorded = msgspec.json.decode(msgspec.json.encode(TableShape.of(visits)), type=TableShape)
    day = recorded.table().columns[2]
    assert (day, day.type) == (visits.columns[2], "string")
    assert stored_type(day) != stored_type(visits.columns[1])
    assert Date().fits_sql('"day"') in values_fit("visits", day, "day")


def test_it_is_no_key(visits):
    with pytest.raises(SchemaError, match="'day' is date"):
        Table("visits", Visit, scopes=["day:{day}"])
