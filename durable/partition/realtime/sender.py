"""Sending to sockets, with a bound on what may pile up unread.

The runtime does not say how much a socket has buffered. So the only evidence that a client reads is that
it answers: with an ack for a delta, and with a round for a wake-up.
"""

from collections.abc import Callable, Collection

from durable.limits import MIB
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import LastingMemory
from durable.partition.realtime.session import Session
from durable.protocol.control import Control, Wake, WakeReason, encode_control

UNACKED_DELTAS = 128
UNHEARD_BYTES = 1 * MIB
"""Past this a socket gets no more deltas or presence documents, and is woken to see whether it is there."""
SILENT_BYTES = 3 * MIB
"""Past this it is closed."""
SILENT_MS = 30_000
FREE_WAKES = 16
WAKE_INTERVAL_MS = 1000
"""After so many wake-ups that it has not answered, a socket gets at most one in each such interval."""

POLICY, TOO_BIG, TRY_AGAIN, MALFORMED, RESTART = 1008, 1009, 1013, 1007, 1012


class Sender:
    """Sends messages, and counts what each socket has not yet read."""

    def __init__(
        self, host: Host, account: Account, ledger: Ledger, close: Callable[[Session, int, str], None]
    ) -> None:
        self.unheard_bytes = 0
        self.unacked_bytes = 0
        self.close = close
        self._unread = LastingMemory(account, "unread")
        self._most: int | None = None
        self._relieved_at = 0
        self._host = host
        self._ledger = ledger
        self._unsaved: dict[Session, None] = {}
        self._now: int | None = None

    @property
    def now(self) -> int:
        """The clock is read once for each burst, which ends with `flush`."""
        if self._now is None:
            self._now = self._host.now()
        return self._now

    @property
    def _most_unread(self) -> int:
        """The partition's share of what the isolate's sockets may have unread. It too holds for a burst."""
        if self._most is None:
            self._most = self._unread.size + self._unread.room
        return self._most

    def touch(self, session: Session) -> None:
        self._unsaved[session] = None

    def flush(self) -> None:
        """Saves attachments. It comes after the sending, so that the last recipient does not wait for it.

        The object cannot hibernate during a round, so that socket's is saved when the round ends.
        """
        while self._unsaved:
            session, _ = self._unsaved.popitem()
            try:
                if session.open and not session.in_round:
                    session.save()
            except Exception:
                self.close(session, TRY_AGAIN, "")
        self._now = self._most = None
        self._unread.set(self.unacked_bytes)

    def is_current(self, session: Session) -> bool:
        """Closes the socket if its credentials have expired."""
        if session.open and session.state.expires_at is not None and self.now >= session.state.expires_at:
            self.close(session, POLICY, "sync.auth_required")
        return session.open

    def heard(self, session: Session, through: int | None = None) -> None:
        """The client has spoken, so all counts as read but the deltas past its ack, `through`."""
        state = session.state
        if through is not None and state.unacked:
            self.unacked_bytes -= sum([size for cursor, size in state.unacked if cursor <= through])
            state.unacked = [delta for delta in state.unacked if delta[0] > through]
        self.count(session, sum([size for _, size in state.unacked]) - state.unheard_bytes)
        state.heard_at, state.owing_since = self.now, self.now if state.unacked else None

    def count(self, session: Session, size: int) -> None:
        session.state.unheard_bytes += size
        self.unheard_bytes += size
        self.touch(session)

    def send(self, session: Session, message: object, size: int) -> bool:
        """`message` is text, or comes from `Host.binary`. A socket that fails is closed, and harms no other."""
        if not self.is_current(session):
            return False
        if session.state.unheard_bytes > SILENT_BYTES:
            self.close(session, POLICY, "the client does not answer")
            return False
        try:
            session.socket.send(message)
        except Exception:
            self.close(session, TRY_AGAIN, "")
            return False
        self.count(session, size)
        return True

    def tell(self, session: Session, message: Control | str) -> None:
        text = message if isinstance(message, str) else encode_control(message)
        if (
            self.send(session, text, len(text))
            and session.state.unheard_bytes > UNHEARD_BYTES
            and not session.state.wakes
        ):
            self.wake(session)

    def wake(self, session: Session, reason: WakeReason = "catchup-required") -> None:
        state = session.state
        state.live = False
        self.touch(session)
        if session.woken_in_round or (state.wakes >= FREE_WAKES and self.now - state.woken_at < WAKE_INTERVAL_MS):
            self.is_current(session)
            return
        state.wakes, state.woken_at, session.woken_in_round = state.wakes + 1, self.now, session.in_round
        state.owing_since = state.owing_since or self.now
        self.tell(session, Wake(self._ledger.announced, True, reason, self.now))

    def deliver(self, session: Session, delta: object, size: int, cursor: int) -> None:
        state = session.state
        is_behind = len(state.unacked) >= UNACKED_DELTAS or (
            state.unacked and state.unheard_bytes + size > UNHEARD_BYTES
        )
        if is_behind or self.unacked_bytes + size > self._most_unread:
            self.wake(session)
        elif self.send(session, delta, size):
            state.unacked.append((cursor, size))
            state.told, state.live, state.owing_since = cursor, True, state.owing_since or self.now
            self.unacked_bytes += size

    def relieve(self, sessions: Collection[Session]) -> None:
        """When much may be unread in all, asks the sockets with most of it to answer, and closes those that do not."""
        if (
            self.unheard_bytes <= max(self._most_unread // 2, UNHEARD_BYTES)
            or self.now - self._relieved_at < WAKE_INTERVAL_MS
        ):
            return
        self._relieved_at, heavy = self.now, self.unheard_bytes // (2 * len(sessions))
        for session in (session for session in sessions if session.state.unheard_bytes >= heavy):
            if session.state.owing_since is None:
                self.wake(session)
            elif self.now - session.state.owing_since > SILENT_MS:
                self.close(session, POLICY, "the client does not answer")
