"""The deadline of a body or a reply, which holds memory for as long as its client takes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from durable.limits import KIB
from durable.partition.memory.budget import LAPSE_MS
from durable.partition.memory.reservation import Reservation
from durable.protocol.errors import SyncError

T = TypeVar("T")

SLOWEST_BYTES_PER_SECOND = 2 * KIB


class Pace:
    """A transfer may fall `stall_ms` behind the slowest pace, and gains nothing by being ahead.

    While others wait for its memory, that pace is the one that moves all of it in `stall_ms`.
    """

    def __init__(self, reservation: Reservation, stall_ms: int) -> None:
        self._reservation = reservation
        self._timers = reservation.account.timers
        self._stall_ms = self._left_ms = stall_ms
        self._waiting: tuple[asyncio.Task[object], int] | None = None
        self._cancel_timer: Callable[[], None] | None = None
        self._is_late = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._cancel_timer and not isinstance(error, GeneratorExit):
            self._cancel_timer()

    async def wait(self, step: Awaitable[T]) -> T:
        """Only time spent here counts against the client. Raises SyncError at the deadline."""
        task, began = asyncio.current_task(), self._timers.now()
        assert task is not None
        self._waiting, self._reservation.expires_at = (task, began), began + self._left_ms + LAPSE_MS
        if self._cancel_timer is None:
            self._cancel_timer = self._timers.call_later(self._left_ms, self._check)
        try:
            return await step
        except asyncio.CancelledError:
            if not self._is_late or task.uncancel():
                raise
            raise SyncError("sync.rate_limited", "the body did not arrive in time", status=408) from None
        finally:
            self._waiting = None
            self._left_ms -= self._timers.now() - began

    def moved(self, size: int) -> None:
        pool, earned = self._reservation.pool, size * 1000 // SLOWEST_BYTES_PER_SECOND
        if pool is not None and pool.is_blocked:
            earned = min(earned, -(-size * self._stall_ms // self._reservation.size))
        self._left_ms = min(self._left_ms + earned, self._stall_ms)

    def _check(self) -> None:
        self._cancel_timer = None
        if self._waiting is not None:
            task, began = self._waiting
            if (left := began + self._left_ms - self._timers.now()) > 0:
                self._cancel_timer = self._timers.call_later(left, self._check)
            else:
                self._is_late = True
                task.cancel()
