"""Which blobs may be unreferenced, and which rows refer to a blob (§5.9.4).

There is no table of references. Each blob_ref column has an index on the blob's id, so a reference cannot
go missing from it, whatever wrote or migrated the row.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from durable.permissions.rights import Rights
from durable.schema import ddl
from durable.schema.ddl import PARTITION
from durable.schema.schema import Schema
from durable.schema.sqltext import quote
from durable.schema.system import BLOB_SIZES
from durable.schema.table import Table
from durable.storage import visibility
from durable.storage.database import Param, Statement, for_each, to_json
from durable.storage.head import IN_EPOCH
from durable.storage.lookups import indexed_by

TOTAL = ""
"""The id under which the sum of all sizes is kept."""

_IDS = "_sync_partition = ?1 AND blob_id IN (SELECT value FROM json_each(?2))"


def _references(schema: Schema, blob_id: str) -> Iterator[tuple[Table[Any], int, str]]:
    for table in schema.tables.values():
        for index in ddl.blob_indexes(table):
            column = quote(index.columns[1])
            # SQLite drops IS NOT NULL for a required column, and then cannot use the partial index. A comparison
            # implies the index's condition for any column.
            match = f"{column} != '' AND {ddl.blob_id_of(column)} = {blob_id}"
            source = f"{quote(table.name)}{indexed_by(index.name)}"
            yield table, table.positions[index.columns[1]], f"FROM {source} WHERE {PARTITION} = ?1 AND {match}"


def visible(schema: Schema, blob_id: str, rights: Rights) -> list[Statement]:
    """Each gives a record if the actor reads its column in one of the rows that refer to the blob there."""
    statements = []
    for table, at, sql in _references(schema, "?2"):
        params: list[Param] = [blob_id]
        sight = rights.sight(table)
        for scope in table.scopes:
            held = visibility.held_values(sight, table, scope)
            params.append(visibility.parameter(held))
            sql += f" AND {visibility.condition(quote(scope.column), len(params) + 1, is_listed=held is not None)}"
        if clauses := [listed for listed in (sight.some, sight.columns.get(at)) if listed is not None]:
            params.append(visibility.clauses_parameter(table, clauses))
            sql += "".join(f" AND {visibility.clause(table, len(params) + 1, place)}" for place in range(len(clauses)))
        statements.append(Statement(f"SELECT 1 AS found {sql} LIMIT 1", tuple(params)))
    return statements


def referenced(schema: Schema, blob_ids: list[str]) -> list[Statement]:
    """Gives those of the ids that a row refers to."""
    return [
        Statement(f"SELECT j.value FROM json_each(?2) j WHERE EXISTS (SELECT 1 {sql})", (to_json(blob_ids),))
        for *_, sql in _references(schema, "j.value")
    ]


def touch(blob_ids: Iterable[str], epoch: str, now: int) -> list[Statement]:
    """Starts each blob's grace period anew, unless the sweep has doomed it."""
    return for_each(
        "INSERT INTO _sync_blobs (_sync_partition, blob_id, idle_since, doomed) "
        f"SELECT ?1, value, ?4, 0 FROM json_each(?2) WHERE {IN_EPOCH.format(3)} "
        "ON CONFLICT DO UPDATE SET idle_since = ?4 WHERE NOT doomed",
        blob_ids,
        epoch,
        now,
    )


def sizes(blob_ids: list[str]) -> Statement:
    return Statement(f"SELECT blob_id, size FROM {BLOB_SIZES} WHERE {_IDS}", (to_json(blob_ids),))


def absent(present: Iterable[str], after: str, last: str | None, idle_before: int, limit: int) -> Statement:
    """The ids in a range that have a size, but neither a blob nor an upload that may be under way."""
    return Statement(
        f"SELECT blob_id FROM {BLOB_SIZES} s WHERE _sync_partition = ?1 AND blob_id > ?3 AND blob_id <= ?4 "
        "AND blob_id NOT IN (SELECT value FROM json_each(?2)) AND NOT EXISTS (SELECT 1 FROM _sync_blobs b "
        "WHERE b._sync_partition = ?1 AND b.blob_id = s.blob_id AND idle_since > ?5) LIMIT ?6",
        (to_json(list(present)), after, last or "~", idle_before, limit),
    )


def set_sizes(by_id: Mapping[str, int], epoch: str, *, only_larger: bool = False) -> list[Statement]:
    """Records each size, and changes the total by as much. A size of 0 drops the record."""
    old = f"coalesce((SELECT size FROM {BLOB_SIZES} WHERE _sync_partition = ?1 AND blob_id = j.key), 0)"
    changed = f"json_each(?2) j WHERE j.value {'>' if only_larger else '!='} {old} AND {IN_EPOCH.format(3)}"
    insert, params = f"INSERT INTO {BLOB_SIZES} (_sync_partition, blob_id, size)", (to_json(by_id), epoch)
    gone = [] if only_larger else [blob_id for blob_id, size in by_id.items() if not size]
    return [
        Statement(
            f"{insert} SELECT ?1, '{TOTAL}', n FROM (SELECT total(j.value - {old}) AS n FROM {changed}) WHERE n != 0 "
            "ON CONFLICT DO UPDATE SET size = size + excluded.size",
            params,
        ),
        Statement(
            f"{insert} SELECT ?1, j.key, j.value FROM {changed} ON CONFLICT DO UPDATE SET size = excluded.size", params
        ),
        *for_each(f"DELETE FROM {BLOB_SIZES} WHERE {_IDS} AND size = 0", gone),
    ]


def doomed(blob_ids: Iterable[str]) -> list[Statement]:
    return for_each(f"SELECT blob_id FROM _sync_blobs WHERE {_IDS} AND doomed", blob_ids)


def longest_idle(limit: int) -> Statement:
    return Statement(
        "SELECT blob_id, idle_since FROM _sync_blobs INDEXED BY _sync_idle_blobs "
        "WHERE _sync_partition = ?1 AND idle_since >= 0 ORDER BY idle_since LIMIT ?2",
        (limit,),
    )


def doom(blob_ids: Iterable[str], idle_before: int) -> list[Statement]:
    return for_each(f"UPDATE _sync_blobs SET doomed = 1 WHERE {_IDS} AND idle_since <= ?3", blob_ids, idle_before)


def forget(blob_ids: Iterable[str], idle_before: int) -> list[Statement]:
    """For blobs that are gone, and for those in use, which come back here when they lose a reference."""
    return for_each(f"DELETE FROM _sync_blobs WHERE {_IDS} AND idle_since <= ?3", blob_ids, idle_before)
