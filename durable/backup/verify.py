"""Proving that a file is whole, and that a server could take all of it, before anything is changed."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from durable.app.writes import examine_row, unique_keys
from durable.backup import archive
from durable.backup.api import Described
from durable.migrate.versions import stored_type
from durable.project.errors import ProjectError
from durable.protocol.errors import SyncError
from durable.schema.schema import Schema
from durable.schema.shape import TableShape
from durable.storage.transfer import KEPT


class Verified(NamedTuple):
    """What a file that has passed holds."""

    header: archive.Header
    sha256: str
    counts: Counter[str]
    tables: dict[str, TableShape]
    """The server's."""


def verify(
    path: Path, file: IO[bytes], server: Described, database: str | None, *, below_floor: bool = False
) -> Verified:
    """With no `database`, it must fit any."""
    # The checksum comes first, so that damage is never reported as a fault of some row.
    lines = archive.read(path, file)
    header = last = next(lines)
    for last in lines:  # noqa: B007
        pass
    assert isinstance(header, archive.Header) and isinstance(last, archive.End)
    if header.schema_version > server.version:
        raise ProjectError(f"{path} is of schema version {header.schema_version}, and the server of {server.version}")
    if header.schema_version < server.floor and not below_floor:
        raise ProjectError(
            f"{path} is of schema version {header.schema_version}, below the server's floor, so a migration may have "
            "rewritten its values. If none has, pass --below-floor"
        )
    built = {name for each, names in server.unique_indexes.items() if database in (None, each) for name in names}
    with closing(sqlite3.connect("")) as keys:
        checker = _LineChecker(header, server, built, keys)
        for number, line in enumerate(archive.read(path, file), 1):
            try:
                checker.check(line)
            except (ValueError, SyncError) as error:
                raise ProjectError(f"the server could not take line {number} of {path}: {error}") from None
    return Verified(header, last.sha256, checker.counts, checker.shapes)


def as_now(table: TableShape, version: int, given: dict[str, Any]) -> dict[str, Any]:
    """A row of a file of that schema version, under today's names and with the defaults of columns that it lacks."""
    names = {column.name_at(version): column.name for column in table.columns if column.renamed}
    defaults = {
        column.name: column.default for column in table.columns if column.since > version and not column.nullable
    }
    return defaults | {names.get(name, name): value for name, value in given.items()}


def _differences(old: TableShape, new: TableShape | None, version: int) -> Iterator[str]:
    now = {each.name_at(version): each for each in sorted(new.columns if new else (), key=lambda c: bool(c.renamed))}
    if new is None or old.primary_key not in now or now[old.primary_key].name != new.primary_key:
        yield f"the server has no table {old.name!r} with this primary key"
        return
    for column in old.columns:
        match = now.get(column.name)
        if match is None or stored_type(msgspec.structs.replace(column, nullable=match.nullable)) != stored_type(match):
            yield f"the server has no column {old.name}.{column.name} of this type"


class _LineChecker:
    """Checks each line against the server's schema and the lines before it."""

    def __init__(self, header: archive.Header, server: Described, built: set[str], keys: sqlite3.Connection) -> None:
        self._built = built
        self.counts: Counter[str] = Counter()
        self._version = header.schema_version
        self.shapes = shapes = {shape.name: shape for shape in server.tables}
        self._misfits = {
            old.name: next(_differences(old, shapes.get(old.name), self._version), None) for old in header.tables
        }
        self._schema = Schema(version=server.version, tables=[shape.table() for shape in server.tables])
        self._keys = keys
        self._blob: archive.Blob | None = None
        self._hash, self._size = hashlib.sha256(), 0
        keys.execute("CREATE TABLE keys (digest BLOB PRIMARY KEY) WITHOUT ROWID")

    def check(self, line: archive.Line) -> None:
        if isinstance(line, archive.Chunk):
            if self._blob is None:
                raise ValueError("the chunk belongs to no blob")
            self._hash.update(line.data)
            self._size += len(line.data)
            return
        if self._blob and (self._blob.id, self._blob.size) != (f"sha256:{self._hash.hexdigest()}", self._size):
            raise ValueError("the blob before it does not have its hash or size")
        self._blob = None
        if isinstance(line, archive.Blob):
            self._blob, self._hash, self._size = line, hashlib.sha256(), 0
            self.counts["blobs"] += 1
        elif isinstance(line, archive.Row):
            self._row(line)
            self.counts["rows"] += 1
        elif isinstance(line, archive.Record):
            values, kept = archive.from_json(line.values), KEPT.get(line.of)
            if kept is None or not all(v is None or type(v) is kept.columns.get(name) for name, v in values.items()):
                raise ValueError("the record is of an unknown kind, or has an unknown field")
            self._claim(f"the {line.of}'s key", [values.get(name) for name in kept.key])

    def _row(self, line: archive.Row) -> None:
        if misfit := self._misfits.get(line.table, "the header lists no such table"):
            raise ValueError(f"{misfit}; import it under the schema that it was exported with, and then migrate")
        table, given = self._schema.tables[line.table], archive.from_json(line.values)
        given = as_now(self.shapes[line.table], self._version, given)
        if line.version < 1 or not given.keys() <= table.positions.keys():
            raise ValueError("the row has an unknown column, or no version")
        values = tuple(given.get(column.name) for column in table.columns)
        self._claim(f"the id in {table.name}", examine_row(table, values, self._schema)[0])
        for index, key in unique_keys(table, values):
            if index.name in self._built:
                self._claim(f"the key in {index.name}", key)
        for check in table.checks:
            if not check.holds(values):
                raise ValueError(f"the row breaks the check {check.name}")

    def _claim(self, what: str, key: Any) -> None:
        try:
            self._keys.execute(
                "INSERT INTO keys VALUES (?)", [hashlib.sha256(msgspec.msgpack.encode([what, key])).digest()[:16]]
            )
        except sqlite3.IntegrityError:
            raise ValueError(f"{what} occurs twice") from None
