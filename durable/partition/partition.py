"""One partition, as its Durable Object sees it: calls, socket events and the alarm."""

from collections.abc import AsyncIterator, Callable

import msgspec

from durable.app import App
from durable.events import Span, log_error
from durable.partition.base.bodies import REQUEST_BYTES, Body
from durable.partition.base.host import WATCH_PREFIX, Bindings, Host, Message, Socket
from durable.partition.base.replies import LARGE_REPLY_BYTES, Outgoing, send_reply
from durable.partition.listeners import Listeners
from durable.partition.memory.budget import Budget
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.partition.parts import Parts
from durable.partition.routes import HANDLERS, WITH_BODY, RouteCall
from durable.protocol.errors import SyncError, retry_later
from durable.rpc import JSON, Call, Encoded


class Partition:
    """It is free of the platform, so the Worker, the in-process server and the simulator all drive this class."""

    def __init__(self, app: App, name: str, bindings: Bindings, host: Host, budget: Budget) -> None:
        self.parts: Parts = Parts(app, name, bindings, host, budget, Listeners(lambda: self.parts))

    async def handle(
        self,
        call: Call,
        chunks: AsyncIterator[bytes],
        accept: Callable[[str], Socket],
        stream: Callable[[bytes], Outgoing] | None = None,
    ) -> Encoded:
        """`chunks` are the body. `accept` opens the call's socket under an id. Raises only SyncError.

        `stream` is given a large reply, which is then sent at the client's pace.
        """
        parts, actor = self.parts, call.identity.actor
        try:
            if call.identity.partition != parts.name:
                raise RuntimeError("a request for another partition reached this object")
            if call.route not in HANDLERS:
                raise ValueError(f"this object does not know the route {call.route!r}")
            (route, handler), body = HANDLERS[call.route], Body(chunks, call.gzip, call.length)
            with BodyMemory(parts.account, actor) as held, WorkMemory(parts.account, actor) as work:
                if call.route not in WITH_BODY and not held.take(REQUEST_BYTES):
                    with Span(None, parts.reporter):
                        await held.reserve(REQUEST_BYTES)
                request = RouteCall(call.identity, body, call.origin, accept, held, work)
                result = await handler(parts, request, route.arguments_of(call))
                reply = result if isinstance(result, Encoded) else Encoded(msgspec.json.encode(result), JSON)
                if stream is not None and len(reply.body) > LARGE_REPLY_BYTES:
                    with Span(None, parts.reporter):
                        outgoing, memory = stream(reply.body), work.hand_over(len(reply.body))
                        parts.host.spawn(send_reply(outgoing, memory, parts.app.limits.stall_ms))
                return reply
        except SyncError:
            raise
        except Exception as error:
            log_error("object.failed", error, partition=parts.name)
            raise retry_later() from None

    def close(self) -> None:
        """Gives back the memory of an object that is gone, or whose state is dropped. It does no I/O."""
        self.parts.account.close()

    def receive(self, socket_id: str, message: Message) -> None:
        parts = self.parts
        with Span(None, parts.reporter):
            (parts.watches if socket_id.startswith(WATCH_PREFIX) else parts.hub).receive(socket_id, message)

    def closed(self, socket_id: str) -> None:
        parts = self.parts
        with Span(None, parts.reporter):
            (parts.watches if socket_id.startswith(WATCH_PREFIX) else parts.hub).closed(socket_id)

    async def alarm(self) -> None:
        with Span(None, self.parts.reporter):
            await self.parts.alarm.ring()
        self.parts.activity.save_if_due()
