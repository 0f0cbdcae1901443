"""The versions that rows will have if pending commits are applied."""

from collections.abc import Sequence
from typing import NamedTuple

from durable.app.mutations import Mutation, RowChange, changes_of


class Counted(NamedTuple):
    """The pending commits that a row's version counts."""

    commit_ids: list[str]
    """Oldest first. Later versions of the row share the list and add to it, so only the first `length` belong here."""
    length: int
    position: int
    """The last one's, in the outbox."""
    era: object
    """All of them are pending for as long as the outbox has this era."""


class Predicted(int):
    """Another client's write may give the row the same number, so it holds only along with its commits."""

    counted: Counted
    gaps: frozenset[str] = frozenset()
    """The columns that the row showed as null only because they were not known yet."""


def predictions_in(mutations: Sequence[Mutation]) -> dict[int, Predicted]:
    """By the index of the mutation."""
    return {
        index: change.if_version
        for index, change in enumerate(changes_of(mutations))
        if isinstance(change, RowChange) and isinstance(change.if_version, Predicted)
    }
