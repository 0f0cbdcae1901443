"""The codec, beyond the golden vectors."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durable.protocol import binary, jsontext, operations
from durable.protocol import requests as q
from durable.protocol import responses as r
from durable.protocol.control import decode_control, encode_control
from durable.protocol.details import encode_details
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.errors import SyncError
from durable.protocol.frame import UnknownFrame
from durable.protocol.rows import RowCodec, WireColumn, transposed
from durable.protocol.scopes import as_sets, canonical_json, effective_scopes
from durable.protocol.segments import RowsSegment, decode_segment, encode_segment
from simulation.decoders import DECODERS
from simulation.parsers import PARSERS
from support.servers import refused

import wire_values
from wire_values import VALUES

HEADER, PULL, UNKNOWN = q.ReqHeader("c", 1), q.PullHeader(), UnknownFrame(0x17, b"x")
PUSH = q.PushCommit("c1", [q.PushOperation("t", "r", "upsert", 3, b"\0"), q.PushOperation("t", "r", "delete")])
SUB = q.Subscription("s", "t", {"a": ["1", "2"], "b": []}, '{"x": 1}', 4, "null")
RESPONSE, START, END = r.RespHeader(None, 1, "e", False), r.SubStart("s", "active", "", {}, False), r.SubEnd(1)
COMMIT = r.CommitFrame(1, 2, "a", ["t"], [r.Change(0, "r", "delete", None, {"a": "1"}, None)])
SEGMENT = r.SegmentInline(encode_segment(RowsSegment("t", 1, [WireColumn("id", "string", False)], [[(1, ("r",))]])))
RESULT = r.PushResult("c1", "rejected", None, [r.Failed(0, "x", "y")])
DETAILS = r.PushResultDetails("c1", [r.Detail(0, '{"reason":"why"}')])
ERROR = r.ErrorFrame("sync.forbidden", "m", "forbidden", False, "checkPermissions")
LEASE = r.Lease("l", 5)


@pytest.mark.parametrize(
    ("kind", "frames"),
    [
        ("request", [HEADER, PUSH, UNKNOWN, PUSH, PULL, SUB, UNKNOWN]),
        ("response", [RESPONSE, LEASE, RESULT, DETAILS, RESULT, START, COMMIT, END, START, SEGMENT, SEGMENT, END]),
        ("response", [RESPONSE, START, COMMIT, UNKNOWN, ERROR]),
    ],
)
def test_legal_orders_round_trip(kind, frames):
    assert decode_message(encode_message(2, kind, frames)).frames == frames


@pytest.mark.parametrize(
    ("kind", "frames"),
    [
        ("request", []),
        ("request", [HEADER]),
        ("request", [HEADER, UNKNOWN]),
        ("request", [UNKNOWN, HEADER, PULL]),
        ("request", [HEADER, SUB]),
        ("request", [HEADER, PULL, PUSH]),
        ("request", [HEADER, PULL, PULL]),
        ("request", [HEADER, PULL, END]),
        ("response", [RESPONSE, START]),
        ("response", [RESPONSE, COMMIT]),
        ("response", [RESPONSE, START, COMMIT, SEGMENT, END]),
        ("response", [RESPONSE, START, END, RESULT]),
        ("response", [RESPONSE, LEASE, LEASE]),
        ("response", [RESPONSE, DETAILS]),
        ("response", [RESPONSE, ERROR, UNKNOWN]),
    ],
)
def test_illegal_orders_are_decode_errors(kind, frames):
    with refused("sync.invalid_request"):
        decode_message(encode_message(2, kind, frames))


def test_a_registered_frame_type_cannot_be_sent_as_unknown():
    with pytest.raises(ValueError, match="registered"):
        encode_message(2, "request", [HEADER, UnknownFrame(0x12, b"")])


def test_map_keys_order_by_utf16_units():
    low, high = "\U0001f600", "\uff5e"
    assert list(binary.Reader(binary.scope_lists({high: [], low: []})).scope_lists()) == [low, high]
    assert json.loads(canonical_json({"k": [high, low, low]})) == {"k": [low, high]}
    in_byte_order = binary.sequence(binary.text(key) + binary.u32(0) for key in (high, low))
    with refused("sync.invalid_request"):
        binary.Reader(in_byte_order).scope_lists()


@given(st.lists(st.sampled_from(sorted(VALUES)).flatmap(lambda t: st.tuples(st.just(t), st.none() | VALUES[t]))))
def test_rows_round_trip(cells):
    codec = RowCodec([WireColumn(str(at), kind, True) for at, (kind, _) in enumerate(cells)])
    values = tuple(value for _, value in cells)
    assert codec.decode(codec.encode(values)) == values


@given(st.data(), st.lists(st.sampled_from(sorted(VALUES)), min_size=1, max_size=10))
def test_many_rows_encode_as_each_does_alone(data, kinds):
    codec = RowCodec([WireColumn(str(at), kind, True) for at, kind in enumerate(kinds)])
    rows = data.draw(st.lists(st.tuples(*(st.none() | VALUES[kind] for kind in kinds)), max_size=3))
    assert codec.encode_many(transposed(rows), [b"!"] * len(rows)) == [b"!" + codec.encode(row) for row in rows]


@settings(max_examples=500)
@given(st.data())
def test_damaged_messages_fail_cleanly_or_stay_canonical(data):
    kind, frames = data.draw(
        st.sampled_from(
            [("request", [HEADER, PUSH, PULL, SUB]), ("response", [RESPONSE, RESULT, DETAILS, START, SEGMENT, END])]
        )
    )
    body = bytearray(encode_message(2, kind, frames))
    for _ in range(data.draw(st.integers(1, 3))):
        body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(SyncError):
        message = decode_message(body)
        assert encode_message(message.wire, message.kind, message.frames) == body


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from([*'[]{},:" \n\\-.', "0", "1", "e", '"a"', "true", "null", "\\u00e9", "\x01"]), max_size=9)
)
def test_json_check_agrees_with_the_standard_library(pieces):
    text = "".join(pieces)
    try:
        json.loads(text)
    except ValueError:
        expected = False
    else:
        expected = True
    assert jsontext.is_json(text) == expected


def test_json_check_bounds_depth_and_takes_no_extensions():
    assert jsontext.is_json("[" * 500 + '"[[\\"[", "\\ud800"' + "]" * 500)
    assert not any(map(jsontext.is_json, ["[" * 501 + "]" * 501, "NaN", "Infinity", "", "\ufeff1", "[1,]", "{1:2}"]))


@pytest.mark.parametrize(
    "fields",
    [
        '"byteLength":1,"blobId":ID',
        '"blobId":ID',
        '"blobId":ID,"blobId":ID,"byteLength":1',
        '"blobId":ID,"byteLength":-1',
        '"blobId":ID,"byteLength":true',
        '"blobId":ID,"byteLength":1,"name":7',
        '"blobId":ID,"byteLength":1,"more":""',
        '"blobId":"x","byteLength":1',
    ],
)
def test_blob_refs_must_be_canonical(fields):
    assert jsontext.blob_id("{" + fields.replace("ID", f'"sha256:{"0" * 64}"') + "}") is None


@pytest.mark.parametrize(
    "details",
    [
        {},
        {"reason": "Not a token"},
        {"fieldPaths": ["a", "a"]},
        {"fieldPaths": ["a b"]},
        {"references": {"k": " x"}},
        {"references": {"k": "a\nb"}},
        {"other": 1},
        {"fieldPaths": [f"{'a' * 150}{n}" for n in range(32)]},
    ],
)
def test_details_are_bounded(details):
    with pytest.raises(ValueError):
        encode_details(details)


def test_scope_rules():
    allowed = as_sets({"org": ["a", "b"], "project": ["*"]})
    assert effective_scopes({"org": ["b", "c", "b"], "project": ["x"]}, allowed) == {"org": ["b"], "project": ["x"]}
    for requested in ({}, {"org": ["c"], "project": ["x"]}, {"team": ["a"]}, {"project": []}):
        assert effective_scopes(requested, allowed) is None


def test_every_cut_of_a_message_is_a_decode_error():
    frames = [RESPONSE, LEASE, RESULT, DETAILS, START, COMMIT, END, START, SEGMENT, END, ERROR]
    for body in (encode_message(2, "request", [HEADER, PUSH, PULL, SUB]), encode_message(2, "response", frames)):
        for damaged in (*(body[:length] for length in range(len(body))), body + b"\0"):
            with refused("sync.invalid_request"):
                decode_message(damaged)


@settings(max_examples=60)
@given(wire_values.MESSAGES)
def test_any_message_round_trips(message):
    assert decode_message(encode_message(message.wire, message.kind, message.frames)) == message


@settings(max_examples=60)
@given(wire_values.segments())
def test_any_segment_round_trips(segment):
    assert decode_segment(encode_segment(segment)) == segment


@given(wire_values.CONTROLS)
def test_any_control_message_round_trips(message):
    assert decode_control(encode_control(message)) == message


@given(wire_values.PARAMETERS)
def test_any_operation_value_round_trips_with_its_type(value):
    assert repr(operations.decode(operations.encode("query", params=value))["params"]) == repr(value)


@pytest.mark.parametrize("check", DECODERS | PARSERS)
def test_the_fuzzers_checks_hold_one_bit_away_from_valid_inputs(check):
    for example in (DECODERS | PARSERS)[check]:
        for at, byte in enumerate(example):
            for bit in (1, 128):
                check(example[:at] + bytes([byte ^ bit]) + example[at + 1 :])
