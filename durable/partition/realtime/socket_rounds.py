"""Sync rounds over a socket. They go through the same handler as those over HTTP (§8.7)."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from durable.app import App
from durable.events import Span, log_error
from durable.partition.base.host import Host, LargeMessage
from durable.partition.base.replies import LARGE_REPLY_BYTES
from durable.partition.base.requests import Request, take_request
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.partition.realtime.deltas import Deltas
from durable.partition.realtime.reauthorize import Reauthorizer, grant_for
from durable.partition.realtime.request_buffer import RequestBuffer
from durable.partition.realtime.sender import POLICY, TOO_BIG, TRY_AGAIN
from durable.partition.realtime.session import Grant, Session
from durable.partition.realtime.sessions import Sessions
from durable.partition.rounds.pull_half import RoundResult
from durable.partition.rounds.rounds import Rounds
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.control import TAG_ROUND
from durable.protocol.envelope import END, encode_frame
from durable.protocol.errors import SyncError, retry_later
from durable.protocol.responses import ErrorFrame

CHUNK_BYTES = 512 * 1024
UNREAD_REPLY_MS = 3000


def _chunks(parts: Sequence[bytes]) -> Iterator[bytes]:
    stream = memoryview(b"".join(parts))
    return (TAG_ROUND + stream[at : at + CHUNK_BYTES] for at in range(0, len(stream), CHUNK_BYTES))


class SocketRounds:
    """Assembles a socket's request, runs it and sends the reply."""

    def __init__(
        self,
        app: App,
        host: Host,
        account: Account,
        rounds: Rounds,
        sessions: Sessions,
        deltas: Deltas,
        reauthorizer: Reauthorizer,
    ) -> None:
        self._app = app
        self._limits = app.limits
        self._host = host
        self._account = account
        self._rounds = rounds
        self._sessions = sessions
        self._deltas = deltas
        self._reauthorizer = reauthorizer
        self._buffers: dict[Session, RequestBuffer] = {}
        self._replies: dict[Session, tuple[WorkMemory, Callable[[], None]]] = {}

    def receive(self, session: Session, chunk: memoryview | LargeMessage) -> None:
        """Returns at once. The runtime holds a socket's next message back until then, and it may be a violation."""
        buffer = self._buffers.get(session)
        if buffer is None:
            buffer = self._buffers[session] = RequestBuffer(
                self._limits, BodyMemory(self._account, session.state.actor)
            )
            session.in_round, session.state.wakes = True, 0
            if session.state.unacked:
                buffer.crossed_a_delta = True
                session.state.live = False  # A client drops a delta that crosses its request, and the round may fail.
            self._sessions.sender.heard(session, MAX_SAFE_INTEGER)
        if buffer.complete:
            return self._sessions.close(session, POLICY, "a round began before the last one was answered")
        try:
            buffer.add(chunk)
        except SyncError as error:
            if error.status != 400:
                self._reply(session, self._failure(session, buffer, error))
            self._sessions.close(session, {413: TOO_BIG, 429: TRY_AGAIN}.get(error.status, POLICY), error.code)
            return self.abandon(session)
        if buffer.complete:
            self._host.spawn(self._serve(session, buffer))
        elif buffer.cancel_timer is None:
            # The timer also keeps the object from hibernating, which would lose the chunks so far.
            buffer.cancel_timer = self._host.call_later(self._limits.round_ms, lambda: self._expire(session, buffer))
        return None

    def abandon(self, session: Session) -> None:
        """Drops a request that is still incomplete."""
        buffer = self._buffers.get(session)
        if buffer is not None and not buffer.complete:
            self._buffers.pop(session).finish()

    def _expire(self, session: Session, buffer: RequestBuffer) -> None:
        if not buffer.complete:
            self._sessions.close(session, POLICY, "the round's request did not end in time")
            self.abandon(session)
            self._sessions.settle()

    async def _serve(self, session: Session, buffer: RequestBuffer) -> None:
        memory = WorkMemory(self._account, session.state.actor)
        try:
            try:
                with Span("request", route="round", actor=session.state.actor):
                    request = await take_request(buffer.body, self._limits, buffer.memory)
                    buffer.epoch = request.header.log_epoch
                    if request.header.client_id != session.state.client_id:
                        raise SyncError("sync.invalid_client_id", "the round's client id is not the socket's")
                    grant = session.grant
                    outcome = await self._rounds.run(grant.identity, request, grant.origin, memory, acknowledges=True)
            except SyncError as error:
                buffer.memory.note_failure()
                self._reply(session, self._failure(session, buffer, error))
            except Exception as error:
                log_error("round.failed", error, partition=self._host.name)
                self._reply(session, self._failure(session, buffer, retry_later()))
            else:
                self._reply(session, outcome.parts)
                if session.open and (size := sum(map(len, outcome.parts))) > LARGE_REPLY_BYTES:
                    self._hold_reply(session, memory.hand_over(size))
                if session.open and outcome.sections is not None:
                    self._register(session, grant, request, outcome)
                    return
            if buffer.crossed_a_delta:
                self._sessions.sender.wake(session)  # No pull has made up for it.
        except Exception as error:
            log_error("socket.failed", error, partition=self._host.name)
            self._sessions.close(session, TRY_AGAIN, "")
        finally:
            session.in_round = session.woken_in_round = False
            self._sessions.sender.touch(session)
            self._buffers.pop(session).finish()
            memory.release()
            self._sessions.settle()

    def _hold_reply(self, session: Session, memory: WorkMemory) -> None:
        """The runtime keeps what the client has not read, and does not say when it has."""
        self.release_reply(session)
        self._replies[session] = memory, self._host.call_later(UNREAD_REPLY_MS, partial(self.release_reply, session))

    def release_reply(self, session: Session) -> None:
        """The client has spoken or gone, or has had its time."""
        if session in self._replies:
            memory, cancel_timer = self._replies.pop(session)
            cancel_timer()
            memory.release()

    def _failure(self, session: Session, buffer: RequestBuffer, error: SyncError) -> list[bytes]:
        """It bears the client's own epoch. Under another, a client would not read as far as the error."""
        wire, epoch = buffer.wire or 2, buffer.epoch or session.state.epoch
        return [self._rounds.opening(wire, epoch), encode_frame(ErrorFrame.of(error), wire), END]

    def _reply(self, session: Session, parts: Sequence[bytes]) -> None:
        # A large reply has a reservation of its own. So it is not counted as unread.
        for chunk in _chunks(parts):
            if not self._sessions.sender.send(session, self._host.binary(chunk), 0):
                break

    def _register(self, session: Session, old: Grant, request: Request, outcome: RoundResult) -> None:
        assert outcome.sections is not None and outcome.access is not None
        state, sections = session.state, outcome.sections
        feeds = [section.feed for section in sections]
        grant = grant_for(self._app, old.identity, old.origin, request.registration(), outcome.access, feeds)
        state.has_old_view, state.has_pushed = outcome.needs_another, bool(request.commits)
        changed = self._reauthorizer.apply(session, grant, outcome.access)
        state.told = min((s.cursor for s in sections if s.complete and s.cursor is not None), default=None)
        # A delta would give a reset subscription a cursor, so that it never bootstraps. And of two subscriptions
        # to one table, the one ahead may skip a moved row's upsert as a duplicate, while the other applies its delete.
        cursors = {(section.subscription.table, section.cursor) for section in sections if section.feed}
        state.must_pull = any(section.was_reset for section in sections) or len(cursors) > len(dict(cursors))
        # A client drops a delta that comes while it applies a reply. So after one with data, deltas wait for its ack.
        if changed or any(section.has_data or not section.complete for section in sections if section.feed):
            state.live, state.acked = False, None
        is_checked = state.told is not None and session.backlog is None
        if outcome.needs_another or (is_checked and self._deltas.missed(session, state.told or 0) != b""):
            self._sessions.sender.wake(session)
