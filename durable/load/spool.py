"""The rows to be loaded, kept on disk and put in an order in which parents come before their children."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from durable.app import App, hooks_of
from durable.app.writes import unique_keys
from durable.load.rows import BadRow
from durable.protocol.rows import Value, Values
from durable.schema.columns import render_key
from durable.schema.table import Table

BATCH_BYTES = 1_000_000

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
CREATE TABLE rows (n INTEGER PRIMARY KEY, partition TEXT, name TEXT, id BLOB, label TEXT, payload BLOB, given BLOB);
CREATE TABLE keys (digest BLOB PRIMARY KEY, n INTEGER) WITHOUT ROWID;
CREATE TABLE links (child INTEGER, digest BLOB, position INTEGER, nullable INTEGER);
CREATE TABLE equal (digest BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
CREATE TABLE placed (place INTEGER PRIMARY KEY, n INTEGER UNIQUE);
CREATE TABLE cut (child INTEGER, position INTEGER, PRIMARY KEY (child, position)) WITHOUT ROWID;
"""
_EDGES = """
CREATE TABLE edges AS
  SELECT child, n AS parent, position, nullable FROM links JOIN keys USING (digest) WHERE child != n;
CREATE INDEX by_child ON edges (child);
CREATE INDEX by_parent ON edges (parent);
"""
_IS_READY = "NOT EXISTS (SELECT 1 FROM edges e WHERE e.child = {0} AND e.parent NOT IN (SELECT n FROM placed))"
_STUCK = "n NOT IN (SELECT n FROM placed)"
_COLUMNS = (
    "partition, name, id, label, payload, given, n IN (SELECT child FROM edges), "
    "(SELECT json_group_array(position) FROM cut WHERE child = n)"
)


class Spooled(NamedTuple):
    """A row on its way to the server."""

    table: Table[Any]
    row_id: str
    label: str
    """Where it is in the source."""
    payload: bytes
    given: list[int]
    has_parent: bool
    """Whether it refers to another of the spool's rows."""


class Batch(NamedTuple):
    """The rows of one commit."""

    partition: str
    rows: list[Spooled]
    is_ring: bool = False
    """Then they refer to each other, and cannot be parted."""
    completes: bool = False
    """Then they were first sent without some references, which would have formed rings, and now get those."""


class Spool:
    """It takes the same memory for any number of rows."""

    def __init__(self, app: App) -> None:
        self.count = 0
        self._app = app
        self._references = hooks_of(app).references
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def count_equal(self, fingerprint: bytes) -> int:
        """How often it has been asked this before."""
        sql = "INSERT INTO equal VALUES (?, 0) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        return int(self._db.execute(sql, [fingerprint]).fetchall()[0][0])

    def add(
        self, partition: str, table: Table[Any], label: str, row: tuple[Values, bytes], given: Mapping[int, Value]
    ) -> None:
        """Raises BadRow if an earlier row has its id, or its key in a unique index."""
        (values, payload), n = row, self.count + 1
        known = sorted(at for at, value in given.items() if value is not None or table.columns[at].nullable)
        row_id = render_key(values[table.key_position])
        keys = {
            _digest(partition, table.name, row_id): [table.columns[at].name for at in table.key_parts]
            or [table.primary_key]
        }
        for index, key in unique_keys(table, values):
            if all(table.positions[name] in known for name in index.columns):
                keys[_digest(partition, index.name, key)] = list(index.columns)
        for digest, columns in keys.items():
            for (earlier,) in self._db.execute("SELECT label FROM keys JOIN rows USING (n) WHERE digest = ?", [digest]):
                raise BadRow(f"it must be unique, and {earlier} has the same", ", ".join(columns))
        self._db.executemany("INSERT INTO keys VALUES (?, ?)", [(digest, n) for digest in keys])
        record = n, partition, table.name, row_id.encode(), label, payload, msgspec.msgpack.encode(known)
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", record)
        for each in self._references:
            if each.child is table and (parent := each.parent_id(values)) is not None:
                may_wait = table.columns[each.position].nullable and not each.inherited
                link = n, _digest(partition, each.parent.name, parent), each.position, may_wait
                self._db.execute("INSERT INTO links VALUES (?, ?, ?, ?)", link)
        self.count = n

    def batches(self, *, whole_rings: bool = False) -> Iterator[Batch]:
        """Call it once, when all rows are in. With `whole_rings`, no row is sent twice."""
        db, most = self._db, self._app.limits.request_operations
        db.executescript(_EDGES)
        self._place()
        ((stuck, size),) = db.execute(f"SELECT count(*), total(length(payload)) FROM rows WHERE {_STUCK}")
        if not whole_rings and (stuck > most or size > BATCH_BYTES):
            among_stuck = "nullable AND parent NOT IN (SELECT n FROM placed)"
            db.execute(f"INSERT OR IGNORE INTO cut SELECT child, position FROM edges WHERE {among_stuck}")
            db.execute(f"DELETE FROM edges WHERE {among_stuck}")
            self._place()
        ordered = db.execute(f"SELECT {_COLUMNS} FROM placed JOIN rows USING (n) ORDER BY partition, place")
        yield from self._cut_up(map(self._without_cut_references, ordered))
        rings = db.execute(f"SELECT {_COLUMNS} FROM rows WHERE {_STUCK} ORDER BY partition, n")
        for partition, records in groupby(map(self._without_cut_references, rings), lambda pair: pair[0]):
            yield Batch(partition, [row for _, row in records], is_ring=True)
        cut = db.execute(f"SELECT {_COLUMNS} FROM rows WHERE n IN (SELECT child FROM cut) ORDER BY partition, n")
        whole = ((record[0], self._row(record)._replace(given=msgspec.json.decode(record[-1]))) for record in cut)
        yield from (batch._replace(completes=True) for batch in self._cut_up(whole))

    def _place(self) -> None:
        """Level by level, each row whose parents have their places."""
        db = self._db
        ((last,),) = db.execute("SELECT count(*) FROM placed")
        added = db.execute(
            f"INSERT INTO placed (n) SELECT n FROM rows r WHERE {_STUCK} AND {_IS_READY.format('r.n')}"
        ).rowcount
        while added:
            children = "SELECT DISTINCT child FROM placed CROSS JOIN edges ON parent = n WHERE place > ?"
            ready = f"SELECT child FROM ({children}) c WHERE {_IS_READY.format('c.child')} ORDER BY child"
            last, added = last + added, db.execute(f"INSERT OR IGNORE INTO placed (n) {ready}", [last]).rowcount

    def _row(self, record: Any) -> Spooled:
        _, name, row_id, label, payload, given, has_parent, _ = record
        table = self._app.schema.tables[name]
        return Spooled(table, row_id.decode(), label, payload, msgspec.msgpack.decode(given), bool(has_parent))

    def _without_cut_references(self, record: Any) -> tuple[str, Spooled]:
        row = self._row(record)
        if cut := msgspec.json.decode(record[-1]):
            values = [None if at in cut else value for at, value in enumerate(row.table.codec.decode(row.payload))]
            row = row._replace(payload=row.table.codec.encode(values), given=[at for at in row.given if at not in cut])
        return record[0], row

    def _cut_up(self, rows: Iterable[tuple[str, Spooled]]) -> Iterator[Batch]:
        limits, batch, size = self._app.limits, Batch("", []), 0
        for partition, row in rows:
            size += len(row.payload) + len(row.row_id)
            is_full = len(batch.rows) == limits.request_operations or size > min(BATCH_BYTES, limits.commit_bytes // 2)
            if is_full or partition != batch.partition:
                if batch.rows:
                    yield batch
                batch, size = Batch(partition, []), len(row.payload)
            batch.rows.append(row)
        if batch.rows:
            yield batch


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=16).digest()
