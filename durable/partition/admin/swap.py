"""Putting a staged file in the place of a partition's rows, or leaving those as they were.

A small partition is replaced in one batch. A large one is locked, and goes through these phases:

    setting aside -> loading -> opening -> opened -> closing
          |             |                               ^
          |         unloading                           |
          +-------------+-> putting back ---------------+
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from durable.events import log_error
from durable.partition.admin.databases import PartitionDatabases
from durable.partition.admin.import_jobs import ImportJobs
from durable.partition.base.host import Host
from durable.partition.base.placement import Placement
from durable.schema.system import OLD_ROWS
from durable.storage import blobs, transfer
from durable.storage import bucket as keys
from durable.storage.bucket import Bucket
from durable.storage.database import Misread, Refused, Statement, Superseded
from durable.storage.imports import LOCKED, ImportJob
from durable.storage.partition_tables import ALL_ROWS, PartitionTable
from durable.storage.transfer import MOVED

ONE_BATCH_ROWS = 20_000
ONE_BATCH_BYTES = 16_000_000
ONE_BATCH_PARTS = 200
"""Old rows and new together. Every other partition of the database waits for that batch."""
LOADED_BYTES_PER_STEP = 2_000_000
PARTS_PER_STEP = 20
OBJECTS_PER_STEP = 1000


class SwapListener(NamedTuple):
    """Tells the rest of the partition of each stage of a swap."""

    locked: Callable[[], None]
    replaced: Callable[[str | None], None]
    """Takes the name whose devices are this partition's from now on, if any."""
    tidy: Callable[[], None]
    """Blobs or reactions may be due."""


class Swap:
    """Replaces the rows with the staged ones. Each step takes the job as D1 has it, and returns it as changed."""

    def __init__(
        self,
        host: Host,
        placement: Placement,
        databases: PartitionDatabases,
        jobs: ImportJobs,
        bucket: Bucket,
        events: SwapListener,
    ) -> None:
        self._host = host
        self._placement = placement
        self._databases = databases
        self._jobs = jobs
        self._sql = jobs.sql
        self._bucket = bucket
        self._events = events

    async def start(self, job: ImportJob, **wanted: Any) -> ImportJob:
        """`wanted` are the job's fields that come with the end of the file."""
        databases, target = self._databases, job.database
        states = await databases.states()
        tables, placed = await databases.tables(target, "live"), self._placement.name
        sources = tuple(
            name
            for name, state in states.items()
            if name != target and (state.lock != MOVED if state else name == placed)
        )
        if len(sources) < 2:
            self._placement.settle(sources[0] if sources else target)
        if not sources and await self._fits_one_batch(job, tables):
            return await self._replace_at_once(job, tables, wanted)
        seen = states[target]
        lock = transfer.lock(job.lock, seen, self._host.token(), self._host.now())
        statements = [*lock, transfer.step(job.lock), *map(self._sql.make_room, tables)]
        wanted |= {"sources": sources, "before": seen, "columns": {table.name: table.columns for table in tables}}
        job = await self._jobs.update(job, statements, phase="setting aside", **wanted)
        if not sources:
            self._events.locked()
        return job

    async def step(self, job: ImportJob) -> ImportJob | None:
        """None once nothing of the job is left."""
        if job.phase in LOCKED and (
            (state := await self._databases.state(job.database)) is None or state.lock != job.lock
        ):
            return await self._jobs.update(job, phase="closing", failure="a delete or another import has taken over")
        try:
            match job.phase:
                case "setting aside":
                    return await self._set_aside(job)
                case "loading":
                    return await self._load(job)
                case "opening":
                    return await self._open(job)
                case "opened":
                    self._placement.settle(job.database)
                    self._events.replaced(job.former_name)
                    return await self._jobs.update(job, phase="closing")
                case "unloading":
                    return await self._unload(job)
                case "putting back":
                    return await self._put_back(job)
        except (Refused, Misread) as refusal:
            if job.phase not in ("setting aside", "loading"):
                raise
            return await self.undo(job, _refused(refusal))
        return await self._close(job)

    async def undo(self, job: ImportJob, cause: str) -> ImportJob:
        """Leaves a job alone that has failed already, or has loaded everything."""
        phase = {"staging": "closing", "setting aside": "putting back", "loading": "unloading"}.get(job.phase)
        return await self._jobs.update(job, phase=phase, failure=cause) if phase else job

    async def _fits_one_batch(self, job: ImportJob, tables: Sequence[PartitionTable]) -> bool:
        if job.rows > ONE_BATCH_ROWS or job.part_bytes > ONE_BATCH_BYTES or job.parts > ONE_BATCH_PARTS:
            return False
        counts = [table.count_rows(ONE_BATCH_ROWS + 1) for table in tables]
        ((size,),), *found = await self._databases.stores[job.database].run([transfer.size(ONE_BATCH_ROWS), *counts])
        rows = sum(count for ((count,),) in found)
        return bool(job.rows + rows <= ONE_BATCH_ROWS and job.part_bytes + size <= ONE_BATCH_BYTES)

    async def _replace_at_once(
        self, job: ImportJob, tables: Sequence[PartitionTable], wanted: dict[str, Any]
    ) -> ImportJob:
        (parts,) = await self._databases.stores[job.database].run([self._sql.read_parts(0, job.parts)])
        statements = [
            *(table.erase(ALL_ROWS) for table in tables),
            *(statement for number, sql, _ in parts for statement in self._sql.load(number, sql)),
            transfer.reopen(wanted["epoch"], wanted["seq"], job.rows, job.row_bytes, self._host.now()),
        ]
        try:
            return await self._jobs.update(job, statements, phase="opened", loaded_parts=job.parts, **wanted)
        except (Refused, Misread) as refusal:
            return await self.undo(job, _refused(refusal))

    async def _set_aside(self, job: ImportJob) -> ImportJob:
        tables = await self._tables(job)
        if any(table.has_triggers for table in tables):
            await self._try_putting_back(job, tables)
        job, is_done = await self._for_some_rows(job, tables, self._sql.set_aside)
        return await self._jobs.update(job, phase="loading") if is_done else job

    async def _try_putting_back(self, job: ImportJob, tables: Sequence[PartitionTable]) -> None:
        """A trigger may refuse rows that are older than it is. So no row leaves that could not return."""
        most, sql = self._databases.rows_per_step, self._sql
        trial = [each for move in (sql.set_aside, sql.put_back) for table in tables for each in move(table, most)]
        try:
            await self._databases.stores[job.database].run([*trial, sql.fail])
        except Superseded:
            return

    async def _load(self, job: ImportJob) -> ImportJob:
        (found,) = await self._databases.stores[job.database].run(
            [self._sql.read_parts(job.loaded_parts, PARTS_PER_STEP)]
        )
        totals = accumulate(size for *_, size in found)
        parts = found[: max(1, sum(total <= LOADED_BYTES_PER_STEP for total in totals))]
        statements = [statement for number, sql, _ in parts for statement in self._sql.load(number, sql)]
        loaded = job.loaded_parts + len(parts)
        return await self._jobs.update(
            job, statements, loaded_parts=loaded, phase="loading" if loaded < job.parts else "opening"
        )

    async def _open(self, job: ImportJob) -> ImportJob:
        for source in job.sources:
            await self._databases.lock(source, MOVED, await self._databases.state(source))
        self._placement.settle(job.database)
        self._events.replaced(job.former_name)
        reopen = transfer.reopen(job.epoch, job.seq, job.rows, job.row_bytes, self._host.now())
        return await self._jobs.update(job, [reopen], phase="opened")

    async def _unload(self, job: ImportJob) -> ImportJob:
        tables = await self._tables(job)
        job, is_done = await self._for_some_rows(job, tables, lambda table, most: [table.erase(most)])
        return await self._jobs.update(job, phase="putting back") if is_done else job

    async def _put_back(self, job: ImportJob) -> ImportJob:
        job, is_done = await self._for_some_rows(job, await self._tables(job), self._sql.put_back)
        if not is_done:
            return job
        return await self._jobs.update(job, [transfer.step(job.lock), transfer.revert(job.before)], phase="closing")

    async def _close(self, job: ImportJob) -> ImportJob | None:
        if job.after_blob is not None:
            return await self._jobs.update(job, after_blob=await self.sweep_blobs(job.after_blob))
        if job.sources and job.failure is None:
            return await self._jobs.update(job, sources=job.sources[await self._erase_source(job.sources[0]) :])
        if job.loaded_parts < job.parts:
            dropped = job.loaded_parts + PARTS_PER_STEP
            return await self._jobs.update(job, [self._sql.drop_parts(dropped)], loaded_parts=dropped)
        names = await self._jobs.table_names(job.database)
        old_rows = [name for name in names if OLD_ROWS in name]
        job, is_done = await self._for_some_rows(job, old_rows, lambda name, most: [self._sql.erase(name, most)])
        if not is_done:
            return job
        await self._jobs.update(job, list(map(self._sql.drop, names)))
        return None

    async def sweep_blobs(self, after: str) -> str | None:
        """Hands some blobs to the sweep, since no row may be left to keep them. Returns where to go on."""
        prefix = keys.blob_key(self._placement.partition, "")
        listed, more = await self._bucket.first_sizes(prefix, OBJECTS_PER_STEP, after)
        held = {
            name: state for name, state in (await self._databases.states()).items() if state and state.lock != MOVED
        }
        if listed and not held:
            await self._bucket.delete(list(listed))
        for name, state in held.items():
            if state.lock is None:
                self._events.tidy()
                ids = (key.removeprefix(prefix) for key in listed)
                if statements := blobs.touch(ids, state.epoch, self._host.now()):
                    await self._databases.stores[name].run(statements)
        return max(listed, default=after) if more else None

    async def _erase_source(self, source: str) -> bool:
        state = await self._databases.state(source) if source in self._databases.stores else None
        try:
            return state is None or state.lock != MOVED or await self._databases.erase(source, MOVED, "live")
        except (Refused, Misread) as refusal:
            log_error("import.rows_left", refusal, database=source)
            return True

    async def _tables(self, job: ImportJob) -> list[PartitionTable]:
        """As they were when the partition was locked. Wrangler may have added to them since."""
        found = await self._databases.tables(job.database, "live")
        return [table._replace(columns=job.columns[table.name]) for table in found if table.name in job.columns]

    async def _for_some_rows(
        self, job: ImportJob, tables: Sequence[Any], work: Callable[[Any, int], Sequence[Statement]]
    ) -> tuple[ImportJob, bool]:
        job, fence = self._jobs.following(job)
        return job, await self._databases.for_some_rows(job.database, fence, tables, work)


def _refused(refusal: Exception) -> str:
    return f"the database refused the data ({refusal})"
