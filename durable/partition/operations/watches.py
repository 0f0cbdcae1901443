"""Live queries over sockets of their own (REMOTE.md §6). A socket's attachment holds all that is known of it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property

import msgspec

from durable.app import App, hooks_of
from durable.app.registry import QueryHook
from durable.events import emit, log_error
from durable.identity import Identity
from durable.partition.base.alarm import Alarm, Job
from durable.partition.base.host import WATCH_PREFIX, Host, Socket
from durable.partition.operations.calls import Calls
from durable.partition.realtime.sender import MALFORMED, POLICY, RESTART, TOO_BIG, TRY_AGAIN
from durable.protocol import operations
from durable.protocol.errors import SyncError, retry_later
from durable.protocol.operations import Unwatch, Watch, bad_request

MAX_STATE_BYTES = 16_000
MAX_UNANSWERED_BYTES = 64 * 1024 * 1024
"""The runtime does not say what a client has read. So this bounds what it is sent between two signs of life."""
RETRY_MS = 5000
_LASTING = ("operation.unknown", "operation.forbidden", "operation.invalid_request", "sync.invalid_client_id")


class _Entry(msgspec.Struct, array_like=True, eq=False):
    """One watched query."""

    request: Watch
    is_new: bool = True
    """Until its client id has been checked."""
    failed: bool = False


class _State(msgspec.Struct, array_like=True):
    """What a socket's attachment holds."""

    identity: Identity
    entries: dict[str, _Entry] = {}


def _size(state: _State) -> int:
    try:
        return len(msgspec.msgpack.encode(state))
    except OverflowError:
        raise bad_request("a number in the parameters or the claims has more than 64 bits") from None


class _Watcher:
    """One open socket, with its watches."""

    def __init__(self, socket_id: str, socket: Socket, state: _State) -> None:
        self.id = socket_id
        self.socket = socket
        self.state = state
        self.dirty: dict[str, None] = {}
        self.running = False
        self.sent_bytes = 0

    def save(self) -> None:
        self.socket.store(msgspec.msgpack.encode(self.state))


class Watches:
    """Runs watched queries again when their tables change, and sends the results."""

    def __init__(self, app: App, host: Host, alarm: Alarm, calls: Calls) -> None:
        self._app = app
        self._host = host
        self._alarm = alarm
        self._calls = calls

    @cached_property
    def _watchers(self) -> dict[str, _Watcher]:
        found = {}
        for socket_id, socket in self._host.sockets():
            if socket_id.startswith(WATCH_PREFIX) and socket.is_open():
                try:
                    found[socket_id] = _Watcher(socket_id, socket, msgspec.msgpack.decode(socket.load(), type=_State))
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
        if len(self._watchers) >= self._app.limits.watch_sockets:
            raise SyncError("sync.websocket_connection_limit", "the partition has too many watch sockets open")
        state, socket_id = _State(identity), WATCH_PREFIX + self._host.token()
        if _size(state) > MAX_STATE_BYTES:
            raise bad_request(f"the identity of a watch socket may have at most {MAX_STATE_BYTES} bytes")
        self._watchers[socket_id] = _Watcher(socket_id, accept(socket_id), state)
        self._watchers[socket_id].save()
        emit("socket", state="open", route="watch", actor=identity.actor)

    def receive(self, socket_id: str, message: str | bytes | None) -> None:
        watcher = self._watchers.get(socket_id)
        if watcher is None or not self._is_live(watcher):
            return None
        if message is None or len(message) > self._app.limits.operation_bytes:
            return self._close(watcher, TOO_BIG, "operation.invalid_request")
        try:
            request = operations.decode(message.encode() if isinstance(message, str) else message, Watch | Unwatch)
        except SyncError as error:
            return self._close(watcher, MALFORMED, error.code)
        watcher.sent_bytes = 0
        if isinstance(request, Unwatch):
            watcher.state.entries.pop(request.watch_id, None)
            watcher.dirty.pop(request.watch_id, None)
            return watcher.save()
        try:
            self._add(watcher, request)
        except SyncError as error:
            self._send(watcher, operations.encode_error(error, "watch_error", watchId=request.watch_id))
        return None

    def closed(self, socket_id: str) -> None:
        if watcher := self._watchers.get(socket_id):
            self._close(watcher, 1000, "")

    def changed(self, tables: Collection[str]) -> None:
        hooks = hooks_of(self._app).operations

        def is_affected(_: _Watcher, entry: _Entry) -> bool:
            hook = hooks.get(entry.request.operation_id)
            return not isinstance(hook, QueryHook) or any(table.name in tables for table in hook.query.tables)

        if tables and self.has_sockets:
            self._rerun(is_affected)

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

    def _add(self, watcher: _Watcher, request: Watch) -> None:
        entries, most = watcher.state.entries, self._app.limits.watches_per_socket
        if request.watch_id in entries:
            raise bad_request("this watch id is in use")
        added = {**entries, request.watch_id: _Entry(request)}
        if len(added) > most or _size(_State(watcher.state.identity, added)) > MAX_STATE_BYTES:
            raise bad_request(f"a socket holds at most {most} watches, and {MAX_STATE_BYTES} bytes of them")
        watcher.state.entries = added
        watcher.save()
        self._schedule(watcher, request.watch_id)

    def _rerun(self, is_due: Callable[[_Watcher, _Entry], bool]) -> None:
        for watcher in self._watchers.values():
            for watch_id, entry in watcher.state.entries.items():
                if is_due(watcher, entry):
                    self._schedule(watcher, watch_id)

    def _schedule(self, watcher: _Watcher, watch_id: str) -> None:
        watcher.dirty[watch_id] = None
        if not watcher.running:
            watcher.running = True
            self._host.spawn(self._drain(watcher))

    async def _drain(self, watcher: _Watcher) -> None:
        try:
            while watcher.dirty and self._is_live(watcher):
                watch_id = next(iter(watcher.dirty))
                del watcher.dirty[watch_id]
                if entry := watcher.state.entries.get(watch_id):
                    await self._run(watcher, watch_id, entry)
        except Exception as error:
            log_error("socket.failed", error, partition=self._host.name)
            self._close(watcher, TRY_AGAIN, "")
        finally:
            watcher.running = False

    async def _run(self, watcher: _Watcher, watch_id: str, entry: _Entry) -> None:
        failure = None
        try:
            fields = await self._calls.query(watcher.state.identity, entry.request, new_client=entry.is_new)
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

    def _send(self, watcher: _Watcher, message: bytes) -> None:
        watcher.sent_bytes += len(message)
        if watcher.sent_bytes > MAX_UNANSWERED_BYTES:
            self._close(watcher, TRY_AGAIN, "")
        else:
            watcher.socket.send(self._host.binary(message))

    def _is_live(self, watcher: _Watcher) -> bool:
        expires_at = watcher.state.identity.expires_at_ms
        if not watcher.socket.is_open() or (expires_at is not None and expires_at <= self._host.now()):
            self._close(watcher, POLICY, "sync.auth_required")
        return watcher.id in self._watchers

    def _close(self, watcher: _Watcher, code: int, reason: str) -> None:
        if self._watchers.pop(watcher.id, None):
            emit("socket", state="closed", route="watch", actor=watcher.state.identity.actor, code=code, reason=reason)
            with suppress(Exception):
                watcher.socket.close(code, reason)
