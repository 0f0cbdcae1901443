"""An offline-first client: an outbox, sync rounds over HTTP or a socket, and retries."""

import json
import sqlite3
from contextlib import closing

from durable import Identity, rpc
from durable.protocol.control import Ack, Hello, Wake, encode_control
from durable.protocol.envelope import encode_message
from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.protocol.requests import PushCommit, PushOperation, ReqHeader
from durable.protocol.responses import SegmentInline
from durable.protocol.segments import decode_segment
from durable.testing import Reply
from durable.testing.in_process import ask
from simulation.app import SCHEMA
from simulation.audit import is_verdict
from simulation.chance import require
from simulation.loop import settle
from simulation.model import Intent
from simulation.network import Line, Lost, request
from simulation.replica import Replica

STALE_SEGMENT = ("sync.forbidden", "sync.not_found", "sync.segment_expired")


class Client:
    schema = SCHEMA

    def __init__(self, site, name, actor, wanted, pull, *, wants_socket=False):
        self.site = site
        self.id = name
        self.identity = Identity(actor, site.name)
        self.replica = Replica(site.chance, site.history, f"{site.name}.{name}", actor, wanted)
        self.pull = pull
        self.wants_socket = wants_socket
        self.outbox = []
        self.line = None
        self.is_online = True
        self._chance = site.chance
        self._written = self._since = 0
        self._images = {}
        self._needs_round = False
        self._in_round = False
        self._distrusts_deltas = False
        self._reply = self._task = None

    @property
    def is_at_rest(self):
        return not self.outbox and (self._task is None or self._task.done())

    def write(self, *writes):
        follows = f"{self.id}#{self._written}" if self._written else None
        self._written += 1
        self.outbox.append(Intent(f"{self.id}#{self._written}", "push", self.identity.actor, writes, None, follows))
        self._images[self.outbox[-1].label] = self.replica.images(writes)

    def sync(self):
        """Starts rounds, unless some are under way. They go on until the outbox is empty and a pull brings nothing."""
        self._needs_round = True
        return self._work()

    def retry_revoked(self):
        """Subscribes afresh where a subscription was revoked. Returns whether any was."""
        return not self._in_round and self.replica.retry_revoked()

    def go_offline(self):
        self.is_online = False
        if self.line:
            self.line.cut()

    def on_control(self, message):
        if isinstance(message, Hello):
            # The server takes the last cursor that it sent for the client's, though that reply may have been lost.
            cursors = [view.cursor if view.is_following else -1 for view in self.replica.views.values()]
            if not message.requires_sync and min(cursors) < message.cursor:
                self._chance.count("limit.hello_ahead_of_client", self.site.name, self.id)
                self._distrusts_deltas = self._needs_round = True
        if isinstance(message, Wake) or (isinstance(message, Hello) and message.requires_sync):
            self._chance.count("socket.woken", self.site.name, self.id)
            self._needs_round = True
        self._work()

    def on_delta(self, reply):
        if self._in_round or self._distrusts_deltas or reply.header.log_epoch != self.replica.epoch:
            self._chance.count("socket.delta_dropped", self.site.name, self.id)
            self.sync()
            return
        self._chance.count("socket.delta_applied", self.site.name, self.id)
        applied = []
        for name, section in reply.sections.items():
            view = self.replica.views.get(name)
            if view and not view.is_revoked and view.token is None and section.end.next_cursor > view.cursor:
                self.replica.apply(section)
                applied.append(section.end.next_cursor)
        if applied:
            self.line.say(encode_control(Ack(max(applied))))

    def on_reply(self, reply):
        settle(self._reply, reply)

    def on_close(self, line):
        line.is_up = False
        if line is self.line:
            self.line = None
            if self._reply:
                settle(self._reply, Lost())
            self._work()

    def _work(self):
        if self._task is None or self._task.done():
            self._task = self._chance.loop.start(self._run())
        return self._task

    async def _run(self):
        failures = 0
        while self.is_online and (self._needs_round or self.outbox or (self.wants_socket and not self.line)):
            try:
                await (self._connect() if self.wants_socket and not self.line else self._round())
                failures = 0
                await self._chance.loop.sleep(self._chance.choice([0, 0, 40]))
            except (Lost, SyncError) as error:
                code = getattr(error, "code", "lost")
                require(code == "lost" or error.retryable, "passing faults", self.id, "was refused with", code)
                self._chance.count(f"retry.{code}", self.site.name, self.id)
                failures += 1
                await self._chance.loop.sleep(self._chance.randint(1, 40 << min(failures, 5)))

    async def _connect(self):
        line = self.line = Line(self.site, self)
        try:
            await request(self.site, line.open, repeatable=False)
        except (Lost, SyncError) as error:
            self.wants_socket &= getattr(error, "code", "") != "sync.websocket_connection_limit"
            line.cut()
            raise
        self._chance.count("socket.opened", self.site.name, self.id)

    async def _round(self):
        self._needs_round, self._in_round, self._since = False, True, self.site.history.tick
        try:
            await self._apply(await self._exchange())
        except (Lost, SyncError):
            self._needs_round = True
            raise
        finally:
            self._in_round = False

    async def _exchange(self):
        replica, site = self.replica, self.site
        intents = self.outbox[: self._chance.choice([1, 3, 8])] if replica.epoch else []
        commits = [PushCommit(intent.label, list(map(self._operation, intent.writes))) for intent in intents]
        data = encode_message(
            2, "request", [ReqHeader(self.id, 1, replica.epoch), *commits, self.pull, *replica.frames()]
        )
        self._chance.count("rounds.socket" if self.line else "rounds.http", site.name, self.id, len(commits))
        if self.line:
            self._reply = self._chance.loop.create_future()
            self.line.ask(data, intents)
            return await self._reply

        def check(result, since):
            reply = Reply(result.body)
            site.audit.bytes(self.identity.actor, result.body, since)
            site.audit.round(self.identity.actor, reply, since)
            return reply

        return await request(
            site, lambda at: ask(at.partition, rpc.SYNC, self.identity, (), data), check, intents=intents
        )

    async def _apply(self, reply):
        replica = self.replica
        if reply.header.reset_required:
            if replica.epoch:
                self._chance.count("client.reset", self.site.name, self.id)
            replica.reset(reply.header.log_epoch)
            self._needs_round = True
            return
        answered = {result.client_commit_id for result in reply.results if is_verdict(result)}
        for result in filter(is_verdict, reply.results):
            images = self._images.pop(result.client_commit_id)
            if result.status == "rejected":
                replica.roll_back(*images)
        self.outbox = [intent for intent in self.outbox if intent.label not in answered]
        for name, section in reply.sections.items():
            rows = []
            for frame in section.body if section.start.bootstrap else ():
                rows += await self._segment(replica.views[name], frame)
            self.site.audit.snapshot(self.identity.actor, self._since, replica.views[name].table, section, rows)
            if section.end.bootstrap_state:
                self._chance.tally["bootstrap.continued"] += 1
            self._needs_round |= replica.apply(section, rows)
        self._distrusts_deltas = False
        if self.line and (floor := replica.floor()) is not None:
            self.line.say(encode_control(Ack(floor)))

    async def _segment(self, view, frame):
        kind = "inline" if isinstance(frame, SegmentInline) else frame.media_type
        data = frame.payload if kind == "inline" else await self._download(view, frame)
        self._chance.tally[f"bootstrap.{kind}"] += 1
        if kind != "sqlite":
            return [row for block in decode_segment(data).blocks for row in block]
        with closing(sqlite3.connect(":memory:")) as image:
            image.deserialize(data)
            return [(row[-1], row[:-1]) for row in image.execute(f"SELECT * FROM {view.table}")]

    async def _download(self, view, frame):
        asked = frame.segment_id, json.dumps({"project": view.requested})
        try:
            key = await request(
                self.site, lambda at: ask(at.partition, rpc.SEGMENT, self.identity, asked), repeatable=False
            )
        except SyncError as error:
            raise (Lost() if error.code in STALE_SEGMENT else error) from None
        if (data := self.site.world.bucket.objects.get(key)) is None:
            raise Lost
        self.site.audit.bytes(self.identity.actor, data, self._since)
        require(content_id(data) == frame.segment_id, "committed only", key, "has other bytes")
        return data

    def _operation(self, write):
        if write.values is None:
            return PushOperation(write.table, write.id, "delete")
        payload = self.schema.tables[write.table].codec.encode(write.values)
        return PushOperation(write.table, write.id, "upsert", write.base, payload)
