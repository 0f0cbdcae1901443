"""Searching, filtering and ordering on the server, and the rows with their history."""

import json
from decimal import Decimal

import pytest

from durable import Delete, Patch, Put
from durable.settings import DAY_MS
from durable.storage import listing
from studio import Film, Photo, Scan, Shoot, films, photos, scans, shoots
from support.admin import admin


def listed(world, action, field, **params):
    return [item[field] for item in world.api.pages(action, **{"limit": 2, **params})]


def test_tenants_are_found_by_a_part_of_their_name_in_any_case_and_ordered_across_databases(world):
    names = ["ACME Ltd", "acme_2", "Bäcker Öz", "Москва", "100%", "o'neill"]
    for at, name in enumerate(names):
        insert = "INSERT INTO _sync_partitions VALUES (?, 'e', 0, 1, 0, 0, 0, 0, 0, ?, ?, NULL)"
        world.databases["AB"[at % 2]].connection.execute(insert, (name, at // 2, "delete" if at == 5 else None))
    for search, found in [
        (" acme ", names[:2]),
        ("BÄCKER öz", names[2:3]),
        ("мос", names[3:4]),
        ("%", ["100%"]),
        ("'", names[5:]),
    ]:
        assert listed(world, "partitions", "name", search=search) == found
    assert listed(world, "partitions", "name") == sorted(names)
    assert listed(world, "partitions", "name", order="-bytes") == [names[at] for at in (5, 4, 3, 2, 1, 0)]
    assert listed(world, "partitions", "name", order="bytes", database="B", state="ready") == [names[1], names[3]]


def test_the_noisy_actor_and_the_one_dead_letter_are_found(world, monkeypatch):
    monkeypatch.setattr(listing, "SEARCHED_ROWS", 7)
    quiet, noisy = world.device("quiet"), world.device("Noisy")
    quiet.commit(Put(shoots, Shoot("rare", price=Decimal(0))), commit_id="The-One")
    world.host.advance(1)
    for n in range(30):
        noisy.push([Put(shoots, Shoot(str(n), title="mail"))], [Put(shoots, Shoot("x", start=5))])
    world.sql("UPDATE _sync_reactions SET status = 'dead-letter' WHERE seq = 2")
    tenant = {"partition": "tenant"}
    assert listed(world, "actors", "rejections", order="-rejections", **tenant) == [30, 1]
    assert listed(world, "rejections", "row_id", actor="quiet", **tenant) == ["rare"]
    assert listed(world, "rejections", "code", search="FREE", **tenant) == ["shoot.free"]
    assert listed(world, "results", "code", search="the-one ", **tenant) == ["shoot.free"]
    assert listed(world, "reactions", "seq", status="dead-letter", **tenant) == [2]
    assert listed(world, "commits", "seq", search="noisy", order="seq", **tenant) == list(range(1, 31))
    assert listed(world, "clients", "actor", order="-actor", limit=1, **tenant) == ["quiet", "Noisy"]
    assert "quiet" not in world.command("rejections", "--code", "shoot.earlier", "--order", "-created_at")
    for params in ({"order": "body"}, {"status": "x"}, {"order": "size", "after": "[1]"}, {"after": "{}"}):
        assert admin(world, "commits", **tenant, **params).status_code == 400


def test_rows_come_whole_in_pages_by_key_scope_or_index(world):
    long = "漢" * 300_000
    world.write("ann", *(Put(shoots, Shoot(str(n), team="ab"[n % 2], start=1, code=f"c{n}")) for n in range(5)))
    world.write("ann", Patch(shoots, "4", status="done", start=3), Put(films, Film(7, speed=float("inf"))))
    for name in "xyz":
        world.write("ann", Put(photos, Photo(name, "0", caption=long, marks=b"\xff")), Put(scans, Scan(name, note="n")))

    def ids(table, **where):
        return listed(world, "rows", "id", partition="tenant", table=table, where=json.dumps(where))

    assert [ids("shoots"), ids("shoots", team="b"), ids("shoots", id="2"), ids("films", id="7")] == [
        list("01234"),
        ["1", "3"],
        ["2"],
        ["7"],
    ]
    assert [ids("shoots", status="open"), ids("shoots", start="3", status="done"), ids("photos", copy_of=None)] == [
        list("0123"),
        ["4"],
        list("xyz"),
    ]
    page = admin(world, "rows", partition="tenant", table="photos").json()
    assert [(each["values"]["caption"], each["values"]["marks"]) for each in page["items"]] == [
        (long, {"base64": "/w=="})
    ]
    assert json.loads(world.command("rows", "films", "--row", 7, "--json"))[0]["values"]["speed"] == {"float": "inf"}
    assert '"note": "n"' in world.command("rows", "scans", "--where", "team=a")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"table": "nope"}, "it has shoots, photos"),
        ({"where": '{"title": "t"}'}, "can be filtered by id; team; code; status; status, start"),
        ({"where": '{"status": "done", "start": "soon"}'}, "start is no integer"),
        ({"where": "status=done"}, "must be JSON"),
        ({"after": "0"}, "`after` must be"),
    ],
)
def test_a_filter_that_cannot_be_served_says_which_can(world, params, message):
    world.write("ann", Put(shoots, Shoot("s")))
    answer = admin(world, "rows", partition="tenant", **{"table": "shoots", **params})
    assert (answer.status_code, message in answer.json()["message"]) == (400, True)


def test_history_has_whole_differences_also_at_the_start_of_a_pruned_log(world):
    long = "x" * 300_000
    world.write("ann", Put(shoots, Shoot("s")), Put(photos, Photo("p", "s", caption=long)))
    for change in (Patch(photos, "p", caption="short"), Patch(shoots, "s", team="b"), Delete(photos, "p")):
        world.write("eve", change)
    world.pass_time(3 * DAY_MS)
    page = admin(world, "history", partition="tenant", table="photos", row="p").json()
    assert [(each["seq"], each["op"], each.get("before")) for each in page["items"]] == [
        (
            4,
            "delete",
            {"id": "p", "shoot": "s", "team": "b", "caption": "short", "file": None, "copy_of": None, "marks": None},
        ),
        (3, "upsert", {"team": "a"}),
        (3, "delete", None),
        (2, "upsert", {"caption": long}),
    ]
    assert page["horizon"] == 1
    assert listed(world, "changes", "row_id", partition="tenant", seq=3, limit=1) == ["s", "p"]
    assert "may have been pruned" in world.command("changes", 1, status=1)
