"""The backup file: JSON Lines, closed by the SHA-256 of all that came before. docs/backups.md has the format."""

import base64
import hashlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from durable.project.errors import ProjectError
from durable.protocol.rows import Value
from durable.schema.shape import TableShape

FORMAT = "durable-edge-sync-partition"
VERSION = 1
BLOB_CHUNK_BYTES = 768 * 1024
MAX_LINE_BYTES = 16_000_000


class Line(msgspec.Struct, tag_field="kind", tag=str.lower):
    """The base of the file's lines."""


class Header(Line):
    """The first line: whose backup this is, and of which schema."""

    format: str
    version: int
    partition: str
    seq: int
    exported_at: int
    schema_version: int
    tables: list[TableShape]


class Row(Line):
    """One row of a synced table."""

    table: str
    version: int
    values: dict[str, Any]


class Record(Line):
    """A stored result, a reaction or a client id's binding."""

    of: str
    values: dict[str, Any]


class Blob(Line):
    """Its chunks follow."""

    id: str
    size: int


class Chunk(Line):
    """A piece of a blob's bytes."""

    data: bytes


class End(Line):
    """The last line, with the checksum."""

    sha256: str


_decode = msgspec.json.Decoder(Header | Row | Record | Blob | Chunk | End).decode


def to_json(values: Mapping[str, Value]) -> dict[str, Any]:
    """JSON has no bytes and no infinity, so each of those becomes an object."""

    def plain(value: Value) -> object:
        if isinstance(value, bytes):
            return {"base64": value}
        return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    return {name: plain(value) for name, value in values.items()}


def from_json(values: Mapping[str, Any]) -> dict[str, Value]:
    def exact(value: Any) -> Any:
        match value:
            case {"base64": str(text)}:
                return base64.b64decode(text, validate=True)
            case {"float": "inf" | "-inf" as text}:
                return float(text)
            case dict() | list():
                raise ValueError("a value is neither a scalar, bytes nor an infinity")
        return value

    return {name: exact(value) for name, value in values.items()}


class Writer:
    """Writes the lines, and keeps their checksum."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = hashlib.sha256()

    def write(self, line: Line) -> None:
        data = msgspec.json.encode(line) + b"\n"
        self._hash.update(data)
        self._file.write(data)

    def end(self) -> None:
        self.write(End(self._hash.hexdigest()))


def read(path: Path, file: IO[bytes]) -> Iterator[Line]:
    """Every line, from the header to the end. The file is known to be whole only once the last has come."""
    digest, number, line = hashlib.sha256(), 0, None
    file.seek(0)
    while data := file.readline(MAX_LINE_BYTES):
        number += 1
        if number == 1:
            _check_version(path, data)
        try:
            if isinstance(line, End) or not data.endswith(b"\n"):
                raise ValueError("it is cut short, or goes on past its end")
            line = _decode(data)
            if isinstance(line, Header) != (number == 1):
                raise ValueError("the header is out of place")
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise ProjectError(f"{path} is damaged at line {number}: {error}") from None
        if isinstance(line, End) and data != msgspec.json.encode(End(digest.hexdigest())) + b"\n":
            raise ProjectError(f"{path} was altered after it was exported: its checksum does not match")
        digest.update(data)
        yield line
    if not isinstance(line, End):
        raise ProjectError(f"{path} is cut short: its last line is missing")


def _check_version(path: Path, first_line: bytes) -> None:
    try:
        header = msgspec.json.decode(first_line, type=dict[str, Any])
    except (ValueError, RecursionError, msgspec.DecodeError):
        header = {}
    if header.get("format") != FORMAT:
        raise ProjectError(f"{path} is no partition's export, or was saved again in another encoding")
    if header.get("version") != VERSION:
        raise ProjectError(f"{path} has format version {header.get('version')!r}; upgrade durable-edge-sync")
