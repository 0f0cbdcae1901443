"""Making an app's SQL compare times with the spelling that their columns store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from durable.schema.columns import Column
from durable.schema.mapped_types import MAPPED_KINDS
from durable.schema.sqltext import constant, tokens, unquote

TIMES = ("datetime", "epoch_millis")

_BETWEEN_OPERANDS = frozenset({*"<>=!()", "is", "not", "distinct", "from", "in", "between", "coalesce", "ifnull"})


def comparisons(sql: str, columns: Iterable[Column]) -> Iterator[tuple[str, Column | None]]:
    """Each token. A parameter or a string comes with the column that it is compared with, if that is plain to see."""
    named, found = {column.name.lower(): column for column in columns}, tokens(sql)
    words = [token.lower() for token in found if not token.isspace()]
    places = iter(range(len(words)))
    for token in found:
        at = None if token.isspace() else next(places)
        if at is None or token[0] not in ":'":
            yield token, None
        else:
            yield token, _operand(words[:at][::-1], named) or _operand(words[at + 1 :], named)


def _operand(words: list[str], named: dict[str, Column]) -> Column | None:
    """The first column in one direction, if only a comparison and its other values lie on the way."""
    for at, word in enumerate(words):
        is_qualifier = word == "." or (words[at + 1 : at + 2] == ["."] and unquote(word) not in named)
        is_range = word == "and" and words[at + 2 : at + 3] == ["between"]
        if unquote(word) in named and word[0] != "'":
            return named[unquote(word)] if at else None
        if not (word in _BETWEEN_OPERANDS or word[0] in ":'" or is_qualifier or is_range or word == ","):
            return None
    return None


def with_stored_times(sql: str, columns: Iterable[Column]) -> str:
    """An RFC 3339 time in quotes is respelled for the column that it is compared with."""
    return "".join(_respelled(*pair) for pair in comparisons(sql, columns))


def _respelled(token: str, column: Column | None) -> str:
    with suppress(ValueError):
        if token[0] == "'" and column and column.mapped in TIMES:
            text = str(MAPPED_KINDS["datetime"].canonical(token[1:-1]))
            return constant(column.kind.to_wire(datetime.fromisoformat(text)))
    return token
