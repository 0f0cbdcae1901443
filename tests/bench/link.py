"""HTTP/1.1 over one kept-alive connection. A general client costs more CPU per request than the server does."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import httptools

from bench.errors import BenchError, Retryable

IDLE_SECONDS = 2
"""A connection that has been idle for longer is replaced, so that no request races the server's own timeout."""
WAIT_SECONDS = 300


class Response(NamedTuple):
    status: int
    body: bytes

    def expect(self, status: int) -> bytes:
        if self.status != status:
            kind = Retryable if self.status in (429, 503) else BenchError
            raise kind(f"expected HTTP {status}, and got {self.status}: {self.body[:200]!r}")
        return self.body


def _lines(headers: Mapping[str, str]) -> str:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items())


class _Answer:
    """Collects what httptools parses."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.on_body = self.chunks.append
        self.is_whole = self.keeps_alive = False
        self.parser = httptools.HttpResponseParser(self)

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = True, self.parser.should_keep_alive()


class Link:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = urlsplit(url)
        self._headers = _lines({"host": self._url.netloc, "accept-encoding": "identity", **headers})
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._used_at = 0.0

    async def request(self, method: str, path: str, body: bytes = b"", headers: Mapping[str, str] = {}) -> Response:
        clock = asyncio.get_running_loop().time
        head = f"{method} {self._url.path}{path} HTTP/1.1\r\n{self._headers}{_lines(headers)}"
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                if self._streams is None or self._streams[0].at_eof() or clock() - self._used_at > IDLE_SECONDS:
                    self.close()
                    self._streams = await self._open()
                reader, writer = self._streams
                writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
                response = await self._read(reader)
        except (OSError, EOFError, httptools.HttpParserError) as error:
            raise BenchError(f"no HTTP answer from {self._url.geturl()}: {str(error) or 'timed out'}") from None
        self._used_at = clock()
        return response

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        secure = self._url.scheme == "https"
        port = self._url.port or (443 if secure else 80)
        return await asyncio.open_connection(self._url.hostname, port, ssl=secure, limit=2**20)

    async def _read(self, reader: asyncio.StreamReader) -> Response:
        answer = _Answer()
        while not answer.is_whole:
            data = await reader.read(2**20)
            if not data:
                raise EOFError("the connection closed before the answer's end")
            answer.parser.feed_data(data)
        if not answer.keeps_alive:
            self.close()
        return Response(answer.parser.get_status_code(), b"".join(answer.chunks))
