"""The world of schedules and results: a quick set of seeds, and faults that its checks must catch."""

from collections import Counter

import pytest
from msgspec.structs import replace

from durable.partition.jobs.tick import Step
from durable.storage import results
from simulation.planting import assert_caught, seeds
from simulation.scheduled import ScheduledWorld, ticks


def simulate(seed):
    world = ScheduledWorld(seed)
    world.run(ticks)
    return world.chance.tally


def test_the_quick_seeds_run_each_step_once():
    tally = sum(map(simulate, range(20)), Counter())
    events = "schedule.ticks", "result.applied", "result.cached", "object.older_alarm", "d1.fenced", "d1.after"
    assert [event for event in events if not tally[event]] == []


def the_record_is_not_checked(patch):
    async def nothing(step, state):
        return None

    patch.setattr(Step, "_stored", nothing)


def the_record_is_not_stored(patch):
    patch.setattr(results, "replace", lambda *_: [])


def a_result_is_not_stored(patch):
    write = results.write
    patch.setattr(
        results, "write", lambda verdicts, *rest: write([(k, replace(v, details=None)) for k, v in verdicts], *rest)
    )


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (the_record_is_not_checked, "exactly once"),
        (the_record_is_not_stored, "exactly once"),
        (a_result_is_not_stored, "results"),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, promise):
    assert_caught(plant, {promise}, seeds(simulate))
