"""The parts of one partition, put together."""

from functools import cached_property
from typing import Protocol, assert_never

from durable.app import App, hooks_of
from durable.events import Reporter
from durable.partition.access.resolver import ScopeResolver
from durable.partition.admin.actions import AdminActions
from durable.partition.admin.check.checker import Checker
from durable.partition.admin.controls import Controls
from durable.partition.admin.deleter import Deleter
from durable.partition.admin.direct_reader import DirectReader
from durable.partition.admin.exporter import Exporter
from durable.partition.admin.importer import Importer
from durable.partition.admin.listings import Listings
from durable.partition.admin.loader import Loader
from durable.partition.admin.move.mover import Mover
from durable.partition.admin.row_browser import RowBrowser
from durable.partition.admin.swap import SwapListener
from durable.partition.admin.undo import progress, undo
from durable.partition.base.activity import Activity
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.client_positions import Positions
from durable.partition.base.client_records import Clients
from durable.partition.base.epochs import Epochs
from durable.partition.base.host import Bindings, Databases, Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.placement import Placement
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.suspensions import Suspensions
from durable.partition.commit.failures import Failures
from durable.partition.commit.queue import CommitQueue, GroupListener
from durable.partition.commit.server_writes import Writer
from durable.partition.jobs.blobs import Blobs
from durable.partition.jobs.pruning import Pruning
from durable.partition.jobs.reactions import ReactionRunner
from durable.partition.jobs.recount import Recount
from durable.partition.jobs.schedules import Schedules
from durable.partition.jobs.search_terms import SearchTerms
from durable.partition.memory.account import Account
from durable.partition.memory.budget import Budget
from durable.partition.operations.calls import Calls
from durable.partition.operations.gate import Gate
from durable.partition.operations.own_code import OwnCode
from durable.partition.operations.queries import Queries
from durable.partition.operations.watches import Watches
from durable.partition.pull.feed_cache import FeedCache
from durable.partition.pull.images import Images
from durable.partition.pull.pages import Stores
from durable.partition.pull.segments import Segments
from durable.partition.realtime.hub import Hub
from durable.partition.realtime.sender import POLICY, RESTART, TRY_AGAIN
from durable.partition.rounds.rounds import Rounds
from durable.partition.usage.blob_sizes import BlobSizes
from durable.partition.usage.client_ids import ClientCap
from durable.partition.usage.quotas import Quotas
from durable.settings import Quota
from durable.storage.store import Store

PARTS_BYTES = 24_000


class Listener(GroupListener, Protocol):
    """Hears of everything that changes the log."""

    def moved(self) -> None:
        """It has commits that this instance did not announce, or a new epoch."""


class Parts:
    """Makes each part once, and connects those that may not import each other."""

    def __init__(self, app: App, name: str, bindings: Bindings, host: Host, budget: Budget, listener: Listener) -> None:
        self.app, self.name, self.host = app, name, host
        self.account = account = Account(budget, name, host, app.limits.memory_wait_ms)
        self._bucket, given = bindings.bucket, bindings.database
        databases = given if isinstance(given, Databases) else Databases({"DB": given}, ["DB"])
        self._placement = Placement(databases, app.schema, name, host)
        store = Store(self._placement, app.schema, name, host.name, self._placement.follow)
        self.alarm = alarm = Alarm(host, self.run_job)
        self._placement.on_unfinished_move = lambda: alarm.within(Job.MOVE, 0)
        self.suspensions = Suspensions(host)
        self.activity = Activity(host, alarm)
        self.ledger = ledger = Ledger(store, host, account, self.activity, listener.moved)
        self.reporter = Reporter(hooks_of(app).on_event, host.now, host.spawn, name, self.activity.count_rows)
        self.resolver = ScopeResolver(app, host, account, ledger)
        self.limiter = RateLimiter(app.rate_cap, host.now)
        self._epochs = Epochs(host, name, self._placement.owner_of)
        # An app that merges needs the alarm in any case, for its clients' positions.
        self._clients = Clients(host, ledger, alarm, parks=not hooks_of(app).merges)
        self._positions = Positions(ledger, alarm)
        self._failures = Failures(host, app.retention.active_ms)
        self.quotas = quotas = Quotas(app.quota, host)
        self._client_cap = ClientCap(self._clients, quotas)
        self._queue = queue = CommitQueue(
            app, host, account, ledger, self._clients, bindings, quotas, self._failures, self.suspensions, listener
        )
        self.segments = Segments(app, host, ledger, alarm, bindings.bucket, bindings.signer)
        self._images = Images(app, host, account, ledger, self.segments)
        stores = Stores(self.segments, self._images)
        self.rounds = Rounds(
            app,
            ledger,
            self._epochs,
            self.resolver,
            self.limiter,
            queue,
            self._clients,
            self._client_cap,
            FeedCache(app, account),
            stores,
            self._failures,
            self._positions,
            lambda client_id, views: self.hub.views_changed(client_id, views),
        )
        self.recount = Recount(app, host, ledger, alarm, bindings.bucket, queue)
        blob_sizes = BlobSizes(host, ledger, bindings.bucket, quotas, self.recount.note_uncounted_blob)
        self.blobs = Blobs(app, host, ledger, alarm, bindings.bucket, queue, blob_sizes)
        self.pruning = Pruning(app, host, account, ledger, alarm, self._clients, queue, quotas, self._needed_after)
        self.reactions = ReactionRunner(app, host, account, ledger, alarm, queue, bindings.env)
        self.writer = Writer(app, host, ledger, queue, self._client_cap)
        gate = Gate(app, host, ledger, self.resolver)
        self._search_terms = SearchTerms(app, account, ledger, alarm)
        queries = Queries(app, host, account, ledger, gate, self._search_terms)
        self.calls = Calls(app, host, gate, self.limiter, queries, self.writer)
        self.reader = DirectReader(store, self._placement)
        self.own_code = OwnCode(app, ledger, self.reader.exists, queries, self.calls, self.writer)
        self.schedules = Schedules(app, host, ledger, alarm, self.writer, self.reader.exists)
        self.watches = Watches(app, host, account, alarm, gate, self.limiter, queries)

    @cached_property
    def hub(self) -> Hub:
        """Built on first use, since that reads every socket's attachment."""
        return Hub(
            self.app,
            self.host,
            self.account,
            self.ledger,
            resolver=self.resolver,
            clients=self._clients,
            client_cap=self._client_cap,
            positions=self._positions,
            rounds=self.rounds,
            alarm=self.alarm,
        )

    @cached_property
    def admin(self) -> AdminActions:
        app, host, account, ledger, reader = self.app, self.host, self.account, self.ledger, self.reader
        events = SwapListener(self._locked, self._replaced, self._tidy)
        importer = Importer(app, host, self._placement, self.alarm, self.blobs, self._bucket, events)
        mover = Mover(app, host, account, ledger, self._queue, self.alarm, reader, importer)
        controls = Controls(
            reader,
            self.recount,
            self.quotas,
            self.suspensions,
            self.reactions.retry,
            self._revoke,
            self.pruning.step,
            self.rotate_epoch,
            self.set_quota,
            self._shut_out,
        )
        return AdminActions(
            reader,
            Listings(reader, self._failures, self._clients, lambda: self.hub.cursors()),
            RowBrowser(app, reader),
            Exporter(app, host, reader),
            importer,
            Loader(app, self.name, self.writer),
            Deleter(host, self.name, importer, mover, self._bucket, self._deleting),
            mover,
            undo.Undo(app, host, account, ledger, reader, self.writer, self._bucket),
            Checker(app, host, account, ledger, reader, self._bucket, self.recount),
            self.activity,
            controls,
            self.schedules.listing,
        )

    def set_quota(self, quota: Quota | None) -> None:
        """A client whose commit waits tries again only at its next round, so the sockets are woken."""
        before = self.quotas.current
        self.quotas.replace(quota)
        if self.quotas.current != before:
            self.hub.wake_all()

    @property
    def cached_bytes(self) -> int:
        """What the parts hold beside their reservations and the recent commits."""
        leases = self.resolver.leases.cached_bytes if self.resolver.leases else 0
        others = self.limiter.cached_bytes + self._images.cached_bytes + self._failures.cached_bytes
        return PARTS_BYTES + self._clients.cached_bytes + self._positions.cached_bytes + leases + others

    def drop_caches(self) -> None:
        """Those that a partition can do without while it works."""
        self._clients.drop_cache()
        self._positions.drop_cache()
        if self.resolver.leases:
            self.resolver.leases.drop_cache()

    async def run_job(self, job: Job) -> None:
        match job:
            case Job.ACTIVITY:
                self.activity.save_if_due()
            case Job.BLOBS:
                await self.blobs.sweep()
            case Job.CURSORS:
                await self._clients.save_cursors()
                await self._positions.save()
            case Job.EXPIRY:
                self.hub.expire()
            case Job.HEARTBEAT:
                self.hub.beat()
            case Job.IMPORT:
                await self.admin.importer.go_on()
            case Job.MOVE:
                await self.admin.mover.go_on()
            case Job.PRUNE:
                await self.pruning.step()
                self.recount.start_if_due(await self.ledger.known())
            case Job.RECOUNT:
                await self.recount.step()
            case Job.REACTIONS:
                await self.reactions.step()
            case Job.RECOVER:
                await self.ledger.known()
            case Job.SCHEDULES:
                await self.schedules.step()
            case Job.SEARCH:
                await self._search_terms.step()
            case Job.SEGMENTS:
                await self.segments.sweep()
            case Job.WATCHES:
                self.watches.retry_failed()
            case _:
                assert_never(job)

    async def rotate_epoch(self) -> str:
        return (await self.ledger.rotate()).epoch

    def access_changed(self, actor: str) -> None:
        self.resolver.note_changes(actors=[actor])
        self.watches.access_changed(actor)
        self.hub.access_changed(actor)

    async def _revoke(self, actor: str) -> int:
        self.resolver.note_changes(actors=[actor])
        self._close_sockets(actor, POLICY, "sync.auth_required")
        return await self.resolver.leases.revoke_all(actor) if self.resolver.leases else 0

    async def _shut_out(self, actor: str | None) -> None:
        self._close_sockets(actor, TRY_AGAIN, "suspended")
        async with self._queue.turn():
            pass  # The group that was in flight may have held commits of theirs.

    def _needed_after(self) -> int | None:
        begun = progress.unfinished(self.host)
        return begun.selection.after if begun else None

    def _locked(self) -> None:
        self.ledger.forget()
        self._close_sockets(None, RESTART, "the partition is locked")

    def _replaced(self, former_name: str | None) -> None:
        self.ledger.discard_history(for_good=False)
        self._close_sockets(None, RESTART, "the log was reset")
        if former_name is not None:
            self._epochs.take_over(former_name)

    def _deleting(self) -> None:
        self.ledger.discard_history(for_good=True)
        self._close_sockets(None, RESTART, "the log was reset")

    def _tidy(self) -> None:
        self.blobs.sweep_later()
        self.reactions.wake()
        self.schedules.start()
        self.alarm.within(Job.RECOUNT, 0)

    def _close_sockets(self, actor: str | None, code: int, reason: str) -> None:
        self.watches.close_all(actor, code, reason)
        self.hub.close_all(actor, code, reason)
