"""`durable explain`, and the check that strict queries scan no table."""

import click

from durable.app import App, hooks_of
from durable.app.registry import QueryHook
from durable.cli.common import config_options, current_project, printable
from durable.storage.query_planner import ALIAS, scans

_OWN_STEPS = ("_sync_result", "_sync_size", "SCALAR SUBQUERY", "LIST SUBQUERY")


def _queries(app: App) -> dict[str, QueryHook]:
    return {name: hook for name, hook in hooks_of(app).operations.items() if isinstance(hook, QueryHook)}


def _readable(step: str) -> str:
    return printable(step.replace(f"{ALIAS}:", ""))


def scanning_queries(app: App) -> list[str]:
    return [
        f"the query {name!r} would read a whole partition ({_readable(step)}): add an index, or pass strict=False"
        for name, hook in _queries(app).items()
        if hook.strict
        for step in scans(hook.query.plan[1])
    ]


@click.command()
@click.argument("names", nargs=-1)
@config_options
@click.option("--sql", is_flag=True, help="Show the statement that D1 gets, too.")
def explain(names: tuple[str, ...], sql: bool) -> None:
    """Show how SQLite would run the app's queries, or those named."""
    queries = _queries(current_project().load_app())
    if unknown := [name for name in names if name not in queries]:
        raise click.UsageError(f"there is no query {unknown[0]!r}; the app has {', '.join(queries) or 'none'}")
    for name in names or queries:
        text, steps = queries[name].query.plan
        click.echo(f"{name}\n{text}" if sql else name)
        for step in (step for step in steps if not any(word in step for word in _OWN_STEPS)):
            click.echo(f"  {_readable(step)}{'  <- reads the whole partition' if scans([step]) else ''}")
