"""What the Python client adds to a push, so that a table that merges need not guess what each write has changed.

It is one frame of a type that the protocol does not have, which other servers skip (§1.2). For each operation of the
request, in order, it has an optional base: an i64 version, and an optional blob of MessagePack.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from durable.protocol import binary as b
from durable.protocol.binary import Buffer, Reader
from durable.protocol.errors import invalid
from durable.protocol.frame import UnknownFrame
from durable.protocol.rows import Value

BASES_FRAME = 0xD1
LONGEST_VALUE = 100
MAX_BASE_BYTES = 64 * 1024
CLASH = "another write has changed these columns too: "
"""A conflict's message, before a JSON list. The protocol has no other place for them."""


class Base(NamedTuple):
    """What a write was made over."""

    version: int
    """Of the row as the server had last sent it. 0 if it had not."""
    changed: Buffer | None
    """The earlier value of each column that the write changes, by name. None if the client showed no such row."""


def shortened(value: Value) -> object:
    """A long value becomes its digest, which is enough to compare it."""
    if isinstance(value, str | bytes) and len(value) > LONGEST_VALUE:
        return msgspec.msgpack.Ext(1, hashlib.sha256(msgspec.msgpack.encode(value)).digest()[:16])
    return value


def pack_changed(earlier: Mapping[str, object]) -> bytes:
    return msgspec.msgpack.encode(earlier)


def unpack_changed(changed: Buffer) -> dict[str, object] | None:
    """None if it makes no sense."""
    try:
        return msgspec.msgpack.decode(changed, type=dict[str, Any]) if len(changed) <= MAX_BASE_BYTES else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def encode_bases(bases: Iterable[Base | None]) -> UnknownFrame:
    def write(base: Base) -> bytes:
        return b.i64(base.version) + b.optional(b.blob, base.changed)

    return UnknownFrame(BASES_FRAME, b"".join([b.optional(write, base) for base in bases]))


def decode_bases(payload: Buffer, operations: int) -> list[Base | None]:
    reader = Reader(payload)
    bases = [reader.optional(lambda: Base(reader.i64(), reader.optional(reader.blob))) for _ in range(operations)]
    if reader.at != reader.end:
        raise invalid("the frame of bases has more entries than the request has operations")
    return bases


def clashed_columns(message: str) -> list[str]:
    return msgspec.json.decode(message.removeprefix(CLASH), type=list[str]) if message.startswith(CLASH) else []
