"""One realtime socket, with a thread that reads it so that the app's writes can interrupt a wait (§8.1, §8.7)."""

import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from durable.client.bounds import MAX_QUEUED_MESSAGES, MAX_REPLY_BYTES, TIMEOUT_SECONDS
from durable.client.endpoint import error_of
from durable.client.errors import ClientError, bad_reply, unreachable
from durable.client.transport import Answer
from durable.protocol.control import TAG_ROUND, Ack, encode_control
from durable.protocol.envelope import END, HEADER, skip_frames

CHUNK_BYTES = 256 * 1024
EXPIRED = "sync.auth_required"
_CLOSE_SECONDS = 2


def _broken(error: Exception) -> ClientError:
    if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.reason == EXPIRED:
        return ClientError(EXPIRED, "the socket's credentials have expired", retryable=True)
    return unreachable(error)


class Channel:
    """Sends rounds on the socket, and hands over what else arrives."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self.credentials = headers
        self._stack = ExitStack()
        try:
            self._socket = self._stack.enter_context(
                connect(
                    url,
                    additional_headers=headers,
                    max_size=MAX_REPLY_BYTES,
                    max_queue=MAX_QUEUED_MESSAGES,
                    close_timeout=_CLOSE_SECONDS,
                )
            )
        except InvalidStatus as refusal:
            said = refusal.response
            retry_after = next(iter(said.headers.get_all("retry-after")), None)
            raise error_of(Answer(said.status_code, bytes(said.body or b""), retry_after)) from None
        except (OSError, WebSocketException, ImportError, ValueError) as error:  # The last two are about a proxy.
            raise unreachable(error) from error
        self._inbox: queue.Queue[str | bytes | ClientError | None] = queue.Queue(MAX_QUEUED_MESSAGES)
        self._closing = False
        self._reader = threading.Thread(target=self._read, name="durable-socket", daemon=True)
        self._reader.start()

    def close(self) -> None:
        self._closing = True
        with suppress(queue.Empty):
            while True:  # Makes room for the reader, which may be waiting for some.
                self._inbox.get_nowait()
        self._stack.close()
        self._reader.join()

    def interrupt(self) -> None:
        """Makes `receive` return. Any thread may call this."""
        with suppress(queue.Full):
            if self._inbox.empty():
                self._inbox.put_nowait(None)

    def has_mail(self) -> bool:
        return not self._inbox.empty()

    def receive(self, timeout: float | None = None) -> str | bytes | None:
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            raise unreachable("the server did not answer on the socket") from None
        if isinstance(message, ClientError):
            raise message
        return message

    def acknowledge(self, cursor: int) -> None:
        self._send(encode_control(Ack(cursor)))

    def exchange(self, request: bytes, meanwhile: Callable[[str | bytes | None], None]) -> bytes:
        """One round. `meanwhile` gets whatever else arrives."""
        for start in range(0, len(request), CHUNK_BYTES):
            self._send(TAG_ROUND + request[start : start + CHUNK_BYTES])
        reply, at = bytearray(), HEADER.size
        while True:
            message = self.receive(TIMEOUT_SECONDS)
            if not (isinstance(message, bytes) and message.startswith(TAG_ROUND)):
                meanwhile(message)
                continue
            reply += memoryview(message)[1:]
            if len(reply) > MAX_REPLY_BYTES:
                raise bad_reply(f"the reply has more than {MAX_REPLY_BYTES} bytes")
            at = skip_frames(reply, at)
            if at + len(END) <= len(reply):
                return bytes(reply)

    def _send(self, message: str | bytes) -> None:
        try:
            self._socket.send(message)
        except (OSError, WebSocketException) as error:
            raise _broken(error) from error

    def _read(self) -> None:
        try:
            while True:
                message = self._socket.recv()
                if not self._closing:
                    self._inbox.put(message)
        except (OSError, WebSocketException) as error:
            if not self._closing:
                self._inbox.put(_broken(error))
