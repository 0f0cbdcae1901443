"""Rows segments, the SSG2 format (§5.2)."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import msgspec

from durable.protocol import binary
from durable.protocol.binary import Buffer, Reader
from durable.protocol.errors import invalid
from durable.protocol.rows import COLUMN_TYPES, Columns, RowCodec, Values, WireColumn, written_once

_OPENING = b"SSG2\x01\x00\x00\x00"  # magic, format version 1, no flags
BLOCK_ROWS = 1000
BLOCK_BYTES = 256 * 1024


class RowsSegment(msgspec.Struct):
    """A decoded segment."""

    table: str
    schema_version: int
    columns: list[WireColumn]
    blocks: list[list[tuple[int, Values]]]
    """Each row with its server version."""


def record(codec: RowCodec, version: int, values: Values) -> bytes:
    return binary.i64(version) + codec.encode(values)


def records(codec: RowCodec, versions: Sequence[int], columns: Columns) -> list[bytes]:
    return codec.encode_many(columns, written_once(binary.i64, versions))


def into_blocks(records: list[bytes]) -> Iterator[list[bytes]]:
    start = 0
    while block := records[start : start + BLOCK_ROWS]:
        if sum(map(len, block)) > BLOCK_BYTES:
            del block[bisect_left(list(accumulate(map(len, block))), BLOCK_BYTES) + 1 :]
        yield block
        start += len(block)


def assemble(table: str, schema_version: int, columns: Sequence[WireColumn], blocks: Iterable[list[bytes]]) -> bytes:
    """A segment from blocks of rows that `record` has encoded."""
    parts = [_OPENING, binary.text(table), binary.i32(schema_version), binary.u16(len(columns))]
    for column in columns:
        parts += binary.text(column.name), binary.choice(COLUMN_TYPES, column.type), binary.flag(column.nullable)
    for block in blocks:
        parts += binary.u32(len(block)), binary.u32(sum(map(len, block))), *block
    parts.append(binary.u32(0))
    return b"".join(parts)


def encode_segment(segment: RowsSegment) -> bytes:
    codec = RowCodec(segment.columns)
    blocks = ([record(codec, *row) for row in block] for block in segment.blocks)
    return assemble(segment.table, segment.schema_version, segment.columns, blocks)


def decode_segment(data: Buffer) -> RowsSegment:
    reader = Reader(data)
    if reader.take(len(_OPENING)) != _OPENING:
        raise invalid("not a rows segment of format version 1")
    table, schema_version = reader.text(), reader.i32()
    columns = [
        WireColumn(reader.text(), reader.choice(COLUMN_TYPES, "column type"), reader.flag())
        for _ in range(reader.u16())
    ]
    codec, blocks = RowCodec(columns), []
    while count := reader.u32():
        rows = Reader(reader.blob())
        block = [(rows.i64(), codec.read(rows)) for _ in range(count)]
        rows.finish("a block's rows")
        if any(version < 1 for version, _ in block):
            raise invalid("a segment row has a server version below 1")
        blocks.append(block)
    reader.finish("the segment's end marker")
    return RowsSegment(table, schema_version, columns, blocks)
