"""How a declared table lies in D1."""

from typing import Any, NamedTuple

from durable.schema.columns import Column
from durable.schema.decimals import order_sql
from durable.schema.sqltext import quote
from durable.schema.table import Scope, Table

PARTITION = "_sync_partition"
VERSION = "_sync_version"
ROW_ID = Column("_sync_row_id", "string", False)
"""The key of a table whose primary key is not text, because row ids order as text."""
PAYLOAD = Column("_sync_payload", "bytes", False)
PAYLOAD_SCHEMA = Column("_sync_schema", "integer", False)


class StoredIndex(NamedTuple):
    """An index in D1, declared or made by the kit."""

    name: str
    table: str
    columns: tuple[str, ...]
    unique: bool
    of_blobs: bool = False
    """Then the second column is a blob_ref. The index holds the id of its blob, and no row where it is null."""
    decimals: tuple[str, ...] = ()
    """The columns that it holds by value, through an expression."""

    def create(self) -> str:
        unique, where = "UNIQUE " if self.unique else "", ""
        terms = [order_sql(quote(name)) if name in self.decimals else quote(name) for name in self.columns]
        if self.of_blobs:
            terms[1], where = blob_id_of(terms[1]), f" WHERE {terms[1]} IS NOT NULL"
        return (
            f"CREATE {unique}INDEX IF NOT EXISTS {quote(self.name)} ON {quote(self.table)} ({', '.join(terms)}){where}"
        )


def blob_id_of(column: str) -> str:
    return f"json_extract({column}, '$.blobId')"


def key_column(table: Table[Any]) -> Column:
    declared = table.columns[table.key_position]
    return declared if declared.kind.sql == "TEXT" else ROW_ID


def stored_columns(table: Table[Any]) -> list[Column]:
    """The table's columns in D1, apart from the partition and the version."""
    columns = list(table.columns)
    if table.payload_only:
        kept = {table.primary_key, *(scope.column for scope in table.scopes)}
        columns = [
            *(column for column in columns if column.name in kept or column.type == "blob_ref"),
            PAYLOAD,
            PAYLOAD_SCHEMA,
        ]
    return [*columns, ROW_ID] if key_column(table) is ROW_ID else columns


def scope_index(table: Table[Any], scope: Scope) -> str | None:
    """The index that finds a scope value's rows in row id order. None when the primary key does."""
    if table.tenant_wide or scope.column == key_column(table).name:
        return None
    same = (index.name for index in table.indexes.values() if index.columns == (scope.column,) and not index.unique)
    return next(same, f"_sync_scope:{table.name}:{scope.column}")


def stored_indexes(table: Table[Any]) -> list[StoredIndex]:
    # An index of a WITHOUT ROWID table ends with the primary key, which gives the row id order for free.
    keys = {name: ((scope.column,), False) for scope in table.scopes if (name := scope_index(table, scope))}
    declared = {index.name: (index.columns, index.unique) for index in table.indexes.values()}
    exact = {table.columns[at].name for at in table.decimal_positions}
    return [
        StoredIndex(name, table.name, (PARTITION, *columns), unique, decimals=tuple(sorted(exact & {*columns})))
        for name, (columns, unique) in {**keys, **declared}.items()
    ] + blob_indexes(table)


def blob_indexes(table: Table[Any]) -> list[StoredIndex]:
    names, scope = (table.columns[at].name for at in table.blob_positions), table.scopes[-1].column
    return [
        StoredIndex(f"_sync_blob:{table.name}:{name}", table.name, (PARTITION, name, scope), False, True)
        for name in names
    ]


def column_definition(column: Column) -> str:
    return f"{quote(column.name)} {column.kind.sql}{'' if column.nullable else ' NOT NULL'}"


def create_table(table: Table[Any], name: str | None = None) -> str:
    lines = [
        f"{quote(PARTITION)} TEXT NOT NULL",
        *map(column_definition, stored_columns(table)),
        f"{quote(VERSION)} INTEGER NOT NULL",
        f"PRIMARY KEY ({quote(PARTITION)}, {quote(key_column(table).name)})",
    ]
    return f"CREATE TABLE {quote(name or table.name)} (\n  " + ",\n  ".join(lines) + "\n) WITHOUT ROWID"
