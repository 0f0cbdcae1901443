"""`durable migrate propose` and `copy`: a whole plain database becomes an app."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click

from durable.backup.api import AdminApi
from durable.cli.common import (
    admin_secret,
    current_project,
    http_client,
    named_target,
    printable,
    target_options,
    url_option,
    warn,
)
from durable.cli.progress import Refusals, progress_bars
from durable.load.database import Partitions, TableCopy
from durable.load.sending import Sender, check_deployed
from durable.load.spool import Spool
from durable.migrate.adopt import source_table
from durable.migrate.adopt.proposal import ProposedTable, is_virtual, plain_tables
from durable.migrate.adopt.source_table import Source
from durable.migrate.inventory import DatabaseObject, Inventory
from durable.migrate.python_source import python_source
from durable.migrate.survey import survey
from durable.migrate.targets import SqliteFile
from durable.project.errors import ProjectError
from durable.schema.columns import SchemaError

_EVERYONE = (
    "# Every user of a tenant can read and write a tenant_wide table. Before you deploy, give scopes to those that\n"
    "# are not for all, and take out those that no client should have, such as passwords and sessions."
)


class _Plain(NamedTuple):
    """An open database, with the chosen tables by their synced names."""

    source: Source
    inventory: Inventory
    tables: dict[str, DatabaseObject]


def _source_options(command: Callable[..., None]) -> Callable[..., None]:
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    for option in (
        target_options,
        click.option("--table", "only", multiple=True, metavar="NAME", help="Only these.  [default: all]"),
        click.option("--file", type=file, help="An SQLite file, in place of a binding."),
        click.option("--from", "binding", metavar="BINDING", help="The D1 binding to read.  [default: the app's]"),
    ):
        command = option(command)
    return command


@contextmanager
def _opened(
    binding: str | None, file: Path | None, only: tuple[str, ...], remote: bool, state: Path | None
) -> Iterator[_Plain]:
    def chosen(source: Source, inventory: Inventory, prefix: str) -> _Plain:
        tables, wanted = plain_tables(inventory, prefix), {name.lower() for name in only}
        if unknown := wanted - {each.name.lower() for each in tables.values()}:
            raise ProjectError(f"the database has no plain table called {min(unknown)!r}")
        if not tables:
            raise ProjectError("the database has no plain tables; name another with --from or --file")
        return _Plain(
            source, inventory, {name: each for name, each in tables.items() if not only or each.name.lower() in wanted}
        )

    if file and (binding or remote):
        raise click.UsageError("--file goes with neither --from nor --remote")
    if file:
        with closing(SqliteFile(file)) as opened:
            yield chosen(Source(opened, ""), survey(opened, ""), "")
        return
    project = current_project()
    database = project.database(binding) if binding else project.databases[0]
    with named_target(project, remote, state, only=database) as target:
        inventory = survey(target, database.binding, database.migrations_table)
        yield chosen(Source(target, database.binding), inventory, "synced_" * (database in project.databases))


def _total(plain: _Plain, tables: Iterable[DatabaseObject]) -> int:
    return sum(source_table.count(*plain.source, each) for each in tables)


@click.command()
@_source_options
@click.option("--scope", metavar="COLUMN", help="The column that decides who sees a row, in the tables that have it.")
def propose(scope: str | None, **options: Any) -> None:
    """Print an app's module for all of a plain database's tables. The database is only read."""
    with _opened(**options) as plain, progress_bars() as bar:
        advance = bar("Reading", _total(plain, plain.tables.values()))
        proposed = {
            found.name.lower(): ProposedTable(plain.source, plain.inventory, found, name, advance)
            for name, found in plain.tables.items()
        }
        if scope and not any(scope in each.profiles for each in proposed.values()):
            raise ProjectError(f"no table has a column {scope!r}")
        for each in proposed.values():
            each.link(proposed)
    shapes, notes = [], list[str]()
    for each in proposed.values():
        is_scoped = bool(scope and each.can_be_scope(scope) and not each.profiles[scope].has_empty)
        if scope in each.profiles and not is_scoped:
            each.notes.append(f"{scope} cannot be its scope: some rows have none, or its type is no key's")
        try:
            shapes.append(each.shape(scope if is_scoped else None))
        except SchemaError as error:
            raise ProjectError(f"{error}. To leave it out, name the others with --table") from None
        notes += (f"{each.found.name}: {note}" for note in each.notes)
    for found in plain.inventory.objects.values():
        if found.owner == "app" and (found.kind == "view" or is_virtual(found)):
            notes.append(f"{found.name}: a view or virtual table is not adopted; declare a query or a search")
    references = [reference for each in proposed.values() for reference in each.references]
    click.echo(python_source(shapes, 1, references), nl=False)
    if any(shape.tenant_wide for shape in shapes):
        click.echo(f"\n{_EVERYONE}")
    if notes:
        click.echo("\n#   ".join(["\n# What the source has, and this does not:", *map(printable, notes)]))
    warn("Save it as worker/app.py, run `durable migrate new`, start the server, and run `durable migrate copy`.")


@click.command()
@_source_options
@url_option
@click.option("--partition", help="The partition for all rows.")
@click.option("--partition-column", metavar="COLUMN", help="The column, in every table, that names a row's partition.")
@click.option("--actor", default="server", show_default=True, help="Who the commits are from.")
def copy(url: str, partition: str | None, partition_column: str | None, actor: str, **options: Any) -> None:
    """Copy a plain database's rows into the app's tables, parents first. Run it again to resume."""
    if (partition is None) == (partition_column is None):
        raise click.UsageError("pass either --partition or --partition-column")
    app, refusals, to = current_project().load_app(), Refusals(), Partitions(partition, partition_column)
    with http_client(url) as http, closing(Spool(app)) as spool, progress_bars() as bar:
        api = AdminApi(http, admin_secret())
        with _opened(**options) as plain:
            declared = {name: found for name, found in plain.tables.items() if name in app.schema.tables}
            if not declared:
                raise ProjectError(f"the app declares none of {', '.join(plain.tables)}; see `durable migrate propose`")
            copies = [TableCopy(app, found, app.schema.tables[name], to) for name, found in declared.items()]
            left_out = [found.name for name, found in plain.tables.items() if name not in declared]
            if left_out := left_out + [f"{each.table.name}.{name}" for each in copies for name in each.left_out]:
                warn(f"Not declared, so not copied: {', '.join(left_out)}")
            check_deployed(api, (each.table for each in copies))
            advance = bar("Reading", _total(plain, declared.values()))
            for each in copies:
                each.read(plain.source, spool, refusals, advance)
        sender = Sender(api, app, actor, refusals, bar("Copying", spool.count), once=True)
        try:
            sender.send(spool.batches())
        except ProjectError as error:
            raise ProjectError(f"{error}. Run the same command again to resume") from None
    counts = sender.counts
    present = counts["present"] + counts["different"]
    click.echo(f"{counts['added']} rows copied, {present} already there, {refusals.count} refused.")
    sys.exit(bool(refusals.count))
