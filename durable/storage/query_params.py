"""How the typed parameters of an app's query are bound: a scalar as itself, and a collection as JSON."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import inspect

from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.operations import bad_request
from durable.schema.columns import Column, SchemaError, column_of
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.time_sql import TIMES
from durable.schema.types import Kind, finite
from durable.storage.database import Param, to_json

Binding = Literal["text", "float", "integer", "bytes", "mixed", "json"]

_BINDINGS: dict[Binding, tuple[type[inspect.Type], ...]] = {
    "text": (
        *(inspect.StrType, inspect.UUIDType, inspect.DecimalType),
        *(inspect.DateTimeType, inspect.DateType, inspect.TimeType, inspect.TimeDeltaType),
    ),
    "float": (inspect.FloatType,),
    "integer": (inspect.IntType, inspect.BoolType),
    "bytes": (inspect.BytesType, inspect.ByteArrayType, inspect.MemoryViewType),
    "json": (
        *(inspect.CollectionType, inspect.TupleType, inspect.NamedTupleType),
        *(inspect.DictType, inspect.TypedDictType, inspect.DataclassType, inspect.StructType),
    ),
}
# D1 binds every number as a float. The plus takes away the cast's affinity.
_SQL: dict[Binding, str] = {
    "integer": "(+CAST({0} AS INTEGER))",
    "bytes": "unhex({0})",
    "mixed": "iif(typeof({0}) = 'real' AND {0} = CAST({0} AS INTEGER), CAST({0} AS INTEGER), {0})",
}
_JSON_READER = re.compile(r"jsonb?(_(each|tree|extract|type|array_length))?\(")
_UNQUOTING = ("->>'$'", ",'$')")


def _members(kind: inspect.Type) -> list[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        return _members(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [member for each in kind.types for member in _members(each)]
    return [] if isinstance(kind, inspect.NoneType) else [kind]


def _binding(kind: inspect.Type) -> Binding | None:
    if isinstance(kind, inspect.AnyType) or kind == inspect.CustomType(object):
        return "mixed"
    if isinstance(kind, inspect.LiteralType | inspect.EnumType):
        values = kind.values if isinstance(kind, inspect.LiteralType) else [each.value for each in kind.cls]
        return "text" if all(isinstance(value, str) for value in values) else "mixed"
    return next((binding for binding, kinds in _BINDINGS.items() if isinstance(kind, kinds)), None)


class Parameter:
    """One field of a query's parameters."""

    def __init__(self, field: msgspec.structs.FieldInfo) -> None:
        self.name = field.name
        self._field = field
        try:
            self._members = _members(inspect.type_info(field.type))
        except TypeError as error:
            raise SchemaError(f"the parameter {self.name!r} has a type that cannot be decoded: {error}") from None
        self.column: Column | None = None
        """For one of a column's type."""
        with suppress(SchemaError):
            self.column = column_of(self.name, field.type)
        self._as_stored: dict[type, Kind] = {}

    def compare_with(self, named: Sequence[Column], uses: Sequence[Column | None]) -> None:
        """Has times and decimals spelled as columns store them. Takes those that the SQL names, and each use's own."""
        mapped = {column.mapped for column in named}
        if "decimal" in mapped:
            self._as_stored[Decimal] = MAPPED_KINDS["decimal"]
        if not uses or "DateTimeType" not in repr(self._members):
            return
        times = {column.mapped if column.mapped in TIMES else None for column in uses if column}
        if self.column and self.column.mapped == "epoch_millis":
            times.add("epoch_millis")
        times = times or {name for name in mapped if name in TIMES}
        if len(times) > 1:
            raise SchemaError(
                f"the parameter {self.name!r} meets times that are stored in different ways; "
                "give each column a parameter of its own, and compare it with that directly"
            )
        if name := next(iter(times), None):
            self._as_stored[datetime] = MAPPED_KINDS[name]

    def binding(self, before: str, after: str) -> Binding:
        """For one use in the SQL, given the two tokens before it and the few after, without spaces."""
        found = {_binding(member) for member in self._members}
        if "json" in found or self._is_read_as_json(before, after):
            return "json"
        if (kind := self._as_stored.get(datetime)) and kind.name == "integer" and self._is_time():
            return "integer"
        if None in found or ("bytes" in found and len(found) > 1):
            raise SchemaError(
                f"the parameter {self.name!r} has the type {self._field.type!r}, which is no scalar or collection"
            )
        return (found.pop() if len(found) == 1 else None) or "mixed"

    def _is_time(self) -> bool:
        return all(isinstance(member, inspect.DateTimeType) for member in self._members)

    def _is_read_as_json(self, before: str, after: str) -> bool:
        """A value of a column's type is always bound as it is. So is other text that may be a JSON document."""
        if not _JSON_READER.fullmatch(before.lower()) and not after.startswith("->"):
            return False
        with suppress(SchemaError):
            annotation = self._field.type
            if not column_of(
                self.name, annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation
            ).field:
                return False
        return after.startswith(_UNQUOTING) or not all(isinstance(each, inspect.StrType) for each in self._members)

    def value(self, params: msgspec.Struct, sent: Mapping[str, object]) -> Any:
        """In plain types. Beside `str` columns, a time keeps the client's spelling, which its rows have too."""
        value, text = self._stored(getattr(params, self.name)), sent.get(self._field.encode_name)
        if isinstance(value, datetime | time) and isinstance(text, str):
            with suppress(msgspec.ValidationError):
                if msgspec.convert(text, type(value)) == value:
                    return text
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        return None if value is msgspec.UNSET else msgspec.to_builtins(value)

    def _stored(self, value: Any) -> Any:
        if self._as_stored and isinstance(value, list | tuple | set | frozenset):
            return [self._stored(each) for each in value]
        try:
            return kind.canonical(kind.to_wire(value)) if (kind := self._as_stored.get(type(value))) else value
        except ValueError as error:
            raise bad_request(f"the parameter {self.name!r} is not valid: {error}") from None

    def bound(self, binding: Binding, value: Any) -> Param:
        if value is None:
            return None
        if binding == "json" or isinstance(value, list | tuple | dict):
            return to_json(value)
        if isinstance(value, bytes) and binding == "bytes":
            return value.hex()
        if binding == "integer" and self.column and self.column.mapped == "int64" and -(2**63) <= value < 2**63:
            return str(value)
        if isinstance(value, bytes) or (isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER):
            raise bad_request(f"the parameter {self.name!r} is out of range")
        return finite(value) if isinstance(value, float) else int(value) if isinstance(value, bool) else value


def placeholder(binding: Binding, number: int) -> str:
    return _SQL.get(binding, "{0}").format(f"?{number}")
