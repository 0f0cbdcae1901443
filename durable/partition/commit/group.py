"""One attempt at a group of commits: read once, stage each in turn, write once."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from durable.app import App
from durable.app.operation import Operation
from durable.app.writes import Rejected, Write, examine, is_too_long
from durable.events import log_error
from durable.limits import MAX_KEY_BYTES
from durable.partition.base.host import Bindings, Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import EpochChanged, PinnedReader
from durable.partition.base.requests import taken_client_id
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.queued import Item, Push
from durable.partition.commit.read import ReadPlan, by_question
from durable.partition.commit.stage import Staging
from durable.partition.commit.write import write_back
from durable.partition.rows.read_ahead import Rows
from durable.partition.rows.read_cache import CACHE_BYTES, ReadCache
from durable.partition.rows.staged_state import StagedState
from durable.protocol.errors import SyncError
from durable.protocol.responses import CommitFrame
from durable.protocol.verdict import CommitKey, Verdict
from durable.storage import blobs, clients, commits, reactions, results
from durable.storage.commits import Logged
from durable.storage.database import Superseded
from durable.storage.head import Head
from durable.storage.rows import READ_BYTES, weight
from durable.storage.visibility import permits

MAX_GROUP_READS = 100
MAX_GROUP_MS = 1000
"""Once its hooks have made so many D1 calls or taken so long, a group is written with what it has."""


def _naming_its_row(verdict: Verdict, item: Item, proposal: list[Write] | Verdict) -> Verdict:
    named = [(op.table, op.row_id) for op in item.commit.operations]
    if isinstance(proposal, list):
        named = [(write.table.name, write.row_id) for write in proposal]
    if (index := verdict.op_index or 0) >= len(named):
        return verdict
    return replace(verdict, table=named[index][0][:MAX_KEY_BYTES], row_id=named[index][1][:MAX_KEY_BYTES])


class Group:
    def __init__(
        self, app: App, host: Host, ledger: Ledger, bindings: Bindings, abandon: Callable[[Item, Exception], None]
    ) -> None:
        self.taken: list[Item] = []
        """The leading items that this attempt has dealt with."""
        self.answers: list[tuple[Push, bytes]] = []
        """To be revealed only after `write`."""
        self.entries: list[tuple[CommitKey, Logged]] = []
        self.operations: list[Operation[Any]] = []
        self.reactions: list[reactions.Stored] = []
        self.changed_actors: set[str] = set()
        self.released_blobs: dict[str, None] = {}
        """Those that have lost a reference."""
        self.unreadable: list[Item] = []
        """Those whose stored result makes no sense."""
        self._app = app
        self._host = host
        self._ledger = ledger
        self._bindings = bindings
        self._abandon = abandon
        self._proposals: dict[Item, list[Write] | Verdict] = {}
        self._actors: dict[str, str] = {}
        self._new_clients: dict[str, str] = {}
        self._stored: dict[CommitKey, Verdict | None] = {}
        self._verdicts: dict[CommitKey, Verdict] = {}
        self._reply_bytes: dict[Push, int] = {}
        self._bytes = 0
        self.base: Head
        self._candidate: StagedState
        self._attachments: BlobChecks

    async def stage(self, items: Sequence[Item]) -> None:
        await self._read(items)
        deadline = self._host.now() + MAX_GROUP_MS
        for item in items:
            if self.taken and (self._is_full() or self._host.now() > deadline):
                break
            self.taken.append(item)
            item.decided = None
            del self._candidate.cache.read_ahead.upcoming[item]
            if item.push.done.is_set():
                continue
            try:
                self._answer(item, await self._decide(item))
            except Superseded:
                raise
            except Exception as error:
                self._abandon(item, error)

    async def write(self) -> None:
        if not self._verdicts and not self._new_clients:
            return
        now = self._host.now()
        statements = [
            *clients.bind(self._new_clients.items(), now),
            *write_back(self._candidate, self._candidate.overlay.puts),
            *blobs.touch(self.released_blobs, self.base.epoch, now),
            *commits.append(self.entries),
            *reactions.enqueue(self.reactions, now),
            *results.write(self._verdicts.items(), now),
        ]
        await self._ledger.write_fenced(self.base, statements, [entry for _, entry in self.entries], self._growth())

    async def find_refused_operation(self) -> int:
        """Which operation of a lone commit D1 refuses. D1 does not say, so prefixes are tried and rolled back."""
        puts = self._candidate.overlay.puts
        low, high = 0, len(puts)
        while high - low > 1:
            middle = (low + high) // 2
            if await self._ledger.would_refuse(self.base, write_back(self._candidate, puts[:middle])):
                high = middle
            else:
                low = middle
        indexes = [operation.index for operation in self.operations if operation.version or operation.stored_version]
        return indexes[low] if indexes else 0

    def _growth(self) -> tuple[int, int]:
        rows = size = 0
        for operation in self.operations:
            if operation._new:
                rows, size = rows + 1, size + weight(operation._new)
            if operation._old:
                rows, size = rows - 1, size - weight(operation._old)
        return rows, size

    def _is_full(self) -> bool:
        candidate = self._candidate
        too_many_bytes = self._bytes >= self._app.limits.group_bytes or candidate.cache.held_bytes >= CACHE_BYTES
        return too_many_bytes or candidate.cache.reader.calls >= MAX_GROUP_READS

    async def _read(self, items: Sequence[Item]) -> None:
        """Fetches the clients' actors, stored results, and what the writes will need."""
        app, needs, upcoming = self._app, ReadPlan(), dict[Hashable, Rows]()
        for item in items:
            version = item.push.schema_version
            proposal = self._proposals[item] = item.refusal or examine(item.commit, app.schema, version, app.limits)
            rows = upcoming[item] = []
            for write in proposal if isinstance(proposal, list) else ():
                needs.add(write, version)
                if write.values is not None:
                    rows.append((write.table, write.table.layout(version).widen(write.values)))
        keys = dict.fromkeys(item.key for item in items if not is_too_long(item.key[1]))
        client_ids = ((item.push.client_id, item.push.caller_id) for item in items)
        asked = [
            clients.actors(dict.fromkeys(filter(None, (each for ids in client_ids for each in ids)))),
            results.read(keys, READ_BYTES // len(items)),
            *needs.questions(self._ledger.store.tables),
        ]
        self.base, found = await self._ledger.read(list(chain.from_iterable(asked)))
        answers = by_question(asked, found)
        self._actors = {record[0]: record[1] for record in next(answers)}
        self._stored = dict(map(results.parse, next(answers)))
        self._candidate = StagedState(ReadCache(PinnedReader(self._ledger, self.base, exact=True), app.limits))
        self._candidate.cache.read_ahead.upcoming = upcoming
        needs.seed(self._candidate, answers)
        self._attachments = BlobChecks(self._bindings.bucket, self._ledger.store.partition, self._candidate)

    def _answer(self, item: Item, frames: bytes | None) -> None:
        if frames is not None:
            self.answers.append((item.push, frames))
            self._reply_bytes[item.push] = self._reply_bytes.get(item.push, 0) + len(frames)
            self._bytes += len(frames)

    async def _decide(self, item: Item) -> bytes | None:
        push, schema = item.push, self._app.schema
        if push.epoch != self.base.epoch:
            push.fail(EpochChanged("the log's epoch changed"))
            return None
        if push.client_id not in self._actors:
            self._actors[push.client_id] = self._new_clients[push.client_id] = push.identity.actor
        if {self._actors.get(each or "") for each in (push.client_id, push.caller_id)} - {None, push.identity.actor}:
            push.fail(taken_client_id())
            return None
        if item.key in self._stored and self._stored[item.key] is None:
            log_error("result.unreadable", partition=push.identity.partition, client=item.key[0], commit=item.key[1])
            push.postponing = True
            self.unreadable.append(item)
        is_full = push.reply_bytes + self._reply_bytes.get(push, 0) >= self._app.limits.reply_bytes
        if is_full or push.postponing:
            return item.postponed()
        if is_too_long(item.key[1]):
            # No result can be stored under such an id, but every replay comes to this same verdict.
            message = f"the commit id is longer than {MAX_KEY_BYTES} bytes"
            return item.result(Verdict(None, 0, 0, "sync.invalid_request", message), schema, replayed=False)
        if verdict := self._verdicts.get(item.key) or await self._stored_verdict(item.key):
            if verdict.row is not None and not await self._may_see_row(push, verdict):
                verdict = replace(verdict, row=None)
            return item.result(verdict, schema, replayed=True)
        proposal = self._proposals[item]
        if push.plan and isinstance(proposal, list):
            try:
                proposal = await push.plan(self._candidate)
            except Rejected as rejected:
                proposal = rejected.verdict
            except SyncError as error:
                push.fail(error)
                return None
        verdict = await self._try(item, proposal) if isinstance(proposal, list) else proposal
        if verdict.seq is None:
            verdict = _naming_its_row(verdict, item, proposal)
        self._verdicts[item.key] = verdict
        return item.result(verdict, schema, replayed=False)

    async def _stored_verdict(self, key: CommitKey) -> Verdict | None:
        verdict = self._stored.get(key)
        if verdict is not None and verdict.row == results.LEFT_IN_D1:
            (records,) = await self._candidate.cache.reader.read(results.read([key], READ_BYTES))
            return results.parse(records[0])[1]
        return verdict

    async def _may_see_row(self, push: Push, conflict: Verdict) -> bool:
        """Whether the actor holds the row of an earlier conflict, both as it was then and as it is now."""
        schema, written_at, row_id = self._app.schema, conflict.schema_version or 0, conflict.row_id or ""
        table = schema.table(conflict.table or "", written_at) if schema.serves(written_at) else None
        if table is None or not conflict.row:
            return False
        await self._candidate.cache.load(table, [row_id])
        layout, current = table.layout(written_at), self._candidate.peek(table, row_id)
        states = [layout.widen(layout.codec.decode(conflict.row)), *([current.values] if current else [])]
        return all(permits(push.allowed or {}, table, values) for values in states)

    async def _try(self, item: Item, writes: list[Write]) -> Verdict:
        staging = Staging(self._app, self._host, self._candidate, self._attachments, self._bindings.yjs, item, writes)
        try:
            await staging.run()
            if item.push.plan and not staging.changes:
                return Verdict(0, len(writes))
            seq = self.base.seq + len(self.entries) + 1
            frame = CommitFrame(seq, self._host.now(), item.push.identity.actor, staging.tables, staging.changes)
            entry = Logged.of(frame, self._app.schema.version, self.base.database_version)
        except BaseException as error:
            self._candidate.overlay.discard()
            if isinstance(error, Rejected):
                return error.verdict
            raise
        self._candidate.overlay.accept()
        self.entries.append((item.key, entry))
        self.operations += staging.operations
        self.reactions += (
            reactions.Stored(seq, each.key, *item.key, each.type, each.version, each._payload, each.max_attempts)
            for each in staging.reactions
        )
        self.changed_actors |= staging.changed_actors
        self.released_blobs |= staging.released_blobs
        self._bytes += staging.size
        return Verdict(seq, len(writes))
