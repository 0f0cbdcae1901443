"""`durable migrate adopt`: an existing plain table becomes a synced one."""

import hashlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import httpx
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from durable.app import App, hooks_of
from durable.auth import tokens
from durable.auth.trial_scopes import trial_scopes
from durable.cli.common import current_project, http_client, named_target, printable, signing_secret, target_options
from durable.client.endpoint import Endpoint
from durable.load.rows import BadRow
from durable.load.spool import Spool
from durable.migrate.adopt import source_table
from durable.migrate.adopt.copying import Adoption, PartitionWriter
from durable.migrate.adopt.proposal import ROW_NUMBER, ProposedTable
from durable.migrate.adopt.source_table import Page, Source
from durable.migrate.inventory import DatabaseObject
from durable.migrate.python_source import python_source, reference_source, variables_of
from durable.migrate.survey import survey
from durable.migrate.targets import Target
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Value
from durable.schema.table import Table


@dataclass(frozen=True)
class Destination:
    """Where the adopted rows go, as the flags say."""

    url: str | None
    partition: str | None
    partition_column: str | None
    constants: tuple[str, ...]
    actor: str
    secret: str | None
    token: str | None
    restart: bool


@click.command()
@click.argument("source")
@click.option("--from", "binding", metavar="BINDING", help="The D1 binding that holds SOURCE.  [default: the app's]")
@click.option("--as", "name", help="The synced table's name.  [default: SOURCE, or synced_SOURCE in one database]")
@click.option("--scope", metavar="COLUMN", help="For the proposal: the column that decides who sees a row.")
@click.option("--key", metavar="COLUMN", help="For the proposal: a unique column, if not the primary key.")
@target_options
@click.option("--url", help="Copy the rows, through the server that runs here.")
@click.option("--partition", help="The partition for all rows.")
@click.option("--partition-column", metavar="COLUMN", help="The column that names each row's partition.")
@click.option(
    "--set", "constants", multiple=True, metavar="COLUMN=VALUE", help="A value for a column that SOURCE lacks."
)
@click.option("--actor", default="adopt", show_default=True, help="Who the commits are from.")
@click.option("--secret", envvar=tokens.SECRET_VARIABLE, help="The server's signing secret.  [default: from .dev.vars]")
@click.option("--token", help="A bearer token for --partition, if the server has another sign-in.")
@click.option("--restart", is_flag=True, help="Read SOURCE from its start, not from where the last run stopped.")
def adopt(
    source: str,
    binding: str | None,
    name: str | None,
    scope: str | None,
    key: str | None,
    remote: bool,
    state: Path | None,
    **options: Any,
) -> None:
    """Propose a declaration for the plain table SOURCE. With --url, copy its rows. SOURCE is only read."""
    project, destination = current_project(), Destination(**options)
    database = project.database(binding) if binding else project.databases[0]
    name = name or (f"synced_{source}" if database in project.databases else source)
    if destination.url is None and scope is None:
        raise click.UsageError("pass --scope COLUMN for a proposal, or --url to copy into a table that is declared")
    if destination.url and (destination.partition is None) == (destination.partition_column is None):
        raise click.UsageError("pass either --partition or --partition-column")
    if destination.token and destination.partition is None:
        raise click.UsageError("a token names one partition, so --token needs --partition")
    with named_target(project, remote, state, only=database) as target:
        inventory = survey(target, database.binding, database.migrations_table)
        found = inventory.find(source)
        if found is None or found.kind != "table" or found.owner != "app":
            raise ProjectError(f"{database.binding} has no plain table called {source!r}")
        if destination.url:
            sys.exit(_copy(project, target, database.binding, found, name, destination))
        proposed = ProposedTable(Source(target, database.binding), inventory, found, name, lambda _: None, key)
        proposed.link({found.name.lower(): proposed})
    if database in project.databases and inventory.find(name) and name not in inventory.shapes:
        raise ProjectError(f"the name {name!r} is taken in {database.binding}; choose another with --as")
    if proposed.key == (ROW_NUMBER,):
        raise ProjectError(f"table {source!r} has no key of text or integers; name a unique column with --key")
    shape, notes = proposed.shape(scope), proposed.notes
    click.echo(python_source([shape]))
    for reference in proposed.references:
        declaration = reference_source(reference, dict(zip([name], variables_of([shape]), strict=True)))
        notes.append(f"the foreign key ({reference.column}) to itself; declare {declaration}")
    if notes:
        click.echo("\n#   ".join(["# What this cannot represent:", *map(printable, notes)]))
    click.echo("# Add the table to the schema, migrate, start the server, and run this again with --url.")


def _constants(table: Table[Any], pairs: tuple[str, ...]) -> dict[str, Value]:
    constants = {}
    for name, _, text in (pair.partition("=") for pair in pairs):
        column = table.columns[table.positions[name]] if name in table.positions else None
        constants[name] = column.parse_key(text) if column and column.kind.is_key else None
        if constants[name] is None:
            raise ProjectError(f"--set {name}={text} names no string, integer or boolean column that takes this value")
    return constants


def _writers(
    project: Project, app: App, http: httpx.Client, table: str, to: Destination
) -> Callable[[str], PartitionWriter]:
    url, secret = to.url or "", "" if to.token else signing_secret(project, to.secret)
    scopes = trial_scopes(app)

    def writer_for(partition: str) -> PartitionWriter:
        claims = {"sub": to.actor, "partition": partition, "scopes": scopes, "exp": time.time() + 3600}
        try:
            endpoint = Endpoint(url, to.token or tokens.sign(claims, secret), http, None)
            endpoint.credentials()
        except ValueError as error:
            raise ProjectError(str(error)) from None
        return PartitionWriter(url, endpoint.sync, f"adopt:{to.actor}:{table}", app.schema.version)

    return writer_for


def _copy_parents_first(
    app: App, table: Table[Any], adoption: Adoption, pages: Iterator[Page], advance: Callable[[int], None]
) -> None:
    """Takes all of the pages. Rows that refer to each other in a ring share a commit."""
    with closing(Spool(app)) as spool:
        for partition, commit in (pair for page in pages for pair in adoption.commits(page.rows)):
            (operation,) = commit.operations
            payload = bytes(operation.payload or b"")
            try:
                spool.add(partition, table, commit.client_commit_id, (table.codec.decode(payload), payload), {})
            except BadRow:
                adoption.refuse(repr(operation.row_id), "another row of the source has that id")
        for batch in spool.batches(whole_rings=True):
            commits = [
                PushCommit(row.label, [PushOperation(table.name, row.row_id, "upsert", 0, row.payload)])
                for row in batch.rows
            ]
            if batch.is_ring and len(commits) <= app.limits.request_operations:
                commits = [PushCommit(f"ring:{commits[0].client_commit_id}", [each.operations[0] for each in commits])]
            adoption.send(batch.partition, commits)
            advance(len(batch.rows))


def _copy(project: Project, target: Target, binding: str, source: DatabaseObject, name: str, to: Destination) -> int:
    app = project.load_app()
    table = app.schema.tables.get(name)
    if table is None:
        raise ProjectError(f"the schema declares no table {name!r}; declare it, or name it with --as")
    present, constants = [column.name for column in source.columns], _constants(table, to.constants)
    for column in table.columns[: len(table.row.__struct_fields__)]:
        if not column.nullable and column.name not in present and column.name not in constants:
            raise ProjectError(f"{source.name} has no column {column.name!r}; pass --set {column.name}=VALUE")
    if to.partition_column not in (None, *present):
        raise ProjectError(f"{source.name} has no column {to.partition_column!r}")
    names = [name for name in present if name in table.positions or name == to.partition_column]
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if left_out := [name for name in present if name not in names]:
        console.print(printable(f"Not declared, so not copied: {', '.join(left_out)}"))
    run = repr(
        (type(target).__name__, binding, source.name, name, to.url, to.partition, to.partition_column, to.constants)
    )
    run += project.config.env
    checkpoint = project.root / ".wrangler" / f"adopt-{hashlib.sha256(run.encode()).hexdigest()[:16]}"
    checkpoint.parent.mkdir(exist_ok=True)
    after = read_text(checkpoint) if checkpoint.exists() and not to.restart else None
    tally = checkpoint.with_suffix(".runs")
    runs = len(tally.read_bytes()) if tally.exists() else 0
    tally.write_bytes(b"." * (runs + 1))
    total = source_table.count(target, binding, source)
    done = total - source_table.count(target, binding, source, after) if after else 0
    if done:
        console.print(f"Resuming after {done} rows")
    with (
        http_client(to.url or "") as http,
        Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar,
    ):
        adoption = Adoption(
            table,
            app.limits,
            _writers(project, app, http, name, to),
            lambda line: console.print(printable(f"Refused {line}")),
            partition=to.partition,
            partition_column=to.partition_column,
            constants=constants,
            source=source,
            run=runs,
        )
        task = bar.add_task("Copying", total=total, completed=done)
        pages = source_table.pages(target, binding, source, names, after)
        if any(each.child is each.parent is table for each in hooks_of(app).references):
            _copy_parents_first(app, table, adoption, pages, partial(bar.advance, task))
        for page in pages:
            adoption.copy(page.rows)
            bar.advance(task, len(page.rows))
            if not adoption.counts["refused"]:  # A later run must come back to a refused row.
                checkpoint.with_suffix(".new").write_text(page.end, encoding="utf-8")
                checkpoint.with_suffix(".new").replace(checkpoint)
    checkpoint.unlink(missing_ok=True)
    counts = adoption.counts
    click.echo(
        f"{counts['copied']} rows copied, {counts['present'] + done} already there, {counts['refused']} refused."
    )
    return 1 if counts["refused"] else 0
