"""Step 2: fetching what a group will ask of D1, in one call."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from typing import NamedTuple

from durable.app import App, hooks_of
from durable.app.writes import Write, is_too_long
from durable.partition.base.client_records import Clients
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader, reading
from durable.partition.commit.costs import writes_cost
from durable.partition.commit.plan import GroupPlan, Needs
from durable.partition.commit.queued import QueuedCommit
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.read_ahead import ReadAhead
from durable.partition.rows.read_cache import ReadCache
from durable.partition.rows.row_versions import RECORD_BYTES, RowVersions
from durable.protocol.verdict import CommitKey, Verdict
from durable.storage import blobs, clients, lookups, positions, results
from durable.storage import versions as versions_sql
from durable.storage.database import Record, Statement
from durable.storage.head import Head
from durable.storage.positions import Position
from durable.storage.rows import READ_COPIES, RowSql
from durable.storage.versions import Ask


class GroupRead(NamedTuple):
    """One snapshot of D1, as far as a group needs it."""

    head: Head
    proposals: dict[QueuedCommit, list[Write] | Verdict]
    actors: dict[str, str]
    """By client id, for those that are bound."""
    verdicts: dict[CommitKey, Verdict | None]
    """The stored ones. None for one that makes no sense."""
    cache: ReadCache
    versions: RowVersions
    is_guessed: bool = False


async def read_group(app: App, ledger: Ledger, records: Clients, plan: GroupPlan, memory: WorkMemory) -> GroupRead:
    commits, needs, asks = plan.proposals, plan.needs, plan.asks
    keys = dict.fromkeys(queued.key for queued in commits if not is_too_long(queued.key[1]))
    client_ids = chain.from_iterable((queued.push.client_id, queued.push.caller_id) for queued in commits)
    pulling = {queued.push.client_id: queued.push.registration for queued in commits if queued.push.registration}
    # A stored row tends to be as long as the one that replaces it. A commit has a stored verdict or reads its rows.
    size, epoch = sum([queued.size for queued in commits]), ledger.epoch
    early = records.ask_early(epoch, pulling)
    with (
        reading(memory, max(needs.rows, len(commits)), 0, size) as row_bytes,
        reading(memory, len(asks), READ_COPIES * RECORD_BYTES * len(asks), size)
        if asks
        else nullcontext(0) as old_bytes,
    ):
        asked = [
            clients.actors(dict.fromkeys(filter(None, client_ids))),
            results.read(keys, row_bytes),
            *_questions(needs, ledger.store.tables, row_bytes),
            versions_sql.read(asks, epoch, old_bytes // 2),
            positions.read({each.client_id: None for each in asks if each.client_id}, epoch),
            early.queries,
        ]
        head, found = await ledger.read(list(chain.from_iterable(asked)))

    answers = _by_question(asked, found)
    actors = {record[0]: record[1] for record in next(answers)}
    verdicts = dict(map(results.parse, next(answers)))
    cache = ReadCache(PinnedReader(ledger, head, exact=True), app.limits, memory, ReadAhead(plan.upcoming))
    _seed(cache, needs, answers)
    versions = RowVersions(cache)
    versions.seed(asks, map(versions_sql.parse, next(answers)))
    versions.positions = {client_id: Position(*cursors) for client_id, *cursors in next(answers)}
    plan.note_stale_writes(versions)
    early.take(next(answers))
    memory.hold(sum([len(each.row) for each in verdicts.values() if each and each.row]))
    return GroupRead(head, plan.proposals, actors, verdicts, cache, versions)


async def prefetch(app: App, cache: ReadCache, versions: RowVersions, writes: Sequence[Write]) -> None:
    """For writes that were not known when their group was read."""
    cache.memory.use(writes_cost(writes))
    needs = Needs()
    for write in writes:
        needs.add(write, cache)
    keys = ((write.table.name, write.row_id) for write in writes if write.table.name in hooks_of(app).merges)
    asks, size = (
        {Ask(*key): None for key in keys if versions.lacks(key)},
        sum([len(each.payload or b"") for each in writes]),
    )
    with reading(cache.memory, needs.rows, READ_COPIES * RECORD_BYTES * len(asks), size) as row_bytes:
        asked = [
            *_questions(needs, cache.reader.tables, row_bytes),
            versions_sql.read(asks, cache.reader.head.epoch, 0),
        ]
        if statements := list(chain.from_iterable(asked)):
            answers = _by_question(asked, await cache.reader.read(statements))
            cache.count_held(_seed(cache, needs, answers))
            versions.seed(asks, map(versions_sql.parse, next(answers)))
    cache.memory.hold(0)


def _questions(needs: Needs, tables: dict[str, RowSql], row_bytes: int) -> list[list[Statement]]:
    return [
        blobs.doomed(needs.attached),
        *(tables[table.name].by_id(row_ids, row_bytes) for table, row_ids in needs.named.items()),
        *(lookups.holders(tables[table.name], index, keys) for (table, index), keys in needs.claimed.items()),
    ]


def _seed(cache: ReadCache, needs: Needs, answers: Iterator[Iterable[Record]]) -> int:
    """Returns the bytes of the rows that the cache now holds."""
    cache.seed_doomed(needs.attached, next(answers))
    size = sum(cache.seed_rows(table, row_ids, next(answers)) for table, row_ids in needs.named.items())
    for (_, index), keys in needs.claimed.items():
        cache.seed_holders(index, keys, next(answers))
    return size


def _by_question(asked: Iterable[list[Statement]], results: Iterable[list[Record]]) -> Iterator[Iterable[Record]]:
    """The records of each list of statements, out of the results of them all."""
    remaining = iter(results)
    return (chain.from_iterable(list(islice(remaining, len(statements)))) for statements in asked)
