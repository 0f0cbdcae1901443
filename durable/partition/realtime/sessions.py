"""The partition's open sockets. After hibernation they are rebuilt from their attachments, with no D1 call."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from durable.app import App, hooks_of
from durable.events import emit, log_error
from durable.partition.base.host import WATCH_PREFIX, Host, Socket
from durable.partition.base.ledger import Ledger
from durable.partition.base.shares import actor_share
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import LastingMemory
from durable.partition.memory.tally import Tally
from durable.partition.realtime.audiences import Audience, Audiences
from durable.partition.realtime.dependents import Dependents
from durable.partition.realtime.presence import Presences
from durable.partition.realtime.sender import RESTART, TRY_AGAIN, Sender
from durable.partition.realtime.session import AttachmentOverflow, Grant, Session, SocketState
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.errors import SyncError

REPLACEABLE_MS = 60_000
"""A client at its limit of sockets may replace one that has been silent this long, which is most likely dead."""


class Sessions:
    """Admits, registers and closes sockets, within the partition's limits."""

    def __init__(
        self, app: App, host: Host, account: Account, ledger: Ledger, on_departure: Callable[[SocketState], object]
    ) -> None:
        self.by_id: dict[str, Session] = {}
        self.audiences = Audiences(app.schema, hooks_of(app).permits)
        self.dependents = Dependents()
        self.sender = Sender(host, account, ledger, self.close)
        self.presences = Presences(self.audiences, self.sender, app.limits)
        self._on_departure = on_departure
        self._limits = app.limits
        self._overflow = AttachmentOverflow(host)
        self._weights: dict[Session, int] = {}
        self._actors: Tally[str] = Tally()
        """The weight of each one's sockets, and of the audiences that they have made."""
        self._founders: dict[Audience, str] = {}
        self._memory = LastingMemory(account, "sockets")
        self._leaving: deque[Session] = deque()
        for session_id, socket in host.sockets():
            if not session_id.startswith(WATCH_PREFIX):
                self._restore(session_id, socket)
        self._overflow.keep_only(self.by_id.__contains__)

    def room(self, actor: str) -> int:
        """What the actor's sockets may still take in memory."""
        held = self._actors.total
        room = min(self._limits.socket_bytes - held, self._memory.room)
        return min(room, actor_share(held + room) - self._actors.of(actor))

    def check_room(self, actor: str, client_id: str) -> None:
        of_actor = [session for session in self.by_id.values() if session.state.actor == actor]
        own = [session for session in of_actor if session.state.client_id == client_id]
        if len(own) >= self._limits.sockets_per_client:
            quietest = min(own, key=lambda session: session.state.heard_at)
            if self.sender.now - quietest.state.heard_at < REPLACEABLE_MS:
                raise SyncError("sync.websocket_connection_limit", "this client has too many sockets open")
            self.close(quietest, TRY_AGAIN, "sync.websocket_connection_limit")
        most = self._limits.sockets
        if len(self.by_id) >= most or len(of_actor) >= actor_share(most) or self.room(actor) <= 0:
            raise SyncError("sync.websocket_connection_limit", "the partition has too many sockets open")

    def check_grant(self, grant: Grant) -> None:
        """A client that is refused goes on over HTTP. One that is accepted and closed would lose each round to that."""
        if not self._fits(grant.identity.actor, self.audiences.for_grant(grant)):
            raise SyncError("sync.websocket_connection_limit", "the partition has no room for these subscriptions")

    def _fits(self, actor: str, audience: Audience | None, freed: int = 0) -> bool:
        return audience is None or bool(audience.sessions) or audience.weight <= self.room(actor) + freed

    def add(self, session_id: str, socket: Socket, state: SocketState) -> Session:
        session = self.by_id[session_id] = Session(session_id, socket, state, self._overflow)
        emit("socket", state="open", route="realtime", actor=state.actor, client=state.client_id)
        return session

    def register(self, session: Session, grant: Grant) -> bool:
        """Gives the socket its view of the partition. Returns whether that changed."""
        if session.has_grant(grant):
            self.sender.touch(session)
            return False
        old, audience = session.audience, self.audiences.for_grant(grant)
        freed = old.weight if old and len(old.sessions) == 1 else 0
        if not self._fits(session.state.actor, audience, freed):
            self.close(session, TRY_AGAIN, "sync.websocket_connection_limit")
            return True
        session.keep_grant(grant)
        self._move(session, audience)
        self.dependents.set(session, grant.dependencies)
        self.sender.touch(session)
        self.presences.regrant(session, old)
        self.weigh(session)
        return audience is not old

    def weigh(self, session: Session) -> None:
        change = -self._weights.pop(session, 0)
        if session.open:
            self._weights[session] = weight = session.weight
            change += weight
        self._count(session.state.actor, change)

    def _move(self, session: Session, audience: Audience | None) -> None:
        old = session.audience
        self.audiences.move(session, audience)
        if old is not None and not old.sessions:
            self._count(self._founders.pop(old), -old.weight)
        if audience is not None and audience not in self._founders:
            self._founders[audience] = session.state.actor
            self._count(session.state.actor, audience.weight)

    def _count(self, actor: str, change: int) -> None:
        self._actors.add(actor, change)
        self._memory.set(self._actors.total)

    def close(self, session: Session, code: int, reason: str) -> None:
        """Nothing more is sent to it. The others hear that it left at `settle`, outside any loop over them."""
        if session.open:
            session.open = False
            self._leaving.append(session)
            who = {"route": "realtime", "actor": session.state.actor, "client": session.state.client_id}
            emit("socket", state="closed", **who, code=code, reason=reason)
            with suppress(Exception):
                session.socket.close(code, reason)

    def settle(self) -> None:
        """Ends each burst of work."""
        self.sender.flush()
        while self._leaving:
            session = self._leaving.popleft()
            del self.by_id[session.id]
            old = session.audience
            self._move(session, None)
            self.dependents.set(session, [])
            self.presences.regrant(session, old)
            self.sender.heard(session, MAX_SAFE_INTEGER)
            self.weigh(session)
            self._on_departure(session.state)
            session.discard()
            self.sender.flush()

    def _restore(self, session_id: str, socket: Socket) -> None:
        try:
            session = Session.restore(session_id, socket, self._overflow)
            grant = session.grant
            audience = self.audiences.for_grant(grant)
        except Exception as error:
            log_error("socket.unreadable", error)
            with suppress(Exception):
                socket.close(RESTART, "")
            return
        self.by_id[session_id] = session
        self._move(session, audience)
        self.dependents.set(session, grant.dependencies)
        self.presences.restore(session)
        self.sender.unheard_bytes += session.state.unheard_bytes
        self.sender.unacked_bytes += sum(size for _, size in session.state.unacked)
        self.weigh(session)
        # A socket that is closing is still listed. A deploy may have retired its schema version, or changed permits.
        if not socket.is_open() or (audience is None and any(grant.effective)):
            self.close(session, RESTART, "")
