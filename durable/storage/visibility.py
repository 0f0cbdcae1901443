"""Which rows and columns an actor reads, as a lookup's filter and as SQL."""

from collections.abc import Iterable, Sequence
from typing import Any

from durable.permissions.sight import Sight
from durable.protocol.rows import Value
from durable.protocol.scopes import ANY, ScopeSets
from durable.schema.sqltext import quote
from durable.schema.table import Scope, Table
from durable.storage.database import Param, to_json
from durable.storage.lookups import Lookup


def held_values(sight: Sight, table: Table[Any], scope: Scope) -> list[Value] | None:
    """The values that the scope's column must have. None for any."""
    return column_values(table, scope, sight.every[scope.variable]) if scope.variable in sight.every else None


def column_values(table: Table[Any], scope: Scope, texts: Iterable[str]) -> list[Value]:
    parse = table.columns[scope.position].parse_key
    return [value for text in sorted(texts) if text and (value := parse(text)) is not None]


def narrow(sight: Sight, lookup: Lookup, summed: int | None = None) -> Lookup:
    """To the rows that show, and in which the columns show that are looked up or `summed`.

    A lookup cannot rule out the empty value, and need not: no commit can store it.
    """
    table, choices = lookup.table, dict(zip(lookup.positions, lookup.choices, strict=True))
    clauses = [sight.some, *(listed for at, listed in sight.columns.items() if at in choices or at == summed)]
    for scope in table.scopes:
        if (held := held_values(sight, table, scope)) is not None:
            choices[scope.position] = choices.get(scope.position, frozenset(held)) & frozenset(held)
    either = tuple(tuple(map(frozenset, _by_scope(table, listed))) for listed in clauses if listed is not None)
    return lookup._replace(positions=tuple(choices), choices=tuple(choices.values()), either=either)


def parameter(held: list[Value] | None) -> Param:
    return None if held is None else to_json(held)


def condition(column: str, number: int, *, is_listed: bool = False) -> str:
    """For a scope's column, given the number of its `parameter`. If that `is_listed`, not null, an index can serve."""
    listed = f"{column} IN (SELECT value FROM json_each(?{number}))"
    return listed if is_listed else f"{column} != '' AND (?{number} IS NULL OR {listed})"


def clauses_parameter(table: Table[Any], clauses: Sequence[ScopeSets | None]) -> Param:
    """Each clause asks that one of a row's scope values be listed. None asks nothing."""
    is_met = (listed is None or any(ANY in values for values in listed.values()) for listed in clauses)
    return to_json(
        [None if met else _by_scope(table, listed or {}) for met, listed in zip(is_met, clauses, strict=True)]
    )


def clause(table: Table[Any], number: int, at: int) -> str:
    """The condition for one of them, given the number of their parameter."""
    listed = (
        f"+{quote(scope.column)} IN (SELECT value FROM json_each(?{number}, '$[{at}][{place}]'))"
        for place, scope in enumerate(table.scopes)
    )
    return f"(?{number}->>{at} IS NULL OR {' OR '.join(listed)})"


def _by_scope(table: Table[Any], listed: ScopeSets) -> list[list[Value]]:
    return [column_values(table, scope, listed.get(scope.variable, ())) for scope in table.scopes]
