"""Live queries over sockets of their own (REMOTE.md §6)."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec

from durable.app import App, hooks_of
from durable.app.registry import QueryHook
from durable.errors import Unavailable
from durable.events import emit, log_error
from durable.identity import Identity
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import WATCH_PREFIX, Host, LargeMessage, Message, Socket
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.shares import actor_share
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import LastingMemory
from durable.partition.memory.tally import Tally
from durable.partition.operations.gate import Gate
from durable.partition.operations.queries import Queries
from durable.partition.operations.watcher import (
    MAX_STATE_BYTES,
    MAX_UNJUDGED_GROUPS,
    Touched,
    WatchEntry,
    Watcher,
    WatchState,
    can_see,
    touched_by,
)
from durable.partition.realtime.sender import MALFORMED, POLICY, RESTART, TOO_BIG, TRY_AGAIN
from durable.protocol import operations
from durable.protocol.errors import SyncError, retry_later
from durable.protocol.operations import Unwatch, Watch, bad_request
from durable.storage.commits import Logged

MAX_UNANSWERED_BYTES = 64 * 1024 * 1024
"""The runtime does not say what a client has read. So this bounds what it is sent between two signs of life."""
RETRY_MS = 5000
CAPPED_MS = 1000
"""How long a rerun is put off when its actor is past the rate cap."""
_LASTING = ("operation.unknown", "operation.forbidden", "operation.invalid_request", "sync.invalid_client_id")


class Watches:
    """Runs watched queries again when rows that they can see change, and sends the results."""

    def __init__(
        self, app: App, host: Host, account: Account, alarm: Alarm, gate: Gate, limiter: RateLimiter, queries: Queries
    ) -> None:
        self._app = app
        self._host = host
        self._alarm = alarm
        self._gate = gate
        self._limiter = limiter
        self._queries = queries
        self._memory = LastingMemory(account, "sockets")
        self._actor_bytes: Tally[str] = Tally()
        self._running = 0

    @cached_property
    def _watchers(self) -> dict[str, Watcher]:
        found = {}
        for socket_id, socket in self._host.sockets():
            if socket_id.startswith(WATCH_PREFIX) and socket.is_open():
                try:
                    found[socket_id] = Watcher(
                        socket_id, socket, msgspec.msgpack.decode(socket.load(), type=WatchState)
                    )
                    self._count(found[socket_id], found[socket_id].memory_bytes)
                except Exception as error:
                    log_error("socket.unreadable", error)
                    socket.close(RESTART, "")
        return found

    @property
    def has_sockets(self) -> bool:
        return bool(hooks_of(self._app).operations and self._watchers)

    def connect(self, identity: Identity, accept: Callable[[str], Socket]) -> None:
        for watcher in list(self._watchers.values()):
            self._is_live(watcher)
        most = self._app.limits.watch_sockets
        own = sum([watcher.state.identity.actor == identity.actor for watcher in self._watchers.values()])
        if len(self._watchers) >= most or own >= actor_share(most) or not self._has_room(identity.actor):
            raise SyncError("sync.websocket_connection_limit", "the partition has too many watch sockets open")
        state, socket_id = WatchState(identity), WATCH_PREFIX + self._host.token()
        if state.size() > MAX_STATE_BYTES:
            raise bad_request(f"the identity of a watch socket may have at most {MAX_STATE_BYTES} bytes")
        watcher = self._watchers[socket_id] = Watcher(socket_id, accept(socket_id), state)
        watcher.save()
        self._count(watcher, watcher.memory_bytes)
        emit("socket", state="open", route="watch", actor=identity.actor)

    def receive(self, socket_id: str, message: Message) -> None:
        watcher = self._watchers.get(socket_id)
        if watcher is None or not self._is_live(watcher):
            return None
        if (message.size + 1 if isinstance(message, LargeMessage) else len(message)) > self._app.limits.operation_bytes:
            return self._close(watcher, TOO_BIG, "operation.invalid_request")
        if isinstance(message, LargeMessage):
            message = message.tag + message.read()
        try:
            request = operations.decode(message.encode() if isinstance(message, str) else message, Watch | Unwatch)
        except SyncError as error:
            return self._close(watcher, MALFORMED, error.code)
        watcher.sent_bytes = 0
        if isinstance(request, Unwatch):
            watcher.state.entries.pop(request.watch_id, None)
            watcher.dirty.pop(request.watch_id, None)
            self._count(watcher, watcher.memory_bytes)
            return watcher.save()
        try:
            self._add(watcher, request)
        except SyncError as error:
            self._send(watcher, operations.encode_error(error, "watch_error", watchId=request.watch_id))
        return None

    def closed(self, socket_id: str) -> None:
        if watcher := self._watchers.get(socket_id):
            self._close(watcher, 1000, "")

    def written(self, entries: Sequence[Logged]) -> None:
        if not entries or not self.has_sockets:
            return
        touched = touched_by(entries)
        for watcher in list(self._watchers.values()):
            may_change_access = watcher.state.entries and not touched.keys().isdisjoint(watcher.state.resolver_tables)
            if not may_change_access and not any(self._reads(each, touched) for each in watcher.state.entries.values()):
                continue
            if watcher.access is not None and not self._gate.is_outdated(watcher.access):
                self._judge(watcher, touched)
            elif len(watcher.unjudged) < MAX_UNJUDGED_GROUPS:
                watcher.unjudged.append(touched)
            else:
                watcher.dirty |= dict.fromkeys(watcher.state.entries)
            if watcher.dirty or watcher.unjudged:
                self._start(watcher)

    def moved(self) -> None:
        """The log has commits that this instance has not seen."""
        if self.has_sockets:
            self._rerun(lambda *_: True)

    def access_changed(self, actor: str) -> None:
        """Without a resolver, scopes come from the credentials. Then the client must present those again."""
        if hooks_of(self._app).scope_resolver is None:
            self.close_all(actor, POLICY, "sync.auth_required")
        self._rerun(lambda watcher, _: watcher.state.identity.actor == actor)

    def retry_failed(self) -> None:
        self._rerun(lambda _, entry: entry.failed)

    def close_all(self, actor: str | None, code: int, reason: str) -> None:
        for watcher in [each for each in self._watchers.values() if actor in (None, each.state.identity.actor)]:
            self._close(watcher, code, reason)

    def _add(self, watcher: Watcher, request: Watch) -> None:
        state, most = watcher.state, self._app.limits.watches_per_socket
        if request.watch_id in state.entries:
            raise bad_request("this watch id is in use")
        added = {**state.entries, request.watch_id: WatchEntry(request)}
        if len(added) > most or WatchState(state.identity, added).size() > MAX_STATE_BYTES:
            raise bad_request(f"a socket holds at most {most} watches, and {MAX_STATE_BYTES} bytes of them")
        if not self._has_room(state.identity.actor):
            raise SyncError("sync.rate_limited", "the partition's sockets hold too much memory")
        state.entries = added
        watcher.save()
        self._count(watcher, watcher.memory_bytes)
        watcher.dirty[request.watch_id] = None
        self._start(watcher)

    def _has_room(self, actor: str) -> bool:
        room = self._memory.room
        return room > 0 and self._actor_bytes.of(actor) < actor_share(self._memory.size + room)

    def _count(self, watcher: Watcher, size: int) -> None:
        self._actor_bytes.add(watcher.state.identity.actor, size - watcher.counted_bytes)
        watcher.counted_bytes = size
        self._memory.set(self._actor_bytes.total)

    def _reads(self, entry: WatchEntry, touched: Touched) -> bool:
        hook = hooks_of(self._app).operations.get(entry.request.operation_id)
        return not isinstance(hook, QueryHook) or any(table.name in touched for table in hook.query.tables)

    def _judge(self, watcher: Watcher, touched: Touched) -> None:
        """Marks the watches that can see one of the changes. In doubt a watch runs, and so reports what is wrong."""
        allowed = watcher.access.rights if watcher.access else None
        for watch_id, entry in watcher.state.entries.items():
            if watch_id not in watcher.dirty and watch_id not in watcher.put_off and self._reads(entry, touched):
                with suppress(SyncError):
                    if allowed is not None and not can_see(self._queries.visible(entry.request, allowed), touched):
                        continue
                watcher.dirty[watch_id] = None

    def _rerun(self, is_due: Callable[[Watcher, WatchEntry], bool]) -> None:
        for watcher in list(self._watchers.values()):
            if due := {key: None for key, entry in watcher.state.entries.items() if is_due(watcher, entry)}:
                watcher.dirty |= due
                self._start(watcher)

    def _start(self, watcher: Watcher) -> None:
        watcher.must_resolve = True
        if not watcher.running:
            watcher.running = True
            self._running += 1
            self._host.spawn(self._drain(watcher))

    async def _drain(self, watcher: Watcher) -> None:
        try:
            while (watcher.dirty or watcher.unjudged) and self._is_live(watcher):
                if watcher.must_resolve:
                    await self._resolve(watcher)
                if watcher.dirty:
                    watch_id = next(iter(watcher.dirty))
                    del watcher.dirty[watch_id]
                    if entry := watcher.state.entries.get(watch_id):
                        await self._run(watcher, watch_id, entry)
        except Exception as error:
            log_error("socket.failed", error, partition=self._host.name)
            self._close(watcher, TRY_AGAIN, "")
        finally:
            watcher.running = False
            self._running -= 1
            if not self._running:
                self._queries.stop_sharing()

    async def _resolve(self, watcher: Watcher) -> None:
        """Once for all of a socket's watches that are due."""
        unjudged, watcher.unjudged, watcher.must_resolve, watcher.access = watcher.unjudged, [], False, None
        with suppress(SyncError, Unavailable):
            access = await self._gate.resolve(watcher.state.identity)
            if self._is_live(watcher):
                watcher.adopt(access)
                self._count(watcher, watcher.memory_bytes)
        for touched in unjudged:
            self._judge(watcher, touched)

    async def _run(self, watcher: Watcher, watch_id: str, entry: WatchEntry) -> None:
        identity, failure = watcher.state.identity, None
        watcher.put_off.discard(watch_id)
        if not entry.is_new and self._is_put_off(watcher, watch_id, entry):
            return
        try:
            if entry.is_new:
                self._limiter.admit(identity.actor)
            fields = await self._queries.snapshot(identity, entry.request, watcher.access, new_client=entry.is_new)
        except SyncError as error:
            failure = error
        except Exception as error:
            log_error("watch.failed", error, partition=self._host.name)
            failure = retry_later()
        if watcher.state.entries.get(watch_id) is not entry or not self._is_live(watcher):
            return
        before = entry.is_new, entry.failed
        entry.is_new, entry.failed = entry.is_new and failure is not None, failure is not None and failure.retryable
        if entry.failed:
            self._alarm.within(Job.WATCHES, RETRY_MS)
        if failure and failure.code in _LASTING:
            del watcher.state.entries[watch_id]
        if failure or before != (entry.is_new, entry.failed):
            watcher.save()
        if failure:
            self._send(watcher, operations.encode_error(failure, "watch_error", watchId=watch_id))
        else:
            self._send(watcher, operations.encode("snapshot", watchId=watch_id, **fields))

    def _is_put_off(self, watcher: Watcher, watch_id: str, entry: WatchEntry) -> bool:
        """A rerun past the rate cap comes later. The client keeps its last snapshot meanwhile, and gets no error."""
        try:
            self._limiter.admit_rerun(watcher.state.identity.actor)
        except SyncError:
            watcher.put_off.add(watch_id)
            if not entry.failed:
                entry.failed = True
                watcher.save()
            self._alarm.within(Job.WATCHES, CAPPED_MS)
            return True
        # Those that ran longest ago go first, so that a busy watch does not take all of its actor's allowance.
        watcher.state.entries[watch_id] = watcher.state.entries.pop(watch_id)
        if self._watchers.pop(watcher.id, None):
            self._watchers[watcher.id] = watcher
        return False

    def _send(self, watcher: Watcher, message: bytes) -> None:
        watcher.sent_bytes += len(message)
        if watcher.sent_bytes > MAX_UNANSWERED_BYTES:
            self._close(watcher, TRY_AGAIN, "")
        else:
            watcher.socket.send(self._host.binary(message))

    def _is_live(self, watcher: Watcher) -> bool:
        expires_at = watcher.state.identity.expires_at_ms
        if not watcher.socket.is_open() or (expires_at is not None and expires_at <= self._host.now()):
            self._close(watcher, POLICY, "sync.auth_required")
        return watcher.id in self._watchers

    def _close(self, watcher: Watcher, code: int, reason: str) -> None:
        if self._watchers.pop(watcher.id, None):
            self._count(watcher, 0)
            emit("socket", state="closed", route="watch", actor=watcher.state.identity.actor, code=code, reason=reason)
            with suppress(Exception):
                watcher.socket.close(code, reason)
