CREATE TABLE _sync_blobs (
  _sync_partition TEXT NOT NULL,
  blob_id TEXT NOT NULL,
  idle_since INTEGER NOT NULL,
  doomed INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, blob_id)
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
CREATE TABLE _sync_commit_scopes (
  _sync_partition TEXT NOT NULL,
  table_name TEXT NOT NULL,
  variable TEXT NOT NULL,
  scope_value TEXT NOT NULL,
  seq INTEGER NOT NULL,
  PRIMARY KEY (_sync_partition, table_name, variable, scope_value, seq)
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
CREATE TABLE _sync_migrations (
  name TEXT NOT NULL PRIMARY KEY,
  checksum TEXT NOT NULL
) WITHOUT ROWID;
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
CREATE TABLE _sync_schema (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  format INTEGER NOT NULL,
  version INTEGER NOT NULL,
  oldest_code INTEGER NOT NULL
);
CREATE VIRTUAL TABLE "_sync_search:readings" USING fts5(tenant, entry, id UNINDEXED, c0, tokenize = 'unicode61 remove_diacritics 2');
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
CREATE TABLE _sync_tables (
  name TEXT NOT NULL PRIMARY KEY,
  declaration TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE d1_migrations (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL);
CREATE TABLE "members" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "region" TEXT NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;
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
  "_sync_version" INTEGER NOT NULL, "_sync_check:reading.negative" INTEGER CHECK (count >= 0),
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;
CREATE TABLE "sealed" (
  "_sync_partition" TEXT NOT NULL,
  "id" TEXT NOT NULL,
  "region" TEXT NOT NULL,
  "_sync_payload" BLOB NOT NULL,
  "_sync_schema" INTEGER NOT NULL,
  "_sync_version" INTEGER NOT NULL,
  PRIMARY KEY ("_sync_partition", "id")
) WITHOUT ROWID;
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
CREATE INDEX "_sync_blob:readings:photo" ON "readings" ("_sync_partition", json_extract("photo", '$.blobId'), "station") WHERE "photo" IS NOT NULL;
CREATE INDEX _sync_due_reactions ON _sync_reactions (_sync_partition, due_at);
CREATE INDEX _sync_idle_blobs ON _sync_blobs (_sync_partition, idle_since);
CREATE INDEX _sync_images ON _sync_segments (_sync_partition, image_key) WHERE image_key IS NOT NULL;
CREATE INDEX _sync_leases_by_id ON _sync_leases (_sync_partition, lease_id);
CREATE INDEX _sync_rejections ON _sync_results (_sync_partition, created_at) WHERE seq IS NULL;
CREATE INDEX "_sync_scope:members:region" ON "members" ("_sync_partition", "region");
CREATE INDEX "_sync_scope:readings:region" ON "readings" ("_sync_partition", "region");
CREATE INDEX "_sync_scope:readings:station" ON "readings" ("_sync_partition", "station");
CREATE INDEX "_sync_scope:sealed:region" ON "sealed" ("_sync_partition", "region");
CREATE INDEX "_sync_scope:stations:region" ON "stations" ("_sync_partition", "region");
CREATE UNIQUE INDEX "by_sign" ON "stations" ("_sync_partition", "call sign");
INSERT INTO "_sync_blobs" VALUES
('met office/é','sha256:0d75e54b13277eadcbd872e92b817e02731288db6eac72d54d642ead3821f4e6',4102617606000,0);
INSERT INTO "_sync_clients" VALUES
('met office/é','98660a59-5196-4585-8f8d-f51bba209bd4','bob',4102617606000,NULL,NULL,'{"wire":2,"schema_version":2,"subscriptions":[["stations:3bb083ac84ac73e9a55950ad85e7a0be","stations",{"region":["north"]}],["readings:3bb083ac84ac73e9a55950ad85e7a0be","readings",{"region":["north"]}]]}'),
('met office/é','["remote-command","ann","ann-phone"]','ann',4102617606000,NULL,NULL,NULL),
('met office/é','["remote-command","server"]','server',4102444800000,NULL,NULL,NULL),
('met office/é','ann-phone','ann',4102444806000,'eqot88mRG54BH_adiRtWdA',5,'{"wire":2,"schema_version":2,"subscriptions":[["members","members",{"region":["north"]}],["stations","stations",{"region":["north"]}],["readings","readings",{"region":["north"]}],["sealed","sealed",{"region":["north"]}]]}'),
('met office/é','ann-socket','ann',4102617606000,NULL,NULL,'{"wire":2,"schema_version":2,"subscriptions":[["members","members",{"region":["north"]}],["stations","stations",{"region":["north"]}],["readings","readings",{"region":["north"]}],["sealed","sealed",{"region":["north"]}]]}'),
('met office/é','bob-halfway','bob',4102617606000,NULL,NULL,'{"wire":2,"schema_version":2,"subscriptions":[["readings","readings",{"region":["north"]}]]}'),
('met office/é','bob-segments','bob',4102617606000,NULL,NULL,'{"wire":2,"schema_version":2,"subscriptions":[["readings","readings",{"region":["north"]}]]}'),
('met office/é','bob-socket','bob',4102617606000,NULL,NULL,'{"wire":2,"schema_version":2,"subscriptions":[["members","members",{"region":["north"]}],["stations","stations",{"region":["north"]}],["readings","readings",{"region":["north"]}],["sealed","sealed",{"region":["north"]}]]}');
INSERT INTO "_sync_commit_scopes" VALUES
('met office/é','members','region','north',9),
('met office/é','readings','region','north',4),
('met office/é','readings','region','north',5),
('met office/é','readings','region','north',6),
('met office/é','readings','region','north',7),
('met office/é','readings','region','north',8),
('met office/é','readings','region','north',11),
('met office/é','readings','station','-2',6),
('met office/é','readings','station','1',4),
('met office/é','readings','station','1',5),
('met office/é','readings','station','1',6),
('met office/é','readings','station','1',7),
('met office/é','readings','station','1',8),
('met office/é','readings','station','5',11),
('met office/é','stations','region','north',10);
INSERT INTO "_sync_commits" VALUES
('met office/é',4,0,153,4102444800000,'ann-phone','storm',2,2,X'040000000000000000D8C32CBB03000003000000616E6E010000000800000072656164696E67730100000000000900000064656C697665726564010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E01000000310129000000F01F0900000064656C697665726564050000006E6F72746801000000000000000500000073746F726D'),
('met office/é',5,0,142,4102444800000,'ann-phone','hoax',2,2,X'050000000000000000D8C32CBB03000003000000616E6E010000000800000072656164696E67730100000000000400000064656164010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E01000000310123000000F01F0400000064656164050000006E6F727468010000000000000004000000686F6178'),
('met office/é',6,0,420,4102617606000,'ann-phone','full',2,2,X'060000000000000070A71037BB03000003000000616E6E010000000800000072656164696E67730200000000000400000066756C6C010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E010000003101DB00000000000400000066756C6C050000006E6F727468010000000000000013000000536E6F7720696E205AC3BC7269636820E29883FFFFFFFFFFFF1F00555555555555D53F00030000000027FE0E0000007B202261223A205B312E305D207D640000007B22626C6F624964223A227368613235363A30643735653534623133323737656164636264383732653932623831376530323733313238386462366561633732643534643634326561643338323166346536222C22627974654C656E677468223A31337D0100000062070000000163697068657203000000C2B043000005000000656D707479010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E020000002D32011C000000F81F05000000656D707479050000006E6F727468FEFFFFFFFFFFFFFF'),
('met office/é',7,0,384,4102617606000,'ann-phone','merged',2,2,X'070000000000000070A71037BB03000003000000616E6E010000000800000072656164696E67730200000000000400000066756C6C010102000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E010000003101DC00000000000400000066756C6C050000006E6F727468010000000000000013000000536E6F7720696E205AC3BC7269636820E29883FFFFFFFFFFFF1F00555555555555D53F00030000000027FE0E0000007B202261223A205B312E305D207D640000007B22626C6F624964223A227368613235363A30643735653534623133323737656164636264383732653932623831376530323733313238386462366561633732643534643634326561643338323166346536222C22627974654C656E677468223A31337D020000006162070000000163697068657203000000C2B04300000900000064656C69766572656402000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E010000003100'),
('met office/é',8,0,149,4102617606000,'ann-phone','pending',2,2,X'080000000000000070A71037BB03000003000000616E6E010000000800000072656164696E67730100000000000700000070656E64696E67010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E01000000310127000000F01F0700000070656E64696E67050000006E6F72746801000000000000000500000073746F726D'),
('met office/é',9,0,104,4102617606000,'["remote-command","ann","ann-phone"]','["enrol","enrol-once"]',2,2,X'090000000000000070A71037BB03000003000000616E6E01000000070000006D656D62657273010000000000020000006379010101000000000000000100000006000000726567696F6E050000006E6F727468011000000000020000006379050000006E6F727468'),
('met office/é',10,0,123,4102617606000,'98660a59-5196-4585-8f8d-f51bba209bd4','2522e57b-be19-4cdc-8a62-6240ba576f0f',2,2,X'0A0000000000000070A71037BB03000003000000626F62010000000800000073746174696F6E730100000000000100000035010101000000000000000100000006000000726567696F6E050000006E6F7274680123000000000500000000000000050000006E6F7274680400000066697665010000000000001440'),
('met office/é',11,0,146,4102617606000,'98660a59-5196-4585-8f8d-f51bba209bd4','e85402e2-f5da-4ae0-916c-eeb47534e666',2,2,X'0B0000000000000070A71037BB03000003000000626F62010000000800000072656164696E67730100000000000A000000756E616E737765726564010101000000000000000200000006000000726567696F6E050000006E6F7274680700000073746174696F6E01000000350121000000F81F0A000000756E616E737765726564050000006E6F7274680500000000000000');
INSERT INTO "_sync_leases" VALUES
('met office/é','98660a59-5196-4585-8f8d-f51bba209bd4','bob','eqot88mRG54BH_adiRtWdA','ijycKIuMaSEIzWbSpcd3Ow','{"region":["north"],"station":["*"]}',4102621206000,0),
('met office/é','ann-phone','ann','eqot88mRG54BH_adiRtWdA','zpSGFWiTM9p9fduE5OEL5g','{"region":["north"],"station":["*"]}',4102621206000,0),
('met office/é','ann-socket','ann','eqot88mRG54BH_adiRtWdA','zLeNi7RSJYhWufCgOGqyYA','{"region":["north"],"station":["*"]}',4102621206000,0),
('met office/é','bob-halfway','bob','eqot88mRG54BH_adiRtWdA','1O6CmnmBnbs-ga0B6xKfFA','{"region":["north"],"station":["*"]}',4102621206000,0),
('met office/é','bob-segments','bob','eqot88mRG54BH_adiRtWdA','ICW9HMw-rSTzg_88wkqg7A','{"region":["north"],"station":["*"]}',4102621206000,0),
('met office/é','bob-socket','bob','eqot88mRG54BH_adiRtWdA','-Y9pJymFkoEy1z5m-IpwDw','{"region":["north"],"station":["*"]}',4102621206000,0);
INSERT INTO "_sync_migrations" VALUES
('0001_initial.sql','675ce29a422c2c24f011b3ae9a984ef02dc8dbfa181ebfe46d676ab2914e1e1a');
INSERT INTO "_sync_partitions" VALUES
('met office/é','eqot88mRG54BH_adiRtWdA',0,19,11,3,4102444800000,4102617606000,13,500,NULL,NULL);
INSERT INTO "_sync_reactions" VALUES
('met office/é',4,'delivered','completed',4105036800000,4102444800000,1,4,NULL,NULL,'ann-phone','storm','warn',3,'{"remark":"storm"}'),
('met office/é',5,'dead','dead-letter',4110220800000,4102444800000,1,4,NULL,'warning.refused','ann-phone','hoax','warn',3,'{"remark":"hoax"}'),
('met office/é',8,'pending','pending',4102617606000,4102617606000,0,4,NULL,NULL,'ann-phone','pending','warn',3,'{"remark":"storm"}');
INSERT INTO "_sync_results" VALUES
('met office/é','98660a59-5196-4585-8f8d-f51bba209bd4','2522e57b-be19-4cdc-8a62-6240ba576f0f',4102617606000,10,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','98660a59-5196-4585-8f8d-f51bba209bd4','abea84ed-0987-4ad7-a57d-de063f8120a7',4102617606000,NULL,1,0,'sync.version_conflict','the row has changed since the version that this write is based on',NULL,'stations',2,1,'1',X'000100000000000000050000006E6F72746805000000C38672C3B8019A9999999999B93F'),
('met office/é','98660a59-5196-4585-8f8d-f51bba209bd4','e85402e2-f5da-4ae0-916c-eeb47534e666',4102617606000,11,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','["remote-command","ann","ann-phone"]','["enrol","enrol-once"]',4102617606000,9,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','["remote-command","server"]','set-up',4102444800000,2,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','check',4102617606000,NULL,1,0,'reading.negative','reading.negative','{"fieldPaths":["count"]}','readings',NULL,NULL,'minus',NULL),
('met office/é','ann-phone','conflict',4102617606000,NULL,1,0,'sync.version_conflict','the row has changed since the version that this write is based on',NULL,'readings',2,2,'full',X'00000400000066756C6C050000006E6F727468010000000000000013000000536E6F7720696E205AC3BC7269636820E29883FFFFFFFFFFFF1F00555555555555D53F00030000000027FE0E0000007B202261223A205B312E305D207D640000007B22626C6F624964223A227368613235363A30643735653534623133323737656164636264383732653932623831376530323733313238386462366561633732643534643634326561643338323166346536222C22627974654C656E677468223A31337D020000006162070000000163697068657203000000C2B043'),
('met office/é','ann-phone','forbidden',4102617606000,NULL,1,0,'sync.forbidden','the row is outside the actor''s scopes',NULL,'members',NULL,NULL,'eve',NULL),
('met office/é','ann-phone','full',4102617606000,6,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','hoax',4102444800000,5,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','merged',4102617606000,7,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','pending',4102617606000,8,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','pruned',4102444800000,1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','rule',4102617606000,NULL,1,0,'station.submerged','no land is that low','{"fieldPaths":["height"]}','stations',NULL,NULL,'3',NULL),
('met office/é','ann-phone','stations',4102444800000,3,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','storm',4102444800000,4,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL),
('met office/é','ann-phone','unique',4102617606000,NULL,2,1,'sync.constraint_violation','another row has the same values in a unique index',NULL,'stations',NULL,NULL,'4',NULL);
INSERT INTO "_sync_schema" VALUES
(1,1,2,1);
INSERT INTO "_sync_search:readings" VALUES
('6D6574206F66666963652FC3A9','6D6574206F66666963652FC3A9x64656164','dead','hoax'),
('6D6574206F66666963652FC3A9','6D6574206F66666963652FC3A9x66756C6C','full','Snow in Zürich ☃'),
('6D6574206F66666963652FC3A9','6D6574206F66666963652FC3A9x656D707479','empty',NULL),
('6D6574206F66666963652FC3A9','6D6574206F66666963652FC3A9x70656E64696E67','pending','storm'),
('6D6574206F66666963652FC3A9','6D6574206F66666963652FC3A9x756E616E737765726564','unanswered',NULL);
INSERT INTO "_sync_segments" VALUES
('met office/é','sha256:bbf1ae342fe32c8eee74b7671388f84b9810f6fc6806daea264ebd7c953b229f','3bb083ac84ac73e9a55950ad85e7a0beed7e572c314d6cad4b17854e6cb5a823','eqot88mRG54BH_adiRtWdA',4102704006000,576,5,NULL),
('met office/é','sha256:ca39993eca89a8de7df7df65cd563822d6d574639f8dca161c5133ed083bfc6a','3bb083ac84ac73e9a55950ad85e7a0beed7e572c314d6cad4b17854e6cb5a823','eqot88mRG54BH_adiRtWdA',4102704006000,535,4,NULL);
INSERT INTO "_sync_tables" VALUES
('members','{"name":"members","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false}],"scopes":{"region:{region}":"region"}}'),
('readings','{"name":"readings","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"station","type":"integer","nullable":false},{"name":"remark","type":"string","nullable":true},{"name":"count","type":"integer","nullable":true},{"name":"value","type":"float","nullable":true},{"name":"checked","type":"boolean","nullable":true},{"name":"raw","type":"bytes","nullable":true},{"name":"extra","type":"json","nullable":true},{"name":"photo","type":"blob_ref","nullable":true},{"name":"tags","type":"crdt","nullable":true,"merger":"byte-set"},{"name":"secret","type":"bytes","nullable":true,"encrypted":"integer"},{"name":"unit","type":"string","nullable":true,"since":2}],"scopes":{"region:{region}":"region","station:{station}":"station"},"checks":{"reading.negative":"count >= 0"},"search":["remark"]}'),
('sealed','{"name":"sealed","primary_key":"id","columns":[{"name":"id","type":"string","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"body","type":"bytes","nullable":false}],"scopes":{"region:{region}":"region"},"payload_only":true}'),
('stations','{"name":"stations","primary_key":"number","columns":[{"name":"number","type":"integer","nullable":false},{"name":"region","type":"string","nullable":false},{"name":"call sign","type":"string","nullable":false},{"name":"manned","type":"boolean","nullable":false},{"name":"height","type":"float","nullable":false}],"scopes":{"region:{region}":"region"},"indexes":[{"name":"by_sign","columns":["call sign"],"unique":true}]}');
INSERT INTO "d1_migrations" VALUES
(1,'0001_initial.sql','2026-12-26 19:39:32');
INSERT INTO "members" VALUES
('met office/é','ann','north',1),
('met office/é','bob','north',1),
('met office/é','cy','north',1);
INSERT INTO "readings" VALUES
('met office/é','dead','north',1,'hoax',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL),
('met office/é','empty','north',-2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL),
('met office/é','full','north',1,'Snow in Zürich ☃',9007199254740991,0.33333333333333332,0,X'0027FE','{ "a": [1.0] }','{"blobId":"sha256:0d75e54b13277eadcbd872e92b817e02731288db6eac72d54d642ead3821f4e6","byteLength":13}',X'6162',X'01636970686572','°C',2,NULL),
('met office/é','pending','north',1,'storm',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL),
('met office/é','unanswered','north',5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "sealed" VALUES
('met office/é','copy/s','south',X'0006000000636F70792F7305000000736F7574680200000000FF',2,1),
('met office/é','s','north',X'000100000073050000006E6F7274680200000000FF',2,1);
INSERT INTO "stations" VALUES
('met office/é',-2,'north','it''s
2',0,-150.0,'-2',1),
('met office/é',1,'north','Ærø',1,0.1,'1',1),
('met office/é',5,'north','five',1,5.0,'5',1);
