"""Columns, as the fields of a msgspec struct declare them."""

import math
import operator
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NewType,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

import msgspec

from durable.errors import DurableError
from durable.protocol.rows import ColumnType, Value, Values, WireColumn
from durable.schema.fields import Field, Misfit, is_unknown, kind_of
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.types import KINDS, Kind, StoredAs, TextOf

_TIMES = ("date", "datetime", "epoch_millis")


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
    """Marks a field with the schema version that added it. Older clients do not see it.

    It must be nullable, or have a default for the rows that lack it.
    """

    version: int


@dataclass(frozen=True)
class RenamedFrom:
    """Marks a field with the name that its column had before a schema version. Older clients go on using that."""

    name: str
    version: int


@dataclass(frozen=True)
class Named:
    """Gives a field's column a name that is no Python identifier."""

    name: str


@dataclass(frozen=True, eq=False)  # `Annotated` reuses equal marks, and would take a default of 1 for one of True.
class Recorded:
    """Brings back what a migration recorded of a column, and its annotation cannot say."""

    values: str | None
    default: Any


class Column(WireColumn, frozen=True, omit_defaults=True):
    """A column, with what its marks say."""

    since: int = 1
    merger: str | None = None
    encrypted: ColumnType | None = None
    mapped: str | None = None
    renamed: tuple[tuple[int, str], ...] = ()
    """Each version that changed its name, in order, with the name before."""
    default: Any = None
    """For a required column that rows have lacked: its value in them."""
    values: str | None = None
    """As migrations record it: the JSON Schema of what `field` asks beyond the type."""
    field: Any = None
    """Its `Field`, if the Python type is not the wire's. It is never recorded."""

    def placeholder(self) -> Value:
        """A plain value of its type, for a row that needs one and has no use for it."""
        asked = msgspec.json.decode(self.recorded().values or "{}")
        if self.type == "json":
            return "[]" if asked.get("type") == "array" else "{}"
        zero = self.kind.zero.strip("'")
        plain = {"string": zero, "integer": 0, "float": 0.0, "boolean": False}.get(self.type, b"")
        value: Value = asked.get("enum", [plain])[0]
        return value

    def name_at(self, version: int) -> str:
        return next((name for changed, name in self.renamed if version < changed), self.name)

    def recorded(self) -> "Column":
        asked = self.field and self.field.json_schema()
        values = self.values or (asked and msgspec.json.encode(asked, order="sorted").decode())
        return msgspec.structs.replace(self, field=None, values=values or None)

    @property
    def type_name(self) -> str:
        return self.mapped or self.type

    @property
    def kind(self) -> Kind:
        return MAPPED_KINDS[self.mapped] if self.mapped else KINDS[self.type]

    def to_python(self, value: Value) -> Any:
        return value if value is None or self.field is None else self.field.to_python(value)

    def to_wire(self, value: Any) -> Any:
        return value if value is None or self.field is None else self.field.to_wire(value)

    def checked(self, value: Any) -> Any:
        """A value from the wire, as it is stored. Raises Misfit, whose text reads on from the table's name."""
        if value is None or self.field is None:
            if not self.takes(value):
                raise Misfit(f"{self.name} is no {self.type_name}", self.name)
            return value
        try:
            return self.field.checked(value)
        except Misfit as misfit:
            path = f"{self.name}{misfit.path}"[:200]
            raise Misfit(f"{path} does not fit: {str(misfit)[:300]}", path) from None

    def stored(self, value: object) -> Any:
        """The same for a Python value."""
        return self.to_wire(value) if self.field and is_unknown(value) else self.checked(self.to_wire(value))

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


def unwrap(annotation: Any) -> tuple[Any, bool, list[Any]]:
    """The bare type, whether it is nullable, and its marks."""
    nullable, marks = False, []
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, *more = arguments
            marks += more
        elif origin in (Union, types.UnionType) and type(None) in arguments:
            nullable, annotation = True, reduce(operator.or_, (each for each in arguments if each is not type(None)))
        elif isinstance(annotation, NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        else:
            return annotation, nullable or (origin is Literal and None in arguments), marks


def name_of(name: str, annotation: Any) -> str:
    return next((mark.name for mark in reversed(unwrap(annotation)[2]) if isinstance(mark, Named)), name)


def columns_of(row: type[msgspec.Struct]) -> tuple[Column, ...]:
    """The columns of a table's or a query's row type, in the order of its fields."""
    return tuple(column_of(field.encode_name, field.type) for field in msgspec.structs.fields(row))


def with_default(column: Column, field: msgspec.structs.FieldInfo) -> Column:
    """For a required column that older rows and clients lack. Raises SchemaError."""
    if column.default is not None:
        return column
    if field.required or column.kind.sql == "BLOB" or column.type == "blob_ref":
        more = "" if column.kind.sql == "BLOB" or column.type == "blob_ref" else " or have a default"
        raise SchemaError(f"column {column.name!r} must be nullable{more}, since older clients do not send it")
    has_factory = field.default is msgspec.NODEFAULT
    try:
        first, second = (column.stored(field.default_factory() if has_factory else field.default) for _ in range(2))
    except Misfit as misfit:
        raise SchemaError(f"the default of {misfit}") from None
    if first != second or first in (math.inf, -math.inf) or (has_factory and column.mapped in _TIMES):
        raise SchemaError(
            f"the default of {column.name!r} is also that of all older rows, so it must be one finite value"
        )
    return msgspec.structs.replace(column, default=float(first) if column.type == "float" else first)


def column_of(name: str, annotation: Any) -> Column:
    """Raises SchemaError with a cause that reads on from the table's name."""
    column_name = name_of(name, annotation)
    annotation, nullable, marks = unwrap(annotation)
    kind = next((MAPPED_KINDS[mark.mapped] for mark in marks if isinstance(mark, StoredAs)), kind_of(annotation))
    if kind is None:
        raise SchemaError(
            f"column {name!r} has the type {annotation!r}; use str, int, float, bool, bytes, Json, BlobRef, "
            "datetime, date, UUID, Decimal, a Literal or Enum of text or of integers, a struct, a list or a dict, "
            "with '| None' if it is nullable"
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
        elif isinstance(mark, Recorded):
            fields.update(values=mark.values, default=mark.default)
        elif isinstance(mark, RenamedFrom):
            if type(mark.version) is not int or mark.version in dict(fields.get("renamed", ())):
                raise SchemaError(f"column {name!r} needs a schema version of its own in each RenamedFrom")
            fields["renamed"] = tuple(sorted([*fields.get("renamed", ()), (mark.version, mark.name)]))
    constraints = tuple(mark for mark in marks if isinstance(mark, msgspec.Meta))
    if constraints and (fields["type"] == "crdt" or "encrypted" in fields):
        raise SchemaError(f"column {name!r} has a msgspec.Meta, but its bytes are merged or encrypted")
    if constraints or kind.mapped or kind.annotation is not annotation:
        try:
            fields["field"] = Field(annotation, kind, constraints)
        except TypeError as error:
            raise SchemaError(f"column {name!r}: {error}") from None
    return Column(nullable=nullable, **fields)
