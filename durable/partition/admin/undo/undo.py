"""Previewing an undo, and running it in steps that the caller repeats.

Each step is one commit, under a key made of the undo's id and the step's number, whose stored result says where the
next one starts. So a step takes effect once, whichever instance runs it and however often it is asked for.
"""

import asyncio
from functools import partial
from typing import Any

import msgspec

from durable.app import App
from durable.app.writes import Write
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.undo import preview
from durable.partition.admin.undo.constraints import Constraints
from durable.partition.admin.undo.draft import Draft, Kept
from durable.partition.admin.undo.selection import Asked, Selection, select, too_far_back
from durable.partition.admin.undo.steps import Position, next_reversals
from durable.partition.admin.undo.survey import Survey
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.queued import Push
from durable.partition.commit.server_writes import Writer, compact
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import all_rights
from durable.settings import DAY_MS
from durable.storage.bucket import Bucket
from durable.storage.head import Head

ACTOR = "durable:undo"
PAGES_PER_CALL = 20
PREVIEWED_STEPS = 3
REFUSALS_PER_STEP = 20
RESUMABLE_MS = DAY_MS
"""For so long after its last step, the commits of an unfinished undo are not pruned."""
_CLIENT_ID = compact("remote-command", ACTOR)
_KEY = "undo"
_ROW_BYTES = 1500
_RESET = "the partition's log was reset or replaced; preview the undo again"


class _Step(msgspec.Struct):
    """Stored with a step's result."""

    following: Position | None
    tables: dict[str, dict[str, int]]
    kept: list[Kept]
    kept_rows: int


class _Job(msgspec.Struct):
    """The last undo, in the object's storage. Without it, the same steps would be replayed from their results."""

    selection: Selection
    position: Position | None
    stepped_at: int
    steps: int = 0
    refused: list[tuple[int, str]] = []
    """For each attempt at this step, the write that was rejected, and why."""
    tables: dict[str, dict[str, int]] = {}
    kept: list[Kept] = []
    kept_rows: int = 0
    first_seq: int | None = None
    last_seq: int | None = None


def _load(host: Host) -> _Job | None:
    return msgspec.json.decode(host.load(_KEY) or b"null", type=_Job | None)


def unfinished(host: Host) -> Selection | None:
    job = _load(host)
    return job.selection if job and job.position and host.now() - job.stepped_at < RESUMABLE_MS else None


class Undo:
    """Serves one call at a time."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        reader: DirectReader,
        writer: Writer,
        bucket: Bucket,
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._reader = reader
        self._writer = writer
        self._bucket = bucket
        self._turn = asyncio.Lock()
        self._survey: Survey | None = None
        self._record_size = account.cache(self._drop_survey)

    @property
    def unfinished(self) -> Selection | None:
        return unfinished(self._host)

    async def preview(self, asked: Asked, memory: WorkMemory) -> object:
        """Call it until `done`. It takes up an unfinished undo that was asked for in the same words."""
        async with self._turn:
            head, _ = await self._reader.read([])
            job, begun = _load(self._host), unfinished(self._host)
            resumes = begun is not None and (begun.asked, begun.epoch) == (asked, head.epoch)
            selection = begun if begun and resumes else await select(self._reader, head, asked, self._host.token())
            survey = await self._surveyed(selection, head, memory)
            if survey.reached < head.seq:
                return {"done": False, "commits": survey.commits}
            position = job.position if job and resumes else Position(selection.through)
            described = await memory.run(partial(self._describe, survey, position, memory))
            return {"done": True, "undo": selection, "resumes": resumes, **described}

    async def run(self, selection: Selection, memory: WorkMemory) -> object:
        """Call it until `done`."""
        async with self._turn:
            head, _ = await self._reader.read([])
            job = _load(self._host)
            if job is None or job.selection != selection:
                job = _Job(selection, Position(selection.through), self._host.now())
            if job.position is not None:
                survey = await self._surveyed(selection, head, memory)
                self._host.store(_KEY, msgspec.json.encode(job))
                if survey.reached >= head.seq:
                    await self._step(job, survey)
                    self._host.store(_KEY, msgspec.json.encode(job))
            if job.position is None:
                self._drop_survey()
            about = {name: getattr(job, name) for name in ("tables", "kept", "kept_rows", "first_seq", "last_seq")}
            return {"done": job.position is None, "actor": ACTOR, **about}

    def _drop_survey(self) -> None:
        self._survey = None
        self._record_size(0)

    async def _surveyed(self, selection: Selection, head: Head, memory: WorkMemory) -> Survey:
        """It has reached the head, or is some pages further."""
        if selection.epoch != head.epoch or not selection.after <= selection.through <= selection.head <= head.seq:
            raise conflict(_RESET)
        if head.database_version != self._app.schema.version:
            raise conflict("the database is migrated for newer code; deploy that first")
        survey = self._survey
        if survey is None or not survey.take_over(selection):
            survey = Survey(self._app.schema, selection)
        reader = PinnedReader(self._ledger, head)
        for _ in range(PAGES_PER_CALL):
            if survey.reached < head.seq:
                await memory.run_aside(partial(survey.read_on, reader.read, head.seq, memory))
        self._survey = survey
        self._record_size(survey.memory_bytes)
        if survey.reached >= head.seq and survey.unusable[0]:
            raise await too_far_back(self._reader, *survey.unusable)
        return survey

    async def _describe(self, survey: Survey, position: Position | None, memory: WorkMemory) -> dict[str, Any]:
        state = await StagedState.committed(self._ledger, self._app.limits, memory)
        draft, position, _ = await self._draft(survey, state, position, PREVIEWED_STEPS)
        return {**preview.describe(survey, draft), "is_whole": position is None}

    async def _draft(
        self, survey: Survey, state: StagedState, position: Position | None, steps: int
    ) -> tuple[Draft, Position | None, set[int]]:
        """With the position that it has reached, and the commits that it reverses."""
        draft, seqs = Draft(self._app, survey, state), set[int]()
        for _ in range(steps):
            if position is not None:
                reversals, position = await next_reversals(self._app, survey, state, position)
                state.cache.memory.use(sum([_ROW_BYTES + 4 * each.change.size for each in reversals]))
                for reversal in reversals:
                    draft.reverse(reversal)
                    seqs.add(reversal.change.seq)
        await self._enforce(draft, state)
        return draft, position, seqs

    async def _enforce(self, draft: Draft, state: StagedState) -> None:
        blobs = BlobChecks(self._bucket, self._ledger.store.partition, state.cache)
        await Constraints(self._app, draft, state, blobs).enforce()

    async def _step(self, job: _Job, survey: Survey) -> None:
        undoes, planned = list[int](), list[_Step]()

        async def plan(state: StagedState) -> list[Write]:
            reader, memory = state.cache.reader, state.cache.memory
            for _ in range(PAGES_PER_CALL):
                if survey.reached < reader.head.seq:
                    await survey.read_on(reader.read, reader.head.seq, memory)
            if survey.reached != reader.head.seq:
                raise Unavailable("commits came faster than the undo could read them")
            draft, following, seqs = await self._draft(survey, state, job.position, 1)
            for index, reason in job.refused:
                if refused := next(iter(list(draft.writes())[index:]), None):
                    row = draft.rows[refused.table.name, refused.row_id]
                    row.wanted = row.now
                    draft.keep(row, [], reason)
                    await self._enforce(draft, state)
            kept = list(draft.kept.values())[: preview.LISTED_KEPT - len(job.kept)]
            undoes[:], planned[:] = sorted(seqs), [_Step(following, preview.counts_of(draft), kept, len(draft.kept))]
            return list(draft.writes())

        async def finish(*_: object) -> str:
            return msgspec.json.encode(planned[0]).decode()

        schema, selection = self._app.schema, job.selection
        identity = Identity(ACTOR, self._ledger.store.partition)
        push = Push(identity, _CLIENT_ID, selection.epoch, schema.version, all_rights(schema.variables), plan)
        commit_id = f"{selection.id}:{job.steps}:{len(job.refused)}"
        verdict = (
            await self._writer.run(msgspec.structs.replace(push, finish=finish, undoes=undoes), commit_id)
        ).verdict
        job.stepped_at = self._host.now()
        if verdict.seq is not None:
            _advance(job, verdict.seq, msgspec.json.decode(verdict.details or "", type=_Step))
        elif len(job.refused) < REFUSALS_PER_STEP:
            job.refused.append((verdict.op_index or 0, f"its write was rejected: {verdict.code} ({verdict.message})"))
        else:
            self._host.store(_KEY, None)
            raise conflict(f"the undo has stopped, since its writes keep being rejected: {verdict.code}")


def _advance(job: _Job, seq: int, step: _Step) -> None:
    job.position, job.steps, job.refused = step.following, job.steps + 1, []
    job.kept, job.kept_rows = job.kept + step.kept, job.kept_rows + step.kept_rows
    if seq:
        job.first_seq, job.last_seq = job.first_seq or seq, seq
    for table, counts in step.tables.items():
        totals = job.tables.setdefault(table, {})
        totals |= {effect: totals.get(effect, 0) + count for effect, count in counts.items()}
