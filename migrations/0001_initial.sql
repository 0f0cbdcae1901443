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
  active_at INTEGER NOT NULL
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
  server_row BLOB,
  PRIMARY KEY (_sync_partition, client_id, commit_id)
) WITHOUT ROWID;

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

INSERT OR REPLACE INTO _sync_tables VALUES ('tasks', '{"name":"tasks","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"title","type":"string","nullable":false},{"name":"done","type":"boolean","nullable":false},{"name":"priority","type":"integer","nullable":true},{"name":"meta","type":"json","nullable":true}],"scopes":{"project:{project_id}":"project_id"},"indexes":[{"name":"tasks_by_priority","columns":["project_id","priority"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('task_events', '{"name":"task_events","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"task_id","type":"string","nullable":false},{"name":"done","type":"boolean","nullable":false}],"scopes":{"project:{project_id}":"project_id"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('labels', '{"name":"labels","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"name","type":"string","nullable":false}],"scopes":{"project:{project_id}":"project_id"},"indexes":[{"name":"labels_by_name","columns":["project_id","name"],"unique":true}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('notes', '{"name":"notes","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"project_id","type":"string","nullable":false},{"name":"title","type":"string","nullable":false},{"name":"body","type":"crdt","nullable":true,"merger":"yjs-doc"},{"name":"attachment","type":"blob_ref","nullable":true}],"scopes":{"project:{project_id}":"project_id"}}');

INSERT OR REPLACE INTO _sync_schema (id, format, version, oldest_code) VALUES (1, 1, 1, 1);

INSERT OR REPLACE INTO _sync_migrations VALUES ('0001_initial.sql', '99776548ea9f078e413573ed48b6f16d7e9e2a2b4bb751a13e7ce2a441f3f54e');
