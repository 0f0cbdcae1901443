"""One socket's state, and how it outlives hibernation."""

import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from durable.identity import Identity
from durable.partition.base.host import Host, Socket
from durable.partition.base.requests import Registration
from durable.protocol.scopes import ScopeLists

if TYPE_CHECKING:
    from durable.partition.realtime.audiences import Audience

PART_BYTES = 5500
"""An attachment holds 16 KiB: the state, and two parts of this size. A longer part goes into the object's storage."""
_SPILLED = "spilled"
_PARTS = ("grant", "presence")

Dependency = tuple[str, tuple[str, ...], bytes]
"""A table, some of its columns, and the digest of their values in rows that a scope resolver looked for."""


class Grant(msgspec.Struct, frozen=True):
    """Who a socket is, and what it was found to be allowed."""

    identity: Identity
    origin: str
    registration: Registration | None = None
    effective: list[ScopeLists | None] = []
    """For each subscription. None where it is revoked."""
    dependencies: list[Dependency] = []
    views: dict[str, str] = {}
    """The digest that each subscription's view must have on record, for those that have one."""
    scopes: dict[str, Any] = {}
    """With their roles. Only an app with permits needs them."""
    permits: str = ""
    """Their digest, since a deploy may change them."""


class SocketState(msgspec.Struct, array_like=True):
    """The socket's attachment. A release that cannot read one closes the socket, and the client reconnects."""

    client_id: str
    actor: str
    epoch: str
    expires_at: int | None
    heard_at: int
    live: bool = False
    """Whether every commit for the socket has been sent, so that the next may go as a delta."""
    told: int | None = None
    """The last cursor that the client was given. Only an ack that reaches it can make the socket live."""
    acked: int | None = None
    saved_at: int = 0
    unacked: list[tuple[int, int]] = []
    """The cursor and size of each delta in flight."""
    unheard_bytes: int = 0
    """Sent since the client last said anything."""
    wakes: int = 0
    woken_at: int = 0
    owing_since: int | None = None
    """When it was sent the first delta or wake-up that it has not answered."""
    missed_presence: bool = False
    grant: bytes | None = b""
    presence: bytes | None = b""
    """None where the part is in the object's storage."""
    must_pull: bool = False
    """Whether its last round left its subscriptions where no delta may follow. Then acks count for nothing."""
    has_old_view: bool = False
    """Whether its client's rows may be from before its access changed. Then only a pull can lead on."""
    applied: int | None = None
    """The last delta that its client has acknowledged, if the app merges. Its later edits start from there."""
    has_pushed: bool = False
    """Whether its last round had commits. Then the client may have more, which it lays over the deltas."""


_encode = msgspec.msgpack.encode
_decode_state = msgspec.msgpack.Decoder(SocketState).decode


class AttachmentOverflow:
    """The parts that are too long for their attachment. They go when their socket does."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._keys: set[str] = msgspec.msgpack.decode(host.load(_SPILLED) or b"\x90", type=set[str])

    def get(self, key: str) -> bytes:
        return self._host.load(key) or b""

    def put(self, key: str, value: bytes | None) -> None:
        if value is not None or key in self._keys:
            self._host.store(key, value)
        if (value is not None) != (key in self._keys):
            self._keys ^= {key}
            self._host.store(_SPILLED, _encode(sorted(self._keys)) if self._keys else None)

    def keep_only(self, is_open: Callable[[str], bool]) -> None:
        """An object that is reset loses its sockets without hearing of it."""
        for key in sorted(self._keys):
            if not is_open(key.partition(":")[2]):
                self.put(key, None)


class Session:
    """One open socket, with what its attachment holds."""

    def __init__(self, session_id: str, socket: Socket, state: SocketState, overflow: AttachmentOverflow) -> None:
        self.id = session_id
        self.socket = socket
        self.state = state
        self.open = True
        self.audience: Audience | None = None
        self.dependencies: list[Dependency] = []
        self.documents: dict[str, bytes] = {}
        """Its presence, by scope key."""
        self.in_round = False
        self.woken_in_round = False
        self.backlog: list[Callable[[], None]] | None = None
        """Not None while its access is resolved again. Then nothing flows, and presence waits here."""
        self.recheck = False
        self._overflow = overflow

    @classmethod
    def restore(cls, session_id: str, socket: Socket, overflow: AttachmentOverflow) -> "Session":
        session = cls(session_id, socket, _decode_state(socket.load()), overflow)
        session.documents = msgspec.msgpack.decode(session._part("presence") or b"\x80", type=dict[str, bytes])
        return session

    @property
    def grant(self) -> Grant:
        return msgspec.msgpack.decode(self._part("grant"), type=Grant)

    @property
    def weight(self) -> int:
        """About what it takes in memory."""
        return (
            3000
            + len(self.state.grant or b"")
            + 300 * len(self.dependencies)
            + 2 * sum(map(len, self.documents.values()))
        )

    def has_grant(self, grant: Grant) -> bool:
        return _encode(grant) == self._part("grant")

    def keep_grant(self, grant: Grant) -> None:
        self._keep("grant", _encode(grant))

    def keep_presence(self) -> None:
        self._keep("presence", _encode(self.documents))

    def save(self) -> None:
        self.socket.store(_encode(self.state))

    def discard(self) -> None:
        for name in _PARTS:
            self._overflow.put(f"{name}:{self.id}", None)

    def _keep(self, name: str, data: bytes) -> None:
        data = b"z" + zlib.compress(data, 1) if len(data) > PART_BYTES else b"-" + data
        fits = len(data) <= PART_BYTES + 1
        self._overflow.put(f"{name}:{self.id}", None if fits else data)
        setattr(self.state, name, data if fits else None)

    def _part(self, name: str) -> bytes:
        data: bytes | None = getattr(self.state, name)
        if data is None:
            data = self._overflow.get(f"{name}:{self.id}")
        return zlib.decompress(data[1:]) if data[:1] == b"z" else data[1:]
