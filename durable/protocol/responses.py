"""The frames that a server sends (§1.6, §4.4, §4.5, §5.4, §5.7, §6.3, §7.3.2)."""

from typing import Literal, Self

import msgspec

from durable.protocol import binary as b
from durable.protocol import jsontext
from durable.protocol.binary import Buffer, Reader
from durable.protocol.details import encode_details
from durable.protocol.errors import SyncError, invalid
from durable.protocol.frame import OPS, Frame, Op
from durable.protocol.segments import decode_segment

PushStatus = Literal["applied", "cached", "rejected"]
SubStatus = Literal["active", "revoked", "reset"]
MediaType = Literal["rows", "sqlite"]
_PUSH_STATUSES: tuple[PushStatus, ...] = ("applied", "cached", "rejected")
_SUB_STATUSES: tuple[SubStatus, ...] = ("active", "revoked", "reset")
_MEDIA_TYPES: tuple[MediaType, ...] = ("rows", "sqlite")


class RespHeader(Frame):
    """RESP_HEADER: the server's schema versions and epoch."""

    TYPE = 0x10
    required_schema_version: int | None = None
    latest_schema_version: int | None = None
    log_epoch: str | None = None
    reset_required: bool | None = None

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        required, latest = reader.optional(reader.i32), reader.optional(reader.i32)
        return cls(required, latest, reader.name("logEpoch"), reader.flag()) if wire > 1 else cls(required, latest)

    def write(self, wire: int) -> bytes:
        versions = b.optional(b.i32, self.required_schema_version) + b.optional(b.i32, self.latest_schema_version)
        if wire == 1:
            return versions
        if not self.log_epoch:
            raise ValueError("a wire version 2 response needs a log epoch")
        return versions + b.text(self.log_epoch) + b.flag(bool(self.reset_required))


class Lease(Frame):
    """LEASE: the client's auth lease."""

    TYPE = 0x19
    lease_id: str
    expires_at_ms: int

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        return cls(reader.name("leaseId"), reader.i64())

    def write(self, wire: int) -> bytes:
        return b.text(self.lease_id) + b.i64(self.expires_at_ms)


class Applied(msgspec.Struct):
    """The result of an operation that was applied."""

    op_index: int

    def write(self) -> bytes:
        return b.i32(self.op_index) + b"\x01"


class Conflict(msgspec.Struct):
    """The result of an operation whose base version was wrong, with the server's row."""

    op_index: int
    code: str
    message: str
    server_version: int
    server_row: Buffer

    def write(self) -> bytes:
        reason = b.i32(self.op_index) + b"\x02" + b.text(self.code) + b.text(self.message)
        return reason + b.i64(self.server_version) + b.blob(self.server_row)


class Failed(msgspec.Struct):
    """The result of an operation that failed for another reason."""

    op_index: int
    code: str
    message: str
    retryable: bool = False

    def write(self) -> bytes:
        return b.i32(self.op_index) + b"\x03" + b.text(self.code) + b.text(self.message) + b.flag(self.retryable)


Record = Applied | Conflict | Failed


def _read_record(r: Reader) -> Record:
    index, status = r.i32(), r.choice(("applied", "conflict", "error"), "result status")
    if status == "applied":
        return Applied(index)
    if status == "conflict":
        return Conflict(index, r.text(), r.text(), r.i64(), r.blob())
    return Failed(index, r.text(), r.text(), r.flag())


class PushResult(Frame):
    """PUSH_RESULT: the answer to one commit."""

    TYPE = 0x11
    client_commit_id: str
    status: PushStatus
    commit_seq: int | None
    results: list[Record]

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        commit_id, status, seq = r.text(), r.choice(_PUSH_STATUSES, "push status"), r.optional(r.i64)
        if (seq is None) != (status == "rejected"):
            raise invalid("commitSeq must be present exactly when the commit was applied")
        return cls(commit_id, status, seq, r.sequence(lambda: _read_record(r)))

    def write(self, wire: int) -> bytes:
        verdict = b.choice(_PUSH_STATUSES, self.status) + b.optional(b.i64, self.commit_seq)
        return b.text(self.client_commit_id) + verdict + b.sequence([record.write() for record in self.results])


class Detail(msgspec.Struct):
    """The recovery hints for one operation."""

    op_index: int
    details: str


class PushResultDetails(Frame):
    """PUSH_RESULT_DETAILS: the recovery hints of a rejection."""

    TYPE = 0x1B
    client_commit_id: str
    entries: list[Detail]

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        frame = cls(reader.text(), reader.sequence(lambda: Detail(reader.i32(), reader.text())))
        indexes = {entry.op_index for entry in frame.entries}
        if not indexes or len(indexes) != len(frame.entries) or min(indexes) < 0:
            raise invalid("rejection details must name distinct operations")
        for entry in frame.entries:
            try:
                parsed = jsontext.parse(entry.details)
                encode_details(parsed if isinstance(parsed, dict) else {})
            except ValueError as error:
                raise invalid(f"malformed rejection details: {error}") from None
        return frame

    def write(self, wire: int) -> bytes:
        entries = (b.i32(entry.op_index) + b.text(entry.details) for entry in self.entries)
        return b.text(self.client_commit_id) + b.sequence(entries)


class SubStart(Frame):
    """SUB_START: opens a subscription's section."""

    TYPE = 0x12
    id: str
    status: SubStatus
    reason_code: str
    effective_scopes: dict[str, list[str]]
    bootstrap: bool

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        return cls(r.text(), r.choice(_SUB_STATUSES, "subscription status"), r.text(), r.scope_lists(), r.flag())

    def write(self, wire: int) -> bytes:
        status = b.choice(_SUB_STATUSES, self.status) + b.text(self.reason_code)
        return b.text(self.id) + status + b.scope_lists(self.effective_scopes) + b.flag(self.bootstrap)


class Change(msgspec.Struct):
    """One row's change in a commit."""

    table_index: int
    row_id: str
    op: Op
    row_version: int | None
    scopes: dict[str, str]
    row: Buffer | None

    @classmethod
    def read(cls, r: Reader) -> Self:
        change = cls(r.u16(), r.text(), r.choice(OPS, "op"), r.optional(r.i64), r.mapping(r.text), r.optional(r.blob))
        if not (change.op == "delete") == (change.row is None) == (change.row_version is None):
            raise invalid("an upsert needs a row and a version, and a delete takes neither")
        return change

    def write(self) -> bytes:
        target, scopes = b.u16(self.table_index) + b.text(self.row_id), b.mapping(b.text, self.scopes)
        if self.op == "upsert" and self.row_version is not None and self.row is not None:
            version, size = b.i64(self.row_version), b.u32(len(self.row))
            return b"".join([target, b"\x01\x01", version, scopes, b"\x01", size, self.row])
        version, row = b.optional(b.i64, self.row_version), b.optional(b.blob, self.row)
        return target + b.choice(OPS, self.op) + version + scopes + row


class CommitFrame(Frame):
    """COMMIT: the changes of one commit that a subscription sees."""

    TYPE = 0x13
    commit_seq: int
    created_at_ms: int
    actor_id: str
    tables: list[str]
    changes: list[Change]

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        commit = cls(r.i64(), r.i64(), r.text(), r.sequence(r.text), r.sequence(lambda: Change.read(r)))
        if any(change.table_index >= len(commit.tables) for change in commit.changes):
            raise invalid("a change names a table outside its frame's dictionary")
        return commit

    def write(self, wire: int) -> bytes:
        origin = b.i64(self.commit_seq) + b.i64(self.created_at_ms) + b.text(self.actor_id)
        return b"".join([origin, b.texts(self.tables), b.u32(len(self.changes)), *map(Change.write, self.changes)])


class SegmentRef(Frame):
    """SEGMENT_REF: rows to download."""

    TYPE = 0x14
    segment_id: str
    media_type: MediaType
    table: str
    byte_length: int
    row_count: int
    as_of_commit_seq: int
    scope_digest: str
    row_cursor: str | None = None
    next_row_cursor: str | None = None
    url: str | None = None
    url_expires_at_ms: int | None = None

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        ref = cls(r.text(), r.choice(_MEDIA_TYPES, "media type"), r.text(), r.i64(), r.i64(), r.i64(), r.text())
        ref.row_cursor, ref.next_row_cursor = r.optional(r.text), r.optional(r.text)
        ref.url, ref.url_expires_at_ms = r.optional(r.text), r.optional(r.i64)
        if (ref.url is None) != (ref.url_expires_at_ms is None):
            raise invalid("url and urlExpiresAtMs go together")
        return ref

    def write(self, wire: int) -> bytes:
        return b"".join(
            [
                b.text(self.segment_id) + b.choice(_MEDIA_TYPES, self.media_type) + b.text(self.table),
                *map(b.i64, (self.byte_length, self.row_count, self.as_of_commit_seq)),
                b.text(self.scope_digest),
                *(b.optional(b.text, value) for value in (self.row_cursor, self.next_row_cursor, self.url)),
                b.optional(b.i64, self.url_expires_at_ms),
            ]
        )


class SegmentInline(Frame):
    """SEGMENT_INLINE: rows within the reply."""

    TYPE = 0x15
    payload: Buffer

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        payload = reader.take(reader.end - reader.at)
        decode_segment(payload)
        return cls(payload)

    def write(self, wire: int) -> bytes:
        return bytes(self.payload)


class SubEnd(Frame):
    """SUB_END: closes a section, with its next cursor."""

    TYPE = 0x16
    next_cursor: int
    bootstrap_state: str | None = None

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        return cls(reader.i64(), reader.optional(reader.json))

    def write(self, wire: int) -> bytes:
        return b.i64(self.next_cursor) + b.optional(b.text, self.bootstrap_state)


class ErrorFrame(Frame):
    """ERROR: a failure after the reply has begun."""

    TYPE = 0x1F
    code: str
    message: str
    category: str
    retryable: bool
    recommended_action: str
    details: str | None = None

    @classmethod
    def of(cls, error: SyncError) -> Self:
        return cls(error.code, error.message, error.category, error.retryable, error.action)

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        return cls(r.text(), r.text(), r.text(), r.flag(), r.text(), r.optional(r.json))

    def write(self, wire: int) -> bytes:
        what = b.text(self.code) + b.text(self.message) + b.text(self.category)
        return what + b.flag(self.retryable) + b.text(self.recommended_action) + b.optional(b.text, self.details)
