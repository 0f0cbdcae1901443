"""One sync round, whichever transport carried it (§1.5, §1.6, §2.1)."""

from collections.abc import Callable

from durable.app import App, hooks_of
from durable.events import note
from durable.identity import Identity
from durable.limits import KIB, MAX_KEY_BYTES
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.client_positions import Positions
from durable.partition.base.client_records import Clients
from durable.partition.base.device_views import DeviceViews, Shown
from durable.partition.base.epochs import Epochs
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import EpochChanged, PinnedReader
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.requests import Request, check_client_id, check_pull
from durable.partition.base.shares import Counted
from durable.partition.commit.failures import Failures
from durable.partition.commit.origins import Origins
from durable.partition.commit.queue import CommitQueue
from durable.partition.commit.queued import Answer, Push
from durable.partition.commit.reply import push_result
from durable.partition.memory.reservation import BodyMemory, WorkMemory
from durable.partition.pull.feed_cache import FeedCache
from durable.partition.pull.pages import Stores
from durable.partition.pull.pull import REPLY_COPIES
from durable.partition.rounds.pull_half import PullHalf, PullParts, Round, RoundResult, unknown_to
from durable.partition.rounds.view_fence import ViewFence
from durable.partition.usage.client_ids import ClientCap
from durable.protocol.envelope import END, encode_frame, opening
from durable.protocol.errors import SyncError, invalid
from durable.protocol.responses import RespHeader
from durable.storage.head import Head
from durable.storage.positions import Position

SMALL_RESULTS_BYTES = 32 * KIB
"""The reservation of a request's body covers results of this size."""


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
        feeds: FeedCache,
        stores: Stores,
        failures: Failures,
        positions: Positions,
        on_new_views: Callable[[str, DeviceViews], None],
    ) -> None:
        self._app = app
        self._resolver = resolver
        self._limiter = limiter
        self._ledger = ledger
        self._epochs = epochs
        self._queue = queue
        self._clients = clients
        self._client_cap = client_cap
        self._pull_parts = PullParts(
            app,
            ledger,
            resolver,
            clients,
            feeds,
            stores,
            failures,
            positions,
            ViewFence(ledger, queue, clients),
            on_new_views,
        )
        self._open = Counted(app.limits.open_rounds, "the partition has too many requests in flight")

    async def run(
        self, identity: Identity, request: Request, origin: str, memory: WorkMemory, *, acknowledges: bool = False
    ) -> RoundResult:
        """`memory` then holds the reply. A client that `acknowledges` has its cursor moved by its acks alone."""
        note(client=request.header.client_id[:MAX_KEY_BYTES], commits=len(request.commits))
        self._limiter.admit(identity.actor, sum([len(commit.operations) for commit in request.commits]) or 1)
        self._open.take(identity.actor)
        try:
            return await self._run(Round(identity, request, origin, memory, acknowledges))
        finally:
            self._open.give_back(identity.actor)

    async def _run(self, round: Round) -> RoundResult:
        request = round.request
        ledger, header = self._ledger, request.header
        check_client_id(header.client_id)
        if request.wire > 1 and header.log_epoch is None and request.commits:
            raise invalid("a request that pushes must carry the log epoch")
        head = self._presumed(request) or await (ledger.known() if request.commits else ledger.current())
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

    def _presumed(self, request: Request) -> Head | None:
        """For a push that the witness gives no reason to turn away. Its group's read shows whether that is so."""
        head, header = self._ledger.presumed() if request.commits else None, request.header
        if head is None or not self._app.schema.serves(header.schema_version):
            return None
        return head if header.log_epoch == head.epoch or (request.wire == 1 and not head.rotated) else None

    def opening(self, wire: int, epoch: str, *, reset: bool = False, floor: int | None = None) -> bytes:
        return opening(wire, "response") + encode_frame(RespHeader(floor, self._app.schema.version, epoch, reset), wire)

    def _turn_away(self, request: Request, head: Head, *, reset: bool) -> RoundResult:
        if request.wire == 1 and head.rotated:
            raise SyncError("sync.client_wire_unsupported", "this partition's log was reset; upgrade to wire version 2")
        schema, version = self._app.schema, request.header.schema_version
        # A client ahead of the server is told the server's version, and one behind it the oldest served.
        floor = None if schema.serves(version) else min(max(version, schema.floor), schema.version)
        note(outcome="reset" if floor is None else "schema_floor")
        return RoundResult([self.opening(request.wire, head.epoch, reset=reset, floor=floor), END])

    async def _serve(self, round: Round, reader: PinnedReader, held_results: BodyMemory) -> RoundResult:
        identity, request, _, memory, _ = round
        app, header, epoch = self._app, request.header, reader.head.epoch
        registration = check_pull(request, app.schema, app.limits) if request.pull else b""
        access = await self._resolver.resolve(identity, header.client_id, head=reader.head)
        await self._client_cap.admit(reader, header.client_id, identity.actor)
        shown = await self._shown(request, registration, access, reader)
        push = Push(
            identity,
            header.client_id,
            epoch,
            header.schema_version,
            access.rights,
            shown=shown,
            origins=self._origins(request, epoch),
            registration=registration,
        )
        outcomes = await self._queue.submit(push, request.commits) if request.commits else []
        pushed = list(zip(request.commits, outcomes, strict=True))
        answers = [each for each in outcomes if isinstance(each, Answer)]
        if len(answers) == len(outcomes) and not all(each.replayed for each in answers):
            self._pull_parts.failures.clear_client(header.client_id)
        if push.origins and answers:
            await self._note_unrecorded_writes(push, push.origins, answers, reader.head)
        if any(each.verdict.row for each in answers) and self._resolver.is_outdated(access):
            access = await self._resolver.resolve(identity, header.client_id)  # The row may be newer than its rights.
        results = [
            push_result(commit.client_commit_id, each, app.schema, header.schema_version, access.allowed)
            for commit, each in pushed
        ]
        # Counted as a body, they leave the pull free to wait for memory.
        if (size := sum(map(len, results))) > SMALL_RESULTS_BYTES and not held_results.take(REPLY_COPIES * size):
            memory.hold(REPLY_COPIES * size)
        result = RoundResult([], access=access)
        if request.pull:
            await self._client_cap.admit_subscriptions(reader, header.client_id, identity.actor, registration)
            pull = PullHalf(self._pull_parts, round, reader, pushed, access, registration)
            result = await pull.run(app.limits.reply_bytes - size)
        # By now the client id is known to be this actor's.
        lease = await self._resolver.renew_lease(reader, identity, header.client_id, result.access or access, memory)
        parts = [self.opening(request.wire, epoch), *([encode_frame(lease, request.wire)] if lease else []), *results]
        return result._replace(parts=[*parts, *result.parts, END])

    def _origins(self, request: Request, epoch: str) -> Origins | None:
        hooks = hooks_of(self._app)
        if not request.commits or not (hooks.merges or (request.bases is not None and hooks.permits.by_table)):
            return None
        return Origins(request, hooks.merges, self._pull_parts.positions.of(epoch, request.header.client_id))

    async def _note_unrecorded_writes(self, push: Push, origins: Origins, answers: list[Answer], head: Head) -> None:
        """The client's next write may have been made over one of these."""
        learned = origins.learned([(each.verdict.seq, each.replayed) for each in answers], head)
        if learned != Position():
            await self._pull_parts.positions.save_now(push.epoch, push.client_id, learned)

    async def _shown(self, request: Request, registration: bytes, access: Access, reader: PinnedReader) -> Shown:
        """It matters only to an actor that may now write a column which its client has had as null."""
        rights, client_id, clients = access.allowed, request.header.client_id, self._clients
        if not rights.permits.by_table or not request.commits:
            return {}
        tables = {each.table for commit in request.commits for each in commit.operations if each.payload is not None}
        permits = filter(None, map(rights.permits.by_table.get, tables))
        if request.pull:  # The pull would make this call anyway.
            await self._client_cap.admit_subscriptions(reader, client_id, access.actor, registration)
            stored = (await clients.register(reader, client_id, access.actor, registration, lambda _: None)).views
        elif any(rights.listed(permit.table, roles) for permit in permits for roles in permit.hidden.values()):
            stored = await clients.views(reader, client_id, access.actor)
        else:
            stored = clients.known_views(reader.head.epoch, client_id)
        return {**(stored.shown if stored else {}), **unknown_to(request, rights, reader.head)}
