"""Sending a large reply, which holds its memory until the client has taken it."""

from contextlib import suppress
from typing import Protocol

from durable.events import emit
from durable.limits import KIB
from durable.partition.memory.pace import Pace
from durable.partition.memory.reservation import WorkMemory
from durable.protocol.errors import SyncError

LARGE_REPLY_BYTES = 128 * KIB
"""A smaller one goes straight into the connection's buffers."""


class Outgoing(Protocol):
    """A response's body, on its way."""

    async def send_some(self) -> int:
        """Returns how many bytes the client has taken, and 0 at the end or when it has gone."""

    def abort(self) -> None: ...


async def send_reply(reply: Outgoing, memory: WorkMemory, stall_ms: int) -> None:
    with memory, Pace(memory, stall_ms) as pace:
        try:
            while sent := await pace.wait(reply.send_some()):
                pace.moved(sent)
        except SyncError:
            emit("reply.stalled", actor=memory.owner[1], bytes=memory.size)
            with suppress(Exception):
                reply.abort()
