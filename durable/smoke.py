"""A test of a running deployment, in a scratch partition."""

import io
import secrets
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx

from durable.app.plain_writes import row_of
from durable.backup import restore
from durable.backup.api import AdminApi
from durable.project.errors import ProjectError
from durable.protocol.jsontext import content_id
from durable.schema.columns import Column
from durable.schema.schema import Schema
from durable.schema.table import Table
from durable.testing.device import Device, upsert
from durable.testing.reply import Reply

TIMED_REQUESTS = 10
BLOB_BYTES = 100_000
MAX_TABLES_TRIED = 10

_SAMPLES: dict[str, object] = {
    "integer": 1,
    "float": 1.0,
    "boolean": False,
    "json": "{}",
    "bytes": b"",
    "crdt": b"\0\0",
}


class SmokeTest:
    """`token_for` gives a token for the partition, with the schema's scope variables."""

    def __init__(self, http: httpx.Client, admin: AdminApi, partition: str, token_for: Callable[[Schema], str]) -> None:
        described = admin.schema()
        self.schema = Schema(version=described.version, tables=[shape.table() for shape in described.tables])
        if admin.database_of(partition) is not None:
            raise ProjectError(f"the partition {partition!r} exists, and the test would delete it; name a new one")
        self._admin, self._partition = admin, partition
        headers = {"authorization": f"Bearer {token_for(self.schema)}"}
        self._writer, self._reader = (Device(http, self.schema, headers) for _ in range(2))
        self._blob = secrets.token_bytes(BLOB_BYTES)
        self._reference = self._commit_id = ""
        self._row: tuple[Table[Any], Any] | None = None

    def steps(self, table: str | None, row: Mapping[str, Any]) -> dict[str, Callable[[], str]]:
        """Each returns what it saw, or raises. It needs those before it."""
        if table is not None and table not in self.schema.tables:
            raise ProjectError(f"the server has no table {table!r}")
        return {
            "sign-in": self._sign_in,
            "blob": self._blob_round_trip,
            "commit and socket": lambda: self._commit(table, row),
            "replay": self._replay,
            "rejection": self._rejection,
            "timings": self._timings,
        }

    def clean_up(self) -> str:
        restore.delete(self._admin, self._partition, lambda *_: None)
        return f"{self._partition} is deleted"

    def _sign_in(self) -> str:
        self._writer.sync_once()
        if self._admin.database_of(self._partition) is None:
            raise ProjectError(f"the token is not for the partition {self._partition!r}, so nothing was written")
        return f"schema version {self.schema.version}"

    def _blob_round_trip(self) -> str:
        self._reference = self._writer.upload(self._blob)
        self._admin.download(self._partition, content_id(self._blob), back := io.BytesIO())
        if back.getvalue() != self._blob:
            raise ProjectError("the blob came back changed")
        return f"{BLOB_BYTES:,} bytes stored and read back"

    def _sample(self, table: Table[Any], column: Column) -> object:
        is_key = column.name in (table.primary_key, *(scope.column for scope in table.scopes))
        if column.nullable and not is_key:
            return None
        if column.mapped or "enum" in (column.values or ""):
            return column.placeholder()
        return self._reference if column.type == "blob_ref" else _SAMPLES.get(column.type, "smoke-test")

    def _candidates(self, name: str | None, given: Mapping[str, Any]) -> Iterator[tuple[Table[Any], Any]]:
        for table in [self.schema.tables[name]] if name else list(self.schema.tables.values())[:MAX_TABLES_TRIED]:
            declared = table.columns[: len(table.row.__struct_fields__)]
            values = {**{column.name: self._sample(table, column) for column in declared}, **given}
            yield table, row_of(table, values)

    def _commit(self, name: str | None, given: Mapping[str, Any]) -> str:
        refusals = []
        for table, row in self._candidates(name, given):
            self._reader.subscriptions.clear()
            self._reader.subscribe(table, **table.scopes_of(table.to_values(row)))
            with self._reader.connect() as socket:
                socket.sync()
                self._commit_id, began = secrets.token_hex(8), time.perf_counter()
                outcome = self._writer.commit(upsert(table, row), commit_id=self._commit_id)
                answered = time.perf_counter()
                if outcome != "applied":
                    refusals.append(f"{table.name} ({outcome})")
                    continue
                if not isinstance(socket.receive(), Reply):
                    socket.sync()  # It was only woken.
                if table.row_id(row) not in self._reader.rows(table):
                    raise ProjectError("the row was committed, and did not reach the socket")
                self._row = table, row
                answer_ms, socket_ms = ((at - began) * 1000 for at in (answered, time.perf_counter()))
                return f"a row of {table.name}, answered in {answer_ms:.0f} ms and on a socket by {socket_ms:.0f} ms"
        raise ProjectError(f"the app refused a made-up row of {', '.join(refusals)}; give one with --table and --row")

    def _push_again(self, base_version: int | None, commit_id: str | None, expected: str) -> str:
        assert self._row is not None
        if (outcome := self._writer.commit(upsert(*self._row, base_version), commit_id=commit_id)) != expected:
            raise ProjectError(f"the answer was {outcome}, not {expected}")
        return outcome

    def _replay(self) -> str:
        return self._push_again(None, self._commit_id, "cached")

    def _rejection(self) -> str:
        return self._push_again(99, None, "sync.version_conflict")

    def _timings(self) -> str:
        def median_ms(request: Callable[[], object]) -> float:
            times = []
            for _ in range(TIMED_REQUESTS):
                began = time.perf_counter()
                request()
                times.append(time.perf_counter() - began)
            return statistics.median(times) * 1000

        idle, stored = median_ms(self._reader.sync_once), median_ms(self._rejection)
        return (
            f"medians of {TIMED_REQUESTS}: {idle:.0f} ms for an idle pull, {stored:.0f} ms for a push that writes to D1"
        )
