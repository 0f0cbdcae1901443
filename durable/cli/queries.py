"""`durable explain`, and the check that strict queries scan no table."""

import click

from durable.app import App, hooks_of
from durable.app.registry import QueryHook
from durable.cli.common import config_options, current_project, printable
from durable.cli.explain_permits import operation_lines, table_lines
from durable.storage.query_planner import ALIAS, scans

_OWN_STEPS = ("_sync_result", "_sync_size", "SCALAR SUBQUERY", "LIST SUBQUERY", "SCAN json_each VIRTUAL TABLE")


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
    """Show who may do what to each table, and how SQLite would run each query. NAMES choose among those."""
    app = current_project().load_app()
    queries, tables = _queries(app), app.schema.tables
    if unknown := [name for name in names if name not in hooks_of(app).operations and name not in tables]:
        raise click.UsageError(
            f"there is no query {unknown[0]!r}; the app has {', '.join(queries) or 'none'}. "
            "Nor is it a table or a command"
        )
    has_permits = bool(hooks_of(app).permits.by_table)
    shown = [name for name in names if name in tables and (has_permits or name not in queries)]
    lines = [
        line
        for name in shown or (tables if has_permits and not names else ())
        for line in table_lines(app, tables[name])
    ]
    for line in (*lines, *operation_lines(app, names)):
        click.echo(printable(line))
    for name in filter(queries.__contains__, names or queries):
        text, steps = queries[name].query.plan
        click.echo(f"{name}\n{text}" if sql else name)
        for step in (step for step in steps if not any(word in step for word in _OWN_STEPS)):
            click.echo(f"  {_readable(step)}{'  <- reads the whole partition' if scans([step]) else ''}")
