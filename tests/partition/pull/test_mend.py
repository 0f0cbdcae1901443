"""The reply that refuses a commit brings the present state of the rows that it named."""

import pytest

from durable import App, Limits
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader
from durable.protocol.responses import SegmentInline
from durable.testing import delete
from support.rows import commit, example_app, label, task, tasks
from support.servers import d1_cost

TOO_LONG = "x" * 201


def refuse(device, *operations, commit_id=None):
    """A round whose one commit is rejected."""
    refused = commit(task("bad", title=TOO_LONG), *operations, commit_id=commit_id)
    reply = device.send([refused, device.pull, *device.subscriptions.values()])
    assert reply.results[0].status == "rejected"
    device.apply(reply)
    return reply


def mended(reply, name="tasks"):
    """Each row's version, or None for a delete."""
    frames = [frame for frame in reply.sections[name].commits if not frame.actor_id]
    return {change.row_id: change.row_version for frame in frames for change in frame.changes if change.row_id != "bad"}


def following(device, **names):
    for name, projects in (names or {"tasks": "p"}).items():
        device.subscribe(tasks, name, project_id=projects)
    device.sync()
    return device


def just_pulled(device, **names):
    """Its edits may have been made while the round that brought its rows was in flight."""
    for name, projects in (names or {"tasks": "p"}).items():
        device.subscribe(tasks, name, project_id=projects)
    device.sync_once()
    return device


def test_changed_and_deleted_rows_are_sent_again_on_a_replay_too(server, partition):
    writer = server.device(partition, "bob")
    writer.commit(task("changed"), task("deleted"), task("unnamed"))
    writer.commit(task("changed", title="new"), delete(tasks, "deleted"))
    device = just_pulled(server.device(partition))

    for _ in range(2):
        with d1_cost(server) as cost:
            reply = refuse(device, task("changed"), task("deleted"), label("not subscribed", "n"), commit_id="once")
        assert mended(reply) == {"changed": 2, "deleted": None}
        assert (reply.sections["tasks"].end.next_cursor, device.rows(tasks)["changed"].title) == (2, "new")
    assert cost["calls"] == 2
    assert device.sync_once().is_idle


def test_a_row_outside_the_subscriptions_looks_absent(server, partition):
    server.device(partition, "bob").commit(task("theirs", "secret"), task("elsewhere", "q"))
    device = following(server.device(partition, scopes={"project_id": ["p", "q"]}))
    refuse(device, task("theirs"), task("elsewhere", "q"), task("never"), commit_id="again")
    reply = refuse(device, task("theirs"), task("elsewhere", "q"), task("never"), commit_id="again")
    assert mended(reply) == {"theirs": None, "elsewhere": None, "never": None}
    assert b"secret" not in reply.body


def test_a_socket_round_is_mended_and_its_deltas_go_on(server, partition):
    device, writer = following(server.device(partition)), server.device(partition, "bob")
    writer.commit(task("a"))
    with device.connect() as connection:
        device.apply(connection.send([device.pull, *device.subscriptions.values()]))
        reply = connection.send([commit(task("a", title=TOO_LONG)), device.pull, *device.subscriptions.values()])
        assert mended(reply) == {"a": 1}
        connection.ack(1)
        connection.drain()
        writer.commit(task("a", title="later"))
        assert [frame.commit_seq for frame in connection.receive().sections["tasks"].commits] == [2]


def test_each_row_goes_to_the_subscription_that_holds_it(in_process):
    world = in_process(example_app)
    world.device().commit(task("in p"), task("in q", "q"), task("in r", "r"))
    device = just_pulled(world.device(), p="p", q="q")
    device.subscribe(tasks, "r", project_id="r")
    reply = refuse(device, task("in p"), task("in q", "q"), task("in r", "r"))
    assert [mended(reply, name) for name in "pqr"] == [{"in p": 1}, {"in q": 1}, {}]
    assert list(device.rows(tasks)) == ["in p", "in q", "in r"]


def test_nothing_is_added_for_a_row_that_the_log_brings_or_an_applied_commit(in_process):
    world = in_process(example_app)
    device = following(world.device())
    world.device().commit(task("a"))
    for operation, outcome, calls in ((task("a", base=7), "sync.version_conflict", 2), (task("a"), "applied", 1)):
        before = world.database.calls
        reply = device.send([commit(operation), device.pull, *device.subscriptions.values()])
        assert (reply.outcomes, mended(reply), world.database.calls - before) == ([outcome], {}, calls)


def test_nothing_is_added_for_a_row_that_cannot_have_changed_under_the_edit(in_process):
    world = in_process(example_app)
    world.device().commit(task("a"))
    device = following(world.device())
    reply = refuse(device, task("a"), task("new"))
    assert (reply.is_idle, reply.sections["tasks"].end.next_cursor) == (True, 1)

    world.restart()
    assert mended(refuse(device, task("a"), task("new"))) == {"a": 1, "new": None}


def test_a_write_to_a_hidden_row_does_not_show_in_the_mend(in_process):
    world = in_process(example_app)
    device = following(world.device())
    world.device().commit(task("theirs", "secret"))
    assert refuse(device, task("theirs"), task("never")).is_idle


def test_a_row_that_only_the_client_changed_comes_with_its_next_pull(in_process):
    device = following(in_process(example_app).device())
    device.apply(device.send([commit(task("a")), device.pull, *device.subscriptions.values()]))
    assert refuse(device, task("a")).is_idle
    (frame,) = device.sync_once().sections["tasks"].commits
    assert (frame.commit_seq, frame.changes[0].row_id, device.sync_once().is_idle) == (1, "a", True)


def test_a_bootstrap_under_way_pauses_for_the_mend(in_process):
    world = in_process(example_app)
    world.device().commit(*(task(str(n)) for n in range(5)))
    device = world.device()
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=1)
    device.subscribe(tasks, project_id="p")
    token = device.sync_once().sections["tasks"].end.bootstrap_state

    reply = refuse(device, task("0"))
    assert (mended(reply), reply.sections["tasks"].end.bootstrap_state) == ({"0": 1}, token)
    device.sync()
    assert len(device.rows(tasks)) == 5


def test_a_row_that_a_bootstrap_brought_after_the_edit_is_mended(in_process):
    world = in_process(example_app)
    world.device().commit(*(task(str(n)) for n in range(3)))
    device = world.device()
    device.pull = PullHeader(limit_snapshot_rows=2, max_snapshot_pages=1)
    device.subscribe(tasks, project_id="p")
    device.sync_once()
    # An edit made during this round is undone to no row at all, though the cursor is 1 before and after.
    assert device.sync_once().sections["tasks"].end.bootstrap_state is None
    assert mended(refuse(device, task("2"))) == {"2": 1}


@pytest.mark.parametrize(("rows", "status"), [(2, "active"), (9, "reset")])
def test_a_mend_past_the_reply_limit_becomes_a_bootstrap(in_process, rows, status):
    world = in_process(App(example_app.schema, limits=Limits(reply_bytes=3_000_000)))
    for n in range(rows):
        world.device().commit(task(str(n), title="x" * 900_000))
    device = following(world.device())
    reply = device.send(
        [commit(*(task(str(n), base=7) for n in range(rows))), device.pull, *device.subscriptions.values()]
    )
    assert (reply.sections["tasks"].start.status, len(mended(reply))) == (status, rows if status == "active" else 0)
    device.apply(reply)
    device.sync()
    assert {len(row.title) for row in device.rows(tasks).values()} == {900_000}


def test_deletes_survive_the_reset_of_a_subscription_whose_mend_is_too_large(in_process):
    world = in_process(App(example_app.schema, limits=Limits(reply_bytes=3_000_000)))
    for n in range(9):
        world.device().commit(task(str(n), title="x" * 900_000))
    device = following(world.device(), p="p", q="q")
    world.restart()
    edits = commit(task("gone", "q", base=7), *(task(str(n), base=7) for n in range(9)))
    reply = device.send([edits, device.pull, *device.subscriptions.values()])
    assert (reply.sections["p"].start.status, mended(reply, "q")) == ("reset", {"gone": None})


@pytest.mark.parametrize("images", [0, ACCEPT_SQLITE])
def test_no_download_stands_between_a_rejection_and_its_mend(in_process, images):
    world = in_process(App(example_app.schema, limits=Limits(inline_bytes=1)))
    world.device().commit(task("in p"), *(task(str(n), "q") for n in range(3)))
    device = just_pulled(world.device(), p="p")
    device.pull = PullHeader(limit_snapshot_rows=2, accept=ACCEPT_INLINE | ACCEPT_EXTERNAL | images)
    device.subscribe(tasks, "q", project_id="q")
    device.subscriptions["p"] = device.subscriptions.pop("p")
    reply = device.send([commit(task("in p", base=7)), device.pull, *device.subscriptions.values()])
    assert (list(reply.sections), mended(reply, "p")) == (["q", "p"], {"in p": 1})
    assert [type(segment) for segment in reply.sections["q"].segments] == [SegmentInline] * 2
