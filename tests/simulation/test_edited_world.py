"""Rows that are edited in SQL, and proof that the simulator notices a commit which has not seen one."""

from collections import Counter

import pytest

from durable.partition.commit import queue
from durable.partition.rows.read_cache import ReadCache
from simulation.chance import Violation
from simulation.edited import edited_in_sql
from simulation.world import World

QUICK_SEEDS = range(20)


def simulate(seed):
    world = World(seed)
    world.run(edited_in_sql)
    return world.chance.tally


def test_the_quick_seeds_see_every_edit():
    tally = sum(map(simulate, QUICK_SEEDS), Counter())
    assert [event for event in ("sql.edited", "verdict.applied", "verdict.task.is_urgent") if not tally[event]] == []


def a_stale_row_is_served(patch):
    """Each row is remembered as it was last written, and that is believed."""
    write_group, seed_rows, written = queue.write_group, ReadCache.seed_rows, {}

    async def remembering(ledger, *rest):
        committed = await write_group(ledger, *rest)
        written.update({(ledger.store.partition, each.table.name, each.row_id): each.new for each in committed.writes})
        return committed

    def believing(cache, table, asked, records):
        size = seed_rows(cache, table, asked, records)
        cache.rows |= {key[1:]: row for key, row in written.items() if key[1:] in cache.rows}
        return size

    patch.setattr(queue, "write_group", remembering)
    patch.setattr(ReadCache, "seed_rows", believing)


@pytest.mark.parametrize("plant", [a_stale_row_is_served])
def test_a_planted_fault_is_caught(plant, monkeypatch):
    for seed in range(200):
        with monkeypatch.context() as patch:
            plant(patch)
            try:
                simulate(seed)
            except Violation as violation:
                if violation.promise in ("serial order", "invariants"):
                    break
    else:
        pytest.fail("no seed caught it")
    simulate(seed)
