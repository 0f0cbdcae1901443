"""The candidate state: D1's rows as they would be if everything staged were written."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from durable.limits import Limits
from durable.partition.overlay import Overlay, Put
from durable.partition.reader import Reader
from durable.protocol.rows import Values
from durable.schema.table import Index, Table
from durable.storage import lookups
from durable.storage.database import Record, Statement, Superseded
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow

CACHE_BYTES = 8 * 1024 * 1024
"""What one group keeps of its hooks' reads, so that its commits share them."""
SMALLEST_PAGE = 8
LARGEST_PAGE = 2000

RowKey = tuple[str, str]
"""A table's name and a row id."""


class TooLarge(Exception):
    """A read would pass its limit."""


class Candidate:
    def __init__(self, reader: Reader, limits: Limits) -> None:
        self.reader = reader
        self.overlay = Overlay()
        self.origins: dict[RowKey, StoredRow | None] = {}
        """What D1 holds for the rows read by key. Every staged row has an entry."""
        self.held_bytes = 0
        self.moving: set[str] = set()
        """The tables in which a staged row has changed its scope."""
        self._limits = limits
        self._holders: dict[tuple[str, Values], list[str]] = {}
        self._handed_over: set[str] = set()
        self._pages: dict[tuple[Lookup, str | None, int], list[StoredRow]] = {}
        self._totals: dict[tuple[Lookup, int | None, tuple[str, ...]], tuple[int, int | float]] = {}

    def seed_rows(self, table: Table[Any], asked: Iterable[str], records: Iterable[Record]) -> None:
        self.origins.update(((table.name, row_id), None) for row_id in asked)
        for row in map(self.reader.tables[table.name].parse, records):
            self.origins[table.name, row.row_id] = row

    def seed_holders(self, index: Index, keys: Iterable[Values], records: Iterable[Record]) -> None:
        for key, record in zip(keys, records, strict=True):
            self._holders[index.name, key] = msgspec.json.decode(record[0])

    def peek(self, table: Table[Any], row_id: str) -> StoredRow | None:
        """A row that was read before, perhaps without its long values."""
        staged = self.overlay.of(table).rows
        return staged[row_id] if row_id in staged else self.origins[table.name, row_id]

    async def load(self, wanted: Iterable[tuple[Table[Any], str]]) -> None:
        """Make `peek` know these rows, with at most one D1 call."""
        named: dict[Table[Any], dict[str, None]] = {}
        for table, row_id in wanted:
            if (table.name, row_id) not in self.origins:
                named.setdefault(table, {})[row_id] = None
        count = sum(map(len, named.values()))
        asked = {table: self.reader.tables[table.name].by_id(row_ids, count) for table, row_ids in named.items()}
        results = iter(await self.reader.read([each for part in asked.values() for each in part]) if asked else ())
        for table, row_ids in named.items():
            self.seed_rows(table, row_ids, [record for _ in asked[table] for record in next(results)])
            found = (self.origins[table.name, row_id] for row_id in row_ids)
            self.held_bytes += sum(row.size for row in found if row and row.whole)

    async def fill(self, table: Table[Any], row_ids: Iterable[str]) -> None:
        """Make `peek` return these rows whole."""
        rows = [row for row_id in row_ids if (row := self.peek(table, row_id)) and not row.whole]
        for row in await self._complete(table, rows):
            self.origins[table.name, row.row_id] = row
            self.held_bytes += row.size

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None:
        key = (table.name, row_id)
        if key in self.origins and ((row := self.peek(table, row_id)) is None or row.whole):
            return row
        sql = self.reader.tables[table.name]
        rows = await self._complete(table, await self.reader.rows(sql, sql.by_id([row_id], 1)))
        row = rows[0] if rows else None
        if self._has_room(rows):
            self.origins[key] = row
        return row

    async def scan(self, lookup: Lookup, after: str | None, limit: int) -> list[StoredRow]:
        layer = self.overlay.of(lookup.table)
        found: list[StoredRow] = []
        cursor, size = after, max(limit, SMALLEST_PAGE)
        while len(found) < limit:
            page = await self._page(lookup, cursor, size)
            found += (row for row in page if row.row_id not in layer.rows)
            if len(page) < size:
                break
            cursor, size = page[-1].row_id, min(size * 4, LARGEST_PAGE)
        found += (row for row in layer.matching(lookup) if after is None or row.row_id > after)
        rows = sorted(found, key=lambda row: row.row_id)[:limit]
        if sum(row.size for row in rows) > self._limits.scan_bytes:
            raise TooLarge
        return await self._complete(lookup.table, rows)

    async def total(self, lookup: Lookup, summed: int | None) -> tuple[int, int | float]:
        """How many rows match, and the sum of one of their columns."""
        layer, name, most = self.overlay.of(lookup.table), lookup.table.name, self._limits.aggregate_rows
        shadowed = tuple(
            row_id
            for row_id in layer.rows
            if (origin := self.origins[name, row_id]) and (not origin.whole or lookup.matches(origin.values))
        )
        known = self._totals.get((lookup, summed, shadowed))
        if known is None:
            statement = lookups.aggregate(self.reader.tables[name], lookup, summed, shadowed, most + 1)
            known = lookups.parse_aggregate((await self.reader.read([statement]))[0][0])
            self._totals[lookup, summed, shadowed] = known
        staged = layer.matching(lookup)
        if known[0] + len(staged) > most:
            raise TooLarge
        ordered = sorted(staged, key=lambda row: row.row_id) if summed is not None else ()
        numbers: list[Any] = [row.values[summed or 0] or 0 for row in ordered]
        return known[0] + len(staged), known[1] + sum(numbers)

    async def claim(self, table: Table[Any], index: Index, row_id: str, key: Values) -> bool:
        """Whether the row may take a unique key."""
        layer = self.overlay.of(table)
        if layer.holding(tuple(table.positions[name] for name in index.columns), key) - {row_id}:
            return False
        if (index.name, key) not in self._holders:
            (records,) = await self.reader.read(lookups.holders(self.reader.tables[table.name], index, [key]))
            self.seed_holders(index, [key], records)
        holders = [holder for holder in self._holders[index.name, key] if holder != row_id]
        if len(holders) >= lookups.MAX_HOLDERS or any(holder not in layer.rows for holder in holders):
            return False
        if holders:
            self._handed_over.add(table.name)
        return True

    def statements(self, puts: Sequence[Put]) -> list[Statement]:
        """What makes D1 hold the outcome of these staged writes.

        Deletes go first, which only frees unique keys sooner. Of the upserts after a row's last delete, only
        the final one is written, unless a unique key passed between two of the table's rows. Then all are
        written in their staged order, the one order that is known to keep the index.
        """
        deleted: dict[Table[Any], dict[str, None]] = {}
        written: dict[Table[Any], list[StoredRow]] = {}
        settled: set[RowKey] = set()
        for table, row_id, row in reversed(puts):
            key = (table.name, row_id)
            if row is None and self.origins[key]:
                deleted.setdefault(table, {})[row_id] = None
            if row is not None and key not in settled:
                written.setdefault(table, []).append(row)
            if row is None or table.name not in self._handed_over:
                settled.add(key)
        sql = self.reader.tables
        return [
            *(statement for table, row_ids in deleted.items() for statement in sql[table.name].delete(row_ids)),
            *(
                statement
                for table in reversed(written)
                for statement in sql[table.name].upsert(written[table][::-1], moving=table.name in self.moving)
            ),
            *self._reindex(puts),
        ]

    def _reindex(self, puts: Sequence[Put]) -> Iterator[Statement]:
        def texts(table: Table[Any], row: StoredRow | None) -> object:
            return row and (row.whole, [row.values[table.positions[name]] for name in table.search])

        stale: dict[str, list[str]] = {}
        for (table, row_id), row in {(table, row_id): row for table, row_id, row in puts if table.search}.items():
            if texts(table, row) != texts(table, self.origins[table.name, row_id]):
                stale.setdefault(table.name, []).append(row_id)
        for name, row_ids in stale.items():
            yield from self.reader.tables[name].reindex(row_ids)

    async def _page(self, lookup: Lookup, after: str | None, size: int) -> list[StoredRow]:
        page = self._pages.get((lookup, after, size))
        if page is None:
            sql = self.reader.tables[lookup.table.name]
            page = await self.reader.rows(sql, [lookups.page(sql, lookup, after, size)])
            if self._has_room(page):
                self._pages[lookup, after, size] = page
        return page

    async def _complete(self, table: Table[Any], rows: Sequence[StoredRow]) -> list[StoredRow]:
        whole = await self.reader.complete(self.reader.tables[table.name], rows)
        if len(whole) < len(rows) or not all(row.whole for row in whole):
            raise Superseded("a row changed between two reads")
        return whole

    def _has_room(self, rows: Sequence[StoredRow]) -> bool:
        size = sum(row.size for row in rows if row.whole)
        if self.held_bytes + size > CACHE_BYTES:
            return False
        self.held_bytes += size
        return True
