"""Writes as plain objects, from code that has none of the app's Python classes."""

from typing import Any

import msgspec

from durable.app.mutations import Delete, Mutation, Patch, Put
from durable.protocol.rows import Value
from durable.schema.columns import Column
from durable.schema.fields import Misfit
from durable.schema.schema import Schema
from durable.schema.table import Table


class _Write(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    put: str | None = None
    delete: str | None = None
    row: dict[str, Any] | None = None
    id: str | int | tuple[str | int | bool, ...] | None = None
    if_version: int | None = None
    if_absent: bool = False
    columns: list[str] | None = None
    patch: str | None = None
    values: dict[str, Any] | None = None


def mutations_of(schema: Schema, writes: object) -> list[Mutation]:
    """Each is `{put: TABLE, row}`, `{patch: TABLE, id, values}` or `{delete: TABLE, id}`. Raises ValueError."""
    try:
        parsed = msgspec.convert(writes, list[_Write])
    except msgspec.ValidationError as error:
        raise ValueError(f"the writes are not valid: {error}") from None
    return [_mutation(schema, write) for write in parsed]


def _mutation(schema: Schema, write: _Write) -> Mutation:
    if (name := write.put or write.patch or write.delete) is not None and name not in schema.tables:
        raise ValueError(f"the schema has no table {name!r}")
    if (
        write.put
        and write.row is not None
        and write == msgspec.structs.replace(write, delete=None, id=None, patch=None, values=None)
    ):
        table = schema.tables[write.put]
        row = row_of(table, write.row)
        return Put(table, row, if_version=write.if_version, if_absent=write.if_absent, columns=write.columns)
    if write.delete and write.id is not None and write == _Write(None, write.delete, None, write.id, write.if_version):
        return Delete(schema.tables[write.delete], write.id, if_version=write.if_version)
    is_bare = write == _Write(id=write.id, if_version=write.if_version, patch=write.patch, values=write.values)
    if write.patch and write.id is not None and write.values is not None and is_bare:
        table = schema.tables[write.patch]
        return Patch(table, write.id, if_version=write.if_version, **fields_of(table, write.values))
    raise ValueError("a write is {put: TABLE, row} or {delete: TABLE, id}, or {patch: TABLE, id, values}")


def fields_of(table: Table[Any], given: dict[str, Any]) -> dict[str, Any]:
    """Some columns' values, as a client has them, by their fields' names and as Python's."""
    fields = dict(zip(table.positions, table.row.__struct_fields__, strict=False))
    if unknown := given.keys() - fields.keys():
        raise ValueError(f"table {table.name!r} has no column {min(unknown)!r}")
    columns = ((table.columns[table.positions[name]], value) for name, value in given.items())
    return {fields[column.name]: column.to_python(_value(table, column, value)) for column, value in columns}


def row_of(table: Table[Any], given: dict[str, Any]) -> Any:
    """`given` has the columns' names, and values as a client has them. A field's default stands in for one left out."""
    if unknown := given.keys() - table.positions.keys():
        raise ValueError(f"table {table.name!r} has no column {min(unknown)!r}")
    values: list[Value] = []
    for column, field in zip(table.columns, msgspec.structs.fields(table.row), strict=False):
        if column.name in given or field.required:
            values.append(_value(table, column, given.get(column.name)))
        else:
            has_factory = field.default is msgspec.NODEFAULT
            values.append(column.to_wire(field.default_factory() if has_factory else field.default))
    return table.to_row(tuple(values))


def _value(table: Table[Any], column: Column, given: Any) -> Value:
    value: Value = bytes(given) if isinstance(given, memoryview) else given
    if column.type == "float" and type(value) is int:
        value = float(value)  # JavaScript has one kind of number.
    try:
        stored: Value = column.checked(column.to_wire(value))
    except Misfit as misfit:
        raise ValueError(
            f"the value of {table.name}.{f'{column.name} is missing' if value is None else misfit}"
        ) from None
    return stored
