// Syncular's client, joined to the generated module. The session cookie goes along with every request.
import {
  SyncRemoteClient,
  browserConnectivitySignal,
  createSyncClientHandle,
  httpRemoteOperationTransport,
  installRealtimeSupervisor,
} from "@syncular/client";
import { commands, schema, tables, type OrdersRow, type PartsRow, type Values } from "./sync";

export type Versioned<Row> = Row & { version: number };
export type Refusal = { commitId: string; code: string; isConflict: boolean; rowId?: string };
export type Shown = {
  orders: Versioned<OrdersRow>[];
  parts: Versioned<PartsRow>[];
  pending: string[];
  refusals: Refusal[];
};
export type Replica = Awaited<ReturnType<typeof openReplica>>;

/** Each user of each company needs a replica of its own, so `name` must tell them apart. */
export async function openReplica(name: string) {
  const client = await createSyncClientHandle({
    worker: () => new Worker("/build/worker.js", { type: "module" }),
    schema,
    replica: { mode: "isolated", id: name },
    database: { mode: "persistent", name: "field-service" },
    endpoints: {
      syncUrl: "/sync",
      segmentsUrl: "/segments",
      realtimeUrl: `${location.origin.replace("http", "ws")}/realtime?clientId={clientId}`,
    },
  });
  for (const table of [tables.teams, tables.parts]) {
    await client.subscribe({ id: table.name, table: table.name, scopes: { tenant_wide: ["all"] } });
  }
  installRealtimeSupervisor(client, { connectivity: browserConnectivitySignal() });
  const operations = httpRemoteOperationTransport("/operations");
  const followed = new Set<string>();

  /** The server sends the orders of those teams that the user may see, and keeps the others waiting. */
  async function followTeams() {
    for (const team of (await client.query("SELECT * FROM teams")).map(tables.teams.read)) {
      if (followed.has(team.id)) continue;
      followed.add(team.id);
      await client.subscribe({ id: `orders/${team.id}`, table: "orders", scopes: { team_id: [team.id] } });
      client.syncUntilIdle().catch(() => {}); // Offline, the next connection brings them.
    }
  }

  async function rows<Row>(table: { name: string; read(row: Values): Row }, order: string) {
    const found = await client.query(`SELECT *, _sync_version AS version FROM ${table.name} ORDER BY ${order}`);
    return found.map((row) => ({ ...table.read(row), version: Number(row.version) }));
  }

  async function read(): Promise<Shown> {
    await followTeams();
    const [outbox, outcomes] = [await client.pendingCommits(), await client.commitOutcomes({ activeOnly: true })];
    return {
      orders: await rows(tables.orders, "due IS NULL, due, id"),
      parts: await rows(tables.parts, "sku"),
      pending: outbox.flatMap((commit) => commit.operations.map((operation) => operation.rowId)),
      refusals: outcomes.flatMap(({ clientCommitId: commitId, results }) =>
        results.flatMap((result) => {
          if (result.status === "applied") return [];
          const { code, operation } = result.status === "conflict" ? result.conflict : result.rejection;
          return [{ commitId, code, isConflict: result.status === "conflict", rowId: operation?.rowId }];
        }),
      ),
    };
  }

  return {
    read,
    onChange: (listener: () => void) => client.onChange(listener),
    remote: new SyncRemoteClient({ clientId: client.clientId, operations }),
    commands: commands(client.clientId, operations),
    // The version lets the server merge the edit with others', and add up the counts.
    editOrder: (order: Versioned<OrdersRow>, values: Partial<Pick<OrdersRow, "summary" | "status">>) =>
      client.patch("orders", order.id, tables.orders.changes(values), { baseVersion: order.version }),
    usePart: (part: Versioned<PartsRow>) =>
      client.patch("parts", part.sku, tables.parts.changes({ stock: part.stock - 1 }), { baseVersion: part.version }),
    // The client lets go of a rejection only for a replacement, and takes any id for that.
    dismiss: ({ commitId: clientCommitId, isConflict }: Refusal) =>
      client.resolveCommitOutcome(
        isConflict
          ? { clientCommitId, resolution: "resolved_keep_server" }
          : { clientCommitId, resolution: "superseded", replacementClientCommitId: "none" },
      ),
  };
}
