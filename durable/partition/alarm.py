"""Several jobs on the object's one alarm."""

from collections.abc import Awaitable, Callable

import msgspec

from durable.log import log_error
from durable.partition.host import Host

RETRY_MS = 30_000
_DUE = "due"


class Alarm:
    """When each job is due is kept in the object's storage, so it outlives hibernation.

    With nothing due, no alarm is set and the partition sleeps for good.
    """

    def __init__(self, host: Host) -> None:
        self.jobs: dict[str, Callable[[], Awaitable[None]]] = {}
        self._host = host
        self._due: dict[str, int] = msgspec.json.decode(host.recall(_DUE) or b"{}")
        self._running: set[str] = set()

    def within(self, job: str, ms: int) -> None:
        """Have the job run in at most `ms`."""
        at = self._host.now() + ms
        if job not in self._due or at < self._due[job] or job in self._running:
            self._running.discard(job)
            self._due[job] = at
            self._arm()

    async def ring(self) -> None:
        now = self._host.now()
        for job in [job for job, at in self._due.items() if at <= now]:
            # It stays due while it runs, so that a crash does not lose it.
            self._running.add(job)
            try:
                if job in self.jobs:
                    await self.jobs[job]()
            except Exception as error:
                log_error("job.failed", error, partition=self._host.name, job=job)
                self.within(job, RETRY_MS)
            if job in self._running:
                self._running.remove(job)
                del self._due[job]
        self._arm()

    def _arm(self) -> None:
        self._host.remember(_DUE, msgspec.json.encode(self._due) if self._due else None)
        if self._due:
            self._host.set_alarm(min(self._due.values()))
