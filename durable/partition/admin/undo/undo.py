"""Previewing an undo, and running it in steps that the caller repeats.

Each step is one commit, under a key made of the undo's id and the step's number, whose stored result says where the
next one starts. So a step takes effect once, whichever instance runs it and however often it is asked for.
"""

import asyncio
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from durable.app import App
from durable.app.writes import Write
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.undo import preview, progress
from durable.partition.admin.undo.constraints import Constraints
from durable.partition.admin.undo.draft import Draft
from durable.partition.admin.undo.progress import Position, Progress, Step
from durable.partition.admin.undo.selection import Asked, Selection, select, too_far_back
from durable.partition.admin.undo.steps import next_reversals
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
from durable.protocol.errors import SyncError
from durable.storage.bucket import Bucket
from durable.storage.earlier import Undone
from durable.storage.head import Head

ACTOR = "durable:undo"
PAGES_PER_CALL = 20
PREVIEWED_STEPS = 3
REFUSALS_PER_STEP = 20
EXCLUSIVE_MS = 60_000
"""For so long after one undo's step, another is refused."""
_CLIENT_ID = compact("remote-command", ACTOR)
_ROW_BYTES = 1500
_DAMAGED = "a stored row cannot be decoded; `durable partitions check` names it"
_RESET = "the partition's log was reset or replaced; preview the undo again"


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
        begun = progress.unfinished(self._host)
        return begun.selection if begun else None

    async def preview(self, asked: Asked, memory: WorkMemory) -> object:
        """Call it until `done`. It takes up an unfinished undo that was asked for in the same words."""
        async with self._turn:
            head, _ = await self._reader.read([])
            job = progress.unfinished(self._host)
            resumes = job is not None and (job.selection.asked, job.selection.epoch) == (asked, head.epoch)
            if job is None or not resumes:
                job = self._new(await select(self._reader, head, asked, self._host.token()))
            survey = await self._surveyed(job.selection, head, memory)
            if survey.reached < head.seq:
                return {"done": False, "commits": survey.commits}
            described = await memory.run(partial(self._describe, job, survey, memory))
            return {"done": True, "undo": job.selection, "resumes": resumes, **described}

    async def run(self, selection: Selection, memory: WorkMemory) -> object:
        """Call it until `done`."""
        async with self._turn:
            head, _ = await self._reader.read([])
            job = progress.load(self._host)
            if job is None or job.selection != selection:
                if (
                    job
                    and job.position
                    and job.selection.epoch == head.epoch
                    and self._host.now() - job.stepped_at < EXCLUSIVE_MS
                ):
                    raise conflict("another undo is under way; finish that, or wait a minute after its last step")
                job = self._new(selection)
            if job.position is not None:
                survey = await self._surveyed(selection, head, memory)
                progress.save(self._host, job)
                if survey.reached >= head.seq:
                    await self._step(job, survey)
                    progress.save(self._host, job)
            if job.position is None:
                self._drop_survey()
            about = {name: getattr(job, name) for name in ("tables", "kept", "kept_rows", "first_seq", "last_seq")}
            return {"done": job.position is None, "actor": ACTOR, **about}

    def _new(self, selection: Selection) -> Progress:
        return Progress(selection, Position(selection.through), self._host.now())

    def _drop_survey(self) -> None:
        self._survey = None
        self._record_size(0)

    async def _surveyed(self, selection: Selection, head: Head, memory: WorkMemory) -> Survey:
        """It has reached the head, or is some pages further."""
        if selection.epoch != head.epoch or not selection.after <= selection.through <= head.seq:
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

    async def _describe(self, job: Progress, survey: Survey, memory: WorkMemory) -> dict[str, Any]:
        state = await StagedState.committed(self._ledger, self._app.limits, memory)
        draft, position = await self._draft(job, survey, state, PREVIEWED_STEPS)
        await self._enforce(job, draft, state, position)
        return {**preview.describe(survey, draft), "is_whole": position is None and not job.put_off}

    async def _draft(
        self, job: Progress, survey: Survey, state: StagedState, steps: int
    ) -> tuple[Draft, Position | None]:
        """With the position that it has reached."""
        draft, position = Draft(self._app, survey, state), job.position
        for _ in range(steps):
            if position is not None:
                try:
                    reversals, position = await next_reversals(self._app, survey, state, job, position, draft.skipped)
                except SyncError as error:
                    is_damage = error.status == HTTPStatus.BAD_REQUEST
                    raise (conflict(f"{_DAMAGED} ({error.message})") if is_damage else error) from None
                state.cache.memory.use(sum([_ROW_BYTES + 4 * each.change.size for each in reversals]))
                for reversal in reversals:
                    draft.reverse(reversal)
        return draft, position

    async def _enforce(self, job: Progress, draft: Draft, state: StagedState, following: Position | None) -> None:
        blobs = BlobChecks(self._bucket, self._ledger.store.partition, state.cache)
        await Constraints(self._app, draft, state, blobs, partial(job.may_put_off, following)).enforce()

    async def _plan(self, job: Progress, survey: Survey, state: StagedState) -> tuple[Draft, Step]:
        reader, memory = state.cache.reader, state.cache.memory
        for _ in range(PAGES_PER_CALL):
            if survey.reached < reader.head.seq:
                await survey.read_on(reader.read, reader.head.seq, memory)
        if survey.reached != reader.head.seq:
            raise Unavailable("commits came faster than the undo could read them")
        draft, following = await self._draft(job, survey, state, 1)
        enforce = partial(self._enforce, job, draft, state, following)
        await enforce()
        for index, reason in job.refused:
            for refused in list(draft.writes())[index : index + 1]:
                row = draft.rows[refused.table.name, refused.row_id]
                row.wanted = row.now
                draft.keep(row, [], reason)
                await enforce()
        kept = list(draft.kept.values())[: preview.LISTED_KEPT - len(job.kept)]
        return draft, Step(
            following,
            preview.counts_of(draft),
            kept,
            len(draft.kept),
            draft.rows_put_off,
            sorted(draft.skipped - job.skipped),
        )

    async def _step(self, job: Progress, survey: Survey) -> None:
        undoes, details = Undone(), ""

        async def plan(state: StagedState) -> list[Write]:
            nonlocal details
            draft, step = await self._plan(job, survey, state)
            undoes.seqs, undoes.counts = msgspec.structs.astuple(draft.undone())
            details = msgspec.json.encode(step).decode()
            return list(draft.writes())

        async def finish(*_: object) -> str:
            return details

        schema, selection = self._app.schema, job.selection
        identity, rights = Identity(ACTOR, self._ledger.store.partition), all_rights(schema.variables)
        push = Push(identity, _CLIENT_ID, selection.epoch, schema.version, rights, plan, finish=finish, undoes=undoes)
        verdict, _ = await self._writer.run(push, f"{selection.id}:{job.steps}:{len(job.refused)}")
        job.stepped_at = self._host.now()
        if verdict.seq is not None:
            job.advance(verdict.seq, msgspec.json.decode(verdict.details or "", type=Step))
        elif len(job.refused) < REFUSALS_PER_STEP:
            job.refused.append((verdict.op_index or 0, f"its write was rejected: {verdict.code} ({verdict.message})"))
        else:
            progress.save(self._host, None)
            raise conflict(f"the undo has stopped, since its writes keep being rejected: {verdict.code}")
