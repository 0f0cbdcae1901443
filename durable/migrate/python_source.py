"""Declarations written out as Python."""

import dataclasses
import json
import re
from collections.abc import Sequence

from durable.schema.shape import TableShape, class_name, identifiers, marks

_NAMES = (
    "BlobRef",
    "Crdt",
    "Check",
    "Encrypted",
    "EpochMillis",
    "Index",
    "Int64",
    "Json",
    "Named",
    "Row",
    "Schema",
    "Since",
    "Table",
    "App",
)
_IMPORTS = {"datetime": ("date", "datetime"), "decimal": ("Decimal",), "typing": ("Annotated",), "uuid": ("UUID",)}
TYPE_NAMES = (*_NAMES, *(name for names in _IMPORTS.values() for name in names))


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def python_source(shapes: Sequence[TableShape], version: int | None = None) -> str:
    """A module that declares the tables, and with `version` a schema that serves only that version."""
    variables = identifiers((shape.name for shape in shapes), taken=["schema", "app", *TYPE_NAMES])
    classes = identifiers((class_name(shape.name) for shape in shapes), taken=variables)
    blocks = [_row_class(shape, name) for shape, name in zip(shapes, classes, strict=True)]
    blocks.append("\n".join(map(_table, shapes, variables, classes)))
    if version is not None:
        blocks[-1] += f"\n\nschema = Schema(version={version}, floor={version}, tables=[{', '.join(variables)}])"
    body = "\n\n\n".join(blocks)
    used = ", ".join(name for name in _NAMES if re.search(rf"\b{name}\b", body))
    needed = {module: [name for name in names if _uses(body, name)] for module, names in _IMPORTS.items()}
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, names in needed.items() if names)
    return f"{imports}\nfrom durable import {used}\n\n\n{body}\n".lstrip()


def _uses(body: str, name: str) -> bool:
    return bool(re.search(rf"(: |\[){name}\b", body))


def _row_class(shape: TableShape, name: str) -> str:
    lines = [f"class {name}(Row):"]
    for field, column in shape.fields():
        notes = [f"{type(mark).__name__}({_text(*dataclasses.astuple(mark))})" for mark in marks(column, field)]
        annotation = f"Annotated[{column.kind.spelling}, {', '.join(notes)}]" if notes else column.kind.spelling
        lines.append(f"    {field}: {annotation}{' | None' if column.nullable else ''}")
    return "\n".join(lines)


def _table(shape: TableShape, variable: str, row: str) -> str:
    plain = all(pattern.endswith(f"{{{column}}}") for pattern, column in shape.scopes.items())
    scopes = (
        "tenant_wide=True" if shape.tenant_wide else f"scopes={_text(list(shape.scopes) if plain else shape.scopes)}"
    )
    arguments = [_text(shape.name), row, scopes]
    if shape.indexes:
        indexes = (
            f"Index({', '.join(map(_text, (index.name, *index.columns)))}{', unique=True' if index.unique else ''})"
            for index in shape.indexes
        )
        arguments.append(f"indexes=[{', '.join(indexes)}]")
    if shape.key_parts or shape.primary_key != "id":
        arguments.append(f"primary_key={_text(shape.key_parts or shape.primary_key)}")
    if shape.checks:
        checks = (f"Check({_text(name)}, {_text(sql)})" for name, sql in shape.checks.items())
        arguments.append(f"checks=[{', '.join(checks)}]")
    return f"{variable} = Table(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
