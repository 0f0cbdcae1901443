"""What the app's own code reads and runs, and what commands give back."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

import library
from durable import CommitRejected, Delete, Limits, Patch, Put, QueryError, Returning, SyncError, Unavailable
from durable.client import RemoteClient
from durable.testing import Tenant
from durable.testing.in_process import InProcessServer
from library import Lend, Loan, OfReader, Owed, loans
from support.clients import URL, Link
from support.projects import first_migration
from support.servers import refused

LENT = Loan("9", "north", due=datetime(2030, 1, 2, tzinfo=UTC), cover=b"\xff", note="secret", number=4)


def stocked(server):
    tenant = Tenant(server)
    rows = Loan("1", "north", fine=Decimal("1.10")), Loan("2", "south", fine=Decimal("2.2")), Loan("3", "south", "bob")
    tenant.as_server(lambda own: own.commit("first", [Put(loans, row) for row in rows]))
    return tenant


@pytest.fixture(params=["local", pytest.param("real", marks=pytest.mark.workerd)])
def tenant(request, in_process, monkeypatch):
    server = in_process(library.app) if request.param == "local" else request.getfixturevalue("library_server")
    monkeypatch.setattr(server, "app", library.app)  # So that results have this module's classes.
    return stocked(server)


def test_it_has_a_validators_reads(tenant):
    async def read(own):
        assert (await own.get(loans, "1"), await own.get(loans, "9")) == (
            Loan("1", "north", fine=Decimal("1.10"), number=1),
            None,
        )
        assert [row.id for row in await own.scan(loans, {"branch": ["north", "south"]}, after="1", limit=1)] == ["2"]
        assert [row.id for row in await own.scan_by_index(loans, "by_number", 3)] == ["3"]
        assert (await own.version(loans, "1"), await own.count(loans, {"branch": "south"})) == (1, 2)
        assert str(await own.sum_by_index(loans, "fine", "by_reader", "ann")) == "3.30"
        with pytest.raises(QueryError, match="no such index"):
            await own.scan_by_index(loans, "by_nothing", 1)
        return await own.query("fines", OfReader("ann"))

    assert tenant.as_server(read) == [Owed("ann", Decimal("3.30"))]


def test_it_runs_a_command_once_with_every_right_and_gets_its_result(tenant):
    async def run(own):
        assert await own.command("lend", Lend("9"), key="a") == (2, False, LENT)
        await own.commit("gone", [Delete(loans, "9")])
        assert await own.command("lend", {"id": "9"}, key="a") == (2, True, LENT)
        assert [(await own.command("forgive", {"reader": "ann"}, key=key)).commit_seq for key in "ab"] == [4, None]
        with pytest.raises(CommitRejected, match=r"loan\.exists"):
            await own.command("lend", Lend("1"), key="b")
        with pytest.raises(SyncError, match="missing required field `id`"):
            await own.command("lend", key="c")
        with pytest.raises(ValueError, match="no command 'fines'"):
            await own.command("fines", key="d")

    tenant.as_server(run)


def test_a_write_returns_its_rows_as_stored_and_so_does_its_replay(tenant):
    writes = [Put(loans, Loan("4", "north")), Patch(loans, "1", reader="cy"), Delete(loans, "2")]
    rows = [Loan("4", "north", number=4), Loan("1", "north", "cy", Decimal("1.10"), number=1), None]
    assert tenant.as_server(lambda own: own.commit("k", writes, returning=True)) == (2, False, rows)
    tenant.as_server(lambda own: own.commit("later", [Delete(loans, "4")]))
    tenant.evict()
    assert tenant.as_server(lambda own: own.commit("k", writes, returning=True)) == (2, True, rows)


def test_a_passing_fault_is_unavailable(tenant):
    tenant.inject("before", match="loans")
    with pytest.raises(Unavailable):
        tenant.as_server(lambda own: own.get(loans, "1"))


def test_a_replay_has_the_result_only_for_a_caller_with_the_rights_that_it_had(tenant):
    def lend(roles):
        device = tenant.device("ann", {"branch": roles})
        device.client_id = "same"
        return device.command("lend", "once", id="9").get("result", {}).get("note", "withheld")

    more, less = {"north": "chief", "south": "clerk"}, {"north": "clerk"}
    assert [lend(each) for each in ({"north": "chief"}, more, less, {"*": "chief"})] == ["secret"] * 2 + [
        "withheld",
        "secret",
    ]
    assert tenant.device("bob", {"branch": less}).command("lend", id="8")["result"]["note"] is None


def test_the_remote_client_gets_a_typed_result_also_with_no_mutation(in_process):
    link = Link(in_process(library.app))
    link.scopes = {"branch": {f"branch {n}": "chief" for n in range(300)} | {"north": "chief"}}
    with RemoteClient(URL, http=link.http, client_id="c") as client:
        assert [client.command("lend", Lend("9"), key="k", result=Loan).result.note for _ in "ab"] == ["secret"] * 2
        assert client.command("owed", OfReader("ann"), result=Owed) == (None, False, Owed("ann", Decimal("0.00")))
        assert client.command("lend", Lend("8")) == (2, False)


@pytest.mark.parametrize(
    "returned",
    [
        lambda put: Returning(1, [put]),
        lambda put: Returning("x" * 200, [put]),
        lambda put: [put],
        lambda put: Returning(lambda view: 1 / 0, [put]),
    ],
    ids=["wrong type", "too large", "no result", "raises"],
)
def test_a_bad_result_fails_the_command_and_stores_nothing(in_process, caplog, returned):
    app = library.make(limits=Limits(result_bytes=100))
    app.command("bad", Lend, authorize=lambda *_: True, result=str)(lambda *_: returned(Put(loans, Loan("9", "north"))))
    tenant = stocked(in_process(app))
    with refused("operation.execution_failed"):
        tenant.device().command("bad", id="9")
    assert (tenant.as_server(lambda own: own.get(loans, "9")), "Traceback" in caplog.text) == (None, True)
    with pytest.raises(CommitRejected, match="larger than 100 bytes"):
        tenant.as_server(lambda own: own.commit("k", [Patch(loans, "1", note="x" * 100)], returning=True))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list[Loan], [LENT]),
        (Loan | None, LENT),
        (Loan | None, None),
        (dict[int, bytes], {1: b"a"}),
        (int, 2**62),
        (float, 0.5),
    ],
)
def test_results_of_other_types_reach_a_client(in_process, kind, value):
    app = library.make()
    app.command("give", Lend, authorize=lambda *_: True, result=kind)(lambda *_: Returning(value))
    app.command("nan", Lend, authorize=lambda *_: True, result=float)(lambda *_: Returning(float("nan")))
    link = Link(in_process(app))
    with RemoteClient(URL, http=link.http) as client:
        assert client.command("give", Lend("1"), result=kind).result == value
    with refused("operation.execution_failed"):
        link.world.device().command("nan", id="1")


def test_reading_a_partition_does_not_create_it(in_process):
    world = in_process(library.app)

    async def read(own):
        return (
            await own.get(loans, "1"),
            await own.scan(loans, {"branch": "north"}),
            await own.count_by_index(loans, "by_reader", "a"),
        )

    assert world.run(read(world.access("tenant"))) == (None, [], 0)
    assert world.run(world.access("tenant").query("fines", OfReader("ann"))) == []
    assert (world.sql("SELECT * FROM _sync_partitions"), world.host.alarm_at) == ([], None)


def test_work_runs_in_every_partition_of_every_database_by_pages_and_failures_are_told_apart():
    server = InProcessServer(library.app, [first_migration(library.SCHEMA)], ("DB", "MORE"))
    for number in range(7):
        server.databases = dict(reversed(server.databases.items()))
        loan = Loan("1", "north", fine=Decimal(200 if number == 2 else number))
        server.run(server.access(f"t{number}").commit("k", [Put(loans, loan)]))
    assert [len(server.sql("SELECT * FROM loans", database=name)) for name in ("DB", "MORE")] == [3, 4]

    async def forgive(own):
        if own.partition == "t4":
            while not (await server.instance("t4").parts.admin.deleter.delete())["done"]:
                pass
        return (await own.command("forgive", OfReader("ann"), key="new year")).commit_seq

    pages = [server.run(server.each_partition(forgive, limit=3))]
    while pages[-1].next:
        pages.append(server.run(server.each_partition(forgive, after=pages[-1].next, limit=3)))
    assert [page.results for page in pages] == [{"t0": None, "t1": 2}, {"t3": 2, "t5": 2}, {"t6": 2}]
    failures = {name: error.code for page in pages for name, error in page.failures.items()}
    assert failures == {"t2": "fine.too_large", "t4": "sync.not_found"}
    assert len(server.run(server.each_partition(lambda own: own.get(loans, "1"))).results) == 6
    server.close()
