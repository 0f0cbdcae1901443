"""The commit path when D1 fails, instances overlap, and processes die."""

import itertools
import threading

import httpx
import pytest

from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.protocol.requests import PullHeader
from durable.testing import Reply, Server
from durable.testing.device import checked
from office import Folder
from support import ROOT
from support.rows import commit, label, put, task, tasks
from support.servers import (
    WRITE,
    d1_cost,
    eventually,
    refused,
    retryable,
    rewind,
    server_commit,
    stored,
    stored_ids,
    together,
)


def log_seqs(server, partition):
    return [row["seq"] for row in stored(server, partition, "_sync_commits", "seq")]


@pytest.mark.parametrize(("mode", "replay"), [("before", "applied"), ("after", "cached")])
@pytest.mark.parametrize("restart", [False, True], ids=["same object", "new object"])
def test_a_failed_batch_is_retryable_and_applies_once(server, partition, mode, replay, restart):
    device = server.device(partition)
    device.subscribe(tasks, project_id="p")
    device.sync()
    server.inject(mode, match=WRITE, message=f"Network connection lost. {partition}")
    with retryable() as caught:
        device.commit(task("a"), commit_id="c")
    assert "Network" not in caught.value.message
    eventually(lambda: f"Network connection lost. {partition}" in server.log())
    if restart:
        server.evict(partition)
    reply = device.send([commit(task("a"), commit_id="c"), commit(task("b"))])
    assert [(result.status, result.commit_seq) for result in reply.results] == [(replay, 1), ("applied", 2)]
    device.sync()
    assert (device.versions(tasks), log_seqs(server, partition)) == ({"a": 1, "b": 1}, [1, 2])


def test_a_batch_that_lands_late_is_fenced_out(server, partition):
    device = server.device(partition)
    device.sync()
    server.inject("late", match=WRITE)
    with retryable():
        device.commit(task("late"), commit_id="late")
    device.sync()  # The object recovers, and writes no commit.
    (error,) = server.release()
    assert "_sync_fence" in error
    assert stored_ids(server, partition, "tasks") == []
    assert device.commit(task("late"), commit_id="late") == "applied"


def test_a_batch_that_lands_late_but_before_recovery_is_found(server, partition):
    device = server.device(partition)
    device.sync()
    server.inject("late", match=WRITE)
    with retryable():
        device.commit(task("late"), commit_id="late")
    assert server.release() == [None]
    assert device.commit(task("late"), commit_id="late") == "cached"
    assert log_seqs(server, partition) == [1]


def test_a_failure_to_store_a_rejection_blocks_nothing(server, partition):
    device = server.device(partition)
    server.inject("before", match=WRITE)
    with retryable():
        device.commit(task("a", title="x" * 201))
    assert device.commit(task("a")) == "applied"


@pytest.mark.parametrize("mode", ["before", "after"])
def test_any_one_call_of_a_cold_round_may_fail(server, partition, mode):
    for skip in itertools.count():
        name = f"{partition}-{skip}"
        device = server.device(name)
        device.subscribe(tasks, project_id="p")
        body = device.encode(
            [commit(task("a", priority=1), label("l", "x")), PullHeader(), *device.subscriptions.values()]
        )
        server.evict(name)
        server.inject(mode, skip=skip)
        status = device.post(body).status_code
        server.release()
        device.apply(reply := Reply(device.post(body).content))
        assert (reply.results[0].commit_seq, device.versions(tasks), log_seqs(server, name)) == (1, {"a": 1}, [1])
        if status != 503:
            assert (status, skip) == (200, 5)
            break


def test_nothing_staged_is_revealed_before_d1_acknowledges(server, partition, pool):
    writer, reader = server.device(partition), server.device(partition)
    reader.subscribe(tasks, project_id="p")
    reader.sync()
    server.inject("hold", match=WRITE)
    pushing = pool.submit(writer.commit, task("a"))
    server.wait_until_held()
    reader.sync()
    assert (reader.rows(tasks), pushing.done()) == ({}, False)
    server.release()
    assert pushing.result() == "applied"


def test_a_commit_outlives_the_request_that_brought_it(server, partition):
    device = server.device(partition)
    body = device.encode([commit(task("a"))])
    server.inject("hold-reply", match=WRITE)
    with (
        httpx.Client(base_url=server.url, timeout=1, trust_env=False) as device.http,
        pytest.raises(httpx.TimeoutException),
    ):
        device.post(body)
    server.wait_until_held()
    server.release()
    assert server.device(partition).push([task("b")]).results[0].commit_seq == 2


def test_two_first_requests_share_one_start(server, partition, pool):
    devices = [server.device(partition) for _ in range(2)]
    for device in devices:
        device.wire = 1
    server.inject("hold")
    pushes = [pool.submit(device.push, [task(device.client_id)]) for device in devices]
    server.wait_until_held()
    server.http.get("/nowhere")
    server.release()
    assert sorted(push.result().results[0].commit_seq for push in pushes) == [1, 2]


def test_a_slow_upload_delays_nobody(server, partition, pool):
    slow, other, go_on = server.device(partition), server.device(partition), threading.Event()
    body = slow.encode([commit(task("slow"))])

    def trickle():
        yield body[:20]
        go_on.wait(30)
        yield body[20:]

    uploading = pool.submit(slow.post, trickle())
    assert other.commit(task("quick")) == "applied"
    go_on.set()
    assert Reply(uploading.result().content).results[0].commit_seq == 2


def test_of_two_instances_the_loser_writes_nothing(server, partition, pool):
    old, new = (server.device(partition, client_id="one", twin=twin) for twin in (False, True))
    old.push([task("1", priority=1)], [task("2", priority=1)])
    duplicate = commit(task("same"))
    server.inject("hold", match=WRITE)
    losing = pool.submit(old.send, [duplicate, commit(task("old's", priority=1))])
    server.wait_until_held()
    assert new.send([duplicate, commit(task("new's", priority=1))]).outcomes == ["applied", "applied"]
    server.release()
    assert losing.result().outcomes == ["cached", "task.too_many_urgent"]
    assert stored_ids(server, partition, "tasks") == ["1", "2", "new's", "same"]
    old.subscribe(tasks, project_id="p")
    old.subscriptions["tasks"].cursor = 0
    old.sync()
    assert (len(old.rows(tasks)), log_seqs(server, partition)) == (4, [1, 2, 3, 4])


def until_answered(device, frames):
    while True:
        try:
            return device.send(frames)
        except SyncError as error:
            assert error.retryable


def test_two_instances_under_load_keep_the_rules(server, partition):
    def write(device):
        rows = (task(f"{device.client_id}-{n}", str(n), priority=1) for n in range(5))
        return [until_answered(device, [commit(row)]).results[0].commit_seq for row in rows]

    devices = [server.device(partition, twin=bool(n % 2)) for n in range(8)]
    seqs = [seq for found in together(*(lambda d=d: write(d) for d in devices)) for seq in found if seq]
    assert sorted(seqs) == log_seqs(server, partition) == list(range(1, 16))


def test_two_actors_racing_for_a_client_id(server, partition, pool):
    pusher, puller = (server.device(partition, actor, client_id="wanted") for actor in ("alice", "bob"))
    server.inject("hold", match=WRITE)
    pushing = pool.submit(pusher.commit, task("a"))
    server.wait_until_held()
    puller.sync()
    server.release()
    with refused("sync.invalid_client_id"):
        pushing.result()
    assert stored(server, partition, "_sync_results") == []


@pytest.mark.parametrize("culprit", [0, 1, 2])
def test_a_commit_that_d1_refuses_is_rejected_alone_with_the_right_operation(server, partition, culprit):
    server.sql(
        "CREATE TRIGGER IF NOT EXISTS apps_own BEFORE INSERT ON tasks WHEN NEW.title = 'poison' "
        "BEGIN SELECT RAISE(ABORT, 'private words'); END"
    )
    try:
        bad = commit(*(task(f"bad{n}", title="poison" if n == culprit else "fine") for n in range(3)))
        commits = [*(commit(task(f"a{n}")) for n in range(5)), bad, *(commit(task(f"b{n}")) for n in range(3))]
        device = server.device(partition)
        reply = device.send(commits)
    finally:
        server.sql("DROP TRIGGER apps_own")
    assert [result.commit_seq for result in reply.results] == [1, 2, 3, 4, 5, None, 6, 7, 8]
    assert (reply.outcomes[5], reply.results[5].results[0].op_index) == ("sync.constraint_violation", culprit)
    assert b"private" not in reply.body
    assert device.send([bad]).results == [reply.results[5]]
    assert len(stored_ids(server, partition, "tasks")) == 8


@pytest.mark.parametrize("object_is", ["live", "cold", "cold, and loses its first reply"])
def test_a_restore_rotates_the_epoch(server, partition, object_is):
    device = server.device(partition)
    device.subscribe(tasks, project_id="p")
    for n in range(1, 4):
        device.commit(task(str(n)))
    device.sync()
    epoch = device.epoch
    rewind(server, partition, 2)
    if object_is != "live":
        server.evict(partition)
    if "loses" in object_is:
        server.inject("after")
        with retryable():
            device.sync()
    reply = device.push([task("9")])
    assert (reply.header.reset_required, reply.results) == (True, [])
    device.sync()
    assert (device.epoch != epoch, list(device.rows(tasks))) == (True, ["1", "2"])
    device.wire = 1
    with refused("sync.client_wire_unsupported", 400):
        device.sync()


def test_sigkill_under_load_loses_no_acknowledged_commit(partition, pool):
    with Server(ROOT) as server:
        acknowledged, stop = {}, threading.Event()

        def write(device):
            for n in itertools.count():
                pushed = commit(
                    task(f"{device.client_id}-{n}"), label(f"{device.client_id}-{n}", f"{device.client_id}-{n}")
                )
                while pushed.client_commit_id not in acknowledged:
                    try:
                        acknowledged[pushed.client_commit_id] = until_answered(device, [pushed]).results[0].commit_seq
                    except httpx.HTTPError:
                        stop.wait(0.1)
                if stop.is_set():
                    return

        writers = [pool.submit(write, server.device(partition)) for _ in range(8)]
        try:
            eventually(lambda: len(acknowledged) > 60)
            server.crash()
            so_far = len(acknowledged)
            eventually(lambda: len(acknowledged) > so_far + 40)
        finally:
            stop.set()
        for writer in writers:
            writer.result()
        assert {row["commit_id"]: row["seq"] for row in stored(server, partition, "_sync_commits")} == acknowledged
        assert sorted(acknowledged.values()) == list(range(1, len(acknowledged) + 1))
        for table in ("tasks", "labels"):
            assert stored(server, partition, table, "_sync_version AS v") == [{"v": 1}] * len(acknowledged)
        assert stored(server, partition, "_sync_partitions", "rotated") == [{"rotated": 0}]


def test_commits_that_wait_together_are_written_together(server, partition, pool):
    devices = [server.device(partition) for _ in range(20)]
    bodies = [device.encode([commit(task(device.client_id))]) for device in devices]
    server.inject("hold", match=WRITE)
    with d1_cost(server) as cost:
        pushes = [pool.submit(device.post, body) for device, body in zip(devices, bodies, strict=True)]
        server.wait_until_held()
        for _ in range(20):
            server.device(partition).encode([])  # Requests that need no D1 call, behind the pushes.
        server.release()
        assert [Reply(push.result().content).outcomes for push in pushes] == [["applied"]] * 20
    assert cost["calls"] <= 8


def test_an_unreadable_result_postpones_its_commit_and_those_behind_it(server, partition):
    device, first = server.device(partition), commit(task("1"))
    device.send([first])
    server.sql("UPDATE _sync_results SET seq = 'junk' WHERE _sync_partition = ?", partition)
    records = [result.results[0] for result in device.send([first, commit(task("2"))]).results]
    assert [(record.code, record.retryable) for record in records] == [("sync.idempotency_cache_miss", True)] * 2
    assert stored(server, partition, "tasks", "id, _sync_version") == [{"id": "1", "_sync_version": 1}]


@pytest.mark.parametrize(("when", "replay"), [("before", "applied"), ("after", "cached")])
def test_a_stub_that_throws_is_a_passing_fault_on_every_route(offices, partition, when, replay):
    device, write = offices.device(partition), "[Put(folders, Folder('by the server'))]"
    device.sync()
    for call in (
        lambda: device.commit(put(Folder("f")), commit_id="once"),
        device.sync,
        device.connect,
        lambda: device.query("any"),
        lambda: device.upload(b"file"),
        lambda: checked(offices.http.get(f"/blobs/{content_id(b'')}", headers=device.headers)),
        lambda: checked(offices.http.get(f"/segments/{content_id(b'')}", headers=device.headers)),
    ):
        offices.http.post("/break", content=when)
        with retryable() as caught:
            call()
        assert "reset" not in caught.value.message
    assert device.commit(put(Folder("f")), commit_id="once") == replay
    offices.http.post("/break", content=when)
    assert server_commit(offices, partition, write, "key") == "unavailable"
    assert server_commit(offices, partition, write, "key") == [2, when == "after"]
