"""What an operator asks about."""

from durable.schema.system import BLOB_SIZES
from durable.storage import clients
from durable.storage.blobs import TOTAL
from durable.storage.commits import PART_BYTES
from durable.storage.database import Statement
from durable.storage.listing import MARKED, SEARCHED_ROWS, Listing
from durable.storage.transfer import DELETING, MOVED, MOVING

COUNTED_CLIENTS = 100_000
HISTORY_COMMITS = 5000
"""How much of the log one request for a row's history searches."""


def _plain(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "")


_PARTITION = {
    "name": "_sync_partition",
    "state": f"CASE WHEN lock IS NULL THEN iif(_sync_partition IN {MARKED}, 'suspended', 'ready') "
    f"WHEN lock = '{DELETING}' THEN 'deleting' "
    f"WHEN lock = '{MOVING}' THEN 'moving' ELSE 'importing' END",
    "rows": "row_count",
    "bytes": "row_bytes",
    "blob_bytes": f"coalesce((SELECT size FROM {BLOB_SIZES} b "
    f"WHERE b._sync_partition = p._sync_partition AND blob_id = '{TOTAL}'), 0)",
    **_plain("seq", "horizon", "epoch", "created_at", "active_at"),
}
_RESULT = {
    **_plain("client_id", "commit_id", "created_at", "seq", "code", "message", "details", "row_id"),
    "op_index": "iif(seq > 0, NULL, op_index)",
    "table": "table_name",
    "actor": "(SELECT actor FROM _sync_clients c WHERE c._sync_partition = ?1 AND c.client_id = r.client_id)",
}

_IDS = ("actor", "client_id", "commit_id")
_OF_ACTOR = "JOIN _sync_clients c ON c._sync_partition = ?1 AND c.client_id = r.client_id"
_REJECTED = "_sync_results r INDEXED BY _sync_rejections WHERE _sync_partition = ?1 AND seq IS NULL"
_RECENT = f"""(SELECT actor, sum(applied) AS commits, sum(NOT applied) AS rejections, max(r.created_at) AS last_at
FROM (
  SELECT * FROM (SELECT client_id, created_at, true AS applied FROM _sync_commits
    WHERE _sync_partition = ?1 AND part = 0 ORDER BY seq DESC LIMIT {SEARCHED_ROWS})
  UNION ALL
  SELECT * FROM (SELECT client_id, created_at, false FROM {_REJECTED} ORDER BY created_at DESC LIMIT {SEARCHED_ROWS})
) r CROSS {_OF_ACTOR} GROUP BY actor)"""

PARTITIONS = Listing(
    _PARTITION,
    f"_sync_partitions p WHERE ?1 IS NOT NULL AND lock IS NOT '{MOVED}'",
    ("name",),
    searched=("name",),
    filters=("state",),
    orders=("name", "rows", "bytes", "blob_bytes", "seq", "created_at", "active_at"),
)
PARTITION = PARTITIONS.only("_sync_partition = ?1")._replace(
    columns={**_PARTITION, "clients": clients.count(str(COUNTED_CLIENTS))}
)
CLIENTS = Listing(
    {
        **_plain("client_id", "actor", "seen_at"),
        "cursor": "iif(epoch = (SELECT epoch FROM _sync_partitions WHERE _sync_partition = ?1), cursor, NULL)",
        "subscriptions": "iif(length(registration) < 10000, registration->'subscriptions', NULL)",
        "lease_id": "(SELECT lease_id FROM _sync_leases l "
        "WHERE l._sync_partition = ?1 AND l.client_id = c.client_id AND NOT revoked)",
    },
    "_sync_clients c WHERE _sync_partition = ?1",
    ("client_id",),
    searched=("actor", "client_id"),
    filters=("actor",),
    orders=("actor", "seen_at", "cursor"),
)
ACTORS = Listing(
    _plain("actor", "commits", "rejections", "last_at"),
    f"{_RECENT} WHERE true",
    ("actor",),
    searched=("actor",),
    orders=("actor", "commits", "rejections", "last_at"),
)
COMMITS = Listing(
    {**_plain("seq", "created_at", "client_id", "commit_id", "size"), "actor": _RESULT["actor"]},
    "_sync_commits r WHERE _sync_partition = ?1 AND part = 0",
    ("seq",),
    descends=True,
    searched=_IDS,
    filters=("actor", "client_id"),
    orders=("seq", "size"),
)
REJECTIONS = Listing(
    _RESULT,
    _REJECTED,
    ("created_at", "client_id", "commit_id"),
    descends=True,
    searched=(*_IDS, "code", "message", "row_id"),
    filters=("actor", "client_id", "code", "table"),
    orders=("created_at", "actor", "code"),
)
RESULTS = Listing(
    _RESULT,
    "_sync_results r WHERE _sync_partition = ?1 AND client_id != ''",
    ("client_id", "commit_id"),
    searched=_IDS,
    filters=("actor", "client_id"),
)
RESULT = RESULTS.only("client_id = ?2->>'$[2][0]' AND commit_id = ?2->>'$[2][1]'")
"""Takes those two as filters."""
REACTIONS = Listing(
    _plain("seq", "key", "type", "status", "attempts", "max_attempts", "failure", "changed_at", "due_at"),
    "_sync_reactions WHERE _sync_partition = ?1",
    ("seq", "key"),
    descends=True,
    searched=("key", "type", "failure"),
    filters=("status", "type"),
    orders=("seq", "attempts", "changed_at", "due_at"),
)


def before_upgrade(listing: Listing) -> Listing:
    """For a database that does not count the bytes of blobs."""
    return listing._replace(columns={**listing.columns, "blob_bytes": "NULL"})


def mentions(row_id: str, before: int, limit: int) -> Statement:
    """The commits that may touch a row id: each one's number, client id and commit id."""
    return Statement(
        "SELECT seq, client_id, commit_id FROM _sync_commits "
        f"WHERE _sync_partition = ?1 AND seq < ?2 AND seq >= ?2 - {HISTORY_COMMITS} AND part = 0 "
        f"AND (size > {PART_BYTES} OR instr(body, CAST(?3 AS BLOB))) ORDER BY seq DESC LIMIT ?4",
        (before, row_id, limit),
    )


def names(limit: int) -> Statement:
    """Those after the store's own."""
    is_there = f"lock IS NOT '{MOVED}' AND lock IS NOT '{DELETING}'"
    sql = f"SELECT _sync_partition FROM _sync_partitions WHERE _sync_partition > ?1 AND {is_there} ORDER BY 1 LIMIT ?2"
    return Statement(sql, (limit,))
