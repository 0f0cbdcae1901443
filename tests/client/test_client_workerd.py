"""Both clients against the server on workerd."""

import queue
import threading

import httpx
import pytest

import brief
from durable import CommitRejected, Put, Receipt, Schema
from durable.client import Client, ClientError, Rejection, RemoteClient
from durable.client.socket import Channel
from durable.protocol import operations
from support.clients import EVERY_PROJECT, Relay, put_note, put_task, titles
from support.rows import example_app, fill, labels, task, tasks
from support.servers import WRITE, call_edge, eventually, stored_ids

schema = example_app.schema


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr("durable.client.retry.FIRST_DELAY_SECONDS", 0.01)


@pytest.fixture
def token(server, partition):
    return server.token("alice", partition, {"project_id": ["p", "é😀"]})


@pytest.fixture
def remote(server, token):
    with RemoteClient(server.url, schema, token=token, client_id="service") as client:
        yield client


@pytest.fixture
def relay(server):
    with Relay(server) as relay:
        yield relay


def test_a_remote_commit_happens_once_for_its_key(server, partition, remote):
    assert remote.commit([put_task("a")], key="k") == Receipt(1, False)
    assert remote.commit([put_task("a")], key="k") == Receipt(1, True)
    server.inject("after", match=WRITE)
    assert remote.commit([put_task("b")]) == Receipt(2, True)
    assert stored_ids(server, partition, "tasks") == ["a", "b"]
    with RemoteClient(server.url, schema) as unnamed, pytest.raises(ValueError, match="client_id"):
        unnamed.commit([put_task("a")], key="k")


def test_a_remote_rejection_says_why(remote):
    remote.commit([put_task("a", "first")])
    with pytest.raises(CommitRejected) as caught:
        remote.commit([put_task("b"), put_task("c", "x" * 201)])
    why = caught.value
    assert (why.code, why.index, why.details) == ("task.title_too_long", 1, {"fieldPaths": ["title"]})
    with pytest.raises(Rejection) as caught:
        remote.commit([put_task("a", "second", if_version=0)])
    why = caught.value
    assert (why.code, why.server_version, why.server_row["title"]) == ("sync.version_conflict", 1, "first")


def test_commands_and_queries(server, remote):
    remote.commit([put_task("a"), put_task("b")])
    server.inject("after", match=WRITE)
    assert remote.command("complete_task", {"id": "a"}) == Receipt(2, True)
    assert remote.query("open_tasks", {"project_id": "p"}, row=tasks.row) == [tasks.row("b", "p", "t", False)]
    assert remote.query("open_tasks", {"project_id": "p"})[0]["done"] is False
    for call, code in (
        (lambda: remote.query("open_tasks", {"project_id": "q"}), "operation.forbidden"),
        (lambda: remote.query("open_tasks", {"project_id": ("p",)}), "operation.invalid_request"),
        (lambda: remote.command("no_such_thing"), "operation.unknown"),
    ):
        with pytest.raises(ClientError) as caught:
            call()
        assert (caught.value.code, caught.value.retryable) == (code, False)


def test_a_commands_rejection_is_raised():
    record = {"opIndex": 1, "status": "error", "code": "task.missing", "message": "gone", "details": {"reason": "x"}}
    reply = httpx.Response(200, content=operations.encode("command", status="rejected", results=[record]))
    http = httpx.Client(transport=httpx.MockTransport(lambda request: reply))
    with RemoteClient("http://sync.test", http=http) as remote, pytest.raises(Rejection) as caught:
        remote.command("drop_task")
    assert (caught.value.code, caught.value.index, caught.value.details) == ("task.missing", 1, {"reason": "x"})


def test_a_token_function_is_asked_again_after_a_401(server, partition, token):
    expired = server.token("alice", partition, EVERY_PROJECT, seconds=-1)
    tokens = [token] * 3 + [expired]
    with RemoteClient(server.url, schema, token=tokens.pop) as remote:
        assert [remote.commit([put_task(name)]).commit_seq for name in "ab"] == [1, 2]
    with RemoteClient(server.url, schema, token=expired) as remote, pytest.raises(ClientError) as caught:
        remote.commit([put_task("c")])
    assert (caught.value.code, caught.value.status, caught.value.retryable) == ("sync.auth_required", 401, False)
    with RemoteClient(server.url, token=f"{token}\n") as remote, pytest.raises(ValueError, match="printable"):
        remote.query("open_tasks")


def test_signed_downloads_leases_and_a_new_epoch(briefs, partition):
    token, sent = briefs.token("alice", partition, EVERY_PROJECT), []
    http = httpx.Client(headers={"x-secret": "1"}, event_hooks={"request": [sent.append]})
    with http, RemoteClient(briefs.url, brief.schema, token=token, http=http) as remote:
        file = remote.put_blob(b'{"url": "a blob that looks like a link", "urlExpiresAtMs": 1}')
        remote.commit([Put(brief.docs, brief.Doc("a", tags=b"x", file=file))])
        assert b"looks like a link" in remote.get_blob(file)
        assert "st" in sent[-1].url.params and not {"authorization", "x-secret"} & sent[-1].headers.keys()
        call_edge(briefs, "rotate_epoch", partition)
        assert remote.commit([Put(brief.docs, brief.Doc("b"))]).commit_seq == 2
    with Client(briefs.url, brief.schema, ":memory:", token=token) as client:
        client.subscribe(brief.docs, project_id="p")
        client.commit([Put(brief.docs, brief.Doc("a", tags=b"y"))])
        client.commit([Put(brief.docs, brief.Doc("c", file=client.put_blob(bytes(1001))))])
        assert client.lease_expires_at_ms is None
        client.sync()
        assert client.get(brief.docs, "a").tags == b"xy"
        assert client.rejected()[0].rejection.code == "blob.too_large"
        assert client.lease_expires_at_ms > 0


def test_an_image_and_blobs_come_from_under_the_prefix(server, partition, token, relay):
    fill(server.device(partition), (task(str(n), "é😀") for n in range(1001)))
    with RemoteClient(f"{relay.url}/", schema, token=token) as remote:
        file = remote.put_blob(bytes(range(256)) * 100)
        remote.commit([put_note("n", file)])
    with Client(relay.url, schema, ":memory:", token=token) as client:
        client.subscribe(tasks, project_id="é😀")
        client.sync()
        assert (len(client.rows(tasks)), client.get_blob(file)) == (1001, bytes(range(256)) * 100)
    assert sum(path.startswith("/api/sync/segments/") for path in relay.paths) == 1


def test_live_clients_hear_of_each_other_and_outlast_the_network(server, partition, token, relay, remote):
    changes, errors = queue.Queue(), queue.Queue()
    tokens = iter([server.token("alice", partition, EVERY_PROJECT, seconds=-1)])
    with Client(relay.url, schema, ":memory:", token=lambda: next(tokens, token), retries=0) as client:
        client.subscribe(tasks, project_id="p")
        client.start(on_change=changes.put, on_error=errors.put)
        with pytest.raises(RuntimeError, match="already"):
            client.start()
        for n in range(3):
            remote.commit([put_task("a", str(n))])
            eventually(lambda n=n: titles(client) == {"a": str(n)})
        assert "tasks" in changes.get(timeout=30)
        assert set(relay.paths) == {"/api/sync/realtime"} and errors.empty()

        client.subscribe(labels, project_id="p")
        remote.commit([Put(labels, labels.row("l", "p", "red"))])
        eventually(lambda: client.get(labels, "l"))
        client.commit([put_task("b", "online")])
        eventually(lambda: stored_ids(server, partition, "tasks") == ["a", "b"])

        relay.is_down = True
        relay.cut()
        assert [errors.get(timeout=30).code for _ in range(3)] == ["sync.transport_failed"] * 3
        client.commit([put_task("c", "offline")])
        remote.commit([put_task("a", "missed")])
        relay.is_down = False
        eventually(lambda: not client.pending() and titles(client) == {"a": "missed", "b": "online", "c": "offline"})

        remote.commit([Put(labels, labels.row(str(n), "p", str(n) * 600_000)) for n in range(2)])  # No delta holds it.
        eventually(lambda: len(client.rows(labels)) == 3)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("durable-")]


def test_a_caught_up_client_takes_deltas_with_no_round(server, token, remote, monkeypatch):
    acks, rounds, acknowledge, exchange = queue.Queue(), [], Channel.acknowledge, Channel.exchange
    monkeypatch.setattr(Channel, "acknowledge", lambda self, cursor: (acknowledge(self, cursor), acks.put(cursor)))
    monkeypatch.setattr(Channel, "exchange", lambda *args, **more: rounds.append(1) or exchange(*args, **more))
    with Client(server.url, schema, ":memory:", token=token) as client:
        client.subscribe(tasks, project_id="p")
        client.start(on_change=lambda tables: 1 / 0)
        for seq in range(1, 6):
            eventually(lambda seq=seq: acks.get(timeout=30) == seq - 1)
            before = len(rounds)
            remote.commit([put_task("a", str(seq))])
        eventually(lambda: acks.get(timeout=30) == 5)
        assert (len(rounds), titles(client)) == (before, {"a": "5"})


def test_live_sync_stops_at_an_error_that_will_not_pass(server, token):
    errors = queue.Queue()
    with Client(server.url, Schema(version=2, tables=[tasks]), ":memory:", token=token) as client:
        commit_id = client.commit([put_task("a")])
        for _ in range(2):
            client.start(on_error=errors.put)
            assert errors.get(timeout=30).code == "sync.client_schema_unsupported"
        assert client.pending() == [commit_id]


def test_a_callback_may_close_its_client(server, token, remote):
    remote.commit([put_task("a")])
    client, closed = Client(server.url, schema, ":memory:", token=token), threading.Event()
    client.subscribe(tasks, project_id="p")
    client.start(on_change=lambda tables: (client.close(), closed.set()))
    assert closed.wait(30)
    eventually(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("durable-")])
