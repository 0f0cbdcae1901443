PRAGMA application_id = 1145394002;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE "_sync_base_members" ("id" TEXT, "region" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
CREATE TABLE "_sync_base_readings" ("id" TEXT, "region" TEXT, "station" INTEGER, "remark" TEXT, "count" INTEGER, "value" REAL, "checked" INTEGER, "raw" BLOB, "extra" TEXT, "photo" TEXT, "tags" BLOB, "secret" BLOB, "unit" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
INSERT INTO "_sync_base_readings" VALUES('unanswered','north',5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,11);
INSERT INTO "_sync_base_readings" VALUES('empty','north',-2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,9);
CREATE TABLE "_sync_base_sealed" ("id" TEXT, "region" TEXT, "body" BLOB, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
CREATE TABLE "_sync_base_stations" ("number" INTEGER, "region" TEXT, "call sign" TEXT, "manned" INTEGER, "height" REAL, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("number"));
CREATE TABLE _sync_blob_bytes (id TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "_sync_blob_bytes" VALUES('sha256:f3ae4632e1033fc115f1bdc433b92c020c470e2d2593bfd9c9ed530e6fe9f523',X'FFD82074616B656E206F66666C696E65');
CREATE TABLE _sync_blobs (
        id TEXT PRIMARY KEY, size INTEGER NOT NULL, used_at REAL NOT NULL, attached_at REAL,
        suspect INTEGER NOT NULL DEFAULT 0);
INSERT INTO "_sync_blobs" VALUES('sha256:f3ae4632e1033fc115f1bdc433b92c020c470e2d2593bfd9c9ed530e6fe9f523',16,1.79831397352907824517e+09,NULL,0);
CREATE TABLE _sync_meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO "_sync_meta" VALUES('client_id','98660a59-5196-4585-8f8d-f51bba209bd4');
INSERT INTO "_sync_meta" VALUES('epoch','eqot88mRG54BH_adiRtWdA');
INSERT INTO "_sync_meta" VALUES('index','{"\"_sync_scope_1_members\"":"CREATE INDEX \"_sync_scope_1_members\" ON \"members\" (\"region\")","\"by_sign\"":"CREATE INDEX \"by_sign\" ON \"stations\" (\"call sign\")","\"_sync_scope_1_stations\"":"CREATE INDEX \"_sync_scope_1_stations\" ON \"stations\" (\"region\")","\"_sync_scope_1_readings\"":"CREATE INDEX \"_sync_scope_1_readings\" ON \"readings\" (\"region\")","\"_sync_scope_2_readings\"":"CREATE INDEX \"_sync_scope_2_readings\" ON \"readings\" (\"station\")","\"_sync_scope_1_sealed\"":"CREATE INDEX \"_sync_scope_1_sealed\" ON \"sealed\" (\"region\")"}');
INSERT INTO "_sync_meta" VALUES('lease_expires_at_ms',4102621206000);
INSERT INTO "_sync_meta" VALUES('shape','[2,{"members":["id",[["id","string",false],["region","string",false]],[["region","region","region",1]]],"readings":["id",[["id","string",false],["region","string",false],["station","integer",false],["remark","string",true],["count","integer",true],["value","float",true],["checked","boolean",true],["raw","bytes",true],["extra","json",true],["photo","blob_ref",true],["tags","crdt",true],["secret","bytes",true],["unit","string",true]],[["region","region","region",1],["station","station","station",2]]],"sealed":["id",[["id","string",false],["region","string",false],["body","bytes",false]],[["region","region","region",1]]],"stations":["number",[["number","integer",false],["region","string",false],["call sign","string",false],["manned","boolean",false],["height","float",false]],[["region","region","region",1]]]}]');
INSERT INTO "_sync_meta" VALUES('table','{"\"members\"":"CREATE TABLE \"members\" (\"id\" TEXT, \"region\" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))","\"_sync_base_members\"":"CREATE TABLE \"_sync_base_members\" (\"id\" TEXT, \"region\" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))","\"stations\"":"CREATE TABLE \"stations\" (\"number\" INTEGER, \"region\" TEXT, \"call sign\" TEXT, \"manned\" INTEGER, \"height\" REAL, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"number\"))","\"_sync_base_stations\"":"CREATE TABLE \"_sync_base_stations\" (\"number\" INTEGER, \"region\" TEXT, \"call sign\" TEXT, \"manned\" INTEGER, \"height\" REAL, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"number\"))","\"readings\"":"CREATE TABLE \"readings\" (\"id\" TEXT, \"region\" TEXT, \"station\" INTEGER, \"remark\" TEXT, \"count\" INTEGER, \"value\" REAL, \"checked\" INTEGER, \"raw\" BLOB, \"extra\" TEXT, \"photo\" TEXT, \"tags\" BLOB, \"secret\" BLOB, \"unit\" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))","\"_sync_base_readings\"":"CREATE TABLE \"_sync_base_readings\" (\"id\" TEXT, \"region\" TEXT, \"station\" INTEGER, \"remark\" TEXT, \"count\" INTEGER, \"value\" REAL, \"checked\" INTEGER, \"raw\" BLOB, \"extra\" TEXT, \"photo\" TEXT, \"tags\" BLOB, \"secret\" BLOB, \"unit\" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))","\"sealed\"":"CREATE TABLE \"sealed\" (\"id\" TEXT, \"region\" TEXT, \"body\" BLOB, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))","\"_sync_base_sealed\"":"CREATE TABLE \"_sync_base_sealed\" (\"id\" TEXT, \"region\" TEXT, \"body\" BLOB, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY (\"id\"))"}');
CREATE TABLE _sync_outbox (
        position INTEGER PRIMARY KEY AUTOINCREMENT, commit_id TEXT NOT NULL UNIQUE,
        sent INTEGER NOT NULL DEFAULT 0, withdrawal BLOB, hidden_writes BLOB);
INSERT INTO "_sync_outbox" VALUES(3,'e85402e2-f5da-4ae0-916c-eeb47534e666',1,NULL,NULL);
INSERT INTO "_sync_outbox" VALUES(4,'950a8352-fc8a-4ef5-8d19-d0813a76d52f',0,NULL,NULL);
INSERT INTO "_sync_outbox" VALUES(5,'f1d8abef-beee-4c71-b4ba-b0336b821a63',0,NULL,NULL);
CREATE TABLE _sync_outcomes (
        position INTEGER PRIMARY KEY AUTOINCREMENT, commit_id TEXT NOT NULL UNIQUE, status TEXT NOT NULL,
        commit_seq INTEGER, rejection BLOB, writes BLOB);
INSERT INTO "_sync_outcomes" VALUES(1,'2522e57b-be19-4cdc-8a62-6240ba576f0f','applied',10,NULL,NULL);
INSERT INTO "_sync_outcomes" VALUES(2,'abea84ed-0987-4ad7-a57d-de063f8120a7','rejected',NULL,X'96B573796E632E76657273696F6E5F636F6E666C696374D94174686520726F7720686173206368616E6765642073696E6365207468652076657273696F6E20746861742074686973207772697465206973206261736564206F6E00800185A66E756D62657201A6726567696F6EA56E6F727468A963616C6C207369676EA5C38672C3B8A66D616E6E6564C3A6686569676874CB3FB999999999999A',X'9184A57461626C65A873746174696F6E73A6726F775F6964A131A676616C75657385A66E756D62657201A6726567696F6EA56E6F727468A963616C6C207369676EA46C617465A66D616E6E6564C3A6686569676874CB0000000000000000AA69665F76657273696F6E00');
CREATE TABLE _sync_pins (commit_id TEXT, blob_id TEXT, PRIMARY KEY (commit_id, blob_id)) WITHOUT ROWID;
INSERT INTO "_sync_pins" VALUES('950a8352-fc8a-4ef5-8d19-d0813a76d52f','sha256:f3ae4632e1033fc115f1bdc433b92c020c470e2d2593bfd9c9ed530e6fe9f523');
INSERT INTO "_sync_pins" VALUES('f1d8abef-beee-4c71-b4ba-b0336b821a63','sha256:f3ae4632e1033fc115f1bdc433b92c020c470e2d2593bfd9c9ed530e6fe9f523');
CREATE TABLE _sync_subscriptions (
        id TEXT NOT NULL UNIQUE, table_name TEXT NOT NULL, scopes TEXT NOT NULL,
        cursor INTEGER NOT NULL DEFAULT -1, resume TEXT, revoked INTEGER NOT NULL DEFAULT 0);
INSERT INTO "_sync_subscriptions" VALUES('stations:3bb083ac84ac73e9a55950ad85e7a0be','stations','{"region":"north"}',11,NULL,0);
INSERT INTO "_sync_subscriptions" VALUES('readings:3bb083ac84ac73e9a55950ad85e7a0be','readings','{"region":"north"}',11,NULL,0);
CREATE TABLE _sync_writes (
        position INTEGER NOT NULL, ordinal INTEGER NOT NULL, table_name TEXT NOT NULL, row_id TEXT NOT NULL,
        if_version INTEGER, commit_seq INTEGER, cells BLOB, sent_over INTEGER,
        PRIMARY KEY (position, ordinal));
INSERT INTO "_sync_writes" VALUES(3,0,'readings','unanswered',0,NULL,X'8DA26964AA756E616E737765726564A6726567696F6EA56E6F727468A773746174696F6E05A672656D61726BC0A5636F756E74C0A576616C7565C0A7636865636B6564C0A3726177C0A56578747261C0A570686F746FC0A474616773C0A6736563726574C0A4756E6974C0',0);
INSERT INTO "_sync_writes" VALUES(4,0,'readings','offline',NULL,NULL,X'8DA26964A76F66666C696E65A6726567696F6EA56E6F727468A773746174696F6E05A672656D61726BA3666F67A5636F756E74C0A576616C7565C0A7636865636B6564C0A3726177C40100A56578747261C0A570686F746FD9647B22626C6F624964223A227368613235363A66336165343633326531303333666331313566316264633433336239326330323063343730653264323539336266643963396564353330653666653966353233222C22627974654C656E677468223A31367DA474616773C0A6736563726574C0A4756E6974C0',NULL);
INSERT INTO "_sync_writes" VALUES(4,1,'readings','empty',NULL,NULL,NULL,NULL);
INSERT INTO "_sync_writes" VALUES(5,0,'readings','offline',1,NULL,X'8DA26964A76F66666C696E65A6726567696F6EA56E6F727468A773746174696F6E05A672656D61726BA3666F67A5636F756E7402A576616C7565C0A7636865636B6564C0A3726177C40100A56578747261C0A570686F746FD9647B22626C6F624964223A227368613235363A66336165343633326531303333666331313566316264633433336239326330323063343730653264323539336266643963396564353330653666653966353233222C22627974654C656E677468223A31367DA474616773C0A6736563726574C0A4756E6974C0',NULL);
CREATE TABLE "members" ("id" TEXT, "region" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
CREATE TABLE "readings" ("id" TEXT, "region" TEXT, "station" INTEGER, "remark" TEXT, "count" INTEGER, "value" REAL, "checked" INTEGER, "raw" BLOB, "extra" TEXT, "photo" TEXT, "tags" BLOB, "secret" BLOB, "unit" TEXT, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
INSERT INTO "readings" VALUES('dead','north',1,'hoax',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,9);
INSERT INTO "readings" VALUES('full','north',1,'Snow in Zürich ☃',9007199254740991,3.33333333333333314829e-01,0,X'0027FE','{ "a": [1.0] }','{"blobId":"sha256:0d75e54b13277eadcbd872e92b817e02731288db6eac72d54d642ead3821f4e6","byteLength":13}',X'6162',X'01636970686572','°C',2,9);
INSERT INTO "readings" VALUES('pending','north',1,'storm',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,9);
INSERT INTO "readings" VALUES('unanswered','north',5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "readings" VALUES('offline','north',5,'fog',2,NULL,NULL,X'00',NULL,'{"blobId":"sha256:f3ae4632e1033fc115f1bdc433b92c020c470e2d2593bfd9c9ed530e6fe9f523","byteLength":16}',NULL,NULL,NULL,2,NULL);
CREATE TABLE "sealed" ("id" TEXT, "region" TEXT, "body" BLOB, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("id"));
CREATE TABLE "stations" ("number" INTEGER, "region" TEXT, "call sign" TEXT, "manned" INTEGER, "height" REAL, _sync_version INTEGER NOT NULL, _sync_seq INTEGER, PRIMARY KEY ("number"));
INSERT INTO "stations" VALUES(-2,'north','it''s
2',0,-150.0,1,9);
INSERT INTO "stations" VALUES(1,'north','Ærø',1,0.1,1,9);
INSERT INTO "stations" VALUES(5,'north','five',1,5.0,1,10);
CREATE INDEX _sync_writes_by_row ON _sync_writes (table_name, row_id, position, ordinal);
CREATE INDEX _sync_writes_applied ON _sync_writes (table_name, commit_seq) WHERE commit_seq IS NOT NULL;
CREATE INDEX _sync_outcomes_by_status ON _sync_outcomes (status);
CREATE INDEX _sync_blobs_suspect ON _sync_blobs (id) WHERE suspect;
CREATE INDEX "_sync_scope_1_members" ON "members" ("region");
CREATE INDEX "by_sign" ON "stations" ("call sign");
CREATE INDEX "_sync_scope_1_stations" ON "stations" ("region");
CREATE INDEX "_sync_scope_1_readings" ON "readings" ("region");
CREATE INDEX "_sync_scope_2_readings" ON "readings" ("station");
CREATE INDEX "_sync_scope_1_sealed" ON "sealed" ("region");
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('_sync_outbox',5);
INSERT INTO "sqlite_sequence" VALUES('_sync_outcomes',2);
COMMIT;
