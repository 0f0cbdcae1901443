"""The HTTP around the protocol: CORS, content types and compression."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

import js
from pyodide.ffi import JsException

from durable.protocol.errors import invalid
from durable.runtime import interop

ORIGINS_VARIABLE = "SYNC_CORS_ORIGINS"
SMALLEST_GZIP_BYTES = 256
DISCARDED_BYTES = 64 * 1024
_REFUSED = re.compile(r";\s*q\s*=\s*0(\.0*)?\s*$")


def path_of(url: str) -> str:
    return "/" + url.split("/", 3)[3].partition("?")[0]


def origin_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


async def short_text(request: Any, most: int) -> str:
    """A body that must be small. Raises ValueError if it is not, or is not UTF-8."""
    data = b""
    reader = request.body.getReader() if request.body else None
    while reader and not (step := await reader.read()).done:
        if len(data) + step.value.length > most:
            raise ValueError("the body is too long")
        data += step.value.to_bytes()
    return data.decode()


def query(request: Any, name: str) -> str | None:
    url: str = request.url
    return parse_qs(urlsplit(url).query).get(name, [None])[0]


def is_upgrade(request: Any) -> bool:
    return bool(request.method == "GET" and interop.header(request.headers, "upgrade").lower() == "websocket")


def bearer(headers: Any) -> str | None:
    scheme, _, token = interop.header(headers, "authorization").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


async def discard_body(request: Any) -> None:
    """workerd drops a connection whose request was not read, and with it the client's next request."""
    if 0 < (declared_length(request.headers) or 0) <= DISCARDED_BYTES and not request.bodyUsed:
        with suppress(JsException):
            await request.arrayBuffer()


def media_type(headers: Any) -> str:
    return interop.header(headers, "content-type").partition(";")[0].strip().lower()


def declared_length(headers: Any) -> int | None:
    value = interop.header(headers, "content-length")
    return int(value) if value.isascii() and value.isdigit() and len(value) < 16 else None


def is_gzip(headers: Any) -> bool:
    encoding = interop.header(headers, "content-encoding").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise invalid("the body's encoding must be gzip or none", status=415)
    return encoding.endswith("gzip")


def accepts_gzip(request: Any) -> bool:
    # Cloudflare replaces the header with its own, and keeps the client's in `cf`.
    accepted = getattr(request.cf, "clientAcceptEncoding", None) or interop.header(request.headers, "accept-encoding")
    offers = {offer.partition(";")[0].strip(): not _REFUSED.search(offer) for offer in accepted.lower().split(",")}
    return offers.get("gzip", offers.get("*", False))


def allowed_origins(env: Any) -> set[str]:
    return {entry.strip().rstrip("/") for entry in interop.setting(env, ORIGINS_VARIABLE).split(",")}


def cors_headers(headers: Any, env: Any) -> dict[str, str]:
    origin = interop.header(headers, "origin")
    if not origin:
        return {}
    allowed = allowed_origins(env)
    granted = {"vary": "Origin", "access-control-expose-headers": "etag, retry-after"}
    if origin in allowed:
        return {**granted, "access-control-allow-origin": origin, "access-control-allow-credentials": "true"}
    return {**granted, "access-control-allow-origin": "*"} if "*" in allowed else {"vary": "Origin"}


def preflight(headers: Any, cors: dict[str, str]) -> Any:
    if "access-control-allow-origin" not in cors:
        return interop.respond(None, 204, cors)
    wanted = interop.header(headers, "access-control-request-headers")
    granted = {
        "access-control-allow-methods": "GET, POST, PUT",
        "access-control-allow-headers": wanted or "authorization, content-type, content-encoding",
        "access-control-max-age": "86400",
    }
    return interop.respond(None, 204, {**cors, **granted})


def finish(response: Any, request: Any, cors: dict[str, str], *, may_compress: bool) -> Any:
    """Adds CORS and compression. The runtime compresses a body whose headers say gzip, as it streams out."""
    compress = (
        may_compress and (declared_length(response.headers) or 0) >= SMALLEST_GZIP_BYTES and accepts_gzip(request)
    )
    if (not cors and not compress) or response.status == 101:
        return response
    response = js.Response.new(response.body, response)
    headers = response.headers
    for name, value in cors.items():
        headers.append(name, value)
    if compress:
        headers.delete("content-length")
        headers.set("content-encoding", "gzip")
        if "Accept-Encoding" not in interop.header(headers, "vary"):
            headers.append("vary", "Accept-Encoding")
    return response
