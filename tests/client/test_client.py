"""The offline-first client, against a partition under CPython."""

import random
import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated

import httpx
import msgspec
import pytest

import lab
from durable import App, Copy, Delete, Index, Limits, Put, Retention, Row, Schema, Since, Table, rpc
from durable.app.mutations import changes_of
from durable.client import Client, ClientError, Rejection, Subscription, Write, bounds
from durable.protocol import responses as r
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.errors import retry_later
from durable.protocol.requests import PullHeader
from durable.rpc import ServerCommit
from support.clients import URL, Link, codes, commits_in, lose_reply, offline, put_label, put_note, put_task, titles
from support.rows import example_app, fill, labels, notes, task, tasks
from support.servers import together

schema = example_app.schema
SHORT_RETENTION = Retention(min_commits=1, min_age_ms=0, active_ms=1000)


@pytest.fixture
def link(in_process):
    return Link(in_process(example_app))


@pytest.fixture
def alice(link):
    with following(link) as client:
        yield client


@pytest.fixture
def bob(link):
    with following(link) as client:
        yield client


def following(link, path=":memory:", **options):
    client = link.client(path, **options)
    for table in (tasks, labels, notes):
        client.subscribe(table, project_id="p")
    client.sync()
    return client


@contextmanager
def fails(code, retryable=False):
    with pytest.raises(ClientError) as caught:
        yield
    assert (caught.value.code, caught.value.retryable) == (code, retryable)


def editing(edit, of="response"):
    """A hook that changes the frames of a request or a response."""

    def edited(body):
        return encode_message(2, of, edit(decode_message(body).frames))

    def hook(request, serve):
        if not request.url.path.endswith("/sync"):
            return serve(request)
        if of == "request":
            return serve(httpx.Request("POST", request.url, content=edited(request.content)))
        return httpx.Response(200, content=edited(serve(request).content))

    return hook


def asking(**limits):
    return editing(lambda frames: [PullHeader(**limits) if isinstance(f, PullHeader) else f for f in frames], "request")


def only_pulling(project):
    wanted = {"project_id": [project]}
    return editing(lambda frames: [f for f in frames if getattr(f, "scopes", wanted) == wanted], "request")


def server_write(world, key, *mutations):
    body = msgspec.msgpack.encode(ServerCommit(key, 1, changes_of(mutations)))
    verdict, _ = world.ask(rpc.COMMIT, identity=world.identity("server"), body=body)
    assert verdict.seq


def test_writes_show_at_once_and_reach_others_on_sync(link, alice, bob):
    before = len(link.requests)
    first = alice.commit([put_task("a", "one"), put_task("b", "two")])
    second = alice.commit([put_task("a", "uno"), Delete(tasks, "b")])
    assert len(link.requests) == before
    assert (titles(alice), alice.pending(), alice.version(tasks, "a")) == ({"a": "uno"}, [first, second], 2)
    assert alice.outcome(second).writes[1] == Write("tasks", "b", None)
    assert alice.sync() and bob.sync()
    assert titles(alice) == titles(bob) == {"a": "uno"}
    assert (alice.pending(), bob.version(tasks, "a"), bob.get(tasks, "b")) == ([], 2, None)
    assert (alice.outcome(second).status, alice.outcome(second).commit_seq) == ("applied", 2)
    assert alice.outcome("unknown") is None


def test_a_rejection_is_undone_kept_and_resolved(link, tmp_path):
    with following(link, tmp_path / "db") as client:
        client.commit([put_task("a", "kept"), put_task("b", "kept")])
        client.sync()
        bad = client.commit([Delete(tasks, "a"), put_task("b", "lost"), put_task("c", "x" * 201)])
        client.commit([put_task("d", "later")])
        client.sync()
        assert titles(client) == {"a": "kept", "b": "kept", "d": "later"}
    with link.client(tmp_path / "db") as client:
        (outcome,) = client.rejected()
        why = outcome.rejection
        assert (outcome.commit_id, why.code, why.index) == (bad, "task.title_too_long", 2)
        assert why.details == {"fieldPaths": ["title"]}
        assert [write.row_id for write in outcome.writes] == ["a", "b", "c"]
        with pytest.raises(ValueError, match="another scope"):
            client.resolve(bad, [put_task("a", project="q")])
        assert client.outcome(bad).status == "rejected"
        assert client.resolve(bad) is None
        assert (client.rejected(), client.outcome(bad).status) == ([], "resolved")
        with pytest.raises(ValueError, match="not a rejected commit"):
            client.resolve(bad)


def test_a_conflict_has_the_servers_row_and_stops_the_edits_built_on_it(alice, bob):
    alice.commit([put_task("a", "first")])
    alice.sync(), bob.sync()
    alice.commit([put_task("a", "alice", if_version=1)])
    for title in ("bob", "bob again", "and again"):
        bob.commit([put_task("a", title, if_version=bob.version(tasks, "a"))])
    alice.sync(), bob.sync()
    # Bob's second edit names version 2, which is now Alice's.
    assert codes(bob) == ["sync.version_conflict", "client.depends_on_rejected", "client.depends_on_rejected"]
    conflict = bob.rejected()[0]
    assert (conflict.rejection.server_version, conflict.rejection.server_row["title"]) == (2, "alice")
    assert titles(bob) == {"a": "alice"}
    bob.resolve(conflict.commit_id, [put_task("a", "both", if_version=2)])
    bob.commit([put_task("a", "both, twice", if_version=bob.version(tasks, "a"))])
    bob.sync(), alice.sync()
    assert (titles(alice), alice.version(tasks, "a")) == ({"a": "both, twice"}, 4)


def test_a_pending_row_may_collide_with_the_servers_in_a_unique_index(link, alice, bob):
    alice.commit([put_label("a", "red")])
    alice.sync()

    def write_meanwhile(request, serve):
        bob.commit([put_label("b", "red")])
        return serve(request)

    link.once(write_meanwhile)
    bob.sync()
    assert (codes(bob), [row.id for row in bob.rows(labels)]) == (["sync.constraint_violation"], ["a"])


def test_an_applied_write_stays_visible_until_the_pull_brings_it(link, alice):
    commit_id = alice.commit([put_task("a", "mine")])
    link.once(editing(lambda frames: [*frames[:4], r.ErrorFrame.of(retry_later())]))
    with fails("sync.idempotency_cache_miss", retryable=True):
        alice.sync()
    assert (alice.outcome(commit_id).status, titles(alice)) == ("applied", {"a": "mine"})
    link.world.device("bob").commit(task("a", title="theirs"))
    alice.sync()
    assert (titles(alice), alice.version(tasks, "a")) == ({"a": "theirs"}, 2)


def postpone(request, serve):
    header = decode_message(serve(httpx.Request("POST", request.url, content=without_commits(request))).content)
    record = r.Failed(0, "sync.idempotency_cache_miss", "later", retryable=True)
    results = [r.PushResult(commit.client_commit_id, "rejected", None, [record]) for commit in commits_in(request)]
    return httpx.Response(200, content=encode_message(2, "response", [header.frames[0], *results]))


def without_commits(request):
    return encode_message(2, "request", [decode_message(request.content).frames[0], PullHeader()])


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (lose_reply, "sync.transport_failed"),
        (postpone, "sync.idempotency_cache_miss"),
        (lambda request, serve: httpx.Response(503, json=retry_later().as_json()), "sync.idempotency_cache_miss"),
        (lambda request, serve: httpx.Response(502, text="<html>"), "sync.transport_failed"),
        (lambda request, serve: httpx.Response(200, text="<html>Sign in to the wifi"), "client.bad_reply"),
        (lambda request, serve: httpx.Response(200, content=serve(request).content[:-9]), "client.bad_reply"),
        (editing(lambda frames: frames[:1]), "client.bad_reply"),
    ],
)
def test_a_passing_fault_loses_no_commit_and_doubles_none(link, alice, fault, code):
    commit_id = alice.commit([put_task("a")])
    link.once(fault)
    with fails(code, retryable=True):
        alice.sync()
    assert (alice.pending(), alice.rejected(), titles(alice)) == ([commit_id], [], {"a": "t"})
    alice.sync()
    assert (alice.outcome(commit_id).commit_seq, alice.version(tasks, "a")) == (1, 1)


def test_retries_back_off_and_honour_retry_after(link, monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    waits = iter([{}, {}, {"retry-after": "7"}, {"retry-after": "9999"}, {}])
    link.hook = lambda request, serve: httpx.Response(503, json=retry_later().as_json(), headers=next(waits))
    with link.client(retries=4) as client, fails("sync.idempotency_cache_miss", retryable=True):
        client.sync()
    assert 0.25 <= slept[0] <= 0.5 <= slept[1] <= 1
    assert slept[2:] == [7, bounds.MAX_DELAY_SECONDS]


def test_a_commit_that_could_never_pass_is_refused_when_written(link):
    limits = Limits(row_bytes=1000, commit_bytes=2500, request_operations=5, request_bytes=2400, blob_bytes=3)
    big = [put_task(str(n), "x" * 900) for n in range(3)]
    with link.client(limits=limits) as client:
        for mutations, code, index in [
            ([put_task(str(n)) for n in range(6)], "sync.too_many_operations", 5),
            ([put_task("a"), put_task("b", "x" * 1000)], "sync.invalid_request", 1),
            (big, "sync.invalid_request", 2),
            ([*big[:2], put_task("c", "x" * 500)], "sync.invalid_request", 0),
            ([Delete(tasks, "é" * 513)], "sync.invalid_request", 0),
            ([Put(tasks, tasks.row("a", "p", "t", False, None, "{not json"))], "sync.invalid_request", 0),
            ([put_note("a", "not a reference")], "sync.invalid_request", 0),
            ([Delete(lab.items, "a")], "sync.unknown_table", 0),
        ]:
            with pytest.raises(Rejection) as caught:
                client.commit(mutations)
            assert (caught.value.code, caught.value.index) == (code, index)
        for mutations in (
            [],
            ["text"],
            [put_task("a", if_absent=True)],
            [put_task("a", columns=["title"])],
            [Delete(tasks, "a", if_version=1)],
            [Copy(tasks, {"project_id": "p"}, id_prefix="x")],
            [put_task("a"), put_task("a", project="q")],
        ):
            with pytest.raises(ValueError):
                client.commit(mutations)
        with pytest.raises(ValueError, match="larger than 3"):
            client.put_blob(b"four")
        assert (client.pending(), titles(client)) == ([], {})


def test_batches_keep_to_the_limits(link):
    with following(link, limits=Limits(request_operations=4, request_bytes=2000)) as client:
        for n in range(10):
            client.commit([put_task(f"a{n}"), put_task(f"b{n}")])
        client.sync()
        assert link.batches() == [2] * 5
        link.requests.clear()
        for n in range(4):
            client.commit([Put(notes, notes.row(str(n), "p", "x" * 680))])
        client.sync()
        assert link.batches() == [2, 2]
        assert max(len(request.content) for request in link.requests) <= 2000


def test_batches_shrink_to_a_stricter_server_and_no_commit_blocks_the_rest(in_process):
    link = Link(in_process(App(schema, limits=Limits(request_operations=3, request_bytes=3000))))
    with following(link) as client:
        for n in range(5):
            client.commit([put_task(f"a{n}")])
        client.commit([put_task(f"many{n}") for n in range(4)])
        client.commit([put_task("long", "x" * 3000)])
        client.commit([put_task("fits alone", "x" * 2700)])
        client.sync()
        assert codes(client) == ["sync.too_many_operations", "sync.invalid_request"]
        assert list(titles(client)) == ["a0", "a1", "a2", "a3", "a4", "fits alone"]


def test_the_outbox_and_the_outcomes_are_bounded(alice, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_OUTBOX_COMMITS", 4)
    monkeypatch.setattr(bounds, "KEPT_OUTCOMES", 2)
    ids = [alice.commit([put_task(str(n), "x" * (201 - n))]) for n in range(4)]
    with fails("client.outbox_full"):
        alice.commit([put_task("more")])
    alice.sync()
    assert [getattr(alice.outcome(each), "status", None) for each in ids] == ["rejected", None, "applied", "applied"]


def test_revocation_purges_that_scope_and_its_blobs(link, alice):
    for table in (tasks, notes):
        alice.subscribe(table, project_id=["p", "q"])
    lost, kept = alice.put_blob(b"lost"), alice.put_blob(b"kept")
    alice.commit([put_task("a"), put_task("b", project="q"), put_note("n", lost, "q"), put_note("m", kept)])
    alice.sync()
    link.scopes = {"project_id": ["p"]}
    alice.commit([put_task("b", "too late", "q")])
    alice.sync()
    assert (list(titles(alice)), codes(alice), alice.get_blob(kept)) == (["a"], ["sync.forbidden"], b"kept")
    assert Subscription("tasks", {"project_id": "q"}, "revoked") in alice.subscriptions()
    with fails("blob.forbidden"):
        alice.get_blob(lost)
    link.scopes = {"project_id": ["*"]}
    alice.sync()
    assert list(titles(alice)) == ["a"]
    alice.subscribe(tasks, project_id="q")
    assert Subscription("tasks", {"project_id": "q"}, "loading") in alice.subscriptions()
    alice.sync()
    assert titles(alice) == {"a": "t", "b": "t"}


def test_unsubscribing_drops_rows_but_not_pending_writes_or_shared_rows(in_process):
    link = Link(in_process(App(lab.schema)))
    with link.client() as client:
        client.subscribe(lab.items, org_id="o")
        client.subscribe(lab.items, projectId="p")
        client.commit([Put(lab.items, lab.Item(name, "o", name[0])) for name in ("p1", "q1", "q2")])
        client.sync()
        client.commit([Put(lab.items, lab.Item("q2", "o", "q", "edited"))])
        client.unsubscribe(lab.items, org_id="o")
        assert [row.id for row in client.rows(lab.items)] == ["p1", "q2"]
        client.sync()
        assert [row.id for row in client.rows(lab.items)] == ["p1"]
        assert link.world.sql("SELECT kind FROM items WHERE id = 'q2'") == [("edited",)]


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_a_row_that_the_server_moves_between_two_subscriptions_survives(link, order):
    with link.client() as client:
        client.subscribe(tasks, project_id=list(order))
        client.sync()
        server_write(link.world, "1", put_task("a", "old"))
        server_write(link.world, "2", put_task("a", "edited"), put_task("a", "moved", "q"))
        for project in order:  # One at a time, so that the server cannot put them in order.
            link.hook = only_pulling(project)
            client.sync()
        assert client.rows(tasks) == [tasks.row("a", "q", "moved", False)]


def test_bad_subscriptions_are_refused(link):
    with link.client(limits=Limits(subscriptions=2)) as client:
        client.subscribe(tasks, project_id="p")
        for scopes in ({}, {"colour": "red"}, *({"project_id": bad} for bad in ("*", "", None, ["a", "b"], range(9)))):
            with pytest.raises(ValueError):
                client.subscribe(tasks, **scopes)
        with pytest.raises(ValueError, match="not in the client's schema"):
            client.subscribe(lab.items, org_id="o")
        assert client.subscriptions() == [Subscription("tasks", {"project_id": "p"}, "loading")]


def test_a_new_epoch_drops_the_rows_and_replays_the_outbox(link, alice):
    alice.commit([put_task("a"), put_task("lost in the restore")])
    alice.sync()
    alice.commit([put_task("a", "sent")])
    link.once(lose_reply)
    with fails("sync.transport_failed", retryable=True):
        alice.sync()
    alice.commit([put_task("b", "unsent")])
    link.world.sql("DELETE FROM tasks WHERE id != 'a'")
    link.world.ask(rpc.ROTATE_EPOCH)
    alice.sync()
    assert (titles(alice), alice.version(tasks, "a"), alice.pending()) == ({"a": "sent", "b": "unsent"}, 2, [])


def test_a_cursor_behind_the_horizon_bootstraps_again(in_process):
    link = Link(in_process(App(schema, retention=SHORT_RETENTION)))
    other = link.world.device("bob")
    with following(link) as client:
        client.commit([put_task("a")])
        client.sync()
        server_write(link.world, "1", Delete(tasks, "a"))
        other.push([task("b")], [task("c")])
        link.world.pass_time(3 * 86_400_000)
        assert link.world.sql("SELECT min(seq) FROM _sync_commits") == [(4,)]
        client.sync()
        assert list(titles(client)) == ["b", "c"]


@pytest.mark.parametrize(("accept", "downloads"), [(1, 0), (2, 3), (7, 1)], ids=["inline", "rows", "image"])
def test_every_form_of_bootstrap_goes_under_pending_writes(link, accept, downloads):
    fill(link.world.device("bob"), (task(f"{n:02}", done=n == 3) for n in range(25)))
    with link.client() as client:
        client.subscribe(tasks, project_id="p")

        def hook(request, serve):
            return asking(limit_snapshot_rows=10, max_snapshot_pages=1, accept=accept)(request, serve)

        def write_during_the_pull(request, serve):
            link.hook = hook
            client.commit([put_task("01", "mine"), Delete(tasks, "02")])
            return hook(request, serve)

        link.once(write_during_the_pull, when=lambda request: len(link.requests) == 2)
        client.sync()
        assert sum("/segments/" in request.url.path for request in link.requests) == downloads
        assert (len(titles(client)), titles(client)["01"], client.version(tasks, "01")) == (24, "mine", 2)
        assert client.get(tasks, "03").done is True


def test_a_bootstrap_that_the_server_starts_over_forgets_its_first_pages(in_process):
    link = Link(in_process(App(schema, retention=SHORT_RETENTION)))
    other = link.world.device("bob")
    fill(other, map(task, "abc"))
    one_row = asking(limit_snapshot_rows=1, max_snapshot_pages=1)
    with link.client() as client:
        client.subscribe(tasks, project_id="p")
        link.hook = lambda request, serve: httpx.Response(502) if titles(client) else one_row(request, serve)
        with fails("sync.transport_failed", retryable=True):
            client.sync()
        assert (list(titles(client)), client.subscriptions()[0].status) == (["a"], "loading")
        server_write(link.world, "1", Delete(tasks, "a"))
        other.commit(task("d"))
        link.world.pass_time(3 * 86_400_000)
        link.hook = one_row
        client.sync()
        assert list(titles(client)) == ["b", "c", "d"]


def test_a_damaged_segment_is_not_applied(link):
    fill(link.world.device("bob"), (task(str(n)) for n in range(1001)))
    with link.client() as client:
        client.subscribe(tasks, project_id="p")
        flipped = lambda request, serve: httpx.Response(200, content=serve(request).content[:-1] + b"!")  # noqa: E731
        link.once(flipped, when=lambda request: request.method == "GET")
        with fails("client.bad_reply", retryable=True):
            client.sync()
        assert titles(client) == {}
        client.sync()
        assert len(titles(client)) == 1001


class Old(Row):
    id: str
    project_id: str
    colour: str | None = None


class New(Row):
    id: str
    project_id: str
    due: Annotated[int | None, Since(2)] = None


def version(number, row, *names, indexes=()):
    tables = [Table(name, row, scopes=["project:{project_id}"], indexes=indexes) for name in names]
    return Schema(version=number, floor=number, tables=tables), *tables


def test_a_schema_bump_keeps_the_outbox(in_process, tmp_path):
    (one, old, gone), (two, new) = version(1, Old, "things", "gone"), version(2, New, "things")
    link = Link(in_process(App(two)))
    with link.client(tmp_path / "db", one) as client:
        client.subscribe(old, project_id="p")
        client.subscribe(gone, project_id="p")
        for table, row in ((old, Old("a", "p", "red")), (gone, Old("b", "p")), (old, Old("c", "p"))):
            client.commit([Put(table, row)])
        with fails("sync.client_schema_unsupported"):
            client.sync()
        assert len(client.pending()) == 3
    with link.client(tmp_path / "db", two) as client:
        assert client.rows(new) == [New("c", "p")]
        assert codes(client) == ["sync.outbox_incompatible"] * 2
        assert client.rejected()[0].writes[0].values["colour"] == "red"
        client.sync()
        assert link.world.sql("SELECT id FROM things") == [("c",)]
        assert client.sql("SELECT name FROM sqlite_master WHERE name LIKE '%gone'") == []
    indexed, _ = version(2, New, "things", indexes=[Index("by_due", "due")])
    with link.client(tmp_path / "db", indexed) as client:
        assert client.rows(new) == [New("c", "p")]
        assert "by_due" in client.sql("EXPLAIN QUERY PLAN SELECT id FROM things WHERE due = 1")[0]["detail"]


def test_other_columns_under_the_same_version_are_noticed(in_process):
    link = Link(in_process(App(version(2, New, "things")[0])))
    mine, things = version(2, Old, "things")
    with link.client(schema=mine) as client, fails("sync.schema_mismatch"):
        client.subscribe(things, project_id="p")
        client.sync()


def test_odd_names_and_values_make_the_round_trip(in_process):
    link = Link(in_process(App(lab.schema)))
    odd = '\'; DROP TABLE samples; -- \0 "é" 😀'
    rows = [lab.Sample(odd, odd, odd, 2**53 - 1, float("inf"), True, '{"a": 1.0}', b"\0\xff"), lab.Sample("007", odd)]
    with link.client() as writer, link.client() as reader:
        for client in (writer, reader):
            client.subscribe(lab.samples, project_id=odd)
            client.subscribe(lab.numbered, shelf=[1, 2])
        writer.commit([*(Put(lab.samples, row) for row in rows), Put(lab.numbered, lab.Numbered(-5, 2, "12"))])
        with pytest.raises(ValueError, match="no id of select"):
            writer.commit([Delete(lab.numbered, "five")])
        writer.sync()
        link.hook = asking(accept=2)
        reader.sync()
        for client in (writer, reader):
            assert (client.rows(lab.samples), client.get(lab.numbered, -5)) == (rows, lab.Numbered(-5, 2, "12"))
            assert client.sql("SELECT id FROM samples WHERE text = :text", {"text": odd}) == [{"id": odd}]


def test_sql_reads_and_only_reads(alice):
    alice.commit([put_task("a", priority=2), put_task("b")])
    assert alice.sql("SELECT * FROM tasks WHERE id IN (SELECT value FROM json_each(?))", ['["a"]']) == [
        {"id": "a", "project_id": "p", "title": "t", "done": 0, "priority": 2, "meta": None}
    ]
    assert alice.sql("SELECT max(_sync_version) AS version FROM tasks") == [{"version": 1}]
    for statement in ("DELETE FROM tasks", "DROP TABLE labels", "BEGIN", "PRAGMA user_version = 9", "VACUUM"):
        with pytest.raises(sqlite3.DatabaseError):
            alice.sql(statement)
    alice.commit([put_task("c")])
    assert len(alice.rows(tasks)) == 3


def test_blobs_work_offline_and_go_up_before_their_commit(link, bob, tmp_path):
    with following(link, tmp_path / "db", blob_cache_bytes=1) as client:
        reference = client.put_blob(b"picture", media_type="image/png", name="é.png")
        client.put_blob(b"never used")
        client.commit([put_note("n", reference)])
    with link.client(tmp_path / "db", blob_cache_bytes=1) as client:
        link.requests.clear()
        assert (client.get_blob(reference), link.requests) == (b"picture", [])
        client.sync()
        client.commit([put_note("n", reference, title="renamed")])
        client.sync()
    bob.sync()
    assert bob.get_blob(bob.get(notes, "n").attachment) == bob.get_blob(reference) == b"picture"
    assert [request.method for request in link.requests if "/blobs/" in request.url.path] == ["PUT", "GET"]


def test_the_blob_cache_drops_only_what_nothing_needs(link, monkeypatch):
    with following(link, blob_cache_bytes=10) as client:
        used, dropped, refused, waiting = (client.put_blob(bytes([n]) * 4) for n in range(4))
        client.commit([put_note("a", used), put_note("b", dropped)])
        client.commit([Delete(notes, "b")])
        client.commit([put_note("c", refused), put_task("t", "x" * 201)])
        client.sync()
        client.put_blob(b"pressure")
        assert [len(client.get_blob(each)) for each in (used, refused, waiting)] == [4, 4, 4]
        with fails("blob.forbidden"):
            client.get_blob(dropped)
        monkeypatch.setattr("durable.client.blobs.UNUSED_ATTACHMENT_SECONDS", -1)
        client.put_blob(b"a day later")
        with fails("blob.not_found"):
            client.get_blob(waiting)


def test_a_blob_that_the_server_will_not_take_rejects_only_its_commit(link, alice):
    alice.commit([put_task("a"), put_note("n", alice.put_blob(b"big"))])
    alice.commit([put_task("b")])
    link.once(lambda request, serve: httpx.Response(413, text="too large"), when=lambda each: each.method == "PUT")
    alice.sync()
    assert (codes(alice), alice.rejected()[0].rejection.index, list(titles(alice))) == (["blob.too_large"], 1, ["b"])


def test_a_reply_is_bounded(link, alice):
    link.hook = lambda request, serve: httpx.Response(200, content=iter(lambda: bytes(1 << 20), None))
    with fails("client.reply_too_large"):
        alice.sync()


def test_sync_returns_while_others_keep_writing(link, alice, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_PULL_ROUNDS", 3)
    other = link.world.device("bob")
    link.hook = lambda request, serve: other.commit(task("busy")) and serve(request)
    assert alice.sync() is False
    assert alice.version(tasks, "busy") == 3


def test_the_file_is_for_one_client_of_a_known_format(link, tmp_path):
    path = tmp_path / "db"
    (tmp_path / "alias").symlink_to(path)
    with link.client(path) as client:
        client.commit([put_task("a")])
        with fails("client.replica_in_use"):
            link.client(tmp_path / "alias")
        with closing(sqlite3.connect(path)) as reader:
            assert reader.execute("SELECT id FROM tasks").fetchall() == [("a",)]
    with fails("client.closed"):
        client.pending()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(1,)]
        database.execute("PRAGMA user_version = 2")
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE tasks (mine)")
    (tmp_path / "text").write_text("not a database" * 100)
    for name, code in (("db", "too_new"), ("other", "unreadable"), ("text", "unreadable")):
        before = (tmp_path / name).read_bytes()
        with fails(f"client.replica_{code}"):
            link.client(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    for url in ("sync.test", "ws://sync.test", f"{URL}?token=1"):
        with pytest.raises(ValueError, match="must look like"):
            Client(url, schema, ":memory:")


def test_threads_share_a_client(link, alice):
    def work(name):
        for n in range(10):
            alice.commit([put_task(f"{name}{n}")])
            alice.sync()
            assert alice.get(tasks, f"{name}{n}")

    together(*(lambda name=name: work(name) for name in "abcd"))
    assert link.world.sql("SELECT count(*), max(_sync_version) FROM tasks") == [(40, 1)]


@pytest.mark.parametrize("seed", range(4))
def test_replicas_converge_after_random_work_on_a_bad_network(link, seed):
    dice = random.Random(seed)
    clients = [link.client() for _ in range(3)]
    small_pulls = asking(limit_commits=2, limit_snapshot_rows=2, max_snapshot_pages=1)

    def flaky(request, serve):
        response = small_pulls(request, serve)
        if dice.random() < 0.3:
            raise httpx.ReadError("lost")
        return response

    link.hook, ids = flaky, []
    for step in range(200):
        client, row_id, project, roll = dice.choice(clients), dice.choice("abcdef"), dice.choice("pq"), dice.random()
        project = getattr(client.get(tasks, row_id), "project_id", project)
        if roll < 0.45:
            based = dice.choice([None, client.version(tasks, row_id)])
            write = put_task(row_id, str(step) * dice.choice([1, 1, 1, 201]), project, if_version=based)
            ids.append((client, client.commit([write if roll < 0.38 else Delete(tasks, row_id)])))
        elif roll < 0.6:
            (client.subscribe if roll < 0.57 else client.unsubscribe)(tasks, project_id=project)
        elif roll < 0.65:
            server_write(link.world, str(step), put_task(row_id, f"server {step}", dice.choice("pq")))
        elif roll < 0.66:
            link.world.ask(rpc.ROTATE_EPOCH)
        else:
            try:
                client.sync()
            except ClientError as error:
                assert error.retryable
    link.hook = small_pulls
    for client in clients * 2:
        client.subscribe(tasks, project_id=["p", "q"])
        client.sync()
    stored = link.world.sql("SELECT id, project_id, title, _sync_version FROM tasks ORDER BY id")
    for client in clients:
        assert [(t.id, t.project_id, t.title, client.version(tasks, t.id)) for t in client.rows(tasks)] == stored
        assert client.sql("SELECT 1 FROM _sync_writes UNION SELECT 1 FROM _sync_base_tasks") == []
    applied = [seq for client, commit_id in ids if (seq := client.outcome(commit_id).commit_seq)]
    assert len(set(applied)) == len(applied) == len(ids) - sum(len(client.rejected()) for client in clients)


@pytest.mark.parametrize("ending", ["unsubscribed", "revoked"])
def test_a_subscription_that_ends_half_loaded_costs_another_no_rows(in_process, ending):
    link = Link(in_process(App(lab.schema)))
    with link.client() as client:
        client.subscribe(lab.items, projectId="p")
        client.commit([Put(lab.items, lab.Item(name)) for name in "abc"])
        client.sync()
        client.subscribe(lab.items, org_id="o")
        pages = iter([asking(limit_snapshot_rows=1, max_snapshot_pages=1, accept=1), offline])
        link.hook = lambda request, serve: next(pages)(request, serve)
        with fails("sync.transport_failed", retryable=True):
            client.sync()
        link.hook = lambda request, serve: serve(request)
        if ending == "revoked":
            link.scopes = {"projectId": ["p"]}
        else:
            client.unsubscribe(lab.items, org_id="o")
        assert client.sync()
        assert [row.id for row in client.rows(lab.items)] == ["a", "b", "c"]


def test_revocation_reaches_conflicts_and_the_blobs_they_pin(link, alice, bob):
    secret = bob.put_blob(b"secret")
    bob.commit([put_task("a", "secret"), put_task("b", "still granted", "q"), put_note("n", secret)])
    bob.sync(), alice.sync()
    alice.get_blob(secret)
    lost = alice.commit([put_task("a", if_version=0), put_note("n", secret, title="mine")])
    alice.commit([put_task("b", project="q", if_version=0)])
    alice.sync()
    link.scopes = {"project_id": ["q"]}
    alice.sync()
    assert [(each.rejection.server_row or {}).get("title") for each in alice.rejected()] == [None, "still granted"]
    alice.resolve(lost)
    with fails("blob.forbidden"):
        alice.get_blob(secret)
