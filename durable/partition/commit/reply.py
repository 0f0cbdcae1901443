"""Step 6: an answer as its transport carries it. The queue reveals none before D1 has acknowledged its group."""

import msgspec

from durable.partition.commit.queued import Answer, PutOff, QueuedCommit
from durable.protocol.envelope import encode_frame
from durable.protocol.errors import RETRY_LATER
from durable.protocol.responses import Applied, Conflict, Detail, Failed, PushResult, PushResultDetails
from durable.protocol.verdict import Verdict
from durable.schema.schema import Schema

_RESULT_BYTES = 40
_RECORD_BYTES = 5


def push_result(commit_id: str, outcome: Answer | PutOff, schema: Schema, version: int) -> bytes:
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
    frames = encode_frame(PushResult(commit_id, "rejected", None, [_rejection(verdict, schema, version)]), 2)
    if verdict.details:
        frames += encode_frame(PushResultDetails(commit_id, [Detail(verdict.op_index or 0, verdict.details)]), 2)
    return frames


def command_result(answer: Answer, schema: Schema) -> dict[str, object]:
    """The fields of a command's reply (REMOTE.md §5)."""
    verdict = answer.verdict
    seq = {"commitSeq": verdict.seq} if verdict.seq else {}
    return {"status": answer.status, **seq, "results": _command_records(verdict, schema)}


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


def _rejection(verdict: Verdict, schema: Schema, version: int) -> Conflict | Failed:
    index, code, message = verdict.op_index or 0, verdict.code or "", verdict.message or ""
    table, written_at = schema.table(verdict.table or "", version), verdict.schema_version or 0
    # A conflict replays without a row that is pruned, hidden, or of a schema version that is no longer served.
    if table is None or verdict.row is None or verdict.row_version is None or not schema.serves(written_at):
        return Failed(index, code, message)
    return Conflict(index, code, message, verdict.row_version, table.convert(verdict.row, written_at, version))


def _command_records(verdict: Verdict, schema: Schema) -> list[dict[str, object]]:
    if verdict.seq is not None:
        return [{"opIndex": index, "status": "applied"} for index in range(verdict.operations)]
    record: dict[str, object] = {"opIndex": verdict.op_index or 0, "code": verdict.code, "message": verdict.message}
    if verdict.row is not None and verdict.schema_version == schema.version:
        return [{**record, "status": "conflict", "serverVersion": verdict.row_version, "serverRow": verdict.row}]
    details = {"details": msgspec.json.decode(verdict.details)} if verdict.details else {}
    return [{**record, "status": "error", "retryable": False, **details}]
