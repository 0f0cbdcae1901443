"""Paged, resumable snapshots of a subscription's rows (§4.7).

Pages hold the rows as they are when read, which is at the pin or later. The commits after the pin are
pulled next, and bring every row to the same state whichever page it came in.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import msgspec

from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.feed import Feed
from durable.protocol import jsontext, segments
from durable.schema.columns import render_key
from durable.storage import lookups
from durable.storage.head import Head
from durable.storage.rows import READ_BYTES, READ_COPIES, StoredRow

ROWS_PER_READ = 5000
SPARE_ROWS = 100
"""Read beyond those that should fill the reply, going by the size of the last ones."""
VALUES_PER_READ = 1000
"""A read names only the next so many scope values, so its cost does not grow with their number."""

Position = tuple[str, str | None]
"""A scope value, and the last row id sent of it."""


class Token(msgspec.Struct, rename="camel"):
    """Where a bootstrap has got to. The client keeps it between requests."""

    as_of_commit_seq: int
    tables: list[str]
    table_index: int
    row_cursor: str | None


def _wire_bytes(row: StoredRow) -> int:
    """No less than the row takes in a segment."""
    size = 9 * (len(row.values) + 1) + (0 if row.whole else row.size)
    for value in row.values:
        if type(value) is str:
            size += len(value) if value.isascii() else 4 * len(value)
        elif type(value) is bytes:
            size += len(value)
    return size


class Snapshot:
    """A walk over a feed's rows, by scope value and then by row id."""

    def __init__(self, feed: Feed, reader: PinnedReader, size_of: Callable[[StoredRow], int] = _wire_bytes) -> None:
        self.feed = feed
        self.passed = 0
        """The rows so far, with those that a second scope variable has filtered out."""
        self._size_of = size_of
        self.pin: int | None = None
        """Taken from the first read, unless a token supplied it."""
        self.position: Position | None = None
        self.filled = False
        """Whether the last step left rows out for their size."""
        self._row_bytes = 1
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

    def position_of(self, row: StoredRow) -> Position:
        return render_key(row.values[self.feed.scope.position]), row.row_id

    async def next_rows(self, memory: WorkMemory, least: int, most_rows: int, most_bytes: int) -> list[StoredRow]:
        """One step of the walk, in at least `least` of memory. The caller is to let go of the rows at once.

        It passes at least one row, but may return none of those it passes. After Outgrown, the walk is of no more use.
        """
        used, feed = memory.used, self.feed
        with memory.using(least, READ_COPIES * READ_BYTES) as size:
            most_rows = max(min(most_rows, size // (READ_COPIES * self._sql.row_memory)), 1)
            rows = await self._step(most_rows, min(most_bytes, size // READ_COPIES), size // READ_COPIES)
        if not all(row.whole for row in rows):
            # A row that changes between the two reads is left out, since a commit after the pin will bring it.
            rows = await self._reader.complete(self._sql, rows, memory)
            rows = [row for row in rows if row.whole and feed.shows(feed.table.scopes_of(row.values))]
        memory.used = used
        return rows

    async def _step(self, most_rows: int, most_bytes: int, read_bytes: int) -> list[StoredRow]:
        feed, count = self.feed, min(most_rows, ROWS_PER_READ, max(most_bytes, 0) // self._row_bytes + SPARE_ROWS)
        start = 0 if self.position is None else bisect_left(self._values, self._parse(self.position[0]))  # type: ignore[type-var]
        values, after = self._values[start : start + VALUES_PER_READ], self.position and self.position[1]
        statement = lookups.snapshot(self._sql, feed.scope, values, after, count + 1, read_bytes // (count + 1))
        found = await self._reader.rows(self._sql, [statement])
        self.pin = self.as_of
        rows = found[:count]
        rows = rows[: max(1, bisect_left(list(accumulate(map(self._size_of, rows))), most_bytes))]
        if sample := rows[-10:]:
            self._row_bytes = sum(map(self._size_of, sample)) // len(sample)
        self.passed += len(rows)
        self.filled = len(rows) < min(count, len(found))
        if len(rows) < len(found):
            self.position = self.position_of(rows[-1])
        elif start + VALUES_PER_READ < len(self._values):
            self.position = render_key(self._values[start + VALUES_PER_READ]), None
        else:
            self.finished = True
        if len(feed.sets) > 1 or feed.omits_rows:
            rows = [row for row in rows if feed.shows(feed.table.scopes_of(row.values))]
        return rows

    def records(self, rows: list[StoredRow]) -> Iterator[bytes]:
        projection = self.feed.projection
        return (segments.record(projection.codec, row.version, projection.values(row.values)) for row in rows)

    def segment(self, records: list[bytes]) -> bytes:
        feed = self.feed
        columns = feed.projection.codec.columns
        return segments.assemble(feed.table.name, feed.schema_version, columns, segments.into_blocks(records))
