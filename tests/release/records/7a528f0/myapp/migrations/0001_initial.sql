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

CREATE TABLE "tasks" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "title" TEXT NOT NULL,
  "done" INTEGER NOT NULL,
  "priority" INTEGER,
  "meta" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:tasks:project_id" ON "tasks" ("_sync_partition", "project_id");

CREATE INDEX IF NOT EXISTS "tasks_by_priority" ON "tasks" ("_sync_partition", "project_id", "priority");

CREATE TABLE "task_events" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "task_id" TEXT NOT NULL,
  "done" INTEGER NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:task_events:project_id" ON "task_events" ("_sync_partition", "project_id");

CREATE TABLE "labels" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "name" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:labels:project_id" ON "labels" ("_sync_partition", "project_id");

CREATE UNIQUE INDEX IF NOT EXISTS "labels_by_name" ON "labels" ("_sync_partition", "project_id", "name");

CREATE TABLE "notes" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "title" TEXT NOT NULL,
  "body" BLOB,
  "attachment" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:notes:project_id" ON "notes" ("_sync_partition", "project_id");

CREATE INDEX IF NOT EXISTS "_sync_blob:notes:attachment" ON "notes" ("_sync_partition", json_extract("attachment", '$.blobId'), "project_id") WHERE "attachment" IS NOT NULL;

CREATE TABLE "comments" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "note_id" TEXT NOT NULL,
  "text" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:comments:project_id" ON "comments" ("_sync_partition", "project_id");

CREATE INDEX IF NOT EXISTS "comments_by_note" ON "comments" ("_sync_partition", "note_id");

CREATE TABLE "comment_edits" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "project_id" TEXT NOT NULL,
  "comment_id" TEXT NOT NULL,
  "actor" TEXT NOT NULL,
  "old_text" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:comment_edits:project_id" ON "comment_edits" ("_sync_partition", "project_id");

SELECT json_extract('{}', 'assertion failed: rows of comments that break comment.empty: expected 0, found ' || quote(found))
FROM (SELECT (SELECT count(*) FROM "comments" WHERE NOT (trim(text) != '')) AS found) WHERE found IS NOT 0;

ALTER TABLE "comments" ADD COLUMN "_sync_check:comment.empty" INTEGER CHECK (trim(text) != '');

INSERT OR REPLACE INTO _sync_tables VALUES ('tasks', '{"name":"tasks","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"title","type":"string","nullable":false},{"name":"done","type":"boolean","nullable":false},{"name":"priority","type":"integer","nullable":true},{"name":"meta","type":"json","nullable":true}],"scopes":{"project:{project_id}":"project_id"},"indexes":[{"name":"tasks_by_priority","columns":["project_id","priority"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('task_events', '{"name":"task_events","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"task_id","type":"string","nullable":false},{"name":"done","type":"boolean","nullable":false}],"scopes":{"project:{project_id}":"project_id"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('labels', '{"name":"labels","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"name","type":"string","nullable":false}],"scopes":{"project:{project_id}":"project_id"},"indexes":[{"name":"labels_by_name","columns":["project_id","name"],"unique":true}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('notes', '{"name":"notes","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"title","type":"string","nullable":false},{"name":"body","type":"crdt","nullable":true,"merger":"yjs-doc"},{"name":"attachment","type":"blob_ref","nullable":true}],"scopes":{"project:{project_id}":"project_id"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('comments', '{"name":"comments","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"note_id","type":"string","nullable":false},{"name":"text","type":"string","nullable":false}],"scopes":{"project:{project_id}":"project_id"},"indexes":[{"name":"comments_by_note","columns":["note_id"]}],"checks":{"comment.empty":"trim(text) != ''''"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('comment_edits', '{"name":"comment_edits","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"comment_id","type":"string","nullable":false},{"name":"actor","type":"string","nullable":false},{"name":"old_text","type":"string","nullable":false}],"scopes":{"project:{project_id}":"project_id"}}');

INSERT OR REPLACE INTO _sync_schema (id, format, version, oldest_code) VALUES (1, 1, 1, 1);

INSERT OR REPLACE INTO _sync_migrations VALUES ('0001_initial.sql', '358b7ec2d8649259f54b8e4890ca187e4af589a07abd902c5aed825027da5d8f');
