"""What the alarm prunes, and what it keeps."""

import brief
from durable import Retention
from durable.partition.jobs import pruning
from durable.protocol.requests import ACCEPT_EXTERNAL, PullHeader
from durable.settings import DAY_MS
from support.rows import doc
from support.servers import eventually, refused, stored


def horizon(world):
    return world.sql("SELECT horizon FROM _sync_partitions")[0][0]


def follower(device):
    device.subscribe(brief.docs, project_id="p")
    device.sync()
    return device


def test_on_workerd_the_alarm_prunes_and_results_outlive_the_log(briefs, partition):
    writer, behind = briefs.device(partition), follower(briefs.device(partition))
    for n in range(6):
        writer.commit(doc(str(n)), commit_id=str(n))
    writer.subscribe(brief.docs, project_id="p")
    writer.send([PullHeader(accept=ACCEPT_EXTERNAL), *writer.subscriptions.values()])
    briefs.advance_clock(6, partition)
    briefs.advance_clock(1000, partition)
    eventually(lambda: [row["seq"] for row in stored(briefs, partition, "_sync_commits", "seq")] == [5, 6])
    eventually(lambda: briefs.r2_objects(partition) == {})
    assert [row["seq"] for row in stored(briefs, partition, "_sync_commit_scopes", "seq")] == [5, 6]
    start = behind.sync_once().sections["docs"].start
    assert (start.status, start.reason_code) == ("reset", "sync.cursor_expired")
    behind.sync()
    assert (len(behind.rows(brief.docs)), writer.commit(doc("0"), commit_id="0")) == (6, "cached")


def test_an_active_client_holds_the_log_until_the_greatest_age(in_process):
    world = in_process(brief.make(retention=Retention(min_commits=2)))
    writer = world.device()
    writer.push(*([doc(str(n))] for n in range(3)))
    stuck = follower(world.device())
    writer.push(*([doc(str(n))] for n in range(10)))
    world.pass_time(DAY_MS - 1)
    assert horizon(world) == 0
    horizons = []
    for _ in range(3):
        stuck.pull = PullHeader(limit_commits=1)
        stuck.sync_once()
        world.pass_time(10 * DAY_MS)
        horizons.append(horizon(world))
    assert horizons == [4, 5, 11]


def test_an_idle_partition_stops_waking_and_keeps_its_bindings(in_process):
    world = in_process(brief.make(retention=Retention(min_commits=2)))
    idle = follower(world.device())
    world.device().push(*([doc(str(n))] for n in range(5)))
    assert world.pass_time(365 * DAY_MS) < 25
    assert (horizon(world), world.host.alarm_at) == (3, None)
    assert world.sql("SELECT actor, cursor, registration FROM _sync_clients") == [("alice", None, None)] * 2
    thief = world.device("mallory")
    thief.client_id = idle.client_id
    with refused("sync.invalid_client_id"):
        thief.commit(doc("x"))


def test_pruning_goes_in_bounded_steps(in_process, monkeypatch):
    monkeypatch.setattr(pruning, "CLIENTS_PER_STEP", 2)
    monkeypatch.setattr(pruning, "COMMITS_PER_STEP", 10)
    world = in_process(brief.make(retention=Retention(min_commits=0)))
    world.device().push(*([doc(str(n))] for n in range(35)))
    for _ in range(5):
        follower(world.device())
    horizons = set()
    while world.host.alarm_at is not None:
        world.ring()
        horizons.add(horizon(world))
        world.restart()
    assert sorted(horizons) == [0, 10, 20, 30, 35]


def test_traffic_sets_an_alarm_again_that_the_platform_gave_up_on(in_process):
    world = in_process(brief.make(retention=Retention(min_commits=0)))
    device = world.device()
    device.commit(doc("1"))
    world.host.alarm_at = None
    world.host.advance(2 * DAY_MS)
    world.restart()
    device.commit(doc("2"))
    world.pass_time(1)
    assert horizon(world) == 1
