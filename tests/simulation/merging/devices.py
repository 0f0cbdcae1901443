"""The shipped Python client, and a device that keeps its rows as Syncular's client does."""

import httpx
from greenlet import getcurrent, greenlet
from msgspec.structs import astuple

from durable import Delete, Identity, Put, Row, Schema, Table, rpc
from durable.client import Client as PythonClient
from durable.client import ClientError
from durable.protocol.errors import SyncError
from durable.testing import Reply
from durable.testing.in_process import ask
from simulation.audit import is_verdict
from simulation.chance import require
from simulation.client import Client
from simulation.merging.model import Edit, Values
from simulation.model import Write
from simulation.network import Lost, request
from simulation.replica import Replica


class Part(Row):
    id: str
    project: str
    name: str
    bin: str
    start: str
    end: str
    stock: int


parts = Table("parts", Part, scopes=["project:{project}"])
SCHEMA = Schema(version=1, tables=[parts])


class _Rows(Replica):
    """The server's rows, and the device's own from when they are applied until the server's come."""

    def __init__(self, chance, name, outbox):
        super().__init__(chance, None, name, name, [("parts", "p")])
        self.held = self._rows["parts"] = {}
        self._outbox = outbox

    def reset(self, epoch):
        for edit in self._outbox() if self.epoch else ():
            edit.is_old, edit.is_blurred = True, edit.kind == "unversioned"
        super().reset(epoch)

    def apply(self, section, snapshot=()):
        view = self.views[section.start.id]
        self._chance.note("apply", self._name, section.start.status, view.cursor, "->", section.end)
        if section.start.status == "reset":
            view.restart()
            return True
        changes = [(row[1][0], row) for row in snapshot] + [
            (each.row_id, each.row and (each.row_version, parts.codec.decode(each.row)))
            for frame in section.commits
            for each in frame.changes
        ]
        if is_fresh := view.cursor < 0 and view.token is None:
            self.held.clear()
        for row_id, row in changes:
            self.held.pop(row_id, None) if row is None else self.held.update({row_id: row})
        for edit in self._outbox():
            edit.is_blurred |= edit.kind == "unversioned" and (is_fresh or edit.row_id in dict(changes))
        view.cursor, view.token = section.end.next_cursor, section.end.bootstrap_state
        return bool(section.body)


class SyncularDevice(Client):
    """It lays a whole pending row over the server's, and keeps the server's version."""

    schema = SCHEMA

    def __init__(self, site, name, kind, pull, **options):
        super().__init__(site, name, name, [], pull, **options)
        self.identity = Identity(name, site.name, {"project": ["p"]})
        self.kind = kind
        self._is_doubtful = self._was_ever_doubtful = False
        self.replica = _Rows(site.chance, name, self.pending)

    def pending(self):
        return [self.site.history.edits[intent.label] for intent in self.outbox]

    def shown(self, row_id):
        own, held = self._last_edit(row_id), self.replica.held.get(row_id)
        return own.wanted if own else held and Values(*held[1])

    def edit(self, row_id, wanted):
        seen, over = self.shown(row_id), self._last_edit(row_id)
        version = self.replica.held.get(row_id, (-1,))[0] if seen else 0
        self.write(Write("parts", row_id, wanted, version if self.kind == "versioned" else None))
        label = self.outbox[-1].label
        self.site.history.edits[label] = edit = Edit(label, self.kind, seen, wanted, over)
        edit.is_blurred, edit.is_old = (over.is_blurred, over.is_old) if over else (False, False)
        edit.is_doubtful, edit.was_ever_doubtful = self._is_doubtful, self._was_ever_doubtful
        return edit

    def _last_edit(self, row_id):
        return next((each for each in reversed(self.pending()) if each.row_id == row_id), None)

    async def _apply(self, reply):
        pending, answered = self.pending(), list(filter(is_verdict, reply.results))
        for result in answered:
            edit = pending.pop(0)
            assert edit.label == result.client_commit_id
            for later in (each for each in pending if each.over is edit):
                later.is_parted |= pending.index(later) >= len(answered) - answered.index(result) - 1
            self._settle(edit, [each for each in pending if each.over is edit], is_applied=result.status != "rejected")
        if any(each.status != "applied" for each in reply.results) or (
            reply.header.reset_required and self.replica.epoch
        ):
            self.doubt(pending)
        elif not reply.results and not reply.header.reset_required and self.replica.floor() is not None:
            self._is_doubtful &= any(section.body for section in reply.sections.values())
        await super()._apply(reply)

    async def _exchange(self):
        has_outbox = bool(self.outbox)
        try:
            return await super()._exchange()
        except (Lost, SyncError):
            if has_outbox:
                self.doubt(self.pending())
            raise

    def doubt(self, pending):
        self._is_doubtful = self._was_ever_doubtful = True
        for edit in pending:
            edit.is_doubtful = edit.was_ever_doubtful = True

    def _settle(self, edit, later, *, is_applied):
        """An applied edit stays as it was pushed. A rejected one gives way to the row that it was made over."""
        key, (epoch, images) = ("parts", edit.row_id), self._images[edit.label]
        version, _ = self.replica.held.get(edit.row_id, (-1, None))
        self.replica.roll_back(epoch, {key: edit.wanted and (version, edit.wanted)} if is_applied else images)
        for each in later:
            version, _ = self._images[each.label][1][key] or (-1, None)
            self._images[each.label][1][key] = (edit.wanted and (version, edit.wanted)) if is_applied else images[key]
        images.clear()


class PythonDevice:
    """Its calls block, so `sync` runs in a greenlet that hands each request to the simulated network."""

    kind, line, wants_socket = "python", None, False

    def __init__(self, site, name):
        self.site, self.id, self.is_online = site, name, True
        self._identity = Identity(name, site.name, {"project": ["p"]})
        http = httpx.Client(transport=httpx.MockTransport(self._hand_over))
        self.client = PythonClient("http://sync.test", SCHEMA, ":memory:", http=http, retries=0)
        self.client.subscribe(parts, project="p")
        self._written, self._task, self._needs_round = 0, None, False

    @property
    def outbox(self):
        return self.client.pending()

    @property
    def is_at_rest(self):
        return not self.outbox and (self._task is None or self._task.done())

    def pending(self):
        return [self.site.history.edits[commit_id] for commit_id in self.outbox]

    def shown(self, row_id):
        row = self.client.get(parts, row_id)
        return row and Values(*astuple(row))

    def edit(self, row_id, wanted):
        seen = self.shown(row_id)
        mutation = Put(parts, Part(*wanted)) if wanted else Delete(parts, row_id)
        return self._note(self.client.commit([mutation]), seen, wanted)

    def go_offline(self):
        self.is_online = False

    def sync(self):
        self._needs_round = True
        if self._task is None or self._task.done():
            self._task = self.site.chance.loop.start(self._run())
        return self._task

    def _note(self, commit_id, seen, wanted):
        self._written += 1
        edits, row_id = self.site.history.edits, (seen or wanted).id
        over = next((edits[each] for each in reversed(self.outbox[:-1]) if edits[each].row_id == row_id), None)
        edits[commit_id] = edit = Edit(f"{self.id}#{self._written}", self.kind, seen, wanted, over)
        return edit

    async def _run(self):
        chance = self.site.chance
        while self.is_online and (self._needs_round or self.outbox):
            self._needs_round, syncing = False, greenlet(self.client.sync)
            try:
                body = syncing.switch()
                while not syncing.dead:
                    body = syncing.switch(await self._exchange(body))
            except ClientError as error:
                require(error.retryable, "passing faults", self.id, "was refused with", error.code)
                self._needs_round = True
                await chance.loop.sleep(chance.randint(1, 200))
            finally:
                syncing.throw()
            for outcome in self.client.rejected():
                self._resolve(outcome)

    def _resolve(self, outcome):
        """Its user keeps one side of what clashed, or gives the edit up."""
        chance, why, edit = self.site.chance, outcome.rejection, self.site.history.edits[outcome.commit_id]
        keep = chance.choice(["mine", "theirs", None]) if why.columns and why.server_row and edit.seen else None
        theirs = self.shown(edit.row_id)
        if keep and (theirs is None or self.client.version(parts, edit.row_id) < why.server_version):
            theirs = Values(**why.server_row)
        if commit_id := self.client.resolve(outcome.commit_id, keep=keep):
            chance.count(f"merge.resolved.{keep}", edit)
            rest = [name for name in Values._fields if getattr(edit.seen, name) != getattr(edit.wanted, name)]
            rest = [name for name in rest if name not in why.columns]
            seen = theirs._replace(**{name: getattr(edit.seen, name) for name in rest})
            mine = [*rest, *(why.columns if keep == "mine" else ())]
            self._note(commit_id, seen, theirs._replace(**{name: getattr(edit.wanted, name) for name in mine}))

    def _hand_over(self, sent):
        assert sent.url.path == "/sync"
        if (body := getcurrent().parent.switch(sent.read())) is None:
            raise httpx.ReadError("the connection broke")
        return httpx.Response(200, content=body)

    async def _exchange(self, body):
        def check(result, since):
            self.site.audit.round(self.id, Reply(result.body), since)
            return bytes(result.body)

        try:
            return await request(self.site, lambda at: ask(at.partition, rpc.SYNC, self._identity, (), body), check)
        except (Lost, SyncError) as error:
            require(isinstance(error, Lost) or error.retryable, "passing faults", self.id, "was refused with", error)
            return None
