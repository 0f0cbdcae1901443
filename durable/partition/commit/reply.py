"""Step 6: an answer as its transport carries it. The queue reveals none before D1 has acknowledged its group."""

import msgspec

from durable.partition.commit.queued import Answer, PutOff, QueuedCommit
from durable.permissions.projection import Projection
from durable.permissions.rights import Rights
from durable.protocol.binary import Buffer
from durable.protocol.envelope import encode_frame
from durable.protocol.errors import RETRY_LATER
from durable.protocol.responses import Applied, Conflict, Detail, Failed, PushResult, PushResultDetails
from durable.protocol.verdict import Verdict
from durable.schema.schema import Schema

_RESULT_BYTES = 40
_RECORD_BYTES = 5


def push_result(commit_id: str, outcome: Answer | PutOff, schema: Schema, version: int, rights: Rights) -> bytes:
    """The frames for a client of that schema version. They are the same under both wire versions (§6.3)."""
    if isinstance(outcome, PutOff):
        # Under any other code, Syncular's clients drop the commit.
        message = outcome.over_quota or "this commit was not dealt with; send it again"
        record = Failed(0, RETRY_LATER, message, retryable=True)
        return encode_frame(PushResult(commit_id, "rejected", None, [record]), 2)
    verdict = outcome.verdict
    if verdict.seq is not None:
        applied = [Applied(index) for index in range(verdict.operations)]
        return encode_frame(PushResult(commit_id, outcome.status, verdict.seq, [*applied]), 2)
    frames = encode_frame(PushResult(commit_id, "rejected", None, [_rejection(verdict, schema, version, rights)]), 2)
    if verdict.details:
        frames += encode_frame(PushResultDetails(commit_id, [Detail(verdict.op_index or 0, verdict.details)]), 2)
    return frames


def command_result(answer: Answer, schema: Schema, rights: Rights) -> dict[str, object]:
    """The fields of a command's reply (REMOTE.md §5)."""
    verdict = answer.verdict
    seq = {"commitSeq": verdict.seq} if verdict.seq else {}
    return {"status": answer.status, **seq, "results": _command_records(verdict, schema, rights)}


def reply_size(queued: QueuedCommit, outcome: Answer | PutOff) -> int:
    """About what its result takes."""
    size = _RESULT_BYTES + len(queued.commit.client_commit_id)
    if isinstance(outcome, PutOff):
        return size
    verdict = outcome.verdict
    if verdict.seq is not None:
        return size + _RECORD_BYTES * verdict.operations
    return size + sum([len(part or "") for part in (verdict.code, verdict.message, verdict.details, verdict.row)])


def room_after(room: int, queued: QueuedCommit, outcome: Answer | PutOff) -> int:
    """The bytes that its request's reply may still take. Once a commit is put off, so are the later ones."""
    return 0 if isinstance(outcome, PutOff) else room - reply_size(queued, outcome)


def _rejection(verdict: Verdict, schema: Schema, version: int, rights: Rights) -> Conflict | Failed:
    index, code, message = verdict.op_index or 0, verdict.code or "", verdict.message or ""
    if verdict.row_version is None or (row := _conflict_row(verdict, schema, version, rights)) is None:
        return Failed(index, code, message)
    return Conflict(index, code, message, verdict.row_version, row)


def _conflict_row(verdict: Verdict, schema: Schema, version: int, rights: Rights) -> Buffer | None:
    """None for a row that is pruned, not the actor's to read, or of a schema version that is no longer served."""
    table, written_at = schema.table(verdict.table or "", version), verdict.schema_version or 0
    if table is None or verdict.row is None or not schema.serves(written_at):
        return None
    projection = Projection(table, version, rights.sight(table))
    is_shown = projection.sight.shows(projection.scopes_in(verdict.row, written_at))
    return projection.payload(verdict.row, written_at) if is_shown else None


def _command_records(verdict: Verdict, schema: Schema, rights: Rights) -> list[dict[str, object]]:
    if verdict.seq is not None:
        return [{"opIndex": index, "status": "applied"} for index in range(verdict.operations)]
    record: dict[str, object] = {"opIndex": verdict.op_index or 0, "code": verdict.code, "message": verdict.message}
    if verdict.schema_version == schema.version and (row := _conflict_row(verdict, schema, schema.version, rights)):
        return [{**record, "status": "conflict", "serverVersion": verdict.row_version, "serverRow": row}]
    details = {"details": msgspec.json.decode(verdict.details)} if verdict.details else {}
    return [{**record, "status": "error", "retryable": False, **details}]
