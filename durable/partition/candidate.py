"""The candidate state: D1's rows as they would be if everything staged were written."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec

from durable.limits import Limits
from durable.partition.foresight import Foresight
from durable.partition.overlay import Overlay
from durable.partition.reader import Reader
from durable.protocol.rows import Values
from durable.schema.columns import render_key
from durable.schema.table import Index, Table
from durable.storage import lookups
from durable.storage.database import Record, Superseded
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow

CACHE_BYTES = 8 * 1024 * 1024
"""What one group keeps of its hooks' reads, so that its commits share them."""
SMALLEST_PAGE = 8
LARGEST_PAGE = 2000
GUESSES = 100
GUESSED_ROWS = 2000
"""The most lookups and rows that one read fetches for later commits."""
GUESSED_TOTAL_ROWS = 100
"""A count that is fetched on a guess gives up here."""

RowKey = tuple[str, str]
"""A table's name and a row id."""
Total = tuple[int, int | float]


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
        self.holders: dict[tuple[str, Values], list[str]] = {}
        self.doomed: dict[str, bool] = {}
        """Whether the sweep is deleting each blob."""
        self.foresight = Foresight()
        self._limits = limits
        self.handed_over: set[str] = set()
        """The tables in which a unique key has passed from one row to another."""
        self._pages: dict[tuple[Lookup, str | None, int], list[StoredRow]] = {}
        self._totals: dict[tuple[Lookup, int | None, tuple[str, ...]], Total] = {}

    def seed_rows(self, table: Table[Any], asked: Iterable[str], records: Iterable[Record]) -> int:
        """Returns the bytes that they take."""
        size = 0
        self.origins.update(((table.name, row_id), None) for row_id in asked)
        for row in map(self.reader.tables[table.name].parse, records):
            self.origins[table.name, row.row_id] = row
            size += row.size if row.whole else 0
        return size

    def seed_holders(self, index: Index, keys: Iterable[Values], records: Iterable[Record]) -> None:
        for key, record in zip(keys, records, strict=True):
            self.holders[index.name, key] = msgspec.json.decode(record[0])

    def peek(self, table: Table[Any], row_id: str) -> StoredRow | None:
        """A row that was read before, perhaps without its long values."""
        staged = self.overlay.of(table).rows
        return staged[row_id] if row_id in staged else self.origins[table.name, row_id]

    async def load(self, table: Table[Any], row_ids: Collection[str]) -> None:
        """Make `peek` know these rows, with at most one D1 call."""
        if wanted := [row_id for row_id in row_ids if (table.name, row_id) not in self.origins]:
            asked = dict.fromkeys([*wanted, *self._ids_alike(table, wanted[0])])
            results = await self.reader.read(self.reader.tables[table.name].by_id(asked, len(asked)))
            # Another read of the same hook may have filled one meanwhile.
            known = {key: self.origins[key] for row_id in asked if (key := (table.name, row_id)) in self.origins}
            size = self.seed_rows(table, asked, (record for records in results for record in records))
            self.origins |= known
            self.held_bytes += size

    async def fill(self, table: Table[Any], row_ids: Iterable[str]) -> None:
        """Make `peek` return these rows whole."""
        rows = [row for row_id in row_ids if (row := self.peek(table, row_id)) and not row.whole]
        for row in await self._complete(table, rows):
            self.origins[table.name, row.row_id] = row
            self.held_bytes += row.size

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None:
        key = (table.name, row_id)
        if key not in self.origins and self._ids_alike(table, row_id):
            await self.load(table, [row_id])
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

    async def total(self, lookup: Lookup, summed: int | None) -> Total:
        """How many rows match, and the sum of one of their columns."""
        layer, name, most = self.overlay.of(lookup.table), lookup.table.name, self._limits.aggregate_rows
        shadowed = tuple(
            row_id
            for row_id in layer.rows
            if (origin := self.origins[name, row_id]) and (not origin.whole or lookup.matches(origin.values))
        )
        known = await self._stored_total(lookup, summed, shadowed)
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
        if (index.name, key) not in self.holders:
            (records,) = await self.reader.read(lookups.holders(self.reader.tables[table.name], index, [key]))
            self.seed_holders(index, [key], records)
        holders = [holder for holder in self.holders[index.name, key] if holder != row_id]
        if len(holders) >= lookups.MAX_HOLDERS or any(holder not in layer.rows for holder in holders):
            return False
        if holders:
            self.handed_over.add(table.name)
        return True

    async def _page(self, lookup: Lookup, after: str | None, size: int) -> list[StoredRow]:
        if (lookup, after, size) in self._pages:
            return self._pages[lookup, after, size]
        sql, most = self.reader.tables[lookup.table.name], 0 if after else min(GUESSES, GUESSED_ROWS // size)
        asked = [lookup, *self._alike(lookup, lambda guess: (guess, after, size) in self._pages, most)]
        results = await self.reader.read([lookups.page(sql, each, after, size, len(asked)) for each in asked])
        pages = [list(map(sql.parse, records)) for records in results]
        for each, page in zip(asked, pages, strict=True):
            if self._has_room(page):
                self._pages[each, after, size] = page
        return pages[0]

    async def _stored_total(self, lookup: Lookup, summed: int | None, without: tuple[str, ...]) -> Total:
        """Over D1's rows, less the staged ones among them."""
        if (lookup, summed, without) in self._totals:
            return self._totals[lookup, summed, without]
        table, sql = lookup.table, self.reader.tables[lookup.table.name]
        rows = [row for row_id in without if (row := self.origins[table.name, row_id]) and row.whole]
        # Taking a float away again would not give the sum of the others.
        exact = len(rows) == len(without) and (summed is None or table.columns[summed].type == "integer")
        if not exact or (lookup, summed, ()) not in self._totals:
            asked = [(lookup, () if exact else without, self._limits.aggregate_rows + len(without) + 1)]
            guesses = self._alike(lookup, lambda guess: (guess, summed, ()) in self._totals, GUESSES)
            asked += ((guess, (), GUESSED_TOTAL_ROWS) for guess in guesses)
            results = await self.reader.read([lookups.aggregate(sql, a, summed, b, c) for a, b, c in asked])
            for (each, left_out, limit), (record,) in zip(asked, results, strict=True):
                if record[0] < limit:
                    self._totals[each, summed, left_out] = lookups.parse_aggregate(record)
                elif each is lookup:
                    raise TooLarge
            if not exact:
                return self._totals[lookup, summed, without]
        count, total = self._totals[lookup, summed, ()]
        numbers: list[Any] = [] if summed is None else [row.values[summed] or 0 for row in rows]
        return count - len(rows), total - sum(numbers)

    def _alike(self, lookup: Lookup, is_known: Callable[[Lookup], bool], most: int) -> list[Lookup]:
        guesses = self.foresight.alike(lookup) if self.held_bytes < CACHE_BYTES // 2 else ()
        return list(
            islice((guess for guess in dict.fromkeys(guesses) if guess != lookup and not is_known(guess)), most)
        )

    def _ids_alike(self, table: Table[Any], row_id: str) -> list[str]:
        def id_of(guess: Lookup) -> str:
            return render_key(next(iter(guess.choices[0])))

        lookup = Lookup(
            table, (table.key_position,), (frozenset([table.columns[table.key_position].parse_key(row_id)]),)
        )
        return list(
            map(id_of, self._alike(lookup, lambda guess: (table.name, id_of(guess)) in self.origins, GUESSED_ROWS))
        )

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
