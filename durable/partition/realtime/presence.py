"""Presence: a socket's documents, seen by exactly those who are registered on the same scope key (§8.6)."""

from functools import partial
from typing import Any, Literal

import msgspec

from durable.limits import Limits
from durable.partition.realtime.audiences import Audience, Audiences
from durable.partition.realtime.sender import TRY_AGAIN, UNHEARD_BYTES, Sender
from durable.partition.realtime.session import Session
from durable.protocol.control import Presence, PresenceRefused, Publish, encode_control

KEYS_PER_SOCKET = 32
BACKLOG_MESSAGES = 5000
KEY_BYTES = 768 * 1024
"""All the documents on one key, which a newcomer is sent at once."""
SNAPSHOT_BYTES = 2 * UNHEARD_BYTES + UNHEARD_BYTES // 2
"""Past this a newcomer to many full keys learns of the other peers only when they next publish."""

Kind = Literal["join", "update", "leave"]


class Presences:
    """Keeps the published documents, and tells peers of changes."""

    def __init__(self, audiences: Audiences, sender: Sender, limits: Limits) -> None:
        self._audiences = audiences
        self._sender = sender
        self._limits = limits
        self._present: dict[str, dict[str, Session]] = {}
        """By scope key and then by client id, which belongs to one actor."""

    def restore(self, session: Session) -> None:
        for key in session.documents:
            self._present.setdefault(key, {})[session.state.client_id] = session

    def publish(self, session: Session, message: Publish, room: int) -> None:
        """`room` is what the partition's sockets may still take in memory."""
        key, now = message.scope_key, self._sender.now
        if not self._audiences.holds(session.audience, key):
            return self._sender.tell(session, PresenceRefused(key, "presence.forbidden", now))
        if message.doc is None:
            return self._withdraw(session, key)
        document = msgspec.json.encode(message.doc)
        too_many = key not in session.documents and len(session.documents) >= KEYS_PER_SOCKET
        growth = len(document) - len(session.documents.get(key, b""))
        if (
            len(document) > self._limits.presence_bytes
            or too_many
            or (growth > 0 and not self._has_room(key, growth, room))
        ):
            return self._sender.tell(session, PresenceRefused(key, "presence.too_large", now))
        present = self._present.setdefault(key, {})
        earlier = present.get(session.state.client_id)
        if earlier is not None and earlier is not session:  # The client has reconnected.
            self._store(earlier, key, None)
        present[session.state.client_id] = session
        self._store(session, key, document)
        return self._broadcast(session, key, "update" if earlier else "join")

    def _has_room(self, key: str, growth: int, room: int) -> bool:
        held = sum(len(peer.documents[key]) for peer in self._present.get(key, {}).values())
        return 2 * growth <= room and held + growth <= KEY_BYTES

    def regrant(self, session: Session, old: Audience | None) -> None:
        """Follows a change of the socket's registration, or its closing."""
        for key in [key for key in session.documents if not self._audiences.holds(session.audience, key)]:
            self._withdraw(session, key)
        if session.audience is not old:
            self._introduce(session, old)

    def catch_up(self, session: Session) -> None:
        """A socket that was spared documents while it did not answer gets each peer's latest."""
        if session.state.missed_presence and session.state.unheard_bytes < UNHEARD_BYTES:
            session.state.missed_presence = False
            self._introduce(session, None)

    def _introduce(self, session: Session, known: Audience | None) -> None:
        for key in self._audiences.presence_keys(session.audience) if self._present else ():
            if key in self._present and not self._audiences.holds(known, key):
                for peer in list(self._present[key].values()):
                    if peer.state.client_id != session.state.client_id:
                        self._deliver(session, key, self._event(peer, key, "join"), SNAPSHOT_BYTES)

    def hold_back(self, session: Session, action: partial[None]) -> None:
        """Keeps presence to or from a socket until its access is known again."""
        assert session.backlog is not None
        session.backlog.append(action)
        if len(session.backlog) > BACKLOG_MESSAGES:
            self._sender.close(session, TRY_AGAIN, "")

    def _withdraw(self, session: Session, key: str) -> None:
        if key in session.documents:
            self._store(session, key, None)
            del self._present[key][session.state.client_id]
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
            self._sender.touch(session)

    def _event(self, session: Session, key: str, kind: Kind) -> str:
        document: Any = None if kind == "leave" else msgspec.Raw(session.documents[key])
        return encode_control(
            Presence(key, kind, session.state.actor, session.state.client_id, document, self._sender.now)
        )

    def _broadcast(self, source: Session, key: str, kind: Kind) -> None:
        event = self._event(source, key, kind)
        for session in self._audiences.holders(key):
            if session.state.client_id != source.state.client_id:
                self._deliver(session, key, event, None if kind == "leave" else UNHEARD_BYTES)

    def _deliver(self, session: Session, key: str, event: str, most_unheard: int | None) -> None:
        if session.backlog is not None:
            self.hold_back(session, partial(self._deliver_if_held, session, key, event, most_unheard))
        elif most_unheard is None or session.state.unheard_bytes <= most_unheard:
            self._sender.tell(session, event)
        elif not session.state.missed_presence and most_unheard == UNHEARD_BYTES:
            session.state.missed_presence = True
            self._sender.touch(session)

    def _deliver_if_held(self, session: Session, key: str, event: str, most_unheard: int | None) -> None:
        if self._audiences.holds(session.audience, key):
            self._deliver(session, key, event, most_unheard)
