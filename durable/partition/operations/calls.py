"""Running a registered command or query for a caller (REMOTE.md §2, §3, §5)."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec

from durable.app import App, hooks_of
from durable.app.mutations import changes_of
from durable.app.registry import CommandHook, QueryHook
from durable.app.rejection import Reject
from durable.app.views import Caller, Command
from durable.app.writes import Rejected, Write, is_too_long
from durable.errors import Unavailable
from durable.events import log_error, note
from durable.identity import Identity
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.hook_runner import HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger, Results
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.requests import check_client_id, taken_client_id
from durable.partition.base.single_flight import SingleFlight
from durable.partition.commit.reply import command_result
from durable.partition.commit.server_writes import Writer, compact
from durable.partition.rows.staged_state import StagedState
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.protocol.operations import CommandRequest, QueryRequest, Watch, bad_request
from durable.protocol.scopes import ScopeSets
from durable.protocol.verdict import Verdict
from durable.storage import clients as clients_sql
from durable.storage.database import Misread, Refused, Statement
from durable.storage.head import Head

H = TypeVar("H", CommandHook, QueryHook)

CONCURRENT_QUERIES = 2
QUERY_ATTEMPTS = 3


class Calls:
    """Authorizes and runs commands and queries."""

    def __init__(
        self, app: App, host: Host, ledger: Ledger, resolver: ScopeResolver, limiter: RateLimiter, writer: Writer
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._resolver = resolver
        self._limiter = limiter
        self._writer = writer
        self._turns = asyncio.Semaphore(CONCURRENT_QUERIES)
        self._single_flight: SingleFlight[tuple[Head, Results]] = SingleFlight(host)
        self._open = 0

    async def serve(self, identity: Identity, body: bytes | bytearray) -> bytes:
        if self._open >= self._app.limits.open_rounds:
            raise SyncError("sync.rate_limited", "the partition has too many operations in flight")
        self._open += 1
        try:
            request = operations.decode(body, QueryRequest | CommandRequest)
            note(operation=request.operation_id)
            if isinstance(request, CommandRequest):
                self._limiter.admit(identity.actor)
                return await self._command(identity, request)
            return operations.encode("query", **await self.query(identity, request))
        finally:
            self._open -= 1

    def find(self, name: str, kind: type[H]) -> H:
        hook = hooks_of(self._app).operations.get(name)
        if not isinstance(hook, kind):
            raise SyncError("operation.unknown", "the server has no such operation of this kind")
        return hook

    async def query(
        self, identity: Identity, request: QueryRequest | Watch, *, new_client: bool = True
    ) -> dict[str, object]:
        """The fields of a result or a snapshot."""
        check_client_id(request.client_id)
        if new_client:
            self._limiter.admit(identity.actor)
        query, authorize, _ = self.find(request.operation_id, QueryHook)
        params, ledger = _params(request.params, query.params), self._ledger
        sent = request.params if isinstance(request.params, dict) else {}
        owner = clients_sql.actors([request.client_id] if new_client else [])
        access = await self._resolve(identity)
        for _ in range(QUERY_ATTEMPTS):
            allowed = access.allowed or {}
            if authorize is not None:
                await self._authorize(identity, allowed, request.operation_id, authorize, params)
            statement = query.statement(identity.partition, params, sent, allowed, self._app.limits.query_bytes)
            statements = (statement, *owner)
            with self._blaming(request.operation_id, "operation.query_failed", (Misread, Refused, ValueError)):
                # Watches that ask the same after the same commit share one read.
                key = ledger.epoch, ledger.announced, statements
                head, (records, *bound) = await self._single_flight.join(key, partial(self._read, statements))
                if any(actor != identity.actor for found in bound for _, actor in found):
                    raise taken_client_id()
                if self._resolver.is_outdated(access):
                    access = await self._resolve(identity)
                if access.allowed == allowed:
                    return {"operationId": request.operation_id, "rows": query.rows(records), "maxCommitSeq": head.seq}
        raise Unavailable("the actor's access kept changing")

    async def _read(self, statements: tuple[Statement, ...]) -> tuple[Head, Results]:
        async with self._turns:
            return await self._ledger.read(statements)

    async def _command(self, identity: Identity, request: CommandRequest) -> bytes:
        check_client_id(request.client_id)
        name, limits = request.operation_id, self._app.limits
        hook = self.find(name, CommandHook)
        params = _params(request.params, hook.params)
        key = compact("remote-command", identity.actor, request.client_id), compact(name, request.request_id)
        if is_too_long(key[1]):
            raise bad_request("the request id is too long")
        allowed = (await self._resolve(identity)).allowed or {}
        await self._authorize(identity, allowed, name, hook.authorize, params)

        async def plan(state: StagedState) -> list[Write]:
            with HookRunner(self._host, limits.hook_ms) as runner:
                command = Command(identity, state, runner, limits, allowed, request.request_id)
                try:
                    with self._blaming(name):
                        returned = await runner.call(lambda view: hook.run(view, params), command)
                        changes = await runner.call(changes_of, returned or ())
                except Reject as reject:
                    raise Rejected(Verdict(None, 1, 0, reject.code, reject.message, reject.details)) from None
                if not changes:
                    raise bad_request("the command returned no mutation")
                return await self._writer.expand(command, changes)

        answer = await self._writer.submit(identity, allowed, key, plan, request.client_id)
        about = {"operationId": name, "requestId": request.request_id}
        return operations.encode("command", **about, **command_result(answer, self._app.schema))

    async def _resolve(self, identity: Identity) -> Access:
        access = await self._resolver.resolve(identity)
        if access.allowed is None:
            raise SyncError("operation.forbidden", "the actor's scopes could not be resolved")
        return access

    async def _authorize(
        self, identity: Identity, allowed: ScopeSets, name: str, authorize: Callable[[Caller, Any], object], params: Any
    ) -> None:
        limits = self._app.limits
        resolved = msgspec.structs.replace(identity, scopes={key: sorted(held) for key, held in allowed.items()})
        with HookRunner(self._host, limits.hook_ms) as runner:
            caller = Caller(resolved, await StagedState.committed(self._ledger, limits), runner, limits)
            try:
                with self._blaming(name):
                    granted = await runner.call(lambda view: authorize(view, params), caller)
            except Reject:
                granted = False
        if granted is not True:
            raise SyncError("operation.forbidden", "the actor may not run this operation")

    @contextmanager
    def _blaming(
        self, name: str, code: str = "operation.execution_failed", faults: tuple[type[Exception], ...] = (HookFailed,)
    ) -> Iterator[None]:
        try:
            yield
        except faults as error:
            log_error(code, error.__cause__ or error, partition=self._ledger.store.partition, operation=name)
            raise SyncError(code, "the operation failed; the server's log has the cause") from None


def _params(given: object, kind: type[msgspec.Struct]) -> msgspec.Struct:
    try:
        return msgspec.convert({} if given is None else given, kind)
    except msgspec.ValidationError as error:
        raise bad_request(f"the parameters are not valid: {error}") from None
