"""One HTTP request: through httpx, or in a browser through pyodide-http."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from durable.client.bounds import MAX_ERROR_BYTES, TIMEOUT_SECONDS
from durable.client.errors import ClientError, bad_reply, unreachable

if TYPE_CHECKING:
    import httpx


class Answer(NamedTuple):
    """An HTTP response, read whole."""

    status: int
    body: bytes
    retry_after: str | None = None


def _too_long(most: int) -> ClientError:
    return ClientError("client.reply_too_large", f"the server sent more than {most} bytes")


class HttpxTransport:
    """Sends requests under CPython."""

    def __init__(self, http: "httpx.Client | None") -> None:
        self._owned = http is None
        self._http = http
        self._lock = threading.Lock()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, most: int, *, bare: bool = False
    ) -> Answer:
        """A `bare` request carries none of the credentials that the httpx client may have been given."""
        import httpx

        http = self._client()
        try:
            if bare:
                request = httpx.Request(method, url, extensions={"timeout": http.timeout.as_dict()})
                response = http.send(request, stream=True, auth=None, follow_redirects=False)
            else:
                response = http.send(http.build_request(method, url, headers=headers, content=body), stream=True)
            try:
                chunks, size = [], 0
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    size += len(chunk)
                    if response.is_success and size > most:
                        raise _too_long(most)
                    if not response.is_success and size > MAX_ERROR_BYTES:
                        break
            finally:
                response.close()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise unreachable(error) from error
        return Answer(response.status_code, b"".join(chunks), response.headers.get("retry-after"))

    def close(self) -> None:
        if self._owned and self._http:
            self._http.close()

    def _client(self) -> "httpx.Client":
        """Made at the first request, so that bad proxy or certificate settings keep no replica from opening."""
        import httpx

        with self._lock:
            try:
                self._http = self._http or httpx.Client(timeout=TIMEOUT_SECONDS)
            except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
                raise unreachable(f"the environment's proxy or certificate settings cannot be used: {error}") from error
            return self._http


class BrowserTransport:
    """Sends requests under Pyodide."""

    def __init__(self) -> None:
        try:
            import pyodide_http
        except ImportError as error:
            raise ImportError("in a browser the clients need pyodide-http: install the extra 'browser'") from error
        pyodide_http.patch_urllib()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, most: int, *, bare: bool = False
    ) -> Answer:
        import urllib.request

        from pyodide.ffi import JsException

        try:
            response = urllib.request.urlopen(urllib.request.Request(url, body, dict(headers), method=method))
        except JsException as error:
            raise unreachable(f"{error} (the server is down, or does not allow this page's origin)") from error
        except UnicodeEncodeError:
            # On a page's main thread the body arrives as text, and a byte order mark changes its decoding.
            raise bad_reply("only a Web Worker can download bytes that start with a byte order mark") from None
        response.chunked = False  # The browser has joined the chunks, and may have left the header.
        data = response.read()
        if response.status < 300 and len(data) > most:
            raise _too_long(most)
        return Answer(response.status, data, response.headers.get("retry-after"))

    def close(self) -> None:
        """The browser owns the connections."""
