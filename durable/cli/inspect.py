"""`durable migrate inspect`: what a database really holds."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from durable.cli.common import current_project, json_option, named_target, printable, target_options
from durable.migrate.inventory import DatabaseObject, Inventory
from durable.migrate.survey import survey
from durable.schema.schema import Schema


@click.command()
@target_options
@json_option
def inspect(remote: bool, state: Path | None, as_json: bool) -> None:
    """List the database's objects, who made each, and any drift from the schema. Only reads."""
    project = current_project()
    schema = project.load_app().schema
    with named_target(project, remote, state) as target:
        found = {
            database.binding: survey(target, database.binding, database.migrations_table)
            for database in project.databases
        }
    if as_json:
        report = {
            binding: {
                "schema_version": held.version,
                "applied": list(held.applied),
                "objects": list(held.objects.values()),
                "drift": _drift(held, schema),
                "upgrades": held.upgrades(),
            }
            for binding, held in found.items()
        }
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
        return
    for binding, held in found.items():
        lines = [f"{binding}: schema version {held.version}, {len(held.applied)} migration(s) applied", *_listing(held)]
        drift = _drift(held, schema)
        lines += ["", "Drift from the schema:", *(f"  {cause}" for cause in drift)] if drift else ["", "No drift."]
        lines += (f"It serves without {upgrade}." for upgrade in held.upgrades())
        click.echo("\n".join(map(printable, lines)))


def _drift(held: Inventory, schema: Schema) -> list[str]:
    if not held.version:
        return ["no migration of the kit's has been applied"]
    version = (
        [] if held.version == schema.version else [f"it is at version {held.version}, the code at {schema.version}"]
    )
    undeclared = [
        f"table {name!r} is synced there, but not declared" for name in held.shapes if name not in schema.tables
    ]
    return [*version, *undeclared, *held.drift(schema.tables.values())]


def _listing(held: Inventory) -> Iterator[str]:
    objects = sorted(held.objects.values(), key=lambda found: (found.owner, found.name))
    for parent in (found for found in objects if found.kind in ("table", "view")):
        yield ""
        yield f"{parent.kind} {parent.name}  [{parent.owner}]"
        if parent.key:
            yield f"  primary key ({_key(parent)})"
        for column in parent.columns:
            owner = "" if column.owner == parent.owner else f"  [{column.owner}]"
            yield f"  column {column.name} {column.type}{' NOT NULL' if column.not_null else ''}{owner}"
        for key in parent.foreign_keys:
            yield f"  foreign key ({', '.join(key.columns)}) to {key.parent}, on delete {key.on_delete}  [app]"
        for child in (found for found in objects if found.table.lower() == parent.name.lower() and found is not parent):
            detail = f" ({_key(child)}){', partial' if child.partial else ''}" if child.kind == "index" else ""
            yield f"  {'unique ' if child.unique else ''}{child.kind} {child.name}{detail}  [{child.owner}]"


def _key(found: DatabaseObject) -> str:
    return ", ".join(name or "an expression" for name in found.key)
