"""Syncular's schema formats: its IR in, and the inputs of its generator out."""

from typing import Any

import msgspec

from durable.protocol.rows import ColumnType
from durable.schema.columns import Column, SchemaError
from durable.schema.schema import Schema
from durable.schema.shape import IndexShape, TableShape
from durable.schema.table import Table

MIGRATION = "0001_schema"
MAX_NAME_BYTES = 63
_SQL_TYPES: dict[ColumnType, str] = {
    "string": "TEXT",
    "integer": "INTEGER",
    "float": "REAL",
    "boolean": "BOOLEAN",
    "json": "JSON",
    "bytes": "BLOB",
    "blob_ref": "BLOB_REF",
    "crdt": "CRDT",
}


class _Column(msgspec.Struct, rename="camel"):
    name: str
    type: ColumnType
    nullable: bool
    crdt_type: str = "yjs-doc"
    encrypted: bool = False
    declared_type: ColumnType = "bytes"

    def column(self) -> Column:
        merger = self.crdt_type if self.type == "crdt" else None
        return Column(self.name, self.type, self.nullable, 1, merger, self.declared_type if self.encrypted else None)


class _Scope(msgspec.Struct):
    pattern: str
    column: str | None = None


class _Table(msgspec.Struct, rename="camel"):
    name: str
    primary_key: str
    columns: list[_Column]
    scopes: list[_Scope]
    indexes: tuple[IndexShape, ...] = ()

    def shape(self) -> TableShape:
        if not all(column.name for column in self.columns) or not self.name:
            raise SchemaError("the IR has a table or column with no name")
        scopes = {scope.pattern: scope.column or scope.pattern.rpartition("{")[2][:-1] for scope in self.scopes}
        return TableShape(self.name, self.primary_key, tuple(c.column() for c in self.columns), scopes, self.indexes)


class _Document(msgspec.Struct, rename="camel"):
    ir_version: int
    schema_version: int
    tables: list[_Table]


def load_ir(text: str) -> Schema:
    """The schema in the text of a `syncular.ir.json`. The IR describes one version, so only that one is served."""
    try:
        document = msgspec.json.decode(text.removeprefix("\ufeff"), type=_Document)
    except msgspec.DecodeError as error:
        raise SchemaError(f"not a Syncular schema IR: {error}") from None
    if document.ir_version != 1:
        raise SchemaError(f"irVersion {document.ir_version} is not supported, only 1")
    tables = [table.shape().table() for table in document.tables]
    return Schema(version=document.schema_version, floor=document.schema_version, tables=tables)


def manifest(schema: Schema) -> dict[str, object]:
    """The members of `syncular.json` that follow from the schema."""
    return {
        "manifestVersion": 1,
        "migrations": "./migrations",
        "schemaVersions": [{"version": schema.version, "through": MIGRATION}],
        "tables": [_manifest_table(table) for table in schema.tables.values()],
    }


def _manifest_table(table: Table[Any]) -> dict[str, object]:
    scopes = [{"pattern": scope.pattern, "column": scope.column} for scope in table.scopes]
    encrypted = [column.name for column in table.columns if column.encrypted]
    return {"name": table.name, "scopes": scopes, **({"encryptedColumns": encrypted} if encrypted else {})}


def generator_sql(schema: Schema) -> str:
    """The schema in the generator's subset of SQL. Raises SchemaError for what that cannot express."""
    statements = []
    for table in schema.tables.values():
        for name in (table.name, *table.positions, *table.indexes):
            if not name.isidentifier() or len(name.encode()) > MAX_NAME_BYTES or name.lower().startswith("sync_"):
                rule = f"unquoted names of at most {MAX_NAME_BYTES} bytes that do not start with sync_"
                raise SchemaError(f"table {table.name!r}: Syncular's generator takes only {rule}, not {name!r}")
        if any(column.merger not in (None, "yjs-doc") for column in table.columns):
            raise SchemaError(f"table {table.name!r}: Syncular's generator knows no CRDT type but yjs-doc")
        columns = ",\n".join(
            f"  {column.name} {_SQL_TYPES[column.encrypted or column.type]}"
            + (" PRIMARY KEY" if column.name == table.primary_key else "" if column.nullable else " NOT NULL")
            for column in table.columns
        )
        statements.append(f"CREATE TABLE {table.name} (\n{columns}\n);")
        statements += (
            f"CREATE {'UNIQUE ' if index.unique else ''}INDEX {index.name} "
            f"ON {table.name} ({', '.join(index.columns)});"
            for index in table.indexes.values()
        )
    return "\n\n".join(statements) + "\n"
