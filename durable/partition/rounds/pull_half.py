"""A round's pull, under rights that may change meanwhile, and what it leaves in the client's record."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from durable.app import App, hooks_of
from durable.errors import Unavailable
from durable.events import log_error
from durable.identity import Identity
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.client_positions import Positions
from durable.partition.base.client_records import ClientRecord, Clients
from durable.partition.base.device_views import DeviceViews, Shown
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.base.requests import Request
from durable.partition.commit.failures import Failures
from durable.partition.commit.queued import Answer, PutOff
from durable.partition.memory.reservation import WorkMemory
from durable.partition.pull.feed_cache import FeedCache
from durable.partition.pull.feeds import has_alias, unexpanded
from durable.partition.pull.following import Following
from durable.partition.pull.mend import Refusals, echoed_writes, unread_writes
from durable.partition.pull.pages import Pager, Stores
from durable.partition.pull.pull import Pull
from durable.partition.pull.section import DraftSection
from durable.partition.rounds.view_fence import ViewFence
from durable.permissions.rights import Rights
from durable.protocol.requests import PushCommit
from durable.storage.head import Head
from durable.storage.positions import Position

PULL_ATTEMPTS = 3
_LIST_VALUES = "@mine cannot stand for '*'; list the actor's values beside it, or subscribe to them by name"

Pushed = Sequence[tuple[PushCommit, Answer | PutOff]]


class Round(NamedTuple):
    """The arguments of `Rounds.run`."""

    identity: Identity
    request: Request
    origin: str
    memory: WorkMemory
    acknowledges: bool


class RoundResult(NamedTuple):
    """A round's reply, and what a socket needs to know of it."""

    parts: list[bytes]
    """The reply, in pieces."""
    sections: Sequence[DraftSection] | None = None
    """None unless a pull was served."""
    access: Access | None = None
    needs_another: bool = False
    """Whether the client must pull again, though nothing in the reply says so."""


class PullParts(NamedTuple):
    """What all of a partition's pulls work with. `on_new_views` is given the client's id too."""

    app: App
    ledger: Ledger
    resolver: ScopeResolver
    clients: Clients
    feeds: FeedCache
    stores: Stores
    failures: Failures
    positions: Positions
    view_fence: ViewFence
    on_new_views: Callable[[str, DeviceViews], None]


class PullHalf:
    """For one round, whose commits have their answers."""

    def __init__(
        self, parts: PullParts, round: Round, reader: PinnedReader, pushed: Pushed, access: Access, registration: bytes
    ) -> None:
        self._parts = parts
        self._round = round
        self._reader = reader
        self._pushed = pushed
        self._registration = registration
        self._adopt(access)

    async def run(self, room: int) -> RoundResult:
        """`room` is the bytes that the reply may still take."""
        identity, request, _, _, acknowledges = self._round
        clients, reader, client_id = self._parts.clients, self._reader, request.header.client_id
        registration = self._registration
        record = await clients.register(reader, client_id, identity.actor, registration, self._first_views)
        # A bootstrap's cursor is its pin, and the rows up to there are still on their way.
        held = (each.cursor if each.bootstrap_state is None else 0 for each in request.subscriptions)
        record.note_round(held, pushed=bool(self._pushed))
        sections, following = await self._pull(record, _refusals(self._pushed, record, reader.head), room)
        if views := self._next_views(following):
            await clients.store_views(reader, client_id, identity.actor, registration, views)
            self._parts.on_new_views(client_id, views)
        if (views := views or record.views) and self._starts_bootstrap_under(views, sections):
            await self._parts.view_fence.advance(reader.head.epoch, client_id, views.revision)
        has_cursor = record.cursor is not None
        merges, cursor = hooks_of(self._parts.app).merges, _cursor(sections, record, acknowledges)
        clients.move(reader.head.epoch, client_id, record, cursor, has_pushed=bool(self._pushed))
        if merges:
            await self._note_position(
                [each for each in sections if each.feed and each.feed.table.name in merges], has_cursor
            )
        for asked in (each for each in request.subscriptions if each.cursor < 0):
            if variables := unexpanded(self._parts.app, self._access.allowed, asked.scopes):
                log_error("subscription.unexpanded", table=asked.table, variables=variables, fix=_LIST_VALUES)
        parts = [part for section in sections for part in section.parts]
        return RoundResult(parts, sections, self._access, following.needs_another_round)

    async def _note_position(self, sections: Sequence[DraftSection], has_cursor: bool) -> None:
        """An edit that is made during this round starts from the rows that the client had before it."""
        positions, epoch, client_id = (
            self._parts.positions,
            self._reader.head.epoch,
            self._round.request.header.client_id,
        )
        had = [each.subscription.cursor if each.subscription.bootstrap_state is None else -1 for each in sections]
        # One that is reset keeps its rows until it has been bootstrapped again.
        held = (each.subscription.cursor if each.cursor is None else each.cursor for each in sections)
        latest = min((each for each in held if each >= 0), default=None)
        earliest = min(had) if had and min(had) >= 0 else None
        if not has_cursor and max(had, default=0) < 0 and positions.of(epoch, client_id).latest is None:
            earliest = latest  # It has had no rows.
        behind = max((each.cursor for each in sections if each.is_cut_short and each.cursor is not None), default=None)
        positions.note(epoch, client_id, Position(None if self._has_outbox() else earliest, latest, behind))
        needed = Position(behind=behind)
        if any(each.was_reset for each in sections):  # Its requests will no longer say what it has.
            needed = needed._replace(latest=latest)
        if any(each.is_cut_short and each.is_mended for each in sections):  # It gets rows from past its cursor.
            needed = needed._replace(unsure=self._reader.head.seq)
        if needed != Position():
            await positions.save_now(epoch, client_id, needed)

    def _starts_bootstrap_under(self, views: DeviceViews, sections: Sequence[DraftSection]) -> bool:
        """Whether the reply begins to load rows of which only those views can tell what they lack, or what they are."""
        starting = (each.subscription for each in sections if each.feed and each.subscription.cursor < 0)
        return any(each.table in views.shown or has_alias(self._parts.app, each.scopes) for each in starting)

    def _has_outbox(self) -> bool:
        """A client sends its outbox with every round, but it may only pull while a commit of its keeps failing."""
        return bool(self._pushed) or self._parts.failures.has_any(self._round.request.header.client_id)

    def _adopt(self, access: Access) -> None:
        self._access = access
        self._feeds = self._parts.feeds.feeds(self._round.request, self._registration, access.rights)

    def _draft(self, stored: DeviceViews, *, is_inherited: bool = False) -> tuple[list[DraftSection], Following]:
        sections = list(map(DraftSection, self._round.request.subscriptions, self._feeds))
        return sections, Following(self._parts.app, stored, sections, self._has_outbox, is_inherited=is_inherited)

    def _first_views(self, stored: DeviceViews) -> DeviceViews | None:
        """Those of new subscriptions are known before the pull."""
        _, following = self._draft(stored)
        return None if following.has_changed else self._next_views(following)

    def _next_views(self, following: Following) -> DeviceViews | None:
        rights = self._access.allowed
        return following.outcome(rights, unknown_to(self._round.request, rights, self._reader.head))

    def _shown_as_pushed(self, sections: Sequence[DraftSection]) -> list[PushCommit]:
        """The applied writes that no commit of the log will put right on their client."""
        applied = [
            (commit, each.verdict.seq) for commit, each in self._pushed if isinstance(each, Answer) and each.verdict.seq
        ]
        found, hooks = unread_writes((commit for commit, _ in applied), sections), hooks_of(self._parts.app)
        if hooks.merges or hooks.filled_tables:
            found += echoed_writes(applied, sections, hooks.filled_tables | hooks.merges.keys())
        return found

    async def _pull(self, record: ClientRecord, refused: Refusals, room: int) -> tuple[list[DraftSection], Following]:
        identity, request, origin, memory, _ = self._round
        assert request.pull is not None
        (app, ledger, resolver, _, _, stores, *_), header, kept = self._parts, request.pull, memory.used
        stored, pager = record.views or DeviceViews(), Pager(app.limits, stores, self._reader, header, origin)

        async def attempt() -> tuple[list[DraftSection], Following]:
            sections, following = self._draft(stored, is_inherited=not stored.revision and record.cursor is not None)
            unread = self._shown_as_pushed(sections)
            # The log does not show that a row is lost to the actor, or has other columns for it now.
            to_mend = Refusals([*refused.commits, *unread], None, ()) if unread or stored.has_changed else refused
            pull = Pull(app, ledger, self._reader, pager, memory, room)
            await pull.run(request, header, sections, to_mend, following.has_changed)
            return sections, following

        for _ in range(PULL_ATTEMPTS):
            pulled, rights = await memory.run(attempt), self._access.rights
            if not resolver.is_outdated(self._access):
                return pulled
            # The reply may hold rows that were committed after the actor lost them.
            self._adopt(await resolver.resolve(identity, request.header.client_id, memory))
            if self._access.rights == rights:
                return pulled
            del pulled
            memory.keep_only(kept)
        raise Unavailable("the actor's access kept changing")


def unknown_to(request: Request, rights: Rights, head: Head) -> Shown:
    """After the log was reset, a client's record may be older than its outbox. So no null in that counts as an edit."""
    if not (head.rotated and request.commits):
        return {}
    permits = (rights.permits.by_table.get(each.table) for each in request.subscriptions if each.cursor < 0)
    return {
        each.table.name: {each.table.columns[at].name: {} for at in each.hidden}
        for each in permits
        if each and each.hidden
    }


def _refusals(pushed: Pushed, record: ClientRecord, head: Head) -> Refusals:
    decided = [(commit, *outcome) for commit, outcome in pushed if isinstance(outcome, Answer)]
    own = record.last_applied
    record.note_applied([verdict.seq for _, verdict, _ in decided if verdict.seq])
    refused = [(commit, verdict, replayed) for commit, verdict, replayed in decided if verdict.seq is None]
    # A conflict shows a stale row. A replay, or a log that began after the rows did, leaves the edit's time open.
    is_open = any(replayed or verdict.row_version is not None for _, verdict, replayed in refused)
    after = None if is_open or (head.rotated and not record.edits_after) else record.edits_after
    return Refusals([commit for commit, _, _ in refused], after, own)


def _cursor(sections: list[DraftSection], record: ClientRecord, acknowledges: bool) -> int | None:
    if any(section.was_reset for section in sections):
        return None
    cursor = min((section.cursor for section in sections if section.cursor is not None), default=None)
    if not acknowledges or cursor is None:
        return cursor
    held = [s.subscription.cursor if s.subscription.bootstrap_state is None else -1 for s in sections if s.feed]
    cursor = min(cursor, -1 if record.cursor is None else record.cursor, *held)
    return None if cursor < 0 else cursor
