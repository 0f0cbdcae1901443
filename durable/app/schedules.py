"""A job that runs in each partition at the times of a cron expression."""

import hashlib
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import Any

import msgspec

from durable.app.mutations import Mutation
from durable.app.views import Command
from durable.schema.columns import SchemaError

LONGEST_DELAY_MS = 600_000
MAX_AFTER_BYTES = 4096
_NEVER_MS = 2**52


class Tick(Command):
    """What a scheduled job gets. It reads and writes with every right."""

    time: datetime
    """The time in the schedule that this run is for."""
    after: Any
    """What the step before gave to `More`. None in the first."""


class More:
    """A step's mutations, where the job has more to do. `after` is plain JSON, for the next step."""

    def __init__(self, mutations: Iterable[Mutation], *, after: object = None) -> None:
        self._mutations, self._after = list(mutations), msgspec.to_builtins(after)
        if len(msgspec.json.encode(self._after)) > MAX_AFTER_BYTES:
            raise ValueError(f"after may have at most {MAX_AFTER_BYTES} bytes of JSON")


def parts_of(more: More) -> tuple[list[Mutation], object]:
    return more._mutations, more._after


class Schedule:
    """Making one raises SchemaError. Times are milliseconds since 1970."""

    def __init__(self, name: str, expression: str, run: Callable[[Tick], object]) -> None:
        self.name = name
        self.expression = expression
        self.run = run
        try:
            if not isinstance(expression, str) or len(expression.split()) != 5:
                raise ValueError("it needs five fields")
            ticks = list(islice(self._ticks(0), 25))
            self._longest_delay = min(min(b - a for a, b in pairwise(ticks)) // 20, LONGEST_DELAY_MS)
        except ValueError as error:
            raise SchemaError(f"{expression!r} is no cron expression, such as '0 3 * * *': {error}") from None

    def tick_after(self, at: int) -> int:
        return next(iter(self._ticks(at)), _NEVER_MS)

    def last_tick(self, until: int) -> int:
        return next(iter(self._ticks(until - until % 1000 + 1000, reverse=True)), 0)

    def delay(self, partition: str) -> int:
        """How long after each tick it runs there, so that the partitions do not all reach D1 at once."""
        return int.from_bytes(hashlib.sha256(f"{self.name}/{partition}".encode()).digest()[:6]) % self._longest_delay

    def _ticks(self, start: int, *, reverse: bool = False) -> Iterable[int]:
        from cronsim import CronSim, CronSimError  # Only an app with a schedule loads it.

        try:
            times = CronSim(self.expression, datetime.fromtimestamp(start // 1000, UTC), reverse)
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None
        return (int(each.timestamp()) * 1000 for each in times)


def digest_of(schedules: Iterable[Schedule]) -> str:
    return hashlib.sha256(msgspec.json.encode(sorted((each.name, each.expression) for each in schedules))).hexdigest()
