"""Deleting a partition, in bounded steps that the caller repeats."""

from collections.abc import Callable

from durable.partition.admin.importer import Importer
from durable.partition.admin.move.mover import Mover
from durable.partition.admin.swap import OBJECTS_PER_STEP
from durable.partition.base.host import Host
from durable.storage import bucket as keys
from durable.storage import transfer
from durable.storage.bucket import Bucket
from durable.storage.partition_tables import Kind
from durable.storage.transfer import DELETING

_ERASED: tuple[Kind, ...] = ("live", "undeclared", "set aside")


class Deleter:
    """Locks the partition, and erases its rows and files a step at a time."""

    def __init__(
        self, host: Host, name: str, importer: Importer, mover: Mover, bucket: Bucket, on_lock: Callable[[], None]
    ) -> None:
        self._host = host
        self._name = name
        self._importer = importer
        self._mover = mover
        self._databases = importer.databases
        self._bucket = bucket
        self._on_lock = on_lock

    async def delete(self) -> object:
        """Erases some more, from every database that has held the partition. Call it until `done`.

        Then `left` names the app's own tables that have a partition column, and still have rows with this one's name.
        """
        async with self._importer.turn:
            held = await self._lock()
            is_clear = all([await self._mover.abandon(), await self._importer.abandon()])
            if held:
                self._on_lock()
            if not is_clear or not all([await self._databases.erase(name, DELETING, *_ERASED) for name in held]):
                return {"done": False}
            return await self._remove(held)

    async def _lock(self) -> list[str]:
        states = {name: state for name, state in (await self._databases.states()).items() if state}
        for name in (name for name, state in states.items() if state.lock != DELETING):
            await self._databases.check_references(name, _ERASED, may_cascade=True)
        for name, state in states.items():
            await self._databases.lock(name, DELETING, state)
        return list(states)

    async def _remove(self, held: list[str]) -> object:
        listed, more = await self._bucket.first_sizes(keys.prefix(self._name), OBJECTS_PER_STEP)
        if not held and any((await self._databases.states()).values()):
            return {"done": False}  # A client has just created it, so it must be locked like any other.
        if listed:
            await self._bucket.delete(list(listed))
        if more:
            return {"done": False}
        left = [
            table for name in self._databases.stores for table in await self._databases.holding_rows(name, "foreign")
        ]
        await self._host.erase()  # First, so that no alarm finds the partition gone and creates it.
        for name in held:
            await self._databases.stores[name].run([transfer.step(DELETING), transfer.REMOVE])
        return {"done": True, "left": sorted(set(left))}
