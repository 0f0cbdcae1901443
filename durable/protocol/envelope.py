"""The SSP2 envelope and the order of frames inside it (§1.2, §1.5, §1.6)."""

import re
import struct
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from durable.protocol import requests as q
from durable.protocol import responses as s
from durable.protocol.binary import Buffer, Reader
from durable.protocol.errors import invalid
from durable.protocol.frame import Frame, UnknownFrame

CONTENT_TYPE = "application/vnd.syncular.sync.v2"
WIRE_VERSIONS = (1, 2)
HEADER = struct.Struct("<4sHBB")
FRAME_HEADER = struct.Struct("<BI")
END = FRAME_HEADER.pack(0, 0)

Kind = Literal["request", "response"]
_KINDS: tuple[Kind, ...] = ("request", "response")

# Each frame type is a letter, and each message kind a pattern over the letters. "?" is an unknown frame.
_LETTERS: dict[type[Frame], str] = {
    q.ReqHeader: "h",
    q.PushCommit: "c",
    q.PullHeader: "p",
    q.Subscription: "s",
    s.RespHeader: "H",
    s.Lease: "L",
    s.PushResult: "R",
    s.PushResultDetails: "D",
    s.SubStart: "S",
    s.CommitFrame: "C",
    s.SegmentRef: "G",
    s.SegmentInline: "G",
    s.SubEnd: "E",
    s.ErrorFrame: "X",
}
_GRAMMAR = {
    "request": re.compile(r"h(?=.)c*(?:ps*)?"),
    "response": re.compile(r"HL?(?:RD?)*(?:S(?:C+|G+)?E)*(?:(?:S(?:C+|G+)?)?X)?"),
}
_BY_TYPE = {frame.TYPE: frame for frame in _LETTERS}
_OF_KIND = {
    kind: {frame.TYPE: frame for frame, letter in _LETTERS.items() if letter.islower() == (kind == "request")}
    for kind in _KINDS
}


class Message(msgspec.Struct):
    """A decoded request or response."""

    wire: int
    kind: Kind
    frames: list[Frame]


def read_header(data: Buffer | bytearray) -> tuple[int, Kind]:
    if len(data) < HEADER.size:
        raise invalid("the body is shorter than an SSP2 header")
    magic, wire, kind, flags = HEADER.unpack_from(data)
    if magic != b"SSP2":
        raise invalid("the body is not an SSP2 message")
    if wire not in WIRE_VERSIONS:
        raise invalid(f"wire version {wire} is not supported")
    if kind not in (1, 2) or flags:
        raise invalid("the SSP2 header has an unknown message kind or flag")
    return wire, _KINDS[kind - 1]


def skip_frames(data: bytes | bytearray, at: int = HEADER.size) -> int:
    """Where the END frame starts. If it has not arrived, where to go on once there is more."""
    while at + FRAME_HEADER.size <= len(data) and data[at]:
        at += FRAME_HEADER.size + FRAME_HEADER.unpack_from(data, at)[1]
    return at


def decode_message(data: Buffer | bytearray, admit: Callable[[int, memoryview], Reader] | None = None) -> Message:
    """Decode one message. `admit` sees each frame's type and payload first, and gives its reader or raises.

    Byte fields of the result are views of `data`, not copies.
    """
    wire, kind = read_header(data)
    reader = Reader(data)
    reader.at = HEADER.size
    frames: list[Frame] = []
    known_frames, letters = _OF_KIND[kind], ""
    while frame_type := reader.u8():
        payload = reader.blob()
        fields = admit(frame_type, payload) if admit else Reader(payload)
        if known := known_frames.get(frame_type):
            frames.append(known.read(fields, wire))
            fields.finish("a frame's last field")
            letters += _LETTERS[known]
        elif frame_type in _BY_TYPE:
            raise invalid(f"frame type {frame_type:#04x} does not belong in a {kind}")
        else:
            frames.append(UnknownFrame(frame_type, payload))
            letters += "?"
    if reader.u32():
        raise invalid("the END frame has a payload")
    reader.finish("the END frame")
    if letters[:1] == "?" or "X?" in letters or not _GRAMMAR[kind].fullmatch(letters.replace("?", "")):
        raise invalid(f"the {kind}'s frames are missing or out of order")
    return Message(wire, kind, frames)


def opening(wire: int, kind: Kind) -> bytes:
    return HEADER.pack(b"SSP2", wire, _KINDS.index(kind) + 1, 0)


def encode_frame(frame: Frame, wire: int) -> bytes:
    if isinstance(frame, UnknownFrame):
        frame_type = frame.frame_type
        if frame_type == 0 or frame_type in _BY_TYPE:
            raise ValueError(f"frame type {frame_type:#04x} is registered, so it cannot be sent as unknown")
    else:
        frame_type = frame.TYPE
    payload = frame.write(wire)
    return FRAME_HEADER.pack(frame_type, len(payload)) + payload


def encode_message(wire: int, kind: Kind, frames: Iterable[Frame]) -> bytes:
    return b"".join([opening(wire, kind), *(encode_frame(frame, wire) for frame in frames), END])
