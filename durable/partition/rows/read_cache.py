"""D1's rows, as one group or one hook has read them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec

from durable.app.reads import TooLarge, Total
from durable.limits import MAX_ROW_BYTES, Limits
from durable.partition.base.pinned_reader import PinnedReader, reading
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.read_ahead import ReadAhead
from durable.protocol.rows import Value, Values
from durable.schema.columns import render_key
from durable.schema.table import Index, Table
from durable.storage import lookups
from durable.storage.database import Record, Superseded
from durable.storage.lookups import Lookup
from durable.storage.rows import READ_COPIES, StoredRow

CACHE_BYTES = 8 * 1024 * 1024
"""What one group keeps of its hooks' reads, so that its commits share them."""

GUESSES = 100
GUESSED_ROWS = 2000
"""The most lookups and rows that one read fetches for later commits."""

GUESSED_TOTAL_ROWS = 100
"""A count that is fetched on a guess gives up here."""

FEW_CHILDREN, USUAL_CHILD_BYTES = 200, 400
"""What the read of a cascade's level allows for when memory is short, and for each row in any case."""

RowKey = tuple[str, str]
"""A table's name and a row id."""


class ReadCache:
    """Fetches stored rows, and keeps them. It knows nothing of staged ones."""

    def __init__(
        self, reader: PinnedReader, limits: Limits, memory: WorkMemory, read_ahead: ReadAhead | None = None
    ) -> None:
        self.reader = reader
        self.memory = memory
        self.limits = limits
        self.rows: dict[RowKey, StoredRow | None] = {}
        """Those read by key. Every staged row has an entry."""
        self.held_bytes = 0
        self.holders: dict[tuple[str, Values], list[str]] = {}
        """The rows that hold each key of a unique index."""
        self.doomed: dict[str, bool] = {}
        """Whether the sweep is deleting each blob."""
        self.read_ahead = read_ahead or ReadAhead({})
        self.recall: Callable[[Table[Any], str], StoredRow | None] | None = None
        """In a group that is staged on guesses, it may give a row in place of a read by key."""
        self._pages: dict[tuple[Lookup, str | None, int], list[StoredRow]] = {}
        self._totals: dict[tuple[Lookup, int | None, tuple[str, ...]], Total] = {}
        self._passing_bytes = 0

    def seed_rows(self, table: Table[Any], asked: Iterable[str], records: Iterable[Record]) -> int:
        """Returns the bytes that they take."""
        sql = self.reader.tables[table.name]
        rows = list(map(sql.parse, records))
        self.rows.update(((table.name, row_id), None) for row_id in asked)
        self.rows.update(((table.name, row.row_id), row.pack()) for row in rows)
        self.memory.used += sql.memory_of(rows)
        return sum([row.size for row in rows if row.whole])

    def seed_doomed(self, asked: Iterable[str], records: Iterable[Record]) -> None:
        self.doomed |= dict.fromkeys(asked, False) | {record[0]: True for record in records}

    def count_held(self, size: int) -> None:
        """For rows that were seeded after the group's own read, which has a bound of its own."""
        self.held_bytes += size

    def seed_holders(self, index: Index, keys: Iterable[Values], records: Iterable[Record]) -> None:
        for key, record in zip(keys, records, strict=True):
            self.holders[index.name, key] = msgspec.json.decode(record[0])

    async def load(self, table: Table[Any], row_ids: Collection[str]) -> None:
        """Puts these in `rows`, perhaps without their long values, with at most one D1 call."""
        if wanted := [row_id for row_id in row_ids if not self._has(table, row_id)]:
            asked = dict.fromkeys([*wanted, *self._ids_alike(table, wanted[0])])
            sql = self.reader.tables[table.name]
            with reading(self.memory, len(asked), len(asked) * sql.row_memory) as row_bytes:
                results = await self.reader.read(sql.by_id(asked, row_bytes))
            # Another read of the same hook may have filled one meanwhile.
            known = {key: self.rows[key] for row_id in asked if (key := (table.name, row_id)) in self.rows}
            size = self.seed_rows(table, asked, (record for records in results for record in records))
            self.rows |= known
            self.held_bytes += size
            self.memory.hold(0)

    async def fill(self, table: Table[Any], rows: Sequence[StoredRow]) -> None:
        """Puts these in `rows` with their long values."""
        for row in await self._complete(table, rows):
            self.rows[table.name, row.row_id] = row.pack()
            self.held_bytes += row.size

    async def get(self, table: Table[Any], row_id: str) -> StoredRow | None:
        key = (table.name, row_id)
        if not self._has(table, row_id) and self._ids_alike(table, row_id):
            await self.load(table, [row_id])
        if key in self.rows and ((row := self.rows[key]) is None or not row.left_out):
            return row and row.unpack()
        sql = self.reader.tables[table.name]
        with reading(self.memory, 1, sql.row_memory, MAX_ROW_BYTES if key in self.rows else 0) as row_bytes:
            rows = await self.reader.rows(sql, sql.by_id([row_id], row_bytes))
        rows = await self.complete(table, rows)
        row = rows[0] if rows else None
        if self._has_room(table, rows):
            self.rows[key] = row
        return row

    async def holders_of(self, table: Table[Any], index: Index, key: Values) -> list[str]:
        if (index.name, key) not in self.holders:
            (records,) = await self.reader.read(lookups.holders(self.reader.tables[table.name], index, [key]))
            self.seed_holders(index, [key], records)
        return self.holders[index.name, key]

    async def page(self, lookup: Lookup, after: str | None, size: int) -> list[StoredRow]:
        if (lookup, after, size) in self._pages:
            return self._pages[lookup, after, size]
        sql, most = self.reader.tables[lookup.table.name], 0 if after else min(GUESSES, GUESSED_ROWS // size)
        asked = [lookup, *self._alike(lookup, lambda guess: (guess, after, size) in self._pages, most)]
        with reading(self.memory, size * len(asked), size * len(asked) * sql.row_memory) as row_bytes:
            results = await self.reader.read([lookups.page(sql, each, after, size, row_bytes) for each in asked])
        pages = [list(map(sql.parse, records)) for records in results]
        for each, page in zip(asked, pages, strict=True):
            if self._has_room(lookup.table, page):
                self._pages[each, after, size] = page
        return pages[0]

    async def referring(
        self, table: Table[Any], position: int, index: str | None, keys: Sequence[Value], limit: int
    ) -> list[StoredRow]:
        """Puts in `rows` up to `limit` that have one of the keys in a column, perhaps without their long values.

        It takes one D1 call if memory is spare. If not, a first call finds out whether more is needed.
        """
        sql = self.reader.tables[table.name]
        each = sql.row_memory + READ_COPIES * USUAL_CHILD_BYTES
        for least in (min(limit, FEW_CHILDREN), limit):
            with self.memory.using(least * each, limit * each) as size:
                asked = size // each
                found = await self.reader.rows(
                    sql, lookups.referring(sql, position, index, keys, asked, USUAL_CHILD_BYTES)
                )
            if len(found) < asked or asked == limit:
                break
        new = [row for row in found if (table.name, row.row_id) not in self.rows]
        self.rows.update(((table.name, row.row_id), row) for row in new)
        self.held_bytes += sum([row.size for row in new if row.whole])
        self.memory.hold(sql.memory_of(new))
        return found

    async def total(self, lookup: Lookup, summed: int | None, without: tuple[str, ...]) -> Total:
        """How many rows match, and the sum of one of their columns. Those left out must be in `rows`."""
        if (lookup, summed, without) in self._totals:
            return self._totals[lookup, summed, without]
        table, sql = lookup.table, self.reader.tables[lookup.table.name]
        rows = [row for row_id in without if (row := self.rows[table.name, row_id]) and row.whole]
        # Taking a float away again would not give the sum of the others.
        exact = len(rows) == len(without) and (summed is None or table.columns[summed].type == "integer")
        if not exact or (lookup, summed, ()) not in self._totals:
            asked = [(lookup, () if exact else without, self.limits.aggregate_rows + len(without) + 1)]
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

    async def complete(self, table: Table[Any], rows: Sequence[StoredRow]) -> list[StoredRow]:
        """The rows with their long values, for a hook. The cache does not keep them."""
        if all(row.whole for row in rows):
            return list(rows)
        whole = await self._complete(table, rows)
        size = self.reader.tables[table.name].memory_of(
            [new for old, new in zip(rows, whole, strict=True) if not old.whole]
        )
        self.memory.used -= size
        self._pass_on(size)
        return whole

    async def _complete(self, table: Table[Any], rows: Sequence[StoredRow]) -> list[StoredRow]:
        whole = await self.reader.complete(self.reader.tables[table.name], rows, self.memory)
        if len(whole) < len(rows) or not all(row.whole for row in whole):
            raise Superseded("a row changed between two reads")
        return whole

    def _has(self, table: Table[Any], row_id: str) -> bool:
        key = table.name, row_id
        if key not in self.rows and self.recall and (row := self.recall(table, row_id)):
            self.rows[key] = row
        return key in self.rows

    def _alike(self, lookup: Lookup, is_known: Callable[[Lookup], bool], most: int) -> list[Lookup]:
        guesses = self.read_ahead.alike(lookup) if self.held_bytes < CACHE_BYTES // 2 else ()
        return list(
            islice((guess for guess in dict.fromkeys(guesses) if guess != lookup and not is_known(guess)), most)
        )

    def _ids_alike(self, table: Table[Any], row_id: str) -> list[str]:
        def id_of(guess: Lookup) -> str:
            return render_key(next(iter(guess.choices[0])))

        lookup = Lookup.by_id(table, row_id)
        return list(
            map(id_of, self._alike(lookup, lambda guess: (table.name, id_of(guess)) in self.rows, GUESSED_ROWS))
        )

    def _has_room(self, table: Table[Any], rows: Sequence[StoredRow]) -> bool:
        size = self.reader.tables[table.name].memory_of(rows)
        if self.held_bytes + size > CACHE_BYTES:
            self._pass_on(size)
            return False
        self.held_bytes += size
        self.memory.hold(size)
        return True

    def _pass_on(self, size: int) -> None:
        """A hook is taken to keep one result at a time, so the largest is what counts."""
        self.memory.hold(max(size - self._passing_bytes, 0))
        self._passing_bytes = max(size, self._passing_bytes)
