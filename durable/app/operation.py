"""What validators are told about a commit (§6.7, §6.8)."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Generic

from durable.app.views import View
from durable.identity import Identity
from durable.limits import Limits
from durable.partition.base.hook_runner import HookRunner
from durable.partition.rows.staged_state import StagedState
from durable.protocol.frame import Op
from durable.protocol.scopes import ScopeSets
from durable.schema.table import R, Table
from durable.storage.rows import StoredRow
from durable.storage.visibility import permits


class Operation(Generic[R]):
    """One write. Versions are None where the row is absent."""

    def __init__(
        self, identity: Identity, index: int, table: Table[R], row_id: str, old: StoredRow | None, new: StoredRow | None
    ) -> None:
        self.actor = identity.actor
        self.partition = identity.partition
        self.index = index
        self.kind: Op = "upsert" if new else "delete"
        self.table = table
        self.row_id = row_id
        self.stored_version = old.version if old else None
        self.version = new.version if new else None
        self._old = old
        self._new = new
        self._replaced = old
        """Also the row that an earlier operation of the commit deleted, if this one inserts it again."""

    @cached_property
    def stored(self) -> R | None:
        """The row just before this operation, earlier operations of the commit included."""
        return self.table.to_row(self._old.values) if self._old else None

    @cached_property
    def row(self) -> R | None:
        """The row that will be stored: scope columns kept, CRDT columns merged. None for a delete."""
        return self.table.to_row(self._new.values) if self._new else None


class Upsert(Operation[R]):
    """An operation whose `row` is never None."""

    row: R


class Commit(View):
    """A staged commit. Its reads see the partition as it would be with the whole commit applied."""

    def __init__(
        self,
        identity: Identity,
        candidate: StagedState,
        guard: HookRunner,
        limits: Limits,
        key: tuple[str, str],
        operations: Sequence[Operation[Any]],
    ) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.client_id, self.client_commit_id = key
        self.operations = tuple(operations)
        self._changed_actors: set[str] = set()
        self._allowed: ScopeSets = {}
        self._identity = identity

    @cached_property
    def before(self) -> View:
        """The partition with every earlier commit applied, and nothing of this one. Judge the actor's rights by it."""
        cache = self._candidate.cache
        view = View(self._identity, StagedState(cache, self._candidate.overlay.accepted()), self._guard, cache.limits)
        view._budget = self._budget
        return view

    def access_changed(self, actor: str) -> None:
        """If this commit is applied, the actor's sockets have their scopes resolved again before they hear of it."""
        if not isinstance(actor, str):
            raise TypeError("an actor is a string")
        self._changed_actors.add(actor)

    async def _absent(self, table: Table[Any], row_ids: Collection[str], *, scoped: bool) -> list[str]:
        """With `scoped`, a row outside the writer's scopes counts as absent."""
        await self._read(lambda: self._candidate.cache.load(table, row_ids))
        rows = ((row_id, self._candidate.peek(table, row_id)) for row_id in row_ids)
        return [key for key, row in rows if not row or (scoped and not permits(self._allowed, table, row.values))]

    def upserts(self, table: Table[R]) -> list[Upsert[R]]:
        return [op for op in self.operations if op.table is table and isinstance(op, Upsert)]

    def deletes(self, table: Table[R]) -> list[Operation[R]]:
        """The deletes from a table. One whose row was already absent has no `stored` row."""
        return [op for op in self.operations if op.table is table and op.kind == "delete"]
