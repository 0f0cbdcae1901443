"""The Durable Object that owns one partition."""

from collections.abc import AsyncIterator
from typing import Any, ClassVar

import js
from pyodide.ffi import JsException, to_js
from workers import DurableObject

from durable.app import App
from durable.events import log_error
from durable.limits import KIB
from durable.partition.admin.waker import WAKER
from durable.partition.base.host import LargeMessage, Message, Socket
from durable.protocol.errors import SyncError, retry_later
from durable.rpc import ANNOUNCE, CALL_HEADER, RECORD, Call, decode_call
from durable.runtime import interop, recording, waking
from durable.runtime.instances import LiveInstance, visit

SMALL_BODY_BYTES = 8 * KIB
PIECE_BYTES = 64 * KIB


class PartitionObject(DurableObject):
    """Subclass it in the Worker's entry module and set `app`. `bucket` names the R2 binding.

    Every method of an object can be called over RPC, so the partition's logic is kept off this class.
    """

    app: ClassVar[App]
    bucket: ClassVar[str] = "BUCKET"

    def __init_subclass__(cls, **options: Any) -> None:
        # The SDK's has no types, so without this a strict type checker faults every app's subclass.
        super().__init_subclass__(**options)  # type: ignore[no-untyped-call]

    async def fetch(self, request: Any) -> Any:
        raw = request.js_object
        try:
            call = decode_call(interop.header(raw.headers, CALL_HEADER))
            if call.route == ANNOUNCE.name:
                return waking.hear(self, call)
            if call.route == RECORD.name:
                return recording.hear(self, call)
            with visit(self) as live:
                return await _serve(live, call, raw)
        except SyncError as error:
            return interop.respond_error(error)
        except Exception as error:
            log_error("object.failed", error)
            return interop.respond_error(retry_later())

    async def alarm(self, *_: object) -> None:
        if self.ctx._ctx.id.name == WAKER:
            await waking.waker_of(self).step()
            return
        with visit(self) as live:
            await live.partition.alarm()

    def webSocketMessage(self, socket: Any, message: Any) -> None:
        # Not async: a task for each message would cost as much as the rest of an ack.
        with visit(self) as live:
            live.partition.receive(live.host.id_of(socket), _taken_in(message))

    async def webSocketClose(self, socket: Any, *_: object) -> None:
        with visit(self) as live:
            live.partition.closed(live.host.id_of(socket))

    async def webSocketError(self, socket: Any, *_: object) -> None:
        await self.webSocketClose(socket)


class _Outgoing:
    """A large reply. Its bytes wait outside Python's heap, and each write waits for the client."""

    def __init__(self, body: bytes) -> None:
        stream = js.FixedLengthStream.new(len(body))
        self.readable = stream.readable
        self._writer = stream.writable.getWriter()
        self._rest = to_js(body)

    async def send_some(self) -> int:
        piece, self._rest = self._rest.subarray(0, PIECE_BYTES), self._rest.subarray(PIECE_BYTES)
        try:
            await (self._writer.write(piece) if piece.length else self._writer.close())
        except JsException:
            return 0
        return int(piece.length)

    def abort(self) -> None:
        self._writer.abort("the client does not read").catch(js.Boolean)


def _taken_in(message: Any) -> Message:
    if isinstance(message, str):
        return message
    if message.byteLength <= PIECE_BYTES:
        return bytes(message.to_bytes())
    rest = js.Uint8Array.new(message, 1)

    def read() -> bytearray:
        rest.assign_to(data := bytearray(rest.length))
        return data

    return LargeMessage(message.slice(0, 1).to_bytes(), rest.length, read)


async def _serve(live: LiveInstance, call: Call, request: Any) -> Any:
    opened, streamed = [], list[_Outgoing]()

    def accept(socket_id: str) -> Socket:
        client, server = js.Object.values(js.WebSocketPair.new())
        opened.append(client)
        return live.host.accept(server, socket_id)

    def stream(body: bytes) -> _Outgoing:
        streamed.append(_Outgoing(body))
        return streamed[0]

    body, content_type = await live.partition.handle(call, _chunks(request, call.length), accept, stream)
    if opened:
        return js.Response.new(None, status=101, webSocket=opened[0])
    headers = {"content-type": content_type, "cache-control": "no-store", "content-length": str(len(body))}
    if streamed:
        return js.Response.new(streamed[0].readable, interop.plain({"headers": headers}))
    return interop.respond(body, 200, headers)


async def _chunks(request: Any, length: int | None) -> AsyncIterator[bytes]:
    if length is not None and length <= SMALL_BODY_BYTES:
        yield (await request.arrayBuffer()).to_bytes()
    elif body := request.body:
        reader = body.getReader()
        while not (step := await reader.read()).done:
            yield step.value.to_bytes()
