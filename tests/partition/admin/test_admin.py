"""Events, the admin API with its command line, and the rate cap."""

import json

import pytest

import brief
from durable import App, RateCap
from durable.partition.admin.actions import ACTIONS
from durable.testing import delete, upsert
from operated import Post, posts
from support.admin import ADMIN_SECRET, admin, events, operate
from support.projects import durable
from support.rows import doc, item
from support.servers import WRITE, d1_cost, eventually, refused, retryable

MARKUP = "<img src=x onerror=\"document.title='run'\">"


def post(row_id, title="t"):
    return upsert(posts, Post(row_id, title=title))


def test_the_api_is_off_without_its_secret_and_shut_to_tokens(server, operated, partition):
    for path in ("", "partitions", "status"):
        assert admin(server, path, partition=partition).status_code == 404
    tokens = [operated.device(partition).headers, {}, {"authorization": "Bearer"}, {"authorization": ADMIN_SECRET}]
    routes = [*((action.method, name) for name, action in ACTIONS.items()), ("GET", "partitions"), ("PUT", "blob")]
    for headers in tokens:
        asked = (operated.http.request(m, f"/admin/{r}?partition={partition}", headers=headers) for m, r in routes)
        assert {response.status_code for response in asked} == {401}


def test_bad_requests_get_a_clear_answer_and_create_nothing(operated, partition):
    for action in ("status", "clients", "commits", "rejections", "failures", "reactions"):
        assert admin(operated, action, partition=partition).status_code == 404
    for action in ("prune", "rotate", "export/mark"):
        assert admin(operated, action, {}, partition=partition).status_code == 404
    assert partition not in operate("list")
    operated.device(partition).commit(item("a"))
    for status, action, body, params in [
        (400, "clients", None, {"limit": "many"}),
        (400, "commits", None, {"after": "'; --"}),
        (400, "history", None, {"table": "nope", "row": "a"}),
        (400, "status", None, {"partition": ""}),
        (400, "retry", {"seq": "x"}, {}),
        (400, "import/begin", {"id": "x", "database": "NOPE"}, {}),
        (405, "delete", None, {}),
        (404, "nope", None, {}),
    ]:
        assert admin(operated, action, body, **{"partition": partition, **params}).status_code == status


def test_why_a_write_did_not_arrive(operated, partition):
    alice, bob = operated.device(partition), operated.device(partition, "bob", client_id="bob's\x1b[2J")
    bob.subscribe(posts, project_id="p")
    bob.sync()
    alice.push([post("a", "one"), item("a")], [post("ab", "a")], [post("a", "two")], [delete(posts, "a")])
    for n in range(3):
        assert alice.commit(item("x"), post("late", MARKUP), commit_id=f"c{n}") == "post.markup"
    (listed,) = [each for each in operate("list", "--json") if each["name"] == partition]
    assert (listed["rows"], listed["seq"], listed["state"], 0 < listed["bytes"] < 5000) == (2, 4, "ready", True)
    assert [each["seq"] for each in operate("commits", partition, "--json")] == [4, 3, 2, 1]
    first = admin(operated, "rejections", partition=partition, limit=2).json()
    rest = admin(operated, "rejections", partition=partition, after=first["next"]).json()
    assert [each["commit_id"] for each in first["items"] + rest["items"]] == ["c2", "c1", "c0"]
    (result,) = operate("result", partition, alice.client_id, "c1", "--json")
    assert [result[name] for name in ("actor", "table", "row_id", "message")] == ["alice", "posts", "late", MARKUP]
    assert operate("result", partition, alice.client_id, "never sent") == "None.\n"
    history = operate("history", partition, "posts", "a", "--json")
    assert [(each["seq"], each["row"] and each["row"]["title"]) for each in history] == [
        (4, None),
        (3, "two"),
        (1, "one"),
    ]
    assert operate("history", partition, "posts", "a", "--json", "--limit", 2) == history[:2]

    def lag():
        return {each["actor"]: each["lag"] for each in operate("clients", partition, "--json")}

    eventually(lambda: lag() == {"alice": None, "bob": 4})
    with bob.connect() as live:
        live.sync()
        live.drain()
        assert lag()["bob"] == 0
        assert "revoked 1 lease" in operate("revoke", partition, "bob")
        assert live.wait_closed()[0] == 1008
    assert "bob's\\x1b[2J" in operate("clients", partition)
    operate("rotate", partition)
    assert bob.sync_once().header.reset_required


def test_prune(operated, partition):
    operated.device(partition).push(*([item(str(n))] for n in range(5)))
    assert "after commit 0" in operate("prune", partition)
    database = admin(operated, "status", partition=partition).json()["database"]
    operated.sql("UPDATE _sync_commits SET created_at = 0 WHERE _sync_partition = ?", partition, database=database)
    assert "after commit 3" in operate("prune", partition)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SYNC_ADMIN_SECRET", "wrong", "another SYNC_ADMIN_SECRET"),
        ("SYNC_ADMIN_SECRET", "", "set SYNC_ADMIN_SECRET"),
        ("SYNC_URL", "nowhere", "no sync server answers"),
    ],
)
def test_a_mistake_is_one_line(operated, monkeypatch, tmp_path, name, value, message):
    monkeypatch.setenv(name, value)
    done = durable(tmp_path, "partitions", "list")
    assert (done.exit_code, message in done.output, done.output.count("\n")) == (1, True, 1)


def test_each_thing_is_one_event_with_its_cost_and_no_contents(operated, partition):
    device = operated.device(partition, "heard", client_id="line\nbreak\u2028")
    device.commit(post("warm"))
    with d1_cost(operated) as cost:
        device.push([post("a", "mail")], [post("b", "<private>")])
    operated.inject("before", match=WRITE)
    with retryable():
        device.commit(post("c", "private"))
    with device.connect() as live:
        live.sync()
    device.post(b"", {"content-type": "text/plain"})
    eventually(
        lambda: (
            events(operated, partition=partition, job="reaction") and events(operated, partition=partition, status=415)
        )
    )
    requests = events(operated, partition=partition, event="request")
    assert [(each["route"], each["outcome"]) for each in requests] == [
        ("sync", "reset"),
        ("sync", "ok"),
        ("sync", "ok"),
        ("sync", "sync.idempotency_cache_miss"),
        ("realtime", "ok"),
        ("round", "ok"),
        ("/sync", "sync.invalid_request"),
    ]
    assert [requests[2][f"d1_{name}"] for name in ("calls", "rows_read", "rows_written")] == [
        cost[name] for name in ("calls", "rows_read", "rows_written")
    ]
    commits = events(operated, partition=partition, event="commit", client=device.client_id)
    assert [(each["outcome"], each.get("code"), each["group"], each["d1_calls"]) for each in commits[1:]] == [
        ("applied", None, 2, 1),
        ("rejected", "post.markup", 2, 1),
        ("retry", None, 1, 1),
    ]
    eventually(lambda: len(events(operated, partition=partition, event="socket")) == 2)
    assert len(events(operated, partition=partition, event="storage.fault")) == 1
    log = operated.log()
    assert "private" not in log and device.headers["authorization"][-20:] not in log

    def heard():
        found = (json.loads(line[5:]) for line in operated.log().splitlines() if line.startswith("hook:"))
        return sorted(json.dumps(each) for each in found if each["partition"] == partition)

    eventually(lambda: heard() == sorted(map(json.dumps, events(operated, partition=partition, actor="heard"))))


def test_a_failing_hook_harms_nothing(operated, partition, in_process):
    assert operated.device(partition, "breaks the hook").commit(post("a")) == "applied"
    eventually(lambda: events(operated, event="event_hook.failed"))
    app = brief.make()
    app.on_event(lambda event: event.clear() or 1 / 0)
    assert in_process(app).device().commit(doc("a")) == "applied"


def test_the_rate_cap_holds_one_actor_back(in_process):
    world = in_process(App(brief.make().schema, mergers={"byte-set": max}, rate_cap=RateCap(per_second=10, burst=5)))
    greedy, modest = world.device("greedy"), world.device("modest")
    assert greedy.commit(*(doc(str(n)) for n in range(23))) == "applied"
    for call in (greedy.sync, world.device("greedy").sync, lambda: greedy.commit(doc("x"), commit_id="x")):
        with refused("sync.rate_limited", 429):
            call()
    assert modest.commit(doc("m")) == "applied"
    world.host.advance(1900)
    with refused("sync.rate_limited"):
        greedy.sync()
    world.host.advance(200)
    assert greedy.commit(doc("x"), commit_id="x") == "applied"


def test_activity_outlives_hibernation_for_a_day(in_process):
    def commits():
        status = admin(world, "status", partition="tenant").json()
        return [bucket["commits"] for bucket in status["activity"]]

    world = in_process(brief.make())
    for count in (2, 3):
        world.device().push(*([doc(str(n))] for n in range(count)))
        world.pass_time(600_000)
        world.restart()
    assert commits() == [2, 3]
    world.pass_time(86_400_000)
    assert commits() == []


def test_activity_is_exact_though_it_is_seldom_saved_by_itself(in_process, monkeypatch):
    world, saves = in_process(brief.make()), []
    device, store = world.device(), world.host.store
    monkeypatch.setattr(world.host, "store", lambda key, value: (saves.append(key), store(key, value)))
    for n in range(120):
        device.commit(doc(str(n)))
        world.pass_time(150_000)
        world.restart()
    series = admin(world, "status", partition="tenant").json()["activity"]
    assert ([bucket["commits"] for bucket in series], saves.count("activity")) == ([2] * 60, 2)
