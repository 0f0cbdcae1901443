"""A field whose Python type says more than its column's: its conversions, and the check of its values."""

import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import inspect

from durable.errors import Unavailable
from durable.protocol.rows import Value
from durable.schema import decimals
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.types import KINDS, Kind

_DOCUMENTS = (
    *(inspect.StructType, inspect.DataclassType, inspect.TypedDictType, inspect.DictType),
    *(inspect.CollectionType, inspect.TupleType, inspect.NamedTupleType),
)
_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_PLACE = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$(.*)`)?", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`")


class Misfit(ValueError):
    """A value that its field cannot hold. `path` leads on from the column's name, as in `[2].price`."""

    def __init__(self, cause: str, path: str = "") -> None:
        super().__init__(cause)
        self.path = path


class _UnknownText(str):
    """A stored value that this declaration does not know, such as an enum's newer one. It can be written back."""

    __slots__ = ()


class _UnknownInteger(int):
    """The same, for a number."""


def is_unknown(value: object) -> bool:
    return isinstance(value, _UnknownText | _UnknownInteger)


def choices_of(annotation: Any) -> tuple[Any, ...] | None:
    """The values of a Literal or an Enum."""
    if get_origin(annotation) is Literal:
        return tuple(
            each.value if isinstance(each, Enum) else each for each in get_args(annotation) if each is not None
        )
    is_enum = isinstance(annotation, type) and issubclass(annotation, Enum)
    return tuple(member.value for member in annotation) if is_enum else None


def kind_of(annotation: Any) -> Kind | None:
    """For an annotation without its marks."""
    if (choices := choices_of(annotation)) is not None:
        found = set(map(type, choices))
        annotation = found.pop() if found in ({str}, {int}) else None
    if kind := next((each for each in (KINDS | MAPPED_KINDS).values() if each.annotation is annotation), None):
        return kind
    with suppress(TypeError):
        info = inspect.type_info(annotation)
        members = info.types if isinstance(info, inspect.UnionType) else (info,)
        if all(isinstance(each.type if isinstance(each, inspect.Metadata) else each, _DOCUMENTS) for each in members):
            return MAPPED_KINDS["document"]
    return None


@dataclass(frozen=True)
class Field:
    """Its methods never see null. Making one raises TypeError for constraints that do not suit the type."""

    annotation: Any
    kind: Kind
    constraints: tuple[msgspec.Meta, ...] = ()

    def __post_init__(self) -> None:
        if self.kind.mapped == "decimal":
            if any(each.pattern or each.min_length or each.max_length or each.tz for each in self.constraints):
                raise TypeError("a Decimal takes only gt, ge, lt, le and multiple_of")
        elif inspect.type_info(self._constrained) == inspect.DateTimeType(tz=False):
            raise TypeError("a stored time always has an offset")

    @cached_property
    def _constrained(self) -> Any:
        return Annotated[self.annotation, *self.constraints] if self.constraints else self.annotation

    @cached_property
    def _is_document(self) -> bool:
        return self.kind.mapped == "document"

    @cached_property
    def _has_decimals(self) -> bool:
        return "DecimalType" in repr(inspect.type_info(self.annotation))

    @cached_property
    def choices(self) -> tuple[Any, ...] | None:
        return choices_of(self.annotation)

    def to_python(self, value: Any) -> object:
        try:
            if self._is_document:
                return msgspec.json.decode(value, type=self.annotation)
            return self.kind.to_python(value) if self.choices is None else self._choice(value)
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError):
            return _UnknownText(value) if isinstance(value, str) else _UnknownInteger(value)

    def to_wire(self, value: Any) -> Any:
        """What it does not know stays as it is, for `checked` to judge."""
        if is_unknown(value):
            return str(value) if isinstance(value, str) else int(value)
        if self._is_document and not isinstance(value, str):
            with suppress(TypeError, ValueError, RecursionError):
                return msgspec.json.encode(value).decode()
        return value.value if isinstance(value, Enum) else self.kind.to_wire(value)

    def checked(self, value: object) -> Value:
        """A value from the wire, as it is stored. Raises Misfit."""
        try:
            if self._is_document and isinstance(value, str):
                self._check_document(value)
                return value
            stored = self.kind.canonical(value)
            if self.choices is not None:
                return self.to_wire(self._choice(stored))  # type: ignore[no-any-return]
            if self.kind.mapped == "decimal":
                self._check_decimal(Decimal(str(stored)))
            elif self.constraints:
                msgspec.convert(self.kind.to_python(stored), self._constrained)
            return stored
        except msgspec.ValidationError as error:
            cause, path = (_PLACE.fullmatch(str(error)) or _PLACE.match("")).groups("")  # type: ignore[union-attr]
            named = _NAMED_FIELD.fullmatch(cause)
            raise Misfit(cause, f"{path}.{named[1]}" if named else path) from None
        except (Misfit, MemoryError, OSError, Unavailable):
            raise
        except Exception as error:  # A struct's own __post_init__ may raise anything.
            raise Misfit(str(error)) from None

    def json_schema(self) -> dict[str, Any] | None:
        """What it asks of a value beyond the column's type, if anything."""
        if self.kind.mapped == "decimal":
            return {name: str(bound) for name, bound in self._decimal_constraints} or None
        if self.choices is not None:
            return {"enum": sorted(self.choices)}
        return msgspec.json.schema(self._constrained) if self.constraints or self._is_document else None

    def _choice(self, value: Any) -> object:
        with suppress(ValueError):
            if isinstance(self.annotation, type):
                return self.annotation(value)
            if value in (self.choices or ()):
                return value
        raise ValueError(f"it is none of {', '.join(map(repr, self.choices or ()))}")

    def _check_document(self, text: str) -> None:
        document = msgspec.json.decode(text, type=self._constrained)
        if self._has_decimals:
            for path in _infinite_decimals(msgspec.to_builtins(document, builtin_types=[Decimal]), ""):
                raise Misfit("it is no finite number", path)

    @cached_property
    def _decimal_constraints(self) -> list[tuple[str, Decimal]]:
        """msgspec has these for integers and floats only."""
        given = ((name, getattr(each, name)) for each in self.constraints for name in (*_BOUNDS, "multiple_of"))
        return [(name, Decimal(str(bound))) for name, bound in given if bound is not None]

    def _check_decimal(self, number: Decimal) -> None:
        for name, bound in self._decimal_constraints:
            if name == "multiple_of" and decimals.EXACT.remainder(number, bound):
                raise ValueError(f"it must be a multiple of {bound}")
            if name in _BOUNDS and not getattr(operator, name)(number, bound):
                raise ValueError(f"it must be {_BOUNDS[name]} {bound}")


def _infinite_decimals(value: object, path: str) -> Iterator[str]:
    if isinstance(value, Decimal) and not value.is_finite():
        yield path
    elif isinstance(value, dict):
        yield from (found for key, each in value.items() for found in _infinite_decimals(each, f"{path}.{key}"))
    elif isinstance(value, list | tuple):
        yield from (found for at, each in enumerate(value) for found in _infinite_decimals(each, f"{path}[{at}]"))
