"""What commands and queries have in common: finding one, reading its parameters, and authorizing its caller."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from durable.app import App, hooks_of
from durable.app.registry import CommandHook, QueryHook
from durable.app.rejection import Reject
from durable.app.views import Caller
from durable.events import log_error
from durable.identity import Identity
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.hook_runner import HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import Rights
from durable.protocol.errors import SyncError
from durable.protocol.operations import bad_request
from durable.schema.conversion import from_wire

H = TypeVar("H", CommandHook, QueryHook)


class Gate:
    """Its methods raise the SyncError that the caller is to get."""

    def __init__(self, app: App, host: Host, ledger: Ledger, resolver: ScopeResolver) -> None:
        self.is_outdated = resolver.is_outdated
        self._app = app
        self._host = host
        self._ledger = ledger
        self._resolver = resolver

    def find(self, name: str, kind: type[H]) -> H:
        hook = hooks_of(self._app).operations.get(name)
        if not isinstance(hook, kind):
            raise SyncError("operation.unknown", "the server has no such operation of this kind")
        return hook

    async def resolve(self, identity: Identity, memory: WorkMemory | None = None) -> Access:
        access = await self._resolver.resolve(identity, memory=memory)
        if access.rights is None:
            raise SyncError("operation.forbidden", "the actor's scopes could not be resolved")
        return access

    async def authorize(
        self,
        identity: Identity,
        rights: Rights,
        name: str,
        hook: Callable[[Caller, Any], object],
        params: Any,
        memory: WorkMemory,
    ) -> None:
        limits = self._app.limits
        with_roles = {variable: held for variable, held in rights.granted.items() if isinstance(held, dict)}
        scopes = {variable: sorted(held) for variable, held in rights.scopes.items()} | with_roles
        resolved = msgspec.structs.replace(identity, scopes=scopes)

        async def ask() -> object:
            with HookRunner(self._host, limits.hook_ms) as runner:
                state = await StagedState.committed(self._ledger, limits, memory)
                caller = Caller(resolved, state, runner, limits, rights.permits)
                try:
                    with self.blaming(name):
                        return await runner.call(lambda view: hook(view, params), caller)
                except Reject:
                    return False

        if await memory.run_aside(ask) is not True:
            raise SyncError("operation.forbidden", "the actor may not run this operation")

    @contextmanager
    def blaming(
        self, name: str, code: str = "operation.execution_failed", faults: tuple[type[Exception], ...] = (HookFailed,)
    ) -> Iterator[None]:
        try:
            yield
        except faults as error:
            log_error(code, error.__cause__ or error, partition=self._ledger.store.partition, operation=name)
            raise SyncError(code, "the operation failed; the server's log has the cause") from None


def params_of(given: object, kind: type[msgspec.Struct]) -> msgspec.Struct:
    try:
        if isinstance(given, dict):
            given = from_wire(given, kind, documents=False)
        return msgspec.convert({} if given is None else given, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise bad_request(f"the parameters are not valid: {error}") from None
