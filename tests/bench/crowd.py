"""Many tenants on one server, with clients that retry as real ones do."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Self, TypeVar
from urllib.parse import urlsplit

import msgspec
from websockets.exceptions import ConnectionClosed, InvalidStatus

from bench import replies, tasks
from bench.client import Client
from bench.errors import BenchError, Retryable
from bench.trial import together
from durable.protocol import responses as r
from durable.protocol.envelope import CONTENT_TYPE
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Values
from durable.testing import Server

T = TypeVar("T")

PROJECT = "p"
RETRY_SECONDS = 1
PATIENCE_SECONDS = 300
SEED_BYTES = 1_000_000
_SEED = """INSERT INTO tasks (_sync_partition, id, project_id, title, done, priority, meta, _sync_version)
SELECT ?1, value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, 1 FROM json_each(?2)"""


def row(row_id: object, size: int, mark: str = "") -> Values:
    """One `mark` that is an emoji makes each character of the value take four bytes in Python."""
    return str(row_id), PROJECT, "title", False, None, f'"{mark}{"x" * size}"'


def upserts(rows: Iterable[Values]) -> list[PushOperation]:
    return list(map(tasks.upsert, rows))


def deletes(row_ids: Iterable[object]) -> list[PushOperation]:
    return [PushOperation(tasks.TABLE, str(row_id), "delete") for row_id in row_ids]


class Crowd:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.retries = 0
        self._clients: list[Client] = []
        self._stalled: list[asyncio.StreamWriter] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for writer in self._stalled:
            writer.transport.abort()
        await together(client.close() for client in self._clients)

    def tenant(self) -> str:
        return f"tenant-{uuid.uuid4().hex[:12]}"

    def token(self, tenant: str, actor: str = "bench") -> str:
        return self.server.token(actor, tenant, {tasks.SCOPE: ["*"]})

    async def client(self, tenant: str | None = None, actor: str = "bench") -> Client:
        self._clients.append(client := Client(self.server.url, self.token(tenant or self.tenant(), actor)))
        await self.retrying(client.greet)
        return client

    def seeded(self, rows: int, size: int, mark: str = "") -> str:
        """A tenant whose rows were written past the isolate, so that its heap shows only what follows."""
        tenant, step = self.tenant(), max(SEED_BYTES // size, 1)
        for start in range(0, rows, step):
            chunk = [row(number, size, mark) for number in range(start, min(start + step, rows))]
            self.server.sql(_SEED, tenant, msgspec.json.encode(chunk).decode())
        return tenant

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return await attempt()
            except (Retryable, InvalidStatus):
                if time.monotonic() > deadline:
                    raise
                self.retries += 1
                await asyncio.sleep(RETRY_SECONDS)

    async def over_socket(self, client: Client, round: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            try:
                return await round()
            except ConnectionClosed:
                await client.connect()
                raise Retryable("the socket was closed") from None

        return await self.retrying(attempt)

    async def push(self, client: Client, *commits: list[PushOperation]) -> None:
        """One request. Raises unless each commit is applied."""
        frames = [PushCommit(uuid.uuid4().hex, operations) for operations in commits]

        async def attempt() -> None:
            answer = replies.frames_of((await client.post(frames)).expect(200))
            results = [frame for frame in answer if isinstance(frame, r.PushResult)]
            if len(results) != len(frames) or any(each.status == "rejected" for each in results):
                raise BenchError(f"a commit was not applied: {results}"[:500])

        await self.retrying(attempt)

    async def bootstrap(self, client: Client, accept: int) -> Sequence[r.SegmentRef | r.SegmentInline]:
        """Pulls and downloads until the client has every segment."""
        client.pull.accept = accept
        client.subscribe(PROJECT)
        (subscription,) = client.subscriptions.values()
        scopes, found = {"x-syncular-scopes": json.dumps(subscription.scopes)}, []

        async def download(segment: r.SegmentRef) -> None:
            (await client.link.request("GET", f"/segments/{segment.segment_id}", headers=scopes)).expect(200)

        while not found or subscription.bootstrap_state is not None:
            for frame in await self.retrying(client.sync):
                if isinstance(frame, r.SegmentRef):
                    await self.retrying(lambda frame=frame: download(frame))
                if isinstance(frame, r.SegmentRef | r.SegmentInline):
                    found.append(frame)
        return found

    async def stall(self, tenant: str, sent: bytes, length: int, actor: str = "bench") -> asyncio.StreamReader:
        """Sends some of a request, or all of it, and then neither writes nor reads."""
        url = urlsplit(self.server.url)
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        head = (
            f"POST /sync HTTP/1.1\r\nhost: {url.netloc}\r\nauthorization: Bearer {self.token(tenant, actor)}\r\n"
            f"accept-encoding: identity\r\ncontent-type: {CONTENT_TYPE}\r\ncontent-length: {length}\r\n\r\n"
        )
        writer.write(head.encode() + sent)
        self._stalled.append(writer)
        return reader
