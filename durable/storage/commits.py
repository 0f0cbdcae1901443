"""The commit log, and the index that finds a scope value's commits (§3.1, §4.5)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from durable.protocol.binary import Reader
from durable.protocol.responses import CommitFrame
from durable.storage.database import Record, Statement, fields, for_each, to_json

PART_BYTES = 480_000
"""A commit is stored in parts, since one D1 row holds 2 MB."""
READ_COPIES = 8
"""A read takes so many times its bytes in memory, as their hex passes through JavaScript and JSON."""
_COPY_BYTES = 64 * 1024
_CHANGE_BYTES = 600

ScopeKey = tuple[str, str, str]
"""A table, a scope variable and a value."""


class Logged(msgspec.Struct):
    """One applied commit."""

    frame: CommitFrame
    body: bytes
    """The frame's payload, as stored."""
    schema_version: int
    """The version whose layouts encode its rows."""
    database_version: int
    """When this is higher, the rows may have had columns that the code did not know."""
    _keys: dict[ScopeKey, None] | None = None

    @classmethod
    def of(cls, frame: CommitFrame, schema_version: int, database_version: int) -> "Logged":
        """Takes a frame whose rows are views of a whole request, which must not be kept alive by the result."""
        body = frame.write(2)
        if len(body) > _COPY_BYTES:
            frame = CommitFrame.read(Reader(body), 2)
        else:
            for change in frame.changes:
                change.row = change.row and bytes(change.row)
        return cls(frame, body, schema_version, database_version)

    @property
    def memory_bytes(self) -> int:
        return 2 * len(self.body) + _CHANGE_BYTES * (1 + len(self.frame.changes))

    def scope_keys(self) -> dict[ScopeKey, None]:
        if self._keys is None:
            tables = self.frame.tables
            self._keys = {
                (tables[change.table_index], variable, value): None
                for change in self.frame.changes
                for variable, value in change.scopes.items()
            }
        return self._keys


class Want(NamedTuple):
    """The commits after `cursor` that touch any of the values."""

    table: str
    variable: str
    values: Sequence[str]
    cursor: int


_INSERT = (
    "INSERT INTO _sync_commits (_sync_partition, seq, part, size, created_at, client_id, commit_id, "
    f"schema_version, database_version, body) SELECT ?1, {fields(8)}"
)


def append(entries: Sequence[tuple[tuple[str, str], Logged]]) -> list[Statement]:
    """Stores commits, each with its client id and commit id."""
    short, long = [], []
    for key, entry in entries:
        frame, body = entry.frame, memoryview(entry.body)
        about = (len(body), frame.created_at_ms, *key, entry.schema_version, entry.database_version)
        for part, start in enumerate(range(0, len(body), PART_BYTES)):
            if len(data := body[start : start + PART_BYTES]) < PART_BYTES:
                short.append((frame.commit_seq, part, *about, data))
            else:
                long.append((to_json([(frame.commit_seq, part, *about)]), data))
    return [
        *(Statement(f"{_INSERT}, unhex(?3) FROM json_each(?2) j", params) for params in long),
        *for_each(
            f"{_INSERT}, unhex(j.value->>8) FROM json_each(?2) j", ((*rest, data.hex()) for *rest, data in short)
        ),
        *for_each(
            "INSERT INTO _sync_commit_scopes (_sync_partition, table_name, variable, scope_value, seq) "
            f"SELECT ?1, {fields(4)} FROM json_each(?2) j",
            ((*key, entry.frame.commit_seq) for _, entry in entries for key in entry.scope_keys()),
        ),
    ]


_NEXT = (
    "(SELECT min(k.seq) FROM _sync_commit_scopes k WHERE k._sync_partition = ?1 AND k.table_name = w.table_name "
    "AND k.variable = w.variable AND k.scope_value = {} AND k.seq > {})"
)
# A recursive query with ORDER BY is a priority queue. It merges the values' commits in order and stops at
# the limit, so its cost is that of the values and the result, however long the log is.
_WINDOW = f"""WITH
wants AS MATERIALIZED (
  SELECT key AS want, value->>0 AS table_name, value->>1 AS variable, value->2 AS scope_values, value->>3 AS cursor
  FROM json_each(?2)),
found AS MATERIALIZED (
  SELECT w.want, (
    WITH RECURSIVE merged(scope_value, seq) AS (
      SELECT v.value, {_NEXT.format("v.value", "w.cursor")} FROM json_each(w.scope_values) v
      UNION ALL
      SELECT m.scope_value, {_NEXT.format("m.scope_value", "m.seq")} FROM merged m WHERE m.seq IS NOT NULL
      ORDER BY 2 NULLS LAST)
    SELECT json_group_array(seq) FROM (SELECT DISTINCT seq FROM merged WHERE seq IS NOT NULL LIMIT ?3)) AS seqs
  FROM wants w),
sized AS (
  SELECT c.seq, c.size, sum(c.size) OVER (ORDER BY c.seq) AS total FROM _sync_commits c
  WHERE c._sync_partition = ?1 AND c.part = 0 AND c.seq IN (SELECT s.value FROM found, json_each(found.seqs) s))
SELECT want AS a, NULL AS b, NULL AS c, NULL AS d, seqs AS e FROM found
UNION ALL
SELECT c.seq, c.part, c.schema_version, c.database_version, iif(sized.total <= ?4, hex(c.body), sized.size)
FROM sized CROSS JOIN _sync_commits c ON c._sync_partition = ?1 AND c.seq = sized.seq
WHERE sized.total - sized.size <= ?4"""


def window(wants: Sequence[Want], limit: int, most_bytes: int) -> Statement:
    """Each want's first `limit` positions, and the lowest of those commits that fit `most_bytes`."""
    return Statement(_WINDOW, (to_json(wants), limit, most_bytes))


def parse_window(records: Sequence[Record]) -> tuple[list[list[int]], dict[int, Logged], int]:
    """Each want's positions, the commits, and the size of the first one that did not fit, or 0."""
    found = sorted((want, seqs) for want, part, _, _, seqs in records if part is None)
    entries = parse_parts(record for record in records if record[1] is not None and isinstance(record[4], str))
    return (
        [sorted(msgspec.json.decode(seqs)) for _, seqs in found],
        {entry.frame.commit_seq: entry for entry in entries},
        next((record[4] for record in records if isinstance(record[4], int)), 0),
    )


def parse_parts(records: Iterable[Record]) -> Iterator[Logged]:
    """Commits from records of seq, part, schema version, database version and hex body."""
    for _, group in groupby(sorted(records, key=lambda record: (record[0], record[1])), lambda record: record[0]):
        parts = list(group)
        body = b"".join([bytes.fromhex(part[4]) for part in parts])
        yield Logged(CommitFrame.read(Reader(body), 2), body, parts[0][2], parts[0][3])


def oldest(after: int, through: int, limit: int) -> Statement:
    return Statement(
        "SELECT seq, created_at, size FROM _sync_commits "
        "WHERE _sync_partition = ?1 AND seq > ?2 AND seq <= ?3 AND part = 0 ORDER BY seq LIMIT ?4",
        (after, through, limit),
    )


def between(after: int, through: int) -> Statement:
    """For `parse_parts`."""
    return Statement(
        "SELECT seq, part, schema_version, database_version, hex(body) AS body FROM _sync_commits "
        "WHERE _sync_partition = ?1 AND seq > ?2 AND seq <= ?3",
        (after, through),
    )


def numbered(seqs: Iterable[int]) -> Statement:
    """For `parse_parts`."""
    return Statement(
        "SELECT seq, part, schema_version, database_version, hex(body) AS body FROM json_each(?2) j "
        "CROSS JOIN _sync_commits ON _sync_partition = ?1 AND seq = j.value",
        (to_json(list(seqs)),),
    )


def last_until(time: int) -> Statement:
    """It reads every later one."""
    return Statement(
        "SELECT seq FROM _sync_commits WHERE _sync_partition = ?1 AND seq > 0 AND created_at <= ?2 "
        "ORDER BY seq DESC LIMIT 1",
        (time,),
    )


def prune(entries: Iterable[Logged], horizon: int) -> list[Statement]:
    """Deletes the commits up to the new horizon, which are `entries`. Their results stay."""
    return [
        Statement("UPDATE _sync_partitions SET horizon = max(horizon, ?2) WHERE _sync_partition = ?1", (horizon,)),
        Statement("DELETE FROM _sync_commits WHERE _sync_partition = ?1 AND seq <= ?2", (horizon,)),
        *for_each(
            "DELETE FROM _sync_commit_scopes WHERE (_sync_partition, table_name, variable, scope_value, seq) IN "
            f"(SELECT ?1, {fields(4)} FROM json_each(?2) j)",
            ((*key, entry.frame.commit_seq) for entry in entries for key in entry.scope_keys()),
        ),
    ]
