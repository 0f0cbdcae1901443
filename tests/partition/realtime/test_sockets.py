"""Sockets in states that a real one cannot be put in at will. These run on the stand-ins."""

import asyncio
import json
import random
from contextlib import suppress
from functools import partial

import pytest

from durable import App, Identity, Limits, rpc
from durable.partition.base.activity import Activity
from durable.partition.jobs.pruning import Pruning
from durable.partition.operations.watches import Watches
from durable.partition.realtime import audiences, sender
from durable.partition.realtime.hub import Hub
from durable.protocol.control import Ack, Publish, encode_control
from durable.protocol.errors import SyncError
from durable.protocol.requests import PullHeader
from durable.testing.fakes import MemorySocket
from support.rows import commit, example_app, task, tasks
from support.servers import refused


class Client:
    def __init__(self, world, projects=("p",), client_id=None, expires_in=None):
        self.world, self.socket, self.device = world, MemorySocket(), world.device()
        self.device.client_id = client_id or self.device.client_id
        self.device.subscribe(tasks, project_id=projects)
        self.device.sync()
        identity = Identity("alice", "tenant", {"project_id": ["*"]}, expires_in and world.host.now() + expires_in)
        accept = partial(world.host.accept, self.socket)
        world.ask(rpc.REALTIME, self.device.client_id, identity=identity, accept=accept)
        self.id = json.loads(self.socket.sent.pop(0))["data"]["sessionId"]

    def say(self, message):
        async def run():
            self.world.partition.receive(self.id, message if isinstance(message, bytes) else encode_control(message))
            await asyncio.gather(*self.world.host.tasks)

        self.world.loop.run_until_complete(run())

    def kinds(self):
        sent, self.socket.sent = self.socket.sent, []
        return ["binary" if isinstance(message, bytes) else json.loads(message)["event"] for message in sent]


@pytest.fixture
def world(in_process):
    return in_process(example_app)


@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_closing_socket_is_still_listed(world, rebuilt):
    first, second, third = (Client(world) for _ in range(3))
    second.say(Publish("project:p", {}))
    second.socket.closing = True
    if rebuilt:
        world.restart()
    assert world.device().commit(task("a")) == "applied"
    assert first.kinds() == third.kinds() == ["presence", "binary", "presence"]


def test_no_row_is_sent_past_expiry_even_if_the_alarm_is_late(world):
    client = Client(world, expires_in=1000)
    world.host.advance(1000)
    world.device().commit(task("a"))
    assert (client.kinds(), client.socket.closed) == ([], (1008, "sync.auth_required"))


def test_without_a_resolver_changed_access_means_signing_in_again(world):
    client = Client(world)
    world.partition.parts.access_changed("somebody else")
    assert client.socket.closed is None
    world.partition.parts.access_changed("alice")
    assert client.socket.closed == (1008, "sync.auth_required")


def test_a_socket_that_never_acks_drops_to_a_few_wake_ups_even_across_hibernation(world):
    silent, attentive, writer = Client(world), Client(world), world.device()
    for seq in range(1, 200):
        writer.commit(task("a"))
        attentive.say(Ack(seq))
        if seq % 20 == 0:
            world.restart()
    assert silent.kinds() == ["binary"] * sender.UNACKED_DELTAS + ["sync"] * sender.FREE_WAKES
    assert attentive.kinds() == ["binary"] * 199
    world.host.advance(sender.WAKE_INTERVAL_MS)
    writer.commit(task("a"))
    silent.say(Ack(200))
    writer.commit(task("a"))
    assert silent.kinds() == ["sync", "binary"]


def test_unread_bytes_are_bounded(world):
    silent, writer = Client(world), world.device()
    for _ in range(5):
        writer.commit(task("a", meta=json.dumps("x" * 400_000)))
    assert silent.kinds() == ["binary"] * 2 + ["sync"] * 3


def test_a_flood_of_presence_closes_nobody_and_ends_in_the_latest_document(world):
    watcher, talker = Client(world), Client(world)
    for n in range(300):
        talker.say(Publish("project:p", {"n": n, "text": "x" * 16_000}))
    assert sum(map(len, watcher.socket.sent)) < sender.UNHEARD_BYTES + 20_000
    assert (watcher.kinds().count("sync"), watcher.socket.closed) == (1, None)
    world.restart()
    watcher.say(Ack(0))
    assert [json.loads(event)["data"]["doc"]["n"] for event in watcher.socket.sent] == [299]


def test_a_full_key_refuses_the_publisher_and_admits_newcomers(world):
    peers = [Client(world) for _ in range(52)]
    for peer in peers:
        peer.say(Publish("project:p", {"text": "x" * 16_000}))
    newcomer = Client(world)
    assert "presence.too_large" in peers[-1].socket.sent[-1]
    assert (newcomer.kinds(), newcomer.socket.closed) == (["presence"] * 49, None)


def test_only_sockets_that_owe_an_answer_for_long_are_closed_to_make_room(world):
    clients, writer = [Client(world) for _ in range(60)], world.device()
    world.host.advance(60_000)
    writer.commit(task("a", meta=json.dumps("x" * 300_000)))
    writer.commit(task("b"))
    assert all(client.socket.is_open() for client in clients)
    clients[0].say(Ack(2))
    world.host.advance(31_000)
    writer.commit(task("c"))
    assert [client for client in clients if client.socket.is_open()] == clients[:1]


def test_watchers_of_presence_do_not_cost_others_their_deltas(world):
    watchers, talker, other = [Client(world) for _ in range(45)], Client(world), Client(world, ["q"])
    for _ in range(55):
        talker.say(Publish("project:p", {"text": "x" * 16_000}))
    world.device().commit(task("a", "q"))
    assert (other.kinds(), "sync" in watchers[0].kinds()) == (["binary"], True)


def test_a_new_subscription_whose_reply_was_lost_gets_no_delta(world):
    writer = world.device()
    writer.commit(task("old", "q"))
    client = Client(world)
    client.say(Ack(1))
    world.pass_time(6000)
    client.device.subscribe(tasks, "more", project_id="q")
    client.say(b"\x01" + client.device.encode([PullHeader(), *client.device.subscriptions.values()]))
    for _ in range(2):
        socket = MemorySocket()
        world.ask(rpc.REALTIME, client.device.client_id, accept=partial(world.host.accept, socket))
        assert json.loads(socket.sent[0])["data"]["requiresSync"]
        world.restart()


def test_a_delta_is_encoded_once_for_each_view_and_only_for_its_recipients(world, monkeypatch):
    same = [Client(world) for _ in range(5)]
    wider, others = Client(world, ["p", "q"]), [Client(world, [f"other{n}"]) for n in range(20)]
    asked, delta = [], audiences.Audience.delta
    monkeypatch.setattr(audiences.Audience, "delta", lambda self, *rest: asked.append(self) or delta(self, *rest))
    world.device().commit(task("a"))
    assert sorted(len(each.sessions) for each in asked) == [1, 5]
    assert len({id(client.socket.sent[0]) for client in same}) == 1
    assert (wider.kinds(), [client for client in others if client.socket.sent]) == (["binary"], [])


def test_open_sockets_keep_no_timer_and_heartbeats_are_a_setting(in_process, world):
    client = Client(world)
    client.say(b"\x01" + client.device.encode([commit(task("a")), PullHeader(), *client.device.subscriptions.values()]))
    assert (world.pass_time(3_600_000), client.kinds(), world.host.timers) == (1, ["sync", "binary"], {})

    beating = in_process(App(example_app.schema, heartbeat_ms=30_000))
    client = Client(beating)
    beating.pass_time(70_000)
    assert client.kinds() == ["heartbeat"] * 2
    beating.partition.closed(client.id)
    assert beating.pass_time(3_600_000) == 1


def test_long_parts_leave_the_objects_storage_with_their_socket(world):
    many = [random.Random(n).randbytes(16).hex() for n in range(1000)]
    closed, lost = Client(world, many), Client(world, many)
    assert sum(key.startswith("grant:") for key in world.host.storage) == 2
    world.partition.closed(closed.id)
    del world.host.accepted[lost.id]
    world.restart()
    world.device().commit(task("a"))
    assert world.host.storage.keys() <= {"witness", "due", "database", "activity", "recount"}


def test_an_attachment_from_another_release_closes_its_socket(world):
    client = Client(world)
    client.socket.store(b"something else")
    world.restart()
    assert (world.device().commit(task("a")), client.socket.closed) == ("applied", (1012, ""))


def test_limits_on_sockets(in_process):
    world = in_process(App(example_app.schema, limits=Limits(sockets=2, sockets_per_client=1, socket_bytes=100_000)))
    ghost = Client(world, client_id="phone")
    with refused("sync.websocket_connection_limit", 429):
        Client(world, client_id="phone")
    world.host.advance(60_000)
    assert Client(world, client_id="phone").socket.is_open() and not ghost.socket.is_open()
    with refused("sync.websocket_connection_limit", 429):
        Client(world, list(map(str, range(1000))))
    Client(world)
    with refused("sync.websocket_connection_limit", 429):
        Client(world)


def broken(*_):
    raise RuntimeError("a listener has a bug")


@pytest.mark.parametrize("listener", [(Activity, "count_commits"), (Pruning, "note_activity")])
def test_sockets_hear_of_a_commit_whatever_else_fails(world, monkeypatch, listener):
    client, writer = Client(world), world.device()
    writer.sync()
    monkeypatch.setattr(*listener, broken)
    with suppress(SyncError):
        writer.commit(task("a"))
    assert (client.kinds(), client.socket.closed) == (["binary"], None)


@pytest.mark.parametrize("listener", [(Watches, "written"), (Hub, "written")])
def test_sockets_that_could_not_be_told_are_closed(world, monkeypatch, listener):
    client = Client(world)
    monkeypatch.setattr(*listener, broken)
    assert world.device().commit(task("a")) == "applied"
    assert client.socket.closed == (1013, "")


def test_one_actor_cannot_take_all_of_a_partitions_sockets(in_process):
    world = in_process(App(example_app.schema, limits=Limits(sockets=8, watch_sockets=8)))

    def connect(route, actor, *arguments):
        world.ask(route, *arguments, identity=world.identity(actor), accept=partial(world.host.accept, MemorySocket()))

    for number in range(7):
        connect(rpc.REALTIME, "flood", str(number))
        connect(rpc.WATCH, "flood")
    for route, arguments in (rpc.REALTIME, ["last"]), (rpc.WATCH, []):
        with refused("sync.websocket_connection_limit", 429):
            connect(route, "flood", *arguments)
        connect(route, "other", *arguments)


def test_what_sockets_register_is_held_to_the_isolates_budget_and_given_back(world):
    many = [[f"{at}-{n}" for n in range(5000)] for at in range(5)]
    clients = [Client(world, each) for each in [*many[:4], ["p"]]]
    with refused("sync.websocket_connection_limit", 429):
        Client(world, many[4])
    growing = clients[-1].device
    growing.subscribe(tasks, project_id=many[4])
    clients[-1].say(b"\x01" + growing.encode([PullHeader(), *growing.subscriptions.values()]))
    assert [client.socket.closed for client in clients] == [None] * 4 + [(1013, "sync.websocket_connection_limit")]
    assert 12_000_000 < world.budget.held < 13_000_000
    for client in clients:
        world.partition.closed(client.id)
    assert world.budget.held == 0
