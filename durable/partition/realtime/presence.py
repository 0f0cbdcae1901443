"""Presence: a socket's documents, seen by exactly those who are registered on the same scope key (§8.6)."""

from functools import partial
from typing import Any, Literal

import msgspec

from durable.limits import Limits
from durable.partition.realtime.audience import Audience, Audiences
from durable.partition.realtime.outlet import TRY_AGAIN, Outlet
from durable.partition.realtime.session import Session
from durable.protocol.control import Presence, PresenceRefused, Publish, encode_control

KEYS_PER_SOCKET = 32
BACKLOG_MESSAGES = 500

Kind = Literal["join", "update", "leave"]


class Presences:
    def __init__(self, audiences: Audiences, outlet: Outlet, limits: Limits) -> None:
        self._audiences = audiences
        self._outlet = outlet
        self._limits = limits
        self._present: dict[str, dict[str, Session]] = {}
        """By scope key and then by client id, which belongs to one actor."""

    def restore(self, session: Session) -> None:
        for key in session.documents:
            self._present.setdefault(key, {})[session.mark.client_id] = session

    def publish(self, session: Session, message: Publish, room: int) -> None:
        """`room` is what the partition's sockets may still take in memory."""
        key, now = message.scope_key, self._outlet.now
        if not self._audiences.holds(session.audience, key):
            return self._outlet.tell(session, PresenceRefused(key, "presence.forbidden", now))
        if message.doc is None:
            return self._withdraw(session, key)
        document = msgspec.json.encode(message.doc)
        too_many = key not in session.documents and len(session.documents) >= KEYS_PER_SOCKET
        growth = 2 * (len(document) - len(session.documents.get(key, b"")))
        if len(document) > self._limits.presence_bytes or too_many or growth > max(room, 0):
            return self._outlet.tell(session, PresenceRefused(key, "presence.too_large", now))
        present = self._present.setdefault(key, {})
        earlier = present.get(session.mark.client_id)
        if earlier is not None and earlier is not session:  # The client has reconnected.
            self._store(earlier, key, None)
        present[session.mark.client_id] = session
        self._store(session, key, document)
        return self._broadcast(session, key, "update" if earlier else "join")

    def regrant(self, session: Session, old: Audience | None) -> None:
        """Follows a change of the socket's registration, or its closing."""
        for key in [key for key in session.documents if not self._audiences.holds(session.audience, key)]:
            self._withdraw(session, key)
        if self._present and session.audience is not old:
            for key in self._audiences.presence_keys(session.audience):
                if key in self._present and not self._audiences.holds(old, key):
                    for peer in list(self._present[key].values()):
                        if key in peer.documents and peer.mark.client_id != session.mark.client_id:
                            self._outlet.tell(session, self._event(peer, key, "join"))

    def hold_back(self, session: Session, action: partial[None]) -> None:
        """Keeps presence to or from a socket until its access is known again."""
        assert session.backlog is not None
        session.backlog.append(action)
        if len(session.backlog) > BACKLOG_MESSAGES:
            self._outlet.close(session, TRY_AGAIN, "")

    def _withdraw(self, session: Session, key: str) -> None:
        if key in session.documents:
            self._store(session, key, None)
            del self._present[key][session.mark.client_id]
            if not self._present[key]:
                del self._present[key]
            self._broadcast(session, key, "leave")

    def _store(self, session: Session, key: str, document: bytes | None) -> None:
        if document is None:
            del session.documents[key]
        else:
            session.documents[key] = document
        if session.open:
            session.keep_presence()
            self._outlet.touch(session)

    def _event(self, session: Session, key: str, kind: Kind) -> str:
        document: Any = None if kind == "leave" else msgspec.Raw(session.documents[key])
        return encode_control(
            Presence(key, kind, session.mark.actor, session.mark.client_id, document, self._outlet.now)
        )

    def _broadcast(self, source: Session, key: str, kind: Kind) -> None:
        event = self._event(source, key, kind)
        for session in self._audiences.holders(key):
            if session.mark.client_id == source.mark.client_id:
                continue
            if session.backlog is None:
                self._outlet.tell(session, event)
            else:
                self.hold_back(session, partial(self._tell_if_held, session, key, event))

    def _tell_if_held(self, session: Session, key: str, event: str) -> None:
        if self._audiences.holds(session.audience, key):
            self._outlet.tell(session, event)
