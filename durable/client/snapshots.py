"""The rows of a bootstrap segment, checked against the schema (§5.2, §5.3)."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from durable.client.errors import ClientError, bad_reply
from durable.protocol.binary import Buffer
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE
from durable.protocol.responses import SegmentInline, SegmentRef
from durable.protocol.rows import Values
from durable.protocol.segments import decode_segment
from durable.schema.sqltext import quote
from durable.schema.table import Table

ACCEPT = ACCEPT_INLINE | ACCEPT_EXTERNAL | (ACCEPT_SQLITE if hasattr(sqlite3.Connection, "deserialize") else 0)
"""Without signed URLs, every segment comes from under the URL that the client was given."""


def check_reference(reference: SegmentRef, table: str, pin: int) -> None:
    is_paged = reference.row_cursor is not None or reference.next_row_cursor is not None
    is_bad_image = reference.media_type == "sqlite" and (is_paged or not ACCEPT & ACCEPT_SQLITE)
    if is_bad_image or reference.url is not None or (reference.table, reference.as_of_commit_seq) != (table, pin):
        raise bad_reply("the server offered a segment that was not asked for")


def rows_in(
    frame: SegmentInline | SegmentRef, data: Buffer, table: Table[Any], schema_version: int
) -> Iterator[tuple[int, Values]]:
    """Each row with its version."""
    if isinstance(frame, SegmentRef) and frame.media_type == "sqlite":
        yield from _image_rows(frame, data, table, schema_version)
        return
    segment = decode_segment(data)
    found, wanted = (
        [(column.name, column.type, column.nullable) for column in columns]
        for columns in (segment.columns, table.columns)
    )
    if (segment.table, segment.schema_version, found) != (table.name, schema_version, wanted):
        raise _mismatch(table)
    for block in segment.blocks:
        yield from block


def _image_rows(ref: SegmentRef, data: Buffer, table: Table[Any], schema_version: int) -> Iterator[tuple[int, Values]]:
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as image:
        try:
            image.deserialize(data)
            about = image.execute(
                'SELECT format, "table", schemaVersion, asOfCommitSeq, scopeDigest, rowCount FROM _syncular_segment'
            ).fetchmany(2)
            if about != [(1, ref.table, schema_version, ref.as_of_commit_seq, ref.scope_digest, ref.row_count)]:
                raise bad_reply("an image is not the one that its reference describes")
            rows = image.execute(f"SELECT * FROM {quote(table.name)}")
            if [column[0] for column in rows.description] != [*table.positions, "_syncular_version"]:
                raise _mismatch(table)
            for row in rows:
                yield row[-1], row[:-1]
        except sqlite3.DatabaseError as error:
            raise bad_reply(f"an image cannot be read: {error}") from None


def _mismatch(table: Table[Any]) -> ClientError:
    return ClientError("sync.schema_mismatch", f"the server's table {table.name} has other columns than the client's")
