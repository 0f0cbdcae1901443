"""The scopes of the tokens that tests and the command line make."""

from collections.abc import Mapping, Sequence

from durable.app import App, hooks_of
from durable.protocol.scopes import ANY, Granted


def trial_scopes(app: App, given: Granted | None = None, roles: Sequence[str] = ()) -> Granted:
    """With none given, every scope, and every role unless some are named. Values that have no role get `roles`."""
    permits = hooks_of(app).permits
    scopes = {variable: [ANY] for variable in sorted(app.schema.variables)} if given is None else given
    roles = list(roles) if roles or given is not None else sorted(permits.roles)
    if not roles or not permits.by_table:
        return scopes
    return {
        variable: held if isinstance(held, Mapping) else dict.fromkeys([held] if isinstance(held, str) else held, roles)
        for variable, held in scopes.items()
    }
