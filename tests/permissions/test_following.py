"""Devices get what their actor gains, and drop what it loses."""

import json

import pytest

import clinic
from clinic import Case, Notice, cases, notices, visits
from durable import App, Identity, Put, Retention, rpc
from durable.protocol.control import Wake
from durable.protocol.requests import ACCEPT_EXTERNAL, ACCEPT_SQLITE, PullHeader, PushCommit
from durable.settings import DAY_MS
from durable.testing import upsert
from permissions.place import Place, secret, visit
from support.clients import Link
from support.servers import WRITE, refused, retryable
from support.sizes import measured_size

A, B = {"1": None}, {"2": None}
STEPS = [
    ({"a": "nurse"}, A),
    ({"a": "nurse", "b": "nurse"}, A | B),
    ({"a": "doctor", "b": "nurse"}, {"1": "SECRET"} | B),
    ({"a": "kiosk", "b": "doctor"}, {"2": "SECRET"}),
    ({"a": "visitor", "b": "visitor"}, A | B),
    ({"b": "visitor"}, B),
    ({"a": "nurse"}, A),
]


def notes(device, table=visits):
    return {key: getattr(row, "note", None) for key, row in device.rows(table).items()}


def seeded(place, actor="actor", wanted=("a", "b"), **wards):
    place.doctor.commit(secret("1"), secret("2", "b"), secret("3", "c"))
    device = place.device(actor, **wards)
    device.subscribe(visits, ward=wanted)
    return device


def pull(device, *commits):
    return device.send([*commits, device.pull, *device.subscriptions.values()])


def statuses(reply):
    return [section.start.status for section in reply.sections.values()]


@pytest.mark.parametrize("wanted", [["a", "b"], ["@mine"]])
@pytest.mark.parametrize("hazard", ["none", "lost replies", "hibernation", "a month offline", "downloads"])
def test_each_change_of_access_reaches_the_device(local, wanted, hazard):
    device = seeded(local, wanted=wanted)
    if hazard == "downloads":
        device.pull = PullHeader(limit_snapshot_rows=1, accept=ACCEPT_EXTERNAL | ACCEPT_SQLITE)
    for wards, expected in STEPS:
        for _ in range(5):
            local.sign_in(device, **wards)
            if hazard == "lost replies":
                pull(device)
            device.sync_once()
            if hazard == "hibernation":
                local.server.restart()
            elif hazard == "a month offline":
                local.server.pass_time(31 * DAY_MS)
        assert notes(device) == expected, wards


def test_an_app_that_declares_nothing_follows_scope_values_too(in_process):
    place = Place(in_process(App(clinic.SCHEMA)), "tenant")
    device = seeded(place)
    for held, is_away in (("a", False), ("ab", False), ("b", False), ("ab", True), ("a", True), ("", False)):
        place.server.pass_time(31 * DAY_MS * is_away)
        place.sign_in(device, {"ward": list(held)})
        device.sync()
        assert "".join(row.ward for row in device.rows(visits).values()) == held


def test_a_device_is_reset_only_when_what_it_is_shown_changes(local):
    device = seeded(local, a="nurse")
    device.sync()
    for wards in ({"a": "visitor"}, {"a": "visitor", "c": "doctor"}, {"a": ["nurse", "kiosk"]}):
        local.sign_in(device, **wards)
        local.server.restart()
        assert statuses(device.sync_once()) == ["active"]


def test_subscriptions_to_one_value_keep_no_view_and_idle_clients_lose_theirs(local):
    def stored():
        return [json.loads(text) for (text,) in local.server.sql("SELECT registration FROM _sync_clients") if text]

    device = local.device("actor", a="nurse", b="nurse")
    device.subscribe(notices, ward="a")
    device.sync()
    assert ["views" in each for each in stored()] == [False]
    device.subscribe(notices, "both", ward=["a", "b"])
    device.sync()
    assert [len(each["views"]["by_key"]) for each in stored()] == [1]
    local.server.pass_time(31 * DAY_MS)
    assert stored() == []


def test_a_lost_value_is_echoed_again_while_undoing_a_write_may_bring_its_rows_back(local):
    def echo(*commits):
        reply = pull(device, *commits)
        device.apply(reply)
        (section,) = reply.sections.values()
        return sorted(section.start.effective_scopes.get("ward", ())) if section.start.bootstrap else None

    def commit(name):
        return PushCommit(name, [upsert(notices, Notice("1", "a"))])

    device = seeded(local, a="nurse", b="nurse")
    device.sync()
    local.sign_in(device, a="nurse")
    assert [echo(commit(str(number))) for number in range(5)] == [None, ["a", "b"], None, None, None]
    device.subscribe(visits, ward=["a", "b"])
    assert echo(commit("last")) == ["a", "b"]
    device.sync()
    device.sync()
    device.subscribe(visits, ward=["a", "b"])
    assert echo() == ["a"]


def test_views_count_in_the_partitions_size(local):
    def sizes():
        ((kept,),) = local.server.sql("SELECT row_bytes FROM _sync_partitions")
        sql = super(type(local.server), local.server).sql
        return kept, measured_size(clinic.SCHEMA, "tenant", sql)

    device = seeded(local, wanted=["@mine"])
    for count in (200, 300, 1, 250):
        local.sign_in(device, **{f"ward é {n}": "nurse" for n in range(count)})
        device.sync()
        assert len(set(sizes())) == 1
    local.server.pass_time(31 * DAY_MS)
    assert len(set(sizes())) == 1


def test_a_late_copy_of_an_old_request_does_not_stand_for_the_device(local):
    device = seeded(local, "staff-ann")
    local.appoint("staff-ann", a="nurse")
    first = device.encode([device.pull, *device.subscriptions.values()])
    device.sync()
    local.appoint("staff-ann", b="nurse")
    device.post(first)
    device.sync()
    assert notes(device) == A | B


def test_a_client_of_a_release_without_views_goes_on_unless_it_may_hold_lost_rows(in_process):
    place = Place(in_process(App(clinic.SCHEMA)), "tenant")
    devices = [seeded(place, a="x", b="x") for _ in range(2)]
    for device in devices:
        device.sync()
    place.server.pass_time(60_000)
    place.server.sql("UPDATE _sync_clients SET registration = json_remove(registration, '$.views')")
    place.server.restart()
    place.sign_in(devices[1], a="x")
    assert [statuses(each.sync_once()) for each in devices] == [["active"], ["reset"]]
    devices[1].sync()
    assert list(devices[1].rows(visits)) == ["1"]


def test_a_deploy_that_hides_a_column_or_shows_it_again_reaches_the_device(in_process):
    place = Place(in_process(App(clinic.SCHEMA)), "tenant")
    device = seeded(place, wanted=["a"], a="nurse")
    with place.socket(device) as heard:
        for app, note in ((clinic.app, None), (App(clinic.SCHEMA), "SECRET")):
            place.server.app = app
            place.server.restart()
            place.doctor.commit(secret("1"))
            device.sync()
            assert (notes(device), heard()) == ({"1": note}, [])


@pytest.mark.parametrize("hazard", ["none", "a month offline", "a long outbox", "no pull"])
def test_a_write_from_before_a_promotion_does_not_erase_what_it_could_not_see(local, hazard):
    device = seeded(local, a="nurse", b="doctor")
    device.sync()
    local.server.pass_time(31 * DAY_MS * (hazard == "a month offline"))
    local.server.restart()
    local.sign_in(device, a="doctor", b="doctor")
    for number in range(4 * (hazard == "a long outbox")):
        device.apply(pull(device, PushCommit(str(number), [upsert(notices, Notice("1", "a"))])))
    edit = PushCommit("edit", [upsert(visits, clinic.Visit(*each, "edited")) for each in ("1a", "2b")])
    assert (device.send([edit]) if hazard == "no pull" else pull(device, edit)).outcomes == ["applied"]
    assert [(row.title, row.note) for row in local.rows(visits).values()][:2] == [
        ("edited", "SECRET"),
        ("edited", None),
    ]
    device.sync()
    assert device.commit(visit("1")) == "applied"
    assert local.rows(visits)["1"].note is None


@pytest.mark.parametrize(
    "cause", ["a commit that is put off", "an ended subscription", "a deploy that shows the column"]
)
def test_a_pull_in_between_does_not_make_it_an_edit_either(in_process, cause):
    place = Place(in_process(clinic.app), "tenant")
    device = seeded(place, wanted=["a"], a="nurse")
    device.sync()
    edit = PushCommit("edit", [upsert(visits, clinic.Visit("1", "a", "edited"))])
    if cause == "a deploy that shows the column":
        place.server.app = App(clinic.SCHEMA)
        place.server.app.permit(visits, read=["nurse"], update=["nurse"])
    else:
        place.sign_in(device, a="doctor")
        if cause == "a commit that is put off":
            place.server.inject("before", match=WRITE)
            with retryable():
                pull(device, edit)
        else:
            device.subscriptions.clear()
        device.sync()
    place.server.restart()
    assert pull(device, edit).outcomes == ["applied"]
    assert place.rows(visits)["1"].note == "SECRET"


def test_a_revocation_takes_no_rows_from_a_subscription_by_another_variable(in_process):
    place = Place(in_process(App(clinic.SCHEMA)), "tenant")
    place.doctor.commit(Put(cases, Case("1", "a", "p")))
    device = place.device("actor", {"ward": ["a"], "patient": ["p"]})
    device.subscribe(cases, "ward", ward="a")
    device.subscribe(cases, "patient", patient="p")
    device.sync()
    place.sign_in(device, {"ward": ["a"]})
    device.sync_once()
    del device.subscriptions["patient"]
    device.sync()
    assert list(device.rows(cases)) == ["1"]


def test_the_python_client_keeps_no_lost_row_for_a_subscription_to_mine(local):
    local.doctor.commit(*(Put(cases, Case(who, "a", who)) for who in "pq"))
    link = Link(local.server)
    link.scopes = {"ward": {"a": "doctor"}, "patient": {"q": "patient"}}
    with link.client() as client:
        client.subscribe(cases, ward="a")
        client.subscribe(cases, patient="@mine")
        client.sync()
        del link.scopes["ward"]
        client.sync()
        assert [row.id for row in client.rows(cases)] == ["q"]


def test_a_write_from_before_a_move_does_not_either(local):
    device = seeded(local, a="nurse", b="doctor")
    local.doctor.command("change", id="1", ward="b")
    assert device.commit(visit("1", "a", "edited")) == "applied"
    assert local.rows(visits)["1"].note == "SECRET"


def test_a_refused_edit_of_a_lost_row_does_not_bring_it_back(local):
    device = seeded(local, a="nurse", b="nurse")
    device.sync()
    local.sign_in(device, a="nurse")
    device.sync_once(), device.sync_once()
    reply = pull(device, PushCommit("c", [upsert(visits, clinic.Visit("2", "b", "x"))]))
    assert [(each.op, each.row_id) for frame in reply.sections["visits"].commits for each in frame.changes] == [
        ("delete", "2")
    ]


def test_losing_the_right_to_write_or_to_read_is_no_revocation(local):
    device = seeded(local, wanted=["a"], a="nurse")
    for role, expected in (("visitor", A), ("kiosk", {}), ("nurse", A)):
        local.sign_in(device, a=role)
        assert "revoked" not in [status for _ in range(3) for status in statuses(device.sync_once())]
        assert notes(device) == expected


@pytest.mark.parametrize("wards", [["a", "b"], ["a"]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_another_subscription_still_has_stays(local, wards, order):
    local.doctor.commit(*(Put(cases, Case(ward + who, ward, who)) for ward in "ab" for who in "pq"))
    device = local.device("actor", {"ward": {"a": "nurse", "b": "nurse"}, "patient": {"p": "patient"}})
    for variable, values in [("ward", wards), ("patient", ["p"])][::order]:
        device.subscribe(cases, variable, **{variable: values})
    device.sync()
    local.sign_in(device, {"ward": {"b": "nurse"}, "patient": {"p": "patient"}})
    for _ in range(5):
        if (section := device.sync_once().sections.get("ward")) and section.start.status == "revoked":
            del device.subscriptions["ward"]
    assert list(device.rows(cases)) == ["ap", "bp", "bq"][: len(wards) + 1]
    assert device.sync_once().is_idle


def test_a_subscription_waits_for_an_invitation_if_the_app_says_so(in_process, local):
    assert statuses(seeded(local).sync_once()) == ["revoked"]
    place = Place(in_process(clinic.make(wait_for_access=True, retention=Retention(min_commits=0))), "tenant")
    device = seeded(place, wanted=["a"])
    (section,) = device.sync_once().sections.values()
    assert (section.start.status, section.start.effective_scopes, section.body) == ("active", {}, [])
    for _ in range(10):
        place.server.pass_time(DAY_MS)
        place.sign_in(device)
        device.sync()
    assert place.server.sql("SELECT seq - horizon FROM _sync_partitions") == [(0,)]  # It holds no pruning back.
    for wards, expected in (({"a": "nurse"}, A), ({}, {}), ({"a": "nurse"}, A)):
        place.sign_in(device, **wards)
        device.sync()
        assert notes(device) == expected


def test_mine_cannot_stand_for_a_wildcard_or_too_many_values(local, caplog):
    device = seeded(local, wanted=["@mine"])
    body, many = device.encode([device.pull, *device.subscriptions.values()]), dict.fromkeys(range(10_001), "nurse")
    with refused("sync.invalid_subscription"):
        local.server.ask(rpc.SYNC, identity=Identity("actor", "tenant", {"ward": many}), body=body)
    local.sign_in(device, {"ward": {"*": "nurse"}})
    assert (statuses(device.sync_once()), notes(device)) == (["active"], {})
    assert "subscription.unexpanded" in caplog.text
    local.sign_in(device, {"ward": {"*": "nurse", "b": "visitor"}})
    device.sync()
    assert notes(device) == B


@pytest.mark.parametrize("hibernates", [False, True])
def test_a_socket_is_woken_and_gets_no_delta_until_it_has_pulled(real, hibernates):
    device, before = seeded(real, "staff-ann"), {}
    real.appoint("staff-ann", b="kiosk")
    with device.connect() as socket:
        socket.sync()
        for number, (wards, expected) in enumerate(STEPS):
            if hibernates:
                real.server.evict(real.name)
            real.appoint("staff-ann", **{"a": None, "b": None, **wards})
            assert isinstance(socket.receive(), Wake)
            socket.ack(device.subscriptions["visits"].cursor + 1)
            real.doctor.commit(secret("1"), secret("2", "b"))
            assert all(isinstance(event, Wake) for event in socket.drain()) and notes(device) == before
            if number % 2:
                socket.sync()
            else:
                device.sync()
                socket.ack(device.subscriptions["visits"].cursor)
            socket.drain()
            real.doctor.commit(secret("1", title=str(number)), secret("2", "b", title=str(number)))
            socket.drain()
            assert notes(device) == (before := expected)
            assert {row.title for row in device.rows(visits).values()} == {str(number)}


def test_a_socket_under_an_older_token_sends_nothing_over_newer_rows(real):
    device = seeded(real, a="doctor")
    with real.socket(device) as heard:
        real.sign_in(device, a="nurse", b="nurse")
        device.sync()
        real.doctor.commit(secret("1"))
        assert heard() == []
    real.sign_in(device, a="nurse")
    device.sync_once()
    with device.connect() as socket:
        assert socket.hello.requires_sync


def test_a_watch_follows_a_change_of_role(real):
    device = seeded(real, "staff-ann")
    real.appoint("staff-ann", a="doctor")
    with real.watch(device, "visits") as snapshot:
        assert b"SECRET" in snapshot()
        real.server.evict(real.name)
        real.appoint("staff-ann", a="nurse")
        assert b"public" in (message := snapshot()) and b"SECRET" not in message


@pytest.mark.parametrize("wanted", [["a", "b"], "@mine"])
def test_the_python_client_follows_and_keeps_its_writes(in_process, wanted):
    place = Place(in_process(clinic.make(wait_for_access=True, expand_mine=True)), "tenant")
    seeded(place)
    link = Link(place.server)
    link.scopes = {}
    with link.client() as client:
        client.subscribe(visits, ward=wanted)
        client.sync()
        for wards, expected in STEPS:
            for row in client.rows(visits):
                client.commit([Put(visits, clinic.replace(row, title="edited"))])
            link.scopes = {"ward": wards}
            client.sync()
            assert {row.id: row.note for row in client.rows(visits)} == expected
        client.unsubscribe(visits, ward=wanted)
        assert client.rows(visits) == []
    assert [(row.title, row.note) for row in place.rows(visits).values()][:2] == [("edited", "SECRET")] * 2


def restore_point(world):
    """Returns what takes D1 back to here, as long as no commit follows."""
    ((counter,),) = world.sql("SELECT counter FROM _sync_partitions")
    return lambda: world.sql(
        f"UPDATE _sync_partitions SET counter = {counter}; DELETE FROM _sync_clients WHERE actor = 'actor'"
    )


@pytest.mark.parametrize("during_the_round", [False, True])
def test_a_restore_that_loses_only_a_devices_record_does_not_let_its_nulls_erase(local, during_the_round, monkeypatch):
    device, world = seeded(local, a="nurse"), local.server
    restore, batch = restore_point(world), world.database.batch

    async def restoring(statements):
        if any(" AS revision " in each.sql for each in statements):
            monkeypatch.undo()
            restore()
        return await batch(statements)

    if during_the_round:
        monkeypatch.setattr(world.database, "batch", restoring)
        with retryable():
            device.sync()
    device.sync()
    if not during_the_round:
        restore()
    world.restart()
    local.sign_in(device, a="doctor")
    edit = PushCommit("edit", [upsert(visits, clinic.Visit("1", "a", "edited"))])
    while not (reply := pull(device, edit)).outcomes:
        device.apply(reply)
    assert (local.rows(visits)["1"].title, local.rows(visits)["1"].note) == ("edited", "SECRET")


def test_a_restore_that_loses_only_the_record_of_a_subscription_to_mine_is_noticed(local):
    device = seeded(local, wanted=["@mine"], a="doctor", b="doctor")
    restore = restore_point(local.server)
    device.sync()
    restore()
    local.server.restart()
    local.sign_in(device, a="doctor")
    device.sync()
    assert notes(device) == {"1": "SECRET"}
