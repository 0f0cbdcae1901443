"""`durable generate`: the app's TypeScript module."""

from pathlib import Path

import click

from durable.app import App
from durable.cli.common import command_name, config_options, current_project, shell_word
from durable.project.bundle import files_in
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.files import read_text
from durable.typescript.module import HEADER, module_of

MODULE_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=MODULE_FILE)
@click.option("--check", is_flag=True, help="Write nothing, and fail unless the file is current.")
@config_options
def generate(file: Path, check: bool) -> None:
    """Write the schema, row types, commands, queries and rejection codes into FILE, as TypeScript."""
    project = current_project()
    app = project.load_app()
    if not check:
        click.echo(f"Wrote {file}." if write_module(project, app, file) else f"{file} is current.")
    elif _stored(file) != _module(project, app):
        raise ProjectError(f"{file} is out of date; run {command_name(project, 'generate')} {shell_word(file)}")
    else:
        click.echo(f"{file} is current.")


def write_module(project: Project, app: App, file: Path) -> bool:
    """Returns whether it has changed."""
    stored, text = _stored(file), _module(project, app)
    if stored.strip() and not stored.startswith(HEADER):
        raise ProjectError(f"{file} was not written by this command; choose another file, or delete it")
    if stored != text:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="\n")
    return stored != text


def _stored(file: Path) -> str:
    return read_text(file) if file.exists() else ""


def _module(project: Project, app: App) -> str:
    found = files_in(project.main.parent, skipped=("node_modules", "python_modules", "tests", "venv"))
    return module_of(app, [path for _, path in found if path.suffix == ".py"])
