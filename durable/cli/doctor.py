"""`durable doctor`: what would keep the app from running, and how to fix it."""

import ast
import json
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import NamedTuple

import click

from durable.auth.tokens import SECRET_VARIABLE
from durable.cli.common import json_option, printable, target_options
from durable.cli.queries import scanning_queries
from durable.devserver.workerd import Workerd
from durable.migrate import applying
from durable.migrate.targets import open_target
from durable.project import toolchain
from durable.project.config import Project, ProjectError, read_text
from durable.settings import JWKS_VARIABLES

OLDEST_DATE = date(2026, 9, 8)
"""The first that gives Python 3.14."""
SHORTEST_SECRET = 32


class Setup(NamedTuple):
    """The app's folder and the database that the checks look at."""

    folder: Path
    remote: bool
    state: Path | None

    @property
    def project(self) -> Project:
        return Project.find(self.folder)


def _node(_: Setup) -> str:
    return toolchain.run("run Node", [toolchain.node(), "--version"]).strip()


def _bindings(setup: Setup) -> str:
    project = setup.project
    if not project.buckets:
        raise ProjectError('there is no R2 bucket; add [[r2_buckets]] with binding = "BUCKET" to wrangler.toml')
    if not project.objects:
        raise ProjectError('there is no Durable Object; bind the class "Partition" as "PARTITION" in wrangler.toml')
    source = read_text(project.main)
    for default, bound in (("BUCKET", project.buckets), ("PARTITION", project.objects)):
        if default not in bound and not any(name in source for name in bound):
            raise ProjectError(f"nothing is bound as {default}; rename the binding, or name it in {project.main.name}")
    older = (name for step in project.wrangler.get("migrations", ()) for name in step.get("new_sqlite_classes", ()))
    declared = {*project.wrangler.get("exports", ()), *older}
    for name in project.objects.values():
        if name not in declared:
            raise ProjectError(
                f'add [exports.{name}] with type = "durable-object" and storage = "sqlite" to wrangler.toml'
            )
        if name not in source:
            raise ProjectError(
                f"{project.main.name} has no class {name}; subclass durable.runtime.PartitionObject there"
            )
    if not project.wrangler.get("build", {}).get("command"):
        raise ProjectError('the kit would not be uploaded; add [build] with command = "durable build" to wrangler.toml')
    if len({database.migrations for database in project.databases}) > 1:
        raise ProjectError("the databases have different migrations; give them one migrations_dir in wrangler.toml")
    return ", ".join([*(database.binding for database in project.databases), *project.buckets, *project.objects])


def _compatibility(setup: Setup) -> str:
    project = setup.project
    if "python_workers" not in project.wrangler.get("compatibility_flags", ()):
        raise ProjectError('add compatibility_flags = ["python_workers"] to wrangler.toml')
    try:
        chosen = date.fromisoformat(project.compatibility_date)
    except ValueError:
        chosen = date.min
    if not OLDEST_DATE <= chosen <= toolchain.newest_date():
        raise ProjectError(
            f"set compatibility_date in wrangler.toml to a date from {OLDEST_DATE} to {toolchain.newest_date()}"
        )
    return project.compatibility_date


def _calls(project: Project) -> dict[str, ast.Call]:
    """The functions that the Worker's source calls, by name."""
    found: dict[str, ast.Call] = {}
    for path in sorted(project.main.parent.rglob("*.py")):
        try:
            calls = (node for node in ast.walk(ast.parse(read_text(path))) if isinstance(node, ast.Call))
        except SyntaxError:
            continue  # Starting the Worker shows whether its own, newer Python agrees.
        found |= {getattr(call.func, "id", getattr(call.func, "attr", "")): call for call in calls}
    return found


def _secret(setup: Setup) -> str:
    project = setup.project
    calls, wanted = _calls(project), []
    if (call := calls.get("hs256")) is not None:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "secret_variable")]
        named = (argument.value for argument in arguments if isinstance(argument, ast.Constant))
        wanted.append(str(next(named, SECRET_VARIABLE)))
    if (call := calls.get("jwks")) is not None:
        given = {"url" if call.args else "", *(keyword.arg for keyword in call.keywords)}
        wanted += (
            name
            for name, argument in zip(JWKS_VARIABLES, ("url", "issuer", "audience"), strict=True)
            if argument not in given
        )
    if SECRET_VARIABLE in project.wrangler.get("vars", {}):
        raise ProjectError(f"{SECRET_VARIABLE} is in wrangler.toml; move it to .dev.vars and `wrangler secret put`")
    values = project.variables()
    if setup.remote:
        listed = toolchain.run(
            "list the secrets", [*toolchain.wrangler(), "secret", "list"], project.root, toolchain.environment()
        )
        values = {**project.wrangler.get("vars", {}), **{name: name for name in wanted if f'"{name}"' in listed}}
    for name in (name for name in wanted if not values.get(name)):
        local = "run `durable dev` or `durable token` to make one" if name == SECRET_VARIABLE else "add it to .dev.vars"
        raise ProjectError(
            f"{name} is not set; {f'run `durable wrangler secret put {name}`' if setup.remote else local}"
        )
    if not setup.remote and SECRET_VARIABLE in wanted and len(values[SECRET_VARIABLE]) < SHORTEST_SECRET:
        raise ProjectError(
            f"{SECRET_VARIABLE} is short enough to be guessed; give it {SHORTEST_SECRET} characters or more"
        )
    return ", ".join(wanted) or "the app's sign-in needs none of the kit's"


def _app(setup: Setup) -> str:
    project = setup.project
    app = project.load_app()
    if problems := applying.check_files(project.migrations, app.schema):
        raise ProjectError(f"{problems[0]}; run `durable migrate new`")
    if problems := scanning_queries(app):
        raise ProjectError(problems[0])
    found = f"schema version {app.schema.version}, {len(app.schema.tables)} tables"
    note = applying.upgrade_note(project.migrations)
    return f"{found}; {note}" if note else found


def _worker(setup: Setup) -> str:
    project = setup.project
    with tempfile.TemporaryDirectory() as state:
        Workerd(project, Path(state), variables=project.variables()).stop()
    return "starts"


def _migrations(setup: Setup) -> str:
    project, fix = setup.project, f"run `durable migrate apply{' --remote' if setup.remote else ''}`"
    with open_target(project, remote=setup.remote, state=setup.state) as target:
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


_CHECKS: dict[str, Callable[[Setup], str]] = {
    "Node": _node,
    "bindings": _bindings,
    "compatibility date": _compatibility,
    "secret": _secret,
    "app": _app,
    "Worker": _worker,
    "migrations": _migrations,
}


@click.command()
@target_options
@json_option
@click.pass_obj
def doctor(folder: Path, remote: bool, state: Path | None, as_json: bool) -> None:
    """Check Node, bindings, compatibility date, secret, code and migrations, and say how to fix each."""
    Project.find(folder)
    findings: list[dict[str, object]] = []
    for name, check in _CHECKS.items():
        if check is _worker and not all(finding["ok"] for finding in findings):
            continue
        try:
            ok, detail = True, check(Setup(folder, remote, state))
        except ProjectError as error:
            ok, detail = False, " ".join(str(error).split())
        findings.append({"check": name, "ok": ok, "detail": detail})
        if not as_json:
            click.echo(
                f"{click.style('ok ' if ok else 'FIX', fg='green' if ok else 'red')}  {name}: {printable(detail)}"
            )
    if as_json:
        click.echo(json.dumps(findings, indent=2))
    sys.exit(0 if all(finding["ok"] for finding in findings) else 1)
