"""`durable demo`: two clients against the example app."""

import secrets
import time

import click
import httpx
from msgspec.structs import replace

from durable.auth import tokens
from durable.cli.common import config_options, current_project, http_client, signing_secret
from durable.project.errors import ProjectError
from durable.protocol.errors import SyncError
from durable.schema.schema import Schema
from durable.testing.device import Device, upsert

DEMO_TABLES = {"tasks", "task_events"}


@click.command()
@click.option("--url", default="http://127.0.0.1:8787", show_default=True, help="Where the server runs.")
@click.option("--secret", envvar=tokens.SECRET_VARIABLE, help="The server's signing secret.  [default: from .dev.vars]")
@config_options
def demo(url: str, secret: str | None) -> None:
    """Play two clients against the example app: a write, a sync, a conflict and a rejected commit."""
    project = current_project()
    schema = project.load_app().schema
    if not schema.tables.keys() >= DEMO_TABLES:
        raise ProjectError("the demo needs the example app's tables")
    try:
        with http_client(url) as http:
            _play(http, schema, signing_secret(project, secret))
    except httpx.HTTPError as error:
        raise ProjectError(f"no sync server answers at {url}: {error}") from None
    except SyncError as error:
        raise ProjectError(f"the server answered {error.code}: {error.message}") from None


def _play(http: httpx.Client, schema: Schema, secret: str) -> None:
    tasks, project = schema.tables["tasks"], f"project-{secrets.token_hex(3)}"

    def device(actor: str) -> Device:
        claims = {"sub": actor, "partition": "demo", "scopes": {"project_id": [project]}, "exp": time.time() + 600}
        client = Device(http, schema, {"authorization": f"Bearer {tokens.sign(claims, secret)}"})
        client.subscribe(tasks, project_id=project)
        return client

    def show(step: str, outcome: object) -> None:
        click.echo(f"{step:<58}{outcome}")

    def titles(client: Device) -> list[str]:
        client.sync()
        return [row.title for row in client.rows(tasks).values()]

    alice, bob = device("alice"), device("bob")
    task = tasks.row(id=f"{project}-task", project_id=project, title="Buy milk", done=False)
    show("Alice adds a task", alice.commit(upsert(tasks, task)))
    show("Bob syncs", titles(bob))
    show("Alice renames it", alice.commit(upsert(tasks, replace(task, title="Buy oat milk"), base_version=1)))
    show("Bob renames it too, from the old version", bob.commit(upsert(tasks, replace(task, title="Buy cream"), 1)))
    show("Bob ticks it off without the event that the rules want", bob.commit(upsert(tasks, replace(task, done=True))))
    show("Alice syncs", titles(alice))
    show("Bob syncs", titles(bob))
