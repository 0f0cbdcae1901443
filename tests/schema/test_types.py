"""Each column type's record agrees with itself, with SQLite and with the manual."""

import math
from contextlib import closing

import apsw
import msgspec
import pytest

from durable.protocol.rows import COLUMN_TYPES
from durable.schema.columns import render_key
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.types import KINDS
from support import ROOT

REFERENCE = '{"blobId":"sha256:' + "0" * 64 + '","byteLength":1}'
VALUES = {
    "string": ["", "é\0😀", "007"],
    "integer": [0, 1 - 2**53, 2**53 - 1],
    "float": [0.1, 5e-324, -math.inf],
    "boolean": [False, True],
    "json": ["1", '{"a": [1.0]}'],
    "bytes": [b"", b"\0\xff"],
    "blob_ref": [REFERENCE],
    "crdt": [b"\0\0"],
}


@pytest.mark.parametrize("name", COLUMN_TYPES)
def test_values_come_back_from_sqlite_as_they_went_in(name):
    kind = KINDS[name]
    pack, parse, read = (each or (lambda value: value) for each in (kind.packer(True), kind.parser(), kind.reader()))
    with closing(apsw.Connection(":memory:")) as database:
        database.execute(f"CREATE TABLE t (v {kind.sql} NOT NULL DEFAULT {kind.zero})")
        for value in VALUES[name]:
            packed = msgspec.json.encode([pack(value)]).decode()
            database.execute(f"DELETE FROM t; INSERT INTO t SELECT {kind.unpack_sql('?1', 0)}", [packed])
            ((selected, stored, fits, key),) = database.execute(
                f"SELECT {kind.select_sql('v')}, v, {kind.fits_sql('v')}, {kind.key_sql('v')} FROM t"
            )
            assert list(map(repr, (parse(selected), read(stored), kind.from_sqlite(stored)))) == [repr(value)] * 3
            assert kind.holds(value) and fits
            if kind.is_key:
                assert (key, kind.parse_key(key)) == (render_key(value), value)


@pytest.mark.parametrize("kind", (KINDS | MAPPED_KINDS).values(), ids=KINDS | MAPPED_KINDS)
def test_the_manual_has_the_types_names(kind):
    rows = [line for line in (ROOT / "docs/schema.md").read_text("utf-8").splitlines() if f"| {kind.name} |" in line]
    assert any(
        f"| {kind.sql} | `{kind.typescript}` |" in row and kind.spelling.replace("Any", "list") in row for row in rows
    )
