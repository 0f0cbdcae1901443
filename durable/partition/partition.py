"""One partition: its parts put together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import msgspec

from durable.app import App, hooks_of
from durable.errors import Unavailable
from durable.events import Reporter, Span, log_error
from durable.identity import SIGNED_ACTOR, Identity
from durable.limits import Limits
from durable.partition.access.resolver import ScopeResolver
from durable.partition.admin.actions import AdminActions, Controls
from durable.partition.admin.deleter import Deleter
from durable.partition.admin.direct_reader import DirectReader, conflict
from durable.partition.admin.exporter import Exporter
from durable.partition.admin.importer import Importer
from durable.partition.admin.listings import Listings
from durable.partition.admin.swap import Events
from durable.partition.base.activity import Activity
from durable.partition.base.alarm import Alarm
from durable.partition.base.client_records import Clients
from durable.partition.base.epochs import Epochs
from durable.partition.base.host import WATCH_PREFIX, Bindings, Databases, Host, Socket
from durable.partition.base.ledger import Ledger
from durable.partition.base.memory import Isolate, MemoryReservation
from durable.partition.base.placement import Placement
from durable.partition.base.requests import Body, decode_request, read_body
from durable.partition.commit.failures import Failures
from durable.partition.commit.group import StagedGroup
from durable.partition.commit.queue import CommitQueue
from durable.partition.commit.server_writes import Writer
from durable.partition.commit.write import CommittedGroup
from durable.partition.jobs.blobs import Blobs
from durable.partition.jobs.pruning import Pruning
from durable.partition.jobs.reactions import ReactionRunner
from durable.partition.operations.calls import Calls
from durable.partition.operations.watches import Watches
from durable.partition.pull.images import Images
from durable.partition.pull.pages import Stores
from durable.partition.pull.segments import Segments
from durable.partition.realtime.hub import Hub
from durable.partition.realtime.sender import POLICY, RESTART, TRY_AGAIN
from durable.partition.sync_round import Rounds
from durable.protocol import jsontext, operations
from durable.protocol.errors import RETRY_LATER, SyncError, invalid, retry_later
from durable.protocol.scopes import ScopeLists, effective_scopes, scope_digest
from durable.protocol.verdict import Verdict
from durable.rpc import ServerCommit
from durable.storage.database import is_locked
from durable.storage.store import Store


class Partition:
    """The methods that serve a request raise only SyncError."""

    def __init__(self, app: App, name: str, bindings: Bindings, host: Host, isolate: Isolate) -> None:
        self.name = name
        self._app = app
        self._host = host
        self._isolate = isolate
        self._bucket, given = bindings.bucket, bindings.database
        self._placement = Placement(
            given if isinstance(given, Databases) else Databases({"DB": given}, ["DB"]), app.schema, name, host
        )
        self._ledger = ledger = Ledger(Store(self._placement, app.schema, name, owner=host.name), host, isolate)
        self._epochs = Epochs(host, name, self._placement.owner_of)
        self._alarm = Alarm(host)
        self._activity = Activity(host, self._alarm)
        self._reporter = Reporter(hooks_of(app).on_event, host.now, host.spawn, name)
        self._reporter.on_cost = self._activity.count_rows
        self._resolver = ScopeResolver(app, host, ledger)
        self._clients = Clients(host, ledger, self._alarm)
        self._failures = Failures(host, app.retention.active_ms)
        self._queue = CommitQueue(app, host, ledger, bindings, self._failures, self)
        self._segments = Segments(app, host, ledger, self._alarm, bindings.bucket, bindings.signer)
        self._blobs = Blobs(app, host, ledger, self._alarm, bindings.bucket, self._queue)
        self._pruning = Pruning(app, host, ledger, self._alarm, self._clients, self._queue)
        stores = Stores(self._segments, Images(app, host, isolate, ledger, self._segments))
        self._rounds = Rounds(app, ledger, self._epochs, self._resolver, self._queue, self._clients, stores)
        self._reactions = ReactionRunner(app, host, ledger, self._alarm, self._queue, bindings.env)
        self._writer = Writer(app, host, ledger, self._queue)
        self._calls = Calls(app, host, ledger, self._resolver, self._writer)
        self._watches = Watches(app, host, self._alarm, self._calls)
        ledger.on_move = self._moved
        self._alarm.jobs |= {
            "recover": ledger.known,
            "import": lambda: self._admin.importer.go_on(),
            "expiry": lambda: self.hub.expire(),
            "heartbeat": lambda: self.hub.beat(),
        }

    @cached_property
    def hub(self) -> Hub:
        """Built on first use, since that reads every socket's attachment."""
        return Hub(
            self._app,
            self._host,
            self._isolate,
            self._ledger,
            resolver=self._resolver,
            clients=self._clients,
            rounds=self._rounds,
            alarm=self._alarm,
        )

    async def sync(self, identity: Identity, body: Body, origin: str = "") -> bytes:
        with self._serving("sync", identity), MemoryReservation(self._isolate, self._host.now) as reservation:
            request = decode_request(await read_body(body, self._app.limits, reservation), self._app.limits)
            return b"".join((await self._rounds.run(identity, request, origin)).parts)

    async def connect(
        self, identity: Identity, client_id: str, accept: Callable[[str], Socket], origin: str = ""
    ) -> None:
        """`accept` opens the socket under the given id. It is called only if the connection is allowed."""
        with self._serving("realtime", identity, capped=True):
            await self.hub.connect(identity, client_id, origin, accept)

    async def watch(self, identity: Identity, accept: Callable[[str], Socket]) -> None:
        with self._serving("watch", identity, capped=True):
            self._watches.connect(identity, accept)

    def receive(self, socket_id: str, message: str | bytes | None) -> None:
        with Span(None, self._reporter):
            (self._watches if socket_id.startswith(WATCH_PREFIX) else self.hub).receive(socket_id, message)

    def closed(self, socket_id: str) -> None:
        with Span(None, self._reporter):
            (self._watches if socket_id.startswith(WATCH_PREFIX) else self.hub).closed(socket_id)

    async def operate(self, identity: Identity, body: Body) -> bytes:
        """Even a failure is an encoded reply."""
        limits = msgspec.structs.replace(self._app.limits, request_bytes=self._app.limits.operation_bytes)
        try:
            with self._serving("operations", identity), MemoryReservation(self._isolate, self._host.now) as reservation:
                return await self._calls.serve(identity, await read_body(body, limits, reservation))
        except SyncError as error:
            is_malformed = error.code == "sync.invalid_request"
            return operations.encode_error(operations.bad_request(error.message) if is_malformed else error)

    async def commit(self, identity: Identity, body: Body) -> tuple[Verdict, bool]:
        """A commit of the app's own code. Returns its verdict, and whether that was a stored one."""
        with self._serving("commit", identity), MemoryReservation(self._isolate, self._host.now) as reservation:
            request = msgspec.msgpack.decode(await read_body(body, self._app.limits, reservation), type=ServerCommit)
            verdict, replayed = await self._writer.commit(identity, request)
            return msgspec.structs.replace(verdict, row=None), replayed

    async def retry_reaction(self, seq: int, key: str) -> bool:
        return await self._reactions.retry(seq, key)

    async def locate_segment(self, identity: Identity, segment_id: str, scopes_header: str) -> str:
        """The R2 key of a segment, if the actor still holds the scopes that it was built for."""
        with self._serving("segment", identity, capped=True):
            try:
                requested = msgspec.convert(jsontext.parse(scopes_header), ScopeLists)
            except (ValueError, msgspec.ValidationError):
                raise invalid("X-Syncular-Scopes must be the subscription's scopes as JSON") from None
            effective = effective_scopes(requested, (await self._resolver.resolve(identity)).allowed or {})
            if effective is None:
                raise SyncError("sync.forbidden", "the actor does not hold these scopes")
            return await self._segments.locate(segment_id, scope_digest(effective))

    async def locate_signed_segment(self, identity: Identity, segment_id: str, digest: str) -> str:
        with self._serving("segment", identity):
            return await self._segments.locate(segment_id, digest)

    async def expect_blob(self, identity: Identity, blob_id: str) -> str:
        with self._serving("upload", identity, capped=identity.actor != SIGNED_ACTOR):
            return await self._blobs.expect(blob_id)

    async def confirm_blob(self, identity: Identity, blob_id: str, epoch: str) -> None:
        with self._serving("uploaded", identity):
            await self._blobs.confirm(blob_id, epoch, lambda: self._admin.reader.exists())

    async def authorize_blob(self, identity: Identity, blob_id: str) -> None:
        with self._serving("blob", identity, capped=True):
            await self._blobs.authorize(blob_id, (await self._resolver.resolve(identity)).allowed)

    async def revoke_lease(self, lease_id: str) -> bool:
        self._resolver.note_changes(everyone=True)  # So that no round in flight renews it from older scopes.
        actor = await self._resolver.leases.revoke(lease_id) if self._resolver.leases else None
        if actor is not None:
            self.access_changed(actor)
        return actor is not None

    async def rotate_epoch(self) -> str:
        return (await self._ledger.rotate()).epoch

    def access_changed(self, actor: str) -> None:
        self._resolver.note_changes(actors=[actor])
        self._watches.access_changed(actor)
        self.hub.access_changed(actor)

    async def alarm(self) -> None:
        with Span(None, self._reporter):
            await self._alarm.ring()
        self._activity.save()

    async def administer(self, action: str, body: Body, *, binary: bool = False) -> bytes:
        """An operator is told the cause of a fault."""
        with (
            Span("request", self._reporter, route=f"admin/{action}"),
            MemoryReservation(self._isolate, self._host.now) as reservation,
        ):
            try:
                return await self._admin.serve(action, await read_body(body, Limits(), reservation), binary=binary)
            except Unavailable as error:
                raise (conflict(str(error)) if is_locked(error) else SyncError(RETRY_LATER, str(error))) from None

    @cached_property
    def _admin(self) -> AdminActions:
        app, host, reader = self._app, self._host, DirectReader(self._ledger.store, self._placement)
        events = Events(self._locked, self._replaced, self._tidy)
        importer = Importer(app, host, self._placement, self._alarm, self._blobs, self._bucket, events)
        deleter = Deleter(host, self.name, importer, self._bucket, self._deleting)
        controls = Controls(self.retry_reaction, self._revoke, self._pruning.step, self.rotate_epoch)
        listings = Listings(app, reader, self._failures, lambda: self.hub.cursors())
        return AdminActions(reader, listings, Exporter(app, host, reader), importer, deleter, self._activity, controls)

    async def _revoke(self, actor: str) -> int:
        self._resolver.note_changes(actors=[actor])
        self._close_sockets(actor, POLICY, "sync.auth_required")
        return await self._resolver.leases.revoke_all(actor) if self._resolver.leases else 0

    def _locked(self) -> None:
        self._ledger.forget()
        self._close_sockets(None, RESTART, "the partition is locked")

    def _replaced(self, former_name: str | None) -> None:
        self._ledger.discard_history(for_good=False)
        self._close_sockets(None, RESTART, "the log was reset")
        if former_name is not None:
            self._epochs.take_over(former_name)

    def _deleting(self) -> None:
        self._ledger.discard_history(for_good=True)
        self._close_sockets(None, RESTART, "the log was reset")

    def _tidy(self) -> None:
        self._blobs.sweep_later()
        self._reactions.wake()

    def _close_sockets(self, actor: str | None, code: int, reason: str) -> None:
        self._watches.close_all(actor, code, reason)
        self.hub.close_all(actor, code, reason)

    @contextmanager
    def _serving(self, route: str, identity: Identity, *, capped: bool = False) -> Iterator[None]:
        with Span("request", self._reporter, route=route, actor=identity.actor):
            try:
                if identity.partition != self.name:
                    raise RuntimeError("a request for another partition reached this object")
                if capped:
                    self._resolver.admit(identity.actor)
                yield
                self._pruning.note_activity()
            except SyncError:
                raise
            except Exception as error:
                log_error("request.failed", error)
                raise retry_later() from None

    def written(self, group: CommittedGroup) -> None:
        tables = group.tables
        self._resolver.note_changes(tables, group.changed_actors)
        with self._telling_sockets():
            self.hub.written(group)
        with self._telling_sockets():
            self._watches.changed(tables)
            for actor in group.changed_actors:
                self._watches.access_changed(actor)
        with _isolated():
            if group.has_released_blobs:
                self._blobs.sweep_later()
        with _isolated():
            self._pruning.note_activity()
        with _isolated():
            self._activity.count_commits(len(group.entries), group.rejections)

    def _moved(self) -> None:
        self._resolver.note_changes(self._app.schema.tables)
        with self._telling_sockets():
            self.hub.moved()
        with self._telling_sockets():
            self._watches.changed(self._app.schema.tables)
        if hooks_of(self._app).handlers and self._ledger.announced:
            self._reactions.wake()  # A restore may have brought back some that are due.

    def writing(self, group: StagedGroup) -> None:
        if any(commit.reactions for commit in group.applied):
            self._reactions.wake()

    def doubted(self, group: StagedGroup | None) -> None:
        """A request would find out what became of the batch. Sockets must not have to wait for one."""
        with self._telling_sockets():
            for actor in sorted(group.changed_actors if group else ()):
                self.access_changed(actor)
            if self._ledger.head is None and (self.hub.has_sockets or self._watches.has_sockets):
                self._alarm.within("recover", 0)
        if group and group.released_blobs:
            self._blobs.sweep_later()

    @contextmanager
    def _telling_sockets(self) -> Iterator[None]:
        """If that fails, they are closed, so that no client is left believing that nothing has happened."""
        try:
            yield
        except Exception as error:
            log_error("fanout.failed", error)
            for _, socket in self._host.sockets():
                with suppress(Exception):
                    socket.close(TRY_AGAIN, "")


@contextmanager
def _isolated() -> Iterator[None]:
    """For work that follows a commit, and must keep neither its reply nor other such work from happening."""
    try:
        yield
    except Exception as error:
        log_error("fanout.failed", error)
