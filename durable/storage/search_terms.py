"""Giving search entries their terms, where SQL has filled them without."""

from collections.abc import Sequence

from durable.schema import search
from durable.schema.ddl import PARTITION
from durable.schema.sqltext import quote, sum_of
from durable.storage.database import Record, Statement
from durable.storage.rows import RowSql

ROWS_PER_STEP = 1000
CHARACTERS_PER_STEP = 100_000


def any_lacking(sql: RowSql, partition: str) -> Statement:
    index = quote(search.name(sql.table))
    return Statement(
        f"SELECT 1 FROM {index} WHERE {index} MATCH ?2 AND ?1 IS NOT NULL LIMIT 1", (search.without_terms(partition),)
    )


def lacking(sql: RowSql, partition: str) -> Statement:
    """Some of those entries: the row's id, its version, whether its text is cut, and that text."""
    index, most = quote(search.name(sql.table)), search.FOLDED_CHARACTERS
    text = " || char(10) || ".join(f"coalesce(t.{quote(name)}, '')" for name in sql.table.search)
    size = sum_of([f"coalesce(length(CAST(t.{quote(name)} AS BLOB)), 0)" for name in sql.table.search])
    return Statement(
        f"WITH found AS MATERIALIZED (SELECT id FROM {index} WHERE {index} MATCH ?2 LIMIT {ROWS_PER_STEP}), "
        f"sized AS MATERIALIZED (SELECT f.id, sum(min({size}, {most})) OVER (ROWS UNBOUNDED PRECEDING) AS total "
        f"FROM found f LEFT JOIN {sql.name} t ON t.{PARTITION} = ?1 AND {sql.key} = f.id) "
        f"SELECT f.id, t._sync_version, length({text}) > {most} AS is_cut, substr({text}, 1, {most}) AS text "
        f"FROM sized f LEFT JOIN {sql.name} t ON t.{PARTITION} = ?1 AND {sql.key} = f.id "
        f"WHERE total <= {CHARACTERS_PER_STEP}",
        (search.without_terms(partition),),
    )


def supply(sql: RowSql, partition: str, records: Sequence[Record]) -> list[Statement]:
    """A row that has changed since it was read is indexed as it now is, and keeps waiting."""
    terms = [
        (row_id, version, search.terms_of(partition, [text], is_whole=not is_cut))
        for row_id, version, is_cut, text in records
    ]
    return sql.reindex(terms)
