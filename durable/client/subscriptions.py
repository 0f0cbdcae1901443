"""What the replica follows, and how far it has come (§4.1, §4.8).

Each subscription has one value for each of its variables, which may be "@mine". So a scope value that is gained or lost
leaves the others' rows alone.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from durable.client.database import File
from durable.client.writes import check_key
from durable.limits import Limits
from durable.protocol import requests
from durable.protocol.binary import MAX_SAFE_INTEGER
from durable.protocol.scopes import ANY, MINE, scope_digest
from durable.schema.columns import render_key
from durable.schema.keys import Key, or_everyone
from durable.schema.schema import Schema
from durable.schema.table import Table

ScopeValues = Key | Iterable[Key]
_SET_ASIDE = "subscriptions_set_aside"


class Subscription(msgspec.Struct, frozen=True):
    """A subscription as the app sees it."""

    table: str
    scopes: dict[str, str]
    status: Literal["loading", "loaded", "revoked"]
    """While it is loading, the replica may lack some of its rows."""


class Feed(NamedTuple):
    """A subscription as it is stored, with its cursor."""

    id: str
    table: str
    scopes: dict[str, str]
    cursor: int = -1
    resume: str | None = None
    revoked: bool = False

    @property
    def is_loaded(self) -> bool:
        return self.cursor >= 0 and self.resume is None

    @property
    def fixed(self) -> dict[str, str]:
        """The values that all its rows have."""
        return {variable: value for variable, value in self.scopes.items() if value != MINE}

    def holds(self, table: str, scopes: Mapping[str, str]) -> bool:
        """Whether a row with these scope values is one of its own."""
        return self.table == table and self.fixed.items() <= scopes.items()

    def overlaps(self, other: "Feed") -> bool:
        shared = self.fixed.keys() & other.fixed.keys()
        return self.table == other.table and all(self.scopes[name] == other.scopes[name] for name in shared)

    def frame(self) -> requests.Subscription:
        scopes = {variable: [value] for variable, value in self.scopes.items()}
        return requests.Subscription(self.id, self.table, scopes, None, self.cursor, self.resume)

    def public(self) -> Subscription:
        status: Any = "revoked" if self.revoked else "loaded" if self.is_loaded else "loading"
        return Subscription(self.table, self.scopes, status)


def feeds_of(table: Table[Any], scopes: Mapping[str, ScopeValues], limits: Limits) -> list[Feed]:
    """One for each combination of the values."""
    scopes = or_everyone(table, scopes)
    if not scopes or not scopes.keys() <= table.variables.keys():
        raise ValueError(f"name one or more scope variables of {table.name}: {', '.join(table.variables)}")
    choices = []
    for variable, given in scopes.items():
        column = table.columns[table.variables[variable].position]
        several = given if isinstance(given, Iterable) and not isinstance(given, str | int) else [given]
        values = [value if value == MINE else column.to_wire(value) for value in several]
        for value in (value for value in values if value != MINE):
            if not isinstance(value, str | int) or value == ANY or column.parse_key(render_key(value)) is None:
                raise ValueError(f"{value!r} is not a value of {variable} that a client can subscribe to")
            check_key("a scope value", render_key(value))
        choices.append(dict.fromkeys(map(render_key, values)))
    if math.prod(map(len, choices)) > limits.subscriptions:
        raise _too_many(limits)
    feeds = []
    for combination in itertools.product(*choices):
        one = dict(zip(scopes, combination, strict=True))
        digest = scope_digest({variable: [value] for variable, value in one.items()})
        feeds.append(Feed(f"{table.name}:{digest[:32]}", table.name, one))
    return feeds


def _too_many(limits: Limits) -> ValueError:
    return ValueError(f"the server takes {limits.subscriptions} subscriptions, of {limits.subscription_bytes} bytes")


class Subscriptions:
    """Reads and writes the stored subscriptions."""

    def __init__(self, file: File) -> None:
        self._file = file

    def all(self) -> list[Feed]:
        return self._where("1")

    def active(self) -> list[Feed]:
        return self._where("NOT revoked")

    def get(self, feed_id: str) -> Feed | None:
        return next(iter(self._where("id = ?", feed_id)), None)

    def add(self, feeds: Iterable[Feed], limits: Limits) -> None:
        self._insert(feeds)
        sizes = [len(feed.frame().write(2)) for feed in self.active()]
        if len(sizes) > limits.subscriptions or sum(sizes) > limits.subscription_bytes:
            raise _too_many(limits)

    def follow(self, schema: Schema) -> None:
        """Sets aside those that the schema has no place for, until the app returns to one that has."""
        aside = msgspec.json.decode(self._file.load(_SET_ASIDE) or "[]", type=list[Feed])
        misfits = {}
        for feed in (*self.all(), *aside):
            table = schema.tables.get(feed.table)
            if table is None or not feed.scopes.keys() <= table.variables.keys():
                misfits[feed.id] = feed
                self.remove(feed)
            else:
                self._insert([feed])
        self._file.store(_SET_ASIDE, msgspec.json.encode(list(misfits.values())).decode())

    def remove(self, feed: Feed) -> Feed | None:
        """Returns it as it stood."""
        found = self.get(feed.id)
        self._file.run("DELETE FROM _sync_subscriptions WHERE id = ?", feed.id)
        return found

    def move(self, feed: Feed, cursor: int, resume: str | None, *, revoked: bool = False) -> None:
        if (cursor, resume, revoked) != (feed.cursor, feed.resume, feed.revoked):
            sql = "UPDATE _sync_subscriptions SET cursor = ?, resume = ?, revoked = ? WHERE id = ?"
            self._file.run(sql, cursor, resume, revoked, feed.id)

    def restart(self) -> None:
        self._file.run("UPDATE _sync_subscriptions SET cursor = -1, resume = NULL, revoked = 0")

    def reached(self, table: str) -> int:
        """The log position up to which the table has everything that it will be sent."""
        cursor: int | None = self._file.one(
            "SELECT min(CASE WHEN resume IS NULL THEN cursor ELSE -1 END) FROM _sync_subscriptions"
            " WHERE table_name = ? AND NOT revoked",
            table,
        )
        return MAX_SAFE_INTEGER if cursor is None else cursor

    def _insert(self, feeds: Iterable[Feed]) -> None:
        self._file.run_many(
            "INSERT INTO _sync_subscriptions (id, table_name, scopes) VALUES (?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET revoked = 0",
            [(feed.id, feed.table, msgspec.json.encode(feed.scopes).decode()) for feed in feeds],
        )

    def _where(self, condition: str, *params: object) -> list[Feed]:
        found = self._file.all(f"SELECT * FROM _sync_subscriptions WHERE {condition} ORDER BY rowid", *params)
        return [
            Feed(feed_id, table, msgspec.json.decode(scopes), cursor, resume, bool(revoked))
            for feed_id, table, scopes, cursor, resume, revoked in found
        ]
