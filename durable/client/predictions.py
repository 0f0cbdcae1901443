"""The versions that rows will have if pending commits are applied."""

from collections.abc import Sequence

from durable.app.mutations import Mutation, RowChange, changes_of


class Predicted(int):
    """Another client's write may give the row the same number, so it holds only along with its commits."""

    commit_ids: tuple[str, ...] = ()
    gaps: frozenset[str] = frozenset()
    """The columns that the row showed as null only because they were not known yet."""


def predictions_in(mutations: Sequence[Mutation]) -> dict[int, Predicted]:
    """By the index of the mutation."""
    return {
        index: change.if_version
        for index, change in enumerate(changes_of(mutations))
        if isinstance(change, RowChange) and isinstance(change.if_version, Predicted)
    }
