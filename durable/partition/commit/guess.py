"""In place of step 2: what a group assumes of D1, and the queries that would refute it."""

from collections.abc import Container, Iterator
from typing import Any

from durable.app.writes import Write, unique_keys
from durable.partition.commit.plan import GroupPlan
from durable.partition.commit.read import GroupRead
from durable.partition.rows.read_cache import ReadCache, RowKey
from durable.partition.rows.recent_rows import RecentRows
from durable.partition.rows.row_versions import RowVersions
from durable.protocol.rows import Values
from durable.schema.table import Index, Table
from durable.storage import blobs, head, lookups, positions
from durable.storage import versions as versions_sql
from durable.storage.database import Statement
from durable.storage.positions import Position
from durable.storage.rows import StoredRow
from durable.storage.versions import Version

Kind = tuple[str, bool]
"""A table's name, and whether the guess is that a row is as remembered. Otherwise it is that a row is absent."""

RECALLED_ROWS = 200
"""Of those that a group's hooks ask for by key."""
_GUARD_COPIES = 6


def may_insert(write: Write) -> bool:
    return write.payload is not None and not write.base_version and not (write.base and write.base.version)


class Guess:
    """For one attempt. It fills the group's cache as the read would, and notes what that rests on."""

    def __init__(self, plan: GroupPlan, cache: ReadCache, recent: RecentRows, doubted: Container[Kind]) -> None:
        self.read = GroupRead(cache.reader.head, plan.proposals, {}, {}, cache, RowVersions(cache), is_guessed=True)
        self.kinds: set[Kind] = set()
        self._plan = plan
        self._recent = recent
        self._doubted = doubted
        self._absent: dict[str, list[str]] = {}
        self._remembered: dict[str, list[StoredRow]] = {}
        self._free: dict[tuple[str, Index], list[Values]] = {}
        self._versions: dict[tuple[str, str, int], Version] = {}
        self._recalled = 0

    def make(self, stored: dict[str, Position]) -> bool:
        """Returns whether there is a guess for all that the group needs. `stored` has its clients' positions."""
        cache, plan = self.read.cache, self._plan
        if not (self._assume_rows() and self._assume_versions(stored)):
            return False
        cache.seed_doomed(plan.needs.attached, ())
        for (table, index), keys in plan.needs.claimed.items():
            rows = self._remembered.get(table.name, ())
            # One that a row of the group has is seldom asked about, and is then read.
            taken = {key for row in rows for each, key in unique_keys(table, row.values) if each is index}
            free = self._free[table.name, index] = [key for key in keys if key not in taken]
            cache.holders |= {(index.name, key): [] for key in free}
        cache.recall = self._recall
        return True

    def _assume_rows(self) -> bool:
        known = self.read.cache.rows
        for write in (each for writes in self._plan.proposals.values() if isinstance(writes, list) for each in writes):
            name, key = write.table.name, (write.table.name, write.row_id)
            if key in known:
                continue
            if self._recent.get(key) is None and may_insert(write) and (name, False) not in self._doubted:
                known[key] = None
                self._absent.setdefault(name, []).append(write.row_id)
                self.kinds.add((name, False))
            elif not self._assume_remembered(key):
                return False
        named = ((table.name, row_id) for table, row_ids in self._plan.needs.named.items() for row_id in row_ids)
        return all(key in known or self._assume_remembered(key) for key in named)

    def _assume_remembered(self, key: RowKey) -> StoredRow | None:
        if (found := self._recent.get(key)) is None or (key[0], True) in self._doubted:
            return None
        self.read.cache.memory.use(_GUARD_COPIES * found.row.size)
        self.read.cache.rows[key] = found.row
        self._remembered.setdefault(key[0], []).append(found.row)
        self.kinds.add((key[0], True))
        return found.row

    def _recall(self, table: Table[Any], row_id: str) -> StoredRow | None:
        row = self._assume_remembered((table.name, row_id)) if self._recalled < RECALLED_ROWS else None
        self._recalled += row is not None
        return row

    def _assume_versions(self, stored: dict[str, Position]) -> bool:
        asks, versions = self._plan.asks, self.read.versions
        for ask in (each for each in asks if self.read.cache.rows[each.table, each.row_id]):
            found = self._recent.get((ask.table, ask.row_id))
            if found is None or found.versions is None:
                return False
            position = stored.get(ask.client_id or "", Position())
            if (wanted := versions_sql.expected(ask, found.versions, position)) is None:
                return False
            self._versions |= {(ask.table, ask.row_id, each.version): each for each in wanted}
        if asks:
            versions.seed(asks, (((table, row_id), each) for (table, row_id, _), each in self._versions.items()))
            versions.positions = {each.client_id: stored[each.client_id] for each in asks if each.client_id}
            self._plan.note_stale_writes(versions)
        return True

    def refutations(self, *, of_size: bool) -> Iterator[Statement]:
        """Queries that all find nothing if the guess is right. The fence covers the rest."""
        tables, epoch, stored = self.read.cache.reader.tables, self.read.head.epoch, self.read.versions.positions
        for name, row_ids in self._absent.items():
            yield from tables[name].present(row_ids)
        for name, rows in self._remembered.items():
            yield from tables[name].differing(rows)
        for (name, index), keys in self._free.items():
            yield from lookups.held(tables[name], index, keys)
        if self._plan.needs.attached:
            yield from blobs.doomed(self._plan.needs.attached)
        if self._plan.asks:
            yield versions_sql.differing(self._plan.asks, epoch, self._versions)
            pushes = {queued.push: None for queued in self._plan.proposals if queued.push.client_id in stored}
            assumed = (
                (each.client_id, stored[each.client_id], each.origins.position) for each in pushes if each.origins
            )
            yield from positions.differing(assumed, epoch)
        if of_size:
            yield head.other_size(self.read.head.size)
