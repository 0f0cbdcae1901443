"""`durable partitions`: a running server's tenants, through its admin API."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress as Bars
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from durable.backup import restore
from durable.backup.api import AdminApi
from durable.backup.export import Export, Progress
from durable.backup.verify import verify
from durable.cli.common import json_option, printable, with_admin_api
from durable.project.errors import ProjectError

_WIDEST = 100_000
_NO_CAP = "none"

_name = click.argument("name")
_limit = click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="The most to list.")


@click.group()
def partitions() -> None:
    """See, back up, restore and delete a running server's partitions."""


def _command(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    return lambda run: partitions.command(name)(with_admin_api(run))


@contextmanager
def _progress() -> Iterator[Progress]:
    console, tasks = Console(stderr=True), dict[str, TaskID]()
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}"),
        TextColumn("{task.completed:,.0f}"),
        TimeElapsedColumn(),
    )

    def advance(what: str, count: int) -> None:
        if what not in tasks:
            tasks[what] = bars.add_task(what, total=None)
            if not console.is_terminal:
                console.print(f"{what} ...")
        bars.advance(tasks[what], count)

    with Bars(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        yield advance


def _cell(name: str, value: object) -> str:
    if name.endswith("_at") and isinstance(value, int):
        return f"{datetime.fromtimestamp(value / 1000, UTC):%Y-%m-%d %H:%M:%S}Z"
    if name in ("bytes", "blob_bytes", "size") and isinstance(value, int):
        return decimal(value)
    return (
        "" if value is None else printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    )


def _show(found: Iterable[dict[str, Any]], columns: Sequence[str], as_json: bool, limit: int | None = None) -> None:
    items = list(islice(found, limit))
    if as_json or not items:
        return click.echo(json.dumps(items, indent=2) if as_json else "None.")
    table = Table(*columns, box=None, pad_edge=False)
    for item in items:
        table.add_row(*(Text(_cell(name, item[name])) for name in columns))
    return Console(width=_WIDEST).print(table)


@_command("list")
@json_option
def list_partitions(api: AdminApi, as_json: bool) -> None:
    """List the partitions with their size and last commit."""
    columns = "name", "database", "state", "rows", "bytes", "blob_bytes", "seq", "active_at"
    _show(api.pages("partitions", limit=500), columns, as_json)


def _listing(action: str, summary: str, *columns: str) -> None:
    def run(api: AdminApi, name: str, limit: int, as_json: bool) -> None:
        _show(api.pages(action, partition=name, limit=min(limit, 500)), columns, as_json, limit)

    run.__doc__ = summary
    _command(action)(_name(_limit(json_option(run))))


_listing("clients", "List the clients with their lag.", "client_id", "actor", "connected", "cursor", "lag", "seen_at")
_listing("commits", "List the latest commits.", "seq", "created_at", "actor", "client_id", "commit_id", "size")
_listing(
    "rejections",
    "List the latest rejected commits with their reasons.",
    *("created_at", "actor", "client_id", "commit_id", "table", "row_id", "code", "message"),
)
_listing(
    "failures",
    "List the commits that keep getting a retryable answer, with the cause.",
    *("last_at", "first_at", "attempts", "actor", "client_id", "commit_id", "cause"),
)
_listing(
    "schedules",
    "List the scheduled jobs, with each one's last run and its next.",
    *("name", "expression", "last_at", "outcome", "next_at", "failures"),
)
_listing("reactions", "List the latest reactions.", "seq", "key", "type", "status", "attempts", "failure", "changed_at")


@_command()
@_name
@click.argument("client")
@click.argument("commit")
@json_option
def result(api: AdminApi, name: str, client: str, commit: str, as_json: bool) -> None:
    """Show what became of one client's commit."""
    found = api.pages("result", partition=name, client=client, commit=commit)
    _show(found, ("created_at", "actor", "seq", "table", "row_id", "code", "message"), as_json)


@_command()
@_name
@click.argument("table")
@click.argument("row")
@_limit
@json_option
def history(api: AdminApi, name: str, table: str, row: str, limit: int, as_json: bool) -> None:
    """List a row's changes, as far back as the log reaches."""
    found = api.pages("history", partition=name, table=table, row=row, limit=min(limit, 500))
    _show(found, ("seq", "created_at", "actor", "op", "version", "row"), as_json, limit)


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
    """Close an actor's sockets and revoke its leases. Its tokens stay valid until they expire."""
    click.echo(f"Closed its sockets, and revoked {api.post('revoke', name, actor=actor)['leases']} lease(s).")


@_command()
@_name
def prune(api: AdminApi, name: str) -> None:
    """Prune the log now, as far as the app's retention allows."""
    with _progress() as progress:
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
    _show(({"what": key, "used": used[key], "cap": caps[key]} for key in used), ("what", "used", "cap"), False)
    whose = "its own" if status["has_own_quota"] else "the app's"
    verb = "waits" if status["quota"]["when_full"] == "wait" else "is rejected"
    return click.echo(f"This quota is {whose}. A commit past a cap {verb}.")


@_command()
@_name
def recount(api: AdminApi, name: str) -> None:
    """Measure the partition's size anew."""
    with _progress() as progress:
        while not api.post("recount", name)["done"]:
            progress("Counting", 1)
    _show([api.status(name)], ("rows", "bytes", "blob_bytes"), False)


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
    with _progress() as progress:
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
    with file.open("rb") as opened, _progress() as progress:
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
    with _progress() as progress:
        left = restore.delete(api, name, progress)
    for table in left:
        click.echo(printable(f"Your own table {table!r} still has rows under this name, and was left alone."), err=True)
    if not existed:
        raise ProjectError("no database held such a partition")
    click.echo("Deleted.")
    if any(table.search for table in api.schema().tables):
        click.echo("Words from its rows may linger in the search index's pages until `durable migrate reindex`.")
