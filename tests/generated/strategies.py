"""Declarations, and rows for them."""

import json
from functools import partial
from typing import NamedTuple
from uuid import UUID

import msgspec
from hypothesis import strategies as st
from msgspec.structs import replace

from durable.protocol.jsontext import content_id
from durable.schema.columns import Column
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.shape import IndexShape, TableShape
from durable.schema.table import with_implicit
from generated.builder import quoted

BLOBS = [b"", b"one", b"\x00\xff two"]
REFERENCES = [json.dumps({"blobId": content_id(data), "byteLength": len(data)}) for data in BLOBS]
PARENT = "parent of "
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
    "uuid": [str(UUID(int=number)) for number in (0, 10, 2**128 - 1)],
    "date": ["0001-01-01", "2024-02-29", "9999-12-31"],
    "int64": ["0", "9", "10", str(-(2**63)), str(2**63 - 1)],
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
    **{name: st.sampled_from(KEYS[name]) for name in ("uuid", "date", "int64")},
    "datetime": st.sampled_from(["0001-01-01T00:00:00.000Z", "2026-01-02T03:04:05.678Z", "9999-12-31T23:59:59.999Z"]),
    "epoch_millis": st.sampled_from([-62_135_596_800_000, -1, 0, 253_402_300_799_999]),
    "decimal": st.sampled_from(["0", "0.00", "1.5", "1.50", "-1.5", "10", f"-{'9' * 45}.{'9' * 45}"]),
    "document": st.sampled_from(["[]", '{"a":[1,"é"]}']),
}


class Case(NamedTuple):
    shapes: list[TableShape]
    writes: list[tuple[int, tuple, bool]]
    """Each one's table, values, and whether it deletes that row."""
    links: tuple[tuple[int, str, str], ...] = ()
    """Each a table, its column that refers to another of its rows, and what a delete does."""
    sequences: tuple[tuple[int, str], ...] = ()

    @property
    def declarations(self):
        return msgspec.json.encode([self.shapes, self.links, self.sequences]).decode()


def _some(names, least, most):
    return st.lists(st.sampled_from(names), min_size=least, max_size=most, unique=True) if names else st.just([])


def _distinct_names(least, most):
    return st.lists(NAMES, min_size=least, max_size=most, unique_by=str.lower)


@st.composite
def _column(draw, name, is_key):
    kind = draw(st.sampled_from(sorted(KEYS if is_key else VALUES)))
    encrypted = draw(st.sampled_from([None, None, "string"])) if kind == "bytes" else None
    mapped, merger = MAPPED_KINDS.get(kind), "last" if kind == "crdt" else None
    wire = mapped.name if mapped else kind
    return Column(name, wire, not is_key and draw(st.booleans()), 1, merger, encrypted, mapped and kind)


@st.composite
def _shape(draw, name, index_names):
    names = draw(_distinct_names(1, 8))
    parts = draw(_some(names, 1, draw(st.sampled_from([1, 1, 3]))))
    columns = tuple(draw(_column(each, each in parts)) for each in names)
    may_scope = [column.name for column in columns if column.type_name in KEYS.keys() - {"int64"}]
    scoped = draw(_some(may_scope, 1, 3)) if draw(st.integers(0, 4)) else []
    variables = draw(st.lists(VARIABLES, min_size=len(scoped), max_size=len(scoped), unique=True))
    scopes = {
        f"s{at}:{{{variable}}}": column for at, (variable, column) in enumerate(zip(variables, scoped, strict=True))
    }
    implicit = [Column("added", "string", False)] * ((len(parts) > 1) + (not scopes))
    bare = TableShape(name, parts[0], (*columns, *implicit), scopes, tenant_wide=not scopes)
    bare = TableShape.of(replace(bare, key_parts=tuple(parts) if len(parts) > 1 else ()).table())
    if not draw(st.integers(0, 4)):
        return replace(bare, payload_only=True)
    ordered = [column.name for column in columns if column.mapped != "document"]
    indexes = tuple(IndexShape(each, tuple(draw(_some(ordered, 1, 3))), draw(st.booleans())) for each in index_names)
    checked = draw(_some([column.name for column in columns if column.type_name == "integer"], 0, 2))
    checks = {f"check.{names.index(each)}": f"length({quoted(each)}) != {FORBIDDEN_LENGTH}" for each in checked}
    search = draw(_some([column.name for column in columns if column.type_name == "string"], 0, 2))
    return replace(bare, indexes=indexes, checks=checks, search=tuple(search))


def _with_column(shape, column, unique):
    """After the declared ones, with an index of its own."""
    at, index = len(shape.fields()), IndexShape(f"{shape.name} by {column.name}", (column.name,), unique)
    return replace(shape, columns=(*shape.columns[:at], column, *shape.columns[at:]), indexes=(*shape.indexes, index))


def _row(shape):
    table = shape.table()

    def values(column):
        if column.name in (shape.primary_key, *shape.key_parts):
            return st.sampled_from(KEYS[column.type_name])
        if column.name in shape.scopes.values():
            return st.sampled_from(KEYS[column.type_name][1:4] + KEYS[column.type_name][:1])
        some = st.sampled_from(KEYS[column.type_name]) if column.name.startswith(PARENT) else VALUES[column.type_name]
        return st.none() | some if column.nullable else some

    return st.tuples(*(values(column) for _, column in shape.fields())).map(partial(with_implicit, table))


@st.composite
def cases(draw):
    names = draw(_distinct_names(1, 9).filter(lambda names: "json_each" not in map(str.lower, names[:3])))
    count = draw(st.integers(1, min(3, len(names))))
    shapes = [draw(_shape(name, names[count + at :: count])) for at, name in enumerate(names[:count])]
    links, sequences = [], []
    for at, shape in enumerate(shapes):
        if not shape.payload_only and not shape.key_parts and draw(st.booleans()):
            key = next(column for column in shape.columns if column.name == shape.primary_key)
            links.append((at, f"{PARENT}{draw(NAMES)}", draw(st.sampled_from(["cascade", "set_null"]))))
            shapes[at] = _with_column(shapes[at], replace(key, name=links[-1][1], nullable=True), unique=False)
        if not shape.payload_only and not draw(st.integers(0, 2)):
            sequences.append((at, f"numbered {draw(NAMES)}"))
            shapes[at] = _with_column(shapes[at], Column(sequences[-1][1], "integer", True), unique=True)
    is_delete = st.sampled_from([False] * (3 if links else 7) + [True])
    writes = st.one_of(*(st.tuples(st.just(at), _row(shape), is_delete) for at, shape in enumerate(shapes)))
    return Case(shapes, draw(st.lists(writes, min_size=6, max_size=16)), tuple(links), tuple(sequences))
