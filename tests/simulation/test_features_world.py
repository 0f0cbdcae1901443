"""The world of blobs, CRDT columns, leases, queries, watches and admin: quick seeds, and faults that it must catch."""

from collections import Counter

import pytest

from durable.partition.access.leases import Leases
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.merging import Merging
from durable.partition.operations.watches import Watches
from durable.permissions.rights import all_rights
from durable.storage import blobs, leases, lookups
from durable.storage.app_query import Query
from durable.storage.database import Statement
from simulation.features.workload import uses
from simulation.features.world import FeatureWorld
from simulation.planting import assert_caught, seeds

EVERYTHING = all_rights(["project"])
MUST_OCCUR = [
    *("crdt.merged", "download.allowed", "download.blob.forbidden", "verdict.blob.not_found", "query.answered"),
    *("lease.stood_in", "sync.auth_lease_required", "sync.auth_lease_revoked", "watch.snapshot"),
    *("admin.rows", "admin.status", "admin.prune", "admin.rotate", "admin.revoke", "admin.recount"),
]


def simulate(seed):
    world = FeatureWorld(seed)
    world.run(uses)
    return world.chance.tally


def test_the_quick_seeds_use_every_feature():
    tally = sum(map(simulate, range(40)), Counter())
    assert [event for event in MUST_OCCUR if not tally[event]] == []


def giving(value):
    async def method(*_):
        return value

    return method


def the_sweep_takes_blobs_in_use(patch):
    patch.setattr(blobs, "referenced", lambda schema, blob_ids: [])


def any_blob_may_be_attached(patch):
    patch.setattr(BlobChecks, "exists", giving(True))


def downloads_ignore_scopes(patch):
    visible = blobs.visible
    patch.setattr(blobs, "visible", lambda schema, blob_id, rights: visible(schema, blob_id, EVERYTHING))


def the_last_writer_of_a_crdt_wins(patch):
    async def pushed(merging, table, stored, values):
        return values

    patch.setattr(Merging, "row", pushed)


def a_lease_never_ends(patch):
    refresh = leases.refresh
    patch.setattr(leases, "refresh", lambda *given: refresh(*given[:-1], 2**50))


def no_lease_stands_in(patch):
    patch.setattr(leases, "read", lambda *_: Statement("SELECT 1 WHERE ?1 IS NULL"))


def a_lease_grants_everything(patch):
    redeem = Leases.redeem

    async def widened(*given):
        return {"project": ["*"]}, (await redeem(*given))[1]

    patch.setattr(Leases, "redeem", widened)


def queries_ignore_scopes(patch):
    statement = Query.statement
    patch.setattr(Query, "statement", lambda query, *given: statement(query, *given[:-1], EVERYTHING))


def watches_miss_commits(patch):
    patch.setattr(Watches, "written", lambda *_: None)


def watches_miss_a_change_of_access(patch):
    patch.setattr(Watches, "access_changed", lambda *_: None)


def the_operator_is_shown_one_row(patch):
    page = lookups.page
    patch.setattr(lookups, "page", lambda sql, lookup, after, limit, row_bytes: page(sql, lookup, after, 1, row_bytes))


LAST_CAUGHT_BY = {downloads_ignore_scopes: 142, a_lease_grants_everything: 165, the_operator_is_shown_one_row: 45}
"""It spares the search for a rare fault, until the workload changes."""


@pytest.mark.parametrize(
    ("plant", "promise"),
    [
        (the_sweep_takes_blobs_in_use, "blobs"),
        (any_blob_may_be_attached, "blobs"),
        (downloads_ignore_scopes, "blobs"),
        (the_last_writer_of_a_crdt_wins, "crdt"),
        (a_lease_never_ends, "leases"),
        (no_lease_stands_in, "leases"),
        (a_lease_grants_everything, "scopes"),
        (queries_ignore_scopes, "queries"),
        (watches_miss_commits, "watches"),
        (watches_miss_a_change_of_access, "watches"),
        (the_operator_is_shown_one_row, "scopes"),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, promise):
    assert_caught(plant, {promise}, seeds(simulate, LAST_CAUGHT_BY.get(plant, 0)))
