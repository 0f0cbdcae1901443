CREATE TABLE IF NOT EXISTS _sync_migrations (
  name TEXT NOT NULL PRIMARY KEY,
  checksum TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE _sync_tables (
  name TEXT NOT NULL PRIMARY KEY,
  declaration TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE _sync_schema (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  format INTEGER NOT NULL,
  version INTEGER NOT NULL,
  oldest_code INTEGER NOT NULL
);

CREATE TABLE _sync_partitions (
  _sync_partition TEXT NOT NULL PRIMARY KEY,
  epoch TEXT NOT NULL,
  rotated INTEGER NOT NULL,
  counter INTEGER CONSTRAINT _sync_fence CHECK (counter IS NOT NULL),
  seq INTEGER NOT NULL,
  horizon INTEGER NOT NULL,
  created_at INTEGER NOT NULL,
  active_at INTEGER NOT NULL,
  row_count INTEGER NOT NULL DEFAULT 0,
  row_bytes INTEGER NOT NULL DEFAULT 0,
  lock TEXT,
  lock_step INTEGER
) WITHOUT ROWID;

CREATE TABLE _sync_clients (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  actor TEXT CONSTRAINT _sync_fence CHECK (actor IS NOT NULL),
  seen_at INTEGER NOT NULL,
  epoch TEXT,
  cursor INTEGER,
  registration TEXT,
  PRIMARY KEY (_sync_partition, client_id)
) WITHOUT ROWID;

CREATE TABLE _sync_results (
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
) WITHOUT ROWID;

CREATE INDEX _sync_rejections ON _sync_results (_sync_partition, created_at) WHERE seq IS NULL;

CREATE TABLE _sync_commits (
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
) WITHOUT ROWID;

CREATE TABLE _sync_commit_scopes (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  variable TEXT NOT NULL,
  scope_value TEXT NOT NULL,
  seq INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name, variable, scope_value, seq)
) WITHOUT ROWID;

CREATE TABLE _sync_segments (
  _sync_partition TEXT NOT NULL,
  segment_id TEXT NOT NULL,
  scope_digest TEXT NOT NULL,
  epoch TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  size INTEGER NOT NULL,
  row_count INTEGER NOT NULL,
  image_key TEXT,
  PRIMARY KEY (_sync_partition, segment_id, scope_digest)
) WITHOUT ROWID;

CREATE INDEX _sync_images ON _sync_segments (_sync_partition, image_key) WHERE image_key IS NOT NULL;

CREATE TABLE _sync_blobs (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  idle_since INTEGER NOT NULL,
  doomed INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
) WITHOUT ROWID;

CREATE INDEX _sync_idle_blobs ON _sync_blobs (_sync_partition, idle_since);

CREATE TABLE _sync_leases (
  _sync_partition TEXT NOT NULL,
  client_id TEXT NOT NULL,
  actor TEXT NOT NULL,
  epoch TEXT NOT NULL,
  lease_id TEXT NOT NULL,
  scopes TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  revoked INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, client_id)
) WITHOUT ROWID;

CREATE INDEX _sync_leases_by_id ON _sync_leases (_sync_partition, lease_id);

CREATE TABLE _sync_reactions (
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
) WITHOUT ROWID;

CREATE INDEX _sync_due_reactions ON _sync_reactions (_sync_partition, due_at);

CREATE TABLE "members" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "region" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:members:region" ON "members" ("_sync_partition", "region");

CREATE TABLE "stations" (
  "_sync_partition" TEXT NOT NULL,
  "number" INTEGER NOT NULL,
  "region" TEXT NOT NULL,
  "call sign" TEXT NOT NULL,
  "manned" INTEGER NOT NULL,
  "height" REAL NOT NULL,
  "_sync_row_id" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "_sync_row_id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:stations:region" ON "stations" ("_sync_partition", "region");

CREATE UNIQUE INDEX IF NOT EXISTS "by_sign" ON "stations" ("_sync_partition", "call sign");

CREATE TABLE "readings" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "region" TEXT NOT NULL,
  "station" INTEGER NOT NULL,
  "remark" TEXT,
  "count" INTEGER,
  "value" REAL,
  "checked" INTEGER,
  "raw" BLOB,
  "extra" TEXT,
  "photo" TEXT,
  "tags" BLOB,
  "secret" BLOB,
  "unit" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:readings:region" ON "readings" ("_sync_partition", "region");

CREATE INDEX IF NOT EXISTS "_sync_scope:readings:station" ON "readings" ("_sync_partition", "station");

CREATE INDEX IF NOT EXISTS "_sync_blob:readings:photo" ON "readings" ("_sync_partition", json_extract("photo", '$.blobId'), "station") WHERE "photo" IS NOT NULL;

CREATE TABLE "sealed" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "region" TEXT NOT NULL,
  "_sync_payload" BLOB NOT NULL,
  "_sync_schema" INTEGER NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:sealed:region" ON "sealed" ("_sync_partition", "region");

SELECT json_extract('{}', 'assertion failed: rows of readings that break reading.negative: expected 0, found ' || quote(found))
FROM (SELECT (SELECT count(*) FROM "readings" WHERE NOT (count >= 0)) AS found) WHERE found IS NOT 0;

ALTER TABLE "readings" ADD COLUMN "_sync_check:reading.negative" INTEGER CHECK (count >= 0);

CREATE VIRTUAL TABLE IF NOT EXISTS "_sync_search:readings" USING fts5(tenant, entry, id UNINDEXED, c0, tokenize = 'unicode61 remove_diacritics 2');

INSERT INTO "_sync_search:readings" SELECT hex(t._sync_partition), hex(t._sync_partition) || 'x' || hex(t."id"), t."id", t."remark" FROM "readings" t;

INSERT OR REPLACE INTO _sync_tables VALUES ('members', '{"name":"members","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false}],"scopes":{"region:{region}":"region"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('stations', '{"name":"stations","primary_key":"number","columns":[{"name":"number","type":"integer","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"call sign","type":"string","nullable":false},{"name":"manned","type":"boolean","nullable":false},{"name":"height","type":"float","nullable":false}],"scopes":{"region:{region}":"region"},"indexes":[{"name":"by_sign","columns":["call sign"],"unique":true}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('readings', '{"name":"readings","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"station","type":"integer","nullable":false},{"name":"remark","type":"string","nullable":true},{"name":"count","type":"integer","nullable":true},{"name":"value","type":"float","nullable":true},{"name":"checked","type":"boolean","nullable":true},{"name":"raw","type":"bytes","nullable":true},{"name":"extra","type":"json","nullable":true},{"name":"photo","type":"blob_ref","nullable":true},{"name":"tags","type":"crdt","nullable":true,"merger":"byte-set"},{"name":"secret","type":"bytes","nullable":true,"encrypted":"integer"},{"name":"unit","type":"string","nullable":true,"since":2}],"scopes":{"region:{region}":"region","station:{station}":"station"},"checks":{"reading.negative":"count >= 0"},"search":["remark"]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('sealed', '{"name":"sealed","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"body","type":"bytes","nullable":false}],"scopes":{"region:{region}":"region"},"payload_only":true}');

INSERT OR REPLACE INTO _sync_schema (id, format, version, oldest_code) VALUES (1, 1, 2, 1);

INSERT OR REPLACE INTO _sync_migrations VALUES ('0001_initial.sql', '675ce29a422c2c24f011b3ae9a984ef02dc8dbfa181ebfe46d676ab2914e1e1a');
