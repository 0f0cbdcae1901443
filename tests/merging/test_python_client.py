"""The Python client tells the server what each write has changed."""

from contextlib import ExitStack
from decimal import Decimal

import pytest
from msgspec.structs import replace

from durable import Delete, Put
from durable.protocol.bases import BASES_FRAME, Base, encode_bases, pack_changed
from durable.protocol.frame import UnknownFrame
from durable.protocol.requests import PushCommit
from durable.settings import DAY_MS
from durable.testing import upsert
from support.clients import Link, codes
from support.servers import refused
from workshop import SCHEMA, Job, Part, drafts, jobs, parts, plain


@pytest.fixture
def link(local):
    made = Link(local.server)
    made.scopes = {"shop": {"*": "office"}}
    return made


@pytest.fixture
def pair(link):
    with ExitStack() as stack:
        clients = [stack.enter_context(link.client()) for _ in range(2)]
        for client in clients:
            for table in SCHEMA.tables.values():
                client.subscribe(table, shop="s")
            client.sync()
        yield clients


def sync(*clients):
    for client in (*clients, *clients):
        client.sync()


def test_a_put_a_patch_and_an_addition_merge_however_long_it_was_offline(local, pair):
    ann, bob = pair
    ann.commit([Put(parts, replace(ann.get(parts, "1"), name="nut", stock=7))])
    ann.sync()
    local.server.pass_time(100 * DAY_MS)
    bob.patch(parts, "1", bin="b")
    bob.add(parts, "1", stock=-4)
    bob.commit([Put(parts, replace(bob.get(parts, "1"), code="c"), if_version=bob.version(parts, "1"))])
    bob.add(jobs, "1", hours=Decimal("1e-40"))
    sync(bob, ann)
    assert ann.get(parts, "1") == bob.get(parts, "1") == Part("1", "s", "nut", "b", 3, "c")
    assert (codes(bob), ann.get(jobs, "1").hours) == ([], Decimal(f"1.1{'0' * 38}1"))


def test_edits_during_a_round_are_exact_also_over_a_write_that_is_being_rejected(local, link, pair):
    ann, bob = pair
    bob.patch(parts, "1", name="nut", stock=7)
    bob.sync()
    ann.patch(parts, "1", name="pin", stock=5)
    link.once(lambda request, serve: ann.add(parts, "1", stock=-1) and serve(request))
    ann.sync()
    assert (codes(ann), ann.get(parts, "1")) == (["sync.version_conflict"], Part("1", "s", "nut", stock=6))


@pytest.mark.parametrize(("keep", "name"), [("mine", "m" * 500), ("theirs", "t" * 500)], ids=["mine", "theirs"])
def test_a_conflict_names_its_columns_and_either_side_can_be_kept(local, pair, keep, name):
    ann, bob = pair
    bob.patch(parts, "1", name="b" * 500)
    sync(bob, ann)
    bob.patch(parts, "1", name="t" * 500, stock=7, code="c")
    edit = replace(ann.get(parts, "1"), name="m" * 500, bin="b", stock=6)
    commit_id = ann.commit([Put(parts, Part("2", "s")), Put(parts, edit)])
    sync(bob, ann)
    assert ann.outcome(commit_id).rejection.columns == ["name"]
    bob.add(parts, "1", stock=-1)
    again = ann.resolve(commit_id, keep=keep)
    sync(bob, ann)
    assert (ann.outcome(again).status, ann.rejected()) == ("applied", [])
    assert ann.rows(parts) == [Part("1", "s", name, "b", 2, "c"), Part("2", "s")]


def test_keeping_mine_for_several_edits_of_one_column_leaves_the_last(pair):
    ann, bob = pair
    bob.patch(parts, "1", name="theirs")
    for name in ("one", "two", "three"):
        ann.patch(parts, "1", name=name)
    ann.add(parts, "1", stock=-4)
    sync(bob, ann)
    for outcome in ann.rejected():
        ann.resolve(outcome.commit_id, keep="mine")
    assert ann.get(parts, "1") == Part("1", "s", "three", stock=6)
    sync(ann, bob)
    assert (codes(ann), bob.get(parts, "1")) == ([], Part("1", "s", "three", stock=6))


@pytest.mark.parametrize("table", [drafts, parts], ids=["restored by an edit", "inserted again"])
def test_a_count_over_a_deleted_row_is_added_to_the_one_that_takes_its_place(local, pair, table):
    ann, bob = pair
    local.owner.commit(Delete(table, "1"), *[Put(parts, Part("1", "s"))] * (table is parts))
    for client, amount in ((ann, 4), (bob, 3)):
        client.add(table, "1", stock=amount)
        client.sync()
        assert len(client.rejected()) == (table is parts)
        for outcome in client.rejected():
            client.resolve(outcome.commit_id, keep="mine")
    sync(ann, bob)
    assert local.row(table).stock == 17


def test_a_side_can_be_kept_for_a_group_and_on_a_table_that_does_not_merge(pair):
    ann, bob = pair
    for client, start, end, name in ((bob, 2, 2, "nut"), (ann, 1, 1, "pin")):
        client.patch(jobs, "1", start=start, end=end)
        client.commit([Put(plain, replace(client.get(plain, "1"), name=name), if_version=1)])
    sync(bob, ann)
    group, whole = ann.rejected()
    assert (group.rejection.columns, whole.rejection.columns) == (["start", "end"], [])
    assert ann.resolve(group.commit_id, keep="mine") and ann.resolve(whole.commit_id, keep="theirs") is None
    ann.sync()
    assert (ann.get(jobs, "1").start, ann.get(jobs, "1").end, ann.get(plain, "1").name) == (1, 1, "nut")


def test_a_put_that_names_an_older_version_is_merged_from_that(pair):
    ann, bob = pair
    form, version = ann.get(parts, "1"), ann.version(parts, "1")
    bob.patch(parts, "1", name="nut", stock=7)
    sync(bob, ann)
    ann.commit([Put(parts, replace(form, bin="b"), if_version=version)])
    ann.sync()
    assert ann.get(parts, "1") == Part("1", "s", "nut", "b", 7)


@pytest.mark.parametrize(("keep", "name"), [("mine", "form"), ("theirs", "nut")])
def test_keeping_a_side_of_an_old_form_reverts_nothing_else(pair, keep, name):
    ann, bob = pair
    bob.patch(parts, "1", name="nut", stock=7, code="c")
    sync(bob, ann)
    commit_id = ann.commit([Put(parts, Part("1", "s", "form", "b"), if_version=1)])
    ann.sync()
    ann.resolve(commit_id, keep=keep)
    ann.sync()
    assert (codes(ann), ann.get(parts, "1")) == ([], Part("1", "s", name, "b", 7, "c"))


def test_an_edit_of_a_row_that_was_replaced_long_ago_is_a_conflict(local, pair):
    local.owner.commit(Delete(parts, "1"), Put(parts, Part("1", "s", stock=100)))
    local.server.pass_time(32 * DAY_MS)
    pair[0].add(parts, "1", stock=-3)
    pair[0].sync()
    assert (codes(pair[0]), local.row().stock) == (["sync.version_conflict"], 100)


def test_long_and_tidied_values_and_functions_work_too(pair):
    ann, bob = pair
    tags = ["a" * 200, "b"]
    ann.patch(jobs, "1", tags=tags)
    sync(ann, bob)
    for title in (" one " * 50, " two " * 50):
        ann.patch(jobs, "1", title=title)
    ann.patch(jobs, "1", tags=[*tags, "c"])
    bob.patch(jobs, "1", tags=tags[:1])
    sync(bob, ann)
    assert (codes(ann), ann.get(jobs, "1").tags, ann.get(jobs, "1").title[:4]) == ([], [tags[0], "c"], "two ")


def test_keeping_a_side_does_not_undo_a_later_delete(pair):
    ann, bob = pair
    bob.patch(parts, "1", name="screw")
    commit_id = ann.patch(parts, "1", name="nut")
    sync(bob, ann)
    ann.commit([Delete(parts, "1")])
    ann.resolve(commit_id, keep="mine")
    sync(ann, bob)
    assert (codes(ann), ann.get(parts, "1"), bob.get(parts, "1")) == (["sync.row_missing"], None, None)


def test_an_edit_of_a_deleted_row_is_refused_and_has_no_side_to_keep(pair):
    ann, bob = pair
    bob.commit([Delete(parts, "1")])
    commit_id = ann.patch(parts, "1", name="nut")
    sync(bob, ann)
    assert (codes(ann), ann.get(parts, "1")) == (["sync.row_missing"], None)
    with pytest.raises(ValueError, match="only a conflict"):
        ann.resolve(commit_id, keep="mine")
    ann.resolve(commit_id, [Put(parts, Part("1", "s", "nut"))])
    sync(ann, bob)
    assert bob.get(parts, "1").name == "nut"


def test_mistakes_are_named(pair):
    ann, _ = pair
    with pytest.raises(KeyError, match="no row '9'"):
        ann.add(parts, "9", stock=1)
    for values, cause in (({"nmae": "x"}, "no field 'nmae'"), ({"id": "2"}, "primary key"), ({"stock": "x"}, "stock")):
        with pytest.raises(ValueError, match=cause):
            ann.patch(parts, "1", **values)
    for table, amounts in ((parts, {"name": "x"}), (jobs, {"hours": 0.1}), (parts, {"code": 1})):
        with pytest.raises(ValueError, match="cannot be added exactly"):
            ann.add(table, "1", **amounts)
    with pytest.raises(ValueError, match="resolve takes"):
        ann.resolve("id", "mine")
    assert ann.pending() == []


@pytest.mark.parametrize("earlier", [{"hours": "x"}, {"hours": [1]}, {"tags": "{"}, {"views": 1.5}, {"title": None}])
def test_a_base_that_makes_no_sense_is_a_conflict_or_an_error_and_never_a_fault(local, earlier):
    commit = PushCommit("c", [upsert(jobs, Job("1", "s", "x", tags=["x"], hours=Decimal(2), views=2))])
    assert local.owner.send([commit, encode_bases([Base(1, pack_changed(earlier))])]).outcomes == [
        "sync.version_conflict"
    ]
    for payload in (b"", b"\x01", b"\x00\x00"):
        with refused("sync.invalid_request"):
            local.owner.send([commit, UnknownFrame(BASES_FRAME, payload)])
