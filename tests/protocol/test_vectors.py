"""Syncular's golden vectors: each decodes to its rendering and re-encodes exactly, or fails with its error."""

import base64
import json
import math
import re

import msgspec
import pytest

from durable.protocol import responses
from durable.protocol.control import decode_control, encode_control
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.segments import decode_segment, encode_segment
from support.servers import refused

NAMES = {"CommitFrame": "COMMIT", "ErrorFrame": "ERROR", "UnknownFrame": "UNKNOWN"}
RECORDS = {responses.Applied: "applied", responses.Conflict: "conflict", responses.Failed: "error"}


def render(value, field=""):
    """The debug rendering of §11.1."""
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, list):
        return [render(member) for member in value]
    if isinstance(value, msgspec.Struct):
        fields = {name: member for name, member in msgspec.structs.asdict(value).items() if member is not None}
        found = {re.sub("_(.)", lambda m: m[1].upper(), name): render(member, name) for name, member in fields.items()}
        return {**found, "status": RECORDS[type(value)]} if type(value) in RECORDS else found
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return (
        json.loads(value) if value is not None and field in ("params", "bootstrap_state", "details", "json") else value
    )


def render_message(message):
    def name(frame):
        return NAMES.get(type(frame).__name__) or re.sub("(?<=.)(?=[A-Z])", "_", type(frame).__name__).upper()

    frames = [{"type": name(frame), **render(frame)} for frame in message.frames]
    return {"magic": "SSP2", "wireVersion": message.wire, "msgKind": message.kind, "frames": frames}


def render_segment(segment):
    def row(version, values):
        return {
            "serverVersion": version,
            "values": {c.name: render(value, c.type) for c, value in zip(segment.columns, values, strict=True)},
        }

    blocks = [[row(*record) for record in block] for block in segment.blocks]
    head = {"magic": "SSG2", "formatVersion": 1, "table": segment.table, "schemaVersion": segment.schema_version}
    return {**head, "columns": render(segment.columns), "blocks": blocks}


def cases(fixtures, kind, group):
    folder = fixtures / "vectors" / kind
    listed = json.loads((folder / "manifest.json").read_text())[group]
    assert listed
    return [
        (case, *((folder / case[key]).read_bytes() if key in case else None for key in ("bin", "json")))
        for case in listed
    ]


@pytest.mark.parametrize("kind", ["request", "response"])
def test_messages_round_trip(fixtures, kind):
    for case, data, rendering in cases(fixtures, kind, "cases"):
        message = decode_message(data)
        assert render_message(message) == json.loads(rendering), case["name"]
        assert encode_message(message.wire, message.kind, message.frames) == data, case["name"]


def test_segments_round_trip(fixtures):
    for case, data, rendering in cases(fixtures, "segment", "cases"):
        segment = decode_segment(data)
        assert render_segment(segment) == json.loads(rendering), case["name"]
        assert encode_segment(segment) == data, case["name"]


def test_control_messages_round_trip(fixtures):
    for case, _, text in cases(fixtures, "realtime", "cases"):
        assert json.loads(encode_control(decode_control(text.decode()))) == json.loads(text), case["name"]


@pytest.mark.parametrize("kind", ["request", "response", "segment", "realtime"])
def test_invalid_vectors_fail_with_their_error(fixtures, kind):
    for case, data, text in cases(fixtures, kind, "invalid"):
        with refused(case["error"]):
            decode_control(text.decode()) if text else (decode_segment if kind == "segment" else decode_message)(data)
