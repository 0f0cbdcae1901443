"""Declared invariants, as the validators that enforce them."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from durable.app.deferred import is_deferred, never_ran
from durable.app.operation import Operation, write_of
from durable.app.rejection import Reject
from durable.protocol.details import MAX_FIELD_PATHS, is_field_path
from durable.schema.checks import StoredCheck
from durable.schema.columns import SchemaError
from durable.schema.table import Table

EVENTS = ("insert", "update", "delete")
Validator = Callable[[Operation[Any]], Awaitable[None] | None]


def rejection(name: str, table: Table[Any], fields: Sequence[str]) -> Callable[..., Reject]:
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
    reject = rejection(stored.name, table, stored.fields)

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
    reject = rejection(name, table, fields)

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
    reject, positions = rejection(name, table, columns), table.positions

    def validate(op: Operation[Any]) -> None:
        if (write := write_of(op)).replaced and write.new:
            old, new = write.replaced.unpack().values, write.new.unpack().values
            if changed := [column for column in columns if old[positions[column]] != new[positions[column]]]:
                raise reject(fields=changed)

    return validate
