"""The Nth D1 call fails, for every N, in the flows that the simulator's model does not know."""

import asyncio
import itertools
import json
from collections import Counter
from contextlib import suppress

import msgspec
import pytest

from durable import Identity
from durable.backup import archive, restore
from durable.backup.api import Described
from durable.backup.export import Export
from durable.backup.verify import Verified
from durable.partition.admin import swap
from durable.partition.base.host import Bindings, Databases
from durable.partition.base.memory import Isolate
from durable.partition.base.requests import Body
from durable.partition.partition import Partition
from durable.protocol.errors import SyncError
from durable.schema.shape import TableShape
from durable.storage.bucket import blob_key
from durable.testing import Tenant, upsert
from durable.testing.fakes import MemoryHost, SqliteD1
from durable.testing.local import Local
from lab import Sample, samples
from operated import Post, app, posts
from support import first_migration

MIGRATION = first_migration(app.schema)
WAYS = ["before", "after", "late", "evicted before", "evicted after"]


class Failing:
    def __init__(self, world, database):
        self.world, self.database = world, database

    async def batch(self, statements):
        world = self.world
        await asyncio.sleep(0)
        if next(world.calls) != world.failing:
            return self.database.run(statements)
        world.failed = True
        if world.way.endswith("after"):
            self.database.run(statements)
        elif world.way == "late":
            world.late = lambda: self.database.run(statements)
        if world.way.startswith("evicted"):
            world.start()
        raise RuntimeError("Network connection lost.")


class World(Local):
    """One partition over two databases. It also stands in for the admin API, and tries each call twice as that does."""

    def __init__(self):
        super().__init__(app, [])
        self.tenant, self.host = Tenant(self), None
        self.databases = {name: SqliteD1([MIGRATION]) for name in "AB"}
        self.calls, self.failing, self.failed, self.late = itertools.count(), None, False, lambda: None
        self.start()

    def start(self):
        name, bound = self.tenant.name, {name: Failing(self, each) for name, each in self.databases.items()}
        self.host = self.host or MemoryHost(name)
        self._partitions[name] = Partition(
            app, name, Bindings(Databases(bound, ["A"]), self._bucket), self.host, Isolate()
        )

    def post(self, action, partition, **fields):
        async def chunks():
            yield msgspec.msgpack.encode(fields)

        def call():
            work = self._partitions[partition].administer(action, Body(chunks()), binary=True)
            return msgspec.msgpack.decode(self._loop.run_until_complete(work))

        return self.retrying(call)

    def retrying(self, call):
        try:
            return call()
        except SyncError as error:
            if not error.retryable:
                raise
        self.between()
        return call()

    def between(self):
        pass

    def schema(self):
        return Described(1, list(map(TableShape.of, app.schema.tables.values())), 1, {})

    def download(self, partition, blob_id, into):
        into.write(self._bucket.objects[blob_key(partition, blob_id)])

    def upload(self, partition, blob_id, size, chunks):
        self._bucket.objects[blob_key(partition, blob_id)] = b"".join(chunks())

    def titles(self):
        """What a new client sees, or None if it is turned away."""
        device = self.tenant.device()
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
            device = world.tenant.device()
            attached = Sample("s", "p", file=device.upload(b"blob"))
            device.commit(*(upsert(posts, Post(str(n), title="old")) for n in range(3)), upsert(samples, attached))
            prepared = prepare(world, device)
            world.calls, world.failing, world.way = itertools.count(), failing, way
            check = flow(world, prepared)
            world.failing = None
            with suppress(RuntimeError):
                world.late()
            check()
        finally:
            world.close()
        if not world.failed:
            assert failing > 2
            return


def exported(world, path):
    Export(world, world.tenant.name, lambda *_: None).write(path)
    with path.open("rb") as file:
        return list(archive.read(path, file))


@pytest.mark.parametrize("way", WAYS)
def test_export(way, tmp_path):
    def flow(world, expected):
        lines = exported(world, tmp_path / "backup")
        assert lines == expected and len(lines) > 6
        return lambda: None

    sweep(way, lambda world, _: exported(world, tmp_path / "first"), flow)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("database", "one_batch"), [("A", True), ("A", False), ("B", False)])
@pytest.mark.slow
def test_import(way, database, one_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(restore, "STEP_LINES", 3)
    monkeypatch.setattr(swap, "ONE_BATCH_ROWS", 100 * one_batch)
    path = tmp_path / "backup"

    def prepare(world, device):
        header, *_, end = exported(world, path)
        device.commit(upsert(posts, Post("0", title="new")))
        return Verified(header, end.sha256, Counter())

    def flow(world, verified):
        def never_half():
            assert world.titles() in (["new", "old", "old"], ["old"] * 3, *([] if one_batch else [None]))

        world.between = never_half
        with path.open("rb") as file:
            restore.restore(world, world.tenant.name, path, file, verified, database, lambda *_: None)

        def check():
            assert world.titles() == ["old"] * 3
            assert world.held() == (
                [(1, 1, 3, 1, 3), (0,) * 5] if database == "A" else [(1, 0, 0, 0, 0), (1, 1, 3, 1, 3)]
            )

        return check

    sweep(way, prepare, flow)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("database", "one_batch"), [("A", True), ("A", False), ("B", False)])
@pytest.mark.slow
def test_an_import_that_is_refused(way, database, one_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(restore, "STEP_LINES", 3)
    monkeypatch.setattr(swap, "ONE_BATCH_ROWS", 100 * one_batch)
    monkeypatch.setattr(swap, "PARTS_PER_STEP", 2)
    path = tmp_path / "backup"

    def prepare(world, device):
        header, *_, end = exported(world, path)
        device.commit(*(upsert(posts, Post(str(n), title=str(n))) for n in range(3)))
        world.databases[database].connection.execute("CREATE UNIQUE INDEX own ON posts (title)")
        return device, Verified(header, end.sha256, Counter())

    def flow(world, prepared):
        device, verified = prepared
        with path.open("rb") as file, pytest.raises(SyncError, match="UNIQUE constraint failed"):
            restore.restore(world, world.tenant.name, path, file, verified, database, lambda *_: None)

        def check():
            assert (world.titles(), world.held()) == (["0", "1", "2"], [(1, 2, 3, 1, 3), (0,) * 5])
            assert device.commit(upsert(posts, Post("3", title="3"))) == "applied"  # In the same epoch.

        return check

    sweep(way, prepare, flow)


@pytest.mark.parametrize("way", WAYS)
def test_delete(way):
    def flow(world, _):
        restore.delete(world, world.tenant.name, lambda *_: None)

        def check():
            assert (world.held(), world._bucket.objects, world.host.storage) == ([(0,) * 5] * 2, {}, {})

        return check

    sweep(way, lambda *_: None, flow)


@pytest.mark.parametrize("way", WAYS)
def test_blobs_queries_and_leases(way):
    def flow(world, device):
        file = world.retrying(lambda: device.upload(b"more"))
        writes = upsert(samples, Sample("t", "p", file=file)), upsert(posts, Post("4", title="word"))
        assert world.retrying(lambda: device.commit(*writes, commit_id="once")) in ("applied", "cached")
        assert [row["id"] for row in world.retrying(lambda: device.query("find", text="word"))] == ["4"]
        partition, reader = (
            world._partitions[world.tenant.name],
            Identity("bob", world.tenant.name, {"project_id": ["p"]}),
        )
        world.retrying(
            lambda: world._loop.run_until_complete(partition.authorize_blob(reader, json.loads(file)["blobId"]))
        )
        world.post("revoke", world.tenant.name, actor="alice")

        def check():
            assert world.held()[0] == (1, 2, 4, 2, 4)

        return check

    sweep(way, lambda _, device: device, flow)
