"""A pushed commit, checked as far as it can be without looking at any stored row."""

import re
from collections.abc import Container, Sequence
from typing import Any

import msgspec

from durable.app.mutations import RowChange
from durable.limits import MAX_KEY_BYTES, Limits
from durable.protocol.bases import Base
from durable.protocol.details import encode_details, is_field_path
from durable.protocol.errors import SyncError, invalid
from durable.protocol.requests import PushCommit, PushOperation
from durable.protocol.rows import Values
from durable.protocol.verdict import Verdict
from durable.schema.columns import render_key
from durable.schema.equality import comparable, with_kept_documents
from durable.schema.fields import Misfit
from durable.schema.layout import Layout
from durable.schema.schema import Schema
from durable.schema.table import Index, Table, with_implicit
from durable.schema.types import KINDS
from durable.storage.rows import LONG_VALUE_BYTES

_WIDEST = Limits()


class Write(msgspec.Struct):
    """One operation of a commit. `payload` is None for a delete."""

    table: Table[Any]
    row_id: str
    base_version: int | None
    payload: bytes | memoryview | None
    layout: Layout
    """The client's."""
    decoded: Values | None = None
    """None for a long row too, which may take four times its bytes once decoded."""
    by_server: bool = False
    """Such a write may move a row to another scope, and is skipped if it changes nothing."""
    if_absent: bool = False
    only: frozenset[int] | None = None
    """The columns that it changes in a stored row, if not all."""
    cascaded_by: str | None = None
    """The name of the reference that has made it. Such a write needs no rights."""
    given: frozenset[int] = frozenset()
    """For a loaded row: the columns that keep their values, though the server would fill them."""
    base: Base | None = None
    """What it was made over, if its client says so."""
    restores: int | None = None
    """For an undo's write, which is stored just as it is: the last version that its row has had."""

    @property
    def values(self) -> Values | None:
        """In the client's layout."""
        return self.decoded or (None if self.payload is None else self.layout.codec.decode(self.payload))


def commit_size(commit: PushCommit) -> int:
    return sum([len(op.payload or b"") + len(op.row_id) for op in commit.operations])


def is_too_long(key: str) -> bool:
    return len(key) > MAX_KEY_BYTES // 4 and len(key.encode()) > MAX_KEY_BYTES


def examine(
    commit: PushCommit, schema: Schema, version: int, limits: Limits, *, fields: bool = True
) -> list[Write] | Verdict:
    """The commit's writes, or the verdict on one that could never be applied. `fields` checks their Python types."""
    writes: list[Write] = []
    size = 0
    try:
        for operation in commit.operations:
            writes.append(_examine(operation, schema, version, limits, fields))
            size += len(operation.payload or b"") + len(operation.row_id)
            if size > limits.commit_bytes:
                writes.pop()
                raise invalid(f"the commit is larger than {limits.commit_bytes} bytes")
    except SyncError as error:
        return Verdict(None, len(commit.operations), len(writes), error.code, error.message)
    except Misfit as misfit:
        return misfit_verdict(operation.table, misfit, len(commit.operations), len(writes))
    return writes


def writes_of(changes: Sequence[RowChange], schema: Schema, limits: Limits) -> list[Write]:
    """The same for writes of the app's own code. Raises Rejected."""
    operations = [
        PushOperation(each.table, each.row_id, "delete" if each.payload is None else "upsert", None, each.payload)
        for each in changes
    ]
    writes = examine(PushCommit("", operations), schema, schema.version, limits)
    if isinstance(writes, Verdict):
        raise Rejected(writes)
    for write, change in zip(writes, changes, strict=True):
        write.by_server, write.base_version, write.if_absent = True, change.if_version, change.if_absent
        if change.columns is not None:
            write.only = frozenset(write.table.positions[name] for name in change.columns)
    return writes


def examine_row(table: Table[Any], values: Values, schema: Schema) -> tuple[str, int]:
    """The id and encoded size of a row from a backup. Raises SyncError if no client could have written it."""
    for column, value in zip(table.columns, values, strict=True):
        # Older code may have stored any text in a column whose type has since been narrowed.
        is_stored_as_sent = column.mapped and column.kind.sql == KINDS[column.type].sql and value is not None
        if not (KINDS[column.type].holds(value) if is_stored_as_sent else column.takes(value)):
            raise invalid(f"the value of {table.name}.{column.name} is no {column.type_name}")
    row_id, payload = render_key(values[table.key_position]), table.codec.encode(values)
    _examine(PushOperation(table.name, row_id, "upsert", None, payload), schema, schema.version, _WIDEST, fields=False)
    return row_id, len(payload)


def _examine(operation: PushOperation, schema: Schema, version: int, limits: Limits, fields: bool) -> Write:
    table = schema.table(operation.table, version)
    if table is None:
        raise SyncError("sync.unknown_table", "the server has no such table")
    if is_too_long(operation.row_id):
        raise invalid(f"the row id is longer than {MAX_KEY_BYTES} bytes")
    layout = table.layout(version)
    if operation.payload is None:
        return Write(table, operation.row_id, None, None, layout)
    if len(operation.payload) > limits.row_bytes:
        raise invalid(f"the row is larger than {limits.row_bytes} bytes")
    payload, values = operation.payload, layout.codec.decode(operation.payload)
    full = layout.widen(values)
    if render_key(full[table.key_position]) != operation.row_id:
        raise invalid("the row id differs from the primary key in the payload")
    if (stored := _as_stored(table, full, fields)) is not full and stored != full:
        full, values = stored, layout.narrow(stored)
        payload = layout.codec.encode(values)
    if (row_id := render_key(full[table.key_position])) != operation.row_id:
        raise invalid(f"the row id must be spelled {row_id}")
    if any(map(is_too_long, table.scopes_of(full).values())):
        raise invalid(f"a scope value is longer than {MAX_KEY_BYTES} bytes")
    if any(value != value for value in values):
        raise invalid("a float is NaN, which SQLite cannot store, here or in any client")
    kept = values if len(payload) <= LONG_VALUE_BYTES else None
    return Write(table, operation.row_id, operation.base_version, payload, layout, kept)


def _as_stored(table: Table[Any], values: Values, fields: bool) -> Values:
    """The codec has checked only the types that the values travel as. Raises Misfit."""
    if not (table.mapped_positions or table.key_parts or table.tenant_wide):
        return values
    stored = list(values[: len(table.row.__struct_fields__)])
    for at in table.mapped_positions if fields else ():
        stored[at] = table.columns[at].checked(values[at])
    return with_implicit(table, tuple(stored))


def changed_values(table: Table[Any], values: Values, given: Any, returned: object, kept: Container[int]) -> Values:
    """The row that a hook has returned for the one `given`. Raises Misfit, or ValueError for a bug."""
    if not isinstance(returned, table.row):
        raise ValueError(f"before_write must return a {table.row.__name__}")
    changed = list(values)
    for at, (was, now) in enumerate(zip(*map(msgspec.structs.astuple, (given, returned)), strict=True)):
        if at not in kept and (now is not was or table.columns[at].mapped == "document"):  # That may change in place.
            changed[at] = table.columns[at].stored(now)
    if any(changed[at] != values[at] for at in (table.key_position, *table.key_parts)):
        raise ValueError("before_write cannot change a row's primary key")
    if any(map(is_too_long, table.scopes_of(tuple(changed)).values())):
        raise ValueError(f"before_write has given a scope value of more than {MAX_KEY_BYTES} bytes")
    return with_kept_documents(table, values, tuple(changed))


def misfit_verdict(table: str, misfit: Misfit, operations: int, index: int) -> Verdict:
    """The protocol's field paths have no places in lists, so only the message gives those."""
    paths = filter(is_field_path, (re.sub(r"\[.*?\]", "", misfit.path), re.split(r"[.[]", misfit.path)[0]))
    details = encode_details({"reason": "invalid_value", **next(({"fieldPaths": [path]} for path in paths), {})})
    return Verdict(None, operations, index, "sync.invalid_request", f"the value of {table}.{misfit}", details)


def unique_keys(table: Table[Any], values: Values) -> list[tuple[Index, Values]]:
    """The row's key in each unique index. A key with a null in it collides with nothing, as in SQL."""
    values = comparable(table, values)
    keys = ((index, tuple([values[table.positions[name]] for name in index.columns])) for index in table.unique_indexes)
    return [(index, key) for index, key in keys if None not in key]


class Rejected(Exception):
    """Ends the staging of a commit with its verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.code)
        self.verdict = verdict
