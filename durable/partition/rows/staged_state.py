"""D1's rows as they would be if everything staged were written."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from durable.app.reads import TooLarge, Total
from durable.limits import Limits
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.reservation import Outgrown, WorkMemory
from durable.partition.rows.overlay import Overlay
from durable.partition.rows.read_cache import ReadCache
from durable.protocol.rows import Values
from durable.schema.table import Index, Table
from durable.storage import lookups
from durable.storage.head import Head
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow

SMALLEST_PAGE = 8
LARGEST_PAGE = 2000
SHORT_PAGE = 100
"""While memory is short, a scan starts with this. Most find far fewer rows than their limit."""

Claim = Literal["free", "taken", "handed over"]
"""A unique key is handed over when D1 has it in a row that the group has since changed."""


class StagedState:
    """Lays staged rows over stored ones. It is what hooks read."""

    def __init__(self, cache: ReadCache, overlay: Overlay | None = None) -> None:
        self.cache = cache
        self.overlay = overlay or Overlay()

    @classmethod
    async def committed(
        cls, ledger: Ledger, limits: Limits, memory: WorkMemory, head: Head | None = None
    ) -> "StagedState":
        """With nothing staged, for a hook that runs outside the queue."""
        return cls(ReadCache(PinnedReader(ledger, head or await ledger.known()), limits, memory))

    @property
    def calls(self) -> int:
        return self.cache.reader.calls

    async def rule_out_shortage(self) -> None:
        self.cache.memory.rule_out_shortage()

    def has(self, table: Table[Any]) -> bool:
        sql = self.cache.reader.tables.get(table.name)
        return sql is not None and sql.table is table

    def before(self) -> "StagedState":
        return StagedState(self.cache, self.overlay.accepted())

    def peek(self, table: Table[Any], row_id: str) -> StoredRow | None:
        """A row that was read before, perhaps without its long values."""
        staged = self.overlay.of(table).rows
        return staged[row_id] if row_id in staged else self.cache.rows[table.name, row_id]

    async def fill(self, table: Table[Any], row_ids: Iterable[str]) -> None:
        """Make `peek` return these rows whole, or packed."""
        await self.cache.fill(table, [row for row_id in row_ids if (row := self.peek(table, row_id)) and row.left_out])

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None:
        staged = self.overlay.of(table).rows
        if row_id not in staged:
            return await self.cache.get(table, row_id)
        row = staged[row_id]
        return row and row.unpack()

    async def get_many(self, table: Table[Any], row_ids: Collection[str]) -> list[StoredRow | None]:
        await self.cache.load(table, row_ids)
        return [self.peek(table, row_id) for row_id in row_ids]

    async def scan(self, lookup: Lookup, after: str | None, limit: int) -> list[StoredRow]:
        layer = self.overlay.of(lookup.table)
        found: list[StoredRow] = []
        cursor, size = after, max(limit, SMALLEST_PAGE)
        while len(found) < limit:
            try:
                page = await self.cache.page(lookup, cursor, size)
            except Outgrown:
                if cursor != after or size <= SHORT_PAGE:
                    raise
                size = SHORT_PAGE
                continue
            found += (row for row in page if row.row_id not in layer.rows)
            if len(page) < size:
                break
            cursor, size = page[-1].row_id, min(size * 4, LARGEST_PAGE)
        found += (row for row in layer.matching(lookup) if after is None or row.row_id > after)
        rows = sorted(found, key=lambda row: row.row_id)[:limit]
        if sum(row.size for row in rows) > self.cache.limits.scan_bytes:
            raise TooLarge
        return await self.cache.complete(lookup.table, [row.unpack() for row in rows])

    async def total(self, lookup: Lookup, summed: int | None) -> Total:
        """How many rows match, and the sum of one of their columns."""
        layer, name = self.overlay.of(lookup.table), lookup.table.name
        shadowed = tuple(
            row_id
            for row_id in layer.rows
            if (stored := self.cache.rows[name, row_id]) and (not stored.whole or lookup.matches(stored.values))
        )
        known = await self.cache.total(lookup, summed, shadowed)
        staged = layer.matching(lookup)
        if known[0] + len(staged) > self.cache.limits.aggregate_rows:
            raise TooLarge
        if summed is None:
            return known[0] + len(staged), 0
        numbers = [row.values[summed] or 0 for row in sorted(staged, key=lambda row: row.row_id)]
        return known[0] + len(staged), lookup.table.columns[summed].kind.add(known[1], numbers)

    async def claim(self, table: Table[Any], index: Index, row_id: str, key: Values) -> Claim:
        """Whether the row may take a unique key."""
        layer = self.overlay.of(table)
        if layer.holding(tuple(table.positions[name] for name in index.columns), key) - {row_id}:
            return "taken"
        holders = [holder for holder in await self.cache.holders_of(table, index, key) if holder != row_id]
        if len(holders) >= lookups.MAX_HOLDERS or any(holder not in layer.rows for holder in holders):
            return "taken"
        return "handed over" if holders else "free"
