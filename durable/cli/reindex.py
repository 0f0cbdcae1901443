"""`durable migrate reindex`: search indexes, from the rows."""

from pathlib import Path
from typing import Any

import click

from durable.cli.common import current_project, target_options
from durable.migrate.survey import survey
from durable.migrate.targets import Target, open_target
from durable.schema import search
from durable.schema.ddl import PARTITION, key_column
from durable.schema.sqltext import quote
from durable.schema.table import Table

ROWS_PER_STEP = 10_000


@click.command()
@target_options
@click.option("--drop", is_flag=True, help="Only drop them, as D1's export needs. Writes to their tables then wait.")
def reindex(remote: bool, state: Path | None, drop: bool) -> None:
    """Build the search indexes anew. Commits may go on meanwhile."""
    project = current_project()
    with open_target(project, remote=remote, state=state) as target:
        for database in project.databases:
            for table in (table for table in survey(target, database.binding).tables() if table.search):
                if drop:
                    target.batch(database.binding, [search.drop(table)])
                else:
                    rebuild(target, database.binding, table)
                click.echo(f"{'Dropped' if drop else 'Rebuilt'} the search index of {table.name}")


def rebuild(target: Target, binding: str, table: Table[Any]) -> None:
    """Each step replaces its rows' entries in one transaction, as a commit does."""
    name, key = quote(table.name), quote(key_column(table).name)
    both, after = f"{PARTITION}, {key}", "true"
    target.batch(binding, [search.drop(table), search.create(table)])
    while True:
        rest = f"FROM {name} WHERE {after}"
        select = f"SELECT hex({PARTITION}) AS tenant, hex({key}) AS row_id"
        (last,) = target.batch(binding, [f"{select} {rest} ORDER BY {both} LIMIT 1 OFFSET {ROWS_PER_STEP - 1}"])
        end = ", ".join(f"CAST(x'{row[part]}' AS TEXT)" for row in last for part in ("tenant", "row_id"))
        source = f"(SELECT * {rest}{f' AND ({both}) <= ({end})' if last else ''}) t"
        target.batch(binding, [search.remove(table, source, f"t.{PARTITION}", f"t.{key}"), search.add(table, source)])
        if not last:
            return
        after = f"({both}) > ({end})"
