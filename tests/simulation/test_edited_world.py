"""Rows that are edited in SQL, and proof that the simulator notices a commit which has not seen one."""

from collections import Counter

import pytest

from durable.partition.commit import attempt
from durable.partition.commit.known_clients import KnownClient
from durable.partition.rows.read_cache import ReadCache
from durable.storage.database import Statement
from durable.storage.rows import RowSql
from simulation.edited import edited_in_sql
from simulation.planting import assert_caught, seeds
from simulation.world import World

QUICK_SEEDS = range(20)


def simulate(seed):
    world = World(seed)
    world.run(edited_in_sql)
    return world.chance.tally


def test_the_quick_seeds_see_every_edit():
    tally = sum(map(simulate, QUICK_SEEDS), Counter())
    assert [event for event in ("sql.edited", "groups.guessed", "d1.wrong_guess") if not tally[event]] == []


def a_stale_row_is_served(patch):
    """Each row is remembered as it was last written, and that is believed."""
    write_group, seed_rows, written = attempt.write_group, ReadCache.seed_rows, {}

    async def remembering(ledger, *rest):
        committed = await write_group(ledger, *rest)
        written.update({(ledger.store.partition, each.table.name, each.row_id): each.new for each in committed.writes})
        return committed

    def believing(cache, table, asked, records):
        size = seed_rows(cache, table, asked, records)
        cache.rows |= {key[1:]: row for key, row in written.items() if key[1:] in cache.rows}
        return size

    patch.setattr(attempt, "write_group", remembering)
    patch.setattr(ReadCache, "seed_rows", believing)


def remembered_rows_are_not_guarded(patch):
    patch.setattr(RowSql, "differing", lambda sql, rows: [])


def only_versions_are_guarded(patch):
    differing = RowSql.differing

    def by_version(sql, rows):
        return [Statement(text.partition(" OR ")[0], params) for text, params in differing(sql, rows)]

    patch.setattr(RowSql, "differing", by_version)


def absent_rows_are_not_guarded(patch):
    patch.setattr(RowSql, "present", lambda sql, row_ids: [])


def rejections_are_not_guarded(patch):
    guards = attempt.Attempt._guards

    async def for_applied(self, guess, staged):
        return await guards(self, guess, staged) if staged.applied else []

    patch.setattr(attempt.Attempt, "_guards", for_applied)


def every_commit_counts_as_new(patch):
    patch.setattr(KnownClient, "is_new", lambda client, commit_id: True)


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (a_stale_row_is_served, "serial order"),
        (remembered_rows_are_not_guarded, "serial order"),
        (only_versions_are_guarded, "serial order"),
        (absent_rows_are_not_guarded, "serial order"),
        (rejections_are_not_guarded, "serial order"),
        (every_commit_counts_as_new, "duplicates"),
    ],
)
def test_a_planted_fault_is_caught(plant, promise):
    assert_caught(plant, {promise}, seeds(simulate))
