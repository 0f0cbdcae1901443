"""Serving a request for a registered command or query (REMOTE.md §2, §5)."""

from durable.app import App
from durable.app.mutations import changes_of
from durable.app.registry import CommandHook
from durable.app.rejection import Reject
from durable.app.views import Command
from durable.app.writes import Rejected, Write, is_too_long
from durable.events import log_error, note
from durable.identity import Identity
from durable.partition.base.hook_runner import HookRunner
from durable.partition.base.host import Host
from durable.partition.base.rate_cap import RateLimiter
from durable.partition.base.requests import check_client_id
from durable.partition.base.shares import Counted
from durable.partition.commit.reply import command_result
from durable.partition.commit.server_writes import Writer, compact
from durable.partition.memory.reservation import WorkMemory
from durable.partition.operations.gate import Gate, params_of
from durable.partition.operations.queries import Queries
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import all_rights
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.protocol.operations import CommandRequest, QueryRequest, bad_request
from durable.protocol.verdict import Verdict


class Calls:
    """Runs commands, and hands queries on."""

    def __init__(
        self, app: App, host: Host, gate: Gate, limiter: RateLimiter, queries: Queries, writer: Writer
    ) -> None:
        self._app = app
        self._host = host
        self._gate = gate
        self._limiter = limiter
        self._queries = queries
        self._writer = writer
        self._open = Counted(app.limits.open_rounds, "the partition has too many operations in flight")

    async def serve(self, identity: Identity, body: bytes | bytearray, memory: WorkMemory) -> bytes:
        with self._open.holding(identity.actor):
            request = operations.decode(body, QueryRequest | CommandRequest)
            note(operation=request.operation_id)
            self._limiter.admit(identity.actor)
            if isinstance(request, CommandRequest):
                return await self._command(identity, request, memory)
            return operations.encode("query", **await self._queries.answer(identity, request, memory))

    async def _command(self, identity: Identity, request: CommandRequest, memory: WorkMemory) -> bytes:
        check_client_id(request.client_id)
        name, limits = request.operation_id, self._app.limits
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

        async def plan(state: StagedState) -> list[Write]:
            with HookRunner(self._host, limits.hook_ms) as runner:
                command = Command(identity, state, runner, limits, allowed, request.request_id)
                try:
                    with self._gate.blaming(name):
                        returned = await runner.call(lambda view: hook.run(view, params), command)
                        changes = await runner.call(changes_of, returned or ())
                except Reject as reject:
                    raise Rejected(Verdict(None, 1, 0, reject.code, reject.message, reject.details)) from None
                if not changes:
                    raise bad_request("the command returned no mutation")
                return await self._writer.expand(command, state, changes)

        answer = await self._writer.submit(identity, allowed, key, plan, request.client_id, caller=own)
        if answer.verdict.row and self._gate.is_outdated(access):
            own = (await self._gate.resolve(identity)).allowed  # The row may be newer than its rights.
        about = {"operationId": name, "requestId": request.request_id}
        return operations.encode("command", **about, **command_result(answer, self._app.schema, own))
