"""Reading a request's body, within the isolate's memory and by a deadline."""

import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from durable.limits import KIB, MIB, Limits
from durable.partition.memory.account import Busy
from durable.partition.memory.budget import MAX_WAITERS
from durable.partition.memory.pace import Pace
from durable.partition.memory.reservation import BodyMemory
from durable.protocol.errors import SyncError, invalid

T = TypeVar("T")

REQUEST_BYTES = 8 * KIB
"""What any request takes while it is served."""
_FIRST_BYTES = 64 * KIB
_NEXT_BYTES = 2 * MIB
"""A body of unknown length is given these in turn, and then twice what it has."""
_DECODED_BYTES = 400 * KIB
"""The frames of most requests take less."""
_INFLATE_STEP = 256 * KIB


def too_large(limits: Limits) -> SyncError:
    return invalid(f"the request is larger than {limits.request_bytes} bytes", status=413)


class Body(NamedTuple):
    """A request's bytes, not yet read."""

    chunks: AsyncIterator[bytes]
    gzip: bool = False
    length: int | None = None
    """As declared, before any inflating."""


async def read_body(source: Body, limits: Limits, memory: BodyMemory) -> bytearray:
    with Pace(memory, limits.stall_ms) as pace:
        chunks = _paced(source.chunks, pace, limits)
        try:
            if source.gzip or source.length is None or source.length > limits.request_bytes:
                await _fill(memory, _inflated(chunks) if source.gzip else chunks, limits)
            else:
                await memory.reserve(REQUEST_BYTES + source.length + min(4 * source.length, _DECODED_BYTES))
                memory.buffer = bytearray(source.length)  # Growing it would leave holes in a heap that never shrinks.
                await _fill(memory, chunks, limits)
            return memory.buffer
        except Busy:
            memory.lapse()
            memory.release()
            # A client that is still sending would see its connection break, and not the answer.
            if memory.account.budget.waiters.total < MAX_WAITERS // 2:
                with suppress(SyncError):
                    async for _ in chunks:
                        pass
            raise
        finally:
            memory.lapse()


async def decode_within(memory: BodyMemory, decode: Callable[[], T], size_of: Callable[[T], int]) -> T:
    """`size_of` includes the body. What has to wait for that memory is dropped meanwhile, and decoded again."""
    decoded = decode()
    size = REQUEST_BYTES + size_of(decoded)
    if memory.take(size):
        if 2 * size < memory.size > _FIRST_BYTES:
            memory.resize(size)
        return decoded
    del decoded
    await memory.reserve(size)
    return decode()


async def _fill(memory: BodyMemory, chunks: AsyncIterator[bytes], limits: Limits) -> None:
    size = 0
    await memory.reserve(REQUEST_BYTES)
    async for piece in chunks:
        end = size + len(piece)
        if end > limits.request_bytes:
            raise too_large(limits)
        if REQUEST_BYTES + end > memory.size:
            room = 2 * end if end <= _FIRST_BYTES else max(2 * end, _NEXT_BYTES)
            await memory.reserve(REQUEST_BYTES + min(room, limits.request_bytes))
        if len(memory.buffer) < size:
            raise Busy  # Its reservation has lapsed.
        memory.buffer[size:end], size = piece, end
    del memory.buffer[size:]


async def _paced(chunks: AsyncIterator[bytes], pace: Pace, limits: Limits) -> AsyncIterator[bytes]:
    received = 0
    while (piece := await pace.wait(anext(chunks, None))) is not None:
        received += len(piece)
        if received > limits.request_bytes:
            raise too_large(limits)
        pace.moved(len(piece))
        yield piece


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    async for pending in chunks:
        more = bool(pending)
        while more:
            if inflater.eof:  # A gzip stream may have several members.
                inflater = zlib.decompressobj(wbits=31)
            try:
                piece = inflater.decompress(pending, _INFLATE_STEP)
            except zlib.error:
                raise invalid("the body is not valid gzip") from None
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            more = bool(pending) or (len(piece) == _INFLATE_STEP and not inflater.eof)
            yield piece
    if not inflater.eof:
        raise invalid("the gzip body is cut short")
