"""Guessing a group's next reads from one of them, so that they share a D1 call.

A validator looks rows up by values of the row that it checks, and will do the same for the next such row.
A guess only fills the group's cache. A wrong one costs a few rows read, and never changes an answer.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from durable.limits import MAX_KEY_BYTES
from durable.protocol.rows import Value, Values
from durable.schema.table import Table
from durable.storage.lookups import Lookup

MAX_ROWS_SEARCHED = 1000

Rows = list[tuple[Table[Any], Values]]


class ReadAhead:
    """Gives the reads that the group's other commits are likely to make."""

    def __init__(self, proposed: Mapping[Hashable, Rows]) -> None:
        """Takes the rows that each commit of the group proposes."""
        self._upcoming = dict(proposed)
        self._current: Rows = []

    def reach(self, commit: Hashable) -> None:
        """Its turn has come, so nothing more is guessed from what it proposed."""
        del self._upcoming[commit]

    @contextmanager
    def validating(self, written: Rows) -> Iterator[None]:
        """Guesses are made only in here, from the rows that the commit has written."""
        self._current = written
        try:
            yield
        finally:
            self._current = []

    def alike(self, lookup: Lookup) -> Iterator[Lookup]:
        """The same lookup for each other row of the table whose row best explains its values."""
        if any(len(choice) != 1 for choice in lookup.choices) or not self._current:
            return
        wanted = [next(iter(choice)) for choice in lookup.choices]
        source, found = max(
            ((table, _sources(lookup, wanted, table, values)) for table, values in self._current),
            key=lambda pair: len(pair[1]),
        )
        rows = islice(chain(self._current, *self._upcoming.values()), MAX_ROWS_SEARCHED if found else 0)
        for values in (values for table, values in rows if table is source):
            guess = [values[found[at]] if at in found else value for at, value in enumerate(wanted)]
            if all(not isinstance(value, str | bytes) or len(value) <= MAX_KEY_BYTES for value in guess):
                yield lookup._replace(choices=tuple(frozenset([value]) for value in guess))


def _sources(lookup: Lookup, wanted: list[Value], table: Table[Any], values: Values) -> dict[int, int]:
    """For each value of the lookup, a column of the row that has it: the one of the same name, if that does."""
    found = {}
    for at, (position, value) in enumerate(zip(lookup.positions, wanted, strict=True)):
        column = lookup.table.columns[position]
        if value is not None and value in values:
            for source in (table.positions.get(column.name), *range(len(values))):
                if source is not None and values[source] == value and table.columns[source].type == column.type:
                    found[at] = source
                    break
    return found
