"""Caps on what one tenant stores."""

import asyncio
import gzip
import json

import httpx
import msgspec
import pytest

import operated as operated_app
from durable import App, Delete, Limits, Put, Quota
from durable.backup.api import AdminApi
from durable.client import Client, ClientError
from durable.protocol.jsontext import content_id
from durable.settings import DAY_MS
from durable.testing import Reply, SyncError, delete, upsert
from support import ROOT
from support.admin import admin, events, operate
from support.projects import durable
from support.rows import commit, example_app, task, tasks
from support.servers import call_edge, refused, server_commit

RETRY = "sync.idempotency_cache_miss"


def big(row_id, size=10_000):
    return task(row_id, meta=f'"{"x" * size}"')


def capped(in_process, **caps):
    app, seen = App(example_app.schema, quota=Quota(**caps)), []
    app.on_event(lambda event: seen.append(event) if event["event"].startswith("quota.") else None)
    return in_process(app), seen


@pytest.mark.parametrize(
    "given", [{"row_bytes": -1}, {"clients": 1.5}, {"blob_bytes": "5"}, {"clients": True}, {"when_full": "drop"}]
)
def test_a_quota_is_checked_where_it_is_made(given):
    with pytest.raises(ValueError, match=f"Quota.{next(iter(given))} must be"):
        Quota(**given)


def test_a_commit_past_the_cap_waits_while_reads_and_deletes_go_on(in_process):
    world, seen = capped(in_process, row_bytes=50_000)
    one, other = world.device(), world.device("bob")
    one.subscribe(tasks, project_id="p")
    waiting = [commit(big("c")), commit(delete(tasks, "a"))]
    reply = one.send([commit(big("a")), commit(big("b")), *waiting, one.pull, *one.subscriptions.values()])
    assert reply.outcomes == ["applied", "applied", RETRY, RETRY]
    (record,) = reply.results[2].results
    assert record.retryable and record.message == (
        "quota.exceeded: this would take the tenant past its cap of 50000 bytes"
    )
    one.apply(reply)
    assert list(one.rows(tasks)) == ["a", "b"]
    (failure,) = AdminApi(world.http, "").pages("failures", partition="tenant")
    assert (failure["commit_id"], failure["cause"]) == (waiting[0].client_commit_id, record.message)
    assert one.send(waiting).outcomes == [RETRY, RETRY]
    assert [(event["event"], event["cap"], event["limit"]) for event in seen] == [
        ("quota.warning", "row_bytes", 50_000),
        ("quota.exceeded", "row_bytes", 50_000),
    ]
    assert other.commit(delete(tasks, "a"), delete(tasks, "b")) == "applied"
    assert one.send(waiting).outcomes == ["applied", "applied"]


def test_or_is_rejected_for_good(in_process):
    world, _ = capped(in_process, row_bytes=30_000, when_full="reject")
    device = world.device()
    too_much = commit(delete(tasks, "absent"), big("b"))
    reply = device.send([commit(big("a")), too_much, commit(task("small"))])
    assert reply.outcomes == ["applied", "quota.exceeded", "applied"]
    assert reply.results[1].results[0].op_index == 1 and b'{"reason":"row_bytes"}' in reply.body
    world.partition.parts.quotas.replace(Quota())
    assert device.send([too_much]).outcomes == ["quota.exceeded"]
    assert world.sql("SELECT id FROM tasks") == [("a",), ("small",)]


@pytest.mark.parametrize(
    ("operation", "outcome"),
    [(big("b"), "quota.exceeded"), (task("b", base=5), "sync.row_missing"), (delete(tasks, "absent"), "applied")],
)
def test_what_no_cap_stops_waits_once_it_has_added_a_tenth(in_process, operation, outcome):
    world, _ = capped(in_process, row_bytes=200_000, when_full="reject")
    device = world.device()
    assert device.commit(big("a", 95_000)) == "applied"
    outcomes = []
    for _round in range(5):
        outcomes += device.send([commit(operation) for _ in range(100)]).outcomes
        world.restart()
    assert outcomes == [outcome] * outcomes.index(RETRY) + [RETRY] * outcomes.count(RETRY)
    assert 220_000 < world.sql("SELECT row_bytes FROM _sync_partitions")[0][0] < 221_000
    assert [device.commit(delete(tasks, "a")), device.commit(task("c"))] == ["applied", "applied"]


def test_the_margin_of_a_tenant_whose_cap_is_lowered_starts_at_its_size(in_process):
    world, _ = capped(in_process)
    device, reader = world.device(), world.device()
    many = [f"{number:01000}" for number in range(30)]
    reader.subscribe(tasks, project_id=["p", *many])
    reader.sync()
    device.commit(big("a", 500_000))
    world.partition.parts.set_quota(Quota(row_bytes=1000, when_full="reject"))
    assert device.commit(task("b")) == "quota.exceeded"
    first, second, plain = world.device(), world.device(), world.device()
    for each, projects in ((first, many), (second, many), (plain, "p")):
        each.subscribe(tasks, project_id=projects)
    first.sync()
    with refused("sync.rate_limited", 429):
        second.sync()
    world.restart()
    for each in (reader, plain):
        each.sync()
        assert list(each.rows(tasks)) == ["a"]


def test_a_commit_that_waits_holds_up_its_clients_next_request(in_process):
    world, _ = capped(in_process, row_bytes=10_000)
    device = world.device()
    bodies = [device.encode([commit(each)]) for each in (big("a"), delete(tasks, "a"))]

    async def both():
        return await asyncio.gather(*map(world.sync, bodies))

    assert [Reply(each).outcomes for each in world.run(both())] == [[RETRY], [RETRY]]


class Named(msgspec.Struct):
    id: str


def test_a_commands_client_id_counts(in_process):
    world, _ = capped(in_process, clients=1)
    add = world.app.command("add", Named, authorize=lambda caller, params: True)
    add(lambda command, params: [Put(tasks, tasks.row(params.id, "p", "Title", False))])
    first = world.device()
    assert [first.command("add", id=name)["status"] for name in "ab"] == ["applied", "applied"]
    with pytest.raises(SyncError, match="past its cap of 1 client ids"):
        world.device().command("add", id="c")


def test_past_the_cap_an_edit_passes_only_if_it_frees_more_than_it_logs(in_process):
    world, _ = capped(in_process)
    device = world.device()
    device.commit(big("a"))
    world.partition.parts.quotas.replace(Quota(row_bytes=100))
    assert [device.commit(big("a", size)) for size in (10_000, 9000, 100)] == [RETRY, RETRY, "applied"]


def test_a_tenant_that_its_own_log_has_filled_goes_on_after_a_day(in_process):
    world, _ = capped(in_process, row_bytes=100_000)
    device = world.device()
    outcomes = [device.commit(big("a")) for _ in range(10)]
    assert outcomes == ["applied"] * 8 + [RETRY] * 2
    world.pass_time(DAY_MS + 60_000)
    assert device.commit(big("a")) == "applied"


@pytest.mark.parametrize(("when_full", "code"), [("wait", "sync.rate_limited"), ("reject", "sync.forbidden")])
def test_known_clients_go_on_and_a_new_one_is_turned_away(in_process, when_full, code):
    world, seen = capped(in_process, clients=2, when_full=when_full)
    pusher, puller, late = (world.device() for _ in range(3))
    assert pusher.commit(task("a")) == "applied"
    puller.sync()
    world.restart()
    for attempt in (late.sync, lambda: late.commit(task("b"))):
        with refused(code) as caught:
            attempt()
        assert caught.value.message == "quota.exceeded: this would take the tenant past its cap of 2 client ids"
    puller.sync()
    calls = world.database.calls
    assert [pusher.commit(task(name)) for name in "cd"] == ["applied"] * 2
    assert world.database.calls - calls == 1 + 2 + 1
    assert [event["event"] for event in seen] == ["quota.warning", "quota.exceeded"]
    assert AdminApi(world.http, "").status("tenant")["clients"] == 2


def test_a_cap_on_blobs_says_what_it_needs(in_process, caplog):
    world, _ = capped(in_process, blob_bytes=1000)
    world.sql("DROP TABLE _sync_blob_sizes")
    with refused(RETRY):
        world.device().upload(b"x")
    assert "needs `durable migrate new`" in caplog.text


def test_the_python_client_keeps_its_commit_and_goes_on_reading(in_process):
    world, _ = capped(in_process, row_bytes=30_000)
    other = world.device("bob")
    http = httpx.Client(transport=httpx.MockTransport(world.serve), headers=world.device().headers)
    with Client("http://server", example_app.schema, ":memory:", http=http, retries=0) as client:
        client.subscribe(tasks, project_id="p")
        client.sync()
        other.commit(big("theirs"))
        commit_id = client.commit([Put(tasks, tasks.row("mine", "p", "t", False, None, f'"{"x" * 10_000}"'))])
        with pytest.raises(ClientError, match=r"quota\.exceeded") as caught:
            client.sync()
        assert caught.value.retryable and [row.id for row in client.rows(tasks)] == ["mine", "theirs"]
        other.commit(Delete(tasks, "theirs"))
        world.pass_time(DAY_MS + 60_000)
        client.sync()
        assert client.outcome(commit_id).status == "applied"


def test_an_operator_gives_one_tenant_a_quota(operated, partition):
    device, neighbour = operated.device(partition), operated.device(f"{partition}-2")
    post = upsert(operated_app.posts, operated_app.Post("a", title="word " * 100))
    device.sync()
    assert "This quota is the app's" in operate("quota", partition)
    shown = operate("quota", partition, "--row-bytes", "1_000", "--clients", "5", "--when-full", "reject")
    assert "This quota is its own. A commit past a cap is rejected." in shown
    operated.evict(partition)
    assert (device.commit(post), neighbour.commit(post)) == ("quota.exceeded", "applied")
    shown = operate("quota", partition, "--row-bytes", "none", "--json")
    assert shown["quota"] == {"row_bytes": None, "blob_bytes": None, "clients": 5, "when_full": "reject"}
    assert (device.commit(post), shown["used"]["clients"]) == ("applied", 1)
    assert operate("quota", partition, "--default", "--json")["own"] is False
    before = operate("quota", partition, "--json")["used"]
    assert "blob_bytes" in operate("recount", partition) and "blob_bytes" in operate("list")
    assert operate("quota", partition, "--json")["used"] == before
    assert "give a whole number" in durable(ROOT, "partitions", "quota", partition, "--clients", "5 GB").output
    assert admin(operated, "quota", {"quota": {"clients": -1}}, partition=partition).status_code == 400
    assert admin(operated, "quota", {"quota": None}, partition="nobody").status_code == 404


def test_uploads_of_every_kind_are_counted_and_capped(operated, partition):
    def put(data, body=None, **headers):
        path = f"/blobs/{content_id(data)}"
        return operated.http.put(path, content=data if body is None else body, headers=device.headers | headers)

    def used():
        return admin(operated, "status", partition=partition).json()["blob_bytes"]

    device = operated.device(partition)
    call_edge(operated, "set_quota", partition, {"blob_bytes": 10_000})
    assert put(b"a" * 3000).status_code == put(b"a" * 3000).status_code == 200
    assert put(b"b" * 2000, iter([b"b" * 2000])).status_code == 200
    assert put(b"c" * 2000, gzip.compress(b"c" * 2000), **{"content-encoding": "gzip"}).status_code == 200
    assert put(b"d" * 2000, b"?" * 2000).json()["code"] == "blob.hash_mismatch"
    assert used() == 7000
    answer = put(b"e" * 3001)
    assert (answer.status_code, answer.json()["message"][:14]) == (429, "quota.exceeded")
    call_edge(operated, "set_quota", partition, {"blob_bytes": 7000, "when_full": "reject"})
    assert (put(b"e").json()["code"], put(b"e", iter([b"e"])).status_code) == ("blob.too_large", 413)
    assert (put(b"a" * 3000).status_code, used(), len(operated.r2_objects(partition))) == (200, 7000, 3)
    assert [event["size"] for event in events(operated, event="quota.warning", partition=partition)] == [9000]


def test_a_new_quota_wakes_the_sockets_whose_commits_may_wait(operated, partition):
    device = operated.device(partition)
    device.sync()
    with device.connect() as live:
        live.drain()
        operate("quota", partition, "--row-bytes", "5_000_000")
        assert live.receive().reason == "catchup-required"


def test_the_apps_own_writes_and_sockets_are_capped_too(offices, partition):
    call_edge(offices, "set_quota", partition, {"row_bytes": 0, "clients": 0})
    assert server_commit(offices, partition, "[Put(files, File('a'))]", "key") == "unavailable"
    with refused("sync.rate_limited", 429):
        offices.device(partition).connect()
    call_edge(offices, "set_quota", partition, None)
    assert server_commit(offices, partition, "[Put(files, File('a'))]", "key") == [1, False]


def test_a_database_that_is_nearly_full_is_reported_once_an_hour(briefs, partition):
    assert briefs.app.limits.database_warning_bytes < Limits().database_warning_bytes
    briefs.advance_clock(4000)
    before = len(events(briefs, event="database.nearly_full"))
    for name in (partition, f"{partition}-2"):
        briefs.device(name).sync()
    (event,) = events(briefs, event="database.nearly_full")[before:]
    assert event["database"] == "DB" and event["size"] > event["limit"], json.dumps(event)
