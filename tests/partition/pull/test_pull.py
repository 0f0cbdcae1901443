"""Incremental pulls and bootstraps (§3.2, §4)."""

import json

import pytest

import lab
from durable import App, Limits
from durable.protocol.requests import PullHeader, Subscription
from durable.protocol.segments import decode_segment
from durable.testing import delete
from support.rows import commit, example_app, fill, item, label, labels, task, tasks
from support.servers import d1_cost, eventually, refused, stored


@pytest.fixture(params=["from memory", "from D1"])
def maybe_evict(request, server, partition):
    return lambda: server.evict(partition) if request.param == "from D1" else None


def following(server, partition, projects=("p",), **options):
    device = server.device(partition, **options)
    device.subscribe(tasks, project_id=projects)
    device.subscriptions["tasks"].cursor = 0
    return device


def test_a_pull_holds_only_its_table_and_scopes(server, partition, maybe_evict):
    server.device(partition).push(
        [task("1", "q"), task("2", "secret"), label("3", "x"), task("4", "p"), delete(tasks, "1")],
        [task("5", "secret")],
    )
    maybe_evict()
    device = following(server, partition, ["p", "q", "secret"], actor="bob", scopes={"project_id": ["p", "q", "r"]})
    reply = device.sync_once()
    section = reply.sections["tasks"]
    assert section.start.effective_scopes == {"project_id": ["p", "q"]}
    (frame,) = section.commits
    assert (frame.commit_seq, frame.actor_id, frame.tables) == (1, "alice", ["tasks"])
    assert [(c.row_id, c.op, c.scopes["project_id"]) for c in frame.changes] == [
        ("1", "upsert", "q"),
        ("4", "upsert", "p"),
        ("1", "delete", "q"),
    ]
    assert section.end.next_cursor == 2
    assert b"secret" not in reply.body


def test_the_change_limit_never_splits_a_commit(server, partition, maybe_evict):
    sizes = [2, 1, 5, 1, 1]
    server.device(partition).push(
        *([task(f"{at}-{n}", "pq"[n % 2]) for n in range(size)] for at, size in enumerate(sizes))
    )
    maybe_evict()
    device = following(server, partition, ["p", "q"])
    device.pull = PullHeader(limit_commits=3)
    sections = [device.sync_once().sections["tasks"] for _ in range(4)]
    assert [[len(frame.changes) for frame in section.commits] for section in sections] == [[2, 1], [5], [1, 1], []]
    assert [section.end.next_cursor for section in sections] == [2, 3, 5, 5]


def test_subscriptions_keep_their_order_and_their_own_cursors(server, partition, maybe_evict):
    device = server.device(partition)
    device.push(*([task(str(n)), label(str(n), str(n))] for n in range(4)))
    maybe_evict()
    wanted = [Subscription(name, table, {"project_id": ["p"]}, None, cursor) for name, table, cursor in [
        ("z", "labels", 3), ("a", "tasks", -1), ("m", "tasks", 1), ("b", "notes", 0)
    ]]  # fmt: skip
    sections = device.send([commit(task("own")), PullHeader(), *wanted]).sections
    assert [(name, [frame.commit_seq for frame in section.commits]) for name, section in sections.items()] == [
        ("z", [4]),
        ("a", []),
        ("m", [2, 3, 4, 5]),
        ("b", []),
    ]
    assert {section.end.next_cursor for section in sections.values()} == {5}


def test_a_lost_scope_revokes(server, partition):
    server.device(partition).commit(task("a"))
    device = following(server, partition, scopes={"project_id": ["q"]})
    section = device.sync_once().sections["tasks"]
    start = section.start
    assert (start.status, start.reason_code, start.effective_scopes) == ("revoked", "sync.scope_revoked", {})
    assert (section.body, section.end.next_cursor) == ([], 0)


def test_invalid_subscriptions_fail_the_whole_request(server, partition):
    good = Subscription("s", "tasks", {"project_id": ["p"]})
    device = server.device(partition)
    for code, wanted in [
        ("sync.invalid_subscription", [good, good]),
        ("sync.invalid_subscription", [Subscription("s", "tasks", {"project_id": ["*"]})]),
        ("sync.invalid_subscription", [Subscription("s", "tasks", {"typo": ["p"]})]),
        ("sync.invalid_subscription", [Subscription(str(n), "tasks", good.scopes) for n in range(1001)]),
        ("sync.invalid_subscription", [Subscription("s", "tasks", {"project_id": ["\0" * 400_000]})]),
        ("sync.unknown_table", [Subscription("s", "nope", good.scopes)]),
    ]:
        with refused(code, 400):
            device.send([commit(task("a")), PullHeader(), *wanted])
    with refused("sync.invalid_subscription", 400):
        server.device(partition, scopes={"project_id": ["p"], "undeclared": ["x"]}).commit(task("a"))
    assert stored(server, partition, "tasks") == []


def test_thousands_of_scope_values(server, partition, maybe_evict):
    projects = [f"project-{n}" for n in range(2500)]
    device = following(server, partition, projects)
    fill(device, (task(project, project) for project in projects[::4]))
    maybe_evict()
    newcomer = server.device(partition, "bob", {"project_id": projects[:1000]})
    newcomer.subscribe(tasks, project_id=projects[:1000])
    everything = server.device(partition)
    everything.subscribe(tasks, project_id=projects)
    for each in (device, newcomer, everything):
        each.sync()
    assert list(device.rows(tasks)) == list(everything.rows(tasks)) == sorted(projects[::4])
    assert list(newcomer.rows(tasks)) == sorted(projects[:1000:4])


def test_many_subscriptions_bootstrap_over_several_rounds(server, partition):
    device = server.device(partition)
    fill(device, (task(str(n), str(n)) for n in range(100)))
    for n in range(100):
        device.subscribe(tasks, f"s{n}", project_id=str(n))
    with d1_cost(server) as cost:
        first = device.sync_once()
    assert cost["calls"] <= 41
    assert all(section.body for section in first.sections.values())
    device.sync()
    assert len(device.rows(tasks)) == 100


def test_a_bootstrap_is_paged_pinned_and_resumable(server, partition):
    writer, device = server.device(partition), server.device(partition)
    fill(writer, (task(f"{n:02}", "pq"[n % 2]) for n in range(10)))
    device.subscribe(tasks, project_id=["q", "p", "empty"])
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=2)
    section = device.sync_once().sections["tasks"]
    assert [len(decode_segment(frame.payload).blocks[0]) for frame in section.body] == [2, 2]
    assert (section.start.bootstrap, section.end.next_cursor) == (True, 1)
    assert list(json.loads(section.end.bootstrap_state)) == ["asOfCommitSeq", "tables", "tableIndex", "rowCursor"]
    writer.commit(delete(tasks, "00"), delete(tasks, "09"), task("!", "p"), task("01", "q", title="new"))
    server.evict(partition)
    assert device.sync_once().sections["tasks"].end.next_cursor == 1
    device.sync()
    assert device.versions(tasks) == {"!": 1, "01": 2, **{f"{n:02}": 1 for n in range(2, 9)}}


def test_an_empty_bootstrap_still_sends_a_segment(server, partition):
    device = server.device(partition)
    device.subscribe(labels, project_id="p")
    section = device.sync_once().sections["labels"]
    assert [decode_segment(frame.payload).blocks for frame in section.body] == [[]]
    assert (section.end.next_cursor, section.end.bootstrap_state) == (0, None)


@pytest.mark.parametrize(
    "token",
    [
        "7",
        "{}",
        "[" * 500 + "]" * 500,
        '{"asOfCommitSeq":1,"tables":["labels"],"tableIndex":0,"rowCursor":null}',
        '{"asOfCommitSeq":9,"tables":["tasks"],"tableIndex":0,"rowCursor":null}',
        None,
        '{"asOfCommitSeq":1,"tables":["tasks"],"tableIndex":0,"rowCursor":"zzz"}',
    ],
    ids=lambda token: (token or "cursor from the future")[:40],
)
def test_an_unusable_position_restarts_the_bootstrap(server, partition, token):
    device = following(server, partition)
    device.commit(task("a"), task("b"))
    device.subscriptions["tasks"].cursor, device.subscriptions["tasks"].bootstrap_state = (1 if token else 99), token
    section = device.sync_once().sections["tasks"]
    assert (section.start.bootstrap, section.end.next_cursor, list(device.rows(tasks))) == (True, 1, ["a", "b"])


def test_scopes_gained_during_a_bootstrap_are_not_skipped(server, partition):
    fill(server.device(partition), (task(f"{project}{n}", project) for project in "ab" for n in range(3)))
    device = server.device(partition, scopes={"project_id": ["b"]})
    device.subscribe(tasks, project_id=["a", "b"])
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=1)
    device.sync_once()
    device.headers = server.device(partition).headers
    device.sync()
    assert len(device.rows(tasks)) == 6


def test_a_cursor_behind_the_horizon_resets(server, partition):
    server.device(partition).push([task("a")], [task("b")], [task("c")])
    server.sql("UPDATE _sync_partitions SET horizon = 2 WHERE _sync_partition = ?", partition)
    server.evict(partition)
    device = server.device(partition)
    wanted = [Subscription(str(cursor), "tasks", {"project_id": ["p"]}, None, cursor) for cursor in (1, 2)]
    behind, at = device.send([PullHeader(), *wanted]).sections.values()
    assert (behind.start.status, behind.start.reason_code, behind.end.next_cursor) == (
        "reset",
        "sync.cursor_expired",
        1,
    )
    assert [frame.commit_seq for frame in at.commits] == [3]


@pytest.mark.parametrize("cursor", [-1, 0], ids=["bootstrap", "incremental"])
@pytest.mark.parametrize("mode", ["hold", "hold-reply"])
def test_the_cursor_never_runs_ahead_of_the_data(server, partition, pool, cursor, mode):
    """A commit lands before, and after, each D1 call of the pull in turn."""
    for skip in range(4):
        name = f"{partition}-{skip}"
        writer, device = server.device(name), following(server, name)
        writer.push(*([task(f"{n}")] for n in range(6)))
        device.subscriptions["tasks"].cursor, device.pull = cursor, PullHeader(2, 2, 1)
        device.encode([])
        server.evict(name)
        writer.sync()
        server.inject(mode, skip=skip)
        syncing = pool.submit(device.sync)
        server.wait_until_held()
        assert writer.commit(task("!"), task("~"), delete(tasks, "0"), task("5", title="new")) == "applied"
        server.release()
        syncing.result()
        device.sync()
        assert device.versions(tasks) == {"!": 1, "1": 1, "2": 1, "3": 1, "4": 1, "5": 2, "~": 1}


def test_several_scope_variables_all_apply(labs, partition):
    writer = labs.device(partition)
    writer.push(*([item(f"x{n}", org_id="other")] for n in range(9)), [item("mine"), item("next door", project_id="q")])
    labs.evict(partition)
    for cursor in (-1, 0):
        for scopes, expected in [
            ({"org_id": "o", "projectId": "p"}, ["mine"]),
            ({"org_id": "o"}, ["mine", "next door"]),
        ]:
            device = labs.device(partition)
            device.subscribe(lab.items, **scopes)
            device.subscriptions["items"].cursor, device.pull = cursor, PullHeader(2, 2, 1)
            device.sync()
            assert list(device.rows(lab.items)) == expected


def test_the_cursor_and_subscriptions_are_stored(server, partition):
    device = following(server, partition)
    device.commit(task("a"))
    device.sync()
    (record,) = stored(server, partition, "_sync_clients")
    assert json.loads(record["registration"])["subscriptions"] == [["tasks", "tasks", {"project_id": ["p"]}]]
    with d1_cost(server) as cost:
        eventually(lambda: stored(server, partition, "_sync_clients", "cursor") == [{"cursor": 1}])
    assert cost["calls"] == 0  # The alarm's work is not counted.


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_a_row_deleted_and_inserted_in_a_sibling_subscription_stays(server, partition, order):
    writer, reader = server.device(partition), server.device(partition)
    writer.commit(task("x"))
    for project in order:
        reader.subscribe(tasks, project, project_id=project)
    reader.sync()
    writer.push(*([task(str(n))] for n in range(5)), [delete(tasks, "x")], [task("x", "q")])
    reader.pull = PullHeader(limit_commits=2)
    reader.sync()
    assert reader.rows(tasks)["x"].project_id == "q"


def test_deletes_elsewhere_do_not_restart_a_bootstrap(server, partition):
    writer, reader = server.device(partition), server.device(partition)
    writer.commit(*(task(f"{project}{n}", project) for project in "pq" for n in range(6)))
    reader.subscribe(tasks, "p", project_id="p")
    reader.sync()
    reader.subscribe(tasks, "q", project_id="q")
    reader.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=1)
    for n in range(3):
        writer.commit(delete(tasks, f"p{n}"), task(f"p{n}", "archive"))
        reader.sync_once()
    assert list(reader.rows(tasks)) == ["p3", "p4", "p5", *(f"q{n}" for n in range(6))]


def test_long_keys_count_towards_a_replys_bytes(in_process):
    world = in_process(App(example_app.schema, limits=Limits(reply_bytes=100_000)))
    device, project = world.device(), "é" * 500
    fill(device, (task(f"{n:03}{'x' * 1000}", project) for n in range(200)))
    device.subscribe(tasks, project_id=project)
    while len(device.rows(tasks)) < 200:
        assert len(device.sync_once().body) < 110_000
