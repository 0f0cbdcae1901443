"""A partition's size: kept up by commits and jobs, and measured anew where it cannot be right."""

import pytest

import lab
from durable import App, Reaction, Retention, rpc
from durable.backup.api import AdminApi
from durable.partition.jobs import recount
from durable.settings import DAY_MS
from durable.testing import delete
from support.rows import commit, example_app, fill, item, note, task, tasks
from support.sizes import measured_size

FORGETFUL = Retention(min_commits=0, min_age_ms=1000, max_age_ms=0, active_ms=8000, reaction_ms=5000)


def status(world):
    return AdminApi(world.http, "").status("tenant")


def size(world):
    """As it is kept up, which must be what a recount would find."""
    kept = status(world)["bytes"]
    assert kept == measured_size(world.app.schema, "tenant", lambda *a: world.database.connection.execute(a[0], a[1:]))
    return kept


@pytest.mark.parametrize(("letter", "width"), [("x", 1), ("漢", 3), ("\N{GRINNING FACE}", 4)])
def test_text_counts_in_bytes_in_its_row_and_in_the_log(in_process, letter, width):
    world = in_process(App(example_app.schema, retention=FORGETFUL))
    assert world.device().commit(task("a", meta=f'"{letter * 100_000}"')) == "applied"
    assert 0 < size(world) - 2 * width * 100_000 < 1000
    world.pass_time(10_000)
    assert 0 < size(world) - width * 100_000 < 500


@pytest.mark.parametrize("app", [example_app, App(example_app.schema)], ids=["read by a validator", "left in D1"])
def test_a_long_row_gives_back_what_it_took(in_process, app):
    world = in_process(app)
    device = world.device()
    for mark in ("", "\N{GRINNING FACE}"):
        device.commit(*(task(name, meta=f'"{mark}{"x" * 500_000}"') for name in "abc"))
        device.commit(task("a"), delete(tasks, "b"))
        device.commit(delete(tasks, "c"))
        assert size(world) > 1_500_000
    assert status(world)["rows"] == 1


def test_all_that_the_kit_keeps_counts_until_it_goes(in_process):
    app = App(example_app.schema, retention=FORGETFUL)
    app.plan_reactions(lambda commit: [Reaction("note", "k", "r" * 50_000)] if commit.upserts(tasks) else [])
    app.handle_reaction("note")(lambda delivery: None)
    world = in_process(app)
    device = world.device()
    device.commit(task("a", meta=f'"{"x" * 900_000}"'))
    assert (written := size(world)) > 1_850_000
    for _ in range(3):
        assert device.send([commit(task("a", base=7)) for _ in range(2)]).outcomes == ["sync.version_conflict"] * 2
    assert 900_000 < size(world) - written < 905_000  # The conflicts share one copy of the row.
    device.subscribe(tasks, project_id=[f"project-{n}" for n in range(5000)])
    device.sync()
    assert size(world) - written > 970_000
    device.commit(delete(tasks, "a"))
    for _ in range(4):
        world.pass_time(10_000)
        world.settle()
    assert 0 < size(world) < 2500  # The results.


def test_a_partition_that_the_first_release_counted_is_recounted_once(in_process, monkeypatch):
    monkeypatch.setattr(recount, "ROWS_PER_STEP", 100)
    monkeypatch.setattr(recount, "BLOBS_PER_STEP", 2)
    world = in_process(App(lab.schema, mergers={"yjs-doc": max}))
    device = world.device()
    for at in range(12):
        fill(device, [item(f"{at}-{n}") for n in range(25)])
    for number in range(5):
        device.upload(bytes(1000 + number))
    right = status(world)
    world.sql("UPDATE _sync_partitions SET row_bytes = 5, row_count = 1; DELETE FROM _sync_blob_sizes")
    del world.host.storage["recount"]
    world.restart()
    world.pass_time(2 * DAY_MS)
    assert [status(world)[name] for name in ("rows", "bytes", "blob_bytes")] == [300, right["bytes"], 5010]
    world.sql("UPDATE _sync_partitions SET row_bytes = 5")
    device.sync()
    world.pass_time(2 * DAY_MS)
    assert status(world)["bytes"] == 5
    while not AdminApi(world.http, "").post("recount", "tenant")["done"]:
        pass
    assert size(world) == right["bytes"]


def test_commits_during_a_recount_do_not_spoil_a_size_that_is_right(in_process, monkeypatch):
    monkeypatch.setattr(recount, "ROWS_PER_STEP", 50)
    world = in_process(example_app)
    device = world.device()
    fill(device, [task(f"m{n}") for n in range(200)])
    job = world.partition.parts.recount
    assert not world.run(job.run(1))
    device.commit(task("a, which it has passed"))
    while world.run(job.step()):
        pass
    assert size(world) > 0 and status(world)["rows"] == 201


def test_a_blob_counts_once_and_until_it_is_swept(in_process):
    world = in_process(example_app)
    device = world.device()
    kept, _, _ = device.upload(b"k" * 300), device.upload(b"g" * 5000), device.upload(b"g" * 5000)
    device.commit(note("a", attachment=kept))
    (listed,) = AdminApi(world.http, "").pages("partitions")
    assert listed["blob_bytes"] == 5300
    world.pass_time(40 * DAY_MS)
    assert (status(world)["blob_bytes"], len(world.bucket.objects)) == (300, 1)


def test_a_recount_drops_an_upload_that_never_ended(in_process):
    world = in_process(App(example_app.schema))
    world.device().commit(task("a"))
    world.ask(rpc.EXPECT_BLOB, "sha256:" + "0" * 64, "9000")
    api = AdminApi(world.http, "")
    for ms, size in ((60_000, 9000), (3_600_000, 0)):
        world.pass_time(ms)
        assert api.post("recount", "tenant")["done"] and api.status("tenant")["blob_bytes"] == size


def test_blobs_are_served_before_the_upgrade_and_counted_after_it(in_process):
    world = in_process(example_app)
    ((table,),) = world.sql("SELECT sql FROM sqlite_master WHERE name = '_sync_blob_sizes'")
    world.sql("DROP TABLE _sync_blob_sizes")
    device = world.device()
    assert device.commit(note("a", attachment=device.upload(b"k" * 300))) == "applied"
    device.upload(b"swept")
    world.pass_time(40 * DAY_MS)
    assert (status(world)["blob_bytes"], len(world.bucket.objects)) == (None, 1)
    world.sql(table)
    device.sync()
    world.pass_time(2 * DAY_MS)
    assert status(world)["blob_bytes"] == 300
