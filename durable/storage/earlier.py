"""The values that a commit replaced, which an undo brings back. They stay as long as the commit is in the log.

They are not in the log's body, which the first release sends to clients as it is. They are in the commit's own record
of `_sync_results`, in columns that only a rejection has used: `server_row` holds them, `schema_version` says that they
were kept, and `op_index` is what they count for in the partition's size. Those that do not fit, and those of a commit
with no record of its own, are in further records under the empty client id.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from durable.protocol.rows import Value
from durable.schema import ddl
from durable.schema.sqltext import quote, sum_of
from durable.schema.table import Table
from durable.storage import sizes
from durable.storage.commits import PART_BYTES
from durable.storage.database import Record, Statement, fields, for_each, to_json
from durable.storage.rows import LONG_VALUE_BYTES, RowSql

WHOLE_PAYLOAD = -1
"""Stands for a position where a payload-only table's encoded row was copied. The changed columns follow it."""

_INSERT = (
    "INSERT OR REPLACE INTO _sync_results (_sync_partition, client_id, operations, created_at, commit_id, seq, "
    "op_index, schema_version, server_row) SELECT ?1, '', 0, ?3"
)
_OWN = "_sync_results r ON r._sync_partition = ?1 AND r.client_id = c.client_id AND r.commit_id = c.commit_id"
_COMMITS = "json_each(?2) j CROSS JOIN _sync_commits c ON c._sync_partition = ?1 AND c.seq = j.value AND c.part = 0"
_FURTHER = "p._sync_partition = ?1 AND p.client_id = ''"
_PARTS = (
    f"{_FURTHER} AND p.commit_id > printf('earlier:%016d:p', j.value) "
    "AND p.commit_id < printf('earlier:%016d:q', j.value)"
)


class EarlierRow(msgspec.Struct, array_like=True, omit_defaults=True):
    """A row before a commit: the columns that were changed, or for a deleted row those that were not null."""

    version: int
    values: dict[int, Any]
    """By position, in the commit's schema version."""
    copied: list[tuple[int, int]] = []
    """The position and the bytes of each value that D1 has copied into a record of its own, one after the other."""


class Undone(msgspec.Struct, array_like=True):
    """What a step of an undo reverses."""

    seqs: list[int] = []
    counts: list[tuple[int, int]] = []
    """Each commit and row, by a digest, whose change to the counters it takes back."""


class Earlier(msgspec.Struct, array_like=True, omit_defaults=True):
    """What is kept for one commit."""

    rows: list[EarlierRow | None] = []
    """For each row, in the order in which the commit first changed it. None or missing for one that it inserted."""
    undoes: Undone | None = None


class Copy(NamedTuple):
    """Values that go from a stored row into a record without leaving D1."""

    table: str
    row_id: str
    number: int
    """The row's place in `Earlier.rows`."""
    positions: frozenset[int]


class ToKeep(NamedTuple):
    """An `Earlier`, as it is about to be stored."""

    packed: bytes = b""
    counted: int = 0
    copies: Sequence[Copy] = ()

    @property
    def fits_result(self) -> bool:
        return len(self.packed) <= LONG_VALUE_BYTES


def unpack(packed: bytes) -> Earlier:
    return msgspec.msgpack.decode(packed, type=Earlier) if packed else Earlier()


def _key(seq: int, rest: str = "") -> str:
    return f"earlier:{seq:016d}:{rest}"


def write_parts(by_seq: Mapping[int, ToKeep], now: int) -> list[Statement]:
    insert = f"{_INSERT}, ?2->>0, ?2->>1, ?2->>2, 0, unhex(?4)"
    return [
        Statement(insert, (to_json((_key(seq, f"p{start:09d}"), seq, 0 if start else kept.counted)), now, part))
        for seq, kept in by_seq.items()
        for start in range(0, len(kept.packed) or 1, PART_BYTES)
        for part in [memoryview(kept.packed)[start : start + PART_BYTES]]
    ]


def write_copies(tables: Mapping[str, RowSql], by_seq: Mapping[int, ToKeep], now: int) -> list[Statement]:
    """They go before the statements that change those rows."""
    items: dict[str, list[tuple[object, ...]]] = {}
    for seq, kept in by_seq.items():
        for table, row_id, number, positions in kept.copies:
            chosen = "".join("01"[at in positions] for at in range(max(positions) + 1))
            items.setdefault(table, []).append((_key(seq, f"r{number}"), seq, row_id, chosen))
    return [statement for name, each in items.items() for statement in for_each(_copy_sql(tables[name]), each, now)]


def _copy_sql(sql: RowSql) -> str:
    table, version, joined = sql.table, f"t.{ddl.PAYLOAD_SCHEMA.name}", f"t.{ddl.PAYLOAD.name}"
    if not table.payload_only:
        long = {at: quote(column.name) for at, column in enumerate(table.columns) if column.kind.is_long}
        terms = [f"iif(substr(j.value->>3, {at + 1}, 1) = '1', t.{name}, '')" for at, name in long.items()]
        version, joined = "0", sum_of(terms, " || ")
    return (
        f"{_INSERT}, {fields(2)}, 0, {version}, CAST({joined} AS BLOB) FROM json_each(?2) j "
        f"CROSS JOIN {sql.name} t ON t._sync_partition = ?1 AND {sql.key} = j.value->>2"
    )


def outline(seqs: Iterable[int]) -> Statement:
    """For each of these commits that the log has: its number, its bytes, and those of its earlier values or null."""
    own = "iif(r.schema_version IS NULL, NULL, coalesce(length(r.server_row), 0))"
    parts = f"(SELECT sum(length(p.server_row)) FROM _sync_results p WHERE {_PARTS})"
    return Statement(
        f"SELECT c.seq, c.size, coalesce({own}, {parts}) AS earlier FROM {_COMMITS} LEFT JOIN {_OWN} AND r.seq = c.seq",
        (to_json(list(seqs)),),
    )


def read(seqs: Iterable[int]) -> Statement:
    """For `parse`."""
    return Statement(
        f"SELECT c.seq, '' AS part, hex(r.server_row) AS packed FROM {_COMMITS} "
        f"CROSS JOIN {_OWN} AND r.seq = c.seq AND r.schema_version IS NOT NULL UNION ALL "
        f"SELECT j.value, p.commit_id, hex(p.server_row) FROM json_each(?2) j CROSS JOIN _sync_results p ON {_PARTS}",
        (to_json(list(seqs)),),
    )


def parse(records: Iterable[Record]) -> dict[int, bytes]:
    packed: dict[int, bytes] = {}
    for seq, _, part in sorted(map(tuple, records)):
        packed[seq] = packed.get(seq, b"") + bytes.fromhex(part)
    return packed


def read_copies(wanted: Iterable[tuple[int, int]]) -> Statement:
    """Takes a commit and a row's number for each, and gives a record for each, in order."""
    return Statement(
        "SELECT p.schema_version, hex(p.server_row) AS copied FROM json_each(?2) j "
        f"LEFT JOIN _sync_results p ON {_FURTHER} AND p.commit_id = j.value",
        (to_json([_key(seq, f"r{number}") for seq, number in wanted]),),
    )


def copied_values(table: Table[Any], version: int, row: EarlierRow, record: Record) -> dict[int, Value]:
    """By position in the newest version."""
    data, start, positions = bytes.fromhex(record[1]), 0, table.layout(version).positions
    if row.copied[0][0] == WHOLE_PAYLOAD:
        layout = table.layout(record[0])
        return dict(enumerate(layout.widen(layout.codec.decode(data))))
    values: dict[int, Value] = {}
    for at, size in row.copied:
        value, start = data[start : start + size], start + size
        values[positions[at]] = value if table.columns[positions[at]].kind.sql == "BLOB" else value.decode()
    return values


def prune(horizon: int) -> list[Statement]:
    """They go before the statement that deletes those commits."""
    commits = "SELECT ?1, client_id, commit_id FROM _sync_commits WHERE _sync_partition = ?1 AND seq BETWEEN 1 AND ?2"
    own = f"WHERE (_sync_partition, client_id, commit_id) IN ({commits}) AND seq > 0 AND server_row IS NOT NULL"
    further = (
        "WHERE _sync_partition = ?1 AND client_id = '' AND commit_id > 'earlier:' AND commit_id < ?3 AND seq <= ?2"
    )
    both = f"(SELECT op_index FROM _sync_results {own} UNION ALL SELECT op_index FROM _sync_results {further})"
    return [
        sizes.change("-op_index", both, horizon, _key(horizon + 1)),
        Statement(
            f"UPDATE _sync_results SET op_index = NULL, schema_version = NULL, server_row = NULL {own}", (horizon,)
        ),
        Statement(f"DELETE FROM _sync_results {further}", (horizon, _key(horizon + 1))),
    ]
