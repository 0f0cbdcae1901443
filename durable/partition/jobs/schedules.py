"""Running the app's scheduled jobs from the alarm. When each is next due is kept in the object's storage."""

from collections.abc import Awaitable, Callable

import msgspec

from durable.app import App, hooks_of
from durable.app.schedules import Schedule
from durable.events import Span, log_error, note
from durable.partition.base.alarm import FIRST_RETRY_MS, LONGEST_RETRY_MS, Alarm, Job
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.server_writes import Writer
from durable.partition.jobs.tick import Overtaken, Run, Step
from durable.protocol.errors import SyncError

STEPS_PER_ALARM, MS_PER_ALARM = 200, 2000
_KEY = "schedules"


class _Due(msgspec.Struct):
    """One job in this partition."""

    expression: str
    tick: int
    """The first that has not run."""
    last: Run | None = None
    """As far as the object knows. Each step checks it against D1."""
    failures: int = 0
    retry_at: int = 0


class Schedules:
    """`exists` asks D1 without creating the partition."""

    def __init__(
        self, app: App, host: Host, ledger: Ledger, alarm: Alarm, writer: Writer, exists: Callable[[], Awaitable[bool]]
    ) -> None:
        self._app = app
        self._declared = hooks_of(app).schedules
        self._host = host
        self._ledger = ledger
        self._alarm = alarm
        self._writer = writer
        self._exists = exists
        self._due: dict[str, _Due] | None = None

    def start(self) -> None:
        """For a partition that exists. It does nothing the second time."""
        if self._declared and self._due is None:
            self._save(self._load(self._host.now()))

    async def wake(self, since: int) -> None:
        """For one that may sleep, or be gone. A job that is new here starts with its first tick after `since`."""
        if self._ledger.epoch or await self._exists():
            self._save(self._load(min(since, self._host.now())))

    def listing(self) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "expression": due.expression,
                "last_at": due.last and due.last.ran_at,
                "outcome": due.last and due.last.outcome,
                "next_at": self._next_at(name, due),
                "failures": due.failures,
            }
            for name, due in self._known(self._host.now()).items()
        ]

    async def step(self) -> None:
        if not self._declared or not (self._ledger.epoch or await self._exists()):
            self._due = None
            return self._host.store(_KEY, None)
        jobs = self._load(self._host.now())
        try:
            for name, due in jobs.items():
                end = self._host.now() + MS_PER_ALARM
                for _ in range(STEPS_PER_ALARM):
                    if not self._next_at(name, due) <= self._host.now() < end:
                        break
                    with Span("job", job="schedule", schedule=name):
                        await self._step(self._declared[name], due)
        finally:
            self._save(jobs)
        return None

    async def _step(self, schedule: Schedule, due: _Due) -> None:
        now = self._host.now()
        # Missed ticks collapse into the latest.
        tick = schedule.last_tick(now - self._delay(schedule.name))
        try:
            step = Step(self._app, self._host, self._writer, schedule, due.last, tick)
            due.last = await step.run((await self._ledger.known()).epoch)
            due.failures = 0
            note(outcome=due.last.outcome)
        except Overtaken as overtaken:
            due.last, due.failures = overtaken.last, 0
        except Exception as error:
            if isinstance(error, SyncError):
                note(outcome=error.code)  # Its cause has been logged.
            else:
                log_error("schedule.postponed", error, partition=self._host.name, schedule=schedule.name)
            wait = min(FIRST_RETRY_MS << min(due.failures, 20), LONGEST_RETRY_MS)
            due.failures, due.retry_at = (
                due.failures + 1,
                min(now + wait, schedule.tick_after(now) + self._delay(schedule.name)),
            )
        if due.last and due.last.tick >= due.tick:
            due.tick = schedule.tick_after(due.last.tick)

    def _next_at(self, name: str, due: _Due) -> int:
        at = due.last.ran_at if due.last and due.last.has_more else due.tick + self._delay(name)
        return max(at, due.retry_at)

    def _delay(self, name: str) -> int:
        return self._declared[name].delay(self._host.name or "")

    def _load(self, since: int) -> dict[str, _Due]:
        self._due = self._known(since)
        return self._due

    def _known(self, since: int) -> dict[str, _Due]:
        if self._due is not None:
            return self._due
        stored, jobs = msgspec.json.decode(self._host.load(_KEY) or b"{}", type=dict[str, _Due]), {}
        for name, schedule in self._declared.items():
            due = stored.get(name)
            is_same = due is not None and due.expression == schedule.expression
            jobs[name] = (
                due
                if due and is_same
                else _Due(schedule.expression, schedule.tick_after(since), due.last if due else None)
            )
        return jobs

    def _save(self, jobs: dict[str, _Due]) -> None:
        if (encoded := msgspec.json.encode(jobs)) != self._host.load(_KEY):
            self._host.store(_KEY, encoded)
        if jobs:
            soonest = min(self._next_at(name, due) for name, due in jobs.items())
            self._alarm.within(Job.SCHEDULES, max(soonest - self._host.now(), 0))
