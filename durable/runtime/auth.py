"""Ready-made `authenticate` hooks."""

from collections.abc import Awaitable, Callable
from typing import Any

from durable import tokens
from durable.identity import Identity
from durable.log import log_error
from durable.protocol.errors import SyncError
from durable.runtime import bridge, web

Authenticate = Callable[[Any, Any], Awaitable[Identity | None] | Identity | None]
"""Takes the `workers.Request` and the env. None refuses the request."""


def bearer_token(request: Any) -> str | None:
    """The token in `Authorization: Bearer`, or, for a WebSocket upgrade only, in `?access_token=`."""
    raw = request.js_object
    scheme, _, token = bridge.header(raw.headers, "authorization").partition(" ")
    if scheme.lower() == "bearer" and token.strip():
        return token.strip()
    return web.query(raw, "access_token") if web.is_upgrade(raw) else None


def hs256(secret_variable: str = tokens.SECRET_VARIABLE) -> Authenticate:
    """Accepts JWTs signed with the named secret, whose claims are `sub`, `partition`, `scopes` and `exp`."""

    def authenticate(request: Any, env: Any) -> Identity | None:
        secret = bridge.setting(env, secret_variable)
        if not secret:
            fix = f"run `wrangler secret put {secret_variable}`"
            log_error("auth.unconfigured", reason=f"{secret_variable} is not set, so every request is refused; {fix}")
            return None
        token = bearer_token(request)
        if token is None:
            return None
        try:
            return tokens.identity_of(tokens.verify(token, secret), bridge.now())
        except ValueError as error:
            raise SyncError("sync.auth_required", str(error)[:200]) from None

    return authenticate
