"""The SQL that changes a large table by way of a copy, a few rows at a time, while commits go on.

Each step puts some rows into a work table, runs the migration's statements on that, and moves the result into the
copy. Triggers note the rows that are written meanwhile, and a later step takes them again.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile

from durable.migrate import alter
from durable.migrate.inventory import DatabaseObject
from durable.schema.ddl import StoredIndex
from durable.schema.sqltext import quote, tokens
from durable.schema.system import STEPS_PREFIX

WORK = f"{STEPS_PREFIX}work"
OLD = f"{STEPS_PREFIX}old:"
_COUNT = r"(?:count\(\*\)|iif\(count\(\*\), .*?, 0\))"
_OWN_ASSERTION = rf"SELECT json_extract\('{{}}', '{alter.ASSERTION}(?:values|rows) of "
_EVENTS = (("INSERT", "NEW"), ("UPDATE", "OLD"), ("UPDATE", "NEW"), ("DELETE", "OLD"))


def on_other_table(statement: str, table: str, other: str) -> str | None:
    """The same statement for `other`, if it is one of the kit's that treats each row of `table` by itself."""
    name, alias = re.escape(quote(table)), f"{quote(other)} AS {quote(table)}"
    forms = {
        rf"(ALTER TABLE ){name}( (?:ADD|DROP|RENAME) COLUMN .*)": quote(other),
        rf"(UPDATE ){name}( SET .*)": alias,
        rf"({_OWN_ASSERTION}.*\nFROM \(SELECT \(SELECT {_COUNT} FROM ){name}( WHERE .* IS NOT 0)": alias,
    }
    matches = ((re.fullmatch(form, statement, re.DOTALL), source) for form, source in forms.items())
    return next((found[1] + source + found[2] for found, source in matches if found), None)


class Shadow:
    """For one table. `changes` are the statements that `on_other_table` takes, and it ends with `indexes`."""

    def __init__(self, table: DatabaseObject, changes: Sequence[str], indexes: Sequence[StoredIndex]) -> None:
        self.name = table.name
        self.changes = changes
        self.copy_name = f"{STEPS_PREFIX}new:{table.name}"
        self._columns = "".join(dropwhile(lambda token: token != "(", tokens(table.sql or "")))
        self.indexes = indexes
        self._table, self._copy = quote(table.name), quote(self.copy_name)
        self._key = [quote(name or "") for name in table.key]
        self._keys = ", ".join(self._key)
        self._written, self._place, self._taken = (
            quote(f"{STEPS_PREFIX}{part}:{table.name}") for part in ("written", "place", "taken")
        )
        self._triggers = {quote(f"{STEPS_PREFIX}{'-'.join(each)}:{table.name}"): each for each in _EVENTS}

    def changed(self, other: str) -> list[str]:
        """Makes a table as this one is now, with no rows, and then changes it."""
        changes = (on_other_table(statement, self.name, other) for statement in self.changes)
        return [f"CREATE TABLE {quote(other)} {self._columns}", *filter(None, changes)]

    def begin(self, present_indexes: Sequence[str]) -> list[str]:
        """An index cannot be renamed, so the table gives its own up to the copy. Lookups are dearer until the end."""
        pairs = "(p TEXT NOT NULL, k TEXT NOT NULL, PRIMARY KEY (p, k)) WITHOUT ROWID"
        return [
            *(f"DROP INDEX {quote(name)}" for name in present_indexes),
            *alter.take_away(self.name, self.name),
            *self.changed(self.copy_name),
            *(index._replace(table=self.copy_name).create() for index in self.indexes),
            *(f"CREATE TABLE {name} {pairs}" for name in (self._written, self._place, self._taken)),
            f"INSERT INTO {self._place} VALUES ('', '')",
            *(self._trigger(name, *each) for name, each in self._triggers.items()),
        ]

    def _trigger(self, name: str, event: str, row: str) -> str:
        """On one line, in capitals and with one statement, which is what D1's remote parser takes best."""
        key = ", ".join(f"{row}.{column}" for column in self._key)
        return (
            f"CREATE TRIGGER {name} AFTER {event} ON {self._table} WHEN ({key}) <= (SELECT p, k FROM {self._place}) "
            f"AND NOT EXISTS (SELECT 1 FROM {self._written} WHERE (p, k) = ({key})) "
            f"BEGIN INSERT INTO {self._written} VALUES ({key}); END"
        )

    def step(self, rows: int) -> list[str]:
        """Takes up to `rows` that were written, and as many new ones; -1 is all. The last result but one counts."""
        keys, taken, written, place = self._keys, self._taken, self._written, self._place
        create, *changes = self.changed(WORK)
        ahead = f"(p, k) > (SELECT p, k FROM {place})"
        copy_keys = ", ".join(self._key_in_copy())
        # Given a column's affinity, SQLite would seek by the partition alone. The plus signs take that away.
        return [
            f"DELETE FROM {taken}",
            f"DELETE FROM {self._copy} WHERE ({copy_keys}) IN (SELECT p, k FROM {written})",
            f"INSERT INTO {taken} SELECT p, k FROM {written} LIMIT {rows}",
            f"DELETE FROM {written} WHERE (p, k) IN (SELECT p, k FROM {taken})",
            f"INSERT INTO {taken} SELECT {keys} FROM {self._table} "
            f"WHERE ({keys}) > ((SELECT +p FROM {place}), (SELECT +k FROM {place})) ORDER BY {keys} LIMIT {rows}",
            create,
            f"INSERT INTO {quote(WORK)} SELECT * FROM {self._table} WHERE ({keys}) IN (SELECT p, k FROM {taken})",
            *changes,
            f"INSERT INTO {self._copy} SELECT * FROM {quote(WORK)}",
            f"DROP TABLE {quote(WORK)}",
            f"SELECT count(*) AS new, (SELECT count(*) FROM {written}) AS behind FROM {taken} WHERE {ahead}",
            f"UPDATE {place} SET (p, k) = (SELECT p, k FROM (SELECT * FROM {taken} UNION ALL SELECT * FROM {place}) "
            "ORDER BY p DESC, k DESC LIMIT 1)",
        ]

    def _key_in_copy(self) -> list[str]:
        """The migration may rename the key's column."""
        key = self._key
        for statement in self.changes:
            for at, column in enumerate(key):
                start = f"ALTER TABLE {self._table} RENAME COLUMN {column} TO "
                key = [*key[:at], statement.removeprefix(start), *key[at + 1 :]] if statement.startswith(start) else key
        return key

    def finish(self) -> list[str]:
        """Takes the last rows, and puts the copy in the table's place."""
        return [
            *self.step(-1),
            *(f"DROP TRIGGER {name}" for name in self._triggers),
            *alter.take_away(self.name, OLD + self.name),
            alter.rename_table(self.copy_name, self.name),
        ]
