"""The realtime channel's events: sockets come, speak and go, commits land, and timers ring."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from durable.app import App, hooks_of
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.access.resolver import ScopeResolver
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.bodies import REQUEST_BYTES
from durable.partition.base.client_positions import Positions
from durable.partition.base.client_records import Clients
from durable.partition.base.device_views import DeviceViews
from durable.partition.base.host import Host, LargeMessage, Message, Socket
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.requests import check_client_id
from durable.partition.commit.write import CommittedGroup
from durable.partition.memory.account import Account, Busy
from durable.partition.memory.reservation import BodyMemory
from durable.partition.realtime.deltas import Deltas
from durable.partition.realtime.reauthorize import Reauthorizer, grant_for
from durable.partition.realtime.sender import MALFORMED, POLICY, RESTART, TOO_BIG, TRY_AGAIN
from durable.partition.realtime.session import Session, SocketState
from durable.partition.realtime.sessions import Sessions
from durable.partition.realtime.socket_rounds import SocketRounds
from durable.partition.rounds.rounds import Rounds
from durable.partition.usage.client_ids import ClientCap
from durable.protocol.control import TAG_ROUND, Ack, Heartbeat, Hello, Publish, decode_control, encode_control
from durable.protocol.errors import SyncError
from durable.storage.positions import Position

MAX_CONTROL_LENGTH = 1024 * 1024
SAVE_ACKS_MS = 60_000
"""An open socket's cursor is written to D1 at most this often. In between, its attachment has it."""


class Hub:
    """Hands each event of the channel to the part that deals with it."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        ledger: Ledger,
        *,
        resolver: ScopeResolver,
        clients: Clients,
        client_cap: ClientCap,
        positions: Positions,
        rounds: Rounds,
        alarm: Alarm,
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._resolver = resolver
        self._clients = clients
        self._client_cap = client_cap
        self._positions = positions
        self._alarm = alarm
        self._sessions = sessions = Sessions(app, host, account, ledger, self._depart)
        self._sender = sessions.sender
        self._deltas = Deltas(app, host, ledger, sessions)
        self._reauthorizer = Reauthorizer(app, host, ledger, resolver, sessions, self._deltas)
        self._rounds = SocketRounds(app, host, account, rounds, sessions, self._deltas, self._reauthorizer)

    @property
    def has_sockets(self) -> bool:
        return bool(self._sessions.by_id)

    async def connect(
        self, identity: Identity, client_id: str, origin: str, accept: Callable[[str], Socket], held: BodyMemory
    ) -> None:
        check_client_id(client_id)
        ledger, sessions = self._ledger, self._sessions
        with self._burst():
            sessions.check_room(identity.actor, client_id)
        reader = PinnedReader(ledger, await ledger.known())
        await self._client_cap.admit(reader, client_id, identity.actor)
        record, registration = await self._clients.load(reader, client_id, identity.actor)
        if registration is not None and not held.take(REQUEST_BYTES + registration.memory_bytes):
            raise Busy
        access = await self._resolver.resolve(identity, client_id)
        if reader.head.epoch != ledger.epoch:
            raise Unavailable("the log's epoch changed during the handshake")
        with self._burst():
            sessions.check_room(identity.actor, client_id)
            now, latest, session_id = self._sender.now, ledger.announced, self._host.token()
            # A commit that is yet to be announced may have changed the scopes that were just resolved.
            caught_up = registration is not None and record.cursor is not None and record.cursor >= ledger.seen
            if registration is not None and not self._app.schema.serves(registration.schema_version):
                registration, caught_up = None, False
            grant = grant_for(self._app, identity, origin, registration, access)
            sessions.check_grant(grant)
            has_old_view = registration is not None and not (record.views and record.views.agree_with(grant.views))
            caught_up &= not has_old_view and None not in grant.effective
            state = SocketState(
                client_id, identity.actor, ledger.epoch, identity.expires_at_ms, now, caught_up, record.cursor
            )
            state.has_old_view = has_old_view
            session = sessions.add(session_id, accept(session_id), state)
            cursor = -1 if record.cursor is None else record.cursor
            self._sender.tell(
                session, Hello(1, session_id, identity.actor, client_id, cursor, latest, not caught_up, now)
            )
            try:
                self._reauthorizer.apply(session, grant, access)
            except Exception:
                sessions.close(session, TRY_AGAIN, "")
                raise
            self._schedule(session)

    def receive(self, session_id: str, message: Message) -> None:
        session = self._sessions.by_id.get(session_id)
        try:
            if session is not None and self._sender.is_current(session):
                self._receive(session, message)
        except Exception:
            if session is not None:
                self._sessions.close(session, TRY_AGAIN, "")
            raise
        finally:
            self._sessions.settle()

    def _receive(self, session: Session, message: Message) -> None:
        self._rounds.release_reply(session)
        if not isinstance(message, str):
            self._note_position(session.state)
        if isinstance(message, bytes) and message[:1] == TAG_ROUND:
            self._rounds.receive(session, memoryview(message)[1:])
        elif isinstance(message, LargeMessage) and message.tag == TAG_ROUND:
            self._rounds.receive(session, message)
        elif not isinstance(message, str):
            self._sessions.close(session, POLICY, "unknown channel tag")
        elif len(message) > MAX_CONTROL_LENGTH:
            self._sessions.close(session, TOO_BIG, "sync.invalid_request")
        else:
            self._control(session, message)
        self._sessions.presences.catch_up(session)

    def closed(self, session_id: str) -> None:
        with self._burst():
            if session := self._sessions.by_id.get(session_id):
                self._sessions.close(session, 1000, "")
                self._rounds.abandon(session)
                self._rounds.release_reply(session)

    def written(self, group: CommittedGroup) -> None:
        if not self.has_sockets or not group.entries:
            return
        with self._burst():
            try:
                affected = self._sessions.dependents.affected(group.writes) | self._of_actors(group.changed_actors)
                self._reauthorizer.recheck(affected, group.previous_seq)
                self._deltas.announce(group.entries)
            except Exception:
                self.close_all(None, TRY_AGAIN, "")  # Nobody may be left believing that nothing happened.
                raise

    def access_changed(self, actor: str) -> None:
        with self._burst():
            self._reauthorizer.recheck(self._of_actors({actor}), self._ledger.announced)

    def views_changed(self, client_id: str, views: DeviceViews) -> None:
        """By a round over another connection, which may have had other credentials."""
        with self._burst():
            for session in self._sessions.by_id.values():
                if session.state.client_id != client_id or session.in_round or not session.open:
                    continue
                own = session.grant.views
                if views.has_changed or any(views.by_key[key].digest != own[key] for key in own.keys() & views.by_key):
                    session.state.has_old_view = True
                    self._sender.wake(session)

    def moved(self) -> None:
        """The head has moved by commits that this instance did not announce, or into a new epoch."""
        with self._burst():
            for session in self._sessions.by_id.values():
                if session.state.epoch != self._ledger.epoch:
                    self._sender.wake(session, "reset-required")
                    self._sessions.close(session, RESTART, "the log was reset")
                else:
                    self._sender.wake(session)
                    if session.dependencies:
                        self._reauthorizer.recheck([session], self._ledger.announced)

    def wake_all(self) -> None:
        with self._burst():
            for session in self._sessions.by_id.values():
                self._sender.wake(session)

    def close_all(self, actor: str | None, code: int, reason: str) -> None:
        with self._burst():
            for session in self._sessions.by_id.values():
                if actor in (None, session.state.actor):
                    self._sessions.close(session, code, reason)

    def cursors(self) -> dict[str, int | None]:
        """Of the connected clients. One that has been sent all that concerns it counts as being at the head."""
        states = (session.state for session in self._sessions.by_id.values() if session.open)
        return {
            state.client_id: self._ledger.announced if state.live and not state.unacked else state.acked
            for state in states
        }

    def expire(self) -> None:
        with self._burst():
            still_open = [
                session.state for session in self._sessions.by_id.values() if self._sender.is_current(session)
            ]
            if times := [state.expires_at for state in still_open if state.expires_at is not None]:
                self._alarm.within(Job.EXPIRY, min(times) - self._sender.now)

    def beat(self) -> None:
        with self._burst():
            if self._app.heartbeat_ms and self.has_sockets:
                heartbeat = encode_control(Heartbeat(self._sender.now))
                for session in self._sessions.by_id.values():
                    self._sender.tell(session, heartbeat)
                self._alarm.within(Job.HEARTBEAT, self._app.heartbeat_ms)

    def _schedule(self, session: Session) -> None:
        if session.state.expires_at is not None:
            self._alarm.within(Job.EXPIRY, session.state.expires_at - self._sender.now)
        if self._app.heartbeat_ms:
            self._alarm.within(Job.HEARTBEAT, self._app.heartbeat_ms)

    def _control(self, session: Session, text: str) -> None:
        try:
            message = decode_control(text)
        except SyncError as error:
            return self._sessions.close(session, MALFORMED, error.code)
        state = session.state
        self._sender.heard(session)
        if isinstance(message, Ack):
            if state.has_old_view and (views := self._clients.known_views(state.epoch, state.client_id)):
                state.has_old_view = not views.agree_with(session.grant.views)  # It may have pulled over HTTP.
            if hooks_of(self._app).merges and not state.has_pushed and message.cursor in dict(state.unacked):
                state.applied = message.cursor
            self._deltas.acknowledge(session, message.cursor)
            due = self._sender.now - state.saved_at >= SAVE_ACKS_MS
            if self._note_cursor(state, save=due) and due:
                state.saved_at = self._sender.now
        elif isinstance(message, Publish) and session.backlog is not None:
            self._sessions.presences.hold_back(session, partial(self._publish, session, message))
        elif isinstance(message, Publish):
            self._publish(session, message)
        return None

    def _depart(self, state: SocketState) -> None:
        self._note_cursor(state, save=True)
        self._note_position(state)

    def _note_position(self, state: SocketState) -> None:
        if state.applied is not None:
            self._positions.note(state.epoch, state.client_id, Position(latest=state.applied, heard=state.applied))
            state.applied = None

    def _note_cursor(self, state: SocketState, *, save: bool) -> bool:
        return self._clients.acknowledge(
            state.epoch, state.client_id, state.actor, state.acked, save=save, has_pushed=state.has_pushed
        )

    def _publish(self, session: Session, message: Publish) -> None:
        if session.open:
            self._sessions.presences.publish(session, message, self._sessions.room(session.state.actor))
            self._sessions.weigh(session)
            self._sender.relieve(self._sessions.by_id.values())

    def _of_actors(self, actors: Collection[str]) -> dict[Session, None]:
        sessions = self._sessions.by_id.values() if actors else ()
        return {session: None for session in sessions if session.state.actor in actors}

    @contextmanager
    def _burst(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._sessions.settle()
