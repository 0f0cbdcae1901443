"""What a partition needs from the object that it runs in."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import NamedTuple, Protocol

from durable.auth.signed_urls import Signer
from durable.storage.bucket import Bucket
from durable.storage.database import Database

WATCH_PREFIX = "watch:"
"""Starts the id of a socket that carries watches, not the sync protocol."""


class Databases(NamedTuple):
    """The D1 bindings that may hold a partition."""

    bound: Mapping[str, Database]
    """By the name of the binding."""
    open: Sequence[str]
    """Those that take new partitions."""


YjsMerger = Callable[[int, bytes | None, bytes], Awaitable[bytes]]
"""Takes the most memory that it may use, the stored value and the pushed one."""


class MergeTooLarge(ValueError):
    """It would have used more."""


class Bindings(NamedTuple):
    """The services outside the object that a partition uses."""

    database: Database | Databases
    bucket: Bucket
    signer: Signer | None = None
    yjs: YjsMerger | None = None
    env: object = None
    """For reaction handlers."""


class LargeMessage(NamedTuple):
    """A socket's binary message that is still outside Python's heap."""

    tag: bytes
    size: int
    read: Callable[[], bytearray]
    """`size` and this leave out the first byte, which is `tag`."""


Message = str | bytes | LargeMessage


class Socket(Protocol):
    """A WebSocket that stays open while the object hibernates."""

    def send(self, message: object) -> None:
        """Send text, or what `Host.binary` returned."""

    def close(self, code: int, reason: str) -> None: ...

    def is_open(self) -> bool: ...

    def load(self) -> bytes:
        """Read the socket's attachment."""

    def store(self, value: bytes) -> None:
        """Write the socket's attachment, of at most 16 KiB."""


class Host(Protocol):
    """The object's clock, timers, storage and sockets."""

    name: str | None
    """The name that the object was addressed by, which must be the partition's."""

    def now(self) -> int:
        """Milliseconds since the Unix epoch."""

    def token(self) -> str:
        """An unpredictable string."""

    def call_later(self, ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        """Start a timer, and return what cancels it. A running timer keeps the object from hibernating."""

    def spawn(self, work: Coroutine[object, object, None]) -> None:
        """Run work that must go on when the request that began it goes away."""

    def set_alarm(self, at_ms: int) -> None:
        """Have `Partition.alarm` called at that time, in place of any earlier setting."""

    def load(self, key: str) -> bytes | None:
        """Read from the object's own storage."""

    def store(self, key: str, value: bytes | None) -> None:
        """Write to the object's own storage, or delete. No later output leaves the object before this is durable."""

    async def erase(self) -> None:
        """Delete the object's storage and alarm. The next event gets a new partition."""

    def sockets(self) -> list[tuple[str, Socket]]:
        """Every accepted socket with its id, closing ones too."""

    def binary(self, data: bytes) -> object:
        """A binary message, made once for any number of sockets."""

    def is_platform_failure(self, error: BaseException) -> bool: ...
