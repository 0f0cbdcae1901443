"""A row's values from what SQLite holds, with all that is wrong with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable.protocol.errors import SyncError
from durable.protocol.jsontext import blob_id, is_json
from durable.protocol.rows import Value, Values
from durable.schema import ddl
from durable.schema.columns import Column, render_key
from durable.schema.fields import Misfit
from durable.schema.table import Table, with_implicit
from durable.storage import cells
from durable.storage.cells import Cell


class Examined(NamedTuple):
    """`values` is None if there are `problems`."""

    key: Cell
    version: Cell
    values: Values | None
    problems: list[str]

    @property
    def row_id(self) -> str:
        return self.key if isinstance(self.key, str) else ascii(self.key)


def examine(table: Table[Any], record: Sequence[Any]) -> Examined:
    """Takes the selected cells of the stored columns and of the version."""
    *stored, version = map(cells.parse, record)
    held = {column.name: cell for column, cell in zip(ddl.stored_columns(table), stored, strict=True)}
    key, problems = held[ddl.key_column(table).name], list[str]()
    values = [_from_cell(column, held.get(column.name)) for column in table.columns]
    if table.payload_only:
        apart, values = values, _from_payload(table, held[ddl.PAYLOAD.name], held[ddl.PAYLOAD_SCHEMA.name])
        if not values or any(
            column.name in held and apart[at] != values[at] for at, column in enumerate(table.columns)
        ):
            return Examined(key, version, None, ["its payload cannot be decoded, or differs from its own columns"])
    problems += filter(None, map(_problem, table.columns, values))
    if type(version) is not int or version < 1:
        problems.append(f"{ddl.VERSION} is no positive integer")
    declared = tuple(values[: len(table.row.__struct_fields__)])
    if not problems and (
        render_key(values[table.key_position]) != key or with_implicit(table, declared) != tuple(values)
    ):
        problems.append("its row id, or a column that the kit adds, does not follow from its other columns")
    return Examined(key, version, None if problems else tuple(values), problems)


def _from_cell(column: Column, cell: Cell) -> Value:
    if type(cell) is not int:
        return cell
    if column.type == "boolean" and cell in (0, 1):
        return bool(cell)
    return str(cell) if column.mapped == "int64" else cell


def _from_payload(table: Table[Any], payload: Cell, version: Cell) -> list[Value]:
    if not isinstance(payload, bytes) or not isinstance(version, int) or version < 1:
        return []
    try:
        layout = table.layout(version)
        return list(layout.widen(layout.codec.decode(payload)))
    except SyncError:
        return []


def _problem(column: Column, value: Value) -> str | None:
    if isinstance(value, str) and column.type == "json" and not is_json(value):
        return f"{column.name} is not valid JSON"
    if isinstance(value, str) and column.type == "blob_ref" and blob_id(value) is None:
        return f"{column.name} is no reference to a blob"
    try:
        is_canonical = column.checked(value) == value or column.mapped == "document"
    except Misfit as misfit:
        return str(misfit)
    return None if is_canonical else f"{column.name} is not spelled as the kit stores a {column.type_name}"
