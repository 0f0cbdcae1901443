"""Auth leases, one for each client id (§7.3)."""

from durable.storage.database import Statement
from durable.storage.head import IN_EPOCH

_KEY = "_sync_partition = ?1 AND client_id = ?2"


def read(client_id: str, actor: str, epoch: str) -> Statement:
    """A lease of an earlier epoch is void: the restore may have undone its revocation."""
    return Statement(
        f"SELECT lease_id, expires_at, revoked, scopes FROM _sync_leases WHERE {_KEY} AND actor = ?3 AND epoch = ?4",
        (client_id, actor, epoch),
    )


def refresh(client_id: str, actor: str, epoch: str, new_id: str, scopes: bytes, expires_at: int) -> Statement:
    """Keeps the lease's id, unless that was revoked."""
    return Statement(
        "INSERT INTO _sync_leases (_sync_partition, client_id, actor, epoch, lease_id, scopes, expires_at, revoked) "
        f"SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, 0 WHERE {IN_EPOCH.format(4)} ON CONFLICT DO UPDATE SET "
        "lease_id = iif(revoked OR epoch != ?4, ?5, lease_id), actor = ?3, epoch = ?4, scopes = ?6, expires_at = ?7, "
        "revoked = 0 RETURNING lease_id",
        (client_id, actor, epoch, new_id, scopes, expires_at),
    )


def revoke(lease_id: str) -> Statement:
    return Statement(
        "UPDATE _sync_leases INDEXED BY _sync_leases_by_id SET revoked = 1 "
        "WHERE _sync_partition = ?1 AND lease_id = ?2 RETURNING client_id, actor",
        (lease_id,),
    )


def revoke_all(actor: str) -> Statement:
    return Statement(
        "UPDATE _sync_leases SET revoked = 1 WHERE _sync_partition = ?1 AND actor = ?2 AND NOT revoked RETURNING 1",
        (actor,),
    )
