"""The Worker's calls to a partition's object."""

from typing import Any

import msgspec
from pyodide.ffi import to_js

from durable.events import note
from durable.identity import Identity
from durable.protocol.errors import SyncError
from durable.rpc import CALL_HEADER, CALL_VERSION, Call
from durable.runtime import interop
from durable.settings import JURISDICTION_VARIABLE, LOCATION_VARIABLE


class Relayed(SyncError):
    """An error that the object has logged already."""


class ObjectClient:
    def __init__(self, binding: str) -> None:
        self._binding = binding

    async def forward(self, env: Any, call: Call, body: Any = None, *, upgrade: bool = False) -> Any:
        # None of the client's headers go along, so none can pose as the identity.
        headers = {CALL_HEADER: call.encode(), **({"upgrade": "websocket"} if upgrade else {})}
        options = interop.plain({"method": "GET" if upgrade else "POST", "headers": headers})
        if body:
            options.body = body
        response = await self._stub(env, call.identity.partition).fetch("https://partition/", options)
        note(forwarded=True)
        return response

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

    async def ask(
        self, env: Any, route: str, identity: Identity, subject: str = "", detail: str = "", body: bytes = b""
    ) -> Any:
        """The route's JSON answer. Raises the object's SyncError."""
        call = Call(CALL_VERSION, route, identity, length=len(body), subject=subject, detail=detail)
        response = await self.forward(env, call, to_js(body) if body else None)
        answer = msgspec.json.decode(await response.text())
        if not response.ok:
            raise Relayed(answer["code"], answer["message"], status=response.status)
        return answer
