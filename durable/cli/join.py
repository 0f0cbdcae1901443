"""`durable join`: the kit in a Worker project that exists."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from durable.cli.common import config_options, current_configuration, named_target, printable, shell_word, warn
from durable.cli.doctor import findings
from durable.join import beside, bindings, inside, starter
from durable.join.changes import Changes
from durable.migrate import applying, migrations
from durable.migrate.inventory import Inventory
from durable.migrate.plan import Plan
from durable.project.config import Configuration, Project
from durable.project.errors import ProjectError
from durable.project.migration_folder import MigrationFolder
from durable.settings import DATABASES_VARIABLE

_FOR_PAGES = "start a Worker in a folder outside it with `durable init`, and list the site in SYNC_CORS_ORIGINS"


@click.command()
@config_options
@click.option("--beside", "apart", is_flag=True, help="Put the kit in a second Worker, also for a Python Worker.")
@click.option("--into", default="sync", show_default=True, help="The new folder, or package, for the app.")
@click.option("--database", metavar="BINDING", help="Keep the synced tables in this D1 database, not in a new one.")
@click.option("--dry-run", is_flag=True, help="Only show the changes.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def join(apart: bool, into: str, database: str | None, dry_run: bool, yes: bool) -> None:
    """Add sync to this project's Worker, in every environment. It shows the changes, and asks."""
    config = current_configuration()
    if config.settings.get("pages_build_output_dir"):
        raise ProjectError(f"{config.path} is a Pages project's; {_FOR_PAGES}")
    if _was_made_by_init(config):
        return click.echo(f"{config.path.name} has the kit already. Nothing to change.")
    folder = (config.root / into).resolve()
    apart = apart or beside.is_sync_worker(folder) or not str(config.settings.get("main")).endswith(".py")
    changes = beside.plan(config, folder, database) if apart else inside.plan(config, into, database)
    if not changes.files:
        return click.echo(f"{config.path.name} has joined already. Nothing to change.")
    for line in [*changes.lines(), "", *(f"Note: {note}." for note in dict.fromkeys(changes.notes))]:
        click.echo(printable(line.expandtabs(2)))
    if dry_run:
        return None
    if not (yes or click.confirm("Make these changes?", default=None if sys.stdin.isatty() else False)):
        raise click.Abort
    target = beside.config_path(folder) if apart else config.path
    with tempfile.TemporaryDirectory() as scratch:
        changes.keep_folder(target.with_name("python_modules"), Path(scratch, "python_modules"))
        try:
            project = _make(changes, config, target)
        except BaseException as error:
            changes.undo()
            if isinstance(error, ProjectError):
                other = "" if apart else f"\n{inside.BESIDE}"
                raise ProjectError(f"the project cannot join, and its files are as they were: {error}{other}") from None
            raise
    return click.echo("\n".join(_next_steps(project, apart)))


def _was_made_by_init(config: Configuration) -> bool:
    """Or by hand: then the kit's bindings have other names than those that this command gives."""
    variables, main = config.settings["vars"], Path(config.settings.get("main") or "")
    if main.suffix != ".py" or main.name == inside.ENTRY:
        return False
    has_object = main.is_file() and b"PartitionObject" in main.read_bytes()
    return has_object or DATABASES_VARIABLE in variables


def _histories(config: Configuration) -> dict[tuple[str, str], list[str]]:
    """The project's own migration files, for each database of each environment."""
    return {
        (level.env, entry["binding"]): MigrationFolder.of(config.root, entry).names()
        for level in bindings.levels(config.written)
        for entry in level.written.get("d1_databases", ())
        if entry["binding"] != bindings.DATABASE
    }


def _make(changes: Changes, config: Configuration, target: Path) -> Project:
    """Writes the files, has wrangler and `doctor` judge them, and only then touches the local database."""
    before = _histories(config)
    changes.make()
    environments = []
    for level in bindings.levels(config.written):
        Configuration(config.path, level.env)
        environments.append(Project(Configuration(target, level.env)))
    project = Project(Configuration(target, config.env))
    if not project.migrations.names():
        first = migrations.compose(project.migrations, "initial", Plan(Inventory(), project.load_app().schema))
        changes.keep(first.path)
        first.write()
    if _histories(config) != before:
        raise ProjectError("a migrations_pattern of the project's would take the kit's files for its own")
    for each in (project, *environments):
        changes.keep(each.config.secrets_file())
        each.ensure_secret()
    warn("Starting the Worker and building it, to see that it works ...")
    for finding in findings(project, remote=False, state=None, flags=""):
        if finding.check == "migrations":
            break
        if not finding.ok:
            raise ProjectError(f"{finding.check}: {finding.detail}")
    warn(f"Migrating the local data of {os.path.relpath(target)} ...")
    for each in {each.databases[0].local_id: each for each in reversed(environments)}.values():
        with named_target(each, remote=False, state=None, create=True) as local:
            applying.apply(local, each.databases[0], warn)
    return project


def _next_steps(project: Project, apart: bool) -> Iterator[str]:
    schema = os.path.relpath(
        next(project.main.parent.glob("schema.py" if apart else "*/edge.py")).with_name("schema.py")
    )
    yield f"Joined. The synced tables are in {schema}, and the rules beside it. Next:"
    if apart:
        yield f"  cd {shell_word(os.path.relpath(project.root))}"
    yield "  durable dev"
    yield f"A POST to {starter.PREFIX}/sync there answers 401 until it has a token from `durable token`."
    if apart:
        yield "Then start your own dev server as usual. Your Worker has env.SYNC, which takes fetch and commit."
