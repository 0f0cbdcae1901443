"""What the frames of requests and responses have in common."""

from typing import ClassVar, Literal, Self

import msgspec

from durable.protocol.binary import Buffer, Reader

Op = Literal["upsert", "delete"]
OPS: tuple[Op, ...] = ("upsert", "delete")


class Frame(msgspec.Struct):
    """The base of the frames. Each reads and writes its own payload."""

    TYPE: ClassVar[int]

    @classmethod
    def read(cls, reader: Reader, wire: int) -> Self:
        raise NotImplementedError

    def write(self, wire: int) -> bytes:
        """The frame's payload under a wire version."""
        raise NotImplementedError


class UnknownFrame(Frame):
    """A frame from a later revision, kept so that re-encoding loses nothing (§1.2)."""

    frame_type: int
    payload: Buffer

    def write(self, wire: int) -> bytes:
        return bytes(self.payload)
