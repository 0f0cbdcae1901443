"""`durable partitions undo` and `check`."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

from durable.backup.api import AdminApi
from durable.cli.common import json_option, printable, with_admin_api
from durable.cli.listing import cell, counting, show
from durable.partition.admin.check.findings import FIX

SHOWN_ROWS, LISTED_FAULTS = 20, 1000
_EFFECTS = ("restored", "brought_back", "removed")


@click.command()
@with_admin_api
@click.argument("name")
@click.option("--after", metavar="SEQ|TIME", help="Undo the commits after this one, or after 2026-01-02T03:04Z.")
@click.option("--through", metavar="SEQ|TIME", help="And up to this one.  [default: the last]")
@click.option("--commit", type=click.IntRange(1, 2**53 - 1), metavar="SEQ", help="Undo just this one.")
@click.option("--actor", help="Only this actor's.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def undo(api: AdminApi, name: str, dry_run: bool, yes: bool, **options: object) -> None:
    """Reverse commits with new ones, and keep what others have changed since. Run it again to resume."""
    asked = {key: value for key, value in options.items() if value is not None}
    if ("after" in asked) == ("commit" in asked) or {"commit", "through"} <= asked.keys():
        raise click.UsageError("give either --commit, or --after with or without --through")
    with counting() as progress:
        while not (preview := api.get("undo/preview", partition=name, **asked))["done"]:
            progress("Reading the log", 1)
    if not preview["commits"]:
        return click.echo("No commit matches, so there is nothing to undo.")
    _show_preview(name, preview)
    if preview["is_whole"] and not preview["tables"] and not preview["resumes"]:
        return click.echo("Nothing would change.")
    if dry_run or not (yes or click.confirm(printable(f"Undo this in {name}?"), abort=True)):
        return None
    with counting() as progress:
        while not (done := api.post("undo", name, **preview["undo"]))["done"]:
            progress("Undoing", 1)
    click.echo("\nUndone:" if done["tables"] else "\nNothing was changed.")
    _show_counts(done["tables"])
    if done["kept"] != preview["kept"]:
        _show_kept(done)
    if done["first_seq"]:
        back = f"--after {done['first_seq'] - 1} --through {done['last_seq']} --actor {done['actor']}"
        click.echo(f"To take it back, undo with: {back}")
    return None


def _show_preview(name: str, preview: Mapping[str, Any]) -> None:
    actors = ", ".join(f"{actor} ({count})" for actor, count in preview["actors"].items())
    when = " to ".join(dict.fromkeys(cell(key, preview[key]) for key in ("first_at", "last_at")))
    click.echo(
        printable(f"{name}: {preview['commits']} commit(s) with {preview['writes']} write(s), {when}, by {actors}.")
    )
    if preview["resumes"]:
        click.echo("This undo was begun before. What follows is the rest.")
    if not preview["is_whole"]:
        click.echo(
            "It is too large to show whole. What follows is for its newest writes, and the rest goes the same way."
        )
    _show_counts(preview["tables"])
    for row in preview["rows"][:SHOWN_ROWS]:
        values = (f"{column}: {_text(now)} -> {_text(then)}" for column, (now, then) in row["columns"].items())
        details = f": {', '.join(values)}" if row["effect"] == "restored" else ""
        click.echo(printable(f"  {row['effect'].replace('_', ' ')} {row['table']} {row['row']}{details}"))
    if (more := sum(sum(each.values()) for each in preview["tables"].values()) - SHOWN_ROWS) > 0:
        click.echo(f"  and {more} more")
    _show_kept(preview)


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _show_counts(tables: Mapping[str, Mapping[str, int]]) -> None:
    if tables:
        counts = ({"table": table, **dict.fromkeys(_EFFECTS, 0), **each} for table, each in tables.items())
        show(counts, ("table", *_EFFECTS), False)


def _show_kept(answer: Mapping[str, Any]) -> None:
    if answer["kept_rows"]:
        first = f", of which the first {len(answer['kept'])}" * (len(answer["kept"]) < answer["kept_rows"])
        click.echo(f"Kept as they are, in {answer['kept_rows']} row(s){first}:")
        kept = ({**each, "columns": ", ".join(each["columns"]) or "all"} for each in answer["kept"])
        show(kept, ("table", "row", "columns", "reason"), False)


@click.command()
@with_admin_api
@click.argument("name")
@click.option("--fix", is_flag=True, help="Correct what is derived: the search index, the log's index and the size.")
@json_option
def check(api: AdminApi, name: str, fix: bool, as_json: bool) -> None:
    """Verify the partition while it serves. It exits with 1 if a fault is left."""
    faults, checked, unlisted, after = dict[str, dict[str, Any]](), Counter[str](), 0, ""
    with counting() as progress:
        while after is not None:
            page = api.post("check/fix", name, after=after) if fix else api.get("check", partition=name, after=after)
            room = LISTED_FAULTS - len(faults)
            faults |= {_text(each): each for each in page["faults"][:room]}
            unlisted += page["unlisted"] + sum(not each["fixed"] for each in page["faults"][room:])
            checked.update(page["checked"])
            progress("Checking", sum(page["checked"].values()))
            after = page["next"]
    left = unlisted + sum(not each["fixed"] for each in faults.values())
    if as_json:
        click.echo(json.dumps({"faults": list(faults.values()), "unlisted": unlisted, "checked": checked}, indent=2))
    else:
        for fault in faults.values():
            place = " ".join(each for each in (fault["table"], fault["row"]) if each is not None)
            remedy = fault["remedy"].replace(FIX, "Fixed.") if fault["fixed"] else fault["remedy"]
            click.echo(f"{printable(': '.join(filter(None, (fault['kind'], place, fault['message']))))}\n  {remedy}")
        counts = f"Checked {checked['rows']} rows, {checked['commits']} commits and {checked['blobs']} blobs."
        more = f", of which {unlisted} are not listed" * bool(unlisted)
        click.echo(
            f"{counts} {left} fault(s) are left{more}." if left else f"{counts} All is well{' now' * bool(faults)}."
        )
    if left:
        sys.exit(1)
