"""One client: its identity, cursors and rounds, over HTTP until it connects and over its socket afterwards."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect

from bench import replies, tasks
from bench.errors import BenchError
from bench.link import WAIT_SECONDS, Link, Response
from durable.protocol import responses as r
from durable.protocol.control import TAG_DELTA, TAG_ROUND, Ack, Wake, decode_control, encode_control
from durable.protocol.envelope import CONTENT_TYPE, encode_message
from durable.protocol.frame import Frame
from durable.protocol.requests import (
    ACCEPT_EXTERNAL,
    ACCEPT_INLINE,
    ACCEPT_SQLITE,
    PullHeader,
    PushCommit,
    ReqHeader,
    Subscription,
)
from durable.protocol.rows import Values
from durable.protocol.sections import sort_frames

WIRE = 2
CLOSE_SECONDS = 0.2
"""Some servers never answer a close."""
_SYNC = {"content-type": CONTENT_TYPE}


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.id = uuid.uuid4().hex[:16]
        self.pull = PullHeader(accept=ACCEPT_INLINE | ACCEPT_EXTERNAL | ACCEPT_SQLITE)
        self.subscriptions: dict[str, Subscription] = {}
        self._url = url
        self._credentials = {"authorization": f"Bearer {token}"}
        self.link = Link(url, self._credentials)
        self._header = ReqHeader(self.id, tasks.SCHEMA_VERSION)
        self._socket: ClientConnection | None = None
        self._commits = 0

    @property
    def epoch(self) -> str | None:
        return self._header.log_epoch

    def subscribe(self, *projects: str) -> None:
        name = f"tasks-{len(self.subscriptions)}"
        self.subscriptions[name] = Subscription(name, tasks.TABLE, {tasks.SCOPE: list(projects)})

    async def greet(self) -> None:
        """A first round, which learns the log epoch."""
        header = replies.frames_of((await self.post([self.pull])).expect(200))[0]
        if not isinstance(header, r.RespHeader) or header.required_schema_version is not None:
            raise BenchError(f"the server does not serve schema version {tasks.SCHEMA_VERSION}")
        self._header.log_epoch = header.log_epoch

    async def connect(self) -> None:
        url = urlsplit(self._url)
        self._socket = await connect(
            f"{url.scheme.replace('http', 'ws')}://{url.netloc}{url.path}/realtime?clientId={self.id}",
            additional_headers=self._credentials,
            compression=None,
            proxy=None,
            max_size=None,
            ping_interval=None,
            open_timeout=WAIT_SECONDS,
            close_timeout=CLOSE_SECONDS,
        )

    async def close(self) -> None:
        self.link.close()
        if self._socket:
            await self._socket.close()

    async def post(self, frames: Sequence[Frame]) -> Response:
        return await self.link.request("POST", "/sync", self._encode(frames), _SYNC)

    async def commit(self, *rows: Values) -> None:
        """Pushes one commit, and pulls in the same round if subscribed. Raises unless the commit is applied."""
        self._commits += 1
        commit = PushCommit(str(self._commits), [tasks.upsert(row) for row in rows])
        pull = [self.pull, *self.subscriptions.values()] if self.subscriptions else []
        replies.check_applied(await self._round([commit, *pull]), commit.client_commit_id)

    async def replay(self, *rows: Values) -> None:
        """Sends its last commit again."""
        commit = PushCommit(str(self._commits), [tasks.upsert(row) for row in rows])
        if [each.status for each in await self._round([commit]) if isinstance(each, r.PushResult)] != ["cached"]:
            raise BenchError("a replay was not answered from its stored result")

    async def sync(self) -> list[Frame]:
        return await self._round([self.pull, *self.subscriptions.values()])

    async def receive(self, row_id: str) -> float:
        """When the socket brought the row, in a delta or in the pull that a wake-up asks for."""
        assert self._socket
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                message = await self._socket.recv()
                if isinstance(message, str) and isinstance(decode_control(message), Wake):
                    if row_id in replies.changed_rows(await self.sync()):
                        return time.perf_counter()
                elif isinstance(message, bytes) and message[:1] == TAG_DELTA:
                    arrived = time.perf_counter()
                    await asyncio.sleep(0)  # Real clients do not wait for each other's decoding and acks.
                    if row_id in replies.changed_rows(await self._apply(message[1:])):
                        return arrived

    def _encode(self, frames: Sequence[Frame]) -> bytes:
        return encode_message(WIRE, "request", [self._header, *frames])

    async def _round(self, frames: Sequence[Frame]) -> list[Frame]:
        if self._socket is None:
            return await self._apply((await self.post(frames)).expect(200))
        await self._socket.send(TAG_ROUND + self._encode(frames))
        body = b""
        async with asyncio.timeout(WAIT_SECONDS):
            # The round's own pull covers any delta or wake-up that crosses it.
            while not replies.is_whole(body):
                message = await self._socket.recv()
                if isinstance(message, bytes) and message[:1] == TAG_ROUND:
                    body += message[1:]
        return await self._apply(body)

    async def _apply(self, body: bytes) -> list[Frame]:
        frames = replies.frames_of(body)
        if frames[0].reset_required:
            raise BenchError("the server reset the partition's log")
        for section in sort_frames(frames).sections:
            start, end = section.start, section.end
            if start.status != "active":
                raise BenchError(f"a subscription was {start.status}: {start.reason_code}")
            subscription = self.subscriptions[start.id]
            subscription.cursor, subscription.bootstrap_state = end.next_cursor, end.bootstrap_state
        if self._socket and self.subscriptions:
            await self._socket.send(encode_control(Ack(min(each.cursor for each in self.subscriptions.values()))))
        return frames
