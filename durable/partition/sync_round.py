"""One sync round, whichever transport carried it (§1.5, §1.6, §2.1)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from durable.app import App
from durable.errors import Unavailable
from durable.events import note
from durable.identity import Identity
from durable.limits import KIB, MAX_KEY_BYTES
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.client_records import ClientRecord, Clients
from durable.partition.base.epochs import Epochs
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import EpochChanged, PinnedReader
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.requests import Request, check_client_id, check_pull
from durable.partition.base.shares import Counted
from durable.partition.commit.queue import CommitQueue
from durable.partition.commit.queued import Answer, Push, PutOff
from durable.partition.commit.reply import push_result
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.partition.pull.mend import Refusals
from durable.partition.pull.pages import Pager, Stores
from durable.partition.pull.pull import REPLY_COPIES, Pull
from durable.partition.pull.section import DraftSection
from durable.partition.usage.client_ids import ClientCap
from durable.protocol.envelope import END, encode_frame, opening
from durable.protocol.errors import SyncError, invalid
from durable.protocol.requests import PushCommit
from durable.protocol.responses import RespHeader
from durable.protocol.scopes import ScopeSets
from durable.storage.head import Head

PULL_ATTEMPTS = 3
SMALL_RESULTS_BYTES = 32 * KIB
"""The reservation of a request's body covers results of this size."""


class _Round(NamedTuple):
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


class Rounds:
    """Runs a request's pushes, and then its pull."""

    def __init__(
        self,
        app: App,
        ledger: Ledger,
        epochs: Epochs,
        resolver: ScopeResolver,
        limiter: RateLimiter,
        queue: CommitQueue,
        clients: Clients,
        client_cap: ClientCap,
        stores: Stores,
    ) -> None:
        self._app = app
        self._resolver = resolver
        self._limiter = limiter
        self._ledger = ledger
        self._epochs = epochs
        self._queue = queue
        self._clients = clients
        self._client_cap = client_cap
        self._stores = stores
        self._open = Counted(app.limits.open_rounds, "the partition has too many requests in flight")

    async def run(
        self, identity: Identity, request: Request, origin: str, memory: WorkMemory, *, acknowledges: bool = False
    ) -> RoundResult:
        """`memory` then holds the reply. A client that `acknowledges` has its cursor moved by its acks alone."""
        note(client=request.header.client_id[:MAX_KEY_BYTES], commits=len(request.commits))
        self._limiter.admit(identity.actor, sum([len(commit.operations) for commit in request.commits]) or 1)
        with self._open.holding(identity.actor):
            return await self._run(_Round(identity, request, origin, memory, acknowledges))

    async def _run(self, round: _Round) -> RoundResult:
        request = round.request
        ledger, header = self._ledger, request.header
        check_client_id(header.client_id)
        if request.wire > 1 and header.log_epoch is None and request.commits:
            raise invalid("a request that pushes must carry the log epoch")
        head = await (ledger.known() if request.commits else ledger.current())
        if header.log_epoch not in (None, head.epoch):
            head, _ = await ledger.read([])  # A reset costs the client its rows, so memory is not trusted with it.
        stale = request.wire > 1 and header.log_epoch != head.epoch
        if stale and header.log_epoch is not None:
            await self._epochs.refuse_foreign(header.log_epoch)
        if stale or (request.wire == 1 and head.rotated) or not self._app.schema.serves(header.schema_version):
            return self._turn_away(request, head, reset=stale)
        try:
            with BodyMemory(round.memory.account, round.identity.actor) as held_results:
                return await self._serve(round, PinnedReader(ledger, head), held_results)
        except EpochChanged:
            return self._turn_away(request, await ledger.known(), reset=True)

    def opening(self, wire: int, epoch: str, *, reset: bool = False, floor: int | None = None) -> bytes:
        header = RespHeader(floor, self._app.schema.version, epoch, reset)
        return opening(wire, "response") + encode_frame(header, wire)

    def _turn_away(self, request: Request, head: Head, *, reset: bool) -> RoundResult:
        if request.wire == 1 and head.rotated:
            raise SyncError("sync.client_wire_unsupported", "this partition's log was reset; upgrade to wire version 2")
        schema, version = self._app.schema, request.header.schema_version
        # A client ahead of the server is told the server's version, and one behind it the oldest served.
        floor = None if schema.serves(version) else min(max(version, schema.floor), schema.version)
        note(outcome="reset" if floor is None else "schema_floor")
        return RoundResult([self.opening(request.wire, head.epoch, reset=reset, floor=floor), END])

    async def _serve(self, round: _Round, reader: PinnedReader, held_results: BodyMemory) -> RoundResult:
        identity, request, _, memory, acknowledges = round
        app, header, epoch = self._app, request.header, reader.head.epoch
        registration = check_pull(request, app.schema, app.limits) if request.pull else b""
        access = await self._resolver.resolve(identity, header.client_id)
        await self._client_cap.admit(reader, header.client_id, identity.actor)
        push = Push(identity, header.client_id, epoch, header.schema_version, access.allowed)
        outcomes = await self._queue.submit(push, request.commits) if request.commits else []
        pushed = list(zip(request.commits, outcomes, strict=True))
        results = [
            push_result(commit.client_commit_id, each, app.schema, header.schema_version) for commit, each in pushed
        ]
        # Counted as a body, they leave the pull free to wait for memory.
        if (size := sum(map(len, results))) > SMALL_RESULTS_BYTES and not held_results.take(REPLY_COPIES * size):
            memory.hold(REPLY_COPIES * size)
        record = None
        if request.pull:
            await self._client_cap.admit_subscriptions(reader, header.client_id, identity.actor, registration)
            record = await self._clients.register(reader, header.client_id, identity.actor, registration)
        sections = None
        if request.pull and record:
            # A bootstrap's cursor is its pin, and the rows up to there are still on their way.
            held = (each.cursor if each.bootstrap_state is None else 0 for each in request.subscriptions)
            record.note_round(held, pushed=bool(request.commits))
            refused = _refusals(pushed, record, reader.head)
            sections, access = await self._pull(round, refused, access, reader, app.limits.reply_bytes - size)
            self._clients.move(epoch, header.client_id, record, _cursor(sections, record, acknowledges))
        # By now the client id is known to be this actor's.
        lease = await self._resolver.renew_lease(reader, identity, header.client_id, access, memory)
        parts = [self.opening(request.wire, epoch), *([encode_frame(lease, request.wire)] if lease else []), *results]
        return RoundResult(
            [*parts, *(part for section in sections or () for part in section.parts), END], sections, access
        )

    async def _pull(
        self, round: _Round, refused: Refusals, access: Access, reader: PinnedReader, room: int
    ) -> tuple[list[DraftSection], Access]:
        identity, request, origin, memory, _ = round
        assert request.pull is not None
        app, header, kept = self._app, request.pull, memory.used
        pager = Pager(app.limits, self._stores, reader, header, origin)

        async def pull(allowed: ScopeSets | None) -> list[DraftSection]:
            return await Pull(app, self._ledger, reader, pager, memory, room).run(request, header, allowed, refused)

        for _attempt in range(PULL_ATTEMPTS):
            sections = await memory.run(partial(pull, access.allowed))
            if not self._resolver.is_outdated(access):
                return sections, access
            # The reply may hold rows that were committed after the actor lost them.
            allowed, access = access.allowed, await self._resolver.resolve(identity, request.header.client_id, memory)
            if access.allowed == allowed:
                return sections, access
            del sections
            memory.keep_only(kept)
        raise Unavailable("the actor's access kept changing")


def _refusals(pushed: Sequence[tuple[PushCommit, Answer | PutOff]], record: ClientRecord, head: Head) -> Refusals:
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
