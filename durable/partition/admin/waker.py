"""Telling every partition of the app's schedules, since one that sleeps would never learn of a new one.

One more object does that, from its alarm: when the schedules have changed, and then daily, which also sets an alarm
again that the platform has given up on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from durable.events import log_error
from durable.limits import MAX_PARTITION_BYTES
from durable.partition.base.host import Host
from durable.settings import DAY_MS

WAKER = "schedules".ljust(MAX_PARTITION_BYTES + 1, ".")
"""Its name is too long to be a partition's."""
PARTITIONS_PER_STEP = 100
AT_ONCE = 10
FIRST_RETRY_MS = 10_000
_KEY = "pass"


class _Pass(msgspec.Struct):
    """How far it has got."""

    digest: str
    since: int
    binding: str
    after: str = ""
    has_failed: bool = False
    retries: int = 0


class Waker:
    """`digest` is of this code's schedules, or empty. `wake` takes the objects' binding, a partition and a time."""

    def __init__(
        self,
        host: Host,
        digest: str,
        names: Callable[[str, int], Awaitable[Sequence[str]]],
        wake: Callable[[str, str, int], Awaitable[None]],
    ) -> None:
        self._host = host
        self._digest = digest
        self._names = names
        self._wake = wake

    def announce(self, digest: str, binding: str) -> bool:
        """False while this object has other code than the Worker that calls."""
        if digest == self._digest and ((state := self._load()) is None or state.digest != digest):
            self._save(_Pass(digest, self._host.now(), binding), 0)
        return digest == self._digest

    async def step(self) -> None:
        state = self._load()
        if state is None or not self._digest:
            return self._host.store(_KEY, None)
        if state.digest != self._digest:
            state = _Pass(self._digest, self._host.now(), state.binding)
        wait = min(FIRST_RETRY_MS << min(state.retries, 20), DAY_MS)
        self._save(msgspec.structs.replace(state, retries=state.retries + 1), wait)  # In case this step fails.
        try:
            names = await self._names(state.after, PARTITIONS_PER_STEP)
        except Exception as error:
            return log_error("schedule.not_announced", error)
        for start in range(0, len(names), AT_ONCE):
            woken = await asyncio.gather(*(self._woke(state, name) for name in names[start : start + AT_ONCE]))
            state.has_failed |= not all(woken)
        if len(names) == PARTITIONS_PER_STEP:
            return self._save(msgspec.structs.replace(state, after=names[-1]), 0)
        if state.has_failed:
            return self._save(_Pass(state.digest, state.since, state.binding, retries=state.retries + 1), wait)
        return self._save(_Pass(state.digest, self._host.now() + DAY_MS, state.binding), DAY_MS)

    async def _woke(self, state: _Pass, name: str) -> bool:
        try:
            await self._wake(state.binding, name, state.since)
        except Exception as error:
            log_error("schedule.not_announced", error, partition=name)
            return False
        return True

    def _load(self) -> _Pass | None:
        return msgspec.json.decode(self._host.load(_KEY) or b"null", type=_Pass | None)

    def _save(self, state: _Pass, wait_ms: int) -> None:
        self._host.store(_KEY, msgspec.json.encode(state))
        self._host.set_alarm(self._host.now() + wait_ms)
