"""Reading a whole partition out, and erasing or loading one under a lock.

While `lock` is set, the partition serves nobody. Every batch under it starts with `step`, which raises unless the
lock and its step are as expected. So no batch lands twice, and none lands late.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from durable.schema import ddl, search
from durable.schema.columns import BYTES_TYPES, TEXT_TYPES
from durable.schema.sqltext import quote, sum_of
from durable.storage.database import Record, Statement, fields, for_each, to_json
from durable.storage.head import INSERT
from durable.storage.rows import READ_BYTES, RowSql

DELETING, MOVED = "delete", "moved"
ERASING = -1
"""The step before the first one that loads."""
PAGE_ROWS = 2000
PAGE_BYTES = 1_000_000
ERASE_ROWS = 1000

_KEY = re.compile(r'PRIMARY KEY \("?_sync_partition"?, ([^\n]+)\)\s*\) WITHOUT ROWID$')


class State(NamedTuple):
    epoch: str
    lock: str | None
    step: int | None


class Kept(NamedTuple):
    """One of the kit's tables that a backup holds."""

    table: str
    key: tuple[str, ...]
    columns: Mapping[str, type]
    """The key's too. A bytes column comes last."""


KEPT = {
    "result": Kept(
        "_sync_results",
        ("client_id", "commit_id"),
        {
            **dict.fromkeys(("client_id", "commit_id", "code", "message", "details", "table_name", "row_id"), str),
            **dict.fromkeys(("created_at", "seq", "operations", "op_index", "schema_version", "row_version"), int),
            "server_row": bytes,
        },
    ),
    "reaction": Kept(
        "_sync_reactions",
        ("seq", "key"),
        {
            **dict.fromkeys(("key", "status", "failure", "client_id", "commit_id", "type", "payload"), str),
            **dict.fromkeys(("seq", "due_at", "changed_at", "attempts", "max_attempts", "version"), int),
        },
    ),
    "client": Kept("_sync_clients", ("client_id",), {"client_id": str, "actor": str, "seen_at": int}),
}

STATE = Statement("SELECT epoch, lock, lock_step FROM _sync_partitions WHERE _sync_partition = ?1")
TABLES = Statement(
    "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND ?1 IS NOT NULL "
    f"AND (instr(sql, '{ddl.PARTITION}') OR sql GLOB 'CREATE VIRTUAL TABLE \"{search.PREFIX}*')"
)
REFERRING_TABLES = Statement(
    "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(upper(sql), 'REFERENCES') AND ?1 IS NOT NULL"
)
CHANGES = Statement("SELECT changes() AS n WHERE ?1 IS NOT NULL")
UNIQUE_INDEXES = Statement("SELECT name FROM sqlite_master WHERE sql GLOB 'CREATE UNIQUE *' AND ?1 IS NOT NULL")
REMOVE = Statement("DELETE FROM _sync_partitions WHERE _sync_partition = ?1")


def _page(select: str, source: str, order: str, sized: Sequence[str]) -> str:
    """As many rows as fit PAGE_BYTES, and at least one."""
    size = sum_of([f"coalesce(octet_length({name}), 0)" for name in sized] or ["0"])
    sizes = f"SELECT {size} AS n FROM {source} ORDER BY {order} LIMIT {PAGE_ROWS}"
    fitting = f"SELECT count(*) FROM (SELECT sum(n) OVER (ROWS UNBOUNDED PRECEDING) - n AS used FROM ({sizes}))"
    return f"SELECT {select} FROM {source} ORDER BY {order} LIMIT ({fitting} WHERE used < {PAGE_BYTES})"


def rows_page(sql: RowSql, after: str | None) -> Statement:
    source = f"{sql.name} t WHERE t.{ddl.PARTITION} = ?1 AND {sql.key} {'>=' if after is None else '>'} ?2"
    sized = [f"t.{quote(c.name)}" for c in ddl.stored_columns(sql.table) if c.type in TEXT_TYPES | BYTES_TYPES]
    return Statement(_page(sql.select, source, sql.key, sized), (after or "", READ_BYTES))


def kept_page(kept: Kept, after: Sequence[object] | None) -> Statement:
    order, marks = ", ".join(kept.key), ", ".join(f"?2->>{at}" for at in range(len(kept.key)))
    select = ", ".join(
        f"iif({name} IS NULL, NULL, hex({name})) AS {name}" if kind is bytes else name
        for name, kind in kept.columns.items()
    )
    source = f"{kept.table} WHERE _sync_partition = ?1 AND ({order}) > ({marks})"
    start = after or [kept.columns[name]() for name in kept.key]
    return Statement(_page(select, source, order, list(kept.columns)), (to_json(start),))


def parse_kept(kept: Kept, record: Record) -> dict[str, Any]:
    pairs = zip(kept.columns.items(), record, strict=True)
    return {name: bytes.fromhex(v) if kind is bytes and v is not None else v for (name, kind), v in pairs}


def insert_kept(kept: Kept, records: Iterable[Mapping[str, Any]]) -> list[Statement]:
    count, has_bytes = len(kept.columns), bytes in kept.columns.values()
    values = f"{fields(count - 1)}, unhex(j.value->>{count - 1})" if has_bytes else fields(count)
    return for_each(
        f"INSERT INTO {kept.table} (_sync_partition, {', '.join(kept.columns)}) "
        f"SELECT ?1, {values} FROM json_each(?2) j",
        ([v.hex() if isinstance(v := record.get(name), bytes) else v for name in kept.columns] for record in records),
    )


def lock(name: str, seen: State | None, new_epoch: str, now: int) -> list[Statement]:
    """Takes the lock unless the partition has changed its epoch since it was `seen`, and reads the state back."""
    create = Statement(f"{INSERT} VALUES (?1, ?2, 1, 1, 0, 0, ?3, ?3) ON CONFLICT DO NOTHING", (new_epoch, now))
    return [
        *([] if seen else [create]),
        Statement(
            f"UPDATE _sync_partitions SET lock = ?2, lock_step = {ERASING}, epoch = ?3, counter = counter + 1 "
            "WHERE _sync_partition = ?1 AND (epoch = ?4 OR (epoch = ?3 AND counter = 1))",
            (name, new_epoch, seen.epoch if seen else None),
        ),
        STATE,
    ]


def step(name: str, expected: int, following: int, rows: int = 0, size: int = 0) -> Statement:
    """Also adds to the partition's size, which starts anew as the erasing ends."""
    grown = f"iif(lock_step = {ERASING}, 0, {{0}} + ?{{1}})"
    return Statement(
        f"{INSERT} VALUES (?1, '', 0, (SELECT counter + 1 FROM _sync_partitions "
        "WHERE _sync_partition = ?1 AND lock = ?2 AND lock_step = ?3), 0, 0, 0, 0) "
        "ON CONFLICT DO UPDATE SET counter = excluded.counter, lock_step = ?4, "
        f"row_count = {grown.format('row_count', 5)}, row_bytes = {grown.format('row_bytes', 6)}",
        (name, expected, following, rows, size),
    )


LEAVE = Statement(f"UPDATE _sync_partitions SET lock = '{MOVED}', lock_step = NULL WHERE _sync_partition = ?1")
"""The row stays behind as a sign, so that an older instance of the object cannot begin the partition anew there."""


def unlock(epoch: str, seq: int, now: int) -> Statement:
    return Statement(
        "UPDATE _sync_partitions SET lock = NULL, lock_step = NULL, epoch = ?2, rotated = 1, seq = ?3, horizon = ?3, "
        "active_at = ?4 WHERE _sync_partition = ?1",
        (epoch, seq, now),
    )


def foreign_keys(table: str) -> Statement:
    """Of each, the parent, the column that would hold a partition's name, and what a delete does."""
    return Statement(
        'SELECT "table", "from", on_delete FROM pragma_foreign_key_list(?2) '
        f"""WHERE (lower("to") = '{ddl.PARTITION}' OR ("to" IS NULL AND seq = 0)) AND ?1 IS NOT NULL""",
        (table,),
    )


def any_row(table: str, column: str) -> Statement:
    return Statement(f"SELECT 1 AS found FROM {quote(table)} WHERE {quote(column)} = ?1 LIMIT 1")


def erasers(tables: Iterable[Record], only: Iterable[str] | None, most: int) -> list[Statement]:
    """For each table that `TABLES` found, a delete of some of the partition's rows.

    `only` names the synced tables to erase. None also takes those that a migration has set aside.
    """
    wanted, statements = None if only is None else set(only), []
    for table, sql in tables:
        name, key = quote(table), _KEY.search(sql)
        if table.startswith(search.PREFIX):
            some = f"SELECT rowid FROM {name} WHERE {name} MATCH 'tenant:' || hex(?1) LIMIT {most}"
            statements.append(Statement(f"DELETE FROM {name} WHERE rowid IN ({some})"))
        elif key and (wanted is None or table in wanted or table.startswith("_sync_")):
            some = f"SELECT {key[1]} FROM {name} WHERE _sync_partition = ?1 LIMIT {most}"
            statements.append(Statement(f"DELETE FROM {name} WHERE _sync_partition = ?1 AND ({key[1]}) IN ({some})"))
    return statements
