// Three of Syncular's own clients edit one row of tests/apps/workshop.py. Prints what they did, and what they hold.
// Usage: bun merging.ts SETTINGS_AS_JSON
const { checkout, url, schema, socket, token, trial, seed } = JSON.parse(process.argv[2]);
const syncular = await import(`${checkout}/packages/web-client/src/index.ts`);
const { openBunDatabase } = await import(`${checkout}/packages/web-client/src/bun-database.ts`);

let state = seed;
const random = (below: number) => ((state = (state * 48271) % 2147483647), state % below);
const pause = (ms: number) => new Promise((done) => setTimeout(done, ms));
let losesReplies = false;

async function open() {
  const [headers, clientId] = [{ authorization: `Bearer ${token}` }, crypto.randomUUID()];
  const send = syncular.httpSyncTransport(`${url}/sync`, { headers });
  const client = new syncular.SyncClient({
    ...{ database: openBunDatabase(), schema, clientId },
    transport: async (request: Uint8Array) => {
      const reply = await send(request);
      if (losesReplies && random(6) === 0) throw new TypeError("the connection broke");
      return reply;
    },
    segments: syncular.httpSegmentDownloader(`${url}/segments`, { headers }),
    realtime: syncular.webSocketRealtimeConnector(
      `${url.replace("http", "ws")}/realtime?clientId=${clientId}&access_token=${token}`,
    ),
  });
  await client.start();
  client.subscribe({ id: "parts", table: "parts", scopes: { shop: ["s"] } });
  await client.syncUntilIdle();
  return client;
}

const first = await open();
first.mutate([{ table: "parts", op: "upsert", values: { id: "1", shop: "s", name: "bolt", bin: "a", stock: 1000, code: null } }]);
await first.syncUntilIdle();
const clients = [first, await open(), await open()];
const [ann, bob, cy] = clients;
if (socket) for (const client of clients) await client.connectRealtime();

const shown = (client: any) => client.query("SELECT name, bin, stock, code, _sync_version AS version FROM parts")[0];
const patch = (client: any, values: object) => client.patch("parts", "1", values, { baseVersion: shown(client).version });
const take = (client: any, amount: number) => patch(client, { stock: shown(client).stock - amount });
const edits: object[] = [];

async function sync(...order: any[]) {
  for (const client of order) await client.syncUntilIdle();
}

const trials: Record<string, () => Promise<void>> = {
  async differentColumns() {
    ann.patch("parts", "1", { name: "nut" });
    bob.patch("parts", "1", { bin: "b" });
    await sync(ann, bob);
  },
  async twoEditsOffline() {
    patch(ann, { name: "nut" });
    take(ann, 3);
    patch(ann, { name: "pin" });
    take(bob, 4);
    take(cy, 995);
    await sync(bob, ann, cy);
  },
  async editMeetsDelete() {
    ann.mutate([{ table: "parts", op: "delete", rowId: "1" }]);
    bob.patch("parts", "1", { name: "nut" });
    await sync(ann, bob);
  },
  /** Each device has a column of its own, and all use the stock. Edits are also made while rounds are under way. */
  async random() {
    const rounds: (Promise<void> | undefined)[] = [];
    losesReplies = true;
    for (let step = 0; step < 120; step++) {
      const device = random(3);
      const [client, column] = [clients[device], ["name", "bin", "code"][device]];
      const roll = random(10);
      if (roll < 3) edits.push({ device, column, value: `v${step}`, id: patch(client, { [column]: `v${step}` }) });
      else if (roll < 6) edits.push({ device, taken: roll - 2, id: take(client, roll - 2) });
      else rounds[device] ??= client.sync().catch(() => {}).finally(() => (rounds[device] = undefined));
      await pause(random(3) * 8);
    }
    await Promise.all(rounds);
    losesReplies = false;
  },
};

await trials[trial]();
await sync(...clients, ...clients);
const rows = clients.map((client) => shown(client) ?? null).map((row) => row && [row.name, row.bin, row.stock, row.code]);
const refused = clients.flatMap((client) => [...client.conflicts, ...client.rejections]).map((each: any) => each.code);
console.log(JSON.stringify({ rows, refused, edits }));
process.exit(0);
