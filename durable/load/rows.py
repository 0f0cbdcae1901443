"""Making a table's rows from values that cover only some of its columns."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

import msgspec

from durable.app import App, hooks_of
from durable.app.writes import is_too_long
from durable.protocol.rows import Value, Values
from durable.schema.columns import render_key
from durable.schema.table import Table, with_implicit


class BadRow(ValueError):
    """What is wrong with one row. `column` is the one to blame, if any is."""

    def __init__(self, cause: str, column: str | None = None) -> None:
        super().__init__(cause)
        self.column = column


class RowMaker:
    """A column that the source lacks gets its field's default or null, or is left for the server to fill."""

    def __init__(self, app: App, table: Table[Any], present: Collection[int], *, partial: bool = False) -> None:
        """A `partial` row is for an update, and gets placeholders in the columns that it lacks."""
        self._partial = partial
        self.table = table
        self._limit = app.limits.row_bytes
        self._fields = msgspec.structs.fields(table.row)
        hooks = hooks_of(app)
        fill = hooks.fills.get(table.name)
        inherited = (at for reference in hooks.inheriting.get(table.name, ()) for at in reference.inherited)
        self._filled = {*(fill.roles if fill else ()), *inherited}
        key = table.columns[table.key_position]
        self.derives_ids = not table.key_parts and table.key_position not in present
        self.lacking = [
            column.name
            for at, (column, field) in enumerate(zip(table.columns, self._fields, strict=False))
            if at not in present and at not in self._filled and field.required and not column.nullable
            if column is not key
        ]
        """The columns without which no row can be made."""
        if self.derives_ids and key.type_name not in ("string", "uuid"):
            self.lacking.insert(0, key.name)

    def fingerprint(self, given: Mapping[int, Value]) -> bytes:
        """The same for the same values, however the file orders and spells its columns."""
        named = sorted((self.table.columns[at].name, value) for at, value in given.items() if value is not None)
        return hashlib.sha256(msgspec.msgpack.encode([self.table.name, named])).digest()

    def derived_id(self, fingerprint: bytes, earlier: int) -> str:
        """For a row with no id, after so many equal ones."""
        return str(UUID(bytes=hashlib.sha256(b"%b%d" % (fingerprint, earlier)).digest()[:16], version=4))

    def make(self, given: Mapping[int, Value]) -> tuple[Values, bytes]:
        """The whole row, and its payload. Takes values as they are stored. Raises BadRow."""
        table = self.table
        declared = [
            value if (value := given.get(at)) is not None else self._absent(at, at in given)
            for at in range(len(self._fields))
        ]
        values = with_implicit(table, tuple(declared))
        for at in (table.key_position, *(scope.position for scope in table.scopes)):
            text = render_key(values[at])
            may_lack = at in self._filled or (self._partial and at not in given)
            if (not text and not may_lack) or is_too_long(text):
                raise BadRow("it is a key or a scope, and is empty or too long", table.columns[at].name)
        if len(payload := table.codec.encode(values)) > self._limit:
            raise BadRow(f"the row is larger than {self._limit} bytes")
        return values, payload

    def _absent(self, at: int, is_null: bool) -> Value:
        column, field = self.table.columns[at], self._fields[at]
        if column.nullable and (is_null or field.required):
            return None
        is_key, may_lack = at in (self.table.key_position, *self.table.key_parts), self._partial and not is_null
        if at == self.table.key_position or (field.required and (is_key or not (may_lack or at in self._filled))):
            raise BadRow(f"it is {'empty' if is_null else 'missing'}, and the column is not nullable", column.name)
        if field.required:
            return column.placeholder()
        try:
            stored: Value = column.stored(
                field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            )
        except ValueError as error:
            raise BadRow(f"the default of {error}", column.name) from None
        return stored
