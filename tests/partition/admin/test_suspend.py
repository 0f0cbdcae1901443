"""Suspending a tenant or an actor, on workerd."""

import json

import pytest

from durable import Put
from durable.client import Client, ClientError
from durable.testing import upsert
from operated import Post, app, posts
from support.admin import admin, operate
from support.servers import WRITE, eventually, refused


@pytest.mark.parametrize("who", [[], ["--actor", "bob"]])
def test_every_door_is_shut_until_it_is_lifted_and_nothing_is_lost(operated, partition, who):
    alice, bob = operated.device(partition), operated.device(partition, "bob")
    blob = json.loads(bob.upload(b"file"))["blobId"]
    bob.commit(upsert(posts, Post("a")))
    with Client(
        operated.url, app.schema, ":memory:", token=operated.token("bob", partition, {"project_id": ["p"]}), retries=0
    ) as client:
        client.subscribe(posts, project_id="p")
        client.sync()
        with bob.connect() as live:
            live.sync()
            assert "is suspended" in operate("suspend", partition, *who)
            assert live.wait_closed()[0] == 1013
        operated.evict(partition)
        client.commit([Put(posts, Post("offline"))])
        with pytest.raises(ClientError, match="suspended") as caught:
            client.sync()
        assert (caught.value.retryable, len(client.pending()), len(client.rows(posts))) == (True, 1, 2)
        for door in (
            bob.sync,
            lambda: bob.connect().__enter__(),
            lambda: bob.upload(b"more"),
            lambda: bob.query("find", text="t"),
        ):
            with refused("sync.rate_limited"):
                door()
        assert operated.http.get(f"/blobs/{blob}", headers=bob.headers).status_code == 429
        assert alice.post(alice._encode([alice.pull])).status_code == (200 if who else 429)
        assert operated.run(operated.access(partition).commit("webhook", [Put(posts, Post("paid"))])).commit_seq == 2
        suspended = admin(operated, "status", partition=partition).json()["suspended"]
        assert (bool(suspended["partition"]), list(suspended["actors"])) == (not who, who[1:])
        assert "was not suspended.\nStill suspended" in operate(
            "resume", partition, *([] if who else ["--actor", "bob"])
        )
        assert (partition in operate("list", "--state", "suspended")) == (not who)
        assert "is no longer suspended" in operate("resume", partition, *who)
        assert partition not in operate("list", "--state", "suspended")
        client.sync()
        assert (client.pending(), sorted(row.id for row in client.rows(posts))) == ([], ["a", "offline", "paid"])


def test_a_commit_that_is_queued_already_waits_too(operated, partition, pool):
    alice, bob = operated.device(partition), operated.device(partition, "bob")
    for device in (alice, bob):
        device.commit(upsert(posts, Post("warm")))
    with alice.connect() as first:
        operated.inject("hold", match=WRITE)
        ahead = pool.submit(alice.commit, upsert(posts, Post("ahead")))
        operated.wait_until_held()
        queued = pool.submit(bob.commit, upsert(posts, Post("queued")))
        alice.query("find", text="t")
        suspending = pool.submit(operate, "suspend", partition, "--actor", "bob")
        eventually(lambda: admin(operated, "status", partition=partition).json()["suspended"]["actors"])
        operated.release()
        assert (ahead.result(), "is suspended" in suspending.result()) == ("applied", True)
        first.sync()
    with refused("sync.rate_limited"):
        queued.result()
    assert [row["id"] for row in operate("rows", partition, "posts", "--json")] == ["ahead", "warm"]
