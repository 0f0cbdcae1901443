"""What a quota allows of clients' records."""

from durable.partition.base.client_records import Clients
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.usage.quotas import OverQuota, Quotas
from durable.protocol.errors import QUOTA_EXCEEDED, SyncError

FREE_SUBSCRIPTION_BYTES = 16_000
"""A client may always store so much, since reads go on in a full partition."""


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

    async def admit_subscriptions(self, reader: PinnedReader, client_id: str, actor: str, registration: bytes) -> None:
        """Raises SyncError for a long list that would add to a partition that is past its margin."""
        if (
            len(registration) > FREE_SUBSCRIPTION_BYTES
            and self._quotas.current.row_bytes is not None
            and await self._clients.would_grow(reader, client_id, actor, registration)
            and self._quotas.is_past_margin(reader.head.size)
        ):
            raise SyncError("sync.rate_limited", f"{QUOTA_EXCEEDED}: the tenant has no room for so many subscriptions")
