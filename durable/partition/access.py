"""Resolving what an actor is allowed (§3.2)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from durable.app import App
from durable.identity import Identity
from durable.log import log_error
from durable.partition.candidate import Candidate
from durable.partition.guard import Guard, HookExpired, HookFailed
from durable.partition.host import Host
from durable.partition.reader import Reader
from durable.partition.rejection import Reject
from durable.partition.view import Caller
from durable.protocol.errors import SyncError
from durable.protocol.scopes import ScopeSets, as_sets
from durable.schema.columns import render_key
from durable.storage.database import Unavailable
from durable.storage.lookups import Lookup


class Access(NamedTuple):
    allowed: ScopeSets | None
    """None when the resolver has a bug or refused the actor. Then nothing is allowed."""
    lookups: Sequence[Lookup] = ()
    """The rows that the resolver read."""


async def resolve(app: App, host: Host, reader: Reader, identity: Identity) -> Access:
    access = (
        await _ask_resolver(app, host, reader, identity) if app._scope_resolver else Access(as_sets(identity.scopes))
    )
    if access.allowed and not access.allowed.keys() <= app.schema.variables:
        unknown = sorted(access.allowed.keys() - app.schema.variables)[:10]
        log_error("scopes.undeclared", partition=identity.partition, variables=unknown)
        raise SyncError("sync.invalid_subscription", "the actor's scopes name a variable that no table declares")
    return access


async def _ask_resolver(app: App, host: Host, reader: Reader, identity: Identity) -> Access:
    assert app._scope_resolver is not None
    guard = Guard(host, app.limits.hook_ms)
    caller = Caller(identity, Candidate(reader, app.limits), guard, app.limits)
    allowed = None
    try:
        allowed = await guard.call(_normalize, await guard.call(app._scope_resolver, caller))
    except HookExpired as error:
        # Clients purge their rows when a resolver fails, and slowness is no reason for that.
        raise Unavailable("the scope resolver ran past its deadline") from error
    except (HookFailed, Reject) as error:
        log_error("resolver.failed", error.__cause__ or error, partition=identity.partition)
    finally:
        guard.closed = True
    return Access(allowed, list(caller._lookups))


def _normalize(result: object) -> ScopeSets:
    if not isinstance(result, Mapping):
        raise TypeError("a scope resolver must return a mapping from scope variables to values")
    allowed = {}
    for variable, given in result.items():
        values = [given] if isinstance(given, str | int) else list(given)
        if not isinstance(variable, str) or not all(isinstance(value, str | int) for value in values):
            raise TypeError("scope variables and values must be text")
        allowed[variable] = frozenset(map(render_key, values))
    return allowed
