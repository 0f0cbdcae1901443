"""Reading and writing a synced table's rows by key."""

import json
from collections.abc import Container, Iterable, Sequence
from functools import cached_property, lru_cache
from sys import getsizeof
from typing import Any

import msgspec

from durable.errors import Unavailable
from durable.protocol.rows import Values
from durable.schema import ddl, search
from durable.schema.columns import Column
from durable.schema.ddl import PARTITION, VERSION
from durable.schema.sqltext import quote, sum_of, upsert_target
from durable.schema.table import Table
from durable.storage.database import Record, Statement, for_each, json_lists, to_json

READ_BYTES = 4 * 1024 * 1024
"""About the most row data that one read returns. Rows too large for their share are fetched afterwards."""
READ_COPIES = 4
"""A read takes so many times its bytes in memory, as it passes through JavaScript and JSON."""
ROW_OVERHEAD_BYTES = 100
UPSERTS_KEPT = 16
"""A table's statements, one for each set of indexed columns that a group leaves alone."""
LONG_VALUE_BYTES = 64 * 1024
ENTRY_BYTES, NUMBER_BYTES = 30, 4
"""What a record or an index entry counts for in a partition's size, beside its values, and what a number does."""
_NONE_LEFT_OUT: tuple[tuple[int, int], ...] = ()


class StoredRow(msgspec.Struct, frozen=True):
    """A row with its version, stored or staged."""

    row_id: str
    version: int
    values: Values
    size: int
    """About what the whole row takes in memory."""
    left_out: tuple[tuple[int, int], ...] = ()
    """The place among the stored columns and the bytes of each long value that was left in D1, and stands as null."""
    packed: tuple[tuple[int, bytes], ...] = ()
    """The place and the UTF-8 of each long text that stands as null, since one emoji makes it four times that."""

    @property
    def whole(self) -> bool:
        """Whether `values` has them all. The key and scope columns are there in any case."""
        return not self.left_out and not self.packed

    def pack(self, apart_from: Container[int] = ()) -> "StoredRow":
        if self.size <= LONG_VALUE_BYTES or not self.whole:
            return self
        wide = {at: value for at, value in enumerate(self.values) if isinstance(value, str) and not value.isascii()}
        long = [at for at, value in wide.items() if getsizeof(value) > LONG_VALUE_BYTES and at not in apart_from]
        packed = {at: wide[at].encode() for at in long}
        values = tuple([None if at in packed else value for at, value in enumerate(self.values)])
        return StoredRow(self.row_id, self.version, values, self.size, packed=tuple(packed.items()))

    def unpack(self) -> "StoredRow":
        if not self.packed:
            return self
        values = list(self.values)
        for at, data in self.packed:
            values[at] = data.decode()
        return StoredRow(self.row_id, self.version, tuple(values), self.size)


def octets(value: str | bytes) -> int:
    return len(value) if isinstance(value, bytes) or value.isascii() else len(value.encode())


def _copies(table: Table[Any]) -> tuple[list[int], int]:
    """How often D1 holds each stored column, and what a row's entries take beside that. Search holds a text twice."""
    indexes = [index.columns for index in ddl.stored_indexes(table) if not index.of_blobs]
    names, key = [column.name for column in ddl.stored_columns(table)], ddl.key_column(table).name
    copies = [1 + sum([name in (key, *each) for each in indexes]) + 2 * (name in table.search) for name in names]
    return copies, ENTRY_BYTES * (1 + len(indexes) + 2 * bool(table.search))


def _select(column: Column, may_be_long: bool) -> str:
    """A value that is longer than ?3 comes back as its length."""
    name = f"t.{quote(column.name)}"
    value = column.kind.select_sql(name)
    return f"iif(octet_length({name}) > ?3, octet_length({name}), {value})" if may_be_long else value


class RowSql:
    """One table's statements. Those that select rows take the longest value to return as ?3."""

    def __init__(self, table: Table[Any], schema_version: int) -> None:
        self.table = table
        self.name = quote(table.name)
        self.key = f"t.{quote(ddl.key_column(table).name)}"
        self._schema_version = schema_version
        self.columns = columns = ddl.stored_columns(table)
        self.row_memory = 400 + 60 * len(columns)
        """What a row that has been read takes in memory, beside its long values."""
        self.key_at = columns.index(ddl.key_column(table))
        fixed = {table.primary_key, ddl.ROW_ID.name, *(scope.column for scope in table.scopes)}
        self.long_positions = [
            at for at, column in enumerate(columns) if column.kind.is_long and column.name not in fixed
        ]
        self._copies, self._entry_bytes = _copies(table)
        self._parsers = [(at, parse) for at, column in enumerate(columns) if (parse := column.kind.parser())]
        selected = [_select(column, at in self.long_positions) for at, column in enumerate(columns)]
        # The last term mentions ?3 because D1 refuses a parameter that the statement does not use.
        self.select = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate([*selected, f"t.{VERSION} + 0 * ?3"]))
        source = f"FROM json_each(?2) j CROSS JOIN {self.name} t ON t.{PARTITION} = ?1"
        self._by_id = f"SELECT {self.select} {source} AND {self.key} = j.value"
        self._by_version = f"SELECT {self.select} {source} AND {self.key} = j.value->>0 AND t.{VERSION} = j.value->>1"
        self._present = f"SELECT 1 {source} AND {self.key} = j.value"
        self._delete = (
            f"DELETE FROM {self.name} AS t WHERE {PARTITION} = ?1 AND {self.key} IN (SELECT value FROM json_each(?2))"
        )
        indexed = {name for index in ddl.stored_indexes(table) for name in index.columns} | fixed
        self.indexed_positions = frozenset(at for name, at in table.positions.items() if name in indexed)
        self._upsert_sql = lru_cache(UPSERTS_KEPT)(self._build_upsert)
        self._packers = {
            hex_text: [(at, pack) for at, column in enumerate(columns) if (pack := column.kind.packer(hex_text))]
            for hex_text in (False, True)
        }

    @property
    def stored_bytes_sql(self) -> str:
        """`stored_bytes` of the row `t`."""
        terms = [str(self._entry_bytes)]
        for column, copies in zip(self.columns, self._copies, strict=True):
            name = f"t.{quote(column.name)}"
            size = f"coalesce(octet_length({name}), 0)" if column.kind.is_long else f"{NUMBER_BYTES} * ({name} NOTNULL)"
            terms.append(f"{copies} * {size}")
        return sum_of(terms)

    def stored_bytes(self, row: StoredRow) -> int:
        """What the row counts for in its partition's size, with its index entries."""
        row, size = row.unpack(), self._entry_bytes
        for copies, value in zip(self._copies, self._cells(row), strict=True):
            if value is not None:
                size += copies * (octets(value) if isinstance(value, str | bytes) else NUMBER_BYTES)
        return size + sum([self._copies[at] * length for at, length in row.left_out])

    def _build_upsert(self, unchanged: frozenset[int], hex_text: bool) -> str:
        fixed = {ddl.key_column(self.table).name, *(self.table.columns[at].name for at in unchanged)}
        names = [*(quote(column.name) for column in self.columns), VERSION]
        values = [column.kind.unpack_sql("j.value", at, hex_text) for at, column in enumerate(self.columns)]
        # SQLite rewrites each index of a column that an update names, and D1 bills that.
        changed = [*(quote(column.name) for column in self.columns if column.name not in fixed), VERSION]
        return (
            f"INSERT INTO {upsert_target(self.table.name)} ({PARTITION}, {', '.join(names)}) "
            f"SELECT ?1, {', '.join(values)}, j.value->>{len(values)} FROM json_each(?2) j WHERE true "
            f"ON CONFLICT ({PARTITION}, {names[self.key_at]}) "
            f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in changed)}"
        )

    def memory_of(self, rows: Sequence[StoredRow]) -> int:
        absent = sum([size for row in rows for _, size in row.left_out])
        return len(rows) * self.row_memory + sum([row.size for row in rows]) - absent

    def longest_value(self, row_bytes: int) -> int:
        """The value of ?3 that keeps each row of a read within so many bytes."""
        return row_bytes // max(len(self.long_positions), 1)

    def by_id(self, row_ids: Iterable[str], row_bytes: int) -> list[Statement]:
        return for_each(self._by_id, row_ids, self.longest_value(row_bytes))

    def whole(self, rows: Iterable[StoredRow]) -> list[Statement]:
        """Fetches all of these rows' values, leaving out a row that has changed since."""
        return for_each(self._by_version, ((row.row_id, row.version) for row in rows), READ_BYTES)

    def present(self, row_ids: Iterable[str]) -> list[Statement]:
        """Finds a record if any of these rows exists."""
        return for_each(self._present, row_ids)

    def differing(self, rows: Iterable[StoredRow]) -> list[Statement]:
        """Finds a record unless D1 has all these rows just so. An edit in SQL need not have changed a version."""
        return [Statement(self._differing, (chunk,)) for chunk in json_lists(self._pack(row, False) for row in rows)]

    @cached_property
    def _differing(self) -> str:
        given = [column.kind.unpack_sql("j.value", at, False) for at, column in enumerate(self.columns)]
        terms = [f"t.{quote(each.name)} IS NOT ({value})" for each, value in zip(self.columns, given, strict=True)]
        return (
            f"SELECT 1 FROM json_each(?2) j LEFT JOIN {self.name} t ON t.{PARTITION} = ?1 "
            f"AND {self.key} = {given[self.key_at]} "
            f"WHERE t.{VERSION} IS NOT j.value->>{len(given)} OR {sum_of(terms, ' OR ')}"
        )

    def row_id_of(self, record: Record) -> str:
        return str(record[self.key_at])

    def parse(self, record: Record) -> StoredRow:
        *values, version = record
        size, left_out = ROW_OVERHEAD_BYTES + 16 * len(values), _NONE_LEFT_OUT
        for at in self.long_positions:
            value = values[at]
            if type(value) is int:
                size, left_out, values[at] = size + value, (*left_out, (at, value)), None
            elif value is not None:
                size += getsizeof(value)  # One emoji makes every character of a string take four bytes.
        for at, parse in self._parsers:
            if values[at] is not None:
                values[at] = parse(values[at])
        row_id = values[self.key_at]
        if self.table.payload_only:
            return StoredRow(row_id, int(version), self._from_payload(values), size, left_out)
        return StoredRow(row_id, int(version), tuple(values[: len(self.table.columns)]), size, left_out)

    def _from_payload(self, cells_read: list[Any]) -> Values:
        found = {column.name: value for column, value in zip(self.columns, cells_read, strict=True)}
        payload, written_at = found[ddl.PAYLOAD.name], found[ddl.PAYLOAD_SCHEMA.name]
        if payload is None:
            return tuple(found.get(column.name) for column in self.table.columns)
        if written_at > self._schema_version:
            raise Unavailable(f"a row of {self.table.name!r} was written by schema version {written_at}; deploy that")
        layout = self.table.layout(written_at)
        return layout.widen(layout.codec.decode(payload))

    def shortened(self, row: StoredRow) -> StoredRow:
        """The row as if its very long values had been left in D1."""
        if row.size <= LONG_VALUE_BYTES or self.table.payload_only:
            return row
        values: list[Any] = list(row.values)
        left_out = [*row.left_out, *((at, len(data)) for at, data in row.packed)]
        for at in self.long_positions:
            if getsizeof(values[at]) > LONG_VALUE_BYTES:
                left_out.append((at, octets(values[at])))
                values[at] = None
        return StoredRow(row.row_id, row.version, tuple(values), row.size, tuple(left_out))

    def delete(self, row_ids: Iterable[str]) -> list[Statement]:
        return for_each(self._delete, row_ids)

    def upsert(self, rows: Sequence[StoredRow], unchanged: frozenset[int] = frozenset()) -> list[Statement]:
        """Writes whole rows, in order. Those that are stored keep their values at the `unchanged` positions."""
        items = []
        for row in rows:
            items.append(self._pack(row, hex_text=False))
            # JSON spends six bytes on a control character, and hex two.
            if len(items[-1]) > 2 * row.size + 1024:
                items.clear()
                as_hex = json_lists(self._pack(each, hex_text=True) for each in rows)
                return [Statement(self._upsert_sql(unchanged, True), (chunk,)) for chunk in as_hex]
        return [Statement(self._upsert_sql(unchanged, False), (chunk,)) for chunk in json_lists(items)]

    def reindex(self, rows: Iterable[tuple[str, int | None, str]]) -> list[Statement]:
        """Makes the search index show these rows as they now are. Each has its terms, for one version of it."""
        remove, rows = search.remove(self.table, "json_each(?2) j", "?1", "j.value"), list(rows)
        return [*for_each(remove, (row[0] for row in rows)), *self.index(rows)]

    def index(self, rows: Iterable[tuple[object, object, str]]) -> list[Statement]:
        """The same for rows that have no entry."""
        source = f"json_each(?2) j CROSS JOIN {self.name} t ON t.{PARTITION} = ?1 AND {self.key} = j.value->>0"
        return for_each(search.add(self.table, source, "iif(t._sync_version = j.value->>1, j.value->>2, '')"), rows)

    def _cells(self, row: StoredRow) -> list[Any]:
        """The values of the stored columns."""
        values: list[Any] = list(row.values)
        if self.table.payload_only:
            positions = self.table.positions
            values = [row.values[positions[column.name]] for column in self.columns if column.name in positions]
            values += None if row.left_out else self.table.codec.encode(row.values), self._schema_version
        if len(values) < len(self.columns):
            values.append(row.row_id)
        return values

    def _pack(self, row: StoredRow, hex_text: bool) -> bytes:
        values = self._cells(row.unpack())
        for at, pack in self._packers[hex_text]:
            if values[at] is not None:
                values[at] = pack(values[at])
        values.append(row.version)
        if row.size > LONG_VALUE_BYTES and not all(value.isascii() for value in values if isinstance(value, str)):
            # One wide character would double all of the batch's text in JavaScript, and msgspec would keep its UTF-8.
            return json.dumps(values, separators=(",", ":")).encode()
        return to_json(values)
