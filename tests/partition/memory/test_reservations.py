"""The budget's rules, with several objects in simulated time."""

import asyncio

import pytest

from durable.limits import KIB, MIB
from durable.partition.memory import budget as budgets
from durable.partition.memory.account import Account, Busy
from durable.partition.memory.budget import LAPSE_MS, Budget
from durable.partition.memory.pace import Pace
from durable.partition.memory.reservation import BodyMemory, LastingMemory, Outgrown, WorkMemory
from durable.protocol.errors import SyncError
from simulation.loop import START_MS, Loop

WAIT_MS = 10_000


class Isolate:
    def __init__(self):
        self.loop, self.budget, self.order, self.most = Loop(), Budget(48 * MIB), [], 0
        self._accounts = {}

    def now(self):
        return self.loop.now

    def call_later(self, ms, callback):
        return self.loop.after(ms, callback)

    @property
    def elapsed(self):
        return self.loop.now - START_MS

    def account(self, tenant):
        return self._accounts.setdefault(tenant, Account(self.budget, tenant, self, WAIT_MS))

    async def hold(self, tenant, size, ms=100, *, actor="", kind=WorkMemory, after=0):
        """The time at which it was served, or "busy"."""
        await self.loop.sleep(after)
        with kind(self.account(tenant), actor) as memory:
            try:
                await memory.reserve(size)
            except Busy:
                return "busy"
            served, self.most = self.elapsed, max(self.most, self.budget.held)
            self.order.append(actor or tenant)
            await self.loop.sleep(ms)
            return served

    def run(self, *works, leaves=0):
        found = []

        async def main():
            found.extend(await asyncio.gather(*works))

        assert self.loop.run(main(), 1_000_000)
        assert (self.budget.held, self.budget.waiters.total) == (leaves, 0)
        return found


@pytest.fixture
def isolate():
    return Isolate()


def test_work_that_does_not_fit_waits_its_turn(isolate):
    served = isolate.run(*(isolate.hold(f"t{n}", 15 * MIB) for n in range(10)))
    assert isolate.order == [f"t{n}" for n in range(10)] and isolate.most == 30 * MIB
    assert served[:2] == [0, 0] and served[-1] < 500


def test_tenants_take_turns_and_so_do_the_actors_of_one(isolate):
    flood = [isolate.hold("a", 30 * MIB, actor="flood") for _ in range(6)]
    isolate.run(*flood, isolate.hold("b", 30 * MIB), isolate.hold("a", 30 * MIB, actor="colleague"))
    assert isolate.order[:4] == ["flood", "flood", "b", "colleague"] or isolate.order[:3] == ["flood", "b", "flood"]
    assert isolate.order.index("colleague") <= 3


@pytest.mark.parametrize("kind", [WorkMemory, BodyMemory])
@pytest.mark.parametrize("size", [100 * KIB, MIB])
def test_no_tenant_holds_all_and_no_actor_all_of_its_tenants(isolate, kind, size):
    flood = [isolate.hold("a", size, 5000, actor="flood", kind=kind) for _ in range(500)]
    others = [isolate.hold(tenant, size, actor="other", kind=kind, after=50) for tenant in "ab"]
    assert isolate.run(*flood, *others)[-2:] == [50, 50]


@pytest.mark.parametrize("kind", [WorkMemory, BodyMemory])
def test_what_is_larger_than_the_budget_runs_alone_and_small_requests_pass_it(isolate, kind):
    earlier, huge = isolate.hold("a", MIB, kind=kind), isolate.hold("b", 60 * MIB, 1000, kind=kind, after=1)
    later = isolate.hold("c", MIB, kind=kind, after=2)
    small = [isolate.hold("d", 100 * KIB, kind=each, after=at) for each in (WorkMemory, BodyMemory) for at in (3, 500)]
    _, huge, later, *small = isolate.run(earlier, huge, later, *small)
    assert 100 <= huge < 120 and 1100 <= later < 1140 and small == [3, 500, 3, 500]


@pytest.mark.parametrize("size", [400 * KIB, MIB, 4 * MIB])
@pytest.mark.parametrize("body", [MIB, 10 * MIB, 17 * MIB])
@pytest.mark.parametrize(("work_at", "body_at"), [(0, 10), (10, 0)])
@pytest.mark.parametrize("mib", [48, 26, 16])
def test_nor_do_its_bodies_and_replies_together(isolate, size, body, work_at, body_at, mib):
    isolate.budget = Budget(mib * MIB)
    stalls = [isolate.hold("a", size, 20_000, actor=str(n % 10), after=work_at) for n in range(100)]
    stalls += [isolate.hold("a", body, 20_000, actor=str(n), kind=BodyMemory, after=body_at) for n in range(20)]
    others = [isolate.hold(tenant, mib * MIB // 40, after=50) for tenant in "bc"]
    assert isolate.run(*stalls, *others)[-2:] == [50, 50]


def test_nor_do_those_of_an_actor(isolate):
    stalls = [isolate.hold("a", MIB, 20_000, actor="flood") for _ in range(50)]
    stalls.append(isolate.hold("a", 10 * MIB, 20_000, actor="flood", kind=BodyMemory, after=10))
    assert isolate.run(*stalls, isolate.hold("a", 2 * MIB, actor="colleague", after=50))[-1] == 50


def test_a_tenants_steady_work_makes_room_for_its_own_body(isolate):
    async def steady(number):
        await isolate.loop.sleep(number)
        for _ in range(20):
            await isolate.hold("a", MIB, actor=str(number % 5))

    *_, body = isolate.run(*map(steady, range(60)), isolate.hold("a", 17 * MIB, kind=BodyMemory, after=150))
    assert 150 < body < 300


def test_the_wait_is_bounded_and_each_tenants_first_outlasts_the_slowest_transfer(isolate):
    waiting = [isolate.hold(tenant, 30 * MIB, after=1) for tenant in "bcb"]
    _, first, second, third = isolate.run(isolate.hold("a", 30 * MIB, 40_000), *waiting)
    assert 40_000 <= first < second < 40_200 and third == "busy"
    assert isolate.run(isolate.hold("a", 30 * MIB, 60_000), isolate.hold("b", 30 * MIB, after=1))[1] == "busy"


def test_a_small_commit_is_not_refused_behind_large_work_that_a_stall_holds_up(isolate):
    stall, large = isolate.hold("a", 4 * MIB, 40_000), isolate.hold("b", 60 * MIB, after=1)
    assert "busy" not in isolate.run(stall, large, *(isolate.hold(tenant, MIB, after=2) for tenant in "cde"))


def test_so_is_the_number_that_wait(isolate, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_WAITERS", 16)
    flood = [isolate.hold("a", 15 * MIB, 10, kind=BodyMemory) for _ in range(30)]
    *flood, other = isolate.run(*flood, isolate.hold("b", 15 * MIB, kind=BodyMemory))
    assert flood.count("busy") == 30 - 1 - 9 and other != "busy"


def test_two_that_each_hold_a_part_do_not_wait_for_each_other(isolate):
    starts = []

    async def grow(tenant):
        async def work():
            starts.append(tenant)
            memory.use(15 * MIB)
            await isolate.loop.sleep(100)
            memory.use(15 * MIB)
            await isolate.loop.sleep(100)

        with WorkMemory(isolate.account(tenant)) as memory:
            await memory.run(work)

    isolate.run(grow("a"), grow("b"))
    assert starts == ["a", "b", "a"] and isolate.elapsed < 450


def test_nor_do_two_bodies_of_unknown_length(isolate):
    async def grow(tenant):
        with BodyMemory(isolate.account(tenant), "") as memory:
            await memory.reserve(8 * MIB)
            await isolate.loop.sleep(100)
            try:
                await memory.reserve(16 * MIB)
            except Busy:
                return "busy"
            return "whole"

    assert isolate.run(grow("a"), grow("b")) == ["whole", "busy"] and isolate.elapsed < 120


def test_work_never_waits_for_the_bodies_that_wait_for_it(isolate):
    async def request(tenant):
        with BodyMemory(isolate.account(tenant), "") as body:
            await body.reserve(9 * MIB)
            return await isolate.hold(tenant, 45 * MIB)

    assert "busy" not in isolate.run(*map(request, "abcdef")) and isolate.elapsed < 700


def test_caches_give_way_to_work_but_not_to_what_is_optional(isolate):
    dropped = []
    for name in "abcd":
        isolate.account(name).cache(lambda name=name: dropped.append(name))(4 * MIB)
    assert dropped == ["a"]  # They never have more than a quarter.
    with WorkMemory(isolate.account("e")) as first, WorkMemory(isolate.account("f")) as second:
        first.use(20 * MIB)
        with second.using(KIB, 30 * MIB) as spare:
            assert (spare, dropped) == (14 * MIB, ["a"])
        second.use(20 * MIB)
        assert dropped == ["a", "b"]
        with pytest.raises(Outgrown):
            second.use(MIB)


def test_what_a_reset_object_held_is_taken_back_and_freed(isolate):
    left = BodyMemory(isolate.account("gone"), "")
    assert left.take(18 * MIB)
    left.buffer = bytearray(100)
    attempts = [isolate.hold("b", 18 * MIB, kind=BodyMemory, after=at) for at in (0, LAPSE_MS - 1000)]
    first, second = isolate.run(*attempts)
    assert first == "busy" and LAPSE_MS < second < LAPSE_MS + 2100 and not left.buffer


def test_sockets_leave_room_for_the_next_tenant(isolate):
    rooms = []
    for number in range(10):
        sockets = LastingMemory(isolate.account(f"t{number}"), "sockets")
        rooms.append(sockets.room)
        sockets.set(sockets.room)
    assert rooms[0] > 14 * MIB and rooms[1] == pytest.approx(rooms[0] / 4, abs=1) and rooms[-1] == 64 * KIB
    isolate.account("t0").close()
    assert isolate.budget.held == sum(rooms[1:])


@pytest.mark.parametrize(
    ("piece", "every_ms", "contended", "ended"),
    [(0, 10**6, False, 20_000), (1, 1000, False, 20_000), (8 * KIB, 1000, False, None), (8 * KIB, 1000, True, 20_000)],
    ids=["stalled", "dripping", "slow", "slow, while another waits"],
)
def test_a_body_has_a_deadline(isolate, piece, every_ms, contended, ended):
    async def upload():
        with BodyMemory(isolate.account("a"), "") as memory, Pace(memory, 20_000) as pace:
            await memory.reserve(15 * MIB)
            try:
                for _ in range(200):
                    await pace.wait(isolate.loop.sleep(every_ms))
                    pace.moved(piece)
            except SyncError as error:
                assert error.retryable
                return isolate.elapsed // 1000 * 1000
        return None

    other = [isolate.hold("b", 15 * MIB, kind=BodyMemory, after=1)] if contended else []
    found, *others = isolate.run(upload(), *other)
    assert found == ended and "busy" not in others
