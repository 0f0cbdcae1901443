"""Where two spellings of a value count as one."""

from typing import Any

from durable.protocol.rows import Values
from durable.schema.columns import Column
from durable.schema.decimals import shortest
from durable.schema.table import Table


def comparable(table: Table[Any], values: Values) -> Values:
    """The row as indexes see it, where 1.5 and 1.50 are the same."""
    if not table.decimal_positions:
        return values
    exact = table.decimal_positions
    return tuple([shortest(each) if at in exact and isinstance(each, str) else each for at, each in enumerate(values)])


def with_kept_documents(table: Table[Any], old: Values, new: Values) -> Values:
    """A document that Python code has only read and written back keeps its bytes, with any unknown members."""
    kept = list(new)
    for at in table.mapped_positions:
        column = table.columns[at]
        if column.mapped == "document" and old[at] != new[at] == column.to_wire(column.to_python(old[at])):
            kept[at] = old[at]
    return tuple(kept)


def is_same(column: Column, old: object, new: object) -> bool:
    """Whether a write of `new` over `old` leaves the value as it is."""
    if old == new or not (isinstance(old, str) and isinstance(new, str)):
        return old == new
    if column.mapped == "decimal":
        return shortest(old) == shortest(new)
    return column.mapped == "document" and new == column.to_wire(column.to_python(old))
