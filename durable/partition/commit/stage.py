"""Staging one commit: authorization, conflicts, validators and unique indexes, in the protocol's order (§6)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from durable.app import App, hooks_of
from durable.app import reactions as reaction
from durable.app.mutations import Put
from durable.app.operation import Commit, Operation, Upsert
from durable.app.registry import Merger
from durable.app.rejection import Reject
from durable.app.writes import Rejected, Write, unique_keys, writes_of
from durable.errors import Unavailable
from durable.events import RETURNED_VALUE, log_error
from durable.partition.base.hook_runner import HookExpired, HookFailed, HookRunner
from durable.partition.base.host import Host
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.commit.merging import merged
from durable.partition.commit.queued import Item
from durable.partition.commit.read import prefetch
from durable.partition.rows.staged_state import StagedState
from durable.protocol.binary import Buffer
from durable.protocol.responses import Change
from durable.protocol.rows import Values
from durable.protocol.verdict import Verdict
from durable.schema.table import Table
from durable.storage.rows import ROW_OVERHEAD_BYTES, StoredRow
from durable.storage.visibility import permits

T = TypeVar("T")

FILL_BYTES = 1_500_000
"""Long stored rows are fetched in steps of this size, since only then is it known what they take in memory."""


_RAISE_TO_REJECT = "a validator's result is ignored, so this write was accepted; raise Reject to refuse one"


def _name(hook: object) -> str:
    return getattr(hook, "__qualname__", "?")


class Staging:
    """One attempt at one commit. `run` leaves its rows pending in the candidate's overlay."""

    def __init__(
        self,
        app: App,
        host: Host,
        candidate: StagedState,
        attachments: BlobChecks,
        yjs: Merger | None,
        item: Item,
        writes: Sequence[Write],
    ) -> None:
        self.operations: list[Operation[Any]] = []
        self.tables: list[str] = []
        self.changes: list[Change] = []
        self.changed_actors: set[str] = set()
        self.released_blobs: dict[str, None] = {}
        self.reactions: list[reaction.Reaction] = []
        self.size = 0
        self._app = app
        self._candidate = candidate
        self._attachments = attachments
        self._yjs = yjs
        self._item = item
        self._writes = writes
        self._guard = HookRunner(host, app.limits.hook_ms)
        self._index = 0
        self._reported: list[object] = []
        self._deleted: dict[tuple[str, str], StoredRow] = {}

    async def run(self) -> None:
        """Raises Rejected with the verdict, or Unavailable."""
        try:
            if self._item.push.allowed is None:
                self._reject("sync.forbidden", "the actor's scopes could not be resolved")
            if self._item.push.plan:
                await prefetch(self._candidate, self._writes, self._app.schema.version)
            await self._load_stored_rows()
            for write in self._each_write():
                await self._stage(write)
            if self._item.push.plan and not self.changes:
                return
            if hooks_of(self._app).audits:
                await self._append_audits()
            self._index = 0
            if hooks_of(self._app).commit_validators or hooks_of(self._app).planners:
                push, limits = self._item.push, self._app.limits
                commit = Commit(push.identity, self._candidate, self._guard, limits, self._item.key, self.operations)
                commit._allowed = push.allowed or {}
                self._candidate.cache.read_ahead.current = [
                    (op.table, op._new.values) for op in self.operations if op._new
                ]
                for validator in hooks_of(self._app).commit_validators:
                    await self._validate(validator, commit)
                await self._plan_reactions(commit)
                self.changed_actors = commit._changed_actors
        finally:
            self._guard.closed = True
            self._candidate.cache.read_ahead.current = []

    def _each_write(self) -> Iterator[Write]:
        """Keeps note of which operation a rejection is to name."""
        for index, write in enumerate(self._writes):
            self._index = index
            yield write

    def _reject(self, code: str, message: str, **more: Any) -> NoReturn:
        raise Rejected(Verdict(None, len(self._writes), self._index, code, message, **more))

    def _authorize(self, table: Table[Any], values: Values) -> None:
        if not permits(self._item.push.allowed or {}, table, values):
            self._reject("sync.forbidden", "the row is outside the actor's scopes")

    async def _load_stored_rows(self) -> None:
        """Fetches the long values that the group's read left out, for the rows whose old values matter."""
        candidate, app = self._candidate, self._app
        most, held_before = app.limits.replaced_bytes, candidate.cache.held_bytes
        wanted: dict[Table[Any], dict[str, None]] = {}
        waiting = 0
        for write in self._each_write():
            table = write.table
            row = candidate.peek(table, write.row_id)
            validated = hooks_of(app).commit_validators or table.name in hooks_of(app).row_validators
            observed = hooks_of(app).planners or table.name in hooks_of(app).audits or write.base_version is not None
            matters = write.values is not None or validated or observed or table.blob_positions
            if row is not None and not row.whole and matters:
                self._authorize(table, row.values)
                wanted.setdefault(table, {})[write.row_id] = None
                waiting += row.size
            if wanted and (waiting >= FILL_BYTES or write is self._writes[-1]):
                while wanted:
                    await candidate.fill(*wanted.popitem())
                waiting = 0
                if candidate.cache.held_bytes - held_before > most:
                    self._reject("sync.invalid_request", f"the commit replaces more than {most} bytes of stored rows")

    async def _stage(self, write: Write) -> None:
        table = write.table
        if table.name in hooks_of(self._app).audit_tables and not write.by_server:
            self._reject("sync.forbidden", "only the server writes to this table")
        old = self._candidate.peek(table, write.row_id)
        if old is not None:
            self._authorize(table, old.values)
        if write.if_absent and old is not None:
            return
        values = None if write.values is None else self._proposed(write, write.values, old)
        if values is not None and (old is None or write.by_server):
            self._authorize(table, values)
        self._check_version(write, old)
        if values is not None and table.crdt_positions:
            try:
                values = await merged(self._app, self._yjs, self._guard, table, old.values if old else None, values)
            except (HookFailed, Reject) as failure:
                partition = self._item.push.identity.partition
                log_error("merger.failed", failure.__cause__ or failure, partition=partition, table=table.name)
                self._reject("sync.crdt_merge_failed", "the column's value could not be merged")
        if not write.by_server or values != (old and old.values):
            await self._apply(write, old, values)

    def _proposed(self, write: Write, pushed: Values, old: StoredRow | None) -> Values:
        table = write.table
        values = table.layout(self._item.push.schema_version).widen(pushed, old.values if old else None)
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
            self._reject(
                "sync.version_conflict",
                "the row has changed since the version that this write is based on",
                table=write.table.name,
                schema_version=self._app.schema.version,
                row_version=old.version,
                row=write.table.codec.encode(old.values),
            )

    async def _apply(self, write: Write, old: StoredRow | None, values: Values | None) -> None:
        table = write.table
        new, payload = (None, None) if values is None else self._sized(write, values, old)
        operation = (Upsert if new else Operation)(self._item.push.identity, self._index, table, write.row_id, old, new)
        self.operations.append(operation)
        row = new or old
        if row is None:
            return
        if new is None:
            self._deleted[table.name, write.row_id] = row
        elif old is None:
            operation._replaced = self._deleted.get((table.name, write.row_id))
        if table.blob_positions:
            await self._check_blobs(table, old, new)
        for validator in hooks_of(self._app).row_validators.get(table.name, ()):
            await self._validate(validator, operation)
        if new is not None:
            await self._check_unique(table, old, new)
        self._candidate.overlay.put(table, write.row_id, new)
        if table.name not in self.tables:
            self.tables.append(table.name)
        at, scopes = self.tables.index(table.name), table.scopes_of(row.values)
        if write.by_server and old and (left := table.scopes_of(old.values)) != scopes:
            self._candidate.moving.add(table.name)
            self.changes.append(Change(at, write.row_id, "delete", None, left, None))
        self.changes.append(Change(at, write.row_id, operation.kind, operation.version, scopes, payload))

    def _sized(self, write: Write, final: Values, old: StoredRow | None) -> tuple[StoredRow, Buffer]:
        limits = self._app.limits
        payload = write.payload if write.payload and final == write.values else write.table.codec.encode(final)
        self.size += len(payload)
        if len(payload) > limits.row_bytes:
            self._reject("sync.invalid_request", f"the stored row would be larger than {limits.row_bytes} bytes")
        if self.size > limits.commit_bytes:
            self._reject("sync.invalid_request", f"the stored commit would be larger than {limits.commit_bytes} bytes")
        return StoredRow(write.row_id, old.version + 1 if old else 1, final, len(payload) + ROW_OVERHEAD_BYTES), payload

    async def _append_audits(self) -> None:
        """They follow the commit's own writes, each under the index of the one that caused it."""
        appended: list[tuple[int, Write]] = []
        for operation in (each for each in self.operations if each.version or each.stored_version):
            self._index = operation.index
            for into, make in hooks_of(self._app).audits.get(operation.table.name, ()):
                if (row := await self._run(make, operation)) is not None:
                    try:
                        (write,) = writes_of([Put(into, row)._change], self._app.schema, self._app.limits)
                    except (ValueError, Rejected) as error:
                        self._blame(make, error)
                    appended.append((operation.index, write))
        await prefetch(self._candidate, (write for _, write in appended), self._app.schema.version)
        for index, write in appended:
            self._index = index
            if self._candidate.peek(write.table, write.row_id):
                self._reject("sync.constraint_violation", "an audit row with this id exists")
            await self._apply(write, None, write.values)

    async def _plan_reactions(self, commit: Commit) -> None:
        """A planner that fails gives no verdict, as the protocol asks."""
        hooks = hooks_of(self._app)
        try:
            for planner in hooks.planners:
                planned = await self._guard.call(reaction.checked, await self._guard.call(planner, commit))
                self.reactions = reaction.checked([*self.reactions, *planned])
            if unhandled := [each.type for each in self.reactions if each.type not in hooks.handlers]:
                raise ValueError(f"no handler is registered for the reaction {unhandled[0]!r}")
        except (HookFailed, Reject, ValueError, TypeError) as error:
            raise Unavailable("a reaction planner failed") from error
        self.size += sum(len(each._payload) for each in self.reactions)

    async def _check_blobs(self, table: Table[Any], old: StoredRow | None, new: StoredRow | None) -> None:
        before, after = (list(table.blobs_of(row.values)) if row else [] for row in (old, new))
        for blob in after:
            if blob not in before and not await self._attachments.exists(blob):
                self._reject("blob.not_found", "the row refers to a blob that has not been uploaded")
        self.released_blobs |= dict.fromkeys(blob for blob in before if blob not in after)

    async def _check_unique(self, table: Table[Any], old: StoredRow | None, new: StoredRow) -> None:
        kept = unique_keys(table, old.values) if old else ()
        for index, key in unique_keys(table, new.values):
            if (index, key) not in kept and not await self._candidate.claim(table, index, new.row_id, key):
                self._reject("sync.constraint_violation", "another row has the same values in a unique index")

    async def _validate(self, validator: Callable[[T], object], argument: T) -> None:
        result = await self._run(validator, argument)
        if result is not None and result is not True and validator not in self._reported:
            self._reported.append(validator)
            log_error(RETURNED_VALUE, hook=_name(validator), returned=type(result).__name__, fix=_RAISE_TO_REJECT)

    async def _run(self, validator: Callable[[T], object], argument: T) -> Any:
        try:
            return await self._guard.run(validator, argument)
        except Reject as reject:
            if isinstance(argument, Commit) and reject.op_index is not None:
                if type(reject.op_index) is not int or not 0 <= reject.op_index < len(self._writes):
                    self._blame(validator, ValueError("Reject names an operation outside the commit"))
                self._index = reject.op_index
            self._reject(reject.code, reject.message, details=reject.details)
        except HookFailed as failure:
            self._blame(validator, failure)

    def _blame(self, validator: object, failure: Exception) -> NoReturn:
        log_error("validator.failed", failure.__cause__ or failure, hook=_name(validator))
        late = isinstance(failure, HookExpired)
        self._reject("sync.constraint_violation", "a validator ran out of time" if late else "a validator failed")
