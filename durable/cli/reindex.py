"""`durable migrate reindex`: search indexes, from the rows."""

from pathlib import Path

import click

from durable.cli.common import current_project, named_target, target_options
from durable.migrate.reindexing import rebuild
from durable.migrate.survey import survey
from durable.schema import search


@click.command()
@target_options
@click.option("--drop", is_flag=True, help="Only drop them, as D1's export needs. Writes to their tables then wait.")
def reindex(remote: bool, state: Path | None, drop: bool) -> None:
    """Build the search indexes anew. Commits may go on meanwhile."""
    project = current_project()
    with named_target(project, remote, state) as target:
        for database in project.databases:
            for table in (
                table for table in survey(target, database.binding, database.migrations_table).tables() if table.search
            ):
                if drop:
                    target.batch(database.binding, [search.drop(table)])
                else:
                    rebuild(target, database.binding, table)
                click.echo(f"{'Dropped' if drop else 'Rebuilt'} the search index of {table.name}")
