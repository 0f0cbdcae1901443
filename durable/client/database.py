"""The replica's SQLite file: its format, its lock and its transactions."""

import os
import sqlite3
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from durable.client import sql_values
from durable.client.errors import STORAGE_FAILED, ClientError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"DESR")

_BOOKKEEPING = (
    "CREATE TABLE _sync_meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID",
    """CREATE TABLE _sync_subscriptions (
        id TEXT NOT NULL UNIQUE, table_name TEXT NOT NULL, scopes TEXT NOT NULL,
        cursor INTEGER NOT NULL DEFAULT -1, resume TEXT, revoked INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE _sync_outbox (
        position INTEGER PRIMARY KEY AUTOINCREMENT, commit_id TEXT NOT NULL UNIQUE,
        sent INTEGER NOT NULL DEFAULT 0, withdrawal BLOB, hidden_writes BLOB)""",
    """CREATE TABLE _sync_writes (
        position INTEGER NOT NULL, ordinal INTEGER NOT NULL, table_name TEXT NOT NULL, row_id TEXT NOT NULL,
        if_version INTEGER, commit_seq INTEGER, cells BLOB, sent_over INTEGER,
        PRIMARY KEY (position, ordinal))""",
    "CREATE INDEX _sync_writes_by_row ON _sync_writes (table_name, row_id, position, ordinal)",
    "CREATE INDEX _sync_writes_applied ON _sync_writes (table_name, commit_seq) WHERE commit_seq IS NOT NULL",
    """CREATE TABLE _sync_outcomes (
        position INTEGER PRIMARY KEY AUTOINCREMENT, commit_id TEXT NOT NULL UNIQUE, status TEXT NOT NULL,
        commit_seq INTEGER, rejection BLOB, writes BLOB)""",
    "CREATE INDEX _sync_outcomes_by_status ON _sync_outcomes (status)",
    """CREATE TABLE _sync_blobs (
        id TEXT PRIMARY KEY, size INTEGER NOT NULL, used_at REAL NOT NULL, attached_at REAL,
        suspect INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX _sync_blobs_suspect ON _sync_blobs (id) WHERE suspect",
    "CREATE TABLE _sync_blob_bytes (id TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE _sync_pins (commit_id TEXT, blob_id TEXT, PRIMARY KEY (commit_id, blob_id)) WITHOUT ROWID",
)
STARTS_AFRESH = "(if_version IS NOT NULL OR typeof(cells) = 'null')"
"""Whether a write gives its row a version that owes nothing to the writes before it."""
_SHORTCUTS = (
    "CREATE INDEX IF NOT EXISTS _sync_writes_afresh ON _sync_writes (table_name, row_id, position, ordinal)"
    f" WHERE {STARTS_AFRESH}",
    "CREATE INDEX IF NOT EXISTS _sync_writes_conditional ON _sync_writes (table_name, row_id, position, ordinal)"
    " WHERE if_version IS NOT NULL",
    "CREATE INDEX IF NOT EXISTS _sync_writes_applied_by_row ON _sync_writes (table_name, row_id, commit_seq)"
    " WHERE commit_seq IS NOT NULL",
    """CREATE TABLE IF NOT EXISTS _sync_runs (
        table_name TEXT, row_id TEXT, puts INTEGER NOT NULL, PRIMARY KEY (table_name, row_id)) WITHOUT ROWID""",
    """CREATE TRIGGER IF NOT EXISTS _sync_runs_grow AFTER INSERT ON _sync_writes BEGIN
        UPDATE _sync_runs SET puts = puts + 1 WHERE table_name = new.table_name AND row_id = new.row_id;
        DELETE FROM _sync_runs WHERE table_name = new.table_name AND row_id = new.row_id
            AND (new.if_version IS NOT NULL OR new.cells IS NULL);
    END""",
    f"""CREATE TRIGGER IF NOT EXISTS _sync_runs_shrink AFTER DELETE ON _sync_writes WHEN NOT EXISTS (
        SELECT 1 FROM _sync_writes INDEXED BY _sync_writes_afresh WHERE table_name = old.table_name
        AND row_id = old.row_id AND (position, ordinal) > (old.position, old.ordinal) AND {STARTS_AFRESH}
    ) BEGIN
        UPDATE _sync_runs SET puts = puts - 1 WHERE table_name = old.table_name AND row_id = old.row_id;
        DELETE FROM _sync_runs WHERE table_name = old.table_name AND row_id = old.row_id
            AND (old.if_version IS NOT NULL OR old.cells IS NULL OR puts = 0);
    END""",
)
"""What spares reading all of a row's writes. A file of this format may lack them, and gets them when it is opened.

`_sync_runs` caches how many Puts follow a row's last write that starts afresh. Triggers keep it true, so that it also
stays true under a release that does not know it.
"""
_BASES = """CREATE TABLE IF NOT EXISTS _sync_bases (
    commit_id TEXT, ordinal INTEGER, schema_version INTEGER NOT NULL, version INTEGER NOT NULL, changed BLOB,
    PRIMARY KEY (commit_id, ordinal)) WITHOUT ROWID"""
"""A write that the first release has made has no record here, and is sent without a base."""
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


_FAULTS = {
    **dict.fromkeys([sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN], STORAGE_FAILED),
    **dict.fromkeys([sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL], STORAGE_FAILED),
    **dict.fromkeys([sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB], "client.replica_unreadable"),
}
"""What is wrong with the disk or the file, and not with a statement."""


def _only_reads(action: int, subject: str | None, *_: str | None) -> int:
    # SQLite asks about sqlite_master when it first sets up a function such as json_each.
    allowed = action in _READING or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _connect(path: str, timeout: float = 5) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


class File:
    """Everything but `close` must be called inside `reading` or `writing`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock = threading.RLock()
        self._closed = False
        name = ":memory:" if path == ":memory:" else str(Path(path).resolve())
        with ExitStack() as opened:
            try:
                if name != ":memory:":
                    # SQLite's own lock, on a second file: it ends with the process, and leaves the replica readable.
                    guard = opened.enter_context(closing(_connect(f"{name}-lock", timeout=0)))
                    guard.execute("PRAGMA journal_mode = OFF")
                    guard.execute("BEGIN EXCLUSIVE")
                self._db = opened.enter_context(closing(_connect(name)))
                sql_values.register(self._db)
                self._prepare(name)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise ClientError("client.replica_in_use", f"another client has {name} open") from None
                raise ClientError("client.replica_unreadable", f"cannot open {name}: {error}") from error
            self._opened = opened.pop_all()

    def _prepare(self, name: str) -> None:
        is_new, found = not self.one("SELECT count(*) FROM sqlite_master"), self.one("PRAGMA user_version")
        if not is_new and self.one("PRAGMA application_id") != APPLICATION_ID:
            raise ClientError("client.replica_unreadable", f"{name} is a database, but not a replica")
        if not is_new and found > FORMAT:
            message = f"{name} has storage format {found}, and this release reads up to {FORMAT}; upgrade the package"
            raise ClientError("client.replica_too_new", message)
        if sys.platform != "emscripten":
            self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        with self.writing():
            if is_new:
                for statement in _BOOKKEEPING:
                    self.run(statement)
                self.run(f"PRAGMA application_id = {APPLICATION_ID}")
                self.run(f"PRAGMA user_version = {FORMAT}")
                self.store("client_id", str(uuid.uuid4()))
            for statement in (*_SHORTCUTS, _BASES):
                self.run(statement)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._opened.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise ClientError("client.closed", "the client is closed")
            try:
                yield
            except sqlite3.Error as error:
                if (code := _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)) is None:
                    raise
                message = f"the replica's file cannot be used: {error}"
                raise ClientError(code, message, retryable=code == STORAGE_FAILED) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.reading():
            try:
                self._db.execute("BEGIN IMMEDIATE")
                yield
                self._db.execute("COMMIT")
            except BaseException:
                self._db.rollback()
                raise

    def run(self, sql: str, *params: object) -> int:
        """Returns the number of rows that it changed."""
        return self._db.execute(sql, params).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    def all(self, sql: str, *params: object) -> list[Any]:
        return self._db.execute(sql, params).fetchall()

    def one(self, sql: str, *params: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.all(sql, *params)
        return rows[0][0] if rows else None

    def load(self, key: str) -> Any:
        return self.one("SELECT value FROM _sync_meta WHERE key = ?", key)

    def store(self, key: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO _sync_meta VALUES (?, ?)", key, value)

    def select(self, sql: str, params: Sequence[Any] | Mapping[str, Any]) -> list[dict[str, Any]]:
        """Runs the app's own SQL, which may only read."""
        self._db.set_authorizer(_only_reads)
        try:
            cursor = self._db.execute(sql, dict(params) if isinstance(params, Mapping) else params)
            names = [column[0] for column in cursor.description or ()]
            shown = [(at, name) for at, name in enumerate(names) if not name.startswith("_sync_")]
            return [{name: row[at] for at, name in shown} for row in cursor]
        finally:
            self._db.set_authorizer(None)
