"""Auth leases."""

import pytest

import brief
from durable import App, Outage, Reject
from durable.protocol.responses import Lease
from support.rows import doc
from support.servers import call_edge, refused, retryable


def lease_of(reply):
    return next((frame for frame in reply.frames if isinstance(frame, Lease)), None)


def test_a_lease_stands_in_during_an_outage_until_it_is_revoked(briefs, partition):
    device = briefs.device(partition, scopes={"project_id": ["p"]})
    device.subscribe(brief.docs, project_id="p")
    lease = lease_of(device.sync_once())
    down = briefs.device(partition, scopes={"project_id": ["down"]}, client_id=device.client_id)
    briefs.evict(partition)
    reply = down.push([doc("1")], [doc("2", project_id="q")])
    assert (reply.outcomes, lease_of(reply)) == (["applied", "sync.forbidden"], None)
    for actor, client_id in (("alice", None), ("mallory", device.client_id)):
        with refused("sync.auth_lease_required"):
            briefs.device(partition, actor, {"project_id": ["down"]}, client_id=client_id).commit(doc("3"))

    assert call_edge(briefs, "revoke_lease", f"{partition}-other", lease.lease_id) is False
    assert call_edge(briefs, "revoke_lease", partition, lease.lease_id) is True
    with refused("sync.auth_lease_revoked"):
        down.commit(doc("3"))
    device.sync()
    assert list(device.rows(brief.docs)) == ["1"]


def holding(world, device, *projects):
    device.headers = world.device(scopes={"project_id": projects}).headers


def test_a_lease_slides_follows_the_scopes_and_expires(in_process):
    world = in_process(brief.make(lease_ms=100_000))
    device = world.device()
    holding(world, device, "p", "q")
    first = lease_of(device.sync_once())
    world.host.advance(60_000)
    assert lease_of(device.sync_once()) == Lease(first.lease_id, first.expires_at_ms + 60_000)
    holding(world, device, "p")
    device.sync_once()
    holding(world, device, "down")
    world.host.advance(99_999)
    assert device.push([doc("1")], [doc("2", project_id="q")]).outcomes == ["applied", "sync.forbidden"]
    world.host.advance(1)
    with refused("sync.auth_lease_required"):
        device.commit(doc("3"))


def test_without_leases_an_outage_is_a_passing_fault(in_process):
    world = in_process(brief.make())
    device = world.device()
    assert lease_of(device.sync_once()) is None
    holding(world, device, "down")
    with retryable():
        device.commit(doc("1"))


@pytest.mark.parametrize("loss", ["own commit", "refusal"])
def test_a_lease_does_not_keep_scopes_that_the_actor_has_lost(in_process, loss):
    app, state = App(brief.schema, mergers={"byte-set": brief.union}, lease_ms=100_000), ["up"]

    @app.resolve_scopes
    async def unless_banned(caller):
        if state[0] != "up":
            raise Outage if state[0] == "down" else Reject("user.banned")
        return {"project_id": [] if await caller.get(brief.docs, "ban") else ["p"]}

    device = in_process(app).device()
    assert device.commit(doc("ban" if loss == "own commit" else "1")) == "applied"
    if loss == "refusal":
        state[0] = "refusing"
        assert lease_of(device.sync_once()) is None
        state[0] = "down"
        with refused("sync.auth_lease_required"):
            device.commit(doc("2"))
    else:
        state[0] = "down"
        assert device.commit(doc("2")) == "sync.forbidden"
