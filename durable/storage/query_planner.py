"""Asking an in-memory SQLite about an app's SQL: which tables it names, and how it would be run."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from durable.schema import ddl, search
from durable.schema.columns import SchemaError
from durable.schema.schema import Schema
from durable.schema.scratch import scratch_database
from durable.schema.sqltext import quote
from durable.schema.table import Table
from durable.storage.lookups import indexed_by

ALIAS = "_sync_table"
"""What a query calls the real tables, followed by a colon and the table's name."""
_D1_LIMITS = {sqlite3.SQLITE_LIMIT_EXPR_DEPTH: 100, sqlite3.SQLITE_LIMIT_SQL_LENGTH: 100_000}
_BUILT_IN = ("sqlite_", "pragma_", "dbstat", "bytecode", "tables_used")


def visible_columns(table: Table[Any], shown: Mapping[str, str] = {}) -> str:
    """A column that has a condition in `shown` is null unless that holds. The cast keeps its affinity."""
    columns = []
    for column in ddl.stored_columns(table):
        name = quote(column.name)
        masked = f"CAST(iif({shown.get(column.name)}, {name}, NULL) AS {column.kind.sql}) AS {name}"
        columns.append(masked if column.name in shown else name)
    return ", ".join([*columns, ddl.VERSION])


def _compile(connection: sqlite3.Connection, sql: str, params: int) -> list[Any]:
    stubbed = set()
    while True:
        try:
            return connection.execute(sql, [None] * params).fetchall()
        except sqlite3.OperationalError as error:
            cause, _, name = str(error).partition(": ")
            if cause != "no such function" or name in stubbed:
                raise
            stubbed.add(name)  # D1's SQLite may be newer than this one, and is the judge of that.
            connection.create_function(name, -1, lambda *_: None)


def _no_built_in_tables(action: int, table: str | None, *_: str | None) -> int:
    is_built_in = action == sqlite3.SQLITE_READ and (table or "").lower().startswith(_BUILT_IN)
    return sqlite3.SQLITE_DENY if is_built_in else sqlite3.SQLITE_OK


def tables_named(
    schema: Schema, statement: Callable[[list[str]], str], params: int, *, within_limits: bool = False
) -> list[Table[Any]]:
    """Proves that the statement reaches no table but through the CTEs that it is given, and returns their tables.

    It must compile in an empty database, where only a CTE can stand for a table. `within_limits` holds it to
    D1's limits on a statement too, which SQL that the kit has lengthened can pass unseen.
    """
    known = {name.encode().lower(): table for name, table in schema.tables.items()}
    found: list[Table[Any]] = []
    with closing(scratch_database()) as connection:
        connection.execute("SELECT 1 FROM json_each('1'), json_tree('1')")  # Their first use reads sqlite_master.
        for limit, value in _D1_LIMITS.items() if within_limits else ():
            connection.setlimit(limit, value)
        connection.set_authorizer(_no_built_in_tables)
        while True:
            stubs = [
                f"{quote(table.name)}({visible_columns(table)}) AS (SELECT {'0, ' * len(ddl.stored_columns(table))}0)"
                for table in found
            ]
            try:
                _compile(connection, f"EXPLAIN {statement(stubs)}", params)
                return found
            except sqlite3.Error as error:
                cause, _, name = str(error).partition(": ")
                if cause != "no such table":
                    raise SchemaError(str(error)) from None
                table = known.get(name.encode().lower())
                if table is None or table in found or table.payload_only:
                    advice = "name synced tables with typed columns, and no database"
                    raise SchemaError(f"it cannot read {name!r}; {advice}") from None
                found.append(table)


def scans(plan: Iterable[str]) -> list[str]:
    """The steps that walk a whole partition of a table."""
    return [
        step
        for step in plan
        if ALIAS in step and (step.startswith("SCAN") or f"({ddl.PARTITION}=?)" in step or "AUTOMATIC" in step)
    ]


def _safe_indexes(table: Table[Any], hidden: set[str]) -> list[str]:
    """The hints that a query may use. The first is empty if SQLite may choose, and else names the primary key."""
    indexes = ddl.stored_indexes(table)
    safe = [indexed_by(each.name) for each in indexes if not each.of_blobs and hidden.isdisjoint(each.columns)]
    if all(hidden.isdisjoint(each.columns) for each in indexes):
        return ["", *safe]
    # The store goes without a hint whose index is missing, but not one that is spelled in this way.
    return [
        hint.replace("INDEXED BY", "indexed by", 1) for hint in (indexed_by(f"sqlite_autoindex_{table.name}_1"), *safe)
    ]


def best_plan(
    tables: Sequence[Table[Any]],
    statement: Callable[[Mapping[str, str]], str],
    params: int,
    hidden: Mapping[str, set[str]],
) -> tuple[dict[str, str], list[str]]:
    """An INDEXED BY for each table that gains by one, and the plan's steps.

    With no statistics SQLite takes a partition for a few rows, and would often walk it whole. No index with one of a
    table's `hidden` columns is used, since rows would come in its order.
    """
    with closing(scratch_database()) as connection:
        for table in tables:
            indexes = (index.create() for index in ddl.stored_indexes(table))
            for sql in (ddl.create_table(table), *indexes, *([search.create(table)] if table.search else [])):
                connection.execute(sql)

        def plan(hints: Mapping[str, str]) -> list[str]:
            return [step[3] for step in _compile(connection, f"EXPLAIN QUERY PLAN {statement(hints)}", params)]

        def cost(hints: Mapping[str, str]) -> tuple[int, int]:
            steps = plan(hints)
            return len(scans(steps)), -sum(step.count("?") for step in steps if ALIAS in step)

        safe = {table.name: _safe_indexes(table, hidden.get(table.name, set())) for table in tables}
        chosen = {name: hints[0] for name, hints in safe.items() if hints[0]}
        for table in tables:
            key = f"PRIMARY KEY ({ddl.PARTITION}=? AND {ddl.key_column(table).name}=?)"
            own = [step for step in plan(chosen) if f"{ALIAS}:{table.name} " in step]
            if scans(own) or not any(key in step for step in own):
                chosen = min([chosen, *({**chosen, table.name: hint} for hint in safe[table.name][1:])], key=cost)
        return chosen, plan(chosen)
