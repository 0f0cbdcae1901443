"""`durable migrate import-ir` and `export`: schemas to and from Syncular's tools."""

import json
from pathlib import Path

import click

from durable.cli.common import config_options, current_project, shell_word
from durable.migrate import syncular
from durable.migrate.python_source import python_source
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.schema.shape import TableShape
from durable.schema.syncular import load_ir

_KEYS = "keys.ts"
_LOCK = "syncular.migrations.lock.json"


@click.command("import-ir")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def import_ir(file: Path) -> None:
    """Print the Python declarations for a syncular.ir.json."""
    schema = load_ir(read_text(file))
    click.echo(python_source([TableShape.of(table) for table in schema.tables.values()], schema.version), nl=False)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@config_options
def export(folder: Path) -> None:
    """Write the schema into FOLDER as the inputs of Syncular's client generator."""
    schema = current_project().load_app().schema
    sql, path, history = syncular.generator_sql(schema), folder / "syncular.json", folder / "migrations"
    if history.exists() and any(
        entry.name != syncular.MIGRATION for entry in history.iterdir() if entry.name[0] != "."
    ):
        raise ProjectError(f"{history} holds migrations that this command did not write; choose another folder")
    try:
        # Outputs, queries and subscriptions are the user's to add, and stay.
        manifest = {**json.loads(read_text(path) if path.exists() else "{}"), **syncular.manifest(schema)}
    except (ValueError, TypeError) as error:
        raise ProjectError(f"{path} is not a JSON object: {error}") from None
    (history / syncular.MIGRATION).mkdir(parents=True, exist_ok=True)
    (history / syncular.MIGRATION / "up.sql").write_text(sql, encoding="utf-8", newline="\n")
    path.write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")
    if rules := syncular.key_rules(schema):
        (folder / _KEYS).write_text(rules, encoding="utf-8", newline="\n")
    # The generator locks each migration that it has seen. Here the history lives in the app's own migrations.
    (folder / _LOCK).unlink(missing_ok=True)
    place = f"--manifest-dir {shell_word(folder)}"
    click.echo(f"Wrote {path}. Next:\n  syncular migrations baseline {place}\n  syncular generate {place}")
