"""The declaration of how a table's concurrent edits merge."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from durable.protocol.rows import Value
from durable.schema.columns import SchemaError
from durable.schema.decimals import EXACT
from durable.schema.table import Table, listed

Resolver = Callable[[Any, Any, Any], object]
"""Takes a column's base, stored and pushed values."""


class MergeRules:
    """Making one raises SchemaError. Columns are known by their positions."""

    def __init__(
        self,
        table: Table[Any],
        counters: Iterable[str],
        together: Iterable[Iterable[str]],
        resolve: Mapping[str, Resolver],
        last_writer_wins: bool,
        restore_deleted: bool,
    ) -> None:
        self.table = table
        self.last_writer_wins = last_writer_wins
        self.restore_deleted = restore_deleted
        fixed = {table.key_position, *table.key_parts, *(scope.position for scope in table.scopes)}
        self.compared = set(range(len(table.columns))) - fixed - set(table.crdt_positions)
        """The columns that a device can change, apart from those that have a merger of their own."""
        self._named: set[int] = set()
        try:
            if not isinstance(last_writer_wins, bool) or not isinstance(restore_deleted, bool):
                raise SchemaError("last_writer_wins and restore_deleted are True or False; for one column, use resolve")
            self.counters = set(self._positions("counters", counters))
            groups = [self._positions("together", group) for group in together]
            self.groups = {at: group for group in groups for at in group}
            if not isinstance(resolve, Mapping) or not all(map(_takes_three, resolve.values())):
                raise SchemaError("resolve must map each column to a function of its base, stored and pushed values")
            self.resolvers = dict(zip(self._positions("resolve", resolve), resolve.values(), strict=True))
            for column in (table.columns[at] for at in self.counters):
                if column.type_name not in ("integer", "int64", "decimal"):
                    raise SchemaError(f"the counter {column.name!r} must be an int or a Decimal, so that it is exact")
        except SchemaError as error:
            raise SchemaError(f"merge of {table.name!r}: {error}") from None

    def counted(self, at: int, base: Value, stored: Value, pushed: Value) -> Value:
        """The stored value, changed by as much as the device has changed its own. Raises Misfit."""
        column = self.table.columns[at]
        total = EXACT.add(Decimal(str(stored)), EXACT.subtract(Decimal(str(pushed)), Decimal(str(base))))
        value: Value = column.stored(total if column.mapped == "decimal" else int(total))
        return value

    def _positions(self, argument: str, names: Iterable[str]) -> list[int]:
        if isinstance(names, str):
            example = [["start", "end"]] if argument == "together" else [names]
            raise SchemaError(f"{argument} takes a list such as {example}")
        found = []
        for name in listed(argument, names, str):
            if (at := self.table.positions.get(name)) is None:
                raise SchemaError(f"{argument} names the unknown column {name!r}")
            if at not in self.compared or self.table.columns[at].encrypted:
                raise SchemaError(f"{argument} cannot have {name!r}, which is a key, a scope, a CRDT or encrypted")
            if at in self._named:
                raise SchemaError(f"it names {name!r} twice")
            self._named.add(at)
            found.append(at)
        return found


def _takes_three(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None, None)
    except ValueError:
        return True  # Some built-in functions, such as max, do not say.
    except TypeError:
        return False
    return True
