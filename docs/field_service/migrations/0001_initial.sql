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

CREATE INDEX IF NOT EXISTS _sync_untagged_epochs ON _sync_partitions (epoch) WHERE instr(epoch, '.') = 0;

CREATE TABLE IF NOT EXISTS _sync_blob_sizes (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  size INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _sync_sequences (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name)
) WITHOUT ROWID;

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

CREATE TABLE "members" (
  "_sync_partition" TEXT NOT NULL,
  "user" TEXT NOT NULL,
  "role" TEXT NOT NULL,
  "customer_id" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "user")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "members_by_customer" ON "members" ("_sync_partition", "customer_id");

CREATE TABLE "teams" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "name" TEXT NOT NULL,
  "tenant_wide" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE TABLE "team_members" (
  "_sync_partition" TEXT NOT NULL,
  "team_id" TEXT NOT NULL,
  "user" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:team_members:team_id" ON "team_members" ("_sync_partition", "team_id");

CREATE INDEX IF NOT EXISTS "team_members_by_user" ON "team_members" ("_sync_partition", "user");

CREATE TABLE "prices" (
  "_sync_partition" TEXT NOT NULL,
  "sku" TEXT NOT NULL,
  "name" TEXT NOT NULL,
  "amount" TEXT NOT NULL,
  "tenant_wide" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "sku")
) WITHOUT ROWID;

CREATE TABLE "parts" (
  "_sync_partition" TEXT NOT NULL,
  "sku" TEXT NOT NULL,
  "stock" INTEGER NOT NULL,
  "shelf" TEXT NOT NULL,
  "tenant_wide" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "sku")
) WITHOUT ROWID;

CREATE TABLE "holidays" (
  "_sync_partition" TEXT NOT NULL,
  "date" TEXT NOT NULL,
  "name" TEXT NOT NULL,
  "tenant_wide" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "date")
) WITHOUT ROWID;

CREATE TABLE "customers" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "name" TEXT NOT NULL,
  "address" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE TABLE "orders" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "team_id" TEXT NOT NULL,
  "customer_id" TEXT NOT NULL,
  "summary" TEXT NOT NULL,
  "status" TEXT NOT NULL,
  "due" TEXT,
  "price" TEXT NOT NULL,
  "cost" TEXT,
  "tags" TEXT NOT NULL,
  "created_at" TEXT,
  "updated_at" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:orders:team_id" ON "orders" ("_sync_partition", "team_id");

CREATE INDEX IF NOT EXISTS "orders_by_customer" ON "orders" ("_sync_partition", "customer_id");

CREATE INDEX IF NOT EXISTS "orders_by_due" ON "orders" ("_sync_partition", "status", "due");

CREATE INDEX IF NOT EXISTS "orders_by_status" ON "orders" ("_sync_partition", "status");

CREATE TABLE "line_items" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "order_id" TEXT NOT NULL,
  "sku" TEXT,
  "quantity" INTEGER NOT NULL,
  "unit_price" TEXT NOT NULL,
  "team_id" TEXT,
  "customer_id" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:line_items:team_id" ON "line_items" ("_sync_partition", "team_id");

CREATE INDEX IF NOT EXISTS "_sync_scope:line_items:customer_id" ON "line_items" ("_sync_partition", "customer_id");

CREATE INDEX IF NOT EXISTS "items_by_order" ON "line_items" ("_sync_partition", "order_id");

CREATE INDEX IF NOT EXISTS "items_by_sku" ON "line_items" ("_sync_partition", "sku");

CREATE TABLE "photos" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "order_id" TEXT NOT NULL,
  "file" TEXT NOT NULL,
  "team_id" TEXT,
  "customer_id" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:photos:team_id" ON "photos" ("_sync_partition", "team_id");

CREATE INDEX IF NOT EXISTS "_sync_scope:photos:customer_id" ON "photos" ("_sync_partition", "customer_id");

CREATE INDEX IF NOT EXISTS "photos_by_order" ON "photos" ("_sync_partition", "order_id");

CREATE INDEX IF NOT EXISTS "_sync_blob:photos:file" ON "photos" ("_sync_partition", json_extract("file", '$.blobId'), "customer_id") WHERE "file" IS NOT NULL;

CREATE TABLE "comments" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "order_id" TEXT NOT NULL,
  "text" TEXT NOT NULL,
  "reply_to" TEXT,
  "team_id" TEXT,
  "customer_id" TEXT,
  "author" TEXT NOT NULL,
  "created_at" TEXT,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:comments:team_id" ON "comments" ("_sync_partition", "team_id");

CREATE INDEX IF NOT EXISTS "_sync_scope:comments:customer_id" ON "comments" ("_sync_partition", "customer_id");

CREATE INDEX IF NOT EXISTS "comments_by_order" ON "comments" ("_sync_partition", "order_id");

CREATE INDEX IF NOT EXISTS "comments_by_parent" ON "comments" ("_sync_partition", "reply_to");

CREATE TABLE "invoices" (
  "_sync_partition" TEXT NOT NULL,
  "order_id" TEXT NOT NULL,
  "customer_id" TEXT NOT NULL,
  "total" TEXT NOT NULL,
  "due" TEXT NOT NULL,
  "number" INTEGER,
  "issued_at" TEXT,
  "paid" INTEGER NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "order_id")
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS "_sync_scope:invoices:customer_id" ON "invoices" ("_sync_partition", "customer_id");

CREATE UNIQUE INDEX IF NOT EXISTS "invoices_by_number" ON "invoices" ("_sync_partition", "number");

CREATE INDEX IF NOT EXISTS "invoices_by_total" ON "invoices" ("_sync_partition", iif(substr("total", 1, 1) = '-', char(48, 127 - instr("total" || '.', '.')) || replace(replace(replace(replace(replace(replace(replace(replace(replace(replace(rtrim(replace("total", '.', ''), '0'), '0', 'j'), '1', 'i'), '2', 'h'), '3', 'g'), '4', 'f'), '5', 'e'), '6', 'd'), '7', 'c'), '8', 'b'), '9', 'a') || '~', char(49, 48 + instr("total" || '.', '.')) || rtrim(replace("total", '.', ''), '0')));

CREATE INDEX IF NOT EXISTS "invoices_by_time" ON "invoices" ("_sync_partition", "issued_at");

CREATE VIRTUAL TABLE IF NOT EXISTS "_sync_search:orders" USING fts5(tenant, entry, id UNINDEXED, c0, tokenize = 'unicode61 remove_diacritics 2');

INSERT INTO "_sync_search:orders" SELECT hex(t._sync_partition), hex(t._sync_partition) || 'x' || hex(t."id"), t."id", t."summary" FROM "orders" t;

INSERT OR REPLACE INTO _sync_tables VALUES ('members', '{"name":"members","primary_key":"user","columns":[{"name":"user","type":"string","nullable":false},{"name":"role","type":"string","nullable":false,"values":"{\"enum\":[\"admin\",\"customer\",\"dispatcher\",\"technician\"]}"},{"name":"customer_id","type":"string","nullable":true,"mapped":"uuid"}],"scopes":{"user:{user}":"user"},"indexes":[{"name":"members_by_customer","columns":["customer_id"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('teams', '{"name":"teams","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"name","type":"string","nullable":false,"values":"{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}"},{"name":"tenant_wide","type":"string","nullable":false,"default":"all"}],"scopes":{"tenant:{tenant_wide}":"tenant_wide"},"tenant_wide":true}');

INSERT OR REPLACE INTO _sync_tables VALUES ('team_members', '{"name":"team_members","primary_key":"id","columns":[{"name":"team_id","type":"string","nullable":false},{"name":"user","type":"string","nullable":false},{"name":"id","type":"string","nullable":false}],"scopes":{"team:{team_id}":"team_id"},"indexes":[{"name":"team_members_by_user","columns":["user"]}],"key_parts":["team_id","user"]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('prices', '{"name":"prices","primary_key":"sku","columns":[{"name":"sku","type":"string","nullable":false},{"name":"name","type":"string","nullable":false,"values":"{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}"},{"name":"amount","type":"string","nullable":false,"mapped":"decimal","values":"{\"ge\":\"0\",\"multiple_of\":\"0.01\"}"},{"name":"tenant_wide","type":"string","nullable":false,"default":"all"}],"scopes":{"tenant:{tenant_wide}":"tenant_wide"},"tenant_wide":true}');

INSERT OR REPLACE INTO _sync_tables VALUES ('parts', '{"name":"parts","primary_key":"sku","columns":[{"name":"sku","type":"string","nullable":false},{"name":"stock","type":"integer","nullable":false},{"name":"shelf","type":"string","nullable":false},{"name":"tenant_wide","type":"string","nullable":false,"default":"all"}],"scopes":{"tenant:{tenant_wide}":"tenant_wide"},"tenant_wide":true}');

INSERT OR REPLACE INTO _sync_tables VALUES ('holidays', '{"name":"holidays","primary_key":"date","columns":[{"name":"date","type":"string","nullable":false,"mapped":"date"},{"name":"name","type":"string","nullable":false,"values":"{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}"},{"name":"tenant_wide","type":"string","nullable":false,"default":"all"}],"scopes":{"tenant:{tenant_wide}":"tenant_wide"},"tenant_wide":true}');

INSERT OR REPLACE INTO _sync_tables VALUES ('customers', '{"name":"customers","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false,"mapped":"uuid"},{"name":"name","type":"string","nullable":false,"values":"{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}"},{"name":"address","type":"json","nullable":true,"mapped":"document","values":"{\"$defs\":{\"Address\":{\"properties\":{\"city\":{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"},\"street\":{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}},\"required\":[\"street\",\"city\"],\"title\":\"Address\",\"type\":\"object\"}},\"$ref\":\"#/$defs/Address\"}"}],"scopes":{"customer:{customer_id}":"id"}}');

INSERT OR REPLACE INTO _sync_tables VALUES ('orders', '{"name":"orders","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false,"mapped":"uuid"},{"name":"team_id","type":"string","nullable":false},{"name":"customer_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"summary","type":"string","nullable":false,"values":"{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"}"},{"name":"status","type":"string","nullable":false,"values":"{\"enum\":[\"cancelled\",\"closed\",\"done\",\"open\"]}"},{"name":"due","type":"string","nullable":true,"mapped":"datetime"},{"name":"price","type":"string","nullable":false,"mapped":"decimal","values":"{\"ge\":\"0\",\"multiple_of\":\"0.01\"}"},{"name":"cost","type":"string","nullable":true,"mapped":"decimal","values":"{\"ge\":\"0\",\"multiple_of\":\"0.01\"}"},{"name":"tags","type":"json","nullable":false,"mapped":"document","values":"{\"items\":{\"maxLength\":200,\"minLength\":1,\"type\":\"string\"},\"type\":\"array\"}"},{"name":"created_at","type":"string","nullable":true,"mapped":"datetime"},{"name":"updated_at","type":"string","nullable":true,"mapped":"datetime"}],"scopes":{"team:{team_id}":"team_id","customer:{customer_id}":"customer_id"},"indexes":[{"name":"orders_by_customer","columns":["customer_id"]},{"name":"orders_by_due","columns":["status","due"]},{"name":"orders_by_status","columns":["status"]}],"search":["summary"]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('line_items', '{"name":"line_items","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false,"mapped":"uuid"},{"name":"order_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"sku","type":"string","nullable":true},{"name":"quantity","type":"integer","nullable":false,"values":"{\"exclusiveMinimum\":0,\"type\":\"integer\"}"},{"name":"unit_price","type":"string","nullable":false,"mapped":"decimal","values":"{\"ge\":\"0\",\"multiple_of\":\"0.01\"}"},{"name":"team_id","type":"string","nullable":true},{"name":"customer_id","type":"string","nullable":true,"mapped":"uuid"}],"scopes":{"team:{team_id}":"team_id","customer:{customer_id}":"customer_id"},"indexes":[{"name":"items_by_order","columns":["order_id"]},{"name":"items_by_sku","columns":["sku"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('photos', '{"name":"photos","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false,"mapped":"uuid"},{"name":"order_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"file","type":"blob_ref","nullable":false},{"name":"team_id","type":"string","nullable":true},{"name":"customer_id","type":"string","nullable":true,"mapped":"uuid"}],"scopes":{"team:{team_id}":"team_id","customer:{customer_id}":"customer_id"},"indexes":[{"name":"photos_by_order","columns":["order_id"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('comments', '{"name":"comments","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false,"mapped":"uuid"},{"name":"order_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"text","type":"string","nullable":false},{"name":"reply_to","type":"string","nullable":true,"mapped":"uuid"},{"name":"team_id","type":"string","nullable":true},{"name":"customer_id","type":"string","nullable":true,"mapped":"uuid"},{"name":"author","type":"string","nullable":false},{"name":"created_at","type":"string","nullable":true,"mapped":"datetime"}],"scopes":{"team:{team_id}":"team_id","customer:{customer_id}":"customer_id"},"indexes":[{"name":"comments_by_order","columns":["order_id"]},{"name":"comments_by_parent","columns":["reply_to"]}]}');

INSERT OR REPLACE INTO _sync_tables VALUES ('invoices', '{"name":"invoices","primary_key":"order_id","columns":[{"name":"order_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"customer_id","type":"string","nullable":false,"mapped":"uuid"},{"name":"total","type":"string","nullable":false,"mapped":"decimal","values":"{\"ge\":\"0\",\"multiple_of\":\"0.01\"}"},{"name":"due","type":"string","nullable":false,"mapped":"date"},{"name":"number","type":"integer","nullable":true},{"name":"issued_at","type":"string","nullable":true,"mapped":"datetime"},{"name":"paid","type":"boolean","nullable":false}],"scopes":{"customer:{customer_id}":"customer_id"},"indexes":[{"name":"invoices_by_number","columns":["number"],"unique":true},{"name":"invoices_by_total","columns":["total"]},{"name":"invoices_by_time","columns":["issued_at"]}]}');

INSERT OR REPLACE INTO _sync_schema (id, format, version, oldest_code) VALUES (1, 1, 1, 1);

INSERT OR REPLACE INTO _sync_migrations VALUES ('0001_initial.sql', '4b112297e3d04c05193ad8a7db7c97dbc6d1fdbb7f45740affe59ad12e46d434');
