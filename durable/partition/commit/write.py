"""Turning staged rows into D1's statements."""

from collections.abc import Iterator, Sequence
from typing import Any

from durable.partition.rows.overlay import _Entry
from durable.partition.rows.read_cache import RowKey
from durable.partition.rows.staged_state import StagedState
from durable.schema.table import Table
from durable.storage.database import Statement
from durable.storage.rows import StoredRow


def write_back(candidate: StagedState, puts: Sequence[_Entry]) -> list[Statement]:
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
        if row is None and candidate.cache.rows[key]:
            deleted.setdefault(table, {})[row_id] = None
        if row is not None and key not in settled:
            written.setdefault(table, []).append(row)
        if row is None or table.name not in candidate.handed_over:
            settled.add(key)
    sql = candidate.cache.reader.tables
    return [
        *(statement for table, row_ids in deleted.items() for statement in sql[table.name].delete(row_ids)),
        *(
            statement
            for table in reversed(written)
            for statement in sql[table.name].upsert(written[table][::-1], moving=table.name in candidate.moving)
        ),
        *_reindex(candidate, puts),
    ]


def _reindex(candidate: StagedState, puts: Sequence[_Entry]) -> Iterator[Statement]:
    def texts(table: Table[Any], row: StoredRow | None) -> object:
        return row and (row.whole, [row.values[table.positions[name]] for name in table.search])

    stale: dict[str, list[str]] = {}
    for (table, row_id), row in {(table, row_id): row for table, row_id, row in puts if table.search}.items():
        if texts(table, row) != texts(table, candidate.cache.rows[table.name, row_id]):
            stale.setdefault(table.name, []).append(row_id)
    for name, row_ids in stale.items():
        yield from candidate.cache.reader.tables[name].reindex(row_ids)
