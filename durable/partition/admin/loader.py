"""Committing a batch of rows that come from a file or from another database."""

from typing import Annotated, Any, Literal

import msgspec

from durable.app import App, hooks_of
from durable.app.mutations import RowChange
from durable.app.writes import Rejected, Write, is_too_long, writes_of
from durable.identity import Identity
from durable.limits import MAX_KEY_BYTES
from durable.partition.admin.direct_reader import conflict
from durable.partition.commit.server_writes import Writer
from durable.partition.rows.staged_state import StagedState
from durable.protocol.errors import invalid
from durable.protocol.verdict import Verdict
from durable.schema.table import Table
from durable.storage.rows import StoredRow, octets

Outcome = Literal["added", "updated", "present", "different"]


class LoadedRow(msgspec.Struct, array_like=True):
    """A row, and what becomes of a stored one with its id."""

    table: str
    row_id: str
    payload: bytes
    given: list[int]
    """The columns that the source has. Their values stay, where the server would fill them."""
    if_stored: Literal["leave", "update", "update if unedited", "update only"] = "leave"
    """With the last, the row has placeholders in the other columns, and must be there."""


class Batch(msgspec.Struct):
    """One commit. A `trial` passes the rules, and is then discarded."""

    key: Annotated[str, msgspec.Meta(max_length=100)]
    schema_version: int
    actor: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_BYTES // 8)]
    rows: list[LoadedRow]
    trial: bool = False


class Loader:
    """Writes with the server's own rights."""

    def __init__(self, app: App, partition: str, writer: Writer) -> None:
        self._app = app
        self._partition = partition
        self._writer = writer

    async def load(self, batch: Batch) -> object:
        schema, limits = self._app.schema, self._app.limits
        if batch.schema_version != schema.version:
            raise conflict(f"the server is at schema version {schema.version}; migrate and deploy first")
        if not 0 < len(batch.rows) <= limits.request_operations:
            raise invalid(f"a batch has 1 to {limits.request_operations} rows")
        outcomes: list[Outcome] = []

        async def plan(state: StagedState) -> list[Write]:
            by_table: dict[Table[Any], list[str]] = {}
            for row in batch.rows:
                if row.table in schema.tables and not is_too_long(row.row_id):
                    by_table.setdefault(schema.tables[row.table], []).append(row.row_id)
            for table, row_ids in by_table.items():
                await state.get_many(table, row_ids)
            changes = [await self._change(state, index, row) for index, row in enumerate(batch.rows)]
            writes = writes_of(changes, schema, limits)
            stored = (state.peek(write.table, write.row_id) for write in writes)
            outcomes[:] = map(self._settle, batch.rows, writes, stored)
            return writes

        identity = Identity(batch.actor, self._partition)
        answer = await self._writer.as_server(identity, f"load:{batch.key}", plan, is_trial=batch.trial)
        verdict = answer.verdict
        if verdict.seq is not None:
            return {"outcomes": ["present"] * len(batch.rows) if answer.replayed else outcomes}
        rejection = {"index": verdict.op_index, "code": verdict.code, "message": verdict.message}
        return {**rejection, "details": msgspec.json.decode(verdict.details or "{}"), "replayed": answer.replayed}

    async def _change(self, state: StagedState, index: int, row: LoadedRow) -> RowChange:
        table, payload = self._app.schema.tables.get(row.table), row.payload
        if table is not None and row.if_stored == "update only" and not is_too_long(row.row_id):
            if (stored := await state.get(table, row.row_id)) is None:
                message = "there is no such row, and the file lacks columns that a new one needs"
                raise Rejected(Verdict(None, index + 1, index, "sync.row_missing", message))
            pairs = enumerate(zip(stored.values, table.codec.decode(payload), strict=True))
            payload = table.codec.encode([new if at in row.given else old for at, (old, new) in pairs])
            state.cache.memory.use(2 * len(payload))
        return RowChange(row.table, row.row_id, payload, None)

    def _settle(self, row: LoadedRow, write: Write, stored: StoredRow | None) -> Outcome:
        """Tells the write what to do about a stored row."""
        table, new = write.table, write.values or ()
        given = frozenset(row.given).intersection(range(len(new)))
        write.given = frozenset(at for at in given if new[at] is not None)
        if stored is None:
            return "added"
        hooks = hooks_of(self._app)
        fill = hooks.fills.get(table.name)
        filled = {*fill.roles, *(fill.defaults.keys() - write.given)} if fill else set()
        for reference in hooks.inheriting.get(table.name, ()):
            filled.update(() if reference.parent_id(new) is None else reference.inherited)
        differs = any(_differs(stored.unpack(), at, new[at]) for at in given - filled)
        if row.if_stored in ("update", "update only") or (
            row.if_stored == "update if unedited" and stored.version == 1
        ):
            write.only = given - filled
            return "updated" if differs else "present"
        write.if_absent = True
        return "different" if differs else "present"


def _differs(stored: StoredRow, at: int, value: Any) -> bool:
    """Of a long value that was left in D1, only the length is known."""
    length = dict(stored.left_out).get(at)
    return bool(stored.values[at] != value) if length is None else value is None or octets(value) != length
