"""Between steps 2 and 5: deciding a group's commits, one at a time. No hook runs for a duplicate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from durable.app import App
from durable.app.writes import Rejected, Write, is_too_long
from durable.events import log_error
from durable.limits import MAX_KEY_BYTES, MAX_ROW_BYTES
from durable.partition.base.host import Bindings, Host
from durable.partition.base.pinned_reader import EpochChanged
from durable.partition.base.requests import taken_client_id
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.queued import Answer, Outcome, Push, PutOff, QueuedCommit, RequestFailed
from durable.partition.commit.read import GroupRead, prefetch
from durable.partition.commit.reply import reply_size, room_after
from durable.partition.commit.stage import StagedCommit, Workspace, stage_commit
from durable.partition.memory.reservation import Outgrown
from durable.partition.rows.read_cache import CACHE_BYTES
from durable.partition.rows.staged_state import StagedState
from durable.partition.usage.quotas import OverQuota, Quotas
from durable.protocol.details import encode_details
from durable.protocol.errors import QUOTA_EXCEEDED, SyncError
from durable.protocol.verdict import CommitKey, Verdict
from durable.storage import results, sizes
from durable.storage.database import Superseded, WrongGuess
from durable.storage.head import Head
from durable.storage.results import Replacement
from durable.storage.rows import READ_BYTES, READ_COPIES

MAX_GROUP_READS = 100
MAX_GROUP_MS = 1000
"""Once its hooks have made so many D1 calls or taken so long, a group is written with what it has."""


class StagedGroup(NamedTuple):
    """What one attempt has decided. None of it may be revealed before it is written."""

    base: Head
    """The state that it was staged on."""
    outcomes: Sequence[tuple[QueuedCommit, Outcome | None]]
    """For the leading commits, as many as fit. None for one whose request had failed already."""
    applied: Sequence[StagedCommit]
    verdicts: Mapping[CommitKey, Verdict]
    """The new ones."""
    new_clients: Mapping[str, str]
    """The actor of each client id that is not bound yet."""
    replacements: Sequence[Replacement] = ()

    @property
    def changed_actors(self) -> set[str]:
        return {actor for commit in self.applied for actor in commit.changed_actors}

    @property
    def released_blobs(self) -> dict[str, None]:
        return {blob: None for commit in self.applied for blob in commit.released_blobs}


async def stage_group(
    app: App, host: Host, bindings: Bindings, quotas: Quotas, partition: str, read: GroupRead, room: Mapping[Push, int]
) -> StagedGroup:
    """`room` has the bytes that each request's reply may still take. Raises Superseded, WrongGuess or Outgrown."""
    blobs = BlobChecks(bindings.bucket, partition, read.cache)
    workspace = Workspace(
        app, host, StagedState(read.cache), blobs, bindings.yjs, quotas, {}, read.versions, read.is_guessed
    )
    return await _Group(workspace, read, room).run()


class _Group:
    """One attempt at one group."""

    def __init__(self, workspace: Workspace, read: GroupRead, room: Mapping[Push, int]) -> None:
        self._workspace = workspace
        self._app = workspace.app
        self._read = read
        self._room = dict(room)
        self._applied: list[StagedCommit] = []
        self._verdicts: dict[CommitKey, Verdict] = {}
        self._new_clients: dict[str, str] = {}
        self._replacements: list[Replacement] = []
        self._bytes = 0
        self._partition_bytes = read.head.size

    async def run(self) -> StagedGroup:
        host, outcomes = self._workspace.host, list[tuple[QueuedCommit, Outcome | None]]()
        deadline = host.now() + MAX_GROUP_MS
        for queued in self._read.proposals:
            if outcomes and (self._is_full() or host.now() > deadline):
                break
            self._read.cache.read_ahead.reach(queued)
            try:
                outcomes.append((queued, await self._take(queued) if queued.push in self._room else None))
            except Outgrown:
                if outcomes:
                    break
                raise
        return StagedGroup(
            self._read.head, outcomes, self._applied, self._verdicts, self._new_clients, self._replacements
        )

    def _is_full(self) -> bool:
        cache = self._read.cache
        too_many_bytes = self._bytes >= self._app.limits.group_bytes or cache.held_bytes >= CACHE_BYTES
        return too_many_bytes or cache.reader.calls >= MAX_GROUP_READS

    async def _take(self, queued: QueuedCommit) -> Outcome:
        """After a commit that gets no verdict, the later ones of its client get none, so that their order holds."""
        push = queued.push
        try:
            outcome = await self._decide(queued)
        except OverQuota as over:
            self._room |= {other: 0 for other in self._room if other.client == push.client}
            return PutOff(over_quota=str(over))
        except (Superseded, WrongGuess, Outgrown):
            raise
        except Exception as error:
            self._room = {other: room for other, room in self._room.items() if other.client != push.client}
            return RequestFailed(error, is_fault=True)
        if isinstance(outcome, RequestFailed):
            del self._room[push]
        else:
            self._room[push] = room_after(self._room[push], queued, outcome)
            self._bytes += reply_size(queued, outcome)
        return outcome

    async def _decide(self, queued: QueuedCommit) -> Outcome:
        push, key, stored = queued.push, queued.key, self._read.verdicts
        if push.epoch != self._read.head.epoch:
            return RequestFailed(EpochChanged("the log's epoch changed"))
        if not self._owns_client_ids(push):
            return RequestFailed(taken_client_id())
        if key in stored and stored[key] is None:
            log_error("result.unreadable", partition=push.identity.partition, client=key[0], commit=key[1])
            return PutOff(is_unreadable=True)
        if self._room[push] <= 0:
            return PutOff()
        if is_too_long(key[1]):
            # No result can be stored under such an id, but every replay comes to this same verdict.
            message = f"the commit id is longer than {MAX_KEY_BYTES} bytes"
            return Answer(Verdict(None, 0, 0, "sync.invalid_request", message), replayed=False)
        if verdict := self._verdicts.get(key) or await self._stored_verdict(key):
            if verdict.row is not None and not await self._may_see_row(push, verdict):
                verdict = replace(verdict, row=None)
            return Answer(verdict, replayed=True)
        try:
            proposal = await self._proposal(queued)
        except SyncError as error:
            return RequestFailed(error)
        try:
            verdict = await self._stage(queued, proposal) if isinstance(proposal, list) else proposal
        except OverQuota as over:
            if not over.is_final:
                raise
            verdict = _rejected_for(over, proposal)
        except SyncError as error:
            if push.finish is None:
                raise
            return RequestFailed(error)
        if push.is_trial:
            return Answer(verdict, replayed=False)
        if push.supersede:
            self._replacements.append(await push.supersede(self._workspace.state, verdict))
            return Answer(verdict, replayed=False)
        if not verdict.seq and push.undoes is None:
            self._workspace.quotas.check_margin(self._partition_bytes)
        self._verdicts[key] = verdict if verdict.seq is not None else _naming_its_row(verdict, queued, proposal)
        if self._workspace.quotas.current.row_bytes is not None:
            self._partition_bytes += sizes.of_results([(key, self._verdicts[key])])
        return Answer(self._verdicts[key], replayed=False)

    def _owns_client_ids(self, push: Push) -> bool:
        """Binds the push's own id to its actor if it is free."""
        stored, actor = self._read.actors, push.identity.actor
        if push.client_id not in stored and not push.is_trial:
            self._new_clients.setdefault(push.client_id, actor)
        ids = filter(None, (push.client_id, push.caller_id))
        return all((stored.get(each) or self._new_clients.get(each, actor)) == actor for each in ids)

    async def _proposal(self, queued: QueuedCommit) -> list[Write] | Verdict:
        proposal = self._read.proposals[queued]
        if queued.push.plan is None or isinstance(proposal, Verdict):
            return proposal
        try:
            writes = await queued.push.plan(self._workspace.state)
        except Rejected as rejected:
            return rejected.verdict
        await prefetch(self._app, self._read.cache, self._read.versions, writes)
        return writes

    async def _stage(self, queued: QueuedCommit, writes: list[Write]) -> Verdict:
        seq = self._read.head.seq + len(self._applied) + 1
        staged = await stage_commit(self._workspace, queued, writes, seq, self._partition_bytes)
        if isinstance(staged, Verdict):
            return staged
        self._applied.append(staged)
        self._bytes += staged.size
        self._partition_bytes += staged.added_bytes
        return Verdict(seq, len(writes), details=staged.details)

    async def _stored_verdict(self, key: CommitKey) -> Verdict | None:
        verdict = self._read.verdicts.get(key)
        if verdict is not None and verdict.row == results.LEFT_IN_D1:
            cache = self._read.cache
            with cache.memory.using(2 * READ_COPIES * MAX_ROW_BYTES):
                (records,) = await cache.reader.read(results.read([key], READ_BYTES))
            verdict = results.parse(records[0])[1]
            cache.memory.hold(len(verdict.row or b"") if verdict else 0)
        return verdict

    async def _may_see_row(self, push: Push, conflict: Verdict) -> bool:
        """Whether the actor reads the row of an earlier conflict, both as it was then and as it is now."""
        schema, written_at = self._app.schema, conflict.schema_version or 0
        table = schema.table(conflict.table or "", written_at) if schema.serves(written_at) else None
        if table is None or not conflict.row or push.rights is None:
            return False
        (current,) = await self._workspace.state.get_many(table, [conflict.row_id or ""])
        layout = table.layout(written_at)
        states = [layout.widen(layout.codec.decode(conflict.row)), *([current.values] if current else [])]
        return all(push.rights.may("read", table, values) for values in states)


def _rejected_for(over: OverQuota, writes: list[Write] | Verdict) -> Verdict:
    assert isinstance(writes, list)
    index = next(index for index, write in enumerate(writes) if write.payload)
    message = str(over).removeprefix(f"{QUOTA_EXCEEDED}: ")
    return Verdict(None, len(writes), index, QUOTA_EXCEEDED, message, encode_details({"reason": over.cap}))


def _naming_its_row(verdict: Verdict, queued: QueuedCommit, proposal: list[Write] | Verdict) -> Verdict:
    named = [(op.table, op.row_id) for op in queued.commit.operations]
    if isinstance(proposal, list):
        named = [(write.table.name, write.row_id) for write in proposal]
    if (index := verdict.op_index or 0) >= len(named):
        return verdict
    return replace(verdict, table=named[index][0][:MAX_KEY_BYTES], row_id=named[index][1][:MAX_KEY_BYTES])
