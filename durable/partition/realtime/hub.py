"""The realtime channel's events: sockets come, speak and go, commits land, and timers ring."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from durable.app import App
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.access.resolver import Authority
from durable.partition.base.alarm import Alarm
from durable.partition.base.client_records import Clients
from durable.partition.base.host import Host, Socket
from durable.partition.base.ledger import Ledger
from durable.partition.base.memory import Isolate
from durable.partition.base.pinned_reader import Reader
from durable.partition.base.requests import check_client_id
from durable.partition.commit.group import Group
from durable.partition.realtime.deltas import Deltas
from durable.partition.realtime.reauthorize import Grants, grant_for
from durable.partition.realtime.sender import MALFORMED, POLICY, RESTART, TOO_BIG, TRY_AGAIN
from durable.partition.realtime.session import Mark, Session
from durable.partition.realtime.sessions import Roster
from durable.partition.realtime.socket_rounds import Exchanges
from durable.partition.sync_round import Rounds
from durable.protocol.control import TAG_ROUND, Ack, Heartbeat, Hello, Publish, decode_control, encode_control
from durable.protocol.errors import SyncError

MAX_CONTROL_LENGTH = 1024 * 1024
SAVE_ACKS_MS = 60_000
"""An open socket's cursor is written to D1 at most this often. In between, its attachment has it."""


class Hub:
    def __init__(
        self,
        app: App,
        host: Host,
        isolate: Isolate,
        ledger: Ledger,
        *,
        authority: Authority,
        clients: Clients,
        rounds: Rounds,
        alarm: Alarm,
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._authority = authority
        self._clients = clients
        self._alarm = alarm
        self._roster = roster = Roster(app, host, ledger, partial(self._note_cursor, save=True))
        self._outlet = roster.outlet
        self._deltas = Deltas(app, host, ledger, roster)
        self._grants = Grants(app, host, ledger, authority, roster, self._deltas)
        self._exchanges = Exchanges(app, host, isolate, rounds, roster, self._deltas, self._grants)

    @property
    def has_sockets(self) -> bool:
        return bool(self._roster.sessions)

    async def connect(self, identity: Identity, client_id: str, origin: str, accept: Callable[[str], Socket]) -> None:
        check_client_id(client_id)
        ledger, roster = self._ledger, self._roster
        with self._burst():
            roster.check_room(client_id)
        reader = Reader(ledger, await ledger.known())
        record, registration = await self._clients.load(reader, client_id, identity.actor)
        access = await self._authority.resolve(identity, client_id)
        if reader.head.epoch != ledger.epoch:
            raise Unavailable("the log's epoch changed during the handshake")
        with self._burst():
            roster.check_room(client_id)
            now, latest, session_id = self._outlet.now, ledger.announced, self._host.token()
            caught_up = registration is not None and record.cursor is not None and record.cursor >= latest
            if registration is not None and not self._app.schema.serves(registration.schema_version):
                registration, caught_up = None, False
            mark = Mark(client_id, identity.actor, ledger.epoch, identity.expires_at_ms, now, caught_up, record.cursor)
            session = roster.add(session_id, accept(session_id), mark)
            cursor = -1 if record.cursor is None else record.cursor
            self._outlet.tell(
                session, Hello(1, session_id, identity.actor, client_id, cursor, latest, not caught_up, now)
            )
            with self._guarding(session):
                self._grants.apply(session, grant_for(identity, origin, registration, access), access)
            self._schedule(session)

    def receive(self, session_id: str, message: str | bytes | None) -> None:
        """None stands for a message too large to be taken in."""
        session = self._roster.sessions.get(session_id)
        with self._burst():
            if session is None or not self._outlet.is_current(session):
                return
            with self._guarding(session):
                if message is None or (isinstance(message, str) and len(message) > MAX_CONTROL_LENGTH):
                    self._roster.close(session, TOO_BIG, "sync.invalid_request")
                elif isinstance(message, str):
                    self._control(session, message)
                elif message[:1] == TAG_ROUND:
                    self._exchanges.receive(session, memoryview(message)[1:])
                else:
                    self._roster.close(session, POLICY, "unknown channel tag")
                self._roster.presences.catch_up(session)

    def closed(self, session_id: str) -> None:
        with self._burst():
            if session := self._roster.sessions.get(session_id):
                self._roster.close(session, 1000, "")
                self._exchanges.abandon(session)

    def written(self, group: Group) -> None:
        if not self.has_sockets or not group.entries:
            return
        with self._burst():
            try:
                affected = self._roster.dependents.affected(group.operations) | self._of_actors(group.changed_actors)
                self._grants.recheck(affected, group.base.seq)
                self._deltas.announce([entry for _, entry in group.entries])
            except Exception:
                self.close_all(None, TRY_AGAIN, "")  # Nobody may be left believing that nothing happened.
                raise

    def access_changed(self, actor: str) -> None:
        with self._burst():
            self._grants.recheck(self._of_actors({actor}), self._ledger.announced)

    def moved(self) -> None:
        """The head has moved by commits that this instance did not announce, or into a new epoch."""
        with self._burst():
            for session in self._roster.sessions.values():
                if session.mark.epoch != self._ledger.epoch:
                    self._outlet.wake(session, "reset-required")
                    self._roster.close(session, RESTART, "the log was reset")
                else:
                    self._outlet.wake(session)
                    if session.dependencies:
                        self._grants.recheck([session], self._ledger.announced)

    def close_all(self, actor: str | None, code: int, reason: str) -> None:
        with self._burst():
            for session in self._roster.sessions.values():
                if actor in (None, session.mark.actor):
                    self._roster.close(session, code, reason)

    def cursors(self) -> dict[str, int | None]:
        """Of the connected clients. One that has been sent all that concerns it counts as being at the head."""
        marks = (session.mark for session in self._roster.sessions.values() if session.open)
        return {
            mark.client_id: self._ledger.announced if mark.live and not mark.unacked else mark.acked for mark in marks
        }

    def expire(self) -> None:
        with self._burst():
            still_open = [
                session.mark for session in self._roster.sessions.values() if self._outlet.is_current(session)
            ]
            if times := [mark.expires_at for mark in still_open if mark.expires_at is not None]:
                self._alarm.within("expiry", min(times) - self._outlet.now)

    def beat(self) -> None:
        with self._burst():
            if self._app.heartbeat_ms and self.has_sockets:
                heartbeat = encode_control(Heartbeat(self._outlet.now))
                for session in self._roster.sessions.values():
                    self._outlet.tell(session, heartbeat)
                self._alarm.within("heartbeat", self._app.heartbeat_ms)

    def _schedule(self, session: Session) -> None:
        if session.mark.expires_at is not None:
            self._alarm.within("expiry", session.mark.expires_at - self._outlet.now)
        if self._app.heartbeat_ms:
            self._alarm.within("heartbeat", self._app.heartbeat_ms)

    def _control(self, session: Session, text: str) -> None:
        try:
            message = decode_control(text)
        except SyncError as error:
            return self._roster.close(session, MALFORMED, error.code)
        mark = session.mark
        self._outlet.heard(session)
        if isinstance(message, Ack):
            self._deltas.acknowledge(session, message.cursor)
            due = self._outlet.now - mark.saved_at >= SAVE_ACKS_MS
            if self._note_cursor(mark, save=due) and due:
                mark.saved_at = self._outlet.now
        elif isinstance(message, Publish) and session.backlog is not None:
            self._roster.presences.hold_back(session, partial(self._publish, session, message))
        elif isinstance(message, Publish):
            self._publish(session, message)
        return None

    def _note_cursor(self, mark: Mark, *, save: bool) -> bool:
        return self._clients.acknowledge(mark.epoch, mark.client_id, mark.actor, mark.acked, save=save)

    def _publish(self, session: Session, message: Publish) -> None:
        if session.open:
            self._roster.presences.publish(session, message, self._roster.room)
            self._roster.weigh(session)
            self._outlet.relieve(self._roster.sessions.values())

    def _of_actors(self, actors: set[str]) -> dict[Session, None]:
        sessions = self._roster.sessions.values() if actors else ()
        return {session: None for session in sessions if session.mark.actor in actors}

    @contextmanager
    def _guarding(self, session: Session) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._roster.close(session, TRY_AGAIN, "")
            raise

    @contextmanager
    def _burst(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._roster.settle()
