"""What must hold of the other parsers on any bytes: each fails only with its own error, and gives what it promises."""

import io
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Literal
from uuid import UUID

import apsw
import msgspec

from durable import BlobRef, EpochMillis, Int64, Json, Row, Table
from durable.auth import jwks, tokens
from durable.backup import archive
from durable.load import cells, files
from durable.load.rows import BadRow
from durable.partition.admin.actions import ACTIONS
from durable.partition.admin.pages import Narrowed
from durable.partition.operations.gate import params_of
from durable.project.errors import ProjectError
from durable.protocol import bases, jsontext
from durable.protocol.errors import SyncError
from durable.schema import search
from durable.schema.fields import Misfit
from durable.storage import inspection


class Size(Enum):
    SMALL = "s"


class Line(msgspec.Struct):
    price: Decimal
    at: datetime | None = None


class Everything(Row):
    id: str
    at: datetime | None = None
    millis: EpochMillis | None = None
    day: date | None = None
    key: UUID | None = None
    price: Decimal | None = None
    big: Int64 | None = None
    size: Size | None = None
    state: Literal["open", "done"] | None = None
    lines: list[Line] | None = None
    number: int | None = None
    real: float | None = None
    flag: bool | None = None
    doc: Json | None = None
    file: BlobRef | None = None
    data: bytes | None = None


TABLE = Table("things", Everything, tenant_wide=True, search=["id"])
SPELLINGS = cells.Spelling(), cells.Spelling("%d/%m/%Y", UTC, ",")
SECRET = "s" * 32


def _text(data):
    return data.decode(errors="replace")


def push_bases(data):
    with suppress(SyncError):
        found = bases.decode_bases(data, 2)
        assert bytes(bases.encode_bases(found).payload) == data
        for base in (each for each in found if each and each.changed is not None):
            assert isinstance(bases.unpack_changed(base.changed), dict | None)


def typed_value(data):
    """What a client pushes as a time, a decimal or a document is stored in one spelling, which a hook can read."""
    for column in (each for each in TABLE.columns if each.field):
        value = int.from_bytes(data[:6], signed=True) * 40 if column.type == "integer" else _text(data)
        if column.type != "json" or jsontext.is_json(value):
            try:
                stored = column.checked(value)
            except Misfit:
                continue
            assert column.checked(stored) == stored
            column.to_python(stored)


def cell(data):
    for column in TABLE.columns:
        for spelling in SPELLINGS:
            try:
                value = cells.parse(column, _text(data), spelling)
            except ValueError:
                continue
            assert column.takes(value)
    assert cells.unescaped(cells.escaped(_text(data))) == _text(data)


def _rows_file(reader, data):
    with suppress(ProjectError):
        for line in reader(io.StringIO(_text(data), newline=""), files.Columns(TABLE, True), SPELLINGS[0]):
            with suppress(BadRow):
                assert all(each is None or TABLE.columns[at].takes(each) for at, each in line.read().items())


def csv_file(data):
    _rows_file(files.CsvFile, data)


def json_lines(data):
    _rows_file(files.json_lines, data)


@cache
def _search_index():
    connection = apsw.Connection(":memory:")
    connection.execute(search.create(TABLE))
    return connection


def search_text(data):
    """Whatever is typed, it is never syntax."""
    name = f'"{search.name(TABLE)}"'
    for fuzzy in (False, True):
        expression = search.expression(TABLE, "tenant", _text(data[:100]), fuzzy=fuzzy)
        assert _search_index().execute(f"SELECT 1 FROM {name} WHERE {name} MATCH ?", (expression,)).fetchall() == []


def token(data):
    """As a token, as a key set, and as the claims of a token that is signed."""
    signed = tokens.sign(msgspec.Raw(data), SECRET)
    for attempt in (
        lambda: tokens.verify(_text(data), SECRET),
        lambda: jwks.Signed.of(_text(data), ["HS256"]).claims(),
        lambda: jwks.parse_key_set(_text(data)),
        lambda: tokens.identity_of(tokens.verify(signed, SECRET), 0),
    ):
        with suppress(ValueError):
            attempt()


def parameters(data):
    """Of an operation, and of each admin action."""
    with suppress(ValueError):
        given = jsontext.parse(_text(data))
        with suppress(SyncError):
            assert isinstance(params_of(given, Everything), Everything)
    for kind in dict.fromkeys(action.params for action in ACTIONS.values()):
        with suppress(msgspec.DecodeError, SyncError):
            if isinstance(asked := msgspec.json.decode(data, type=kind, strict=False), Narrowed):
                for listing in (inspection.CLIENTS, inspection.COMMITS, inspection.REJECTIONS):
                    assert listing.statements(asked.wanted(listing))


def backup(data):
    with suppress(ProjectError):
        for line in archive.read(Path("backup"), io.BytesIO(data)):
            assert isinstance(line, archive.Line)


_VALUES = [
    *(b"2026-01-02T03:04:05.678+01:00", b"2026-01-31", b"31/1/2026 3:04 PM", b"-1.234,50", b"1.5e3", b"open"),
    *(b"0b6f1e0e-6a3c-4a6e-9d55-0d1f6c2f7a11", b'[{"price":"1.50","at":"2026-01-02T03:04:05Z"}]'),
]
_OBJECT = b'{"id":"a","at":"2026-01-02T03:04:05Z","price":"1.50","number":1,"real":0.5,"lines":[{"price":"2"}]}'
_CLAIMS = b'{"sub":"a","partition":"p","exp":99,"nbf":0,"scopes":{"a":["1"],"b":{"2":"role"}}}'
_BACKUP = Path(__file__).parents[1] / "release/records/7a528f0/in_use/files/backup.jsonl"

PARSERS = {
    push_bases: [bytes(bases.encode_bases([bases.Base(1, bases.pack_changed({"a": [1, "b"]})), None]).payload)],
    typed_value: _VALUES,
    cell: _VALUES[2:5],
    csv_file: [b'title\nid;price;day\n"a;b";1,5;2026-01-31\n'],
    json_lines: [_OBJECT],
    search_text: ['caf\xe9 "OR" \u6771\u4eac*'.encode()],
    token: [_CLAIMS, tokens.sign({"sub": "a"}, SECRET).encode(), b'{"keys":[{"kty":"EC","crv":"P-256","x":"a"}]}'],
    parameters: [_OBJECT, b'{"after":"[1,\\"a\\",\\"b\\"]","limit":"5","order":"-seq","search":"a"}'],
    backup: [b"".join(_BACKUP.read_bytes().splitlines(keepends=True)[:2])],
}
"""Each with the valid inputs that fuzzing starts from."""
