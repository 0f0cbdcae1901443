"""The in-process server, with what tests of exact interleavings need."""

import asyncio
from types import SimpleNamespace

from durable import Identity, rpc
from durable.testing import Tenant
from durable.testing.fakes import MemoryHost
from durable.testing.in_process import InProcessServer, ask
from support.projects import first_migration


class InProcess(InProcessServer):
    """The in-process server, for tests of the one partition "tenant". `owner` is the name of its object."""

    def __init__(self, app, owner="tenant", databases=("DB",)):
        super().__init__(app, [first_migration(app.schema)], databases)
        self.database = self.databases[databases[0]]
        self.host = self.hosts["tenant"] = MemoryHost(owner)

    @property
    def partition(self):
        return self.instance("tenant")

    def restart(self):
        self.evict("tenant")

    def settle(self):
        """Lets the work that runs beside requests end."""
        while self.host.tasks:
            self.run(asyncio.wait(set(self.host.tasks)))

    def ring(self):
        """Moves the clock to the alarm, and runs it."""
        wait, self.host.alarm_at = max(self.host.alarm_at - self.host.now(), 0), None
        self.advance_clock(wait / 1000, "tenant")

    def pass_time(self, ms):
        """Runs every alarm on the way, each on a new instance as after hibernation. Returns how many there were."""
        end, rings = self.host.now() + ms, 0
        while self.host.alarm_at is not None and self.host.alarm_at <= end:
            if self.host.alarm_at > self.host.now() + 10_000:
                self.restart()
            self.ring()
            rings += 1
        self.host.advance(end - self.host.now())
        return rings

    def sql(self, sql):
        return self.database.connection.execute(sql).fetchall()

    def rows(self, table):
        """As `Tenant.rows`."""
        tenant = Tenant(SimpleNamespace(app=self.app, sql=super().sql))
        tenant.name = "tenant"
        return tenant.rows(table)

    def identity(self, actor="alice"):
        return Identity(actor, "tenant", {variable: ["*"] for variable in self.app.schema.variables})

    def ask(self, route, *arguments, identity=None, **more):
        return self.run(ask(self.partition, route, identity or self.identity(), arguments, **more))

    async def sync(self, body, actor="alice"):
        return (await ask(self.partition, rpc.SYNC, self.identity(actor), (), body)).body

    def device(self, actor="alice", scopes=None):
        return super().device("tenant", actor, scopes)
