"""Row ids and scope values, from the Python values that an app names them by."""

from collections.abc import Iterable, Mapping
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

from durable.schema.columns import Column, render_key
from durable.schema.table import EVERYONE, TENANT_WIDE, Table, composite_id

KeyValue = str | int | UUID | date | Enum
Key = KeyValue | tuple[KeyValue, ...]
"""A row id, or the value or values of the primary key."""


def key_text(column: Column, value: object) -> str:
    """Raises ValueError."""
    if not isinstance(wire := column.to_wire(value), str | int):
        raise ValueError(
            f"a row id or scope value is text, an integer or of its column's type, not {type(value).__name__}"
        )
    return render_key(wire)


def id_of(table: Table[Any], key: object) -> str:
    """Raises ValueError."""
    if isinstance(key, tuple) and table.key_parts:
        if len(key) != len(table.key_parts):
            raise ValueError(f"the key of {table.name} has {len(table.key_parts)} values")
        columns = [table.columns[at] for at in table.key_parts]
        return composite_id(each.kind.canonical(each.to_wire(part)) for each, part in zip(columns, key, strict=True))
    return key_text(table.columns[table.key_position], key)


def or_everyone(table: Table[Any], scopes: Mapping[str, Any] | None) -> Any:
    """A table that the whole tenant reads needs no scopes named."""
    return {TENANT_WIDE: EVERYONE} if table.tenant_wide and not scopes else scopes


def scope_texts(table: Table[Any], variable: str, given: object) -> list[str]:
    """Takes one value or several. Raises ValueError."""
    column = table.columns[table.variables[variable].position]
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Enum) else [given]
    return [key_text(column, value) for value in several]
