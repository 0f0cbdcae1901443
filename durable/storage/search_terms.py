"""Giving search entries their terms, where SQL has filled them without."""

from collections.abc import Sequence

from durable.schema import search
from durable.schema.ddl import PARTITION
from durable.schema.sqltext import quote
from durable.storage.database import Record, Statement
from durable.storage.rows import RowSql

ROWS_PER_STEP = 1000
BYTES_PER_STEP = 100_000


def any_lacking(sql: RowSql, partition: str) -> Statement:
    index = quote(search.name(sql.table))
    return Statement(
        f"SELECT 1 FROM {index} WHERE {index} MATCH ?2 AND ?1 IS NOT NULL LIMIT 1", (search.without_terms(partition),)
    )


def lacking(sql: RowSql, partition: str) -> Statement:
    """Some of those entries: the row's id, its version, whether its text is cut, and that text as hex."""
    index, most = quote(search.name(sql.table)), 4 * search.FOLDED_CHARACTERS
    texts = " || char(10) || ".join(f"coalesce(t.{quote(name)}, '')" for name in sql.table.search)
    text = f"CAST({texts} AS BLOB)"  # As text, it would end at a NUL.
    row = f"LEFT JOIN {sql.name} t ON t.{PARTITION} = ?1 AND {sql.key} = f.id"
    found = f"SELECT id FROM {index} WHERE {index} MATCH ?2 LIMIT {ROWS_PER_STEP}"
    sized = f"SELECT f.id, sum(min(length({text}), {most})) OVER (ROWS UNBOUNDED PRECEDING) AS total"
    return Statement(
        f"WITH _sync_found AS MATERIALIZED ({found}), _sync_sized AS MATERIALIZED ({sized} FROM _sync_found f {row}) "
        f"SELECT f.id, t._sync_version, length({text}) > {most} AS is_cut, hex(substr({text}, 1, {most})) AS text "
        f"FROM _sync_sized f {row} WHERE f.total <= {BYTES_PER_STEP}",
        (search.without_terms(partition),),
    )


def supply(sql: RowSql, partition: str, records: Sequence[Record]) -> list[Statement]:
    """A row that has changed since it was read is indexed as it now is, and keeps waiting."""
    terms = [
        (
            row_id,
            version,
            search.terms_of(partition, [bytes.fromhex(text).decode(errors="ignore")], is_whole=not is_cut),
        )
        for row_id, version, is_cut, text in records
    ]
    return sql.reindex(terms)
