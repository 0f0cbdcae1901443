// Runs Syncular's conformance catalog, with its own client, against the Worker in entry.py.
// Usage: bun driver.ts CHECKOUT URL [PART_OF_A_SCENARIO_NAME]
const [checkout, base, only = ""] = process.argv.slice(2);
const suite = await import(`${checkout}/packages/conformance/src/index.ts`);
const SCENARIO_MS = 30_000;
const NOBODYS_KEY = "\0";

async function control(...command: unknown[]) {
  const response = await fetch(`${base}/control`, { method: "POST", body: JSON.stringify(command) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// The catalog was written for a loopback, where a message has arrived by the time its sender goes on. To get
// the same order over real sockets, each is made to answer a probe before and after every other step.
class Socket {
  #probes: (() => void)[] = [];
  #closed = false;
  readonly opened: Promise<void>;
  readonly ended: Promise<unknown>;

  constructor(
    readonly ws: WebSocket,
    sink: any,
  ) {
    ws.binaryType = "arraybuffer";
    const hello = Promise.withResolvers<void>();
    this.opened = hello.promise;
    ws.onmessage = ({ data }) => {
      if (typeof data !== "string") return sink.onBinary(new Uint8Array(data));
      if (JSON.parse(data).data?.scopeKey === NOBODYS_KEY) return this.#probes.shift()?.();
      sink.onText(data);
      hello.resolve();
    };
    this.ended = new Promise((resolve) => {
      ws.onclose = () => {
        hello.reject(new Error("the upgrade was refused"));
        if (!this.#closed) sink.onClose?.();
        for (const answered of this.#probes.splice(0)) answered();
        resolve(undefined);
      };
    });
  }

  close() {
    this.#closed = true;
    this.ws.close(1000);
  }

  settle() {
    if (this.ws.readyState !== WebSocket.OPEN) return this.ended;
    this.ws.send(JSON.stringify({ event: "presence", data: { scopeKey: NOBODYS_KEY, doc: null } }));
    return new Promise<void>((resolve) => this.#probes.push(resolve));
  }
}

async function create(options: any) {
  await control("create", crypto.randomUUID(), options);
  const sockets: Socket[] = [];
  const settle = () => Promise.all(sockets.map((socket) => socket.settle()));
  let now = options.nowMs;

  async function call(url: string, actor: string | null, init: RequestInit = {}, read = bytes) {
    await settle();
    const headers = { ...init.headers, ...(actor === null ? {} : { authorization: `Bearer ${actor}` }) };
    const response = await fetch(url.startsWith("/") ? base + url : url, { ...init, headers });
    const result = response.ok ? { ok: true, ...(await read(response)) } : { ok: false, error: await response.json() };
    await settle();
    return result;
  }
  const bytes = async (response: Response): Promise<object> =>
    response.headers.get("content-type") === "application/json" ? response.json() : { bytes: await response.bytes() };
  const head = async (column: string) => (await settle(), control("head", column));

  return {
    handleSyncRequest: (actor: string, body: Uint8Array) =>
      call("/sync", actor, { method: "POST", body, headers: { "content-type": "application/vnd.syncular.sync.v2" } }),
    downloadSegment: (actor: string, id: string, scopes: string) =>
      call(`/segments/${id}`, actor, { headers: { "x-syncular-scopes": scopes } }),
    uploadBlob: (actor: string, id: string, body: Uint8Array) => call(`/blobs/${id}`, actor, { method: "PUT", body }),
    downloadBlob: (actor: string, id: string) => call(`/blobs/${id}`, actor),
    uploadBlobGrant: (actor: string, id: string, byteLength: number) =>
      call(`/blobs/${id}/upload-grant`, actor, { method: "POST", body: JSON.stringify({ byteLength }) }, async (r) => {
        const grant = await r.json();
        return { grant: { kind: grant.url ? "url" : "none", ...grant } };
      }),
    fetchBlobUrl: (url: string) => call(url, null),
    fetchSegmentUrl: (url: string) => call(url, null),
    putBlobUrl: (url: string, body: Uint8Array) => call(url, null, { method: "PUT", body }),
    setBlobPresign: (on: boolean) => control("urls", { uploads: on, downloads: on }),
    setSignedUrlTtlSeconds: (seconds: number) => control("urls", { seconds }),
    async connectRealtime(actor: string, clientId: string, sink: any) {
      await settle();
      const query = new URLSearchParams({ clientId, access_token: actor });
      const socket = new Socket(new WebSocket(`${base.replace("http", "ws")}/realtime?${query}`), sink);
      await socket.opened;
      sockets.push(socket);
      const send = (message: string | Uint8Array) => void socket.ws.send(message);
      return { ok: true, connection: { send, sendBinary: send, close: () => socket.close() } };
    },
    setAllowedScopes: (actor: string, scopes: object) => control("allow", actor, scopes),
    installValidators: (specs: any[]) => control("set", "rules", Object.fromEntries(specs.map((s) => [s.table, s.rule]))),
    installCommitValidator: (spec?: object) => control("set", "commit_rule", spec ?? null),
    setResolverFailing: (on: boolean) => control("set", "failing", on),
    setResolverOutage: (on: boolean) => control("set", "outage", on),
    revokeLease: (id: string) => control("revoke", id),
    failNextIdempotencyLookup: () => control("set", "garble", true),
    advanceClock: (ms: number) => control("set", "now", (now += ms)),
    nowMs: async () => now,
    captureBackup: () => control("backup"),
    restoreBackup: () => control("restore"),
    async prune({ activeWindowMs, ageForceMs, minRetainedCommits }: any = {}) {
      await control("prune", { active_ms: activeWindowMs, max_age_ms: ageForceMs, min_commits: minRetainedCommits });
      return head("horizon");
    },
    getMaxCommitSeq: () => head("seq"),
    getHorizonSeq: () => head("horizon"),
    readRows: async (table: string) => (await settle(), control("rows", table)),
    close: () => Promise.all(sockets.map((socket) => (socket.close(), socket.ended))),
  };
}

const capabilities = ["backup-restore", "idempotency-fault", "signed-urls", "blobs", "blob-presign", "crdt", "leases"];
const server = { name: "durable-edge-sync", capabilities: [...capabilities, "validators", "commit-validators"], create };
const pairing = { server, client: suite.tsClientDriver, codec: suite.referenceCodecDriver };
const scenarios = suite.CATALOG.filter((scenario: any) => scenario.name.includes(only));
let passed = 0;
for (const scenario of scenarios) {
  const late = Bun.sleep(SCENARIO_MS).then(() => ({ status: "fail", error: "it did not finish" }));
  const running = suite.runScenario(scenario, pairing).catch((error: Error) => ({ status: "fail", error: error.message }));
  const { status, error, skippedBecause } = await Promise.race([running, late]);
  passed += Number(status === "pass");
  console.log(`${status.padEnd(8)}${scenario.name}${status === "pass" ? "" : `: ${error ?? skippedBecause}`}`);
}
console.log(`${passed} of ${scenarios.length} scenarios passed`);
process.exit(passed === scenarios.length ? 0 : 1);
