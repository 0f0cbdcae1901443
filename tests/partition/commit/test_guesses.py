"""Commits that go without their read: when they do, and that no answer shows it."""

from contextlib import nullcontext

import pytest

import workshop
from durable import App, Quota, Reaction, Reject, Unavailable
from durable.partition.commit import known_clients
from durable.partition.commit.guesser import DOUBT, MOST_ROWS
from durable.partition.rows.recent_rows import LONGEST_ROW_BYTES, RECENT_ROWS_BYTES
from durable.protocol.requests import PullHeader
from durable.storage.database import Refused, Statement
from durable.testing import delete, upsert
from merging.shop import Shop
from support.rows import comments, commit, example_app, fill, label, note, task, tasks
from support.servers import d1_cost, retryable, stored

LONG_HISTORY = 10_000


def calls_for(server, device, *operations, outcome="applied", commit_id=None):
    """On workerd or in process."""
    count = (lambda: server.database.calls) if hasattr(server, "database") else lambda: server.d1_totals()["calls"]
    before = count()
    assert device.commit(*operations, commit_id=commit_id) == outcome
    return count() - before


def warm(device):
    assert device.commit(task("warm")) == "applied"
    return device


@pytest.fixture
def watched(in_process):
    """A server whose validator notes each stored title that it is shown, and refuses a locked task."""
    app, seen = App(example_app.schema), []

    @app.validate_row(tasks)
    def check(op):
        seen.append(op.stored and op.stored.title)
        if op.stored and op.stored.title == "locked":
            raise Reject("task.locked")

    return in_process(app), seen


def test_a_warm_commit_takes_one_call_and_the_first_after_hibernation_two(server, partition):
    device = warm(server.device(partition))
    blob = device.upload(b"picture")
    assert calls_for(server, device, task("a")) == 1
    assert calls_for(server, device, task("a", title="other")) == 1
    assert calls_for(server, device, task("a", base=2)) == 1
    assert calls_for(server, device, task("a", base=2), outcome="sync.version_conflict") == 1
    assert calls_for(server, device, label("l", "unique")) == 1
    assert calls_for(server, device, label("l", "renamed")) == 1
    assert calls_for(server, device, note("n", attachment=blob)) == 1
    assert calls_for(server, device, upsert(comments, comments.row("c", "p", "n", "refers to the note"))) == 1
    assert calls_for(server, device, delete(tasks, "a")) == 1
    server.evict(partition)
    assert [calls_for(server, device, task(name)) for name in "bc"] == [2, 1]


@pytest.mark.parametrize("over_socket", [False, True])
def test_a_pull_beside_it_adds_no_call_after_hibernation(server, partition, over_socket):
    device = server.device(partition)
    device.subscribe(tasks, project_id="é")
    device.sync()
    with device.connect() if over_socket else nullcontext(device) as line:
        line.sync()
        server.evict(partition)
        if over_socket:
            line.ack(0)
        for name, calls in ("a", 2), ("b", 1):
            with d1_cost(server) as cost:
                reply = line.send([commit(task(name, "é")), device.pull, *device.subscriptions.values()])
            assert (reply.outcomes, len(reply.sections["tasks"].commits), cost["calls"]) == (["applied"], 1, calls)
            device.apply(reply)


def test_subscriptions_that_changed_during_hibernation_are_stored(watched):
    world, _ = watched
    device = world.device()
    device.subscribe(tasks, project_id="p")
    device.sync()
    world.restart()
    device.subscribe(tasks, project_id="q")
    assert device.send([commit(task("a")), device.pull, *device.subscriptions.values()]).outcomes == ["applied"]
    assert world.sql("SELECT registration->>'$.subscriptions[0][2].project_id[0]' FROM _sync_clients") == [("q",)]


def test_a_record_that_changes_while_its_group_reads_is_not_remembered(watched):
    world, _ = watched
    device = world.device()
    device.subscribe(tasks, project_id="p")
    device.sync()
    pushing = device.encode([commit(task("a")), device.pull, *device.subscriptions.values()])
    device.subscribe(tasks, project_id="q")
    other = [device.encode([device.pull, *device.subscriptions.values()])]
    world.restart()
    batch = world.database.batch

    async def overtaken(statements):
        results = await batch(statements)
        if other and any("_sync_results" in each.sql for each in statements):
            await world.sync(other.pop())
            world.partition.parts.drop_caches()
        return results

    world.run(world.partition.parts.ledger.known())
    world.database.batch = overtaken
    world.run(world.sync(pushing))
    assert not other
    assert world.sql("SELECT registration->>'$.subscriptions[0][2].project_id[0]' FROM _sync_clients") == [("p",)]


@pytest.mark.parametrize("damage", ["'{'", "json_set(registration, '$.views', 1)"])
def test_a_damaged_client_record_keeps_no_commit_from_being_stored(watched, damage):
    world, _ = watched
    device = world.device()
    device.subscribe(tasks, project_id="p")
    device.sync()
    world.sql(f"UPDATE _sync_clients SET registration = {damage}")
    world.restart()
    with retryable():
        device.send([commit(task("a")), device.pull, *device.subscriptions.values()])
    assert world.sql("SELECT id FROM tasks") == [("a",)]


def test_so_does_one_over_a_socket_that_has_slept(server, partition):
    device, calls = warm(server.device(partition)), []
    with device.connect() as connection:
        server.evict(partition)
        for name in "ab":
            with d1_cost(server) as cost:
                assert connection.send([commit(task(name))]).outcomes == ["applied"]
            calls.append(cost["calls"])
    assert calls == [2, 1]


def test_a_long_history_is_read_once_and_still_holds_every_replay(server, partition):
    device = server.device(partition)
    for start in range(0, LONG_HISTORY, 500):
        device.send([commit(task(str(n % 50)), commit_id=f"old-{n}") for n in range(start, start + 500)])
    assert device.commit(task("0", base=9), commit_id="refused") == "sync.version_conflict"
    read = []
    for waking in range(3):
        server.evict(partition)
        with d1_cost(server) as cost:
            assert calls_for(server, device, task(f"first{waking}"), commit_id=f"first{waking}") == 2
        read.append(cost["rows_read"])
        assert calls_for(server, device, task(f"second{waking}")) == 1
        for replay in ("old-0", f"old-{LONG_HISTORY - 1}", "first0"):
            assert calls_for(server, device, task("never"), outcome="cached", commit_id=replay) == 1
        assert calls_for(server, device, task("0", base=9), outcome="sync.version_conflict", commit_id="refused") == 1
    assert read[0] <= 2 * LONG_HISTORY + 30 and max(read[1:]) <= 40


@pytest.mark.parametrize("history", [3, known_clients.FEW_IDS + 50])
@pytest.mark.parametrize("pruned", [False, True])
def test_no_hook_runs_for_a_duplicate_whatever_came_between(watched, history, pruned):
    world, seen = watched
    device = world.device()
    device.send([commit(task(f"old{n}"), commit_id=f"old{n}") for n in range(history)])
    odd = ["é", "a\nb", "a\0b", "x" * 65]
    replays = dict.fromkeys(["old0", *odd], "cached")
    for name in odd:
        device.commit(task("odd"), commit_id=name)
    for waking in range(3):
        world.restart()
        replays[f"applied{waking}"], replays[f"refused{waking}"] = "cached", "sync.row_missing"
        device.commit(task(f"new{waking}"), commit_id=f"applied{waking}")
        device.commit(task("absent", base=1), commit_id=f"refused{waking}")
        if pruned:
            world.sql("DELETE FROM _sync_commits; UPDATE _sync_partitions SET horizon = seq")
            world.restart()
            device.commit(task(f"after{waking}"))
        seen.clear()
        assert {name: device.commit(task("never"), commit_id=name) for name in replays} == replays
        assert seen == []
        assert calls_for(world, device, task(f"last{waking}")) == 1


def test_what_another_instance_has_stored_is_known_from_the_next_call_on(watched):
    world, seen = watched
    device = warm(world.device())
    world.sql("UPDATE _sync_partitions SET counter = counter + 1")
    columns = "_sync_partition, client_id, commit_id, created_at, seq, operations"
    world.sql(f"INSERT INTO _sync_results ({columns}) VALUES ('tenant', '{device.client_id}', 'theirs', 0, 1, 1)")
    world.run(world.partition.parts.ledger.read([]))
    seen.clear()
    assert (device.commit(task("never"), commit_id="theirs"), seen) == ("cached", [])


def test_a_client_with_too_many_commits_has_its_reads_and_is_not_counted_again(watched, monkeypatch):
    monkeypatch.setattr(known_clients, "MOST_IDS", 450)
    world, _ = watched
    device = world.device()
    device.send([commit(task("a"), commit_id=str(n)) for n in range(500)])
    world.restart()
    assert [calls_for(world, device, task(name)) for name in "bc"] == [2, 2]
    world.restart()
    world.inject("before", match="group_concat")
    assert [calls_for(world, device, task(name)) for name in "de"] == [2, 2]


@pytest.mark.parametrize(
    ("edit", "outcome", "shown"),
    [
        ("UPDATE tasks SET title = 'locked'", "task.locked", "locked"),
        ("UPDATE tasks SET title = 'edited'", "applied", "edited"),
        ("DELETE FROM tasks", "applied", None),
    ],
)
def test_a_row_edited_in_sql_is_seen_by_the_next_commit(watched, edit, outcome, shown):
    world, seen = watched
    device = warm(world.device())
    world.sql(edit)
    assert (calls_for(world, device, task("warm", title="new"), outcome=outcome), seen[-1]) == (3, shown)


def test_a_rejection_never_rests_on_a_guess(server, partition):
    device = server.device(partition)
    device.commit(task("cold"), label("cold", "taken"))
    server.evict(partition)
    warm(device)
    logged = len(server.log())
    assert device.commit(task("cold", done=True)) == "task.event_required"
    assert device.commit(label("new", "taken")) == "sync.constraint_violation"
    server.sql("UPDATE tasks SET done = 1 WHERE _sync_partition = ? AND id = 'warm'", partition)
    assert device.commit(task("warm", done=True, title="agrees with the edit")) == "applied"
    assert [row["id"] for row in stored(server, partition, "labels", "id")] == ["cold"]
    assert [word for word in ("storage.fault", "commit.refused", "abandoned") if word in server.log()[logged:]] == []


def test_nor_does_a_failure(in_process):
    app, is_down = App(example_app.schema), []

    @app.plan_reactions
    def plan(commit) -> list[Reaction]:
        if is_down or any(op.stored is None and op.row.title == "edit" for op in commit.upserts(tasks)):
            raise Unavailable("the planner cannot go on")
        return []

    world = in_process(app)
    device = world.device()
    device.commit(task("cold"))
    world.restart()
    assert warm(device).commit(task("cold", title="edit")) == "applied"
    is_down.append(True)
    with retryable():
        device.commit(task("warm"))


def test_a_quota_is_held_to_the_size_that_d1_has(in_process):
    world = in_process(App(example_app.schema, quota=Quota(row_bytes=100_000, when_full="reject")))
    device = warm(world.device())
    assert calls_for(world, device, task("a")) == 1
    world.sql("UPDATE _sync_partitions SET row_bytes = 100000")
    assert device.commit(task("b")) == "quota.exceeded"


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE _sync_partitions SET lock = 'moving'",
        "UPDATE _sync_schema SET oldest_code = 2",
        "UPDATE _sync_schema SET format = 2",
    ],
)
def test_what_would_refuse_the_read_refuses_the_write(watched, change):
    world, _ = watched
    device = warm(world.device())
    world.sql(change)
    with retryable():
        device.commit(task("a"))
    assert world.sql("SELECT id FROM tasks") == [("warm",)]


def test_a_wrong_guess_stops_those_of_its_kind_until_they_would_pay_again(watched):
    world, _ = watched
    device = world.device()
    fill(device, (task(f"cold{n}") for n in range(5)))
    world.restart()
    warm(device)
    assert [calls_for(world, device, task(f"cold{n}")) for n in range(5)] == [3, 2, 2, 2, 2]
    assert [calls_for(world, device, each) for each in (task("cold0"), label("l", "other table"))] == [1, 1]
    assert [calls_for(world, device, task(f"new{n}")) for n in range(2 * DOUBT + 2)] == [2] * 2 * DOUBT + [1, 1]


def test_what_is_known_to_be_a_cold_row_is_read(watched):
    world, _ = watched
    device = world.device()
    device.commit(task("a"), task("b"))
    world.restart()
    warm(device)
    assert [calls_for(world, device, each) for each in (task("a", base=1), delete(tasks, "b"))] == [2, 2]
    assert calls_for(world, device, *(task(f"many{n}") for n in range(MOST_ROWS + 1))) == 2


def test_the_rows_kept_are_bounded_and_in_the_budget(watched):
    world, _ = watched
    device, long = warm(world.device()), f'"{"x" * (LONGEST_ROW_BYTES // 2)}"'
    before = world.budget.cached - world.partition.parts.ledger.recent._bytes
    for number in range(100):
        device.commit(task(str(number), meta=long))
    kept = world.budget.cached - world.partition.parts.ledger.recent._bytes - before
    assert RECENT_ROWS_BYTES // 2 < kept <= RECENT_ROWS_BYTES + 1000
    assert [calls_for(world, device, task(name, base=1)) for name in ("99", "0")] == [1, 2]


def test_a_restore_during_hibernation_is_found_by_the_first_commits_read(watched):
    world, seen = watched
    device = warm(world.device())
    device.send([PullHeader()])
    world.restart()
    world.sql("UPDATE _sync_partitions SET counter = counter - 1")
    seen.clear()
    reply = device.send([commit(task("a"))])
    assert (reply.header.reset_required, reply.header.log_epoch != device.epoch, seen) == (True, True, [])


@pytest.mark.parametrize("versions", [True, False])
def test_a_table_that_merges_takes_one_call_too(in_process, versions):
    world = in_process(workshop.app)
    ann, bob = Shop(world, "tenant").editors(2, versions=versions)
    assert ann.add(1).sync() == bob.edit(bin="b").sync() == ["applied"]
    calls = []
    for editor in (ann.add(2), bob.edit(name="nut"), ann.put(workshop.Part("2", "s")), bob.edit(bin="c")):
        before = world.database.calls
        assert editor.send(1) == ["applied"]
        calls.append(world.database.calls - before)
        world.advance_clock(6, "tenant")
    assert calls == [1] * 4


def test_a_wrong_guess_leaves_nothing_behind_for_the_merge(in_process):
    shop = Shop(in_process(workshop.app), "tenant")
    ann, bob = shop.editors(2, versions=False)
    assert bob.edit(bin="bob").sync() == ["applied"]
    shop.hibernate()
    ann.put(workshop.Part("2", "s")).edit(name="x", bin="ann").edit(name="y")
    assert ann.device.send([ann.outbox.pop(0)[0]]).outcomes == ["applied"]
    assert (ann.send(), shop.row().name) == (["sync.version_conflict", "applied"], "y")


@pytest.mark.parametrize(("size", "cap", "length"), [(70_000, 92_000, 15_000), (85_000, 100_000, 10_000)])
def test_nor_does_it_mark_a_partition_as_full(in_process, size, cap, length):
    world = in_process(App(example_app.schema, quota=Quota(row_bytes=cap)))
    device, long = world.device(), f'"{"x" * length}"'
    device.commit(task("cold", meta=long))
    world.sql(f"UPDATE _sync_partitions SET row_bytes = {size}")
    world.restart()
    assert warm(device).commit(task("cold", meta=long, title="edited")) == "applied"
    assert not world.partition.parts.quotas.is_short_of_bytes


def test_a_first_read_that_d1_refuses_is_refused_as_any_other(in_process):
    world = in_process(example_app)
    warm(world.device())
    world.restart()
    ledger = world.partition.parts.ledger
    with pytest.raises(Refused):
        world.run(ledger.read([Statement("SELECT zeroblob(2000000000) WHERE ?1 NOT NULL")]))
    assert ledger.head.seq == 1
