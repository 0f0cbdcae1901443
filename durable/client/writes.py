"""A client's writes. They are kept by column name, so that they outlive a schema version (§7.4.4)."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from durable.app.mutations import Mutation, changes_of, pushed
from durable.app.writes import examine
from durable.client.errors import Rejection
from durable.limits import MAX_KEY_BYTES, Limits
from durable.protocol import jsontext
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Values
from durable.protocol.verdict import Verdict
from durable.schema.columns import render_key
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.schema.types import KINDS

_ENVELOPE_BYTES = 256
"""More than a request takes around one commit, leaving out the client's id."""


class Write(msgspec.Struct, frozen=True):
    """A Put or Delete as the client keeps it."""

    table: str
    row_id: str
    values: dict[str, Any] | None
    """By column name. None for a delete."""
    if_version: int | None = None


def by_name(table: Table[Any], values: Values) -> dict[str, Any]:
    return dict(zip(table.positions, values, strict=True))


def by_position(table: Table[Any], values: dict[str, Any]) -> Values:
    return tuple([values.get(column.name, column.default) for column in table.columns])


def defaults_of(table: Table[Any], names: Iterable[str]) -> dict[str, Any]:
    """What a new row has in columns that its write did not know."""
    return {name: table.columns[table.positions[name]].default for name in names}


def commit_of(commit_id: str, mutations: Iterable[Mutation], schema: Schema, limits: Limits) -> PushCommit:
    """Raises ValueError for what the protocol cannot say, and Rejection for what the server could never accept."""
    commit = PushCommit(commit_id, [pushed(change) for change in changes_of(mutations)])
    if not commit.operations:
        raise ValueError("a commit needs at least one mutation")
    if len(commit.operations) > limits.request_operations:
        message = f"the commit has more than {limits.request_operations} operations"
        raise Rejection("sync.too_many_operations", message, limits.request_operations)
    verdict = examine(commit, schema, schema.version, limits, fields=False)  # Put has checked those.
    if isinstance(verdict, Verdict):
        raise Rejection(verdict.code or "", verdict.message or "", verdict.op_index or 0)
    if len(commit.write(2)) + _ENVELOPE_BYTES > limits.request_bytes:
        raise Rejection("sync.invalid_request", f"the commit needs a request of over {limits.request_bytes} bytes", 0)
    return commit


def writes_of(commit: PushCommit, schema: Schema) -> list[Write]:
    writes = []
    for operation in commit.operations:
        table, payload = schema.tables[operation.table], operation.payload
        values = None if payload is None else by_name(table, table.codec.decode(payload))
        writes.append(Write(table.name, operation.row_id, values, operation.base_version))
    return writes


def encode(commit_id: str, writes: Sequence[Write], schema: Schema) -> PushCommit:
    commit = PushCommit(commit_id, [])
    for write in writes:
        table = schema.tables[write.table]
        if write.values is None:
            commit.operations.append(PushOperation(table.name, write.row_id, "delete"))
        else:
            payload = table.codec.encode(by_position(table, write.values))
            commit.operations.append(PushOperation(table.name, write.row_id, "upsert", write.if_version, payload))
    return commit


def stand_in(commit_id: str) -> PushCommit:
    """A commit that no server can apply, since no table has such a name.

    Under an id that has a result, it gets that result (§2.3). Otherwise its own rejection is stored, which also stops
    the real commit if that is still on its way.
    """
    return PushCommit(commit_id, [PushOperation("_sync_withdrawn", "0", "delete")])


def misfit(write: Write, schema: Schema) -> str | None:
    """Why the schema cannot express the write, if it cannot."""
    table = schema.tables.get(write.table)
    if table is None:
        return f"there is no table {write.table!r}"
    if table.columns[table.key_position].parse_key(write.row_id) is None:
        return f"{write.row_id!r} is no id of {table.name}"
    if write.values is None:
        return None
    for name, value in write.values.items():
        if value is not None and name not in table.positions:
            return f"{table.name} has no column {name!r}"
    for column in table.columns:
        value = write.values.get(column.name, column.default)
        if not (column.nullable if value is None else KINDS[column.type].holds(value)):
            return f"{table.name}.{column.name} needs a {column.type_name}"
    if render_key(write.values[table.primary_key]) != write.row_id:
        return f"{table.name} has another primary key"
    return None


def blob_reference(data: bytes, media_type: str | None, name: str | None, limits: Limits) -> tuple[str, str]:
    """The blob's id, and its BlobRef (§5.9.1)."""
    if not isinstance(data, bytes) or not all(isinstance(text, str | None) for text in (media_type, name)):
        raise ValueError("a blob is bytes, and its media type and name are text")
    if len(data) > limits.blob_bytes:
        raise ValueError(f"the blob is larger than {limits.blob_bytes} bytes")
    blob_id = jsontext.content_id(data)
    fields = {"blobId": blob_id, "byteLength": len(data), "mediaType": media_type, "name": name}
    return blob_id, msgspec.json.encode({key: value for key, value in fields.items() if value is not None}).decode()


def blob_named(reference: str) -> str:
    blob_id = jsontext.blob_id(reference) if isinstance(reference, str) else None
    if blob_id is None:
        raise ValueError("that is not the value of a BlobRef column")
    return blob_id


def check_key(role: str, key: object) -> None:
    if not isinstance(key, str) or not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"{role} must be text of 1 to {MAX_KEY_BYTES} bytes")
