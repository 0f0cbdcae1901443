"""A view's reads for code that has none of the app's Python classes. Values are as a client has them."""

from decimal import Decimal
from typing import Any

import msgspec

from durable.app.views import View
from durable.schema.schema import Schema


class _Selection(msgspec.Struct, forbid_unknown_fields=True):
    scopes: dict[str, Any] | None = None
    index: str | None = None
    key: list[Any] = []
    after: str | None = None
    limit: int = 100


class PlainReads:
    """Of one table. A selection is `{scopes}` or `{index, key}`. Its methods raise ValueError or QueryError."""

    def __init__(self, view: View, schema: Schema, table: str) -> None:
        if table not in schema.tables:
            raise ValueError(f"the schema has no table {table!r}")
        self._view = view
        self._table = schema.tables[table]

    async def get(self, row_id: Any) -> dict[str, object] | None:
        row = await self._view.get(self._table, tuple(row_id) if isinstance(row_id, list) else row_id)
        return None if row is None else self._plain(row)

    async def scan(self, selection: object) -> list[dict[str, object]]:
        scopes, index, key, after, limit = _parsed(selection)
        if index is None:
            rows = await self._view.scan(self._table, scopes, after=after, limit=limit)
        else:
            rows = await self._view.scan_by_index(self._table, index, *key, after=after, limit=limit)
        return list(map(self._plain, rows))

    async def count(self, selection: object) -> int:
        (scopes, index, key, *_), view = _parsed(selection), self._view
        return await (
            view.count(self._table, scopes) if index is None else view.count_by_index(self._table, index, *key)
        )

    async def sum(self, column: str, selection: object) -> object:
        """Text for a column whose values are."""
        (scopes, index, key, *_), view, table = _parsed(selection), self._view, self._table
        total = await (
            view.sum(table, column, scopes) if index is None else view.sum_by_index(table, column, index, *key)
        )
        return f"{Decimal(total):f}" if table.columns[table.positions[column]].type == "string" else total

    def _plain(self, row: Any) -> dict[str, object]:
        return dict(zip(self._table.positions, self._table.to_values(row), strict=True))


def _parsed(selection: object) -> tuple[Any, ...]:
    try:
        parsed = msgspec.convert(selection or {}, _Selection)
    except msgspec.ValidationError as error:
        raise ValueError(f"the selection is not valid: {error}") from None
    if parsed.index is not None and parsed.scopes is not None:
        raise ValueError("a selection is {scopes} or {index, key}")
    return msgspec.structs.astuple(parsed)
