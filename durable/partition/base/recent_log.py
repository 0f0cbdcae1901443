"""A partition's newest commits, in memory."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from durable.limits import MIB
from durable.partition.memory.account import Account
from durable.storage.commits import Logged

RECENT_BYTES = 2 * MIB


class RecentLog:
    """A gapless run of commits that ends at a partition's head. It spares most pulls a D1 call.

    Any reservation may empty it, so none may come between a look at its length and `last`.
    """

    def __init__(self, account: Account) -> None:
        self._entries: deque[Logged] = deque()
        self._bytes = 0
        self._record_size = account.cache(self.clear)

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, entry: Logged) -> None:
        self._entries.append(entry)
        self._bytes += entry.memory_bytes
        while self._bytes > RECENT_BYTES:
            self._bytes -= self._entries.popleft().memory_bytes
        self._record_size(self._bytes)

    def last(self, count: int) -> Iterator[Logged]:
        if count > len(self._entries):
            raise LookupError("the commits are no longer in memory")
        return reversed(list(islice(reversed(self._entries), count)))

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0
        self._record_size(0)
