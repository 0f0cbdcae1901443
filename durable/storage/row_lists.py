"""Many rows of a table in one record, as a JSON list for each column. No step then makes an object for each row."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import msgspec

from durable.protocol.rows import Columns, Values, transposed
from durable.schema.types import Convert
from durable.storage.database import Record, Statement
from durable.storage.rows import RowSql, StoredRow

LIST_BYTES = 1_900_000
"""What one D1 value holds. Escapes and long keys can take a list past it, and D1 then refuses the read."""
_decode = msgspec.json.Decoder(float_hook=float).decode
"""SQLite writes an infinity as a number that is out of range."""


class Rows(NamedTuple):
    """Whole rows by column, their versions, and the keys that they are stored under."""

    columns: Columns
    versions: Sequence[int]
    row_ids: Sequence[str]

    @classmethod
    def of(cls, rows: Sequence[StoredRow]) -> "Rows":
        columns = transposed(row.values for row in rows)
        return cls(columns, [row.version for row in rows], [row.row_id for row in rows])

    def first(self, count: int) -> "Rows":
        return Rows([each[:count] for each in self.columns], self.versions[:count], self.row_ids[:count])

    def where(self, holds: Callable[[Values], bool]) -> "Rows":
        kept = list(map(holds, zip(*self.columns, strict=True)))
        columns = [list(compress(each, kept)) for each in self.columns]
        return Rows(columns, list(compress(self.versions, kept)), list(compress(self.row_ids, kept)))


def as_lists(sql: RowSql, rows: Statement) -> Statement:
    """Takes a query for the table's `select`."""
    items = [
        *(column.kind.item_sql(f"c{at}") for at, column in enumerate(sql.columns)),
        f"CAST(c{len(sql.columns)} AS INTEGER)",
    ]
    lists = ", ".join(f"json_group_array({item}) AS l{at}" for at, item in enumerate(items))
    return Statement(f"SELECT {lists} FROM ({rows.sql})", rows.params)


def most_row_bytes(sql: RowSql, rows: int, list_bytes: int) -> int:
    """What each of so many rows may have, so that no list of long values is over that size."""
    has_hex = any(column.kind.sql == "BLOB" for column in sql.columns)
    return list_bytes // rows // (2 if has_hex else 1) * max(len(sql.long_positions), 1)


def parse(sql: RowSql, record: Record) -> Rows | list[StoredRow]:
    """Stored rows if any lacks a long value, or has its values in a payload."""
    *lists, versions = map(_decode, record)
    lists = [_converted(each, column.kind.item_parser()) for column, each in zip(sql.columns, lists, strict=True)]
    if sql.table.payload_only or any(int in map(type, lists[at]) for at in sql.long_positions):
        return list(map(sql.parse, zip(*lists, versions, strict=True)))
    row_ids = lists[sql.key_at]
    lists = [_converted(each, column.kind.parser()) for column, each in zip(sql.table.columns, lists, strict=False)]
    return Rows(lists, versions, row_ids)


def _converted(items: list[Any], convert: Convert | None) -> list[Any]:
    if convert is None:
        return items
    return [None if each is None else convert(each) for each in items] if None in items else list(map(convert, items))
