"""Each socket's way through the log: deltas while it keeps up, and wake-ups when it does not (§8.2, §8.3)."""

from collections.abc import Sequence

from durable.app import App
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.pull.feed import Projected
from durable.partition.realtime.audiences import Audience
from durable.partition.realtime.session import Session
from durable.partition.realtime.sessions import Sessions
from durable.protocol.responses import RespHeader
from durable.storage.commits import Logged, ScopeKey

BRIDGE_COMMITS = 500
"""The longest gap that is closed from memory."""


class Deltas:
    """Tells sockets of commits, and takes their acknowledgements."""

    def __init__(self, app: App, host: Host, ledger: Ledger, sessions: Sessions) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._sessions = sessions
        self._sender = sessions.sender

    def announce(self, entries: Sequence[Logged]) -> None:
        sender, cursor = self._sender, self._ledger.announced
        sender.relieve(self._sessions.by_id.values())
        known = Projected()
        for audience, commits in self._sessions.audiences.touched(entries).items():
            is_wanted = any(each.state.live and not each.in_round for each in audience.sessions)
            delta = self._encode(audience, commits, known) if is_wanted else None
            if delta == b"" or not (is_wanted or audience.sees_any(commits)):
                continue
            message = None
            for session in audience.sessions:
                if session.backlog is not None:
                    continue  # It catches up once its access is known.
                if session.in_round or not session.state.live:
                    sender.wake(session)
                elif delta is None:
                    sender.wake(session, "delta-too-large")
                else:
                    message = self._host.binary(delta) if message is None else message
                    sender.deliver(session, message, len(delta), cursor)

    def acknowledge(self, session: Session, cursor: int) -> None:
        state, cursor = session.state, min(cursor, self._ledger.announced)
        self._sender.heard(session, cursor)
        if cursor < 0 or session.in_round or state.must_pull or state.has_old_view:
            return
        state.acked = max(cursor, state.acked or 0)
        told = min(state.told or 0, self._ledger.announced)
        if not state.live and session.backlog is None and cursor >= told:
            self.resume(session, cursor)

    def resume(self, session: Session, cursor: int) -> None:
        """The client has everything up to `cursor`. Sends the rest if memory has it, or else a wake-up."""
        delta = self.missed(session, cursor)
        if delta is None:
            self._sender.wake(session)
        elif delta:
            self._sender.deliver(session, self._host.binary(delta), len(delta), self._ledger.announced)
        else:
            session.state.live, session.state.wakes = True, 0
            self._sender.touch(session)

    def missed(self, session: Session, cursor: int) -> bytes | None:
        """The delta from `cursor` to the head. It is empty when nothing was missed, and None when it cannot be made."""
        gap, recent = self._ledger.announced - cursor, self._ledger.recent
        if gap <= 0 or session.audience is None:
            return b""
        if gap > min(len(recent), BRIDGE_COMMITS):
            return None
        found = recent.touching(session.audience.keys, gap)
        return self._encode(session.audience, found, {}) if found else b""

    def _encode(self, audience: Audience, commits: list[tuple[ScopeKey, Logged]], known: Projected) -> bytes | None:
        header = RespHeader(None, self._app.schema.version, self._ledger.epoch, False)
        return audience.delta(commits, header, self._ledger.announced, self._app.limits.delta_bytes, known)
