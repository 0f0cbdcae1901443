"""A column's recorded constraints, as SQL that a migration can hold its stored values to."""

from collections.abc import Iterator
from typing import Any

import msgspec

from durable.schema import decimals
from durable.schema.columns import Column
from durable.schema.sqltext import constant

MAX_DEPTH = 6
"""Of a document. What lies deeper is not looked at."""

_OPERATORS = {
    "minimum": ">=",
    "maximum": "<=",
    "exclusiveMinimum": ">",
    "exclusiveMaximum": "<",
    "ge": ">=",
    "le": "<=",
    "gt": ">",
    "lt": "<",
}
_JSON_TYPES = {
    "string": "'text'",
    "integer": "'integer'",
    "number": "'integer', 'real'",
    "boolean": "'true', 'false'",
    "null": "'null'",
    "array": "'array'",
    "object": "'object'",
}
_BEYOND_SQL = ("pattern", "format", "multipleOf", "multiple_of", "contentEncoding", "propertyNames")

JsonSchema = dict[str, Any]


class ValueCheck:
    """`sql` is true of a value that is not null and suits the column."""

    def __init__(self, column: Column, value: str) -> None:
        self.unchecked: set[str] = set()
        """The constraints that SQL cannot check."""
        schema = msgspec.json.decode(column.values or "{}")
        self._definitions = schema.get("$defs", {})
        if column.mapped == "document":
            terms = [self._document(schema, value, 0)]
        elif column.mapped == "decimal":
            self.unchecked.update(schema.keys() & _BEYOND_SQL)
            bounds = ((_OPERATORS[name], decimals.canonical(schema[name])) for name in schema if name in _OPERATORS)
            terms = [f"{decimals.order_sql(value)} {op} {decimals.order_sql(constant(bound))}" for op, bound in bounds]
        else:
            terms = list(self._scalar(schema, value)) if column.mapped in (None, "int64") else []
        fits = column.kind.fits_sql(value)
        self.sql = f"iif({fits}, {' AND '.join(terms)}, 0)" if terms else fits

    def _scalar(self, schema: JsonSchema, value: str) -> Iterator[str]:
        self.unchecked.update(schema.keys() & _BEYOND_SQL)
        if "enum" in schema:
            listed = f"{value} IN ({', '.join(constant(each) for each in schema['enum'] if each is not None)})"
            yield f"({listed} OR {value} IS NULL)" if None in schema["enum"] else listed
        yield from (f"{value} {_OPERATORS[name]} {schema[name]!r}" for name in schema if name in _OPERATORS)
        if "contentEncoding" not in schema:
            yield from _counted(f"length({value})", schema, "Length")

    def _document(self, schema: JsonSchema, json: str, depth: int) -> str:
        if depth > MAX_DEPTH:
            self.unchecked.add("depth")
            return "1"
        if "$ref" in schema:
            schema = self._definitions[schema["$ref"].rpartition("/")[2]] | schema
        terms = list(self._scalar(schema, f"({json} ->> '$')"))
        if "anyOf" in schema:
            terms.append(f"({' OR '.join(self._document(each, json, depth) for each in schema['anyOf'])})")
        if "type" in schema:
            terms.append(f"json_type({json}) IN ({_JSON_TYPES[schema['type']]})")
        terms += _counted(f"(SELECT count(*) FROM json_each({json}))", schema, "Items", "Properties")
        terms += (f"{json} -> {_path(name)} IS NOT NULL" for name in schema.get("required", ()))
        members = {_path(name): each for name, each in schema.get("properties", {}).items()}
        for path, each in (
            members | {f"'$[{at}]'": each for at, each in enumerate(schema.get("prefixItems", ()))}
        ).items():
            terms.append(f"({json} -> {path} IS NULL OR {self._document(each, f'{json} -> {path}', depth + 1)})")
        if isinstance(every := schema.get("items", schema.get("additionalProperties")), dict):
            fits = self._document(every, f"{json} -> _sync_{depth}.fullkey", depth + 1)
            terms.append(f"NOT EXISTS (SELECT 1 FROM json_each({json}) _sync_{depth} WHERE {fits} IS NOT 1)")
        elif schema.get("additionalProperties") is False:
            known = ", ".join(map(constant, schema.get("properties", ())))
            terms.append(f"NOT EXISTS (SELECT 1 FROM json_each({json}) WHERE key NOT IN ({known}))")
        return f"({' AND '.join(terms) or '1'})"


def needs_check(old: Column, new: Column) -> bool:
    """Whether a value of `old` may not suit `new`, though both are stored alike."""
    was, now = (msgspec.json.decode(each.values or "{}") for each in (old, new))
    is_wider = now.keys() == {"enum"} and "enum" in was and set(was["enum"]) <= set(now["enum"])
    return new.mapped not in (None, old.mapped) or not (not now or now == was or is_wider)


def _counted(count: str, schema: JsonSchema, *names: str) -> Iterator[str]:
    limits = ((schema.get(f"{side}{name}"), op) for name in names for side, op in (("min", ">="), ("max", "<=")))
    return (f"{count} {op} {limit}" for limit, op in limits if limit is not None)


def _path(name: str) -> str:
    return constant(f"$.{msgspec.json.encode(name).decode()}")
