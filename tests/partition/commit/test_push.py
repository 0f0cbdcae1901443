"""Pushes through the example app (§2, §3.4, §6)."""

import json

import pytest

from durable.protocol.frame import UnknownFrame
from durable.protocol.requests import PullHeader, PushCommit, PushOperation
from durable.protocol.responses import Applied, Conflict, PushResultDetails
from durable.schema.schema import Schema
from durable.testing import Reply, delete, upsert
from support.rows import commit, label, labels, task, task_events, tasks
from support.servers import refused, stored, stored_ids, together


def event(row_id, task_id, done):
    return upsert(task_events, task_events.row(row_id, "p", task_id, done))


def test_two_clients_converge_and_d1_holds_typed_rows(server, partition):
    alice, bob = server.device(partition), server.device(partition, "bob")
    for device in (alice, bob):
        device.subscribe(tasks, project_id="p")
        device.sync()
    reply = alice.push(
        [task("a", priority=2, meta='{ "k" : 1.0 }'), task("b")], [task("b", title="new"), delete(tasks, "a")]
    )
    assert [(result.commit_seq, result.results) for result in reply.results] == [
        (seq, [Applied(0), Applied(1)]) for seq in (1, 2)
    ]
    bob.commit(task("c", priority=7, meta='{ "k" : 1.0 }'))
    alice.sync(), bob.sync()
    assert alice.rows(tasks) == bob.rows(tasks)
    assert alice.versions(tasks) == bob.versions(tasks) == {"b": 2, "c": 1}
    assert stored(server, partition, "tasks", "id, title, done, priority, meta, _sync_version AS v") == [
        {"id": "b", "title": "new", "done": 0, "priority": None, "meta": None, "v": 2},
        {"id": "c", "title": "t", "done": 0, "priority": 7, "meta": '{ "k" : 1.0 }', "v": 1},
    ]


def test_base_versions(server, partition):
    device = server.device(partition)
    assert device.commit(task("a", base=3)) == "sync.row_missing"
    assert device.commit(task("a", title="first", base=0)) == "applied"
    assert device.commit(task("a", title="second", base=1)) == "applied"
    for stale in (0, 1, 9):
        (record,) = device.push([task("sibling"), task("a", base=stale)]).results[0].results
        assert isinstance(record, Conflict)
        assert (record.op_index, record.code, record.server_version) == (1, "sync.version_conflict", 2)
        assert tasks.codec.decode(record.server_row)[2] == "second"
    assert stored_ids(server, partition, "tasks") == ["a"]
    assert device.commit(PushOperation("tasks", "a", "delete", 77), delete(tasks, "never there")) == "applied"
    assert device.push([task("a")]).results[0].commit_seq == 4
    assert stored(server, partition, "tasks", "_sync_version") == [{"_sync_version": 1}]


def test_a_replay_returns_the_first_result(server, partition):
    device = server.device(partition)
    commits = [commit(task("a")), commit(task("a", base=9)), commit(task("b", title="x" * 201))]
    first = device.send([*commits, commits[0]])
    assert first.outcomes == ["applied", "sync.version_conflict", "task.title_too_long", "cached"]
    device.commit(task("a", title="changed since"))
    server.evict(partition)
    again = device.send(commits)
    assert (again.outcomes[0], again.results[0].commit_seq) == ("cached", 1)
    assert again.frames[1:] == first.frames[1:-1]
    assert isinstance(again.frames[-1], PushResultDetails)
    assert json.loads(again.frames[-1].entries[0].details) == {"fieldPaths": ["title"]}


def test_fifty_racing_duplicates_apply_once(server, partition):
    device = server.device(partition)
    body = device.encode([commit(task("a"))])
    replies = together(*[lambda: Reply(device.post(body).content)] * 50)
    assert sorted(reply.outcomes[0] for reply in replies) == ["applied"] + ["cached"] * 49
    assert {reply.results[0].commit_seq for reply in replies} == {1}


def test_writes_are_authorized_against_the_stored_row(server, partition):
    server.device(partition).commit(task("theirs", "secret"))
    device = server.device(partition, "bob", {"project_id": ["p", "q"]})
    attempts = [task("new", "secret"), task("theirs", "p"), task("theirs", "p", base=0), delete(tasks, "theirs")]
    reply = device.push(*([attempt] for attempt in attempts))
    assert reply.outcomes == ["sync.forbidden"] * 4
    assert b"secret" not in reply.body
    assert server.device(partition).commit(task("nowhere", "")) == "sync.forbidden"
    device.push([task("mine", "p")], [task("mine", "secret", title="moved?")])
    assert stored(server, partition, "tasks", "project_id, title")[0] == {"project_id": "p", "title": "moved?"}


def test_a_row_deleted_and_inserted_in_one_group_may_change_scope(server, partition):
    device = server.device(partition)
    device.commit(task("a", "p"))
    device.push([delete(tasks, "a")], [task("a", "q")])
    assert stored(server, partition, "tasks", "project_id, _sync_version") == [{"project_id": "q", "_sync_version": 1}]


def test_partitions_share_nothing(server, partition):
    one, two = (server.device(f"{partition}-{n}", f"actor{n}", client_id="same") for n in (1, 2))
    for device, row_id in ((one, "a"), (two, "b")):
        assert device.commit(label(row_id, "bug"), commit_id="same") == "applied"
    one.subscribe(labels, project_id="p")
    one.sync()
    assert list(one.rows(labels)) == ["a"]


def test_a_client_id_belongs_to_its_first_actor(server, partition):
    server.device(partition, client_id="pusher").commit(task("a", base=4), commit_id="c")
    server.device(partition, client_id="puller").sync()
    for _ in range(2):
        for client_id in ("pusher", "puller"):
            thief = server.device(partition, "mallory", client_id=client_id)
            with refused("sync.invalid_client_id", 400):
                thief.commit(task("b"), commit_id="c")
            with refused("sync.invalid_client_id", 400):
                thief.sync()
        server.evict(partition)
    assert stored_ids(server, partition, "tasks") == []


@pytest.mark.parametrize("client_id", ['["remote-command","a","b"]', "x" * 1025])
def test_reserved_and_overlong_client_ids(server, partition, client_id):
    with refused("sync.invalid_client_id"):
        server.device(partition, client_id=client_id).sync()


def test_a_bad_commit_is_rejected_alone(server, partition):
    good = task("a")
    bad = {
        "sync.unknown_table": [PushOperation("nope", "a", "delete")],
        "sync.invalid_request": [
            PushOperation("tasks", "other id", "upsert", None, good.payload),
            PushOperation("tasks", "a", "upsert", None, good.payload + b"\0"),
            PushOperation("tasks", "a", "upsert", None, b""),
            task("a", meta="{not json"),
            task("a", meta="[" * 400_000 + "]" * 400_000),
            task("x" * 1025),
            task("a", "p" * 1025),
        ],
    }
    for code, operations in bad.items():
        for operation in operations:
            reply = server.device(partition).push([good], [task("sibling"), operation], [good])
            assert reply.outcomes == ["applied", code, "applied"]
            assert reply.results[1].results[0].op_index == 1
    reply = server.device(partition).send([commit(task("sibling"), commit_id="c" * 3_000_000), commit(good)])
    assert reply.outcomes == ["sync.invalid_request", "applied"]
    assert stored_ids(server, partition, "tasks") == ["a"]


def test_request_level_errors_apply_nothing(server, partition):
    device = server.device(partition)
    with refused("sync.too_many_operations", 400):
        device.push([task(str(n)) for n in range(500)], [task("one more")])
    with refused("sync.empty_commit", 400):
        device.send([commit(task("a")), PushCommit("empty", [])])
    with refused("sync.invalid_request", 400):
        device.send([commit(task("a")), PullHeader(accept=4)])
    with refused("sync.invalid_request", 400):
        device.send([commit(task("a")), *[UnknownFrame(0x17, b"")] * 200])
    assert stored_ids(server, partition, "tasks") == []
    assert device.send([commit(task("a")), UnknownFrame(0x17, b"skipped")]).outcomes == ["applied"]


def test_five_hundred_operations_are_atomic(server, partition):
    device = server.device(partition)
    rows = [task(str(n)) for n in range(499)]
    assert device.commit(*rows, task("last", title="x" * 201)) == "task.title_too_long"
    assert stored_ids(server, partition, "tasks") == []
    assert device.commit(*rows, task("last", title="😀" * 200)) == "applied"
    assert len(stored_ids(server, partition, "tasks")) == 500


def test_epochs_and_wire_versions(server, partition):
    device = server.device(partition)
    device.epoch = "from another life"
    reply = device.send([commit(task("a"))])
    assert (reply.header.reset_required, reply.frames) == (True, [])
    device.epoch = None
    assert device.post(device._encode([commit(task("a"))])).json()["code"] == "sync.invalid_request"
    device.wire = 1
    old = device.push([task("a")])
    assert (old.outcomes, old.body[4], old.header.log_epoch) == (["applied"], 1, None)


def test_a_newer_schema_gets_the_floor_reply(server, partition):
    device = server.device(partition)
    device.schema = Schema(version=2, tables=[tasks])
    reply = device.push([task("a")])
    assert (reply.header.required_schema_version, reply.header.latest_schema_version, reply.frames) == (1, 1, [])
    assert stored_ids(server, partition, "tasks") == []


def test_a_unique_collision_leaves_the_holder_intact(server, partition):
    device = server.device(partition)
    device.commit(label("A", "x"))
    reply = device.push([label("C", "y"), label("B", "x"), label("D", "z")], [label("E", "e")], [label("F", "e")])
    assert reply.outcomes == ["sync.constraint_violation", "applied", "sync.constraint_violation"]
    assert reply.results[0].results[0].op_index == 1
    assert device.commit(label("G", "x", "another project"), label("A", "x")) == "applied"
    assert stored_ids(server, partition, "labels") == ["A", "E", "G"]


def test_a_unique_collision_publishes_nothing(server, partition):
    writer, listener, puller = (server.device(partition) for _ in range(3))
    writer.commit(label("A", "x"))
    for device in (listener, puller):
        device.subscribe(labels, project_id="p")
        device.sync()
    with listener.connect() as connection:
        connection.sync()
        connection.drain()
        assert writer.commit(label("C", "y"), label("B", "x")) == "sync.constraint_violation"
        assert (connection.drain(), puller.sync_once().is_idle) == ([], True)
        assert writer.push([label("D", "y")]).results[0].commit_seq == 2
        (delta,) = connection.drain()
    assert [change.row_id for frame in delta.sections["labels"].commits for change in frame.changes] == ["D"]
    assert stored(server, partition, "_sync_commits", "seq") == [{"seq": 1}, {"seq": 2}]


def test_unique_values_can_move_between_rows(server, partition):
    device = server.device(partition)
    device.commit(label("a", "x"), label("b", "y"))
    assert device.commit(label("a", "y"), label("b", "x")) == "sync.constraint_violation"
    assert device.commit(label("a", "temporary"), label("b", "x"), label("a", "y")) == "applied"
    assert device.push([delete(labels, "b")], [label("0", "x")], [label("b", "z")]).outcomes == ["applied"] * 3
    rows = stored(server, partition, "labels", "id, name, _sync_version")
    assert sorted(tuple(row.values()) for row in rows) == [("0", "x", 1), ("a", "y", 3), ("b", "z", 1)]


def test_a_unique_key_is_checked_in_the_rows_stored_scope(server, partition):
    device = server.device(partition)
    device.commit(label("a", "x"), label("b", "y"))
    assert device.commit(label("b", "x", project="elsewhere")) == "sync.constraint_violation"


def test_changing_done_needs_an_event(server, partition):
    device = server.device(partition)
    assert device.commit(task("a"), task("born done", done=True)) == "applied"
    finish = task("a", done=True)
    for siblings in (
        [],
        [event("e", "a", False)],
        [event("e", "b", True)],
        [event("e", "a", True), delete(task_events, "e")],
    ):
        assert device.commit(finish, *siblings) == "task.event_required"
    assert device.commit(delete(tasks, "a"), finish) == "task.event_required"
    assert device.commit(finish, event("e", "a", True)) == "applied"
    assert device.commit(task("a", title="renamed", done=True)) == "applied"


def test_the_urgent_rule_sees_the_final_state(server, partition):
    device = server.device(partition)
    reply = device.push(*([task(str(n), priority=1)] for n in range(5)), [task("other", "q", priority=1)])
    assert reply.outcomes == ["applied"] * 3 + ["task.too_many_urgent"] * 2 + ["applied"]
    assert device.commit(task("new", priority=1), delete(tasks, "0")) == "applied"
    assert device.commit(task("newer", priority=1), task("1", priority=2)) == "applied"
    assert device.commit(task("newest", priority=1)) == "task.too_many_urgent"


def test_sixteen_racing_writers_leave_three_urgent_tasks(server, partition):
    devices = [server.device(partition, f"writer{n}") for n in range(16)]
    outcomes = together(*(lambda d=d: d.commit(task(d.client_id, priority=1)) for d in devices))
    assert sorted(outcomes) == ["applied"] * 3 + ["task.too_many_urgent"] * 13
    assert len(stored_ids(server, partition, "tasks")) == 3
    assert [row["seq"] for row in stored(server, partition, "_sync_commits", "seq")] == [1, 2, 3]
