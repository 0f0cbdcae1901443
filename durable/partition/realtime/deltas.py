"""Each socket's way through the log: deltas while it keeps up, and wake-ups when it does not (§8.2, §8.3)."""

from collections.abc import Sequence

from durable.app import App
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.realtime.audiences import Audience
from durable.partition.realtime.session import Session
from durable.partition.realtime.sessions import Roster
from durable.protocol.responses import RespHeader
from durable.storage.commits import Logged, ScopeKey

BRIDGE_COMMITS = 500
"""The longest gap that is closed from memory."""


class Deltas:
    def __init__(self, app: App, host: Host, ledger: Ledger, roster: Roster) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._roster = roster
        self._outlet = roster.outlet

    def announce(self, entries: Sequence[Logged]) -> None:
        outlet, cursor = self._outlet, self._ledger.announced
        outlet.relieve(self._roster.sessions.values())
        for audience, commits in self._roster.audiences.touched(entries).items():
            delta = self._encode(audience, commits)
            if delta == b"":
                continue
            message = None
            for session in audience.sessions:
                if session.backlog is not None:
                    continue  # It catches up once its access is known.
                if session.in_round or not session.mark.live:
                    outlet.wake(session)
                elif delta is None:
                    outlet.wake(session, "delta-too-large")
                else:
                    message = self._host.binary(delta) if message is None else message
                    outlet.deliver(session, message, len(delta), cursor)

    def acknowledge(self, session: Session, cursor: int) -> None:
        mark, cursor = session.mark, min(cursor, self._ledger.announced)
        self._outlet.heard(session, cursor)
        if cursor < 0 or session.in_round or mark.must_pull:
            return
        mark.acked = max(cursor, mark.acked or 0)
        told = min(mark.told or 0, self._ledger.announced)
        if not mark.live and session.backlog is None and cursor >= told:
            self.resume(session, cursor)

    def resume(self, session: Session, cursor: int) -> None:
        """The client has everything up to `cursor`. Sends the rest if memory has it, or else a wake-up."""
        delta = self.missed(session, cursor)
        if delta is None:
            self._outlet.wake(session)
        elif delta:
            self._outlet.deliver(session, self._host.binary(delta), len(delta), self._ledger.announced)
        else:
            session.mark.live, session.mark.wakes = True, 0
            self._outlet.touch(session)

    def missed(self, session: Session, cursor: int) -> bytes | None:
        """The delta from `cursor` to the head. It is empty when nothing was missed, and None when it cannot be made."""
        gap, recent = self._ledger.announced - cursor, self._ledger.recent
        if gap <= 0 or session.audience is None:
            return b""
        if gap > min(len(recent), BRIDGE_COMMITS):
            return None
        keys = session.audience.keys
        found = [(key, entry) for entry in recent.last(gap) for key in entry.scope_keys() if key in keys]
        return self._encode(session.audience, found) if found else b""

    def _encode(self, audience: Audience, commits: list[tuple[ScopeKey, Logged]]) -> bytes | None:
        header = RespHeader(None, self._app.schema.version, self._ledger.epoch, False)
        return audience.delta(commits, header, self._ledger.announced, self._app.limits.delta_bytes)
