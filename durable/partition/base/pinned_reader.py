"""Reads of committed rows that must all come from one state of the partition."""

from collections.abc import Sequence

from durable.partition.base.ledger import Ledger, Results
from durable.storage.database import Statement, Superseded
from durable.storage.head import Head
from durable.storage.rows import READ_BYTES, RowSql, StoredRow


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

    async def complete(self, sql: RowSql, rows: Sequence[StoredRow]) -> list[StoredRow]:
        """The rows with their long values fetched. A row that has changed since it was read is left out."""
        batches: list[list[StoredRow]] = []
        size = READ_BYTES
        for row in rows:
            if not row.whole:
                if size + row.size > READ_BYTES:
                    batches.append([])
                    size = 0
                batches[-1].append(row)
                size += row.size
        fetched = {row.row_id: row for batch in batches for row in await self.rows(sql, sql.whole(batch))}
        return [row if row.whole else fetched[row.row_id] for row in rows if row.whole or row.row_id in fetched]
