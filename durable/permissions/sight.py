"""Which of a table's rows and columns an actor reads, told by a row's scope values alone."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from durable.protocol.scopes import ANY, ScopeSets

Scopes = Mapping[str, str]
"""A row's value for each variable."""


def any_listed(listed: Mapping[str, Collection[str]], scopes: Scopes) -> bool:
    return any(ANY in values or scopes.get(variable) in values for variable, values in listed.items())


class Sight(NamedTuple):
    """Make one with `sight_of`. None of its sets has a wildcard."""

    every: ScopeSets
    """A row must have a listed value for each of these variables."""
    some: ScopeSets | None = None
    """And for one of these, unless it is None."""
    columns: Mapping[int, ScopeSets] = {}
    """The same for a column to show, by its position. The others show in every row."""

    def shows(self, scopes: Scopes) -> bool:
        for variable, values in self.every.items():
            if scopes.get(variable) not in values:
                return False
        return self.some is None or any_listed(self.some, scopes)

    def hidden(self, scopes: Scopes) -> list[int]:
        return [at for at, listed in self.columns.items() if not any_listed(listed, scopes)]


def sight_of(every: ScopeSets, readers: ScopeSets, columns: Mapping[int, ScopeSets], variable: str) -> Sight:
    """In its plainest form, so that roles that are shown the same share bytes. `variable` is any of the table's."""
    some = _within(every, readers)
    if some is not None and len(some) < 2:
        every, some = {**every, **(some or dict.fromkeys([*every, variable], frozenset()))}, None
    shown = {at: _within(every, listed) for at, listed in columns.items()}
    return Sight(every, some, {at: listed for at, listed in shown.items() if listed is not None})


def _within(every: ScopeSets, listed: ScopeSets) -> ScopeSets | None:
    """The listed values that a row can have. None if it must have one."""
    if not all(every.values()):
        return None
    found = {}
    for variable, values in listed.items():
        if ANY in values or (variable in every and every[variable] <= values):
            return None
        if possible := values & every[variable] if variable in every else values:
            found[variable] = possible
    return found
