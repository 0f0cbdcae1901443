"""A response, sorted into its parts (§1.6)."""

from dataclasses import dataclass, field
from typing import Any

from durable.client.errors import ClientError, Rejection, bad_reply, decoding, refusal
from durable.client.writes import by_name
from durable.protocol import jsontext
from durable.protocol import responses as r
from durable.protocol.envelope import decode_message
from durable.protocol.frame import Frame
from durable.protocol.requests import PushCommit
from durable.schema.schema import Schema

WIRE = 2


@dataclass
class Section:
    start: r.SubStart
    end: r.SubEnd
    commits: list[r.CommitFrame] = field(default_factory=list)
    segments: list[r.SegmentInline | r.SegmentRef] = field(default_factory=list)


class Reply:
    def __init__(self, body: bytes, schema_version: int) -> None:
        with decoding():
            header, *frames = decode_message(body).frames
        if not isinstance(header, r.RespHeader) or header.log_epoch is None:
            raise bad_reply(f"the reply is not a response of wire version {WIRE}")
        self.epoch = header.log_epoch
        self.reset = bool(header.reset_required)
        self.lease: r.Lease | None = None
        self.sections: list[Section] = []
        """Only those that reached their end."""
        self.error: ClientError | None = None
        self._results: dict[str, r.PushResult] = {}
        self._details: dict[str, dict[str, Any]] = {}
        if header.required_schema_version is not None:
            message = f"the server needs schema version {header.required_schema_version}"
            if (latest := header.latest_schema_version or header.required_schema_version) < schema_version:
                message = f"the server is behind: it has schema version {latest}, and this client has {schema_version}"
            raise ClientError("sync.client_schema_unsupported", message)
        self._sort(frames)

    def _sort(self, frames: list[Frame]) -> None:
        opened = 0
        for at, frame in enumerate(frames):
            if isinstance(frame, r.Lease):
                self.lease = frame
            elif isinstance(frame, r.PushResult):
                self._results[frame.client_commit_id] = frame
            elif isinstance(frame, r.PushResultDetails):
                self._details[frame.client_commit_id] = jsontext.parse(frame.entries[0].details)
            elif isinstance(frame, r.SubStart):
                opened = at
            elif isinstance(frame, r.SubEnd):
                start, *body = frames[opened:at]
                assert isinstance(start, r.SubStart)
                commits = [each for each in body if isinstance(each, r.CommitFrame)]
                segments = [each for each in body if isinstance(each, r.SegmentInline | r.SegmentRef)]
                self.sections.append(Section(start, frame, commits, segments))
            elif isinstance(frame, r.ErrorFrame):
                self.error = refusal(frame.code, frame.message, frame.retryable)

    def verdict(
        self, commit: PushCommit, schema: Schema, withdrawal: Rejection | None = None
    ) -> r.PushResult | Rejection | ClientError:
        """The result if the commit was applied. A ClientError means that it must be sent again.

        A `withdrawal` takes the place of any final rejection.
        """
        result = self._results.get(commit.client_commit_id)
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
