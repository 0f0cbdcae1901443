"""The Nth D1 call fails, for every N, in the flows that the simulator's model does not know."""

import itertools
import json
import os
from collections import Counter
from unittest.mock import patch

import pytest

from durable import Identity, rpc
from durable.backup import archive, restore
from durable.backup.api import AdminApi, AdminError
from durable.backup.export import Export
from durable.backup.verify import Verified
from durable.partition.admin import swap
from durable.partition.admin.undo import steps
from durable.protocol.errors import SyncError
from durable.testing import delete, upsert
from durable.testing.faults import EFFECTS
from lab import Sample, samples
from operated import Post, app, posts
from support.databases import own_objects
from support.in_process import InProcess

WAYS = [*EFFECTS, "before, evicted", "after, evicted"]
LONG_FLOW_WAYS = WAYS if os.environ.get("EVERY_FAULT") else ["late", "after, evicted"]


class World(InProcess):
    """One partition over two databases, with an operator who tries again at once."""

    def __init__(self):
        super().__init__(app, databases="AB")
        self.api, self.failed, self.between = AdminApi(self.http, ""), False, lambda: None

    def fail(self, way, number):
        def then():
            self.failed = True
            if way.endswith("evicted"):
                self.restart()

        self.inject(way.partition(",")[0], skip=number, then=then)

    def retrying(self, call):
        try:
            return call()
        except SyncError as error:
            assert error.retryable
        return call()

    def titles(self):
        """What a new client sees, or None if it is turned away."""
        device = self.device()
        device.subscribe(posts, project_id="p")
        try:
            device.sync()
        except SyncError as error:
            assert error.retryable
            return None
        return [row.title for row in device.rows(posts).values()]

    def held(self):
        tables = ("_sync_partitions", "_sync_results", "posts", "samples", '"_sync_search:posts"')
        count = "SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in tables)
        return [each.connection.execute(count).fetchone() for each in self.databases.values()]


def sweep(way, prepare, flow):
    for failing in itertools.count():
        world = World()
        try:
            device = world.device()
            attached = Sample("s", "p", file=device.upload(b"blob"))
            device.commit(*(upsert(posts, Post(str(n), title="old")) for n in range(3)), upsert(samples, attached))
            prepared = prepare(world, device)
            world.fail(way, failing)
            with patch("time.sleep", lambda _, world=world: world.between()):
                check = flow(world, prepared)
            world.release()
            check()
        finally:
            world.close()
        if not world.failed:
            assert failing > 2
            return


def exported(world, path):
    Export(world.api, "tenant", lambda *_: None).write(path)
    return read(path)


def read(path):
    with path.open("rb") as file:
        return list(archive.read(path, file))


@pytest.mark.parametrize("way", WAYS)
def test_export(way, tmp_path):
    def flow(world, expected):
        lines = exported(world, tmp_path / "backup")
        assert lines == expected and len(lines) > 6
        return lambda: None

    sweep(way, lambda world, _: exported(world, tmp_path / "first"), flow)


@pytest.mark.parametrize("way", LONG_FLOW_WAYS)
@pytest.mark.parametrize(("database", "one_batch"), [("A", True), ("A", False), ("B", False)])
@pytest.mark.slow
def test_import(way, database, one_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(restore, "STEP_LINES", 3)
    monkeypatch.setattr(swap, "ONE_BATCH_ROWS", 100 * one_batch)
    path = tmp_path / "backup"

    def prepare(world, device):
        header, *_, end = read(path) if path.exists() else exported(world, path)
        device.commit(upsert(posts, Post("0", title="new")))
        return Verified(header, end.sha256, Counter(), {shape.name: shape for shape in header.tables})

    def flow(world, verified):
        def never_half():
            assert world.titles() in (["new", "old", "old"], ["old"] * 3, *([] if one_batch else [None]))

        world.between = never_half
        with path.open("rb") as file:
            restore.restore(world.api, "tenant", path, file, verified, database, lambda *_: None)

        def check():
            assert world.titles() == ["old"] * 3
            assert world.held() == (
                [(1, 1, 3, 1, 3), (0,) * 5] if database == "A" else [(1, 0, 0, 0, 0), (1, 1, 3, 1, 3)]
            )

        return check

    sweep(way, prepare, flow)


@pytest.mark.parametrize("way", LONG_FLOW_WAYS)
@pytest.mark.parametrize(("database", "one_batch"), [("A", True), ("A", False), ("B", False)])
@pytest.mark.slow
def test_an_import_that_is_refused(way, database, one_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(restore, "STEP_LINES", 3)
    monkeypatch.setattr(swap, "ONE_BATCH_ROWS", 100 * one_batch)
    monkeypatch.setattr(swap, "PARTS_PER_STEP", 2)
    path = tmp_path / "backup"

    def prepare(world, device):
        header, *_, end = read(path) if path.exists() else exported(world, path)
        device.commit(*(upsert(posts, Post(str(n), title=str(n))) for n in range(3)))
        world.databases[database].connection.execute("CREATE UNIQUE INDEX own ON posts (title)")
        return device, Verified(header, end.sha256, Counter(), {shape.name: shape for shape in header.tables})

    def flow(world, prepared):
        device, verified = prepared
        with path.open("rb") as file, pytest.raises(AdminError, match="UNIQUE constraint failed"):
            restore.restore(world.api, "tenant", path, file, verified, database, lambda *_: None)

        def check():
            assert (world.titles(), world.held()) == (["0", "1", "2"], [(1, 2, 3, 1, 3), (0,) * 5])
            assert device.commit(upsert(posts, Post("3", title="3"))) == "applied"  # In the same epoch.

        return check

    sweep(way, prepare, flow)


@pytest.mark.parametrize("way", WAYS)
def test_delete(way):
    def flow(world, _):
        restore.delete(world.api, "tenant", lambda *_: None)

        def check():
            assert (world.held(), world.bucket.objects, world.host.storage) == ([(0,) * 5] * 2, {}, {})

        return check

    sweep(way, lambda *_: None, flow)


@pytest.mark.parametrize("way", WAYS)
def test_blobs_queries_and_leases(way):
    def flow(world, device):
        file = world.retrying(lambda: device.upload(b"more"))
        writes = upsert(samples, Sample("t", "p", file=file)), upsert(posts, Post("4", title="word"))
        assert world.retrying(lambda: device.commit(*writes, commit_id="once")) in ("applied", "cached")
        assert [row["id"] for row in world.retrying(lambda: device.query("find", text="word"))] == ["4"]
        reader = Identity("bob", "tenant", {"project_id": ["p"]})
        world.retrying(lambda: world.ask(rpc.BLOB, json.loads(file)["blobId"], identity=reader))
        world.api.post("revoke", "tenant", actor="alice")

        def check():
            assert world.held()[0] == (1, 2, 4, 2, 4)

        return check

    sweep(way, lambda _, device: device, flow)


@pytest.mark.parametrize("way", LONG_FLOW_WAYS)
@pytest.mark.slow
def test_move(way):
    def flow(world, device):
        def write():
            """At each pause of the operator's, as the alarm lets it."""
            world.pass_time(2000)
            assert device.commit(upsert(posts, Post("0", title="new"))) == "applied"

        world.between, answer = write, {"done": False, "id": None}
        while not answer["done"]:
            answer = world.api.post("move", "tenant", database="B", id=answer["id"])

        def check():
            world.pass_time(2000)
            assert device.commit(upsert(posts, Post("0", title="new"))) == "applied"
            assert (world.titles(), world.held()[0], own_objects(world)) == (["new", "old", "old"], (1, 0, 0, 0, 0), [])

        return check

    sweep(way, lambda _, device: device, flow)


@pytest.mark.parametrize("way", WAYS)
def test_suspend_and_undo(way, monkeypatch):
    monkeypatch.setattr(steps, "STEP_ROWS", 2)

    def prepare(world, device):
        device.push([upsert(posts, Post("0", title="new")), delete(posts, "1")], [upsert(posts, Post("3"))])

    def flow(world, _):
        world.api.post("suspend", "tenant")
        assert world.titles() is None
        selection = world.api.get("undo/preview", partition="tenant", after=1)["undo"]
        while not world.api.post("undo", "tenant", **selection)["done"]:
            pass
        world.api.post("resume", "tenant")

        def check():
            assert (world.titles(), world.api.status("tenant")["seq"]) == (["old"] * 3, 5)

        return check

    sweep(way, prepare, flow)
