"""`durable partitions`: a running server's tenants, through its admin API."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from durable.backup import restore
from durable.backup.api import AdminApi
from durable.backup.export import Export
from durable.backup.verify import verify
from durable.cli import records, repair
from durable.cli.common import json_option, printable, with_admin_api
from durable.cli.listing import counting, show
from durable.project.errors import ProjectError

_NO_CAP = "none"

_name = click.argument("name")


@click.group()
def partitions() -> None:
    """See, repair, move, back up and delete a running server's partitions."""


for each in (*records.group.commands.values(), repair.undo, repair.check):
    partitions.add_command(each)


def _command(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    return lambda run: partitions.command(name)(with_admin_api(run))


def _suspension(api: AdminApi, action: str, name: str, actor: str | None) -> None:
    answer = api.post(action, name, actor=actor)
    now, who = answer["suspended"], printable(name if actor is None else f"{actor} in {name}")
    if action == "suspend":
        click.echo(f"{who} is suspended. Devices keep their rows and outboxes, and try again.")
        if actor is not None and not api.get("clients", partition=name, actor=actor, limit=1)["items"]:
            click.echo("But no client has synced under exactly this name. Check it with `actors`.")
    else:
        click.echo(f"{who} {'is no longer' if answer['changed'] else 'was not'} suspended.")
        if still := ["the whole partition"] * (now["partition"] is not None) + list(now["actors"]):
            click.echo(printable(f"Still suspended: {', '.join(still)}."))


@_command()
@_name
@click.option("--actor", help="Only this actor.")
def suspend(api: AdminApi, name: str, actor: str | None) -> None:
    """Turn the partition's devices away at once, whatever their tokens. They keep their rows and outboxes."""
    _suspension(api, "suspend", name, actor)


@_command()
@_name
@click.option("--actor", help="Lift this actor's suspension.")
def resume(api: AdminApi, name: str, actor: str | None) -> None:
    """Lift a suspension."""
    _suspension(api, "resume", name, actor)


@_command()
@_name
@click.option("--database", metavar="BINDING", help="Where to move it.")
@click.option("--cancel", is_flag=True, help="Back out of a move that is under way.")
def move(api: AdminApi, name: str, database: str | None, cancel: bool) -> None:
    """Move the partition to another database while it serves. Run it again to follow a move that is under way."""
    if cancel == (database is not None):
        raise click.UsageError("give either --database or --cancel")
    answer: dict[str, Any] = {"done": False}
    with counting() as progress:
        while not answer["done"]:
            rows = answer.get("rows", 0)
            answer = (
                api.post("move/cancel", name)
                if cancel
                else api.post("move", name, database=database, id=answer.get("id"))
            )
            if not answer["done"]:
                progress(answer.get("phase", "moving").capitalize(), max(answer.get("rows", rows) - rows, 0))
    if "source" not in answer:
        return click.echo(f"It is in {answer['database']}, and no move is under way.")
    paused = "" if answer["pause_ms"] is None else f" Writes were paused for {answer['pause_ms']} ms."
    click.echo(f"Moved {answer['rows']} records from {answer['source']} to {answer['database']}.{paused}")
    for table in answer["left"]:
        click.echo(printable(f"The table {table!r} still has rows under this name in another database."), err=True)
    return None


@_command()
@_name
@click.argument("seq", type=click.IntRange(1, 2**53 - 1))
@click.argument("key")
def retry(api: AdminApi, name: str, seq: int, key: str) -> None:
    """Give a dead-lettered reaction its attempts again."""
    if not api.post("retry", name, seq=seq, key=key)["retried"]:
        raise ProjectError("there is no such dead letter")
    click.echo("It will be tried again.")


@_command()
@_name
@click.argument("actor")
def revoke(api: AdminApi, name: str, actor: str) -> None:
    """Close an actor's sockets and revoke its leases. With a valid token it comes back, unless it is suspended."""
    click.echo(f"Closed its sockets, and revoked {api.post('revoke', name, actor=actor)['leases']} lease(s).")
    click.echo("While its token is valid it can connect and write again. `suspend --actor` stops that.")


@_command()
@_name
def prune(api: AdminApi, name: str) -> None:
    """Prune the log now, as far as the app's retention allows."""
    with counting() as progress:
        while not (answer := api.post("prune", name))["done"]:
            progress("Pruning", 1)
    click.echo(f"The log now starts after commit {answer['horizon']}.")


def _cap(_: click.Context, __: click.Parameter, given: str | None) -> int | str | None:
    if given is None or given.lower() == _NO_CAP:
        return given and _NO_CAP
    if not re.fullmatch(r"[0-9]+(_[0-9]+)*", given) or len(given.replace("_", "")) > 15:
        raise click.BadParameter(f"give a whole number of up to 15 digits, such as 5_000_000_000, or {_NO_CAP}")
    return int(given)


@_command()
@_name
@click.option("--row-bytes", callback=_cap, metavar="N|none", help="The cap on its bytes in D1.")
@click.option("--blob-bytes", callback=_cap, metavar="N|none", help="The cap on the bytes of its blobs.")
@click.option("--clients", callback=_cap, metavar="N|none", help="The cap on its client ids.")
@click.option("--when-full", type=click.Choice(["wait", "reject"]), help="What becomes of a commit past a cap.")
@click.option("--default", "use_default", is_flag=True, help="Go back to the app's quota.")
@json_option
def quota(api: AdminApi, name: str, use_default: bool, as_json: bool, **options: int | str | None) -> None:
    """Show a partition's quota and how much of it is used, or give it one of its own."""
    changes = {key: None if value == _NO_CAP else value for key, value in options.items() if value is not None}
    if changes and use_default:
        raise click.UsageError("--default takes no caps")
    if changes or use_default:
        api.post("quota", name, quota=None if use_default else api.status(name)["quota"] | changes)
    status = api.status(name)
    used = {"row_bytes": status["bytes"], "blob_bytes": status["blob_bytes"], "clients": status["clients"]}
    if as_json:
        return click.echo(
            json.dumps({"quota": status["quota"], "own": status["has_own_quota"], "used": used}, indent=2)
        )
    caps = {key: _NO_CAP if status["quota"][key] is None else status["quota"][key] for key in used}
    show(({"what": key, "used": used[key], "cap": caps[key]} for key in used), ("what", "used", "cap"), False)
    whose = "its own" if status["has_own_quota"] else "the app's"
    verb = "waits" if status["quota"]["when_full"] == "wait" else "is rejected"
    return click.echo(f"This quota is {whose}. A commit past a cap {verb}.")


@_command()
@_name
def recount(api: AdminApi, name: str) -> None:
    """Measure the partition's size anew."""
    with counting() as progress:
        while not api.post("recount", name)["done"]:
            progress("Counting", 1)
    show([api.status(name)], ("rows", "bytes", "blob_bytes"), False)


@_command()
@_name
def rotate(api: AdminApi, name: str) -> None:
    """Make every client bootstrap again and replay its outbox."""
    click.echo(f"The new epoch is {api.post('rotate', name)['epoch']}.")


@_command()
@_name
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def export(api: AdminApi, name: str, file: Path) -> None:
    """Write a consistent snapshot with its blobs to FILE, while commits go on."""
    if file.exists() and not file.is_file():
        raise ProjectError(f"{file} is no ordinary file")
    with counting() as progress:
        job = Export(api, name, progress)
        seq = job.write(file.resolve())
    click.echo(f"Exported {job.counts['rows']} rows and {job.counts['blobs']} blobs, as of commit {seq}.")
    if job.missing_blobs:
        click.echo(
            f"R2 lacks {len(job.missing_blobs)} blob(s) that rows name, such as {job.missing_blobs[0]}.", err=True
        )
        sys.exit(1)


@_command("import")
@_name
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--database", metavar="BINDING", help="Where to put it.  [default: where it is, or would be placed]")
@click.option("--below-floor", is_flag=True, help="Take a file from a schema version that is no longer served.")
@click.option("--renamed", is_flag=True, help="NAME is the exported tenant's new name, so take its devices' outboxes.")
def import_partition(
    api: AdminApi, name: str, file: Path, database: str | None, below_floor: bool, renamed: bool
) -> None:
    """Replace the partition with FILE. Run it again to resume."""
    with file.open("rb") as opened, counting() as progress:
        progress("Verifying", 0)
        verified = verify(file, opened, api.schema(), database or api.database_of(name), below_floor=below_floor)
        restore.restore(api, name, file, opened, verified, database, progress, renamed=renamed)
    counts = verified.counts
    click.echo(f"Imported {counts['rows']} rows and {counts['blobs']} blobs, as of commit {verified.header.seq}.")


@_command()
@_name
@click.option("--yes", is_flag=True, help="Do not ask first.")
def delete(api: AdminApi, name: str, yes: bool) -> None:
    """Erase the partition from D1, R2 and its object."""
    if not yes and click.prompt("This cannot be undone. Type the partition's name") != name:
        raise ProjectError("that is not its name, so nothing was deleted")
    try:
        existed = api.database_of(name) is not None
    except ProjectError:
        existed = True  # A partition that is in two databases has no status. Any other fault will come up again.
    with counting() as progress:
        left = restore.delete(api, name, progress)
    for table in left:
        click.echo(printable(f"Your own table {table!r} still has rows under this name, and was left alone."), err=True)
    if not existed:
        raise ProjectError("no database held such a partition")
    click.echo("Deleted.")
    if any(table.search for table in api.schema().tables):
        click.echo("Words from its rows may linger in the search index's pages until `durable migrate reindex`.")
