"""`durable smoke`: a test of a running deployment."""

import json
import secrets
import sys
import time
from collections.abc import Callable

import click
import httpx
from websockets.exceptions import WebSocketException

from durable.auth import tokens
from durable.backup.api import AdminApi
from durable.cli.common import admin_secret, config_options, current_configuration, http_client
from durable.cli.doctor import Finding
from durable.project.errors import ProjectError
from durable.protocol.errors import SyncError
from durable.schema.schema import Schema
from durable.smoke import SmokeTest


@click.command()
@click.option("--url", required=True, envvar="SYNC_URL", help="The server.")
@click.option("--secret", envvar=tokens.SECRET_VARIABLE, help="The server's signing secret.  [default: from .dev.vars]")
@click.option("--token", help="A bearer token for --partition, if the server has another sign-in.")
@click.option("--partition", help="A partition that does not exist yet.  [default: a random name]")
@click.option("--table", help="The table to write to.  [default: the first that takes a made-up row]")
@click.option("--row", default="{}", metavar="JSON", help="Values for --table, in place of made-up ones.")
@click.option("--role", help="The role to write and read with, if the app has permits.")
@config_options
def smoke(
    url: str,
    secret: str | None,
    token: str | None,
    partition: str | None,
    table: str | None,
    row: str,
    role: str | None,
) -> None:
    """Try a running server in a scratch partition, and delete that. The app's hooks run, as for any commit."""
    if token and not partition:
        raise click.UsageError("a token names one partition, so --token needs --partition")
    try:
        values = dict(json.loads(row))
    except (ValueError, TypeError):
        raise click.UsageError("--row takes a JSON object") from None
    if values and not table:
        raise click.UsageError("--row needs --table")
    name = partition or f"smoke-test-{secrets.token_hex(6)}"
    key = token or secret or current_configuration().variables().get(tokens.SECRET_VARIABLE)
    if not key:
        raise ProjectError("pass the server's signing secret with --secret, or a --token")

    def token_for(schema: Schema) -> str:
        scopes = {variable: {"*": role} if role else ["*"] for variable in schema.variables}
        return token or tokens.sign(
            {"sub": "smoke-test", "partition": name, "scopes": scopes, "exp": time.time() + 900}, key
        )

    with http_client(url) as http:
        test = SmokeTest(http, AdminApi(http, admin_secret()), name, token_for)
        steps = test.steps(table, values)
        try:
            passed = all(_run(*step) for step in steps.items())
        finally:
            is_clean = _run("clean-up", test.clean_up)
    sys.exit(0 if passed and is_clean else 1)


def _run(name: str, step: Callable[[], str]) -> bool:
    began = time.perf_counter()
    try:
        finding = Finding(name, True, f"{step()} ({(time.perf_counter() - began) * 1000:.0f} ms)")
    except SyncError as error:
        finding = Finding(name, False, f"the server answered {error.code}: {error.message}")
    except (ProjectError, httpx.HTTPError, WebSocketException, OSError, ValueError) as error:
        finding = Finding(name, False, str(error) or type(error).__name__)
    finding.show()
    return finding.ok
