"""What tenants do to one isolate. A load sets its scene, and returns the work to measure."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from bench import tasks
from bench.client import WIRE, Client
from bench.crowd import PROJECT, Crowd, deletes, row, upserts
from bench.errors import BenchError
from bench.trial import together
from durable.limits import MIB
from durable.protocol.envelope import encode_message
from durable.protocol.requests import (
    ACCEPT_EXTERNAL,
    ACCEPT_INLINE,
    ACCEPT_SQLITE,
    PullHeader,
    ReqHeader,
    Subscription,
)

Jobs = list[Callable[[], Coroutine[Any, Any, object]]]
Scene = Callable[[Crowd], Awaitable[Jobs]]

AS_ROWS = ACCEPT_INLINE | ACCEPT_EXTERNAL
AS_IMAGE = AS_ROWS | ACCEPT_SQLITE
EMOJI = "\N{GRINNING FACE}"
STALL_SECONDS = 10


class Load(NamedTuple):
    scene: Scene
    latency_ms: float = 10


async def bootstraps(crowd: Crowd, count: int, accept: int, *, shared: bool = False) -> Jobs:
    """Of 4,000 rows of 1 KB."""
    tenants = [crowd.seeded(4000, 1000)] * count if shared else [crowd.seeded(4000, 1000) for _ in range(count)]

    async def bootstrap(client: Client) -> None:
        segments = await crowd.bootstrap(client, accept)
        if all(hasattr(each, "row_count") for each in segments) and sum(each.row_count for each in segments) != 4000:
            raise BenchError("a bootstrap did not bring every row")

    return [partial(bootstrap, await crowd.client(tenant)) for tenant in tenants]


async def pushes(crowd: Crowd, count: int, *, shared: bool = False) -> Jobs:
    """Of 500 rows of 2 KB."""
    tenant = crowd.tenant() if shared else None
    return [
        partial(crowd.push, await crowd.client(tenant), upserts(row(f"{at}-{n}", 2000) for n in range(500)))
        for at in range(count)
    ]


async def large_deletes(crowd: Crowd, count: int) -> Jobs:
    """Of 18 rows of 900 KB, which the example's validators read."""
    return [
        partial(crowd.push, await crowd.client(crowd.seeded(18, 900_000)), deletes(range(18))) for _ in range(count)
    ]


async def mix(crowd: Crowd, share: int = 1, *, shared: bool = False) -> Jobs:
    return [
        *await bootstraps(crowd, 24 // share, AS_ROWS, shared=shared),
        *await bootstraps(crowd, 16 // share, AS_IMAGE, shared=shared),
        *await pushes(crowd, 20 // share, shared=shared),
        *await large_deletes(crowd, 1 if shared else 9 // share),
    ]


async def emoji(crowd: Crowd, more_commits: int) -> Jobs:
    """One commit replaces 4 MiB of text with emoji, and further large commits share its request."""
    size = 4 * MIB // 5
    client = await crowd.client(crowd.seeded(5, size, EMOJI))
    replacing = upserts(row(n, size, EMOJI * 2) for n in range(5))
    more = [upserts(row(f"{at}-{n}", size, EMOJI) for n in range(4)) for at in range(more_commits)]
    return [partial(crowd.push, client, replacing, *more)]


async def ordinary(crowd: Crowd, count: int) -> Jobs:
    """Each tenant has three devices with sockets. They bootstrap 500 rows of 1 KB, and then push and pull."""

    async def work(tenant: str, actor: str, accept: int) -> None:
        client = await crowd.client(tenant, actor)
        await crowd.bootstrap(client, accept)
        await crowd.retrying(client.connect)
        for number in range(5):
            rows = [row(f"{actor}-{number}-{n}", 1000) for n in range(5)]
            await (
                crowd.push(client, upserts(rows))
                if number % 2
                else crowd.over_socket(client, partial(client.commit, *rows))
            )
        await crowd.over_socket(client, client.sync)

    tenants = [crowd.seeded(500, 1000) for _ in range(count)]
    devices = {"ann": AS_ROWS, "bob": AS_IMAGE, "cy": ACCEPT_INLINE}
    return [partial(work, tenant, *device) for tenant in tenants for device in devices.items()]


async def once_each(crowd: Crowd, count: int) -> Jobs:
    numbers = iter(range(count))

    async def work() -> None:
        for _ in numbers:
            client = await crowd.client()
            await crowd.push(client, upserts([row("a", 100)]))
            await client.close()

    return [work] * 8


async def small_requests(crowd: Crowd, count: int) -> Jobs:
    """One tenant's clients each push ten small commits in turn."""

    async def work(client: Client) -> None:
        for number in range(10):
            await crowd.push(client, upserts([row(f"{client.id}-{number}", 5000)]))

    tenant = crowd.tenant()
    return [partial(work, await crowd.client(tenant, f"actor-{number % 10}")) for number in range(count)]


async def stalled_uploads(crowd: Crowd) -> Jobs:
    """Ten large ones and a hundred small ones stop midway."""
    tenant = crowd.tenant()

    async def stall() -> None:
        for number, size in enumerate([4 * MIB] * 5 + [MIB] * 5 + [60_000] * 100):
            await crowd.stall(tenant, bytes(size // 2), size, f"actor-{number % 10}")
        await asyncio.sleep(STALL_SECONDS)

    return [stall]


async def unread_replies(crowd: Crowd, stalled_body: int = 0) -> Jobs:
    """Forty replies of 4 MB are asked for, and never read. Then a body of the given size stops midway."""
    tenant = crowd.seeded(4000, 1000)
    epoch = (await crowd.client(tenant)).epoch
    pull = [PullHeader(accept=ACCEPT_INLINE), Subscription("s", tasks.TABLE, {tasks.SCOPE: [PROJECT]})]

    async def stall() -> None:
        for number in range(40):
            body = encode_message(WIRE, "request", [ReqHeader(f"unread-{number}", 1, epoch), *pull])
            await crowd.stall(tenant, body, len(body), f"actor-{number % 10}")
        if stalled_body:
            await crowd.stall(tenant, bytes(stalled_body // 2), stalled_body, "actor-0")
        await asyncio.sleep(STALL_SECONDS)

    return [stall]


async def with_emoji(crowd: Crowd) -> Jobs:
    return [*await mix(crowd), *await emoji(crowd, 2)]


async def run(jobs: Jobs) -> None:
    await together(job() for job in jobs)


LOADS = {
    "rows": Load(partial(bootstraps, count=24, accept=AS_ROWS)),
    "inline-rows": Load(partial(bootstraps, count=24, accept=ACCEPT_INLINE)),
    "images": Load(partial(bootstraps, count=16, accept=AS_IMAGE)),
    "pushes": Load(partial(pushes, count=20), 50),
    "deletes": Load(partial(large_deletes, count=9)),
    "mix": Load(mix, 50),
    "emoji": Load(partial(emoji, more_commits=2)),
    "mix-and-emoji": Load(with_emoji, 50),
    "200-tenants": Load(partial(ordinary, count=200)),
    "1000-partitions": Load(partial(once_each, count=1000), 0),
    "5000-partitions": Load(partial(once_each, count=5000), 0),
    "one-tenants-mix": Load(partial(mix, shared=True), 50),
    "one-tenants-requests": Load(partial(small_requests, count=500)),
    "stalled-uploads": Load(stalled_uploads),
    "unread-replies": Load(unread_replies),
    "replies-and-body": Load(partial(unread_replies, stalled_body=10 * MIB)),
}
