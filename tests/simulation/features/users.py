"""A device, a watcher and an operator. Each has the model judge what it is told."""

import json
from contextlib import suppress
from functools import partial
from itertools import count

import msgspec

from durable import Identity, rpc
from durable.protocol import operations
from durable.protocol.envelope import encode_message
from durable.protocol.errors import SyncError
from durable.protocol.jsontext import content_id
from durable.protocol.requests import ACCEPT_INLINE, PullHeader, PushCommit, ReqHeader, Subscription
from durable.protocol.responses import Lease
from durable.protocol.segments import decode_segment
from durable.storage.bucket import blob_key
from durable.testing import Reply, delete, upsert
from durable.testing.fakes import MemorySocket
from durable.testing.in_process import ask
from simulation.chance import require
from simulation.features.model import PROJECTS, Edit
from simulation.features.world import Document, doc_of, docs
from simulation.network import Lost, request


class Caller:
    def __init__(self, world, actor):
        (self.site,), self.actor = world.sites, actor
        self.world, self.model, self.chance = world, world.model, world.chance

    async def ask(self, route, *arguments, body=b"", **more):
        """One try. Raises Lost for every passing fault."""
        identity = Identity(self.actor, "one")
        try:
            serve = partial(ask, route=route, identity=identity, arguments=arguments, body=body, **more)
            return await request(self.site, lambda at: serve(at.partition), repeatable=False)
        except SyncError as error:
            if error.retryable and "lease" not in error.code:
                raise Lost from None
            raise

    async def insist(self, attempt):
        failures = 0
        while True:
            with suppress(Lost):
                return await attempt()
            failures += 1
            await self.chance.loop.sleep(self.chance.randint(1, 100 << min(failures, 4)))


class Device(Caller):
    """It bootstraps with every round, so that each shows its scopes and its rows."""

    def __init__(self, world, actor):
        super().__init__(world, actor)
        self.is_busy = False
        self._epoch = None
        self._numbers = count(1)

    async def sync(self, row_id=None, doc=None):
        self.is_busy, commits = True, []
        if row_id:
            label = f"{self.actor}#{next(self._numbers)}"
            self.model.edits[label] = Edit(label, self.actor, row_id, doc, self.model.now)
            file = doc and doc.blob and json.dumps({"blobId": doc.blob, "byteLength": 1}, separators=(",", ":"))
            commits = [
                PushCommit(label, [upsert(docs, Document(row_id, *doc[:3], file)) if doc else delete(docs, row_id)])
            ]
        await self.insist(partial(self._round, commits))
        self.is_busy = False

    async def _round(self, commits):
        model, since, wanted = self.model, self.model.now, Subscription("all", "docs", {"project": list(PROJECTS)})
        frames = [ReqHeader(self.actor, 1, self._epoch), *commits * bool(self._epoch), PullHeader(accept=ACCEPT_INLINE)]
        try:
            reply = Reply((await self.ask(rpc.SYNC, body=encode_message(2, "request", [*frames, wanted]))).body)
        except SyncError as error:
            require("lease" in error.code, "passing faults", self.actor, "was refused with", error.code)
            model.check_refusal(self.actor, error.code, since, self.world.database.epoch)
            self.chance.count(error.code, self.actor)
            raise Lost from None
        self._epoch = reply.header.log_epoch
        if reply.header.reset_required or "sync.idempotency_cache_miss" in reply.outcomes:
            raise Lost
        for commit, outcome in zip(commits, reply.outcomes, strict=True):
            stored = model.verdicts.get(commit.client_commit_id, "no verdict")
            require(outcome in ([stored] if stored else ["applied", "cached"]), "durability", commit, outcome, stored)
        grants = [*model.resolved(self.actor, since), *model.leased(self.actor, since)]
        start, body = reply.sections["all"].start, reply.sections["all"].body
        if start.status != "reset":
            given = frozenset(start.effective_scopes.get("project", ()))
            require(given in grants or any(given > each for each in grants), "leases", self.actor, "got", given, grants)
            rows = (row for frame in body for block in decode_segment(frame.payload).blocks for _, row in block)
            model.check_rows(self.actor, {row[0]: doc_of(*row[1:]) for row in rows}, grants, since)
        self.chance.tally["lease.stood_in"] += not model.resolved(self.actor, since)
        for lease in (frame for frame in reply.frames if isinstance(frame, Lease)):
            model.leases[self.actor] = since, lease.expires_at_ms, self._epoch

    async def upload(self, data):
        """As the Worker does it."""
        blob = content_id(data)

        async def attempt():
            began, epoch = self.model.now, await self.ask(rpc.EXPECT_BLOB, blob, str(len(data)))
            await self.chance.loop.sleep(self.chance.choice([1, 300]))
            self.world.bucket.objects[blob_key("one", blob)] = data
            await self.ask(rpc.CONFIRM_BLOB, blob, epoch)
            self.model.uploads[blob] = began, self.model.now

        await self.insist(attempt)

    async def download(self, blob):
        since, code = self.model.now, "allowed"
        try:
            await self.ask(rpc.BLOB, blob)
        except Lost:
            return
        except SyncError as error:
            code = error.code
        require(code in ("allowed", "blob.forbidden", "blob.not_found"), "passing faults", "a download got", code)
        self.model.check_download(self.actor, blob, code == "allowed", since)
        self.chance.count(f"download.{code}", self.actor, blob)

    async def query(self):
        since, body = self.model.now, operations.encode("query", clientId=self.actor, operationId="titles", params={})
        with suppress(Lost):
            reply = operations.decode((await self.ask(rpc.OPERATIONS, body=body)).body)
            if reply["kind"] == "error":
                require(reply["retryable"], "passing faults", "a query got", reply)
                return
            require(self.model.resolved(self.actor, since), "leases", "a query was served during an outage")
            self.model.check_result(self.actor, reply["rows"], reply["maxCommitSeq"], since)
            self.chance.count("query.answered", self.actor)


class Watcher(Caller):
    """It connects again whenever its socket closes."""

    def __init__(self, world, actor):
        super().__init__(world, actor)
        self.rows = None
        self.socket = None

    async def connect(self):
        await self.insist(self._connect)

    async def _connect(self):
        socket = _WatchSocket(self)

        async def serve(instance):
            def accept(socket_id):
                socket.id, instance.on_end[partial(socket.close, 1006, "")] = socket_id, None
                return instance.accept(socket, socket_id)

            await ask(instance.partition, rpc.WATCH, Identity(self.actor, "one"), (), accept=accept)
            watch = operations.encode("watch", watchId="w", clientId=self.actor, operationId="titles", params={})
            self.socket = socket
            instance.partition.receive(socket.id, watch)

        with suppress(Lost, SyncError):
            await request(self.site, serve, repeatable=False)
        if self.socket is not socket:
            raise Lost

    def hear(self, socket, message):
        if message["kind"] != "snapshot":
            return require(message["retryable"], "passing faults", "a watch got", message)
        require(message["maxCommitSeq"] >= socket.seq, "watches", "a snapshot went back to", message["maxCommitSeq"])
        self.model.check_result(self.actor, message["rows"], message["maxCommitSeq"], socket.opened_at, is_shared=True)
        socket.seq, self.rows = message["maxCommitSeq"], {row["id"]: row["title"] for row in message["rows"]}
        return self.chance.count("watch.snapshot", self.actor, socket.seq)


class _WatchSocket(MemorySocket):
    def __init__(self, watcher):
        super().__init__()
        self.id, self.seq, self.opened_at = None, 0, watcher.model.now
        self._watcher = watcher

    def send(self, message):
        if self.is_open():
            self._watcher.chance.loop.call_soon(self._watcher.hear, self, operations.decode(message))

    def close(self, code, reason):
        if self.closed is None and self._watcher.socket is self:
            self._watcher.world.call(self._watcher.connect())
        super().close(code, reason)


class Operator(Caller):
    async def admin(self, action, **params):
        async def attempt():
            return msgspec.json.decode((await self.ask(rpc.ADMIN, action, "", body=msgspec.json.encode(params))).body)

        answer = await self.insist(attempt)
        self.chance.count(f"admin.{action}")
        return answer

    async def browse(self):
        since, items = self.model.now, (await self.admin("rows", table="docs"))["items"]
        found = {each["values"]["id"]: (each["values"]["project"], each["values"]["title"]) for each in items}
        self.model.check_rows("the operator", found, [PROJECTS], since, lambda doc: doc[:2])

    async def status(self):
        since, status = self.model.now, await self.admin("status")
        states = self.model.states
        is_right = len(states) - len(states.since(since)) <= status["seq"] < len(states)
        require(is_right and status["rows"] == len(states[status["seq"]][1]), "admin", "the status is", status)

    async def revoke(self, actor):
        self.model.revocations[actor].append(times := [self.model.now, None])
        await self.admin("revoke", actor=actor)
        times[1] = self.model.now

    async def check(self):
        after = ""
        while after is not None:
            page = await self.admin("check", after=after)
            require(not page["faults"], "admin", "the check found", page["faults"])
            after = page["next"]
