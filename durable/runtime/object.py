"""The Durable Object that owns one partition."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any, ClassVar

import js
from workers import DurableObject

from durable.app import App
from durable.events import log_error
from durable.partition.base.memory import SMALL_BODY_BYTES
from durable.partition.base.requests import Body
from durable.partition.partition import Partition
from durable.protocol import operations
from durable.protocol.envelope import CONTENT_TYPE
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
    partition = live.partition
    body = Body(_chunks(request, call.length), call.gzip, call.length)
    match call.route:
        case "sync":
            return _reply(await partition.sync(call.identity, body, call.origin), CONTENT_TYPE)
        case "operations":
            return _reply(await partition.operate(call.identity, body), operations.CONTENT_TYPE)
        case "admin":
            answer = await partition.administer(call.subject, body, binary=bool(call.detail))
            return _reply(answer, call.detail or "application/json")
        case "commit":
            return interop.respond_json(await partition.commit(call.identity, body))
        case "realtime" | "watch":
            client, server = js.Object.values(js.WebSocketPair.new())
            accept = partial(live.host.accept, server)
            if call.route == "watch":
                await partition.watch(call.identity, accept)
            else:
                await partition.connect(call.identity, call.subject, accept, call.origin)
            return js.Response.new(None, status=101, webSocket=client)
    return interop.respond_json(await _answer(partition, call))


def _reply(body: bytes, content_type: str) -> Any:
    headers = {"content-type": content_type, "cache-control": "no-store", "content-length": str(len(body))}
    return interop.respond(body, 200, headers)


async def _answer(partition: Partition, call: Call) -> object:
    match call.route:
        case "segment":
            return await partition.locate_segment(call.identity, call.subject, call.detail)
        case "signed-segment":
            return await partition.locate_signed_segment(call.identity, call.subject, call.detail)
        case "revoke-lease":
            return await partition.revoke_lease(call.subject)
        case "retry-reaction":
            return await partition.retry_reaction(int(call.detail), call.subject)
        case "rotate-epoch":
            return await partition.rotate_epoch()
        case "blob":
            await partition.authorize_blob(call.identity, call.subject)
        case "expect-blob":
            return await partition.expect_blob(call.identity, call.subject)
        case "confirm-blob":
            await partition.confirm_blob(call.identity, call.subject, call.detail)
        case "access-changed":
            partition.access_changed(call.identity.actor)
        case _:
            raise ValueError(f"this object does not know the route {call.route!r}")
    return None


async def _chunks(request: Any, length: int | None) -> AsyncIterator[bytes]:
    if length is not None and length <= SMALL_BODY_BYTES:
        yield (await request.arrayBuffer()).to_bytes()
    elif body := request.body:
        reader = body.getReader()
        while not (step := await reader.read()).done:
            yield step.value.to_bytes()
