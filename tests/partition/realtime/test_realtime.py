"""The realtime channel on workerd (§8)."""

import json
import random
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect

import lab
from durable.protocol.control import TAG_ROUND, Presence, PresenceRefused, Wake
from durable.protocol.requests import PullHeader, PushCommit
from durable.testing import Reply, Server, delete, upsert
from support import ROOT
from support.rows import commit, label, labels, probe, task, tasks
from support.servers import WRITE, call_edge, d1_cost, eventually, refused, rewind, stored


@pytest.fixture
def listen():
    """Connects a device that subscribes to some projects, and leaves its socket live."""
    with ExitStack() as stack:

        def connected(device, projects=("p",), table=tasks):
            device.subscribe(table, project_id=projects)
            socket = stack.enter_context(device.connect())
            socket.sync()
            socket.early = socket.drain()
            return socket

        yield connected


def heard(socket):
    """What has arrived, in short: a delta's row ids, a wake-up's reason, or a presence event."""

    def short(event):
        if isinstance(event, Reply):
            return [change.row_id for s in event.sections.values() for frame in s.commits for change in frame.changes]
        if isinstance(event, Presence):
            return event.kind, event.scope_key, event.actor_id, event.doc
        return event.reason if isinstance(event, Wake) else event.error

    return [short(event) for event in socket.drain()]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def test_a_socket_may_be_a_partitions_first_contact(server, partition):
    url = (
        f"{server.url.replace('http', 'ws')}/realtime?clientId=c%201&access_token={server.token('ann', partition, {})}"
    )
    with connect(url, proxy=None, origin="https://app.example") as socket:
        hello = json.loads(socket.recv(30))
    assert hello["event"] == "hello"
    expected = {"protocolVersion": 1, "actorId": "ann", "clientId": "c 1", "cursor": -1, "latestCursor": 0}
    assert hello["data"].items() >= {**expected, "requiresSync": True}.items()
    assert socket.close_code == 1000  # The server answered the close.


def test_refused_upgrades(server, partition):
    server.device(partition, client_id="taken").connect().socket.close()
    with refused("sync.invalid_client_id", 400):
        server.device(partition, "mallory", client_id="taken").connect()
    stranger = server.device(partition)
    assert server.http.get("/realtime?clientId=c", headers=stranger.headers).status_code == 426
    stranger.headers = {}
    with refused("sync.auth_required", 401):
        stranger.connect()


def test_deltas_reach_exactly_the_scope(server, partition, listen):
    p, both = listen(server.device(partition)), listen(server.device(partition), ["p", "q"])
    limited = listen(server.device(partition, "bob", {"project_id": ["q"]}), ["p", "q"])
    elsewhere = listen(server.device(partition + "-other"))
    writer = server.device(partition)
    writer.commit(task("a", "p"), task("b", "q"), label("l", "x"))
    writer.commit(task("c", "r"))
    writer.commit(delete(tasks, "a"))
    assert [heard(socket) for socket in (p, both, limited, elsewhere)] == [
        [["a"], ["a"]],
        [["a", "b"], ["a"]],
        [["b"]],
        [],
    ]
    assert (list(both.device.rows(tasks)), both.device.subscriptions["tasks"].cursor) == (["b"], 3)


@pytest.mark.parametrize("wire", [1, 2])
def test_an_http_pull_registers_for_the_next_connect(server, partition, wire):
    device, writer = server.device(partition), server.device(partition)
    device.wire = wire
    device.subscribe(tasks, project_id="p")
    device.sync()
    with device.connect() as socket:
        assert (socket.hello.cursor, socket.hello.requires_sync) == (0, False)
        writer.commit(task("a"))
        assert socket.receive().body[4] == wire
    writer.commit(task("b"))
    with device.connect() as socket:
        assert (socket.hello.latest_cursor, socket.hello.requires_sync) == (2, True)
        writer.commit(task("c"))
        assert heard(socket) == ["catchup-required"]
        socket.sync()
        writer.commit(task("d"))
        assert (heard(socket), list(device.rows(tasks))) == ([["d"]], list("abcd"))


def test_a_round_replaces_the_registration_unless_it_fails(server, partition, listen):
    socket, writer = listen(server.device(partition)), server.device(partition)
    socket.device.subscriptions.clear()
    socket.device.subscribe(labels, project_id="p")
    socket.sync()
    socket.device.subscribe(tasks, typo="p")
    with refused("sync.invalid_subscription"):
        socket.sync()
    with refused("sync.empty_commit"):
        socket.send([PushCommit("c", [])])
    socket.device.client_id += "-other"
    with refused("sync.invalid_client_id"):
        socket.send([PullHeader()])
    writer.commit(task("a"), label("l", "x"))
    assert heard(socket) == [["l"]]


def test_a_commit_during_a_round_is_a_wake_up_and_the_ack_bridges_the_rest(server, partition, listen):
    socket, writer = listen(server.device(partition)), server.device(partition)
    reply = socket.send([commit(task("own")), PullHeader(), *socket.device.subscriptions.values()])
    assert (reply.outcomes, len(reply.sections["tasks"].commits), heard(socket)) == (
        ["applied"],
        1,
        ["catchup-required"],
    )
    writer.commit(task("before the ack"))
    socket.ack(0)  # Too old to say that the reply was applied.
    assert heard(socket) == ["catchup-required"]
    socket.ack(1)
    assert heard(socket) == [["before the ack"]]
    writer.commit(task("after"))
    assert heard(socket) == [["after"]]


def test_rounds_come_in_any_chunks_and_any_size(server, partition, listen):
    socket = listen(server.device(partition))
    body = socket.device.encode([commit(task("a"))])
    for at in range(len(body)):
        socket.socket.send(TAG_ROUND + body[at : at + 1])
    assert socket.reply().outcomes == ["applied"]
    large = commit(*(task(str(n), meta=json.dumps(noise(800_000, n))) for n in range(2)))
    assert socket.send([large]).outcomes == ["applied"]
    socket.sync()
    assert list(socket.device.rows(tasks)) == ["0", "1", "a"]


def test_a_large_delta_becomes_a_wake_up(server, partition, listen):
    socket = listen(server.device(partition))
    server.device(partition).commit(*(task(str(n), meta=json.dumps("x" * 600_000)) for n in range(2)))
    assert heard(socket) == ["delta-too-large"]


def test_a_duplicate_over_http_and_the_socket_applies_once(server, partition, listen, pool):
    watcher, socket = listen(server.device(partition)), listen(server.device(partition), ["q"])
    pushed = commit(task("a"))
    over_http = pool.submit(socket.device.send, [pushed])
    assert sorted(socket.send([pushed]).outcomes + over_http.result().outcomes) == ["applied", "cached"]
    assert heard(watcher) == [["a"]]


def test_a_fault_in_a_socket_round_is_retryable_and_a_landed_batch_wakes_everyone(server, partition, listen):
    watcher, socket = listen(server.device(partition)), listen(server.device(partition), ["q"])
    server.inject("after", match=WRITE)
    pushed = commit(task("a"))
    with refused("sync.idempotency_cache_miss"):
        socket.send([pushed])
    assert watcher.receive().reason == "catchup-required"
    assert socket.send([pushed]).outcomes == ["cached"]


def test_a_commit_whose_socket_closed_is_still_announced(server, partition, listen):
    watcher, socket = listen(server.device(partition)), listen(server.device(partition), ["q"])
    server.inject("hold-reply", match=WRITE)
    socket.socket.send(TAG_ROUND + socket.device.encode([commit(task("a"))]))
    server.wait_until_held()
    socket.socket.close_socket()
    server.release()
    assert list(watcher.receive().sections) == ["tasks"]


def test_another_instances_commit_wakes_the_sockets(server, partition, listen):
    socket = listen(server.device(partition))
    server.device(partition, twin=True).commit(task("theirs"))
    server.device(partition).commit(task("ours"))
    assert set(heard(socket)) == {"catchup-required"}
    socket.sync()
    assert list(socket.device.rows(tasks)) == ["ours", "theirs"]


def test_a_restore_closes_the_sockets(server, partition, listen):
    writer = server.device(partition)
    writer.commit(task("1"))
    socket = listen(server.device(partition))
    rewind(server, partition, 0)
    assert writer.push([task("2")]).header.reset_required
    code, events = socket.wait_closed()
    assert (code, [event.reason for event in events]) == (1012, ["reset-required"])


def test_hibernation_loses_nothing(server, partition, listen):
    many = ["p", *(noise(32, n) for n in range(2000))]
    ann, bob = listen(server.device(partition, "ann")), listen(server.device(partition, "bob"), many)
    behind = listen(server.device(partition, "cy"))
    behind.send([commit(task("a"))])
    big = {"text": noise(16_000)}
    bob.publish("project:p", big), bob.publish(f"project:{many[1]}", big), ann.publish("project:p", {"at": 1})
    for socket in (bob, ann, behind, bob):
        socket.drain()
    counter = stored(server, partition, "_sync_partitions", "counter")[0]["counter"]
    server.advance_clock(6, partition)  # The cursors are saved.
    server.evict(partition)
    with d1_cost(server) as cost:
        ann.ack(1), ann.publish("project:p", {"at": 2})
        assert (heard(ann), heard(bob)) == ([], [("update", "project:p", "ann", {"at": 2})])
    assert cost["calls"] == 0
    server.device(partition).commit(task("b"), task("c", many[-1]))
    # One for the commit, and one for the start of a new instance.
    assert stored(server, partition, "_sync_partitions", "counter") == [{"counter": counter + 2}]
    assert (heard(ann), heard(bob), heard(behind)[1:]) == ([["b"]], [["b", "c"]], ["catchup-required"])
    late = listen(server.device(partition, "dee"))
    assert sorted((event.actor_id, event.doc) for event in late.early) == [("ann", {"at": 2}), ("bob", big)]
    server.evict(partition)
    bob.socket.close()
    assert (late.receive().kind, heard(ann)) == ("leave", [("leave", "project:p", "bob", None)])


def test_presence_and_its_privacy_floor(server, partition, listen):
    ann, bob = listen(server.device(partition, "ann"), ["p", "q"]), listen(server.device(partition, "bob"))
    outsider = listen(server.device(partition, "eve", {"project_id": ["r"]}), ["p", "r"])
    for document in ({"n": 1}, {"n": 2}, None, None, {"n": 3}, {"text": "x" * 17_000}):
        ann.publish("project:p", document)
    ann.publish("project:q", {})
    outsider.publish("project:p", {"evil": True})
    assert (heard(ann), heard(outsider)) == (["presence.too_large"], ["presence.forbidden"])
    assert [event[::3] for event in heard(bob)] == [
        ("join", {"n": 1}),
        ("update", {"n": 2}),
        ("leave", None),
        ("join", {"n": 3}),
    ]
    bob.device.subscribe(tasks, "more", project_id="q")
    bob.sync()
    assert heard(bob) == [("join", "project:q", "ann", {})]
    ann.device.subscribe(tasks, project_id="q")
    ann.sync()
    assert heard(bob) == [("leave", "project:p", "ann", None)]


def test_a_reconnected_client_replaces_its_own_presence(server, partition, listen):
    watcher, device = listen(server.device(partition, "bob")), server.device(partition)
    old = listen(device)
    old.publish("project:p", {"n": 1}), old.drain()
    new = listen(device)
    new.publish("project:p", {"n": 2}), new.drain()
    old.socket.close()
    assert (new.early, [event[0] for event in heard(watcher)]) == ([], ["join", "update"])


@pytest.mark.parametrize("hibernating", [False, True])
def test_a_socket_is_closed_when_its_token_expires(server, partition, listen, hibernating):
    device = server.device(partition)
    device.sync()
    device.headers = {"authorization": f"Bearer {server.token('alice', partition, {'project_id': ['p']}, seconds=99)}"}
    socket = listen(device)
    if hibernating:
        server.evict(partition)
    server.advance_clock(99, partition)
    assert socket.wait_closed() == (1008, [])


def sample(row_id, project):
    return upsert(lab.samples, lab.Sample(row_id, project))


@pytest.mark.parametrize("hibernating", [False, True])
def test_a_commit_to_the_membership_table_ends_access_by_itself(labs, partition, listen, hibernating):
    admin = labs.device(partition)
    memberships = [("1", "p", "member:bob"), ("2", "q", "member:bob"), ("3", "p", "member:cy")]
    admin.commit(*(upsert(lab.members, lab.Member(*values)) for values in memberships))
    bob, cy = (listen(labs.device(partition, f"member:{name}"), ["p", "q"], lab.samples) for name in ("bob", "cy"))
    bob.publish("project:p", {}), bob.drain(), cy.drain()
    if hibernating:
        labs.evict(partition)
    with d1_cost(labs) as cost:
        admin.commit(delete(lab.members, "1"), sample("secret", "p"))
        assert heard(bob) == ["catchup-required"]
    assert cost["calls"] == 2 + hibernating  # Only Bob's scopes were resolved again.
    cy.publish("project:p", {"private": True})
    assert heard(cy) == [["secret"], ("leave", "project:p", "member:bob", None)]
    bob.sync()
    admin.commit(sample("later", "p"), sample("kept", "q"))
    assert (heard(bob), list(bob.device.rows(lab.samples))) == ([["kept"]], ["kept"])
    admin.commit(upsert(lab.members, lab.Member("1", "p", "member:bob")))
    assert heard(bob) == ["catchup-required", ("join", "project:p", "member:cy", {"private": True})]


def test_nothing_flows_while_access_is_resolved_and_nothing_is_lost(labs, partition, listen):
    admin = labs.device(partition)
    admin.commit(upsert(lab.members, lab.Member("1", "p", "member:bob")))
    bob, peer = listen(labs.device(partition, "member:bob"), ["p"], lab.samples), listen(admin, ["p"], lab.samples)
    labs.inject("hold", match='INDEXED BY "members_by_user"')
    labs.device(partition).commit(upsert(lab.members, lab.Member("2", "q", "member:bob")), sample("a", "p"))
    labs.wait_until_held()
    peer.publish("project:p", {}), peer.drain()
    with pytest.raises(TimeoutError):
        bob.socket.recv(0.2)
    labs.release()
    assert heard(bob) == [["a"], ("join", "project:p", "alice", {})]
    labs.inject("before", match='INDEXED BY "members_by_user"')
    labs.device(partition).commit(delete(lab.members, "2"), sample("b", "p"))
    assert bob.wait_closed() == (1013, [])


def test_access_that_ends_during_a_handshake_is_noticed(labs, partition, pool):
    admin, device = labs.device(partition), labs.device(partition, "member:bob")
    admin.commit(upsert(lab.members, lab.Member("1", "p", "member:bob")))
    device.subscribe(lab.samples, project_id="p")
    device.sync()
    labs.inject("hold-reply", match='INDEXED BY "members_by_user"')
    connecting = pool.submit(device.connect)
    labs.wait_until_held()
    admin.commit(delete(lab.members, "1"))
    labs.release()
    with connecting.result() as socket:
        socket.ack(2)
        socket.publish("project:p", {})
        admin.commit(sample("secret", "p"))
        assert set(heard(socket)) == {"catchup-required", "presence.forbidden"}


def test_a_handshake_that_reads_a_commit_before_it_is_announced_asks_for_a_pull(labs, partition, pool):
    admin, device = labs.device(partition), labs.device(partition, "member:bob")
    admin.commit(upsert(lab.members, lab.Member("1", "p", "member:bob")))
    device.subscribe(lab.samples, project_id="p")
    device.sync()
    with device.connect() as socket:
        assert not socket.hello.requires_sync
    labs.inject("hold-reply", at="write")
    removing = pool.submit(admin.commit, delete(lab.members, "1"))
    labs.wait_until_held()
    with device.connect() as socket:
        labs.release()
        assert (removing.result(), socket.hello.requires_sync) == ("applied", True)


def test_a_round_holds_no_row_committed_after_its_access_ended(labs, partition, pool):
    admin, device = labs.device(partition), labs.device(partition, "member:bob")
    admin.commit(upsert(lab.members, lab.Member("1", "p", "member:bob")))
    device.subscribe(lab.samples, project_id="p")
    device.encode([])
    labs.inject("hold-reply", match='INDEXED BY "members_by_user"')
    pulling = pool.submit(device.sync_once)
    labs.wait_until_held()
    admin.commit(delete(lab.members, "1"), sample("secret", "p"))
    labs.release()
    assert pulling.result().sections["samples"].start.status == "revoked"


def test_access_changes_even_if_its_batch_reports_failure(labs, partition, listen):
    admin, actor = labs.device(partition), f"listed:{partition}"
    admin.commit(probe(["grant", actor, ["p"]]))
    socket = listen(labs.device(partition, actor), ["p"], lab.samples)
    labs.inject("after", match=WRITE)
    with refused("sync.idempotency_cache_miss"):
        admin.commit(probe(["grant", actor, []], ["access_changed", actor]))
    admin.sync(), socket.ack(2), socket.drain()
    admin.commit(sample("secret", "p"))
    assert heard(socket) == []


@pytest.mark.parametrize("from_the", ["hook", "worker"])
def test_the_app_can_say_that_access_changed(labs, partition, listen, from_the):
    admin, actor = labs.device(partition), f"listed:{partition}"
    admin.commit(probe(["grant", actor, ["p"]]))
    socket = listen(labs.device(partition, actor), ["p"], lab.samples)
    admin.commit(probe(["grant", actor, []], *([["access_changed", actor]] if from_the == "hook" else [])))
    if from_the == "worker":
        call_edge(labs, "access_changed", partition, actor)
    admin.commit(sample("secret", "p"))
    assert heard(socket) == ["catchup-required"]


def test_acks_cost_no_d1_call_and_cursors_never_pass_them(server, partition, listen):
    sockets, writer = [listen(server.device(partition)) for _ in range(100)], server.device(partition)
    with d1_cost(server) as cost:
        writer.commit(task("a"))
        for socket in sockets[1:]:
            socket.ack(socket.receive().sections["tasks"].end.next_cursor + 5)
            socket.drain()
    assert cost["calls"] == 2
    sockets[0].send([PullHeader(), *sockets[0].device.subscriptions.values()])
    for socket in sockets:
        socket.socket.close()
    cursors = "SELECT cursor, count(*) AS n FROM _sync_clients WHERE _sync_partition = ? AND cursor >= 0 GROUP BY 1"
    eventually(lambda: server.sql(cursors, partition) == [{"cursor": 0, "n": 1}, {"cursor": 1, "n": 99}])


@pytest.mark.parametrize(
    ("messages", "code"),
    [
        (["{not json"], 1007),
        (['{"type":"ack","cursor":1.5}'], 1007),
        (['{"event":"presence","data":{"scopeKey":"project:p","doc":[1]}}'], 1007),
        (["[" * 500_000], 1007),
        (["x" * 2_000_000], 1009),
        ([b"\x07abc"], 1008),
        ([b""], 1008),
        ([b"\x01not SSP2"], 1008),
        ([b"\x01SSP2\x02\x00\x01\x00\x02\xff\xff\xff\x7f"], 1009),
        ([b"\x01SSP2\x02\x00\x01\x00", *[b"\x01\x17\x40\x42\x0f\x00" + bytes(1_000_000)] * 17], 1009),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_bad_socket_is_closed_and_harms_no_other(server, partition, listen, messages, code):
    good, bad = listen(server.device(partition)), listen(server.device(partition))
    for message in messages:
        bad.socket.send(message)
    assert bad.wait_closed() == (code, [])
    good.socket.send('{"event":"from-the-future"}')
    server.device(partition).commit(task("a"))
    assert heard(good) == [["a"]]


@pytest.mark.parametrize("together", [False, True], ids=["two messages", "one message"])
def test_pipelined_rounds_close_the_socket(server, partition, listen, together):
    socket = listen(server.device(partition))
    body = socket.device.encode([commit(task("a"))])
    server.inject("hold", match=WRITE)
    for message in [body + body] if together else [body, body]:
        socket.socket.send(TAG_ROUND + message)
    assert socket.wait_closed() == (1008, [])


def test_a_round_that_never_ends_is_closed(labs, partition):
    with labs.device(partition).connect() as socket:
        socket.socket.send(b"\x01SSP2\x02\x00\x01\x00")
        socket.drain()
        labs.advance_clock(lab.app.limits.round_ms / 1000)
        assert socket.wait_closed() == (1008, [])


def test_too_many_sockets_for_one_client(server, partition):
    device = server.device(partition)
    with ExitStack() as stack:
        sockets = [stack.enter_context(device.connect()) for _ in range(8)]
        with refused("sync.websocket_connection_limit", 429):
            device.connect()
        sockets[0].socket.close()
        assert isinstance(stack.enter_context(device.connect()).hello.session_id, str)
        sockets[1].publish("project:p", {})
        assert isinstance(sockets[1].receive(), PresenceRefused)


def test_a_thousand_sockets_fit_the_isolate(partition):
    resource = pytest.importorskip("resource")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]),) * 2)
    with Server(ROOT) as server, ExitStack() as stack:
        writer, sockets = server.device(partition), []
        writer.sync()
        for n in range(1000):
            device = server.device(partition, f"actor{n}")
            device.epoch = writer.epoch
            device.subscribe(tasks, project_id=["all", f"own{n}"])
            device.subscriptions["tasks"].cursor = 0
            sockets.append(device.connect())
            stack.callback(sockets[-1].socket.close_socket)
            sockets[-1].sync()
        for row_id in ("before", "after"):
            sockets[-1].drain()
            writer.commit(task(row_id, "all"))
            assert all(socket.receive().sections["tasks"].commits for socket in sockets)
            server.evict(partition)
        assert server.heap_bytes() < 64 * 2**20


def test_a_delta_that_crosses_a_push_is_followed_by_a_wake_up(server, partition):
    device = server.device(partition)
    device.subscribe(tasks, project_id="p")
    with device.connect() as live:
        live.sync()
        live.drain()
        server.device(partition).commit(task("crossing"))
        live.send([commit(task("elsewhere", "q"))])
        assert [type(event) for event in live.drain()] == [Reply, Wake]


def test_presence_that_was_cut_inside_an_emoji_is_relayed(server, partition):
    devices = [server.device(partition) for _ in range(2)]
    for device in devices:
        device.subscribe(tasks, project_id="p")
        device.sync()
    with devices[0].connect() as talker, devices[1].connect() as listener:
        sent = {"a\udc00": "😀\ud83d", "low first": "\ude00\ud83d😀", "no escape": r"\ud83d"}
        talker.socket.send(json.dumps({"event": "presence", "data": {"scopeKey": "project:p", "doc": sent}}))
        assert listener.receive().doc == {"a�": "😀�", "low first": "��😀", "no escape": r"\ud83d"}
        assert talker.drain() == []
