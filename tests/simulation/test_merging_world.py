"""The world that merges: a quick set of seeds, and faults that its checks must catch."""

from collections import Counter

import pytest

from durable.app.merge_rules import MergeRules
from durable.client import outbox
from durable.partition.commit.earlier_rows import EarlierRows
from durable.partition.commit.find_base import BaseFinder
from durable.partition.commit.origins import Origins
from durable.partition.rounds import pull_half
from durable.storage.positions import Position
from simulation.merging.world import MergingWorld, edits
from simulation.planting import assert_caught, seeds

KINDS = ("python", "versioned", "unversioned")
OUTCOMES = ("kept_both", "sync.version_conflict", "sync.row_missing")


def simulate(seed):
    world = MergingWorld(seed)
    try:
        world.run(edits)
    except Exception as error:
        error.add_note(f"For the trace, run: scripts/simulate --world merging {seed}")
        raise
    return world.chance


def test_the_quick_seeds_keep_every_intent():
    tally = sum((simulate(seed).tally for seed in range(40)), Counter())
    events = [f"merge.{kind}.{outcome}" for kind in KINDS for outcome in OUTCOMES]
    events += "merge.resolved.mine", "merge.resolved.theirs", "merge.versioned.stock.negative", "socket.delta_applied"
    assert [event for event in events if not tally[event]] == []


def test_a_seed_replays():
    assert simulate(4).trace() == simulate(4).trace()


def counters_are_overwritten(patch):
    patch.setattr(MergeRules, "counted", lambda rules, at, base, stored, pushed: pushed)


def the_stored_row_stands_for_an_own_write(patch):
    own_write = EarlierRows.own_write

    async def as_stored(rows, record):
        write = await own_write(rows, record)
        return write and write._replace(pushed=write.stored)

    patch.setattr(EarlierRows, "own_write", as_stored)


def earlier_writes_of_a_request_are_ignored(patch):
    patch.setattr(BaseFinder, "_decoded", lambda *_: None)


def deleted_rows_come_back(patch):
    patch.setattr(BaseFinder, "edits_deleted_row", lambda finder: False)


def pages_are_ignored(patch):
    patch.setattr(BaseFinder, "_came_over", lambda *_: False)


def rejections_are_forgotten(patch):
    patch.setattr(Origins, "learned", lambda *_: Position())


def a_replay_leaves_the_guess(patch):
    patch.setattr(pull_half, "echoed_writes", lambda *_: [])


def the_python_client_sends_no_bases(patch):
    patch.setattr(outbox, "base_of", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "first"),
    [
        (counters_are_overwritten, 0),
        (the_stored_row_stands_for_an_own_write, 0),
        (earlier_writes_of_a_request_are_ignored, 10),
        (deleted_rows_come_back, 0),
        (pages_are_ignored, 0),
        (rejections_are_forgotten, 124),
        (a_replay_leaves_the_guess, 19),
        (the_python_client_sends_no_bases, 0),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, first):
    assert_caught(plant, {"intent", "convergence"}, seeds(simulate, first))
