"""For `durable explain`: who may do what to each table and column."""

from collections.abc import Collection, Iterator
from typing import Any

from durable.app import App, hooks_of
from durable.app.registry import QueryHook, Registry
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
    yield from _notes(hooks, permit) if permit else ()


def _notes(hooks: Registry, permit: Permit) -> Iterator[str]:
    table, fill = permit.table, hooks.fills.get(permit.table.name)
    every = [*permit.roles.values(), *permit.read_only.values()]
    for name in sorted({role[1:] for roles in every for role in roles if role.startswith(USER_MARK)}):
        is_guarded = table.positions[name] in (*(fill.roles if fill else ()), *permit.read_only, *permit.hidden)
        if not is_guarded and f"{USER_MARK}{name}" not in permit.roles["insert"]:
            yield f"  note: whoever writes a row can set {name} to any actor; fill or read_only would guard it"
    acting = {role for each in hooks.permits.by_table.values() for roles in each.roles.values() for role in roles}
    for role in sorted(permit.named_roles - acting):
        yield f"  note: no permit gives the role {role} any action"


def operation_lines(app: App, names: Collection[str]) -> Iterator[str]:
    """For those that are named, or else all that are not bound by their caller's rights."""
    hooks = hooks_of(app)
    for name, hook in hooks.operations.items():
        if names and name not in names:
            continue
        if isinstance(hook, QueryHook):
            if hook.authorize and hooks.permits.by_table:
                yield f"the query {name} reads every row, but hidden columns only by its caller's roles"
        elif hook.as_role:
            is_unknown = hook.as_role not in hooks.permits.roles
            yield f"the command {name} runs with the role {hook.as_role}{', which no permit names' * is_unknown}"
        elif hook.as_server or names:
            yield f"the command {name} runs as {'the server' if hook.as_server else 'its caller'}"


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
