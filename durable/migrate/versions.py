"""Which schema versions stay true across a migration."""

from collections.abc import Iterator
from typing import Any

from durable.migrate.inventory import Inventory
from durable.schema.columns import Column
from durable.schema.layout import versions_of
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
    names = [column.name_at(version) for column in table.columns if column.since <= version]
    scopes = {scope.pattern: table.columns[scope.position].name_at(version) for scope in table.scopes}
    key = [table.columns[at].name_at(version) for at in (table.key_position, *table.key_parts)]
    return names, stored_layout(table, version), key, scopes, table.payload_only


def _changed_for(version: int, before: Inventory, schema: Schema) -> set[str]:
    known = (table for table in before.tables() if table.since <= version)
    return {old.name for old in known if _as_seen(old, version) != _as_seen(schema.table(old.name, version), version)}


def oldest_code(before: Inventory, schema: Schema) -> int:
    """The oldest schema version whose code can run on the migrated database."""
    columns = (column for name in before.shapes.keys() & schema.tables.keys() for column in schema.tables[name].columns)
    renames = [version for column in columns for version, _ in column.renamed if version > before.version]
    return max(lowest_floor(before, schema), before.oldest_code, *renames)


def lowest_floor(before: Inventory, schema: Schema) -> int:
    """The oldest schema version whose clients the migrated database can serve."""
    lowest = _lowest_floor(before)
    renames = {version for table in before.tables() for column in table.columns for version, _ in column.renamed}
    unmarked = (version for version in renames if version > lowest and _changed_for(version - 1, before, schema))
    return schema.floor if _changed_for(before.version, before, schema) else max([lowest, *unmarked])


def _lowest_floor(before: Inventory) -> int:
    return min((shape.lowest_floor or before.oldest_code for shape in before.shapes.values()), default=1)


def version_problems(before: Inventory, schema: Schema) -> Iterator[str]:
    following = max(schema.version, before.version + 1)
    marks = versions_of(column for table in (*before.tables(), *schema.tables.values()) for column in table.columns)
    served = {
        version for version in (schema.floor, before.version, *marks) if schema.floor <= version <= before.version
    }
    broken = sorted({name for version in served for name in _changed_for(version, before, schema)})
    if schema.version < before.version:
        yield f"the schema's version is {schema.version}, but the migrations are at {before.version}"
    elif broken:
        yield (
            f"clients up to version {before.version} could not use {', '.join(broken)} as now declared. Set "
            f"Schema(version={following}) and mark each added column Since({following}), and each renamed one "
            f"RenamedFrom(OLD_NAME, {following}); for any other change also set floor={following}, "
            "which turns older clients away"
        )
    elif schema.version == before.version and schema.tables.keys() != before.shapes.keys():
        yield f"a new table needs a new version: set Schema(version={following})"
    elif schema.floor < _lowest_floor(before):
        yield f"the floor cannot be below {_lowest_floor(before)}, the last incompatible change"
