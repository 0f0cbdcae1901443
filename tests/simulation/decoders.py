"""What must hold of each decoder on any bytes: it fails only with SyncError, and what it accepts, it can write back."""

import json
from contextlib import suppress

from durable import Limits
from durable.partition.base.requests import decode_request
from durable.partition.memory.account import Account
from durable.partition.memory.budget import Budget
from durable.partition.memory.reservation import BodyMemory
from durable.partition.realtime.request_buffer import RequestBuffer
from durable.protocol import control, jsontext, operations
from durable.protocol import requests as q
from durable.protocol import responses as r
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.errors import SyncError
from durable.protocol.rows import COLUMN_TYPES, RowCodec, WireColumn
from durable.protocol.segments import RowsSegment, decode_segment, encode_segment
from durable.testing.fakes import MemoryHost

_LIMITS = Limits(request_operations=4, subscriptions=2)
_COLUMNS = [WireColumn(kind, kind, kind != "string") for kind in COLUMN_TYPES]
_CODEC = RowCodec(_COLUMNS)
_BLOB = '{"blobId":"sha256:%s","byteLength":1,"name":"n"}' % ("0" * 64)
_ROW = ("é", 1, 0.5, True, '{"a":[1e3,"\\ud800"]}', b"\0", _BLOB, b"")


def _accepted(decode, data):
    """A list of the result, or an empty one."""
    with suppress(SyncError):
        return [decode(data)]
    return []


def message(data):
    for found in _accepted(decode_message, data):
        assert encode_message(found.wire, found.kind, found.frames) == data


def request(data):
    """Over a socket, in two chunks, a request ends where it would over HTTP."""

    def assemble(data):
        assembly = RequestBuffer(_LIMITS, BodyMemory(Account(Budget(), "", MemoryHost(""), 1), ""))
        assembly.add(data[: len(data) // 2])
        assembly.add(data[len(data) // 2 :])
        return assembly.complete and assembly.body

    assembled = _accepted(assemble, data)
    if _accepted(lambda body: decode_request(body, _LIMITS), data):
        assert assembled == [data]


def segment(data):
    for found in _accepted(decode_segment, data):
        assert encode_segment(found) == data


def row(data):
    for found in _accepted(_CODEC.decode, data):
        assert _CODEC.encode(found) == data


def control_message(data):
    for found in filter(None, _accepted(control.decode_control, data.decode(errors="replace"))):
        assert control.decode_control(control.encode_control(found)) == found


def operation(data):
    kinds = operations.QueryRequest | operations.CommandRequest | operations.Watch | operations.Unwatch
    for found in _accepted(lambda body: operations.decode(body, kinds), data):
        params = getattr(found, "params", None)
        assert operations.decode(operations.encode("query", params=params))["params"] == params


def json_text(data):
    def refuse(constant):
        raise ValueError(constant)

    text = data.decode(errors="replace")
    found = jsontext.is_json(text)
    assert found or jsontext.blob_id(text) is None
    if text.count("[") + text.count("{") <= jsontext.MAX_VALUE_DEPTH:
        try:
            json.loads(text, parse_constant=refuse, parse_int=len)
        except ValueError:
            assert not found
        else:
            assert found


_SEGMENT = encode_segment(RowsSegment("t", 1, _COLUMNS, [[(1, _ROW)], [(2, ("", *[None] * 7))]]))
_PUSH = q.PushCommit("c", [q.PushOperation("t", "r", "upsert", 1, b"\0"), q.PushOperation("t", "r", "delete")])
_SUBSCRIPTION = q.Subscription("s", "t", {"a": ["1"], "b": []}, "{}", 4, "null")
_REQUESTS = [
    encode_message(w, "request", [q.ReqHeader("c", 1, "e"), _PUSH, q.PullHeader(), _SUBSCRIPTION]) for w in (1, 2)
]
_START = r.SubStart("s", "active", "", {"a": ["1"]}, True)
_RESPONSE = [
    r.RespHeader(1, 1, "e", False),
    r.Lease("l", 5),
    r.PushResult("c", "rejected", None, [r.Applied(0), r.Conflict(1, "c", "m", 2, b"\0"), r.Failed(2, "c", "m")]),
    r.PushResultDetails("c", [r.Detail(0, '{"fieldPaths":["a"],"reason":"why","references":{"k":"v"}}')]),
    *(_START, r.CommitFrame(1, 2, "a", ["t"], [r.Change(0, "r", "upsert", 1, {"a": "1"}, b"\0")]), r.SubEnd(1)),
    *(_START, r.SegmentInline(_SEGMENT), r.SegmentRef("i", "rows", "t", 1, 1, 1, "d", "a", "b", "u", 1)),
    r.ErrorFrame("c", "m", "k", True, "a", "{}"),
]
_CONTROLS = [
    control.Ack(1),
    control.Publish("k", {"a": [1.5, None]}),
    control.Presence("k", "join", "a", "c", {}, 1),
    control.Hello(1, "s", "a", "c", 1, 2, True, 3),
    control.Wake(1, True, "catchup-required", 2),
]
_COMMAND = operations.encode("command", clientId="c", operationId="o", requestId="r", params=[1, b"\0", None, True])

DECODERS = {
    message: [*_REQUESTS, encode_message(2, "response", _RESPONSE)],
    request: _REQUESTS,
    segment: [_SEGMENT],
    row: [_CODEC.encode(_ROW)],
    control_message: [control.encode_control(each).encode() for each in _CONTROLS],
    operation: [_COMMAND, _COMMAND.replace(b'"number","v":1}', b'"integer","v":"1"}')],
    json_text: [_BLOB.encode(), _ROW[4].encode()],
}
"""Each with the valid inputs that fuzzing starts from."""
