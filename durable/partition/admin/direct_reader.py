"""Reading a partition for an operator, past the object's memory."""

from collections.abc import Sequence

from durable.partition.base.ledger import Results
from durable.partition.base.placement import Placement
from durable.protocol.errors import SyncError, invalid
from durable.storage import transfer
from durable.storage.database import Statement
from durable.storage.head import Head
from durable.storage.store import Store


def no_such_partition() -> SyncError:
    return SyncError("sync.not_found", "there is no such partition")


def conflict(message: str) -> SyncError:
    return invalid(message, status=409)


class DirectReader:
    """Reads D1 without creating the partition or moving its counter."""

    def __init__(self, store: Store, placement: Placement) -> None:
        self.store = store
        self.placement = placement

    async def database(self) -> str:
        name = await self.placement.find()
        if name is None:
            raise no_such_partition()
        self.placement.settle(name)
        return name

    async def exists(self) -> bool:
        """False also for one that is being deleted."""
        if await self.placement.find() is None:
            return False
        await self.database()
        (found,) = await self.store.run([transfer.STATE])
        return bool(found) and transfer.State(*found[0]).lock != transfer.DELETING

    async def read(self, statements: Sequence[Statement]) -> tuple[Head, Results]:
        await self.database()
        head, results = await self.store.with_head(statements)
        if head is None:
            raise no_such_partition()
        return head, results
