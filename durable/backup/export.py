"""Writing a partition, as it was at one commit, to a file."""

import hashlib
import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from durable.backup import archive
from durable.backup.api import AdminApi, AdminError
from durable.project.errors import ProjectError
from durable.protocol.jsontext import blob_id
from durable.storage.transfer import KEPT

Progress = Callable[[str, int], None]
"""Takes what is being done, and how many more of it are finished."""

_SPOOL = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE rows (name TEXT, id BLOB, version INTEGER, packed BLOB, UNIQUE (name, id));
CREATE TABLE blobs (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""


class Export:
    """The rows are spooled beside the file, so that the commits made meanwhile can be laid over them."""

    def __init__(self, api: AdminApi, partition: str, progress: Progress) -> None:
        self.counts: Counter[str] = Counter()
        self.missing_blobs: list[str] = []
        self._api = api
        self._partition = partition
        self._progress = progress
        self._mark = api.post("export/mark", partition)
        self._schema = api.schema()
        if self._schema.version != self._mark["schema_version"]:
            raise ProjectError("a deploy is under way; run this again when it is over")

    def write(self, path: Path) -> int:
        """Returns the last commit in the file. The file appears only once it is whole."""
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            scratch = Path(folder)
            with closing(sqlite3.connect(scratch / "spool")) as spool, (scratch / "file").open("wb") as file:
                os.chmod(file.name, 0o600)  # noqa: PTH101
                spool.executescript(_SPOOL)
                self._spool_rows(spool)
                mark, schema, writer = self._mark, self._schema, archive.Writer(file)
                about = self._partition, mark["seq"], mark["at"], schema.version, schema.tables
                writer.write(archive.Header(archive.FORMAT, archive.VERSION, *about))
                for lines in (self._rows(spool), self._records(), self._blobs(spool, scratch / "blob")):
                    for line in lines:
                        writer.write(line)
                writer.end()
                file.flush()
                os.fsync(file.fileno())
            (scratch / "file").replace(path)
        return int(mark["seq"])

    def _ask(self, what: str, name: str, after: object) -> Any:
        return self._api.post(f"export/{what}", self._partition, mark=self._mark, name=name, after=after)

    def _spool_rows(self, spool: sqlite3.Connection) -> None:
        def put(name: str, row_id: str, version: int | None, values: object) -> None:
            packed = None if values is None else msgspec.msgpack.encode(values)
            spool.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", (name, row_id.encode(), version, packed))

        for table in self._schema.tables:
            after = None
            while page := self._ask("rows", table.name, after):
                for row in page:
                    put(table.name, *row)
                after = page[-1][0]
                self._progress("Reading rows", len(page))
        seq, end = self._mark["seq"], self._api.post("export/mark", self._partition)
        if (end["epoch"], end["schema_version"]) != (self._mark["epoch"], self._mark["schema_version"]):
            raise ProjectError("the partition was restored or migrated during the export; run it again")
        self._mark = end
        while seq < end["seq"]:
            seq, changes = self._ask("changes", "", seq)
            for change in changes:
                put(*change)

    def _rows(self, spool: sqlite3.Connection) -> Iterator[archive.Line]:
        for table in self._schema.tables:
            names = [column.name for column in table.columns]
            attached = [column.name for column in table.columns if column.type == "blob_ref"]
            found = "SELECT version, packed FROM rows WHERE name = ? AND packed IS NOT NULL ORDER BY id"
            for version, packed in spool.execute(found, (table.name,)):
                values = dict(zip(names, msgspec.msgpack.decode(packed), strict=True))
                for blob in filter(None, (blob_id(values[name] or "") for name in attached)):
                    spool.execute("INSERT OR IGNORE INTO blobs VALUES (?)", (blob,))
                self.counts["rows"] += 1
                yield archive.Row(table.name, version, archive.to_json(values))

    def _records(self) -> Iterator[archive.Line]:
        """Clients come last, so that every result has its client's binding."""
        for kind, kept in KEPT.items():
            after = None
            while page := self._page(kind, after):
                yield from (archive.Record(kind, archive.to_json(each)) for each in page if self._belongs(each))
                after = [page[-1][name] for name in kept.key]
                self._progress(f"Reading {kind}s", len(page))

    def _page(self, kind: str, after: object) -> Any:
        try:
            return self._ask("records", kind, after)
        except AdminError as error:
            if error.code == "sync.invalid_request" and KEPT[kind].is_upgrade and after is None:
                return []
            raise

    def _belongs(self, record: dict[str, Any]) -> bool:
        if record.get("seq"):
            return bool(record["seq"] <= self._mark["seq"] and record.get("status") != "completed")
        return bool(record.get("created_at", 0) <= self._mark["at"])

    def _blobs(self, spool: sqlite3.Connection, scratch: Path) -> Iterator[archive.Line]:
        with scratch.open("w+b") as file:
            for (name,) in spool.execute("SELECT id FROM blobs"):
                try:
                    self._api.download(self._partition, name, file)
                except AdminError as error:
                    if error.code != "blob.not_found":
                        raise
                    self.missing_blobs.append(name)
                    continue
                size = file.tell()
                file.seek(0)
                if f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" != name:
                    raise ProjectError(f"the blob {name} does not have the hash that names it")
                file.seek(0)
                yield archive.Blob(name, size)
                yield from map(archive.Chunk, iter(partial(file.read, archive.BLOB_CHUNK_BYTES), b""))
                self.counts["blobs"] += 1
                self._progress("Reading blobs", 1)
