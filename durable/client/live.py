"""The thread that keeps a replica in sync over the realtime channel (§8.2 to §8.4)."""

import logging
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from durable.client.bounds import WAKE_JITTER_SECONDS
from durable.client.endpoint import Endpoint
from durable.client.errors import ClientError, decoding
from durable.client.replica import Replica
from durable.client.retry import delay
from durable.client.rounds import Rounds
from durable.client.socket import EXPIRED, Channel
from durable.protocol.control import TAG_DELTA, Wake, decode_control

T = TypeVar("T")
log = logging.getLogger("durable.client")


class _Stopped(Exception):
    """The app has ended live sync."""


class _NewToken(Exception):
    """The socket is to be opened again with a newer token."""


class Live:
    """Connects, syncs and reconnects until it is stopped."""

    def __init__(
        self,
        replica: Replica,
        rounds: Rounds,
        endpoint: Endpoint,
        on_change: Callable[[set[str]], object] | None,
        on_error: Callable[[Exception], object] | None,
    ) -> None:
        self._replica = replica
        self._rounds = rounds
        self._endpoint = endpoint
        self._on_change = on_change
        self._on_error = on_error
        self._stopped = threading.Event()
        self._stirred = threading.Event()
        self._channel: Channel | None = None
        self._needs_round = False
        self._was_woken = False
        self._was_nudged = False
        self._failures = 0
        self._thread = threading.Thread(target=self._run, name="durable-live", daemon=True)

    @property
    def is_running(self) -> bool:
        return not self._stopped.is_set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self.nudge()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def nudge(self) -> None:
        """Asks for a round. No delta is applied before it."""
        self._needs_round = self._was_nudged = True
        self._stirred.set()
        if channel := self._channel:
            channel.interrupt()

    def _run(self) -> None:
        url = self._endpoint.socket_url(self._replica.client_id)
        while self.is_running:
            try:
                self._connect(url)
            except _NewToken:
                pass
            except Exception as error:
                if self.is_running:
                    self._back_off(error)

    def _connect(self, url: str) -> None:
        self._was_nudged = False
        try:
            self._channel = channel = self._endpoint.authorized(partial(Channel, url))
        except ClientError as error:
            self._do_without(error)
            return
        try:
            self._follow(channel)
        except ClientError as error:
            if error.code != EXPIRED or error.status or self._failures:
                raise
            self._failures += 1  # It is routine once, but not again before a round has passed.
        finally:
            self._channel = None
            channel.close()

    def _do_without(self, error: ClientError) -> None:
        """Syncs over HTTP until it is time to connect again. Only HTTP's own errors can end the thread."""
        self._poll()
        if self.is_running:
            error.retryable = True
            self._report(error)
        until = time.monotonic() + delay(self._failures, error)
        self._failures += 1
        while self.is_running and (left := until - time.monotonic()) > 0 and self._stirred.wait(left):
            self._poll()

    def _poll(self) -> None:
        self._stirred.clear()
        more = True
        while more and self.is_running:
            with self._rounds.lock:
                more = self._rounds.run().more
            self._announce()

    def _back_off(self, error: Exception) -> None:
        self._announce()
        self._report(error)
        self._stopped.wait(delay(self._failures, error))
        self._failures += 1

    def _report(self, error: Exception) -> None:
        if isinstance(error, ClientError) and not error.retryable:
            self._stopped.set()
        if self._on_error:
            _call(self._on_error, error)
        elif self.is_running:
            log.warning("sync failed, and will be tried again: %s", error)
        else:
            log.error("sync has stopped: %s", error)

    def _follow(self, channel: Channel) -> None:
        self._needs_round = True
        while self.is_running:
            if self._needs_round:
                self._round(channel)
            else:
                self._listen(channel)
            self._announce()

    def _round(self, channel: Channel) -> None:
        if self._was_woken:  # Every client of the scope was woken at the same moment.
            self._stopped.wait(random.uniform(0, WAKE_JITTER_SECONDS))
        with self._rounds.lock:
            while channel.has_mail():  # This round covers all of it.
                channel.receive()
            if not self.is_running:
                return
            self._needs_round = self._was_woken = False
            self._check_token(channel)
            if self._rounds.run(partial(self._exchange, channel)).more:
                self._needs_round = True
                return
            cursor = self._rounds.cursor()
        self._failures = 0
        if cursor is not None:
            channel.acknowledge(cursor)

    def _exchange(self, channel: Channel, request: bytes) -> bytes:
        self._check_token(channel)
        return channel.exchange(request, meanwhile=self._note)

    def _check_token(self, channel: Channel) -> None:
        """A socket keeps the grants that it was opened with, and what the app has just done may need newer ones."""
        if self._was_nudged:
            self._was_nudged = False
            if self._endpoint.credentials() != channel.credentials:
                raise _NewToken

    def _listen(self, channel: Channel) -> None:
        message = channel.receive()
        if isinstance(message, bytes) and message.startswith(TAG_DELTA):
            with self._rounds.lock:
                cursor = None if self._needs_round else self._rounds.apply_delta(message[1:])
            if cursor is not None:
                channel.acknowledge(cursor)
                return
        self._note(message)

    def _note(self, message: str | bytes | None) -> None:
        """A delta that is not applied counts as a wake-up."""
        if not self.is_running:
            raise _Stopped
        if isinstance(message, str):
            with decoding():
                if isinstance(decode_control(message), Wake):
                    self._needs_round = self._was_woken = True
        elif message and message.startswith(TAG_DELTA):
            self._needs_round = True

    def _announce(self) -> None:
        if not self.is_running:
            return
        with self._replica.file.reading():
            tables = set(self._replica.changed)
            self._replica.changed.clear()
        if tables and self._on_change:
            _call(self._on_change, tables)


def _call(callback: Callable[[T], object], argument: T) -> None:
    try:
        callback(argument)
    except Exception:
        log.exception("a callback failed")
