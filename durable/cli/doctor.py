"""`durable doctor`: what would keep the app from running, and how to fix it."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from durable.cli.common import (
    chosen,
    current_project,
    json_option,
    name_databases,
    printable,
    same_flags,
    target_options,
)
from durable.cli.queries import scanning_queries
from durable.devserver.workerd import Workerd
from durable.doctor import secrets, settings
from durable.migrate import applying
from durable.migrate.targets import open_target
from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.source import nearest_config


class Finding(NamedTuple):
    """The outcome of one check."""

    check: str
    ok: bool
    detail: str

    def show(self) -> None:
        verdict = click.style("ok " if self.ok else "FIX", fg="green" if self.ok else "red")
        click.echo(f"{verdict}  {self.check}: {printable(self.detail)}")


def _node() -> str:
    return toolchain.run("run Node", [toolchain.node(), "--version"]).strip()


def _app(project: Project) -> str:
    app = project.load_app()
    if problems := applying.check_files(project.migrations, app.schema):
        raise ProjectError(f"{problems[0]}; run `durable migrate new`")
    if problems := scanning_queries(app):
        raise ProjectError(problems[0])
    found = f"schema version {app.schema.version}, {len(app.schema.tables)} tables"
    note = applying.upgrade_note(project.migrations)
    return f"{found}; {note}" if note else found


def _worker(project: Project) -> str:
    with tempfile.TemporaryDirectory() as state:
        workerd = Workerd(project, Path(state), variables=project.variables())
        workerd.stop()
    return "; ".join(["starts", *(note for note in workerd.notes if "cannot run" in note)])


def _deploy(project: Project) -> str:
    """Wrangler itself is the judge of what it would deploy."""
    project.remember_python()
    project.config.command("deploy", "--dry-run", builds=True).check("pass `wrangler deploy --dry-run`", offline=True)
    return "wrangler's dry run passes"


def _migrations(project: Project, remote: bool, state: Path | None, flags: str) -> str:
    fix = f"run `durable migrate apply{' --remote' if remote else ''}{flags}`"
    with open_target(project, remote=remote, state=state) as target:
        for database in project.databases:
            files, held = applying.status(target, database)
            if problems := applying.edited(files, held) + applying.vanished(files, held):
                raise ProjectError(problems[0])
            if names := ", ".join(applying.unlisted(files, held)):
                raise ProjectError(f"wrangler would run {names} again on {database.binding}; {fix}")
            pending = [file.name for file in files if file.name not in held.applied]
            if pending := pending or [f"index {index.name}" for index in applying.missing_indexes(held)]:
                raise ProjectError(f"{', '.join(pending)} pending on {database.binding}; {fix}")
    return "none pending"


def findings(project: Project, remote: bool, state: Path | None, flags: str) -> Iterator[Finding]:
    checks: dict[str, Callable[[Project], str]] = {
        "Node": lambda _: _node(),
        "bindings": settings.bindings,
        "compatibility date": settings.compatibility,
        "secret": partial(secrets.secret, remote=remote, flags=flags),
        "app": _app,
        "Worker": _worker,
        "deploy": _deploy,
        "advice": settings.advice,
        "migrations": partial(_migrations, remote=remote, state=state, flags=flags),
    }
    all_ok = True
    for name, check in checks.items():
        if all_ok or check not in (_worker, _deploy):  # They would only fail for the same cause.
            try:
                yield Finding(name, True, check(project))
            except ProjectError as error:
                all_ok = False
                yield Finding(name, False, " ".join(str(error).split()))


def _all_findings(remote: bool, state: Path | None) -> Iterator[Finding]:
    """Without Node, or with a configuration that wrangler refuses, that is all there is to say."""
    start, _ = chosen()
    if start.is_dir():
        nearest_config(start)
    failing = "Node"
    try:
        node = _node()
        failing = "bindings"
        project = current_project()
    except ProjectError as error:
        if failing != "Node":
            yield Finding("Node", True, node)
        cause = " ".join(str(error).split())
        if "python_workers" in cause:
            failing, cause = "compatibility date", f"{cause} Add it to compatibility_flags"
        yield Finding(failing, False, cause)
    else:
        name_databases(project, project.databases, remote=remote)
        yield from findings(project, remote, state, same_flags())


@click.command()
@target_options
@json_option
def doctor(remote: bool, state: Path | None, as_json: bool) -> None:
    """Check Node, the settings, the secret, the code, the deploy and the migrations, and say how to fix each."""
    found = []
    for finding in _all_findings(remote, state):
        found.append(finding)
        if not as_json:
            finding.show()
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in found], indent=2))
    sys.exit(0 if all(finding.ok for finding in found) else 1)
