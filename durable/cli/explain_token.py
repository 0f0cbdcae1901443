"""`durable token --explain`: why the app's sign-in refuses a token."""

import json
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from typing import Any

import click
import httpx
import jwt

from durable import devserver
from durable.cli.common import http_client, printable
from durable.devserver.workerd import Workerd
from durable.project.config import Project
from durable.project.errors import ProjectError


def explain_token(given: str, project: Project | None, url: str | None) -> bool:
    """Prints what the token holds, and the verdict of the server at `url`, or else of the project's own Worker."""
    token = given.strip().strip("\"'").rpartition(" ")[2]  # As it is copied from a header, or from JSON.
    if not (token.isascii() and token.isprintable() and token):
        raise ProjectError("this is no token: it is empty, or has characters that no header can hold")
    for line in _contents(token):
        click.echo(printable(line))
    verdict = _local_verdict(project, token) if project else _verdict_at(url or "", token)
    if "failed" in verdict:
        raise ProjectError(f"the token was not judged, and a client would try again: {verdict['failed']}")
    if "refused" in verdict:
        click.echo(printable(f"Refused: {'. '.join(verdict['refused'])}."))
    elif who := verdict.get("identity"):
        scopes = json.dumps(who.get("scopes", {}), ensure_ascii=False)
        click.echo(printable(f"Accepted: the actor {who['actor']} in the partition {who['partition']}, with {scopes}."))
    else:
        click.echo("Accepted.")
    return "refused" not in verdict


def _contents(token: str) -> Iterator[str]:
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError as error:
        yield f"It is no JWT ({error}). A provider may need to be asked for one, in place of an opaque token."
        return
    for name, value in (*parts["header"].items(), *parts["payload"].items()):
        is_time = name in ("exp", "nbf", "iat") and type(value) in (int, float) and 0 <= value < 2**37
        when = f" ({datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC)" if is_time else ""
        yield f"  {name}: {json.dumps(value, ensure_ascii=False)}{when}"


def _local_verdict(project: Project, token: str) -> Any:
    """The Worker runs with the local variables, and fetches a provider's keys as it would when deployed."""
    template = Template(Path(devserver.__file__).with_name("signin_entry.py.txt").read_text("utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        entry = Path(scratch, "_signin_entry.py")
        entry.write_text(template.substitute(entry=repr(project.main.stem)), "utf-8")
        workerd = Workerd(project, Path(scratch), variables=project.variables(), entry=entry, serves_assets=False)
        try:
            with http_client(workerd.url) as http:
                return http.post("/sync", headers={"authorization": f"Bearer {token}"}).json()
        finally:
            workerd.stop()


def _verdict_at(url: str, token: str) -> Any:
    """A request with no body is authenticated first, and then refused for its content type. It changes nothing."""
    try:
        with http_client(url) as http:
            response = http.post("/sync", headers={"authorization": f"Bearer {token}"})
        message = response.json()["message"]
    except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
        raise ProjectError(f"no sync server answers at {url}: {error}") from None
    if response.status_code == httpx.codes.UNSUPPORTED_MEDIA_TYPE:
        return {}
    return {"refused": [message]} if response.status_code in (401, 403) else {"failed": message}
