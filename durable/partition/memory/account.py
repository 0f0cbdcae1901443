"""One object's part in the budget: what it holds, and how its requests wait."""

import asyncio
from collections.abc import Callable
from itertools import islice, takewhile
from typing import NamedTuple, Protocol

from durable.events import emit
from durable.partition.memory.budget import Budget, Cache
from durable.partition.memory.pool import Claim
from durable.protocol.errors import SyncError

FIRST_OF_TENANT_WAITS = 5
"""Each tenant's first waiter waits so many times as long, which outlasts the slowest transfer that is in its way."""
POLL_MS = 4
"""An object looks this often for each tenant that is ahead of it in line."""
LONGEST_POLL_MS = 200
CHECK_MS = 1000
"""How often it looks for waiters whose time is up."""
_LATE_MS = 10_000


class Timers(Protocol):
    """The clock of the object or request that an account belongs to."""

    def now(self) -> int: ...

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]: ...


class Busy(SyncError):
    """The isolate has no memory for a request, which may be sent again."""

    def __init__(self) -> None:
        super().__init__("sync.rate_limited", "the server is short of memory; send the request again")


class _Waiter(NamedTuple):
    """A claim's task, and the times until which it waits behind its tenant's others and as their first."""

    done: asyncio.Future[bool]
    until: int
    latest: int


class Account:
    """Its futures and its timer belong to its own object, and no other touches them."""

    def __init__(self, budget: Budget, tenant: str, timers: Timers, wait_ms: int) -> None:
        self.budget = budget
        self.tenant = tenant
        self.timers = timers
        self.claims: dict[Claim, None] = {}
        self._wait_ms = wait_ms
        self._caches: list[Cache] = []
        self._waiters: dict[Claim, _Waiter] = {}
        self._cancel_timer: Callable[[], None] | None = None
        self._checked_at = 0
        self.is_closed = False

    @property
    def has_sockets(self) -> bool:
        return self.budget.large["sockets"].held_by(self.tenant) > 0

    def cache(self, drop: Callable[[], None]) -> Callable[[int], None]:
        """Returns what records the cache's size."""
        self._caches.append(cache := Cache(drop))
        return lambda size: self.budget.cache(cache, 0 if self.is_closed else size)

    def close(self) -> None:
        """Gives everything back, for an object that is gone. This may run in any other object."""
        self.is_closed = True
        for claim in self.claims:
            self.budget.leave(claim)
        while self.claims:
            claim, _ = self.claims.popitem()
            claim.lapse()
            self.budget.set(claim, 0)
        for cache in self._caches:
            self.budget.cache(cache, 0)

    async def wait(self, claim: Claim, size: int, waited_ms: int) -> None:
        """Until the claim has that size. Raises Busy."""
        now = self.timers.now()
        until, latest = now - waited_ms + self._wait_ms, now - waited_ms + FIRST_OF_TENANT_WAITS * self._wait_ms
        served = self.budget.join(claim, size, latest + _LATE_MS)
        if served and claim.queue is not None:
            waiter = self._waiters[claim] = _Waiter(asyncio.get_running_loop().create_future(), until, latest)
            try:
                self.wake()
                served = await waiter.done
            finally:
                del self._waiters[claim]
                self.budget.leave(claim)
                if not self._waiters and self._cancel_timer:
                    self._cancel_timer()
                    self._cancel_timer = None
        if not served or claim.size < size:
            emit("memory.refused", actor=claim.owner[1], kind=claim.kind, bytes=size, ms=self.timers.now() - now)
            raise Busy
        self.budget.set(claim, size)

    def wake(self) -> None:
        """Lets those of this object's waiters go on that have been served."""
        line = None
        for claim, waiter in self._waiters.items():
            line = line or claim.queue
            if claim.queue is None and not waiter.done.done():
                waiter.done.set_result(True)
        if line is not None and self._cancel_timer is None:
            ahead = takewhile(self.tenant.__ne__, islice(line.tenants_in_line(), LONGEST_POLL_MS // POLL_MS - 1))
            self._cancel_timer = self.timers.call_later(POLL_MS * (1 + len(list(ahead))), self._poll)

    def _poll(self) -> None:
        self._cancel_timer, now = None, self.timers.now()
        if not 0 <= now - self._checked_at < min(CHECK_MS, self._wait_ms):
            self._checked_at = now
            self.budget.reclaim(now)
            late = [(claim, each) for claim, each in self._waiters.items() if now >= each.until]
            is_first = self.budget.is_first_of_its_tenant
            for claim, waiter in [pair for pair in late if now >= pair[1].latest or not is_first(pair[0])]:
                if claim.queue is not None and not waiter.done.done():
                    waiter.done.set_result(False)
                    self.budget.leave(claim)
        self.wake()
