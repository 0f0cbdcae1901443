"""The JSON control messages of the realtime channel (§8.1 to §8.6)."""

from typing import Annotated, Any, Literal

import msgspec

from durable.protocol import jsontext
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import invalid

TAG_DELTA = b"\x00"
TAG_ROUND = b"\x01"

Integer = Annotated[int, msgspec.Meta(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)]
ScopeKey = Annotated[str, msgspec.Meta(min_length=1)]
WakeReason = Literal["delta-too-large", "catchup-required", "reset-required"]


class Control(msgspec.Struct, rename="camel"):
    """The base of the control messages."""


class Hello(Control):
    """The server's first message."""

    protocol_version: Integer
    session_id: str
    actor_id: str
    client_id: str
    cursor: Integer
    latest_cursor: Integer
    requires_sync: bool
    timestamp: Integer


class Wake(Control):
    """Tells a client to pull."""

    cursor: Integer
    requires_pull: bool
    reason: WakeReason
    timestamp: Integer

    def __post_init__(self) -> None:
        if not self.requires_pull:
            raise ValueError("requiresPull must be true")


class Heartbeat(Control):
    """Tells a client that the socket is alive."""

    timestamp: Integer


class Ack(Control):
    """Says how far a client has applied."""

    cursor: Integer


class Publish(Control):
    """Sets or clears a client's presence document."""

    scope_key: ScopeKey
    doc: dict[str, Any] | None


class Presence(Control):
    """Tells of a peer's presence document."""

    scope_key: ScopeKey
    kind: Literal["join", "update", "leave"]
    actor_id: str
    client_id: str
    doc: dict[str, Any] | None
    timestamp: Integer

    def __post_init__(self) -> None:
        if (self.doc is None) != (self.kind == "leave"):
            raise ValueError("doc must be null exactly on leave")


class PresenceRefused(Control):
    """The answer to a publish that was not allowed."""

    scope_key: ScopeKey
    error: Literal["presence.too_large", "presence.forbidden"]
    timestamp: Integer


_EVENTS: dict[str, type[Control]] = {"hello": Hello, "sync": Wake, "heartbeat": Heartbeat}
_NAMES = {kind: name for name, kind in _EVENTS.items()}


def encode_control(message: Control) -> str:
    if isinstance(message, Ack):
        return msgspec.json.encode({"type": "ack", "cursor": message.cursor}).decode()
    return msgspec.json.encode({"event": _NAMES.get(type(message), "presence"), "data": message}).decode()


def decode_control(text: str) -> Control | None:
    """A control message of either direction, or None for one that a later revision defines."""
    try:
        message = jsontext.parse(text)
        if not isinstance(message, dict):
            raise ValueError("it is not an object")
        if message.get("type") == "ack":
            return msgspec.convert(message, Ack)
        event, data = message.get("event"), message.get("data")
        if event == "presence":
            fields = data if isinstance(data, dict) else {}
            kind: type[Control] = PresenceRefused if "error" in fields else Presence if "kind" in fields else Publish
            return msgspec.convert(data, kind)
        return msgspec.convert(data, _EVENTS[event]) if isinstance(event, str) and event in _EVENTS else None
    except (ValueError, msgspec.ValidationError) as error:
        raise invalid(f"malformed control message: {error}") from None
