"""What an operator asks about. Each listing names its columns, and takes its limit last."""

from typing import Any, NamedTuple

from durable.schema.system import BLOB_SIZES
from durable.storage import clients
from durable.storage.blobs import TOTAL
from durable.storage.commits import PART_BYTES
from durable.storage.database import Param, Record, Statement
from durable.storage.transfer import DELETING, MOVED

COUNTED_CLIENTS = 100_000
HISTORY_COMMITS = 5000
"""How much of the log one request for a row's history searches."""


class Listing(NamedTuple):
    """A query whose records are given as dicts."""

    columns: dict[str, str]
    """Each name with its SQL, or with nothing if that is the name."""
    source: str

    def statement(self, *params: Param) -> Statement:
        select = ", ".join(f'{sql or name} AS "{name}"' for name, sql in self.columns.items())
        return Statement(f"SELECT {select} FROM {self.source}", params)

    def before_upgrade(self) -> "Listing":
        """For a database that does not count the bytes of blobs."""
        return self._replace(columns={**self.columns, "blob_bytes": "NULL"})

    def parse(self, records: list[Record]) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, record, strict=True)) for record in records]


def _plain(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "")


_PARTITION = {
    "name": "_sync_partition",
    "state": f"CASE WHEN lock IS NULL THEN 'ready' WHEN lock = '{DELETING}' THEN 'deleting' ELSE 'importing' END",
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

PARTITIONS = Listing(
    _PARTITION, f"_sync_partitions p WHERE _sync_partition > ?1 AND lock IS NOT '{MOVED}' ORDER BY 1 LIMIT ?2"
)
PARTITION = Listing(
    {**_PARTITION, "clients": clients.count(str(COUNTED_CLIENTS))},
    f"_sync_partitions p WHERE _sync_partition = ?1 AND lock IS NOT '{MOVED}'",
)
CLIENTS = Listing(
    {
        **_plain("client_id", "actor", "seen_at"),
        "cursor": "iif(epoch = (SELECT epoch FROM _sync_partitions WHERE _sync_partition = ?1), cursor, NULL)",
        "subscriptions": "registration->'subscriptions'",
        "lease_id": "(SELECT lease_id FROM _sync_leases l "
        "WHERE l._sync_partition = ?1 AND l.client_id = c.client_id AND NOT revoked)",
    },
    "(SELECT client_id, actor, seen_at, epoch, cursor, iif(length(registration) < 10000, registration, NULL) "
    "AS registration FROM _sync_clients WHERE _sync_partition = ?1 AND client_id > ?2 ORDER BY client_id LIMIT ?3) c",
)
COMMITS = Listing(
    {**_plain("seq", "created_at", "client_id", "commit_id", "size"), "actor": _RESULT["actor"]},
    "_sync_commits r WHERE _sync_partition = ?1 AND seq < ?2 AND part = 0 ORDER BY seq DESC LIMIT ?3",
)
REJECTIONS = Listing(
    _RESULT,
    "_sync_results r INDEXED BY _sync_rejections WHERE _sync_partition = ?1 AND seq IS NULL "
    "AND (created_at, client_id, commit_id) < (?2->>0, ?2->>1, ?2->>2) "
    "ORDER BY created_at DESC, client_id DESC, commit_id DESC LIMIT ?3",
)
RESULT = Listing(_RESULT, "_sync_results r WHERE _sync_partition = ?1 AND client_id = ?2 AND commit_id = ?3")
REACTIONS = Listing(
    _plain("seq", "key", "type", "status", "attempts", "max_attempts", "failure", "changed_at", "due_at"),
    "_sync_reactions WHERE _sync_partition = ?1 AND (seq, key) < (?2->>0, ?2->>1) ORDER BY seq DESC, key DESC LIMIT ?3",
)
MENTIONS = Listing(
    _plain("seq", "size", "client_id", "commit_id"),
    f"_sync_commits WHERE _sync_partition = ?1 AND seq < ?2 AND seq >= ?2 - {HISTORY_COMMITS} AND part = 0 "
    f"AND (size > {PART_BYTES} OR instr(body, CAST(?3 AS BLOB))) ORDER BY seq DESC LIMIT ?4",
)
"""The commits that may touch a row id."""


def names(limit: int) -> Statement:
    """Those after the store's own."""
    is_there = f"lock IS NOT '{MOVED}' AND lock IS NOT '{DELETING}'"
    sql = f"SELECT _sync_partition FROM _sync_partitions WHERE _sync_partition > ?1 AND {is_there} ORDER BY 1 LIMIT ?2"
    return Statement(sql, (limit,))
