"""The stateless Worker: who is this, which partition, and forward."""

import inspect
from typing import Any

import js

from durable.app import App
from durable.identity import Identity
from durable.log import log_error
from durable.partition.call import CALL_HEADER, CALL_VERSION, Call
from durable.partition.intake import too_large
from durable.protocol.envelope import CONTENT_TYPE
from durable.protocol.errors import SyncError, invalid, retry_later
from durable.runtime import bridge, web
from durable.runtime.auth import Authenticate
from durable.storage.database import Unavailable


class Edge:
    """Serves the protocol's routes. `binding` names the Durable Object namespace."""

    def __init__(self, app: App, *, authenticate: Authenticate, binding: str = "PARTITION") -> None:
        self._app = app
        self._authenticate = authenticate
        self._binding = binding
        self._routes = {"/sync": ("POST", self._sync), "/realtime": ("GET", self._realtime)}

    async def fetch(self, request: Any, env: Any) -> Any:
        """Takes the `workers.Request` and the env of an entrypoint's `fetch`, and returns its response."""
        raw = request.js_object
        cors = web.cors_headers(raw.headers, env)
        try:
            if raw.method == "OPTIONS":
                return web.preflight(raw.headers, cors)
            return web.finish(await self._route(request, raw, env), raw, cors)
        except SyncError as error:
            return bridge.respond_error(error, cors)
        except Exception as error:
            log_error("edge.failed", error)
            return bridge.respond_error(retry_later(), cors)

    async def access_changed(self, env: Any, partition: str, actor: str) -> None:
        """Have the actor's open sockets resolve their scopes again, at once. Raises if that could not be done."""
        response = await self._forward(env, Call(CALL_VERSION, "access-changed", Identity(actor, partition)))
        if not response.ok:
            raise Unavailable("the partition's object could not be told")

    async def _route(self, request: Any, raw: Any, env: Any) -> Any:
        route = self._routes.get(web.path_of(raw.url))
        if route is None:
            raise SyncError("sync.not_found", "there is no such route")
        method, serve = route
        if raw.method != method:
            return bridge.respond_error(
                invalid(f"this route takes {method}", status=405), {"allow": f"{method}, OPTIONS"}
            )
        return await serve(await self._identify(request, env), raw, env)

    async def _sync(self, identity: Identity, request: Any, env: Any) -> Any:
        headers = request.headers
        if web.media_type(headers) != CONTENT_TYPE:
            raise invalid(f"the content type must be {CONTENT_TYPE}", status=415)
        length = web.declared_length(headers)
        if length is not None and length > self._app.limits.request_bytes:
            raise too_large(self._app.limits)
        return await self._forward(
            env, Call(CALL_VERSION, "sync", identity, web.is_gzip(headers), length), request.body
        )

    async def _realtime(self, identity: Identity, request: Any, env: Any) -> Any:
        if not web.is_upgrade(request):
            raise invalid("this route takes a WebSocket upgrade", status=426)
        call = Call(CALL_VERSION, "realtime", identity, subject=web.query(request, "clientId") or "")
        return await self._forward(env, call, upgrade=True)

    async def _identify(self, request: Any, env: Any) -> Identity:
        found = self._authenticate(request, env)
        identity = await found if inspect.isawaitable(found) else found
        if identity is None:
            raise SyncError("sync.auth_required", "the request has no valid credentials")
        if not isinstance(identity, Identity):
            raise TypeError("authenticate must return an Identity or None")
        if identity.expires_at_ms is not None and identity.expires_at_ms <= bridge.now():
            raise SyncError("sync.auth_required", "the credentials have expired")
        return identity

    async def _forward(self, env: Any, call: Call, body: Any = None, *, upgrade: bool = False) -> Any:
        # None of the client's headers go along, so none can pose as the identity.
        headers = {CALL_HEADER: call.encode(), **({"upgrade": "websocket"} if upgrade else {})}
        options = bridge.plain({"method": "GET" if upgrade else "POST", "headers": headers})
        if body:
            options.body = body
        stub = getattr(bridge.raw_env(env), self._binding).getByName(call.identity.partition)
        return await stub.fetch(js.Request.new("https://partition/", options))
