"""The Worker's calls to a partition's object."""

from typing import Any

import js
import msgspec
from pyodide.ffi import to_js

from durable.identity import Identity
from durable.partition.call import CALL_HEADER, CALL_VERSION, Call
from durable.protocol.errors import SyncError
from durable.runtime import bridge


class Courier:
    def __init__(self, binding: str) -> None:
        self._binding = binding

    async def forward(self, env: Any, call: Call, body: Any = None, *, upgrade: bool = False) -> Any:
        # None of the client's headers go along, so none can pose as the identity.
        headers = {CALL_HEADER: call.encode(), **({"upgrade": "websocket"} if upgrade else {})}
        options = bridge.plain({"method": "GET" if upgrade else "POST", "headers": headers})
        if body:
            options.body = body
        stub = bridge.binding(env, self._binding).getByName(call.identity.partition)
        return await stub.fetch(js.Request.new("https://partition/", options))

    async def ask(
        self, env: Any, route: str, identity: Identity, subject: str = "", detail: str = "", body: bytes = b""
    ) -> Any:
        """The route's JSON answer. Raises the object's SyncError."""
        call = Call(CALL_VERSION, route, identity, length=len(body), subject=subject, detail=detail)
        response = await self.forward(env, call, to_js(body) if body else None)
        answer = msgspec.json.decode(await response.text())
        if not response.ok:
            raise SyncError(answer["code"], answer["message"], status=response.status)
        return answer
