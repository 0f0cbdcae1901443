"""The operator's world: a quick set of seeds, and faults that its checks must catch."""

from collections import Counter

import pytest

from durable.partition.admin.move.move import Move
from durable.partition.admin.undo.survey import Survey
from durable.partition.base.suspensions import Suspensions
from durable.partition.commit.queued import Push
from durable.storage import moves
from durable.storage.database import Statement
from durable.storage.moves import MoveTables
from simulation.operated import OperatedWorld
from simulation.planting import assert_caught, seeds


def simulate(seed):
    world = OperatedWorld(seed)
    world.run(OperatedWorld.operate)
    return world.tally


def test_the_quick_seeds_keep_every_promise():
    tally = sum(map(simulate, range(8)), Counter())
    events = "move.done", "move.cancelled", "undos", "suspensions", "d1.late", "object.evicted", "object.overlapped"
    assert [event for event in events if not tally[event]] == []


def the_last_changes_are_not_copied(patch):
    async def drain(move, job):
        return job, (await move._stores[job.source].run([moves.READ_HEAD]))[0][0]

    patch.setattr(Move, "_drain", drain)


def updates_are_not_noted(patch):
    watch = MoveTables.watch
    changed = lambda sql: sql.replace(" BEGIN ", " WHEN 0 BEGIN ") if "AFTER UPDATE" in sql else sql  # noqa: E731
    patch.setattr(MoveTables, "watch", lambda *given: [Statement(changed(sql)) for sql, _ in watch(*given)])


def the_source_is_unlocked_after_it_has_given_up(patch):
    patch.setattr(moves, "UNLOCK", Statement(moves.UNLOCK.sql.replace("lock = 'moving'", "length(epoch) > 60")))


def queued_commits_escape_a_suspension(patch):
    patch.setattr(Push, "is_from_device", False)
    patch.setattr(Suspensions, "check", lambda *_: None)


def an_undo_takes_every_actor(patch):
    patch.setattr(Survey, "_note", Survey._take)


@pytest.mark.parametrize(
    ("plant", "first_seed", "promises"),
    [
        (the_last_changes_are_not_copied, 0, {"durability"}),
        (updates_are_not_noted, 23, {"check", "exactly once", "undo"}),
        (the_source_is_unlocked_after_it_has_given_up, 74, {"one owner"}),
        (queued_commits_escape_a_suspension, 5, {"suspension"}),
        (an_undo_takes_every_actor, 0, {"undo"}),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, first_seed, promises):
    assert_caught(plant, promises, seeds(simulate, first_seed))
