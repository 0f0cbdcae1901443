"""Step 3: staging one commit. Authorization, conflicts, validators and unique indexes, in the protocol's order (§6)."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn

from durable.app import App, hooks_of
from durable.app.operation import StagedWrite
from durable.app.reactions import Reaction, payload_of
from durable.app.rejection import Reject
from durable.app.writes import Rejected, Write, misfit_verdict, unique_keys
from durable.events import log_error
from durable.partition.base.hook_runner import HookFailed, HookRunner
from durable.partition.base.host import Host, YjsMerger
from durable.partition.commit.authorize import Authorization, Forbidden
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.cascade import Cascade
from durable.partition.commit.changes import Changes
from durable.partition.commit.column_merge import Clash, ColumnMerge, Merged
from durable.partition.commit.costs import WRITE_COPIES
from durable.partition.commit.earlier_values import earlier_values
from durable.partition.commit.fill import Draft, Filling
from durable.partition.commit.long_values import drop_old_values, fetch_old_values
from durable.partition.commit.merging import Merging
from durable.partition.commit.queued import QueuedCommit
from durable.partition.commit.read import prefetch
from durable.partition.commit.validate import Validation, rejected
from durable.partition.rows.row_versions import RowVersions
from durable.partition.rows.staged_state import StagedState
from durable.partition.usage.quotas import Quotas
from durable.permissions.permit import Action
from durable.protocol.binary import Buffer
from durable.protocol.rows import Values
from durable.protocol.verdict import CommitKey, Verdict
from durable.schema.equality import with_kept_documents
from durable.schema.fields import Misfit
from durable.schema.table import Table
from durable.storage import sizes
from durable.storage.commits import Logged
from durable.storage.database import WrongGuess
from durable.storage.earlier import ToKeep
from durable.storage.rows import LONG_VALUE_BYTES, ROW_OVERHEAD_BYTES, StoredRow
from durable.storage.versions import Change


class Workspace(NamedTuple):
    """What the commits of one group are staged with."""

    app: App
    host: Host
    state: StagedState
    blobs: BlobChecks
    yjs: YjsMerger | None
    quotas: Quotas
    numbers: dict[str, int]
    """The last of each table's sequence, where a commit has asked for it."""
    versions: RowVersions
    is_guessed: bool


class StagedCommit(NamedTuple):
    """A commit that will be applied if its group's batch lands."""

    key: CommitKey
    entry: Logged
    writes: Sequence[StagedWrite]
    """Those that change a row, in order."""
    reactions: Sequence[Reaction]
    changed_actors: set[str]
    released_blobs: Sequence[str]
    """Those that have lost a reference."""
    handed_over: set[str]
    """The tables in which a unique key has passed from one row to another."""
    size: int
    added_rows: int
    added_bytes: int
    """What it adds to the partition's size, apart from its result."""
    numbers: Mapping[str, int]
    """The last of each sequence that it has moved on."""
    versions: Sequence[Change]
    earlier: ToKeep
    details: str | None = None


async def stage_commit(
    workspace: Workspace, queued: QueuedCommit, writes: Sequence[Write], seq: int, partition_bytes: int
) -> StagedCommit | Verdict:
    """Only a StagedCommit leaves its rows in the workspace, for later commits. Raises Unavailable or OverQuota."""
    overlay, versions = workspace.state.overlay, workspace.versions
    try:
        with HookRunner(workspace.host, workspace.app.limits.hook_ms) as runner:
            staged = await _Staging(workspace, runner, queued, writes, seq).run()
        if isinstance(staged, StagedCommit) and staged.added_bytes > 0 and queued.push.undoes is None:
            if workspace.is_guessed and workspace.quotas.is_near(partition_bytes + staged.added_bytes):
                raise WrongGuess("a quota's events must not rest on a guess")
            if any(write.payload for write in writes):
                workspace.quotas.check("row_bytes", partition_bytes + staged.added_bytes)
            elif staged.added_rows >= 0:
                workspace.quotas.check_margin(partition_bytes)
        if queued.push.finish:
            details = await queued.push.finish(workspace.state, writes)
            staged = (
                staged._replace(details=details)
                if isinstance(staged, StagedCommit)
                else Verdict(0, len(writes), details=details)
            )
    except BaseException as error:
        overlay.discard()
        versions.discard()
        if isinstance(error, Rejected):
            return error.verdict
        raise
    if queued.push.is_trial:
        overlay.discard()
        versions.discard()
        return Verdict(0, len(writes))
    overlay.accept()
    versions.accept()
    if isinstance(staged, StagedCommit):
        workspace.numbers.update(staged.numbers)
    return staged


class _Staging:
    """One attempt at one commit."""

    def __init__(
        self, workspace: Workspace, runner: HookRunner, queued: QueuedCommit, writes: Sequence[Write], seq: int
    ) -> None:
        self._app, self._host, self._state, self._blobs, self._yjs, _, numbers, self._versions, _ = workspace
        self._seq = seq
        self._hooks = hooks_of(self._app) if queued.push.undoes is None else hooks_of(self._app).for_undo()
        self._memory = self._state.cache.memory
        self._runner = runner
        self._validation = Validation(self._app, self._hooks, runner, queued, len(writes))
        self._key = queued.key
        self._push = queued.push
        self._writes = writes
        self._index = 0
        """The operation that a rejection is to name."""
        self._staged: list[StagedWrite] = []
        self._changes = Changes()
        self._filling = Filling(self._hooks, self._state, self._validation, self._push, writes, self._host.now, numbers)
        self._rights = Authorization(self._hooks, self._push)
        self._merge = ColumnMerge(self._app, self._state.cache, self._versions, queued, self._rights, self._validation)
        self._released_blobs: list[str] = []
        self._handed_over: set[str] = set()
        self._deleted: dict[tuple[str, str], StoredRow] = {}
        self._size = self._added_bytes = 0

    async def run(self) -> StagedCommit | Verdict:
        try:
            return await self._run()
        except Forbidden as forbidden:
            self._reject("sync.forbidden", str(forbidden), details=forbidden.details)
        except Rejected as rejection:
            raise Rejected(self._rights.told(rejection.verdict)) from None

    async def _run(self) -> StagedCommit | Verdict:
        if self._push.rights is None:
            self._reject("sync.forbidden", "the actor's scopes could not be resolved")
        if not await fetch_old_values(self._state, self._hooks, self._rights, self._writes, self._each_write()):
            most = self._app.limits.replaced_bytes
            self._reject("sync.invalid_request", f"the commit replaces more than {most} bytes of stored rows")
        if self._hooks.inheriting:
            await self._filling.load_parents()
        for write in self._each_write():
            await self._stage(write)
        if self._hooks.cascading:
            await self._cascade()
        if not self._changes and all(write.by_server for write in self._writes):
            return Verdict(0, len(self._writes))
        if not self._hooks.audits.keys().isdisjoint(self._changes.tables):
            await self._append_audits()
        reactions, changed_actors = await self._validation.check_commit(self._state)
        earlier = earlier_values(self._staged, self._state.cache, self._push.undoes)
        if any(write.old and write.old.size > LONG_VALUE_BYTES for write in self._staged):
            self._validation.forget_operations()
            self._deleted.clear()
            drop_old_values(self._state.cache, self._staged)

        frame = self._changes.frame(self._seq, self._host.now(), self._push.identity.actor)
        entry = Logged.of(frame, self._app.schema.version, self._state.cache.reader.head.database_version)
        planned = [(each.key, each.type, payload_of(each)) for each in reactions]
        size = (
            self._size + self._merge.added_bytes + len(earlier.packed) + sum([len(payload) for *_, payload in planned])
        )
        rows = sum([bool(write.new) - bool(write.old) for write in self._staged])
        added = self._added_bytes + self._merge.added_bytes + sizes.of_commit(entry) + earlier.counted
        added += sum([sizes.of_reaction(*each) for each in planned])
        about = self._released_blobs, self._handed_over, size, rows, added, self._filling.numbers, self._merge.changes
        return StagedCommit(self._key, entry, self._staged, reactions, changed_actors, *about, earlier)

    async def _stage(self, write: Write) -> None:
        table, is_own = write.table, write.cascaded_by is None
        if table.name in self._hooks.server_tables and not write.by_server:
            self._reject("sync.forbidden", "only the server writes to this table")
        stored = self._state.peek(table, write.row_id)
        old = stored and stored.unpack()
        merges, merged = table.name in self._hooks.merges and is_own, None
        if merges and old is None:
            write = self._merge.for_absent_row(self._index, write)
        action = _action(write, old)
        if old is not None and is_own:
            self._rights.check(action, table, old.values)
        elif action == "delete" and is_own:
            self._rights.check_absent_delete(table)
        elif is_own and (deleted := self._deleted.get((table.name, write.row_id))):
            self._rights.check("update", table, deleted.unpack().values)  # It keeps its author, and its children.
        if write.if_absent and old is not None:
            return
        pushed, is_filled = write.values, table.name in self._hooks.filled_tables and write.restores is None
        values = None if pushed is None else self._proposed(write, pushed, old)
        if merges and old is not None and values is not None:
            merged = await self._merged_by_column(write, old, values)
        if merged is not None:
            values = merged.values
        elif values is not None and is_own and self._rights.guards_columns(table):
            values = await self._with_guarded_columns(write, old, values)
        if values is not None and is_filled:
            values = await self._filling.placed(self._draft(write, old, values), write)
        if values is not None and is_own and (old is None or write.by_server or is_filled):
            self._check_arrival(action, table, old.values if old else None, values)
        if subject := old.values if old else values:
            self._rights.note_row(table, subject)
        if merged is None:
            self._check_version(write, old)
        if values is not None and table.crdt_positions and write.restores is None:
            values = await self._merged(table, old, values)
        if values is not None and is_filled:
            placed, values = values, await self._filling.completed(self._draft(write, old, values), write)
            self._check_arrival(action, table, placed, values)
        if not write.by_server or values != (old and old.values):
            await self._apply(write, stored, values, pushed, merged.own if merged else None)

    def _check_arrival(self, action: Action, table: Table[Any], earlier: Values | None, values: Values) -> None:
        """A row that is new, or comes into other scopes, needs the right there."""
        if earlier is None or table.scopes_of(earlier) != table.scopes_of(values):
            self._rights.check(action, table, values)

    async def _with_guarded_columns(self, write: Write, old: StoredRow | None, values: Values) -> Values:
        if old is not None:
            return self._rights.updated(write, old, values)
        if write.base_version:
            return values  # It is about to be refused, since its row is missing.
        draft = self._draft(write, None, values)
        placed = await self._filling.placed(draft, write) if write.table.name in self._hooks.filled_tables else values
        self._rights.check("insert", write.table, placed)
        return self._rights.inserted(write, placed, draft.replaced, values)

    async def _merged_by_column(self, write: Write, old: StoredRow, values: Values) -> Merged | None:
        self._rights.note_row(write.table, old.values)
        try:
            return await self._merge.merged(self._index, write, old, values)
        except Clash as clash:
            self._conflict(write.table, old, str(clash))
        except Misfit as misfit:
            raise Rejected(misfit_verdict(write.table.name, misfit, len(self._writes), self._index)) from None

    async def _merged(self, table: Table[Any], old: StoredRow | None, values: Values) -> Values:
        try:
            merging = Merging(self._app, self._yjs, self._runner, self._memory)
            return await merging.row(table, old.values if old else None, values)
        except (HookFailed, Reject) as failure:
            partition = self._push.identity.partition
            log_error("merger.failed", failure.__cause__ or failure, partition=partition, table=table.name)
            self._reject("sync.crdt_merge_failed", "the column's value could not be merged")

    def _draft(self, write: Write, old: StoredRow | None, values: Values) -> Draft:
        replaced = old or self._deleted.get((write.table.name, write.row_id))
        return Draft(self._index, old, replaced and replaced.unpack(), values)

    async def _cascade(self) -> None:
        cascade = Cascade(self._hooks, self._state, self._versions, self._app.limits, self._app.schema.version)
        try:
            async for index, write in cascade.writes(self._staged):
                self._index = index
                if row := self._state.peek(write.table, write.row_id):  # Its delete is in the log, with its scopes.
                    self._count(len(write.row_id) + sum(map(len, write.table.scopes_of(row.values).values())))
                await self._stage(write)
        except Reject as reject:
            raise rejected(reject, len(self._writes), reject.op_index or 0) from None

    def _proposed(self, write: Write, pushed: Values, old: StoredRow | None) -> Values:
        table = write.table
        values = write.layout.widen(pushed, old.values if old else None)
        if old is not None and write.by_server and table.mapped_positions:
            values = with_kept_documents(table, old.values, values)
        if old is None or (write.by_server and write.only is None):
            return values
        final = list(values)
        kept = {scope.position for scope in table.scopes} if write.only is None else set(range(len(final))) - write.only
        for at in kept:
            final[at] = old.values[at]
        return tuple(final)

    def _check_version(self, write: Write, old: StoredRow | None) -> None:
        if old is None and write.base_version:
            self._reject("sync.row_missing", "the row to update does not exist")
        if old is not None and write.base_version not in (None, old.version):
            self._conflict(write.table, old, "the row has changed since the version that this write is based on")

    def _conflict(self, table: Table[Any], old: StoredRow, message: str) -> NoReturn:
        self._memory.use(WRITE_COPIES * old.size)
        about = {"table": table.name, "schema_version": self._app.schema.version, "row_version": old.version}
        self._reject("sync.version_conflict", message, **about, row=table.codec.encode(old.values))

    async def _apply(
        self,
        write: Write,
        old: StoredRow | None,
        values: Values | None,
        pushed: Values | None,
        own: Set[int] | None = None,
    ) -> None:
        table, key = write.table, (write.table.name, write.row_id)
        new, payload = (None, None) if values is None else self._sized(write, values, old, values == pushed)
        replaced = old or (new and self._deleted.get(key))
        staged = StagedWrite(self._index, table, write.row_id, old, new, replaced, write.cascaded_by)
        self._rights.check_change(table, old, new)
        if table.blob_positions:
            await self._check_blobs(table, old, new)
        await self._validation.check_write(staged)
        if new is not None:
            await self._check_unique(table, old, new)
        elif old is not None:
            self._deleted[key] = old
        if new or old:
            self._state.overlay.put(table, write.row_id, new)
            self._staged.append(staged)
            if table.name in self._hooks.merges:
                self._merge.record(write, staged, self._seq, pushed, own)
            stored_bytes = self._state.cache.reader.tables[table.name].stored_bytes
            self._added_bytes += (stored_bytes(new) if new else 0) - (stored_bytes(old) if old else 0)
            is_placed = old is None and table.name in self._hooks.filled_tables
            self._changes.add(staged, payload, self._filling.expected_scopes(write) if is_placed else None)

    def _sized(
        self, write: Write, final: Values, old: StoredRow | None, is_as_pushed: bool
    ) -> tuple[StoredRow, Buffer]:
        limits = self._app.limits
        payload = write.payload if write.payload and is_as_pushed else write.table.codec.encode(final)
        if (growth := len(payload) - len(write.payload or b"")) > 0:
            self._memory.use(WRITE_COPIES * growth)
        if len(payload) > limits.row_bytes:
            self._reject("sync.invalid_request", f"the stored row would be larger than {limits.row_bytes} bytes")
        self._count(len(payload))
        first = self._merge.first_version(write) if write.table.name in self._hooks.merges and not old else 1
        first = max(first, (write.restores or 0) + 1)
        row = StoredRow(write.row_id, old.version + 1 if old else first, final, len(payload) + ROW_OVERHEAD_BYTES)
        return row.pack(apart_from=write.table.indexed_positions), payload

    def _count(self, size: int) -> None:
        self._size, most = self._size + size, self._app.limits.commit_bytes
        if self._size > most:
            self._reject("sync.invalid_request", f"the stored commit would be larger than {most} bytes")

    async def _append_audits(self) -> None:
        """They follow the commit's own writes, each under the index of the one that caused it."""
        if not (appended := await self._validation.audit_rows()):
            return
        await prefetch(self._app, self._state.cache, self._versions, [write for _, write in appended])
        for index, write in appended:
            self._index = index
            if self._state.peek(write.table, write.row_id):
                self._reject("sync.constraint_violation", "an audit row with this id exists")
            values = pushed = write.values
            if values is not None and write.table.name in self._hooks.filled_tables:
                values = await self._filling.placed(self._draft(write, None, values), write)
                values = await self._filling.completed(self._draft(write, None, values), write)
            await self._apply(write, None, values, pushed)

    async def _check_blobs(self, table: Table[Any], old: StoredRow | None, new: StoredRow | None) -> None:
        before, after = (list(table.blobs_of(row.unpack().values)) if row else [] for row in (old, new))
        for blob in after:
            if blob not in before and not await self._blobs.exists(blob):
                self._reject("blob.not_found", "the row refers to a blob that has not been uploaded")
        self._released_blobs += (blob for blob in before if blob not in after)

    async def _check_unique(self, table: Table[Any], old: StoredRow | None, new: StoredRow) -> None:
        kept = unique_keys(table, old.unpack().values) if old and table.indexes else ()
        for index, key in unique_keys(table, new.values):
            claim = "free" if (index, key) in kept else await self._state.claim(table, index, new.row_id, key)
            if claim == "taken":
                self._reject("sync.constraint_violation", "another row has the same values in a unique index")
            if claim == "handed over":
                self._handed_over.add(table.name)

    def _each_write(self) -> Iterator[Write]:
        for index, write in enumerate(self._writes):
            self._index = index
            yield write

    def _reject(self, code: str, message: str, **more: Any) -> NoReturn:
        raise Rejected(Verdict(None, len(self._writes), self._index, code, message, **more))


def _action(write: Write, old: StoredRow | None) -> Action:
    if write.payload is None:
        return "delete"
    return "update" if (old and not write.if_absent) or write.base_version else "insert"
