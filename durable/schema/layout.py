"""A table's rows as each schema version has them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from durable.protocol.rows import RowCodec, Values
from durable.schema.columns import Column


class Layout:
    """The columns that one schema version knows, and how its rows map to the newest version's."""

    def __init__(self, columns: Sequence[Column], version: int) -> None:
        self.positions = [at for at, column in enumerate(columns) if column.since <= version]
        self._defaults = tuple(column.default for column in columns)
        self.codec = RowCodec([replace(columns[at], name=columns[at].name_at(version)) for at in self.positions])
        self.is_newest = len(self.positions) == len(columns)

    def narrow(self, values: Values) -> Values:
        return values if self.is_newest else tuple([values[at] for at in self.positions])

    def widen(self, values: Values, rest: Values | None = None) -> Values:
        """A row of the newest version. Columns that this version lacks come from `rest`, or have their defaults."""
        if self.is_newest:
            return values
        full = list(rest or self._defaults)
        for at, value in zip(self.positions, values, strict=True):
            full[at] = value
        return tuple(full)


def versions_of(columns: Iterable[Column]) -> set[int]:
    """Those that have changed what clients see."""
    return {version for column in columns for version in (column.since, *dict(column.renamed))}
