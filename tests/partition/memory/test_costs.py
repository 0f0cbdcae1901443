"""What work reserves, held against what it allocates, and what becomes of it in a budget that is full."""

import asyncio
import gc
import tracemalloc

import pytest

from bench.crowd import deletes, row, upserts
from durable import App, Limits
from durable.limits import MIB
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import SyncError
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader, PushOperation
from durable.testing import Reply
from support.rows import commit, example_app, fill, task, tasks
from support.servers import references, refused

EMOJI = "\N{GRINNING FACE}"
UNRESERVED_BYTES = 500_000
"""For the test's own objects, CPython's free lists, and what the first use of anything leaves behind."""


def pull(device, accept=ACCEPT_INLINE, cursor=-1, projects=("p",)):
    device.subscribe(tasks, project_id=projects)
    device.subscriptions["tasks"].cursor = cursor
    return [PullHeader(accept=accept), *device.subscriptions.values()]


SHORT = [upserts(row(f"{at}-{n}", 10) for n in range(500)) for at in range(8)]
MEDIUM = [upserts(row(f"{at}-{n}", 1000, EMOJI) for n in range(500)) for at in range(4)]
LONG = [upserts(row(n, 800_000, EMOJI) for n in range(3))]
WORKS = {
    "many short rows": ([], lambda device: [commit(*SHORT[0])]),
    "many commits": ([], lambda device: [commit(each) for each in SHORT[0]]),
    "rows replaced": (MEDIUM[:1], lambda device: [commit(*MEDIUM[0])]),
    "long rows replaced": (LONG, lambda device: [commit(*LONG[0])]),
    "long rows deleted": (LONG, lambda device: [commit(*deletes(range(3)))]),
    "conflicts": (LONG, lambda device: [*(commit(task(str(n), base=9)) for n in range(3)), *pull(device, cursor=1)]),
    "a bootstrap of short rows": (SHORT, pull),
    "a bootstrap of wide rows": (MEDIUM, lambda device: pull(device, ACCEPT_EXTERNAL)),
    "an image": (MEDIUM, lambda device: pull(device, ACCEPT_EXTERNAL | ACCEPT_SQLITE)),
    "a catch-up of short rows": (SHORT, lambda device: pull(device, cursor=0)),
    "a catch-up of long rows": (LONG, lambda device: pull(device, cursor=0)),
    "many scope values": (SHORT[:1], lambda device: pull(device, projects=[f"{n:x}" for n in range(30_000)])),
    "long keys": ([], lambda device: [commit(*[PushOperation("tasks", EMOJI + "k" * 30_000, "delete")] * 200)]),
}


@pytest.mark.parametrize("name", WORKS)
def test_work_holds_no_more_than_it_has_reserved_whenever_it_waits(in_process, name):
    stored, frames = WORKS[name]
    world = in_process(example_app)
    device, run, excess = world.device(), world.database.run, []
    for operations in stored:
        assert device.commit(*operations) == "applied"
    body = device.encode(frames(device))
    world.restart()

    def watched(statements):
        in_r2 = sum(map(len, world.bucket.objects.values()))
        excess.append(tracemalloc.get_traced_memory()[0] - in_r2 - world.budget.held - world.budget.cached)
        return run(statements)

    world.database.run = watched
    gc.disable()
    tracemalloc.start()
    try:
        assert len(world.run(world.sync(body))) > 20
        left = tracemalloc.get_traced_memory()[0] - sum(map(len, world.bucket.objects.values())) - world.budget.cached
    finally:
        tracemalloc.stop()
        gc.enable()
    assert max(excess) < UNRESERVED_BYTES and world.budget.held == 0
    assert left < UNRESERVED_BYTES or name in ("conflicts", "long keys")  # Those leave it to a collection.


def crowded(world):
    """Another tenant has all that large work can have."""
    other = WorkMemory(Account(world.budget, "other", world.host, 1))
    other.use(60 * MIB)
    return other


def test_a_small_commit_and_its_pull_pass_in_a_full_budget(in_process):
    world = in_process(example_app)
    device = world.device()
    fill(device, [task(str(n), priority=1 if n < 2 else None) for n in range(20)])
    world.restart()
    with crowded(world):
        for cursor in (-1, 1):
            push = commit(task("a", priority=1, meta=f'"{"x" * 10_000}"'))
            reply = device.send([push, *pull(device, cursor=cursor)])
            assert reply.outcomes == ["applied"] and reply.sections["tasks"].body
            world.restart()
        assert len(device.query("open_tasks", project_id="p")) == 21


@pytest.mark.parametrize("is_freed", [True, False])
@pytest.mark.parametrize("name", ["long rows deleted", "conflicts", "an image", "a catch-up of long rows"])
def test_large_work_waits_and_is_then_served_or_told_to_retry(in_process, name, is_freed):
    stored, frames = WORKS[name]
    world = in_process(example_app)
    device = world.device()
    for operations in stored:
        device.commit(*operations)
    body, other = device.encode(frames(device)), crowded(world)
    world.restart()

    async def wait():
        request = asyncio.ensure_future(world.sync(body))
        while not request.done():
            await asyncio.sleep(0)
            if world.budget.waiters.total:
                other.release() if is_freed else None
                world.host.advance(1000)
        return request.result()

    if is_freed:
        reply = Reply(world.run(wait()))
        assert "sync.idempotency_cache_miss" not in reply.outcomes
        assert [each.media_type for each in references(reply)] == ["sqlite"] * (name == "an image")
    else:
        with refused("sync.rate_limited", 429):
            world.run(wait())
        assert world.sql("SELECT count(*) FROM _sync_results") == [(len(stored),)]


def test_an_actor_leaves_a_part_of_each_limit_to_the_others(in_process):
    world = in_process(App(example_app.schema, limits=Limits(open_rounds=16)))
    flood, other = world.device("flood"), world.device("other")
    bodies = [(flood.encode([commit(task(str(n)))]), "flood") for n in range(20)]
    bodies.append((other.encode([commit(task("other"))]), "other"))

    async def race():
        return await asyncio.gather(*(world.sync(*each) for each in bodies), return_exceptions=True)

    assert [isinstance(each, SyncError) for each in world.run(race())] == [False] * 14 + [True] * 6 + [False]
