"""The primitive encodings that every frame is made of."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from durable.protocol.errors import SyncError, invalid
from durable.protocol.jsontext import MAX_VALUE_DEPTH, is_json

T = TypeVar("T")
Buffer = bytes | memoryview

MAX_SAFE_INTEGER = 2**53 - 1

U16 = struct.Struct("<H")
U32 = struct.Struct("<I")
I32 = struct.Struct("<i")
I64 = struct.Struct("<q")
F64 = struct.Struct("<d")
_read_u32 = U32.unpack_from


def _cut_short() -> SyncError:
    return invalid("the data ends in the middle of a value")


def utf16_order(text: str) -> bytes:
    """Sort key for map keys on the wire. Row ids order by UTF-8 bytes, which is Python's own order."""
    return text.encode("utf-16-be")


class Reader:
    """A cursor over bytes. Anything malformed raises `sync.invalid_request`."""

    __slots__ = ("at", "data", "end")

    def __init__(self, data: Buffer | bytearray) -> None:
        self.data = memoryview(data)
        self.at = 0
        self.end = len(self.data)

    def take(self, size: int) -> memoryview:
        start = self.at
        self.at = stop = start + size
        if stop > self.end:
            raise _cut_short()
        return self.data[start:stop]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        start = self.at
        self.at = start + layout.size
        if self.at > self.end:
            raise _cut_short()
        return layout.unpack_from(self.data, start)

    def finish(self, what: str) -> None:
        if self.at != self.end:
            raise invalid(f"unexpected bytes after {what}")

    def u8(self) -> int:
        if (at := self.at) >= self.end:
            raise _cut_short()
        self.at = at + 1
        return self.data[at]

    def u16(self) -> int:
        value: int = self.unpack(U16)[0]
        return value

    def u32(self) -> int:
        value: int = self.unpack(U32)[0]
        return value

    def i32(self) -> int:
        value: int = self.unpack(I32)[0]
        return value

    def i64(self) -> int:
        value: int = self.unpack(I64)[0]
        if not -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER:
            raise invalid("an integer is outside the safe range")
        return value

    def f64(self) -> float:
        value: float = self.unpack(F64)[0]
        return value

    def flag(self) -> bool:
        byte = self.u8()
        if byte > 1:
            raise invalid("a boolean or presence byte is neither 0 nor 1")
        return byte == 1

    def blob(self) -> memoryview:
        start = self.at + 4
        if start > self.end or (stop := start + _read_u32(self.data, self.at)[0]) > self.end:
            raise _cut_short()
        self.at = stop
        return self.data[start:stop]

    def text(self) -> str:
        try:
            return str(self.blob(), "utf-8")
        except UnicodeDecodeError:
            raise invalid("a string is not well-formed UTF-8") from None

    def name(self, field: str) -> str:
        value = self.text()
        if not value:
            raise invalid(f"{field} is empty")
        return value

    def json(self) -> str:
        value = self.text()
        if not is_json(value):
            raise invalid(f"a json value does not parse, or nests deeper than {MAX_VALUE_DEPTH} levels")
        return value

    def choice(self, names: tuple[T, ...], field: str) -> T:
        byte = self.u8()
        if not 1 <= byte <= len(names):
            raise invalid(f"unknown {field} {byte}")
        return names[byte - 1]

    def optional(self, read: Callable[[], T]) -> T | None:
        return read() if self.flag() else None

    def sequence(self, read: Callable[[], T]) -> list[T]:
        # Every item takes at least a byte, so a false count runs into the end of the data.
        return [read() for _ in range(self.u32())]

    def mapping(self, read: Callable[[], T]) -> dict[str, T]:
        found: dict[str, T] = {}
        previous = None
        for _ in range(self.u32()):
            key = self.text()
            if previous is not None and utf16_order(key) <= utf16_order(previous):
                raise invalid("map keys are repeated or out of order")
            found[key], previous = read(), key
        return found

    def scope_lists(self) -> dict[str, list[str]]:
        return self.mapping(lambda: self.sequence(self.text))


u16 = U16.pack
u32 = U32.pack
i32 = I32.pack
f64 = F64.pack


def u8(value: int) -> bytes:
    return bytes((value,))


def i64(value: int) -> bytes:
    if not -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER:
        raise ValueError("integer outside ±(2^53-1)")
    return I64.pack(value)


def flag(value: bool) -> bytes:
    return b"\x01" if value else b"\x00"


def blob(value: Buffer) -> bytes:
    return u32(len(value)) + value


def text(value: str) -> bytes:
    data = value.encode()
    return u32(len(data)) + data


def choice(names: tuple[T, ...], value: T) -> bytes:
    return (names.index(value) + 1).to_bytes()


def optional(write: Callable[[T], bytes], value: T | None) -> bytes:
    return b"\x00" if value is None else b"\x01" + write(value)


def sequence(items: Iterable[bytes]) -> bytes:
    parts = list(items)
    return b"".join([u32(len(parts)), *parts])


def texts(values: Sequence[str]) -> bytes:
    return b"".join([u32(len(values)), *map(text, values)])


def mapping(write: Callable[[T], bytes], value: Mapping[str, T]) -> bytes:
    keys = sorted(value, key=utf16_order) if len(value) > 1 else value
    return b"".join([u32(len(value)), *[text(key) + write(value[key]) for key in keys]])


def scope_lists(value: Mapping[str, list[str]]) -> bytes:
    return mapping(texts, value)
