"""Devices of three kinds edit a few rows, offline and during their rounds, under the simulator's faults."""

import uuid
from itertools import count
from unittest.mock import patch

from durable import App, Limits, Retention
from durable.protocol.binary import Reader
from durable.protocol.requests import ACCEPT_INLINE, PullHeader
from durable.protocol.responses import CommitFrame
from simulation.audit import is_verdict
from simulation.chance import require
from simulation.merging.devices import SCHEMA, PythonDevice, SyncularDevice, parts
from simulation.merging.model import Intents, Values
from simulation.objects import Site
from simulation.storage import Database
from simulation.world import World
from support.sizes import measured_size

ROW_IDS = "xyz"
KEPT_MS = 1_000_000
"""Longer than any fault delays an edit. Only a quiet spell that the workload makes is longer."""
SAVED_MS = 5500
"""By then an object has saved what it knows of its clients."""


class _Database(Database):
    def check(self):
        ((size,),) = self._sql("SELECT row_bytes FROM _sync_partitions")
        measured = measured_size(SCHEMA, "one", self._sql, merges=True)
        require(size == measured, "size", "it is counted as", size, "bytes, and holds", measured)

    def _observe(self, readings):
        intents = self._histories["one"]
        for _, commit_id, seq, code, _ in self._sql("SELECT * FROM journal ORDER BY rowid"):
            logged = self._sql("SELECT body FROM _sync_commits WHERE seq = ?", seq)
            rows = [each.row for (body,) in logged for each in CommitFrame.read(Reader(body), 2).changes if each.row]
            intents.stored(commit_id, code, Values(*parts.codec.decode(rows[0])) if rows else None)
        if self._sql("DELETE FROM journal RETURNING 1"):
            stored = {row[0]: row for row in self._sql(f"SELECT {', '.join(Values._fields)} FROM parts")}
            require(stored == intents.rows, "serial order", "D1 holds", stored, "in place of", intents.rows)


class _Audit:
    """Every device may read everything here, so only verdicts are checked as they leave."""

    bytes = delta = snapshot = lambda *_: None

    def __init__(self, world):
        self._world, self._intents = world, world.intents

    def round(self, actor, reply, since):
        (device,) = (each for each in self._world.clients if each.id == actor)
        if device.kind != "python" and "cached" in reply.outcomes:
            device.doubt(device.pending())  # The network may have repeated a request.
        for result in filter(is_verdict, reply.results):
            edit = self._intents.edits[result.client_commit_id]
            code = result.results[0].code if result.status == "rejected" else None
            require(code in self._intents.ever[edit], "durability", edit, "was answered", code)


class MergingWorld(World):
    def run(self, scenario, **options):
        numbers = count()
        try:
            with patch("uuid.uuid4", lambda: uuid.UUID(int=next(numbers))):
                super().run(scenario, **options)
        finally:
            for device in (each for each in self.clients if each.kind == "python"):
                device.client.close()

    def _make_sites(self):
        self.intents = Intents(self.chance)
        return [Site(self, "one", self.intents, _Audit(self))], _Database(self.chance, {"one": self.intents}, SCHEMA)

    def build_app(self, site, instance):
        app = App(SCHEMA, **self.settings)
        together, last_writer_wins = [["start", "end"]], self.intents.last_writer_wins
        app.merge(parts, counters=["stock"], together=together, last_writer_wins=last_writer_wins)
        app.rule("stock.negative", parts)(lambda old, new: new.stock >= 0)
        return app

    async def _settle(self):
        self.chance.stop_faults()
        self.chance.note("the faults stop")
        for _ in range(2):
            for device in self.clients:
                device.is_online = True
                device.sync()
            await self.chance.loop.idle()
        for device in self.clients:
            require(device.is_at_rest, "progress", device.id, "still waits, with the outbox", device.outbox)
            shown = {row_id: row for row_id in (*ROW_IDS, "v", "w") if (row := device.shown(row_id))}
            require(shown == self.intents.rows, "convergence", device.id, "has", shown, "for", self.intents.rows)
        self.database.check()
        self._check_memory()


async def edits(world):
    chance, loop, (site,) = world.chance, world.chance.loop, world.sites
    world.intents.last_writer_wins = chance.random() < 0.25
    # With two rows that stay, a bootstrap is never an image.
    limits = Limits(
        group_operations=chance.choice([2, 1000]), reply_bytes=chance.choice([300, *[100_000] * 3]), image_rows=1
    )
    retention = Retention(min_commits=chance.choice([0, 1000]), min_age_ms=5000, max_age_ms=6000, merge_ms=KEPT_MS)
    world.settings = {"limits": limits, "retention": retention}
    world.clients = devices = [_device(chance, site, f"d{number}") for number in range(chance.choice([2, 3, 4]))]
    row_ids = ROW_IDS[: chance.choice([1, 1, 2, 3])]
    for row_id in (*row_ids, "v", "w"):
        devices[0].edit(row_id, Values(row_id, "p"))
    for device in devices:
        await device.sync()
    chance.start_faults()
    restores, deletes = [world.snapshot()] * (chance.random() < 0.15), chance.choice([0, 0, 0.1])
    for _ in range(chance.choice([10, 20, 30])):
        device, roll = chance.choice(devices), chance.random()
        for _ in range(chance.choice([0, 1, 1, 2, 3])):
            _edit(chance, device, chance.choice(row_ids), deletes)
        if roll < 0.15:
            device.go_offline()
        elif roll < 0.75:
            device.is_online |= roll < 0.5
            device.sync()
        await _meanwhile(world, site, restores)
        await loop.sleep(chance.choice([0, 5, 20, 50, 150, 400]))


async def _meanwhile(world, site, restores):
    chance, roll = world.chance, world.chance.random()
    if roll < 0.02 and not restores:
        site.overlap(chance.choice([100, 500, 2500]))
    elif roll < 0.04 and restores:
        chance.choice(restores)()
    elif roll < 0.1 and restores:
        restores.append(world.snapshot())
    elif roll > 0.995:
        chance.count("merge.time_passed")
        await chance.loop.sleep(2 * KEPT_MS)
    elif roll < 0.2:
        await chance.loop.sleep(chance.choice([0, 6000]))
        if chance.loop.now - world.intents.last_request_at < SAVED_MS:
            chance.count("object.hibernated_early")
        site.current.hibernate()


def _device(chance, site, name):
    kind = chance.choice(["python", "versioned", "versioned", "unversioned"])
    if kind == "python":
        return PythonDevice(site, name)
    pull = PullHeader(chance.choice([1, 3, 0, 0]), 0, 0, ACCEPT_INLINE)
    return SyncularDevice(site, name, kind, pull, wants_socket=chance.random() < 0.4)


def _edit(chance, device, row_id, deletes):
    """Few values, so that two devices often choose the same one, or go back to an earlier one."""
    if (seen := device.shown(row_id)) is None:
        wanted = Values(row_id, "p", f"new {chance.getrandbits(32)}")
    elif chance.random() < deletes:
        wanted = None
    else:
        names = chance.sample(["name", "bin", "start", "end", "stock", "stock"], chance.choice([1, 1, 2]))
        choices = {name: [each for each in "abcd" if each != getattr(seen, name)] for name in names}
        choices["stock"] = [seen.stock + each for each in (-4, -1, -1, 1, 3)]
        wanted = seen._replace(**{name: chance.choice(choices[name]) for name in names})
    chance.note("edit", device.edit(row_id, wanted))
