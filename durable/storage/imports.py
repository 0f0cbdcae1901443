"""The tables that an import makes for itself, and drops when it ends. They need no migration.

One holds the job, and fences every batch. One holds the file's rows, as the statements that will load them. The
others hold the partition's old rows while the new ones are loaded, one for each table.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from durable.schema.sqltext import literal, quote
from durable.schema.system import FENCE, IMPORT_PREFIX, OLD_ROWS
from durable.storage.database import Statement, to_json
from durable.storage.partition_tables import PartitionTable
from durable.storage.transfer import State

Phase = Literal["staging", "setting aside", "loading", "opening", "opened", "unloading", "putting back", "closing"]
LOCKED: tuple[Phase, ...] = ("setting aside", "loading", "opening", "unloading", "putting back")


class ImportJob(msgspec.Struct, frozen=True):
    """It is stored as JSON, and may be read by a later version of the kit."""

    lock: str
    file: str
    database: str
    database_version: int
    staged_at: int
    phase: Phase = "staging"
    writes: int = 0
    """Counts the batches that have passed its fence."""
    chunks: int = 0
    parts: int = 0
    part_bytes: int = 0
    loaded_parts: int = 0
    rows: int = 0
    row_bytes: int = 0
    seq: int = 0
    epoch: str = ""
    former_name: str | None = None
    sources: tuple[str, ...] = ()
    """The other databases that hold the partition."""
    columns: dict[str, list[str]] = {}
    """Of each table whose rows are set aside."""
    before: State | None = None
    """The partition's row before it was locked."""
    failure: str | None = None
    after_blob: str | None = ""
    """How far the blobs have been handed to the sweep. None once all have."""

    @property
    def stamp(self) -> str:
        return f"{self.lock}/{self.writes}"


class ImportTables:
    """One partition's."""

    def __init__(self, partition: str) -> None:
        self.job_table = IMPORT_PREFIX + hashlib.sha256(partition.encode()).hexdigest()[:32]
        self.parts_table = f"{self.job_table}:parts"
        self._job, self._parts = quote(self.job_table), quote(self.parts_table)
        self.list = Statement(
            f"SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB {literal(self.job_table + '*')} "
            "AND ?1 IS NOT NULL"
        )
        self.read_job = Statement(f"SELECT job FROM {self._job} WHERE ?1 IS NOT NULL")
        self.fail = Statement(f"UPDATE {self._job} SET stamp = NULL WHERE ?1 IS NOT NULL")
        """Rolls its batch back."""

    def create(self, job: ImportJob) -> list[Statement]:
        fence = f"stamp TEXT CONSTRAINT {FENCE} CHECK (stamp IS NOT NULL)"
        return [
            Statement(f"CREATE TABLE {self._job} (partition TEXT NOT NULL, {fence}, job TEXT NOT NULL)"),
            Statement(f"CREATE TABLE {self._parts} (n INTEGER PRIMARY KEY, sql TEXT NOT NULL, items TEXT NOT NULL)"),
            Statement(f"INSERT INTO {self._job} VALUES (?1, ?2, ?3)", (job.stamp, to_json(job))),
        ]

    def advance(self, old: ImportJob, new: ImportJob) -> Statement:
        """Raises unless the job is as `old`, in the same schema, and still holds the lock if it should."""
        holds = "EXISTS (SELECT 1 FROM _sync_partitions WHERE _sync_partition = ?1 AND lock = ?5)"
        same_schema = "(SELECT version FROM _sync_schema WHERE id = 1) = ?6"
        lock = old.lock if old.phase in LOCKED and new.phase != "closing" else None
        version = None if new.failure or old.phase != "staging" else old.database_version
        return Statement(
            f"UPDATE {self._job} SET job = ?4, "
            f"stamp = iif(stamp = ?2 AND (?5 IS NULL OR {holds}) AND (?6 IS NULL OR {same_schema}), ?3, NULL)",
            (old.stamp, new.stamp, to_json(new), lock, version),
        )

    def stage(self, first: int, statements: Sequence[Statement]) -> list[Statement]:
        """Stores statements whose one parameter is a JSON list, as parts numbered from `first`."""
        insert = f"INSERT INTO {self._parts} SELECT ?2, ?3, ?4 WHERE ?1 IS NOT NULL"
        return [Statement(insert, (number, sql, *params)) for number, (sql, params) in enumerate(statements, first)]

    def read_parts(self, first: int, count: int) -> Statement:
        return Statement(
            f"SELECT n, sql, octet_length(items) AS size FROM {self._parts} WHERE n >= ?2 AND ?1 IS NOT NULL "
            "ORDER BY n LIMIT ?3",
            (first, count),
        )

    def load(self, number: int, sql: str) -> list[Statement]:
        """Runs a stored part, whose list never leaves D1."""
        items = f"(SELECT items FROM {self._parts} WHERE n = ?2)"
        return [
            Statement(re.sub(r'"[^"]*"|\?2', lambda found: items if found[0] == "?2" else found[0], sql), (number,)),
            self.drop_parts(number + 1),
        ]

    def drop_parts(self, before: int) -> Statement:
        return Statement(f"DELETE FROM {self._parts} WHERE n < ?2 AND ?1 IS NOT NULL", (before,))

    def old_rows_of(self, table: PartitionTable) -> str:
        return f"{self.job_table}{OLD_ROWS}{table.name}"

    def make_room(self, table: PartitionTable) -> Statement:
        """Its columns have no type, so that no value is converted."""
        return Statement(f"CREATE TABLE IF NOT EXISTS {quote(self.old_rows_of(table))} ({_columns(table)})")

    def set_aside(self, table: PartitionTable, most: int) -> list[Statement]:
        old, columns = quote(self.old_rows_of(table)), _columns(table)
        return [
            Statement(f"INSERT INTO {old} ({columns}) SELECT {_columns(table, table.name)} {table.first_rows(most)}"),
            table.erase(most),
        ]

    def put_back(self, table: PartitionTable, most: int) -> list[Statement]:
        """The rows that were set aside last."""
        columns, last = _columns(table), _last_rows(self.old_rows_of(table), table.rowid, most)
        return [
            Statement(f"INSERT INTO {quote(table.name)} ({columns}) SELECT {columns} {last}"),
            Statement(f"DELETE {last}"),
        ]

    def erase(self, name: str, most: int) -> Statement:
        return Statement(f"DELETE {_last_rows(name, '_rowid_', most)}")

    def drop(self, name: str) -> Statement:
        return Statement(f"DROP TABLE {quote(name)}")


def _columns(table: PartitionTable, source: str = "") -> str:
    """Without its table's name, D1 would take a column that has been dropped for a string."""
    return ", ".join(f"{quote(source)}.{quote(name)}" if source else quote(name) for name in table.columns)


def _last_rows(name: str, rowid: str, most: int) -> str:
    some = f"SELECT {rowid} FROM {quote(name)} WHERE ?1 IS NOT NULL ORDER BY {rowid} DESC LIMIT {most}"
    return f"FROM {quote(name)} WHERE {rowid} IN ({some})"
