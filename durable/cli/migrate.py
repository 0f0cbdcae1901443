"""`durable migrate`: schema changes."""

import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from durable.cli.adopt import adopt
from durable.cli.adopt_database import copy, propose
from durable.cli.common import config_options, current_project, named_target, target_options, warn
from durable.cli.inspect import inspect
from durable.cli.queries import scanning_queries
from durable.cli.reindex import reindex
from durable.cli.syncular import export, import_ir
from durable.migrate import alter, applying, migrations
from durable.migrate.choices import Choices
from durable.migrate.plan import Plan
from durable.migrate.steps import ROWS, under_way
from durable.migrate.survey import replay
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.schema.sqltext import literal


@click.group()
def migrate() -> None:
    """Change the database's schema without losing data."""


for _command in (adopt, copy, propose, export, import_ir, inspect, reindex):
    migrate.add_command(_command)


def _choice_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, metavar, text in (
        ("drop", "TARGET", "Discard the rows of a table, or the values of a TABLE.COLUMN."),
        ("replace", "TARGET[=SQL]", "Carry the data over to its new type, or compute it with an SQL expression."),
        ("preserve", "TARGET", "Keep the old data under another name, no longer synced."),
        ("rename", "TARGET=NEW", "A table, or a TABLE.COLUMN, has a new name."),
    ):
        command = click.option(f"--{name}", multiple=True, metavar=metavar, help=text)(command)
    return command


def _plan(project: Project, given: dict[str, tuple[str, ...]]) -> Plan:
    def pairs(name: str) -> dict[str, Any]:
        return {target: value or None for target, _, value in (text.partition("=") for text in given[name])}

    if None in pairs("rename").values():
        raise click.UsageError("--rename takes TABLE=NEW or TABLE.COLUMN=NEW")
    choices = Choices(pairs("rename"), given["preserve"], given["drop"], pairs("replace"))
    return Plan(replay(migrations.read_folder(project.migrations)), project.load_app().schema, choices)


def _show(title: str, lines: list[str]) -> None:
    if lines:
        click.echo("\n  ".join([title, *lines]))


@migrate.command()
@_choice_options
@target_options
@click.option("--sql", is_flag=True, help="Show the statements too.")
def plan(remote: bool, state: Path | None, sql: bool, **given: tuple[str, ...]) -> None:
    """Show what `new` would write and what `apply` would run. Writes nothing."""
    project = current_project()
    found = _plan(project, given)
    _show("`migrate new` would:", found.changes + [f"write {upgrade}" for upgrade in found.upgrades])
    _show("It needs to know more first:", found.problems)
    if sql and found.statements and not found.problems:
        click.echo("\n" + migrations.compose(project.migrations, "", found).text)
    if not (found.changes or found.upgrades or found.problems):
        click.echo("The migration files match the schema.")
    with named_target(project, remote, state) as target:
        for database in project.databases:
            files, held = applying.status(target, database)
            steps = [f"record {name} in {database.migrations_table}" for name in applying.unlisted(files, held)]
            pending = [file for file in files if file.name not in held.applied]
            steps += (f"{'go on with' if under_way(held) == file.checksum else 'run'} {file.name}" for file in pending)
            steps += (f"build the missing index {index.name}" for index in applying.missing_indexes(held))
            place = f"the {'remote' if remote else 'local'} {database.binding}"
            _show(f"On {place}, `migrate apply` would:", steps)
            _show("It would refuse, because:", applying.importing(held) + applying.rewritten(files, held))
            _show("Warning:", applying.size_warnings(target, database.binding, pending, held))
            if not steps:
                click.echo(f"Nothing is pending on {place}.")


def _new_name_advice(error: str, renames: tuple[str, ...]) -> str:
    missing = re.search(r'no such (?:column|table): (?:\S+\.)?"?([^"\s]+)', error)
    for target, _, name in (text.partition("=") for text in renames):
        if missing and missing[1].lower() == target.rpartition(".")[2].lower():
            return f". Renames come first, so use the new name, {name}, in the SQL"
    return ""


def _expected(text: str) -> str:
    if text.upper() == "NULL" or (re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) and math.isfinite(float(text))):
        return text
    return literal(text)


@migrate.command()
@click.argument("title", default="")
@config_options
@_choice_options
@click.option(
    "--assert",
    "assertions",
    type=(str, str),
    multiple=True,
    metavar="QUERY EXPECTED",
    help="Abort the whole migration unless the query gives this value after the changes.",
)
def new(title: str, assertions: tuple[tuple[str, str], ...], **given: tuple[str, ...]) -> None:
    """Write the next numbered file in migrations/."""
    project = current_project()
    warn(f"Using the migrations of {project.databases[0].binding} of {project.config.place}")
    found = _plan(project, given)
    if found.problems:
        raise ProjectError("\n  ".join(["nothing was written:", *found.problems]))
    if not found.statements and not assertions:
        return click.echo("The migration files already match the schema.")
    queries = [(query.strip().removesuffix(";"), _expected(expected)) for query, expected in assertions]
    checks = [alter.assertion(query, query, expected) for query, expected in queries]
    file = migrations.compose(project.migrations, title, found, checks)
    # Running it here finds a mistyped expression before a file exists. Assertions are only compiled.
    trial = file.text + "".join(f"SELECT ({query}) LIMIT 0;\n" for query, _ in queries)
    try:
        replay(migrations.read_folder(project.migrations), replace(file, text=trial))
    except ProjectError as error:
        raise ProjectError(f"{error}{_new_name_advice(str(error), given['rename'])}") from None
    file.write()
    return _show(f"Wrote {os.path.relpath(file.path)}:", found.changes + found.upgrades or ["assert only"])


def _ask_about_size(warnings: list[str]) -> None:
    for warning in warnings:
        warn(f"Warning: {warning}.")
    if sys.stdin.isatty():
        click.confirm("Run it as one batch all the same?", abort=True, err=True)


@migrate.command()
@target_options
@click.option("--in-steps", is_flag=True, help="Change large tables a part at a time, while commits go on.")
@click.option("--step-rows", type=click.IntRange(1), help=f"How many rows a part has.  [default: {ROWS}]")
def apply(remote: bool, state: Path | None, in_steps: bool, step_rows: int | None) -> None:
    """Run the pending files, and build any index that is missing."""
    project, failures = current_project(), []
    rows = step_rows or (ROWS if in_steps else None)
    with named_target(project, remote, state, create=True) as target:
        for database in project.databases:
            failures += applying.apply(
                target, database, click.echo, on_request=True, step_rows=rows, warn=_ask_about_size
            )
    if failures:
        click.echo("\n".join(failures), err=True)
        sys.exit(1)
    click.echo("No migration is pending.")


@migrate.command()
@target_options
def check(remote: bool, state: Path | None) -> None:
    """Fail if the files do not match the schema, an applied file was edited, or a strict query would scan."""
    project = current_project()
    app = project.load_app()
    problems = applying.check_files(project.migrations, app.schema) + scanning_queries(app)
    with named_target(project, remote, state) as target:
        for database in project.databases:
            files, held = applying.status(target, database)
            problems += applying.edited(files, held) + applying.vanished(files, held)
    if problems:
        raise ProjectError("\n  ".join(["the migrations are not in order:", *problems]))
    click.echo("The migration files match the schema.")
    if note := applying.upgrade_note(project.migrations):
        click.echo(f"Note: {note}.", err=True)


@migrate.command()
@target_options
def seal(remote: bool, state: Path | None) -> None:
    """Accept your edits to generated files, unless the database has applied them."""
    project, problems = current_project(), []
    unsealed = [file for file in migrations.read_folder(project.migrations) if not file.is_sealed]
    if not unsealed:
        return
    with named_target(project, remote, state) as target:
        for database in project.databases:
            problems += applying.rewritten(*applying.status(target, database))
    if problems:
        start_over = (
            f"Or, if it has run nowhere else: stop the dev server, delete {state or project.state} "
            "with all its local data, and seal again"
        )
        raise ProjectError("\n  ".join(["nothing was sealed:", *problems, *([] if remote else [start_over])]))
    for file in unsealed:
        file.resealed().write()
        click.echo(f"Sealed {file.name}")
