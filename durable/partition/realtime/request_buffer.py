"""Putting a round's request together from the chunks that a socket brings (§8.7)."""

from collections.abc import Callable

from durable.limits import KIB, Limits
from durable.partition.base.bodies import REQUEST_BYTES, too_large
from durable.partition.base.host import LargeMessage
from durable.partition.memory.account import Busy
from durable.partition.memory.reservation import BodyMemory
from durable.protocol.envelope import FRAME_HEADER, HEADER, read_header
from durable.protocol.errors import invalid

MAX_FRAMES = 100_000
UNRESERVED_BYTES = 2 * KIB
"""A socket's message cannot be made to wait. So a larger request is refused unless there is memory for it at once."""


class RequestBuffer:
    """Raises SyncError for a stream that cannot be followed, after which the socket must close."""

    def __init__(self, limits: Limits, memory: BodyMemory) -> None:
        self.memory = memory
        self.wire: int | None = None
        self.epoch: str | None = None
        self.complete = False
        self.crossed_a_delta = False
        self.cancel_timer: Callable[[], None] | None = None
        self._limits = limits
        self._size = 0
        self._next_frame = HEADER.size
        self._frames = 0
        self._is_last = False

    @property
    def body(self) -> bytearray:
        return self.memory.buffer

    def add(self, chunk: bytes | memoryview | LargeMessage) -> None:
        memory, size = self.memory, self._size
        self._size += chunk.size if isinstance(chunk, LargeMessage) else len(chunk)
        if self._size > self._limits.request_bytes:
            raise too_large(self._limits)
        if len(memory.buffer) != size or (
            self._size > UNRESERVED_BYTES and not memory.take(REQUEST_BYTES + self._size)
        ):
            raise Busy
        if isinstance(chunk, LargeMessage) and not size:
            memory.buffer = chunk.read()
        else:
            memory.buffer += chunk.read() if isinstance(chunk, LargeMessage) else chunk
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
        self.memory.lapse()
        self.memory.release()
        if self.cancel_timer is not None:
            self.cancel_timer()
