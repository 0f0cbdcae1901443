"""The versions of the rows of tables that merge.

Each write adds a record. It gets its row's body only when the next one replaces it, and is pruned by that time. So a
row's newest record stays for as long as the row does, and a deleted row's for as long as any replaced one.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from durable.schema.system import VERSIONS
from durable.storage import positions, sizes
from durable.storage.database import Record, Statement, fields, for_each, to_json
from durable.storage.positions import Position

MAX_VERSIONS_BACK = 10_000
"""A base that is further behind its row counts as not kept."""
MAX_OWN_BACK = 100
"""How far before the version at its cursor a client's own write is looked for."""


class Version(msgspec.Struct, frozen=True, array_like=True):
    """One record. A row from before its table merged has the defaults."""

    version: int
    seq: int = 0
    client_id: str = ""
    """Empty for a write of the server's."""
    epoch: str = ""
    """The start of the one in which it was written."""
    deleted: bool = False
    inserted_seq: int = 0
    counted_seq: int = 0
    """The commit that last changed one of the row's counters."""
    client_cursor: int | None = None
    """What its client had when it sent the write."""
    client_version: int | None = None
    """The row's version that the client had then."""
    inserted_version: int = 0
    schema_version: int | None = None
    pushed: bytes | None = None
    """Where the client's row differed from this one."""
    body: bytes | None = None
    left_out: int = 0
    """The bytes of those two, if they were too long for the read."""


class Ask(NamedTuple):
    """For a row's newest record. With a client, also for the base of its write, and what it may be instead."""

    table: str
    row_id: str
    client_id: str | None = None
    base: int | None = None
    cursor: int | None = None
    earliest: int | None = None


class Change(NamedTuple):
    """What one write does to its row's records."""

    table: str
    row_id: str
    replaced: Version | None
    new: Version
    starts_over: bool
    """Whether the records so far do not fit the row, as after a time without merging."""


_KEY = "v._sync_partition = ?1 AND v.table_name = a.table_name AND v.row_id = a.row_id"
_LENGTH = "coalesce(length(pushed), 0) + coalesce(length(body), 0)"
_COLUMNS = (
    "v.table_name, v.row_id, v.version, seq, v.client_id, epoch, deleted, inserted_seq, counted_seq, client_cursor, "
    "client_version, inserted_version, schema_version"
)


def _newest(condition: str, above: str) -> str:
    return (
        f"(SELECT version FROM {VERSIONS} v WHERE {_KEY} AND version > {above} AND {condition} "
        "ORDER BY version DESC LIMIT 1)"
    )


def _select(longest: str) -> str:
    parts = (
        f"iif({_LENGTH} > {longest} OR {name} IS NULL, NULL, hex({name})) AS {name}" for name in ("pushed", "body")
    )
    return f"SELECT {_COLUMNS}, {', '.join(parts)}, iif({_LENGTH} > {longest}, {_LENGTH}, 0) AS left_out"


_OLDEST = f"a.top - {MAX_VERSIONS_BACK}"
_NEAR = f"iif(a.cursor IS NULL, a.top, coalesce(a.found, {_OLDEST})) - {MAX_OWN_BACK}"
_OWN = _newest(
    "client_id = a.client_id", f"max(iif(a.client_id IS NULL, a.top, coalesce(a.base, a.first, {_NEAR})), {_OLDEST})"
)
_WANTED = f"""WITH
asked AS MATERIALIZED (
  SELECT j.value->>0 AS table_name, j.value->>1 AS row_id, j.value->>2 AS client_id, j.value->>3 AS base,
    coalesce(j.value->>4, p.latest) AS cursor, max(coalesce(j.value->>5, -1), coalesce(p.earliest, -1)) AS earliest
  FROM json_each(?2) j LEFT JOIN {positions.OF_CLIENT.format("j.value->>2")}),
topped AS MATERIALIZED (SELECT a.*, {_newest("true", "-1")} AS top FROM asked a),
based AS MATERIALIZED (
  SELECT a.*, coalesce(base, iif(cursor IS NULL, NULL, {_newest("seq <= a.cursor", _OLDEST)})) AS found
  FROM topped a WHERE top IS NOT NULL),
bounded AS MATERIALIZED (
  SELECT a.*, iif(client_id IS NOT NULL AND base IS NULL,
    {_newest("seq <= min(a.earliest, coalesce(a.cursor, a.earliest))", _NEAR)}, NULL) AS first
  FROM based a),
wanted AS MATERIALIZED (
  SELECT DISTINCT table_name, row_id, j.value AS version
  FROM bounded a, json_each(json_array(top, found, first, max(base, 0) + 1, {_OWN})) j)"""
_FOUND = f"FROM wanted a CROSS JOIN {VERSIONS} v ON {_KEY} AND v.version = a.version"
_READ = f"{_WANTED} {_select('?4')} {_FOUND}"
_IS_ASSUMED = "(v.table_name, v.row_id, v.version) IN (SELECT value->>0, value->>1, value->>2 FROM json_each(?4))"
_DIFFERING = (
    f"{_WANTED} SELECT 1 FROM (SELECT count(*) AS found, total({_IS_ASSUMED}) AS assumed {_FOUND}) "
    "WHERE found != assumed OR found != json_array_length(?4)"
)


def read(asks: Iterable[Ask], epoch: str, longest: int) -> list[Statement]:
    return for_each(_READ, asks, epoch, longest)


def differing(asks: Iterable[Ask], epoch: str, assumed: Iterable[tuple[str, str, int]]) -> Statement:
    """Finds a record unless `read` would give just the `assumed` versions."""
    return Statement(_DIFFERING, (to_json(list(asks)), epoch, to_json(list(assumed))))


def expected(ask: Ask, known: Sequence[Version], stored: Position) -> list[Version] | None:
    """What `read` would give, going by some of a row's records, the newest first. None if it seems to need others."""
    if not known or ask.client_id is None:
        return list(known[:1])
    cursor, earliest = stored.latest if ask.cursor is None else ask.cursor, stored.then(Position(ask.earliest)).earliest
    if ask.base is not None:
        numbers: list[int | None] = [ask.base, max(ask.base, 0) + 1]
        above, is_known = ask.base, ask.base <= 0 or any(each.version == ask.base for each in known)
    else:
        first = -1 if earliest is None else earliest if cursor is None else min(earliest, cursor)
        seqs = [each for each in (cursor, first) if each is not None]
        numbers = [next((each.version for each in known if each.seq <= seq), None) for seq in seqs]
        above = numbers[-1] or 0
        is_known = all(number or seq < known[0].inserted_seq for number, seq in zip(numbers, seqs, strict=True))
    own = next((each.version for each in known if each.client_id == ask.client_id and each.version > above), None)
    return [each for each in known if each is known[0] or each.version in (*numbers, own)] if is_known else None


def read_whole(keys: Iterable[tuple[str, str, int]]) -> list[Statement]:
    asked = "(SELECT value->>0 AS table_name, value->>1 AS row_id, value->>2 AS version FROM json_each(?2))"
    return for_each(
        f"{_select('1e9')} FROM {asked} a CROSS JOIN {VERSIONS} v ON {_KEY} AND v.version = a.version", keys
    )


def parse(record: Record) -> tuple[tuple[str, str], Version]:
    table, row_id, *about, pushed, body, left_out = record
    pushed, body = (None if each is None else bytes.fromhex(each) for each in (pushed, body))
    return (table, row_id), msgspec.convert([*about, pushed, body, left_out], Version, strict=False)


def write(changes: Sequence[Change], now: int) -> list[Statement]:
    stale = {(each.table, each.row_id): None for each in changes if each.starts_over}
    keys = "SELECT ?1, value->>0, value->>1 FROM json_each(?2)"
    of_stale = f"{VERSIONS} WHERE (_sync_partition, table_name, row_id) IN ({keys})"
    new = (
        (table, row_id, *msgspec.structs.astuple(each)[:10], now if each.deleted else None, _hex(each.pushed))
        for table, row_id, _, each, _ in changes
    )
    replaced = (
        (table, row_id, each.version, each.schema_version, _hex(each.body))
        for table, row_id, each, *_ in changes
        if each
    )
    return [
        *for_each(sizes.change(f"-({sizes.VERSION})", of_stale).sql, stale),
        *for_each(f"DELETE FROM {of_stale}", stale),
        *for_each(
            f"INSERT OR REPLACE INTO {VERSIONS} (_sync_partition, table_name, row_id, version, seq, client_id, epoch, "
            "deleted, inserted_seq, counted_seq, client_cursor, client_version, inserted_version, replaced_at, "
            "pushed) "
            f"SELECT ?1, {fields(13)}, unhex(j.value->>13) FROM json_each(?2) j",
            new,
        ),
        *for_each(
            f"INSERT INTO {VERSIONS} (_sync_partition, table_name, row_id, version, schema_version, body, replaced_at) "
            f"SELECT ?1, {fields(4)}, unhex(j.value->>4), ?3 FROM json_each(?2) j WHERE true ON CONFLICT DO UPDATE SET "
            "schema_version = excluded.schema_version, body = excluded.body, replaced_at = ?3",
            replaced,
            now,
        ),
    ]


def prune(replaced_before: int, limit: int) -> list[Statement]:
    """Deletes the oldest. The last statement gives when the oldest that is left was replaced."""
    ordered = f"FROM {VERSIONS} INDEXED BY _sync_replaced_versions WHERE _sync_partition = ?1 AND replaced_at >= 0"
    oldest = (
        f"{VERSIONS} WHERE (_sync_partition, table_name, row_id, version) IN "
        f"(SELECT ?1, table_name, row_id, version {ordered} AND replaced_at <= ?2 ORDER BY replaced_at LIMIT ?3)"
    )
    return [
        sizes.change(f"-({sizes.VERSION})", oldest, replaced_before, limit),
        Statement(f"DELETE FROM {oldest}", (replaced_before, limit)),
        Statement(f"SELECT replaced_at {ordered} ORDER BY replaced_at LIMIT 1"),
    ]


def _hex(data: bytes | None) -> str | None:
    return None if data is None else data.hex()
