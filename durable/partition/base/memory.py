"""The memory that the partitions of one isolate share.

They may share only finished values, never a lock or a future. So nobody waits here: a cache is
emptied, or a request is told to come back.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from types import TracebackType
from typing import Self

from durable.protocol.errors import SyncError
from durable.storage.commits import Logged

SHARED_BODY_BYTES = 20 * 1024 * 1024
"""What large requests may hold together."""
SMALL_BODY_BYTES = 8 * 1024
"""A request this small is always let in. `Limits.open_rounds` bounds how many."""
MEDIUM_BODY_BYTES = 1024 * 1024
MEDIUM_RESERVE_BYTES = 4 * 1024 * 1024
"""Extra room that only requests of medium size may use, so that slow large uploads do not shut them out."""
RESERVATION_MS = 120_000
"""A reservation lapses after this, since an object that is reset never gets to release its own."""

RECENT_BYTES = 2 * 1024 * 1024
SHARED_RECENT_BYTES = 6 * 1024 * 1024
_CHANGE_OVERHEAD_BYTES = 500


class Isolate:
    """What all the partitions of one isolate hold."""

    def __init__(self) -> None:
        self.reservations: dict[MemoryReservation, int] = {}
        """Each with the time at which it last grew."""
        self.logs: dict[RecentLog, None] = {}
        """Those that hold anything, the least recently written first."""
        self.recent_bytes = 0


class MemoryReservation:
    """One request body's share of the memory."""

    def __init__(self, isolate: Isolate, now: Callable[[], int]) -> None:
        self._reservations = isolate.reservations
        self._now = now
        self._size = 0

    def grow_to(self, size: int) -> None:
        if size <= SMALL_BODY_BYTES:
            return
        now = self._now()
        for lapsed in [each for each, since in self._reservations.items() if now - since > RESERVATION_MS]:
            del self._reservations[lapsed]
        others = sum(each._size for each in self._reservations if each is not self)
        if others and others + size > SHARED_BODY_BYTES + (MEDIUM_RESERVE_BYTES if size <= MEDIUM_BODY_BYTES else 0):
            raise SyncError("sync.rate_limited", "the server is busy with other large requests")
        self._size, self._reservations[self] = size, now

    def release(self) -> None:
        self._reservations.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.release()


class RecentLog:
    """A gapless run of commits that ends at a partition's head. It spares most pulls a D1 call."""

    def __init__(self, isolate: Isolate) -> None:
        self._isolate = isolate
        self._entries: deque[Logged] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, entry: Logged) -> None:
        logs = self._isolate.logs
        logs[self] = logs.pop(self, None)
        self._entries.append(entry)
        self._count(_weight(entry))
        while self._bytes > RECENT_BYTES:
            self._count(-_weight(self._entries.popleft()))
        while self._isolate.recent_bytes > SHARED_RECENT_BYTES:
            next(iter(logs)).clear()

    def last(self, count: int) -> Iterator[Logged]:
        return reversed(list(islice(reversed(self._entries), count)))

    def clear(self) -> None:
        self._entries.clear()
        self._count(-self._bytes)
        self._isolate.logs.pop(self, None)

    def _count(self, change: int) -> None:
        self._bytes += change
        self._isolate.recent_bytes += change


def _weight(entry: Logged) -> int:
    return 2 * len(entry.body) + _CHANGE_OVERHEAD_BYTES * (1 + len(entry.frame.changes))
