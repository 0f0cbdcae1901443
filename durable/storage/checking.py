"""The SQL of a partition's check. It assumes nothing of what a column holds."""

from collections.abc import Iterable, Mapping, Sequence

from durable.schema import ddl, search
from durable.schema.ddl import PARTITION, VERSION
from durable.schema.sqltext import quote, sum_of
from durable.schema.system import BLOB_SIZES
from durable.schema.table import Index
from durable.storage import cells, transfer
from durable.storage.blobs import TOTAL
from durable.storage.database import Statement, fields, for_each, to_json
from durable.storage.rows import RowSql

PAGE_ROWS, PAGE_BYTES = 1000, 250_000
PAGE_ENTRIES = 2000
LISTED_DUPLICATES = 100

_SCOPE = "(_sync_partition, table_name, variable, scope_value, seq)"
_IN_LOG = "j.value->>3 > (SELECT horizon FROM _sync_partitions WHERE _sync_partition = ?1)"
_BLOB_BYTES = f"(SELECT total(size) FROM {BLOB_SIZES} WHERE _sync_partition = ?1 AND blob_id > '{TOTAL}')"

NAMES = Statement("SELECT name FROM sqlite_master WHERE type IN ('table', 'index') AND ?1 IS NOT NULL")
BLOB_TOTALS = Statement(
    f"SELECT CAST({_BLOB_BYTES} AS INTEGER) AS sum, "
    f"coalesce((SELECT size FROM {BLOB_SIZES} WHERE _sync_partition = ?1 AND blob_id = '{TOTAL}'), 0) AS total"
)
SET_BLOB_TOTAL = Statement(f"INSERT OR REPLACE INTO {BLOB_SIZES} VALUES (?1, '{TOTAL}', {_BLOB_BYTES})")


def _columns(sql: RowSql) -> list[str]:
    return [*(f"t.{quote(column.name)}" for column in ddl.stored_columns(sql.table)), f"t.{VERSION}"]


def _select(sql: RowSql) -> str:
    return ", ".join(f"{cells.select(name)} AS c{at}" for at, name in enumerate(_columns(sql)))


def rows(sql: RowSql, after: Sequence[object] | None, *, with_entries: bool) -> Statement:
    """Each stored column and the version. Then the row's search entries: how many, how many are right, and terms."""
    entries = "''"
    if with_entries:
        same = " AND ".join(f"f.c{at} IS t.{quote(name)}" for at, name in enumerate(sql.table.search))
        about = f"count(*) || ' ' || count(iif({same} AND f.id IS {sql.key} AND f.tenant = hex(?1), 1, NULL))"
        terms = search.stored_terms(sql.table, "?1", sql.key)
        entries = f"{search.of_entry(sql.table, about, '?1', sql.key)} || ' ' || {terms}"
    beyond = "?2 IS NOT NULL" if after is None else f"{sql.key} > {cells.unpack('?2', 0)}"
    source = f"{sql.name} t WHERE t.{PARTITION} = ?1 AND {beyond}"
    page = transfer.page(f"{_select(sql)}, {entries} AS entries", source, sql.key, _columns(sql), PAGE_ROWS, PAGE_BYTES)
    return Statement(page, (to_json(after),))


def by_id(sql: RowSql, row_ids: Iterable[str]) -> list[Statement]:
    source = f"json_each(?2) j CROSS JOIN {sql.name} t ON t.{PARTITION} = ?1 AND {sql.key} = j.value"
    return for_each(f"SELECT {_select(sql)} FROM {source}", row_ids)


def misplaced(
    child: RowSql, position: int, parent: RowSql, inherited: Mapping[int, int], row_ids: Sequence[str]
) -> Statement:
    """Of these rows, each that lacks its parent or has other scopes: its id, the parent's, and whether that exists."""
    column = child.table.columns[position]
    value, parent_key = f"t.{quote(column.name)}", f"p{parent.key[1:]}"
    names = ((child.table.columns[at].name, parent.table.columns[source].name) for at, source in inherited.items())
    differs = "".join(f" OR t.{quote(own)} IS NOT p.{quote(theirs)}" for own, theirs in names)
    parent_id = f"CAST({column.kind.key_sql(value)} AS TEXT)"
    return Statement(
        f"SELECT j.value AS id, {parent_id} AS parent, {parent_key} IS NOT NULL AS found "
        f"FROM json_each(?2) j CROSS JOIN {child.name} t ON t.{PARTITION} = ?1 AND {child.key} = j.value "
        f"LEFT JOIN {parent.name} p ON p.{PARTITION} = ?1 AND {parent_key} = {parent_id} "
        f"WHERE {value} IS NOT NULL AND ({parent_key} IS NULL{differs})",
        (to_json(row_ids),),
    )


def duplicates(sql: RowSql, index: Index) -> Statement:
    """Two rows for each key that several have. It reads the whole table, so it is for an index that D1 lacks."""
    columns = [sql.table.columns[sql.table.positions[name]] for name in index.columns]
    key = [column.kind.order_sql(f"t.{quote(column.name)}") for column in columns]
    return Statement(
        f"SELECT min({sql.key}) AS one, max({sql.key}) AS other FROM {sql.name} t WHERE t.{PARTITION} = ?1 "
        f"AND NOT ({sum_of([f'({each} IS NULL)' for each in key])}) GROUP BY {', '.join(key)} "
        f"HAVING count(*) > 1 LIMIT {LISTED_DUPLICATES}"
    )


def entries(sql: RowSql, after: int) -> Statement:
    """A page of the search index: each entry's rowid and row id, and whether there is such a row."""
    index = quote(search.name(sql.table))
    is_there = f"EXISTS (SELECT 1 FROM {sql.name} t WHERE t.{PARTITION} = ?1 AND {sql.key} = f.id)"
    return Statement(
        f"SELECT f.rowid, CAST(f.id AS TEXT) AS id, {is_there} AS found FROM {index} f "
        f"WHERE f.{index} MATCH 'tenant:' || hex(?1) AND f.rowid > CAST(?2 AS INTEGER) "
        f"ORDER BY f.rowid LIMIT {PAGE_ENTRIES}",
        (after,),
    )


def remove_entries(sql: RowSql, rowids: Iterable[int]) -> list[Statement]:
    """Of those that still have no row."""
    index = quote(search.name(sql.table))
    return for_each(
        f"DELETE FROM {index} WHERE rowid IN (SELECT value FROM json_each(?2)) AND tenant = hex(?1) "
        f"AND NOT EXISTS (SELECT 1 FROM {sql.name} t WHERE t.{PARTITION} = ?1 AND {sql.key} = {index}.id)",
        rowids,
    )


def unindexed(keys: Iterable[Sequence[object]]) -> list[Statement]:
    """Takes a table, a variable, a value and a commit for each. Gives those that pulls would not find."""
    same = " AND ".join(
        f"{name} = j.value->>{at}" for at, name in enumerate(("table_name", "variable", "scope_value", "seq"))
    )
    return for_each(
        f"SELECT {fields(4)} FROM json_each(?2) j WHERE {_IN_LOG} "
        f"AND NOT EXISTS (SELECT 1 FROM _sync_commit_scopes WHERE _sync_partition = ?1 AND {same})",
        keys,
    )


def index_commits(keys: Iterable[Sequence[object]]) -> list[Statement]:
    insert = f"INSERT OR IGNORE INTO _sync_commit_scopes {_SCOPE} SELECT ?1, {fields(4)} FROM json_each(?2) j"
    return for_each(f"{insert} WHERE {_IN_LOG}", keys)
