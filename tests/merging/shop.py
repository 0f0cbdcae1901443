"""One partition of the app in workshop.py, and devices that keep an outbox as Syncular's client does."""

import uuid

from msgspec.structs import replace

from durable import Put
from durable.protocol.requests import PushCommit
from durable.testing import Device, delete, upsert
from durable.testing.credentials import bearer
from workshop import SCHEMA, Job, Part, Step, drafts, jobs, parts, plain, steps


class Shop:
    """Each table has the row "1"."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.owner = self.device("owner")
        rows = [(table, Part("1", "s")) for table in (parts, drafts, plain)]
        rows += (jobs, Job("1", "s", cost=5)), (steps, Step("1", "s", "1"))
        assert self.owner.commit(*(Put(*row) for row in rows)) == "applied"

    def device(self, actor, role="office", schema=SCHEMA):
        headers = bearer(self.server.app, self.name, actor, None, self.server.now(), {"role": role})
        device = Device(self.server.http, schema, headers)
        for table in schema.tables.values():
            device.subscribe(table, shop=["s", "t"])
        return device

    def editors(self, count, *, versions=True, table=parts, **more):
        return [Editor(self.device(f"user{n}", **more), table, versions) for n in range(count)]

    def row(self, table=parts):
        self.owner.sync()
        return self.owner.rows(table).get("1")

    def hibernate(self):
        """After the time in which the object saves what it has to."""
        self.server.advance_clock(6, self.name)
        self.server.evict(self.name)


class Editor:
    """It shows its last pending write over the server's row, and keeps that row's version."""

    def __init__(self, device, table, versions):
        self.device, self.table, self.versions = device, table, versions
        self.outbox = []
        self.reply = None
        device.sync()

    def shown(self, row_id="1"):
        own = [row for _, key, row in self.outbox if key == row_id]
        return own[-1] if own else self.device.rows(self.table).get(row_id)

    def put(self, row):
        version = self.device.versions(self.table).get(row.id, -1 if self.shown(row.id) else 0)
        return self._queue(upsert(self.table, row, version if self.versions else None), row)

    def edit(self, row_id="1", **values):
        return self.put(replace(self.shown(row_id), **values))

    def add(self, amount, column="stock"):
        return self.edit(**{column: getattr(self.shown(), column) + amount})

    def delete(self):
        return self._queue(delete(self.table, "1"), None)

    def send(self, count=None, *, is_lost=False):
        """One round with so many of its commits. Returns their outcomes."""
        device, commits = self.device, [commit for commit, _, _ in self.outbox[:count]]
        self.reply = device.send([*commits, device.pull, *device.subscriptions.values()])
        if not is_lost:
            del self.outbox[: len(commits)]
            device.apply(self.reply)
        return self.reply.outcomes

    def sync(self):
        outcomes = self.send()
        self.device.sync()
        return outcomes

    def _queue(self, operation, row):
        self.outbox.append((PushCommit(str(uuid.uuid4()), [operation]), operation.row_id, row))
        return self
