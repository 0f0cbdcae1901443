"""Columns, as the fields of a msgspec struct declare them."""

import math
import types
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.rows import ColumnType, Value, WireColumn

T = TypeVar("T")


class SchemaError(ValueError):
    """A declaration that cannot be served."""


if TYPE_CHECKING:
    # msgspec passes `frozen` on to subclasses. Type checkers would have each of them repeat it.
    class Row(msgspec.Struct): ...

else:

    class Row(msgspec.Struct, frozen=True):
        """The base of a table's row type. Each field is a column, in wire order."""


@dataclass(frozen=True)
class _Text:
    type: ColumnType


@dataclass(frozen=True)
class Crdt:
    """Marks a `bytes` field that the server merges: `Annotated[bytes, Crdt("yjs-doc")]`."""

    merger: str = "yjs-doc"


@dataclass(frozen=True)
class Encrypted:
    """Marks a `bytes` field that clients encrypt, with the type of its plain text."""

    declared: ColumnType = "string"


@dataclass(frozen=True)
class Since:
    """Marks a nullable field with the schema version that added it. Older clients do not see it."""

    version: int


@dataclass(frozen=True)
class Named:
    """Gives a field's column a name that is no Python identifier."""

    name: str


Json = Annotated[str, _Text("json")]
"""The text of a JSON document, kept byte for byte."""
BlobRef = Annotated[str, _Text("blob_ref")]
"""The JSON text that names an uploaded blob."""

_BY_PYTHON_TYPE: dict[Any, ColumnType] = {
    str: "string",
    int: "integer",
    float: "float",
    bool: "boolean",
    bytes: "bytes",
}
TEXT_TYPES = frozenset({"string", "json", "blob_ref"})
BYTES_TYPES = frozenset({"bytes", "crdt"})
KEY_TYPES = frozenset({"string", "integer", "boolean"})


class Column(WireColumn, frozen=True, omit_defaults=True):
    since: int = 1
    merger: str | None = None
    encrypted: ColumnType | None = None

    def holds(self, value: object) -> bool:
        """Whether a non-null Python value has this column's type."""
        if self.type in TEXT_TYPES:
            return isinstance(value, str)
        if self.type in BYTES_TYPES:
            return isinstance(value, bytes)
        if isinstance(value, bool) or self.type == "boolean":
            return isinstance(value, bool) and self.type == "boolean"
        if isinstance(value, int):
            return abs(value) <= MAX_SAFE_INTEGER
        return self.type == "float" and isinstance(value, float) and value == value

    def takes(self, value: object) -> bool:
        """As `holds`, for a value that may be null."""
        return self.nullable if value is None else self.holds(value)

    def parse_key(self, text: str) -> Value:
        """The value that `render_key` turns into `text`, or None when this column has no such value."""
        if self.type == "boolean":
            return {"true": True, "false": False}.get(text)
        if self.type != "integer":
            return text
        try:
            number = int(text[:20])
        except ValueError:
            return None
        return number if str(number) == text and self.holds(number) else None


def render_key(value: Value) -> str:
    """A primary key or scope value as the wire spells it. Null is the empty string, which nobody holds."""
    if isinstance(value, str):
        return value
    return "" if value is None else str(value).lower()


def _unwrap(annotation: Any) -> tuple[Any, bool, list[Any]]:
    """The bare type, whether it is nullable, and its marks."""
    nullable, marks = False, []
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, *more = arguments
            marks += more
        elif origin in (Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
            nullable = True
            (annotation,) = (argument for argument in arguments if argument is not type(None))
        else:
            return annotation, nullable, marks


def _column_name(name: str, annotation: Any) -> str:
    return next((mark.name for mark in reversed(_unwrap(annotation)[2]) if isinstance(mark, Named)), name)


def columns_of(row: type[msgspec.Struct]) -> tuple[Column, ...]:
    """The columns of a table's or a query's row type, in the order of its fields."""
    return tuple(column_of(field.encode_name, field.type) for field in msgspec.structs.fields(row))


@lru_cache(maxsize=256)
def _field_names(row: type[msgspec.Struct]) -> tuple[dict[str, str], set[str]]:
    """Each field's name by its column's, and the names of the required floats."""
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(row)}
    floats = {name for name, annotation in fields.items() if _unwrap(annotation)[:2] == (float, False)}
    return {_column_name(name, annotation): name for name, annotation in fields.items()}, floats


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
    return msgspec.convert(values, row)


def column_of(name: str, annotation: Any) -> Column:
    """Raises SchemaError with a cause that reads on from the table's name."""
    column_name = _column_name(name, annotation)
    annotation, nullable, marks = _unwrap(annotation)
    if get_origin(annotation) is not None or annotation not in _BY_PYTHON_TYPE:
        raise SchemaError(
            f"column {name!r} has the type {annotation!r}; use str, int, float, bool, bytes, Json, BlobRef or "
            "Annotated[bytes, Crdt()], with '| None' if it is nullable"
        )
    fields: dict[str, Any] = {"name": column_name, "type": _BY_PYTHON_TYPE[annotation]}
    for mark in marks:
        if isinstance(mark, Crdt | Encrypted) and (fields["type"] != "bytes" or "encrypted" in fields):
            raise SchemaError(f"column {name!r} must be plain bytes to be marked {type(mark).__name__}")
        if isinstance(mark, _Text):
            fields["type"] = mark.type
        elif isinstance(mark, Crdt):
            fields.update(type="crdt", merger=mark.merger)
        elif isinstance(mark, Encrypted):
            fields["encrypted"] = mark.declared
        elif isinstance(mark, Since):
            fields["since"] = mark.version
        elif isinstance(mark, msgspec.Meta):
            raise SchemaError(f"column {name!r} has a msgspec.Meta, which nothing would enforce; write a validator")
    return Column(nullable=nullable, **fields)
