"""The rows that a group has staged and D1 has not seen yet."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from durable.protocol.rows import Values
from durable.schema.equality import comparable
from durable.schema.table import Table
from durable.storage.lookups import Lookup
from durable.storage.rows import StoredRow

Positions = tuple[int, ...]


class TableOverlay:
    """One table's staged rows, with an in-memory index for each set of columns that someone has looked up."""

    def __init__(self, table: Table[Any]) -> None:
        self._table = table
        self.rows: dict[str, StoredRow | None] = {}
        """None is a staged delete."""
        self._indexes: dict[Positions, dict[Values, set[str]]] = {}

    def put(self, row_id: str, row: StoredRow | None) -> None:
        self.drop(row_id)
        self.rows[row_id] = row
        if row is not None:
            for positions, index in self._indexes.items():
                index.setdefault(self._key(row, positions), set()).add(row_id)

    def drop(self, row_id: str) -> None:
        if row := self.rows.pop(row_id, None):
            for positions, index in self._indexes.items():
                index[self._key(row, positions)].discard(row_id)

    def holding(self, positions: Positions, key: Values) -> set[str]:
        if positions not in self._indexes:
            index = self._indexes[positions] = {}
            for row in filter(None, self.rows.values()):
                index.setdefault(self._key(row, positions), set()).add(row.row_id)
        return self._indexes[positions].get(key, set())

    def matching(self, lookup: Lookup) -> list[StoredRow]:
        candidates: Iterable[str] = self.rows
        if all(len(choice) == 1 for choice in lookup.choices):
            candidates = self.holding(lookup.positions, tuple(next(iter(choice)) for choice in lookup.choices))
        return [row for row_id in candidates if (row := self.rows[row_id]) and lookup.matches(row.values)]

    def _key(self, row: StoredRow, positions: Positions) -> Values:
        values = comparable(self._table, row.values)
        return tuple([values[at] for at in positions])


class _Entry(NamedTuple):
    """A staged write. A `row` of None is a delete."""

    table: Table[Any]
    row_id: str
    row: StoredRow | None


class Overlay:
    """Two layers in one: the accepted commits' rows, and over them the pending commit's, which can be undone."""

    def __init__(self) -> None:
        self._puts: list[_Entry] = []
        """Everything staged, in order."""
        self._tables: dict[str, TableOverlay] = {}
        self._undo: list[tuple[bool, StoredRow | None]] = []
        self._accepted: Overlay | None = None

    def of(self, table: Table[Any]) -> TableOverlay:
        if table.name not in self._tables:
            self._tables[table.name] = TableOverlay(table)
        return self._tables[table.name]

    def put(self, table: Table[Any], row_id: str, row: StoredRow | None) -> None:
        layer = self.of(table)
        self._undo.append((row_id in layer.rows, layer.rows.get(row_id)))
        self._puts.append(_Entry(table, row_id, row))
        layer.put(row_id, row)

    def accepted(self) -> "Overlay":
        """The lower layer alone. It is built only for a group whose hooks ask for it."""
        lower = self._accepted = self._accepted or Overlay()
        for put in self._puts[len(lower._puts) : len(self._puts) - len(self._undo)]:
            lower.put(*put)
        lower.accept()
        return lower

    def accept(self) -> None:
        self._undo.clear()

    def discard(self) -> None:
        while self._undo:
            (was_staged, before), (table, row_id, _) = self._undo.pop(), self._puts.pop()
            if was_staged:
                self.of(table).put(row_id, before)
            else:
                self.of(table).drop(row_id)
