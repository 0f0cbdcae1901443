"""The protocol's closed error catalog (§10)."""

from typing import NamedTuple

from durable.errors import DurableError


class Entry(NamedTuple):
    """What the catalog says of one code."""

    category: str
    retryable: bool
    action: str
    status: int


_INVALID = Entry("invalid-request", False, "fixRequest", 400)
_FORBIDDEN = Entry("forbidden", False, "checkPermissions", 403)
_INTERNAL = Entry("internal", False, "inspectServer", 500)
_SIGN_IN = Entry("auth-required", True, "refreshAuth", 401)
_TOO_MANY = Entry("rate-limited", True, "retryLater", 429)
_REGENERATE = Entry("schema-mismatch", False, "regenerateClient", 400)
_UPGRADE = Entry("schema-mismatch", False, "upgradeClient", 400)
_MISSING = Entry("not-found", False, "forceResync", 404)

CATALOG: dict[str, Entry] = {
    "operation.unknown": Entry("not-found", False, "regenerateClient", 404),
    "operation.forbidden": _FORBIDDEN,
    "operation.invalid_request": _INVALID,
    "operation.result_too_large": _INVALID,
    "operation.storage_unsupported": _INTERNAL,
    "operation.query_failed": _INTERNAL,
    "operation.execution_failed": _INTERNAL,
    "sync.auth_required": _SIGN_IN,
    "sync.auth_lease_required": _SIGN_IN,
    "sync.auth_lease_revoked": _SIGN_IN,
    "sync.forbidden": _FORBIDDEN,
    "sync.invalid_request": _INVALID,
    "sync.invalid_client_id": Entry("invalid-request", False, "resetClientId", 400),
    "sync.invalid_subscription": _INVALID,
    "sync.empty_commit": _INVALID,
    "sync.unknown_table": _REGENERATE,
    "sync.row_missing": _MISSING,
    "sync.version_conflict": Entry("conflict", False, "resolveConflict", 409),
    "sync.constraint_violation": _INVALID,
    "sync.missing_scopes": _INTERNAL,
    "sync.crdt_merge_failed": _INTERNAL,
    "sync.idempotency_cache_miss": Entry("internal", True, "retryLater", 503),
    "sync.too_many_operations": Entry("invalid-request", False, "splitBatch", 400),
    "sync.not_found": _MISSING,
    "sync.segment_expired": Entry("not-found", True, "retryLater", 404),
    "sync.cursor_expired": Entry("reset-required", False, "rebootstrap", 410),
    "sync.scope_revoked": Entry("scope-revoked", False, "checkPermissions", 403),
    "sync.rate_limited": _TOO_MANY,
    "sync.schema_mismatch": _REGENERATE,
    "sync.client_schema_unsupported": _UPGRADE,
    "sync.client_wire_unsupported": _UPGRADE,
    "sync.websocket_connection_limit": _TOO_MANY,
    "blob.not_found": Entry("not-found", False, "fixRequest", 404),
    "blob.forbidden": _FORBIDDEN,
    "blob.hash_mismatch": _INVALID,
    "blob.too_large": _INVALID._replace(status=413),
}

RESERVED_PREFIXES = ("sync.", "blob.", "operation.", "presence.", "client.")
RETRY_LATER = "sync.idempotency_cache_miss"
"""The catalog's only retryable internal code, so the answer to every passing fault."""
QUOTA_EXCEEDED = "quota.exceeded"
"""The kit's own code, for a commit that is rejected. Where the protocol allows no such code, it starts the message."""


class SyncError(DurableError):
    """A failure with a catalog code. The client sees the message, so it never holds a cause."""

    def __init__(self, code: str, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        entry = CATALOG[code]
        self.code = code
        self.message = message
        self.category = entry.category
        self.retryable = entry.retryable
        self.action = entry.action
        self.status = status or entry.status

    def as_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "category": self.category,
            "retryable": self.retryable,
            "recommendedAction": self.action,
            "message": self.message,
        }


def invalid(message: str, *, status: int | None = None) -> SyncError:
    return SyncError("sync.invalid_request", message, status=status)


def retry_later() -> SyncError:
    return SyncError(RETRY_LATER, "the server could not finish this request; send it again")
