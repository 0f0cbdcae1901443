"""The commands of `durable partitions` that only list."""

import json
from collections.abc import Callable, Mapping, Sequence

import click

from durable.backup.api import AdminApi
from durable.cli.common import json_option, with_admin_api
from durable.cli.listing import show
from durable.storage import inspection
from durable.storage.listing import Listing

_name = click.argument("name")
_limit = click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="The most to list.")

group = click.Group()


def _command(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    return lambda run: group.command(name)(with_admin_api(run))


def _narrowing(listing: Listing | None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The options that search, filter and order it."""

    def add(run: Callable[..., None]) -> Callable[..., None]:
        if listing is None:
            return run
        for name in reversed(listing.filters):
            run = click.option(f"--{name.replace('_', '-')}", help=f"Only those with this {name}.")(run)
        orders = click.Choice([sign + name for name in listing.orders for sign in ("", "-")])
        about = f"One of {', '.join(listing.orders)}. With a minus sign, it descends."
        run = click.option("--order", type=orders, metavar="[-]COLUMN", help=about)(run) if listing.orders else run
        return click.option("--search", metavar="TEXT", help="Only those that hold this text.")(run)

    return add


def _given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


@_command("list")
@_narrowing(inspection.PARTITIONS)
@click.option("--database", metavar="BINDING", help="Only those in this database.")
@json_option
def list_partitions(api: AdminApi, as_json: bool, **options: object) -> None:
    """List the partitions with their size and last commit."""
    columns = "name", "database", "state", "rows", "bytes", "blob_bytes", "seq", "active_at"
    show(api.pages("partitions", limit=500, **_given(options)), columns, as_json)


def _listing(action: str, summary: str, *columns: str, listing: Listing | None = None) -> None:
    def run(api: AdminApi, name: str, limit: int, as_json: bool, **options: object) -> None:
        show(api.pages(action, partition=name, limit=min(limit, 500), **_given(options)), columns, as_json, limit)

    run.__doc__ = summary
    _command(action)(_name(_narrowing(listing)(_limit(json_option(run)))))


_listing(
    "actors",
    "List the actors with their recent commits and rejections.",
    *("actor", "commits", "rejections", "last_at"),
    listing=inspection.ACTORS,
)
_listing(
    "clients",
    "List the clients with their lag.",
    "client_id",
    "actor",
    "connected",
    "cursor",
    "lag",
    "seen_at",
    listing=inspection.CLIENTS,
)
_listing(
    "commits",
    "List the latest commits.",
    "seq",
    "created_at",
    "actor",
    "client_id",
    "commit_id",
    "size",
    listing=inspection.COMMITS,
)
_listing(
    "rejections",
    "List the latest rejected commits with their reasons.",
    *("created_at", "actor", "client_id", "commit_id", "table", "row_id", "code", "message"),
    listing=inspection.REJECTIONS,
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
_listing(
    "reactions",
    "List the latest reactions.",
    "seq",
    "key",
    "type",
    "status",
    "attempts",
    "failure",
    "changed_at",
    listing=inspection.REACTIONS,
)


@_command()
@_name
@click.argument("client")
@click.argument("commit")
@json_option
def result(api: AdminApi, name: str, client: str, commit: str, as_json: bool) -> None:
    """Show what became of one client's commit."""
    found = api.pages("result", partition=name, client=client, commit=commit)
    show(found, ("created_at", "actor", "seq", "table", "row_id", "code", "message"), as_json)


@_command()
@_name
@click.argument("table")
@click.argument("row")
@_limit
@json_option
def history(api: AdminApi, name: str, table: str, row: str, limit: int, as_json: bool) -> None:
    """List a row's changes, as far back as the log reaches."""
    found = api.pages("history", partition=name, table=table, row=row, limit=min(limit, 500))
    show(found, ("seq", "created_at", "actor", "op", "version", "before", "row"), as_json, limit)


@_command()
@_name
@click.argument("table")
@click.option("--row", metavar="ID", help="Only the row with this id.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="A key, a scope or an index's first columns.")
@_limit
@json_option
def rows(
    api: AdminApi, name: str, table: str, row: str | None, where: Sequence[str], limit: int, as_json: bool
) -> None:
    """List a table's rows as they are now."""
    if not all("=" in each for each in where):
        raise click.UsageError("--where takes COLUMN=VALUE")
    asked = _given({"row": row, "where": json.dumps(dict(each.split("=", 1) for each in where))})
    found = api.pages("rows", partition=name, table=table, limit=min(limit, 500), **asked)
    show(found, ("id", "version", "values"), as_json, limit)


@_command()
@_name
@click.argument("seq", type=click.IntRange(1, 2**53 - 1))
@_limit
@json_option
def changes(api: AdminApi, name: str, seq: int, limit: int, as_json: bool) -> None:
    """List the rows that one commit changed, with their earlier values."""
    found = api.pages("changes", partition=name, seq=seq, limit=min(limit, 500))
    show(found, ("table", "row_id", "op", "version", "before", "row"), as_json, limit)


@_command()
@click.argument("name", required=False)
@click.option("--search", metavar="TEXT", help="Only those that hold this text.")
@_limit
@json_option
def actions(api: AdminApi, name: str | None, search: str | None, limit: int, as_json: bool) -> None:
    """List what operators have changed, in one partition or in all."""
    found = api.pages("actions", limit=min(limit, 500), **_given({"partition": name, "search": search}))
    show(found, ("first_at", "partition", "action", "parameters", "calls", "outcome", "address"), as_json, limit)
