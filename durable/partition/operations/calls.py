"""Serving a request for a registered command or query (REMOTE.md §2, §5)."""

from functools import partial

from durable.app import App
from durable.app.registry import CommandHook
from durable.app.writes import is_too_long
from durable.events import log_error, note
from durable.identity import Identity
from durable.partition.base.host import Host
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.requests import check_client_id
from durable.partition.base.shares import Counted
from durable.partition.commit.queued import Answer
from durable.partition.commit.reply import command_result
from durable.partition.commit.server_writes import Writer, compact
from durable.partition.memory.reservation import WorkMemory
from durable.partition.operations.commands import CommandRun, result_for
from durable.partition.operations.gate import Gate, params_of
from durable.partition.operations.queries import Queries
from durable.permissions.rights import all_rights
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.protocol.operations import CommandRequest, QueryRequest, bad_request


class Calls:
    """Runs commands, and hands queries on."""

    def __init__(
        self, app: App, host: Host, gate: Gate, limiter: RateLimiter, queries: Queries, writer: Writer
    ) -> None:
        self._app = app
        self._run = partial(CommandRun, app, host, gate, writer)
        self._gate = gate
        self._limiter = limiter
        self._queries = queries
        self._open = Counted(app.limits.open_rounds, "the partition has too many operations in flight")

    async def serve(self, identity: Identity, body: bytes | bytearray, memory: WorkMemory) -> bytes:
        self._open.take(identity.actor)
        try:
            request = operations.decode(body, QueryRequest | CommandRequest)
            note(operation=request.operation_id)
            self._limiter.admit(identity.actor)
            if isinstance(request, CommandRequest):
                return await self._command(identity, request, memory)
            return operations.encode("query", **await self._queries.answer(identity, request, memory))
        finally:
            self._open.give_back(identity.actor)

    async def _command(self, identity: Identity, request: CommandRequest, memory: WorkMemory) -> bytes:
        check_client_id(request.client_id)
        name = request.operation_id
        hook = self._gate.find(name, CommandHook)
        params = params_of(request.params, hook.params)
        key = compact("remote-command", identity.actor, request.client_id), compact(name, request.request_id)
        if is_too_long(key[1]):
            raise bad_request("the request id is too long")
        access = await self._gate.resolve(identity)
        own = allowed = access.allowed
        await self._gate.authorize(identity, own, name, hook.authorize, params, memory)
        if hook.as_server:
            allowed = all_rights(self._app.schema.variables)
        elif hook.as_role:
            allowed = own.with_role(hook.as_role)
            if hook.as_role in allowed.unknown_roles:
                log_error("role.undeclared", role=hook.as_role, operation=name)
                raise SyncError("operation.execution_failed", "the operation failed; the server's log has the cause")

        run = self._run(identity, name, params, request.request_id, allowed, own)
        answer = await run.submit(key, request.client_id)
        if (answer.verdict.row or hook.result) and self._gate.is_outdated(access):
            own = (await self._gate.resolve(identity)).allowed  # The row or the result may be newer than its rights.
        about = {"operationId": name, "requestId": request.request_id, **result_for(answer.verdict, own)}
        return operations.encode("command", **about, **command_result(answer, self._app.schema, own))

    async def as_server(self, identity: Identity, name: str, given: object, key: str) -> Answer:
        """With every right, and no `authorize`."""
        params = params_of(given, self._gate.find(name, CommandHook).params)
        # No client's id has four parts.
        stored_as = compact("remote-command", identity.actor, "", "server"), compact(name, key)
        if is_too_long(stored_as[1]):
            raise bad_request("the key is too long")
        return await self._run(identity, name, params, key, all_rights(self._app.schema.variables), None).submit(
            stored_as
        )
