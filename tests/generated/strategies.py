"""Declarations, and rows for them."""

import json
from typing import NamedTuple

import msgspec
from hypothesis import strategies as st

from durable.protocol.jsontext import content_id
from durable.schema.columns import Column
from durable.schema.shape import IndexShape, TableShape
from generated.builder import quoted

BLOBS = [b"", b"one", b"\x00\xff two"]
REFERENCES = [json.dumps({"blobId": content_id(data), "byteLength": len(data)}) for data in BLOBS]
WORD = "needle"
FORBIDDEN_LENGTH = 3
"""Each check refuses a value whose text has this length."""

_SQL_WORDS = "select order null true rowid oid _rowid_ main temp excluded json_each rank match new old"
_KITS_ALIASES = "t j r f c p w n v c0 c1 v0 k0 id ids key value type found fits size tenant entry used items name sql"
_PUNCTUATED = ['a "b"', "it's", "a b", " a", "a.b", "[x]", "`", "?1", "?2", ":wanted", "--", "/*", "{}", "%", "*", "\\"]
_MISLEADING = ["no such table", "x SQLITE_TOOBIG", "BEGIN", "x_v1", "a:old:b", "0", "-1", "__proto__", "é", "É", "😀"]
NAMES = st.sampled_from([*_SQL_WORDS.split(), *_KITS_ALIASES.split(), *_PUNCTUATED, *_MISLEADING]) | st.text(
    st.characters(categories=["L", "N", "P", "S"], exclude_characters=";_"), min_size=1, max_size=6
)
VARIABLES = st.sampled_from(["org", "project_id", "a b", "é'\"", "0"])

_LARGEST = 2**53 - 1
KEYS = {
    "string": ["a", "B", "é\"'", "0", "007", "a\0b", "😀", "\uff5e", " ", "null", "[1]"],
    "integer": [0, 1, -1, 10, 9, _LARGEST, -_LARGEST],
    "boolean": [False, True],
}
VALUES = {
    "string": st.sampled_from(["", WORD, f"a {WORD.upper()}!", "1e3", "\0", "\r\n", "\\u0000"]) | st.text(max_size=8),
    "integer": st.sampled_from(KEYS["integer"]) | st.integers(-_LARGEST, _LARGEST),
    "float": st.floats(allow_nan=False),
    "boolean": st.booleans(),
    "json": st.sampled_from(["null", "1", "1.0", ' {"a" : [1.0]} ', '"\\ud800"', "1e999", '"é"']),
    "bytes": st.binary(max_size=8),
    "crdt": st.binary(max_size=8),
    "blob_ref": st.sampled_from(REFERENCES),
}


class Case(NamedTuple):
    shapes: list[TableShape]
    writes: list[tuple[int, tuple, bool]]
    """Each one's table, values, and whether it deletes that row."""

    @property
    def declarations(self):
        return msgspec.json.encode(self.shapes).decode()


def _some(names, least, most):
    return st.lists(st.sampled_from(names), min_size=least, max_size=most, unique=True) if names else st.just([])


def _distinct_names(least, most):
    return st.lists(NAMES, min_size=least, max_size=most, unique_by=str.lower)


@st.composite
def _column(draw, name, is_key):
    kind = draw(st.sampled_from(sorted(KEYS if is_key else VALUES)))
    encrypted = draw(st.sampled_from([None, None, "string"])) if kind == "bytes" else None
    return Column(name, kind, not is_key and draw(st.booleans()), 1, "last" if kind == "crdt" else None, encrypted)


@st.composite
def _shape(draw, name, index_names):
    names = draw(_distinct_names(1, 8))
    key = draw(st.sampled_from(names))
    columns = tuple(draw(_column(each, each == key)) for each in names)
    scoped = draw(_some([column.name for column in columns if column.type in KEYS], 1, 3))
    variables = draw(st.lists(VARIABLES, min_size=len(scoped), max_size=len(scoped), unique=True))
    scopes = {
        f"s{at}:{{{variable}}}": column for at, (variable, column) in enumerate(zip(variables, scoped, strict=True))
    }
    if not draw(st.integers(0, 4)):
        return TableShape(name, key, columns, scopes, payload_only=True)
    indexes = tuple(IndexShape(each, tuple(draw(_some(names, 1, 3))), draw(st.booleans())) for each in index_names)
    checked = draw(_some([column.name for column in columns if column.type == "integer"], 0, 2))
    checks = {f"check.{names.index(each)}": f"length({quoted(each)}) != {FORBIDDEN_LENGTH}" for each in checked}
    search = draw(_some([column.name for column in columns if column.type == "string"], 0, 2))
    return TableShape(name, key, columns, scopes, indexes, checks=checks, search=tuple(search))


def _row(shape):
    def values(column):
        if column.name == shape.primary_key or column.name in shape.scopes.values():
            pool = KEYS[column.type]
            return st.sampled_from(pool) if column.name == shape.primary_key else st.sampled_from(pool[1:4] + pool[:1])
        return st.none() | VALUES[column.type] if column.nullable else VALUES[column.type]

    return st.tuples(*map(values, shape.columns))


@st.composite
def cases(draw):
    names = draw(_distinct_names(1, 9).filter(lambda names: "json_each" not in map(str.lower, names[:3])))
    count = draw(st.integers(1, min(3, len(names))))
    shapes = [draw(_shape(name, names[count + at :: count])) for at, name in enumerate(names[:count])]
    is_delete = st.sampled_from([False] * 7 + [True])
    writes = st.one_of(*(st.tuples(st.just(at), _row(shape), is_delete) for at, shape in enumerate(shapes)))
    return Case(shapes, draw(st.lists(writes, min_size=6, max_size=16)))
