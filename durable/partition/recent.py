"""The newest commits, kept in memory so that most pulls need no D1 call."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from durable.storage.commits import Logged

RECENT_BYTES = 2 * 1024 * 1024
_CHANGE_OVERHEAD_BYTES = 500


def _weight(entry: Logged) -> int:
    return 2 * len(entry.body) + _CHANGE_OVERHEAD_BYTES * (1 + len(entry.frame.changes))


class RecentLog:
    """A gapless run of commits that ends at the head."""

    def __init__(self) -> None:
        self._entries: deque[Logged] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, entry: Logged) -> None:
        self._entries.append(entry)
        self._bytes += _weight(entry)
        while self._bytes > RECENT_BYTES:
            self._bytes -= _weight(self._entries.popleft())

    def last(self, count: int) -> Iterator[Logged]:
        return islice(self._entries, len(self._entries) - count, None)

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0
