"""The SQL of moving a partition to another database. What a move makes for itself needs no migration.

In the source, triggers note the key of every row that changes, whoever writes it. In the target, one table holds the
job, and fences every batch.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from durable.schema.ddl import PARTITION
from durable.schema.sqltext import constant, literal, quote, sum_of
from durable.schema.system import FENCE, MOVE_PREFIX
from durable.storage import cells, transfer
from durable.storage.database import Record, Statement, to_json
from durable.storage.head import INSERT
from durable.storage.partition_tables import PartitionTable
from durable.storage.transfer import ERASING, MOVED, MOVING, RECEIVING

ID_LENGTH = 24
KEYS_PER_STEP = 5000
_HEAD = ("rotated", "counter", "seq", "horizon", "created_at", "active_at", "row_count", "row_bytes")
_OWN_ROW = f"_sync_partitions WHERE {PARTITION} = ?1"

READ_HEAD = Statement(f"SELECT lock, {', '.join(_HEAD)} FROM {_OWN_ROW}")
UNLOCK = Statement(
    f"UPDATE _sync_partitions SET lock = NULL, lock_step = NULL, epoch = substr(epoch, {ID_LENGTH + 1}), "
    f"counter = counter + 1 WHERE {PARTITION} = ?1 AND lock = '{MOVING}'"
)
"""Does nothing once the source has given the partition up."""


class MoveJob(msgspec.Struct, frozen=True):
    """It is stored as JSON, and may be read by a later version of the kit."""

    id: str
    source: str
    target: str
    epoch: str
    database_version: int
    tables: list[PartitionTable]
    """Those that it copies. They go by their place here."""
    uncopied: list[int]
    had_row: bool
    """Whether the partition has been in the target before."""
    phase: Literal["clearing", "copying", "opened", "failed"] = "clearing"
    writes: int = 0
    after: list[Any] | None = None
    last: list[Any] | None = None
    """Of the first uncopied table, the last key copied, and its last key when that began. Later rows are changes."""
    seen: int = 0
    """The last change whose row has been taken out of the target."""
    changed: dict[int, tuple[int, int]] = {}
    """For a table, the changes after the first number and up to the second have yet to be copied."""
    rows: int = 0
    rounds: int = 0
    lagging: int = 0
    """How many steps in a row have met more changes than they could read."""
    failure: str | None = None

    @property
    def stamp(self) -> str:
        return f"{self.id}/{self.writes}"


class MoveTables:
    """One partition's."""

    def __init__(self, partition: str) -> None:
        self.job_table = MOVE_PREFIX + hashlib.sha256(partition.encode()).hexdigest()[:32]
        self._partition = partition
        self._job = quote(self.job_table)
        self.list = Statement(
            f"SELECT name, type FROM sqlite_master WHERE name GLOB {literal(self.job_table + '*')} AND ?1 IS NOT NULL "
            "ORDER BY type = 'table'"
        )
        self.read_job = Statement(f"SELECT job FROM {self._job} WHERE ?1 IS NOT NULL")
        self.drop_job = Statement(f"DROP TABLE {self._job}")

    def changes_table(self, job: MoveJob) -> str:
        return f"{self.job_table}:{job.id}"

    def watch(self, job: MoveJob) -> list[Statement]:
        """D1's remote parser wants a trigger's words in upper case, and no CASE."""
        changes, own = self.changes_table(job), constant(self._partition)
        keys = "".join(f", k{at}" for at in range(_longest_key(job)))
        statements = [f"CREATE TABLE {quote(changes)} (n INTEGER PRIMARY KEY, place INTEGER NOT NULL{keys})"]
        for place, table in enumerate(job.tables):
            key = list(map(quote, table.primary_key[1:]))
            into = f"INSERT INTO {quote(changes)} (place{''.join(f', k{at}' for at in range(len(key)))})"
            old, new = (
                f"{into} SELECT {place}{''.join(f', {row}.{name}' for name in key)} WHERE {row}.{PARTITION} = {own}"
                for row in ("old", "new")
            )
            is_other_key = " OR ".join(f"old.{name} IS NOT new.{name}" for name in (PARTITION, *key))
            for event, body in (("INSERT", new), ("DELETE", old), ("UPDATE", f"{old} AND ({is_other_key}); {new}")):
                name = quote(f"{changes}:{place}:{event}")
                statements.append(f"CREATE TRIGGER {name} AFTER {event} ON {quote(table.name)} BEGIN {body}; END")
        return list(map(Statement, statements))

    def create(self, job: MoveJob, now: int) -> list[Statement]:
        """Raises if the partition is in the target."""
        fence = f"stamp TEXT CONSTRAINT {FENCE} CHECK (stamp IS NOT NULL)"
        return [
            Statement(f"CREATE TABLE {self._job} (partition TEXT NOT NULL, {fence}, job TEXT NOT NULL)"),
            Statement(f"INSERT INTO {self._job} VALUES (?1, ?2, ?3)", (job.stamp, to_json(job))),
            Statement(
                f"{INSERT.removesuffix(')')}, lock, lock_step) "
                f"VALUES (?1, ?2, 1, 1, 0, 0, ?3, ?3, '{MOVED}', {RECEIVING}) ON CONFLICT DO UPDATE "
                f"SET lock_step = {RECEIVING}, counter = iif(lock = '{MOVED}', counter + 1, NULL)",
                (job.id, now),
            ),
        ]

    def advance(self, old: MoveJob, new: MoveJob, *, receiving: bool, same_schema: bool = False) -> Statement:
        """Raises unless the job is as `old`. The target may also have to be still receiving, or in the same schema."""
        holds = f"EXISTS (SELECT 1 FROM {_OWN_ROW} AND lock = '{MOVED}' AND lock_step = {RECEIVING})"
        version = "(SELECT version FROM _sync_schema WHERE id = 1)"
        return Statement(
            f"UPDATE {self._job} SET job = ?4, "
            f"stamp = iif(stamp = ?2 AND (NOT ?5 OR {holds}) AND coalesce(?6 = {version}, true), ?3, NULL)",
            (old.stamp, new.stamp, to_json(new), int(receiving), old.database_version if same_schema else None),
        )

    def last_change(self, job: MoveJob) -> Statement:
        return Statement(f"SELECT coalesce(max(n), 0) AS n FROM {quote(self.changes_table(job))} WHERE ?1 IS NOT NULL")

    def changed_keys(self, job: MoveJob, most_bytes: int) -> Statement:
        """The next changes: each one's number, its table's place, and its key."""
        keys = [f"k{at}" for at in range(_longest_key(job))]
        select = ", ".join(["n", "place", *(f"{cells.select(key)} AS {key}" for key in keys)])
        source = f"{quote(self.changes_table(job))} WHERE n > ?2 AND ?1 IS NOT NULL"
        return Statement(transfer.page(select, source, "n", keys, KEYS_PER_STEP, most_bytes), (job.seen,))

    def lock(self, job: MoveJob) -> Statement:
        """With another epoch, no write outside the queue does anything either. That epoch names the move."""
        return Statement(
            f"UPDATE _sync_partitions SET lock = '{MOVING}', lock_step = {ERASING}, epoch = ?2 || epoch "
            f"WHERE {PARTITION} = ?1 AND (SELECT max(n) FROM {quote(self.changes_table(job))}) IS NOT -1",
            (job.id,),
        )

    def give_up(self, job: MoveJob, counter: int) -> Statement:
        """The moment from which the partition is the target's. Raises unless the source is locked at that counter."""
        is_watched = f"(SELECT max(n) FROM {quote(self.changes_table(job))}) IS NOT -1"
        version = "(SELECT version FROM _sync_schema WHERE id = 1)"
        return Statement(
            f"UPDATE _sync_partitions SET lock = '{MOVED}', "
            f"counter = iif(lock = '{MOVING}' AND counter = ?2 AND {version} = ?3 AND {is_watched}, counter + 1, NULL) "
            f"WHERE {PARTITION} = ?1",
            (counter, job.database_version),
        )


def _longest_key(job: MoveJob) -> int:
    return max(len(table.primary_key) - 1 for table in job.tables)


def unwatch(objects: Sequence[Record]) -> list[Statement]:
    """Takes records of `MoveTables.list`."""
    return [Statement(f"DROP {kind.upper()} IF EXISTS {quote(name)}") for name, kind in objects]


def take_back(move_id: str) -> list[Statement]:
    """Unlocks the source, or raises if it has given the partition up in this move."""
    given_up = f"lock = '{MOVED}' AND substr(epoch, 1, {ID_LENGTH}) = ?2"
    return [
        Statement(f"UPDATE _sync_partitions SET counter = NULL WHERE {PARTITION} = ?1 AND {given_up}", (move_id,)),
        UNLOCK,
    ]


def open_at(epoch: str, head: Record) -> Statement:
    """Takes the source's record of `READ_HEAD`."""
    values = ", ".join(f"{name} = ?3->>{at}" for at, name in enumerate(_HEAD, 1))
    return Statement(
        f"UPDATE _sync_partitions SET lock = NULL, lock_step = NULL, epoch = ?2, {values} WHERE {PARTITION} = ?1",
        (epoch, to_json(head)),
    )


def stop_receiving(job: MoveJob) -> Statement:
    receiving = f"WHERE {PARTITION} = ?1 AND lock = '{MOVED}' AND lock_step = {RECEIVING}"
    if job.had_row:
        return Statement(f"UPDATE _sync_partitions SET lock_step = {ERASING} {receiving}")
    return Statement(f"DELETE FROM _sync_partitions {receiving}")


def any_null_key(table: PartitionTable) -> Statement:
    """Only a table with a rowid can have one."""
    is_null = sum_of([f"({quote(name)} IS NULL)" for name in table.primary_key])
    return Statement(f"SELECT 1 AS found FROM {quote(table.name)} WHERE {PARTITION} = ?1 AND {is_null} LIMIT 1")
