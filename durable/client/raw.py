"""One request out, and one sorted reply back. Nothing here keeps rows or tries again."""

from collections.abc import Callable, Iterable

from durable.client.errors import ClientError, Rejection, bad_reply, decoding, refusal
from durable.client.writes import by_name
from durable.protocol import jsontext
from durable.protocol import responses as r
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.frame import Frame
from durable.protocol.requests import PushCommit, ReqHeader
from durable.protocol.sections import sort_frames
from durable.schema.schema import Schema

WIRE = 2


Send = Callable[[bytes], bytes]


def exchange(send: Send, header: ReqHeader, frames: Iterable[Frame]) -> "Reply":
    return Reply(send(encode_message(WIRE, "request", [header, *frames])), header.schema_version)


class Reply:
    """A response or a delta. Raises ClientError if it is none, or the server does not serve this schema version."""

    def __init__(self, body: bytes, schema_version: int) -> None:
        with decoding():
            header, *frames = decode_message(body).frames
        if not isinstance(header, r.RespHeader) or header.log_epoch is None:
            raise bad_reply(f"the reply is not a response of wire version {WIRE}")
        self.epoch = header.log_epoch
        self.reset = bool(header.reset_required)
        if header.required_schema_version is not None:
            message = f"the server needs schema version {header.required_schema_version}"
            if (latest := header.latest_schema_version or header.required_schema_version) < schema_version:
                message = f"the server is behind: it has schema version {latest}, and this client has {schema_version}"
            raise ClientError("sync.client_schema_unsupported", message)
        parts = sort_frames(frames)
        self.lease, self.sections = parts.lease, parts.sections
        self.error = refusal(error.code, error.message, error.retryable) if (error := parts.error) else None
        self.results = {result.client_commit_id: result for result in parts.results}
        self._details = {each.client_commit_id: jsontext.parse(each.entries[0].details) for each in parts.details}

    def verdict(
        self, commit: PushCommit, schema: Schema, withdrawal: Rejection | None = None
    ) -> r.PushResult | Rejection | ClientError:
        """The result if the commit was applied. A ClientError means that it must be sent again.

        A `withdrawal` takes the place of any final rejection.
        """
        result = self.results.get(commit.client_commit_id)
        if result is None:
            return self.error or bad_reply("the reply has no result for a commit")
        if result.status != "rejected":
            return result
        record = next((each for each in result.results if not isinstance(each, r.Applied)), None)
        if withdrawal and record and (isinstance(record, r.Conflict) or not record.retryable):
            return withdrawal
        if record is None or (isinstance(record, r.Conflict) and not 0 <= record.op_index < len(commit.operations)):
            return bad_reply("a rejection names none of the commit's operations")
        if isinstance(record, r.Conflict):
            table = schema.tables[commit.operations[record.op_index].table]
            with decoding():
                row = by_name(table, table.codec.decode(record.server_row))
            return Rejection(record.code, record.message, record.op_index, None, record.server_version, row)
        if record.retryable:
            return refusal(record.code, record.message, True)
        return Rejection(record.code, record.message, record.op_index, self._details.get(commit.client_commit_id))
