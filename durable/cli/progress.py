"""Showing how far a load has come, and which of its rows are refused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from durable.cli.common import warn
from durable.load.rows import BadRow

MAX_SHOWN = 100

Advance = Callable[[int], None]


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int | None], Advance]]:
    """Gives what starts a bar, from its title and its number of rows."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bars:
        yield lambda title, total: partial(bars.advance, bars.add_task(title, total=total))


class Refusals:
    """Counts all, and names the first."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, place: str, error: BadRow) -> None:
        self.count += 1
        if self.count <= MAX_SHOWN:
            warn(f"{place}{f', column {error.column}' if error.column else ''}: {error}".replace("\n", "\\n"))
        elif self.count == MAX_SHOWN + 1:
            warn("Further rows are only counted.")
