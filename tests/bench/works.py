"""The works, the figures that each gives, and the ratios to a peer that the project aims for."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple

from bench import bootstrap, commits, waits
from bench.trial import Sample, Trial

DISTANT_MS = 10
"""The D1 latency at which most goals are set."""


class Goal(NamedTuple):
    """A bound on the first server's median over the second's."""

    bound: float
    at_least: bool = False

    def __str__(self) -> str:
        return f"{'>=' if self.at_least else '<='} {self.bound:g}"

    def is_met(self, ratio: float) -> bool:
        return ratio >= self.bound if self.at_least else ratio <= self.bound


class Figure(NamedTuple):
    name: str
    label: str
    goals: Mapping[float, Goal] = {}
    """By D1 latency."""


class Work(NamedTuple):
    title: str
    run: Callable[[Trial], Awaitable[Sample]]
    figures: list[Figure]
    distant: bool = True
    """Whether it runs unasked when D1 has latency."""
    near: bool = False
    """Whether it runs unasked when D1 has none."""
    starts_server: bool = False


def _costs(unit: str) -> list[Figure]:
    return [
        Figure("calls", f"D1 calls per {unit}"),
        Figure("rows_read", f"rows read per {unit}"),
        Figure("rows_written", f"rows written per {unit}"),
        Figure("cpu", "load generator, % of a core"),
    ]


def _rate(goals: Mapping[float, float]) -> list[Figure]:
    rate = Figure("rate", "commits/s", {latency: Goal(bound, at_least=True) for latency, bound in goals.items()})
    return [rate, Figure("wait", "median wait, ms"), *_costs("commit")]


def _wait(unit: str, goals: Mapping[float, float] = {}) -> list[Figure]:
    return [
        Figure("wait", "median wait, ms", {latency: Goal(bound) for latency, bound in goals.items()}),
        *_costs(unit),
    ]


_BOOTSTRAP = [
    Figure("download", "first client, downloaded, s", {DISTANT_MS: Goal(0.2)}),
    Figure("stored", "first client, in SQLite, s", {DISTANT_MS: Goal(0.2)}),
    Figure("later_download", "later clients, downloaded, s", {DISTANT_MS: Goal(0.1)}),
    Figure("later_stored", "later clients, in SQLite, s", {DISTANT_MS: Goal(0.1)}),
    Figure("megabytes", "segments, MB"),
    Figure("later_calls", "D1 calls per later client"),
    Figure("later_rows_read", "rows read per later client"),
    *_costs("first client"),
]

WORKS = {
    "http": Work(
        "32 writers over HTTP", partial(commits.throughput, count=32), _rate({DISTANT_MS: 45, 0: 3}), near=True
    ),
    "sockets": Work(
        "64 writers over sockets, each pulling and acknowledging its own project",
        partial(commits.throughput, count=64, socket=True, subscribed=True),
        _rate({DISTANT_MS: 115}),
    ),
    "sockets-push": Work(
        "64 writers over sockets, with no subscriptions",
        partial(commits.throughput, count=64, socket=True),
        _rate({DISTANT_MS: 115}),
    ),
    "validator": Work(
        "32 writers over HTTP, each commit reading an index",
        partial(commits.throughput, count=32, urgent=True),
        _rate({DISTANT_MS: 15}),
    ),
    "one-writer": Work(
        "One writer over HTTP",
        partial(commits.throughput, count=1),
        _wait("commit", {DISTANT_MS: 0.18, 0: 1}),
        near=True,
    ),
    "updates": Work("One writer that updates one row", partial(waits.updates, cold=False), _wait("commit")),
    "cold-updates": Work(
        "One writer that updates cold rows", partial(waits.updates, cold=True), _wait("commit"), near=True
    ),
    "replay": Work("A commit that is sent again", waits.replay, _wait("commit"), near=True),
    "large-commit": Work("A commit of 500 inserts", waits.large_commit, _wait("commit"), distant=False, near=True),
    "fan-out": Work(
        "A push, to the last of 100 sockets", partial(waits.fan_out, sockets=100), _wait("commit", {DISTANT_MS: 0.3})
    ),
    "bootstrap": Work("Bootstrap of {rows:,} rows over 10 scope values", bootstrap.first_and_later, _BOOTSTRAP),
    "idle-pull": Work("An idle pull of 10 subscriptions", waits.idle_pull, _wait("pull"), distant=False, near=True),
    "refusal": Work("A request refused with 401", waits.refusal, _wait("request"), distant=False, near=True),
    "new-partition": Work(
        "A new partition's first request",
        waits.first_request,
        [Figure("wait", "median wait, ms")],
        distant=False,
        near=True,
    ),
    "start-up": Work(
        "From the server's command to its first commit",
        waits.start_up,
        [Figure("seconds", "time, s", {0: Goal(3)})],
        distant=False,
        near=True,
        starts_server=True,
    ),
}


def usual(latency_ms: float) -> list[str]:
    return [name for name, work in WORKS.items() if (work.distant if latency_ms else work.near)]
