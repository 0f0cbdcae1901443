"""Filling a partition, and bootstrapping it into a client's SQLite."""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import zip_longest
from statistics import median

import msgspec

from bench import tasks
from bench.client import Client
from bench.errors import BenchError
from bench.trial import Sample, Trial, together
from durable.protocol import responses as r
from durable.protocol.jsontext import content_id
from durable.protocol.segments import decode_segment

Segment = tuple[r.MediaType, bytes]

LATER_CLIENTS = 3
MOST_PAGES = 50
PUSH_ROWS = 500
PUSHERS = 2
LOAD_ROWS = 2500
_NAMES = [column.name for column in tasks.CODEC.columns]


async def fill(trial: Trial) -> None:
    """Pushes the rows, unless the server takes them in bulk: `POST /__dev/tasks`, with a JSON array for each row.

    That route is for a server whose upserts slow down as the partition grows.
    """
    rows, clients = trial.size.rows, await together(trial.client() for _ in range(PUSHERS))
    await clients[0].commit(*tasks.stock(0, 1))
    loaded = 1
    while loaded < rows:
        chunk = list(tasks.stock(loaded, min(loaded + LOAD_ROWS, rows)))
        if (await clients[0].link.request("POST", "/__dev/tasks", msgspec.json.encode(chunk))).status != 204:
            break
        loaded += len(chunk)
    starts = iter(range(loaded, rows, PUSH_ROWS))

    async def push(client: Client) -> None:
        for start in starts:
            await client.commit(*tasks.stock(start, min(start + PUSH_ROWS, rows)))

    await together(map(push, clients))


async def download(trial: Trial) -> list[Segment]:
    """A new client's rounds and downloads, until it has every segment and has checked the hashes."""
    client = trial.stranger()
    if trial.size.page_rows:
        client.pull.limit_snapshot_rows, client.pull.max_snapshot_pages = trial.size.page_rows, MOST_PAGES
    await client.greet()
    client.subscribe(*tasks.PROJECTS)
    (subscription,) = client.subscriptions.values()
    scopes = {"x-syncular-scopes": json.dumps(subscription.scopes, separators=(",", ":"))}
    segments: list[Segment] = []
    while True:
        position = subscription.bootstrap_state
        for frame in await client.sync():
            if isinstance(frame, r.SegmentInline):
                segments.append(("rows", bytes(frame.payload)))
            elif isinstance(frame, r.SegmentRef):
                data = (await client.link.request("GET", f"/segments/{frame.segment_id}", headers=scopes)).expect(200)
                if content_id(data) != frame.segment_id:
                    raise BenchError("a segment does not have the hash that names it")
                segments.append((frame.media_type, data))
        if subscription.bootstrap_state is None:
            return segments
        if subscription.bootstrap_state == position:
            raise BenchError("a bootstrap made no progress")


def store(segments: Sequence[Segment], rows: int) -> float:
    """The seconds that it takes to put the segments into SQLite. Raises unless they hold exactly the stock's rows."""
    began, names = time.perf_counter(), ", ".join(_NAMES)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as local:
        local.execute(f"CREATE TABLE tasks ({names}, version, PRIMARY KEY (id))")
        local.execute("ATTACH ':memory:' AS image")
        for media_type, data in segments:
            if media_type == "sqlite":
                local.deserialize(data, name="image")
                local.execute(f"INSERT OR REPLACE INTO main.tasks SELECT {names}, _syncular_version FROM image.tasks")
            else:
                records = [(*values, version) for block in decode_segment(data).blocks for version, values in block]
                local.execute("BEGIN")
                local.executemany(f"INSERT OR REPLACE INTO main.tasks VALUES ({'?, ' * len(_NAMES)}?)", records)
                local.execute("COMMIT")
        seconds = time.perf_counter() - began
        stored = local.execute(f"SELECT {names} FROM main.tasks ORDER BY id")
        for found, expected in zip_longest(stored, tasks.stock(0, rows)):
            if found != expected:
                raise BenchError(f"a bootstrap gave {found} in place of {expected}")
    return seconds


async def one_client(trial: Trial) -> Sample:
    async with trial.meter() as cost:
        segments = await download(trial)
    return {
        "download": cost.seconds,
        "stored": cost.seconds + store(segments, trial.size.rows),
        "megabytes": sum(len(data) for _, data in segments) / 1e6,
        **cost.per(1),
    }


async def first_and_later(trial: Trial) -> Sample:
    await fill(trial)
    first, *later = [await one_client(trial) for _ in range(1 + LATER_CLIENTS)]
    return first | {f"later_{name}": median(each[name] for each in later) for name in first}
