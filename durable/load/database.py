"""Reading a plain database's tables into a spool."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from durable.app import App
from durable.load.rows import BadRow, RowMaker
from durable.load.spool import Spool
from durable.migrate.adopt import source_table
from durable.migrate.adopt.proposal import ROW_NUMBER
from durable.migrate.adopt.source_table import Source, Unfit
from durable.migrate.inventory import DatabaseObject
from durable.project.errors import ProjectError
from durable.protocol.rows import Value
from durable.schema.table import Table


class Partitions(NamedTuple):
    """Where rows go: to the one of this name, or else to the one that a column names."""

    name: str | None
    column: str | None


class TableCopy:
    """One plain table and its synced one. Making it raises ProjectError if the two do not match."""

    def __init__(self, app: App, found: DatabaseObject, table: Table[Any], to: Partitions) -> None:
        self.table = table
        self._found = found
        self._to = to
        self._types = {column.name: column.type for column in found.columns}
        self._columns = {table.positions[name]: name for name in self._types if name in table.positions}
        if table.primary_key == ROW_NUMBER and ROW_NUMBER not in self._types and not table.key_parts:
            self._columns[table.key_position] = "_rowid_"
        self.left_out = [name for name in self._types if name not in table.positions and name != to.column]
        self._maker = RowMaker(app, table, self._columns)
        needed = [*self._maker.lacking, *[table.primary_key] * self._maker.derives_ids]
        needed += [to.column] if to.column and to.column not in self._types else []
        if needed:
            raise ProjectError(f"{found.name} has no column {needed[0]!r}")

    def read(
        self, source: Source, spool: Spool, refuse: Callable[[str, BadRow], None], advance: Callable[[int], None]
    ) -> None:
        names = [*self._columns.values(), *filter(None, [self._to.column])]
        for page in source_table.pages(*source, self._found, names, None):
            for row in page.rows:
                label = f"{self._found.name} {source_table.describe(self._found, row)}"
                try:
                    given = self._values(row)
                    partition = self._to.name or source_table.partition_of(row, self._to.column or "")
                    spool.add(partition, self.table, label, self._maker.make(given), given)
                except (BadRow, Unfit) as error:
                    refuse(label, error if isinstance(error, BadRow) else BadRow(str(error)))
            advance(len(page.rows))

    def _values(self, row: Mapping[str, Any]) -> dict[int, Value]:
        values = {}
        for at, name in self._columns.items():
            try:
                cell = row[name]
                values[at] = (
                    None
                    if cell is None
                    else source_table.value_of(self.table.columns[at], cell, self._types.get(name, ""))
                )
            except Unfit as error:
                raise BadRow(str(error), name) from None
        return values
