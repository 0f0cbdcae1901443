"""The messages of remote operations, in their tagged JSON (REMOTE.md)."""

import base64
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

from durable.protocol import jsontext
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import SyncError

CONTENT_TYPE = "application/vnd.syncular.operations.v1+json"
MAX_ID_LENGTH = 200
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]


class _Message(msgspec.Struct, tag_field="kind", rename="camel"):
    """The base of what a client sends."""

    revision: Literal[1]


class QueryRequest(_Message, tag="query"):
    """Asks for a query's rows."""

    client_id: str
    operation_id: Id
    params: Any = None


class CommandRequest(_Message, tag="command"):
    """Asks that a command be run."""

    client_id: str
    operation_id: Id
    request_id: Annotated[str, msgspec.Meta(min_length=1)]
    params: Any = None


class Watch(_Message, tag="watch"):
    """Starts a live query."""

    watch_id: Id
    client_id: str
    operation_id: Id
    params: Any = None


class Unwatch(_Message, tag="unwatch"):
    """Ends a live query."""

    watch_id: Id


def bad_request(message: str) -> SyncError:
    return SyncError("operation.invalid_request", message[:500])


def decode(data: bytes | bytearray, kinds: Any = Any) -> Any:
    """The message, as one of `kinds`."""
    try:
        return msgspec.convert(_untag(jsontext.parse(data.decode())), kinds)
    except (ValueError, msgspec.ValidationError) as error:
        raise bad_request(f"the message is malformed: {error}") from None


def encode(kind: str, **fields: object) -> bytes:
    return msgspec.json.encode(_tag({"revision": 1, "kind": kind, **fields}))


def plain(params: object) -> Any:
    """Parameters with times, decimals, structs and the like as msgspec writes them, and bytes as they are."""
    # The round trip turns tuples into lists.
    return msgspec.msgpack.decode(msgspec.msgpack.encode(msgspec.to_builtins(params, builtin_types=[bytes])))


def encoded(values: Iterable[object]) -> msgspec.Raw:
    """An array for `encode`. Its items are tagged one at a time, since that makes a dict of each value."""
    return msgspec.Raw(b'{"t":"array","v":[%b]}' % b",".join([msgspec.json.encode(_tag(each)) for each in values]))


def encode_error(error: SyncError, kind: str = "error", **fields: object) -> bytes:
    return encode(kind, **fields, code=error.code, message=error.message, retryable=error.retryable)


def _untag(node: object) -> object:
    match node:
        case {"t": "null"}:
            return None
        case {"t": "boolean", "v": bool() as value} | {"t": "string", "v": str() as value}:
            return value
        case {"t": "number", "v": int() | float() as number} if not isinstance(number, bool):
            return number
        case {"t": "integer", "v": str(text)} if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
            return int(text)
        case {"t": "bytes", "v": str(text)} if base64.b64encode(data := base64.b64decode(text)).decode() == text:
            return data
        case {"t": "array", "v": list(items)}:
            return [_untag(item) for item in items]
        case {"t": "object", "v": list(pairs)}:
            keyed = [pair for pair in pairs if isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)]
            found = {key: _untag(item) for key, item in keyed}
            if len(found) == len(pairs):
                return found
    raise ValueError("a value is not in the tagged form")


def _tag(value: object) -> dict[str, object] | msgspec.Raw:
    """An integer goes as a number, unless JavaScript would round it."""
    if isinstance(value, str):
        return {"t": "string", "v": value}
    if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER and -(2**63) <= value < 2**63:
        return {"t": "integer", "v": str(value)}
    if isinstance(value, int | float):
        return {"t": "boolean" if isinstance(value, bool) else "number", "v": value}
    if isinstance(value, bytes | memoryview):
        return {"t": "bytes", "v": value}
    if isinstance(value, dict):
        return {"t": "object", "v": [(key, _tag(item)) for key, item in value.items()]}
    if isinstance(value, list):
        return {"t": "array", "v": list(map(_tag, value))}
    if value is None:
        return {"t": "null"}
    if isinstance(value, msgspec.Raw):
        return value
    raise TypeError(f"a {type(value).__name__} has no tagged form")
