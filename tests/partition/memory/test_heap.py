"""Small versions of the loads of `scripts/bench tenants`, on workerd."""

import asyncio
import shutil
import socket
from functools import partial
from urllib.parse import urlsplit

import pytest

from bench import loads, tenants
from bench.crowd import Crowd, row, upserts
from durable.limits import MIB
from durable.protocol.requests import ACCEPT_INLINE, PullHeader
from durable.testing import Server
from support import ROOT
from support.admin import events
from support.rows import tasks
from support.servers import eventually


@pytest.fixture(scope="module")
def isolate():
    """The heap never shrinks, so each test holds it to what all before it may have taken too."""
    with Server(ROOT, d1_latency_ms=20) as server:
        yield server


def under(server, scene):
    sample = asyncio.run(tenants.under(server, scene))
    assert sample["refused"] == 0
    return sample["heap"]


def test_partitions_that_are_used_once_do_not_add_up(isolate):
    under(isolate, partial(loads.once_each, count=60))
    isolate.advance_clock(40)
    assert under(isolate, partial(loads.once_each, count=60)) < 44


def test_a_mix_of_large_work_by_many_tenants(isolate):
    """Without a budget it takes more than twice as much."""
    assert under(isolate, partial(loads.mix, share=3)) < 75


def test_tenants_that_push_pull_bootstrap_and_hold_sockets(isolate):
    assert under(isolate, partial(loads.ordinary, count=6)) < 75


def test_stalled_uploads_shut_nobody_out_and_end_at_their_deadline(isolate):
    async def scenario():
        async with Crowd(isolate) as crowd:
            staller, other = crowd.tenant(), await crowd.client()
            stalled = [await crowd.stall(staller, bytes(MIB), 2 * MIB) for _ in range(10)]
            await crowd.push(other, upserts([row("small", 10_000)]))
            await crowd.push(other, upserts(row(n, 2000) for n in range(500)))
            assert crowd.retries == 0
            answers = asyncio.gather(*(reader.readline() for reader in stalled))
            while not answers.done():
                isolate.advance_clock(11)
                await asyncio.wait([answers], timeout=0.3)
            assert {line.split()[1] for line in answers.result()} <= {b"408", b"429"}
            await crowd.push(other, *([upserts([row(f"{at}-{n}", 900_000)])[0] for n in range(4)] for at in range(2)))
            assert crowd.retries == 0

    asyncio.run(scenario())


def test_a_reply_that_is_not_read_is_given_up(isolate):
    tenant = Crowd(isolate).seeded(5, 900_000)
    device, url = isolate.device(tenant), urlsplit(isolate.url)
    device.subscribe(tasks, project_id="p")
    body = device.encode([PullHeader(accept=ACCEPT_INLINE), *device.subscriptions.values()])
    head = f"POST /sync HTTP/1.1\r\nhost: {url.netloc}\r\nauthorization: {device.headers['authorization']}\r\n"
    head += "content-type: application/vnd.syncular.sync.v2\r\naccept-encoding: identity\r\n"
    with socket.socket() as idle:
        idle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        idle.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 200)
        idle.connect((url.hostname, url.port))
        idle.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        assert idle.recv(12) == b"HTTP/1.1 200"

        def is_given_up():
            isolate.advance_clock(21)
            return events(isolate, event="reply.stalled", partition=tenant)

        assert eventually(is_given_up)[0]["bytes"] > 3 * MIB
    device.headers["authorization"] = isolate.device(tenant).headers["authorization"]
    device.sync()
    assert len(device.rows(tasks)) == 5


def test_four_mib_of_emoji_replaced_in_one_commit():
    with Server(ROOT, inspector=True) as server:
        heap = under(server, partial(loads.emoji, more_commits=0))
        in_flight = 32  # What the D1 binding holds of the batch.
        assert heap + server.javascript_bytes() / MIB + in_flight < 122


def test_the_budget_follows_what_the_imports_have_taken(tmp_path):
    for name in ("worker", "migrations"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "wrangler.toml", tmp_path)
    with (tmp_path / "worker/app.py").open("a") as source:
        source.write(f"IMPORTS = bytearray({22 * MIB})\n")
    with Server(tmp_path, d1_latency_ms=50) as server:
        assert under(server, partial(loads.pushes, count=12)) < 76
