"""Printing what the admin API lists, and how far a long command has come."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress as Bars
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from durable.backup.export import Progress
from durable.cli.common import printable

_WIDEST = 100_000
_CELL_CHARACTERS = 1000


@contextmanager
def counting() -> Iterator[Progress]:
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


def cell(name: str, value: object) -> str:
    if name.endswith("_at") and isinstance(value, int):
        return f"{datetime.fromtimestamp(value / 1000, UTC):%Y-%m-%d %H:%M:%S}Z"
    if name in ("bytes", "blob_bytes", "size") and isinstance(value, int):
        return decimal(value)
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text if len(text) <= _CELL_CHARACTERS else f"{text[:_CELL_CHARACTERS]}… (--json has it whole)")


def show(found: Iterable[dict[str, Any]], columns: Sequence[str], as_json: bool, limit: int | None = None) -> None:
    items = list(islice(found, limit))
    if as_json or not items:
        return click.echo(json.dumps(items, indent=2) if as_json else "None.")
    table = Table(*columns, box=None, pad_edge=False)
    for item in items:
        table.add_row(*(Text(cell(name, item.get(name))) for name in columns))
    return Console(width=_WIDEST).print(table)
