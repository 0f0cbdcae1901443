"""The phases of a move. Each takes the job as the target has it, and returns it as changed.

    clearing -> copying -> opened -> (gone)
        +----------+-> failed -> (gone)

The source's row of the partition alone says whose it is. In the last step that row is locked as `moving`, which can be
undone without the target. One fenced statement then makes it `moved`, and from there the move only goes forward.
"""

from collections.abc import Callable

from durable.app import App
from durable.errors import Unavailable
from durable.events import emit, log_error
from durable.partition.admin.databases import PartitionDatabases
from durable.partition.admin.move.copier import CannotMove, Copier, following
from durable.partition.admin.move.planning import places_with_rows, tables_to_copy
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.placement import Placement
from durable.partition.commit.queue import CommitQueue
from durable.schema import search
from durable.storage import moves, transfer
from durable.storage.database import Misread, Record, Refused, Statement, Superseded
from durable.storage.moves import MoveJob, MoveTables
from durable.storage.partition_tables import PartitionTable
from durable.storage.transfer import ERASING, MOVED, MOVING, RECEIVING

LAST_STEP_CHANGES = 1000
"""Writes are paused once no more than so many changes are left to copy."""
MAX_ROUNDS = 50
"""Or after so many steps of catching up, if writers keep ahead."""
MAX_LAGGING_STEPS = 5
"""Then writes wait until every change has been read."""


class Move:
    """`on_pause` hears for how many milliseconds the last step held the writes."""

    def __init__(
        self,
        app: App,
        host: Host,
        ledger: Ledger,
        queue: CommitQueue,
        placement: Placement,
        databases: PartitionDatabases,
        on_pause: Callable[[int], None],
    ) -> None:
        self.sql = MoveTables(placement.partition)
        self._schema = app.schema
        self._host = host
        self._ledger = ledger
        self._queue = queue
        self._placement = placement
        self._databases = databases
        self._stores = databases.stores
        self._copier = Copier(databases, self.sql)
        self._on_pause = on_pause

    async def start(self, move_id: str, source: str, target: str) -> MoveJob:
        """Raises CannotMove before it has changed anything."""
        tables = await tables_to_copy(self._schema, self._databases, source, target)
        await self._databases.check_references(source, ["live", "undeclared", "set aside"], may_cascade=False)
        if (there := await self._databases.state(target)) and there.lock != MOVED:
            raise CannotMove(f"{target} holds a partition of this name too; import it into one of them")
        await places_with_rows(self._databases, source, tables)
        async with self._queue.turn():
            head, _ = await self._ledger.read([])
            if self._placement.name != source:
                raise Superseded("the partition has just been moved")
            job = MoveJob(move_id, source, target, head.epoch, self._schema.version, tables, [], there is not None)
            await self._ledger.write_fenced(head, self.sql.watch(job))
        await self._stores[target].run(self.sql.create(job, self._host.now()))
        return job

    async def step(self, job: MoveJob, *, verify: bool) -> MoveJob | None:
        """None once nothing of the job is left. With `verify`, it first looks for what would rule the move out."""
        if job.phase == "opened":
            return await self._empty_source(job)
        if job.phase == "failed":
            return await self._empty_target(job)
        try:
            state = await self._databases.state(job.source)
            if state and (state.lock, state.epoch) == (MOVED, job.id + job.epoch):
                return await self._open(job)
            if verify:
                await self._verify(job)
            if job.phase == "clearing":
                return await self._clear(job)
            return await self._copy(job)
        except CannotMove as cause:
            return await self.back_out(job, str(cause))
        except (Refused, Misread) as refusal:
            return await self.back_out(job, f"the database refused the data ({refusal})")

    async def back_out(self, job: MoveJob, cause: str) -> MoveJob:
        """Raises Superseded once the source has given the partition up."""
        await self.unwatch(job.source, moves.take_back(job.id), self.sql.changes_table(job))
        return await self._update(job, phase="failed", failure=cause)

    async def unwatch(self, binding: str, first: list[Statement], start: str) -> None:
        """Drops the tables and triggers whose names start so."""
        (objects,) = await self._stores[binding].run([self.sql.list])
        if statements := [*first, *moves.unwatch([each for each in objects if each[0].startswith(start)])]:
            await self._stores[binding].run(statements)

    async def _verify(self, job: MoveJob) -> None:
        found, objects = await self._stores[job.source].run([transfer.STATE, self.sql.list])
        state, there = transfer.State(*found[0]) if found else None, await self._databases.state(job.target)
        if state and state.lock in (MOVING, MOVED) and state.epoch == job.id + job.epoch:
            raise Superseded("another instance is at the move's last step")
        if not state or state.lock or state.epoch != job.epoch or not there or there.step != RECEIVING:
            raise CannotMove("the partition was reset, restored, replaced or deleted meanwhile")
        tables = await tables_to_copy(self._schema, self._databases, job.source, job.target)
        if tables != job.tables or job.database_version != self._schema.version:
            raise CannotMove("a database was migrated meanwhile")
        if sum(name.startswith(self.sql.changes_table(job)) for name, _ in objects) != 1 + 3 * len(tables):
            raise CannotMove("it was cancelled, or its triggers were dropped")

    async def _clear(self, job: MoveJob) -> MoveJob:
        """The target may have rows left from when the partition was last there."""
        job, is_done = await self._erase_in_target(job)
        if not is_done:
            return job
        uncopied = await places_with_rows(self._databases, job.source, job.tables)
        return await self._update(job, phase="copying", uncopied=uncopied)

    async def _copy(self, job: MoveJob) -> MoveJob:
        if job.lagging >= MAX_LAGGING_STEPS:
            async with self._queue.turn():
                for _ in range(MAX_ROUNDS):
                    job = (await self._copier.step(job))[0] if job.lagging else job
            return job
        job, _ = await self._copier.step(job)
        left = job.seen - min((after for after, _ in job.changed.values()), default=job.seen)
        if job.uncopied or ((job.lagging or left > LAST_STEP_CHANGES) and job.rounds < MAX_ROUNDS):
            return job
        await self._verify(job)
        async with self._queue.turn():
            began = self._host.now()
            job = await self._switch(job)
            self._on_pause(paused := self._host.now() - began)
        emit("partition.moved", source=job.source, database=job.target, pause_ms=paused)
        return job

    async def _switch(self, job: MoveJob) -> MoveJob:
        head, _ = await self._ledger.read([])
        if (head.epoch, head.database_version, self._placement.name) != (job.epoch, job.database_version, job.source):
            raise Superseded("the partition changed just before the move's last step")
        with self._placement.switching():
            try:
                await self._ledger.write_fenced(head, [self.sql.lock(job)])
                job, source_head = await self._drain(job)
                _, heads = await self._stores[job.source].run([self.sql.give_up(job, source_head[2]), moves.READ_HEAD])
                return await self._open(job, heads[0] if heads else None)
            except Unavailable:
                await self._stores[job.source].run([moves.UNLOCK])
                raise
            finally:
                self._ledger.forget()

    async def _drain(self, job: MoveJob) -> tuple[MoveJob, Record]:
        while True:
            job, head = await self._copier.step(job)
            if head[0] not in (MOVING, MOVED):
                raise Superseded("the source was unlocked during the move's last step")
            if not job.changed and not job.lagging:
                return job, head

    async def _open(self, job: MoveJob, head: Record | None = None) -> MoveJob:
        if (there := await self._databases.state(job.target) if head is None else None) and there.step != RECEIVING:
            return await self._update(job, phase="failed", failure="a delete or an import has taken over")
        if job.changed or job.lagging:
            job, head = await self._drain(job)
        head = head or (await self._stores[job.source].run([moves.READ_HEAD]))[0][0]
        new = following(job, phase="opened")
        await self._stores[job.target].run([self.sql.advance(job, new, receiving=True), moves.open_at(job.epoch, head)])
        self._placement.settle(job.target)
        self._ledger.forget()
        return new

    async def _empty_source(self, job: MoveJob) -> MoveJob | None:
        if self._placement.name == job.source:
            await self._placement.follow()
        await self.unwatch(job.source, [], self.sql.changes_table(job))
        state = await self._databases.state(job.source)
        try:
            if state and (state.lock, state.step) == (MOVED, ERASING):
                tables, fence = await self._present(job, job.source), transfer.step(MOVED)
                if not await self._databases.for_some_rows(job.source, fence, tables, _erasing):
                    return job
        except (Refused, Misread) as refusal:
            log_error("move.rows_left", refusal, database=job.source)
        await self._stores[job.target].run([self.sql.advance(job, job, receiving=False), self.sql.drop_job])
        return None

    async def _empty_target(self, job: MoveJob) -> MoveJob | None:
        await self.unwatch(job.source, [], self.sql.changes_table(job))
        if (there := await self._databases.state(job.target)) and there.step == RECEIVING:
            job, is_done = await self._erase_in_target(job)
            if not is_done:
                return job
        fence = self.sql.advance(job, job, receiving=False)
        await self._stores[job.target].run([fence, moves.stop_receiving(job), self.sql.drop_job])
        return None

    async def _erase_in_target(self, job: MoveJob) -> tuple[MoveJob, bool]:
        tables, new = await self._present(job, job.target), following(job)
        fence = self.sql.advance(job, new, receiving=True)
        return new, await self._databases.for_some_rows(job.target, fence, tables, _erasing)

    async def _present(self, job: MoveJob, binding: str) -> list[PartitionTable]:
        """The job's tables with their search indexes, as the database has them now."""
        names = {table.name for table in job.tables}
        found = await self._databases.tables(binding, "live", "undeclared", "set aside")
        return [table for table in found if table.name.removeprefix(search.PREFIX) in names]

    async def _update(self, job: MoveJob, **changes: object) -> MoveJob:
        new = following(job, **changes)
        await self._stores[job.target].run([self.sql.advance(job, new, receiving=False)])
        return new


def _erasing(table: PartitionTable, most: int) -> list[Statement]:
    return [table.erase(most)]
