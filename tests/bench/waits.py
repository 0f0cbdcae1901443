"""Works that time one request, or one commit's delivery, on a server that has nothing else to do."""

import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count, cycle
from statistics import median

from bench import replies, tasks
from bench.bootstrap import PUSH_ROWS
from bench.client import Client
from bench.commits import for_seconds
from bench.errors import BenchError
from bench.launch import launch
from bench.trial import Sample, Trial, together

FEWEST_PUSHES = 3
NEW_PARTITIONS = 10
COLD_ROWS = 1500


async def _repeat(trial: Trial, request: Callable[[], Awaitable[None]]) -> Sample:
    waits: list[float] = []
    async with trial.meter() as cost:
        more = for_seconds(trial.size.seconds)
        while more():
            sent = time.perf_counter()
            await request()
            waits.append(1000 * (time.perf_counter() - sent))
    return {"wait": median(waits), **cost.per(len(waits))}


async def idle_pull(trial: Trial) -> Sample:
    await (await trial.client()).commit(*tasks.stock(0, len(tasks.PROJECTS)))
    client = await trial.client(*tasks.PROJECTS)

    async def pull() -> None:
        if replies.has_data(await client.sync()):
            raise BenchError("a pull brought data although nothing had changed")

    return await _repeat(trial, pull)


async def updates(trial: Trial, *, cold: bool) -> Sample:
    """With no base version. A cold row is one of so many that the server does not remember it."""
    client, stored = await trial.client(), min(trial.size.rows, COLD_ROWS) if cold else 1
    for start in range(0, stored, PUSH_ROWS):
        await client.commit(*tasks.stock(start, min(start + PUSH_ROWS, stored)))
    rows = cycle(tasks.stock(0, stored))

    async def update() -> None:
        row_id, project, _, *rest = next(rows)
        await client.commit((row_id, project, uuid.uuid4().hex, *rest))

    return await _repeat(trial, update)


async def replay(trial: Trial) -> Sample:
    client, rows = await trial.client(), list(tasks.stock(0, 1))
    await client.commit(*rows)
    return await _repeat(trial, partial(client.replay, *rows))


async def large_commit(trial: Trial) -> Sample:
    client, starts = await trial.client(), count(0, PUSH_ROWS)
    return await _repeat(trial, lambda: client.commit(*tasks.stock(start := next(starts), start + PUSH_ROWS)))


async def refusal(trial: Trial) -> Sample:
    client = trial.stranger(secret=f"not {trial.target.secret}")

    async def knock() -> None:
        (await client.post([client.pull])).expect(401)

    return await _repeat(trial, knock)


async def fan_out(trial: Trial, sockets: int) -> Sample:
    """From sending a push over HTTP until the last socket has the row. Each push waits for the last one's acks."""
    project, writer = tasks.PROJECTS[0], await trial.client()
    sockets = min(sockets, trial.size.most_clients)
    listeners = await together(trial.client(project, socket=True) for _ in range(sockets))

    async def push() -> Sample:
        row_id = uuid.uuid4().hex
        arrivals: list[float] = []

        async def listen(listener: Client) -> None:
            arrivals.append(await listener.receive(row_id))

        async with trial.meter() as cost:
            sent = time.perf_counter()
            await together([writer.commit(tasks.task(row_id, project)), *map(listen, listeners)])
        return {"wait": 1000 * (max(arrivals) - sent), **cost.per(1)}

    pushes: list[Sample] = []
    more = for_seconds(trial.size.seconds)
    while more() or len(pushes) < FEWEST_PUSHES:
        pushes.append(await push())
    return {name: median(each[name] for each in pushes) for name in pushes[0]}


async def first_request(trial: Trial) -> Sample:
    """A running server's first answer for a partition, which has to start that partition's object."""
    waits = []
    for _ in range(NEW_PARTITIONS):
        async with Trial(trial.target, trial.size) as fresh:
            client, sent = fresh.stranger(), time.perf_counter()
            await client.greet()
            waits.append(1000 * (time.perf_counter() - sent))
    return {"wait": median(waits)}


async def start_up(trial: Trial) -> Sample:
    """From running the server's command, on empty state, until it has applied a commit."""
    began = time.perf_counter()
    with launch(trial.target) as started:
        async with Trial(started, trial.size) as fresh:
            await (await fresh.client()).commit(*tasks.stock(0, 1))
            return {"seconds": time.perf_counter() - began}
