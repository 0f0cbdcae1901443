"""Writing a SQLite image (§5.3)."""

import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from durable.partition.pull.feed import Feed
from durable.schema.columns import Column
from durable.schema.ddl import column_definition
from durable.schema.sqltext import quote
from durable.storage.row_lists import Rows

_CACHE_KIB = 1024
_PAGE_BYTES = 16_384


class ImageFile:
    """One image, filled a page of rows at a time.

    A Worker keeps temporary files in JavaScript's memory, which it gets back. SQLite would hold a database in memory
    three times over as it hands it out, in a heap that never shrinks.
    """

    def __init__(self, feed: Feed) -> None:
        self.rows = 0
        self._feed = feed
        columns = [Column(column.name, column.type, column.nullable) for column in feed.projection.codec.columns]
        key = feed.table.columns[feed.table.key_position].name_at(feed.schema_version)
        definitions = [column_definition(column) + " PRIMARY KEY" * (column.name == key) for column in columns]
        name = quote(feed.table.name)
        self._insert = f"INSERT OR REPLACE INTO {name} VALUES ({'?, ' * len(columns)}?)"
        self._folder = TemporaryDirectory(prefix="durable-image-")
        self._path = Path(self._folder.name, "image")
        self._database = sqlite3.connect(self._path)
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA cache_size = -{_CACHE_KIB}"
        )
        self._create = (
            f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(definitions)}, _syncular_version INTEGER NOT NULL)"
        )

    @property
    def size(self) -> int:
        pages, page_size = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size")
        )
        return int(pages * page_size)

    def add(self, rows: Rows) -> None:
        """A row that moved to another scope value during the walk may come twice."""
        shown = self._feed.projection.many(rows.columns)
        if not self.rows:
            # Without a rowid the key needs no index, but a row of over a quarter page gets a second page to itself.
            sizes = map(len, map(msgspec.msgpack.encode, zip(*shown, strict=True)))
            self._database.execute(self._create + " WITHOUT ROWID" * (max(sizes, default=0) < _PAGE_BYTES // 8))
        self.rows += len(rows.versions)
        self._database.executemany(self._insert, zip(*shown, rows.versions, strict=True))

    def finish(self, pin: int) -> bytes:
        database, feed = self._database, self._feed
        self.rows = database.execute(f"SELECT count(*) FROM {quote(feed.table.name)}").fetchone()[0]
        database.execute(
            'CREATE TABLE _syncular_segment (format INTEGER NOT NULL, "table" TEXT NOT NULL, '
            "schemaVersion INTEGER NOT NULL, asOfCommitSeq INTEGER NOT NULL, scopeDigest TEXT NOT NULL, "
            "rowCount INTEGER NOT NULL)"
        )
        about = (feed.table.name, feed.schema_version, pin, feed.scope_digest, self.rows)
        database.execute("INSERT INTO _syncular_segment VALUES (1, ?, ?, ?, ?, ?)", about)
        database.commit()
        return self._path.read_bytes()

    def close(self) -> None:
        self._database.close()
        self._folder.cleanup()
