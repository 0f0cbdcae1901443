"""A Durable Object's state, as the partition's host."""

import asyncio
import secrets
from collections.abc import Coroutine
from typing import Any

from pyodide.ffi import JsException, to_js

from durable.partition.base.host import Socket
from durable.runtime.timers import Timers

_OPEN = 1


class HibernatingSocket:
    """A WebSocket that stays open while its object sleeps."""

    def __init__(self, socket: Any) -> None:
        self.send = socket.send
        self.close = socket.close
        self._socket = socket

    def is_open(self) -> bool:
        return bool(self._socket.readyState == _OPEN)

    def load(self) -> bytes:
        return bytes(self._socket.deserializeAttachment().to_bytes())

    def store(self, value: bytes) -> None:
        self._socket.serializeAttachment(to_js(value))


class ObjectHost(Timers):
    """The `Host` of a real Durable Object."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.name: str | None = state.id.name or None
        self.tasks: set[asyncio.Future[None]] = set()
        self.erased = False
        self._state = state
        self._storage = state.storage
        self._kv = state.storage.kv

    def token(self) -> str:
        return secrets.token_urlsafe(16)

    def spawn(self, work: Coroutine[object, object, None]) -> None:
        async def run() -> None:
            try:
                await work
            finally:
                self.tasks.discard(task)

        # An object stays alive while it has I/O pending, so the task needs only to be held on to. It has no done
        # callback, which the loop's own tasks do, since each callback is a call from JavaScript.
        task = asyncio.Task(run(), loop=asyncio.get_event_loop())
        self.tasks.add(task)

    def set_alarm(self, at_ms: int) -> None:
        if not self.erased:
            self._storage.setAlarm(at_ms)

    def load(self, key: str) -> bytes | None:
        value = self._kv.get(key)
        return None if value is None else bytes(value.to_bytes())

    def store(self, key: str, value: bytes | None) -> None:
        if value is None:
            self._kv.delete(key)
        elif not self.erased:
            self._kv.put(key, to_js(value))

    async def erase(self) -> None:
        self.erased = True
        await self._storage.deleteAlarm()
        await self._storage.deleteAll()

    def accept(self, socket: Any, socket_id: str) -> Socket:
        self._state.acceptWebSocket(socket, to_js([socket_id]))
        return HibernatingSocket(socket)

    def id_of(self, socket: Any) -> str:
        """Kept on the socket until it hibernates, since each message needs it."""
        if (socket_id := getattr(socket, "durableId", None)) is None:
            socket.durableId = socket_id = self._state.getTags(socket)[0]
        return str(socket_id)

    def sockets(self) -> list[tuple[str, Socket]]:
        return [(self.id_of(socket), HibernatingSocket(socket)) for socket in self._state.getWebSockets()]

    def binary(self, data: bytes) -> object:
        return to_js(data)  # Plain bytes would go out as text.

    def is_platform_failure(self, error: BaseException) -> bool:
        return isinstance(error, JsException)
