"""Hypothesis strategies for everything that the protocol can carry."""

from hypothesis import strategies as st

from durable.protocol import control as c
from durable.protocol import requests as q
from durable.protocol import responses as r
from durable.protocol.envelope import Message
from durable.protocol.frame import UnknownFrame
from durable.protocol.rows import WireColumn
from durable.protocol.segments import RowsSegment, encode_segment


def maybe(values):
    return st.none() | values


def few(values, least=0):
    return st.lists(values, min_size=least, max_size=3)


def joined(*parts):
    return st.tuples(*parts).map(lambda lists: [frame for frames in lists for frame in frames])


def one(values):
    return values.map(lambda value: [value])


VALUES = {
    "string": st.text(),
    "integer": st.integers(-(2**53) + 1, 2**53 - 1),
    "float": st.floats(allow_nan=False),
    "boolean": st.booleans(),
    "json": st.sampled_from(["null", ' {"a" : [1.0]} ', '"\\ud800"', "1e999"]),
    "bytes": st.binary(),
    "blob_ref": st.just('{"blobId":"sha256:%s","byteLength":0}' % ("a" * 64)),
    "crdt": st.binary(),
}
I64, FLAG, JSON, BYTES = (VALUES[kind] for kind in ("integer", "boolean", "json", "bytes"))
I32, POSITIVE = st.integers(-(2**31), 2**31 - 1), st.integers(1, 2**31 - 1)
NAME = st.text("aB\0é\uff5e\U0001f600", min_size=1, max_size=3)
TEXT = st.just("") | NAME
SCOPES, STORED_SCOPES = st.dictionaries(TEXT, few(TEXT), max_size=3), st.dictionaries(TEXT, TEXT, max_size=3)


@st.composite
def segments(draw):
    columns = draw(st.lists(st.builds(WireColumn, TEXT, st.sampled_from(sorted(VALUES)), FLAG), max_size=10))
    row = st.tuples(*(maybe(VALUES[each.type]) if each.nullable else VALUES[each.type] for each in columns))
    return RowsSegment(draw(TEXT), draw(POSITIVE), columns, draw(few(few(st.tuples(POSITIVE, row), 1))))


_UPSERT, _DELETE = st.just("upsert"), st.just("delete")
_OPERATION = st.builds(q.PushOperation, TEXT, TEXT, _UPSERT, maybe(I64), BYTES) | st.builds(
    q.PushOperation, TEXT, TEXT, _DELETE, maybe(I64)
)
_UNKNOWN = st.builds(UnknownFrame, st.integers(0x20, 0xFF), BYTES)
_PULL = joined(
    one(st.builds(q.PullHeader, I32, I32, I32, st.integers(0, 15))),
    few(st.builds(q.Subscription, TEXT, TEXT, SCOPES, maybe(JSON), I64, maybe(JSON)) | _UNKNOWN),
)
_PUSH = st.builds(q.PushCommit, NAME, few(_OPERATION, 1))
_RECORDS = few(
    st.builds(r.Applied, I32)
    | st.builds(r.Conflict, I32, TEXT, TEXT, I64, BYTES)
    | st.builds(r.Failed, I32, TEXT, TEXT, FLAG)
)
_RESULT = st.builds(r.PushResult, TEXT, st.sampled_from(["applied", "cached"]), I64, _RECORDS) | st.builds(
    r.PushResult, TEXT, st.just("rejected"), st.none(), _RECORDS
)
_CHANGE = st.builds(r.Change, st.just(0), TEXT, _UPSERT, I64, STORED_SCOPES, BYTES) | st.builds(
    r.Change, st.just(0), TEXT, _DELETE, st.none(), STORED_SCOPES, st.none()
)
_ABOUT = TEXT, st.sampled_from(["rows", "sqlite"]), TEXT, I64, I64, I64, TEXT, maybe(TEXT), maybe(TEXT)
_SEGMENT = (
    st.builds(r.SegmentRef, *_ABOUT)
    | st.builds(r.SegmentRef, *_ABOUT, TEXT, I64)
    | st.builds(r.SegmentInline, segments().map(encode_segment))
)
_SECTION = joined(
    one(st.builds(r.SubStart, TEXT, st.sampled_from(["active", "revoked", "reset"]), TEXT, SCOPES, FLAG)),
    few(st.builds(r.CommitFrame, I64, I64, TEXT, few(TEXT, 1), few(_CHANGE))) | few(_SEGMENT),
    one(st.builds(r.SubEnd, I64, maybe(JSON))),
)


def _messages(wire):
    epoch = (NAME, FLAG) if wire > 1 else ()
    request = joined(
        one(st.builds(q.ReqHeader, NAME, POSITIVE, *map(maybe, epoch[:1]))), joined(few(_PUSH), _PULL) | few(_PUSH, 1)
    )
    response = joined(
        one(st.builds(r.RespHeader, maybe(I32), maybe(I32), *epoch)),
        st.lists(st.builds(r.Lease, NAME, I64), max_size=1),
        few(_RESULT | _UNKNOWN),
        few(_SECTION).map(lambda sections: [frame for section in sections for frame in section]),
        st.lists(st.builds(r.ErrorFrame, TEXT, TEXT, TEXT, FLAG, TEXT, maybe(JSON)), max_size=1),
    )
    return request.map(lambda frames: Message(wire, "request", frames)) | response.map(
        lambda frames: Message(wire, "response", frames)
    )


def _nested(leaves):
    return st.recursive(leaves, lambda inner: few(inner) | st.dictionaries(TEXT, inner, max_size=3), max_leaves=6)


_PLAIN = st.none() | FLAG | I64 | st.floats(allow_nan=False, allow_infinity=False) | TEXT
_DOCUMENT = st.dictionaries(TEXT, _nested(_PLAIN), max_size=2)
MESSAGES = _messages(1) | _messages(2)
PARAMETERS = _nested(_PLAIN | BYTES)
CONTROLS = st.one_of(
    st.builds(c.Hello, I64, TEXT, TEXT, TEXT, I64, I64, FLAG, I64),
    st.builds(c.Wake, I64, st.just(True), st.from_type(c.WakeReason), I64),
    st.builds(c.Heartbeat, I64),
    st.builds(c.Ack, I64),
    st.builds(c.Publish, NAME, maybe(_DOCUMENT)),
    st.builds(c.Presence, NAME, st.sampled_from(["join", "update"]), TEXT, TEXT, _DOCUMENT, I64),
    st.builds(c.Presence, NAME, st.just("leave"), TEXT, TEXT, st.none(), I64),
    st.builds(c.PresenceRefused, NAME, st.just("presence.forbidden"), I64),
)
