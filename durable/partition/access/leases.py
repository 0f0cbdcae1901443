"""Auth leases: an actor's last resolved scopes, which stand in while the resolver is down (§7.3)."""

import hashlib
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from durable.events import log_error
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.permissions.rights import Rights
from durable.protocol.errors import SyncError
from durable.protocol.responses import Lease
from durable.protocol.scopes import Granted
from durable.storage import leases as leases_sql
from durable.storage.database import MAX_LIST_BYTES

CACHED_LEASES = 5000
_ISSUED_BYTES = 500
SLIDE_MS = 30_000
"""A lease whose scopes have not changed is written again after this long, or a twentieth of its life."""


class _Issued(NamedTuple):
    """A lease that was lately written, so that it need not be written again."""

    lease: Lease
    digest: bytes
    at: int


class Leases:
    """Issues, redeems and revokes the partition's leases."""

    def __init__(self, lease_ms: int, host: Host, ledger: Ledger) -> None:
        self._lease_ms = lease_ms
        self._host = host
        self._ledger = ledger
        self._issued: LRUCache[str, _Issued] = LRUCache(CACHED_LEASES)

    @property
    def cached_bytes(self) -> int:
        return _ISSUED_BYTES * len(self._issued)

    def drop_cache(self) -> None:
        self._issued.clear()

    async def issue(self, reader: PinnedReader, client_id: str, actor: str, rights: Rights | None) -> Lease:
        """For an actor that the resolver has refused, the lease ends now."""
        now, epoch, scopes = (
            self._host.now(),
            reader.head.epoch,
            b"null" if rights is None else rights.as_json(),
        )
        digest, last = hashlib.sha256(epoch.encode() + scopes).digest(), self._issued.get(client_id)
        if last and last.digest == digest and now - last.at < min(SLIDE_MS, self._lease_ms // 20):
            return last.lease
        expires_at = 0 if rights is None else now + self._lease_ms
        if len(scopes) > MAX_LIST_BYTES:
            log_error("lease.too_large", partition=self._ledger.store.partition)
            scopes, expires_at = b"{}", now
        self._issued.pop(client_id, None)
        (((lease_id,),),) = await reader.write_unfenced(
            [leases_sql.refresh(client_id, actor, epoch, self._host.token(), scopes, expires_at)]
        )
        self._issued[client_id] = _Issued(Lease(lease_id, expires_at), digest, now)
        return Lease(lease_id, expires_at)

    async def redeem(self, client_id: str, actor: str) -> tuple[Granted, int]:
        """The leased scopes with their roles, and when they end."""
        reader = PinnedReader(self._ledger, await self._ledger.known())
        (found,) = await reader.read([leases_sql.read(client_id, actor, reader.head.epoch)])
        _, expires_at, revoked, scopes = found[0] if found else (None, 0, False, "")
        if revoked:
            raise SyncError("sync.auth_lease_revoked", "the client's lease has been revoked")
        if self._host.now() >= expires_at:
            raise SyncError(
                "sync.auth_lease_required", "scopes cannot be resolved now, and the client has no live lease"
            )
        return msgspec.json.decode(scopes), expires_at

    async def revoke_all(self, actor: str) -> int:
        try:
            return len((await self._ledger.write_unfenced([leases_sql.revoke_all(actor)]))[1][0])
        finally:
            self._issued.clear()

    async def revoke(self, lease_id: str) -> str | None:
        """The lease's actor, or None if there is no such lease."""
        try:
            _, (found,) = await self._ledger.write_unfenced([leases_sql.revoke(lease_id)])
        finally:
            self._issued.clear()
        return str(found[0][1]) if found else None
