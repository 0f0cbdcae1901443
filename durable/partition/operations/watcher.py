"""One socket for watches. Its attachment holds all that must outlive hibernation."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec

from durable.identity import Identity
from durable.partition.access.resolver import Access
from durable.partition.base.host import Socket
from durable.protocol.operations import Watch, bad_request
from durable.protocol.scopes import ScopeSets, matches
from durable.storage.commits import Logged

MAX_STATE_BYTES = 16_000
MAX_UNJUDGED_GROUPS = 16
_WATCHER_BYTES, _ENTRY_BYTES, _STATE_COPIES, _SCOPE_VALUE_BYTES = 2000, 400, 8, 100

Touched = dict[str, list[Mapping[str, str]]]
"""For each table, the scopes of the rows that some commits changed."""


def touched_by(entries: Iterable[Logged]) -> Touched:
    found: dict[str, dict[tuple[str, ...], Mapping[str, str]]] = {}
    for frame in (entry.frame for entry in entries):
        for change in frame.changes:
            found.setdefault(frame.tables[change.table_index], {})[tuple(change.scopes.values())] = change.scopes
    return {table: list(scopes.values()) for table, scopes in found.items()}


def can_see(visible: Mapping[str, ScopeSets], touched: Touched) -> bool:
    return any(matches(sets, scopes) for table, sets in visible.items() for scopes in touched.get(table, ()))


class WatchEntry(msgspec.Struct, array_like=True, eq=False):
    """One watched query."""

    request: Watch
    is_new: bool = True
    """Until its client id has been checked."""
    failed: bool = False
    """Whether it is to run again from the alarm."""


class WatchState(msgspec.Struct, array_like=True):
    """What a socket's attachment holds."""

    identity: Identity
    entries: dict[str, WatchEntry] = {}
    scopes_digest: bytes = b""
    """Of the rights that its snapshots were made with."""
    resolver_tables: list[str] = []
    """Those that they depend on."""

    def size(self) -> int:
        try:
            return len(msgspec.msgpack.encode(self))
        except OverflowError:
            raise bad_request("a number in the parameters or the claims has more than 64 bits") from None


class Watcher:
    """One open socket, with its watches."""

    def __init__(self, socket_id: str, socket: Socket, state: WatchState) -> None:
        self.id = socket_id
        self.socket = socket
        self.state = state
        self.access: Access | None = None
        """As last resolved."""
        self.must_resolve = False
        self.unjudged: list[Touched] = []
        """Commits that came while its scopes were not known."""
        self.dirty: dict[str, None] = {}
        self.put_off: set[str] = set()
        """The watches that wait for the alarm, since their actor is past its rate cap."""
        self.running = False
        self.sent_bytes = 0
        self.counted_bytes = 0

    @property
    def memory_bytes(self) -> int:
        values = sum(map(len, self.access.allowed.scopes.values())) if self.access else 0
        entries = _ENTRY_BYTES * len(self.state.entries) + _STATE_COPIES * self.state.size()
        return _WATCHER_BYTES + entries + _SCOPE_VALUE_BYTES * values

    def adopt(self, access: Access) -> None:
        """With other rights than before, every watch is to run again."""
        self.access, digest = access, hashlib.blake2b(access.allowed.as_json(), digest_size=16).digest()
        state, tables = self.state, sorted({lookup.table.name for lookup in access.lookups})
        if digest != state.scopes_digest:
            self.dirty |= dict.fromkeys(state.entries)
        if (digest, tables) != (state.scopes_digest, state.resolver_tables):
            state.scopes_digest, state.resolver_tables = digest, tables
            self.save()

    def save(self) -> None:
        self.socket.store(msgspec.msgpack.encode(self.state))
