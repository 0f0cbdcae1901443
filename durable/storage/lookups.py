"""Finding a synced table's rows by scope or by index, always through an index."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from durable.protocol.rows import Value, Values
from durable.schema import ddl, decimals
from durable.schema.columns import Column
from durable.schema.ddl import PARTITION
from durable.schema.equality import comparable
from durable.schema.sqltext import quote
from durable.schema.table import Index, Scope, Table
from durable.storage.database import Param, Record, Statement, for_each, to_json
from durable.storage.rows import RowSql

MAX_HOLDERS = 100
"""More than one row holds a unique key only where the index could not be built over old duplicates."""
_SPLIT = 2**26  # Integer sums are taken in two halves, so that neither overflows.


class Lookup(NamedTuple):
    """The rows whose columns at `positions` each have one of the matching `choices`. Null matches null."""

    table: Table[Any]
    positions: tuple[int, ...]
    choices: tuple[frozenset[Value], ...]
    through: str | None = None
    """The index that finds them. None for the primary key."""
    either: tuple[tuple[frozenset[Value], ...], ...] = ()
    """Further conditions. Each has values for every scope of the table, and a row must have one of them."""

    @classmethod
    def by_id(cls, table: Table[Any], row_id: str) -> "Lookup":
        return cls(table, (table.key_position,), (frozenset([table.columns[table.key_position].parse_key(row_id)]),))

    def matches(self, values: Values) -> bool:
        values = comparable(self.table, values)
        return all(values[at] in choice for at, choice in zip(self.positions, self.choices, strict=True)) and all(
            any(values[scope.position] in choice for scope, choice in zip(self.table.scopes, clause, strict=True))
            for clause in self.either
        )


def indexed_by(index: str) -> str:
    # Left to itself, SQLite often walks the whole partition by its primary key, which covers every column.
    return f" INDEXED BY {quote(index)}"


def _source(sql: RowSql, index: str | None) -> str:
    return f"{sql.name} t{indexed_by(index) if index else ''}"


def _same(column: Column, operator: str, array: str, at: int) -> str:
    kind = column.kind
    return f"{kind.order_sql(f't.{quote(column.name)}')} {operator} {kind.order_sql(kind.unpack_sql(array, at))}"


def _where(lookup: Lookup, first: int) -> tuple[str, list[Param]]:
    terms = [f"t.{PARTITION} = ?1"]
    params: list[Param] = []
    for number, (at, choice) in enumerate(zip(lookup.positions, lookup.choices, strict=True), first):
        column = lookup.table.columns[at]
        name = f"t.{quote(column.name)}"
        if len(choice) == 1:
            terms.append(_same(column, "IS", f"?{number}", 0))
            params.append(to_json([_pack(column, value) for value in choice]))
        else:
            terms.append(f"{name} IN (SELECT value FROM json_each(?{number}))")
            params.append(to_json(sorted(choice, key=str)))
    for clause in lookup.either:
        listed = (
            f"+t.{quote(scope.column)} IN (SELECT value FROM json_each(?{first + len(params)}, '$[{at}]'))"
            for at, scope in enumerate(lookup.table.scopes)
        )
        terms.append(f"({' OR '.join(listed)})")
        params.append(to_json([sorted(choice, key=str) for choice in clause]))
    return " AND ".join(terms), params


def page(sql: RowSql, lookup: Lookup, after: str | None, limit: int, row_bytes: int) -> Statement:
    """Up to `limit` rows in row id order."""
    where, params = _where(lookup, 5)
    return Statement(
        f"SELECT {sql.select} FROM {_source(sql, lookup.through)} "
        f"WHERE {where} AND {sql.key} {'>=' if after is None else '>'} ?2 ORDER BY {sql.key} LIMIT ?4",
        (after or "", sql.longest_value(row_bytes), limit, *params),
    )


def aggregate(sql: RowSql, lookup: Lookup, summed: int | None, without: Sequence[str], limit: int) -> Statement:
    """The count of up to `limit` rows, and the sum of one column. `parse_aggregate` reads it."""
    where, params = _where(lookup, 4)
    column = None if summed is None else lookup.table.columns[summed]
    if column is not None and column.type == "float":
        sums = "iif(abs(total(v)) = 9e999, CAST(total(v) AS TEXT), total(v)) AS low, NULL AS high"
    elif column is not None and column.mapped == "decimal":
        sums = f"coalesce({decimals.sum_sql('v')}, '{decimals.EMPTY_SUM}') AS low, NULL AS high"
    else:
        sums = (
            f"CAST(coalesce(sum(v % {_SPLIT}), 0) AS TEXT) AS low, CAST(coalesce(sum(v / {_SPLIT}), 0) AS TEXT) AS high"
        )
    return Statement(
        f"SELECT count(*) AS n, {sums} FROM (SELECT {f't.{quote(column.name)}' if column else '0'} AS v "
        f"FROM {_source(sql, lookup.through)} "
        f"WHERE {where} AND {sql.key} NOT IN (SELECT value FROM json_each(?2)) LIMIT ?3)",
        (to_json(without), limit, *params),
    )


def parse_aggregate(record: Record) -> tuple[int, Any]:
    count, low, high = record
    if isinstance(low, str) and decimals.is_sum(low):
        return count, decimals.parse_sum(low)
    if high is None:
        return count, float("nan" if low is None else low)
    return count, int(high) * _SPLIT + int(low)


def holders(sql: RowSql, index: Index, keys: Iterable[Values]) -> list[Statement]:
    """One record for each key, in order, holding a JSON list of the ids of the rows that have it."""
    columns = [sql.table.columns[sql.table.positions[name]] for name in index.columns]
    match = " AND ".join(_same(column, "=", "j.value", at) for at, column in enumerate(columns))
    return for_each(
        f"SELECT (SELECT json_group_array(id) FROM (SELECT {sql.key} AS id FROM {_source(sql, index.name)} "
        f"WHERE t.{PARTITION} = ?1 AND {match} LIMIT {MAX_HOLDERS})) AS ids FROM json_each(?2) j",
        ([_pack(*pair) for pair in zip(columns, key, strict=True)] for key in keys),
    )


def held(sql: RowSql, index: Index, keys: Iterable[Values]) -> list[Statement]:
    """Finds a record if a row has any of the keys."""
    return [
        Statement(f"SELECT 1 FROM ({each}) WHERE ids != '[]'", params) for each, params in holders(sql, index, keys)
    ]


def referring(
    sql: RowSql, position: int, index: str | None, keys: Iterable[Value], limit: int, row_bytes: int
) -> list[Statement]:
    """The rows that have one of the keys in a column. Each statement gives up to `limit`, in no order."""
    column = sql.table.columns[position]
    return for_each(
        f"SELECT {sql.select} FROM json_each(?2) j CROSS JOIN {_source(sql, index)} "
        f"ON t.{PARTITION} = ?1 AND {_same(column, '=', 'j.value', 0)} LIMIT ?4",
        ([_pack(column, key)] for key in keys),
        sql.longest_value(row_bytes),
        limit,
    )


def one_referring(
    sql: RowSql, position: int, index: str | None, keys: Iterable[Value], without: Sequence[str]
) -> list[Statement]:
    """One record for each key, in order: the id of a row that has it in a column, apart from some rows, or null."""
    column = sql.table.columns[position]
    return for_each(
        f"SELECT (SELECT {sql.key} FROM {_source(sql, index)} WHERE t.{PARTITION} = ?1 "
        f"AND {_same(column, '=', 'j.value', 0)} AND +{sql.key} NOT IN (SELECT value FROM json_each(?3)) LIMIT 1) "
        "AS id FROM json_each(?2) j",
        ([_pack(column, key)] for key in keys),
        to_json(without),
    )


def snapshot(
    sql: RowSql, scope: Scope, values: Sequence[Value], after: str | None, limit: int, row_bytes: int
) -> Statement:
    """Rows in the order of the scope's index: those of `values[0]` past `after`, then those of the other values.

    `values` ascend. Walking the index this way reads each row once, however far in the page starts.
    """
    column = f"t.{quote(scope.column)}"
    select = f"SELECT {sql.select} FROM {_source(sql, ddl.scope_index(sql.table, scope))} WHERE t.{PARTITION} = ?1"
    rest = (
        f"{select} AND {column} = ?5->>0 AND {sql.key} {'>=' if after is None else '>'} ?2 ORDER BY {sql.key} LIMIT ?4"
    )
    params = (after or "", sql.longest_value(row_bytes), limit, to_json(values))
    if len(values) == 1:
        return Statement(rest, params)
    later = (
        f"{select} AND {column} IN (SELECT value FROM json_each(?5) WHERE key > 0) "
        f"ORDER BY {column}, {sql.key} LIMIT ?4"
    )
    return Statement(f"SELECT * FROM ({rest}) UNION ALL SELECT * FROM ({later}) LIMIT ?4", params)


def _pack(column: Column, value: object) -> object:
    """A value to look up. Text is always hex here, which bounds its growth."""
    convert = column.kind.packer(hex_text=True)
    return value if value is None or convert is None else convert(value)
