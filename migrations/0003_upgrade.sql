CREATE TABLE IF NOT EXISTS _sync_blob_sizes (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  size INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
) WITHOUT ROWID;

INSERT OR REPLACE INTO _sync_migrations VALUES ('0003_upgrade.sql', '9c2a7082140047adc561da33afc487222de85f6006e3e3bd100762dcb7dccab3');
