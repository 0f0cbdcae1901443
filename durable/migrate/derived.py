"""Migrating what is derived from a table's columns: its checks and its search index."""

from typing import Any

from durable.migrate import alter
from durable.schema import search
from durable.schema.sqltext import quote
from durable.schema.table import Table


class Derived:
    """`removals` run before the tables change, and `additions` after."""

    def __init__(self) -> None:
        self.changes: list[str] = []
        self.removals: list[str] = []
        self.additions: list[str] = []

    def change(self, old: Table[Any] | None, new: Table[Any] | None) -> None:
        """Give both only if the table keeps its name, and its rows their values."""
        kept = {check.definition for check in old.checks} & {c.definition for c in new.checks} if old and new else ()
        same_search = old and new and old.search == new.search
        if old:
            for check in (check for check in old.checks if check.definition not in kept):
                self.changes.append(f"drop check {check.name}")
                self.removals.append(alter.drop_column(old.name, check.column))
            if old.search and not same_search:
                self.changes.append(f"drop the search index of {old.name}")
                self.removals.append(search.drop(old))
        if new:
            for check in (check for check in new.checks if check.definition not in kept):
                self.changes.append(f"add check {check.name} to {new.name}")
                broken = f"SELECT count(*) FROM {quote(new.name)} WHERE NOT ({check.condition})"
                self.additions.append(alter.assertion(f"rows of {new.name} that break {check.name}", broken, "0"))
                self.additions.append(f"ALTER TABLE {quote(new.name)} ADD COLUMN {check.definition}")
            if new.search and not same_search:
                self.changes.append(f"build the search index of {new.name}")
                self.additions += search.create(new), search.add(new, f"{quote(new.name)} t")
