"""Step 2: fetching what a group will ask of D1, in one call."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from typing import Any, NamedTuple

from durable.app import App, hooks_of
from durable.app.writes import Write, examine, is_too_long, unique_keys
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader, reading
from durable.partition.commit.costs import writes_cost
from durable.partition.commit.queued import QueuedCommit
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.read_ahead import ReadAhead, Rows
from durable.partition.rows.read_cache import ReadCache
from durable.partition.rows.row_versions import RECORD_BYTES, RowVersions
from durable.protocol.rows import Values
from durable.protocol.verdict import CommitKey, Verdict
from durable.schema.table import Index, Table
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
    """Each commit's writes, or the verdict on one that could never be applied. In the queue's order."""
    actors: dict[str, str]
    """By client id, for those that are bound."""
    verdicts: dict[CommitKey, Verdict | None]
    """The stored ones. None for one that makes no sense."""
    cache: ReadCache
    versions: RowVersions


async def read_group(app: App, ledger: Ledger, commits: Sequence[QueuedCommit], memory: WorkMemory) -> GroupRead:
    plan, proposals, upcoming = _ReadPlan(), {}, dict[Hashable, Rows]()
    hooks, asks, versioned = hooks_of(app), dict[Ask, None](), []
    for queued in commits:
        version = queued.push.schema_version
        proposal = proposals[queued] = queued.refusal or examine(queued.commit, app.schema, version, app.limits)
        rows = upcoming[queued] = []
        origins, writes = queued.push.origins, proposal if isinstance(proposal, list) else []
        if origins:
            origins.add_bases(queued.key[1], writes)
        for at, write in enumerate(writes):
            plan.add(write)
            if write.table.name in hooks.merges:
                ask = origins.ask(queued.key[1], at, write) if origins and write.payload is not None else None
                asks[ask or Ask(write.table.name, write.row_id)] = None
                if origins and write.base_version is not None:
                    versioned.append((origins, (write.table.name, write.row_id), write.base_version))
            if hooks.inheriting:
                plan.name(hooks.scope_parents(write))
            if write.decoded:
                rows.append((write.table, write.layout.widen(write.decoded)))
    keys = dict.fromkeys(queued.key for queued in commits if not is_too_long(queued.key[1]))
    client_ids = chain.from_iterable((queued.push.client_id, queued.push.caller_id) for queued in commits)
    # A stored row tends to be as long as the one that replaces it. A commit has a stored verdict or reads its rows.
    size, epoch = sum([queued.size for queued in commits]), ledger.epoch
    with (
        reading(memory, max(plan.rows, len(commits)), 0, size) as row_bytes,
        reading(memory, len(asks), READ_COPIES * RECORD_BYTES * len(asks), size)
        if asks
        else nullcontext(0) as old_bytes,
    ):
        asked = [
            clients.actors(dict.fromkeys(filter(None, client_ids))),
            results.read(keys, row_bytes),
            *plan.questions(ledger.store.tables, row_bytes),
            versions_sql.read(asks, epoch, old_bytes // 2),
            positions.read({each.client_id: None for each in asks if each.client_id}, epoch),
        ]
        head, found = await ledger.read(list(chain.from_iterable(asked)))

    answers = _by_question(asked, found)
    actors = {record[0]: record[1] for record in next(answers)}
    verdicts = dict(map(results.parse, next(answers)))
    cache = ReadCache(PinnedReader(ledger, head, exact=True), app.limits, memory, ReadAhead(upcoming))
    plan.seed(cache, answers)
    versions = RowVersions(cache)
    versions.seed(asks, next(answers))
    for origins, key, base in versioned:
        cursor = origins.furthest(head)
        origins.has_stale_write |= any(each.version > base and each.seq <= cursor for each in versions.of(key))
    versions.positions = {client_id: Position(*cursors) for client_id, *cursors in next(answers)}
    memory.hold(sum([len(each.row) for each in verdicts.values() if each and each.row]))
    return GroupRead(head, proposals, actors, verdicts, cache, versions)


async def prefetch(app: App, cache: ReadCache, versions: RowVersions, writes: Sequence[Write]) -> None:
    """For writes that were not known when their group was read."""
    cache.memory.use(writes_cost(writes))
    plan = _ReadPlan()
    for write in writes:
        plan.add(write, cache)
    keys = ((write.table.name, write.row_id) for write in writes if write.table.name in hooks_of(app).merges)
    asks, size = (
        {Ask(*key): None for key in keys if versions.lacks(key)},
        sum([len(each.payload or b"") for each in writes]),
    )
    with reading(cache.memory, plan.rows, READ_COPIES * RECORD_BYTES * len(asks), size) as row_bytes:
        asked = [*plan.questions(cache.reader.tables, row_bytes), versions_sql.read(asks, cache.reader.head.epoch, 0)]
        if statements := list(chain.from_iterable(asked)):
            answers = _by_question(asked, await cache.reader.read(statements))
            cache.count_held(plan.seed(cache, answers))
            versions.seed(asks, next(answers))
    cache.memory.hold(0)


class _ReadPlan:
    """The rows named, who holds the unique keys written, and whether the blobs referred to are being deleted."""

    def __init__(self) -> None:
        self._named: dict[Table[Any], dict[str, None]] = {}
        self._claimed: dict[tuple[Table[Any], Index], dict[Values, None]] = {}
        self._attached: dict[str, None] = {}

    def add(self, write: Write, known: ReadCache | None = None) -> None:
        table = write.table
        if known is None or (table.name, write.row_id) not in known.rows:
            self._named.setdefault(table, {})[write.row_id] = None
        if not (table.indexes or table.blob_positions) or (pushed := write.values) is None:
            return
        values = write.layout.widen(pushed)
        for blob in table.blobs_of(values) if table.blob_positions else ():
            if known is None or blob not in known.doomed:
                self._attached[blob] = None
        for index, key in unique_keys(table, values):
            if known is None or (index.name, key) not in known.holders:
                self._claimed.setdefault((table, index), {})[key] = None

    def name(self, rows: Iterable[tuple[Table[Any], str]]) -> None:
        for table, row_id in rows:
            self._named.setdefault(table, {})[row_id] = None

    @property
    def rows(self) -> int:
        return sum(map(len, self._named.values()))

    def questions(self, tables: dict[str, RowSql], row_bytes: int) -> list[list[Statement]]:
        return [
            blobs.doomed(self._attached),
            *(tables[table.name].by_id(row_ids, row_bytes) for table, row_ids in self._named.items()),
            *(lookups.holders(tables[table.name], index, keys) for (table, index), keys in self._claimed.items()),
        ]

    def seed(self, cache: ReadCache, answers: Iterator[Iterable[Record]]) -> int:
        """Returns the bytes of the rows that the cache now holds."""
        cache.seed_doomed(self._attached, next(answers))
        size = sum(cache.seed_rows(table, row_ids, next(answers)) for table, row_ids in self._named.items())
        for (_, index), keys in self._claimed.items():
            cache.seed_holders(index, keys, next(answers))
        return size


def _by_question(asked: Iterable[list[Statement]], results: Iterable[list[Record]]) -> Iterator[Iterable[Record]]:
    """The records of each list of statements, out of the results of them all."""
    remaining = iter(results)
    return (chain.from_iterable(list(islice(remaining, len(statements)))) for statements in asked)
