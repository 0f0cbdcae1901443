"""Subscriptions of one client to the same table, whose sections must not undo each other.

A client applies a reply section by section, and a delete takes a row away whichever subscription brought it.
So a row that moves from one subscription's scopes to another's would be lost, were its delete to come last.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.pull.feed import Feed
from durable.schema.table import Table
from durable.storage.commits import Logged

Moment = tuple[int, int]
"""A commit's sequence number, and a change's place in it."""


class MovedRows:
    """Follows the sections of one reply or delta, in their order."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        names = sorted([feed.table.name for feed in feeds])
        self.tables = {name for name, following in pairwise(names) if name == following}
        self._sent: dict[tuple[str, str], Moment] = {}

    def outdated(self, feed: Feed, entry: Logged) -> set[str]:
        """The rows of the feed's share that an earlier section has brought in a later state."""
        name = feed.table.name
        return {row_id for row_id, at in self._moments(feed, entry) if self._sent.get((name, row_id), at) > at}

    def note(self, feed: Feed, entry: Logged) -> None:
        """The feed's share of the commit goes into the reply."""
        for row_id, at in self._moments(feed, entry):
            key = feed.table.name, row_id
            self._sent[key] = max(at, self._sent.get(key, at))

    def _moments(self, feed: Feed, entry: Logged) -> Iterable[tuple[str, Moment]]:
        """Each row's last change in the feed's share."""
        frame, name = entry.frame, feed.table.name
        if name not in self.tables:
            return ()
        return {
            change.row_id: (frame.commit_seq, at)
            for at, change in enumerate(frame.changes)
            if frame.tables[change.table_index] == name and feed.shows(change.scopes)
        }.items()


class Deletion(NamedTuple):
    """A row that a commit takes out of one subscription."""

    feed: Feed
    row_id: str
    seq: int


def late_deletions(feed: Feed, entries: Iterable[Logged], positions: dict[Feed, int]) -> list[Deletion]:
    """The feed's deletes that another feed of its table, going by its position in the log, is already past."""
    furthest = max(
        (at for other, at in positions.items() if other.table is feed.table and other is not feed), default=0
    )
    return [
        Deletion(feed, change.row_id, entry.frame.commit_seq)
        for entry in entries
        if entry.frame.commit_seq <= furthest
        for change in entry.frame.changes
        if change.row is None and entry.frame.tables[change.table_index] == feed.table.name
        if feed.shows(change.scopes)
    ]


async def feeds_losing_rows(
    reader: PinnedReader, deletions: Sequence[Deletion], positions: dict[Feed, int]
) -> set[Feed]:
    """The feeds in whose scopes one of those rows now lives. They would not bring it again."""
    named: dict[Table[Any], dict[str, None]] = {}
    for deletion in deletions:
        named.setdefault(deletion.feed.table, {})[deletion.row_id] = None
    living = {}
    for table, row_ids in named.items():
        sql = reader.tables[table.name]
        for row in await reader.rows(sql, sql.by_id(row_ids, 0)):  # That leaves every long value out.
            living[table, row.row_id] = table.scopes_of(row.values)
    return {
        other
        for feed, row_id, seq in deletions
        if (scopes := living.get((feed.table, row_id))) and not feed.shows(scopes)
        for other, at in positions.items()
        if other.table is feed.table and at >= seq and other.shows(scopes)
    }
