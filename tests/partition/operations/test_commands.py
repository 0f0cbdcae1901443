"""Commands, and commits from the app's own code."""

import json

import pytest

from durable import Copy, Delete, Put
from durable.protocol import operations
from office import File, Folder, files, folders
from support.rows import put, task, task_events, tasks
from support.servers import (
    WRITE,
    d1_cost,
    past_the_deadline,
    refused,
    retryable,
    server_commit,
    stored,
    stored_ids,
    together,
)


def told(device, source):
    (record,) = device.command("run", source=f"tell({source})")["results"]
    return json.loads(record["message"])


def test_the_examples_command_runs_once(server, partition):
    device = server.device(partition, scopes={"project_id": ["p"]})
    server.device(partition).commit(task("mine"), task("theirs", "q"))
    replies = together(*[lambda: device.command("complete_task", "once", id="mine")] * 8)
    assert sorted((reply["status"], reply["commitSeq"]) for reply in replies) == [("applied", 2), *[("cached", 2)] * 7]
    assert replies[0]["results"] == [{"opIndex": n, "status": "applied"} for n in range(2)]
    assert "commitSeq" not in device.command("complete_task", id="mine")
    for table in (tasks, task_events):
        device.subscribe(table, project_id="p")
    device.sync()
    assert (device.versions(tasks), len(device.rows(task_events))) == ({"mine": 2}, 1)
    assert device.query("open_tasks", project_id="p") == []
    for row_id in ("theirs", "absent"):
        with refused("operation.forbidden"):
            device.command("complete_task", id=row_id)


def test_concurrent_commands_see_each_other(offices, partition):
    offices.device(partition).commit(put(File("n", size=0)))
    source = "[put(File('n', size=(await command.get(files, 'n')).size + 1))]"
    together(*[lambda: offices.device(partition).command("run", source=source)] * 20)
    assert stored(offices, partition, "files", "size") == [{"size": 20}]


def test_a_command_reads_and_writes_only_the_callers_scopes(offices, partition):
    offices.device(partition).commit(*(put(File(f"{p}{n}", p, size=1)) for p in "pq" for n in range(12)))
    device = offices.device(partition, scopes={"project_id": ["q"]})
    reads = [
        "await command.get(files, 'p0')",
        "await command.version(files, 'p0')",
        "await command.scan(files, {'project_id': 'p'})",
        "[row.id for row in await command.scan_by_index(files, 'files_by_owner', 'o', limit=2)]",
        "await command.count_by_index(files, 'files_by_owner', 'o')",
        "await command.sum(files, 'size', {'project_id': ['p', 'q']})",
    ]
    assert told(device, ", ".join(reads)) == [None, None, [], ["q0", "q1"], 12, 12]
    for write in ("put(File('new'))", "put(File('q0', 'p', size=1))", "Delete(files, 'p0')", "put(File('p0', 'q'))"):
        assert device.command("run", source=f"[{write}]")["results"][0]["code"] == "sync.forbidden"


def test_rejections_are_stored_and_failures_are_not(offices, partition):
    device = offices.device(partition)
    rejected = device.command("run", "a", source="[put(Folder('f')), put(File('x', size=-1))]")
    assert (rejected["status"], rejected["results"][0]["details"]) == ("rejected", {"fieldPaths": ["name", "size"]})
    assert device.command("run", "a", source="[put(File('x'))]") == rejected
    for source, code in {
        "{}['secret cause']": "operation.execution_failed",
        "['no mutation']": "operation.execution_failed",
        "[]": "operation.invalid_request",
    }.items():
        with refused(code) as caught:
            device.command("run", "b", source=source)
        assert "secret" not in caught.value.message
    with refused("operation.execution_failed"):
        past_the_deadline(offices, lambda: device.command("run", "b", source="await linger()"))
    assert "KeyError: 'secret cause'" in offices.log()
    offices.inject("after", match=WRITE)
    with retryable():
        device.command("run", "b", source="[put(File('x'))]")
    assert device.command("run", "b", source="[put(File('x'))]")["status"] == "cached"
    (conflict,) = device.command("run", source="[put(File('x'), if_version=5)]")["results"]
    assert (conflict["serverVersion"], files.to_row(files.codec.decode(conflict["serverRow"]))) == (1, File("x"))


def test_bad_calls_get_their_codes(offices, partition):
    device = offices.device(partition)
    device.commit(put(File("x")))
    thief = offices.device(partition, "mallory", client_id=device.client_id)
    reserved = offices.device(partition, client_id='["remote-command","server"]')
    for code, call in [
        ("operation.unknown", lambda: device.command("owned")),
        ("operation.unknown", lambda: device.query("run")),
        ("operation.invalid_request", lambda: device.command("run", source=1)),
        ("operation.invalid_request", lambda: device.command("run", "x" * 2000, source="")),
        ("operation.invalid_request", lambda: device.query("owned", owner="x" * 1_000_000)),
        ("operation.forbidden", lambda: offices.device(partition, "guest").command("run", source="")),
        ("sync.invalid_client_id", lambda: thief.command("run", source="[put(File('y'))]")),
        ("sync.invalid_client_id", lambda: thief.query("owned", owner="o")),
        ("sync.invalid_client_id", lambda: reserved.query("owned", owner="o")),
    ]:
        with refused(code):
            call()
    assert offices.http.post("/operations", json={}, headers=device.headers).status_code == 415
    assert offices.http.post("/operations").status_code == 401


@pytest.mark.parametrize(
    "text",
    [
        '{"t":"integer","v":"-0"}',
        '{"t":"integer","v":"9223372036854775808"}',
        '{"t":"bytes","v":"AAF="}',
        '{"t":"bytes","v":"é"}',
        '{"t":"number","v":true}',
        '{"t":"number","v":1e999}',
        '{"t":"object","v":[["a",{"t":"null"}],["a",{"t":"null"}]]}',
        '{"t":"object","v":[[1]]}',
        pytest.param('{"t":"array","v":[' * 5000, id="deep"),
        "",
    ],
)
def test_malformed_tagged_values(text):
    with refused("operation.invalid_request"):
        operations.decode(text.encode())


def test_half_an_emoji_in_a_parameter_becomes_the_replacement_character():
    text = operations.encode("query", params="a?").replace(b"a?", b"a\\ud800")
    assert operations.decode(text)["params"] == "a\ufffd"


def test_server_writes(offices, partition):
    def write(source, key=None):
        return server_commit(offices, partition, source, key)

    assert write("[put(File('a', name='one', size=1))]", "key") == [1, False]
    assert write("[put(File('b'))]", "key") == [1, True]
    assert write("[put(File('a', size=2), if_version=2)]") == "sync.version_conflict"
    assert write("[Delete(files, 'a', if_version=2)]") == "sync.version_conflict"
    assert write("[put(File('z'), if_version=1)]") == "sync.row_missing"
    assert write("[put(File('a', size=-1))]") == "file.size"
    patch = "put(File('{}', name='two', size=2), columns=['size'])"
    assert write(f"[{patch.format('a')}, {patch.format('b')}]") == [2, False]
    unchanged = f"[{patch.format('a')}, put(File('b'), if_absent=True), Delete(files, 'c')]"
    assert write(unchanged, "nothing") == [None, False]
    assert write("[put(File('c'), if_absent=True)]") == [3, False]
    assert write(unchanged, "nothing") == [None, True]
    assert [tuple(row.values()) for row in stored(offices, partition, "files", "id, name, size, _sync_version")] == [
        ("a", "one", 2, 2),
        ("b", "two", 2, 1),
        ("c", "", None, 1),
    ]
    offices.inject("before", match=WRITE)
    assert [write("[Delete(files, 'c')]", "again") for _ in range(2)] == ["unavailable", [4, False]]


def test_a_bounded_copy(offices, partition):
    offices.device(partition).commit(put(File("a", data=b"\0")), put(File("b", owner="x")), put(File("c", "q")))
    copy = "[Copy(files, {'project_id': 'p'}, id_prefix='r/', values={'project_id': 'r'}, limit=%d)]"
    assert server_commit(offices, partition, copy % 1) == "sync.invalid_request"
    assert [server_commit(offices, partition, copy % 2) for _ in range(2)] == [[2, False], [None, False]]
    server_commit(offices, partition, "[Copy(files, index='files_by_owner', key=['x'], id_prefix='2')]")
    assert stored_ids(offices, partition, "files") == ["2b", "2r/b", "a", "b", "c", "r/a", "r/b"]
    assert offices.device(partition).query("owned", owner="o", project_id=["r"])[0]["data"] == b"\0"


def test_a_moved_row_leaves_one_scope_and_enters_the_other(offices, partition):
    offices.device(partition).commit(put(File("a", name="word")))
    watching = [offices.device(partition, scopes={"project_id": held}) for held in (["p"], ["q"], ["p", "q"])]
    for device in watching:
        device.subscribe(files, project_id=["p", "q"])
        device.sync()
    with watching[0].connect() as live:
        live.sync()
        server_commit(offices, partition, "[put(File('a', 'q'), columns=['project_id'])]")
        assert [change.op for change in live.receive().sections["files"].commits[0].changes] == ["delete"]
    offices.evict(partition)
    for device in watching:
        device.sync()
    assert [device.versions(files) for device in watching] == [{}, {"a": 2}, {"a": 2}]
    assert [len(device.query("find", text="word")) for device in watching] == [0, 1, 1]


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_a_row_that_moves_between_two_subscriptions_stays(offices, partition, order):
    def move(project):
        server_commit(offices, partition, f"[put(File('a', '{project}'))]")

    def subscribed(*projects):
        device = offices.device(partition)
        for project in projects:
            device.subscribe(files, project, project_id=project)
        device.sync()
        return device

    move("p")
    online, once, twice, behind, growing = (*(subscribed(*order) for _ in range(4)), subscribed("p"))
    with online.connect() as live:
        live.sync()
        move("q")
        live.receive()
    growing.subscribe(files, "q", project_id="q")
    growing.subscriptions = {name: growing.subscriptions[name] for name in order}
    held = behind.subscriptions.pop("p")
    behind.sync()
    behind.subscriptions["p"] = held
    for device in (once, behind, growing):
        device.sync()
    assert [device.versions(files) for device in (online, once, behind, growing)] == [{"a": 2}] * 4
    move("p")
    twice.sync()
    assert twice.versions(files) == {"a": 3}


def test_server_writes_read_their_unique_keys_together(labs, partition):
    server_commit(labs, partition, "[]")
    source = "[__import__('durable').Put(items, Item(str(n), slug=str(n))) for n in range(200)]"
    with d1_cost(labs) as cost:
        assert server_commit(labs, partition, source) == [1, False]
    assert cost["calls"] == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: Put(files, Folder("a")),
        lambda: Put(files, File("a", size="1")),
        lambda: Put(files, File("a", name=None)),
        lambda: Put(files, File("a"), columns=["nope"]),
        lambda: Put(files, File("a"), if_absent=True, if_version=1),
        lambda: Delete(folders, "a", if_version=-1),
        lambda: Copy(files, id_prefix="x"),
        lambda: Copy(files, {"project_id": "p"}, id_prefix=""),
        lambda: Copy(files, {"project_id": "p"}, id_prefix="x", limit=501),
    ],
)
def test_a_wrong_mutation_fails_where_it_is_made(make):
    with pytest.raises(ValueError, match=r"\w"):
        make()
