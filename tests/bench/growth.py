"""How the example app's costs and heap change as a partition grows, and as requests add up."""

import asyncio
from statistics import median

import msgspec

from bench import bootstrap, commits, replies, tasks
from bench.errors import BenchError
from bench.trial import Sample, Size, Target, Trial, together
from durable.limits import MIB
from durable.testing import Server

PAGE_ROWS = 10_000
SEED_ROWS = 10_000
PULLED_COMMITS = 10
PAUSE_SECONDS = 0.05
WRITERS = 32
STAGES = 10
_SEED = """INSERT INTO tasks (_sync_partition, id, project_id, title, done, priority, meta, _sync_version)
SELECT ?1, value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, 1 FROM json_each(?2)"""

_COUNT = "UPDATE _sync_partitions SET row_count = row_count + ?2 WHERE _sync_partition = ?1"

LABELS = {
    "rows": "rows in the partition",
    "requests": "requests so far",
    "bootstrap_seconds": "bootstrap, downloaded, s",
    "bootstrap_rows_read": "bootstrap, rows read",
    "busy_wait": "commits during a bootstrap, median wait, ms",
    "busy_longest": "commits during a bootstrap, longest wait, ms",
    "rate": "commits/s",
    "wait": "commit, median wait, ms",
    "calls": "commit, D1 calls",
    "rows_read": "commit, rows read",
    "rows_written": "commit, rows written",
    "pull_wait": f"pull of {PULLED_COMMITS} commits, ms",
    "pull_rows_read": f"pull of {PULLED_COMMITS} commits, rows read",
    "cold_pull_wait": "the same after an eviction, ms",
    "cold_pull_rows_read": "the same after an eviction, rows read",
    "heap": "Python's heap, MiB",
}


async def at_size(server: Server, target: Target, rows: int, seconds: float) -> Sample:
    """The heap never shrinks, so each size needs its own server for that figure to be its own."""
    async with Trial(target, Size(seconds, rows, PAGE_ROWS)) as trial:
        for start in range(0, rows, SEED_ROWS):
            chunk = list(tasks.stock(start, min(start + SEED_ROWS, rows)))
            server.sql(_SEED, trial.partition, msgspec.json.encode(chunk).decode())
        await commits.throughput(trial, 1)  # A warm-up.
        server.sql(_COUNT, trial.partition, rows)
        alone = await bootstrap.one_client(trial)
        sample = {"rows": rows, "bootstrap_seconds": alone["download"], "bootstrap_rows_read": alone["rows_read"]}
        sample |= await _commits_during_bootstrap(trial)
        sample |= await commits.throughput(trial, 1)
        sample |= await _pulls(server, trial)
    return _labelled(sample, server)


async def over_requests(server: Server, target: Target, requests: int) -> list[Sample]:
    """Writers push and pull in one partition, and are measured after each tenth of the requests."""
    samples: list[Sample] = []
    async with Trial(target, Size()) as trial:
        clients, done = await commits.writers(trial, WRITERS, subscribed=True), 0
        for stage in range(1, STAGES + 1):
            async with trial.meter() as cost:
                waits = await commits.write_while(commits.for_times(requests * stage // STAGES - done), clients)
            done += len(waits)
            sample = {"requests": done, "rate": len(waits) / cost.seconds, "wait": median(waits)}
            samples.append(_labelled(sample | cost.per(len(waits)), server))
    return samples


def _labelled(sample: Sample, server: Server) -> Sample:
    sample = sample | {"heap": server.heap_bytes() / MIB}
    return {name: sample[name] for name in LABELS if name in sample}


async def _commits_during_bootstrap(trial: Trial) -> Sample:
    writer = await trial.client()
    waits: list[float] = []
    segments: list[bootstrap.Segment] = []

    async def read() -> None:
        segments.extend(await bootstrap.download(trial))
        finished.set()

    async def write() -> None:
        while not finished.is_set():
            waits.extend(await commits.write_while(commits.for_times(1), [writer]))
            await asyncio.sleep(PAUSE_SECONDS)

    # A commit first, so that the last bootstrap's image cannot serve this one.
    await commits.write_while(commits.for_times(1), [writer])
    finished = asyncio.Event()
    await together([read(), write()])
    bootstrap.store(segments, trial.size.rows)
    return {"busy_wait": median(waits), "busy_longest": max(waits)}


async def _pulls(server: Server, trial: Trial) -> Sample:
    """Two clients catch up on the same commits: one from the object's memory, and one from D1."""
    project = "followed"
    sample: Sample = {}
    writer, warm, cold = await trial.client(), await trial.client(project), await trial.client(project)
    row_ids = [f"unseen-{number}" for number in range(PULLED_COMMITS)]
    for row_id in row_ids:
        await writer.commit(tasks.task(row_id, project))
    for name, client in ("pull", warm), ("cold_pull", cold):
        if client is cold:
            server.evict(trial.partition)
        async with trial.meter() as cost:
            frames = await client.sync()
        if replies.changed_rows(frames) != row_ids:
            raise BenchError("a pull did not bring the commits that were made")
        sample |= {f"{name}_wait": 1000 * cost.seconds, f"{name}_rows_read": cost.d1["rows_read"]}
    return sample
