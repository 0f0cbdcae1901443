"""The list of commits that keep failing."""

import brief
from durable import Reaction
from durable.partition.commit import failures
from durable.testing import upsert
from operated import Post, posts
from support.admin import admin, operate
from support.rows import commit, doc
from support.servers import WRITE, retryable


def one_a_row():
    app = brief.make()
    app.plan_reactions(lambda commit: [Reaction("t", op.row_id) for op in commit.operations])
    app.handle_reaction("t")(lambda delivery: None)
    return app


def listed(world):
    return admin(world, "failures", partition="tenant", limit=500).json()["items"]


def test_a_stuck_commit_is_listed_with_its_cause_until_it_gets_a_verdict(in_process):
    world = in_process(one_a_row())
    device, began = world.device(), world.host.now()
    outbox = [commit(doc("fine")), commit(*map(doc, map(str, range(101))), commit_id="big"), commit(doc("behind"))]
    for _ in range(3):
        with retryable():
            device.send(outbox)
        world.host.advance(1000)
        world.restart()
    assert listed(world) == [
        {
            "client_id": device.client_id,
            "commit_id": "big",
            "actor": "alice",
            "attempts": 3,
            "first_at": began,
            "last_at": began + 2000,
            "cause": "a reaction planner failed: ValueError: "
            "a commit may plan at most 100 Reactions, each with a key of its own",
        }
    ]
    world.app = brief.make()
    world.restart()
    assert device.send(outbox).outcomes == ["cached", "applied", "applied"]
    assert (listed(world), "failures" in world.host.storage) == ([], False)


def test_a_commit_that_its_client_has_passed_is_no_longer_listed(in_process):
    world = in_process(brief.app)
    device = world.device()
    assert device.commit(doc("a"), commit_id="first") == "applied"
    world.inject("before", match=WRITE)
    with retryable():
        device.commit(doc("b"), commit_id="never sent again")
    assert (device.commit(doc("a"), commit_id="first"), len(listed(world))) == ("cached", 1)
    assert (device.commit(doc("c")), listed(world)) == ("applied", [])


def test_the_list_is_bounded_and_forgets_clients_that_are_gone(in_process):
    app = brief.make()

    @app.validate_commit
    def down(commit):
        raise ConnectionError("\ud83d" + "x" * 5000)

    world = in_process(app)
    for number in range(failures.MAX_FAILURES + 5):
        with retryable():
            world.device().commit(doc("a"), commit_id=str(number))
    found = listed(world)
    assert [each["commit_id"] for each in found] == [str(number) for number in range(104, 4, -1)]
    assert len(found[0]["cause"]) == failures.MAX_CAUSE_LENGTH
    world.host.advance(app.retention.active_ms + 1)
    assert listed(world) == []


def test_an_unreadable_result_is_listed(in_process):
    world = in_process(brief.app)
    device = world.device()
    device.commit(doc("a"), commit_id="c")
    world.sql("UPDATE _sync_results SET seq = 'junk'")
    assert device.commit(doc("a"), commit_id="c") == "sync.idempotency_cache_miss"
    assert ["_sync_results cannot be read" in each["cause"] for each in listed(world)] == [True]


def test_an_operator_sees_them_while_d1_is_down(operated, partition):
    devices = [operated.device(partition, actor) for actor in ("ann", "bob")]
    for device in devices:
        device.sync()
    operated.inject("before", match=WRITE, times=2, message="The disk is on fire.")
    for device in devices:
        with retryable():
            device.commit(upsert(posts, Post("p")), commit_id="c")
    operated.inject("before", times=100)
    first = admin(operated, "failures", partition=partition, limit=1).json()
    second = admin(operated, "failures", partition=partition, limit=1, after=first["next"]).json()
    assert [first["items"][0]["actor"], second["items"][0]["actor"], second["next"]] == ["bob", "ann", None]
    assert operate("failures", partition).count("The disk is on fire.") == 2
    operated.release()
    assert devices[0].commit(upsert(posts, Post("p")), commit_id="c") == "applied"
    assert [each["actor"] for each in operate("failures", partition, "--json")] == ["bob"]
