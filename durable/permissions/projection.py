"""The one way from a stored row to what a reader gets: its schema version's columns, with null in the hidden ones."""

from typing import Any

from durable.permissions.sight import Scopes, Sight
from durable.protocol.binary import Buffer
from durable.protocol.rows import Columns, Values, transposed
from durable.schema.table import Table


def without(values: Values, hidden: list[int]) -> Values:
    return tuple([None if at in hidden else value for at, value in enumerate(values)]) if hidden else values


class Projection:
    """It masks columns. Whoever has one asks `sight.shows` whether a row may go out at all."""

    def __init__(self, table: Table[Any], version: int, sight: Sight) -> None:
        self.sight = sight
        self._table = table
        self._layout = table.layout(version)
        self.codec = self._layout.codec

    def values(self, stored: Values) -> Values:
        if self.sight.columns:
            stored = without(stored, self.sight.hidden(self._table.scopes_of(stored)))
        return self._layout.narrow(stored)

    def many(self, stored: Columns) -> Columns:
        if not self.sight.columns and self._layout.is_newest:
            return stored
        return transposed(map(self.values, zip(*stored, strict=True)))

    def encode(self, stored: Values) -> bytes:
        return self.codec.encode(self.values(stored))

    def has_layout_of(self, version: int) -> bool:
        return self._table.layout(version) is self._layout

    def copies(self, version: int) -> bool:
        """Whether rows that this schema version has encoded go out as they are."""
        return not self.sight.columns and self.has_layout_of(version)

    def form(self, scopes: Scopes) -> tuple[object, ...]:
        """Equal for the projections that make the same of a row with these scopes."""
        return self._layout, *self.sight.hidden(scopes)

    def payload(self, stored: Buffer, version: int) -> Buffer:
        """For a row that this schema version has encoded."""
        return stored if self.copies(version) else self.encode(self._decode(stored, version))

    def scopes_in(self, stored: Buffer, version: int) -> dict[str, str]:
        return self._table.scopes_of(self._decode(stored, version))

    def _decode(self, stored: Buffer, version: int) -> Values:
        layout = self._table.layout(version)
        return layout.widen(layout.codec.decode(stored))
