"""The read-only views of a partition that hooks get. The kit makes them."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple, get_args

from durable.app.operation import Operation, Upsert
from durable.app.reads import Deadline, Reads, RowSource, ScopeFilter
from durable.identity import Identity, normalize_scopes
from durable.limits import Limits
from durable.permissions.permit import Action, Permits
from durable.permissions.rights import Rights, roles_in
from durable.protocol.scopes import ANY, ScopeSets
from durable.schema.keys import Key
from durable.schema.table import R, Table
from durable.storage.lookups import Lookup


class View:
    """Reads rows of this partition, in any scope. Scans go in row id order, and continue `after` an id."""

    def __init__(self, identity: Identity, candidate: RowSource, guard: Deadline, limits: Limits) -> None:
        # These parameters' names are released, here and in the subclasses.
        self.actor = identity.actor
        self.partition = identity.partition
        self.claims = identity.claims
        self._reads = Reads(candidate, guard, limits)

    async def get(self, table: Table[R], row_id: Key) -> R | None:
        row = await self._reads.get(table, row_id)
        return table.to_row(row.values) if row else None

    async def version(self, table: Table[Any], row_id: Key) -> int | None:
        """The row's server version, or None when there is no such row."""
        row = await self._reads.get(table, row_id)
        return row.version if row else None

    async def scan(
        self, table: Table[R], scopes: ScopeFilter = None, *, after: Key | None = None, limit: int = 100
    ) -> list[R]:
        """Rows by scope. `scopes` maps scope variables to one value or to several."""
        return await self._scan(self._reads.by_scope(table, scopes), after, limit)

    async def scan_by_index(
        self, table: Table[R], index: str, *values: object, after: Key | None = None, limit: int = 100
    ) -> list[R]:
        """Rows by a declared index, given one value for each of its columns. None matches null."""
        return await self._scan(self._reads.by_index(table, index, values), after, limit)

    async def count(self, table: Table[Any], scopes: ScopeFilter = None) -> int:
        return (await self._reads.total(self._reads.by_scope(table, scopes), None))[0]

    async def count_by_index(self, table: Table[Any], index: str, *values: object) -> int:
        return (await self._reads.total(self._reads.by_index(table, index, values), None))[0]

    async def sum(self, table: Table[Any], column: str, scopes: ScopeFilter = None) -> Any:
        """The sum of a column, with null as zero. Sums of integers and of decimals are exact."""
        return (await self._reads.total(self._reads.by_scope(table, scopes), column))[1]

    async def sum_by_index(self, table: Table[Any], column: str, index: str, *values: object) -> Any:
        return (await self._reads.total(self._reads.by_index(table, index, values), column))[1]

    async def _scan(self, lookup: Lookup, after: Key | None, limit: int) -> list[Any]:
        return [lookup.table.to_row(row.values) for row in await self._reads.scan(lookup, after, limit)]


class Caller(View):
    """Who is asking, and the partition's committed rows."""

    def __init__(
        self, identity: Identity, candidate: RowSource, guard: Deadline, limits: Limits, permits: Permits | None = None
    ) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.scopes: dict[str, Any] = deepcopy(identity.scopes)
        """For a scope resolver, those that came with the identity. For an `authorize` hook, the resolved ones."""
        self._reads.lookups = {}
        self._permits = permits or Permits()

    def holds(self, table: Table[R], row: R) -> bool:
        """Whether the row lies within `scopes`."""
        return Rights(self._permits, self.scopes).holds(table, table.to_values(row))

    def may(self, action: Action, table: Table[R], row: R) -> bool:
        """Whether `scopes` and the table's permit let the actor "read", "insert", "update" or "delete" the row."""
        if action not in get_args(Action):
            raise ValueError(f"the action is one of {', '.join(get_args(Action))}")
        return Rights(self._permits, self.scopes, self.actor).may(action, table, table.to_values(row))

    def has_role(self, *roles: str, **scopes: Key) -> bool:
        """Whether `scopes` gives one of the roles for one of these scope values, or with none, for any."""
        asked = normalize_scopes(scopes)
        return any(
            not set(roles).isdisjoint(roles_in(given))
            for variable, held in self.scopes.items()
            if isinstance(held, dict) and (variable in asked or not asked)
            for value, given in held.items()
            if not asked or value in (ANY, *asked[variable])
        )


class Command(View):
    """What a command gets. Its reads see every earlier commit, but only the rows and columns that its rights allow."""

    def __init__(
        self,
        identity: Identity,
        candidate: RowSource,
        guard: Deadline,
        limits: Limits,
        allowed: Rights | ScopeSets,
        request_id: str,
    ) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.request_id = request_id
        self._reads.rights = _as_rights(allowed)


class CommitDetails(NamedTuple):
    """What the kit knows of a `Commit` beyond its public members."""

    reads: Reads
    rights: Rights
    """The writer's."""
    changed_actors: set[str]


class Commit(View):
    """A staged commit. Its reads see the partition as it would be with the whole commit applied."""

    def __init__(
        self,
        identity: Identity,
        candidate: RowSource,
        guard: Deadline,
        limits: Limits,
        key: tuple[str, str],
        operations: Sequence[Operation[Any]],
        allowed: Rights | ScopeSets | None = None,
    ) -> None:
        super().__init__(identity, candidate, guard, limits)
        self.client_id, self.client_commit_id = key
        self.operations = tuple(operations)
        self._details = CommitDetails(self._reads, _as_rights(allowed or {}), set())
        self._arguments = identity, candidate, guard, limits

    @cached_property
    def before(self) -> View:
        """The partition with every earlier commit applied, and nothing of this one. Judge the actor's rights by it."""
        view = View(*self._arguments)
        view._reads = self._reads.before()
        return view

    def access_changed(self, actor: str) -> None:
        """If this commit is applied, the actor's sockets have their scopes resolved again before they hear of it."""
        if not isinstance(actor, str):
            raise TypeError("an actor is a string")
        self._details.changed_actors.add(actor)

    def upserts(self, table: Table[R]) -> list[Upsert[R]]:
        return [op for op in self.operations if op.table is table and isinstance(op, Upsert)]

    def deletes(self, table: Table[R]) -> list[Operation[R]]:
        """The deletes from a table. One whose row was already absent has no `stored` row."""
        return [op for op in self.operations if op.table is table and op.kind == "delete"]


def _as_rights(allowed: Rights | ScopeSets) -> Rights:
    return allowed if isinstance(allowed, Rights) else Rights(Permits(), allowed)


def lookups_of(caller: Caller) -> list[Lookup]:
    """The sets of rows that its hook has read."""
    return list(caller._reads.lookups or ())


def details_of(commit: Commit) -> CommitDetails:
    return commit._details
