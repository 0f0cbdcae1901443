"""Row ids and scope values, from the Python values that an app names them by."""

from collections.abc import Iterable
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

from durable.schema.columns import Column, render_key
from durable.schema.table import Table

Key = str | int | UUID | date | Enum


def key_text(column: Column, value: object) -> str:
    """Raises ValueError."""
    if not isinstance(wire := column.to_wire(value), str | int):
        raise ValueError(
            f"a row id or scope value is text, an integer or of its column's type, not {type(value).__name__}"
        )
    return render_key(wire)


def id_of(table: Table[Any], key: object) -> str:
    """Raises ValueError."""
    return key_text(table.columns[table.key_position], key)


def scope_texts(table: Table[Any], variable: str, given: object) -> list[str]:
    """Takes one value or several. Raises ValueError."""
    column = table.columns[table.variables[variable].position]
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Enum) else [given]
    return [key_text(column, value) for value in several]
