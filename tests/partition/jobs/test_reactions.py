"""Reactions, against a local HTTP server and under a moved clock."""

import asyncio
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest

import brief
from durable import Reaction
from durable.settings import DAY_MS
from durable.testing import Server, upsert
from office import File, Job
from support import ROOT
from support.rows import comments, doc, note, put
from support.servers import WRITE, call_edge, eventually, retryable, stored


@pytest.fixture
def webhook():
    """Answers with each of its `statuses` in turn. For None it hangs."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.calls.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            if status := hook.statuses.pop(0):
                self.send_response(status)
                self.end_headers()
            else:
                over.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hook:
        hook.url, hook.calls = f"http://127.0.0.1:{hook.server_port}/", []
        threading.Thread(target=hook.serve_forever, args=[0.02]).start()
        yield hook
        over.set()
        hook.shutdown()


def states(server, partition):
    return [tuple(row.values()) for row in stored(server, partition, "_sync_reactions", "status, attempts, failure")]


def test_a_handler_fails_hangs_and_then_succeeds(offices, partition, webhook):
    device, webhook.statuses = offices.device(partition), [500, None, 200]
    assert device.commit(put(Job("lost", url=webhook.url)), put(File("x", folder="nope"))) == "file.folder"
    offices.inject("after", match=WRITE)
    with retryable():
        device.commit(put(Job("j", url=webhook.url)), commit_id="c")
    eventually(lambda: len(webhook.calls) == 2)
    assert device.commit(put(Job("j", url=webhook.url)), commit_id="c") == "cached"
    offices.advance_clock(offices.app.limits.reaction_ms / 1000 + 1)
    eventually(lambda: states(offices, partition) == [("completed", 3, None)])
    key = json.dumps([partition, device.client_id, "c", "j"], separators=(",", ":"))
    assert webhook.calls == [[key, attempt, 1] for attempt in (1, 2, 3)]


@pytest.mark.parametrize(("statuses", "failure"), [([410], "job.gone"), ([500, 500], "reaction.handler_failed")])
def test_a_dead_letter_can_be_retried(offices, partition, webhook, statuses, failure):
    webhook.statuses = [*statuses, 200]
    offices.device(partition).commit(put(Job("j", url=webhook.url, attempts=2)))
    eventually(lambda: states(offices, partition) == [("dead-letter", len(statuses), failure)])
    offices.evict(partition)
    assert [call_edge(offices, "retry_reaction", partition, 1, "j") for _ in range(2)] == [True, False]
    eventually(lambda: states(offices, partition) == [("completed", 1, None)])


def test_the_examples_reaction_and_server_write(tmp_path, webhook):
    for name in ("worker", "migrations"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "wrangler.toml", tmp_path)
    entry, forward = tmp_path / "worker/entry.py", "return await edge.fetch("
    entry.write_text(entry.read_text().replace(forward, f'await self.onboard("acme", "p"); {forward}'))
    webhook.statuses = [200]
    with Server(tmp_path, variables={"COMMENTS_WEBHOOK": webhook.url}) as server:
        server.device("acme").commit(note("n"), upsert(comments, comments.row("c", "p", "n", "hello")))
        eventually(lambda: states(server, "acme") == [("completed", 1, None)])
        assert stored(server, "acme", "labels", "name, _sync_version") == [{"name": "Inbox", "_sync_version": 1}]
    assert webhook.calls == [{"by": "alice", "count": 1}]


@pytest.mark.parametrize("job", [Job("j"), Job("j", url="x", attempts=101), Job("j", url="x" * 70_000)])
def test_a_failing_planner_gives_no_verdict(offices, partition, job):
    with retryable():
        offices.device(partition).commit(put(job))
    assert stored(offices, partition, "_sync_results") == stored(offices, partition, "jobs") == []


@pytest.mark.parametrize("payload", [float("nan"), b"", {1: 2}, {"a"}, json.loads("[" * 17 + "]" * 17)])
def test_a_payload_must_be_plain_json(payload):
    with pytest.raises(ValueError, match="plain JSON"):
        Reaction("t", "k", payload)


def reacting(in_process, handler, count=1):
    app = brief.make()
    app.plan_reactions(lambda commit: [Reaction("t", str(n), max_attempts=12) for n in range(count)])
    app.handle_reaction("t")(handler)
    world = in_process(app)
    world.device().commit(doc("1"))
    return world


def ring(world):
    world.ring()
    for _ in range(30):
        world.run(asyncio.sleep(0))


def test_backoff_retention_and_sleep(in_process):
    times = []
    world = reacting(in_process, lambda delivery: times.append(world.host.now()) or 1 / 0)
    while world.sql("SELECT * FROM _sync_reactions"):
        world.restart()
        ring(world)
    assert [(b - a) // 1000 for a, b in pairwise(times)] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert (world.host.now() - times[-1], world.host.alarm_at) == (90 * DAY_MS, None)


def test_a_claim_whose_reply_is_lost_costs_no_attempt(in_process):
    attempts = []
    world = reacting(in_process, lambda delivery: attempts.append(delivery.attempt), count=8)
    start = world.host.now()
    world.inject("after")
    while len(attempts) < 8:
        ring(world)
    assert (attempts, world.host.now() - start) == ([1] * 8, 1000)


def test_slow_handlers_hold_up_nothing_and_a_lost_lease_passes_on(in_process):
    attempts, gate = [], asyncio.Event()

    async def handler(delivery):
        attempts.append(delivery.attempt)
        if len(attempts) <= 6:
            await gate.wait()
            raise KeyError

    world = reacting(in_process, handler, count=8)
    ring(world)
    assert (attempts, world.device().commit(doc("2"))) == ([1] * 6, "applied")
    world.host.timers.clear()  # As if the instance had frozen.
    world.restart()
    while world.sql("SELECT * FROM _sync_reactions WHERE status != 'completed'"):
        ring(world)
    gate.set()
    for _ in range(30):
        world.run(asyncio.sleep(0))
    assert sorted(attempts) == [1] * 16 + [2] * 6
    assert world.sql("SELECT DISTINCT status FROM _sync_reactions") == [("completed",)]
