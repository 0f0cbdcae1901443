"""What each role may write, and what becomes of the columns that it may not."""

import json
from decimal import Decimal

import pytest
from msgspec.structs import replace

import clinic
from clinic import Case, Notice, Remark, Staff, Tariff, cases, notices, remarks, staff, tariffs, visits
from durable import App, Delete, Identity, Put, Row, Schema, Table, rpc
from durable.protocol.control import PresenceRefused
from durable.protocol.requests import PushCommit
from durable.protocol.responses import Conflict, PushResultDetails
from durable.testing import Reply, Tenant, upsert
from permissions.place import Place, secret, visit
from support.servers import refused

OK, NO = "applied", "sync.forbidden"


@pytest.mark.parametrize(
    ("scopes", "outcomes", "rows"),
    [
        ({"a": "doctor"}, [OK, OK, OK, OK], 2),
        ({"a": "nurse"}, [OK, OK, NO, NO], 3),
        ({"a": "visitor"}, [NO] * 4, 2),
        ({"a": "kiosk"}, [OK, OK, NO, NO], 0),
        ({"a": ["kiosk", "visitor"]}, [OK, OK, NO, NO], 3),
        ({"a": "visitor", "*": "nurse"}, [OK, OK, NO, NO], 3),
        ({"a": "visitor", "b": "doctor"}, [NO, NO, NO, OK], 2),
        ({"a": "janitor"}, [NO] * 4, 0),
        (["a"], [NO] * 4, 0),
    ],
)
def test_a_role_inserts_updates_deletes_and_reads_as_permitted(local, scopes, outcomes, rows):
    local.doctor.commit(visit("1"), visit("2"))
    device = local.device("actor", {"ward": scopes})
    commits = [visit("new")], [visit("1", title="x")], [Delete(visits, "2")], [Delete(visits, "absent")]
    assert device.push(*commits).outcomes == outcomes
    device.subscribe(visits, ward="a")
    device.sync()
    assert len(device.rows(visits)) == len(device.query("visits")) == rows


def test_a_table_with_no_permit_is_open_to_all_but_a_role_that_no_table_names(local, caplog):
    devices = [local.device("actor", {"ward": held}) for held in (["a"], {"a": "visitor"}, {"a": "janitor"})]
    assert [each.commit(Put(notices, Notice("1", "a"))) for each in (*devices, devices[-1])] == [OK, OK, NO, NO]
    assert [json.loads(each)["role"] for each in caplog.messages if "role.undeclared" in each] == ["janitor"]


def test_an_app_with_no_permit_takes_the_values_and_ignores_the_roles(in_process):
    device = Place(in_process(App(clinic.SCHEMA)), "tenant").device("actor", a="janitor")
    assert device.push([visit("1")], [visit("2", "b")]).outcomes == [OK, NO]


def test_a_refusal_comes_before_the_version_check_and_no_answer_has_a_row_for_who_cannot_read(real):
    real.doctor.commit(secret("1"))
    stale = PushCommit("c", [upsert(visits, clinic.Visit("1", "a", "x"), 9)])
    for role, code in (("visitor", NO), ("kiosk", "sync.version_conflict")):
        device = real.device(role, a=role)
        for reply in (device.send([stale]), device.send([stale])):
            assert reply.outcomes == [code] and b"public" not in reply.body
            assert not isinstance(reply.results[0].results[0], Conflict)
    assert real.device("nurse", a="nurse").commit(visit("gone", if_version=1)) == "sync.row_missing"


def test_a_write_keeps_a_hidden_value_whatever_is_pushed(real):
    real.doctor.commit(secret("1"))
    nurse = real.device("nurse", a="nurse")
    assert nurse.push([visit("1", title="x")], [visit("1", note="guess")], [secret("2")]).outcomes == [OK] * 3
    assert {key: (row.note, row.fee) for key, row in real.rows(visits).items()} == {
        "1": ("SECRET", Decimal("7.77")),
        "2": (None, None),
    }
    assert real.doctor.commit(visit("1")) == OK
    assert real.rows(visits)["1"].note is None


def test_a_read_only_column_is_refused_unless_the_copy_may_just_be_stale(local):
    nurse = local.device("nurse", a="nurse")
    assert nurse.push([visit("1", status="closed")], [visit("1")]).outcomes == [NO, OK]
    reply = nurse.push([visit("1", status="closed")], [visit("1", title="x", status="closed", if_version=1)])
    assert reply.outcomes == [NO, NO]
    details = [json.loads(each.entries[0].details) for each in reply.frames if isinstance(each, PushResultDetails)]
    assert details == [{"reason": "read_only", "fieldPaths": ["status"]}] * 2

    assert local.doctor.commit(visit("1", status="closed")) == OK
    assert nurse.commit(visit("1", title="offline", if_version=1)) == "sync.version_conflict"
    assert nurse.commit(visit("1", title="offline")) == OK
    assert local.rows(visits)["1"] == clinic.Visit("1", "a", "offline", status="closed")


def test_only_the_server_sets_a_column_that_no_role_writes(local):
    assert local.doctor.push([visit("1", paid=True)], [visit("1")], [visit("1", paid=True)]).outcomes == [NO, OK, NO]
    assert local.device("patient").command("pay", id="1")["status"] == OK
    assert local.doctor.commit(Delete(visits, "1"), visit("1", paid=False)) == NO
    assert local.rows(visits)["1"].paid


def test_only_the_author_edits(local):
    ann, bob = local.device("ann", a="nurse"), local.device("bob", a="nurse")
    edit = Put(remarks, Remark("1", "a", "edited", author="bob"))
    assert ann.commit(edit) == OK
    assert bob.push([edit], [Delete(remarks, "1")]).outcomes == [NO, NO]
    assert local.device("ann", b="nurse").commit(edit) == local.doctor.commit(edit) == NO
    assert local.doctor.commit(Delete(remarks, "1"), edit) == NO
    assert ann.push([edit], [Delete(remarks, "1")], [Delete(remarks, "1")]).outcomes == [OK] * 3


def test_a_row_is_visible_to_its_ward_or_its_patient(real):
    real.doctor.commit(*(Put(cases, Case(ward + who, ward, who, "SECRET")) for ward in "ab" for who in "pq"))
    patient, nurse = real.device("pat", {"patient": {"p": "patient"}}), real.device("nurse", a="nurse")
    both = real.device("both", {"ward": {"a": "doctor"}, "patient": {"p": "patient"}})
    for device, expected in (
        (patient, {"ap": None, "bp": None}),
        (nurse, {"ap": None, "aq": None}),
        (both, {"ap": "SECRET", "aq": "SECRET", "bp": None}),
    ):
        for variable, held in device.scopes.items():
            device.subscribe(cases, variable, **{variable: list(held)})
        device.sync()
        assert {key: row.note for key, row in device.rows(cases).items()} == expected
        assert {row["id"]: row["note"] for row in device.query("cases")} == expected
    assert [row["id"] for row in patient.query("cases", ward="b")] == ["bp"]
    edits = [Put(cases, Case("ap", "a", "p"))], [Put(cases, Case("bp", "b", "p"))]
    assert [each.push(*edits).outcomes for each in (patient, nurse)] == [[NO, NO], [OK, NO]]


@pytest.mark.parametrize(("needs", "expected"), [(None, ["ap", "aq"]), ("all", ["ap"])])
def test_a_permit_can_ask_a_subscription_for_every_scope(in_process, needs, expected):
    app = App(clinic.SCHEMA)
    app.permit(cases, read=["nurse"], insert=["doctor"], scopes=needs)
    place = Place(in_process(app), "tenant")
    place.doctor.commit(*(Put(cases, Case(f"a{who}", "a", who)) for who in "pq"))
    device = place.device("nurse", {"ward": {"a": "nurse"}, "patient": ["p"]})
    device.subscribe(cases, ward="a")
    device.sync()
    assert list(device.rows(cases)) == expected


def test_a_tenant_wide_table_takes_roles_from_its_own_variable(local):
    chief, write = local.device("chief", {"tenant_wide": {"*": "doctor"}}), Put(tariffs, Tariff("1"))
    assert [each.commit(write) for each in (local.doctor, chief)] == [NO, OK]
    stranger = local.device("stranger")
    stranger.subscribe(tariffs)
    stranger.sync()
    assert list(stranger.rows(tariffs)) == ["1"]


def test_a_command_has_its_callers_rights_unless_it_says_otherwise(local):
    local.doctor.commit(secret("1"), secret("2", "b"))
    nurse = local.device("nurse", a="nurse")
    assert nurse.command("change", id="1")["results"][0]["code"] == NO
    assert nurse.command("change_as_doctor", id="2")["results"][0]["code"] == "visit.missing"
    assert nurse.command("change_as_doctor", id="1")["status"] == OK
    assert (local.rows(visits)["1"].status, local.rows(visits)["1"].note) == ("closed", "SECRET")
    with refused("operation.forbidden"):
        local.device("visitor", a="visitor").command("change_as_doctor", id="1")


def test_a_move_needs_the_right_on_both_sides_and_cannot_uncover_a_column(local):
    local.doctor.commit(secret("1"))
    moves = [
        local.device("actor", a="nurse", b=role).command("change", id="1", ward="b")
        for role in ("visitor", "doctor", "nurse")
    ]
    assert [each["results"][0].get("code", OK) for each in moves] == [NO, NO, OK]
    assert (local.rows(visits)["1"].ward, local.rows(visits)["1"].note) == ("b", "SECRET")


def test_a_rejection_keeps_its_code_and_hints_and_loses_its_text(local):
    local.doctor.commit(secret("1"))
    reply = local.device("nurse", a="nurse").push([visit("1", title="refused")])
    (details,) = (each.entries[0].details for each in reply.frames if isinstance(each, PushResultDetails))
    assert (reply.results[0].results[0].message, json.loads(details)) == ("visit.refused", {"fieldPaths": ["title"]})


def test_nor_does_text_come_from_before_write_or_through_a_command_with_more_rights(local):
    local.doctor.commit(secret("1", title="refused when paid"))
    nurse = local.device("nurse", a="nurse")
    assert nurse.push([visit("1", title="refused early")]).results[0].results[0].message == "visit.refused"
    assert nurse.command("pay", id="1")["results"][0]["message"] == "visit.refused"
    assert "SECRET" in local.doctor.command("pay", id="1")["results"][0]["message"]


def test_nobody_promotes_themselves(local):
    local.appoint("staff-nan", a="nurse")
    nan = local.device("staff-nan")
    promotions = (
        [Put(staff, Staff(key, ward, "staff-nan", "doctor"))]
        for key, ward in (("staff-nan@a", "a"), ("x", "a"), ("y", "b"))
    )
    assert nan.push(*promotions).outcomes == [NO] * 3


def test_a_lease_keeps_roles(in_process):
    place = Place(in_process(clinic.make(lease_ms=100_000)), "tenant")
    place.doctor.commit(secret("1"))
    nurse = place.device("nurse", a="nurse")
    nurse.sync()
    place.sign_in(nurse, claims={"down": True}, a="doctor")
    place.server.restart()
    nurse.subscribe(visits, ward="a")
    nurse.sync()
    assert nurse.rows(visits)["1"].note is None
    assert nurse.push([visit("1", title="x")], [Delete(visits, "1")]).outcomes == [OK, NO]


def test_downloads_and_presence_go_by_the_right_to_read(real):
    photo = real.doctor.upload(b"a photo")
    real.doctor.commit(visit("1", photo=photo))
    for role, reads in (("visitor", True), ("kiosk", False)):
        device = real.device(role, a=role)
        assert device.http.get(f"/blobs/{json.loads(photo)['blobId']}", headers=device.headers).is_success == reads
        device.subscribe(visits, ward="a")
        with device.connect() as socket:
            socket.sync()
            socket.publish("ward:a", {})
            assert any(isinstance(event, PresenceRefused) for event in socket.drain()) != reads


def test_a_write_that_its_actor_cannot_read_is_taken_off_the_device(local):
    kiosk = local.device("kiosk", a="kiosk")
    kiosk.subscribe(visits, ward="a")
    kiosk.sync()
    commit = PushCommit("c", [upsert(visits, clinic.Visit("1", "a", "x"))])
    for status in (OK, "cached"):
        reply = kiosk.send([commit, kiosk.pull, *kiosk.subscriptions.values()])
        changes = [(each.op, each.row_id) for frame in reply.sections["visits"].commits for each in frame.changes]
        assert (reply.outcomes, changes) == ([status], [("delete", "1")])


class Entry(Row):
    id: str
    ward: str
    note: str | None


@pytest.mark.parametrize(
    ("permit", "expected"),
    [
        (None, None),
        ({"read": ["doctor", "nurse"]}, None),
        ({"read": ["doctor"]}, "SECRET"),
        ({"read": ["doctor", "nurse"], "hidden": {"note": ["doctor"]}}, "SECRET"),
    ],
)
def test_an_audit_gets_a_hidden_value_only_if_its_table_keeps_it_as_well(in_process, permit, expected):
    log = Table("log", Entry, scopes=clinic.WARD)
    app = App(Schema(version=1, tables=[visits, cases, log]))
    app.audit(visits, into=log)(lambda op: Entry(op.row_id, "a", op.row.note))
    app.permit(visits, insert=["doctor"], hidden={"note": ["doctor"]})
    if permit:
        app.permit(log, **permit)
    place = Place(in_process(app), "tenant")
    assert place.doctor.commit(secret("1")) == OK
    assert place.rows(log)["1"].note == expected


def test_the_fixtures_take_roles(in_process):
    tenant = Tenant(in_process(clinic.app))
    writes = [visit("1")], [visit("2", "b")], [Put(tariffs, Tariff("1"))], [Delete(visits, "1")]
    assert tenant.device(role="nurse").push(*writes).outcomes == [OK, OK, NO, NO]
    assert tenant.device("ann", {"ward": ["a"]}, role="doctor").push(*writes).outcomes == [OK, NO, NO, OK]
    assert tenant.device("ann", {"ward": {"b": "nurse"}}).push(*writes[:2]).outcomes == [NO, OK]
    assert tenant.device().push(*writes).outcomes == [OK] * 4


@pytest.mark.parametrize("given", [None, 1, {"doctor": True}, [None], b"doctor", [], ""])
def test_what_is_no_role_gives_nothing_but_still_names_a_value_in_an_app_without_permits(in_process, given):
    for app, outcome in ((clinic.app, NO), (App(clinic.SCHEMA), OK)):
        world = in_process(app)
        device, identity = world.device(), Identity("alice", "tenant", {"ward": {"a": given}})
        body = device.encode([PushCommit("c", [upsert(notices, Notice("1", "a"))])])
        assert Reply(world.ask(rpc.SYNC, identity=identity, body=body).body).outcomes == [outcome]


def test_an_authorize_hook_can_ask_for_roles(in_process):
    app, answers, row = clinic.make(), [], clinic.Visit("1", "a", "x")

    def note(caller, params):
        answers.extend(caller.has_role("nurse", "patient", **each) for each in ({}, {"ward": "a"}, {"ward": "b"}))
        answers.extend(caller.may(action, visits, row) for action in ("update", "delete"))
        return caller.has_role("visitor", ward="z") and not caller.may("update", visits, replace(row, ward="z"))

    app.query("asks", "SELECT id FROM notices WHERE id = :id", params=clinic.Ask, row=clinic.Id, privileged=note)
    assert Place(in_process(app), "tenant").device("ann", {"ward": {"a": "nurse", "*": "visitor"}}).query("asks") == []
    assert answers == [True, True, False, True, False]
