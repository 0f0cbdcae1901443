"""The declaration for an existing plain table, and what such a declaration cannot say."""

import re
from collections.abc import Iterator

from durable.migrate.inventory import ColumnInfo, DatabaseObject, Inventory
from durable.protocol.rows import ColumnType
from durable.schema.columns import Column, SchemaError
from durable.schema.shape import IndexShape, TableShape

# The first match decides, as in SQLite's own affinity rules.
_TYPES: tuple[tuple[str, ColumnType], ...] = (
    ("BOOL", "boolean"),
    ("JSON", "json"),
    ("INT", "integer"),
    ("CHAR|CLOB|TEXT", "string"),
    ("BLOB", "bytes"),
    ("REAL|FLOA|DOUB", "float"),
)


def _declared_type(column: ColumnInfo) -> ColumnType | None:
    return next((kind for pattern, kind in _TYPES if re.search(pattern, column.type.upper())), None)


def _type(column: ColumnInfo) -> ColumnType:
    return _declared_type(column) or ("float" if re.search("NUM|DEC", column.type.upper()) else "string")


def propose(
    inventory: Inventory, source: DatabaseObject, name: str, scope: str, key: str | None = None
) -> tuple[TableShape, list[str]]:
    """A scope column that the source lacks is added as text."""
    key = key or (source.key[0] if len(source.key) == 1 else None)
    if key is None:
        raise SchemaError(f"table {source.name!r} has no primary key of one column; name a unique column with --key")
    columns = [Column(c.name, _type(c), not c.not_null and c.name not in (key, scope)) for c in source.columns]
    if scope not in (column.name for column in columns):
        columns.append(Column(scope, "string", False))
    indexes, notes = [], list(_unrepresentable(inventory, source))
    for found in inventory.objects.values():
        if found.kind == "index" and found.table == source.name and found.key != [key]:
            if None in found.key or found.partial:
                notes.append(f"index {found.name} is partial or covers an expression")
            else:
                covered = tuple(column for column in found.key if column)
                indexes.append(IndexShape(f"{name}_by_{'_'.join(covered)}", covered, found.unique))
    distinct = {index.name: index for index in sorted(indexes, key=lambda index: index.unique)}
    if any(column.name == key and not column.kind.is_key for column in columns):
        raise SchemaError(
            f"the key {key!r} of table {source.name!r} is not text or an integer; name another with --key"
        )
    if any(index.unique for index in indexes):
        notes.append("a unique index will hold within each partition, not across them")
    pattern = f"{scope.removesuffix('_id')}:{{{scope}}}"
    return TableShape(name, key, tuple(columns), {pattern: scope}, tuple(distinct.values())), notes


def _unrepresentable(inventory: Inventory, source: DatabaseObject) -> Iterator[str]:
    for column in source.columns:
        if _declared_type(column) is None:
            yield f"column {column.name} has the type {column.type or 'none'}; {_type(column)} is a guess"
        if column.default is not None:
            yield f"column {column.name} has the default {column.default}; clients send whole rows"
        if column.generated:
            yield f"column {column.name} is generated; its values are copied, and clients must compute new ones"
        if column.collation.upper() != "BINARY":
            yield f"column {column.name} compares by {column.collation}; synced text compares by bytes"
    if len(source.key) > 1:
        yield f"the primary key has several columns ({', '.join(map(str, source.key))})"
    if source.has_rowid and [c.type.upper() for c in source.columns if c.name in source.key] == ["INTEGER"]:
        yield "the database numbers new rows; offline clients must choose their own ids"
    if re.search(r"\bCHECK\s*\(", source.sql or "", re.IGNORECASE):
        yield "it has CHECK constraints; write validators for them"
    for key in source.foreign_keys:
        yield f"the foreign key ({', '.join(key.columns)}) to {key.parent}; write a validator for it"
    for found in inventory.objects.values():
        if found.kind == "trigger" and found.table == source.name:
            yield f"trigger {found.name} will not fire for the synced table"
