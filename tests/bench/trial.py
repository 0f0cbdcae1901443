"""One run of one work: a fresh partition on one server, its clients, and the meter."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import msgspec
from websockets.exceptions import WebSocketException

from bench import tasks
from bench.client import Client
from bench.errors import BenchError
from bench.link import WAIT_SECONDS, Link
from durable.auth import tokens
from durable.protocol.errors import SyncError

T = TypeVar("T")
Sample = dict[str, float]
"""One run's figures, by name."""

TOKEN_SECONDS = 86_400
QUIET_SECONDS = 0.1
BLIND_PAUSE_SECONDS = 3
"""How long a server without counters is given to finish what it does after it has answered."""


@dataclass(frozen=True)
class Target:
    name: str
    url: str
    secret: str
    command: tuple[str, ...] = ()
    """What starts another such server, if that is known."""


@dataclass(frozen=True)
class Size:
    seconds: float = 5
    rows: int = 100_000
    page_rows: int = 0
    most_clients: int = 100


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    d1: dict[str, int] = field(default_factory=dict)

    def per(self, count: int) -> Sample:
        return {name: total / count for name, total in self.d1.items()} | {"cpu": 100 * self.cpu_seconds / self.seconds}


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure stops the rest."""
    running = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*running)
    finally:
        for task in running:
            task.cancel()


class Trial:
    def __init__(self, target: Target, size: Size) -> None:
        self.target = target
        self.size = size
        self.partition = f"bench-{uuid.uuid4().hex[:12]}"
        self._clients: list[Client] = []
        self._counters = Link(target.url, {})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._counters.close()
        await together(client.close() for client in self._clients)
        if isinstance(error, TimeoutError):
            raise BenchError(f"a socket waited {WAIT_SECONDS} s for an answer") from None
        if isinstance(error, WebSocketException | OSError):
            raise BenchError(f"a socket failed: {error}") from None
        if isinstance(error, SyncError):
            raise BenchError(f"the server's answer is not valid SSP2: {error.message}") from None

    def stranger(self, secret: str | None = None) -> Client:
        """A client that has not yet spoken to the server."""
        claims = {"sub": "bench", "partition": self.partition, "scopes": {tasks.SCOPE: ["*"]}}
        token = tokens.sign({**claims, "exp": int(time.time()) + TOKEN_SECONDS}, secret or self.target.secret)
        self._clients.append(client := Client(self.target.url, token))
        return client

    async def client(self, *projects: str, socket: bool = False) -> Client:
        """A client that the server knows, caught up with one subscription for each project."""
        client = self.stranger()
        await client.greet()
        if socket:
            await client.connect()
        for project in projects:
            client.subscribe(project)
        if projects:
            await client.sync()
        return client

    @asynccontextmanager
    async def meter(self) -> AsyncIterator[Cost]:
        """Times the block. Its D1 work includes what the server goes on doing afterwards, such as saving acks."""
        cost, before = Cost(), await self.settle()
        began, cpu = time.perf_counter(), time.process_time()
        yield cost
        cost.seconds, cost.cpu_seconds = time.perf_counter() - began, time.process_time() - cpu
        after = await self.settle()
        cost.d1 = {name: after[name] - before[name] for name in before}

    async def settle(self) -> dict[str, int]:
        """Waits until the server stops calling D1, and returns its totals if it keeps any."""
        totals = await self._totals()
        while True:
            await asyncio.sleep(QUIET_SECONDS if totals else BLIND_PAUSE_SECONDS)
            earlier, totals = totals, await self._totals()
            if totals == earlier:
                return totals

    async def _totals(self) -> dict[str, int]:
        response = await self._counters.request("GET", "/__dev/d1")
        try:
            return msgspec.json.decode(response.body, type=dict[str, int]) if response.status == 200 else {}
        except msgspec.DecodeError:
            return {}
