"""Declarations written out as Python."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from durable.schema.shape import TableShape, class_name, identifiers, marks

_TYPES = ("BlobRef", "Crdt", "Encrypted", "EpochMillis", "Int64", "Json", "Named", "Since")
_NAMES = sorted(["App", "Check", "Index", "Row", "Schema", "Table", *_TYPES])
_IMPORTS = {"datetime": ("date", "datetime"), "decimal": ("Decimal",), "typing": ("Annotated",), "uuid": ("UUID",)}
_TAKEN = (*_NAMES, *(name for names in _IMPORTS.values() for name in names))


class Reference(NamedTuple):
    """The arguments of `App.reference`, with the tables by name."""

    name: str
    table: str
    column: str
    parent: str
    on_delete: str


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def python_source(
    shapes: Sequence[TableShape], version: int | None = None, references: Sequence[Reference] | None = None
) -> str:
    """A module that declares the tables. With `version` it has a schema for only that, and with `references` an app."""
    variables = variables_of(shapes)
    classes = identifiers((class_name(shape.name) for shape in shapes), taken=variables)
    blocks = [_row_class(shape, name) for shape, name in zip(shapes, classes, strict=True)]
    blocks.append("\n".join(map(_table, shapes, variables, classes)))
    if version is not None:
        blocks[-1] += f"\n\nschema = Schema(version={version}, floor={version}, tables=[{', '.join(variables)}])"
    if references is not None:
        blocks[-1] += "\napp = App(schema)"
        variable = dict(zip((shape.name for shape in shapes), variables, strict=True))
        blocks[-1] += "\n" * bool(references) + "".join(f"\n{reference_source(each, variable)}" for each in references)
    body = "\n\n\n".join(blocks)
    used = ", ".join(name for name in _NAMES if _uses(body, name))
    needed = {module: [name for name in names if _uses(body, name)] for module, names in _IMPORTS.items()}
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, names in needed.items() if names)
    return f"{imports}\nfrom durable import {used}\n\n\n{body}\n".lstrip()


def reference_source(reference: Reference, variables: Mapping[str, str]) -> str:
    name, table, column, parent, on_delete = reference
    more = "" if on_delete == "restrict" else f", on_delete={_text(on_delete)}"
    return f"app.reference({_text(name)}, {variables[table]}, {_text(column)}, {variables[parent]}{more})"


def variables_of(shapes: Sequence[TableShape]) -> list[str]:
    return identifiers((shape.name for shape in shapes), taken=["schema", "app", *_TAKEN])


def _uses(body: str, name: str) -> bool:
    return bool(re.search(rf"(: |[\[(]|= |, ){name}\b", body))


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
