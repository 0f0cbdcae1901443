"""For `durable explain`: who may do what to each table and column."""

from collections.abc import Iterator
from typing import Any

from durable.app import App, hooks_of
from durable.app.registry import CommandHook, QueryHook
from durable.permissions.permit import USER_MARK, Permit, Roles, covers
from durable.protocol.scopes import ANY
from durable.schema.table import TENANT_WIDE, Table

_HOLDERS = "whoever holds its scopes"


def table_lines(app: App, table: Table[Any]) -> Iterator[str]:
    hooks = hooks_of(app)
    permit, is_servers = hooks.permits.by_table.get(table.name), table.name in hooks.server_tables
    yield f"{table.name}  ({_scopes(table, permit)})"
    for action, roles in (permit.roles if permit else dict.fromkeys(("read", "write"), frozenset([ANY]))).items():
        is_indirect = is_servers and bool(roles) and action != "read"
        yield f"  {action:<8}{_who(roles)}{', through commands only' * is_indirect}"
    for at in sorted({*permit.hidden, *permit.read_only}) if permit else ():
        assert permit is not None
        readers = _both(permit.roles["read"], permit.hidden.get(at))
        writers = _both(
            _both(permit.roles["insert"] | permit.roles["update"], permit.hidden.get(at)), permit.read_only.get(at)
        )
        yield f"  column {table.columns[at].name}: read by {_who(readers)}; written by {_who(writers)}"
    for into, _ in hooks.audits.get(table.name, ()):
        if kept := [table.columns[at].name for at in hooks.permits.kept_from(table, into)]:
            yield f"  its audit into {into.name} gets null for {', '.join(kept)}"
    for reference in (each for each in hooks.references if each.child is table and each.on_delete != "restrict"):
        done = "deletes its rows" if reference.on_delete == "cascade" else "clears its references"
        yield f"  whoever deletes from {reference.parent.name} also {done}"


def operation_lines(app: App) -> Iterator[str]:
    """For those that are not bound by their caller's rights."""
    for name, hook in hooks_of(app).operations.items():
        if isinstance(hook, CommandHook) and (hook.as_server or hook.as_role):
            yield f"the command {name} runs {'as the server' if hook.as_server else f'with the role {hook.as_role}'}"
        elif isinstance(hook, QueryHook) and hook.authorize:
            yield f"the query {name} reads every row, but hidden columns only by its caller's roles"


def _scopes(table: Table[Any], permit: Permit | None) -> str:
    if table.tenant_wide:
        return f"roles by the variable {TENANT_WIDE}" if permit else "for the whole tenant"
    needs = permit.needs if permit else None
    named = (" or " if needs == "any" else " and ").join(table.variables)
    return f"by {named}{'; a subscription needs only those that it names' * (needs is None and len(table.scopes) > 1)}"


def _both(one: Roles, other: Roles | None) -> Roles:
    """An actor that a column names may have any role."""
    if other is None or covers(other, one):
        return one
    return other if ANY in one else one & other | {role for role in one | other if role.startswith(USER_MARK) and other}


def _who(roles: Roles) -> str:
    named = (f"the actor in {role[1:]}" if role.startswith(USER_MARK) else role for role in sorted(roles))
    return _HOLDERS if ANY in roles else ", ".join(named) or "the server alone"
