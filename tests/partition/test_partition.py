"""What needs a clock that tests can move, or an exact interleaving. These run on the stand-ins."""

import asyncio
import re
from contextlib import suppress

import pytest

import lab
from durable import App, Limits
from durable.protocol.errors import SyncError
from durable.storage.database import Statement
from durable.storage.store import NotTheOwner, Store
from durable.testing import Reply
from support.rows import commit, example_app, item, probe, task, tasks
from support.servers import WRITE, retryable


def race(world, *bodies):
    """Each request's outcomes, or its error's code. The requests arrive in order, before any D1 call returns."""

    async def run():
        return await asyncio.gather(*map(world.sync, bodies), return_exceptions=True)

    return [r.code if isinstance(r, SyncError) else Reply(r).outcomes for r in world.loop.run_until_complete(run())]


@pytest.mark.parametrize("owner", [None, "another tenant"])
def test_storage_outside_the_partitions_object_refuses_to_write(in_process, owner):
    world = in_process(example_app, owner=owner)
    store = Store(world.database, example_app.schema, "tenant", owner)
    with pytest.raises(NotTheOwner):
        world.loop.run_until_complete(store.run([Statement("DELETE FROM tasks WHERE _sync_partition = ?1")]))
    with retryable():
        world.device().commit(task("a"))
    assert world.database.calls == 0


def test_memory_answers_for_at_most_thirty_seconds(in_process):
    world = in_process(example_app)
    device = world.device()
    device.subscribe(tasks, project_id="p")
    device.commit(task("a"))
    device.sync()
    world.database.connection.execute("UPDATE _sync_partitions SET counter = 1, seq = 0")
    world.host.advance(30_000)
    assert not device.sync_once().header.reset_required
    world.host.advance(1)
    assert device.sync_once().header.reset_required


def test_a_full_queue_is_rate_limited(in_process):
    world = in_process(App(example_app.schema, limits=Limits(queued_commits=2)))
    device = world.device()
    bodies = [device.encode([commit(task(str(n)))]) for n in range(3)]
    assert race(world, *bodies) == [["applied"], ["applied"], "sync.rate_limited"]
    assert race(world, bodies[2]) == [["applied"]]


def test_too_many_open_rounds_are_rate_limited(in_process):
    world = in_process(App(example_app.schema, limits=Limits(open_rounds=1)))
    device = world.device()
    assert race(world, *(device.encode([commit(task(name))]) for name in "ab")) == [["applied"], "sync.rate_limited"]


def test_a_fault_abandons_that_clients_later_commits_and_nobody_elses(in_process):
    world = in_process(lab.app)
    one, other = world.device(), world.device()
    bodies = [
        one.encode([commit(item("earlier"))]),
        one.encode([commit(probe(["raise", "network"]))]),
        other.encode([commit(item("other's"))]),
        one.encode([commit(item("later"))]),
    ]
    fault = "sync.idempotency_cache_miss"
    assert race(world, *bodies) == [["applied"], fault, ["applied"], fault]
    assert world.database.connection.execute("SELECT id FROM items").fetchall() == [("earlier",), ("other's",)]


def test_an_idle_partition_keeps_no_timer_and_no_alarm(in_process):
    world = in_process(lab.app)
    device = world.device()
    device.subscribe(lab.items, projectId="p")
    device.commit(item("a"), probe(["call", "get", "items", ["b"], {}]))
    device.sync()
    assert world.pass_time(100 * 86_400_000) == 3  # To save the cursor, to look at the log, and to retire the client.
    assert (world.host.timers, world.host.alarm_at, set(world.host.storage)) == (
        {},
        None,
        {"witness", "database", "recount"},
    )


def test_a_lost_fence_is_no_rejection_however_d1_words_it(in_process):
    world = in_process(example_app)
    device, run = world.device(), world.database.run

    def overtaken(statements):
        if any(WRITE in sql for sql, _ in statements):
            world.database.run = run
            world.database.connection.execute("UPDATE _sync_partitions SET counter = counter + 1")
            raise RuntimeError("D1_ERROR: a constraint failed: SQLITE_CONSTRAINT")
        return run(statements)

    world.database.run = overtaken
    assert (device.commit(task("a")), world.database.run) == ("applied", run)


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE tasks RENAME COLUMN title TO name",
        "ALTER TABLE tasks RENAME TO todos",
        "DROP INDEX tasks_by_priority",
    ],
)
@pytest.mark.parametrize(("version", "advice"), [(2, "D1 is ahead"), (1, "D1 is behind")])
def test_the_log_says_which_side_lacks_the_migration(in_process, caplog, migration, version, advice):
    world = in_process(example_app)
    device = world.device()
    device.sync()
    world.sql(f"{migration}; UPDATE _sync_schema SET version = {version}")
    with suppress(SyncError):
        device.commit(task("a", priority=1))
    assert set(re.findall(r"D1 is \w+", caplog.text)) == {advice}
