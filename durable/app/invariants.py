"""Declared invariants, as the validators that enforce them."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from durable.app.deferred import is_deferred, never_ran
from durable.app.operation import Operation, StagedWrite, write_of
from durable.app.rejection import Reject
from durable.app.views import Commit, details_of
from durable.protocol.details import MAX_FIELD_PATHS, is_field_path
from durable.schema.checks import StoredCheck
from durable.schema.columns import SchemaError, render_key
from durable.schema.table import Table
from durable.storage.lookups import Lookup
from durable.storage.visibility import permits

EVENTS = ("insert", "update", "delete")
Validator = Callable[[Operation[Any]], Awaitable[None] | None]


def _rejection(name: str, table: Table[Any], fields: Sequence[str]) -> Callable[..., Reject]:
    if unknown := [column for column in fields if column not in table.positions]:
        raise SchemaError(f"the invariant {name!r} names the unknown column {unknown[0]!r} of {table.name!r}")

    def reject(message: str | None = None, *, fields: Sequence[str] = fields, **more: Any) -> Reject:
        """A column whose name the protocol cannot carry is left out of the hint."""
        return Reject(name, message, fields=list(filter(is_field_path, fields))[:MAX_FIELD_PATHS], **more)

    try:
        reject()
    except ValueError as error:
        raise SchemaError(f"the invariant {name!r} cannot be reported to clients: {error}") from None
    return reject


def check(table: Table[Any], stored: StoredCheck) -> Validator:
    reject = _rejection(stored.name, table, stored.fields)

    def validate(op: Operation[Any]) -> None:
        if (new := write_of(op).new) and not stored.holds(new.unpack().values):
            raise reject()

    return validate


def rule(
    name: str, table: Table[Any], on: Collection[str], fields: Sequence[str], holds: Callable[[Any, Any], object]
) -> Validator:
    if not on or not set(on) <= set(EVENTS):
        raise SchemaError(f"the rule {name!r} needs a list of events out of {', '.join(EVENTS)}")
    if inspect.iscoroutinefunction(holds):
        raise SchemaError(f"the rule {name!r} must be a plain function; a commit validator can wait for reads")
    reject = _rejection(name, table, fields)

    def validate(op: Operation[Any]) -> None:
        old = write_of(op).replaced
        event = "delete" if op.version is None else "update" if old else "insert"
        if event in on:
            result = holds(table.to_row(old.unpack().values) if old else None, op.row)
            if is_deferred(result) or inspect.isawaitable(result):
                raise never_ran(result)  # It would count as true.
            if not result:
                raise reject()

    validate.__qualname__ = name
    return validate


def immutable(name: str, table: Table[Any], columns: Sequence[str]) -> Validator:
    if not columns:
        raise SchemaError(f"the invariant {name!r} names no column")
    reject, positions = _rejection(name, table, columns), table.positions

    def validate(op: Operation[Any]) -> None:
        if (write := write_of(op)).replaced and write.new:
            old, new = write.replaced.unpack().values, write.new.unpack().values
            if changed := [column for column in columns if old[positions[column]] != new[positions[column]]]:
                raise reject(fields=changed)

    return validate


def reference(
    name: str, child: Table[Any], column: str, parent: Table[Any], audit_tables: Collection[str]
) -> Callable[[Commit], Awaitable[None]]:
    """Each side takes one D1 call for the whole commit.

    A parent must be in the writer's scopes, or a stranger could learn of it and keep it from being deleted.
    """
    orphan, in_use = _rejection(name, child, [column]), _rejection(name, parent, [parent.primary_key])
    at, key = child.positions[column], parent.columns[parent.key_position]
    if child.columns[at].type_name != key.type_name or not key.kind.is_key:
        raise SchemaError(f"the reference {name!r} needs {column!r} to have the type of the key of {parent.name!r}")
    index = next((index.name for index in child.indexes.values() if index.columns == (column,)), None)
    if index is None:
        raise SchemaError(f"the reference {name!r} needs an Index of {child.name!r} on {column!r} alone")

    async def validate(commit: Commit) -> None:
        reads, allowed, _ = details_of(commit)
        children, parents = _writes(commit, child), _writes(commit, parent)
        first = {write.row_id: write.old for write in reversed(children)}
        wanted = {
            render_key(write.new.values[at]): write.op_index
            for write in _final(children)
            if write.new and write.new.values[at] is not None
            if (old := first[write.row_id]) is None or old.values[at] != write.new.values[at]
        }
        for blamed, row in zip(wanted.values(), await reads.get_many(parent, wanted) if wanted else (), strict=True):
            if not row or not (child.name in audit_tables or permits(allowed, parent, row.values)):
                raise orphan("the row refers to one that does not exist", at=blamed, reason="parent_missing")
        deleted = {write.row_id for write in parents if write.old and not write.new}
        gone = {
            key.parse_key(write.row_id): write.op_index
            for write in _final(parents)
            if not write.new and write.row_id in deleted
        }
        for row in await reads.scan(Lookup(child, (at,), (frozenset(gone),), index), None, 1) if gone else ():
            raise in_use("other rows refer to this one", at=gone[row.values[at]], reason="has_children")

    validate.__qualname__ = name
    return validate


def _writes(commit: Commit, table: Table[Any]) -> list[StagedWrite]:
    return [write_of(op) for op in commit.operations if op.table is table]


def _final(writes: Sequence[StagedWrite]) -> Collection[StagedWrite]:
    return {write.row_id: write for write in writes}.values()
