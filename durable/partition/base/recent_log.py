"""A partition's newest commits, in memory."""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from durable.limits import MIB
from durable.partition.memory.account import Account
from durable.storage.commits import Logged, ScopeKey

RECENT_BYTES = 2 * MIB
_seq_of = attrgetter("frame.commit_seq")


class RecentLog:
    """A gapless run of commits that ends at a partition's head. It spares most pulls a D1 call.

    Any reservation may empty it, so none may come between a look at its length and a read.
    """

    def __init__(self, account: Account) -> None:
        self._entries: deque[Logged] = deque()
        self._by_scope: dict[ScopeKey, list[Logged]] = {}
        self._bytes = 0
        self._record_size = account.cache(self.clear)

    def __len__(self) -> int:
        return len(self._entries)

    def extend(self, entries: Iterable[Logged]) -> None:
        for entry in entries:
            self._entries.append(entry)
            self._bytes += entry.memory_bytes
            for key in entry.scope_keys():
                self._by_scope.setdefault(key, []).append(entry)
        while self._bytes > RECENT_BYTES:
            self._bytes -= (oldest := self._entries.popleft()).memory_bytes
            for key in oldest.scope_keys():
                del self._by_scope[key][0]
                if not self._by_scope[key]:
                    del self._by_scope[key]
        self._record_size(self._bytes)

    def last(self, count: int) -> Iterator[Logged]:
        if count > len(self._entries):
            raise LookupError("the commits are no longer in memory")
        return reversed(list(islice(reversed(self._entries), count)))

    def touching(self, keys: Collection[ScopeKey], count: int) -> list[tuple[ScopeKey, Logged]]:
        """Of the last so many commits, each that touches one of the keys, with that key. They come in no order."""
        if len(keys) > count:
            return [(key, entry) for entry in self.last(count) for key in entry.scope_keys() if key in keys]
        first, found = self._entries[-count].frame.commit_seq if count else 0, []
        for key in keys:
            entries = self._by_scope.get(key, [])
            found += [(key, entry) for entry in entries[bisect_left(entries, first, key=_seq_of) :]]
        return found

    def clear(self) -> None:
        self._entries.clear()
        self._by_scope.clear()
        self._bytes = 0
        self._record_size(0)
