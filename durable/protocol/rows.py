"""The positional row codec (§2.4)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, cast

import msgspec

from durable.protocol import binary
from durable.protocol.binary import Buffer, Reader
from durable.protocol.errors import invalid
from durable.protocol.jsontext import blob_id

ColumnType = Literal["string", "integer", "float", "boolean", "json", "bytes", "blob_ref", "crdt"]
COLUMN_TYPES: tuple[ColumnType, ...] = ("string", "integer", "float", "boolean", "json", "bytes", "blob_ref", "crdt")
"""In the order of their wire tags, from 1."""

Value = str | int | float | bool | bytes | None
Values = tuple[Value, ...]
Columns = Sequence[Sequence[Value]]
"""Many rows, as each column's values. With no rows there may be no columns."""


class WireColumn(msgspec.Struct, frozen=True):
    """What the codec needs to know of a column."""

    name: str
    type: ColumnType
    nullable: bool


def _read_bytes(reader: Reader) -> bytes:
    return bytes(reader.blob())


def _read_blob_ref(reader: Reader) -> str:
    value = reader.text()
    if blob_id(value) is None:
        raise invalid("a blob_ref value is not a canonical BlobRef")
    return value


_CODECS: dict[ColumnType, tuple[Callable[[Reader], Value], Callable[[Any], bytes]]] = {
    "string": (Reader.text, binary.text),
    "integer": (Reader.i64, binary.i64),
    "float": (Reader.f64, binary.f64),
    "boolean": (Reader.flag, binary.flag),
    "json": (Reader.json, binary.text),
    "bytes": (_read_bytes, binary.blob),
    "blob_ref": (_read_blob_ref, binary.text),
    "crdt": (_read_bytes, binary.blob),
}


class RowCodec:
    """Encodes and decodes the rows of one table under one schema version."""

    def __init__(self, columns: Sequence[WireColumn]) -> None:
        self.columns = tuple(columns)
        self._bitmap_size = (len(columns) + 7) // 8
        self._not_nullable = ~sum(1 << at for at, column in enumerate(columns) if column.nullable)
        self._readers = [(1 << at, _CODECS[column.type][0]) for at, column in enumerate(columns)]
        self._writers = [(1 << at, _CODECS[column.type][1]) for at, column in enumerate(columns)]

    def read(self, reader: Reader) -> Values:
        nulls = int.from_bytes(reader.take(self._bitmap_size), "little")
        if nulls & self._not_nullable:
            raise invalid("a null bit is set for padding or for a column that is not nullable")
        return tuple([None if nulls & bit else read(reader) for bit, read in self._readers])

    def decode(self, payload: Buffer) -> Values:
        reader = Reader(payload)
        values = self.read(reader)
        reader.finish("the row")
        return values

    def encode(self, values: Sequence[Value]) -> bytes:
        nulls, parts = 0, [b""]
        for (bit, write), value in zip(self._writers, values, strict=True):
            if value is None:
                nulls |= bit
            else:
                parts.append(write(value))
        if nulls & self._not_nullable:
            raise ValueError("null in a column that is not nullable")
        parts[0] = nulls.to_bytes(self._bitmap_size, "little")
        return b"".join(parts)

    def encode_many(self, columns: Columns, prefixes: Iterable[bytes]) -> list[bytes]:
        """Each row after its prefix. It goes a column at a time, which leaves most of the loops to the interpreter."""
        parts: list[Iterable[bytes]] = []
        nulls, always_null = [0] * len(columns[0] if columns else ()), 0
        for (bit, write), column, values in zip(self._writers, self.columns, columns, strict=bool(columns)):
            if (absent := values.count(None)) and not column.nullable:
                raise ValueError("null in a column that is not nullable")
            if absent == len(values):
                always_null |= bit
            elif absent:
                nulls = [known | bit if value is None else known for known, value in zip(nulls, values, strict=True)]
                parts.append([b"" if value is None else write(value) for value in values])
            elif write is binary.text:
                encoded = list(map(str.encode, cast(Sequence[str], values)))
                parts += written_once(binary.u32, list(map(len, encoded))), encoded
            else:
                parts.append(
                    written_once(write, values) if column.type in ("integer", "boolean") else map(write, values)
                )
        bitmaps = written_once(lambda bits: (bits | always_null).to_bytes(self._bitmap_size, "little"), nulls)
        return list(map(b"".join, zip(prefixes, bitmaps, *parts, strict=True)))


def transposed(rows: Iterable[Values]) -> Columns:
    return list(zip(*rows, strict=True))


def written_once(write: Callable[[Any], bytes], values: Sequence[Any]) -> Iterable[bytes]:
    """As `map`, for values that repeat."""
    return map({value: write(value) for value in set(values)}.__getitem__, values)
