"""One partition, as its Durable Object sees it: calls, socket events and the alarm."""

from collections.abc import AsyncIterator, Callable

import msgspec

from durable.app import App
from durable.events import Span, log_error
from durable.partition.base.host import WATCH_PREFIX, Bindings, Host, Socket
from durable.partition.base.memory import Isolate
from durable.partition.base.requests import Body
from durable.partition.listeners import Listeners
from durable.partition.parts import Parts
from durable.partition.routes import HANDLERS, RouteCall
from durable.protocol.errors import SyncError, retry_later
from durable.rpc import JSON, Call, Encoded


class Partition:
    """It is free of the platform, so the Worker, the in-process server and the simulator all drive this class."""

    def __init__(self, app: App, name: str, bindings: Bindings, host: Host, isolate: Isolate) -> None:
        self.parts: Parts = Parts(app, name, bindings, host, isolate, Listeners(lambda: self.parts))

    async def handle(self, call: Call, chunks: AsyncIterator[bytes], accept: Callable[[str], Socket]) -> Encoded:
        """`chunks` are the body. `accept` opens the call's socket under an id. Raises only SyncError."""
        try:
            if call.identity.partition != self.parts.name:
                raise RuntimeError("a request for another partition reached this object")
            if call.route not in HANDLERS:
                raise ValueError(f"this object does not know the route {call.route!r}")
            route, handler = HANDLERS[call.route]
            request = RouteCall(call.identity, Body(chunks, call.gzip, call.length), call.origin, accept)
            result = await handler(self.parts, request, route.arguments_of(call))
            return result if isinstance(result, Encoded) else Encoded(msgspec.json.encode(result), JSON)
        except SyncError:
            raise
        except Exception as error:
            log_error("object.failed", error, partition=self.parts.name)
            raise retry_later() from None

    def receive(self, socket_id: str, message: str | bytes | None) -> None:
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
        self.parts.activity.save()
