"""Declared invariants, as the validators that enforce them."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from durable.app.operation import Commit, Operation
from durable.app.rejection import Reject
from durable.partition.base.hook_runner import is_deferred, never_ran
from durable.protocol.details import MAX_FIELD_PATHS, is_field_path
from durable.schema.checks import StoredCheck
from durable.schema.columns import KEY_TYPES, SchemaError, render_key
from durable.schema.table import Table
from durable.storage.lookups import Lookup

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
        if op._new and not stored.holds(op._new.values):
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
        old = op._replaced
        event = "delete" if op.version is None else "update" if old else "insert"
        if event in on:
            result = holds(table.to_row(old.values) if old else None, op.row)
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
        if op._replaced and op._new:
            old, new = op._replaced.values, op._new.values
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
    if child.columns[at].type != key.type or key.type not in KEY_TYPES:
        raise SchemaError(f"the reference {name!r} needs {column!r} to have the type of the key of {parent.name!r}")
    index = next((index.name for index in child.indexes.values() if index.columns == (column,)), None)
    if index is None:
        raise SchemaError(f"the reference {name!r} needs an Index of {child.name!r} on {column!r} alone")

    async def validate(commit: Commit) -> None:
        first = {op.row_id: op._old for op in reversed(commit.operations) if op.table is child}
        wanted = {
            render_key(op._new.values[at]): op
            for op in _final(commit, child)
            if op._new and op._new.values[at] is not None
            if (old := first[op.row_id]) is None or old.values[at] != op._new.values[at]
        }
        for row_id in await commit._absent(parent, wanted, scoped=child.name not in audit_tables) if wanted else ():
            raise orphan("the row refers to one that does not exist", at=wanted[row_id], reason="parent_missing")
        deleted = {op.row_id for op in commit.deletes(parent) if op.stored_version}
        gone = {key.parse_key(op.row_id): op for op in _final(commit, parent) if not op._new and op.row_id in deleted}
        for row in await commit._scan(Lookup(child, (at,), (frozenset(gone),), index), None, 1) if gone else ():
            raise in_use("other rows refer to this one", at=gone[child.to_values(row)[at]], reason="has_children")

    validate.__qualname__ = name
    return validate


def _final(commit: Commit, table: Table[Any]) -> Collection[Operation[Any]]:
    return {op.row_id: op for op in commit.operations if op.table is table}.values()
