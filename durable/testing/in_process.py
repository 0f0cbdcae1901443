"""An app's partitions inside the test's own process, behind the Worker's routes. It needs no Node."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import httpx
import msgspec

from durable import rpc
from durable.app import App
from durable.auth import tokens
from durable.identity import Identity
from durable.partition.admin import overview
from durable.partition.admin.actions import ACTIONS
from durable.partition.base.host import Bindings, Databases, Socket
from durable.partition.memory.budget import Budget
from durable.partition.partition import Partition
from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.protocol.scopes import Granted
from durable.rpc import A, R, Route
from durable.server_access import Page, PartitionAccess, run_in_each
from durable.storage.bucket import blob_key
from durable.testing.credentials import SECRET, bearer
from durable.testing.device import Device
from durable.testing.fakes import MemoryBucket, MemoryHost, SqliteD1
from durable.testing.faults import Faults
from durable.testing.mistakes import warning_in_process

T = TypeVar("T")

SETTLE_SECONDS = 1
"""How long an app's event hook may still run once its test is over."""


def _no_socket(_: str) -> Socket:
    raise RuntimeError("this call came with no socket")


async def ask(
    partition: Partition,
    route: Route[A, R],
    identity: Identity,
    arguments: A,
    body: bytes = b"",
    accept: Callable[[str], Socket] = _no_socket,
) -> R:
    """Calls a route as the Worker would."""

    async def chunks() -> AsyncIterator[bytes]:
        yield body

    return route.result_of(await partition.handle(route.call(identity, arguments, length=len(body)), chunks(), accept))


class _Host(MemoryHost):
    """Its timers also fire in real time, so that a hook meets its deadline."""

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        due, cancel = self.now() + ms, super().call_later(ms, callback)
        timer = asyncio.get_running_loop().call_later(ms / 1000, lambda: self.advance(max(due - self.now(), 0)))

        def cancel_both() -> None:
            cancel()
            timer.cancel()

        return cancel_both


class InProcessServer:
    """Its methods are `Server`'s, where that has one of the name. New partitions go into the first of `databases`."""

    def __init__(self, app: App, migrations: Sequence[str], databases: Sequence[str] = ("DB",)) -> None:
        self.app = app
        self.http = httpx.Client(base_url="in-process://partition", transport=httpx.MockTransport(self.serve))
        self.loop = asyncio.new_event_loop()
        self.databases = {name: SqliteD1(migrations) for name in databases}
        self.bucket = MemoryBucket()
        self.budget = Budget()
        self.hosts: dict[str, MemoryHost] = {}
        self._faults = Faults()
        self._partitions: dict[str, Partition] = {}
        self.inject = self._faults.inject

    def close(self) -> None:
        async def settle() -> None:
            if pending := asyncio.all_tasks() - {asyncio.current_task()}:
                _, late = await asyncio.wait(pending, timeout=SETTLE_SECONDS)
                for task in late:
                    task.cancel()
                await asyncio.gather(*late, return_exceptions=True)

        self.loop.run_until_complete(settle())
        self.loop.close()
        for database in self.databases.values():
            database.connection.close()

    def run(self, work: Awaitable[T]) -> T:
        return self.loop.run_until_complete(work)

    def now(self) -> float:
        return time.time()

    def device(
        self,
        partition: str,
        actor: str = "alice",
        scopes: Granted | None = None,
        *,
        client_id: str | None = None,
    ) -> Device:
        headers = bearer(self.app, partition, actor, scopes, self.now())
        return Device(self.http, self.app.schema, headers, client_id=client_id)

    def sql(self, sql: str, *params: Any, database: str | None = None) -> list[dict[str, Any]]:
        cursor = self.databases[database or next(iter(self.databases))].connection.execute(sql, params)
        return [dict(zip((column[0] for column in cursor.get_description()), row, strict=True)) for row in cursor]

    def access(self, name: str, *, actor: str = "server") -> PartitionAccess:
        return PartitionAccess(self.app, Identity(actor, name), self._send)

    async def each_partition(
        self,
        work: Callable[[PartitionAccess], Awaitable[T]],
        *,
        after: str | None = None,
        limit: int = 50,
        actor: str = "server",
    ) -> Page[T]:
        names = partial(overview.names, self.app.schema, self._bound())
        return await run_in_each(self.app, self._send, names, work, after, limit, actor)

    async def _send(self, identity: Identity, body: bytes) -> bytes:
        return (await ask(self.instance(identity.partition), rpc.ACCESS, identity, (), body)).body

    def release(self) -> list[str | None]:
        return self.run(self._faults.release())

    def evict(self, partition: str) -> None:
        if evicted := self._partitions.pop(partition, None):
            evicted.close()

    def advance_clock(self, seconds: float, *partitions: str) -> None:
        """Only these partitions' clocks move."""
        for name in partitions:
            self.hosts[name].advance(round(seconds * 1000))
            self.run(self.instance(name).alarm())

    def instance(self, partition: str) -> Partition:
        """The one that serves the partition now."""
        if partition not in self._partitions:
            host, bindings = self.hosts.setdefault(partition, _Host(partition)), Bindings(self._bound(), self.bucket)
            self._partitions[partition] = Partition(self.app, partition, bindings, host, self.budget)
        return self._partitions[partition]

    def serve(self, request: httpx.Request, identity: Identity | None = None) -> httpx.Response:
        """Without an `identity`, the request's token gives one. The admin API asks for no secret."""
        try:
            with warning_in_process():
                return httpx.Response(200, content=self.run(self._route(request, identity)))
        except SyncError as error:
            return httpx.Response(error.status, json=error.as_json())

    def _bound(self) -> Databases:
        return Databases(
            {name: self._faults.wrap(each) for name, each in self.databases.items()}, [*self.databases][:1]
        )

    async def _route(self, request: httpx.Request, identity: Identity | None) -> bytes:
        if request.url.path.startswith("/admin/"):
            return await self._administer(request, request.url.path.removeprefix("/admin/"))
        token, data = request.headers.get("authorization", "").removeprefix("Bearer "), request.read()
        identity = identity or tokens.identity_of(tokens.verify(token, SECRET), 0)
        name, partition = identity.partition, self.instance(identity.partition)
        match request.method, *re.findall(r"[^/]+", request.url.path):
            case "POST", "sync":
                return (await ask(partition, rpc.SYNC, identity, (), data)).body
            case "POST", "operations":
                return (await ask(partition, rpc.OPERATIONS, identity, (), data)).body
            case "GET", "segments", segment_id:
                scopes = request.headers.get("x-syncular-scopes", "{}")
                return self.bucket.objects[await ask(partition, rpc.SEGMENT, identity, (segment_id, scopes))]
            case "GET", "blobs", blob_id:
                await ask(partition, rpc.BLOB, identity, (blob_id,))
                return self.bucket.objects[blob_key(name, blob_id)]
            case "PUT", "blobs", blob_id if blob_id == content_id(data):
                epoch = await ask(partition, rpc.EXPECT_BLOB, identity, (blob_id, str(len(data))))
                await self.bucket.put(blob_key(name, blob_id), data)
                await ask(partition, rpc.CONFIRM_BLOB, identity, (blob_id, epoch or ""))
                return b""
        raise SyncError("sync.not_found", "this route needs workerd")

    async def _administer(self, request: httpx.Request, action: str) -> bytes:
        params, data = dict(request.url.params), request.read()
        name = params.pop("partition", "")
        match request.method, action:
            case "GET", "schema":
                return msgspec.json.encode(await overview.describe(self.app.schema, self._bound()))
            case "GET", "partitions":
                return msgspec.json.encode(await overview.partitions(self.app.schema, self._bound(), params))
            case "GET", "blob":
                return self.bucket.objects[blob_key(name, params["id"])]
            case "PUT", "blob":
                await self.bucket.put(blob_key(name, params["id"]), data)
                return b"{}"
            case method, _ if action in ACTIONS and method == ACTIONS[action].method:
                is_binary = method == "POST" and request.headers.get("content-type") == rpc.MSGPACK
                arguments = action, rpc.MSGPACK if is_binary else ""
                body = data if method == "POST" else msgspec.json.encode(params)
                return (await ask(self.instance(name), rpc.ADMIN, Identity("admin", name), arguments, body)).body
        raise SyncError("sync.not_found", "this route needs workerd")
