// Syncular's own client against tests/apps/clinic.py, while its actor's access changes. Prints what it holds at each step.
// Usage: bun permissions.ts SETTINGS_AS_JSON
const { checkout, url, schema, socket, token, doctorToken } = JSON.parse(process.argv[2]);
const syncular = await import(`${checkout}/packages/web-client/src/index.ts`);
const { openBunDatabase } = await import(`${checkout}/packages/web-client/src/bun-database.ts`);

let received = "";
const note = (bytes: Uint8Array) => ((received += Buffer.from(bytes).toString("latin1")), bytes);

async function open(token: string, wards?: string[]) {
  const [headers, clientId] = [{ authorization: `Bearer ${token}` }, crypto.randomUUID()];
  const [send, download] = [
    syncular.httpSyncTransport(`${url}/sync`, { headers }),
    syncular.httpSegmentDownloader(`${url}/segments`, { headers }),
  ];
  const client = new syncular.SyncClient({
    ...{ database: openBunDatabase(), schema, clientId, limits: { limitSnapshotRows: 1 } },
    transport: async (request: Uint8Array) => (wards ? note : (same: Uint8Array) => same)(await send(request)),
    segments: async (request: unknown) => note(await download(request)),
    realtime: (handlers: any) =>
      syncular.webSocketRealtimeConnector(`${url.replace("http", "ws")}/realtime?clientId=${clientId}&access_token=${token}`)({
        ...handlers,
        onBinary: (bytes: Uint8Array) => handlers.onBinary(note(bytes)),
      }),
  });
  await client.start();
  if (wards) client.subscribe({ id: "visits", table: "visits", scopes: { ward: wards } });
  await client.syncUntilIdle();
  if (wards && socket) await client.connectRealtime();
  return client;
}

const doctor = await open(doctorToken);
const put = (table: string, values: object) => ({ table, op: "upsert", values });
const visit = (id: string, ward: string, title = "first") =>
  put("visits", { id, ward, title, note: "SECRET", fee: null, scan: null, photo: null, status: "open", paid: false });
async function write(...operations: object[]) {
  doctor.mutate(operations);
  await doctor.syncUntilIdle();
}
const appoint = (ward: string, role?: string) =>
  write(role ? put("staff", { id: ward, ward, user: "staff-ann", role }) : { table: "staff", op: "delete", rowId: ward });

await write(visit("a1", "a"), visit("a2", "a"), visit("b1", "b"));
const clients = [await open(token, ["a", "b"]), await open(token, ["@mine"])];
const rows = (client: any) =>
  client.query("SELECT id, title, note FROM visits ORDER BY id").map((row: any) => Object.values(row).join(":"));
const pause = (ms: number) => new Promise((done) => setTimeout(done, ms));

/** With a socket, a client pulls only when the server has told it to. */
async function held() {
  for (const client of clients) {
    if (!socket) await client.syncUntilIdle();
    for (let quiet = 0; socket && quiet < 8; quiet++) {
      await pause(50);
      if (client.statusSnapshot().syncNeeded) quiet = (await client.syncUntilIdle(), 0);
    }
  }
  const [named, mine] = clients.map((client) => rows(client).join(" "));
  return named === mine ? named : [named, mine];
}

const seen: Record<string, unknown> = { waiting: await held() };
await appoint("a", "nurse");
seen.invited = await held();
await appoint("b", "nurse");
seen.gained = await held();
await write(visit("b1", "b", "second"));
seen.live = await held();
seen.leaked = received.includes("SECRET");

clients[0].patch("visits", "a1", { title: "patched" });
await appoint("a", "doctor");
await clients[0].syncUntilIdle();
seen.promoted = await held();

clients[0].patch("visits", "a2", { title: "pending" });
clients[0].patch("visits", "b1", { title: "too late" });
await appoint("b");
await clients[0].syncUntilIdle();
seen.lost = await held();
await appoint("a");
seen.lostAll = await held();
await appoint("b", "visitor");
seen.again = await held();

await appoint("b", "kiosk");
await held();
clients[0].mutate([visit("b2", "b")]);
await clients[0].syncUntilIdle();
seen.writeOnly = await held();
seen.rejections = clients[0].rejections.map((each: any) => each.code);

console.log(JSON.stringify(seen));
process.exit(0);
