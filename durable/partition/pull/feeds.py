"""What a client's subscriptions come to under its actor's rights (§3.2)."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from durable.app import App, hooks_of
from durable.partition.base.device_views import subscription_key
from durable.partition.pull.feed import Feed
from durable.permissions.rights import Rights
from durable.protocol.errors import SyncError
from durable.protocol.scopes import ANY, MINE, ScopeLists, effective_scopes
from durable.schema.table import Table

MAX_EXPANDED_VALUES = 10_000
"""Of all that "@mine" stands for in one request."""

Wanted = Sequence[tuple[str, str, ScopeLists]]
"""Each subscription's id, table and requested scopes."""


def feeds_for(app: App, rights: Rights | None, wanted: Wanted, version: int) -> list[Feed | None]:
    """None for each that is revoked. Raises SyncError."""
    feeds, room = list[Feed | None](), MAX_EXPANDED_VALUES
    ways = Counter(table for table, _ in {(table, frozenset(requested)) for _, table, requested in wanted})
    for name, table_name, requested in wanted:
        table = app.schema.table(table_name, version)
        if table is None or rights is None or (echo := _echo(app, rights, requested)) is None:
            feeds.append(None)
            continue
        if has_alias(app, requested) and (room := room - sum(map(len, echo.values()))) < 0:
            raise SyncError("sync.invalid_subscription", f"{MINE} stands for more than {MAX_EXPANDED_VALUES} values")
        # When one of a table's subscriptions is revoked, those by other variables can lose rows with it.
        is_kept = ways[table_name] > 1 or can_change(app, table, requested)
        key = subscription_key(name, table_name, requested) if is_kept else None
        feeds.append(Feed(table, echo, version, rights, key))
    return feeds


def segment_digests(app: App, rights: Rights | None, requested: ScopeLists) -> list[str]:
    """Of the segments that the actor may download. A download does not say which table it is for."""
    if rights is None or (echo := _echo(app, rights, requested)) is None:
        return []
    tables = [table for table in app.schema.tables.values() if requested.keys() <= table.variables.keys()]
    alike = tables if rights.permits.by_table else tables[:1]
    return [Feed(table, echo, app.schema.version, rights).segment_digest for table in alike]


def unexpanded(app: App, rights: Rights, requested: ScopeLists) -> list[str]:
    """The variables for which "@mine" meets a wildcard alone, and so stands for nothing."""
    asked = (variable for variable, values in requested.items() if app.expand_mine and MINE in values)
    return [variable for variable in asked if rights.scopes.get(variable) == frozenset([ANY])]


def has_alias(app: App, requested: ScopeLists) -> bool:
    return app.expand_mine and any(MINE in values for values in requested.values())


def _echo(app: App, rights: Rights, requested: ScopeLists) -> ScopeLists | None:
    """Empty for a subscription that waits for access."""
    if not has_alias(app, requested):
        return effective_scopes(requested, rights.scopes) or ({} if app.wait_for_access and requested else None)
    expanded = {}
    for variable, values in requested.items():
        held = rights.scopes.get(variable, frozenset())
        expanded[variable] = sorted({*values, *held} - {MINE, ANY}) if MINE in values else values
    return effective_scopes(expanded, rights.scopes) or {}


def can_change(app: App, table: Table[Any], requested: ScopeLists) -> bool:
    """Whether it can gain or lose rows or columns, and yet stay active."""
    has_several = any(len(values) > 1 for values in requested.values())
    return (
        has_several or app.wait_for_access or table.name in hooks_of(app).permits.by_table or has_alias(app, requested)
    )
