"""What the commands share."""

from pathlib import Path

import click

from durable.project.config import Project

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the local data, kept between runs.  [default: .wrangler/state]",
)


def current_project() -> Project:
    return Project.find(click.get_current_context().obj)


def command_name(project: Project, name: str) -> str:
    """How the user runs a command here: through the checkout's script if there is one."""
    return f"scripts/{name}" if (project.root / "scripts" / name).exists() else f"durable {name}"
