"""A column that names a row of another table, or of its own: its declaration, and the check that it holds."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, Literal

from durable.app.invariants import rejection
from durable.app.operation import StagedWrite, write_of
from durable.app.rejection import Reject
from durable.app.views import Commit, details_of
from durable.permissions.permit import Permits, covers
from durable.protocol.rows import Values
from durable.schema import ddl
from durable.schema.columns import SchemaError, render_key
from durable.schema.table import Table
from durable.storage.lookups import Lookup

OnDelete = Literal["restrict", "cascade", "set_null", "set null"]


class Reference:
    """Making one raises SchemaError if it could not be kept."""

    def __init__(
        self, name: str, child: Table[Any], column: str, parent: Table[Any], on_delete: OnDelete, inherit_scopes: bool
    ) -> None:
        self.name = name
        self.child = child
        self.parent = parent
        self._at_child = rejection(name, child, [column])
        self._at_parent = rejection(name, parent, [parent.primary_key])
        self.position = child.positions[column]
        self.on_delete = "set_null" if on_delete == "set null" else on_delete
        shared = [scope for scope in child.scopes if scope.variable in parent.variables and inherit_scopes]
        self.inherited = {scope.position: parent.variables[scope.variable].position for scope in shared}
        """For each scope column that the child takes from its parent, the parent's."""
        try:
            self._check(column, inherit_scopes)
            self.index = _index_on(child, column)
        except SchemaError as error:
            raise SchemaError(f"the reference {name!r} {error}") from None

    def _check(self, column: str, inherit_scopes: bool) -> None:
        child, parent = self.child, self.parent
        if child.columns[self.position].type_name != parent.columns[parent.key_position].type_name:
            raise SchemaError(f"needs {column!r} to have the type of the key of {parent.name!r}")
        if self.on_delete not in ("restrict", "cascade", "set_null"):
            raise SchemaError('takes "restrict", "cascade" or "set_null" as on_delete')
        is_scope = any(scope.column == column for scope in child.scopes)
        if self.on_delete == "set_null" and (is_scope or not child.columns[self.position].nullable):
            raise SchemaError(f"can set {column!r} to null only if that is nullable, and no scope")
        if inherit_scopes and not self.inherited:
            raise SchemaError(f"has no scope to pass on: give {child.name!r} a scope variable of {parent.name!r}")
        for at, source in self.inherited.items():
            if child.columns[at].type_name != parent.columns[source].type_name:
                raise SchemaError(f"needs {child.columns[at].name!r} to have the same type in both tables")
            if at in (child.key_position, *child.key_parts) and (at, source) != (self.position, parent.key_position):
                raise SchemaError(f"cannot pass a scope on to {child.columns[at].name!r}, which is in the primary key")

    def check_hidden(self, permits: Permits) -> None:
        """What a parent's delete or move does to its children shows which rows those are. Raises SchemaError."""
        permit, of_parent = permits.by_table.get(self.child.name), permits.by_table.get(self.parent.name)
        if permit is None or self.position not in permit.hidden:
            return
        is_kept = of_parent is not None and covers(permit.hidden[self.position], of_parent.roles["delete"])
        if self.on_delete != "restrict" or self.inherited or not is_kept:
            column = self.child.columns[self.position].name
            raise SchemaError(
                f"the reference {self.name!r} would reveal the hidden column {column!r}; "
                f"it can only restrict, and an earlier permit of {self.parent.name!r} must let no other role delete"
            )

    def parent_id(self, values: Values) -> str | None:
        return None if values[self.position] is None else render_key(values[self.position])

    def under(self, parent: Values, values: Values) -> Values:
        """The child's row, with the scopes of this parent."""
        return tuple([parent[self.inherited[at]] if at in self.inherited else each for at, each in enumerate(values)])

    def parent_missing(self, at: int) -> Reject:
        return self._at_child("the row refers to one that does not exist", at=at, reason="parent_missing")

    def too_large(self, what: str, at: int) -> Reject:
        return self._at_parent(f"it would change {what} that refer to this row", at=at, reason="cascade_too_large")

    def validator(self, audit_tables: Collection[str]) -> Callable[[Commit], Awaitable[None] | None]:
        """Each side takes one D1 call for the whole commit.

        A parent must be in the writer's scopes, or a stranger could learn of it and keep it from being deleted.
        """

        async def check(commit: Commit) -> None:
            await self._check_parents(commit, self.child.name in audit_tables)
            if self.on_delete == "restrict":
                await self._check_children(commit)

        def validate(commit: Commit) -> Awaitable[None] | None:
            for op in commit.operations:
                if op.table is self.child or (op.table is self.parent and op.kind == "delete"):
                    return check(commit)
            return None

        validate.__qualname__ = self.name
        return validate

    async def _check_parents(self, commit: Commit, in_any_scope: bool) -> None:
        reads, rights, _ = details_of(commit)
        children = _writes(commit, self.child)
        first = {write.row_id: write.old for write in reversed(children)}
        wanted = {
            parent_id: write.op_index
            for write in _final(children)
            if write.new and (parent_id := self.parent_id(write.new.values)) is not None
            if (old := first[write.row_id]) is None or self.parent_id(old.values) != parent_id
        }
        for blamed, row in zip(
            wanted.values(), await reads.get_many(self.parent, wanted) if wanted else (), strict=True
        ):
            if not row or not (in_any_scope or rights.holds(self.parent, row.values)):
                raise self.parent_missing(blamed)

    async def _check_children(self, commit: Commit) -> None:
        parents, key = _writes(commit, self.parent), self.parent.columns[self.parent.key_position]
        deleted = {write.row_id for write in parents if write.old and not write.new}
        gone = {
            key.parse_key(write.row_id): write.op_index
            for write in _final(parents)
            if not write.new and write.row_id in deleted
        }
        lookup = Lookup(self.child, (self.position,), (frozenset(gone),), self.index)
        for row in await details_of(commit).reads.scan(lookup, None, 1) if gone else ():
            at = gone[row.values[self.position]]
            raise self._at_parent("other rows refer to this one", at=at, reason="has_children")


def _index_on(table: Table[Any], column: str) -> str | None:
    """None for the primary key."""
    if column == ddl.key_column(table).name:
        return None
    leading = (index for index in ddl.stored_indexes(table) if index.columns[1] == column and not index.of_blobs)
    if (best := min(leading, key=lambda index: len(index.columns), default=None)) is None:
        raise SchemaError(f"needs an Index of {table.name!r} that starts with {column!r}")
    return best.name


def _writes(commit: Commit, table: Table[Any]) -> list[StagedWrite]:
    return [write_of(op) for op in commit.operations if op.table is table]


def _final(writes: Sequence[StagedWrite]) -> Collection[StagedWrite]:
    return {write.row_id: write for write in writes}.values()
