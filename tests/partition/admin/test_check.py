"""Each kind of damage, made in SQL, is named with its remedy, and what is derived is corrected."""

import json
from decimal import Decimal

import pytest

from durable import Delete, Patch, Put
from durable.partition.admin import log_reader
from durable.partition.admin.check import checker, size
from durable.storage import checking
from studio import Film, Photo, Scan, Shoot, films, photos, scans, shoots

INDEX = '"_sync_search:shoots"'


@pytest.fixture
def stocked(world):
    device = world.device()
    device.commit(*(Put(shoots, Shoot(name, title="Grüner Tee", code=name, price=Decimal("1.50"))) for name in "stu"))
    device.commit(
        Put(photos, Photo("p", "s", file=device.upload(b"a photo"))), Put(films, Film(1)), Put(scans, Scan("x"))
    )
    world.write("ann", Delete(shoots, "u"), Patch(shoots, "t", end=5))
    assert faults(world) == []
    return world


def faults(world, *flags):
    done = world.invoke("check", "--json", *flags)
    found = json.loads(done.stdout)["faults"]
    assert done.exit_code == any(not each["fixed"] for each in found) and all(each["remedy"] for each in found)
    return found


@pytest.mark.parametrize(
    ("damage", "kind", "row", "message"),
    [
        ("UPDATE shoots SET status = 'lost' WHERE id = 's'", "type", "s", "status does not fit"),
        ("UPDATE shoots SET price = '1,5' WHERE id = 's'", "type", "s", "price does not fit"),
        ("UPDATE shoots SET changed_at = '2027-01-01T00:00:00+01:00' WHERE id = 's'", "type", "s", "not spelled"),
        ("UPDATE photos SET caption = x'ff'", "type", "p", "caption is no string"),
        ("UPDATE photos SET marks = 7", "type", "p", "marks is no crdt"),
        ("UPDATE photos SET file = '{}'", "type", "p", "no reference to a blob"),
        ("UPDATE films SET rolls = 'many'", "type", "1", "rolls is no integer"),
        ("UPDATE films SET rolls = 9007199254740993", "type", "1", "rolls is no integer"),
        ("UPDATE films SET speed = 'fast'", "type", "1", "speed is no float"),
        ("UPDATE films SET id = 2", "type", "1", "does not follow"),
        ("UPDATE films SET _sync_version = 0", "type", "1", "no positive integer"),
        ("UPDATE scans SET _sync_payload = x'00'", "type", "x", "cannot be decoded"),
        ("PRAGMA ignore_check_constraints = 1; UPDATE shoots SET start = 7", "invariant", "t", "shoot.backwards"),
        ("UPDATE shoots SET price = '0' WHERE id = 's'", "invariant", "s", "the rule shoot.free"),
        (
            "DROP INDEX shoots_by_code; UPDATE shoots SET code = 'one'",
            "invariant",
            "t",
            "same key in shoots_by_code as s",
        ),
        ("DELETE FROM shoots WHERE id = 's'", "reference", "p", "shoots s, which is missing (photo.shoot)"),
        ("UPDATE photos SET team = 'b'", "reference", "p", "other scopes than shoots s"),
        ("UPDATE films SET shelf = 'x'", "log", "1", "differs from commit 2 in shelf"),
        ("DELETE FROM scans", "log", "x", "commit 2 wrote it, but it is gone"),
        ("UPDATE shoots SET id = 'u' WHERE id = 't'", "log", "u", "commit 3 deleted it, but it is there"),
        ("UPDATE shoots SET id = 'v' WHERE id = 't'", "log", "v", "no commit has written it"),
        ("DELETE FROM _sync_commits WHERE seq = 2", "log", None, "commit 2 is missing"),
        ("UPDATE _sync_commits SET body = x'0102' WHERE seq = 3", "log", None, "commit 3 is missing"),
        ("UPDATE _sync_commits SET body = 'text' WHERE seq = 1", "log", None, "commit 1 is missing"),
        (f"DROP TABLE {INDEX}", "search", None, "index is missing"),
    ],
)
def test_damage_that_needs_a_decision(stocked, damage, kind, row, message):
    stocked.sql(damage)
    for flags in ([], ["--fix"]):
        found = [each for each in faults(stocked, *flags) if (each["kind"], each["row"]) == (kind, row)]
        assert [each["fixed"] for each in found if message in each["message"]] == [False]


@pytest.mark.parametrize(
    ("damage", "kind", "message"),
    [
        (f"DELETE FROM {INDEX} WHERE id = 's'", "search", "lacks it"),
        (f"UPDATE {INDEX} SET c0 = 'other' WHERE id = 's'", "search", "other words"),
        (f"UPDATE {INDEX} SET entry = replace(entry, 'tee', 'tea') WHERE id = 's'", "search", "other words"),
        (f"INSERT INTO {INDEX} SELECT * FROM {INDEX} WHERE id = 's'", "search", "2 times"),
        (f"INSERT INTO {INDEX} SELECT tenant, 'x', 'ghost', c0 FROM {INDEX} LIMIT 1", "search", "no such row"),
        ("DELETE FROM _sync_commit_scopes WHERE seq = 3", "log", "does not find commit 3"),
        ("UPDATE _sync_partitions SET row_bytes = row_bytes + 1", "size", "bytes, and has"),
        ("UPDATE _sync_partitions SET row_count = 99", "size", "99 rows, and has 6"),
        ("UPDATE _sync_blob_sizes SET size = 1 WHERE blob_id = ''", "size", "1 bytes of blobs, and has 7"),
        ("DELETE FROM _sync_blob_sizes", "size", "1 blob(s)"),
    ],
)
def test_damage_to_what_is_derived(stocked, damage, kind, message):
    stocked.sql(damage)
    assert (kind, True) in [(each["kind"], message in each["message"]) for each in faults(stocked)]
    assert faults(stocked) == faults(stocked) != []
    assert "All is well now" in stocked.command("check", "--fix")
    assert faults(stocked) == []
    assert sorted(row["id"] for row in stocked.device().query("find", text="grun tee")) == ["s", "t"]


def test_a_blob_that_is_gone_or_has_another_size(stocked):
    (key,) = stocked.bucket.objects
    stocked.bucket.objects[key] = b"cut"
    assert "has 3 bytes in R2, not 7" in stocked.command("check", status=1)
    stocked.bucket.objects.clear()
    assert [(each["kind"], each["row"]) for each in faults(stocked)] == [("blob", "p")]


def test_writers_and_evictions_between_its_steps_cause_no_alarm_and_hide_no_damage(stocked, monkeypatch):
    for module, name in [(checker, "STEPS_PER_CALL"), (checking, "PAGE_ROWS"), (log_reader, "PAGE_BYTES")]:
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(size, "ROWS_PER_STEP", 50)
    stocked.sql("UPDATE scans SET _sync_version = 9")
    after, found, calls = "", [], 0
    while after is not None:
        page = stocked.api.get("check", partition="tenant", after=after)
        after, found, calls = page["next"], found + page["faults"], calls + 1
        if calls < 20:
            stocked.write(
                "ann", Put(shoots, Shoot(f"new {calls}")), Patch(shoots, "s", title=str(calls), team="ab"[calls % 2])
            )

            stocked.write("ann", Delete(shoots, f"new {calls - 2}"), Patch(films, 1, rolls=calls))
        if calls == 2:
            stocked.restart()
    assert {(each["kind"], each["row"]) for each in found} == {("log", "x")}


def test_an_import_is_no_fault(stocked, tmp_path):
    stocked.command("export", tmp_path / "backup")
    stocked.command("import", tmp_path / "backup")
    assert faults(stocked) == []
