"""Queries, watches and search."""

from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import office
from durable import App, SchemaError
from durable.app import hooks_of
from durable.migrate import reindexing
from durable.migrate.targets import Local
from durable.protocol import operations
from durable.schema import search
from durable.storage import query_planner
from durable.testing import delete, upsert
from office import File, Folder, Id, Nothing, files, folders
from support import ROOT
from support.projects import durable, make_project
from support.rows import fill, notes, put, task
from support.servers import call_edge, d1_cost, refused, retryable


def ids(rows):
    return [row["id"] for row in rows]


def test_a_query_sees_only_its_partition_and_scopes(offices, partition):
    offices.device(f"{partition}-other").commit(put(Folder("abroad")), put(File("foreign")))
    offices.device(partition).commit(put(Folder("f")), put(File("a", folder="f")), put(File("hidden", "q")))
    device = offices.device(partition, scopes={"project_id": ["p", "r"]})
    assert ids(device.query("tangle")) == ["a", "count:1", "f"]
    assert ids(offices.device(partition, scopes={}).query("tangle")) == ["count:0"]
    assert ids(offices.device(partition).query("owned", owner="o")) == ["hidden", "a"]
    assert ids(device.query("owned", owner="o' OR 1 --")) == []
    for name, params in (("owned", {"project_id": ["p", "q"]}), ("owned", {"project_id": ["*"]}), ("everyones", {})):
        with refused("operation.forbidden"):
            device.query(name, owner="o", **params)
    assert ids(offices.device(partition, "admin", {}).query("everyones", owner="o")) == ["a", "hidden"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM main.files",
        "SELECT id FROM files WHERE id IN (SELECT id FROM 'main' . /**/ \"files\")",
        "SELECT client_id AS id FROM _sync_clients",
        "SELECT name AS id FROM sqlite_master",
        "SELECT count(*) AS id FROM sqlite_schema",
        "SELECT name AS id FROM pragma_table_info('files')",
        'SELECT id FROM "_sync_search:files"',
        "SELECT id FROM files WHERE _sync_partition != ''",
        "SELECT id FROM files WHERE id = ?1",
        "SELECT id FROM files WHERE id = :nope",
        "SELECT name FROM files",
        "DELETE FROM files RETURNING id",
        "SELECT id FROM files; DROP TABLE files",
    ],
)
def test_sql_that_could_reach_further_is_refused_at_declaration(sql):
    with pytest.raises(SchemaError, match="operation 'q'"):
        App(office.schema).query("q", sql, params=Nothing, row=Id)


def test_values_and_failures(offices, partition):
    device, given = offices.device(partition), {"number": 7, "flag": True, "data": b"\0\xff", "ids": ["a", "b"]}
    assert device.query("echo", **given) == [{"half": 3, "flag": True, "data": b"\0\xff", "count": 2, "text": None}]
    for text in ("not json", "5"):
        with refused("operation.query_failed"):
            device.query("echo", **given, text=text)
    with refused("operation.invalid_request"):
        device.query("echo", **given | {"number": 2**60})
    offices.inject("before", match="_sync_result AS")
    with retryable():
        device.query("echo", **given)


def test_a_result_is_whole_or_refused_and_costs_only_its_rows(offices, partition):
    device = offices.device(partition)
    fill(device, [put(File(str(n), owner="many" if n > 2 else "few")) for n in range(400)])
    device.commit(put(File("long", owner="long", name="é" * 5000)))
    with d1_cost(offices) as cost:
        assert ids(device.query("owned", owner="few")) == ["2", "1", "0"]
    assert (cost["calls"], cost["rows_written"], cost["rows_read"] < 50) == (1, 0, True)
    for owner in ("many", "long"):
        with refused("operation.result_too_large"):
            device.query("owned", owner=owner)


def test_a_strict_query_that_scans_fails_the_check(tmp_path):
    scanning = 'app.query("by_size", "SELECT id FROM files WHERE size = 1", params=Nothing, row=Id)\n'
    folder = make_project(tmp_path, (ROOT / "tests/apps/office.py").read_text() + scanning)
    output = durable(folder, "migrate", "check").output
    assert ("'by_size' would read a whole partition" in output, output.count("would read")) == (True, 1)
    assert "SEARCH files USING INDEX files_by_owner" in durable(folder, "explain", "owned").output
    assert durable(folder, "explain", "nope").exit_code == 2
    assert query_planner.scans(hooks_of(office.app).operations["tangle"].query.plan[1]) != []


class Watching:
    def __init__(self, device, socket):
        self.device, self.socket = device, socket

    def watch(self, watch_id, name="owned", **params):
        about = {"watchId": watch_id, "clientId": self.device.client_id, "operationId": name}
        self.socket.send(operations.encode("watch", **about, params=params))

    def next(self):
        message = operations.decode(self.socket.recv(30))
        return message["watchId"], message.get("code") or ids(message["rows"])

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.next()
        return closed.value.rcvd.code


@contextmanager
def watching(server, device):
    url = server.url.replace("http", "ws") + "/operations/realtime"
    with connect(url, additional_headers=device.headers, proxy=None) as socket:
        yield Watching(device, socket)


def test_a_watch_reruns_for_its_tables_and_survives_hibernation(offices, partition):
    writer = offices.device(partition)
    with watching(offices, writer) as socket, writer.connect() as beside:
        socket.watch("w", owner="o")
        assert socket.next() == ("w", [])
        with d1_cost(offices) as cost:
            writer.commit(put(Folder("quiet")))
        assert cost["calls"] == 2
        for expected in (["a"], ["b", "a"]):
            writer.commit(put(File(expected[0])))
            assert socket.next() == ("w", expected)
            offices.evict(partition)
        socket.watch("w", owner="x")
        assert socket.next() == ("w", "operation.invalid_request")
        socket.watch("other", "nope")
        assert socket.next() == ("other", "operation.unknown")
        socket.socket.send(operations.encode("unwatch", watchId="w"))
        socket.watch("other", "find", text="x")
        assert socket.next() == ("other", [])
        writer.commit(put(File("c", name="x")))
        assert (socket.next(), beside.drain()) == (("other", ["c"]), [])
        socket.socket.send(b"junk")
        assert socket.close_code() == 1007


def test_commits_during_a_run_cause_one_rerun_and_a_fault_is_retried(offices, partition):
    writer = offices.device(partition)
    with watching(offices, writer) as socket:
        offices.inject("hold-reply", match="_sync_result AS")
        socket.watch("w", owner="o")
        offices.wait_until_held()
        for row_id in "abc":
            writer.commit(put(File(row_id)))
        offices.release()
        assert [socket.next(), socket.next()] == [("w", []), ("w", ["c", "b", "a"])]
        offices.inject("before", match="_sync_result AS")
        writer.commit(delete(files, "c"))
        assert [socket.next(), socket.next()] == [("w", "sync.idempotency_cache_miss"), ("w", ["b", "a"])]


def test_a_watch_ends_with_its_access(offices, partition):
    writer, short = offices.device(partition), offices.device(partition)
    writer.commit(put(Folder("quiet key")))
    with watching(offices, offices.device(partition, "member")) as socket:
        socket.watch("w", owner="o", project_id=["p"])
        assert socket.next() == ("w", [])
        writer.commit(delete(folders, "quiet key"), put(File("secret")))
        assert socket.next() == ("w", "operation.forbidden")
    short.headers["authorization"] = "Bearer " + offices.token("alice", partition, {"project_id": ["p"]}, seconds=600)
    with watching(offices, short) as socket:
        socket.watch("w", owner="o")
        assert socket.next() == ("w", ["secret"])
        call_edge(offices, "access_changed", partition, "alice")
        assert socket.next() == ("w", ["secret"])
        offices.advance_clock(600)
        writer.commit(put(File("late")))
        assert socket.close_code() == 1008


def test_the_examples_queries(server, partition):
    device = server.device(partition, scopes={"project_id": ["p", "q"]})
    titles = {"1": ("p", "Crème Brûlée, and MILK"), "2": ("p", "milk"), "3": ("q", "milk"), "4": ("p", "c0 NOT near")}
    device.commit(task("a"), task("b", done=True), *(upsert(notes, notes.row(n, *row)) for n, row in titles.items()))
    assert ids(device.query("open_tasks", project_id="p")) == ["a"]
    for text, found in {
        "Milk": ["2", "1"],
        '"milk,creme* -(': ["1"],
        "c0: NOT NEAR(": ["4"],
        "milk OR near": [],
        partition.encode().hex(): [],
        "": [],
        '?"\0': [],
    }.items():
        assert ids(device.query("search_notes", project_id="p", text=text)) == found, text
    for name in ("open_tasks", "search_notes"):
        with refused("operation.forbidden"):
            device.query(name, project_id="r", text="milk")
    with refused("operation.invalid_request"):
        device.query("search_notes", project_id="p", text="a " * 33)


def test_search_is_current_and_scoped_before_its_limit(offices, partition, monkeypatch):
    writer, device = offices.device(partition), offices.device(partition, scopes={"project_id": ["p"]})
    offices.device(f"{partition}-other").commit(put(File("a", name="abroad")))
    writer.commit(*(put(File(f"q{n}", "q", name="word")) for n in range(5)))
    writer.push([put(File("a", name="old"))], [put(File("a", name="a word among many")), put(File("b", name="word"))])
    assert writer.commit(put(File("c", name="word")), put(File("d", size=-1))) == "file.size"

    def found():
        return [ids(device.query("find", text=text)) for text in ("word", "old", "abroad")]

    assert found() == [["b", "a"], [], []]
    writer.commit(delete(files, "b"))
    assert found() == [["a"], [], []]
    count = f'SELECT (SELECT count(*) FROM "{search.name(files)}") - count(*) AS extra FROM files'
    assert offices.sql(count) == [{"extra": 0}]

    offices.sql(search.drop(files))
    with retryable():
        writer.commit(put(File("e")))
    monkeypatch.setattr(reindexing, "ROWS_PER_STEP", 200)
    reindexing.rebuild(Local(offices._workerd), "DB", files)
    assert (found(), offices.sql(count)) == ([["a"], [], []], [{"extra": 0}])
