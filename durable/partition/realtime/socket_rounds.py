"""Sync rounds over a socket. They go through the same handler as those over HTTP (§8.7)."""

from collections.abc import Iterator, Sequence

from durable.app import App
from durable.events import Span, log_error
from durable.partition.base.host import Host
from durable.partition.base.memory import Hold, Isolate
from durable.partition.base.requests import Request, decode_request
from durable.partition.realtime.deltas import Deltas
from durable.partition.realtime.reauthorize import Grants, grant_for
from durable.partition.realtime.request_buffer import Assembly
from durable.partition.realtime.sender import POLICY, TOO_BIG, TRY_AGAIN
from durable.partition.realtime.session import Grant, Session
from durable.partition.realtime.sessions import Roster
from durable.partition.sync_round import Outcome, Rounds
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.control import TAG_ROUND
from durable.protocol.envelope import END, encode_frame
from durable.protocol.errors import SyncError, retry_later
from durable.protocol.responses import ErrorFrame

CHUNK_BYTES = 512 * 1024


def _chunks(parts: Sequence[bytes]) -> Iterator[bytes]:
    stream = memoryview(b"".join(parts))
    return (TAG_ROUND + stream[at : at + CHUNK_BYTES] for at in range(0, len(stream), CHUNK_BYTES))


class Exchanges:
    def __init__(
        self, app: App, host: Host, isolate: Isolate, rounds: Rounds, roster: Roster, deltas: Deltas, grants: Grants
    ) -> None:
        self._limits = app.limits
        self._host = host
        self._isolate = isolate
        self._rounds = rounds
        self._roster = roster
        self._deltas = deltas
        self._grants = grants
        self._assemblies: dict[Session, Assembly] = {}

    def receive(self, session: Session, chunk: memoryview) -> None:
        """Returns at once. The runtime holds a socket's next message back until then, and it may be a violation."""
        assembly = self._assemblies.get(session)
        if assembly is None:
            assembly = self._assemblies[session] = Assembly(self._limits, Hold(self._isolate, self._host.now))
            session.in_round, session.mark.wakes = True, 0
            if session.mark.unacked:
                assembly.crossed_a_delta = True
                session.mark.live = False  # A client drops a delta that crosses its request, and the round may fail.
            self._roster.outlet.heard(session, MAX_SAFE_INTEGER)
        if assembly.complete:
            return self._roster.close(session, POLICY, "a round began before the last one was answered")
        try:
            assembly.add(chunk)
        except SyncError as error:
            if error.status != 400:
                self._reply(session, self._failure(session, assembly, error))
            self._roster.close(session, {413: TOO_BIG, 429: TRY_AGAIN}.get(error.status, POLICY), error.code)
            return self.abandon(session)
        if assembly.complete:
            self._host.spawn(self._serve(session, assembly))
        elif assembly.cancel_timer is None:
            # The timer also keeps the object from hibernating, which would lose the chunks so far.
            assembly.cancel_timer = self._host.call_later(
                self._limits.round_ms, lambda: self._expire(session, assembly)
            )
        return None

    def abandon(self, session: Session) -> None:
        """Drops a request that is still incomplete."""
        assembly = self._assemblies.get(session)
        if assembly is not None and not assembly.complete:
            self._assemblies.pop(session).finish()

    def _expire(self, session: Session, assembly: Assembly) -> None:
        if not assembly.complete:
            self._roster.close(session, POLICY, "the round's request did not end in time")
            self.abandon(session)
            self._roster.settle()

    async def _serve(self, session: Session, assembly: Assembly) -> None:
        try:
            try:
                with Span("request", route="round", actor=session.mark.actor):
                    request = decode_request(assembly.body, self._limits)
                    assembly.epoch = request.header.log_epoch
                    if request.header.client_id != session.mark.client_id:
                        raise SyncError("sync.invalid_client_id", "the round's client id is not the socket's")
                    grant = session.grant
                    outcome = await self._rounds.run(grant.identity, request, grant.origin, acknowledges=True)
            except SyncError as error:
                self._reply(session, self._failure(session, assembly, error))
            except Exception as error:
                log_error("round.failed", error, partition=self._host.name)
                self._reply(session, self._failure(session, assembly, retry_later()))
            else:
                self._reply(session, outcome.parts)
                if session.open and outcome.sections is not None:
                    self._register(session, grant, request, outcome)
                    return
            if assembly.crossed_a_delta:
                self._roster.outlet.wake(session)  # No pull has made up for it.
        except Exception as error:
            log_error("socket.failed", error, partition=self._host.name)
            self._roster.close(session, TRY_AGAIN, "")
        finally:
            session.in_round = session.woken_in_round = False
            self._assemblies.pop(session).finish()
            self._roster.settle()

    def _failure(self, session: Session, assembly: Assembly, error: SyncError) -> list[bytes]:
        """It bears the client's own epoch. Under another, a client would not read as far as the error."""
        wire, epoch = assembly.wire or 2, assembly.epoch or session.mark.epoch
        return [self._rounds.opening(wire, epoch), encode_frame(ErrorFrame.of(error), wire), END]

    def _reply(self, session: Session, parts: Sequence[bytes]) -> None:
        # A reply is bounded, and the next needs a new request. So it is not counted as unread.
        for chunk in _chunks(parts):
            if not self._roster.outlet.send(session, self._host.binary(chunk), 0):
                break

    def _register(self, session: Session, old: Grant, request: Request, outcome: Outcome) -> None:
        assert outcome.sections is not None and outcome.access is not None
        mark, sections = session.mark, outcome.sections
        grant = grant_for(old.identity, old.origin, request.registration(), outcome.access)
        changed = self._grants.apply(session, grant, outcome.access)
        mark.told = min((s.cursor for s in sections if s.complete and s.cursor is not None), default=None)
        # A delta would give a reset subscription a cursor, so that it never bootstraps. And of two subscriptions
        # to one table, the one ahead may skip a moved row's upsert as a duplicate, while the other applies its delete.
        cursors = {(section.subscription.table, section.cursor) for section in sections if section.feed}
        mark.must_pull = any(section.was_reset for section in sections) or len(cursors) > len(dict(cursors))
        # A client drops a delta that comes while it applies a reply. So after one with data, deltas wait for its ack.
        if changed or any(section.has_data or not section.complete for section in sections if section.feed):
            mark.live, mark.acked = False, None
        if mark.told is not None and session.backlog is None and self._deltas.missed(session, mark.told) != b"":
            self._roster.outlet.wake(session)
