"""One step of a scheduled job, as a commit. Its batch also moves the job's record in D1 on, so it lands once."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from durable.app import App
from durable.app.mutations import Change, changes_of
from durable.app.rejection import Reject
from durable.app.schedules import More, Schedule, Tick, parts_of
from durable.app.writes import Rejected, Write
from durable.events import log_error
from durable.identity import Identity
from durable.limits import KIB
from durable.partition.base.hook_runner import HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.commit.queued import Push
from durable.partition.commit.server_writes import Writer, compact
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import all_rights
from durable.protocol.errors import SyncError
from durable.protocol.verdict import Verdict
from durable.storage import results
from durable.storage.results import Replacement

ACTOR = "cron"
MAX_STEPS = 10_000
STUCK_MS = 3_600_000
"""A tick that has made no step for so long gives way to a newer one."""
_CLIENT_ID = compact("remote-command", ACTOR, "", "schedule")


class Run(msgspec.Struct, frozen=True):
    """A job's last step that was stored."""

    tick: int
    step: int
    ran_at: int
    outcome: str
    """"applied", "unchanged", or the code of its rejection."""
    has_more: bool = False
    after: Any = None


class Overtaken(SyncError):
    """D1 has another last step than the object took it to have. Nothing was run."""

    def __init__(self, last: Run | None) -> None:
        super().__init__("sync.invalid_request", "the job's record has moved on")
        self.last = last


class Step:
    """The one after `last`, if that has more to do, and else the first for `tick`."""

    def __init__(self, app: App, host: Host, writer: Writer, schedule: Schedule, last: Run | None, tick: int) -> None:
        self._app = app
        self._host = host
        self._writer = writer
        self._schedule = schedule
        self._last = last
        self._key = _CLIENT_ID, schedule.name
        self._identity = Identity(ACTOR, host.name or "")
        self._rights = all_rights(app.schema.variables)
        is_stuck = last is not None and tick > last.tick and host.now() - last.ran_at > STUCK_MS
        going_on = last if last and last.has_more and not is_stuck else None
        self._tick, self._number = (going_on.tick, going_on.step + 1) if going_on else (tick, 0)
        self._after = going_on.after if going_on else None
        self._more: More | None = None
        self._checked: tuple[StagedState, Verdict | None] | None = None
        self._run: Run | None = None

    async def run(self, epoch: str) -> Run:
        """Raises Overtaken, another SyncError for a bug of the job's, or a passing fault."""
        version = self._app.schema.version
        push = Push(self._identity, _CLIENT_ID, epoch, version, self._rights, self._plan, supersede=self._supersede)
        try:
            await self._writer.run(push, self._commit_id)
        finally:
            self._checked = None
        assert self._run is not None
        return self._run

    @property
    def _commit_id(self) -> str:
        return compact(self._schedule.name, str(self._tick), str(self._number))

    async def _stored(self, state: StagedState) -> Verdict | None:
        if self._checked is None or self._checked[0] is not state:
            (records,) = await state.cache.reader.read(results.read([self._key], KIB))
            verdict = results.parse(records[0])[1] if records else None
            last = msgspec.json.decode(verdict.details, type=Run) if verdict and verdict.details else None
            if last != self._last:
                raise Overtaken(last)
            self._checked = state, verdict
        return self._checked[1]

    async def _plan(self, state: StagedState) -> list[Write]:
        await self._stored(state)
        self._more, limits = None, self._app.limits
        if self._number >= MAX_STEPS:
            raise Rejected(Verdict(None, 1, 0, "schedule.too_many_steps", f"a tick has at most {MAX_STEPS} steps"))
        with HookRunner(self._host, limits.hook_ms) as runner:
            view = Tick(self._identity, state, runner, limits, self._rights, self._commit_id)
            view.time, view.after = datetime.fromtimestamp(self._tick / 1000, UTC), msgspec.to_builtins(self._after)
            try:
                changes = await runner.call(self._changes, await runner.call(self._schedule.run, view))
            except Reject as reject:
                raise Rejected(Verdict(None, 1, 0, reject.code, reject.message, reject.details)) from None
            except HookFailed as error:
                log_error(
                    "schedule.failed", error.__cause__ or error, partition=self._host.name, schedule=self._schedule.name
                )
                raise SyncError("operation.execution_failed", "the job failed") from None
            return await self._writer.expand(view, state, changes)

    def _changes(self, returned: Any) -> list[Change]:
        self._more = returned if isinstance(returned, More) else None
        return changes_of(parts_of(self._more)[0] if self._more else returned or ())

    async def _supersede(self, state: StagedState, verdict: Verdict) -> Replacement:
        more = self._more if verdict.seq is not None else None
        outcome = verdict.code or ("applied" if verdict.seq else "unchanged")
        run = Run(self._tick, self._number, self._host.now(), outcome, more is not None, more and parts_of(more)[1])
        details = msgspec.json.encode(run).decode()
        self._run = msgspec.json.decode(details, type=Run)
        return Replacement(self._key, await self._stored(state), Verdict(0, 0, details=details))
