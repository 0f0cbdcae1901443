// Syncular's own client, with the schema that its generator made, against tests/apps/depot.py. Prints what it sees.
// Usage: bun data_model.ts SETTINGS_AS_JSON
const { checkout, url, token, generated } = JSON.parse(process.argv[2]);
const syncular = await import(`${checkout}/packages/web-client/src/index.ts`);
const { openBunDatabase } = await import(`${checkout}/packages/web-client/src/bun-database.ts`);
const { schema } = await import(`${generated}/syncular.generated.ts`);
const { TENANT_WIDE, itemsId } = await import(`${generated}/keys.ts`);
const headers = { authorization: `Bearer ${token}` };

async function open(schema: any, team: string) {
  const transport = syncular.httpSyncTransport(`${url}/sync`, { headers });
  const segments = syncular.httpSegmentDownloader(`${url}/segments`, { headers });
  const client = new syncular.SyncClient({ database: openBunDatabase(), schema, transport, segments });
  await client.start();
  for (const table of ["orders", "items"]) client.subscribe({ id: table, table, scopes: { team: [team] } });
  client.subscribe({ id: "prices", table: "prices", scopes: TENANT_WIDE });
  await client.syncUntilIdle();
  return client;
}

const first = structuredClone(schema);
const old = first.tables.find((table: any) => table.name === "orders");
first.version = 1;
old.columns = old.columns.filter((each: any) => each.name !== "rank");
old.columns.find((each: any) => each.name === "summary").name = "title";

const ID = "00000000-0000-0000-0000-00000000000a";
const put = (table: string, values: object) => ({ table, op: "upsert", values });
const item = (line: number) => put("items", { id: itemsId(ID, line), order_id: ID, line, team: "a" });
const order = {
  ...{ id: ID, team: "a", title: "Old", status: "open", due: "2026-01-02T05:04:05+02:00", day: "2026-02-28" },
  ...{ price: "12.50", views: "9223372036854775807", tags: '["x"]', number: null, created: null },
};
const count = (client: any) => client.query("SELECT count(*) AS n FROM items")[0].n;
const seen: Record<string, unknown> = {};

const older = await open(first, "a");
older.mutate([put("orders", order), put("prices", { id: "p", amount: "0.10", tenant_wide: "all" })]);
older.mutate([put("orders", { ...order, day: "2026-02-30" })]);
for (let start = 0; start < 5000; start += 500) older.mutate(Array.from({ length: 500 }, (_, n) => item(start + n)));
await older.syncUntilIdle(100);
seen.older = older.query("SELECT title, due, day, price, views, tags, number, created > 0 AS stamped FROM orders");
seen.rejections = older.rejections.map((each: any) => [each.code, each.details]);

const [newer, late, other] = [await open(schema, "a"), await open(first, "a"), await open(schema, "b")];
seen.newer = newer.query("SELECT summary, rank, amount FROM orders, prices");
seen.bootstrapped = [late.query("SELECT title FROM orders"), count(late), count(newer)];

const remote = new syncular.SyncRemoteClient({
  clientId: "office",
  operations: syncular.httpRemoteOperationTransport(`${url}/operations`, { headers }),
});
newer.mutate([item(5000)]);
await remote.command(syncular.remoteCommand("move"), "1", { id: ID });
for (const client of [newer, other]) await client.syncUntilIdle();
seen.moved = [count(newer), count(other)];

other.mutate([{ table: "orders", op: "delete", rowId: ID }]);
await other.syncUntilIdle();
seen.deleted = count(other);

console.log(JSON.stringify(seen));
process.exit(0);
