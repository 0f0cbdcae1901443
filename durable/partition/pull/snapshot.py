"""Paged, resumable snapshots of a subscription's rows (§4.7).

Pages hold the rows as they are when read, which is at the pin or later. The commits after the pin are
pulled next, and bring every row to the same state whichever page it came in.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

import msgspec

from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.feed import Feed
from durable.protocol import jsontext, segments
from durable.protocol.rows import Values
from durable.schema.columns import render_key
from durable.storage import lookups, row_lists
from durable.storage.database import Record, Refused
from durable.storage.head import Head
from durable.storage.row_lists import Rows
from durable.storage.rows import READ_BYTES, READ_COPIES, StoredRow

ROWS_PER_READ = 5000
SHORT_ROW_BYTES = 100
"""After rows of up to this size, a read takes twice as many."""
SPARE_ROWS = 100
"""Read beyond those that should fill the reply, going by the size of the last ones."""
VALUES_PER_READ = 1000
"""A read names only the next so many scope values, so its cost does not grow with their number."""
MOST_SHRINK = 32
"""A read that is too long for D1 is halved. At this part of its size, it fits whatever its rows hold."""

Position = tuple[str, str | None]
"""A scope value, and the last row id sent of it."""


class Token(msgspec.Struct, rename="camel"):
    """Where a bootstrap has got to. The client keeps it between requests."""

    as_of_commit_seq: int
    tables: list[str]
    table_index: int
    row_cursor: str | None


def _wire_bytes(row: StoredRow) -> int:
    """No less than the row takes in a segment, once it has its long values."""
    return len(msgspec.msgpack.encode(row.values)) + 8 * (len(row.values) + 1) + (0 if row.whole else row.size)


class Snapshot:
    """A walk over a feed's rows, by scope value and then by row id."""

    def __init__(self, feed: Feed, reader: PinnedReader) -> None:
        self.feed = feed
        self.passed = 0
        """The rows so far, with those that a second scope variable has filtered out."""
        self.pin: int | None = None
        """Taken from the first read, unless a token supplied it."""
        self.position: Position | None = None
        self.filled = False
        """Whether the last step left rows out for their size."""
        self._row_bytes = self._shrink = 1
        self._are_short = False
        self._reader = reader
        self._sql = reader.tables[feed.table.name]
        self._parse = feed.table.columns[feed.scope.position].parse_key
        self._values: list[Any] = sorted(
            {value for text in feed.effective[feed.scope.variable] if (value := self._parse(text)) is not None}
        )
        self.finished = not self._values

    def resume(self, text: str, head: Head) -> None:
        """Takes up a resume token. One that is unusable restarts the walk, as the protocol asks."""
        try:
            token = msgspec.convert(jsontext.parse(text), Token)
        except (ValueError, msgspec.ValidationError):
            return
        if token.tables != [self.feed.table.name] or token.table_index:
            return
        if head.horizon <= token.as_of_commit_seq <= head.seq:
            self.pin = token.as_of_commit_seq
            self.position = self._read_cursor(token.row_cursor) if token.row_cursor else None

    def _read_cursor(self, text: str) -> Position | None:
        # Under other effective scopes, rows before the position may be new to the client. The walk then
        # starts over at the same pin, so that deletes of rows already sent still arrive.
        try:
            digest, value, row_id = msgspec.convert(jsontext.parse(text), tuple[str, str, str | None])
        except (ValueError, msgspec.ValidationError):
            return None
        return (value, row_id) if digest == self.feed.digest[:16] and self._parse(value) in self._values else None

    def cursor(self, position: Position | None) -> str | None:
        return None if position is None else msgspec.json.encode([self.feed.digest[:16], *position]).decode()

    def token(self) -> str | None:
        if self.finished:
            return None
        return msgspec.json.encode(Token(self.as_of, [self.feed.table.name], 0, self.cursor(self.position))).decode()

    @property
    def as_of(self) -> int:
        if self.pin is None:
            self.pin = self._reader.head.seq
        return self.pin

    def position_in(self, rows: Rows, at: int) -> Position:
        return render_key(rows.columns[self.feed.scope.position][at]), rows.row_ids[at]

    async def next_rows(self, memory: WorkMemory, least: int, most_rows: int, most_bytes: int) -> Rows:
        """One step of the walk, in at least `least` of memory. The caller is to let go of the rows at once.

        It passes at least one row, but may return none of those it passes. After Outgrown, the walk is of no more use.
        """
        used, feed = memory.used, self.feed
        with memory.using(least, READ_COPIES * READ_BYTES) as size:
            fitting = min(size // (READ_COPIES * self._sql.row_memory), ROWS_PER_READ) * (2 if self._are_short else 1)
            most_rows = max(min(most_rows, fitting), 1)
            rows = await self._step(most_rows, min(most_bytes, size // READ_COPIES), size // READ_COPIES)
        may_differ = len(feed.sets) > 1 or feed.omits_rows
        if not isinstance(rows, Rows):
            stored = [row for row in rows if not may_differ or self._shows(row.values)]
            if not all(row.whole for row in stored):
                # A row that changes between the two reads is left out, since a commit after the pin will bring it.
                stored = await self._reader.complete(self._sql, stored, memory)
                stored = [row for row in stored if row.whole and self._shows(row.values)]
            rows = Rows.of(stored)
        elif may_differ:
            rows = rows.where(self._shows)
        memory.used = used
        return rows

    def _shows(self, values: Values) -> bool:
        return self.feed.shows(self.feed.table.scopes_of(values))

    async def _step(self, most_rows: int, most_bytes: int, read_bytes: int) -> Rows | list[StoredRow]:
        start = 0 if self.position is None else bisect_left(self._values, self._parse(self.position[0]))  # type: ignore[type-var]
        wanted = min(most_rows, max(most_bytes, 0) // self._row_bytes + SPARE_ROWS)
        record, count = await self._read(self._values[start : start + VALUES_PER_READ], wanted, read_bytes)
        found, self.pin = row_lists.parse(self._sql, record), self.as_of
        if isinstance(found, Rows):
            total, taken = len(found.versions), min(count, len(found.versions))
            rows: Rows | list[StoredRow] = found.first(taken)
            self._row_bytes = sum(map(len, record)) // max(total, 1)
        else:
            # Their long values are yet to be fetched, so those that would not fit are left for later.
            total, sizes = len(found), list(accumulate(map(_wire_bytes, found[:count])))
            rows = found[: min(max(1, bisect_left(sizes, most_bytes)), count)]
            taken = len(rows)
            self._row_bytes = sum(map(_wire_bytes, rows[-10:])) // len(rows[-10:]) if rows else 1
        self._are_short = isinstance(found, Rows) and self._row_bytes <= SHORT_ROW_BYTES
        self.passed += taken
        self.filled = taken < min(count, total)
        if taken < total:
            self.position = self.position_in(rows if isinstance(rows, Rows) else Rows.of(rows[-1:]), -1)
        elif start + VALUES_PER_READ < len(self._values):
            self.position = render_key(self._values[start + VALUES_PER_READ]), None
        else:
            self.finished = True
        return rows

    async def _read(self, values: list[Any], wanted: int, read_bytes: int) -> tuple[Record, int]:
        """The next rows, and how many it has asked for. One more shows that the walk goes on."""
        sql, after = self._sql, self.position and self.position[1]
        while True:
            count = wanted if self._shrink == 1 else min(wanted, ROWS_PER_READ // self._shrink)
            row_bytes = row_lists.most_row_bytes(sql, count + 1, row_lists.LIST_BYTES // self._shrink)
            rows = lookups.snapshot(
                sql, self.feed.scope, values, after, count + 1, min(row_bytes, read_bytes // (count + 1))
            )
            try:
                ((record,),) = await self._reader.read([row_lists.as_lists(sql, rows)])
            except Refused:
                if self._shrink >= MOST_SHRINK:
                    raise
                self._shrink *= 2
            else:
                return record, count

    def records(self, rows: Rows, most_bytes: int) -> list[bytes]:
        """Those of the last step's rows that fit, and at least one. The walk goes on after them."""
        projection = self.feed.projection
        records = segments.records(projection.codec, rows.versions, projection.many(rows.columns))
        if len(records) > 1 and sum(map(len, records)) > most_bytes:
            del records[max(1, bisect_right(list(accumulate(map(len, records))), most_bytes)) :]
            self.position = self.position_in(rows, len(records) - 1)
            self.filled, self.finished = True, False
        if records:
            self._row_bytes = max(self._row_bytes, sum(map(len, records[-10:])) // len(records[-10:]))
        return records

    def segment(self, records: list[bytes]) -> bytes:
        feed = self.feed
        columns = feed.projection.codec.columns
        return segments.assemble(feed.table.name, feed.schema_version, columns, segments.into_blocks(records))
