"""`durable dev`: the app on this machine."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click

from durable.app import App
from durable.auth.tokens import SECRET_VARIABLE
from durable.cli.common import (
    chosen,
    command_name,
    config_options,
    current_project,
    name_databases,
    same_flags,
    shell_word,
    state_option,
    warn,
)
from durable.cli.demo import DEMO_TABLES
from durable.cli.generate import MODULE_FILE, write_module
from durable.devserver.saves import Saves
from durable.devserver.workerd import Workerd, start_node
from durable.migrate import applying
from durable.migrate.targets import Local
from durable.project import toolchain
from durable.project.config import Project
from durable.project.errors import ProjectError
from durable.project.source import sync_databases
from durable.schema.columns import SchemaError


def _parse_variables(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if not pair.partition("=")[0] or "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 picks a free one.")
@state_option
@config_options
@click.option(
    "--var", "overrides", multiple=True, callback=_parse_variables, metavar="NAME=VALUE", help="Overrides .dev.vars."
)
@click.option("--d1-latency", type=click.FloatRange(0), default=0, metavar="MS", help="Added to each D1 call.")
@click.option("--native", is_flag=True, help="Use workerd's own Python loader, which downloads its interpreter.")
@click.option("--generate", "module", type=MODULE_FILE, help="Keep this TypeScript module current.")
def dev(
    port: int, state: Path | None, overrides: dict[str, str], d1_latency: float, native: bool, module: Path | None
) -> None:
    """Apply the migrations and serve the app on 127.0.0.1. It reloads when you save."""
    if native and d1_latency:
        raise click.UsageError("--d1-latency needs the kit's loader, so it does not go with --native")
    with start_node() as node:  # It loads miniflare while wrangler reads the project.
        project = current_project()
        app = project.load_app()
        _check_port(port)
        if module:
            write_module(project, app, module)
        if SECRET_VARIABLE not in overrides:
            project.ensure_secret()
        project.remember_python()
        state = state or project.state
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with suppress(KeyboardInterrupt):
            if native:
                _start(project, app, state, None, 0, 0, node).stop()
                _run_wrangler(project, port, state, overrides)
            _serve(project, app, state, overrides, port, d1_latency, module, node)


def _start(
    project: Project,
    app: App,
    state: Path,
    overrides: dict[str, str] | None,
    port: int,
    latency_ms: float,
    node: subprocess.Popen[str] | None = None,
) -> Workerd:
    """Without `overrides`, only the databases run."""
    variables = project.variables() | (overrides or {})
    served = None if overrides is None else variables
    workerd = Workerd(project, state, variables=served, port=port, latency_ms=latency_ms, finds_others=True, node=node)
    try:
        _migrate(project, app, workerd, variables)
        for note in workerd.notes:
            warn(f"Note: {note}.")
        for cron in () if served is None else project.wrangler["triggers"].get("crons") or ():
            warn(f"To fire the cron {cron!r}, open {workerd.url}/cdn-cgi/local/scheduled?{urlencode({'cron': cron})}")
    except BaseException:
        workerd.stop()
        raise
    return workerd


def _serve(
    project: Project,
    app: App,
    state: Path,
    overrides: dict[str, str],
    port: int,
    latency_ms: float,
    module: Path | None,
    node: subprocess.Popen[str],
) -> None:
    """Starts the server again on each save. After a mistake, it waits for the next."""
    saves = Saves(project)
    workerd: Workerd | None = None
    try:
        workerd = _start(project, app, state, overrides, port, latency_ms, node)
        url = workerd.url
        _greet(project, app, url, overrides)
        while (code := workerd.exit_code() if workerd else None) is None:
            if not saves.happened():
                continue
            click.echo("Reloading ...", err=True)
            try:
                project = current_project()
                saves.close()
                saves = Saves(project)  # Its folders may be others now.
                app = project.load_app()  # The old code serves on if the new does not even load.
                if module:
                    write_module(project, app, module)
                if workerd is not None:
                    workerd.stop()
                workerd = None
                workerd = _start(project, app, state, overrides, int(url.rpartition(":")[2]), latency_ms)
                click.echo(f"Ready on {url}")
            except (ProjectError, SchemaError) as error:
                click.echo(f"Error: {error}\nWaiting for the next save.", err=True)
        sys.exit(code)
    finally:
        saves.close()
        if workerd is not None:
            workerd.stop()


def _greet(project: Project, app: App, url: str, overrides: dict[str, str]) -> None:
    click.echo(f"Ready on {url}")
    if app.schema.tables.keys() >= DEMO_TABLES:
        secret = f" --secret {shell_word(overrides[SECRET_VARIABLE])}" if SECRET_VARIABLE in overrides else ""
        click.echo(f"Play two clients against it:\n  {command_name(project, 'demo')} --url {url}{secret}{same_flags()}")


def _migrate(project: Project, app: App, workerd: Workerd, variables: dict[str, Any]) -> None:
    """Prints to standard error, so that the first line of standard output is the ready line."""
    listed = [each for each in project.bound_databases if each.binding in sync_databases(variables)]
    databases = list(dict.fromkeys(project.databases + listed))
    name_databases(project, databases, remote=False)
    try:
        for database in databases:
            for failure in applying.apply(Local(workerd), database, warn):
                warn(failure)
    except ProjectError as error:
        raise ProjectError(
            f"{error}\nTo start over with no local data, delete .wrangler/state, or the --state folder."
        ) from None
    if problems := applying.check_files(project.migrations, app.schema):
        warn("\n  ".join([f"Warning: see `{command_name(project, 'migrate')} plan`, because:", *problems]))
    elif note := applying.upgrade_note(project.migrations):
        warn(f"Note: {note}.")


def _check_port(port: int) -> None:
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise ProjectError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None


def _run_wrangler(project: Project, port: int, state: Path, overrides: dict[str, str]) -> None:
    options = [f"--config={project.config.path}", *([f"--env={env}"] if (env := chosen()[1]) is not None else [])]
    options += ["--ip", "127.0.0.1", "--port", str(port), "--persist-to", str(state.resolve())]
    options += (part for name, value in overrides.items() for part in ("--var", f"{name}:{value}"))
    sys.exit(subprocess.call([*toolchain.wrangler(), "dev", *options], cwd=project.root, env=toolchain.environment()))
