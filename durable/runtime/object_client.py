"""The Worker's calls to a partition's object."""

from typing import Any

import msgspec
from pyodide.ffi import to_js

from durable.events import note
from durable.identity import Identity
from durable.protocol.errors import SyncError
from durable.rpc import CALL_HEADER, JSON, A, Call, Encoded, R, Route
from durable.runtime import interop
from durable.settings import JURISDICTION_VARIABLE, LOCATION_VARIABLE


class Relayed(SyncError):
    """An error that the object has logged already."""


class ObjectClient:
    """`binding` names the objects' namespace."""

    def __init__(self, binding: str) -> None:
        self._binding = binding

    async def forward(self, env: Any, call: Call, body: Any = None, *, upgrade: bool = False) -> Any:
        response = await self.send(env, call.identity.partition, call, body, upgrade=upgrade)
        note(forwarded=True)
        return response

    async def send(self, env: Any, name: str, call: Call, body: Any = None, *, upgrade: bool = False) -> Any:
        # None of the client's headers go along, so none can pose as the identity.
        headers = {CALL_HEADER: call.encode(), **({"upgrade": "websocket"} if upgrade else {})}
        options = interop.plain({"method": "GET" if upgrade else "POST", "headers": headers})
        if body:
            options.body = body
        return await self._stub(env, name).fetch("https://partition/", options)

    def _stub(self, env: Any, partition: str) -> Any:
        namespace = interop.binding(env, self._binding)
        if jurisdiction := interop.setting(env, JURISDICTION_VARIABLE):
            namespace = namespace.jurisdiction(jurisdiction)
        hint = interop.setting(env, LOCATION_VARIABLE)
        return (
            namespace.getByName(partition, interop.plain({"locationHint": hint}))
            if hint
            else namespace.getByName(partition)
        )

    async def ask(self, env: Any, route: Route[A, R], identity: Identity, arguments: A, body: bytes = b"") -> R:
        """Raises the object's SyncError."""
        response = await self.forward(
            env, route.call(identity, arguments, length=len(body)), to_js(body) if body else None
        )
        answer = (await response.arrayBuffer()).to_bytes()
        if not response.ok:
            error = msgspec.json.decode(answer)
            raise Relayed(error["code"], error["message"], status=response.status)
        return route.result_of(Encoded(answer, JSON))
