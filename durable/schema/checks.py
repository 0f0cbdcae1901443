"""Rules about one row that D1 enforces too."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple

from durable.protocol.rows import Values
from durable.schema.columns import Column, SchemaError
from durable.schema.decimal_sql import by_value
from durable.schema.scratch import scratch_database
from durable.schema.sqltext import quote, tokens
from durable.schema.time_sql import with_stored_times

_CLOCK_FUNCTIONS = frozenset({"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"})
_CLOCK_WORDS = frozenset({"'now'", "'localtime'", "'utc'"})


class Check(NamedTuple):
    """An SQL expression over a row's columns. As in SQL, it fails only when it is false, not when it is null."""

    name: str
    sql: str


@cache
def _evaluator() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


class StoredCheck:
    """SQLite cannot add a CHECK to a table, but it can add a column that has one. That column stays null."""

    def __init__(self, check: Check, columns: Sequence[Column]) -> None:
        if not isinstance(check.sql, str):
            raise SchemaError(f"the check {check.name!r} needs its SQL as text")
        self.name = check.name
        self.sql = "".join(tokens(check.sql)).strip()
        self.column = f"_sync_check:{check.name}"
        try:
            self.fields = _columns_read(self.sql, columns)
            read = [column for column in columns if column.name in self.fields]
            self.condition, _ = by_value(with_stored_times(self.sql, read), read)
        except (sqlite3.Error, SchemaError) as error:
            raise SchemaError(f"D1 cannot enforce the check {check.name!r}: {error}. Use app.rule instead") from None
        self.definition = f"{quote(self.column)} INTEGER CHECK ({self.condition})"
        used = {at: column for at, column in enumerate(columns) if column.name in self.fields}
        typed = ", ".join(f"{quote(column.name)} {column.kind.sql}" for column in used.values())
        name = f"_sync_{hashlib.sha256(f'{typed} {self.condition}'.encode()).hexdigest()}"
        self._create = f"CREATE TABLE IF NOT EXISTS {name} ({typed}, CHECK ({self.condition}))"
        self._positions, self._insert = list(used), f"INSERT INTO {name} VALUES ({', '.join('?' * len(used))})"

    def holds(self, values: Values) -> bool:
        """Tries the row against the same CHECK, so that the answer is the one that D1 would give."""
        database = _evaluator()
        database.execute(self._create)
        try:
            database.execute(self._insert, [values[at] for at in self._positions])
        except (sqlite3.IntegrityError, sqlite3.OperationalError):
            return False  # The second for a JSON function over other text, or date('now'), which D1 refuses too.
        finally:
            database.rollback()
        return True


def _columns_read(sql: str, columns: Sequence[Column]) -> list[str]:
    names = {quote(column.name).lower() for column in columns}
    if unknown := [token for token in tokens(sql) if token[0] == '"' and token.lower() not in names]:
        raise SchemaError(f"there is no column {unknown[0]}")
    if ";" in sql:
        raise SchemaError("it has a semicolon, which a migration cannot hold; write char(59)")
    words = [token.lower() for token in tokens(sql) if not token.isspace()]
    if _CLOCK_FUNCTIONS.intersection(words) and (_CLOCK_WORDS.intersection(words) or "()" in "".join(words)):
        raise SchemaError("it reads the time or the time zone")
    read: set[str | None] = set()

    def note(action: int, _: str | None, column: str | None, *__: str | None) -> int:
        read.add(column if action == sqlite3.SQLITE_READ else None)
        return sqlite3.SQLITE_OK

    with closing(scratch_database()) as trial:
        trial.execute(f"CREATE TABLE _sync_trial ({', '.join(quote(column.name) for column in columns)})")
        # An index refuses subqueries and whatever may give another answer next time.
        trial.execute(f"CREATE INDEX _sync_index ON _sync_trial (({sql}))")
        trial.execute("INSERT INTO _sync_trial DEFAULT VALUES")
        trial.set_authorizer(note)
        trial.execute(f"SELECT ({sql}) FROM _sync_trial")
    used = [column for column in columns if column.name in read]
    if not used:
        raise SchemaError("it reads no column")
    if any(column.encrypted for column in used):
        raise SchemaError("it reads an encrypted column")
    return [column.name for column in used]
