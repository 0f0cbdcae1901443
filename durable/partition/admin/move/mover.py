"""Serving the calls that start, follow and cancel a move. Once it has begun, the alarm sees it through."""

from typing import Annotated, get_args

import msgspec

from durable.app import App
from durable.errors import Unavailable
from durable.limits import MIB
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.importer import Importer
from durable.partition.admin.move.copier import CannotMove
from durable.partition.admin.move.move import Move
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.commit.queue import CommitQueue
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import invalid
from durable.settings import DAY_MS
from durable.storage import moves
from durable.storage.database import Superseded
from durable.storage.moves import MoveJob
from durable.storage.partition_tables import Kind
from durable.storage.transfer import MOVING

STEPS_PER_CALL = 12
UNATTENDED_MS = 1000
FAILING_MS = DAY_MS
"""After so long without a step, the source stops noting its changes, which backs the move out."""
_STEP_BYTES = 16 * MIB
_KEY = "move"


class MoveTo(msgspec.Struct, forbid_unknown_fields=True):
    """The first call has no `id`. The later ones have the one that it gave."""

    database: str
    id: Annotated[str, msgspec.Meta(max_length=100)] | None = None


class Progress(msgspec.Struct):
    """Of the last move. It is in the object's storage, where it outlasts the job."""

    id: str
    source: str
    database: str
    stepped_at: int
    phase: str = "copying"
    """Then "emptying" the source, or "backing out", and last "ended"."""
    rows: int = 0
    pause_ms: int | None = None
    failure: str | None = None


class Mover:
    """It takes turns with imports and deletes."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        queue: CommitQueue,
        alarm: Alarm,
        reader: DirectReader,
        importer: Importer,
    ) -> None:
        self._host = host
        self._account = account
        self._alarm = alarm
        self._reader = reader
        self._placement = reader.placement
        self._importer = importer
        self._databases = importer.databases
        self._stores = importer.databases.stores
        self._move = Move(app, host, ledger, queue, reader.placement, importer.databases, self._note_pause)

    @property
    def progress(self) -> Progress | None:
        return msgspec.json.decode(self._host.load(_KEY) or b"null", type=Progress | None)

    async def move(self, asked: MoveTo) -> object:
        """Call it until `done`. A failure is reported once the target is empty again."""
        if asked.database not in self._stores:
            raise invalid(f"there is no database {asked.database}; the server has {', '.join(self._stores)}")
        async with self._importer.turn:
            job = await self._find()
            if job and job.target != asked.database and job.phase in ("clearing", "copying"):
                raise conflict(f"the partition is being moved to {job.target}; wait for that, or cancel it")
            is_ours = job is not None and job.target == asked.database and (job.phase != "failed" or job.id == asked.id)
            if job:
                self._alarm.within(Job.MOVE, UNATTENDED_MS)
                if await self._run(job) or not is_ours:
                    return self._answer(job.id if is_ours else asked.id, done=False)
            move_id = job.id if job else asked.id
            await self._reader.read([])
            if self._placement.name == asked.database:
                return await self._ended(move_id)
            if move_id is None:
                return self._answer((await self._start(asked.database)).id, done=False)
            progress = self.progress
            cause = (progress and progress.id == move_id and progress.failure) or "it was cut off"
            raise conflict(f"the move was backed out, and the partition is still in {self._placement.name}: {cause}")

    async def cancel(self) -> object:
        """Call it until `done`."""
        async with self._importer.turn:
            if job := await self._find():
                self._alarm.within(Job.MOVE, UNATTENDED_MS)
                try:
                    job = (
                        job if job.phase in ("opened", "failed") else await self._move.back_out(job, "it was cancelled")
                    )
                except Superseded:
                    return {"done": False}
                if await self._run(job):
                    return {"done": False}
            await self._reader.read([])
            return {"done": True, "database": self._placement.name}

    async def go_on(self) -> None:
        """The alarm's job."""
        async with self._importer.turn:
            try:
                if await self._run(await self._find()):
                    self._alarm.within(Job.MOVE, 0)
            except Unavailable:
                progress = self.progress
                if progress and progress.phase == "copying" and self._host.now() - progress.stepped_at > FAILING_MS:
                    start = f"{self._move.sql.job_table}:{progress.id}"
                    await self._move.unwatch(progress.source, moves.take_back(progress.id), start)
                raise

    async def abandon(self) -> bool:
        """For a delete, which has the turn and has locked the partition. Returns whether nothing of a move is left."""
        return await self._run(await self._find()) is None

    async def rule_out(self) -> None:
        async with self._importer.turn:
            if job := await self._find():
                raise conflict(f"the partition is being moved to {job.target}; wait for that, or cancel it")

    async def _start(self, target: str) -> MoveJob:
        if await self._importer.is_under_way():
            raise conflict("an import of the partition is under way; finish that first")
        move_id, source = self._host.token().encode().hex()[: moves.ID_LENGTH], self._placement.name
        self._alarm.within(Job.MOVE, UNATTENDED_MS)
        try:
            job = await self._move.start(move_id, source, target)
        except CannotMove as cause:
            raise conflict(f"nothing was changed: {cause}") from None
        self._note(job)
        return job

    async def _find(self) -> MoveJob | None:
        """It first unlocks a source whose last step was cut off, since that works without the target."""
        if len(self._stores) < 2:
            return None
        source = await self._placement.find()
        if source in self._stores and (state := await self._databases.state(source)) and state.lock == MOVING:
            await self._stores[source].run([moves.UNLOCK])
        sql, job = self._move.sql, None
        found = {name: (await store.run([sql.list]))[0] for name, store in self._stores.items()}
        for name in (name for name, objects in found.items() if any(each[0] == sql.job_table for each in objects)):
            (((text,),),) = await self._stores[name].run([sql.read_job])
            job = msgspec.json.decode(text, type=MoveJob)
        for name, objects in found.items():
            own = sql.changes_table(job) if job else sql.job_table + " "
            if orphans := [each for each in objects if each[0] != sql.job_table and not each[0].startswith(own)]:
                await self._stores[name].run([moves.UNLOCK, *moves.unwatch(orphans)])
        if job is None and (progress := self.progress) and progress.phase != "ended":
            self._save(msgspec.structs.replace(progress, phase="ended"))
        return job

    async def _run(self, job: MoveJob | None) -> MoveJob | None:
        """Takes the job some steps further."""
        with WorkMemory(self._account) as memory:
            await memory.reserve(_STEP_BYTES if job else 0)
            for step in range(STEPS_PER_CALL):
                if job is not None:
                    self._note(job)
                    last, job = job, await self._move.step(job, verify=not step)
                    self._note(job or last, is_ended=job is None, has_stepped=True)
        return job

    def _note(self, job: MoveJob, *, is_ended: bool = False, has_stepped: bool = False) -> None:
        old, now = self.progress, self._host.now()
        old = old if old and old.id == job.id else Progress(job.id, job.source, job.target, now)
        phase = "ended" if is_ended else {"opened": "emptying", "failed": "backing out"}.get(job.phase, "copying")
        about = {"phase": phase, "rows": job.rows, "failure": job.failure}
        self._save(msgspec.structs.replace(old, stepped_at=now if has_stepped else old.stepped_at, **about))

    def _note_pause(self, ms: int) -> None:
        if progress := self.progress:
            self._save(msgspec.structs.replace(progress, pause_ms=ms))

    def _save(self, progress: Progress) -> None:
        if progress != self.progress:
            self._host.store(_KEY, msgspec.json.encode(progress))

    def _answer(self, move_id: str | None, *, done: bool) -> dict[str, object]:
        progress = self.progress
        about = msgspec.structs.asdict(progress) if progress and progress.id == move_id else {}
        return {**about, "id": move_id, "done": done}

    async def _ended(self, move_id: str | None) -> object:
        """`left` names the tables in which another database still has rows of the partition."""
        others = [name for name in self._stores if name != self._placement.name]
        left = {table for name in others for table in await self._databases.holding_rows(name, *get_args(Kind))}
        return {**self._answer(move_id, done=True), "database": self._placement.name, "left": sorted(left)}
