"""The stored verdict on each commit, which makes a replay return the first answer (§2.3).

Conflicts on one version of a row share one copy of it. The copy is a record of the same table, under the empty
client id, which no client may have, and under its digest. A conflict holds that digest in `server_row`, and no
schema version. The first release's conflicts hold their row themselves, with its schema version.

An applied commit's record also holds its earlier values (earlier.py), which are no part of its verdict.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.verdict import CommitKey, Verdict
from durable.storage import sizes
from durable.storage.database import Record, Statement, fields, for_each, to_json
from durable.storage.earlier import ToKeep

LEFT_IN_D1 = b""
"""Stands for a conflict's row that was too long for the read."""

_COLUMNS = "seq, operations, op_index, code, message, details, table_name, schema_version, row_version, row_id"
_INSERT = (
    f"INSERT INTO _sync_results (_sync_partition, created_at, client_id, commit_id, {_COLUMNS}, server_row) "
    f"SELECT ?1, ?3, {fields(12)}, unhex(j.value->>12) FROM json_each(?2) j"
)
_COPY = "_sync_partition = ?1 AND client_id = ''"
_DIGEST = "iif(r.schema_version IS NULL AND r.server_row IS NOT NULL, hex(r.server_row), NULL)"


class Rejection(NamedTuple):
    """A stored one, as pruning sees it."""

    created_at: int
    client_id: str
    commit_id: str
    digest: str | None
    holds_row: bool


class Replacement(NamedTuple):
    """A record that each commit of a series replaces, so that the series takes one row however long it gets."""

    key: CommitKey
    old: Verdict | None
    new: Verdict

    @property
    def added_bytes(self) -> int:
        return sizes.of_results([(self.key, self.new)]) - sizes.of_results([(self.key, self.old)] if self.old else [])


def replace(replacements: Iterable[Replacement], now: int) -> list[Statement]:
    records = (_record(each.key, each.new) for each in replacements)
    return for_each(_INSERT.replace("INSERT", "INSERT OR REPLACE", 1), records, now)


def read(keys: Iterable[CommitKey], longest_row: int) -> list[Statement]:
    def row_of(name: str) -> str:
        row = f"{name}.server_row"
        return f"CASE WHEN length({row}) > ?3 THEN '' WHEN length({row}) THEN hex({row}) END"

    of_rejection = {
        "op_index": "r.op_index",
        "schema_version": "coalesce(r.schema_version, c.schema_version)",
        "server_row": f"iif(r.schema_version IS NULL, {row_of('c')}, {row_of('r')})",
    }
    columns = ", ".join(
        f"iif(r.seq > 0, NULL, {of_rejection[name]}) AS {name}" if name in of_rejection else f"r.{name}"
        for name in (*_COLUMNS.split(", "), "server_row")
    )
    return for_each(
        f"SELECT r.client_id, r.commit_id, {columns} "
        "FROM json_each(?2) j CROSS JOIN _sync_results r "
        "ON r._sync_partition = ?1 AND r.client_id = j.value->>0 AND r.commit_id = j.value->>1 "
        f"LEFT JOIN _sync_results c ON c._sync_partition = ?1 AND c.client_id = '' AND c.commit_id = {_DIGEST}",
        keys,
        longest_row,
    )


def parse(record: Record) -> tuple[CommitKey, Verdict | None]:
    """None for a record that makes no sense, as after an edit by hand."""
    client_id, commit_id, *columns, row = record
    try:
        verdict = msgspec.convert([*columns, None if row is None else bytes.fromhex(row)], Verdict)
    except msgspec.ValidationError:
        return (client_id, commit_id), None
    return (client_id, commit_id), verdict if verdict.seq is not None or verdict.code else None


def write(
    verdicts: Iterable[tuple[CommitKey, Verdict]], earlier: Mapping[CommitKey, ToKeep], now: int
) -> list[Statement]:
    own, copies = [], dict[CommitKey, Verdict]()
    for key, verdict in verdicts:
        if (kept := earlier.get(key)) is not None:
            verdict = msgspec.structs.replace(
                verdict, op_index=kept.counted or None, schema_version=0, row=kept.packed or None
            )
        elif verdict.row is not None:
            copy = msgspec.structs.replace(verdict, seq=0, operations=0, op_index=None, code=None, message=None)
            digest = hashlib.sha256(msgspec.msgpack.encode(copy)).digest()
            copies["", digest.hex().upper()] = copy
            verdict = msgspec.structs.replace(verdict, schema_version=None, row=digest)
        own.append(_record(key, verdict))
    renew = f"{_INSERT} WHERE true ON CONFLICT DO UPDATE SET created_at = max(created_at, ?3)"
    long = [(key[1], len(copy.row)) for key, copy in copies.items() if copy.row and len(copy.row) > sizes.LONG_BYTES]
    is_new = f"NOT EXISTS (SELECT 1 FROM _sync_results WHERE {_COPY} AND commit_id = j.value->>0)"
    return [
        *for_each(_INSERT, own, now),
        *for_each(sizes.change("j.value->>1", f"json_each(?2) j WHERE {is_new}").sql, long),
        *for_each(renew, (_record(*each) for each in copies.items()), now),
    ]


def _record(key: CommitKey, verdict: Verdict) -> tuple[object, ...]:
    return (*key, *msgspec.structs.astuple(verdict)[:-1], None if verdict.row is None else verdict.row.hex())


def before_the_log(after: tuple[int, str, str], limit: int) -> Statement:
    """The next rejections by time, of those that are older than every commit in the log."""
    first = "SELECT created_at FROM _sync_commits WHERE _sync_partition = ?1 AND seq > 0 ORDER BY seq LIMIT 1"
    return Statement(
        f"SELECT created_at, client_id, commit_id, {_DIGEST} AS digest, "
        "schema_version IS NOT NULL AND server_row IS NOT NULL AS holds_row "
        "FROM _sync_results r INDEXED BY _sync_rejections WHERE _sync_partition = ?1 AND seq IS NULL "
        "AND created_at >= ?2->>0 AND (created_at, client_id, commit_id) > (?2->>0, ?2->>1, ?2->>2) "
        f"AND created_at < coalesce(({first}), {MAX_SAFE_INTEGER}) ORDER BY 1, 2, 3 LIMIT ?3",
        (to_json(after), limit),
    )


def drop_rows(rejections: Sequence[Rejection]) -> list[Statement]:
    """Takes rejections in the order of time. A copy stays if a conflict after them has renewed it."""
    digests, last = {each.digest: None for each in rejections if each.digest}, rejections[-1].created_at
    holders = [(each.client_id, each.commit_id) for each in rejections if each.holds_row]
    copies = f"WHERE {_COPY} AND commit_id IN (SELECT value FROM json_each(?2)) AND created_at <= ?3"
    own = "WHERE (_sync_partition, client_id, commit_id) IN (SELECT ?1, value->>0, value->>1 FROM json_each(?2))"
    freed = f"-{sizes.if_long('server_row')}"
    return [
        *for_each(sizes.change(freed, f"_sync_results {copies}").sql, digests, last),
        *for_each(f"DELETE FROM _sync_results {copies}", digests, last),
        *for_each(sizes.change(freed, f"_sync_results {own}").sql, holders),
        *for_each(f"UPDATE _sync_results SET server_row = NULL {own}", holders),
    ]
