"""A quick set of seeds, and proof that the simulator replays and that its checks can fail."""

import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from durable.partition.access.resolver import ScopeResolver
from durable.partition.base.hook_runner import HookRunner
from durable.partition.base.ledger import Ledger
from durable.partition.commit import attempt, group, reply
from durable.partition.commit.authorize import Authorization
from durable.partition.commit.cascade import Cascade
from durable.partition.commit.fill import Filling
from durable.partition.commit.queued import Answer
from durable.partition.memory.reservation import Reservation
from durable.partition.pull import following, pull
from durable.partition.pull.feed import Feed
from durable.partition.pull.following import Following
from durable.partition.realtime.reauthorize import Reauthorizer
from durable.partition.realtime.sender import Sender
from durable.partition.rounds.rounds import Rounds
from durable.partition.rows.overlay import Overlay
from durable.partition.rows.staged_state import StagedState
from durable.permissions.projection import Projection
from durable.permissions.rights import all_rights
from durable.storage import head, results
from durable.storage.database import Statement
from simulation import planting
from simulation.chance import RATES
from simulation.flows import run_flow
from simulation.workload import workload
from simulation.world import World

QUICK_SEEDS = range(60)
MUST_OCCUR = [
    *RATES,
    *("object.overlapped", "object.hibernated", "d1.restored", "d1.fenced", "d1.refused", "log.pruned"),
    *("bootstrap.inline", "bootstrap.rows", "bootstrap.sqlite", "bootstrap.continued", "client.reset"),
    *("subscription.reset", "subscription.revoked", "socket.delta_applied", "socket.woken", "reaction.ran"),
    *("commits.command", "commits.server", "groups.of_several", "reply.replayed", "reply.postponed", "reply.mended"),
    *("cascade.steps.deleted", "cascade.steps.written", "cascade.pins.written", "verdict.step.task"),
    *("subscription.cleared", "subscription.waited", "rows.masked", "reply.searched_for_secrets"),
    *("memory.body_waited", "memory.work_waited", "memory.wait_ended_unserved"),
    *("verdict.applied", "verdict.sync.version_conflict", "verdict.sync.forbidden", "verdict.note.orphan"),
]


def simulate(seed):
    world = World(seed)
    try:
        world.run(workload)
    except Exception as error:
        error.add_note(f"For the trace, run: scripts/simulate {seed}")
        raise
    return world.chance


def test_the_quick_seeds_keep_every_promise_and_meet_every_fault():
    tally = sum((simulate(seed).tally for seed in QUICK_SEEDS), Counter())
    assert [event for event in MUST_OCCUR if not tally[event]] == []


def test_a_seed_replays_in_any_order_and_in_any_process():
    here = {seed: simulate(seed).trace() for seed in (3, 2, 1)}
    assert here[1] != here[2]
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(map(str, (tests, tests / "apps")))
    for seed in (1, 2):
        variables = {"PYTHONHASHSEED": str(seed), "PYTHONPATH": path, "PYTHONUTF8": "1"}
        there = subprocess.check_output([sys.executable, "-m", "simulation", str(seed)], env=os.environ | variables)
        assert there.decode().splitlines() == here[seed]


def no_fence(patch):
    moves = "UPDATE _sync_partitions SET counter = counter + 1, seq = ?2 WHERE _sync_partition = ?1"
    fence = head.fence
    # The fence that cannot hold is not one: it only rolls a trial back.
    patch.setattr(
        head, "fence", lambda base, *rest: Statement(moves, rest[:1]) if base.counter >= 0 else fence(base, *rest)
    )


def acknowledgement_before_the_batch(patch):
    write_group = attempt.write_group

    async def answer_first(ledger, group, *rest):
        waiting = sys._getframe(2).f_locals["self"]
        for queued, outcome in group.outcomes:
            if isinstance(outcome, Answer) and (waiter := waiting._waiters.get(queued.push)):
                waiter.outcomes.append(outcome)
                if len(waiter.outcomes) == waiter.commits:
                    waiting._release(queued.push)
        return await write_group(ledger, group, *rest)

    patch.setattr(attempt, "write_group", answer_first)


def rejected_rows_left_staged(patch):
    patch.setattr(Overlay, "discard", Overlay.accept)


def stored_results_ignored(patch):
    write = results.write
    patch.setattr(results, "read", lambda keys, longest: [])
    patch.setattr(results, "write", lambda *args: [(sql.replace("INSERT", "REPLACE"), p) for sql, p in write(*args)])


def rejected_commits_use_numbers(patch):
    numbered = Filling._numbered

    async def at_once(filling, *arguments):
        values = await numbered(filling, *arguments)
        filling._known.update(filling.numbers)
        return values

    patch.setattr(Filling, "_numbered", at_once)


def children_stay_behind_a_move(patch):
    patch.setattr(Cascade, "_matters", lambda cascade, reference, parent: parent.new is None)


def stale_totals(patch):
    total = StagedState.total

    async def once_a_group(candidate, *asked):
        known = vars(candidate).setdefault("planted", {})
        return known.get(asked) or known.setdefault(asked, await total(candidate, *asked))

    patch.setattr(StagedState, "total", once_a_group)


def a_caught_fault_becomes_a_verdict(patch):
    async def unguarded(guard, read, misuse):
        return await read

    patch.setattr(HookRunner, "wait_for_storage", unguarded)


def sockets_keep_lost_scopes(patch):
    patch.setattr(Reauthorizer, "recheck", lambda *_: None)
    patch.setattr(ScopeResolver, "is_outdated", lambda *_: False)


def no_wake_ups(patch):
    patch.setattr(Sender, "wake", lambda sender, session, reason="": setattr(session.state, "live", False))


def no_mend(patch):
    patch.setattr(pull, "rows_to_mend", lambda *_: {})


def a_replayed_conflict_shows_a_lost_row(patch):
    async def always(*_):
        return True

    row_of = reply._conflict_row
    patch.setattr(group._Group, "_may_see_row", always)
    patch.setattr(reply, "_conflict_row", lambda *given: row_of(*given[:3], all_rights(["project"])))


def restores_go_unnoticed(patch):
    advance = head.advance
    patch.setattr(head, "advance", lambda witness, *rest: advance(None, *rest))


def no_recovery(patch):
    async def never(ledger, done, queries):
        ledger._recovery = done if ledger.generation else None
        if not ledger.generation:
            await recover(ledger, done, queries)

    recover = Ledger._recover
    patch.setattr(Ledger, "_recover", never)


def failed_work_keeps_its_memory(patch):
    patch.setattr(Reservation, "__exit__", lambda memory, kind, error, trace: None if error else memory.release())


def a_round_holds_work_while_its_group_waits(patch):
    serve = Rounds._serve

    async def reserve_first(rounds, round, *rest):
        await round.memory.reserve(round.memory.account.budget.capacity)
        return await serve(rounds, round, *rest)

    patch.setattr(Rounds, "_serve", reserve_first)


def a_changed_view_goes_unnoticed(patch):
    patch.setattr(Following, "_reset", lambda following, section: None)


def lost_values_are_not_echoed(patch):
    patch.setattr(following, "_union", lambda effective, held: effective)


def commits_go_out_as_stored(patch):
    patch.setattr(Projection, "copies", lambda projection, version: True)


def a_promotion_erases_what_was_hidden(patch):
    patch.setattr(Authorization, "_unsent", lambda *_: [])


def views_ignore_roles(patch):
    patch.setattr(Feed, "digest", property(lambda feed: feed.scope_digest))


seeds = partial(planting.seeds, simulate)


def calls_of(flow):
    return (partial(run_flow, flow, number, "d1.before") for number in range(1, 50))


@pytest.mark.parametrize(
    ("plant", "runs", "promises"),
    [
        (no_fence, partial(seeds, 30), {"serial order"}),
        (acknowledgement_before_the_batch, seeds, {"durability"}),
        (rejected_rows_left_staged, seeds, {"serial order", "invariants"}),
        (stored_results_ignored, seeds, {"exactly once"}),
        (rejected_commits_use_numbers, partial(seeds, 497), {"serial order"}),
        (children_stay_behind_a_move, seeds, {"invariants"}),
        (stale_totals, seeds, {"serial order"}),
        (no_wake_ups, seeds, {"convergence"}),
        (no_mend, seeds, {"convergence"}),
        (a_replayed_conflict_shows_a_lost_row, partial(seeds, 102), {"scopes"}),
        (a_changed_view_goes_unnoticed, seeds, {"convergence"}),
        (lost_values_are_not_echoed, seeds, {"convergence"}),
        (commits_go_out_as_stored, seeds, {"hidden columns"}),
        (a_promotion_erases_what_was_hidden, partial(seeds, 56), {"serial order"}),
        (views_ignore_roles, seeds, {"convergence"}),
        (no_recovery, seeds, {"progress"}),
        (failed_work_keeps_its_memory, seeds, {"memory"}),
        (a_round_holds_work_while_its_group_waits, seeds, {"progress"}),
        (a_caught_fault_becomes_a_verdict, partial(calls_of, "push"), {"serial order"}),
        (sockets_keep_lost_scopes, partial(calls_of, "revocation"), {"scopes"}),
        (restores_go_unnoticed, partial(calls_of, "restore"), {"restores"}),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, runs, promises):
    planting.assert_caught(plant, promises, runs())
