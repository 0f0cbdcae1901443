"""How many stored rows a migration's statements would go through."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import apsw

from durable.migrate.inventory import Inventory
from durable.migrate.survey import empty_copy
from durable.migrate.targets import Target
from durable.schema.sqltext import quote, tokens

LARGE = 1_000_000
"""Rows read or written by one batch, from which it may need more than D1's 30 s."""

_ON_ROWS = (apsw.SQLITE_READ, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE)
_NAME_THE_TABLE_FIRST = (*_ON_ROWS, apsw.SQLITE_INSERT, apsw.SQLITE_DROP_TABLE)


class Reach(NamedTuple):
    """The tables of one statement, by the names that they have now."""

    touched: set[str]
    walked: set[str]
    """Those that it may go through from end to end."""


def reach(database: Inventory, statements: Sequence[str]) -> list[Reach]:
    found: list[Reach] = []
    with closing(empty_copy(database)) as connection:

        def tables() -> dict[str, int]:
            return dict(connection.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'"))

        def watch(action: int, first: str | None, second: str | None, *_: object) -> int:
            if action in _ON_ROWS or action in (apsw.SQLITE_CREATE_INDEX, apsw.SQLITE_ALTER_TABLE):
                walked.add(first if action in _ON_ROWS else second)
            touched.add(first if action in _NAME_THE_TABLE_FIRST else second)
            return apsw.SQLITE_OK

        # A table keeps its first page when it is renamed.
        originals = {page: name for name, page in tables().items() if page}
        for statement in statements:
            touched, walked, before = set[str | None](), set[str | None](), tables()
            connection.authorizer = watch
            with suppress(apsw.Error):  # The real database is the judge of that.
                connection.execute(statement, can_cache=False).fetchall()
            connection.authorizer = None
            stored = {name: originals[page] for name, page in before.items() if page in originals}
            seen = (touched, walked if _may_walk(statement) else set())
            found.append(Reach(*({stored[name] for name in stored.keys() & names} for names in seen)))
            originals = {page: originals[page] for page in tables().values() if page in originals}
    return found


def _may_walk(statement: str) -> bool:
    """Of the changes to a table, only dropping a column and adding a check touch its rows."""
    words = " ".join(token.upper() for token in tokens(statement) if token.isalpha())
    if words.startswith("ALTER TABLE"):
        return bool(re.search(r"\b(DROP|CHECK)\b", words))
    return not words.startswith(("DROP", "CREATE TABLE", "CREATE VIEW")) or " AS SELECT " in words


def at_least(target: Target, binding: str, rows: dict[str, int]) -> list[str]:
    """The tables that have their number of rows, or more. No more than that are read."""
    queries = [f"SELECT 1 FROM {quote(table)} LIMIT 1 OFFSET {count - 1}" for table, count in rows.items()]
    return [table for table, found in zip(rows, target.batch(binding, queries) if rows else (), strict=True) if found]


def warnings(target: Target, binding: str, database: Inventory, work: dict[str, list[str]]) -> Iterator[str]:
    """One for each of the named lists of statements that is large. They are in the order in which they would run."""
    each = iter(reach(database, [statement for statements in work.values() for statement in statements]))
    for name, statements in work.items():
        passes = Counter(table for _ in statements for table in next(each).walked if not table.startswith("_sync_"))
        for table in at_least(target, binding, {table: LARGE // count for table, count in passes.items()}):
            times = "once" if passes[table] == 1 else f"{passes[table]} times"
            yield (
                f"{name} goes {times} through {table!r}, which has {LARGE // passes[table]:,} rows or more. D1 allows "
                f"30 s for that, and every tenant of {binding} waits meanwhile. `migrate apply --in-steps` avoids both"
            )
