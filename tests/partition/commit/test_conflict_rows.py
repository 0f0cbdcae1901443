"""The server's row in a conflict: stored once, pruned with the log, and replayed only to those who may read it."""

import pytest

import lab
from durable import App, Retention
from durable.partition.jobs import pruning
from durable.protocol.responses import Conflict, Failed
from durable.settings import DAY_MS
from durable.testing import delete, upsert
from support.admin import admin, operate
from support.rows import commit, example_app, task, tasks
from support.servers import server_commit

LARGE = 940_000
COPIES = "SELECT count(*) AS n FROM _sync_results WHERE length(server_row) > 1000 AND NOT coalesce(seq, 0)"


def record(device, operation, commit_id):
    (result,) = device.send([commit(operation, commit_id=commit_id)]).results
    assert (result.status, result.results[0].code) == ("rejected", "sync.version_conflict")
    return result.results[0]


def test_many_conflicts_keep_one_copy_until_the_log_is_pruned_past_it(operated, partition):
    def sql(text):
        database = admin(operated, "status", partition=partition).json()["database"]
        return operated.sql(f"{text} AND _sync_partition = ?", partition, database=database)

    device, row = operated.device(partition), lab.Sample("a", "p", data=b"x" * LARGE)
    stale = upsert(lab.samples, lab.Sample("a", "p"), 7)
    device.commit(upsert(lab.samples, row))
    first = [record(device, stale, f"c{n}") for n in range(20)]
    assert sql(COPIES) == [{"n": 1}]

    device.commit(delete(lab.samples, "a"))
    operated.evict(partition)
    assert record(device, stale, "c3") == first[3]
    assert lab.samples.to_row(lab.samples.codec.decode(first[3].server_row)) == row

    device.commit(upsert(lab.samples, lab.Sample("b", "p")))
    for table in ("_sync_commits", "_sync_results"):
        sql(f"UPDATE {table} SET created_at = created_at - {DAY_MS} WHERE true")
    operate("prune", partition)
    assert sql(COPIES) == [{"n": 0}]
    assert isinstance(record(device, stale, "c3"), Failed)
    assert len(operate("rejections", partition, "--json")) == 20


def test_conflicts_of_one_request_share_a_copy_and_replay_whole(in_process):
    world = in_process(example_app)
    device = world.device()
    device.commit(task("a", meta=f'"{"x" * LARGE}"'))
    commits = [commit(task("a", base=7), commit_id=str(n)) for n in range(3)]
    first = device.send(commits).results
    assert world.sql(COPIES) == [(1,)]
    assert device.send([*commits, *(commit(task(f"b{n}")) for n in range(20))]).results[:3] == first


def test_a_copy_stays_while_the_log_reaches_back_to_its_latest_conflict(in_process):
    world = in_process(App(example_app.schema, retention=Retention(min_commits=1, active_ms=0)))
    device, stale = world.device(), task("a", base=7)
    device.commit(task("a", title="x" * 2000))
    record(device, stale, "early")
    world.host.advance(1)
    device.commit(task("b"))
    world.host.advance(1)
    record(device, stale, "late")

    world.pass_time(10 * DAY_MS)
    assert world.sql("SELECT seq FROM _sync_commits") == [(2,)]
    assert isinstance(record(device, stale, "late"), Conflict)

    device.commit(task("c"))
    world.pass_time(10 * DAY_MS)
    assert (world.sql(COPIES), world.host.alarm_at) == ([(0,)], None)


def test_a_copy_stays_with_a_commit_of_its_own_millisecond(in_process):
    world = in_process(App(example_app.schema, retention=Retention(min_commits=1, active_ms=0)))
    device, stale = world.device(), task("a", base=7)
    device.commit(task("a"))
    device.send([commit(task("b")), commit(stale, commit_id="beside")])
    world.pass_time(10 * DAY_MS)
    assert world.sql("SELECT seq FROM _sync_commits") == [(2,)]
    assert isinstance(record(device, stale, "beside"), Conflict)


def test_pruning_takes_any_number_of_copies_and_those_of_the_first_release(in_process, monkeypatch):
    monkeypatch.setattr(pruning, "REJECTIONS_PER_STEP", 4)
    world = in_process(App(example_app.schema, retention=Retention(min_commits=0, active_ms=0)))
    device = world.device()
    device.commit(*(task(str(n), title="x" * 2000) for n in range(10)))
    world.host.advance(DAY_MS // 2)
    first = [record(device, task(str(n), base=7), str(n)) for n in range(10)]
    world.sql("DELETE FROM _sync_results WHERE client_id = '' AND row_id = '0'")
    world.database.connection.execute(
        "UPDATE _sync_results SET schema_version = 1, server_row = ? WHERE commit_id = '0'",
        [bytes(first[0].server_row)],
    )
    assert (record(device, task("0", base=7), "0"), world.sql(COPIES)) == (first[0], [(10,)])

    world.pass_time(DAY_MS * 3 // 4)  # The log is empty, and the conflicts are younger than `min_age_ms`.
    assert (world.sql("SELECT seq FROM _sync_commits"), world.sql(COPIES)) == ([], [(10,)])
    world.pass_time(10 * DAY_MS)
    assert world.sql(COPIES) == [(0,)]
    assert {type(record(device, task(str(n), base=7), str(n))) for n in range(10)} == {Failed}


def test_a_replay_holds_the_row_only_within_the_actors_scopes(server, partition):
    def replay(*projects):
        device = server.device(partition, scopes={"project_id": projects}, client_id="same")
        return record(device, task("a", base=7), "once")

    server.device(partition, "bob").commit(task("a", title="secret"))
    first = replay("p")
    assert tasks.codec.decode(first.server_row)[2] == "secret"
    assert replay("q") == replay() == Failed(0, first.code, first.message)
    assert replay("p") == first


@pytest.mark.parametrize(("projects", "shown"), [(["p"], False), (["q"], False), (["p", "q"], True)])
def test_a_replay_needs_the_rows_scopes_then_and_now(labs, partition, projects, shown):
    def replay(held):
        device = labs.device(partition, scopes={"project_id": held}, client_id="same")
        return record(device, upsert(lab.samples, lab.Sample("a", "p"), 7), "once")

    labs.device(partition, "bob").commit(upsert(lab.samples, lab.Sample("a", "p")))
    assert isinstance(replay(["p"]), Conflict)
    server_commit(labs, partition, '[__import__("durable").Put(samples, Sample("a", "q"))]')
    assert isinstance(replay(projects), Conflict) == shown
