"""The kit's own tables. docs/storage.md describes them.

To add a table or an index, give it the next number in `UPGRADES` and an entry in `KIT_OBJECTS`. `migrate new` then
writes it, and a backup takes it if the entry says so. An import or a delete erases every table that has the column
`_sync_partition`. Never change an entry: released code must go on serving an upgraded database.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

STORAGE_FORMAT = 1
"""Released code refuses any other. An upgrade is known by its objects instead."""
UPGRADES = {
    1: "index the log epochs of the first release",
    2: "count the bytes of blobs",
    3: "keep the last numbers of sequences",
    4: "keep the earlier versions of rows that merge",
}
"""What each one does. The code serves without them, and says so where a feature needs one."""

BLOB_SIZES = "_sync_blob_sizes"
SEQUENCES = "_sync_sequences"
VERSIONS = "_sync_versions"
POSITIONS = "_sync_positions"

FENCE = "_sync_fence"
"""The name of the constraints that stop a batch staged on a state that no longer holds."""

STEPS_PREFIX = "_sync_steps:"
"""Of the tables and triggers of a migration that runs in steps."""
IMPORT_PREFIX = "_sync_import:"
"""Of the tables that the server makes for an import, and drops after it."""
MOVE_PREFIX = "_sync_move:"
"""Of the tables and triggers that it makes for a move."""
PASSING_PREFIXES = (STEPS_PREFIX, IMPORT_PREFIX, MOVE_PREFIX)
OLD_ROWS = ":old:"
"""In the name of a table in which an import has set a partition's old rows aside."""

UNTAGGED = "instr(epoch, '.') = 0"
"""True of an epoch of the first release."""


class Backup(NamedTuple):
    """How a backup holds one of the kit's tables."""

    kind: str
    """The records' name in the file."""
    key: tuple[str, ...]
    columns: Mapping[str, type]
    """The key's too. A bytes column comes last."""
    rows: str = "true"
    """The SQL that is true of the rows that it holds."""
    nulled: Mapping[str, str] = {}
    """For a column, the SQL that is true where the backup has null in its place."""


class KitObject(NamedTuple):
    """One of the kit's tables or indexes. `upgrade` is 0 for those that every database has."""

    sql: str
    upgrade: int = 0
    backup: Backup | None = None

    @property
    def name(self) -> str:
        return str(re.findall(r"_sync_\w+", self.sql)[0])


MIGRATIONS_DDL = """CREATE TABLE IF NOT EXISTS _sync_migrations (
  name TEXT NOT NULL PRIMARY KEY,
  checksum TEXT NOT NULL
) WITHOUT ROWID"""

KIT_OBJECTS = (
    KitObject(MIGRATIONS_DDL),
    KitObject("""CREATE TABLE _sync_tables (
  name TEXT NOT NULL PRIMARY KEY,
  declaration TEXT NOT NULL
) WITHOUT ROWID"""),
    KitObject("""CREATE TABLE _sync_schema (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  format INTEGER NOT NULL,
  version INTEGER NOT NULL,
  oldest_code INTEGER NOT NULL
)"""),
    KitObject(f"""CREATE TABLE _sync_partitions (
  _sync_partition TEXT NOT NULL PRIMARY KEY,
  epoch TEXT NOT NULL,
  rotated INTEGER NOT NULL,
  counter INTEGER CONSTRAINT {FENCE} CHECK (counter IS NOT NULL),
  seq INTEGER NOT NULL,
  horizon INTEGER NOT NULL,
  created_at INTEGER NOT NULL,
  active_at INTEGER NOT NULL,
  row_count INTEGER NOT NULL DEFAULT 0,
  row_bytes INTEGER NOT NULL DEFAULT 0,
  lock TEXT,
  lock_step INTEGER
) WITHOUT ROWID"""),
    KitObject(
        f"""CREATE TABLE _sync_clients (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  actor TEXT CONSTRAINT {FENCE} CHECK (actor IS NOT NULL),
  seen_at INTEGER NOT NULL,
  epoch TEXT,
  cursor INTEGER,
  registration TEXT,
  PRIMARY KEY (_sync_partition, client_id)
) WITHOUT ROWID""",
        backup=Backup("client", ("client_id",), {"client_id": str, "actor": str, "seen_at": int}),
    ),
    KitObject(
        """CREATE TABLE _sync_results (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  created_at INTEGER NOT NULL,
  seq INTEGER,
  operations INTEGER NOT NULL,
  op_index INTEGER,
  code TEXT,
  message TEXT,
  details TEXT,
  table_name TEXT,
  schema_version INTEGER,
  row_version INTEGER,
  row_id TEXT,
  server_row BLOB,
  PRIMARY KEY (_sync_partition, client_id, commit_id)
) WITHOUT ROWID""",
        backup=Backup(
            "result",
            ("client_id", "commit_id"),
            {
                **dict.fromkeys(("client_id", "commit_id", "code", "message", "details", "table_name", "row_id"), str),
                **dict.fromkeys(("created_at", "seq", "operations", "op_index", "schema_version", "row_version"), int),
                "server_row": bytes,
            },
            # Earlier values belong to the log.
            rows="(client_id != '' OR seq = 0)",
            nulled=dict.fromkeys(("op_index", "schema_version", "server_row"), "seq > 0"),
        ),
    ),
    KitObject("CREATE INDEX _sync_rejections ON _sync_results (_sync_partition, created_at) WHERE seq IS NULL"),
    KitObject("""CREATE TABLE _sync_commits (
  _sync_partition TEXT NOT NULL,
  seq INTEGER NOT NULL,
  part INTEGER NOT NULL,
  size INTEGER NOT NULL,
  created_at INTEGER NOT NULL,
  client_id TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  schema_version INTEGER NOT NULL,
  database_version INTEGER NOT NULL,
  body BLOB NOT NULL,
  PRIMARY KEY (_sync_partition, seq, part)
) WITHOUT ROWID"""),
    KitObject("""CREATE TABLE _sync_commit_scopes (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  variable TEXT NOT NULL,
  scope_value TEXT NOT NULL,
  seq INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name, variable, scope_value, seq)
) WITHOUT ROWID"""),
    KitObject("""CREATE TABLE _sync_segments (
  _sync_partition TEXT NOT NULL,
  segment_id TEXT NOT NULL,
  scope_digest TEXT NOT NULL,
  epoch TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  size INTEGER NOT NULL,
  row_count INTEGER NOT NULL,
  image_key TEXT,
  PRIMARY KEY (_sync_partition, segment_id, scope_digest)
) WITHOUT ROWID"""),
    KitObject("CREATE INDEX _sync_images ON _sync_segments (_sync_partition, image_key) WHERE image_key IS NOT NULL"),
    KitObject("""CREATE TABLE _sync_blobs (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  idle_since INTEGER NOT NULL,
  doomed INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
) WITHOUT ROWID"""),
    KitObject("CREATE INDEX _sync_idle_blobs ON _sync_blobs (_sync_partition, idle_since)"),
    KitObject("""CREATE TABLE _sync_leases (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  actor TEXT NOT NULL,
  epoch TEXT NOT NULL,
  lease_id TEXT NOT NULL,
  scopes TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  revoked INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, client_id)
) WITHOUT ROWID"""),
    KitObject("CREATE INDEX _sync_leases_by_id ON _sync_leases (_sync_partition, lease_id)"),
    KitObject(
        """CREATE TABLE _sync_reactions (
  _sync_partition TEXT NOT NULL,
  seq INTEGER NOT NULL,
  key TEXT NOT NULL,
  status TEXT NOT NULL,
  due_at INTEGER NOT NULL,
  changed_at INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  max_attempts INTEGER NOT NULL,
  lease TEXT,
  failure TEXT,
  client_id TEXT NOT NULL,
  commit_id TEXT NOT NULL,
  type TEXT NOT NULL,
  version INTEGER NOT NULL,
  payload TEXT NOT NULL,
  PRIMARY KEY (_sync_partition, seq, key)
) WITHOUT ROWID""",
        backup=Backup(
            "reaction",
            ("seq", "key"),
            {
                **dict.fromkeys(("key", "status", "failure", "client_id", "commit_id", "type", "payload"), str),
                **dict.fromkeys(("seq", "due_at", "changed_at", "attempts", "max_attempts", "version"), int),
            },
        ),
    ),
    KitObject("CREATE INDEX _sync_due_reactions ON _sync_reactions (_sync_partition, due_at)"),
    KitObject(
        f"CREATE INDEX IF NOT EXISTS _sync_untagged_epochs ON _sync_partitions (epoch) WHERE {UNTAGGED}", upgrade=1
    ),
    KitObject(
        f"""CREATE TABLE IF NOT EXISTS {BLOB_SIZES} (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  size INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
) WITHOUT ROWID""",
        upgrade=2,
    ),
    KitObject(
        f"""CREATE TABLE IF NOT EXISTS {SEQUENCES} (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name)
) WITHOUT ROWID""",
        upgrade=3,
        backup=Backup("sequence", ("table_name",), {"table_name": str, "number": int}),
    ),
    KitObject(
        f"""CREATE TABLE IF NOT EXISTS {VERSIONS} (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  row_id TEXT NOT NULL,
  version INTEGER NOT NULL,
  seq INTEGER NOT NULL DEFAULT 0,
  client_id TEXT NOT NULL DEFAULT '',
  epoch TEXT NOT NULL DEFAULT '',
  deleted INTEGER NOT NULL DEFAULT 0,
  inserted_seq INTEGER NOT NULL DEFAULT 0,
  counted_seq INTEGER NOT NULL DEFAULT 0,
  client_cursor INTEGER,
  client_version INTEGER,
  inserted_version INTEGER NOT NULL DEFAULT 0,
  replaced_at INTEGER,
  schema_version INTEGER,
  pushed BLOB,
  body BLOB,
  PRIMARY KEY (_sync_partition, table_name, row_id, version)
) WITHOUT ROWID""",
        upgrade=4,
    ),
    KitObject(
        f"CREATE INDEX IF NOT EXISTS _sync_replaced_versions ON {VERSIONS} (_sync_partition, replaced_at) "
        "WHERE replaced_at IS NOT NULL",
        upgrade=4,
    ),
    KitObject(
        f"""CREATE TABLE IF NOT EXISTS {POSITIONS} (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  epoch TEXT NOT NULL,
  earliest INTEGER,
  latest INTEGER,
  behind INTEGER,
  heard INTEGER,
  unsure INTEGER,
  replayed INTEGER,
  PRIMARY KEY (_sync_partition, client_id)
) WITHOUT ROWID""",
        upgrade=4,
    ),
)
