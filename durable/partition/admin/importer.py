"""Importing a file into a partition, which goes on serving until all of the file is staged in D1.

The caller repeats each call until it is done. Once the swap has begun, the alarm sees it through without the caller.
"""

import asyncio
from typing import Any

import msgspec

from durable.app import App
from durable.app.writes import examine_row
from durable.errors import Unavailable
from durable.partition.admin.databases import PartitionDatabases
from durable.partition.admin.direct_reader import conflict
from durable.partition.admin.import_jobs import ImportJobs
from durable.partition.admin.swap import Swap, SwapListener
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.epochs import new_epoch
from durable.partition.base.host import Host
from durable.partition.base.placement import Placement
from durable.partition.jobs.blobs import Blobs
from durable.protocol.errors import SyncError, invalid
from durable.settings import DAY_MS
from durable.storage import transfer
from durable.storage.bucket import Bucket
from durable.storage.database import Statement, Superseded
from durable.storage.imports import ImportJob
from durable.storage.rows import ROW_OVERHEAD_BYTES, StoredRow
from durable.storage.transfer import MOVED

STAGED_MS = DAY_MS
"""How long an import that was cut off can be resumed. Then what it has staged is dropped."""
STEPS_PER_CALL = 8
ATTEMPTS = 5
"""Of one step of the swap, before the old rows are put back."""
UNATTENDED_MS = 1000

_PROGRESS = "import"
_TAKEN_OVER = "another import or a delete has taken over the partition"


class Begin(msgspec.Struct):
    """The request that starts or resumes an import."""

    id: str
    """Names the file, so that only the same one resumes."""
    database: str | None = None


class Chunk(msgspec.Struct):
    """The request that stages some of the file."""

    lock: str
    step: int
    rows: list[tuple[str, int, dict[str, Any]]] = []
    """Each one's table, version and values."""
    records: dict[str, list[dict[str, Any]]] = {}


class Finish(msgspec.Struct):
    """The request that puts the staged rows in place of the old."""

    lock: str
    step: int
    seq: int
    epoch: str
    after: str = ""
    former_name: str | None = None
    """The partition whose devices are this one's from now on."""


class _Progress(msgspec.Struct):
    """In the object's storage, where it outlasts the job."""

    lock: str = ""
    ended: bool = False
    failure: str | None = None
    failed_attempts: int = 0


class Importer:
    """Serves the steps of an import."""

    def __init__(
        self,
        app: App,
        host: Host,
        placement: Placement,
        alarm: Alarm,
        blobs: Blobs,
        bucket: Bucket,
        events: SwapListener,
    ) -> None:
        self.databases = PartitionDatabases(app, host, placement.partition, placement)
        self.turn = asyncio.Lock()
        self._schema = app.schema
        self._host = host
        self._placement = placement
        self._alarm = alarm
        self._blobs = blobs
        self._jobs = ImportJobs(self.databases, placement.partition)
        self._swap = Swap(host, placement, self.databases, self._jobs, bucket, events)

    async def begin(self, asked: Begin) -> object:
        """Call it until `step`, the next chunk to send, is 0 or more. Until then an earlier import is cleared away."""
        if asked.database not in (None, *self.databases.stores):
            raise invalid(f"there is no database {asked.database}; the server has {', '.join(self.databases.stores)}")
        async with self.turn:
            job = await self._jobs.find()
            if job and not await self._resumes(job, asked):
                job = await self._run(await self._swap.undo(job, _TAKEN_OVER))
                if job:
                    return {"lock": job.lock, "step": -1}
            job = job or await self._create(asked)
            self._alarm.within(Job.IMPORT, STAGED_MS)
            await self._blobs.pause_sweep()
            return {"lock": job.lock, "step": job.chunks}

    async def load(self, chunk: Chunk) -> object:
        rows, size, statements = self._statements(chunk)
        async with self.turn:
            job = await self._jobs.find()
            if job is None:
                await self._swap.sweep_blobs("")  # The caller may just have uploaded one.
            if job is None or job.lock != chunk.lock or job.failure or chunk.step > job.chunks:
                raise conflict(job.failure if job and job.failure and job.lock == chunk.lock else _TAKEN_OVER)
            if chunk.step == job.chunks:
                await self._check_staging(job)
                await self._jobs.update(
                    job,
                    self._jobs.sql.stage(job.parts, statements),
                    staged_at=self._host.now(),
                    chunks=job.chunks + 1,
                    parts=job.parts + len(statements),
                    part_bytes=job.part_bytes
                    + sum(len(items) for _, (items,) in statements if isinstance(items, bytes)),
                    rows=job.rows + rows,
                    row_bytes=job.row_bytes + size,
                )
            return {}

    async def finish(self, asked: Finish) -> object:
        """Call it until `next` is None. A failure is reported once the old data serves again."""
        async with self.turn:
            job = await self._jobs.find()
            if job and job.lock == asked.lock:
                self._alarm.within(Job.IMPORT, UNATTENDED_MS)
                if await self._run(await self._start(job, asked) if job.phase == "staging" else job):
                    return {"next": ""}
            progress = self._progress()
            if progress.lock != asked.lock or not progress.ended:
                raise conflict(_TAKEN_OVER)
            if progress.failure:
                raise conflict(f"nothing was imported: {progress.failure}")
            return {"next": None}

    async def go_on(self) -> None:
        """The alarm's job."""
        async with self.turn:
            job = await self._jobs.find()
            if job and job.phase == "staging":
                if (left := job.staged_at + STAGED_MS - self._host.now()) > 0:
                    return self._alarm.within(Job.IMPORT, left)
                job = await self._swap.undo(job, "it was not resumed in time")
            if await self._run(job):
                self._alarm.within(Job.IMPORT, 0)
        return None

    async def is_under_way(self) -> bool:
        return await self._jobs.find() is not None

    async def abandon(self) -> bool:
        """For a delete, which has the turn. Returns whether nothing of any import is left."""
        job = await self._jobs.find()
        if job and job.phase == "staging":
            job = await self._swap.undo(job, _TAKEN_OVER)
        return await self._run(job) is None

    async def _resumes(self, job: ImportJob, asked: Begin) -> bool:
        is_same = job.file == asked.id and asked.database in (None, job.database)
        if not is_same or job.failure or job.phase in ("opened", "closing"):
            return False
        return job.database_version == await self.databases.stores[job.database].check_schema()

    async def _create(self, asked: Begin) -> ImportJob:
        target = asked.database or await self._placement.find() or self._placement.choose()
        if target not in self.databases.stores:
            raise invalid(f"there is no database {target}; the server has {', '.join(self.databases.stores)}")
        version = await self.databases.stores[target].check_schema()
        await self._check_replaceable(target)
        self._alarm.within(Job.IMPORT, STAGED_MS)
        return await self._jobs.create(
            ImportJob(f"import:{self._host.token()}", asked.id, target, version, self._host.now())
        )

    async def _check_replaceable(self, target: str) -> None:
        for name, state in (await self.databases.states()).items():
            if name == target or (state and state.lock != MOVED):
                await self.databases.check_references(name, ["live"], may_cascade=False)
                for table in await self.databases.holding_rows(name, "undeclared"):
                    raise conflict(
                        f"nothing was changed: the partition has rows in {table!r}, which looks like a synced table "
                        "but is not declared by any migration; move them aside first"
                    )

    async def _check_staging(self, job: ImportJob) -> None:
        if job.phase != "staging":
            raise conflict("the import has all its chunks already")
        if job.database_version != await self.databases.stores[job.database].check_schema():
            raise conflict("the database was migrated during the import")

    async def _start(self, job: ImportJob, asked: Finish) -> ImportJob:
        if asked.step != job.chunks or not asked.epoch or asked.seq < 0:
            raise conflict("the import lacks some chunks, an epoch or a commit's number")
        try:
            await self._check_staging(job)
            await self._check_replaceable(job.database)
        except SyncError as error:
            return await self._swap.undo(job, error.message.removeprefix("nothing was changed: "))
        epoch = new_epoch(self._placement.partition, asked.epoch)
        return await self._swap.start(job, seq=asked.seq, epoch=epoch, former_name=asked.former_name)

    async def _run(self, job: ImportJob | None) -> ImportJob | None:
        """Takes the job some steps further."""
        for _ in range(STEPS_PER_CALL):
            if job is None:
                break
            before = self._progress()
            attempts = before.failed_attempts if before.lock == job.lock else 0
            if attempts >= ATTEMPTS:
                job = await self._swap.undo(job, f"the database kept failing ({before.failure})")
            self._save(_Progress(job.lock, job.phase == "closing", job.failure, attempts))
            try:
                following = await self._swap.step(job)
            except Unavailable as error:
                if job.phase != "closing" and not isinstance(error, Superseded):
                    self._save(_Progress(job.lock, False, str(error), attempts + 1))
                raise
            self._save(_Progress(job.lock, job.phase == "closing", job.failure))
            job = following
        if job is None:
            self._blobs.resume_sweep()
        return job

    def _progress(self) -> _Progress:
        return msgspec.json.decode(self._host.load(_PROGRESS) or b"{}", type=_Progress)

    def _save(self, progress: _Progress) -> None:
        if progress != self._progress():
            self._host.store(_PROGRESS, msgspec.json.encode(progress))

    def _statements(self, chunk: Chunk) -> tuple[int, int, list[Statement]]:
        """The count and the size of the chunk's rows, and what will load them."""
        if not chunk.records.keys() <= transfer.KEPT.keys() or chunk.step < 0:
            raise invalid("the chunk has an unknown kind of record, or no step")
        by_table: dict[str, list[StoredRow]] = {}
        for table, version, values in chunk.rows:
            by_table.setdefault(table, []).append(self._row(table, version, values))
        tables, statements = next(iter(self.databases.stores.values())).tables, []
        for name, rows in by_table.items():
            sql = tables[name]
            statements += sql.upsert(rows) + (
                sql.reindex([(row.row_id, None, "") for row in rows]) if sql.table.search else []
            )
        for kind, records in chunk.records.items():
            statements += transfer.insert_kept(transfer.KEPT[kind], records)
        size = sum([tables[name].stored_bytes(row) for name, rows in by_table.items() for row in rows])
        return len(chunk.rows), size, statements

    def _row(self, name: str, version: int, given: dict[str, Any]) -> StoredRow:
        table = self._schema.tables.get(name)
        if table is None or version < 1 or not given.keys() <= table.positions.keys():
            raise invalid("a row has an unknown table or column, or no version")
        values = tuple(given.get(column.name) for column in table.columns)
        row_id, size = examine_row(table, values, self._schema)
        return StoredRow(row_id, version, values, size + ROW_OVERHEAD_BYTES)
