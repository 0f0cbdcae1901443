"""A third world: a job in steps that runs each minute, and a command with a result, under the same faults."""

from collections import defaultdict

import msgspec

from durable import App, Identity, Index, More, Put, Returning, Row, Schema, Table, rpc
from durable.protocol import operations
from durable.protocol.errors import SyncError
from durable.testing.in_process import ask
from simulation.callers import insist
from simulation.chance import require
from simulation.objects import Site
from simulation.storage import Database
from simulation.world import World
from support.sizes import measured_size

STEPS = 3


class Mark(Row):
    """A step or a command has taken effect so many times."""

    id: str
    times: int
    number: int | None = None


class Take(msgspec.Struct):
    label: str


marks = Table("marks", Mark, tenant_wide=True, indexes=[Index("by_number", "number", unique=True)])
SCHEMA = Schema(version=1, tables=[marks])


class _History:
    """The number that each mark has had, also before a restore."""

    def __init__(self):
        self.numbers = defaultdict(set)
        self.steps = {}

    def arrived(self, intents):
        return 0

    def snapshot(self):
        return lambda: None


class _Database(Database):
    def check(self):
        ((size,),) = self._sql("SELECT row_bytes FROM _sync_partitions")
        require(size == measured_size(SCHEMA, "one", self._sql), "size", "it is counted as", size, "bytes")

    def _observe(self, readings):
        history, steps = self._histories["one"], defaultdict(list)
        for row_id, times, number in self._sql("SELECT id, times, number FROM marks ORDER BY number"):
            require(times == 1, "exactly once", row_id, "has taken effect", times, "times")
            history.numbers[row_id].add(number)
            tick, _, step = row_id.partition("/")
            steps[tick] += [int(step)] if step else []
        history.steps = {tick: own for tick, own in steps.items() if own}
        taken = [(tick, step) for tick, own in history.steps.items() for step in own]
        in_order = [(tick, step) for tick in sorted(history.steps) for step in range(STEPS)]
        require(taken == in_order[: len(taken)], "schedules", "the steps were", taken)


class ScheduledWorld(World):
    has_schedule = True

    def _make_sites(self):
        self.history = _History()
        return [Site(self, "one", self.history, None)], _Database(self.chance, {"one": self.history}, SCHEMA)

    def build_app(self, site, instance):
        app, chance = App(SCHEMA), self.chance
        app.fill(marks, sequence="number")

        async def marked(view, row_id):
            return [Put(marks, Mark(row_id, 1 + ((await view.get(marks, row_id)) or Mark("", 0)).times))]

        @app.command("take", Take, authorize=lambda caller, params: True, result=Mark)
        async def take(command, params):
            return Returning(lambda after: after.get(marks, params.label), await marked(command, params.label))

        async def job(tick):
            await chance.loop.sleep(chance.latency())
            if chance.strikes("hook.fails"):
                raise ConnectionResetError("the service is down")
            step = tick.after or 0
            writes = await marked(tick, f"{tick.time:%d %H:%M}/{step}")
            return More(writes, after=step + 1) if step + 1 < STEPS else writes

        if self.has_schedule:
            app.cron("* * * * *")(job)
        return app

    async def take(self, label):
        (site,), fields = self.sites, {"clientId": "c", "operationId": "take", "params": {"label": label}}
        data = operations.encode("command", requestId=label, **fields)

        def check(result, since):
            if (reply := operations.decode(result.body))["kind"] == "error":
                raise SyncError(reply["code"], reply["message"])
            number = reply.get("result", {}).get("number")
            require(number in self.history.numbers[label], "results", label, "was answered", reply)
            self.chance.count(f"result.{reply['status']}", label, number)

        await insist(site, None, lambda at: ask(at.partition, rpc.OPERATIONS, Identity("ann", "one"), (), data), check)

    async def _settle(self):
        chance, (site,) = self.chance, self.sites
        chance.stop_faults()
        await self.take("last")
        await chance.loop.sleep(130_000)
        before = dict(self.history.steps)
        await chance.loop.sleep(180_000)
        require(len(self.history.steps) == len(before) + 3, "progress", "three minutes have not had three ticks")
        chance.tally["schedule.ticks"] += len(self.history.steps)
        self.has_schedule = False
        site.current.evict()
        await chance.loop.idle()
        require(all(caller.done() for caller in self._callers), "progress", "a command was never answered")
        self.database.check()
        self._check_memory()


async def ticks(world):
    """Most of what happens does so in the seconds in which a tick runs."""
    chance, loop, (site,) = world.chance, world.chance.loop, world.sites
    await world.take("first")
    chance.start_faults()
    restores = [world.snapshot()] * (chance.random() < 0.2)
    for minute in range(6):
        await loop.sleep(chance.choice([60_000, 60_000, 200_000]) - loop.now % 60_000)
        for number in range(8):
            roll = chance.random()
            if roll < 0.25:
                world.call(world.take(f"command {minute} {number}"))
            elif roll < 0.4 and not restores:
                site.overlap(chance.choice([100, 2500]))
                loop.after(chance.randrange(500), site.ring_older)
            elif roll < 0.3:
                chance.choice(restores)()
                restores.append(world.snapshot())
            elif roll < 0.5:
                site.current.hibernate()
            await loop.sleep(chance.choice([10, 100, 1000]))
