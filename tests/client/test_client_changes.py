"""The offline-first client's outbox when schemas, grants and the app's mind change."""

from typing import Annotated

import httpx
import pytest
from msgspec.structs import replace

from durable import App, Put, Row, Schema, Since, Table
from durable.client import ClientError
from durable.protocol.envelope import decode_message, encode_message
from durable.protocol.errors import retry_later
from support.clients import Link, codes, commits_in, lose_reply, offline


class Old(Row):
    id: str
    project_id: str
    title: str


class New(Row):
    id: str
    project_id: str
    title: str
    due: Annotated[int | None, Since(2)] = None


old, new = (Table("things", row, scopes=["project:{project_id}"]) for row in (Old, New))
ONE, TWO = Schema(version=1, tables=[old]), Schema(version=2, tables=[new])


@pytest.fixture
def link(in_process):
    return Link(in_process(App(TWO)))


@pytest.fixture
def opened(link, tmp_path):
    """Opens Alice's file under a schema."""

    def open_under(schema):
        client = link.client(tmp_path / "db", schema)
        client.subscribe(schema.tables["things"], project_id="p")
        return client

    return open_under


def write(link, row):
    with link.client() as bob:
        bob.commit([Put(new, row)])
        bob.sync()


def stored(link):
    return link.world.sql("SELECT id, title, due FROM things ORDER BY id")


def without_the_pull(request, serve):
    frames = [decode_message(request.content).frames[0], *commits_in(request)]
    return serve(httpx.Request("POST", request.url, content=encode_message(2, "request", frames)))


def sync_with(fault, link, client):
    link.once(fault, when=commits_in)
    with pytest.raises(ClientError):
        client.sync()


@pytest.mark.parametrize("fault", [lose_reply, offline])
def test_a_sent_commit_that_no_longer_fits_gets_its_true_outcome(link, opened, fault):
    with opened(TWO) as client:
        sent = client.commit([Put(new, New("a", "p", "sent", 1))])
        sync_with(fault, link, client)
        client.commit([Put(new, New("a", "p", "next"), if_version=1)])
    with opened(ONE) as client:
        assert client.outcome(sent).status == "pending"
        client.sync()
        if fault is lose_reply:
            assert (client.outcome(sent).status, stored(link)) == ("applied", [("a", "sent", 1)])
            assert codes(client) == ["sync.outbox_incompatible"]  # The next one clears what it has set.
        else:
            assert (codes(client), stored(link)) == (["sync.outbox_incompatible", "client.depends_on_rejected"], [])
            assert (client.outcome(sent).writes[0].values["due"], client.rows(old)) == (1, [])


@pytest.mark.parametrize("story", ["rejected", "resolved", "covered", "applied"])
def test_a_predicted_version_holds_only_with_its_commits(link, opened, story):
    write(link, New("a", "p", "first"))
    with opened(TWO) as client:
        client.sync()
        first = client.commit([Put(new, New("a", "p", "alice"), if_version=1)])
        if story == "covered":
            client.commit([Put(new, New("a", "p", "whatever is there"))])
        version, row = client.version(new, "a"), client.get(new, "a")
        if story != "applied":
            write(link, New("a", "p", "bob"))
        client.sync()
        if story == "resolved":
            client.resolve(first)
        assert client.version(new, "a") == version
        before, late = stored(link), client.commit([Put(new, replace(row, title="form"), if_version=version)])
        client.sync()
        if story == "applied":
            assert stored(link) == [("a", "form", None)]
        else:
            assert (client.outcome(late).rejection.code, stored(link)) == ("client.depends_on_rejected", before)


@pytest.mark.parametrize("conditional", [True, False])
@pytest.mark.parametrize("edited_again", ["never", "before the sync", "after the sync"])
def test_a_write_leaves_alone_the_columns_it_did_not_know(link, opened, conditional, edited_again):
    write(link, New("a", "p", "first", 99))
    with opened(ONE) as client:
        client.sync()
        client.commit([Put(old, Old("a", "p", "old"), if_version=1 if conditional else None)])
        client.commit([Put(old, Old("b", "p", "added"))])
    with opened(TWO) as client:
        version = client.version(new, "a") if conditional or edited_again == "after the sync" else None
        edit = Put(new, replace(client.get(new, "a"), title="new"), if_version=version)
        if edited_again == "after the sync":
            client.sync()
        if edited_again != "never":
            client.commit([edit])
        client.sync()
        # With no row to count from, the predicted version is too low, and conflicts.
        title = "old" if edited_again == "never" or (version and not conditional) else "new"
        assert stored(link) == [("a", title, 99), ("b", "added", None)]
        client.commit([Put(new, replace(client.get(new, "a"), due=None))])
        client.sync()
        assert stored(link)[0] == ("a", title, None)


def test_unknown_columns_are_not_guessed(link, opened):
    write(link, New("a", "q", "outside", 99))
    write(link, New("b", "p", "taken", 98))
    with opened(ONE) as client:
        client.commit([Put(old, Old("b", "p", "conflicts"), if_version=0)])
        client.sync()
        client.commit([Put(old, Old("a", "q", "edited"))])
        client.commit([Put(old, Old("c", "q", "added"), if_version=0)])
    with opened(TWO) as client:
        client.sync()
        assert codes(client) == ["sync.version_conflict", "sync.outbox_incompatible"]
        assert client.rejected()[0].rejection.server_row is None
        assert stored(link) == [("a", "outside", 99), ("b", "taken", 98), ("c", "added", None)]


def test_a_stuck_commit_blocks_no_pull_and_can_be_cancelled(link, opened):
    def choke(request, serve):
        return httpx.Response(503, json=retry_later().as_json()) if b"poison" in request.content else serve(request)

    write(link, New("bob", "p", "theirs"))
    link.hook = choke
    with opened(TWO) as client:
        _, stuck, last = (client.commit([Put(new, New(name, "p", "t"))]) for name in ("before", "poison", "later"))
        for _ in range(2):
            with pytest.raises(ClientError):
                client.sync()
            assert client.get(new, "bob")
        assert client.pending() == [stuck, last]
        client.cancel(stuck)
        client.sync()
        assert codes(client) == ["client.cancelled"]
        assert [row.id for row in client.rows(new)] == ["before", "bob", "later"]
        with pytest.raises(ValueError, match="not a pending commit"):
            client.cancel(last)


def test_cancelling_tells_the_truth(link, opened):
    late = []
    with opened(TWO) as client:
        client.cancel(client.commit([Put(new, New("unsent", "p", "t"))]))
        assert (codes(client), client.rows(new)) == (["client.cancelled"], [])
        for name, fault, status in (
            ("applied", lose_reply, "applied"),
            ("delayed", lambda request, serve: offline(late.append(request), serve), "rejected"),
        ):
            commit_id = client.commit([Put(new, New(name, "p", "t"))])
            sync_with(fault, link, client)
            client.cancel(commit_id)
            assert client.outcome(commit_id).status == "pending"
            client.sync()
            assert client.outcome(commit_id).status == status
    link.http.send(late[0])
    assert stored(link) == [("applied", "t", None)]


def test_a_pull_that_holds_an_unanswered_write_does_not_count_it_twice(link, opened):
    with opened(TWO) as client:
        client.commit([Put(new, New("a", "p", "t"))])
        sync_with(lambda request, serve: serve(request) and httpx.Response(502), link, client)
        assert (len(client.pending()), client.version(new, "a")) == (1, 1)


def test_a_client_ahead_of_the_server_says_so(link):
    with link.client(schema=Schema(version=3, tables=[new])) as client, pytest.raises(ClientError) as caught:
        client.sync()
    assert caught.value.message == "the server is behind: it has schema version 2, and this client has 3"


def test_an_edit_over_a_cancelled_but_applied_write_keeps_unknown_columns(link, opened):
    write(link, New("a", "p", "first", 99))
    with opened(ONE) as client:
        client.sync()
        sent = client.commit([Put(old, Old("a", "p", "sent"))])
        sync_with(lose_reply, link, client)
        client.commit([Put(old, Old("a", "p", "next"))])
        client.cancel(sent)
    with opened(TWO) as client:
        link.once(without_the_pull, when=commits_in)
        client.sync()
    assert stored(link) == [("a", "next", 99)]


def going_back(link, opened, *rows, synced=True, **options):
    """Commits each row under version 2, and syncs under version 1."""
    with opened(TWO) as client:
        if synced:
            client.sync()
        for row in rows:
            client.commit([Put(new, row, **options)])
    with opened(ONE) as client:
        client.sync()
        assert client.pending() == []
        return [(each.rejection.code, each.writes[0].values["due"]) for each in client.rejected()]


@pytest.mark.parametrize("synced", [True, False])
@pytest.mark.parametrize("if_version", [None, 1])
def test_a_write_that_clears_a_newer_column_is_not_half_applied(link, opened, synced, if_version):
    write(link, New("a", "p", "first", 99))
    rejected = going_back(link, opened, New("a", "p", "cleared"), synced=synced, if_version=if_version)
    assert (rejected, stored(link)) == ([("sync.outbox_incompatible", None)], [("a", "first", 99)])


def test_nor_is_an_edit_on_top_of_it(link, opened):
    write(link, New("a", "p", "first", 99))
    assert len(going_back(link, opened, New("a", "p", "cleared"), New("a", "p", "edited"))) == 2
    assert stored(link) == [("a", "first", 99)]


@pytest.mark.parametrize("synced", [True, False])
def test_writes_with_nothing_to_clear_go_through(link, opened, synced):
    write(link, New("a", "p", "first"))
    rows = [New("b", "p", "added"), New("b", "p", "edited"), *([New("a", "p", "edited")] if synced else [])]
    assert going_back(link, opened, *rows, synced=synced) == []
    assert stored(link) == [("a", "edited" if synced else "first", None), ("b", "edited", None)]


def test_going_back_and_forth_loses_nothing(in_process, tmp_path):
    extras = Table("extras", Old, scopes=["project:{project_id}"], since=2)
    link = Link(in_process(App(newer := Schema(version=2, tables=[new, extras]))))
    write(link, New("a", "p", "first", 99))
    with link.client(tmp_path / "db") as client:
        for table in (new, extras):
            client.subscribe(table, project_id="p")
        client.commit([Put(extras, Old("x", "p", "synced"))])
        client.sync()
        client.commit([Put(new, New("a", "p", "cleared"))])
        client.commit([Put(new, New("b", "p", "set", 5)), Put(extras, Old("y", "p", "queued"))])
    for schema in (ONE, newer, ONE):
        with link.client(tmp_path / "db", schema) as client:
            assert [each.table for each in client.subscriptions()] == list(schema.tables)
    with link.client(tmp_path / "db") as client:
        client.sync()
        (kept,) = client.rejected()
        client.resolve(
            kept.commit_id, [Put(table := newer.tables[w.table], table.row(**w.values)) for w in kept.writes]
        )
        client.sync()
        assert [row.id for row in client.rows(extras)] == ["x", "y"]
    assert stored(link) == [("a", "cleared", None), ("b", "set", 5)]
