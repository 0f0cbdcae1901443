"""Reading a whole partition out, and locking one to replace or erase it.

While `lock` is set, the partition serves nobody. Every batch under it raises unless it still holds the lock, so none
lands late.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from durable.schema import ddl
from durable.schema.sqltext import quote, sum_of
from durable.schema.system import KIT_OBJECTS, STEPS_PREFIX
from durable.storage.database import Record, Statement, fields, for_each, to_json
from durable.storage.head import INSERT
from durable.storage.rows import READ_BYTES, RowSql

DELETING = "delete"
MOVED = "moved"
"""The row stays behind with this lock, so that an older instance of the object cannot begin the partition anew."""
MOVING = "moving"
"""The source's lock during a move's last step. The partition is still the source's."""
RECEIVING = -2
"""With the lock MOVED, the `lock_step` of a move's target."""
ERASING = -1
"""The `lock_step` of every other lock. The first release's import counted on from it, and its delete expects it."""
PAGE_ROWS = 2000
PAGE_BYTES = 1_000_000


class State(NamedTuple):
    """A partition's epoch and lock."""

    epoch: str
    lock: str | None
    step: int | None


class Kept(NamedTuple):
    """One of the kit's tables that a backup holds."""

    table: str
    key: tuple[str, ...]
    columns: Mapping[str, type]
    is_upgrade: bool
    """Then an earlier release's server or database lacks it."""
    rows: str
    nulled: Mapping[str, str]


KEPT = {
    each.backup.kind: Kept(each.name, each.backup.key, each.backup.columns, bool(each.upgrade), *each.backup[3:])
    # Clients go last. Any that has a result in the backup is then there too, to say whose result it is.
    for each in sorted(KIT_OBJECTS, key=lambda each: each.name == "_sync_clients")
    if each.backup
}

STATE = Statement("SELECT epoch, lock, lock_step FROM _sync_partitions WHERE _sync_partition = ?1")
UNIQUE_INDEXES = Statement(
    "SELECT name FROM sqlite_master WHERE sql GLOB 'CREATE UNIQUE *' "
    f"AND tbl_name NOT GLOB '{STEPS_PREFIX}*' AND ?1 IS NOT NULL"
)
REMOVE = Statement("DELETE FROM _sync_partitions WHERE _sync_partition = ?1")


def page(
    select: str,
    source: str,
    order: str,
    sized: Sequence[str],
    most_rows: int | None = None,
    most_bytes: int | None = None,
    at_least_one: bool = True,
) -> str:
    """As many rows as fit so many bytes of the values in `sized`."""
    size = sum_of([f"coalesce(octet_length({name}), 0)" for name in sized] or ["0"])
    sizes = f"SELECT {size} AS size FROM {source} ORDER BY {order} LIMIT {most_rows or PAGE_ROWS}"
    used = f"SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING){' - size' * at_least_one} AS used FROM ({sizes})"
    fitting = f"SELECT count(*) FROM ({used}) WHERE used < {most_bytes or PAGE_BYTES}"
    return f"SELECT {select} FROM {source} ORDER BY {order} LIMIT ({fitting})"


def rows_page(sql: RowSql, after: str | None) -> Statement:
    source = f"{sql.name} t WHERE t.{ddl.PARTITION} = ?1 AND {sql.key} {'>=' if after is None else '>'} ?2"
    sized = [f"t.{quote(c.name)}" for c in ddl.stored_columns(sql.table) if c.kind.is_long]
    return Statement(page(sql.select, source, sql.key, sized), (after or "", READ_BYTES))


def kept_page(kept: Kept, after: Sequence[object] | None) -> Statement:
    order, marks = ", ".join(kept.key), ", ".join(f"?2->>{at}" for at in range(len(kept.key)))
    values = {name: f"iif({kept.nulled[name]}, NULL, {name})" if name in kept.nulled else name for name in kept.columns}
    select = ", ".join(
        f"iif({sql} IS NULL, NULL, hex({sql})) AS {name}" if kept.columns[name] is bytes else f"{sql} AS {name}"
        for name, sql in values.items()
    )
    source = f"{kept.table} WHERE _sync_partition = ?1 AND ({order}) > ({marks}) AND {kept.rows}"
    start = after or [kept.columns[name]() for name in kept.key]
    return Statement(page(select, source, order, list(values.values())), (to_json(start),))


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


def step(name: str) -> Statement:
    """Raises unless the partition has this lock."""
    return Statement(
        f"{INSERT} VALUES (?1, '', 0, (SELECT counter + 1 FROM _sync_partitions "
        f"WHERE _sync_partition = ?1 AND lock = ?2 AND lock_step = {ERASING}), 0, 0, 0, 0) "
        "ON CONFLICT DO UPDATE SET counter = excluded.counter",
        (name,),
    )


def reopen(epoch: str, seq: int, rows: int, size: int, now: int) -> Statement:
    """Unlocks or creates the partition, with an empty log that ends at `seq`."""
    return Statement(
        "INSERT INTO _sync_partitions (_sync_partition, epoch, rotated, counter, seq, horizon, created_at, active_at, "
        "row_count, row_bytes) VALUES (?1, ?2, 1, 1, ?3, ?3, ?6, ?6, ?4, ?5) ON CONFLICT DO UPDATE SET "
        "lock = NULL, lock_step = NULL, epoch = ?2, rotated = 1, counter = counter + 1, seq = ?3, horizon = ?3, "
        "active_at = ?6, row_count = ?4, row_bytes = ?5",
        (epoch, seq, rows, size, now),
    )


def revert(before: State | None) -> Statement:
    """Undoes `lock`. With its epoch back, the partition's clients go on where they were."""
    if before is None:
        return REMOVE
    return Statement(
        "UPDATE _sync_partitions SET epoch = ?2, lock = ?3, lock_step = ?4 WHERE _sync_partition = ?1", tuple(before)
    )


def size(most_commits: int) -> Statement:
    """No less than the partition's bytes. The size that the first release kept leaves out the log."""
    log = "SELECT size FROM _sync_commits WHERE _sync_partition = ?1 AND seq > 0 AND part = 0 LIMIT ?2"
    rows = "SELECT total(row_bytes) FROM _sync_partitions WHERE _sync_partition = ?1"
    return Statement(f"SELECT ({rows}) + (SELECT total(size) FROM ({log})) AS size", (most_commits,))
