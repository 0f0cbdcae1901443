import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { openReplica, type Replica, type Shown, type Versioned } from "./replica";
import { queries, query, type OrdersRow, type RejectionCode } from "./sync";

const STATUSES: OrdersRow["status"][] = ["open", "done", "cancelled", "closed"];
const REASONS: Partial<Record<RejectionCode, string>> = {
  "part.out_of_stock": "Someone else has used the last one.",
  "order.not_done": "Only an order that is done can be invoiced.",
  "sync.version_conflict": "Someone else has changed the same field. You now see theirs.",
  "sync.row_missing": "It has been deleted.",
  "sync.forbidden": "Your role may not do that.",
  "sync.invalid_request": "That value is not allowed.",
};
const reason = (code: string) => REASONS[code as RejectionCode] ?? `The server has refused it (${code}).`;

function useShown(replica: Replica) {
  const [shown, setShown] = useState<Shown>();
  useEffect(() => {
    let reading = Promise.resolve();
    const refresh = () => void (reading = reading.then(replica.read).then(setShown, console.error));
    refresh();
    return replica.onChange(refresh);
  }, [replica]);
  return shown;
}

function useOnline() {
  const [isOnline, setOnline] = useState(navigator.onLine);
  useEffect(() => ["online", "offline"].forEach((event) => addEventListener(event, () => setOnline(navigator.onLine))), []);
  return isOnline;
}

/** The ids that the server's search finds, the best first. Without it, undefined. */
function useFound(replica: Replica, text: string) {
  const [found, setFound] = useState<string[]>();
  useEffect(() => {
    let isCurrent = true;
    setFound(undefined);
    if (text) {
      const show = (rows: readonly { id: string }[]) => isCurrent && setFound(rows.map((row) => row.id));
      query(replica.remote, queries.find_orders, { text }).then(show, () => {});
    }
    return () => void (isCurrent = false);
  }, [text]);
  return found;
}

function Order({ replica, order, isPending }: { replica: Replica; order: Versioned<OrdersRow>; isPending: boolean }) {
  const [note, setNote] = useState("");
  const [draft, setDraft] = useState<string>(); // So that a live change does not replace what is being typed.

  async function invoice() {
    const outcome = await replica.commands.invoice({ order_id: order.id }).catch(() => undefined);
    if (!outcome) return setNote("The invoice could not be made. It needs a connection, and the office's role.");
    setNote(outcome.status === "rejected" ? reason(outcome.code) : `Invoice ${outcome.result?.number}: ${outcome.result?.total}`);
  }

  async function save() {
    if (draft !== undefined && draft !== order.summary) await replica.editOrder(order, { summary: draft });
    setDraft(undefined);
  }

  return (
    <li class="card" data-id={order.id}>
      <input
        aria-label="Summary"
        value={draft ?? order.summary}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onChange={save}
      />
      <select
        aria-label="Status"
        value={order.status}
        onChange={(event) => replica.editOrder(order, { status: STATUSES[event.currentTarget.selectedIndex] })}
      >
        {STATUSES.map((status) => (
          <option value={status}>{status}</option>
        ))}
      </select>
      <p class="facts">
        <span>Team {order.team_id}</span>
        <span>{order.due ? `Due ${order.due.toLocaleDateString()}` : "No due date"}</span>
        <span>Price {order.price}</span>
        {order.cost && <span>Cost {order.cost}</span>}
        {isPending && <span class="pending">Not sent yet</span>}
        {note && <output>{note}</output>}
      </p>
      {order.status === "done" && <button onClick={invoice}>Invoice</button>}
    </li>
  );
}

function Board({ replica }: { replica: Replica }) {
  const [shown, isOnline, [text, setText]] = [useShown(replica), useOnline(), useState("")];
  const found = useFound(replica, text.trim());
  if (!shown) return <p class="empty">Loading…</p>;
  const { orders, parts, pending, refusals } = shown;
  const listed = found
    ? found.flatMap((id) => orders.filter((order) => order.id === id))
    : orders.filter((order) => order.summary.toLowerCase().includes(text.trim().toLowerCase()));
  const title = (rowId?: string) => orders.find((order) => order.id === rowId)?.summary ?? rowId;
  return (
    <>
      <header>
        <h1>Field service</h1>
        <p role="status" class={isOnline && !pending.length ? "saved" : "pending"}>
          {isOnline ? "" : "Offline · "}
          {pending.length ? `${pending.length} to send` : "All saved"}
        </p>
      </header>
      {refusals.map((refusal) => (
        <p role="alert" key={refusal.commitId}>
          <span>
            Your change to “{title(refusal.rowId)}” was undone. {reason(refusal.code)}
          </span>
          <button onClick={() => replica.dismiss(refusal)}>Dismiss</button>
        </p>
      ))}
      <main>
        <section>
          <h2>Orders</h2>
          <input type="search" aria-label="Search" placeholder="Search" onInput={(event) => setText(event.currentTarget.value)} />
          <ul>
            {listed.map((order) => (
              <Order key={order.id} replica={replica} order={order} isPending={pending.includes(order.id)} />
            ))}
          </ul>
          {!listed.length && <p class="empty">No orders.</p>}
        </section>
        <section>
          <h2>Parts</h2>
          <ul>
            {parts.map((part) => (
              <li class="card" key={part.sku} data-id={part.sku}>
                <span>
                  {part.sku} <b class={pending.includes(part.sku) ? "pending" : ""}>{part.stock} left</b>
                </span>
                <button disabled={part.stock < 1} onClick={() => replica.usePart(part)}>
                  Use one
                </button>
              </li>
            ))}
          </ul>
          {!parts.length && <p class="empty">No parts.</p>}
        </section>
      </main>
    </>
  );
}

/** It stands in for a sign-in service, which would set an HttpOnly cookie and tell the page who its user is. */
function SignIn() {
  const [problem, setProblem] = useState("");
  function signIn(event: Event) {
    event.preventDefault();
    const token = String(new FormData(event.currentTarget as HTMLFormElement).get("token")).trim();
    try {
      const claims = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
      localStorage.user = btoa(JSON.stringify([claims.partition, claims.sub])).replace(/\W/g, "_");
      document.cookie = `session=${token}; path=/; samesite=strict; expires=${new Date(claims.exp * 1000).toUTCString()}`;
      location.reload();
    } catch {
      setProblem("That is no token.");
    }
  }
  return (
    <form class="card" onSubmit={signIn}>
      <h1>Field service</h1>
      <label>
        Paste what <code>durable token</code> prints <input name="token" required />
      </label>
      <button>Sign in</button>
      {problem && <p role="alert">{problem}</p>}
    </form>
  );
}

navigator.serviceWorker.register("/offline.js");
const isSignedIn = localStorage.user && (document.cookie.includes("session=") || !navigator.onLine);
render(isSignedIn ? <Board replica={await openReplica(localStorage.user)} /> : <SignIn />, document.body);
