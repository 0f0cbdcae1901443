"""The statements that migrations are made of.

A table is never rebuilt to change a column. Dropping it would fire the cascades of tables that refer to it,
and take the app's own indexes and triggers along. No statement has a trigger body or an inner semicolon,
because D1's remote parser splits those wrongly.
"""

from collections.abc import Iterable

from durable.migrate.value_checks import ValueCheck
from durable.schema import ddl
from durable.schema.columns import Column
from durable.schema.sqltext import constant, literal, quote
from durable.schema.system import IMPORT_PREFIX, OLD_ROWS, SEQUENCES

ASSERTION = "assertion failed: "
LEAVING = "_sync_leaving"


def assertion(what: str, query: str, expected: str) -> str:
    """Aborts the migration unless the query's one value is `expected`.

    Outside a trigger SQL cannot raise, but a malformed JSON path does, and the error quotes it.
    """
    message = f"{literal(f'{ASSERTION}{what}: expected {expected}, found ')} || quote(found)"
    return f"SELECT json_extract('{{}}', {message})\nFROM (SELECT ({query}) AS found) WHERE found IS NOT {expected}"


NO_IMPORT = assertion(
    "imports under way",
    "SELECT count(*) FROM sqlite_master "
    f"WHERE type = 'table' AND name GLOB '{IMPORT_PREFIX}*' AND instr(name, '{OLD_ROWS}')",
    "0",
)


def values_fit(table: str, column: Column, name: str) -> str:
    """Asserts that every value in the D1 column `name` is one that `column` can send to a client."""
    column = column.recorded()
    value = f"{quote(table)}.{quote(name)}" if column.values else quote(name)
    found = "count(*)"
    if column.mapped or column.values:
        example = f"' such as ' || substr(min({value}), 1, 60) || ' in the partition ' || {ddl.PARTITION}"
        found = f"iif(count(*), count(*) || {example}, 0)"
    query = f"SELECT {found} FROM {quote(table)} WHERE {value} IS NOT NULL AND NOT ({ValueCheck(column, value).sql})"
    what = f"{column.type_name}{' as declared' if column.values else ''}"
    return assertion(f"values of {table}.{column.name} that are no {what}", query, "0")


def add_column(table: str, column: Column, name: str | None = None) -> str:
    kind = column.kind
    required = (
        ""
        if column.nullable
        else f" NOT NULL DEFAULT {kind.zero if column.default is None else constant(column.default)}"
    )
    return f"ALTER TABLE {quote(table)} ADD COLUMN {quote(name or column.name)} {kind.sql}{required}"


def fill_column(table: str, column: Column, name: str, expression: str) -> list[str]:
    return [f"UPDATE {quote(table)} SET {quote(name)} = ({expression})", values_fit(table, column, name)]


def composite_id_sql(parts: Iterable[tuple[Column, str]]) -> str:
    """`composite_id`, from each column of the key and the SQL of its value."""
    forms = {
        "boolean": "json(iif({}, 'true', 'false'))",
        "integer": "CAST({} AS INTEGER)",
        "string": "CAST({} AS TEXT)",
    }
    return f"json_array({', '.join(forms[column.type].format(value) for column, value in parts)})"


def drop_column(table: str, name: str) -> str:
    return f"ALTER TABLE {quote(table)} DROP COLUMN {quote(name)}"


def rename_column(table: str, old: str, new: str) -> str:
    return f"ALTER TABLE {quote(table)} RENAME COLUMN {quote(old)} TO {quote(new)}"


def rename_table(old: str, new: str) -> str:
    return f"ALTER TABLE {quote(old)} RENAME TO {quote(new)}"


def rename_sequence(old: str, new: str) -> str:
    return f"UPDATE OR REPLACE {SEQUENCES} SET table_name = {literal(new)} WHERE table_name = {literal(old)}"


def drop_index(index: ddl.StoredIndex) -> list[str]:
    is_ours = f"tbl_name = {literal(index.table)} AND instr(sql, '{ddl.PARTITION}')"
    others = f"SELECT count(*) FROM sqlite_master WHERE name = {literal(index.name)} COLLATE NOCASE AND NOT ({is_ours})"
    return [
        assertion(f"objects of the application called {index.name}", others, "0"),
        f"DROP INDEX IF EXISTS {quote(index.name)}",
    ]


def take_away(name: str, keep_as: str | None = None) -> list[str]:
    """Drops a table, or sets it aside, unless a foreign key, index, view or trigger of the app's refers to it.

    SQLite rewrites every reference when a table is renamed, and so shows exactly which objects have one.
    """
    referring = f"SELECT group_concat(name) FROM sqlite_master WHERE name != '{LEAVING}' AND instr(sql, '{LEAVING}')"
    return [
        rename_table(name, LEAVING),
        assertion(f"objects of the application that refer to {name}", referring, "NULL"),
        rename_table(LEAVING, keep_as) if keep_as else f"DROP TABLE {quote(LEAVING)}",
    ]


def values_kept(table: str, column: str, copy: str) -> str:
    """Asserts that carrying values over to another type has changed none, as it would '007'."""
    old, new = quote(column), quote(copy)
    both_numbers = f"typeof({old}) IN ('integer', 'real') AND typeof({new}) IN ('integer', 'real') AND {old} = {new}"
    differs = f"CAST({old} AS TEXT) IS NOT CAST({new} AS TEXT) AND NOT ({both_numbers})"
    query = f"SELECT count(*) FROM {quote(table)} WHERE {differs}"
    return assertion(f"values of {table}.{column} that the new type would change", query, "0")
