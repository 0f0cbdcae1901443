"""Running a work on several servers in turn, and summing up the runs."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import msgspec

from bench.errors import BenchError
from bench.trial import Sample, Size, Target, Trial
from bench.works import WORKS, Figure, Work

WARM_UP_SECONDS = 3
WARM_UP_ROWS = 10_000
WARM_UP_CLIENTS = 8


class Spread(msgspec.Struct):
    median: float
    min: float
    max: float
    runs: list[float]


class Ratio(msgspec.Struct):
    value: float
    met: bool | None


class Line(msgspec.Struct):
    name: str
    label: str
    goal: str | None
    servers: dict[str, Spread]
    ratios: dict[str, Ratio]
    """The first server's median over each other's."""


class Result(msgspec.Struct):
    work: str
    title: str
    d1_latency_ms: float
    figures: list[Line]


async def run_once(work: Work, target: Target, size: Size) -> Sample:
    try:
        async with Trial(target, size) as trial:
            return await work.run(trial)
    except BenchError as error:
        raise BenchError(f"{target.name}: {error}") from None


def compare(
    name: str, targets: Sequence[Target], size: Size, runs: int, latency_ms: float, announce: Callable[[str], None]
) -> Result:
    work = WORKS[name]
    brief = replace(
        size,
        seconds=min(size.seconds, WARM_UP_SECONDS),
        rows=min(size.rows, WARM_UP_ROWS),
        most_clients=min(size.most_clients, WARM_UP_CLIENTS),
    )
    for target in targets:
        announce(f"{name}: warming up {target.name}")
        asyncio.run(run_once(work, target, brief))
    samples: dict[str, list[Sample]] = {target.name: [] for target in targets}
    for run in range(runs):
        # The order flips, so that a drift in the machine's speed favours nobody.
        for target in reversed(targets) if run % 2 else targets:
            announce(f"{name}: run {run + 1} of {runs} on {target.name}")
            samples[target.name].append(asyncio.run(run_once(work, target, size)))
    lines = [summarise(figure, samples, latency_ms) for figure in work.figures]
    return Result(name, work.title.format(rows=size.rows), latency_ms, [line for line in lines if line.servers])


def summarise(figure: Figure, samples: dict[str, list[Sample]], latency_ms: float) -> Line:
    spreads = {}
    for server, runs in samples.items():
        if values := [run[figure.name] for run in runs if figure.name in run]:
            spreads[server] = Spread(median(values), min(values), max(values), values)
    goal, (first, *others), ratios = figure.goals.get(latency_ms), samples, {}
    for other in others:
        if first in spreads and other in spreads and spreads[other].median:
            ratio = spreads[first].median / spreads[other].median
            ratios[other] = Ratio(ratio, goal.is_met(ratio) if goal and other == others[0] else None)
    return Line(figure.name, figure.label, str(goal) if goal else None, spreads, ratios)
