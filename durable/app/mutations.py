"""The writes that an app's own code makes, from a command or through `Edge.commit`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from durable.errors import DurableError
from durable.protocol.frame import Op
from durable.protocol.requests import PushOperation
from durable.protocol.rows import Values
from durable.schema.columns import render_key
from durable.schema.fields import Misfit
from durable.schema.keys import Key, id_of, or_everyone, scope_texts
from durable.schema.table import R, Table, with_implicit

MAX_COPIED_ROWS = 500


class RowChange(msgspec.Struct, tag="RowChange"):
    """A Put or Delete on its way to the object."""

    table: str
    row_id: str
    payload: bytes | None
    if_version: int | None
    if_absent: bool = False
    columns: list[str] | None = None


class RowCopy(msgspec.Struct, tag="RowCopy"):
    """A Copy on its way to the object."""

    table: str
    scopes: dict[str, list[str]]
    index: str | None
    key: list[Any]
    id_prefix: str
    values: dict[str, Any]
    limit: int


class RowPatch(msgspec.Struct, tag="RowPatch"):
    """A Patch on its way to the object. It has stored values, by their columns' names."""

    table: str
    row_id: str
    values: dict[str, Any]
    if_version: int | None


Change = RowChange | RowCopy | RowPatch
"""The tags cross from Worker to object, also between two versions of the kit, so they outlast the class names."""


class Mutation:
    """A Put, Patch, Delete or Copy. Making one with a wrong argument raises ValueError."""

    _change: Change


class Put(Mutation):
    """Inserts the row, or replaces the stored one.

    `if_version` rejects the commit unless the row has that version, where 0 means absent. `if_absent` leaves a stored
    row alone. `columns` changes only those in a stored row.
    """

    _change: RowChange

    def __init__(
        self,
        table: Table[R],
        row: R,
        *,
        if_version: int | None = None,
        if_absent: bool = False,
        columns: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(row, table.row):
            raise ValueError(f"a row of {table.name!r} is a {table.row.__name__}")
        values, named = stored_values(table, row), None if columns is None else list(columns)
        _check_columns(table, named or ())
        if if_absent and (if_version is not None or named is not None):
            raise ValueError("if_absent goes with neither if_version nor columns")
        payload = table.codec.encode(values)
        self._change = RowChange(
            table.name, render_key(values[table.key_position]), payload, _version(if_version), bool(if_absent), named
        )


class Patch(Mutation):
    """Changes these fields of a stored row, and rejects the commit if there is none. `if_version` is as for a Put."""

    def __init__(self, table: Table[Any], row_id: Key, /, *, if_version: int | None = None, **values: object) -> None:
        columns = dict(zip(table.row.__struct_fields__, table.positions, strict=False))
        if unknown := values.keys() - columns.keys():
            raise ValueError(f"{table.row.__name__} has no field {min(unknown)!r}")
        changed = {columns[name]: _stored(table, columns[name], value) for name, value in values.items()}
        if any(table.positions[name] in (table.key_position, *table.key_parts) for name in changed):
            raise ValueError("a patch cannot change a row's primary key")
        self._change = RowPatch(table.name, id_of(table, row_id), changed, _version(if_version))


class Delete(Mutation):
    """Deletes the row. `if_version` rejects the commit unless the row has that version."""

    def __init__(self, table: Table[Any], row_id: Key, *, if_version: int | None = None) -> None:
        self._change = RowChange(table.name, id_of(table, row_id), None, _version(if_version))


class Copy(Mutation):
    """Copies the rows in `scopes`, or those with `key` in an index, as they were before the commit.

    Each copy has `id_prefix` before its id, and `values` in place of its own. One that exists is left alone. With
    more than `limit` rows to copy, the commit is rejected.
    """

    def __init__(
        self,
        table: Table[Any],
        scopes: Mapping[str, Key | Sequence[Key]] | None = None,
        *,
        index: str | None = None,
        key: Sequence[object] = (),
        id_prefix: str,
        values: Mapping[str, object] | None = None,
        limit: int = 100,
    ) -> None:
        has_text_key = table.columns[table.key_position].type_name == "string" and not table.key_parts
        if not has_text_key or not (isinstance(id_prefix, str) and id_prefix):
            raise ValueError("a copy needs a table whose primary key is text, and an id_prefix")
        if type(limit) is not int or not 1 <= limit <= MAX_COPIED_ROWS:
            raise ValueError(f"a copy's limit must be an integer from 1 to {MAX_COPIED_ROWS}")
        if table.primary_key in (values or {}):
            raise ValueError("a copy's id comes from id_prefix, not from values")
        scopes = scopes if index else or_everyone(table, scopes)
        by_scope = scopes and index is None and scopes.keys() <= table.variables.keys()
        if not by_scope and (scopes or index not in table.indexes or len(key) != len(table.indexes[index].columns)):
            raise ValueError("a copy selects either by the table's scope variables, or by an index and its whole key")
        _check_columns(table, values or ())
        changed = {name: _stored(table, name, value) for name, value in (values or {}).items()}
        if index is not None:
            key = [_to_wire(table, *pair) for pair in zip(table.indexes[index].columns, key, strict=True)]
        wanted = {variable: scope_texts(table, variable, given) for variable, given in (scopes or {}).items()}
        self._change = RowCopy(table.name, wanted, index, list(key), id_prefix, changed, limit)


class Receipt(NamedTuple):
    """Says that a commit is stored."""

    commit_seq: int | None
    """None when nothing changed."""
    replayed: bool
    """Whether the key had been used before. Then this call wrote nothing."""


class CommitRejected(DurableError):
    """The partition refused a commit for good. The same key gives the same answer."""

    def __init__(self, code: str, message: str, index: int) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.index = index
        """Of the write to blame, where each copied row counts as one."""


def changes_of(mutations: Iterable[Mutation]) -> list[Change]:
    if isinstance(mutations, Mutation):
        raise ValueError("give the mutations as a list, also if there is only one")
    found = list(mutations)
    if not all(isinstance(mutation, Put | Patch | Delete | Copy) for mutation in found):
        raise ValueError("a mutation is a Put, a Patch, a Delete or a Copy")
    return [mutation._change for mutation in found]


def pushed(change: Change) -> PushOperation:
    """As a client sends it. Raises ValueError for what the protocol cannot say."""
    if not isinstance(change, RowChange) or change.if_absent or change.columns is not None:
        raise ValueError("a client sends whole rows; Patch, Copy, if_absent and columns work only in a command")
    if change.payload is None and change.if_version is not None:
        raise ValueError("the protocol ignores a delete's if_version; it works only in a command")
    kind: Op = "delete" if change.payload is None else "upsert"
    version = None if change.if_version is None else int(change.if_version)
    return PushOperation(change.table, change.row_id, kind, version, change.payload)


def change_of(put: Put) -> RowChange:
    return put._change


def _version(version: int | None) -> int | None:
    if version is not None and (not isinstance(version, int) or isinstance(version, bool) or not 0 <= version < 2**53):
        raise ValueError("if_version must be an integer of 0 or more")
    return version


def _check_columns(table: Table[Any], names: Iterable[str]) -> None:
    for name in names:
        if name not in table.positions:
            raise ValueError(f"table {table.name!r} has no column {name!r}")


def stored_values(table: Table[R], row: R) -> Values:
    """Raises ValueError for a value that does not fit."""
    fields = zip(table.positions, msgspec.structs.astuple(row), strict=False)
    return with_implicit(table, tuple([_stored(table, *pair) for pair in fields]))


def _to_wire(table: Table[Any], column: str, value: object) -> object:
    return table.columns[table.positions[column]].to_wire(value)


def _stored(table: Table[Any], column: str, value: object) -> Any:
    try:
        return table.columns[table.positions[column]].stored(value)
    except Misfit as misfit:
        raise Misfit(f"the value of {table.name}.{misfit}", misfit.path) from None
