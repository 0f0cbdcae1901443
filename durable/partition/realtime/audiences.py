"""Who is to hear of what. Sockets with the same view of the partition share one audience, and one delta."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from durable.partition.pull.feed import Feed, Projected, end
from durable.partition.pull.moved_rows import MovedRows
from durable.partition.realtime.session import Grant, Session
from durable.permissions.permit import Permits
from durable.permissions.rights import Rights
from durable.protocol.control import TAG_DELTA
from durable.protocol.envelope import END, encode_frame, opening
from durable.protocol.responses import RespHeader
from durable.schema.schema import Schema
from durable.storage.commits import Logged, ScopeKey

_BYTES_PER_VALUE = 600
_BYTES_PER_FEED = 1000


class Audience:
    """The sockets that have the same subscriptions, and are shown the same of them."""

    def __init__(self, digest: bytes, wire: int, feeds: list[tuple[str, Feed]], rights: Rights) -> None:
        self.digest = digest
        self.wire = wire
        self.feeds = feeds
        self.sessions: dict[Session, None] = {}
        self.keys: dict[ScopeKey, list[int]] = {}
        """Which feeds name each scope value."""
        for at, (_, feed) in enumerate(feeds):
            for variable, values in feed.effective.items():
                for value in values:
                    self.keys.setdefault((feed.table.name, variable, value), []).append(at)
        text = sum([len(value) for *_, value in self.keys]) + sum([len(name) for name, _ in feeds])
        self.weight = _BYTES_PER_VALUE * len(self.keys) + _BYTES_PER_FEED * len(feeds) + 4 * text
        self.weight += _BYTES_PER_VALUE * sum(map(len, rights.scopes.values()))

    def sees_any(self, commits: Iterable[tuple[ScopeKey, Logged]]) -> bool:
        return any(self.feeds[at][1].count(entry) for key, entry in commits for at in self.keys[key])

    def delta(
        self, commits: Iterable[tuple[ScopeKey, Logged]], header: RespHeader, cursor: int, most: int, known: Projected
    ) -> bytes | None:
        """The tagged message for these commits. It is empty when none is for this view, and None when too large."""
        by_feed: dict[int, dict[int, Logged]] = {}
        for key, entry in commits:
            for at in self.keys.get(key, ()):
                by_feed.setdefault(at, {})[entry.frame.commit_seq] = entry
        parts: list[bytes] = []
        size, moved_rows = 0, MovedRows(self.feeds[at][1] for at in by_feed)
        for at, entries in sorted(by_feed.items()):
            subscription_id, feed = self.feeds[at]
            frames = []
            for seq in sorted(entries):
                if frame := feed.share(entries[seq], moved_rows.outdated(feed, entries[seq]), known)[0]:
                    moved_rows.note(feed, entries[seq])
                    frames.append(frame)
                    size += len(frame)
                    if size > most:
                        return None
            if frames:
                parts += feed.start(subscription_id), *frames, end(cursor)
                size += len(parts[-len(frames) - 2])
        if not parts:
            return b""
        message = b"".join([TAG_DELTA, opening(self.wire, "response"), encode_frame(header, self.wire), *parts, END])
        return message if len(message) <= most else None


class Audiences:
    """Indexed by scope value, so that finding a commit's recipients costs what they do, not what all sockets do."""

    def __init__(self, schema: Schema, permits: Permits) -> None:
        self._schema = schema
        self._permits = permits
        self._by_digest: dict[bytes, Audience] = {}
        self._by_key: dict[ScopeKey, dict[Audience, None]] = {}

    def for_grant(self, grant: Grant) -> Audience | None:
        """An existing audience, or a new one that `move` will take in."""
        registration = grant.registration
        if registration is None or not self._schema.serves(registration.schema_version):
            return None
        if grant.permits != self._permits.digest:
            return None
        version, rights = registration.schema_version, Rights(self._permits, grant.scopes)
        feeds = [
            (name, Feed(self._schema.tables[table], effective, version, rights))
            for (name, table, _), effective in zip(registration.subscriptions, grant.effective, strict=True)
            if effective and self._schema.table(table, version)
        ]
        active = [(name, feed.table.name, feed.echo, feed.is_restricted and feed.digest) for name, feed in feeds]
        digest = hashlib.sha256(msgspec.msgpack.encode([registration.wire, version, active])).digest()
        if digest in self._by_digest:
            return self._by_digest[digest]
        return Audience(digest, registration.wire, feeds, rights) if feeds else None

    def move(self, session: Session, audience: Audience | None) -> None:
        old, session.audience = session.audience, audience
        if old is audience:
            return
        if old is not None:
            del old.sessions[session]
            if not old.sessions:
                self._remove(old)
        if audience is not None:
            if not audience.sessions:
                self._add(audience)
            audience.sessions[session] = None

    def touched(self, entries: Sequence[Logged]) -> dict[Audience, list[tuple[ScopeKey, Logged]]]:
        found: dict[Audience, list[tuple[ScopeKey, Logged]]] = {}
        for entry in entries:
            for key in entry.scope_keys():
                for audience in self._by_key.get(key, ()):
                    found.setdefault(audience, []).append((key, entry))
        return found

    def holds(self, audience: Audience | None, presence_key: str) -> bool:
        return audience is not None and any(key in audience.keys for key in self._scope_keys(presence_key))

    def holders(self, presence_key: str) -> list[Session]:
        audiences = {audience: None for key in self._scope_keys(presence_key) for audience in self._by_key.get(key, ())}
        return [session for audience in audiences for session in audience.sessions]

    def presence_keys(self, audience: Audience | None) -> dict[str, None]:
        tables = self._schema.tables
        return {
            f"{tables[table].variables[variable].prefix}:{value}": None
            for table, variable, value in (audience.keys if audience else ())
        }

    def _scope_keys(self, presence_key: str) -> Iterator[ScopeKey]:
        for table in self._schema.tables.values():
            for scope in table.scopes:
                if presence_key.startswith(f"{scope.prefix}:"):
                    yield table.name, scope.variable, presence_key[len(scope.prefix) + 1 :]

    def _add(self, audience: Audience) -> None:
        self._by_digest[audience.digest] = audience
        for key in audience.keys:
            self._by_key.setdefault(key, {})[audience] = None

    def _remove(self, audience: Audience) -> None:
        del self._by_digest[audience.digest]
        for key in audience.keys:
            del self._by_key[key][audience]
            if not self._by_key[key]:
                del self._by_key[key]
