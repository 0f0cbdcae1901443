"""References that cascade, and scopes that come through a parent."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from durable import App, Delete, Index, Limits, Put, Reject, Row, Schema, SchemaError, Table
from support.clients import Link
from support.rows import fill


class Node(Row):
    id: str
    parent: str | None = None
    team: str = "a"
    text: str = ""


class Move(msgspec.Struct):
    id: str
    team: str


def table(name):
    return Table(name, Node, scopes=["team:{team}"], indexes=[Index(f"{name}_by_parent", "parent", "text")])


orders, items, parts, links, folders, invoices = TABLES = [
    table(name) for name in ("orders", "items", "parts", "links", "folders", "invoices")
]


def make_app(**limits):
    app = App(Schema(version=1, tables=TABLES), limits=Limits(**limits))
    app.reference("item.order", items, "parent", orders, on_delete="cascade", inherit_scopes=True)
    app.reference("part.item", parts, "parent", items, on_delete="cascade", inherit_scopes=True)
    app.reference("link.item", links, "parent", items, on_delete="set_null")
    app.reference("invoice.part", invoices, "parent", parts)
    app.reference("folder.parent", folders, "parent", folders, on_delete="cascade", inherit_scopes=True)

    @app.command("move", Move, authorize=lambda caller, params: True)
    async def move(command, params):
        return [Put(orders, replace(await command.get(orders, params.id), team=params.team))]

    return app


@pytest.fixture
def app():
    return make_app()


def put(into, *fields, **more):
    return Put(into, Node(*fields, **more))


TREE = [put(orders, "o"), put(orders, "other"), put(items, "i", "o"), put(items, "j", "other"), put(parts, "p", "i")]


def stored(world, *tables):
    return {row[0]: row[1:] for each in tables for row in world.sql(f"SELECT id, parent, team FROM {each.name}")}


def follower(world, *teams):
    device = world.device("bob", {"team": teams})
    for each in TABLES:
        device.subscribe(each, team=teams)
    device.sync()
    return device


def held(device):
    device.sync()
    return {row_id: (row.parent, row.team) for each in TABLES for row_id, row in device.rows(each).items()}


def reason(reply):
    (record,) = reply.results[-1].results
    return record.code, record.op_index, json.loads(reply.frames[-1].entries[0].details)["reason"]


@pytest.mark.parametrize("staged", ["stored", "in the group", "in the commit"])
def test_a_delete_takes_its_descendants_and_clears_links_in_any_scope(app, in_process, staged):
    world = in_process(app)
    device, bob = world.device(), follower(world, "a", "b")
    before, delete = [*TREE, put(links, "l", "i", "b"), put(links, "m", "j")], [Delete(orders, "o")]
    if staged == "stored":
        device.commit(*before)
        bob.sync()
        device, commits = world.device("carol", {"team": ["a"]}), [delete]
    else:
        commits = [before, delete] if staged == "in the group" else [before + delete]
    assert set(device.push(*commits).outcomes) == {"applied"}
    left = {"other": (None, "a"), "j": ("other", "a"), "l": (None, "b"), "m": ("j", "a")}
    assert stored(world, *TABLES) == held(bob) == left


def test_rules_see_a_cascade_and_can_refuse_it_whole(app, in_process):
    seen = []

    @app.validate_commit
    def look(commit):
        seen[:] = [
            (op.index, op.kind, op.row_id, op.cascaded_by, op.stored and op.stored.text) for op in commit.operations
        ]

    @app.validate_row(parts)
    def fitted_parts_stay(op):
        if op.kind == "delete" and op.stored.text == "fitted":
            raise Reject("part.fitted")

    world, long = in_process(app), "é" * 100_000
    device = world.device()
    device.commit(*TREE, put(parts, "q", "j", text="fitted"), put(links, "l", "i", text=long))
    before = stored(world, *TABLES)
    (record,) = device.push([Delete(orders, "o"), Delete(orders, "other")]).results[0].results
    assert (record.code, record.op_index, stored(world, *TABLES)) == ("part.fitted", 1, before)
    assert device.commit(put(orders, "new"), Delete(orders, "o")) == "applied"
    assert seen[2:] == [
        (1, "delete", "i", "item.order", ""),
        (1, "delete", "p", "part.item", ""),
        (1, "upsert", "l", "link.item", long),
    ]
    assert world.sql("SELECT text FROM links") == [(long,)]


def test_a_restriction_below_stops_it(app, in_process):
    device = in_process(app).device()
    device.commit(*TREE, put(invoices, "v", "p"))
    assert reason(device.push([put(orders, "x"), Delete(orders, "o")])) == ("invoice.part", 1, "has_children")
    assert device.commit(Delete(orders, "o"), Delete(invoices, "v")) == "applied"


def test_only_the_commits_outcome_counts(app, in_process):
    world = in_process(app)
    world.device().commit(*TREE)
    assert world.device().commit(Delete(orders, "o"), put(orders, "o")) == "applied"
    assert world.device().commit(Delete(orders, "other"), put(items, "j", "o")) == "applied"
    assert stored(world, items, parts) == {"i": ("o", "a"), "j": ("o", "a"), "p": ("i", "a")}


def test_a_table_that_refers_to_itself_in_a_ring(app, in_process):
    world = in_process(app)
    ring = [put(folders, "a", "c"), put(folders, "b", "a"), put(folders, "c", "b"), put(folders, "d", "c")]
    assert world.device().commit(*ring, put(folders, "own", "own")) == "applied"
    assert world.device().commit(Delete(folders, "b")) == "applied"
    assert stored(world, folders) == {"own": ("own", "a")}


def test_calls_grow_with_depth_and_not_with_rows(app, in_process):
    world, calls = in_process(app), {}
    device = world.device()
    for name, count in (("small", 1), ("large", 1000)):
        fill(device, [put(orders, name), *(put(items, f"{name}{n}", name) for n in range(count))])
        fill(device, (put(parts, f"{name}{n}", f"{name}{n % count}") for n in range(4 * count)))
        for step in ("move", "delete"):
            before = world.database.calls
            outcome = (
                device.command("move", id=name, team="b")["status"]
                if step == "move"
                else device.commit(Delete(orders, name))
            )
            assert outcome == "applied"
            calls[name, step] = world.database.calls - before
    assert calls == {("small", "move"): 5, ("large", "move"): 5, ("small", "delete"): 5, ("large", "delete"): 6}
    assert stored(world, *TABLES) == {}


@pytest.mark.parametrize("limit", [{"cascade_rows": 2}, {"cascade_reads": 2}, {"replaced_bytes": 600}])
def test_past_a_limit_it_is_refused_whole(in_process, limit):
    world = in_process(make_app(**limit))
    device = world.device()
    device.commit(*(put(folders, str(n), str(n - 1) if n else None) for n in range(4)))
    assert reason(device.push([Delete(folders, "0")])) == ("folder.parent", 0, "cascade_too_large")
    assert len(stored(world, folders)) == 4
    assert [device.commit(Delete(folders, row_id)) for row_id in "20"] == ["applied"] * 2


def test_a_child_takes_its_parents_scope_in_any_order(app, in_process):
    world = in_process(app)
    late_parents = [put(parts, "p", "i", ""), put(items, "i", "o", "wrong"), put(orders, "o", None, "b")]
    assert world.device("bob", {"team": ["b"]}).commit(*late_parents) == "applied"
    assert stored(world, items, parts) == {"i": ("o", "b"), "p": ("i", "b")}


def test_a_parent_outside_the_writers_scopes_is_as_a_missing_one(app, in_process):
    world = in_process(app)
    world.device().commit(*TREE, put(orders, "theirs", None, "b"))
    device = world.device("bob", {"team": ["a"]})
    for parent in ("theirs", "absent", "x" * 2000):
        for child in ("new", "i"):
            assert reason(device.push([put(items, child, parent)])) == ("item.order", 0, "parent_missing")


def test_descendants_follow_a_move_and_each_team_hears_of_it(app, in_process):
    world = in_process(app)
    device = world.device()
    device.commit(*TREE)
    first, second, both = follower(world, "a"), follower(world, "b"), follower(world, "a", "b")
    assert device.command("move", id="o", team="b")["status"] == "applied"
    moved, stayed = {"o": (None, "b"), "i": ("o", "b"), "p": ("i", "b")}, {"other": (None, "a"), "j": ("other", "a")}
    assert (held(first), held(second), held(both)) == (stayed, moved, moved | stayed)
    assert device.commit(put(items, "i", "other", "b")) == "applied"
    assert held(second) == {"o": (None, "b")}
    assert device.commit(Delete(orders, "other"), put(orders, "other", None, "b")) == "applied"
    assert held(first) == {}


def test_a_child_made_offline_under_a_moved_parent_leaves_its_writers_device(app, in_process):
    link = Link(world := in_process(app))
    world.device().commit(put(orders, "o"))
    with link.client() as client:
        client.subscribe(items, team="a")
        client.sync()
        world.device().command("move", id="o", team="b")
        device = follower(world, "a", "b")
        device.subscriptions.clear()
        device.subscribe(items, team="a")
        device.sync()
        client.commit([put(items, "i", "o")])
        client.sync()
        assert (client.rejected(), client.rows(items), stored(world, items)) == ([], [], {"i": ("o", "b")})
    (frame,) = device.sync_once().sections["items"].body
    assert [(change.op, change.row_id) for change in frame.changes] == [("delete", "i")]


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("text", {}, "needs an Index of 'links' that starts with 'text'"),
        ("parent", {"on_delete": "ignore"}, "as on_delete"),
        ("team", {"on_delete": "set null"}, "only if that is nullable"),
    ],
)
def test_a_reference_that_could_not_be_kept_is_refused(app, column, options, message):
    with pytest.raises(SchemaError, match=message):
        app.reference("r", links, column, orders, **options)


def test_scopes_cannot_come_through_a_column_that_is_inherited_itself():
    row = msgspec.defstruct("Both", [("id", str), ("org", str), ("project", str), ("list", str)], bases=(Row,))
    scopes = {"projects": ["o:{org}"], "lists": ["p:{project}"], "tasks": ["o:{org}", "p:{project}"]}
    projects, lists, tasks = (
        Table(name, row, scopes=each, indexes=[Index(f"{name}_i", "list")]) for name, each in scopes.items()
    )
    app = App(Schema(version=1, tables=[projects, lists, tasks]))
    app.reference("task.project", tasks, "project", projects, inherit_scopes=True)
    with pytest.raises(SchemaError, match="through each other"):
        app.reference("task.list", tasks, "list", lists, inherit_scopes=True)


def test_a_scope_comes_from_one_parent(app):
    with pytest.raises(SchemaError, match="has from another"):
        app.reference("r", items, "parent", folders, inherit_scopes=True)
