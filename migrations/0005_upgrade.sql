CREATE TABLE IF NOT EXISTS _sync_versions (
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
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS _sync_replaced_versions ON _sync_versions (_sync_partition, replaced_at) WHERE replaced_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS _sync_positions (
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
) WITHOUT ROWID;

INSERT OR REPLACE INTO _sync_migrations VALUES ('0005_upgrade.sql', '679eb93dc16b3c06f530d7eaf2021ae137555007e7e0ff78dbca0a991fa00397');
