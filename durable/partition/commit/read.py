"""What staging some writes will ask of D1, so that it can be fetched in one call."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from durable.app.writes import Write, unique_keys
from durable.partition.rows.staged_state import StagedState
from durable.protocol.rows import Values
from durable.schema.table import Index, Table
from durable.storage import blobs, lookups
from durable.storage.database import Record, Statement
from durable.storage.rows import RowSql


def by_question(asked: Iterable[list[Statement]], results: Iterable[list[Record]]) -> Iterator[Iterable[Record]]:
    """The records of each list of statements, out of the results of them all."""
    remaining = iter(results)
    return (chain.from_iterable(list(islice(remaining, len(statements)))) for statements in asked)


class ReadPlan:
    """The rows named, who holds the unique keys written, and whether the blobs referred to are being deleted."""

    def __init__(self) -> None:
        self._named: dict[Table[Any], dict[str, None]] = {}
        self._claimed: dict[tuple[Table[Any], Index], dict[Values, None]] = {}
        self._attached: dict[str, None] = {}

    def add(self, write: Write, version: int, known: StagedState | None = None) -> None:
        table = write.table
        if known is None or (table.name, write.row_id) not in known.cache.rows:
            self._named.setdefault(table, {})[write.row_id] = None
        if write.values is None:
            return
        values = table.layout(version).widen(write.values)
        for blob in table.blobs_of(values) if table.blob_positions else ():
            if known is None or blob not in known.cache.doomed:
                self._attached[blob] = None
        for index, key in unique_keys(table, values):
            if known is None or (index.name, key) not in known.cache.holders:
                self._claimed.setdefault((table, index), {})[key] = None

    def questions(self, tables: dict[str, RowSql]) -> list[list[Statement]]:
        rows = sum(map(len, self._named.values()))
        return [
            blobs.doomed(self._attached),
            *(tables[table.name].by_id(row_ids, rows) for table, row_ids in self._named.items()),
            *(lookups.holders(tables[table.name], index, keys) for (table, index), keys in self._claimed.items()),
        ]

    def seed(self, candidate: StagedState, answers: Iterator[Iterable[Record]]) -> int:
        """Returns the bytes of the rows that the candidate now holds."""
        candidate.cache.doomed |= dict.fromkeys(self._attached, False) | {record[0]: True for record in next(answers)}
        size = sum(candidate.cache.seed_rows(table, row_ids, next(answers)) for table, row_ids in self._named.items())
        for (_, index), keys in self._claimed.items():
            candidate.cache.seed_holders(index, keys, next(answers))
        return size


async def prefetch(candidate: StagedState, writes: Iterable[Write], version: int) -> None:
    """For writes that were not known when their group was read."""
    needs = ReadPlan()
    for write in writes:
        needs.add(write, version, candidate)
    asked = needs.questions(candidate.cache.reader.tables)
    if statements := list(chain.from_iterable(asked)):
        size = needs.seed(candidate, by_question(asked, await candidate.cache.reader.read(statements)))
        candidate.cache.held_bytes += size
