"""What the clients raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from durable.app.mutations import CommitRejected
from durable.errors import DurableError
from durable.protocol.bases import clashed_columns
from durable.protocol.errors import SyncError

STORAGE_FAILED = "client.storage_failed"
TRANSPORT_FAILED = "sync.transport_failed"


class ClientError(DurableError):
    """A call that failed without a verdict on any commit. `code` is the server's, or one of the client's own."""

    def __init__(self, code: str, message: str, *, retryable: bool = False, status: int | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.retryable = retryable
        self.status = status
        """The HTTP status, if the error came with one."""
        self.retry_after = 0.0
        """The seconds that the server asked the caller to wait."""


class Rejection(CommitRejected):
    """A commit that was refused for good. A conflict has the server's row, by column name, and its version."""

    def __init__(
        self,
        code: str,
        message: str,
        index: int,
        details: dict[str, Any] | None = None,
        server_version: int | None = None,
        server_row: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(code, message, index)
        self.details = details or {}
        self.server_version = server_version
        self.server_row = server_row

    @property
    def columns(self) -> list[str]:
        """For a conflict on a table that merges, those that both sides have changed."""
        return clashed_columns(self.message) if self.code == "sync.version_conflict" else []


def refusal(code: str, message: str, retryable: bool, status: int | None = None) -> ClientError:
    # A client must not go on trying on a lease that has ended (§7.3.5).
    return ClientError(code, message, retryable=retryable and not code.startswith("sync.auth_lease_"), status=status)


def incompatible(message: str, index: int) -> Rejection:
    return Rejection("sync.outbox_incompatible", message, index)


def orphaned(commit_id: str, index: int) -> Rejection:
    message = f"its if_version counted on the commit {commit_id}, which was rejected or has been forgotten"
    return Rejection("client.depends_on_rejected", message, index)


def unreachable(cause: object, status: int | None = None) -> ClientError:
    return ClientError(TRANSPORT_FAILED, str(cause) or type(cause).__name__, retryable=True, status=status)


def bad_reply(message: str) -> ClientError:
    """Retryable, since a proxy or a cut connection is the likelier cause."""
    return ClientError("client.bad_reply", message, retryable=True)


@contextmanager
def decoding() -> Iterator[None]:
    """The codec blames a request for what it cannot read. Here it is a reply."""
    try:
        yield
    except (SyncError, msgspec.DecodeError) as error:
        raise bad_reply(str(error)) from None
