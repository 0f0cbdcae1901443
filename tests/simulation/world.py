"""Two partitions on one database, and the checks that end every run."""

import json
import logging
import sys
from contextlib import contextmanager
from itertools import count

from durable.partition.memory.budget import DEFAULT_BYTES, Budget
from durable.testing.fakes import MemoryBucket
from simulation import app, callers
from simulation.audit import Audit
from simulation.chance import Chance, require
from simulation.client import Client
from simulation.history import History, label_of
from simulation.model import MARKER, PRIORITY, PROJECTS, Write
from simulation.objects import Site
from simulation.storage import CheckedDatabase

MOST_STEPS = 100_000
ACTORS = {"ann": "pqr", "bob": "pq", "cy": "qr"}
TASK_IDS = ["a", "B", "b", "c", "é", "\uff5e", "\U0001f600", "0", "10", "9", "z", "_"]
"""Their order differs between UTF-8, UTF-16, and a comparison that ignores case."""
PASSING = ("Unavailable", "Superseded", "EpochChanged", "Busy", "Outage", "ConnectionResetError")


def membership(actor, project, *, granted=True, role=None):
    """Ann leads everywhere at first, Bob in one of his projects, and Cy in none."""
    role = role or ("lead" if actor == "ann" or (actor, project) == ("bob", "p") else "dev")
    return Write("members", f"{actor}-{project}", (f"{actor}-{project}", project, actor, role) if granted else None)


def task(row_id, project, title="t", slug=None, priority=None, points=1, base=None, secret=MARKER):
    return Write("tasks", row_id, (row_id, project, title, slug, priority, points, secret), base)


class CountingBudget(Budget):
    def __init__(self, chance, capacity):
        super().__init__(capacity)
        self._chance = chance

    def join(self, claim, size, until):
        self._chance.count(f"memory.{claim.kind}_waited", *claim.owner, size)
        return super().join(claim, size, until)

    def leave(self, claim):
        if claim.queue is not None:
            self._chance.count("memory.wait_ended_unserved", *claim.owner)
        super().leave(claim)


class World:
    def __init__(self, seed):
        self.chance = chance = Chance(seed)
        self.settings = {}
        """For the App. An instance reads them when it starts."""
        self.budget = CountingBudget(chance, DEFAULT_BYTES)
        """Both partitions, and all their instances, are in one isolate."""
        self.bucket = MemoryBucket()
        self.sites, self.database = self._make_sites()
        self.clients = []
        self._labels = count(1)
        self._callers = []

    def _make_sites(self):
        histories = {name: History(self.chance, name) for name in ("one", "two")}
        sites = [Site(self, name, history, Audit(self.chance, history)) for name, history in histories.items()]
        return sites, CheckedDatabase(self.chance, histories)

    def build_app(self, site, instance):
        def on_validation(commit_id):
            # One of two instances cannot know at once what the other has stored.
            if label_of(commit_id) in site.history.verdicts and instance.alive and not site.may_be_unaware:
                self.chance.loop.call_soon(require, False, "duplicates", "a hook ran for", commit_id)

        return app.build(self.chance, self.settings, instance.readings, site.history.delivered, on_validation)

    def run(self, scenario, *, tracebacks=False):
        """Raises Violation."""

        async def main():
            await scenario(self)
            await self._settle()

        with self._watching_the_log(tracebacks):
            ended = self.chance.loop.run(main(), MOST_STEPS)
        waiting = [(client.id, len(client.outbox)) for client in self.clients if client.outbox]
        require(ended, "progress", "the run never came to rest; outboxes:", waiting)

    def client(self, site, actor, wanted, pull, **options):
        name = f"{actor}{sum(client.site is site for client in self.clients)}"
        self.clients.append(Client(site, name, actor, wanted, pull, **options))
        return self.clients[-1]

    def server_write(self, site, *writes):
        return self.call(callers.server_write(site, f"server#{next(self._labels)}", *writes))

    def command(self, site, actor, **params):
        return self.call(callers.command(site, f"command#{next(self._labels)}", actor, **params))

    def rotate_epoch(self, site):
        self.chance.count("epoch.rotation_asked", site.name)
        return self.call(callers.rotate_epoch(site))

    def populate(self, site):
        grants = [membership(actor, project) for actor, projects in ACTORS.items() for project in projects]
        rows = [task(row_id, PROJECTS[at % 3]) for at, row_id in enumerate(TASK_IDS[:8])]
        return self.server_write(site, *grants, *rows)

    def snapshot(self):
        """Returns what restores D1 to this point."""
        undo = self.database.snapshot()

        def restore():
            undo()
            for site in self.sites:
                site.may_be_unaware = True

        return restore

    def call(self, work):
        self._callers.append(self.chance.loop.start(work))
        return self._callers[-1]

    async def _settle(self):
        chance = self.chance
        chance.stop_faults()
        chance.note("the faults stop")
        for client in self.clients:
            if not client.is_online or client.replica.epoch is None:
                client.is_online = True
                client.sync()
        await chance.loop.idle()
        for site in self.sites:
            if site.may_be_unaware:
                await self.server_write(site, Write("notes", "absent", None))
        # A client with a socket does not poll: what it has, the server has brought it.
        await self._check(polling=[client for client in self.clients if not client.wants_socket])
        # One more commit shows up a socket that looks current and would hear of nothing again.
        for site in dict.fromkeys(client.site for client in self.clients if client.line):
            site.current.hibernate()
            writes = [
                Write("members", f"last-{project}", (f"last-{project}", project, "x", "dev")) for project in PROJECTS
            ]
            rows = [row for _, row in site.history.state["tasks"].values()]
            writes += [Write("tasks", row[0], (*row[:2], "last", *row[3:])) for row in rows if row[PRIORITY] != 1]
            await self.server_write(site, *writes)
        returning = [client for client in self.clients if client.retry_revoked()]
        self.clients = [client for client in self.clients if client.line or client in returning]
        await self._check(polling=returning)
        self._check_memory()

    def _check_memory(self):
        """At rest, no request holds or waits for anything, whatever became of it. Closed objects leave nothing."""
        budget = self.budget
        held = [pools[kind].total for pools in (budget.small, budget.large) for kind in ("body", "work")]
        require(not any(held) and not budget.waiters.total, "memory", held, "is held by", budget.waiters.total)
        for site in self.sites:
            site.close_evicted()
            site.current.hibernate()
        left = budget.held, budget.cached, budget.large["unread"].total
        require(not any(left), "memory", left, "outlasts every object")

    async def _check(self, polling):
        for client in polling:
            client.sync()
        await self.chance.loop.idle()
        require(all(caller.done() for caller in self._callers), "progress", "a command or a write was never answered")
        for client in self.clients:
            require(client.is_at_rest, "progress", client.id, "still waits, with the outbox", client.outbox)
            client.replica.check_converged()
        self.database.check()
        for site in self.sites:
            site.history.check_reactions()

    @contextmanager
    def _watching_the_log(self, tracebacks):
        """The server answers a bug of its own like a passing fault. Only its log tells them apart."""

        def inspect(record):
            entry = json.loads(record.getMessage())
            event, error = entry["event"], entry.get("error", "Unavailable")
            self.chance.note("log", event, error)
            if not (error.startswith(PASSING) or error.endswith(("kept changing", "poison: SQLITE_CONSTRAINT"))):
                self.chance.loop.call_soon(require, False, "no hidden errors", event, error, entry["traceback"])
            return False

        logger = logging.getLogger("durable")
        logger.addFilter(inspect)
        # Formatting tracebacks would be much of a seed's cost.
        sys.tracebacklimit = None if tracebacks else 0
        try:
            yield
        finally:
            del sys.tracebacklimit
            logger.removeFilter(inspect)
