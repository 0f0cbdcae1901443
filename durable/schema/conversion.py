"""Making structs of a query's rows and an operation's parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from durable.schema.columns import Column, Row, SchemaError, column_of, name_of, unwrap

T = TypeVar("T")


@lru_cache(maxsize=256)
def _field_names(row: type[msgspec.Struct]) -> tuple[dict[str, str], set[str]]:
    """Each field's name by its column's, and the names of the required floats."""
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(row)}
    floats = {name for name, annotation in fields.items() if unwrap(annotation)[:2] == (float, False)}
    return {name_of(name, annotation): name for name, annotation in fields.items()}, floats


@lru_cache(maxsize=256)
def _typed_columns(struct: type[msgspec.Struct]) -> dict[str, Column]:
    """For the fields whose Python type is not the wire's."""
    found = {}
    for field in msgspec.structs.fields(struct):
        with suppress(SchemaError):
            if (column := column_of(field.encode_name, field.type)).field:
                found[field.encode_name] = column
    return found


def _convert(value: Any, annotation: Any, column: Column | None) -> Any:
    return column.to_python(value) if column and column.takes(value) else msgspec.convert(value, annotation)


def from_wire(values: Mapping[str, Any], struct: type[msgspec.Struct], *, documents: bool = True) -> dict[str, Any]:
    """Converts those fields' values whose form on the wire msgspec does not know."""
    converted = dict(values)
    for name, column in _typed_columns(struct).items():
        is_foreign = column.mapped in ("int64", "epoch_millis") or (documents and column.mapped == "document")
        if is_foreign and column.holds(values.get(name)):
            converted[name] = column.to_python(values[name])
    return converted


def convert_row(values: Mapping[str, Any], row: type[T]) -> T:
    """A query's row as an instance of `row`.

    Its keys are the columns' names, or the fields' if the SQL chose those. Null in a required float is NaN.
    """
    if isinstance(row, type) and issubclass(row, msgspec.Struct):
        names, floats = _field_names(row)
        if not values.keys() & names.keys() < values.keys() & names.values():
            others = {key: value for key, value in values.items() if key not in names}
            values = others | {names[key]: value for key, value in values.items() if key in names}
        values = {key: math.nan if value is None and key in floats else value for key, value in values.items()}
        if issubclass(row, Row) and (typed := _typed_columns(row)):
            # As a replica makes it, with no constraints applied. msgspec would refuse those of a Decimal.
            given = (
                (field, values[field.encode_name])
                for field in msgspec.structs.fields(row)
                if field.encode_name in values
            )
            return row(
                **{field.name: _convert(value, field.type, typed.get(field.encode_name)) for field, value in given}
            )
        values = from_wire(values, row)
    return msgspec.convert(values, row)
