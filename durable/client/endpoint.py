"""The server's routes, under its URL and with its token."""

import json
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlencode, urljoin, urlsplit

import msgspec

from durable.client.bounds import MAX_ERROR_BYTES, MAX_REPLY_BYTES
from durable.client.errors import TRANSPORT_FAILED, ClientError, bad_reply, refusal, unreachable
from durable.client.transport import Answer, BrowserTransport, HttpxTransport
from durable.protocol import envelope, operations
from durable.protocol.errors import RESERVED_PREFIXES
from durable.protocol.jsontext import content_id
from durable.protocol.responses import SegmentRef
from durable.protocol.scopes import ScopeLists

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
Token = str | Callable[[], str] | None


class _Error(msgspec.Struct, rename="camel"):
    """The JSON body of a refusal."""

    code: str
    message: str = ""
    retryable: bool = False
    category: str = ""
    recommended_action: str = ""


class _Link(msgspec.Struct, rename="camel"):
    """A signed URL, as the server sends it."""

    url: str
    url_expires_at_ms: int


def error_of(answer: Answer) -> ClientError:
    try:
        said = msgspec.json.decode(answer.body, type=_Error)
    except (msgspec.DecodeError, UnicodeDecodeError):
        said = None
    if said and (said.code.startswith(RESERVED_PREFIXES) or (said.category and said.recommended_action)):
        error = refusal(said.code, said.message, said.retryable, answer.status)
    else:
        error = unreachable(f"HTTP {answer.status}, and not from a sync server", answer.status)
    if answer.retry_after and answer.retry_after.isdecimal():
        error.retry_after = float(answer.retry_after)
    return error


class Endpoint:
    """Makes each kind of request, and turns a refusal into a ClientError."""

    def __init__(
        self, url: str, token: Token, http: "httpx.Client | None", on_unauthorized: Callable[[str], object] | None
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
            raise ValueError("the server's URL must look like https://host or https://host/prefix")
        self._url = parts.geturl().rstrip("/")
        self._token = token
        self._on_unauthorized = on_unauthorized
        self._token_lock = threading.RLock()
        self._transport = BrowserTransport() if sys.platform == "emscripten" else HttpxTransport(http)

    def close(self) -> None:
        self._transport.close()

    def socket_url(self, client_id: str) -> str:
        return f"ws{self._url.removeprefix('http')}/realtime?{urlencode({'clientId': client_id})}"

    def credentials(self) -> dict[str, str]:
        """As headers."""
        with self._token_lock:  # Threads share one refresh, if the function caches.
            return _bearer(self._token() if callable(self._token) else self._token)

    def authorized(self, call: Callable[[dict[str, str]], T]) -> T:
        """Calls with the credentials, and after a 401 once more with new ones."""
        try:
            return self._attempt(call)
        except ClientError as error:
            if error.status != 401:
                raise
            if not callable(self._token):
                error.retryable = error.code == TRANSPORT_FAILED  # A gateway's refusal may pass.
                raise
        return self._attempt(call)

    def _attempt(self, call: Callable[[dict[str, str]], T]) -> T:
        credentials = self.credentials()
        try:
            return call(credentials)
        except ClientError as error:
            if error.status == 401 and self._on_unauthorized:
                with self._token_lock:
                    self._on_unauthorized(credentials.get("authorization", "").removeprefix("Bearer "))
            raise

    def sync(self, body: bytes) -> bytes:
        return self._request("POST", "/sync", {"content-type": envelope.CONTENT_TYPE}, body)

    def operate(self, body: bytes) -> bytes:
        return self._request("POST", "/operations", {"content-type": operations.CONTENT_TYPE}, body)

    def segment(self, reference: SegmentRef, scopes: ScopeLists) -> bytes:
        # Escaped to ASCII, which is all that a header can carry.
        headers = {"x-syncular-scopes": json.dumps(scopes, sort_keys=True, separators=(",", ":"))}
        try:
            path = f"/segments/{quote(reference.segment_id, safe=':')}"
            data = self._request("GET", path, headers, most=reference.byte_length)
        except ClientError as error:
            error.retryable |= error.status in (403, 404)  # The next pull has a new reference, or the revocation.
            raise
        if content_id(data) != reference.segment_id:
            raise bad_reply("a segment does not have the hash that names it")
        return data

    def upload(self, blob_id: str, data: bytes) -> None:
        self._request("PUT", f"/blobs/{blob_id}", {"content-type": "application/octet-stream"}, data)

    def download(self, blob_id: str, most: int) -> bytes:
        data = self._request("GET", f"/blobs/{blob_id}", {}, most=max(most, MAX_ERROR_BYTES))
        # The hash tells a blob from a signed URL. The content type cannot, since a blob may be JSON.
        if content_id(data) == blob_id:
            return data
        try:
            link = msgspec.json.decode(data, type=_Link)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise bad_reply("the blob does not have the hash that names it") from None
        if link.url_expires_at_ms <= time.time() * 1000:
            raise bad_reply("the blob's URL has expired, by this device's clock")
        answer = self._transport.send("GET", urljoin(f"{self._url}/", link.url), {}, None, most, bare=True)
        if answer.status != 200 or content_id(answer.body) != blob_id:
            raise bad_reply("the signed URL did not give the blob")
        return answer.body

    def _request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None, most: int = MAX_REPLY_BYTES
    ) -> bytes:
        def send(credentials: dict[str, str]) -> bytes:
            answer = self._transport.send(method, self._url + path, {**headers, **credentials}, body, most)
            if not 200 <= answer.status < 300:
                raise error_of(answer)
            return answer.body

        return self.authorized(send)


def _bearer(token: str | None) -> dict[str, str]:
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        # The HTTP library's own complaint would quote the token.
        raise ValueError("the token must be printable ASCII, with no space or line break around it")
    return {"authorization": f"Bearer {token}"} if token else {}
