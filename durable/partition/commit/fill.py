"""Within step 3: the values that the server puts into a row, before any rule sees it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from durable.app.fills import Fill
from durable.app.operation import StagedWrite
from durable.app.registry import Registry
from durable.app.writes import Rejected, Write, is_too_long
from durable.partition.commit.queued import Push
from durable.partition.commit.validate import Validation, rejected
from durable.partition.rows.staged_state import StagedState
from durable.permissions.rights import no_rights
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.rows import Value, Values
from durable.protocol.verdict import Verdict
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.table import Table
from durable.storage import sequences
from durable.storage.rows import StoredRow

MAX_PARENTS_AHEAD = 100
"""How far a row's scope is followed through parents that the commit inserts only after it."""
_ON_INSERT = ("created_at", "created_by", "sequence")


class Draft(NamedTuple):
    """A row that is about to be written, by the operation of that index. The stored rows are as in `StagedWrite`."""

    op_index: int
    old: StoredRow | None
    replaced: StoredRow | None
    values: Values


class Filling:
    """For one commit. Its methods raise Rejected. `numbers` has the group's last of each sequence, by table."""

    def __init__(
        self,
        hooks: Registry,
        state: StagedState,
        validation: Validation,
        push: Push,
        writes: Sequence[Write],
        clock: Callable[[], int],
        numbers: dict[str, int],
    ) -> None:
        self.numbers: dict[str, int] = {}
        """Those that this commit has moved on."""
        self._hooks = hooks
        self._state = state
        self._validation = validation
        self._push = push
        self._rights = push.rights or no_rights()
        self._writes = writes
        self._clock = clock
        self._known = numbers

    @cached_property
    def _now(self) -> int:
        """One time for all of the commit's rows."""
        return self._clock()

    @cached_property
    def _now_as_text(self) -> Value:
        return MAPPED_KINDS["datetime"].to_wire(MAPPED_KINDS["epoch_millis"].to_python(self._now))

    async def load_parents(self) -> None:
        """With one D1 call for each table of parents, unless the group's read has brought them."""
        wanted: dict[Table[Any], dict[str, None]] = {}
        for write in self._writes:
            for parent, row_id in self._hooks.scope_parents(write):
                wanted.setdefault(parent, {})[row_id] = None
        for parent, row_ids in wanted.items():
            await self._state.get_many(parent, row_ids)

    async def placed(self, draft: Draft, write: Write) -> Values:
        """With all that may decide its scopes. None of the app's code runs, since the write is not yet authorized."""
        return await self._with_scopes(draft, write, self._stamped(write, draft.replaced, draft.values))

    async def completed(self, draft: Draft, write: Write) -> Values:
        """With its number, what `before_write` makes of it, and the time of the change."""
        _, old, replaced, values = draft
        if replaced is None:
            values = await self._numbered(draft.op_index, write, values)
        if write.table.name in self._hooks.before_writes:
            new = StoredRow(write.row_id, old.version + 1 if old else 1, values, 0)
            staged = StagedWrite(draft.op_index, write.table, write.row_id, old, new, replaced, write.cascaded_by)
            rewritten = await self._validation.rewritten(staged, self._out_of_hooks_reach(write))
            values = await self._with_scopes(draft, write, rewritten)
        is_skipped = write.by_server and old is not None and values == old.values
        return values if replaced is None or is_skipped else self._touched(write, values)

    def expected_scopes(self, write: Write) -> dict[str, str] | None:
        """Those that a client has given a new row, if it could be showing the row under them."""
        values = write.layout.widen(write.values or ())
        is_shown = not write.by_server and self._rights.holds(write.table, values)
        return write.table.scopes_of(values) if is_shown else None

    def _out_of_hooks_reach(self, write: Write) -> set[int]:
        fill = self._hooks.fills.get(write.table.name)
        followed = (each for each in self._hooks.references if each.child is write.table and write.cascaded_by)
        numbered = [fill.sequence] if fill and fill.sequence is not None else []
        return {*numbered, *(at for each in followed for at in (each.position, *each.inherited))}

    async def _with_scopes(self, draft: Draft, write: Write, values: Values) -> Values:
        old = draft.old
        for reference in self._hooks.inheriting.get(write.table.name, ()) if not write.cascaded_by else ():
            if (parent_id := reference.parent_id(values)) is None:
                continue
            if old and reference.parent_id(old.values) == parent_id:  # If the parent has moved, the row is to follow.
                values = tuple(
                    [old.values[at] if at in reference.inherited else each for at, each in enumerate(values)]
                )
                continue
            parent = await self._parent(reference.parent, parent_id, MAX_PARENTS_AHEAD)
            is_audit = write.table.name in self._hooks.audit_tables
            if parent is None or not (is_audit or self._rights.holds(reference.parent, parent)):
                raise rejected(reference.parent_missing(draft.op_index), len(self._writes), draft.op_index)
            values = reference.under(parent, values)
        return values

    async def _parent(self, table: Table[Any], row_id: str, depth: int) -> Values | None:
        """As it is, or else as the commit will insert it."""
        (row,) = [None] if is_too_long(row_id) else await self._state.get_many(table, [row_id])
        if row:
            return row.values
        write = next(
            (each for each in self._writes if each.row_id == row_id and each.table is table and each.payload), None
        )
        if write is None or (pushed := write.values) is None:
            return None
        values = self._stamped(write, None, write.layout.widen(pushed))
        for reference in self._hooks.inheriting.get(table.name, ()) if depth else ():
            parent_id = reference.parent_id(values)
            if parent_id is not None and (parent := await self._parent(reference.parent, parent_id, depth - 1)):
                values = reference.under(parent, values)
        return values

    def _stamped(self, write: Write, replaced: StoredRow | None, values: Values) -> Values:
        """A new row gets its defaults, times and author. A stored one keeps those that it has."""
        if (fill := self._hooks.fills.get(write.table.name)) is None:
            return values
        row = list(values)
        for at, role in fill.roles.items():
            if replaced is not None:
                row[at] = replaced.values[at]
            elif at not in write.given:
                row[at] = self._value(write.table, at, role)
        for at, default in fill.defaults.items() if replaced is None else ():
            row[at] = default if row[at] is None else row[at]
        return tuple(row)

    async def _numbered(self, index: int, write: Write, values: Values) -> Values:
        """For a new row."""
        table, fill = write.table, self._hooks.fills.get(write.table.name)
        if fill is None or (at := fill.sequence) is None:
            return values
        last = self.numbers.get(table.name) or await self._last_number(table, fill, at)
        number: Any = values[at] if at in write.given else last + 1
        if number > MAX_SAFE_INTEGER:
            raise Rejected(
                Verdict(None, len(self._writes), index, "sync.constraint_violation", "the sequence is used up")
            )
        self.numbers[table.name] = max(number, last)
        return (*values[:at], number, *values[at + 1 :])

    def _touched(self, write: Write, values: Values) -> Values:
        """For a stored row that is changed."""
        fill, row = self._hooks.fills.get(write.table.name), list(values)
        for at, role in fill.roles.items() if fill else ():
            row[at] = row[at] if role in _ON_INSERT else self._value(write.table, at, role)
        return tuple(row)

    def _value(self, table: Table[Any], at: int, role: str) -> Value:
        if role == "sequence":
            return 0
        if role.endswith("_by"):
            return self._push.identity.actor
        return self._now_as_text if table.columns[at].type == "string" else self._now

    async def _last_number(self, table: Table[Any], fill: Fill, at: int) -> int:
        if table.name not in self._known:
            statement = sequences.last(table.name, table.columns[at].name, fill.sequence_index)
            (((self._known[table.name],),),) = await self._state.cache.reader.read([statement])
        return self._known[table.name]
