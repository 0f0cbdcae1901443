"""What the commands share."""

from collections.abc import Callable
from pathlib import Path

import click
import httpx

from durable.auth.tokens import SECRET_VARIABLE
from durable.project.config import Project, ProjectError

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the local data, kept between runs.  [default: .wrangler/state]",
)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    remote = click.option("--remote", is_flag=True, help="Use the database on Cloudflare, through wrangler.")
    return remote(state_option(command))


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
        raise ProjectError(f"no {SECRET_VARIABLE} in .dev.vars; start the server first, or pass --secret")
    return str(secret)


def current_project() -> Project:
    return Project.find(click.get_current_context().obj)


def command_name(project: Project, name: str) -> str:
    """How the user runs a command here: through the checkout's script if there is one."""
    return f"scripts/{name}" if (project.root / "scripts" / name).exists() else f"durable {name}"
