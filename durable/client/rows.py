"""One table of the replica: the server's rows, with the client's own writes drawn over them (§7.1).

While a row has writes in `_sync_writes`, the table shows the last of them, and the server's row waits in a base table
of the same shape. `_sync_seq` is the log position that a server's row is known from, and null in a drawn one.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import msgspec

from durable.client.database import STARTS_AFRESH, File
from durable.client.sql_values import COLLATION
from durable.client.writes import by_name, by_position, defaults_of
from durable.protocol.responses import Change
from durable.protocol.rows import Value, Values
from durable.schema.columns import render_key, sqlite_reader
from durable.schema.sqltext import quote, upsert_target
from durable.schema.table import Table

Scopes = Mapping[str, str]


class Held(NamedTuple):
    """A row as the server last sent it."""

    values: Values
    version: int
    seq: int | None


class Rows:
    """Reads and writes one table of the replica."""

    def __init__(self, file: File, table: Table[Any], changed: set[str]) -> None:
        self.table = table
        self._file = file
        self._changed = changed
        self._shown, self._base = quote(table.name), quote(f"_sync_base_{table.name}")
        self._key = quote(table.primary_key)
        self._parse_key = table.columns[table.key_position].parse_key
        self._typed = sqlite_reader(table.columns)
        self._typed_key = sqlite_reader([table.columns[table.key_position]])
        self._marks = ", ".join("?" * (len(table.columns) + 2))

    def table_sql(self) -> dict[str, str]:
        """By quoted name."""
        columns = ", ".join(
            f"{quote(column.name)} {column.kind.sql}{f' COLLATE {COLLATION}' if column.mapped == 'decimal' else ''}"
            for column in self.table.columns
        )
        body = f"({columns}, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ({self._key}))"
        return {name: f"CREATE TABLE {name} {body}" for name in (self._shown, self._base)}

    def index_sql(self) -> dict[str, str]:
        """None is unique. A pending row may collide with one from the server, which alone can say who wins."""
        table = self.table
        wanted = {index.name: index.columns for index in table.indexes.values()}
        leading = {table.primary_key, *(columns[0] for columns in wanted.values())}
        for scope in table.scopes:
            if scope.column not in leading:
                wanted[f"_sync_scope_{scope.position}_{table.name}"] = (scope.column,)
        return {
            quote(name): f"CREATE INDEX {quote(name)} ON {self._shown} ({', '.join(map(quote, columns))})"
            for name, columns in wanted.items()
        }

    def get(self, row_id: str) -> Held | None:
        return self._read(self._shown, row_id)

    def confirmed(self, row_id: str) -> Held | None:
        """The row as the server last sent it."""
        return self._read(self._base if self._is_written(row_id) else self._shown, row_id)

    def all(self) -> list[Values]:
        return [self._typed(row[:-2]) for row in self._file.all(f"SELECT * FROM {self._shown} ORDER BY {self._key}")]

    def blob_references(self, *, drawn: bool) -> list[str]:
        """In the rows that writes draw, or else in the server's."""
        where = "_sync_seq IS NULL" if drawn else "_sync_seq IS NOT NULL"
        names = [quote(self.table.columns[at].name) for at in self.table.blob_positions]
        return [
            reference
            for name in names
            for place in (self._shown, self._base)
            for (reference,) in self._file.all(f"SELECT DISTINCT {name} FROM {place} WHERE {where}")
            if reference is not None
        ]

    def set_aside(self, row_id: str) -> None:
        """Keeps the server's row, before a write is drawn over it."""
        self._file.run(
            f"INSERT INTO {self._base} SELECT * FROM {self._shown} WHERE {self._key} = ? AND _sync_seq IS NOT NULL",
            self._parse_key(row_id),
        )

    def draw(self, row_id: str) -> None:
        """Shows the last write to a row that was set aside, or the server's row again if no write is left."""
        row = self._read(self._base, row_id)
        if values := self.last_written(row_id):
            row = Held(by_position(self.table, values), self._drawn_version(row_id, row.version if row else 0), None)
        elif self._is_written(row_id):
            row = None
        else:
            self._store(self._base, row_id, None)
        self._store(self._shown, row_id, row)

    def under(self, row_id: str, position: int, ordinal: int, names: Set[str]) -> dict[str, Any] | None:
        """What a write replaces in these columns, if the replica knows."""
        known: dict[str, Any] = {}
        for (cells,) in self._file.all(
            "SELECT cells FROM _sync_writes WHERE table_name = ? AND row_id = ? AND (position, ordinal) < (?, ?)"
            " ORDER BY position DESC, ordinal DESC",
            self.table.name,
            row_id,
            position,
            ordinal,
        ):
            known = (msgspec.msgpack.decode(cells) if cells else defaults_of(self.table, names)) | known
        if row := self._read(self._base, row_id):
            known = by_name(self.table, row.values) | known
        return {name: known[name] for name in names} if names <= known.keys() else None

    def last_written(self, row_id: str) -> dict[str, Any] | None:
        cells = self._file.one(
            "SELECT cells FROM _sync_writes WHERE table_name = ? AND row_id = ?"
            " ORDER BY position DESC, ordinal DESC LIMIT 1",
            self.table.name,
            row_id,
        )
        return msgspec.msgpack.decode(cells) if cells else None

    def all_written(self, row_id: str) -> list[dict[str, Any]]:
        """The values of each Put that is drawn over the row."""
        sql = "SELECT cells FROM _sync_writes WHERE table_name = ? AND row_id = ? AND cells IS NOT NULL"
        return [msgspec.msgpack.decode(cells) for (cells,) in self._file.all(sql, self.table.name, row_id)]

    def set_aside_row(self, row_id: str) -> dict[str, Any] | None:
        """In the columns that the file has, which may not be the table's."""
        found = self._file.select(f"SELECT * FROM {self._base} WHERE {self._key} = ?", [self._parse_key(row_id)])
        return found[0] if found else None

    def rewrite(self, row_id: str, position: int, ordinal: int, values: dict[str, Any]) -> None:
        cells = msgspec.msgpack.encode(values)
        self._file.run("UPDATE _sync_writes SET cells = ? WHERE position = ? AND ordinal = ?", cells, position, ordinal)
        self.draw(row_id)

    def rename_columns(self, version: int) -> None:
        """Gives the writes, which were kept under that schema version, today's names."""
        names = {column.name_at(version): column.name for column in self.table.columns if column.renamed}
        listed = "SELECT position, ordinal FROM _sync_writes WHERE table_name = ? AND cells IS NOT NULL"
        for key in self._file.all(listed, self.table.name) if names else ():
            where = "WHERE position = ? AND ordinal = ?"
            cells = msgspec.msgpack.decode(self._file.one(f"SELECT cells FROM _sync_writes {where}", *key))
            renamed = msgspec.msgpack.encode({names.get(name, name): value for name, value in cells.items()})
            self._file.run(f"UPDATE _sync_writes SET cells = ? {where}", renamed, *key)

    def receive(self, change: Change, seq: int) -> None:
        values = None if change.row is None else self.table.codec.decode(change.row)
        row = None if values is None else Held(values, change.row_version or 0, seq)
        self._receive(change.row_id, row, seq, change.scopes)

    def load(self, rows: Iterable[tuple[int, Values]], seq: int) -> None:
        """Takes in a snapshot's rows, each with its version."""
        written, at = self.written(), self.table.key_position
        covered: list[tuple[str, Held]] = []

        def uncovered() -> Iterable[tuple[object, ...]]:
            for version, values in rows:
                if written and (row_id := render_key(self._typed(values)[at])) in written:
                    covered.append((row_id, Held(values, version, seq)))
                else:
                    yield *values, version, seq

        names = [*map(quote, self.table.positions), "_sync_version", "_sync_seq"]
        self._file.run_many(
            f"INSERT INTO {upsert_target(self.table.name)} VALUES ({self._marks}) ON CONFLICT ({self._key}) DO UPDATE"
            f" SET {', '.join(f'{name} = excluded.{name}' for name in names)} WHERE _sync_seq <= excluded._sync_seq",
            uncovered(),
        )
        for row_id, row in covered:
            self._receive(row_id, row, seq, {})
        self._changed.add(self.table.name)

    def clear(self, scopes: Scopes, keep: Sequence[Scopes] = ()) -> None:
        """Deletes the server's rows in `scopes`, apart from those in one of `keep`."""
        where, params = self._within(scopes)
        for other in keep:
            more, values = self._within(other)
            where, params = f"{where} AND NOT ({more})", params + values
        if self._file.run(f"DELETE FROM {self._shown} WHERE {where} AND _sync_seq IS NOT NULL", *params):
            self._changed.add(self.table.name)
        for key in self._file.all(f"SELECT {self._key} FROM {self._base} WHERE {where}", *params):
            row_id = render_key(*self._typed_key(key))
            self._store(self._base, row_id, None)
            self.draw(row_id)

    def wipe(self) -> None:
        """Leaves only what the client's writes draw."""
        self._file.run(f"DELETE FROM {self._shown}")
        self._file.run(f"DELETE FROM {self._base}")
        self._changed.add(self.table.name)
        for row_id in self.written():
            self.draw(row_id)

    def _drawn_version(self, row_id: str, version: int) -> int:
        """What the row's writes make of the server's version."""
        file, key, of_row = self._file, (self.table.name, row_id), "WHERE table_name = ? AND row_id = ?"
        after = [0, 0]
        if afresh := file.all(
            "SELECT position, ordinal, CASE typeof(cells) WHEN 'null' THEN -1 ELSE if_version END"
            f" FROM _sync_writes INDEXED BY _sync_writes_afresh {of_row} AND {STARTS_AFRESH}"
            " ORDER BY position DESC, ordinal DESC LIMIT 1",
            *key,
        ):
            *after, replaced = afresh[0]
            version = replaced + 1
        else:
            sent_over = file.one(
                f"SELECT sent_over FROM _sync_writes {of_row} ORDER BY position, ordinal LIMIT 1", *key
            )
            if sent_over is not None:
                version = min(version, sent_over)  # A row pulled since then may hold the unanswered write already.
        puts: int | None = file.one(f"SELECT puts FROM _sync_runs {of_row}", *key)
        if puts is None:
            count = f"SELECT count(*) FROM _sync_writes {of_row} AND (position, ordinal) > (?, ?)"
            if puts := file.one(count, *key, *after):
                file.run("INSERT INTO _sync_runs VALUES (?, ?, ?)", *key, puts)
        return version + (puts or 0)

    def _receive(self, row_id: str, row: Held | None, seq: int, scopes: Scopes) -> None:
        is_written = self._is_written(row_id)
        place = self._base if is_written else self._shown
        # A row that changes scope reaches the replica through two subscriptions, in either order.
        if (old := self._read(place, row_id)) and old.seq is not None:
            has_moved_on = row is None and old.seq == seq and self.table.scopes_of(old.values) != scopes
            if old.seq > seq or has_moved_on:
                return
        self._store(place, row_id, row)
        if is_written:
            self._file.run(
                "DELETE FROM _sync_writes INDEXED BY _sync_writes_applied_by_row"
                " WHERE table_name = ? AND row_id = ? AND commit_seq <= ?",
                self.table.name,
                row_id,
                seq,
            )
            self.draw(row_id)

    def _within(self, scopes: Scopes) -> tuple[str, list[Value]]:
        columns = [self.table.columns[self.table.variables[variable].position] for variable in scopes]
        values = [column.parse_key(text) for column, text in zip(columns, scopes.values(), strict=True)]
        return " AND ".join(f"{quote(column.name)} IS ?" for column in columns) or "1", values

    def _is_written(self, row_id: str) -> bool:
        sql = "SELECT 1 FROM _sync_writes WHERE table_name = ? AND row_id = ? LIMIT 1"
        return bool(self._file.one(sql, self.table.name, row_id))

    def written(self) -> set[str]:
        sql = "SELECT DISTINCT row_id FROM _sync_writes WHERE table_name = ?"
        return {row_id for (row_id,) in self._file.all(sql, self.table.name)}

    def _read(self, place: str, row_id: str) -> Held | None:
        found = self._file.all(f"SELECT * FROM {place} WHERE {self._key} = ?", self._parse_key(row_id))
        return Held(self._typed(found[0][:-2]), *found[0][-2:]) if found else None

    def _store(self, place: str, row_id: str, row: Held | None) -> None:
        if row is None:
            self._file.run(f"DELETE FROM {place} WHERE {self._key} = ?", self._parse_key(row_id))
        else:
            self._file.run(f"INSERT OR REPLACE INTO {place} VALUES ({self._marks})", *row.values, row.version, row.seq)
        self._changed.add(self.table.name)
