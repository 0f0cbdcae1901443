"""What the commands share."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
import httpx

from durable.auth.tokens import SECRET_VARIABLE
from durable.backup.api import AdminApi
from durable.migrate.targets import Target, open_target
from durable.project.config import Configuration, DatabaseBinding, Project
from durable.project.errors import ProjectError
from durable.settings import ADMIN_VARIABLE, READ_ONLY_VARIABLE

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the local data, kept between runs.  [default: .wrangler/state]",
)

url_option = click.option(
    "--url", envvar="SYNC_URL", default="http://127.0.0.1:8787", show_default=True, help="The server."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def config_options(command: Callable[..., None]) -> Callable[..., None]:
    """For every command that reads wrangler's configuration. `chosen` gives their values."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        context.meta[f"durable.{option.name}"] = value

    option = partial(click.option, expose_value=False, callback=keep)
    env = option("--env", "-e", metavar="NAME", help="Wrangler's environment.  [default: CLOUDFLARE_ENV]")
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    return env(option("--config", "-c", type=file, help="Wrangler's configuration file.")(command))


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    remote = click.option("--remote", is_flag=True, help="Use the database on Cloudflare, through wrangler.")
    return remote(state_option(config_options(command)))


def printable(text: str) -> str:
    """Keeps users' text from steering the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def http_client(url: str) -> httpx.Client:
    try:
        return httpx.Client(base_url=url, timeout=120, trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost"))
    except httpx.InvalidURL as error:
        raise ProjectError(f"{url!r} is not a URL: {error}") from None


def signing_secret(project: Project, given: str | None) -> str:
    secret = given or project.variables().get(SECRET_VARIABLE)
    if not secret:
        raise ProjectError(f"no {SECRET_VARIABLE} in .dev.vars or .env; start the server first, or pass --secret")
    return str(secret)


def warn(text: str) -> None:
    """On standard error, which leaves standard output to what scripts read."""
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def chosen() -> tuple[Path, str | None]:
    """The file that --config names, or else the folder; and --env."""
    context = click.get_current_context()
    return context.meta["durable.config"] or context.obj, context.meta["durable.env"]


def current_configuration() -> Configuration:
    config = Configuration(*chosen(), click.get_current_context().obj)
    for warning in config.warnings:
        warn(f"Warning: {warning}")
    return config


def current_project() -> Project:
    return Project(current_configuration())


def admin_secret() -> str:
    secret = os.environ.get(ADMIN_VARIABLE) or os.environ.get(READ_ONLY_VARIABLE)
    if not secret:
        try:
            secret = current_configuration().variables().get(ADMIN_VARIABLE)
        except ProjectError as error:
            raise ProjectError(f"set {ADMIN_VARIABLE} to the server's admin secret, since: {error}") from None
    if not secret:
        raise ProjectError(f"set {ADMIN_VARIABLE} to the server's admin secret")
    return str(secret).strip()


def with_admin_api(run: Callable[..., None]) -> Callable[..., None]:
    """The function gets the API as its first argument."""

    @url_option
    @config_options
    @wraps(run)
    def connected(url: str, **options: Any) -> None:
        with http_client(url) as http:
            run(AdminApi(http, admin_secret()), **options)

    return connected


def name_databases(project: Project, databases: Iterable[DatabaseBinding], *, remote: bool) -> None:
    for warning in project.unreached() if remote else ():
        warn(f"Warning: {warning}")
    for database in databases:
        id_ = database.remote_id if remote else database.local_id
        names = [each for each in (database.name, id_) if each and each != database.binding]
        known_as = f" ({', '.join(names)})" if names else ""
        where = "remote" if remote else "local"
        warn(f"Using the {where} database {database.binding}{known_as} of {project.config.place}")


@contextmanager
def named_target(
    project: Project, remote: bool, state: Path | None, *, create: bool = False, only: DatabaseBinding | None = None
) -> Iterator[Target]:
    """Says which databases the command acts on, and opens them."""
    name_databases(project, [only] if only else project.databases, remote=remote)
    with open_target(project, remote=remote, state=state, create=create) as target:
        yield target


def shell_word(text: object) -> str:
    """Quoted for a command that the user will paste."""
    return subprocess.list2cmdline([str(text)]) if sys.platform == "win32" else shlex.quote(str(text))


def same_flags() -> str:
    """This command's --config and --env, for advice on the next command."""
    start, env = chosen()
    return ("" if start.is_dir() else f" --config {shell_word(start)}") + (f" --env {shell_word(env)}" if env else "")


def command_name(project: Project, name: str) -> str:
    """How the user runs a command here: through the checkout's script if there is one."""
    return f"scripts/{name}" if (project.root / "scripts" / name).exists() else f"durable {name}"
