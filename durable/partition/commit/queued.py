"""What waits in the queue, and what can become of it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

import msgspec

from durable.app.writes import Write, commit_size
from durable.identity import Identity
from durable.partition.base.device_views import Shown
from durable.partition.commit.origins import Origins
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import Rights
from durable.protocol.requests import PushCommit
from durable.protocol.verdict import CommitKey, Verdict
from durable.storage.earlier import Undone
from durable.storage.results import Replacement

Plan = Callable[[StagedState], Awaitable[list[Write]]]
"""Gives a commit's writes once its turn has come. Raises Rejected, or SyncError for no verdict at all."""
Finish = Callable[[StagedState, Sequence[Write]], Awaitable[str]]
"""Gives the `details` to store with an applied commit's verdict, once it is staged. It raises as a plan does."""
Supersede = Callable[[StagedState, Verdict], Awaitable[Replacement]]
"""Gives the record that stands for a commit whose own verdict is not stored."""


class Push(msgspec.Struct, frozen=True, eq=False):
    """What the commits of one request have in common."""

    identity: Identity
    client_id: str
    epoch: str
    schema_version: int
    rights: Rights | None
    """None when the scope resolver failed, which forbids every write."""
    plan: Plan | None = None
    """For a command or a server write, whose one commit comes with no operations."""
    caller_id: str | None = None
    """The client id that a command came with. It must not be another actor's."""
    is_trial: bool = False
    """Then its commit is staged for the verdict alone, and nothing of it is kept."""
    caller: Rights | None = None
    """The actor's own rights, where a command runs with more."""
    shown: Shown = {}
    """Where the client had hidden columns' values when it made the commits."""
    origins: Origins | None = None
    """Set for a client's request, if the app merges or hides columns."""
    registration: bytes = b""
    """As stored, if the request goes on to pull."""
    finish: Finish | None = None
    supersede: Supersede | None = None
    undoes: Undone | None = None
    """For a step of an undo, which comes first in its group. Its plan fills it in."""

    @property
    def is_from_device(self) -> bool:
        return self.plan is None or self.caller_id is not None

    @property
    def client(self) -> tuple[str, str]:
        return self.identity.actor, self.client_id


class QueuedCommit(msgspec.Struct, frozen=True, eq=False):
    """A commit that has no answer yet."""

    push: Push
    commit: PushCommit
    key: CommitKey
    size: int
    refusal: Verdict | None = None
    """Set once D1 has refused this commit on its own."""

    @classmethod
    def of(cls, push: Push, commit: PushCommit) -> "QueuedCommit":
        return cls(push, commit, (push.client_id, commit.client_commit_id), commit_size(commit))


class Answer(NamedTuple):
    """A verdict, and whether it was stored before this request."""

    verdict: Verdict
    replayed: bool

    @property
    def status(self) -> Literal["applied", "cached", "rejected"]:
        return "rejected" if self.verdict.seq is None else "cached" if self.replayed else "applied"


class PutOff(NamedTuple):
    """The client is to send the commit again, and so also its later ones."""

    is_unreadable: bool = False
    """Whether that is because its stored result makes no sense."""
    over_quota: str = ""
    """The message, if it is because of a quota. With neither, the reply is full."""


class RequestFailed(NamedTuple):
    """The commit's whole request fails, and nothing is stored about the commit."""

    error: Exception
    is_fault: bool = False
    """Then the error is logged and not shown, and the client's later requests in the queue fail too."""


Outcome = Answer | PutOff | RequestFailed
