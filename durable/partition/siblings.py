"""Subscriptions of one client to the same table, whose sections must not undo each other.

A client applies a reply section by section, and a delete takes a row away whichever subscription brought it.
So a row that moves from one subscription's scopes to another's would be lost, were its delete to come last.
"""

from collections import Counter
from collections.abc import Iterable

from durable.partition.feed import Feed
from durable.protocol.scopes import matches
from durable.storage.commits import Logged

Moment = tuple[int, int]
"""A commit's sequence number, and a change's place in it."""


class Siblings:
    """Follows the sections of one reply or delta, in their order."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.tables = {name for name, count in Counter(feed.table.name for feed in feeds).items() if count > 1}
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

    def moves_out(self, feed: Feed, entry: Logged) -> bool:
        """Whether the commit takes a row out of the feed's scopes, and into others."""
        seen = dict(self._moments(feed, entry))
        frame = entry.frame
        return any(
            change.row is not None
            and frame.tables[change.table_index] == feed.table.name
            and change.row_id in seen
            and seen[change.row_id][1] < at
            for at, change in enumerate(frame.changes if seen else ())
        )

    def _moments(self, feed: Feed, entry: Logged) -> Iterable[tuple[str, Moment]]:
        """Each row's last change in the feed's share."""
        frame, name = entry.frame, feed.table.name
        if name not in self.tables:
            return ()
        return {
            change.row_id: (frame.commit_seq, at)
            for at, change in enumerate(frame.changes)
            if frame.tables[change.table_index] == name and matches(feed.sets, change.scopes)
        }.items()
