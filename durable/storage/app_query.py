"""An app's SQL query, confined to one partition and to the caller's scopes.

Each table that it names is shadowed by a CTE of the same name, which holds only the rows that the caller may see, with
null in the columns that it may not.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from durable.permissions.permit import Permit, Permits, Roles
from durable.permissions.rights import Rights
from durable.protocol.errors import SyncError
from durable.protocol.scopes import ANY, ScopeSets
from durable.schema.columns import Column, SchemaError, columns_of, render_key
from durable.schema.ddl import PARTITION
from durable.schema.decimal_sql import by_value
from durable.schema.schema import Schema
from durable.schema.sqltext import quote, sum_of, tokens, unquote
from durable.schema.table import Table
from durable.schema.time_sql import comparisons, with_stored_times
from durable.storage import query_planner, visibility
from durable.storage.database import Param, Record, Statement
from durable.storage.query_params import Binding, Parameter, placeholder

MAX_ROWS = 10_000
MAX_PARAMETERS = 100
CELL_BYTES = 32
"""What each value of a result counts for, beside its own bytes."""


class Query:
    """In its statement, ?1 is the partition and ?2 the most bytes. Then come the app's, the scopes and the roles."""

    def __init__(
        self,
        schema: Schema,
        permits: Permits,
        sql: str,
        params: type[msgspec.Struct],
        row: type[msgspec.Struct],
        *,
        max_rows: int,
        scoped: bool,
    ) -> None:
        if type(max_rows) is not int or not 1 <= max_rows <= MAX_ROWS:
            raise SchemaError(f"max_rows must be an integer from 1 to {MAX_ROWS}")
        self.params = params
        self.row = row
        self._max_rows = max_rows
        self._fields = {field.name: Parameter(field) for field in msgspec.structs.fields(params)}
        self._columns = columns_of(row)
        if not 0 < len(self._columns) < MAX_PARAMETERS:
            raise SchemaError(f"its row type needs 1 to {MAX_PARAMETERS - 1} fields")
        if any(column.name.lower() in ("true", "false") for column in self._columns):
            raise SchemaError("SQLite passes no column called true or false through a subquery")
        self._used: list[tuple[str, Binding]] = []
        self._body = "".join(self._bind(sql)).strip().removesuffix(";")
        self.tables = self._find_tables(schema)
        self._use_types(schema, sql)
        self._scopes = [(table, scope) for table in self.tables for scope in table.scopes if scoped]
        self._is_scoped = scoped
        self.follow(permits)

    def follow(self, permits: Permits) -> None:
        """Takes the permits as they are now. Raises SchemaError."""
        found = (permits.by_table.get(table.name) for table in self.tables)
        self._permits = [permit for permit in found if permit and (self._is_scoped or permit.hidden)]
        self._count = 2 + len(self._used) + len(self._scopes) + len(self._permits)
        if self._count > MAX_PARAMETERS:
            raise SchemaError(f"with its tables' scopes, it needs more than D1's {MAX_PARAMETERS} parameters")
        vars(self).pop("plan", None)

    @cached_property
    def plan(self) -> tuple[str, list[str]]:
        """The statement's text, and the steps that SQLite would take."""
        hidden = {each.table.name: {each.table.columns[at].name for at in each.hidden} for each in self._permits}
        hints, steps = query_planner.best_plan(self.tables, self._text, self._count, hidden)
        return self._text(hints), steps

    def statement(
        self, partition: str, params: msgspec.Struct, sent: Mapping[str, object], rights: Rights
    ) -> Statement:
        """`params` were converted from what was `sent`. Give the result to `within`.

        Raises SyncError when a parameter that is named after a scope variable lies outside the scopes.
        """
        lists: list[Param] = []
        for table, scope in self._scopes:
            held = rights.scopes.get(scope.variable, frozenset())
            several = self._named(scope.variable, params, sent)
            if ANY not in held and not held.issuperset(several) and not rights.needs_any(table):
                raise SyncError("operation.forbidden", "the actor does not hold the scope that the query names")
            texts = _narrowed(rights.sight(table).every.get(scope.variable), several)
            lists.append(visibility.parameter(None if texts is None else visibility.column_values(table, scope, texts)))
        for permit in self._permits:
            clauses = [rights.sight(permit.table).some, *(rights.listed(permit.table, each) for each in _seers(permit))]
            lists.append(visibility.clauses_parameter(permit.table, clauses))
        values = (self._value(partition, *use, self._fields[use[0]].value(params, sent)) for use in self._used)
        return Statement(self.plan[0], (*values, *lists))

    @staticmethod
    def within(statement: Statement, most_bytes: int) -> Statement:
        return Statement(statement.sql, (most_bytes, *statement.params))

    @staticmethod
    def fits(records: Sequence[Record]) -> bool:
        """Whether the result was within those bytes."""
        return not records or bool(records[0][0])

    def visible(self, params: msgspec.Struct, sent: Mapping[str, object], rights: Rights) -> dict[str, ScopeSets]:
        """For each table, the values that a row must have to bear on the result. Any value does for other variables."""
        found: dict[str, dict[str, frozenset[str]]] = {table.name: {} for table in self.tables}
        for table, scope in self._scopes:
            named, held = self._named(scope.variable, params, sent), rights.sight(table).every.get(scope.variable)
            if (texts := _narrowed(held, named)) is not None:
                found[table.name][scope.variable] = texts
        return dict(found)

    def _named(self, variable: str, params: msgspec.Struct, sent: Mapping[str, object]) -> set[str]:
        """The values that a parameter of a scope variable's name narrows the query to."""
        asked = self._fields[variable].value(params, sent) if variable in self._fields else None
        return set(map(render_key, asked if isinstance(asked, list | tuple) else [] if asked is None else [asked]))

    def rows(self, records: Sequence[Record]) -> Iterator[dict[str, object]]:
        """Raises ValueError for a value that is not of its declared type."""
        if len(records) > self._max_rows or not self.fits(records):
            raise SyncError("operation.result_too_large", "the query's result has too many rows or bytes")
        pairs = (zip(self._columns, record[1:], strict=True) for record in records)
        return ({column.name: _parse(column, given) for column, given in row} for row in pairs)

    def _find_tables(self, schema: Schema, *, within_limits: bool = False) -> list[Table[Any]]:
        return query_planner.tables_named(schema, self._wrap, 2 + len(self._used), within_limits=within_limits)

    def _use_types(self, schema: Schema, sql: str) -> None:
        """Has the SQL compare the tables' decimals and times by value."""
        columns = [column for table in self.tables for column in table.columns]
        words = {unquote(token).lower() for token in tokens(sql)}
        named = [column for column in columns if column.name.lower() in words]
        compared = list(comparisons(sql, columns))
        for name, field in self._fields.items():
            field.compare_with(named, [column for token, column in compared if token == f":{name}"])
        typed = {name: field.column for name, field in self._fields.items() if field.column}
        exact, sums = by_value(with_stored_times(sql, columns), columns, typed)
        self._body = "".join(self._bind(exact)).strip().removesuffix(";")
        if tokens(exact) != tokens(sql):
            self._find_tables(schema, within_limits=True)
        for column in (column for column in self._columns if column.name.lower() in sums):
            if column.mapped != "decimal":
                raise SchemaError(f"{column.name!r} is a sum of decimals, so its field must be a Decimal")

    def _bind(self, sql: str) -> Iterator[str]:
        words, at = [token for token in tokens(sql) if not token.isspace()], -1
        for token in tokens(sql):
            at += not token.isspace()
            if token[0] not in ":?@$#":
                yield token
                continue
            name = token[1:]
            if token[0] != ":" or name not in self._fields:
                raise SchemaError(f"{token!r} is no parameter; write :name, for a field of {self.params.__name__}")
            binding = self._fields[name].binding("".join(words[:at][-2:]), "".join(words[at + 1 : at + 5]))
            if (name, binding) not in self._used:
                self._used.append((name, binding))
            yield placeholder(binding, 3 + self._used.index((name, binding)))

    def _value(self, partition: str, name: str, binding: Binding, value: Any) -> Param:
        return self._fields[name].bound(binding, value)

    def _text(self, hints: Mapping[str, str]) -> str:
        views = []
        for table in self.tables:
            source = f"main.{quote(table.name)} AS {quote(f'{query_planner.ALIAS}:{table.name}')}"
            where, shown = f"{hints.get(table.name, '')} WHERE {PARTITION} = ?1", {}
            for slot, (owner, scope) in enumerate(self._scopes, 3 + len(self._used)):
                if owner is table:
                    where += f" AND {visibility.condition(f'+{quote(scope.column)}', slot)}"
            for slot, permit in enumerate(self._permits, 3 + len(self._used) + len(self._scopes)):
                if permit.table is table:
                    where += f" AND {visibility.clause(table, slot, 0)}" * self._is_scoped
                    places = {at: 1 + _seers(permit).index(roles) for at, roles in permit.hidden.items()}
                    shown = {table.columns[at].name: visibility.clause(table, slot, n) for at, n in places.items()}
            select = f"SELECT {query_planner.visible_columns(table, shown)} FROM {source}{where}"
            views.append(f"{quote(table.name)} AS NOT MATERIALIZED ({select})")
        return self._wrap(views)

    def _wrap(self, views: list[str]) -> str:
        """A result with too many bytes stays in D1: its one row then starts with false."""
        names = [f"r.{quote(column.name)}" for column in self._columns]
        kept = ", ".join(f"{name} AS c{at}" for at, name in enumerate(names))
        result = f"_sync_result AS MATERIALIZED (SELECT {kept} FROM (\n{self._body}\n) r LIMIT {self._max_rows + 1})"
        lengths = [f"total(length(CAST(c{at} AS BLOB)))" for at in range(len(names))]
        sizes = f"count(*) * {CELL_BYTES * len(names)} + {sum_of(lengths)}"
        size = f"_sync_size AS MATERIALIZED (SELECT {sizes} <= ?2 FROM _sync_result)"
        fits = "(SELECT * FROM _sync_size)"
        shown = (
            f"iif({fits}, {column.kind.result_sql(f'c{at}')}, NULL) AS v{at}" for at, column in enumerate(self._columns)
        )
        select = f"SELECT {fits} AS fits, {', '.join(shown)} FROM _sync_result WHERE ?1 IS NOT NULL"
        select += f" LIMIT iif({fits}, -1, 1)"
        return f"WITH {', '.join([*views, result, size])} {select}"


def _seers(permit: Permit) -> list[Roles]:
    """Each set of roles that some hidden column is for."""
    return list(dict.fromkeys(permit.hidden.values()))


def _narrowed(held: frozenset[str] | None, named: set[str]) -> frozenset[str] | None:
    """None stands for any value."""
    return held if not named else frozenset(named) if held is None else held & named


def _parse(column: Column, cell: Any) -> object:
    # SQLite turns NaN, such as the sum of both infinities, into null.
    if cell is None and (column.nullable or column.type == "float"):
        return None
    try:
        return column.kind.parse_result(cell)
    except ValueError:
        raise ValueError(f"the column {column.name!r} has a value that is no {column.type_name}") from None
