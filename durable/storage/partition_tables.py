"""Every table of a database that holds partitions' rows, as D1 describes it. The code need not know them all."""

import re
from typing import Literal, NamedTuple

import msgspec

from durable.schema import search
from durable.schema.ddl import PARTITION, VERSION
from durable.schema.sqltext import quote
from durable.schema.system import IMPORT_PREFIX
from durable.storage.database import Record, Statement

ALL_ROWS = -1

Kind = Literal["live", "undeclared", "set aside", "foreign"]
"""
live: a synced table, its search index, or one of the kit's.
undeclared: laid out as a synced table, though no migration has recorded it.
set aside: any other whose key starts with the partition, such as one that a migration has preserved.
foreign: the app's own, with a partition column and another key.
"""

FIND = Statement(f"""WITH found AS MATERIALIZED (
  SELECT name FROM sqlite_master WHERE type = 'table' AND name != '_sync_partitions' AND ?1 IS NOT NULL
  AND name NOT GLOB '{IMPORT_PREFIX}*'
  AND (instr(lower(sql), '{PARTITION}') OR (name GLOB '{search.PREFIX}*' AND sql LIKE 'CREATE VIRTUAL TABLE%')))
SELECT name,
  (SELECT json_group_array(json_array(c.name, c.pk)) FROM pragma_table_xinfo(found.name) c WHERE NOT hidden) AS fields,
  (SELECT NOT wr FROM pragma_table_list(found.name)) AS has_rowid,
  name COLLATE NOCASE IN (SELECT name FROM _sync_tables) AS declared,
  name COLLATE NOCASE IN (SELECT tbl_name FROM sqlite_master WHERE type = 'trigger') AS has_triggers
FROM found""")
FOREIGN_KEYS = Statement("""WITH found AS MATERIALIZED (
  SELECT name FROM sqlite_master WHERE type = 'table' AND instr(upper(sql), 'REFERENCES') AND ?1 IS NOT NULL)
SELECT found.name AS child, k."table" AS parent, k.on_delete,
  json_group_array(json_array(k.seq, k."from", k."to")) AS pairs
FROM found, pragma_foreign_key_list(found.name) k GROUP BY found.name, k.id""")
CHANGES = Statement("SELECT changes() AS n WHERE ?1 IS NOT NULL")


class PartitionTable(NamedTuple):
    """One such table, and the statements that count and erase a partition's rows in it."""

    name: str
    kind: Kind
    columns: list[str]
    """Those that can be written."""
    primary_key: list[str]
    has_rowid: bool
    has_triggers: bool

    @property
    def rowid(self) -> str:
        """A name for a rowid that no column hides."""
        taken = {name.lower() for name in self.columns}
        return next((name for name in ("rowid", "_rowid_") if name not in taken), "oid")

    def first_rows(self, most: int) -> str:
        """The SQL from FROM on, for the partition's first rows. Within a batch, it names the same ones each time."""
        name, rest = quote(self.name), self.primary_key[1:]
        if self.name.startswith(search.PREFIX):
            some = f"SELECT rowid FROM {name} WHERE {name} MATCH 'tenant:' || hex(?1) ORDER BY rowid LIMIT {most}"
            return f"FROM {name} WHERE rowid IN ({some})"
        is_keyed = self.kind != "foreign" and rest and not self.has_rowid
        key = ", ".join(map(quote, rest if is_keyed else self.primary_key)) if not self.has_rowid else self.rowid
        some = f"SELECT {key} FROM {name} WHERE {PARTITION} = ?1 ORDER BY {key} LIMIT {most}"
        return f"FROM {name} WHERE {PARTITION} = ?1 AND ({key}) IN ({some})"

    def count_rows(self, most: int) -> Statement:
        return Statement(f"SELECT count(*) AS n {self.first_rows(most)}")

    def erase(self, most: int) -> Statement:
        return Statement(f"DELETE {self.first_rows(most)}")


def parse(records: list[Record]) -> list[PartitionTable]:
    """What `FIND` has found."""
    tables = []
    for name, fields, has_rowid, declared, has_triggers in records:
        places = dict(msgspec.json.decode(fields, type=list[tuple[str, int]]))
        key = sorted((column for column in places if places[column]), key=places.__getitem__)
        if name.startswith(search.PREFIX) or PARTITION in map(str.lower, places):
            kind = _kind(name, bool(declared), [column.lower() for column in key[:1]] == [PARTITION], VERSION in places)
            tables.append(PartitionTable(name, kind, list(places), key, bool(has_rowid), bool(has_triggers)))
    return tables


def _kind(name: str, declared: bool, is_keyed: bool, has_version: bool) -> Kind:
    if declared or name.startswith("_sync_"):
        return "live"
    if not is_keyed:
        return "foreign"
    return "undeclared" if has_version and not re.search(r"_v\d+$", name) else "set aside"


class ForeignKey(NamedTuple):
    """A record of `FOREIGN_KEYS`."""

    child: str
    parent: str
    on_delete: str
    pairs: str

    def any_child(self, parent: PartitionTable) -> Statement:
        """Gives a record if some row refers to one of the partition's."""
        pairs = msgspec.json.decode(self.pairs, type=list[tuple[int, str, str | None]])
        match = " AND ".join(f"p.{quote(to or parent.primary_key[at])} = c.{quote(own)}" for at, own, to in pairs)
        return Statement(
            f"SELECT 1 AS found FROM {quote(self.child)} c JOIN {quote(parent.name)} p ON {match} "
            f"WHERE p.{PARTITION} = ?1 LIMIT 1"
        )
