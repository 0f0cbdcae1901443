"""Commits that the app's code makes. They are planned in their turn in the queue, and then staged like any other."""

from collections.abc import Sequence
from typing import Any

import msgspec

from durable.app import App
from durable.app.mutations import Change, RowChange, RowCopy, RowPatch
from durable.app.reads import QueryError
from durable.app.results import StoredResult
from durable.app.views import View
from durable.app.writes import Rejected, Write, is_too_long, writes_of
from durable.errors import Unavailable
from durable.identity import Identity
from durable.partition.base.hook_runner import HookRunner
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.pinned_reader import PinnedReader
from durable.partition.commit.costs import WRITE_COPIES
from durable.partition.commit.queue import CommitQueue
from durable.partition.commit.queued import Answer, Finish, Plan, Push, PutOff
from durable.partition.rows.staged_state import StagedState
from durable.partition.usage.client_ids import ClientCap
from durable.permissions.rights import Rights, all_rights
from durable.protocol.errors import SyncError
from durable.protocol.requests import PushCommit
from durable.protocol.verdict import CommitKey, Verdict
from durable.rpc import ServerCommit
from durable.schema.table import Table


def compact(*parts: str) -> str:
    return msgspec.json.encode(parts).decode()


class Writer:
    """Queues the commits of commands and of `Edge.commit`."""

    def __init__(self, app: App, host: Host, ledger: Ledger, queue: CommitQueue, client_cap: ClientCap) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._queue = queue
        self._client_cap = client_cap

    async def commit(self, identity: Identity, request: ServerCommit, *, returning: bool = False) -> Answer:
        schema = self._app.schema
        if request.schema_version != schema.version:
            raise Unavailable("the Worker and the object have different schemas, as during a deploy")

        async def plan(state: StagedState) -> list[Write]:
            with HookRunner(self._host, self._app.limits.hook_ms) as runner:
                return await self.expand(View(identity, state, runner, self._app.limits), state, request.changes)

        return await self.as_server(identity, request.key, plan, finish=self._stored_rows if returning else None)

    async def as_server(
        self, identity: Identity, key: str, plan: Plan, *, is_trial: bool = False, finish: Finish | None = None
    ) -> Answer:
        """With every right."""
        allowed = all_rights(self._app.schema.variables)
        # A command's client id has three parts, and no client may use this prefix.
        client_id = compact("remote-command", identity.actor)
        return await self.submit(identity, allowed, (client_id, key), plan, is_trial=is_trial, finish=finish)

    async def _stored_rows(self, state: StagedState, writes: Sequence[Write]) -> str:
        rows: list[tuple[str, dict[str, Any] | None]] = []
        size, most = 0, self._app.limits.result_bytes
        for index, write in enumerate(writes):
            row = await state.get(write.table, write.row_id)
            rows.append((write.table.name, dict(zip(write.table.positions, row.values, strict=True)) if row else None))
            if (size := size + len(msgspec.msgpack.encode(rows[-1]))) > most:
                raise _invalid(index, f"the rows to return are larger than {most} bytes")
        return StoredResult(msgspec.msgpack.encode(rows)).details()

    async def submit(
        self,
        identity: Identity,
        allowed: Rights,
        key: CommitKey,
        plan: Plan,
        caller_id: str | None = None,
        *,
        is_trial: bool = False,
        caller: Rights | None = None,
        finish: Finish | None = None,
    ) -> Answer:
        head = await self._ledger.known()
        if caller_id is not None:
            await self._client_cap.admit(PinnedReader(self._ledger, head), caller_id, identity.actor)
        push = Push(identity, key[0], head.epoch, self._app.schema.version, allowed, plan, caller_id, is_trial, caller)
        return await self.run(msgspec.structs.replace(push, finish=finish), key[1])

    async def run(self, push: Push, commit_id: str) -> Answer:
        (outcome,) = await self._queue.submit(push, [PushCommit(commit_id, [])])
        if isinstance(outcome, PutOff) and outcome.over_quota:
            raise SyncError("sync.rate_limited", outcome.over_quota)
        if not isinstance(outcome, Answer):
            raise Unavailable("the commit was put off")
        return outcome

    async def expand(self, view: View, state: StagedState, changes: Sequence[Change]) -> list[Write]:
        """`view` reads what a Copy selects."""
        rows: list[RowChange] = []
        most, patched = self._app.limits.request_operations, dict[str, list[str]]()
        for patch in (each for each in changes[:most] if isinstance(each, RowPatch)):
            patched.setdefault(patch.table, []).append(patch.row_id)
        for name, row_ids in patched.items():
            await state.get_many(self._table(name, 0), [each for each in row_ids if not is_too_long(each)])
        for change in changes:
            if isinstance(change, RowCopy):
                rows += await self._copies(view, change, len(rows))
            else:
                rows.append(change if isinstance(change, RowChange) else await self._patched(state, change, rows))
            if len(rows) > most:
                raise _invalid(most, f"a commit has at most {most} writes")
        return writes_of(rows, self._app.schema, self._app.limits)

    async def _patched(self, state: StagedState, patch: RowPatch, earlier: Sequence[RowChange]) -> RowChange:
        """Only the named columns of its payload count. The others let it be decoded and authorized as a Put is."""
        index, table = len(earlier), self._table(patch.table, len(earlier))
        last = next(
            (each for each in reversed(earlier) if (each.table, each.row_id) == (table.name, patch.row_id)), None
        )
        if last is not None:
            values = None if last.payload is None else table.codec.decode(last.payload)
        else:
            row = None if is_too_long(patch.row_id) else await state.get(table, patch.row_id)
            values = row.values if row else None
        if values is None:
            raise Rejected(Verdict(None, index + 1, index, "sync.row_missing", "the row to patch does not exist"))
        payload = table.codec.encode(tuple((dict(zip(table.positions, values, strict=True)) | patch.values).values()))
        state.cache.memory.use(WRITE_COPIES * len(payload))
        return RowChange(table.name, patch.row_id, payload, patch.if_version, columns=list(patch.values))

    def _table(self, name: str, index: int) -> Table[Any]:
        if (table := self._app.schema.tables.get(name)) is None:
            raise Rejected(Verdict(None, index + 1, index, "sync.unknown_table", "the server has no such table"))
        return table

    async def _copies(self, view: View, copy: RowCopy, index: int) -> list[RowChange]:
        table: Any = self._app.schema.tables.get(copy.table)
        try:
            if copy.index is None:
                found = await view.scan(table, copy.scopes, limit=copy.limit + 1)
            else:
                found = await view.scan_by_index(table, copy.index, *copy.key, limit=copy.limit + 1)
        except QueryError as error:
            raise _invalid(index, str(error)) from None
        if len(found) > copy.limit:
            raise _invalid(index, f"the copy selects more than {copy.limit} rows")
        copies = []
        for row in found:
            row_id = copy.id_prefix + table.row_id(row)
            values = dict(zip(table.positions, table.to_values(row), strict=True))
            values |= {**copy.values, table.primary_key: row_id}
            copies.append(RowChange(table.name, row_id, table.codec.encode(tuple(values.values())), None, True))
        return copies


def _invalid(index: int, message: str) -> Rejected:
    return Rejected(Verdict(None, index + 1, index, "sync.invalid_request", message))
