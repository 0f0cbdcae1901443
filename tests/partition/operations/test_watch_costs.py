"""Which commits make a watch run again, and what that costs. These run on the stand-ins."""

from functools import partial
from unittest.mock import patch

import msgspec
import pytest

from durable import App, Identity, RateCap, rpc
from durable.protocol import operations
from durable.protocol.operations import Watch
from durable.testing import delete
from durable.testing.fakes import MemorySocket
from durable.testing.faults import POINTS
from support.rows import example_app, label, labels, task, tasks


class Some(msgspec.Struct):
    least: int = 0
    project_id: str | None = None


class Id(msgspec.Struct):
    id: str


def make(**settings):
    app = App(example_app.schema, **settings)
    sql = "SELECT id FROM tasks WHERE length(id) >= :least ORDER BY id"
    app.query("some", sql, params=Some, row=Id, strict=False)
    app.query("all", sql, params=Some, row=Id, strict=False, privileged=lambda caller, params: True)
    return app


class Watcher:
    def __init__(self, world, *params, actor="bob", projects=("p",), name="some"):
        self.socket = MemorySocket()
        world.run(world.partition.parts.ledger.known())  # A partition's first contact would make the watches run twice.
        identity = Identity(actor, "tenant", {"project_id": list(projects)})
        world.ask(rpc.WATCH, identity=identity, accept=partial(world.host.accept, self.socket))
        socket_id = list(world.host.accepted)[-1]

        async def watch():
            for number, each in enumerate(params):
                about = {"watchId": str(number), "clientId": actor, "operationId": name}
                world.partition.receive(socket_id, operations.encode("watch", **about, params=each))

        world.run(watch())
        world.settle()
        assert len(self.snapshots()) == len(params)

    def snapshots(self):
        sent, self.socket.sent = self.socket.sent, []
        return [[row["id"] for row in operations.decode(message)["rows"]] for message in sent]


def calls_of(world, device, *writes):
    """Beyond the commit's own, which are its write and perhaps a read."""
    run, own = world.database.run, (POINTS["read"], POINTS["write"])
    with patch.object(world.database, "run", side_effect=run) as calls:
        assert device.commit(*writes) == "applied"
        world.settle()
    return sum(not any(text in sql for sql, _ in each.args[0] for text in own) for each in calls.call_args_list)


@pytest.mark.parametrize("hibernates", [False, True])
def test_a_commit_in_a_scope_that_the_actor_does_not_hold_costs_its_watches_nothing(in_process, hibernates):
    world = in_process(make())
    writer = world.device()
    watchers = [Watcher(world, *({"least": -32 * at - n} for n in range(32))) for at in range(10)]
    writer.sync()
    if hibernates:
        world.restart()
    assert calls_of(world, writer, task("a", project="q")) == 0
    assert not any(each.snapshots() for each in watchers)
    assert calls_of(world, writer, task("b")) == 320
    assert [each.snapshots() for each in watchers] == [[["b"]] * 32] * 10


def test_a_parameter_narrows_what_a_watch_sees_and_a_privileged_one_sees_all(in_process):
    world = in_process(make())
    writer = world.device()
    narrow, privileged = Watcher(world, {"project_id": "p"}, projects="*"), Watcher(world, {}, name="all")
    calls_of(world, writer, task("a", project="q"), label("l", "in p, but another table"))
    assert (narrow.snapshots(), privileged.snapshots()) == ([], [["a"]])
    calls_of(world, writer, task("b"))
    calls_of(world, writer, delete(tasks, "b"))
    assert narrow.snapshots() == [["b"], []]


def test_equal_watches_share_a_run_across_sockets_and_actors(in_process):
    world = in_process(make())
    writer = world.device()
    same = [Watcher(world, *[{}] * 16, {"least": 5}, actor=f"actor {n}") for n in range(10)]
    other = Watcher(world, {}, projects="pq")
    assert calls_of(world, writer, task("a"), task("b", project="q")) == 3
    assert [each.snapshots() for each in same] == [[["a"]] * 16 + [[]]] * 10 and other.snapshots() == [["a", "b"]]
    assert calls_of(world, writer, task("c")) == 3
    assert same[-1].snapshots()[0] == ["a", "c"]


def test_a_shared_run_is_not_older_than_a_commit_that_a_read_has_shown(in_process):
    world = in_process(make())
    writer, parts, batch, seen = world.device(), world.partition.parts, world.database.batch, []
    writer.commit(task("a"))
    identity = Identity("bob", "tenant", {"project_id": ["p"]})

    async def snapshot(*, is_first):
        fields = await parts.watches._queries.snapshot(
            identity, Watch(revision=1, watch_id="w", client_id="bob", operation_id="some"), None, new_client=is_first
        )
        seen.append(fields["maxCommitSeq"])

    async def slow_to_answer(statements):
        results = await batch(statements)
        if any(POINTS["write"] in each.sql for each in statements):
            await snapshot(is_first=True)
            await snapshot(is_first=False)
        return results

    world.run(snapshot(is_first=False))
    with patch.object(world.database, "batch", slow_to_answer):
        writer.commit(task("b"))
    assert seen == [1, 2, 2]


def test_a_rerun_past_the_rate_cap_comes_later(in_process):
    world = in_process(make(rate_cap=RateCap(per_second=2, burst=7)))
    writer = world.device()
    watcher = Watcher(world, *({"least": -n} for n in range(4)))
    assert calls_of(world, writer, task("a")) == 1  # The socket and its four watches have taken five. One is kept.
    assert watcher.snapshots() == [["a"]]
    world.restart()  # The debt is not forgotten with the object's memory.
    world.pass_time(1000)
    world.settle()
    assert watcher.snapshots() == [["a"]] * 3


@pytest.mark.parametrize("sockets", [1, 2])
def test_a_busy_watch_leaves_some_of_the_cap_to_its_actors_other_work(in_process, sockets):
    world = in_process(make(rate_cap=RateCap(per_second=1, burst=8)))
    params = {"project_id": "p"}, {"project_id": "q"}
    watchers = [Watcher(world, *each, projects="pq") for each in ([params] if sockets == 1 else zip(params))]
    for number in range(60):
        calls_of(world, world.device(f"writer{number}"), task("quiet", project="q") if number == 30 else task("busy"))
        world.pass_time(250)
        world.settle()
    assert ["quiet"] in watchers[-1].snapshots()
    assert world.device("bob").commit(task("own")) == "applied"


@pytest.mark.parametrize("hibernates", [False, True])
def test_a_watch_follows_the_scopes_that_a_resolver_gives(in_process, hibernates):
    app = make()

    @app.resolve_scopes
    async def by_label(caller):
        held = [await caller.get(labels, name) for name in "pq"] if caller.actor == "bob" else None
        return caller.scopes if held is None else {"project_id": [row.id for row in held if row]}

    def commit(*writes):
        if hibernates:
            world.restart()
        return calls_of(world, writer, *writes), watcher.snapshots()

    world = in_process(app)
    writer = world.device()
    writer.commit(label("p", "p"), task("old", project="q"))
    watcher = Watcher(world, {})
    assert commit(task("a", project="r")) == (2 * hibernates, [])
    assert commit(label("q", "q"))[1] == [["old"]]
    assert commit(task("b", project="r"))[1] == []
    assert commit(delete(labels, "q"), task("c", project="q"))[1] == [[]]
