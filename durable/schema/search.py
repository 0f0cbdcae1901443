"""A table's full-text index: an FTS5 table that can always be rebuilt from the rows.

FTS5 finds rows only by rowid or by word. So each entry holds one word for its partition, and one for its row.
"""

import unicodedata
from typing import Any

from durable.schema.ddl import PARTITION, key_column
from durable.schema.sqltext import quote
from durable.schema.table import Table

PREFIX = "_sync_search:"


def name(table: Table[Any]) -> str:
    return PREFIX + table.name


def _texts(table: Table[Any]) -> list[str]:
    return [f"c{at}" for at in range(len(table.search))]


def create(table: Table[Any]) -> str:
    columns = ", ".join(["tenant", "entry", "id UNINDEXED", *_texts(table)])
    options = "tokenize = 'unicode61 remove_diacritics 2'"
    return f"CREATE VIRTUAL TABLE IF NOT EXISTS {quote(name(table))} USING fts5({columns}, {options})"


def drop(table: Table[Any]) -> str:
    return f"DROP TABLE IF EXISTS {quote(name(table))}"


def _entry(partition: str, row_id: str) -> str:
    return f"hex({partition}) || 'x' || hex({row_id})"


def add(table: Table[Any], source: str) -> str:
    """Indexes the rows of `source`, the text after FROM, which calls the table `t`."""
    key, texts = f"t.{quote(key_column(table).name)}", ", ".join(f"t.{quote(column)}" for column in table.search)
    words = f"hex(t.{PARTITION}), {_entry(f't.{PARTITION}', key)}"
    return f"INSERT INTO {quote(name(table))} SELECT {words}, {key}, {texts} FROM {source}"


def remove(table: Table[Any], source: str, partition: str, row_id: str) -> str:
    """Removes the entries of the rows that two SQL expressions over `source` name."""
    index = quote(name(table))
    match = f"f.{index} MATCH 'entry:' || {_entry(partition, row_id)}"
    return f"DELETE FROM {index} WHERE rowid IN (SELECT f.rowid FROM {source} CROSS JOIN {index} f WHERE {match})"


def rank(table: Table[Any]) -> str:
    return f"bm25({quote(name(table))}, 0, 0, 0)"


def words(text: str) -> list[str]:
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in text).split()


def expression(table: Table[Any], partition: str, wanted: list[str]) -> str:
    """What matches the partition's rows that have all the words. With no word, it matches none."""
    phrases = " ".join(map(quote, wanted or [""]))
    return f"tenant:{quote(partition.encode().hex())} AND {{{' '.join(_texts(table))}}}:({phrases})"
