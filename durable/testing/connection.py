"""A device's realtime socket. It answers nothing by itself."""

import json
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from durable.protocol.control import TAG_DELTA, TAG_ROUND, Ack, Control, Hello, Publish, decode_control, encode_control
from durable.protocol.envelope import END, skip_frames
from durable.protocol.errors import SyncError
from durable.protocol.frame import Frame
from durable.testing.reply import MAX_ROUNDS, Reply

if TYPE_CHECKING:
    from durable.testing.device import Device

WAIT_SECONDS = 30
_NOBODYS_KEY = "\0"


class Connection:
    """What `Device.connect` opens. Use it in a `with` block."""

    def __init__(self, device: "Device") -> None:
        self.device = device
        url = device.http.base_url
        url = url.join("realtime").copy_with(
            scheme=url.scheme.replace("http", "ws"), params={"clientId": device.client_id}
        )
        try:
            opening = connect(
                str(url),
                additional_headers=device.headers,
                max_size=None,
                max_queue=None,
                ping_interval=None,
                proxy=None,
            )
            self.socket = opening.__enter__()
        except InvalidStatus as refusal:
            error = json.loads(refusal.response.body)
            raise SyncError(error["code"], error["message"], status=refusal.response.status_code) from None
        self._events: deque[Control | Reply] = deque()
        hello = self.receive()
        assert isinstance(hello, Hello)
        self.hello = hello

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def receive(self) -> Control | Reply:
        """The next control message or delta. A delta is applied to the device, and not acknowledged."""
        while not self._events:
            self._read()
        event = self._events.popleft()
        if isinstance(event, Reply):
            self.device.apply(event)
        return event

    def drain(self) -> list[Control | Reply]:
        """Everything that the server has sent so far. A publish that it must refuse marks the end."""
        self.publish(_NOBODYS_KEY, {})
        events = []
        while getattr(event := self.receive(), "scope_key", None) != _NOBODYS_KEY:
            events.append(event)
        return events

    def send(self, frames: Sequence[Frame]) -> Reply:
        """One round. Events that arrive meanwhile are kept for `receive`."""
        self.socket.send(TAG_ROUND + self.device.encode(frames))
        return self.reply()

    def reply(self) -> Reply:
        body = b""
        while True:
            body += self._read()
            if body.endswith(END) and skip_frames(body) + len(END) == len(body):
                return Reply(body)

    def sync(self) -> None:
        """Pulls over the socket until there is nothing more, and acknowledges that."""
        device = self.device
        for _ in range(MAX_ROUNDS):
            reply = self.send([device.pull, *device.subscriptions.values()])
            device.apply(reply)
            if reply.is_idle:
                break
        if cursors := [section.end.next_cursor for section in reply.sections.values()]:
            self.ack(min(cursors))

    def ack(self, cursor: int) -> None:
        self.socket.send(encode_control(Ack(cursor)))

    def publish(self, scope_key: str, document: dict[str, Any] | None) -> None:
        self.socket.send(encode_control(Publish(scope_key, document)))

    def wait_closed(self) -> tuple[int | None, list[Control | Reply]]:
        """The close code, and the events that came before it."""
        try:
            while True:
                self._read()
        except ConnectionClosed as closed:
            return closed.rcvd.code if closed.rcvd else None, list(self._events)

    def _read(self) -> bytes:
        """Queues an event, or returns a chunk of a round's reply."""
        message = self.socket.recv(WAIT_SECONDS)
        if isinstance(message, str):
            if control := decode_control(message):
                self._events.append(control)
        elif message[:1] == TAG_DELTA:
            self._events.append(Reply(message[1:]))
        else:
            return message[1:]
        return b""
