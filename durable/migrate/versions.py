"""Which schema versions stay true across a migration."""

from collections.abc import Iterator
from typing import Any

from durable.migrate.inventory import Inventory
from durable.schema.columns import Column
from durable.schema.schema import Schema
from durable.schema.table import Table


def stored_type(column: Column) -> object:
    """What clients and code rely on. Which of its values a column takes is no part of that."""
    return column.type, column.kind.sql, column.nullable, column.merger, column.encrypted


def stored_layout(table: Table[Any], version: int) -> object:
    return [stored_type(column) for column in table.columns if column.since <= version]


def _as_seen(table: Table[Any] | None, version: int) -> object:
    """Everything about a table that a client or the code of that version relies on."""
    if table is None:
        return None
    names = [column.name for column in table.columns if column.since <= version]
    scopes = {scope.pattern: scope.column for scope in table.scopes}
    return names, stored_layout(table, version), table.primary_key, scopes, table.payload_only


def _changed_for(version: int, before: Inventory, schema: Schema) -> set[str]:
    known = (table for table in before.tables() if table.since <= version)
    return {old.name for old in known if _as_seen(old, version) != _as_seen(schema.table(old.name, version), version)}


def oldest_code(before: Inventory, schema: Schema) -> int:
    """The oldest schema version whose code can run on the migrated database."""
    return schema.floor if _changed_for(before.version, before, schema) else before.oldest_code


def version_problems(before: Inventory, schema: Schema) -> Iterator[str]:
    following = max(schema.version, before.version + 1)
    marks = {column.since for table in (*before.tables(), *schema.tables.values()) for column in table.columns}
    served = {
        version for version in (schema.floor, before.version, *marks) if schema.floor <= version <= before.version
    }
    broken = sorted({name for version in served for name in _changed_for(version, before, schema)})
    if schema.version < before.version:
        yield f"the schema's version is {schema.version}, but the migrations are at {before.version}"
    elif broken:
        yield (
            f"clients up to version {before.version} could not use {', '.join(broken)} as now declared. Set "
            f"Schema(version={following}) and mark each added nullable column Since({following}); for any other "
            f"change also set floor={following}, which turns older clients away"
        )
    elif schema.version == before.version and schema.tables.keys() != before.shapes.keys():
        yield f"a new table needs a new version: set Schema(version={following})"
    elif schema.floor < before.oldest_code:
        yield f"the floor cannot be below {before.oldest_code}, the last incompatible change"
