"""What merging keeps, for how long, and what it costs."""

import asyncio

import workshop
from durable import App, Identity, Put, rpc
from durable.settings import DAY_MS
from durable.storage import versions as versions_sql
from durable.testing import Reply
from durable.testing.in_process import InProcessServer, ask
from merging.shop import Editor, Shop
from merging.test_columns import CONFLICT, OK, either
from support.servers import d1_cost, retryable
from support.sizes import measured_size
from workshop import Part, parts, plain


def sizes(shop):
    """The size that commits have kept up, and the one that a recount finds."""
    world = shop.server
    ((kept,),) = world.sql("SELECT row_bytes FROM _sync_partitions")
    return kept, measured_size(
        workshop.SCHEMA, "tenant", lambda *given: InProcessServer.sql(world, *given), merges=True
    )


def kept(shop):
    return shop.server.sql("SELECT row_id, version, body IS NOT NULL FROM _sync_versions WHERE table_name = 'parts'")


@either
def test_a_device_merges_for_thirty_days_after_the_row_has_changed_and_then_conflicts(local, versions):
    ann, bob, cy, dee = local.editors(4, versions=versions)
    local.server.pass_time(100 * DAY_MS)
    assert ann.edit(name="nut").sync() == OK
    local.server.pass_time(29 * DAY_MS)
    assert bob.edit(bin="b").send() == OK
    local.server.pass_time(3 * DAY_MS)
    assert cy.edit(code="c").send() + dee.edit(name="nut").send() == CONFLICT * 2
    assert "no longer kept" in cy.reply.results[0].results[0].message
    assert (ann.edit(code="a").send(), local.row()) == (OK, Part("1", "s", "nut", "b", code="a"))


def test_versions_count_in_the_size_and_are_pruned_to_one_for_each_row(local):
    ann, bob = local.editors(2)
    ann.put(Part("2", "s", "é" * 3000)).edit("2", bin="b").edit(name="nut").send()
    bob.edit(bin="b").edit(bin="c").delete().send()
    assert kept(local) == [("1", 1, 1), ("1", 2, 1), ("1", 3, 1), ("1", 4, 0), ("1", 5, 0), ("2", 1, 1), ("2", 2, 0)]
    before, recounted = sizes(local)
    local.server.pass_time(32 * DAY_MS)
    assert (before, kept(local), local.server.host.alarm_at) == (recounted, [("2", 2, 0)], None)
    assert before - 6000 > sizes(local)[0] == sizes(local)[1]


def test_an_edit_over_a_write_whose_base_is_pruned_is_not_taken_for_one_of_a_later_version(local):
    ann, bob = local.editors(2)
    ann.add(3)
    assert bob.edit(bin="b").edit(bin="c").send() + ann.send(0) == OK * 2
    ann.edit(name="nut")
    local.server.pass_time(32 * DAY_MS)
    assert bob.sync() + bob.edit(code="c").send() == OK
    assert (ann.send(1) + ann.send(), local.row().stock) == (CONFLICT * 2, 10)


@either
def test_an_edit_between_the_pages_of_a_catch_up_is_a_conflict_once_its_base_is_pruned(local, versions):
    ann, bob = local.editors(2, versions=versions)
    assert bob.edit(bin="b").send() == OK
    ann.device.pull.limit_commits = 1
    assert (ann.edit(name="nut").send(), ann.shown()) == (OK, Part("1", "s", bin="b"))
    local.server.pass_time(32 * DAY_MS)
    assert (ann.edit(code="a").send(), local.row()) == (CONFLICT, Part("1", "s", "nut", "b"))


def test_a_deleted_tenant_leaves_none(local):
    local.editors(1)[0].edit(name="nut").sync()
    local.hibernate()
    while not local.server.http.post("/admin/delete", params={"partition": "tenant"}, json={}).json()["done"]:
        pass
    assert [local.server.sql(f"SELECT * FROM {name}") for name in ("_sync_versions", "_sync_positions")] == [[], []]


@either
def test_a_table_can_start_to_merge_and_stop_and_start_again(in_process, versions):
    without = App(workshop.SCHEMA, mergers={"union": max})
    shop = Shop(in_process(without), "tenant")
    for number in range(2):
        ann, bob = shop.editors(2, versions=versions)
        shop.server.app = workshop.app
        shop.hibernate()
        assert ann.edit(name=f"name {number}").send() + bob.edit(bin=f"bin {number}").send() == OK * 2
        assert (shop.row(), len(set(sizes(shop)))) == (Part("1", "s", f"name {number}", f"bin {number}"), 1)
        shop.server.app = without
        shop.hibernate()
        assert ann.delete().sync() + ann.put(Part("1", "s")).send() == OK * 2


def test_without_the_upgrade_a_commit_waits_and_the_log_says_why(local, caplog):
    (ann,) = local.editors(1)
    local.server.sql("DROP TABLE _sync_versions")
    with retryable():
        ann.edit(name="nut").send()
    assert "durable migrate new" in caplog.text


def test_a_version_from_before_a_restore_is_not_taken_for_a_newer_one_of_that_number(local):
    ann, bob = local.editors(2)
    local.server.sql("UPDATE parts SET _sync_version = 2, stock = 4")  # It stands for a commit that is to be undone.
    ann.device.subscriptions["parts"].cursor = -1
    ann.sync()
    local.server.sql("UPDATE parts SET _sync_version = 1, stock = 10")
    local.server.ask(rpc.ROTATE_EPOCH)
    bob.sync()
    assert bob.add(-1).send() == OK
    ann.add(-1).device.sync_once()
    assert (ann.send(), local.row().stock) == (CONFLICT, 9)


@either
def test_a_base_that_is_too_many_versions_back_is_not_kept(local, versions):
    ann, bob = local.editors(2, versions=versions)
    bob.edit(bin="b").send()
    far = versions_sql.MAX_VERSIONS_BACK + 1
    local.server.sql(f"UPDATE _sync_versions SET version = {far} WHERE version = 2")
    local.server.sql(f"UPDATE parts SET _sync_version = {far}")
    assert ann.edit(name="nut").send() == CONFLICT


@either
def test_commits_of_one_group_merge_with_each_other_in_the_calls_of_a_plain_one(local, versions):
    editors = [*local.editors(2, versions=versions), Editor(local.device("cy"), parts, True)]
    editors[0].edit(name="first").edit(name="second")
    editors[1].edit(bin="b").edit(name="clash").edit(bin="c")
    editors[2].add(-20).add(20).add(-3)
    order = [(0, 0, 1), (1, 0, 3), (2, 0, 3), (0, 1, 2)]

    async def together():
        asked = []
        for number, start, end in order:
            editor = editors[number]
            body = editor.device.encode([commit for commit, _, _ in editor.outbox[start:end]])
            identity = Identity(("user0", "user1", "cy")[number], "tenant", {"shop": ["*"]})
            asked.append(ask(local.server.partition, rpc.SYNC, identity, (), body))
        return [Reply(each.body).outcomes for each in await asyncio.gather(*asked)]

    before = local.server.database.calls
    assert local.server.run(together()) == [OK, OK + CONFLICT + OK, ["stock.negative", *OK * 2], OK]
    assert local.server.database.calls - before == 2
    assert (local.row(), len(set(sizes(local)))) == (Part("1", "s", "second", "c", 27), 1)


@either
def test_the_cost_in_d1(real, versions):
    def cost(editor, **values):
        editor.edit(**values)
        with d1_cost(real.server) as spent:
            assert editor.send() == OK
        return spent["calls"], spent["rows_written"]

    ann, bob = real.editors(2, versions=versions)
    calls, rows = cost(Editor(real.device("cy"), plain, versions), bin="b")
    # Each client's first commit is read for.
    assert [calls, cost(ann, bin="b")[0], cost(bob, name="nut")[0], cost(ann, bin="c")[0]] == [2, 2, 2, 1]
    assert cost(Editor(real.device("cy"), workshop.drafts, versions), bin="b") == (calls, rows + 3)


def test_long_bases_take_one_more_call_for_their_group(real):
    long = "é" * 200_000
    real.owner.commit(*(Put(parts, Part(str(n), "s", code=f"{n}{long}")) for n in range(2, 6)))
    ann, bob = real.editors(2)
    costs = []
    for editor, values in ((ann, {"name": "nut"}), (bob, {"bin": "b"})):
        for number in range(2, 6):
            editor.edit(str(number), **values)
        with d1_cost(real.server) as spent:
            assert editor.device.send([commit for commit, _, _ in editor.outbox]).outcomes == OK * 4
        costs.append(spent["calls"])
    real.owner.sync()
    assert real.owner.rows(parts)["5"] == Part("5", "s", "nut", "b", code=f"5{long}")
    assert costs[1] <= costs[0] + 1


def test_a_count_from_before_the_table_merged_is_not_guessed(in_process):
    shop = Shop(in_process(App(workshop.SCHEMA, mergers={"union": max})), "tenant")
    ann, bob = shop.editors(2, versions=False)
    assert bob.edit(stock=4).sync() == OK
    shop.server.app = workshop.app
    shop.hibernate()
    assert ann.add(-1).sync() + ann.add(-1).send() == CONFLICT + OK
    assert shop.row().stock == 3


def test_versions_are_pruned_also_once_the_app_has_stopped_merging(local):
    local.editors(1)[0].edit(name="nut").delete().send()
    local.server.app = App(workshop.SCHEMA, mergers={"union": max})
    local.server.restart()
    local.server.pass_time(32 * DAY_MS)
    assert kept(local) == []


def test_a_version_from_a_scope_that_the_actor_lacks_is_no_base(local):
    (ann,) = local.editors(1, table=workshop.jobs)
    assert ann.edit(title="secret", views=123).edit(title="job", views=0).send() == OK * 2
    local.owner.command("move", id="1")
    eve = local.server.device("eve", {"shop": {"t": "office"}})
    guesses = ([Put(workshop.jobs, workshop.Job("1", "t", title), if_version=2)] for title in ("secret", "other"))
    assert [eve.commit(*each) for each in guesses] == CONFLICT * 2
