"""Putting a round's request together from the chunks that a socket brings (§8.7)."""

from collections.abc import Callable

from durable.limits import Limits
from durable.partition.base.memory import MemoryReservation
from durable.partition.base.requests import too_large
from durable.protocol.envelope import FRAME_HEADER, HEADER, read_header
from durable.protocol.errors import invalid

MAX_FRAMES = 100_000


class RequestBuffer:
    """Raises SyncError for a stream that cannot be followed, after which the socket must close."""

    def __init__(self, limits: Limits, reservation: MemoryReservation) -> None:
        self.body = bytearray()
        self.reservation = reservation
        self.wire: int | None = None
        self.epoch: str | None = None
        self.complete = False
        self.crossed_a_delta = False
        self.cancel_timer: Callable[[], None] | None = None
        self._limits = limits
        self._next_frame = HEADER.size
        self._frames = 0
        self._is_last = False

    def add(self, chunk: bytes | memoryview) -> None:
        if len(self.body) + len(chunk) > self._limits.request_bytes:
            raise too_large(self._limits)
        self.reservation.grow_to(len(self.body) + len(chunk))
        self.body += chunk
        if self.wire is None and len(self.body) >= HEADER.size:
            wire, kind = read_header(self.body)
            if kind != "request":
                raise invalid("the stream is not a request")
            self.wire = wire
        while not self._is_last and len(self.body) >= self._next_frame + FRAME_HEADER.size:
            frame_type, length = FRAME_HEADER.unpack_from(self.body, self._next_frame)
            self._next_frame += FRAME_HEADER.size + length
            self._frames += 1
            self._is_last = frame_type == 0
            if self._next_frame > self._limits.request_bytes or self._frames > MAX_FRAMES:
                raise too_large(self._limits)
        if self._is_last and len(self.body) > self._next_frame:
            raise invalid("a round began before the last one was answered")
        self.complete = self._is_last and len(self.body) == self._next_frame

    def finish(self) -> None:
        self.reservation.release()
        if self.cancel_timer is not None:
            self.cancel_timer()
