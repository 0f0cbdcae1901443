"""The Durable Object that owns one partition."""

from collections.abc import AsyncIterator
from typing import Any, ClassVar

from workers import DurableObject

from durable.app import App
from durable.log import log_error
from durable.partition.call import CALL_HEADER, Call, decode_call
from durable.partition.intake import Body
from durable.partition.isolate import SMALL_BODY_BYTES
from durable.protocol.envelope import CONTENT_TYPE
from durable.protocol.errors import SyncError, retry_later
from durable.runtime import bridge
from durable.runtime.residents import Resident, visit


class PartitionObject(DurableObject):
    """Subclass it in the Worker's entry module and set `app`. `database` names the D1 binding.

    Every method of an object can be called over RPC, so the partition's logic is kept off this class.
    """

    app: ClassVar[App]
    database: ClassVar[str] = "DB"

    async def fetch(self, request: Any) -> Any:
        raw = request.js_object
        try:
            call = decode_call(bridge.header(raw.headers, CALL_HEADER))
            with visit(self) as resident:
                return await _serve(resident, call, raw)
        except SyncError as error:
            return bridge.respond_error(error)
        except Exception as error:
            log_error("object.failed", error)
            return bridge.respond_error(retry_later())

    async def alarm(self, *_: object) -> None:
        with visit(self) as resident:
            await resident.partition.alarm()


async def _serve(resident: Resident, call: Call, request: Any) -> Any:
    if call.route != "sync":
        raise ValueError(f"this object does not know the route {call.route!r}")
    reply = await resident.partition.sync(call.identity, Body(_chunks(request, call.length), call.gzip, call.length))
    headers = {"content-type": CONTENT_TYPE, "cache-control": "no-store", "content-length": str(len(reply))}
    return bridge.respond(reply, 200, headers)


async def _chunks(request: Any, length: int | None) -> AsyncIterator[bytes]:
    if length is not None and length <= SMALL_BODY_BYTES:
        yield (await request.arrayBuffer()).to_bytes()
    elif body := request.body:
        reader = body.getReader()
        while not (step := await reader.read()).done:
            yield step.value.to_bytes()
