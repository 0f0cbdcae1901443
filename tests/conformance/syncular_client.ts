// Trials of Syncular's own client against the example app, or the operated one. Each prints what the client ends up with, as JSON.
// Usage: bun syncular_client.ts SETTINGS_AS_JSON
const { checkout, url, trial, socket, token, otherToken, schema, admin } = JSON.parse(process.argv[2]);
const syncular = await import(`${checkout}/packages/web-client/src/index.ts`);
const { openBunDatabase } = await import(`${checkout}/packages/web-client/src/bun-database.ts`);

/** `hooks.token` is read at each request, and `hooks.onReply` runs once, before the client sees its next reply. */
async function open(hooks: { token: string; onReply?: () => void }, limits = {}) {
  const clientId = crypto.randomUUID();
  const beforeReply = () => {
    hooks.onReply?.();
    hooks.onReply = undefined;
  };
  const client = new syncular.SyncClient({
    database: openBunDatabase(),
    schema,
    clientId,
    limits,
    async transport(request: Uint8Array) {
      const headers = { authorization: `Bearer ${hooks.token}` };
      const reply = await syncular.httpSyncTransport(`${url}/sync`, { headers })(request);
      beforeReply();
      return reply;
    },
    realtime: (handlers: any) =>
      syncular.webSocketRealtimeConnector(
        `${url.replace("http", "ws")}/realtime?clientId=${clientId}&access_token=${hooks.token}`,
      )({ ...handlers, onBinary: (bytes: Uint8Array) => (beforeReply(), handlers.onBinary(bytes)) }),
  });
  await client.start();
  const table = schema.tables[0].name;
  client.subscribe({ id: table, table, scopes: { project_id: ["p"] } });
  return client;
}

const task = (id: string, title: string) => ({
  table: "tasks",
  op: "upsert",
  values: { id, project_id: "p", title, done: false, priority: null, meta: null },
});
const titles = (client: any) =>
  Object.fromEntries(client.query("SELECT id, title FROM tasks").map((row: any) => [row.id, row.title]));
const REFUSED = "x".repeat(201);

const trials: Record<string, () => Promise<unknown>> = {
  /** The user edits three rows while a pull that changes, deletes and inserts them is in flight. */
  async refusedEdit() {
    const hooks: any = { token };
    const [writer, client] = [await open({ token }), await open(hooks)];
    writer.mutate([task("changed", "first"), task("deleted", "first")]);
    await writer.syncUntilIdle();
    await client.syncUntilIdle();
    writer.mutate([task("changed", "second"), { table: "tasks", op: "delete", rowId: "deleted" }, task("new", "second")]);
    await writer.syncUntilIdle();
    if (socket) await client.connectRealtime();

    hooks.onReply = () => client.mutate(["changed", "deleted", "new"].map((id) => task(id, REFUSED)));
    await client.sync();
    await client.syncUntilIdle();
    return { titles: titles(client), rejections: client.rejections.map((each: any) => each.code) };
  },

  /** The same while a bootstrap of several rounds is under way. */
  async refusedEditInBootstrap() {
    const hooks: any = { token };
    const [writer, client] = [await open({ token }), await open(hooks, { limitSnapshotRows: 1, maxSnapshotPages: 1 })];
    writer.mutate(["a", "b", "c"].map((id) => task(id, "first")));
    await writer.syncUntilIdle();
    await client.sync(); // It learns the epoch.
    if (socket) await client.connectRealtime();

    hooks.onReply = () => client.mutate([task("a", REFUSED)]);
    await client.sync();
    await client.syncUntilIdle();
    return { titles: titles(client), rejections: client.rejections.map((each: any) => each.code) };
  },

  /** A row is edited again while its own insert is in flight. */
  async refusedSecondEdit() {
    const hooks: any = { token };
    const client = await open(hooks);
    await client.syncUntilIdle();
    if (socket) await client.connectRealtime();
    client.mutate([task("a", "first")]);
    hooks.onReply = () => client.mutate([task("a", REFUSED)]);
    await client.sync();
    const { rejected } = await client.syncUntilIdle();
    await client.syncUntilIdle();
    return { reported: rejected.length, rows: client.query("SELECT title, _sync_version AS version FROM tasks") };
  },

  /** A write is queued, and the token becomes another tenant's. Then it changes back. */
  async tenantSwitch() {
    const hooks = { token };
    const client = await open(hooks);
    await client.syncUntilIdle();
    client.mutate([task("queued", "private")]);
    hooks.token = otherToken;
    if (socket) await client.connectRealtime();
    const error = await client.syncUntilIdle().then(
      () => null,
      ({ code, message }: any) => ({ code, message }),
    );
    const meanwhile = { pending: client.pendingCommits().length, titles: titles(client) };

    client.disconnectRealtime();
    hooks.token = token;
    await client.syncUntilIdle();
    return { error, meanwhile, pending: client.pendingCommits().length };
  },

  /** An operator suspends the tenant, undoes a commit and moves it, while the client has a write pending. */
  async operated() {
    async function call(action: string, body?: object) {
      const target = `${url}/admin/${action}${action.includes("?") ? "&" : "?"}partition=${encodeURIComponent(admin.partition)}`;
      const headers = { authorization: `Bearer ${admin.secret}`, "content-type": "application/json" };
      const reply = await fetch(target, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
      if (!reply.ok) throw new Error(await reply.text());
      return reply.json();
    }
    const post = (id: string, title: string) => ({ table: "posts", op: "upsert", values: { id, project_id: "p", title } });
    const client = await open({ token });
    const shown = () => client.query("SELECT title FROM posts ORDER BY id").map((row: any) => row.title);
    for (const writes of [[post("a", "good"), post("b", "good")], [post("a", "spoilt"), { table: "posts", op: "delete", rowId: "b" }]]) {
      client.mutate(writes);
      await client.syncUntilIdle();
    }
    const before = await call("status");

    await call("suspend", {});
    client.mutate([post("c", "pending")]);
    const error = await client.sync().then(() => null, (each: any) => [each.code, each.retryable]);
    const meanwhile = { error, pending: client.pendingCommits().length, titles: shown() };
    const { undo } = await call("undo/preview?commit=2");
    while (!(await call("undo", undo)).done);
    const database = before.database === "DB" ? "MORE" : "DB";
    for (let move: any = {}; !move.done; ) move = await call("move", { database, id: move.id });
    await call("resume", {});

    if (socket) await client.connectRealtime();
    await client.syncUntilIdle();
    const after = await call("status");
    const server = { isMoved: after.database === database, isSameEpoch: Boolean(after.epoch) && after.epoch === before.epoch, seq: after.seq };
    return { meanwhile, titles: shown(), pending: client.pendingCommits().length, server };
  },
};

console.log(JSON.stringify(await trials[trial]()));
process.exit(0);
