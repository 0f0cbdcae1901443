"""Resolving what an actor is allowed (§3.2)."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from durable.app import App, hooks_of
from durable.app.rejection import Reject
from durable.app.views import Caller, lookups_of
from durable.errors import Outage, Unavailable
from durable.events import log_error
from durable.identity import Identity, normalize_scopes
from durable.partition.access.leases import Leases
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.memory.account import Account
from durable.partition.memory.reservation import WorkMemory
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import Rights, no_rights
from durable.protocol.errors import SyncError
from durable.protocol.responses import Lease
from durable.storage.head import Head
from durable.storage.lookups import Lookup

REMEMBERED_ACTORS = 1000
REPORTED_ROLES = 20


class Access(NamedTuple):
    """An actor's rights, and what they depend on."""

    actor: str
    rights: Rights | None
    """None when the resolver has a bug or refused the actor. Then nothing is allowed."""
    tick: int | None
    """When the resolving began, by the resolver's count of changes."""
    lookups: Sequence[Lookup] = ()
    """The rows that the resolver read."""
    until: int | None = None
    """Set when the scopes come from a lease, to when that ends."""

    @property
    def allowed(self) -> Rights:
        """For those who need not tell a failure from holding nothing."""
        return self.rights or no_rights()


class ScopeResolver:
    """Resolves scopes, and can tell whether an answer may have gone out of date since it was begun."""

    def __init__(self, app: App, host: Host, account: Account, ledger: Ledger) -> None:
        self._app = app
        self._account = account
        self._host = host
        self._ledger = ledger
        self.leases = Leases(app.lease_ms, host, ledger) if app.lease_ms else None
        self._permits = hooks_of(app).permits
        self._reported_roles: set[str] = set()
        self._tick = 0
        self._tables: dict[str, int] = {}
        self._actors: dict[str, int] = {}
        self._everyone = 0

    def note_changes(self, tables: Iterable[str] = (), actors: Iterable[str] = (), *, everyone: bool = False) -> None:
        self._tick += 1
        self._tables.update(dict.fromkeys(tables, self._tick))
        self._actors.update(dict.fromkeys(actors, self._tick))
        if everyone or len(self._actors) > REMEMBERED_ACTORS:
            self._everyone, self._actors = self._tick, {}

    def is_outdated(self, access: Access) -> bool:
        changes = (self._tables.get(lookup.table.name, 0) for lookup in access.lookups)
        return (
            access.tick is not None and max(self._everyone, self._actors.get(access.actor, 0), *changes) > access.tick
        )

    async def resolve(
        self,
        identity: Identity,
        client_id: str | None = None,
        memory: WorkMemory | None = None,
        head: Head | None = None,
    ) -> Access:
        """Given a client id, that client's lease may stand in for a resolver that reports an outage.

        A caller that holds `memory` must pass it, so that the resolver does not wait for that. With a `head`,
        reads in another epoch raise EpochChanged.
        """
        tick = self._tick
        if (hook := hooks_of(self._app).scope_resolver) is None:
            access = Access(identity.actor, Rights(self._permits, identity.scopes, identity.actor), tick)
        else:
            try:
                memory = memory or WorkMemory(self._account, identity.actor)
                access = await memory.run_aside(partial(self._ask_resolver, hook, identity, memory, head))
            except Outage:
                if self.leases is None or client_id is None:
                    raise
                leased, until = await self.leases.redeem(client_id, identity.actor)
                return Access(identity.actor, Rights(self._permits, leased, identity.actor), tick, until=until)
        if access.rights is not None:
            self._check_names(access.rights, identity.partition)
        return access

    def _check_names(self, rights: Rights, partition: str) -> None:
        if not rights.scopes.keys() <= self._app.schema.variables:
            unknown = sorted(rights.scopes.keys() - self._app.schema.variables)[:10]
            log_error("scopes.undeclared", partition=partition, variables=unknown)
            raise SyncError("sync.invalid_subscription", "the actor's scopes name a variable that no table declares")
        for role in sorted(rights.unknown_roles):
            if role[:100] not in self._reported_roles and len(self._reported_roles) < REPORTED_ROLES:
                self._reported_roles.add(role[:100])
                log_error("role.undeclared", partition=partition, role=role[:100])

    async def renew_lease(
        self, reader: PinnedReader, identity: Identity, client_id: str, access: Access, memory: WorkMemory
    ) -> Lease | None:
        """Called last in a round, whose own commits may have changed the scopes. The client id is the actor's."""
        if self.leases is None:
            return None
        if access.until is None and self.is_outdated(access):
            access = await self.resolve(identity, client_id, memory)
        if access.until is not None or self.is_outdated(access):
            return None
        lease = await self.leases.issue(reader, client_id, identity.actor, access.rights)
        return None if access.rights is None else lease

    async def _ask_resolver(
        self, hook: Callable[[Caller], object], identity: Identity, memory: WorkMemory, head: Head | None
    ) -> Access:
        limits, tick, rights = self._app.limits, self._tick, None
        with HookRunner(self._host, limits.hook_ms) as runner:
            state = await StagedState.committed(self._ledger, limits, memory, head)
            caller = Caller(identity, state, runner, limits, self._permits)
            try:
                granted = await runner.call(normalize_scopes, await runner.call(hook, caller))
                rights = Rights(self._permits, granted, identity.actor)
            except HookExpired as error:
                # Clients purge their rows when a resolver fails, and slowness is no reason for that.
                raise Unavailable("the scope resolver ran past its deadline") from error
            except (HookFailed, Reject) as error:
                log_error("resolver.failed", error.__cause__ or error, partition=identity.partition)
        return Access(identity.actor, rights, tick, lookups_of(caller))
