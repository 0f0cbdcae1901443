"""Columns, as the fields of a msgspec struct declare them."""

import math
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, Union, dataclass_transform, get_args, get_origin

import msgspec

from durable.errors import DurableError
from durable.protocol.rows import ColumnType, Value, Values, WireColumn
from durable.schema.types import KINDS, Kind, TextOf

T = TypeVar("T")


class SchemaError(DurableError, ValueError):
    """A declaration that cannot be served."""


if TYPE_CHECKING:
    # msgspec passes `frozen` on to subclasses. Type checkers must be told so.
    @dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
    class Row(msgspec.Struct, frozen=True):
        """The base of a table's row type."""

else:

    class Row(msgspec.Struct, frozen=True):
        """The base of a table's row type. Each field is a column, in wire order."""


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


class Column(WireColumn, frozen=True, omit_defaults=True):
    """A column, with what its marks say."""

    since: int = 1
    merger: str | None = None
    encrypted: ColumnType | None = None
    mapped: str | None = None

    @property
    def type_name(self) -> str:
        return self.mapped or self.type

    @property
    def kind(self) -> Kind:
        return KINDS[self.mapped or self.type]

    def to_wire(self, value: object) -> Value:
        return None if value is None else self.kind.to_wire(value)

    def holds(self, value: object) -> bool:
        """Whether a non-null value, as the wire has it, has this column's type."""
        return self.kind.holds(value)

    def takes(self, value: object) -> bool:
        """As `holds`, for a value that may be null."""
        return self.nullable if value is None else self.holds(value)

    def parse_key(self, text: str) -> Value:
        """The value that `render_key` turns into `text`, or None when this column has no such value."""
        return self.kind.parse_key(text)


def sqlite_reader(columns: Iterable[Column]) -> Callable[[Iterable[Value]], Values]:
    """What turns a record from a replica or an image into a row's values."""
    readers = [(at, read) for at, column in enumerate(columns) if (read := column.kind.reader())]

    def read_row(record: Iterable[Value]) -> Values:
        values = list(record)
        for at, read in readers:
            if values[at] is not None:
                values[at] = read(values[at])
        return tuple(values)

    return read_row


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
    kind = next((each for each in KINDS.values() if each.annotation is annotation), None)
    if kind is None:
        raise SchemaError(
            f"column {name!r} has the type {annotation!r}; use str, int, float, bool, bytes, Json, BlobRef or "
            "Annotated[bytes, Crdt()], with '| None' if it is nullable"
        )
    fields: dict[str, Any] = {"name": column_name, "type": kind.name, "mapped": kind.mapped}
    for mark in marks:
        if isinstance(mark, Crdt | Encrypted) and (fields["type"] != "bytes" or "encrypted" in fields):
            raise SchemaError(f"column {name!r} must be plain bytes to be marked {type(mark).__name__}")
        if isinstance(mark, TextOf):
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
