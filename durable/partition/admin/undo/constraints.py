"""Holding an undo's draft to the unique keys, checks, references and blobs, by giving up what would break one."""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any

from durable.app import App, hooks_of
from durable.app.references import Reference
from durable.app.writes import unique_keys
from durable.partition.admin.undo.draft import Draft, DraftRow
from durable.partition.commit.blob_checks import BlobChecks
from durable.partition.rows.staged_state import StagedState
from durable.protocol.jsontext import blob_id
from durable.protocol.rows import Values
from durable.schema.table import Index, Table
from durable.storage import lookups

_Key = tuple[Index, Values]


class Constraints:
    """What it gives up can stand in the way of more, so it goes round until nothing changes."""

    def __init__(
        self, app: App, draft: Draft, state: StagedState, blobs: BlobChecks, puts_off: Callable[[tuple[str, str]], bool]
    ) -> None:
        """`puts_off` says which rows are left whole for a later pass instead."""
        self._puts_off = puts_off
        self._hooks = hooks_of(app)
        self._draft = draft
        self._state = state
        self._blobs = blobs
        self._children: dict[tuple[Reference, str], str | None] = {}
        """For a row that is to go, a child that the draft does not hold."""

    async def enforce(self) -> None:
        for row in self._draft.changing:
            await self._check_blobs(row)
        before = None
        while before != (before := [row.wanted for row in self._draft.rows.values()]):
            for reference in self._hooks.references:
                await self._check_parents(reference)
                await self._check_children(reference)
            for row in self._draft.changing:
                for check in row.table.checks:
                    if row.wanted and row.wanted != row.now and not check.holds(row.wanted):
                        columns = [row.table.positions[name] for name in check.fields]
                        self._give_up(row, columns, f"it would break the check {check.name}")
            await self._check_unique_keys()

    def _give_up(self, row: DraftRow, positions: Collection[int], reason: str, *, or_null: bool = False) -> None:
        """Those columns stay as they are. A deleted row stays deleted, unless it can do without them."""
        if self._puts_off((row.table.name, row.row_id)):
            return self._draft.put_off(row)
        wanted, rest = row.wanted, row.now or (None,) * len(row.table.columns)
        if wanted is not None and (row.now or or_null):
            row.wanted = tuple([rest[at] if at in positions else each for at, each in enumerate(wanted)])
        if wanted is None or row.wanted == wanted:
            row.wanted, positions = row.now, []
        return self._draft.keep(row, [at for at in positions if wanted and wanted[at] != rest[at]], reason)

    async def _check_blobs(self, row: DraftRow) -> None:
        for at in row.table.blob_positions:
            value = row.wanted and row.wanted[at]
            is_new = isinstance(value, str) and value != (row.now and row.now[at])
            if is_new and not await self._blobs.exists(blob_id(str(value)) or ""):
                self._give_up(row, [at], "its blob is gone", or_null=row.table.columns[at].nullable)

    def _of(self, table: Table[Any]) -> list[DraftRow]:
        return [row for row in self._draft.changing if row.table is table]

    async def _check_parents(self, reference: Reference) -> None:
        named = [(row, reference.parent_id(row.wanted)) for row in self._of(reference.child) if row.wanted]
        await self._state.get_many(reference.parent, {parent_id for _, parent_id in named if parent_id is not None})
        for row, parent_id in named:
            if parent_id is None or row.wanted is None:
                continue
            drafted = self._draft.rows.get((reference.parent.name, parent_id))
            stored = self._state.peek(reference.parent, parent_id)
            if parent := drafted.wanted if drafted else stored and stored.values:
                row.wanted = reference.under(parent, row.wanted)
            elif row.now is None or reference.parent_id(row.now) != parent_id:
                reason = f"it refers to {reference.parent.name} {parent_id}, which is gone"
                self._give_up(row, [reference.position], reason, or_null=reference.on_delete == "set_null")

    async def _check_children(self, reference: Reference) -> None:
        """Others' rows keep their parent, where a delete would take them along. Audit rows follow as ever."""
        child, going = reference.child, [row for row in self._of(reference.parent) if row.wanted is None]
        if not going or (child.name in self._hooks.audit_tables and reference.on_delete != "restrict"):
            return
        drafted = [row for row in self._draft.rows.values() if row.table is child]
        if unknown := [row for row in going if (reference, row.row_id) not in self._children]:
            sql, keys = (
                self._state.cache.reader.tables[child.name],
                [row.now[row.table.key_position] for row in unknown if row.now],
            )
            others = lookups.one_referring(
                sql, reference.position, reference.index, keys, [row.row_id for row in drafted]
            )
            found = chain.from_iterable(await self._state.cache.reader.read(others))
            self._children |= {(reference, row.row_id): each for row, (each,) in zip(unknown, found, strict=True)}
        staying = {reference.parent_id(row.wanted): row.row_id for row in drafted if row.wanted}
        for row in going:
            if (child_id := staying.get(row.row_id, self._children[reference, row.row_id])) is not None:
                self._give_up(row, [], f"{child.name} {child_id} refers to it")

    async def _check_unique_keys(self) -> None:
        holders: dict[_Key, str] = {}
        claims: list[tuple[DraftRow, _Key]] = []
        for row in self._draft.rows.values():
            held = unique_keys(row.table, row.now) if row.now else []
            for key in unique_keys(row.table, row.wanted) if row.wanted else ():
                if key in held:
                    holders[key] = row.row_id
                else:
                    claims.append((row, key))
        await self._load_holders(claims)
        yielded = set()
        for row, (index, values) in (each for each in claims if id(each[0]) not in yielded):
            stored = self._state.cache.holders[index.name, values]
            others = (each for each in stored if (row.table.name, each) not in self._draft.rows)
            if (holder := next(others, None)) is None:
                holder = holders.setdefault((index, values), row.row_id)
            if holder != row.row_id:
                yielded.add(id(row))
                columns = [row.table.positions[name] for name in index.columns]
                self._give_up(row, columns, f"{holder} has its key in the unique index {index.name}")

    async def _load_holders(self, claims: Sequence[tuple[DraftRow, _Key]]) -> None:
        cache, wanted = self._state.cache, dict[tuple[str, Index], dict[Values, None]]()
        for row, (index, values) in claims:
            if (index.name, values) not in cache.holders:
                wanted.setdefault((row.table.name, index), {})[values] = None
        for (table, index), keys in wanted.items():
            results = await cache.reader.read(lookups.holders(cache.reader.tables[table], index, keys))
            cache.seed_holders(index, keys, chain.from_iterable(results))
