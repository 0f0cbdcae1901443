"""What the kit needs from D1, and what can go wrong there."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from durable.errors import Unavailable

Param = str | bytes | memoryview | int | float | None
"""`bytes` is UTF-8 text, which spares a large JSON document two conversions. Binary data travels as hex.

A `memoryview` is turned into that as it is sent, so that a large batch never has all its hex in Python's heap.
"""
Record = Sequence[Any]

MAX_LIST_BYTES = 1_000_000
"""Lists are cut into JSON parameters of about this size. One item may be up to twice as large."""

to_json = msgspec.json.encode


class Statement(NamedTuple):
    """SQL and its parameters. `Store` puts the partition before them, as ?1."""

    sql: str
    params: tuple[Param, ...] = ()
    """From ?2 on when given to a store, which supplies ?1."""


class Database(Protocol):
    """Runs a batch of statements as one transaction."""

    async def batch(self, statements: Sequence[Statement]) -> list[list[Record]]:
        """Run the statements as one transaction, and return the rows of each. Raises on any failure."""


class Superseded(Unavailable):
    """D1 has moved on from the state that a group was staged on. Nothing of the group was written."""


class Refused(Unavailable):
    """D1 rolled a batch back for what it held: a constraint, or a value's size."""


class WrongGuess(Refused):
    """A guard has rolled a batch back, since D1 is not as the group assumed."""


class Locked(Unavailable):
    """The partition is being imported, moved or deleted."""


class NotUpgraded(Unavailable):
    """The batch names a table of the kit that a later upgrade adds. Nothing of it was written."""


class Misread(Unavailable):
    """A statement failed as it ran, as an app's own SQL can: on malformed JSON, say, or an overflow."""


def are_queries(statements: Iterable[Statement]) -> bool:
    """Of the kit's own statements, those that write never start with WITH."""
    return all(sql.startswith(("SELECT", "WITH")) for sql, _ in statements)


def is_locked(error: Unavailable) -> bool:
    return isinstance(error, Locked) or isinstance(error.__cause__, Locked)


def json_lists(items: Iterable[bytes]) -> Iterator[bytes]:
    """JSON arrays of already encoded items, each small enough to be one parameter."""
    chunk: list[bytes] = []
    size = 0
    for item in items:
        if chunk and size + len(item) > MAX_LIST_BYTES:
            yield b"[%b]" % b",".join(chunk)
            chunk, size = [], 0
        chunk.append(item)
        size += len(item) + 1
    if chunk:
        yield b"[%b]" % b",".join(chunk)


def for_each(sql: str, items: Iterable[object], *params: Param) -> list[Statement]:
    """`sql` over `json_each(?2)`, as often as the items' size demands. `params` follow from ?3."""
    return [Statement(sql, (chunk, *params)) for chunk in json_lists(map(to_json, items))]


def fields(count: int, start: int = 0) -> str:
    """The SQL for consecutive members of the array that `json_each` calls `j`."""
    return ", ".join(f"j.value->>{at}" for at in range(start, start + count))
