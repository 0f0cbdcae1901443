"""Ready-made `authenticate` hooks."""

from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import js
import msgspec
from pyodide.ffi import JsException, to_js
from workers import Request

from durable.auth import tokens
from durable.auth.jwks import FETCH_MS, KEY_KINDS, MAX_KEY_SET_BYTES, Key, KeySet, Signed
from durable.events import log_error
from durable.identity import Identity
from durable.protocol.errors import SyncError
from durable.runtime import interop, web
from durable.settings import JWKS_VARIABLES

Authenticate = Callable[[Request, Any], Awaitable[Identity | None] | Identity | None]
"""Takes the request and the env. None refuses the request."""
Claim = str | Callable[[dict[str, Any]], object]
"""A claim's name, or a function of all the claims."""

REMEMBERED_TOKENS = 500
REMEMBERED_LENGTH = 1000

_WEB_CRYPTO = {
    "RS256": {"name": "RSASSA-PKCS1-v1_5", "hash": "SHA-256"},
    "ES256": {"name": "ECDSA", "namedCurve": "P-256", "hash": "SHA-256"},
    "EdDSA": {"name": "Ed25519"},
}


def bearer_token(request: Request) -> str | None:
    """The token in `Authorization: Bearer`, or, for a WebSocket upgrade only, in `?access_token=`."""
    raw = request.js_object
    return web.bearer(raw.headers) or (web.query(raw, "access_token") if web.is_upgrade(raw) else None)


def cookie_token(request: Request, env: object, name: str) -> str | None:
    """The value of a cookie. A browser sends that for any page, so a write or upgrade must be from a known origin."""
    raw = request.js_object
    pairs = (pair.strip().partition("=") for pair in interop.header(raw.headers, "cookie").split(";"))
    token = next((value.strip('"') for key, _, value in pairs if key == name), None)
    if token and (raw.method != "GET" or web.is_upgrade(raw)):
        origin = interop.header(raw.headers, "origin")
        if origin != web.origin_of(raw.url) and origin not in web.allowed_origins(env) - {"*", "", "null"}:
            raise SyncError("sync.forbidden", "a cookie counts only from this origin, or one in SYNC_CORS_ORIGINS")
    return token or None


def _token(request: Any, env: Any, cookie: str | None) -> str | None:
    return bearer_token(request) or (cookie_token(request, env, cookie) if cookie else None)


def _refusal(error: ValueError) -> SyncError:
    return SyncError("sync.auth_required", str(error)[:200])


def _verified(token: str, secret: str) -> Identity:
    return tokens.identity_of(tokens.verify(token, secret), interop.now())


_recent = lru_cache(maxsize=REMEMBERED_TOKENS)(_verified)


def _remembered(token: str, secret: str) -> Identity:
    identity = _recent(token, secret)
    if (identity.expires_at_ms or 0) <= interop.now():
        raise ValueError("the token has expired")
    return msgspec.json.decode(msgspec.json.encode(identity), type=Identity)  # The app's own hook may change it.


def hs256(secret_variable: str = tokens.SECRET_VARIABLE, *, cookie: str | None = None) -> Authenticate:
    """Accepts JWTs signed with the named secret, whose claims are `sub`, `partition`, `scopes` and `exp`."""

    def authenticate(request: Any, env: Any) -> Identity | None:
        secret = interop.setting(env, secret_variable)
        if not secret:
            fix = f"run `wrangler secret put {secret_variable}`"
            log_error("auth.unconfigured", reason=f"{secret_variable} is not set, so every request is refused; {fix}")
            return None
        token = _token(request, env, cookie)
        if token is None:
            return None
        try:
            return (_remembered if len(token) <= REMEMBERED_LENGTH else _verified)(token, secret)
        except ValueError as error:
            raise _refusal(error) from None

    return authenticate


def jwks(
    url: str | None = None,
    *,
    issuer: str | None = None,
    audience: str | None = None,
    algorithms: Sequence[str] = ("RS256",),
    actor: Claim = "sub",
    partition: Claim = "partition",
    scopes: Claim = "scopes",
    cookie: str | None = None,
    refetch_seconds: float = 30,
) -> Authenticate:
    """Accepts JWTs that one of the keys at `url` has signed.

    `url`, `issuer` and `audience` default to the variables SYNC_JWKS_URL, SYNC_JWT_ISSUER and SYNC_JWT_AUDIENCE.
    """
    if not algorithms or not set(algorithms) <= KEY_KINDS.keys():
        raise ValueError(f"algorithms must be a list out of {', '.join(KEY_KINDS)}")

    @lru_cache(maxsize=4)
    def keys_at(address: str) -> KeySet:
        return KeySet(partial(_download, address), interop.now, int(refetch_seconds * 1000))

    async def authenticate(request: Any, env: Any) -> Identity | None:
        given = zip((url, issuer, audience), JWKS_VARIABLES, strict=True)
        address, *expected = (value or interop.setting(env, name) for value, name in given)
        if not all(expected) or not _is_secure(address):
            log_error("auth.unconfigured", reason=f"set {', '.join(JWKS_VARIABLES)}; the URL must be https")
            return None
        token = _token(request, env, cookie)
        if token is None:
            return None
        try:
            signed = Signed.of(token, algorithms)
            if not await keys_at(address).accepts(signed.header, partial(_verifies, signed)):
                raise ValueError("none of the provider's keys has signed the token")
            claims = signed.claims(*expected)
            mapped = {"sub": _claim(claims, actor), "partition": _claim(claims, partition)}
            return tokens.identity_of({**claims, **mapped, "scopes": _claim(claims, scopes) or {}}, interop.now())
        except ValueError as error:
            raise _refusal(error) from None

    return authenticate


def _claim(claims: dict[str, Any], claim: Claim) -> object:
    try:
        return claims.get(claim) if isinstance(claim, str) else claim(claims)
    except KeyError as error:
        raise ValueError(f"the token has no claim {error}") from None


def _is_secure(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost"))


async def _download(url: str) -> str:
    options = interop.plain({"headers": {"accept": "application/json"}, "redirect": "manual"})
    options.signal = js.AbortSignal.timeout(FETCH_MS)
    response = await js.fetch(url, options)
    if response.status != 200:
        raise ValueError(f"the key server answered {response.status}")
    return await web.short_text(response, MAX_KEY_SET_BYTES)


async def _verifies(signed: Signed, key: Key) -> bool:
    subtle, algorithm = js.crypto.subtle, interop.plain(_WEB_CRYPTO[key.algorithm])
    try:
        if not key.imported:
            key.imported.append(
                await subtle.importKey("jwk", interop.plain(key.jwk), algorithm, False, to_js(["verify"]))
            )
        return bool(await subtle.verify(algorithm, key.imported[0], to_js(signed.signature), to_js(signed.message)))
    except JsException:
        return False  # A malformed key, or a signature of the wrong length.
