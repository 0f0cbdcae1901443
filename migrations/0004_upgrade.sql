CREATE TABLE IF NOT EXISTS _sync_sequences (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name)
) WITHOUT ROWID;

INSERT OR REPLACE INTO _sync_migrations VALUES ('0004_upgrade.sql', '1f1e8aa819d6b7ea3c7b98dff0e384f0b604a9aa9b42cc5fe09c4739becd95ea');
