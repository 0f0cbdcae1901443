"""Ready-made `authenticate` hooks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

import js
import msgspec
from pyodide.ffi import JsException, to_js
from workers import Request

from durable.auth import claims, tokens
from durable.auth.claims import Claim
from durable.auth.jwks import FETCH_MS, KEY_KINDS, MAX_KEY_SET_BYTES, Key, KeySet, Signed
from durable.events import log_error
from durable.identity import Identity
from durable.protocol.errors import SyncError
from durable.runtime import interop, web
from durable.settings import JWKS_VARIABLES

Authenticate = Callable[[Request, Any], Awaitable[Identity | None] | Identity | None]
"""Takes the request and the env. None refuses the request."""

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
    if token:
        _check_origin(raw, env)
    return token or None


def _check_origin(raw: Any, env: object) -> None:
    if raw.method != "GET" or web.is_upgrade(raw):
        origin = interop.header(raw.headers, "origin")
        if origin != web.origin_of(raw.url) and origin not in web.allowed_origins(env) - {"*", "", "null"}:
            raise SyncError("sync.forbidden", "a cookie counts only from this origin, or one in SYNC_CORS_ORIGINS")


def _token(request: Any, env: Any, cookie: str | None, header: str | None = None) -> str | None:
    if header and (token := interop.header((raw := request.js_object).headers, header)):
        if interop.header(raw.headers, "origin"):  # A proxy has made the header from the browser's cookie.
            _check_origin(raw, env)
        return token
    return bearer_token(request) or (cookie_token(request, env, cookie) if cookie else None)


def _refusal(error: ValueError) -> SyncError:
    return SyncError("sync.auth_required", str(error)[:200])


def _verified(token: str, secret: str, leeway_ms: int) -> Identity:
    return tokens.identity_of(tokens.verify(token, secret), interop.now(), leeway_ms)


_recent = lru_cache(maxsize=REMEMBERED_TOKENS)(_verified)


def _remembered(token: str, secret: str, leeway_ms: int) -> Identity:
    identity = _recent(token, secret, leeway_ms)
    if (identity.expires_at_ms or 0) <= interop.now():
        raise ValueError("the token has expired")
    return msgspec.json.decode(msgspec.json.encode(identity), type=Identity)  # The app's own hook may change it.


def hs256(
    secret_variable: str = tokens.SECRET_VARIABLE, *, cookie: str | None = None, leeway_seconds: float = 0
) -> Authenticate:
    """Accepts JWTs signed with the named secret, whose claims are `sub`, `partition`, `scopes` and `exp`."""
    leeway_ms = tokens.leeway_ms(leeway_seconds)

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
            return (_remembered if len(token) <= REMEMBERED_LENGTH else _verified)(token, secret, leeway_ms)
        except ValueError as error:
            raise _refusal(error) from error

    return authenticate


def jwks(
    url: str | None = None,
    *,
    issuer: str | None = None,
    audience: str | Sequence[str] | None = None,
    audience_claim: str = "aud",
    algorithms: Sequence[str] = ("RS256",),
    actor: Claim = "sub",
    partition: Claim = "partition",
    scopes: Claim = "scopes",
    cookie: str | None = None,
    header: str | None = None,
    require: Mapping[str, object] | None = None,
    leeway_seconds: float = 0,
    refetch_seconds: float = 30,
) -> Authenticate:
    """Accepts JWTs that one of the keys at `url` has signed.

    `url`, `issuer` and `audience` default to the variables SYNC_JWKS_URL, SYNC_JWT_ISSUER and SYNC_JWT_AUDIENCE.
    For tokens with no `aud`, `audience_claim` names the claim that must hold the audience in its place.
    """
    if not algorithms or not set(algorithms) <= KEY_KINDS.keys():
        raise ValueError(f"algorithms must be a list out of {', '.join(KEY_KINDS)}")
    if not isinstance(audience_claim, str) or audience_claim in ("", "iss"):
        raise ValueError("audience_claim must name the claim that says whom a token is for, such as azp or client_id")
    leeway_ms = tokens.leeway_ms(leeway_seconds)

    @lru_cache(maxsize=4)
    def keys_at(address: str) -> KeySet:
        return KeySet(partial(_download, address), interop.now, int(refetch_seconds * 1000))

    async def authenticate(request: Any, env: Any) -> Identity | None:
        address, issued_by, listed = (interop.setting(env, name) for name in JWKS_VARIABLES)
        address, issued_by = url or address, issuer or issued_by
        # An aud may have a comma in it. The origins and client ids that stand in for one have none.
        parties = audience or (listed if audience_claim == "aud" else listed.replace(",", " ").split())
        if not (issued_by and parties and _is_secure(address)):
            log_error("auth.unconfigured", reason=f"set {', '.join(JWKS_VARIABLES)}; the URL must be https")
            return None
        token = _token(request, env, cookie, header)
        if token is None:
            return None
        try:
            signed = Signed.of(token, algorithms)
            if not await keys_at(address).accepts(signed.header, partial(_verifies, signed)):
                raise tokens.refusal("none of the provider's keys has signed the token", f"They come from {address}")
            said = signed.claims()
            claims.check_values(said, {**(require or {}), "iss": issued_by})
            claims.check_audience(said, audience_claim, [parties] if isinstance(parties, str) else parties)
            mapped = {"sub": claims.text(said, actor, "actor"), "partition": claims.text(said, partition, "partition")}
            said |= {**mapped, "scopes": claims.read(said, scopes) or {}}
            return tokens.identity_of(said, interop.now(), leeway_ms)
        except ValueError as error:
            raise _refusal(error) from error

    return authenticate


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
