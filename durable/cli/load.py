"""`durable partitions load` and `dump`: a tenant's table from and to CSV or JSON Lines."""

import codecs
import sys
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, tzinfo
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from durable.backup.api import AdminApi
from durable.cli.common import current_project, warn, with_admin_api
from durable.cli.progress import Refusals, progress_bars
from durable.load import dump as dumping
from durable.load.cells import Spelling
from durable.load.sending import Sender, check_deployed
from durable.load.spool import Spool
from durable.load.table_file import TableFile
from durable.project.errors import ProjectError

_FORMATS = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_format = click.option("--format", "kind", type=click.Choice(["csv", "jsonl"]), help="[default: by FILE's ending]")


def _kind(path: Path, given: str | None) -> str:
    if not (kind := given or _FORMATS.get(path.suffix.lower())):
        raise ProjectError(f"{path.name} is no .csv or .jsonl file; save it as one, or pass --format")
    return kind


def _table(tables: Mapping[str, Any], name: str) -> Any:
    if name not in tables:
        raise ProjectError(f"there is no table {name!r}, only {', '.join(tables)}")
    return tables[name]


def _zone(_: click.Context, __: click.Parameter, name: str | None) -> tzinfo | None:
    try:
        return None if name is None else UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.BadParameter("name a zone such as UTC or Europe/Berlin") from None


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter("name an encoding such as cp1252 or utf-16") from None


@click.command()
@with_admin_api
@click.argument("name")
@click.argument("table_name", metavar="TABLE")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check the rows, also against the server's rules, and write nothing.")
@click.option("--update", is_flag=True, help="Also change the rows that are there, in FILE's columns.")
@click.option("--set", "constants", multiple=True, metavar="COLUMN=VALUE", help="A value for a column that FILE lacks.")
@click.option("--skip-unknown", is_flag=True, help="Leave out FILE's columns that the table lacks.")
@_format
@click.option("--encoding", default="utf-8-sig", callback=_encoding, help="[default: UTF-8]")
@click.option("--date-format", metavar="FORMAT", help="How FILE spells days, such as %d/%m/%Y.")
@click.option("--timezone", callback=_zone, metavar="ZONE", help="For times with no offset, such as Europe/Berlin.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="If FILE's numbers leave it open.")
@click.option("--actor", default="server", show_default=True, help="Who the commits are from.")
def load(api: AdminApi, name: str, table_name: str, file: Path, **options: Any) -> None:
    """Add the rows of a CSV or JSON Lines FILE to a table, through the app's rules."""
    kind, app, refusals = _kind(file, options["kind"]), current_project().load_app(), Refusals()
    table, is_dry = _table(app.schema.tables, table_name), options["dry_run"]
    check_deployed(api, [table])
    with closing(Spool(app)) as spool, progress_bars() as bar:
        spelling = Spelling(options["date_format"], options["timezone"], options["decimal_mark"])
        source = TableFile(
            file,
            kind == "csv",
            options["encoding"],
            spelling,
            options["constants"],
            options["skip_unknown"],
            options["update"],
        )
        if skipped := source.read(app, table, name, spool, refusals, bar("Reading", None)):
            warn(f"The header is on line {skipped + 1}. What is above it is left out.")
        if refusals.count:
            raise ProjectError(f"{refusals.count} of the rows of {file.name} do not fit, so nothing was loaded")
        sender = Sender(api, app, options["actor"], refusals, bar("Trying" if is_dry else "Loading", spool.count))
        sender.update, sender.trial = options["update"], is_dry
        if is_dry and api.database_of(name) is None:
            warn("The partition does not exist yet, so the server's rules were not tried.")
            sender.counts["added"] = spool.count
        else:
            sender.send(spool.batches())
    counts = sender.counts
    parts = {"added": counts["added"] + counts["untried"], "updated": counts["updated"]}
    parts |= {"already there": counts["present"] + counts["different"], "rejected": counts["rejected"]}
    click.echo(f"{'A dry run: ' * is_dry}{', '.join(f'{count} {what}' for what, count in parts.items())}.")
    if counts["different"]:
        click.echo(f"{counts['different']} of the stored rows differ from the file's. To change them, pass --update.")
    if counts["untried"]:
        click.echo(f"The rules were not tried on {counts['untried']} rows, whose parents are in the file too.")
    sys.exit(bool(counts["rejected"]))


@click.command()
@with_admin_api
@click.argument("name")
@click.argument("table_name", metavar="TABLE")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_format
def dump(api: AdminApi, name: str, table_name: str, file: Path, kind: str | None) -> None:
    """Write a table's rows to a CSV or JSON Lines FILE."""
    is_csv, count = _kind(file, kind) == "csv", 0
    table = _table({shape.name: shape for shape in api.schema().tables}, table_name).table()
    with TemporaryDirectory(prefix=".dump-", dir=file.parent) as folder, progress_bars() as bar:
        advance, draft = bar("Writing", None), Path(folder, "file")

        def note(rows: int) -> None:
            nonlocal count
            count += rows
            advance(rows)

        # Excel reads a file as UTF-8 only if it starts with the mark.
        with draft.open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="") as text:
            rows = dumping.stored_rows(api, name, table, note)
            if is_csv:
                dumping.write_csv(text, table, rows, "\t" if file.suffix.lower() == ".tsv" else ",")
            else:
                dumping.write_json_lines(text, table, rows)
        draft.replace(file)
    click.echo(f"Wrote {count} rows to {file}.")
