"""Works in which each writer sends its next commit, of one new task, as soon as the last is answered."""

import time
import uuid
from collections.abc import Callable, Sequence
from itertools import repeat
from statistics import median

from bench import tasks
from bench.client import Client
from bench.trial import Sample, Trial, together


def own_project(writer: int) -> str:
    return f"writer-{writer}"


async def write_while(more: Callable[[], bool], clients: Sequence[Client], *, urgent: bool = False) -> list[float]:
    """Each commit's wait, in milliseconds. An urgent task goes into a project that no other commit uses."""
    waits: list[float] = []

    async def write(number: int, client: Client) -> None:
        while more():
            row_id = uuid.uuid4().hex
            row = tasks.task(row_id, row_id, priority=1) if urgent else tasks.task(row_id, own_project(number))
            sent = time.perf_counter()
            await client.commit(row)
            waits.append(1000 * (time.perf_counter() - sent))

    await together(write(number, client) for number, client in enumerate(clients))
    return waits


def for_seconds(seconds: float) -> Callable[[], bool]:
    """True until the time is up, and at least once."""
    once, deadline = for_times(1), time.perf_counter() + seconds
    return lambda: once() or time.perf_counter() < deadline


def for_times(count: int) -> Callable[[], bool]:
    turns = repeat(True, count)
    return lambda: next(turns, False)


async def writers(trial: Trial, count: int, *, socket: bool = False, subscribed: bool = False) -> list[Client]:
    """A subscribed writer follows its own project, so each of its rounds also pulls, and on a socket it acks."""
    projects = [[own_project(number)] if subscribed else [] for number in range(min(count, trial.size.most_clients))]
    return await together(trial.client(*each, socket=socket) for each in projects)


async def throughput(
    trial: Trial, count: int, *, socket: bool = False, subscribed: bool = False, urgent: bool = False
) -> Sample:
    """The clock runs until the last commit is answered, so that a server with a long queue is not cut short."""
    clients = await writers(trial, count, socket=socket, subscribed=subscribed)
    async with trial.meter() as cost:
        waits = await write_while(for_seconds(trial.size.seconds), clients, urgent=urgent)
    return {"rate": len(waits) / cost.seconds, "wait": median(waits), **cost.per(len(waits))}
