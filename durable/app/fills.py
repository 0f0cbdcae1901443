"""The declaration of the columns whose values the server gives."""

from collections.abc import Mapping
from typing import Any

from durable.protocol.rows import Value
from durable.schema.columns import SchemaError
from durable.schema.fields import Misfit
from durable.schema.table import Table

_TIMES = ("datetime", "epoch_millis", "integer")
_TYPES = {
    "created_at": _TIMES,
    "updated_at": _TIMES,
    "created_by": ("string",),
    "updated_by": ("string",),
    "sequence": ("integer",),
}


class Fill:
    """Takes each filled column's name by its role. Making one raises SchemaError."""

    def __init__(self, table: Table[Any], columns: Mapping[str, str | None], defaults: Mapping[str, object]) -> None:
        self._table = table
        try:
            self.roles = {self._filled(role, name): role for role, name in columns.items() if name is not None}
            """By the column's position."""
            self.defaults = {self._position(name): self._default(name, value) for name, value in defaults.items()}
            if len({*self.roles, *self.defaults}) != len(list(filter(None, columns.values()))) + len(defaults):
                raise SchemaError("it names a column twice")
            self.sequence = table.positions[name] if (name := columns["sequence"]) else None
            self.sequence_index = self._unique_index(name) if name else ""
        except SchemaError as error:
            raise SchemaError(f"fill of {table.name!r}: {error}") from None

    def _position(self, name: str) -> int:
        table = self._table
        if name not in table.positions:
            raise SchemaError(f"there is no column {name!r}")
        if table.positions[name] in (table.key_position, *table.key_parts):
            raise SchemaError(f"{name!r} is in the primary key, which a client must know offline")
        return table.positions[name]

    def _filled(self, role: str, name: str) -> int:
        column = self._table.columns[at := self._position(name)]
        if column.type_name not in _TYPES[role] or (column.field and column.field.json_schema()):
            wanted = {"string": "a str", "integer": "an int"}.get(_TYPES[role][0], "a datetime, EpochMillis or int")
            raise SchemaError(f"{role} needs {wanted} column with no constraints, and {name!r} is not one")
        if role != "created_by" and any(scope.position == at for scope in self._table.scopes):
            raise SchemaError(f"{role} cannot be a scope")
        return at

    def _default(self, name: str, value: object) -> Value:
        column = self._table.columns[self._position(name)]
        if not column.nullable:
            raise SchemaError(f"{name!r} must be nullable, since null is how a client asks for the default")
        try:
            stored: Value = column.stored(value)
        except Misfit as misfit:
            raise SchemaError(f"the default of {misfit}") from None
        return stored

    def _unique_index(self, name: str) -> str:
        for index in self._table.indexes.values():
            if index.unique and index.columns == (name,):
                return index.name
        raise SchemaError(f"a sequence needs a unique Index on {name!r} alone")
