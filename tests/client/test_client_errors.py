"""What the clients raise when the disk, the network or the token is at fault."""

import copy
import pickle
import sqlite3

import httpx
import pytest

import durable.client
import durable.testing
from durable import CommitRejected, Outage, QueryError, Reject, SchemaError, Unavailable
from durable.client import Client, ClientError, Rejection, RemoteClient
from durable.testing import SyncError
from support.clients import URL, Link, put_note, put_task, titles
from support.rows import example_app, tasks
from support.servers import eventually, stored_ids

ERRORS = [
    ClientError("sync.rate_limited", "slow down", retryable=True, status=429),
    Rejection("sync.version_conflict", "changed", 1, {"reason": "x"}, 3, {"id": "a"}),
    CommitRejected("task.bad", "no", 2),
    SyncError("sync.invalid_request", "too large", status=413),
    QueryError("invalid_limit"),
    Reject("task.bad", "no", at=1, fields=["title"]),
    *(kind("cause") for kind in (Outage, SchemaError, Unavailable)),
]


@pytest.fixture
def link(in_process):
    return Link(in_process(example_app))


def failure(call):
    with pytest.raises(ClientError) as caught:
        call()
    return caught.value.code, caught.value.retryable


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_error_crosses_processes_whole(error):
    for twin in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


def test_that_is_every_exported_error():
    exported = [
        getattr(module, name) for module in (durable, durable.client, durable.testing) for name in module.__all__
    ]
    kinds = {each for each in exported if isinstance(each, type) and issubclass(each, Exception)}
    assert kinds == {durable.DurableError, *map(type, ERRORS)}


def test_a_full_disk_is_a_passing_fault_that_loses_nothing(link, tmp_path):
    with link.client(tmp_path / "db") as client, link.client() as other:
        client.subscribe(tasks, project_id="p")
        kept = client.commit([put_task("kept")])
        photo = other.put_blob(b"x" * 100_000)
        other.commit([put_note("n", photo), *(put_task(f"{n:01000}") for n in range(100))])
        other.sync()
        client._file.run("PRAGMA max_page_count = 1")
        for call in (
            lambda: client.commit([put_task("x" * 1000, "y" * 100_000)]),
            lambda: client.put_blob(bytes(100_000)),
        ):
            assert failure(call) == ("client.storage_failed", True)
        assert (client.pending(), titles(client)) == ([kept], {"kept": "t"})
        assert failure(client.sync) == ("client.storage_failed", True)
        assert client.get_blob(photo) == b"x" * 100_000
        with pytest.raises(sqlite3.OperationalError, match="no such table"):
            client.sql("SELECT * FROM nowhere")
        client._file.run("PRAGMA max_page_count = 1000000")
        client.sync()
        assert (client.outcome(kept).status, len(titles(client))) == ("applied", 101)


def test_a_damaged_file_is_a_client_error(link, tmp_path):
    with link.client(tmp_path / "db") as client:
        client.commit([put_task("a")])
        page = client._file.one("SELECT rootpage FROM sqlite_master WHERE name = 'tasks'")
    with (tmp_path / "db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"junk" * 100)
    with link.client(tmp_path / "db") as client:
        assert failure(lambda: client.rows(tasks)) == ("client.replica_unreadable", False)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 502])
@pytest.mark.parametrize("body", [{"code": "BadGateway"}, {"code": "Denied", "message": "no", "retryable": False}, []])
def test_only_a_sync_servers_errors_are_final(link, status, body):
    link.hook = lambda request, serve: httpx.Response(status, json=body)
    with link.client(token="fixed") as client:
        assert failure(client.sync) == ("sync.transport_failed", True)


def test_live_sync_outlasts_a_gateway(link, monkeypatch):
    def refuse(*_):
        raise ClientError("sync.transport_failed", "no socket", retryable=True)

    monkeypatch.setattr("durable.client.live.Channel", refuse)
    monkeypatch.setattr("durable.client.retry.FIRST_DELAY_SECONDS", 0.01)
    link.once(lambda request, serve: httpx.Response(502, json={"code": "BadGateway"}))
    with link.client() as client:
        client.commit([put_task("a")])
        client.start(on_error=lambda error: None)
        eventually(lambda: not client.pending())
    assert link.world.sql("SELECT id FROM tasks") == [("a",)]


@pytest.mark.parametrize("kind", ["replica", "remote"])
def test_a_cached_token_is_dropped_when_it_is_refused(link, kind):
    cache, refusal = ["revoked", "fresh"], SyncError("sync.auth_required", "no").as_json()
    link.hook = lambda request, serve: (
        httpx.Response(401, json=refusal) if "revoked" in request.headers["authorization"] else serve(request)
    )
    options = {"token": lambda: cache[0], "on_unauthorized": cache.remove}
    if kind == "remote":
        RemoteClient(URL, example_app.schema, http=link.http, **options).commit([put_task("a")])
    else:
        with link.client(**options) as client:
            client.commit([put_task("a")])
            client.sync()
    assert (cache, link.world.sql("SELECT id FROM tasks")) == (["fresh"], [("a",)])


@pytest.mark.parametrize(
    ("name", "value"),
    [("ALL_PROXY", "socks5://127.0.0.1:9"), ("ALL_PROXY", "gopher://127.0.0.1:9"), ("SSL_CERT_FILE", "no such file")],
)
def test_a_replica_opens_whatever_is_wrong_with_the_network(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    for variable in ("no_proxy", "NO_PROXY", "all_proxy"):
        monkeypatch.delenv(variable, raising=False)
    with Client("http://127.0.0.1:9", example_app.schema, ":memory:", retries=0) as client:
        client.commit([put_task("a")])
        assert titles(client) == {"a": "t"}
        assert failure(client.sync) == ("sync.transport_failed", True)


def test_an_outbox_stays_with_its_tenant_and_a_remote_client_follows_its_token(server, partition, tmp_path):
    other, now = f"{partition}-other", [partition]

    def token():
        return server.token("alice", now[-1], {"project_id": ["*"]})

    remote = RemoteClient(server.url, example_app.schema, token=token)
    with remote, Client(server.url, example_app.schema, tmp_path / "db", token=token) as client:
        remote.commit([put_task("first")])
        client.sync()
        queued = client.commit([put_task("queued")])
        now.append(other)
        assert (failure(client.sync), client.pending()) == (("sync.forbidden", False), [queued])
        remote.commit([put_task("second")])
        now.pop()
        client.sync()
    assert [stored_ids(server, name, "tasks") for name in (partition, other)] == [["first", "queued"], ["second"]]
