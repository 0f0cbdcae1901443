"""A world in which an operator moves, suspends and undoes, while devices write and D1 and the object fail."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

import studio
from durable import Identity, Retention, rpc
from durable.events import Output
from durable.partition.admin.move import move, mover
from durable.partition.admin.undo import steps
from durable.partition.base.host import Bindings, Databases
from durable.partition.memory.budget import Budget
from durable.partition.partition import Partition
from durable.protocol.envelope import encode_message
from durable.protocol.errors import SyncError
from durable.protocol.requests import PullHeader, PushCommit, ReqHeader
from durable.storage import moves, table_copy
from durable.testing import upsert
from durable.testing.fakes import MemoryBucket, MemoryHost, SqliteD1
from durable.testing.in_process import ask
from durable.testing.reply import Reply
from simulation.chance import require
from studio import Film, Shoot, films, shoots
from support.databases import contents, own_objects
from support.projects import first_migration

MIGRATION = first_migration(studio.SCHEMA)
APP = studio.make(retention=Retention())
MOST_TRIES = 2000
ROLLS = 10_000


class Gone(Exception):
    """The instance that was asked has been evicted."""


class Instance:
    """One life of the object. Once it is evicted, none of its calls starts or returns."""

    def __init__(self, world):
        self.gone, self._never = asyncio.Event(), world.never
        bound = {name: Faulty(world, self, name) for name in world.databases}
        self.partition = Partition(APP, "tenant", Bindings(Databases(bound, ["A"]), world.bucket), world.host, Budget())

    async def stop_if_gone(self):
        if self.gone.is_set():
            await self._never.wait()

    async def serve(self, work):
        task, gone = asyncio.ensure_future(work), asyncio.ensure_future(self.gone.wait())
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        gone.cancel()
        if not task.done():
            raise Gone
        return task.result()


class Faulty:
    def __init__(self, world, instance, name):
        self._world, self._instance, self._name = world, instance, name

    async def batch(self, statements):
        world = self._world
        await world.pause()
        await self._instance.stop_if_gone()
        fault = world.rng.choice(["before", "after", "late"]) if world.happens(world.fault_rate) else None
        world.tally[f"d1.{fault or 'calls'}"] += 1
        if fault == "late":
            world.spawn(self._land_late(statements))
        results = self._run(statements) if fault in (None, "after") else None
        if world.happens(world.fault_rate):
            world.replace_instance()
        await world.pause()
        await self._instance.stop_if_gone()
        if fault:
            raise RuntimeError("Network connection lost.")
        return results

    async def _land_late(self, statements):
        await self._world.pause(self._world.rng.choice([5, 50, 500]))
        with suppress(RuntimeError):
            self._run(statements)

    def _run(self, statements):
        results = self._world.databases[self._name].run(statements)
        self._world.observe()
        return results


class OperatedWorld:
    """Eve takes from a counter, and is undone. Bob is suspended. He and Ann each pass a unique key along."""

    def __init__(self, seed):
        self.seed, self.rng, self.tally, self._calls = seed, random.Random(seed), Counter(), []
        self.chance = SimpleNamespace(tally=self.tally, trace=lambda: self._calls)
        self.databases = {name: SqliteD1([MIGRATION]) for name in "AB"}
        self.bucket, self.host = MemoryBucket(), MemoryHost("tenant", seed)
        self.fault_rate, self.is_over = 0, False
        self.acknowledged, self.violations, self.tasks = {}, [], []
        self.never = asyncio.Event()  # It holds evicted tasks, or the collector would unwind them at any moment.
        self.epoch = self.bobs_last = None

    def run(self, scenario, **_):
        sizes = [
            (table_copy, "PAGE_ROWS", [3, 2000]),
            (moves, "KEYS_PER_STEP", [20, 5000]),
            (steps, "STEP_ROWS", [2, 1000]),
        ]
        sizes += [(move, "LAST_STEP_CHANGES", [5, 1000]), (move, "MAX_ROUNDS", [5]), (mover, "STEPS_PER_CALL", [2, 12])]
        with ExitStack() as stack:
            for module, name, values in sizes:
                stack.enter_context(patch.object(module, name, self.rng.choice(values)))
            stack.enter_context(patch.object(Output, "error", self._calls.append))
            asyncio.run(scenario(self))

    def happens(self, rate):
        return self.rng.random() < rate

    async def pause(self, most=4):
        for _ in range(self.rng.randint(0, most)):
            await asyncio.sleep(0)

    def spawn(self, work):
        self.tasks.append(asyncio.ensure_future(work))

    def replace_instance(self):
        if self.happens(0.5):
            self.instance.gone.set()
        self.tally["object.evicted" if self.instance.gone.is_set() else "object.overlapped"] += 1
        self.instance = Instance(self)

    def sql(self, sql, binding=None):
        return self.databases[binding or self.serving()[0]].connection.execute(sql).fetchall()

    def serving(self):
        return [name for name in self.databases if self.sql("SELECT 1 FROM _sync_partitions WHERE lock IS NULL", name)]

    def observe(self):
        """After each batch. An exception here would pass for a fault of D1."""
        if len(serving := self.serving()) > 1:
            self.violations.append(("one owner", "both databases serve"))
        elif serving:
            stored = dict(self.sql("SELECT commit_id, seq FROM _sync_results"))
            if not self.acknowledged.items() <= stored.items():
                self.violations.append(("durability", f"{serving} lacks {self.acknowledged.keys() - stored.keys()}"))
            if self.bobs_last is not None and self._count_of_bobs() != self.bobs_last:
                self.violations.append(("suspension", "a commit of bob's has landed"))

    def _count_of_bobs(self):
        return max(
            self.sql("SELECT count(*) FROM _sync_results WHERE client_id = 'bob'", name) for name in self.databases
        )

    async def call(self, route, actor, arguments, body):
        """Until it gets a lasting answer."""
        for _ in range(MOST_TRIES):
            instance, identity = self.instance, Identity(actor, "tenant", {"team": ["*"]})
            require(not self.violations, *(self.violations or [("", "")])[0], "in seed", self.seed)
            self._calls.append(
                f"{actor} {route.name} {arguments} {body if route is rpc.ADMIN else ''} {self.serving()}"
            )
            try:
                return (await instance.serve(ask(instance.partition, route, identity, arguments, body))).body
            except Gone:
                pass
            except SyncError as error:
                if not error.retryable:
                    raise
                self.tally[f"retry.{error.code}"] += 1
            await self.pause(30)
        return require(False, "progress", actor, "never got an answer in seed", self.seed)

    async def commit(self, actor, commit_id, *operations):
        body = encode_message(2, "request", [ReqHeader(actor, 1, self.epoch), PushCommit(commit_id, list(operations))])
        reply = Reply(await self.call(rpc.SYNC, actor, (), body))
        require(not reply.header.reset_required, "no reset", actor, "was reset")
        require(reply.outcomes[0] in ("applied", "cached"), "exactly once", commit_id, "got", reply.outcomes)
        self.acknowledged[commit_id] = reply.results[0].commit_seq

    async def admin(self, action, **fields):
        return msgspec.json.decode(await self.call(rpc.ADMIN, "admin", (action, ""), msgspec.json.encode(fields)))

    async def until_done(self, action, **fields):
        for _ in range(MOST_TRIES):
            if (answer := await self.admin(action, **fields))["done"]:
                return answer
            fields |= {"id": answer["id"]} if action == "move" else {}
        return require(False, "progress", action, "never ended in seed", self.seed)

    async def _write(self, actor):
        number = 0
        while not self.is_over and number < 40:
            rows = Shoot(f"{actor} {number - 1}", title="old"), Shoot(f"{actor} {number}", code=actor)
            await self.commit(actor, f"{actor} {number}", *(upsert(shoots, row) for row in rows[not number :]))
            number += 1
            await self.pause(self.rng.choice([5, 200]))
        return number

    async def _ring(self):
        while True:
            await self.pause(100)
            await asyncio.sleep(0)
            self.host.advance(300)
            if self.host.alarm_at is not None and self.host.alarm_at <= self.host.now():
                self.host.alarm_at, instance = None, self.instance
                try:
                    await instance.serve(instance.partition.alarm())
                except Gone:
                    self.host.alarm_at = self.host.now()

    async def _move(self):
        target, answer = self.rng.choice(["A", "B", *["B" if self.serving() == ["A"] else "A"] * 4]), None
        try:
            if self.happens(0.2):
                for _ in range(self.rng.randint(1, 8)):
                    answer = await self.admin("move", database=target, id=answer and answer["id"])
                await self.until_done("move/cancel")
                self.tally["move.cancelled"] += 1
            else:
                answer = await self.until_done("move", database=target)
                require(answer["database"] == target, "one owner", answer, "after a move to", target)
                self.tally["move.done" if "source" in answer else "move.needless"] += 1
        except SyncError as error:
            require(error.status == 409, "progress", error.message)
            self.tally["move.backed_out"] += 1

    async def _suspend(self):
        await self.admin("suspend", actor="bob")
        await self.admin("rows", table="films")
        if not self.fault_rate:  # A batch that is late, or another instance's, was sent before the suspension.
            self.bobs_last = self._count_of_bobs()
        await self.pause(300)
        self.bobs_last = None
        await self.admin("resume", actor="bob")
        self.tally["suspensions"] += 1

    async def _undo(self):
        start = (await self.admin("status"))["seq"]
        for rolls in range(1, self.rng.randint(2, 6)):
            await self.commit(
                "eve", f"eve {start} {rolls}", upsert(films, Film(1, rolls=ROLLS - rolls), await self._film_version())
            )
        await self.commit(
            "cy",
            f"cy {start}",
            upsert(films, Film(1, rolls=ROLLS - rolls, shelf=str(start)), await self._film_version()),
        )
        preview = await self.until_done("undo/preview", after=str(start), actor="eve")
        moving = asyncio.ensure_future(self._move() if self.happens(0.5) else self.pause())
        await self.until_done("undo", **preview["undo"])
        await moving
        (film,) = (await self.admin("rows", table="films"))["items"]
        require((film["values"]["rolls"], film["values"]["shelf"]) == (ROLLS, str(start)), "undo", film)
        self.tally["undos"] += 1

    async def _film_version(self):
        return (await self.admin("rows", table="films"))["items"][0]["version"]

    async def operate(self):
        self.instance = Instance(self)
        hello = encode_message(2, "request", [ReqHeader("ann", 1, None), PullHeader()])
        self.epoch = Reply(await self.call(rpc.SYNC, "ann", (), hello)).header.log_epoch
        await self.commit("ann", "first", upsert(films, Film(1, rolls=ROLLS)))
        self.fault_rate = self.rng.choice([0, 0.005, 0.02])
        ringing = asyncio.ensure_future(self._ring())
        writers = {actor: asyncio.ensure_future(self._write(actor)) for actor in ("ann", "bob")}
        for _ in range(4):
            await self.rng.choice([self._move, self._move, self._suspend, self._undo])()
        self.is_over, self.fault_rate = True, 0
        written = {actor: await writer for actor, writer in writers.items()}
        await asyncio.gather(*self.tasks)
        await self.until_done("move/cancel")
        await self._audit(written)
        ringing.cancel()

    async def _audit(self, written):
        after = ""
        while after is not None:
            page = await self.admin("check", after=after)
            require(not page["faults"], "check", page["faults"])
            after = page["next"]
        (serving,), rows = self.serving(), self.sql("SELECT id, _sync_version FROM shoots")
        expected = {f"{actor} {n}": 1 + (n < count - 1) for actor, count in written.items() for n in range(count)}
        require(dict(rows) == expected, "exactly once", dict(rows).items() ^ expected.items())
        left = contents(self, "B" if serving == "A" else "A"), own_objects(self)
        require(left == ({}, []), "emptied", left)
