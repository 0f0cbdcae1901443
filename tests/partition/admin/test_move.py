"""Moving a tenant to another database while it serves. tests/simulation/ cuts it off at every call."""

import threading
from itertools import count

import pytest

import lab
from durable import Delete, Patch, Put
from durable.partition.admin.move import copier, move, mover
from durable.settings import DAY_MS
from durable.storage import moves, table_copy
from durable.testing import upsert
from durable.testing.in_process import InProcessServer
from operated import Post, posts
from studio import Film, Photo, Scan, Shoot, films, photos, scans, shoots
from support.admin import admin, operate
from support.databases import contents, own_objects
from support.rows import item


@pytest.fixture
def stocked(world):
    world.first = device = world.device()
    device.subscribe(shoots, team="a")
    device.commit(*(Put(shoots, Shoot(str(n), title="mail", code=str(n))) for n in range(9)), commit_id="first")
    device.commit(Put(photos, Photo("p", "0", file=device.upload(b"file"))), Put(films, Film(1, speed=0.1)))
    device.sync()
    return world


def begin(world, database="B"):
    return world.api.post("move", "tenant", database=database)["id"]


def test_every_record_goes_across_exactly_and_back_and_no_other_tenant_is_touched(stocked):
    device, other = stocked.first, InProcessServer.device(stocked, "other")
    other.commit(Put(shoots, Shoot("0", title="mail", code="0")))
    device.commit(
        Put(scans, Scan("long", data=b"\xff" * 900_000)), Put(photos, Photo("q", "0", caption="\x00\x01é" * 200_000))
    )
    stocked.write("ann", Delete(scans, "long"), Patch(films, 1, speed=float("-inf")))
    for database in stocked.databases.values():
        database.connection.execute("CREATE TABLE own (_sync_partition, k, v, PRIMARY KEY (_sync_partition, k))")
    stocked.sql(
        "INSERT INTO own VALUES ('tenant', x'00', 2.0), ('tenant', 1.5, -9223372036854775808), ('tenant', '', x'')"
    )
    stocked.sql("CREATE TABLE notes (_sync_partition, note); INSERT INTO notes VALUES ('tenant', 'stays')")
    stocked.pass_time(10_000)
    stocked.settle()
    before, others = contents(stocked, "A"), contents(stocked, "A", "other")
    output = stocked.command("move", "--database", "B")
    assert "from A to B. Writes were paused for 0 ms" in output and "'notes' still has rows" in output
    assert contents(stocked, "A") == {"notes": before.pop("notes")}
    assert contents(stocked, "B") == before
    assert (contents(stocked, "A", "other"), own_objects(stocked)) == (others, [])
    assert "no move is under way" in stocked.command("move", "--database", "B")
    epoch = device.epoch
    assert (device.commit(Put(shoots, Shoot("0")), commit_id="first"), device.commit(Put(shoots, Shoot("new")))) == (
        "cached",
        "applied",
    )
    assert [each.commit_seq for each in device.sync_once().sections["shoots"].commits] == [5]
    assert (device.epoch, len(device.query("find", text="mial"))) == (epoch, 9)
    stocked.command("undo", "--commit", 4, "--yes")
    stocked.command("move", "--database", "A")
    stocked.host.storage.pop("database")
    stocked.restart()
    assert (contents(stocked, "B"), stocked.api.status("tenant")["database"]) == ({}, "A")
    assert "All is well" in stocked.command("check") and len(stocked.rows(scans)["long"].data) == 900_000


def test_changes_between_any_two_steps_arrive_even_by_sql_and_with_unique_keys_passed_on(stocked, monkeypatch):
    for module, name, value in [
        (mover, "STEPS_PER_CALL", 1),
        (table_copy, "PAGE_ROWS", 4),
        (moves, "KEYS_PER_STEP", 8),
        (move, "LAST_STEP_CHANGES", 0),
        (move, "MAX_ROUNDS", 12),
        (copier, "FURTHER_BYTES", 10),
    ]:
        monkeypatch.setattr(module, name, value)
    move_id = begin(stocked)
    for n in count():
        if stocked.api.post("move", "tenant", database="B", id=move_id)["phase"] != "copying":
            break
        one, other = (stocked.rows(shoots)[str(each % 9)] for each in (n, n + 5))
        swap = (
            Patch(shoots, one.id, code=None),
            Patch(shoots, other.id, code=one.code),
            Patch(shoots, one.id, code=other.code),
        )
        if n < 8 or n % 4 == 0:
            stocked.write("ann", *swap)
        stocked.sql(f"UPDATE trail SET id = 'renamed {n}'")
        last = contents(stocked, "A")
    assert n > 20 and contents(stocked, "B") == last


def test_a_writer_that_never_pauses_does_not_keep_it_from_ending(stocked, monkeypatch):
    monkeypatch.setattr(mover, "STEPS_PER_CALL", 1)
    move_id = begin(stocked)
    for n in range(60):
        stocked.first.commit(Put(shoots, Shoot(f"z {n:03}")), commit_id=f"z {n:03}")
        answer = stocked.api.post("move", "tenant", database="B", id=move_id)
    assert (answer["done"], contents(stocked, "A"), len(contents(stocked, "B")["shoots"])) == (True, {}, 69)


def test_the_alarm_finishes_a_move_that_its_operator_has_left(stocked):
    begin(stocked)
    stocked.pass_time(10_000)
    status = stocked.api.status("tenant")
    assert (status["database"], status["move"]["phase"], contents(stocked, "A"), own_objects(stocked)) == (
        "B",
        "ended",
        {},
        [],
    )


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("ALTER TABLE shoots ADD COLUMN own", "nothing was changed: B lacks the table 'shoots', or has other columns"),
        ("UPDATE _sync_schema SET version = 2", "nothing was changed: B is migrated for newer code"),
        (
            "INSERT INTO _sync_partitions VALUES ('tenant', 'e', 0, 1, 0, 0, 0, 0, 0, 0, NULL, NULL)",
            "B holds a partition of this name",
        ),
        (
            "CREATE UNIQUE INDEX own ON shoots (title)",
            "backed out, and the partition is still in A: the database refused",
        ),
    ],
)
def test_a_target_that_cannot_take_it_leaves_it_serving(stocked, sql, message):
    stocked.databases["B"].connection.execute(sql)
    assert message in stocked.command("move", "--database", "B", status=1)
    assert (stocked.first.commit(Put(shoots, Shoot("new"))), contents(stocked, "B"), own_objects(stocked)) == (
        "applied",
        {},
        [],
    )


@pytest.mark.parametrize("how", ["cancel", "rotate", "migrate", "drop a trigger", "target down"])
def test_a_move_backs_out(stocked, monkeypatch, how):
    monkeypatch.setattr(mover, "STEPS_PER_CALL", 4)
    move_id = begin(stocked)
    stocked.api.post("move", "tenant", database="B", id=move_id)
    assert contents(stocked, "B")
    assert "is being moved to B" in stocked.command("move", "--database", "A", status=1)
    assert admin(stocked, "import/begin", {"id": "x"}, partition="tenant").status_code == 409
    if how == "cancel":
        assert "It is in A" in stocked.command("move", "--cancel")
    elif how == "rotate":
        stocked.command("rotate")
    elif how == "migrate":
        stocked.sql("ALTER TABLE films ADD COLUMN own")
    elif how == "drop a trigger":
        stocked.sql(f'DROP TRIGGER "{own_objects(stocked)[5]}"')
    else:
        stocked.inject("before", match="SELECT job FROM", times=1000)
        stocked.pass_time(DAY_MS + 7_200_000)
        assert len(own_objects(stocked)) == 1
        stocked.release()
    stocked.pass_time(7_200_000)
    answer = admin(stocked, "move", {"database": "B", "id": move_id}, partition="tenant")
    assert (answer.status_code, "still in A" in answer.text) == (409, True)
    assert (contents(stocked, "B"), own_objects(stocked), len(stocked.rows(shoots))) == ({}, [], 9)


def test_a_delete_takes_a_half_moved_tenant_from_both(stocked, monkeypatch):
    monkeypatch.setattr(mover, "STEPS_PER_CALL", 4)
    stocked.api.post("move", "tenant", database="B", id=begin(stocked))
    stocked.command("delete", "--yes")
    assert (contents(stocked, "A"), contents(stocked, "B"), own_objects(stocked)) == ({}, {}, [])


def test_on_workerd_under_writers_with_a_socket_open(operated, partition):
    name, stop, acknowledged = f"{partition}'; 漢", threading.Event(), []
    device = operated.device(name)
    device.subscribe(posts, project_id="p")
    device.commit(*(upsert(posts, Post(str(n), title="green tea")) for n in range(500)))
    device.commit(upsert(lab.samples, lab.Sample("s", "p")), item("i"))

    def write(writer):
        for n in count():
            if stop.is_set():
                return
            acknowledged.append(
                (writer.commit(upsert(posts, Post(f"{writer.client_id} {n}"))), f"{writer.client_id} {n}")
            )

    threads = [threading.Thread(target=write, args=[operated.device(name)]) for _ in range(4)]
    with device.connect() as live:
        live.sync()
        epoch, source = device.epoch, admin(operated, "status", partition=name).json()["database"]
        try:
            for thread in threads:
                thread.start()
            for target in sorted(["DB", "MORE"], key=source.__eq__):
                assert "Writes were paused for" in operate("move", name, "--database", target)
                assert all(thread.is_alive() for thread in threads)
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        live.drain()
        live.sync()
    assert {outcome for outcome, _ in acknowledged} == {"applied"}
    assert (device.epoch, device.rows(posts).keys() >= {row_id for _, row_id in acknowledged}) == (epoch, True)
    assert len(device.query("find", text="tea")) == 50 and "All is well" in operate("check", name)
    other = ({"DB", "MORE"} - {source}).pop()
    assert operated.sql("SELECT id FROM posts WHERE _sync_partition = ?", name, database=other) == []
    operate("undo", name, "--after", 2, "--yes")
    device.sync()
    assert (device.epoch, len(device.rows(posts))) == (epoch, 500)
