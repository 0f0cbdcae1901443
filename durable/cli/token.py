"""`durable token`: a token for trying the server out."""

import json
import sys
import time

import click

from durable.app import hooks_of
from durable.auth import tokens
from durable.auth.trial_scopes import trial_scopes
from durable.cli.common import config_options, current_project, signing_secret
from durable.cli.explain_token import explain_token
from durable.project.errors import ProjectError


@click.command()
@click.option("--actor", default="alice", show_default=True, help="Who it is for.")
@click.option("--partition", default="demo", show_default=True, help="Their tenant.")
@click.option(
    "--scope", "pairs", multiple=True, metavar="VARIABLE=VALUE", help="An allowed value. Repeatable.  [default: all]"
)
@click.option(
    "--role", "roles", multiple=True, help="Its role in those scopes. Repeatable.  [default: all, if all scopes]"
)
@click.option(
    "--claim", "more", multiple=True, metavar="NAME=VALUE", help="A further claim: JSON, or else text. Repeatable."
)
@click.option("--seconds", type=click.IntRange(1), default=3600, show_default=True, help="How long it lasts.")
@click.option("--secret", envvar=tokens.SECRET_VARIABLE, help="The server's signing secret.  [default: from .dev.vars]")
@click.option(
    "--explain", "given", metavar="TOKEN", help="Say why the sign-in refuses this token. - reads it from input."
)
@click.option("--url", help="With --explain, ask this server, and not the app as it runs here.")
@config_options
def token(
    actor: str,
    partition: str,
    pairs: tuple[str, ...],
    roles: tuple[str, ...],
    more: tuple[str, ...],
    seconds: int,
    secret: str | None,
    given: str | None,
    url: str | None,
) -> None:
    """Print an HS256 token that the app accepts, or explain why it refuses one."""
    if given is not None:
        text = sys.stdin.read() if given == "-" else given
        sys.exit(0 if explain_token(text, None if url else current_project(), url) else 1)
    if url:
        raise click.UsageError("--url goes with --explain")
    project = current_project()
    app, scopes = project.load_app(), dict[str, list[str]]()
    variables, known = sorted(app.schema.variables), hooks_of(app).permits.roles
    if unknown := set(roles) - known:
        raise ProjectError(
            f"no permit names the role {min(unknown)!r}; the app has {', '.join(sorted(known)) or 'none'}"
        )
    for variable, _, value in (pair.partition("=") for pair in pairs):
        if variable not in variables or not value:
            raise ProjectError(f"--scope takes VARIABLE=VALUE, and the schema's variables are {', '.join(variables)}")
        scopes.setdefault(variable, []).append(value)
    granted = trial_scopes(app, scopes or None, roles)
    claims = {"sub": actor, "partition": partition, "scopes": granted, "exp": int(time.time()) + seconds}
    claims = {**dict(map(_claim, more)), **claims}
    try:
        tokens.identity_of(claims, 0)
    except ValueError as error:
        raise ProjectError(str(error)) from None
    if not secret:
        project.ensure_secret()
    click.echo(tokens.sign(claims, signing_secret(project, secret)))


def _claim(pair: str) -> tuple[str, object]:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise ProjectError("--claim takes NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
