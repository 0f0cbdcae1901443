"""The statements that migrations are made of.

A table is never rebuilt to change a column. Dropping it would fire the cascades of tables that refer to it,
and take the app's own indexes and triggers along. No statement has a trigger body or an inner semicolon,
because D1's remote parser splits those wrongly.
"""

from durable.schema import ddl
from durable.schema.columns import BYTES_TYPES, TEXT_TYPES, Column
from durable.schema.ddl import literal, quote

ASSERTION = "assertion failed: "
_ZERO = {"TEXT": "''", "INTEGER": "0", "REAL": "0", "BLOB": "x''"}
_SAFE = 2**53 - 1


def assertion(what: str, query: str, expected: str) -> str:
    """Aborts the migration unless the query's one value is `expected`.

    Outside a trigger SQL cannot raise, but a malformed JSON path does, and the error quotes it.
    """
    message = f"{literal(f'{ASSERTION}{what}: expected {expected}, found ')} || quote(found)"
    return f"SELECT json_extract('{{}}', {message})\nFROM (SELECT ({query}) AS found) WHERE found IS NOT {expected}"


def values_fit(table: str, column: Column, name: str) -> str:
    """Asserts that every value in the D1 column `name` is one that `column` can send to a client."""
    value = quote(name)
    if column.type in TEXT_TYPES:
        fits = f"typeof({value}) = 'text'" + ("" if column.type == "string" else f" AND json_valid({value})")
    elif column.type in BYTES_TYPES:
        fits = f"typeof({value}) = 'blob'"
    elif column.type == "float":
        fits = f"typeof({value}) = 'real'"
    else:
        low, high = (0, 1) if column.type == "boolean" else (-_SAFE, _SAFE)
        fits = f"typeof({value}) = 'integer' AND {value} BETWEEN {low} AND {high}"
    query = f"SELECT count(*) FROM {quote(table)} WHERE {value} IS NOT NULL AND NOT ({fits})"
    return assertion(f"values of {table}.{column.name} that are no {column.type}", query, "0")


def add_column(table: str, column: Column, name: str | None = None) -> str:
    kind = ddl.SQL_TYPES[column.type]
    required = "" if column.nullable else f" NOT NULL DEFAULT {_ZERO[kind]}"  # SQLite adds no such column without one.
    return f"ALTER TABLE {quote(table)} ADD COLUMN {quote(name or column.name)} {kind}{required}"


def fill_column(table: str, column: Column, name: str, expression: str) -> list[str]:
    return [f"UPDATE {quote(table)} SET {quote(name)} = ({expression})", values_fit(table, column, name)]


def drop_column(table: str, name: str) -> str:
    return f"ALTER TABLE {quote(table)} DROP COLUMN {quote(name)}"


def rename_column(table: str, old: str, new: str) -> str:
    return f"ALTER TABLE {quote(table)} RENAME COLUMN {quote(old)} TO {quote(new)}"


def rename_table(old: str, new: str) -> str:
    return f"ALTER TABLE {quote(old)} RENAME TO {quote(new)}"


def drop_index(name: str) -> str:
    return f"DROP INDEX IF EXISTS {quote(name)}"


def drop_table(name: str) -> list[str]:
    """The kit's indexes on it must be gone. It refuses to take anything of the app's along."""
    is_it = f"= {literal(name)} COLLATE NOCASE"
    children = (
        "SELECT count(*) FROM sqlite_master m, pragma_foreign_key_list(m.name) f "
        f"WHERE m.type = 'table' AND substr(m.name, 1, 4) != '_cf_' AND f.\"table\" {is_it}"
    )
    attached = f"SELECT count(*) FROM sqlite_master WHERE type != 'table' AND tbl_name {is_it}"
    return [
        assertion(f"foreign keys that refer to {name}", children, "0"),
        assertion(f"indexes and triggers of the application on {name}", attached, "0"),
        f"DROP TABLE {quote(name)}",
    ]
