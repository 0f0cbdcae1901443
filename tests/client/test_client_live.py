"""Tokens and `Client.start`, against a partition under CPython."""

import uuid
from contextlib import closing

import pytest

from durable.client import RemoteClient
from durable.client.endpoint import Endpoint
from support.clients import URL, Link, Sockets, put_task, titles
from support.rows import example_app, tasks
from support.servers import eventually


@pytest.fixture
def link(in_process):
    link = Link(in_process(example_app))
    link.grants = {"narrow": {"project_id": ["p"]}}
    return link


@pytest.fixture
def sockets(link, monkeypatch):
    with closing(Sockets(link)) as sockets:
        monkeypatch.setattr(Endpoint, "socket_url", lambda *_: sockets.url)
        monkeypatch.setattr("durable.client.retry.FIRST_DELAY_SECONDS", 0.01)
        yield sockets


def statuses(client):
    return [each.status for each in client.subscriptions()]


def test_a_new_token_is_used_before_the_old_one_is_refused(link):
    tokens = ["narrow"]
    remote = RemoteClient(URL, example_app.schema, token=lambda: tokens[-1], http=link.http)
    with remote, link.client(token=lambda: tokens[-1]) as client:
        client.sync()
        remote.commit([put_task("a")])
        tokens.append("wide")
        remote.commit([put_task("b", project="q")])
        commit_id = client.commit([put_task("c", project="q")])
        client.sync()
        assert client.outcome(commit_id).status == "applied"


@pytest.mark.parametrize("caches", [True, False])
def test_the_socket_is_opened_again_for_a_new_token(link, sockets, caches):
    tokens, errors = ["narrow"], []
    with link.client(token=lambda: tokens[-1] if caches else str(uuid.uuid4())) as client:
        client.subscribe(tasks, project_id="p")
        client.start(on_error=errors.append)
        eventually(lambda: statuses(client) == ["loaded"])
        tokens.append("wide")
        client.subscribe(tasks, project_id="q")
        eventually(lambda: statuses(client) == ["loaded", "loaded"])
        client.commit([put_task("a", project="q")])
        eventually(lambda: not client.pending())
        assert (titles(client), errors) == ({"a": "t"}, [])
        assert len(sockets.opened) == 2 if caches else len(sockets.opened) <= 3


def test_without_a_socket_it_syncs_over_http_and_keeps_trying(link, sockets):
    sockets.refuses, errors, changes = True, [], []
    with link.client() as client, link.client() as other:
        client.subscribe(tasks, project_id="p")
        client.start(on_change=changes.append, on_error=errors.append)
        eventually(lambda: errors)
        client.commit([put_task("a")])
        other.commit([put_task("b")])
        other.sync()
        eventually(lambda: not client.pending() and list(titles(client)) == ["a", "b"] and changes)
        assert {(error.status, error.retryable) for error in errors} == {(426, True)}
        sockets.refuses = False
        eventually(lambda: sockets.opened)


def test_an_expired_socket_is_replaced_quietly(link, sockets, monkeypatch):
    errors, acks = [], []
    monkeypatch.setattr("durable.client.socket.Channel.acknowledge", lambda channel, cursor: acks.append(channel))
    with link.client(token=lambda: "narrow") as client:
        client.subscribe(tasks, project_id="p")
        client.start(on_error=errors.append)
        for count, reason in enumerate(["sync.auth_required", "sync.auth_required", "another reason"], 1):
            eventually(lambda count=count: len(set(acks)) == count)
            assert errors == []
            sockets.opened[-1].close(1008, reason)
        eventually(lambda: [error.code for error in errors] == ["sync.transport_failed"])
