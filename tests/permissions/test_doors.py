"""Each way by which rows leave the server, searched byte by byte for a hidden value. A fault is planted in each."""

import json
from contextlib import ExitStack
from decimal import Decimal

import pytest

import clinic
from clinic import visits
from durable.app.reads import Reads
from durable.partition.commit import authorize, reply
from durable.partition.pull.feed import Feed
from durable.permissions.projection import Projection
from durable.permissions.rights import all_rights
from durable.protocol import operations
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_INLINE, ACCEPT_SQLITE, PullHeader, PushCommit
from durable.storage import query_planner, visibility
from durable.testing import upsert
from permissions.place import Place, secret, visit
from support.servers import references

DOORS = {}


def door(function):
    """It returns all that the device is sent, which has the word "public" in it."""
    DOORS[function.__name__] = function
    return function


def following(device):
    device.subscribe(visits, ward=["a", "b"])
    return device


def downloads(device, accept, kind):
    following(device).pull = PullHeader(limit_snapshot_rows=1, accept=accept)
    found = references(answer := device.sync_once())
    assert {each.media_type for each in found} == {kind}
    return answer.body + b"".join(device.download(device.subscriptions["visits"], each) for each in found)


@door
def inline_pages(place, device):
    return following(device).sync_once().body


@door
def segments(place, device):
    return downloads(device, ACCEPT_EXTERNAL, "rows")


@door
def images(place, device):
    return downloads(device, ACCEPT_INLINE | ACCEPT_EXTERNAL | ACCEPT_SQLITE, "sqlite")


@door
def pulls(place, device):
    """From memory, and then from D1."""
    following(device).sync()
    cursor = device.subscriptions["visits"].cursor
    place.doctor.commit(secret("new"))
    sent = device.sync_once().body
    place.server.evict(place.name)
    device.subscriptions["visits"].cursor = cursor
    return sent + device.sync_once().body


@door
def deltas(place, device):
    with place.socket(following(device)) as heard:
        place.doctor.commit(secret("new"))
        place.server.evict(place.name)
        place.doctor.commit(secret("after hibernation"))
        messages = heard()
        assert len(messages) == 2
        return b"".join(messages)


@door
def conflicts(place, device):
    return device.push([visit("1", title="x", if_version=9)]).body


@door
def replayed_conflicts(place, device):
    """The first answer went to a doctor."""
    scopes, commit = device.scopes, PushCommit("c", [upsert(visits, clinic.Visit("1", "a", "x"), 9)])
    place.sign_in(device, a="doctor")
    device.send([commit])
    place.sign_in(device, scopes)
    return device.send([commit]).body


@door
def conflicts_of_commands(place, device):
    return device.command("pay", id="1", ward="stale")["results"][0]["serverRow"]


@door
def mends(place, device):
    following(device).sync()
    place.server.evict(place.name)
    commit = PushCommit("c", [upsert(visits, clinic.Visit("1", "a", "x")), upsert(visits, clinic.Visit("0", "z", "x"))])
    return device.send([commit, device.pull, *device.subscriptions.values()]).body


@door
def rejections(place, device):
    return (
        b"public" + device.push([visit("1", title="refused", note="SECRET" * (device.actor == "doctor") or None)]).body
    )


@door
def queries(place, device):
    return json.dumps(device.query("visits")).encode()


@door
def privileged_queries(place, device):
    return json.dumps(device.query("any", id="1")).encode()


@door
def filters(place, device):
    return b"public" + b"SECRET" * len(device.query("noted", pattern="S%"))


@door
def watches(place, device):
    with place.watch(device, "visits") as snapshot:
        first = snapshot()
        place.doctor.commit(secret("new"))
        second = snapshot()
        assert len(operations.decode(second)["rows"]) == 4
        return first + second


@door
def search(place, device):
    return json.dumps(device.query("find", text="public")).encode()


@door
def commands(place, device):
    return device.command("read", id="1")["results"][0]["message"].encode()


@door
def blobs(place, device):
    scan, photo = place.doctor.upload(b"SECRET"), place.doctor.upload(b"public")
    assert place.doctor.commit(secret("new", scan=scan, photo=photo)) == "applied"
    paths = (f"/blobs/{json.loads(each)['blobId']}" for each in (scan, photo))
    return b"".join(device.http.get(path, headers=device.headers).content for path in paths)


def through(name, place, role):
    assert place.doctor.commit(secret("1"), secret("2"), secret("3", "b")) == "applied"
    sent = DOORS[name](place, place.device(role, a=role, b=role))
    assert b"public" in sent
    return sent


@pytest.mark.parametrize("name", DOORS)
def test_a_doctor_is_sent_the_value_and_a_nurse_is_not(in_process, name):
    doctor, nurse = (through(name, Place(in_process(clinic.app), "tenant"), role) for role in ("doctor", "nurse"))
    assert (b"SECRET" in doctor, b"SECRET" in nurse, b"7.77" in nurse) == (True, False, False)


@pytest.mark.parametrize("name", DOORS)
def test_the_same_on_workerd(clinics, partition, name):
    doctor, nurse = (through(name, Place(clinics, f"{partition}-{role}"), role) for role in ("doctor", "nurse"))
    assert (b"SECRET" in doctor, b"SECRET" in nurse, b"7.77" in nurse) == (True, False, False)


def unmasked_rows(patch):
    patch.setattr(Projection, "values", lambda projection, stored: stored)


def copied_commits(patch):
    patch.setattr(Projection, "copies", lambda projection, version: True)


def conflicts_as_stored(patch):
    row_of = reply._conflict_row
    patch.setattr(reply, "_conflict_row", lambda *given: row_of(*given[:3], all_rights(["ward"])))


def unmasked_views(patch):
    columns = query_planner.visible_columns
    patch.setattr(
        query_planner,
        "visible_columns",
        lambda table, shown=(): columns(table, {name: f"{shown[name]} OR 1" for name in shown}),
    )


PLANTED = {
    **dict.fromkeys(("inline_pages", "segments", "images", "mends"), unmasked_rows),
    **dict.fromkeys(("pulls", "deltas"), copied_commits),
    **dict.fromkeys(("conflicts", "replayed_conflicts", "conflicts_of_commands"), conflicts_as_stored),
    **dict.fromkeys(("queries", "privileged_queries", "filters", "watches", "search"), unmasked_views),
    "rejections": lambda patch: patch.setattr(authorize.Authorization, "told", lambda _, verdict: verdict),
    "commands": lambda patch: patch.setattr(Reads, "_masked", lambda reads, table, row: row),
    "blobs": lambda patch: patch.setattr(visibility, "clauses_parameter", lambda table, clauses: b"[null]"),
}


@pytest.mark.parametrize("name", DOORS)
def test_a_planted_fault_is_caught(in_process, monkeypatch, name):
    PLANTED[name](monkeypatch)
    assert b"SECRET" in through(name, Place(in_process(clinic.make()), "tenant"), "nurse")


def others_downloads(place):
    """The status that a nurse gets for each segment that was built for a doctor with the same scopes."""
    place.doctor.commit(secret("1"), secret("2"))
    doctor, nurse = (following(place.device(role, a=role, b=role)) for role in ("doctor", "nurse"))
    headers, found = {**nurse.headers, "x-syncular-scopes": '{"ward": ["a", "b"]}'}, []
    for accept in (ACCEPT_EXTERNAL, ACCEPT_EXTERNAL | ACCEPT_SQLITE):
        pull = PullHeader(limit_snapshot_rows=1, accept=accept)
        own, other = (references(each.send([pull, *each.subscriptions.values()])) for each in (nurse, doctor))
        assert {each.scope_digest for each in own} == {each.scope_digest for each in other}
        found += (nurse.http.get(f"/segments/{each.segment_id}", headers=headers).status_code for each in other)
    return found


def test_bytes_built_for_one_role_are_not_served_to_another_who_knows_their_id(real):
    assert others_downloads(real) == [403] * 3


def test_a_store_of_segments_by_scopes_alone_is_caught(local, monkeypatch):
    monkeypatch.setattr(Feed, "segment_digest", property(lambda feed: feed.scope_digest))
    assert others_downloads(local) == [200] * 3


def test_roles_differ_between_the_scopes_of_one_subscription(real):
    real.doctor.commit(secret("1"), secret("2", "b"), secret("3", "c"))
    for accept in (ACCEPT_INLINE, ACCEPT_EXTERNAL, ACCEPT_EXTERNAL | ACCEPT_SQLITE):
        device = real.device("mixed", a="doctor", b="nurse", c="kiosk")
        device.pull = PullHeader(limit_snapshot_rows=1, accept=accept)
        device.subscribe(visits, ward=["a", "b", "c"])
        device.sync()
        assert {key: row.note for key, row in device.rows(visits).items()} == {"1": "SECRET", "2": None}
    with real.socket(device) as heard:
        real.doctor.commit(secret("4"), secret("5", "b"), secret("6", "c"))
        heard()
    expected = {"1": "SECRET", "2": None, "4": "SECRET", "5": None}
    assert {key: row.note for key, row in device.rows(visits).items()} == expected
    assert {row["id"]: row["note"] for row in device.query("visits")} == expected
    assert device.command("read", id="2")["results"][0]["message"].endswith("2, Decimal('15.54')]")


def test_no_order_of_rows_follows_a_hidden_column(real):
    real.doctor.commit(*(visit(row_id, fee=Decimal(fee)) for row_id, fee in zip("123", "312", strict=True)))
    nurse = real.device("nurse", a="nurse")
    assert [row["id"] for row in real.doctor.query("dearest")] == ["1", "3", "2"]
    assert [[row["id"] for row in nurse.query(name)] for name in ("dearest", "open")] == [["1", "2", "3"]] * 2


def test_a_change_to_only_a_hidden_column_still_brings_the_version(local):
    nurse = following(local.device("nurse", a="nurse", b="nurse"))
    for note in ("first", "second"):
        local.doctor.commit(visit("1", note=note))
        nurse.sync()
    assert nurse.commit(visit("1", title="new", if_version=nurse.versions(visits)["1"])) == "applied"


def test_a_fan_out_encodes_a_row_once_for_each_mask(local, monkeypatch):
    encoded, encode = [], Projection.encode
    with ExitStack() as stack:
        sockets = []
        for number, role in enumerate(["doctor", "nurse", "visitor"] * 4):
            device = local.device(f"{role}{number}", a=role, **{f"w{number}": role})
            device.subscribe(visits, f"own name {number}", ward=["a", f"w{number}"])
            sockets.append(stack.enter_context(local.socket(device)))
        monkeypatch.setattr(Projection, "encode", lambda *given: encoded.append(1) or encode(*given))
        local.doctor.commit(secret("1"))
        assert [b"SECRET" in b"".join(heard()) for heard in sockets] == [True, False, False] * 4
        assert all(b"public" in b"".join(heard()) for heard in sockets)
    assert len(encoded) == 1


def test_permissions_add_no_d1_call_to_a_warm_commit_or_pull(in_process):
    def calls(app, role):
        place = Place(in_process(app), "tenant")
        device, database, counts = following(place.device("actor", a=role, b=role)), place.server.database, []
        device.sync()
        for number in range(3):
            commit = PushCommit(str(number), [upsert(visits, clinic.Visit("1", "a", str(number)))])
            for frames in ([commit], []):
                before = database.calls
                device.apply(device.send([*frames, device.pull, *device.subscriptions.values()]))
                counts.append(database.calls - before)
        return counts

    assert (
        calls(clinic.app, "doctor")
        == calls(clinic.app, "nurse")
        == calls(clinic.App(clinic.SCHEMA), "any")
        == [2, 0, 1, 0, 1, 0]
    )
