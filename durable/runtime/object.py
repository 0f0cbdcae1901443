"""The Durable Object that owns one partition."""

from collections.abc import AsyncIterator
from typing import Any, ClassVar

import js
from workers import DurableObject

from durable.app import App
from durable.events import log_error
from durable.partition.base.host import Socket
from durable.partition.base.memory import SMALL_BODY_BYTES
from durable.protocol.errors import SyncError, retry_later
from durable.rpc import CALL_HEADER, Call, decode_call
from durable.runtime import interop
from durable.runtime.instances import LiveInstance, visit


class PartitionObject(DurableObject):
    """Subclass it in the Worker's entry module and set `app`. `bucket` names the R2 binding.

    Every method of an object can be called over RPC, so the partition's logic is kept off this class.
    """

    app: ClassVar[App]
    bucket: ClassVar[str] = "BUCKET"

    async def fetch(self, request: Any) -> Any:
        raw = request.js_object
        try:
            call = decode_call(interop.header(raw.headers, CALL_HEADER))
            with visit(self) as live:
                return await _serve(live, call, raw)
        except SyncError as error:
            return interop.respond_error(error)
        except Exception as error:
            log_error("object.failed", error)
            return interop.respond_error(retry_later())

    async def alarm(self, *_: object) -> None:
        with visit(self) as live:
            await live.partition.alarm()

    def webSocketMessage(self, socket: Any, message: Any) -> None:
        # Not async: a task for each message would cost as much as the rest of an ack.
        with visit(self) as live:
            if not isinstance(message, str):
                message = message.to_bytes() if message.byteLength <= self.app.limits.request_bytes + 1 else None
            live.partition.receive(live.host.id_of(socket), message)

    async def webSocketClose(self, socket: Any, *_: object) -> None:
        with visit(self) as live:
            live.partition.closed(live.host.id_of(socket))

    async def webSocketError(self, socket: Any, *_: object) -> None:
        await self.webSocketClose(socket)


async def _serve(live: LiveInstance, call: Call, request: Any) -> Any:
    opened = []

    def accept(socket_id: str) -> Socket:
        client, server = js.Object.values(js.WebSocketPair.new())
        opened.append(client)
        return live.host.accept(server, socket_id)

    body, content_type = await live.partition.handle(call, _chunks(request, call.length), accept)
    if opened:
        return js.Response.new(None, status=101, webSocket=opened[0])
    headers = {"content-type": content_type, "cache-control": "no-store", "content-length": str(len(body))}
    return interop.respond(body, 200, headers)


async def _chunks(request: Any, length: int | None) -> AsyncIterator[bytes]:
    if length is not None and length <= SMALL_BODY_BYTES:
        yield (await request.arrayBuffer()).to_bytes()
    elif body := request.body:
        reader = body.getReader()
        while not (step := await reader.read()).done:
            yield step.value.to_bytes()
