"""One isolate's memory under a load, and how a bystander's small commits fare meanwhile."""

import asyncio
import time
from pathlib import Path
from statistics import median

from bench import loads
from bench.client import Client
from bench.crowd import PROJECT, Crowd, row
from bench.errors import Retryable
from bench.loads import Load, Scene
from bench.trial import Sample
from durable.limits import MIB
from durable.testing import Server

SMALL_COMMIT_BYTES = 10_000
QUIET_COMMITS = 10
PAUSE_SECONDS = 0.1
SAMPLE_SECONDS = 2

LABELS = {
    "heap": "Python's heap, MiB",
    "total": "with JavaScript, after",
    "peak": "during",
    "seconds": "s",
    "retries": "retries",
    "refused": "small commits refused",
    "quiet_wait": "their median wait before, ms",
    "wait": "meanwhile",
    "longest_wait": "longest",
}


def measure(folder: Path, load: Load) -> Sample:
    """The heap never shrinks, so each load needs its own server."""
    with Server(folder, d1_latency_ms=load.latency_ms, inspector=True) as server:
        return asyncio.run(under(server, load.scene, javascript=True))


async def under(server: Server, scene: Scene, *, javascript: bool = False) -> Sample:
    """JavaScript's share is read every two seconds, and at the end. A busy isolate makes garbage even as it is read."""
    async with Crowd(server) as crowd:
        jobs, bystander = await scene(crowd), await crowd.client()
        bystander.subscribe(PROJECT)
        quiet = [await _small_commit(bystander) for _ in range(QUIET_COMMITS)]
        waits: list[float | None] = []
        readings = [0]

        async def commit() -> None:
            while not work.done():
                waits.append(await _small_commit(bystander))
                await asyncio.sleep(PAUSE_SECONDS)

        async def read() -> None:
            while javascript and not work.done():
                await asyncio.wait([work], timeout=SAMPLE_SECONDS)
                readings.append(await asyncio.to_thread(server.javascript_bytes))

        async def timed() -> float:
            began = time.perf_counter()
            await loads.run(jobs)
            return time.perf_counter() - began

        work = asyncio.create_task(timed())
        seconds, *_ = await asyncio.gather(work, commit(), read())
        after = await asyncio.to_thread(server.javascript_bytes) if javascript else 0
        heap, served = server.heap_bytes(), [wait for wait in waits if wait is not None] or [0]
    return {
        "heap": heap / MIB,
        "total": (heap + after) / MIB,
        "peak": (heap + max(readings)) / MIB,
        "seconds": seconds,
        "retries": crowd.retries,
        "refused": waits.count(None),
        "quiet_wait": median(filter(None, quiet)),
        "wait": median(served),
        "longest_wait": max(served),
    }


async def _small_commit(client: Client) -> float | None:
    """The milliseconds that a push and its pull take. None if the server refuses them."""
    began = time.perf_counter()
    try:
        await client.commit(row("small", SMALL_COMMIT_BYTES))
    except Retryable:
        return None
    return 1000 * (time.perf_counter() - began)
