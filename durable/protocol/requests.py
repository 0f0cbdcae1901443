"""The frames that a client sends (§1.5, §4.2, §4.3, §6.1)."""

import struct
from typing import Self

import msgspec

from durable.protocol import binary as b
from durable.protocol.binary import Buffer, Reader
from durable.protocol.errors import SyncError, invalid
from durable.protocol.frame import OPS, Frame, Op

ACCEPT_INLINE, ACCEPT_EXTERNAL, ACCEPT_SQLITE, ACCEPT_SIGNED_URLS = 1, 2, 4, 8
_PULL_HEADER = struct.Struct("<iiiB")


class ReqHeader(Frame):
    """REQ_HEADER: which client asks, at which schema version and epoch."""

    TYPE = 0x01
    client_id: str
    schema_version: int
    log_epoch: str | None = None

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        header = cls(reader.name("clientId"), reader.i32(), reader.optional(reader.text) if wire > 1 else None)
        if header.schema_version < 1:
            raise invalid("schemaVersion is below 1")
        return header

    def write(self, wire: int) -> bytes:
        epoch = b.optional(b.text, self.log_epoch) if wire > 1 else b""
        return b.text(self.client_id) + b.i32(self.schema_version) + epoch


class PushOperation(msgspec.Struct):
    """One upsert or delete of a commit."""

    table: str
    row_id: str
    op: Op
    base_version: int | None = None
    payload: Buffer | None = None

    @classmethod
    def read(cls, r: Reader) -> Self:
        table, row_id, op = r.text(), r.text(), r.choice(OPS, "op")
        base_version, payload = r.i64() if r.flag() else None, r.blob() if r.flag() else None
        if (payload is None) == (op == "upsert"):
            raise invalid("an upsert needs a payload, and a delete takes none")
        return cls(table, row_id, op, base_version, payload)

    def write(self) -> bytes:
        target = b.text(self.table) + b.text(self.row_id) + b.choice(OPS, self.op)
        return target + b.optional(b.i64, self.base_version) + b.optional(b.blob, self.payload)


class PushCommit(Frame):
    """PUSH_COMMIT: operations to apply all or none."""

    TYPE = 0x02
    client_commit_id: str
    operations: list[PushOperation]

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        commit = cls(reader.name("clientCommitId"), [PushOperation.read(reader) for _ in range(reader.u32())])
        if not commit.operations:
            raise SyncError("sync.empty_commit", "a commit has no operations")
        return commit

    @staticmethod
    def count_operations(payload: Buffer) -> int:
        """The count that an encoded frame declares, so that a cap applies before anything is built."""
        reader = Reader(payload)
        reader.blob()
        return reader.u32()

    def write(self, wire: int) -> bytes:
        return b.text(self.client_commit_id) + b.sequence(operation.write() for operation in self.operations)


class PullHeader(Frame):
    """PULL_HEADER: how much the client wants, and in which forms."""

    TYPE = 0x03
    limit_commits: int = 0
    limit_snapshot_rows: int = 0
    max_snapshot_pages: int = 0
    accept: int = ACCEPT_INLINE | ACCEPT_EXTERNAL

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        header = cls(*reader.unpack(_PULL_HEADER))
        if header.accept & 0xF0:
            raise invalid("accept has an unknown bit set")
        return header

    def write(self, wire: int) -> bytes:
        limits = b.i32(self.limit_commits) + b.i32(self.limit_snapshot_rows) + b.i32(self.max_snapshot_pages)
        return limits + b.u8(self.accept)


class Subscription(Frame):
    """SUBSCRIPTION: a table, scopes, and how far the client has got."""

    TYPE = 0x04
    id: str
    table: str
    scopes: dict[str, list[str]]
    params: str | None = None
    cursor: int = -1
    bootstrap_state: str | None = None

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        r = reader
        return cls(r.text(), r.text(), r.scope_lists(), r.optional(r.json), r.i64(), r.optional(r.json))

    def write(self, wire: int) -> bytes:
        wanted = b.text(self.id) + b.text(self.table) + b.scope_lists(self.scopes) + b.optional(b.text, self.params)
        return wanted + b.i64(self.cursor) + b.optional(b.text, self.bootstrap_state)
