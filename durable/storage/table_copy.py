"""Copying a partition's rows of any table from one database to another, with their search entries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from durable.schema import search
from durable.schema.ddl import PARTITION, VERSION
from durable.schema.sqltext import quote
from durable.storage import cells, transfer
from durable.storage.cells import Cell
from durable.storage.database import Record, Statement, for_each, to_json
from durable.storage.partition_tables import PartitionTable
from durable.storage.rows import RowSql

PAGE_ROWS = 2000
_TERMS_PER_TEXT = 8


class CopiedRow(NamedTuple):
    """`values` is None for a row that has been deleted."""

    change: int
    values: list[Cell] | None
    terms: str


class TableCopy:
    """One table's statements. `searched` is its own, if it has a search index, whose entries then go along."""

    def __init__(self, table: PartitionTable, searched: RowSql | None) -> None:
        self._name = table.name
        self._searched = searched
        self._columns = [name for name in table.columns if name.lower() != PARTITION]
        self._key = [f"t.{quote(name)}" for name in table.primary_key[1:]]
        self._key_at = list(map(self._columns.index, table.primary_key[1:]))

    def key_of(self, values: Sequence[Cell]) -> list[Cell]:
        return [values[at] for at in self._key_at]

    def page(self, after: list[Any] | None, last: list[Any] | None, most_bytes: int) -> Statement:
        key, within = ", ".join(self._key), "?2 IS NULL" if after is not None else "?2 IS NOT NULL"
        if key and after is not None:
            marks = (", ".join(cells.unpack(name, at) for at in range(len(self._key))) for name in ("?2", "?3"))
            within = "({0}) > ({1}) AND ({0}) <= ({2})".format(key, *marks)
        source = f"{quote(self._name)} t WHERE t.{PARTITION} = ?1 AND ?3 IS NOT NULL AND {within}"
        return Statement(
            self._page("0", source, key or f"t.{PARTITION}", most_bytes, True), (to_json(after), to_json(last))
        )

    def last_key(self) -> Statement:
        key = self._key or [f"t.{PARTITION}"]
        select = ", ".join(f"{cells.select(name)} AS k{at}" for at, name in enumerate(key))
        order = ", ".join(f"{name} DESC" for name in key)
        return Statement(
            f"SELECT {select} FROM {quote(self._name)} t WHERE t.{PARTITION} = ?1 ORDER BY {order} LIMIT 1"
        )

    def changed(self, changes_table: str, place: int, after: int, most_bytes: int, *, at_least_one: bool) -> Statement:
        match = "".join(f" AND {name} = c.k{at}" for at, name in enumerate(self._key))
        source = (
            f"{quote(changes_table)} c LEFT JOIN {quote(self._name)} t ON t.{PARTITION} = ?1{match} "
            f"WHERE c.n > ?2 AND c.place = {place}"
        )
        return Statement(self._page("c.n", source, "c.n", most_bytes, at_least_one), (after,))

    def _page(self, change: str, source: str, order: str, most_bytes: int, at_least_one: bool) -> str:
        """The widest table leaves room for one more column."""
        sized, terms = [f"t.{quote(name)}" for name in self._columns], "''"
        values = [f"{cells.select(name)} AS c{at}" for at, name in enumerate(sized)]
        if self._searched:
            terms = search.stored_terms(self._searched.table, "?1", self._searched.key)
            most_bytes //= _TERMS_PER_TEXT
        about = f"{change} || ' ' || (t.{PARTITION} IS NOT NULL) || ' ' || {terms} AS about"
        return transfer.page(", ".join([about, *values]), source, order, sized, PAGE_ROWS, most_bytes, at_least_one)

    def parse(self, record: Record) -> CopiedRow:
        change, is_there, terms = record[0].split(" ", 2)
        return CopiedRow(int(change), list(map(cells.parse, record[1:])) if is_there == "1" else None, terms)

    def remove(self, keys: Sequence[Sequence[Cell]]) -> list[Statement]:
        unique = list(dict.fromkeys(tuple(key[: len(self._key)]) for key in keys))
        marks = ", ".join(["?1", *(cells.unpack("j.value", at) for at in range(len(self._key)))])
        delete = (
            f"DELETE FROM {quote(self._name)} AS t WHERE ({', '.join([f't.{PARTITION}', *self._key])}) "
            f"IN (SELECT {marks} FROM json_each(?2) j)"
        )
        entries = search.remove(self._searched.table, "json_each(?2) j", "?1", "j.value") if self._searched else ""
        return [*for_each(delete, map(cells.pack, unique)), *for_each(entries, (key[0] for key in unique if entries))]

    def insert(self, rows: Sequence[CopiedRow]) -> list[Statement]:
        """The target must not hold them."""
        unique = {tuple(self.key_of(row.values)): (row.values, row.terms) for row in rows if row.values is not None}
        statements = list(cells.insert(self._name, self._columns, (values for values, _ in unique.values())))
        if self._searched:
            at = self._columns.index(VERSION)
            statements += self._searched.index([(key[0], values[at], terms) for key, (values, terms) in unique.items()])
        return statements
