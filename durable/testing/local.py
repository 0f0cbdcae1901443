"""An app's partitions inside the test's own process, behind the Worker's routes. It needs no Node."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import httpx

from durable.app import App
from durable.auth import tokens
from durable.identity import Identity
from durable.partition.base.host import Bindings
from durable.partition.base.memory import Isolate
from durable.partition.base.requests import Body
from durable.partition.partition import Partition
from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.storage.bucket import blob_key
from durable.storage.database import Record, Statement
from durable.testing.fakes import MemoryBucket, MemoryHost, SqliteD1
from durable.testing.mistakes import warning_in_process

SECRET = "a secret that only this test server knows"
SETTLE_SECONDS = 1
"""How long an app's event hook may still run once its test is over."""


class _Faulty:
    def __init__(self, database: SqliteD1) -> None:
        self.faults: list[dict[str, Any]] = []
        self._database = database

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        for fault in self.faults:
            if fault["times"] and any(fault["match"] in statement.sql for statement in statements):
                fault["skip"] -= 1
                if fault["skip"] < 0:
                    fault["times"] -= 1
                    if fault["mode"] == "after":
                        await self._database.batch(statements)
                    raise RuntimeError("Network connection lost.")
        return await self._database.batch(statements)


class _Host(MemoryHost):
    """Its timers are real, so that a hook meets its deadline."""

    def call_later(self, ms: int, callback: Any) -> Any:
        def fire() -> None:
            self.advance(ms)
            callback()

        return asyncio.get_running_loop().call_later(ms / 1000, fire).cancel


class Local:
    """Has the part of `Server`'s interface that a `Tenant` needs."""

    def __init__(self, app: App, migrations: Sequence[str]) -> None:
        self.app = app
        self.http = httpx.Client(base_url="in-process://partition", transport=httpx.MockTransport(self._handle))
        self._loop = asyncio.new_event_loop()
        self._sqlite, self._bucket = SqliteD1(migrations), MemoryBucket()
        self._database = _Faulty(self._sqlite)
        self._hosts: dict[str, MemoryHost] = {}
        self._partitions: dict[str, Partition] = {}

    def close(self) -> None:
        async def settle() -> None:
            if pending := asyncio.all_tasks() - {asyncio.current_task()}:
                _, late = await asyncio.wait(pending, timeout=SETTLE_SECONDS)
                for task in late:
                    task.cancel()
                await asyncio.gather(*late, return_exceptions=True)

        self._loop.run_until_complete(settle())
        self._loop.close()
        self._sqlite.connection.close()

    def now(self) -> float:
        return time.time()

    def sql(self, sql: str, *params: Any) -> list[dict[str, Any]]:
        cursor = self._sqlite.connection.execute(sql, params)
        return [dict(zip((column[0] for column in cursor.get_description()), row, strict=True)) for row in cursor]

    def inject(self, mode: str, *, match: str = "", skip: int = 0, times: int = 1) -> None:
        if mode not in ("before", "after"):
            raise ValueError(f"the fault {mode!r} needs workerd")
        self._database.faults.append({"mode": mode, "match": match, "skip": skip, "times": times})

    def evict(self, partition: str) -> None:
        self._partitions.pop(partition, None)

    def _handle(self, request: httpx.Request) -> httpx.Response:
        token = request.headers["authorization"].removeprefix("Bearer ")
        try:
            identity = tokens.identity_of(tokens.verify(token, SECRET), 0)
            with warning_in_process():
                return httpx.Response(200, content=self._loop.run_until_complete(self._serve(identity, request)))
        except SyncError as error:
            return httpx.Response(error.status, json=error.as_json())

    def _partition(self, name: str) -> Partition:
        if name not in self._partitions:
            host = self._hosts.setdefault(name, _Host(name))
            self._partitions[name] = Partition(self.app, name, Bindings(self._database, self._bucket), host, Isolate())
        return self._partitions[name]

    async def _serve(self, identity: Identity, request: httpx.Request) -> bytes:
        name, data = identity.partition, request.read()
        partition = self._partition(name)

        async def chunks() -> AsyncIterator[bytes]:
            yield data

        match request.method, *re.findall(r"[^/]+", request.url.path):
            case "POST", "sync":
                return await partition.sync(identity, Body(chunks()))
            case "POST", "operations":
                return await partition.operate(identity, Body(chunks()))
            case "GET", "segments", segment_id:
                scopes = request.headers.get("x-syncular-scopes", "{}")
                return self._bucket.objects[await partition.locate_segment(identity, segment_id, scopes)]
            case "GET", "blobs", blob_id:
                await partition.authorize_blob(identity, blob_id)
                return self._bucket.objects[blob_key(name, blob_id)]
            case "PUT", "blobs", blob_id if blob_id == content_id(data):
                await partition.expect_blob(identity, blob_id)
                await self._bucket.put(blob_key(name, blob_id), data)
                return b""
        raise SyncError("sync.not_found", "this route needs workerd")
