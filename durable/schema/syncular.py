"""Reading a schema from Syncular's IR."""

import msgspec

from durable.protocol.rows import ColumnType
from durable.schema.columns import Column, SchemaError
from durable.schema.schema import Schema
from durable.schema.shape import IndexShape, TableShape


class _Column(msgspec.Struct, rename="camel"):
    """A column in the IR."""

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
    """A scope in the IR."""

    pattern: str
    column: str | None = None


class _Table(msgspec.Struct, rename="camel"):
    """A table in the IR."""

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
    """The whole IR."""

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
