"""Reads of committed rows that must all come from one state of the partition."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from durable.limits import KIB
from durable.partition.base.ledger import Ledger, Results
from durable.partition.memory.reservation import WorkMemory
from durable.storage.database import Statement, Superseded
from durable.storage.head import Head
from durable.storage.rows import READ_BYTES, READ_COPIES, RowSql, StoredRow

USUAL_ROW_BYTES = 128 * KIB
LEAST_ROW_BYTES = 64
"""What a read allows for each row when memory is spare, and when it is not."""


class EpochChanged(Superseded):
    """The log was reset while a round was being served."""


class PinnedReader:
    """With `exact`, any write since `base` is an error. Otherwise only a new epoch is."""

    def __init__(self, ledger: Ledger, base: Head, *, exact: bool = False) -> None:
        self.tables = ledger.store.tables
        self.head = base
        """The head of the latest read."""
        self.calls = 0
        self._ledger = ledger
        self._exact = exact

    async def read(self, statements: Sequence[Statement]) -> Results:
        self.calls += 1
        return self._pinned(*await self._ledger.read(statements))

    async def write_unfenced(self, statements: Sequence[Statement]) -> Results:
        self.calls += 1
        return self._pinned(*await self._ledger.write_unfenced(statements))

    def _pinned(self, head: Head, results: Results) -> Results:
        if head.epoch != self.head.epoch:
            raise EpochChanged("the log's epoch changed")
        if self._exact and head.counter != self.head.counter:
            raise Superseded("another instance wrote while the group was staged")
        self.head = head
        return results

    async def rows(self, sql: RowSql, statements: Sequence[Statement]) -> list[StoredRow]:
        return [sql.parse(record) for records in await self.read(statements) for record in records]

    async def complete(self, sql: RowSql, rows: Sequence[StoredRow], memory: WorkMemory) -> list[StoredRow]:
        """The rows with their long values, which `memory` then holds. One that has changed since is left out."""
        batches: list[list[StoredRow]] = []
        size = READ_BYTES
        for row in rows:
            if not row.whole:
                if size + row.size > READ_BYTES:
                    batches.append([])
                    size = 0
                batches[-1].append(row)
                size += row.size
        fetched: dict[str, StoredRow] = {}
        for batch in batches:
            with memory.using(READ_COPIES * sum([row.size for row in batch])):
                found = await self.rows(sql, sql.whole(batch))
            memory.hold(sql.memory_of(found))
            fetched |= {row.row_id: row for row in found}
        return [row if row.whole else fetched[row.row_id] for row in rows if row.whole or row.row_id in fetched]


@contextmanager
def reading(memory: WorkMemory, rows: int, overhead: int, expected_bytes: int = 0) -> Iterator[int]:
    """Reserves for a read of so many rows, and gives the bytes that each may have. Longer values then stay in D1."""
    wanted = min(READ_BYTES, rows * USUAL_ROW_BYTES + 2 * expected_bytes)
    with memory.using(overhead + READ_COPIES * rows * LEAST_ROW_BYTES, overhead + READ_COPIES * wanted) as size:
        yield (size - overhead) // READ_COPIES // max(rows, 1)
