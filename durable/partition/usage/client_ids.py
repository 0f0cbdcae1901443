"""The cap on a partition's client ids."""

from durable.partition.base.client_records import Clients
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.usage.quotas import OverQuota, Quotas


class ClientCap:
    """With a cap, a client's first request after the object wakes takes one more D1 call."""

    def __init__(self, clients: Clients, quotas: Quotas) -> None:
        self._clients = clients
        self._quotas = quotas

    async def admit(self, reader: PinnedReader, client_id: str, actor: str) -> None:
        """Raises SyncError for a new id that the partition has no room for."""
        most = self._quotas.current.clients
        if most is None or self._clients.knows(reader.head.epoch, client_id):
            return
        if (count := await self._clients.admit(reader, client_id, actor, most)) is not None:
            try:
                self._quotas.check("clients", count + 1)
            except OverQuota as over:
                raise over.as_refusal("sync.forbidden") from None
