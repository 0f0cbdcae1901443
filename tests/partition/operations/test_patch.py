"""A mutation that changes some columns of a row that it need not know."""

from decimal import Decimal

import msgspec
import pytest

import workshop
from durable import Delete, Patch, Put
from durable.app.plain_writes import mutations_of
from merging.shop import Shop
from workshop import Job, Part, jobs, parts


class Nothing(msgspec.Struct):
    pass


@pytest.fixture
def run(in_process):
    """Commits the mutations from a command, and gives its code."""
    app, returned = workshop.make(), []
    app.command("run", Nothing, authorize=lambda caller, params: True)(lambda command, params: returned)
    shop = Shop(in_process(app), "tenant")

    def commit(*mutations, role="office"):
        returned[:] = mutations
        device = shop.device(role, role)
        before, reply = shop.server.database.calls, device.command("run")
        commit.calls = shop.server.database.calls - before
        return reply["results"][0].get("code", reply.get("commitSeq", "unchanged"))

    commit.shop = shop
    return commit


def test_it_changes_the_named_fields_and_rules_see_the_whole_row(run):
    assert run(Patch(jobs, "1", hours=Decimal("2.50"), tags=["a"], cost=None)) == 2
    assert run.shop.row(jobs) == Job("1", "s", hours=Decimal("2.50"), tags=["a"], editor="office")
    assert (run(Patch(parts, "1", stock=-1)), run(Patch(parts, "1", stock=10))) == ("stock.negative", "unchanged")


def test_an_absent_row_rejects_the_whole_commit(run):
    assert run(Patch(parts, "1", name="nut"), Patch(parts, "2", name="nut")) == "sync.row_missing"
    assert run(Delete(parts, "1"), Patch(parts, "1", name="nut")) == "sync.row_missing"
    assert run(Patch(parts, "1", name="nut", if_version=7)) == "sync.version_conflict"
    assert run.shop.row() == Part("1", "s")


def test_it_follows_the_earlier_writes_of_its_commit(run):
    writes = Put(parts, Part("1", "s", bin="b")), Patch(parts, "1", name="nut"), Patch(parts, "1", shop="t")
    assert (run(*writes), run.shop.row()) == (2, Part("1", "t", "nut", "b"))


def test_it_has_its_callers_rights(run):
    assert run(Patch(jobs, "1", status="done"), role="tech") == "sync.forbidden"
    assert run(Patch(jobs, "1", title="new", cost=1), role="tech") == 2
    assert run(Patch(jobs, "1", end=9), role="robot") == 3  # It may update what it cannot read.
    assert run.shop.row(jobs) == Job("1", "s", "new", end=9, cost=5, editor="robot")


def test_many_take_the_calls_of_one(run):
    run(*(Put(workshop.plain, Part(str(n), "s")) for n in range(200)))
    run(Patch(workshop.plain, "1", bin="b"))
    one = run.calls
    assert (run(*(Patch(workshop.plain, str(n), bin="c") for n in range(200))), run.calls) == (4, one)


def test_javascript_writes_it_with_a_clients_values(run):
    writes = [{"patch": "jobs", "id": "1", "values": {"hours": "3.5", "tags": '["x"]'}}]
    assert run(*mutations_of(workshop.SCHEMA, writes)) == 2
    assert (run.shop.row(jobs).hours, run.shop.row(jobs).tags) == (Decimal("3.5"), ["x"])


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"nmae": "x"}, "no field 'nmae'"), ({"id": "2"}, "primary key"), ({"stock": "1"}, "parts.stock")],
)
def test_a_mistake_is_named(values, cause):
    with pytest.raises(ValueError, match=cause):
        Patch(parts, "1", **values)
