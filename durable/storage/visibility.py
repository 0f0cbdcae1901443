"""Whether an actor holds a row's scopes (§3.4): as a predicate, as a lookup's filter, and as SQL.

The actor must hold each of the row's scope values. An empty value is held by nobody.
"""

from collections.abc import Iterable
from typing import Any

from durable.protocol.rows import Value, Values
from durable.protocol.scopes import ANY, ScopeSets
from durable.schema.columns import render_key
from durable.schema.table import Scope, Table
from durable.storage.database import Param, to_json
from durable.storage.lookups import Lookup


def permits(allowed: ScopeSets, table: Table[Any], values: Values) -> bool:
    for scope in table.scopes:
        held, text = allowed.get(scope.variable, ()), render_key(values[scope.position])
        if not text or not (text in held or ANY in held):
            return False
    return True


def held_values(allowed: ScopeSets, table: Table[Any], scope: Scope) -> list[Value] | None:
    """The values of the scope's column that the actor holds. None for all."""
    held = allowed.get(scope.variable, frozenset())
    return None if ANY in held else column_values(table, scope, held)


def column_values(table: Table[Any], scope: Scope, texts: Iterable[str]) -> list[Value]:
    parse = table.columns[scope.position].parse_key
    return [value for text in sorted(texts) if text and (value := parse(text)) is not None]


def narrow(allowed: ScopeSets, lookup: Lookup) -> Lookup:
    """A lookup cannot rule out the empty value, and need not: no commit can store it."""
    choices = dict(zip(lookup.positions, lookup.choices, strict=True))
    for scope in lookup.table.scopes:
        if (held := held_values(allowed, lookup.table, scope)) is not None:
            choices[scope.position] = choices.get(scope.position, frozenset(held)) & frozenset(held)
    return lookup._replace(positions=tuple(choices), choices=tuple(choices.values()))


def parameter(held: list[Value] | None) -> Param:
    return None if held is None else to_json(held)


def condition(column: str, number: int, *, is_listed: bool = False) -> str:
    """For a scope's column, given the number of its `parameter`. If that `is_listed`, not null, an index can serve."""
    listed = f"{column} IN (SELECT value FROM json_each(?{number}))"
    return listed if is_listed else f"{column} != '' AND (?{number} IS NULL OR {listed})"
