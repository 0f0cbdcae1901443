"""Python's types as TypeScript's."""

import json
import re
from typing import Any

import msgspec
from msgspec import inspect

from durable.schema.columns import Column
from durable.schema.types import KINDS

_CONVERTED = {"datetime": "Date", "epoch_millis": "Date", "int64": "bigint"}
_SCALARS: dict[str, tuple[type[inspect.Type], ...]] = {
    "string": (
        *(inspect.StrType, inspect.UUIDType, inspect.DecimalType),
        *(inspect.DateTimeType, inspect.DateType, inspect.TimeType, inspect.TimeDeltaType),
    ),
    "number": (inspect.IntType, inspect.FloatType),
    "boolean": (inspect.BoolType,),
    "null": (inspect.NoneType,),
}
_BYTES = inspect.BytesType | inspect.ByteArrayType | inspect.MemoryViewType
_RECORDS = inspect.StructType | inspect.DataclassType | inspect.TypedDictType


def literal(value: object) -> str:
    """Whatever it holds, it stays one value."""
    return json.dumps(value)


def union(members: list[str]) -> str:
    return " | ".join(dict.fromkeys(members)) or "never"


def record(members: list[tuple[str, str, bool]], indent: str = "") -> str:
    """Takes each member's name, type, and whether it is required."""
    lines = [f"{indent}  {literal(name)}{'' if required else '?'}: {kind};\n" for name, kind, required in members]
    return f"{{\n{''.join(lines)}{indent}}}" if lines else "Record<string, never>"


def conversion(column: Column) -> str | None:
    """The name under which the module converts the column's values, if it does."""
    if column.mapped in (*_CONVERTED, "document"):
        return column.mapped
    return "boolean" if (column.encrypted or column.type) == "boolean" else None


def _widened(kind: str, annotation: object, binary: str) -> str:
    """Outside JSON, an Int64 that a number would round travels as a bigint."""
    return (
        re.sub(r"\bnumber\b", "number | bigint", kind) if binary != "string" and "'int64'" in repr(annotation) else kind
    )


class Types:
    """Each struct is declared once, under its own name as far as that is free."""

    def __init__(self, taken: set[str]) -> None:
        self.declarations: list[str] = []
        self._taken = set(taken)
        self._names: dict[tuple[object, str], str] = {}

    def name(self, wanted: str) -> str:
        """A type's name that starts with a capital, and so is no keyword."""
        stem = "".join(each[:1].upper() + each[1:] for each in re.findall("[A-Za-z0-9]+", wanted))
        name = stem = stem if stem[:1].isalpha() else f"T{stem}"
        while name in self._taken:
            name = f"{stem}{int(name.removeprefix(stem) or 1) + 1}"
        self._taken.add(name)
        return name

    def of_column(self, column: Column) -> str:
        if column.mapped in _CONVERTED:
            kind = _CONVERTED[column.mapped]
        elif column.mapped == "document" and column.field:
            kind = self.of(column.field.annotation, "string")
        elif column.field and column.field.choices is not None:
            kind = union(list(map(literal, column.field.choices)))
        else:
            kind = KINDS[column.encrypted or column.type].typescript
        return f"{kind} | null" if column.nullable else kind

    def of(self, annotation: Any, binary: str = "Uint8Array") -> str:
        """As msgspec writes a value. `binary` is the type of bytes, which inside JSON are text."""
        return _widened(self._of(inspect.type_info(annotation), binary), annotation, binary)

    def _of(self, kind: inspect.Type, binary: str) -> str:
        match kind:
            case inspect.Metadata():
                return self._of(kind.type, binary)
            case inspect.UnionType():
                return union([self._of(each, binary) for each in kind.types])
            case inspect.LiteralType():
                return union(list(map(literal, kind.values)))
            case inspect.EnumType():
                return union([literal(each.value) for each in kind.cls])
            case inspect.CollectionType():
                return f"({self._of(kind.item_type, binary)})[]"
            case inspect.TupleType():
                return f"[{', '.join(self._of(each, binary) for each in kind.item_types)}]"
            case inspect.DictType():
                return f"{{ [key: string]: {self._of(kind.value_type, binary)} }}"
        if isinstance(kind, _RECORDS | inspect.NamedTupleType):
            return self._declared(kind, binary)
        if isinstance(kind, _BYTES):
            return binary
        return next((name for name, kinds in _SCALARS.items() if isinstance(kind, kinds)), "unknown")

    def _declared(self, kind: Any, binary: str) -> str:
        hints = (
            {each.name: each.type for each in msgspec.structs.fields(kind.cls)}
            if isinstance(kind, inspect.StructType)
            else {}
        )
        key = kind.cls, binary if "Bytes" in repr(kind) or "int64" in repr(hints) else ""
        if key not in self._names:
            name = self._names[key] = self.name(getattr(kind.cls, "__name__", "Struct"))
            members = [
                (each.encode_name, _widened(self._of(each.type, binary), hints.get(each.name), binary), each.required)
                for each in kind.fields
            ]
            if getattr(kind, "tag", None) is not None:
                members.insert(0, (kind.tag_field, literal(kind.tag), True))
            if isinstance(kind, inspect.NamedTupleType) or getattr(kind, "array_like", False):
                body = f"[{', '.join(text if required else f'({text})?' for _, text, required in members)}]"
            else:
                body = record(members)
            self.declarations.append(f"export type {name} = {body};")
        return self._names[key]
