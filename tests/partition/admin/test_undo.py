"""Reversing commits, beside what others have done since."""

import json
import random
from decimal import Decimal
from typing import Annotated

import pytest

from durable import App, CommitRejected, Delete, Limits, Patch, Put, Quota, Schema, Since, Table
from durable.partition.admin.undo import steps, survey
from durable.partition.commit import earlier_values
from durable.settings import DAY_MS
from durable.testing import upsert
from studio import Film, Photo, Scan, Shoot, films, photos, scans, shoots, trail


def state(world):
    return {table.name: world.rows(table) for table in (shoots, photos, films, scans)}


def run_undo(world, **asked):
    """Returns the reason for each row that is kept, after seeing that the preview has said the same."""
    while not (preview := world.api.get("undo/preview", partition="tenant", **asked))["done"]:
        pass
    while not (done := world.api.post("undo", "tenant", **preview["undo"]))["done"]:
        pass
    assert (preview["tables"], preview["kept"]) == (done["tables"], done["kept"]) or not preview["is_whole"]
    assert "All is well" in world.command("check")
    return {each["row"]: (each["columns"], each["reason"]) for each in done["kept"]}


def test_edits_deletes_and_inserts_are_reversed_with_no_reset_and_that_can_be_undone(world):
    device = world.device()
    device.subscribe(shoots, team=["a", "b"])
    device.subscribe(photos, team=["a", "b"])
    file = device.upload(b"a photo")
    world.write("ann", *(Put(shoots, Shoot(name, price=Decimal("1.50"))) for name in "st"), Put(films, Film(1)))
    world.write("ann", Put(photos, Photo("p", "s", file=file)), Put(photos, Photo("q", "t", copy_of="p", marks=b"a")))
    before = state(world)
    world.host.advance(1000)
    world.write("eve", Delete(shoots, "s"), Patch(photos, "q", marks=b"b"))
    world.write("eve", Patch(shoots, "t", status="done", team="b", price=None), Put(shoots, Shoot("new")))
    world.write("eve", Put(photos, Photo("r", "new")), Delete(films, 1))
    damaged = state(world)
    device.sync()
    epoch = device.epoch

    assert "Undo this in tenant?" in world.command("undo", "--after", 2, status=1, input="n\n")
    assert 'restored shoots t: team: "b" -> "a", status: "done" -> "open"' in world.command(
        "undo", "--after", 2, "--dry-run"
    )
    assert state(world) == damaged
    assert "--after 5 --through 6 --actor durable:undo" in world.command("undo", "--after", 2, input="y\n")
    device.sync()
    assert (state(world), device.rows(photos), device.rows(shoots)) == (before, before["photos"], before["shoots"])
    assert (device.epoch, device.versions(shoots)) == (epoch, {"s": 2, "t": 3})
    assert world.http.get(f"/blobs/{json.loads(file)['blobId']}", headers=device.headers).content == b"a photo"
    assert run_undo(world, commit=6) == {}
    assert state(world) == damaged


def test_what_others_changed_later_is_kept_and_listed(world):
    world.write("ann", *(Put(shoots, Shoot(name)) for name in ("both", "back", "gone", "again")))
    world.write("eve", *(Patch(shoots, name, title="x", end=5) for name in ("both", "back", "gone")))
    world.write("eve", Delete(shoots, "again"), *(Put(shoots, Shoot(name)) for name in ("adopted", "tidied")))
    world.write("bob", Patch(shoots, "both", title="bob's"), Patch(shoots, "back", title="y"), Delete(shoots, "gone"))
    world.write("bob", Patch(shoots, "back", title="x"), Put(shoots, Shoot("again", title="bob's")))
    world.write("bob", Patch(shoots, "adopted", title="bob's"), Delete(shoots, "tidied"))
    assert run_undo(world, after=0, actor="eve") == {
        "both": (["title"], "it was changed later, in commit 4 by bob"),
        "back": (["title"], "it was changed later, in commit 5 by bob"),
        "gone": ([], "it was deleted later, in commit 4 by bob"),
        "again": ([], "it was made again later, in commit 5 by bob"),
        "adopted": ([], "it was changed later, in commit 6 by bob"),
    }
    assert {name: (row.title, row.end) for name, row in world.rows(shoots).items()} == {
        "both": ("bob's", 9),
        "back": ("x", 9),
        "again": ("bob's", 9),
        "adopted": ("bob's", 9),
    }


def test_unique_keys_references_checks_and_blobs_hold(world):
    file = world.device().upload(b"soon gone")
    world.write("ann", *(Put(shoots, Shoot(name, code=name)) for name in ("k", "m", "n", "c")))
    world.write(
        "ann",
        *(Put(photos, Photo(name, name[0], file=file if name == "cf" else None)) for name in ("k1", "n1", "cf")),
    )
    world.write("eve", Delete(shoots, "k"), Delete(photos, "n1"), Delete(photos, "cf"), Put(shoots, Shoot("new")))
    world.write("eve", Patch(shoots, "m", code=None, title="x"), Patch(shoots, "c", end=20))
    world.write("bob", *(Put(shoots, Shoot(f"takes {code}", code=code)) for code in "km"), Delete(shoots, "n"))
    world.write("bob", Put(photos, Photo("bob's", "new")), Patch(shoots, "c", start=15))
    world.bucket.objects.clear()
    world.sql("DELETE FROM _sync_blob_sizes")
    assert run_undo(world, after=2, through=4) == {
        "k": ([], "takes k has its key in the unique index shoots_by_code"),
        "k1": ([], "it refers to shoots k, which is gone"),
        "m": (["code"], "takes m has its key in the unique index shoots_by_code"),
        "n1": ([], "it refers to shoots n, which is gone"),
        "new": ([], "photos bob's refers to it"),
        "c": (["end"], "it would break the check shoot.backwards"),
        "cf": (["file"], "its blob is gone"),
    }
    assert (world.rows(shoots)["m"].title, list(world.rows(photos))) == ("t", ["bob's", "cf"])


def test_unique_keys_that_went_round_come_back(world):
    world.write("ann", *(Put(shoots, Shoot(name, code=name)) for name in "abc"), Put(photos, Photo("p", "a")))
    before = state(world)
    world.write(
        "eve",
        *(Patch(shoots, name, code=code) for name, code in [("a", None), ("b", "a"), ("c", "b"), ("a", "c")]),
    )
    assert (run_undo(world, commit=2), state(world)) == ({}, before)


def test_others_children_follow_a_parent_that_moves_back(world):
    world.write("ann", Put(shoots, Shoot("s")), Put(photos, Photo("old", "s")), Put(shoots, Shoot("t")))
    world.write("eve", Patch(shoots, "s", team="b"), Put(photos, Photo("eve's", "t")), Delete(photos, "old"))
    world.write("bob", Put(photos, Photo("bob's", "s")), Patch(shoots, "t", team="c"))
    assert run_undo(world, commit=2) == {}
    assert {name: row.team for name, row in world.rows(photos).items()} == {"bob's": "a", "old": "a"}


def test_a_counter_loses_just_the_undone_change_and_only_once_and_a_group_stays_together(world):
    world.write("ann", Put(films, Film(1)))
    world.write("eve", Patch(films, 1, rolls=3, shelf="x", row="x"))
    world.write("bob", Patch(films, 1, rolls=1, row="bob's"))
    for _ in range(2):
        assert run_undo(world, commit=2) == {"1": (["shelf", "row"], "it was changed later, in commit 3 by bob")}
        assert world.rows(films)["1"] == Film(1, rolls=8, shelf="x", row="bob's")
    run_undo(world, commit=4)
    assert world.rows(films)["1"].rolls == 1
    run_undo(world, commit=2)
    assert world.rows(films)["1"].rolls == 8


def test_no_rule_quota_or_reaction_is_asked_and_the_audit_goes_on(world):
    world.write("ann", Put(shoots, Shoot("s", title="mail")), Put(films, Film(1)))
    world.write("eve", Patch(shoots, "s", title="x", status="done"), Patch(films, 1, shelf="x"))
    world.partition.parts.set_quota(Quota(row_bytes=1))
    assert run_undo(world, commit=2) == {}
    assert (world.rows(shoots)["s"].status, world.sql("SELECT seq FROM _sync_reactions")) == ("open", [(1,)])
    assert sorted(row.what for row in world.rows(trail).values()) == [
        f"upsert by {each}" for each in ("ann", "durable:undo", "eve")
    ]


def test_a_write_that_is_rejected_after_all_is_listed_and_the_rest_goes_on(world):
    world.write("alice", Put(films, Film(1, speed=13)), Put(films, Film(2)))
    world.write("eve", Patch(films, 1, speed=2.0), Patch(films, 2, speed=2.0))
    assert "its write was rejected: sync.constraint_violation" in world.command("undo", "--commit", 2, "--yes")
    assert [row.speed for row in world.rows(films).values()] == [2, 1]


@pytest.mark.parametrize("size", [10, 20_000, 200_000])
def test_long_values_come_back_whole_and_are_pruned_with_the_log(world, size):
    text, device = "é\x00😀"[: size % 3 + 2] + "x" * size, world.device()
    for n in range(12):
        device.commit(Put(scans, Scan(str(n), data=bytes([n]) * size, note=text)))
        device.commit(Put(shoots, Shoot(str(n))), Put(photos, Photo(str(n), str(n), caption=text, marks=b"\x00\xff")))
    before = state(world)
    device.push([Put(scans, Scan("0", note=text))], [Put(photos, Photo("0", "0"))], [Put(scans, Scan("0"))])
    device.commit(*(Delete(scans, str(n)) for n in range(12)), *(Delete(shoots, str(n)) for n in range(1, 12)))
    world.command("undo", "--after", 24, "--yes")
    assert state(world) == before
    for n in range(3):
        device.commit(Put(shoots, Shoot(f"later {n}")))
    world.pass_time(3 * DAY_MS)
    assert world.sql("SELECT count(*) FROM _sync_results WHERE server_row IS NOT NULL OR client_id = ''") == [(0,)]
    assert "All is well" in world.command("check")


def test_earlier_values_take_no_row_of_their_own_where_they_fit_and_reach_no_client_or_backup(world, tmp_path):
    device, seen = world.device(), []
    device.commit(*(Put(shoots, Shoot(str(n), title="EARLIER" * 10)) for n in range(400)))
    operations = [upsert(shoots, Shoot(str(n))) for n in range(400)]
    device.commit(*operations, commit_id="c")
    assert world.sql("SELECT instr(server_row, 'EARLIER') > 0 FROM _sync_results ORDER BY seq") == [(None,), (1,)]
    world.restart()
    world.http.event_hooks["response"].append(lambda response: seen.append(response.read()))
    device.subscribe(shoots, team="a")
    device.sync()
    device.subscriptions["shoots"].cursor = 1
    assert device.commit(*operations, commit_id="c") == "cached"
    world.command("export", tmp_path / "backup")
    lines = [json.loads(line) for line in (tmp_path / "backup").read_text().splitlines()]
    assert [line["values"].get("server_row") for line in lines if line.get("of") == "result"] == [None, None]
    assert seen and b"EARLIER" not in b"".join(seen)


def test_a_large_undo_goes_in_steps_that_keep_the_references_and_resumes(operator, monkeypatch):
    monkeypatch.setattr(steps, "STEP_ROWS", 20)
    monkeypatch.setattr(earlier_values, "PACKED_BYTES", 0)
    world = operator(limits=Limits(commit_bytes=50_000))
    world.write(
        "ann", *(Put(photos, Photo(str(n), "s", caption="c" * 200)) for n in range(30)), Put(shoots, Shoot("s"))
    )
    before = state(world)
    world.write("eve", Delete(shoots, "s"))
    for n in range(25):
        world.write("eve", Put(shoots, Shoot(str(n))), Put(films, Film(n)))
    preview = world.api.get("undo/preview", partition="tenant", after=1)
    assert (preview["commits"], preview["is_whole"]) == (26, False)
    for _ in range(6):
        assert not world.api.post("undo", "tenant", **preview["undo"])["done"]
        assert "All is well" in world.command("check")
        world.restart()
    world.pass_time(DAY_MS - 1000)
    world.write("bob", Put(scans, Scan("meanwhile")))
    world.api.post("undo", "tenant", **preview["undo"])
    world.pass_time(DAY_MS - 1000)
    assert "This undo was begun before" in world.command("undo", "--after", 1, "--yes")
    assert state(world) == {**before, "scans": {"meanwhile": Scan("meanwhile")}}
    del world.host.storage["undo"]
    commits = world.api.status("tenant")["seq"]
    while not world.api.post("undo", "tenant", **preview["undo"])["done"]:
        pass
    assert world.api.status("tenant")["seq"] == commits


def test_a_time_stands_for_the_last_commit_until_then(world):
    for name in "abc":
        world.write("eve", Put(shoots, Shoot(name)))
        world.host.advance(60_000)
    assert "has no zone" in world.command("undo", "--after", "2027-01-15 08:00", status=1)
    for time in ("2027-01-15 08:00:30Z", " 2027-01-15t09:00+01:00", "2027-01-15 08:00 UTC"):
        assert "2 commit(s)" in world.command("undo", "--after", time, "--dry-run")
    world.command("undo", "--after", "2020-01-01T00:00Z", "--through", "2027-01-15T08:01Z", "--yes")
    assert list(world.rows(shoots)) == ["c"]


def test_history_that_is_gone_or_was_never_kept_is_refused_with_how_far_it_reaches(world, monkeypatch):
    for n in range(6):
        world.write("eve", Put(shoots, Shoot("s", title=str(n))))
    world.pass_time(3 * DAY_MS)
    world.sql("UPDATE _sync_results SET schema_version = NULL, server_row = NULL WHERE seq = 5")
    before = state(world)
    for arguments, message in [
        (
            ["--after", 2],
            "the log is pruned up to commit 3, so only those after 3 can be undone, from 2027-01-15 08:00:00Z",
        ),
        (["--after", "2020-01-01T00:00Z"], "only those after 3"),
        (["--after", 3], "kept no earlier values up to commit 5, so only those after 5 can be undone"),
        (["--commit", 7], "the last one is 6"),
        (["--after", 5, "--through", 4], "comes before the first"),
        (["--after", "yesterday"], "neither a commit's number nor a time"),
    ]:
        assert message in world.command("undo", *arguments, "--yes", status=1)
    monkeypatch.setattr(survey, "MAX_CONTESTED_ROWS", 0)
    assert "undo fewer commits" in world.command("undo", "--commit", 4, "--yes", status=1)
    assert "No commit matches" in world.command("undo", "--after", 3, "--actor", "Eve", "--yes")
    preview = world.api.get("undo/preview", partition="tenant", commit=6)
    world.command("rotate")
    assert world.http.post("/admin/undo?partition=tenant", json=preview["undo"]).status_code == 409
    assert state(world) == before


def random_write(rng, names):
    shoot, photo, other = (rng.choice(names) for _ in range(3))
    return rng.choice(
        [
            Put(shoots, Shoot(shoot, team=rng.choice("ab"), code=rng.choice([None, "x", "y"]))),
            Patch(shoots, shoot, code=rng.choice([None, "x", "y"]), title=str(rng.random())),
            Patch(shoots, shoot, team=rng.choice("ab")),
            Patch(shoots, shoot, end=rng.randrange(1, 9)),
            Delete(shoots, shoot),
            Put(photos, Photo(photo, shoot, copy_of=rng.choice([None, other]))),
            Put(photos, Photo(photo, shoot, caption=str(rng.random()))),
            Delete(photos, photo),
        ]
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_histories(world, monkeypatch, seed):
    """Undoing one actor keeps every constraint and the other's values. Undoing everyone gives the earlier state."""
    rng, states = random.Random(seed), {}
    while len(states) < 25:
        try:
            seq = world.write(rng.choice(["eve", "bob"]), *(random_write(rng, "stu") for _ in range(rng.randint(1, 3))))
        except CommitRejected:
            continue
        states |= {seq: state(world)} if seq else {}
    after = rng.randrange(1, 20)
    kept = run_undo(world, after=after, actor="eve")
    assert not [reason for _, reason in kept.values() if "rejected" in reason]
    monkeypatch.setattr(steps, "STEP_ROWS", rng.choice([5, 12, 50, 1000]))
    assert "Kept" not in world.command("undo", "--after", after, "--yes")
    assert state(world) == states[after]


@pytest.mark.parametrize("is_blocked", [False, True])
def test_rows_that_fit_only_after_later_steps_are_put_off_until_then(world, monkeypatch, is_blocked):
    """Rows are replaced under the same unique keys, some refer to a later one, and a key goes via one since taken."""
    monkeypatch.setattr(steps, "STEP_ROWS", 20)
    old = [Put(shoots, Shoot(f"old {n}", code=str(n))) for n in range(3)]
    world.write(
        "ann",
        *old,
        Put(shoots, Shoot("via", code="a")),
        *(Put(photos, Photo(name, "old 0", copy_of="z")) for name in "abcdefz"),
    )
    before = state(world)
    world.write("eve", Patch(shoots, "via", code="b"))
    world.write(
        "eve",
        *(Delete(shoots, f"old {n}") for n in range(3)),
        *(Put(shoots, Shoot(f"new {n}", code=str(n))) for n in range(3)),
    )
    world.write("eve", Patch(shoots, "via", code="c"))
    world.write("bob", Put(shoots, Shoot("bob's", code="b")), *[Patch(shoots, "new 0", title="bob's")] * is_blocked)
    kept = run_undo(world, after=1, actor="eve")
    if is_blocked:
        assert (sorted(kept), sorted(world.rows(shoots))) == (
            sorted([*"abcdefz", "new 0", "old 0"]),
            ["bob's", "new 0", "old 1", "old 2", "via"],
        )
    else:
        world.write("bob", Delete(shoots, "bob's"))
        assert (kept, state(world)) == ({}, before)


def test_a_counter_goes_back_once_though_two_operators_confirm_and_not_before_its_row_is_there(world):
    world.write("ann", Put(films, Film(1)), Put(films, Film(2)))
    world.write("eve", Patch(films, 1, rolls=3), Patch(films, 2, rolls=3))
    world.write("bob", Delete(films, 2))
    for preview in [world.api.get("undo/preview", partition="tenant", commit=2) for _ in range(2)]:
        assert world.api.post("undo", "tenant", **preview["undo"])["done"]
    for commit in (3, 2):
        assert run_undo(world, commit=commit) == {}
    assert [row.rolls for row in world.rows(films).values()] == [10, 10]


def test_one_undo_runs_at_a_time(world, monkeypatch):
    monkeypatch.setattr(steps, "STEP_ROWS", 1)
    for actor in ("eve", "bob"):
        world.write(actor, *(Put(shoots, Shoot(f"{actor} {n}")) for n in range(2)))
    world.api.post("undo", "tenant", **world.api.get("undo/preview", partition="tenant", commit=1)["undo"])
    assert "another undo is under way" in world.command("undo", "--commit", 2, "--yes", status=1)
    world.host.advance(60_000)
    world.command("undo", "--commit", 2, "--yes")
    assert list(world.rows(shoots)) == ["eve 0"]


def test_a_large_payload_stands_in_the_way_only_where_it_changed_and_a_damaged_one_is_named(world):
    world.write("ann", Put(scans, Scan("s", data=b"a" * 400_000, note="right")), Put(scans, Scan("t")))
    world.write("eve", Patch(scans, "s", note="wrong"))
    world.write("bob", Patch(scans, "s", data=b"b"))
    assert (run_undo(world, commit=2), world.rows(scans)["s"]) == ({}, Scan("s", data=b"b", note="right"))
    world.sql("UPDATE scans SET _sync_payload = x'ff' WHERE id = 's'")
    assert "`durable partitions check` names it" in world.command("undo", "--commit", 3, "--yes", status=1)
    assert [row.get("is_damaged") for row in world.api.pages("rows", partition="tenant", table="scans")] == [True, None]


def test_a_column_that_a_migration_has_added_is_others_work_too(operator):
    class Ranked(Shoot):
        rank: Annotated[int, Since(2)] = 3

    old, new = (Table("shoots", row, scopes=["team:{team}"]) for row in (Shoot, Ranked))
    world = operator(App(Schema(version=1, tables=[old])))
    world.write("eve", Put(old, Shoot("kept")), Put(old, Shoot("goes")), Put(old, Shoot("deleted")))
    world.write("eve", Delete(old, "deleted"))
    world.sql("ALTER TABLE shoots ADD COLUMN rank INTEGER NOT NULL DEFAULT 3; UPDATE _sync_schema SET version = 2")
    world.app = App(Schema(version=2, floor=1, tables=[new]))
    world.restart()
    world.write("bob", Patch(new, "kept", rank=99))
    assert (run_undo(world, commit=2), world.rows(new)["deleted"].rank) == ({}, 3)
    assert (list(run_undo(world, commit=1)), list(world.rows(new))) == (["kept"], ["kept"])
