"""One request's commits, on their way through the queue."""

import asyncio
from collections.abc import Awaitable, Callable

from durable.app.writes import Write, commit_size
from durable.events import Span, current, emit
from durable.identity import Identity
from durable.limits import MAX_KEY_BYTES
from durable.partition.rows.staged_state import StagedState
from durable.protocol.envelope import encode_frame
from durable.protocol.errors import RETRY_LATER
from durable.protocol.frame import Frame
from durable.protocol.requests import PushCommit
from durable.protocol.responses import Applied, Conflict, Detail, Failed, PushResult, PushResultDetails
from durable.protocol.scopes import ScopeSets
from durable.protocol.verdict import CommitKey, Verdict
from durable.schema.schema import Schema

Plan = Callable[[StagedState], Awaitable[list[Write]]]
"""Gives a commit's writes once its turn has come. Raises Rejected, or SyncError for no verdict at all."""


class Push:
    def __init__(
        self, identity: Identity, client_id: str, epoch: str, schema_version: int, allowed: ScopeSets | None
    ) -> None:
        self.identity = identity
        self.client_id = client_id
        self.epoch = epoch
        self.schema_version = schema_version
        self.allowed = allowed
        """None when the scope resolver failed, which forbids every write."""
        self.plan: Plan | None = None
        self.caller_id: str | None = None
        """The client id that a command came with. It must not be another actor's."""
        self.outcome: tuple[Verdict, bool] | None = None
        """A planned commit's verdict, and whether it is a replay."""
        self.frames: list[bytes] = []
        """The encoded results so far. They are the same under both wire versions."""
        self.decided: list[tuple[PushCommit, Verdict, bool]] = []
        """The commits that have a stored verdict, and whether each is a replay."""
        self.reply_bytes = 0
        self.unanswered = 0
        self.postponing = False
        """Once one commit is put off, so are the later ones, to keep their order."""
        self.error: Exception | None = None
        self.done = asyncio.Event()
        self.span = current()

    def answer(self, frames: bytes) -> None:
        self.frames.append(frames)
        self.reply_bytes += len(frames)
        self.unanswered -= 1
        if not self.unanswered:
            self.done.set()

    def fail(self, error: Exception) -> None:
        if not self.done.is_set():
            self.error = error
            self.done.set()


class Item:
    """A queued commit."""

    def __init__(self, push: Push, commit: PushCommit) -> None:
        self.push = push
        self.commit = commit
        self.key: CommitKey = (push.client_id, commit.client_commit_id)
        self.size = commit_size(commit)
        self.refusal: Verdict | None = None
        """Set once D1 has refused this commit on its own."""
        self.decided: tuple[Verdict, bool] | None = None
        """The last attempt's verdict, and whether it is a replay."""

    @property
    def outcome(self) -> str:
        if self.decided is None:
            return "retry"
        return "cached" if self.decided[1] else "rejected" if self.decided[0].seq is None else "applied"

    def report(self, span: Span, group: int) -> None:
        """A rejection's message is left out, since an app may have put a row's contents there."""
        verdict = self.decided[0] if self.decided else Verdict(None, 0)
        emit(
            "commit",
            outcome=self.outcome,
            actor=self.push.identity.actor,
            client=self.key[0],
            commit=self.key[1][:MAX_KEY_BYTES],
            **({"code": verdict.code} if verdict.seq is None else {"seq": verdict.seq}),
            group=group,
            **span.cost(),
        )

    def result(self, verdict: Verdict, schema: Schema, *, replayed: bool) -> bytes:
        self.decided = verdict, replayed
        if self.push.plan:
            self.push.outcome = verdict, replayed
            return b""
        commit_id = self.commit.client_commit_id
        if verdict.seq is not None:
            applied = [Applied(index) for index in range(verdict.operations)]
            return _encode(PushResult(commit_id, "cached" if replayed else "applied", verdict.seq, [*applied]))
        index = verdict.op_index or 0
        frames = _encode(PushResult(commit_id, "rejected", None, [self._record(verdict, index, schema)]))
        if verdict.details:
            frames += _encode(PushResultDetails(commit_id, [Detail(index, verdict.details)]))
        return frames

    def postponed(self) -> bytes:
        """The result that makes a client keep the commit and send it again (§6.3)."""
        self.push.outcome = self.decided = None
        record = Failed(0, RETRY_LATER, "this commit was not dealt with; send it again", retryable=True)
        return _encode(PushResult(self.commit.client_commit_id, "rejected", None, [record]))

    def _record(self, verdict: Verdict, index: int, schema: Schema) -> Conflict | Failed:
        code, message, version = verdict.code or "", verdict.message or "", self.push.schema_version
        table = schema.table(verdict.table or "", version)
        written_at = verdict.schema_version or 0
        # A conflict replays without a row that is pruned, hidden, or of a schema version that is no longer served.
        if table is None or verdict.row is None or verdict.row_version is None or not schema.serves(written_at):
            return Failed(index, code, message)
        return Conflict(index, code, message, verdict.row_version, table.convert(verdict.row, written_at, version))


def _encode(frame: Frame) -> bytes:
    return encode_frame(frame, 2)
