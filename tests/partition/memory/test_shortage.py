"""A shortage of memory changes no answer, and keeps no request from its turn. These run on the stand-ins."""

import asyncio

import pytest

from durable import App, Reaction
from durable.limits import MIB
from durable.partition.memory.account import Account
from durable.partition.memory.budget import Budget
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.protocol.requests import ACCEPT_INLINE, PullHeader
from durable.testing import Reply
from support.rows import commit, example_app, fill, label, labels, task, tasks

TITLE = "longer than a read allows when memory is short"
NEVER = 10**15


def big(row_id, size):
    return task(row_id, meta=f'"{"x" * size}"')


def of_others(world, kind, *tenants):
    return [kind(Account(world.budget, tenant, world.host, 1), "") for tenant in tenants]


def served(world, body, others, actor="alice"):
    """The others end as soon as the request waits for them. Gives its reply, and whether it waited."""

    async def drive():
        request, waited = asyncio.ensure_future(world.sync(body, actor)), False
        while not request.done():
            await asyncio.sleep(0)
            if world.budget.waiters.held_by("tenant"):
                waited = True
                for other in others:
                    world.budget.leave(other)
                    other.release()
                world.host.advance(100)
        return Reply(request.result()), waited

    return world.run(drive())


def while_a_large_body_waits(world):
    """From the first D1 call on, so that no read gets spare memory."""
    stalled, waiting = others = of_others(world, BodyMemory, "stalled", "waiting")
    run = world.database.run

    def first(statements):
        world.database.run = run
        assert stalled.take(10 * MIB) and world.budget.join(waiting, 10 * MIB, NEVER)
        return run(statements)

    world.restart()
    world.database.run = first
    return others


@pytest.mark.parametrize(("reads", "outcome"), [(790, "applied"), (810, "sync.constraint_violation")])
def test_a_validator_has_as_many_reads_as_ever(in_process, reads, outcome):
    app = App(example_app.schema)

    @app.validate_commit
    async def read_many(commit):
        for number in range(reads if list(commit.upserts(labels)) else 0):
            assert (await commit.get(tasks, str(number))).title == TITLE

    world = in_process(app)
    device = world.device()
    fill(device, [task(str(number), title=TITLE) for number in range(reads)])
    reply, _ = served(world, device.encode([commit(label("a", "a"))]), while_a_large_body_waits(world))
    assert reply.outcomes == [outcome]


def test_so_has_a_resolver(in_process):
    app = App(example_app.schema)

    @app.resolve_scopes
    async def read_many(caller):
        rows = [await caller.get(tasks, str(number)) for number in range(500 if caller.actor == "bob" else 0)]
        return {"project_id": [row.project_id for row in rows]} if rows else caller.scopes

    world = in_process(app)
    fill(world.device(), [task(str(number), title=TITLE) for number in range(500)])
    bob = world.device("bob")
    bob.subscribe(labels, project_id="p")
    body = bob.encode([bob.pull, *bob.subscriptions.values()])
    reply, _ = served(world, body, while_a_large_body_waits(world), "bob")
    assert reply.sections["labels"].start.status == "active"


@pytest.mark.parametrize(("long_rows", "outcome"), [(19, "applied"), (20, "sync.invalid_request")])
def test_a_commit_may_replace_as_much_as_ever(in_process, long_rows, outcome):
    world = in_process(App(example_app.schema))
    device = world.device()
    for number in range(long_rows):
        device.commit(big(f"long{number}", 930_000))
    fill(device, [big(f"short{number}", 2000) for number in range(400)])
    body = device.encode([commit(*[task(row_id) for (row_id,) in world.sql("SELECT id FROM tasks")])])
    stalled, waiting = others = of_others(world, BodyMemory, "stalled", "waiting")
    queue = world.partition.parts.rounds._queue

    def submit(*arguments, submit=queue.submit):
        assert stalled.take(10 * MIB) and world.budget.join(waiting, 10 * MIB, NEVER)
        return submit(*arguments)

    queue.submit = submit
    assert served(world, body, others)[0].outcomes == [outcome]


def test_a_small_commit_whose_validator_scans_passes_in_a_full_budget(in_process):
    app, found = App(example_app.schema), []

    @app.validate_commit
    async def scan(commit):
        found.append(len(await commit.scan(labels, {"project_id": "p"}, limit=1000)))

    world = in_process(app)
    device = world.device()
    fill(device, [label(str(number), str(number)) for number in range(30)])
    (other,) = of_others(world, WorkMemory, "other")
    other.use(60 * MIB)
    reply, waited = served(world, device.encode([commit(task("a"))]), [other])
    assert (reply.outcomes, waited, found[-1]) == (["applied"], False, 30)


def test_and_one_that_scans_much_passes_another_tenants_stalled_replies_and_body(in_process):
    app, found = App(example_app.schema), []

    @app.validate_commit
    async def scan(commit):
        found.append(len(await commit.scan(labels, {"project_id": "p"}, limit=1000)))

    world = in_process(app)
    device = world.device()
    fill(device, [label(str(number), str(number)) for number in range(900)])
    account = Account(world.budget, "other", world.host, 1)
    replies = [WorkMemory(account, str(number)) for number in range(100)]
    assert 70 < sum(each.take(400_000) for each in replies) < 100
    body = BodyMemory(account, "")
    assert world.budget.join(body, 11_000_000, NEVER)
    reply, waited = served(world, device.encode([commit(task("a"))]), [*replies, body])
    assert (reply.outcomes, waited, found[-1]) == (["applied"], False, 900)


def test_a_pull_waits_its_turn_behind_a_long_conflict_too(in_process):
    world = in_process(App(example_app.schema))
    device = world.device()
    device.commit(big("a", 40_000))
    device.commit(*[big(str(number), 890_000) for number in range(5)])
    device.subscribe(tasks, project_id="p")
    device.subscriptions["tasks"].cursor = 1
    body = device.encode([commit(task("a", base=9)), PullHeader(accept=ACCEPT_INLINE), *device.subscriptions.values()])
    world.restart()
    (other,) = of_others(world, WorkMemory, "other")
    other.use(25 * MIB)
    reply, waited = served(world, body, [other])
    assert (reply.outcomes, waited) == (["sync.version_conflict"], True)
    assert reply.sections["tasks"].commits[0].commit_seq == 2


def test_a_running_handler_does_not_hold_up_a_request_that_must_run_alone(in_process):
    app, running = App(example_app.schema), []
    app.plan_reactions(lambda commit: [Reaction(key="k", type="slow", payload={})] if commit.actor == "bob" else [])

    @app.handle_reaction("slow")
    async def slow(delivery):
        running.append(asyncio.get_running_loop().create_future())
        await running[0]

    world = in_process(app)
    world.budget = Budget(26 * MIB)
    world.device("bob").commit(task("a"))
    world.run(world.partition.alarm())
    body = world.device().encode([commit(big(str(number), 940_000)) for number in range(12)])
    reply, waited = served(world, body, [])
    assert (reply.outcomes, waited, running[0].done()) == (["applied"] * 12, False, False)
    assert world.budget.held > 0
    running[0].set_result(None)
    world.settle()
    assert world.budget.held == 0
