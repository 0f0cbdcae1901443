"""What becomes of two devices' edits of one row."""

from decimal import Decimal

import msgspec
import pytest
from msgspec.structs import replace

import workshop
from durable import App, Delete, Put, Row, Schema, SchemaError, Table, rpc
from durable.protocol.bases import clashed_columns
from durable.protocol.requests import PullHeader, PushCommit
from durable.protocol.responses import Conflict
from durable.storage import positions
from durable.storage.positions import Position
from durable.testing import upsert
from merging.shop import Editor
from support.rows import commit
from workshop import Part, drafts, jobs, parts, plain, steps

OK, CONFLICT, MISSING = ["applied"], ["sync.version_conflict"], ["sync.row_missing"]
either = pytest.mark.parametrize("versions", [True, False], ids=["with versions", "by cursor"])


def clashed(editor):
    (record,) = editor.reply.results[-1].results
    assert isinstance(record, Conflict)
    return clashed_columns(record.message)


@either
def test_changes_to_different_columns_are_both_kept_and_reach_both_devices(shop, versions):
    ann, bob = shop.editors(2, versions=versions)
    assert ann.edit(name="nut").send() == OK
    shop.hibernate()
    assert bob.edit(bin="b").send() == ann.send() + OK
    assert shop.row() == ann.shown() == bob.shown() == Part("1", "s", "nut", "b")


@either
def test_a_table_that_does_not_merge_is_as_it_was(local, versions):
    ann, bob = local.editors(2, versions=versions, table=plain)
    assert ann.edit(name="nut").send() + bob.edit(bin="b").send() == OK + (CONFLICT if versions else OK)
    assert local.row(plain).name == ("nut" if versions else "bolt")


@either
def test_one_column_with_two_values_is_a_conflict_and_with_one_is_not(local, versions):
    ann, bob, cy = local.editors(3, versions=versions)
    assert ann.edit(name="nut").send() + bob.edit(name="pin", bin="b").send() == OK + CONFLICT
    assert (clashed(bob), bob.shown()) == (["name"], Part("1", "s", "nut"))
    assert cy.edit(name="nut", bin="c").send() == OK
    assert local.row() == Part("1", "s", "nut", "c")


@either
def test_the_last_writer_can_win_a_whole_group(local, versions):
    ann, bob = local.editors(2, versions=versions, table=drafts)
    assert ann.edit(name="nut", code="x").send() + bob.edit(bin="b").send() == OK * 2
    assert local.row(drafts) == Part("1", "s", "bolt", "b", code="x")


def test_columns_that_go_together_clash_together(local):
    ann, bob = local.editors(2, table=jobs)
    assert ann.edit(start=2).send() + bob.edit(end=1).send() == OK + CONFLICT
    assert clashed(bob) == ["start", "end"]


def test_a_function_merges_a_column_and_may_reject(local):
    ann, bob, cy = local.editors(3, table=jobs)
    assert ann.edit(tags=["a", "b"]).sync() == OK
    bob.sync(), cy.sync()
    assert ann.edit(tags=["a"]).send() + bob.edit(tags=["a", "b", "c"]).send() == OK * 2
    assert (cy.edit(tags=["refuse"]).send(), local.row(jobs).tags) == (["tags.refused"], ["a", "c"])


def test_counters_add_up_once_and_the_rules_see_the_sum(shop):
    ann, bob, cy = shop.editors(3)
    assert ann.edit(stock=7).send() + bob.edit(stock=6).send(is_lost=True) == OK * 2
    shop.server.evict(shop.name)
    assert (bob.send(), bob.shown().stock) == (["cached"], 3)
    assert cy.add(-5).send() + cy.add(-2).send() == ["stock.negative", *OK]
    assert shop.row().stock == 1


def test_two_equal_changes_to_a_counter_both_count_exactly(local):
    for each in local.editors(2, table=jobs):
        assert each.edit(hours=Decimal("1.100000000000000000000000000000001"), views=2**62 - 1).send() == OK
    assert (str(local.row(jobs).hours), local.row(jobs).views) == ("1.100000000000000000000000000000002", 2**63 - 2)


def test_a_sum_that_does_not_fit_is_rejected(local):
    ann, bob = local.editors(2)
    assert ann.add(2**52).send() + bob.add(2**52).send() == [*OK, "sync.invalid_request"]


def test_a_unique_index_judges_the_merged_row(local):
    local.owner.commit(Put(parts, Part("2", "s", "nut", code="x")))
    ann, bob = local.editors(2)
    assert ann.edit(name="nut").send() + bob.edit(code="x").send() == [*OK, "sync.constraint_violation"]


@either
@pytest.mark.parametrize("at_once", [1, 2, 4])
@pytest.mark.parametrize("hazard", ["none", "lost replies", "hibernation"])
def test_a_device_edits_a_row_several_times_while_another_does(local, versions, at_once, hazard):
    (ann,), bob = local.editors(1, versions=versions), Editor(local.device("bob"), parts, True)
    for number in range(4):
        ann.edit(name=f"name {number}", stock=ann.shown().stock - versions)
    rounds = 0
    while ann.outbox:
        rounds += 1
        bob.sync()
        assert bob.edit(bin=f"bin {rounds}", stock=bob.shown().stock + 100).send() == OK
        if hazard == "lost replies":
            ann.send(at_once, is_lost=True)
        elif hazard == "hibernation":
            local.hibernate()
        assert set(ann.send(at_once)) <= {"applied", "cached"}
    assert ann.shown() == local.row() == Part("1", "s", "name 3", f"bin {rounds}", 10 + 100 * rounds - 4 * versions)


@either
def test_an_edit_over_a_pending_write_reverts_nothing_that_came_meanwhile(real, versions):
    (ann,), bob = real.editors(1, versions=versions), Editor(real.device("bob"), parts, True)
    ann.edit(name="first")
    bob.edit(bin="b", stock=7).send()
    ann.edit(name="second")
    assert ann.send(1) == OK
    assert ann.edit(name="third").shown() == Part("1", "s", "third")  # The old bin and stock, under the newest version.
    real.hibernate()
    assert ann.send(1) + ann.send(1) == OK * 2
    assert real.row() == Part("1", "s", "third", "b", 7)


@either
@pytest.mark.parametrize("pages", [0, 1], ids=["sent at once", "sent after the next page"])
def test_an_edit_between_the_pages_of_a_catch_up_starts_from_the_older_row_that_it_shows(shop, versions, pages):
    (ann,), bob = shop.editors(1, versions=versions), Editor(shop.device("bob"), parts, True)
    assert bob.edit(bin="b").edit(code="c").send() == OK * 2
    ann.device.pull.limit_commits = 1
    assert (ann.edit(stock=7).send(), ann.shown()) == (OK, Part("1", "s", bin="b"))
    shop.server.evict(shop.name)
    ann.add(-1).device.pull.limit_commits = 0
    for _ in range(pages):
        ann.send(0)
    assert (ann.send(), shop.row()) == (OK if versions else CONFLICT, Part("1", "s", "bolt", "b", 7 - versions, "c"))


def test_a_count_made_again_between_the_pages_of_a_catch_up_is_not_dropped(local):
    (ann,) = local.editors(1, versions=False)
    ann.device.pull.limit_commits = 1
    assert (ann.edit(bin="b").add(1).send(), ann.shown().stock) == (OK * 2, 10)
    assert (ann.edit(name="nut", stock=11).send(), local.row().stock) == (CONFLICT, 11)


def test_a_late_save_of_a_position_does_not_hide_the_later_pages_of_a_catch_up(local):
    ann, bob = local.editors(2)
    assert bob.edit(bin="b").edit(bin="c").edit(code="c").send() == OK * 3
    ann.device.pull.limit_commits = 1
    assert ann.edit(stock=7).send() + ann.send() == OK
    ((epoch, behind),) = local.server.sql("SELECT epoch, behind FROM _sync_positions WHERE behind")
    (late,) = positions.save({ann.device.client_id: Position(behind=behind - 1)}, epoch)
    local.server.database.connection.execute(late.sql, (local.name, *late.params))
    local.server.evict(local.name)
    assert (ann.add(-1).send(), local.row()) == (OK, Part("1", "s", "bolt", "c", 6, "c"))


def test_an_edit_between_pages_that_show_a_row_which_its_device_has_replaced_is_a_conflict(local):
    ann, bob = local.editors(2)
    assert bob.edit(bin="b").edit(bin="c").send() == OK * 2
    ann.device.pull.limit_commits = 1
    assert ann.delete().put(Part("1", "s", "new")).send() == OK * 2
    assert (ann.add(-1).send(), local.row()) == (CONFLICT, Part("1", "s", "new"))


def test_a_version_that_a_mend_brought_under_an_edit_is_distrusted_after_hibernation(shop):
    ann, bob = shop.editors(2)
    for number in range(3):
        assert bob.put(Part(f"other {number}", "s")).send() == OK
    assert bob.edit(name="nut").send() == OK
    ann.device.pull.limit_commits, ann.device.subscriptions = 1, {"parts": ann.device.subscriptions["parts"]}
    assert ann.edit(name="pin").edit(bin="b", name="peg").send(1) == CONFLICT
    shop.server.evict(shop.name)
    assert ann.edit(code="c").send(1) + ann.send() == CONFLICT * 2
    assert shop.row() == Part("1", "s", "nut")


def test_anothers_later_count_that_a_mend_has_shown_is_not_added_again(local):
    ann, bob = local.editors(2, versions=False)
    for n in range(6):
        local.owner.commit(Put(parts, Part(f"other {n}", "s")))
    bob.device.pull = PullHeader(limit_commits=1)
    assert bob.edit(name="nut").send(is_lost=True) + ann.add(-4).send() == OK * 2
    assert bob.add(-20).send() == ["cached", "stock.negative"]
    assert bob.shown() == Part("1", "s", "nut", stock=6)
    assert (bob.edit(bin="b").send(), clashed(bob), local.row().stock) == (CONFLICT, ["stock"], 6)


def test_a_rejected_count_that_an_applied_write_has_carried_is_not_guessed_at(local):
    (ann,) = local.editors(1, versions=False)
    assert ann.edit(name="nut", stock=-1).edit(bin="a2").send() == ["stock.negative", "applied"]
    assert (ann.put(Part("1", "s", bin="b", stock=-1)).send(), clashed(ann)) == (CONFLICT, ["stock"])


def test_a_count_that_a_mend_has_shown_is_not_added_again(local):
    ann, bob = local.editors(2, versions=False)
    assert bob.put(Part("other", "s")).add(-3).send() == OK * 2
    ann.device.pull.limit_commits = 1
    assert ann.edit(bin="b").edit(stock=-1).send() == [*OK, "stock.negative"]
    assert ann.shown() == Part("1", "s", bin="b", stock=7)
    assert (ann.edit(name="nut").send(), local.row().stock) == (CONFLICT, 7)
    assert (ann.sync() + ann.edit(name="nut").send(), local.row()) == (OK, Part("1", "s", "nut", "b", 7))


def test_nor_is_one_that_a_later_page_of_a_bootstrap_has_shown(local):
    ann, bob = local.editors(2, versions=False)
    assert bob.put(Part("0", "s")).put(Part("2", "s")).add(-3).send() == OK * 3
    ann.edit(bin="b").edit(code="c")
    ann.device.pull.limit_snapshot_rows = ann.device.pull.max_snapshot_pages = 1
    ann.device.subscriptions["parts"].cursor = -1
    assert (ann.send(1) + ann.send(), ann.shown()) == (OK * 2, Part("1", "s", "bolt", "b", 7, "c"))
    assert (ann.edit(name="nut").send(), local.row().stock) == (CONFLICT, 7)


def test_writes_during_a_bootstrap_cast_no_doubt_on_the_versions_that_it_brings(local):
    assert local.owner.commit(*(Put(parts, Part(name, "s")) for name in "023")) == "applied"
    device = local.device("ann")
    device.pull.limit_snapshot_rows = device.pull.max_snapshot_pages = 1
    for number in range(4):
        pushed = commit(upsert(plain, Part(f"new {number}", "s")))
        device.apply(device.send([pushed, device.pull, device.subscriptions["parts"]]))
    assert len(device.rows(parts)) == 4
    assert device.commit(Put(parts, Part("1", "s", "nut"), if_version=1)) == "applied"


def test_a_page_that_nobody_noted_as_cut_short_is_known_by_the_cursor(local):
    ann, bob = local.editors(2)
    assert bob.edit(bin="b").send() == OK
    ann.device.pull.limit_commits = 1
    assert (ann.edit(stock=7).send(), ann.shown()) == (OK, Part("1", "s", bin="b"))
    local.server.sql("UPDATE _sync_positions SET behind = NULL")
    local.server.evict(local.name)
    assert (ann.edit(name="nut").send(), local.row()) == (OK, Part("1", "s", "nut", "b", 7))


def test_an_edit_that_lost_its_version_in_a_reset_is_not_laid_over_an_old_write_of_its_own(local):
    ann, bob = local.editors(2)
    assert ann.put(Part("2", "s")).sync() + bob.sync() + bob.edit("2", name="nut").send() + ann.sync() == OK * 2
    ann.edit("2", stock=-1)
    local.server.ask(rpc.ROTATE_EPOCH)
    ann.device.sync_once()
    assert ann.edit("2", stock=2).send(1) + ann.send() == ["stock.negative", *CONFLICT]
    assert local.server.sql("SELECT stock FROM parts WHERE id = '2'") == [(10,)]


def test_a_write_that_follows_a_rejected_one_brings_only_its_own_changes(local):
    ann, bob = local.editors(2)
    bob.edit(name="nut").send()
    assert ann.edit(name="pin", stock=5).edit(bin="b").add(-1).send() == CONFLICT + OK * 2
    assert local.row() == Part("1", "s", "nut", "b", 9)


def test_an_edit_over_a_rejected_write_is_not_taken_for_one_of_the_version_that_came_under_it(shop):
    ann, bob = shop.editors(2)
    assert bob.edit(stock=1).send() == OK
    ann.add(-2).send(0)  # It was made while this pull was under way.
    assert ann.add(-1).send(1) == ["stock.negative"]
    shop.server.evict(shop.name)
    assert (ann.send(), shop.row().stock) == (CONFLICT, 1)
    assert (ann.sync() + ann.add(-1).send(), shop.row().stock) == (OK, 0)


def test_a_rejected_write_can_be_corrected_and_sent_with_the_same_version(local):
    ann, bob = local.editors(2)
    assert bob.edit(stock=3).send() == OK
    frames = ann.device.pull, *ann.device.subscriptions.values()
    commits = (PushCommit(str(stock), [upsert(parts, Part("1", "s", stock=stock), 1)]) for stock in (5, 8))
    assert [ann.device.send([each, *frames]).outcomes for each in commits] == [["stock.negative"], OK]
    assert local.row().stock == 1


def test_a_write_that_came_back_while_it_was_pending_is_put_right_with_its_replay(shop):
    ann, bob = shop.editors(2)
    assert bob.edit(bin="b").send() + ann.edit(name="nut").send(is_lost=True) + ann.send(0) == OK * 2
    assert ann.send() == ["cached"]
    (frame,) = ann.reply.sections["parts"].commits
    assert [parts.codec.decode(each.row) for each in frame.changes] == [("1", "s", "nut", "b", 10, None)]


def test_a_delta_under_a_pending_edit_does_not_make_its_count_a_change(real):
    ann, bob = real.editors(2, versions=False)
    with ann.device.connect() as socket:
        socket.sync()
        ((commit, _, _),) = ann.edit(name="nut").outbox
        assert bob.add(-3).send() == OK
        delta = socket.receive()
        socket.ack(delta.sections["parts"].end.next_cursor)
        socket.drain()
        assert socket.send([commit, ann.device.pull, *ann.device.subscriptions.values()]).outcomes == CONFLICT
    assert real.row().stock == 7


def test_an_equal_count_is_not_taken_for_none_where_another_column_shows_the_row_to_be_old(local):
    ann, bob = local.editors(2, versions=False)
    assert bob.edit(bin="b", stock=9).send() == OK
    assert (ann.add(-1).send(0) + ann.send(), local.row()) == (CONFLICT, Part("1", "s", bin="b", stock=9))


@either
def test_an_edit_that_corrects_a_rejected_one_is_no_conflict_with_it(local, versions):
    (ann,) = local.editors(1, versions=versions)
    assert ann.edit(name="wrong", stock=-1).edit(name="right").send() == ["stock.negative", *OK]
    assert local.row() == Part("1", "s", "right")


@either
def test_an_old_form_merges_from_its_version_though_its_client_has_written_since(local, versions):
    ann, bob = local.editors(2, versions=versions)
    assert bob.edit(name="nut", stock=7).send() + ann.sync() + ann.edit(code="c").sync() == OK * 2
    assert ann.device.commit(Put(parts, Part("1", "s", bin="b"), if_version=1)) == "applied"
    assert local.row() == Part("1", "s", "nut", "b", 7, "c")


@either
def test_an_unsent_insert_can_be_edited(local, versions):
    ann, bob = local.editors(2, versions=versions)
    ann.put(Part("2", "s")).edit("2", name="nut").edit("2", stock=9)
    assert ann.send(2) == OK * 2
    bob.sync()
    assert bob.edit("2", bin="b").send() + ann.send() == OK * 2
    assert ann.shown("2") == Part("2", "s", "nut", "b", 9)


@either
def test_two_inserts_of_one_id_are_a_conflict(local, versions):
    ann, bob = local.editors(2, versions=versions)
    assert ann.put(Part("2", "s", "nut")).send() + bob.put(Part("2", "s", "pin")).send() == OK + CONFLICT


def test_a_deliberate_return_to_an_earlier_value_counts(local):
    ann, bob = local.editors(2, versions=False)
    assert ann.edit(name="nut").sync() + bob.sync() + bob.edit(name="pin").sync() + ann.sync() == OK * 2
    local.hibernate()
    assert ann.edit(name="nut", bin="b").sync() == OK
    assert local.row() == Part("1", "s", "nut", "b")


def test_with_no_version_a_counter_changes_only_where_its_base_is_certain(local):
    ann, bob, cy = local.editors(3, versions=False)
    assert bob.edit(bin="b").send() + ann.edit(stock=7).send() + ann.edit(stock=6).send() == OK * 3
    assert cy.edit(stock=9).send() == CONFLICT
    assert (clashed(cy), bob.edit(name="nut").send(), local.row().stock) == (["stock"], OK, 6)
    cy.sync()
    local.hibernate()
    assert (cy.add(-1).send(), local.row().stock) == (OK, 5)


@pytest.mark.parametrize("stock", [6, 7])
def test_nor_is_it_guessed_for_an_edit_made_while_a_pull_was_under_way(local, stock):
    ann, bob = local.editors(2, versions=False)
    bob.edit(stock=7).send()
    assert ann.edit(stock=stock).send(0) + ann.send() == CONFLICT


def test_a_push_with_no_pull_goes_by_the_last_pull_and_a_blind_one_overwrites(local):
    ann, bob = (each.device for each in local.editors(2))
    assert ann.commit(Put(parts, Part("1", "s", "nut"))) == "applied"
    local.hibernate()
    assert (bob.commit(Put(parts, Part("1", "s", bin="b"))), local.row()) == ("applied", Part("1", "s", "nut", "b"))
    writes = [Put(parts, Part("1", "s", stock=1))], [Put(parts, Part("1", "s"))]
    blind = local.device("blind")
    assert ([blind.commit(*each) for each in writes], local.row()) == (CONFLICT + OK, Part("1", "s"))


def test_a_reloading_client_whose_position_is_lost_does_not_overwrite(local):
    (ann,), lost = local.editors(1), local.device("lost")
    assert ann.edit(name="nut").send() == OK
    pull = [PullHeader(), *(replace(each, cursor=-1) for each in ann.device.subscriptions.values())]
    (result,) = lost.send([commit(upsert(parts, Part("1", "s", bin="b"))), *pull]).results
    assert ([result.results[0].code], local.row()) == (CONFLICT, Part("1", "s", "nut"))


@either
def test_an_edit_of_a_deleted_row_is_refused_and_an_insert_is_not(shop, versions):
    ann, bob, cy = shop.editors(3, versions=versions)
    assert ann.delete().send() == OK
    shop.hibernate()
    assert (bob.edit(name="nut").edit(bin="b").sync(), bob.shown(), shop.row()) == (MISSING * 2, None, None)
    assert bob.put(Part("1", "s", "new")).send() == OK
    edits = cy.edit(bin="c").edit(code="c").send(None if versions else 1)
    assert (set(edits), shop.row()) == (set(CONFLICT), Part("1", "s", "new"))
    assert bob.delete().put(Part("1", "s", "again")).send() == OK * 2


def test_nor_does_a_devices_own_delete_come_back_under_its_pending_edit(shop):
    """Between the pages of a catch-up it shows the row again. The delete then takes the version from under its edit."""
    (ann,) = shop.editors(1)
    assert ann.delete().send() == OK
    assert ([ann.device.commit(upsert(parts, Part("1", "s", "nut"), -1))], shop.row()) == (MISSING, None)
    assert ann.put(Part("1", "s", "new")).send() == OK


def test_nor_does_it_come_back_when_the_delete_arrived_under_the_edit(local):
    ann, bob = local.editors(2, versions=False)
    ann.delete().send()
    assert bob.edit(name="nut").send(0) + bob.send() == MISSING


def test_nor_when_its_device_is_reset_and_the_object_restarts(local):
    ann, bob = local.editors(2, versions=False)
    local.server.evict(local.name)
    assert ann.delete().send() == OK
    local.server.sql("UPDATE _sync_partitions SET horizon = seq")
    local.server.evict(local.name)
    assert bob.edit(name="nut").edit(bin="b").send(1) == MISSING
    assert bob.reply.sections["parts"].start.status == "reset"
    local.server.evict(local.name)
    assert (bob.send(), local.row()) == (MISSING, None)


@either
def test_an_app_can_let_the_edit_restore_it(local, versions):
    ann, bob = local.editors(2, versions=versions, table=drafts)
    assert (ann.delete().send() + bob.edit(name="nut").send(), local.row(drafts).name) == (OK * 2, "nut")


def test_a_socket_that_has_heard_of_a_delete_can_insert_the_row_again(real):
    (ann,) = real.editors(1, versions=False)
    with ann.device.connect() as socket:
        socket.sync()
        real.owner.commit(Delete(parts, "1"))
        socket.ack(socket.receive().sections["parts"].end.next_cursor)
        socket.drain()
        real.server.evict(real.name)
        ((commit, _, _),) = ann.put(Part("1", "s", "new")).outbox
        assert socket.send([commit, ann.device.pull, *ann.device.subscriptions.values()]).outcomes == OK


@either
def test_what_the_server_has_made_of_a_value_is_no_conflict_with_its_writer(local, versions):
    ann, bob = local.editors(2, versions=versions, table=jobs)
    ann.edit(title=" one ").edit(start=0).edit(title=" two ").edit(title=" three ")
    assert bob.edit(tags=["x"]).send() + ann.send(1) + ann.send(1) + ann.send() == OK * 5
    assert (local.row(jobs).title, local.row(jobs).tags, local.row(jobs).editor) == ("three", ["x"], "user0")


@either
def test_hidden_and_read_only_columns_go_by_what_the_device_has_changed(local, versions):
    office, tech = (Editor(local.device(role, role), jobs, versions) for role in ("office", "tech"))
    assert office.edit(cost=9, status="done").send() + tech.edit(title="x", cost=1).send() == OK * 2
    assert (local.row(jobs).cost, local.row(jobs).status, local.row(jobs).title) == (9, "done", "x")
    assert tech.edit(status="open").send() == ["sync.forbidden"]


def test_a_role_that_cannot_read_a_row_learns_nothing_from_a_merge(local):
    (ann,) = local.editors(1, table=jobs)
    ann.edit(title="secret").send()
    guesses = ([Put(jobs, workshop.Job("1", "s", title), if_version=1)] for title in ("secret", "other"))
    assert local.device("robot", "robot").push(*guesses).outcomes == CONFLICT * 2


@either
def test_an_encrypted_column_goes_to_the_last_writer_and_a_crdt_to_its_merger(local, versions):
    ann, bob = local.editors(2, versions=versions, table=jobs)
    assert ann.edit(title="x", sealed=b"1", body=b"a").send() + bob.edit(end=5, sealed=b"2", body=b"b").send() == OK * 2
    row = local.row(jobs)
    assert (row.title, row.end, row.sealed, row.body) == ("x", 5, b"2", b"ab")


@either
def test_an_older_client_changes_no_column_that_it_lacks(local, versions):
    fields = [(each.name, each.type) for each in msgspec.structs.fields(workshop.Job)]
    fields[2] = "name", str
    old = Table("jobs", msgspec.defstruct("Job", fields[:-1], bases=(Row,)), scopes=workshop.SHOP)
    ann, bob = local.editors(2, versions=versions, table=old, schema=Schema(version=1, tables=[old]))
    new = Editor(local.device("new"), jobs, versions)
    assert new.edit(rank=9, title="new").send() + ann.edit(end=5).edit(end=6).send() == OK * 3
    assert (local.row(jobs).rank, local.row(jobs).title, local.row(jobs).end) == (9, "new", 6)
    assert (bob.edit(name="old").send(), clashed(bob)) == (CONFLICT, ["name"])


@either
def test_a_move_by_the_server_is_no_conflict_and_its_cascade_deletes_for_good(local, versions):
    ann, bob = local.editors(2, versions=versions, table=steps)
    assert local.owner.command("move", id="1")["status"] == "applied"
    assert (ann.edit(done=True).send(), local.row(steps)) == (OK, workshop.Step("1", "t", "1", done=True))
    local.owner.commit(Delete(jobs, "1"), Put(jobs, workshop.Job("2", "s")))
    assert bob.edit(job="2").send() == MISSING


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"counters": ["stok"]}, "unknown column 'stok'"),
        ({"counters": "views"}, "takes a list"),
        ({"counters": ["title"]}, "must be an int or a Decimal"),
        ({"counters": ["shop"]}, "a key, a scope, a CRDT or encrypted"),
        ({"together": ["start", "end"]}, r"such as \[\['start', 'end'\]\]"),
        ({"together": [["start", "sealed"]]}, "encrypted"),
        ({"counters": ["start"], "together": [["start", "end"]]}, "names 'start' twice"),
        ({"resolve": {"tags": "union"}}, "to a function"),
        ({"resolve": {"tags": lambda stored, pushed: stored}}, "of its base, stored and pushed values"),
        ({"last_writer_wins": ["title"]}, "True or False"),
    ],
)
def test_a_mistake_is_an_error_at_declaration(given, cause):
    with pytest.raises(SchemaError, match=f"merge of 'jobs': .*{cause}"):
        App(workshop.SCHEMA, mergers={"union": max}).merge(jobs, **given)
