"""A partition in each of the app's databases, for the work that replaces or erases it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from durable.app import App
from durable.partition.admin.direct_reader import conflict
from durable.partition.base.host import Host
from durable.partition.base.placement import Placement
from durable.storage import partition_tables, transfer
from durable.storage.database import Statement, Superseded
from durable.storage.partition_tables import CHANGES, ForeignKey, Kind, PartitionTable
from durable.storage.store import Store
from durable.storage.transfer import State

T = TypeVar("T")

ROWS_PER_STEP = 1000
"""Of each table."""


class PartitionDatabases:
    """Databases go by the name of their binding."""

    def __init__(self, app: App, host: Host, name: str, placement: Placement) -> None:
        self.stores = {
            binding: Store(database, app.schema, name, host.name)
            for binding, database in placement.databases.bound.items()
        }
        self.rows_per_step = ROWS_PER_STEP
        self._host = host

    async def state(self, binding: str) -> State | None:
        (found,) = await self.stores[binding].run([transfer.STATE])
        return State(*found[0]) if found else None

    async def states(self) -> dict[str, State | None]:
        return {binding: await self.state(binding) for binding in self.stores}

    async def tables(self, binding: str, *kinds: Kind) -> list[PartitionTable]:
        (found,) = await self.stores[binding].run([partition_tables.FIND])
        return [table for table in partition_tables.parse(found) if table.kind in kinds]

    async def holding_rows(self, binding: str, *kinds: Kind) -> list[str]:
        """The names of the tables of these kinds in which the partition has rows."""
        tables = await self.tables(binding, *kinds)
        counts = await self.stores[binding].run([table.count_rows(1) for table in tables]) if tables else []
        return [table.name for table, ((count,),) in zip(tables, counts, strict=True) if count]

    async def check_references(self, binding: str, erased: Collection[Kind], *, may_cascade: bool) -> None:
        """The app's own rows would either stop the erasing halfway, or be erased with no backup to bring them back."""
        store = self.stores[binding]
        (found,) = await store.run([partition_tables.FOREIGN_KEYS])
        keys = [key for key in map(ForeignKey._make, found) if not (may_cascade and key.on_delete == "CASCADE")]
        parents = {table.name.lower(): table for table in await self.tables(binding, *erased)} if keys else {}
        for key in keys:
            if (parent := parents.get(key.parent.lower())) and any(await store.run([key.any_child(parent)])):
                raise conflict(
                    f"nothing was changed: rows of your own table {key.child!r} refer to this partition's rows in "
                    f"{key.parent!r}; move them aside first"
                )

    async def lock(self, binding: str, lock: str, seen: State | None) -> None:
        if seen is None or seen.lock != lock:
            *_, found = await self.stores[binding].run(transfer.lock(lock, seen, self._host.token(), self._host.now()))
            if not found or State(*found[0]).lock != lock:
                raise Superseded("the partition changed as it was being locked")

    async def erase(self, binding: str, lock: str, *kinds: Kind) -> bool:
        """Erases some more of a locked partition's rows. Returns whether none is left."""
        tables = await self.tables(binding, *kinds)
        fence = transfer.step(lock)
        return await self.for_some_rows(binding, fence, tables, lambda table, most: [table.erase(most)])

    async def for_some_rows(
        self, binding: str, fence: Statement, tables: Iterable[T], work: Callable[[T, int], Sequence[Statement]]
    ) -> bool:
        """Runs, for each table, statements that end by deleting up to so many rows. Returns whether that was all."""
        most, statements, counts = self.rows_per_step, [fence], []
        for table in tables:
            statements += *work(table, most), CHANGES
            counts.append(len(statements) - 1)
        self.rows_per_step = max(most // 8, 1)  # Stays if this fails, as it may when the rows are very large.
        results = await self.stores[binding].run(statements)
        self.rows_per_step = min(most * 2, ROWS_PER_STEP)
        return all(results[at][0][0] < most for at in counts)
