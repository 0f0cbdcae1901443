"""Several jobs on the object's one alarm."""

from collections.abc import Awaitable, Callable
from enum import StrEnum

import msgspec

from durable.events import Span, log_error
from durable.partition.base.host import Host

FIRST_RETRY_MS = 1000
LONGEST_RETRY_MS = 3_600_000
LOST_MS = 60_000
"""A job this late has lost its alarm: the platform gives up on one after a few failures."""
_DUE = "due"


class Job(StrEnum):
    """What the alarm can run. `Parts.run_job` says how. The values are stored, so none may change."""

    ACTIVITY = "activity"
    BLOBS = "blobs"
    CURSORS = "cursors"
    EXPIRY = "expiry"
    HEARTBEAT = "heartbeat"
    IMPORT = "import"
    MOVE = "move"
    PRUNE = "prune"
    REACTIONS = "reactions"
    RECOUNT = "recount"
    RECOVER = "recover"
    SCHEDULES = "schedules"
    SEARCH = "search"
    SEGMENTS = "segments"
    WATCHES = "watches"


_OF_MEMORY = (Job.ACTIVITY, Job.CURSORS)
"""They only save what is in memory, so that they are due need not outlast it."""


class Alarm:
    """When each job is due is kept in the object's storage, so it outlives hibernation.

    With nothing due, no alarm is set and the partition sleeps for good.
    """

    def __init__(self, host: Host, run: Callable[[Job], Awaitable[object]]) -> None:
        self._run = run
        self._host = host
        self._due = msgspec.json.decode(host.load(_DUE) or b"{}", type=dict[str, tuple[int, int]])
        """Each job's time, and how often it has failed in a row."""
        self._stored = dict(self._due)
        self._running: set[str] = set()

    @property
    def is_ringing(self) -> bool:
        return bool(self._running)

    def within(self, job: Job, ms: int) -> None:
        """Have the job run in at most `ms`."""
        self._schedule(job.value, ms, 0)

    def _schedule(self, job: str, ms: int, failures: int) -> None:
        at = self._host.now() + ms
        if job not in self._due or at < self._due[job][0] or job in self._running:
            self._running.discard(job)
            self._due[job] = at, failures
            self._arm()
        elif self._due[job][0] < self._host.now() - LOST_MS and not self._running:
            self._arm()

    async def ring(self) -> None:
        now = self._host.now()
        for job, (at, failures) in sorted(self._due.items(), key=lambda pair: pair[1]):
            if at > now:
                break
            # Its retry is stored first, so that a crash neither loses it nor lets it starve the others.
            wait, attempts = min(FIRST_RETRY_MS << failures, LONGEST_RETRY_MS), min(failures + 1, 20)
            self._due[job] = now + wait, attempts
            self._save()
            self._running.add(job)
            try:
                with Span("job", job=job):
                    if job in set(Job):  # A later version of the kit may have left another.
                        await self._run(Job(job))
            except Exception as error:
                log_error("job.failed", error, partition=self._host.name, job=job)
                self._schedule(job, wait, attempts)
            if job in self._running:
                self._running.remove(job)
                del self._due[job]
        self._arm()

    def _arm(self) -> None:
        self._save()
        if self._due:
            self._host.set_alarm(min(self._due.values())[0])

    def _save(self) -> None:
        if (lasting := {job: due for job, due in self._due.items() if job not in _OF_MEMORY}) != self._stored:
            self._host.store(_DUE, msgspec.json.encode(lasting) if lasting else None)
            self._stored = lasting
