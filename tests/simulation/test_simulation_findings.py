"""Faults that the simulator found, each cut down to its essentials."""

import asyncio
import json
from functools import partial
from unittest.mock import Mock

import pytest

from durable import App, Retention, rpc
from durable.protocol.control import TAG_DELTA, TAG_ROUND, Ack, encode_control
from durable.protocol.requests import PullHeader
from durable.testing import Reply, delete
from durable.testing.fakes import MemorySocket
from support.rows import example_app, labels, task, tasks
from support.servers import retryable

FORGETFUL = App(example_app.schema, retention=Retention(min_commits=0, min_age_ms=0, max_age_ms=0))


class Line:
    def __init__(self, world, device):
        self._world, self._device, self._socket = world, device, MemorySocket()
        world.ask(rpc.REALTIME, device.client_id, accept=partial(world.host.accept, self._socket))
        self.hello = json.loads(self._socket.sent.pop())["data"]

    def say(self, message):
        async def run():
            self._world.partition.receive(self.hello["sessionId"], message)
            await asyncio.gather(*self._world.host.tasks)

        self._world.run(run())

    def pull(self):
        self.say(TAG_ROUND + self._device.encode([self._device.pull, *self._device.subscriptions.values()]))
        return self._socket.sent.pop(0)[1:]

    def heard(self):
        sent, self._socket.sent = self._socket.sent, []
        return ["delta" if message[:1] == TAG_DELTA else json.loads(message)["event"] for message in sent]


def test_a_bootstrap_whose_pin_is_pruned_keeps_no_deleted_row(in_process):
    world = in_process(FORGETFUL)
    writer, reader = world.device(), world.device()
    writer.commit(task("a"), task("b"), task("c"))
    reader.pull = PullHeader(limit_snapshot_rows=1, max_snapshot_pages=1)
    reader.subscribe(tasks, project_id="p")
    reader.sync_once()
    assert list(reader.rows(tasks)) == ["a"]
    writer.commit(delete(tasks, "a"))
    world.pass_time(2000)
    reader.sync()
    assert list(reader.rows(tasks)) == ["b", "c"]


def test_no_delta_follows_one_that_crossed_a_failed_round(in_process, monkeypatch):
    world = in_process(example_app)
    writer, reader = world.device(), world.device()
    reader.subscribe(tasks, project_id="p")
    reader.sync()
    line = Line(world, reader)
    writer.commit(task("a"))
    assert line.heard() == ["delta"]  # The client has begun a round by now, so it drops this.
    world.restart()
    with monkeypatch.context() as patch:
        patch.setattr(world.database, "batch", Mock(side_effect=ConnectionError))
        with retryable():
            Reply(line.pull())
    writer.commit(task("b"))
    assert line.heard() == ["sync", "sync"]


@pytest.mark.parametrize("over_the_socket", [True, False])
def test_a_subscription_that_was_reset_gets_no_delta_before_its_bootstrap(in_process, over_the_socket):
    world = in_process(FORGETFUL)
    writer, reader = world.device(), world.device()
    reader.subscribe(tasks, project_id="p")
    reader.sync()
    writer.commit(task("a"))
    world.pass_time(2000)
    reader.subscribe(labels, project_id="p")
    if over_the_socket:
        line = Line(world, reader)
        reply = Reply(line.pull())
        line.say(encode_control(Ack(1)))
    else:
        reply = reader.sync_once()
        line = Line(world, reader)
    assert [section.start.status for section in reply.sections.values()] == ["reset", "active"]
    writer.commit(task("b"))
    assert line.heard() == ["sync"]


def test_no_delta_bridges_subscriptions_to_one_table_that_stand_at_different_cursors(in_process):
    """It would hold a move's delete for the one behind, and the one ahead may skip the upsert as a duplicate."""
    world = in_process(example_app)
    writer, reader = world.device(), world.device()
    for project in "pq":
        reader.subscribe(tasks, project, project_id=project)
    reader.sync()
    reader.pull = PullHeader(limit_commits=1)
    writer.push([task("a")], [task("b")])
    line = Line(world, reader)
    assert [section.end.next_cursor for section in Reply(line.pull()).sections.values()] == [1, 2]
    line.say(encode_control(Ack(1)))
    assert line.heard() == ["sync"]
