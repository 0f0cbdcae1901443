// The console. Everything from the server goes into the page as text nodes, never as markup.
import { bars } from "./charts.js";

const $ = (id) => document.getElementById(id);
const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const link = (values) => `#${new URLSearchParams(values)}`;
let drawing = 0;

function h(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, guarded(value));
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null));
  return node;
}

function say(text, bad = false) {
  Object.assign($("notice"), { textContent: text, hidden: !text, className: bad ? "bad" : "" });
}

const guarded = (work) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await work(event);
  } catch (error) {
    say(error.message, true);
  }
};

async function api(action, params = {}, body) {
  const response = await fetch(`${action}?${new URLSearchParams(params)}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${sessionStorage.secret}` },
    body: body && JSON.stringify(body),
  });
  if (response.status === 401) {
    signOut();
    throw new Error("That is not the admin secret.");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

const number = (value) => value?.toLocaleString() ?? "–";
const id = (text) => h("code", { class: "id", title: text }, text);
const tinted = (colour, text) => h("span", { class: colour }, text);
const button = (label, click) => h("button", { click }, label);

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

function ago(at) {
  const seconds = (Date.now() - at) / 1000;
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= length) ?? [];
  return h("time", { title: new Date(at).toISOString() }, unit ? `${Math.floor(seconds / length)} ${unit} ago` : "just now");
}

/** Asks first if there is a `question`. `report` words the answer. */
const act = (action, body, question, report) => async () => {
  if (question && !confirm(question)) return;
  const answer = await api(action, { partition: place().partition }, body);
  await draw();
  say(report(answer));
};

const when = ["When", (item) => ago(item.created_at)];
const actor = ["Actor", (item) => item.actor];
const origin = [["Client", (item) => id(item.client_id)], ["Commit id", (item) => id(item.commit_id)]];
const rowLink = ({ table, row_id: row }) =>
  row == null ? null : h("a", { class: "blue", href: link({ partition: place().partition, tab: "history", table, row }) }, `${table} / ${row}`);
const reason = (item) =>
  item.seq == null
    ? [h("code", { class: "red" }, item.code), item.message === item.code ? null : h("div", { class: "soft" }, item.message)]
    : tinted("green", item.seq ? `applied as commit ${item.seq}` : "changed nothing");
const STATUS_COLOURS = { completed: "green", "dead-letter": "red" };

const TABS = {
  rejections: { title: "Rejections", columns: [when, actor, ["Reason", reason], ["Row", rowLink], ...origin] },
  failures: {
    title: "Failing",
    columns: [
      ["Last tried", (item) => ago(item.last_at)],
      ["First tried", (item) => ago(item.first_at)],
      ["Attempts", (item) => number(item.attempts)],
      actor,
      ["Cause", (item) => item.cause],
      ...origin,
    ],
  },
  commits: {
    title: "Commits",
    columns: [["Commit", (item) => number(item.seq)], when, actor, ...origin, ["Size", (item) => size(item.size)]],
  },
  clients: {
    title: "Clients",
    columns: [
      origin[0],
      actor,
      ["Socket", (item) => (item.connected ? tinted("green", "open") : "–")],
      ["Commits behind", (item) => tinted(item.lag ? "amber" : null, number(item.lag))],
      ["Subscribed to", (item) => [...new Set(item.subscriptions?.map(([, table]) => table))].join(", ")],
      ["Seen", (item) => ago(item.seen_at)],
      ["", ({ actor }) => button("Revoke", act("revoke", { actor }, `Close the sockets of ${actor}, and revoke its leases?`, (answer) => `Closed its sockets, and revoked ${answer.leases} lease(s).`))],
    ],
  },
  reactions: {
    title: "Reactions",
    columns: [
      ["Commit", (item) => number(item.seq)],
      ["Type", (item) => item.type],
      ["Key", (item) => id(item.key)],
      ["Status", (item) => [tinted(STATUS_COLOURS[item.status] ?? "amber", item.status), h("div", { class: "soft" }, item.failure)]],
      ["Attempts", (item) => `${item.attempts} of ${item.max_attempts}`],
      ["Changed", (item) => ago(item.changed_at)],
      ["", ({ seq, key, status }) => (status === "dead-letter" ? button("Retry", act("retry", { seq, key }, null, (answer) => (answer.retried ? "It will be tried again." : "It is no longer a dead letter."))) : null)],
    ],
  },
  history: {
    title: "Row history",
    asks: { table: "Table", row: "Row id" },
    columns: [
      ["Commit", (item) => number(item.seq)],
      when,
      actor,
      ["Change", (item) => (item.op === "delete" ? tinted("red", "deleted") : `version ${item.version}`)],
      ["Row", (item) => h("code", {}, JSON.stringify(item.row ?? item.scopes))],
    ],
  },
  result: {
    title: "Find a commit",
    asks: { client: "Client id", commit: "Commit id" },
    columns: [when, actor, ["Outcome", reason], ["Row", rowLink]],
    none: "No result is stored. The commit never arrived, or its whole request was refused; the log has those.",
  },
};

/** Fills `into` with a first page, and a button for each further one. */
async function paged(into, action, params, add) {
  const page = await api(action, params);
  const items = page.items ?? page.partitions;
  items.forEach(add);
  if (page.next != null) {
    const more = button("More", () => (more.remove(), paged(into, action, { ...params, after: page.next }, add)));
    into.append(more);
  }
  return items.length > 0 || page.next != null;
}

async function panel(partition, tab, given) {
  const { asks = {}, columns, none = "None." } = TABS[tab];
  const box = h("div", { role: "tabpanel" });
  const names = Object.keys(asks);
  if (names.length) {
    const submit = (event) => (location.hash = link({ partition, tab, ...Object.fromEntries(new FormData(event.target)) }));
    const inputs = names.map((name) => h("input", { name, placeholder: asks[name], "aria-label": asks[name], value: given[name], required: "" }));
    box.append(h("form", { class: "row", submit }, inputs, h("button", { class: "primary" }, "Show")));
    if (names.some((name) => given[name] == null)) return box;
  }
  const body = h("tbody", {});
  const table = h("table", {}, h("thead", {}, h("tr", {}, columns.map(([title]) => h("th", {}, title)))), body);
  const add = (item) => body.append(h("tr", {}, columns.map(([, cell]) => h("td", {}, cell(item)))));
  box.append(table);
  try {
    const params = { partition, ...Object.fromEntries(names.map((name) => [name, given[name]])) };
    if (!(await paged(box, tab, params, add))) table.replaceWith(h("p", { class: "soft" }, none));
  } catch (error) {
    table.replaceWith(h("p", { class: "red" }, error.message));
  }
  return box;
}

const CHARTS = [["commits", "Commits", "blue"], ["rejections", "Rejections", "red"], ["rows_written", "D1 rows written", "amber"], ["rows_read", "D1 rows read", "green"]];

async function details({ partition, tab, ...given }) {
  tab = Object.hasOwn(TABS, tab) ? tab : "rejections";
  const [status, content] = await Promise.all([api("status", { partition }), panel(partition, tab, given)]);
  const figures = {
    State: tinted(status.state === "ready" ? "green" : "amber", status.state),
    Rows: number(status.rows),
    Size: size(status.bytes),
    ...(status.blob_bytes ? { Blobs: size(status.blob_bytes) } : {}),
    Commits: number(status.seq),
    "In the log": number(status.seq - status.horizon),
    Connected: number(status.connected),
    "Last commit": status.seq ? ago(status.active_at) : "–",
    Database: status.database,
  };
  const chart = ([field, title, colour]) => {
    const total = status.activity.reduce((sum, bucket) => sum + bucket[field], 0);
    return h("section", { class: "card" }, h("h3", {}, `${title}, last 24 hours`), h("b", {}, number(total)), h("div", { class: colour }, bars(status.activity, field, title)));
  };
  const tabs = Object.entries(TABS).map(([name, { title }]) =>
    h("button", { role: "tab", "aria-selected": name === tab, click: () => (location.hash = link({ partition, tab: name })) }, title),
  );
  return [
    h(
      "div",
      { class: "row" },
      h("h2", {}, partition),
      button("Prune the log", act("prune", {}, null, (answer) => `The log starts after commit ${answer.horizon}${answer.done ? "" : ", and pruning goes on"}.`)),
      button("Rotate the epoch", act("rotate", {}, "Make every client bootstrap again?", () => "The epoch is rotated.")),
    ),
    h("dl", { class: "card" }, Object.entries(figures).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
    h("div", { class: "charts" }, CHARTS.map(chart)),
    h("section", { class: "card" }, h("div", { role: "tablist" }, tabs), content),
  ];
}

async function draw() {
  const [turn, signedIn, here] = [++drawing, Boolean(sessionStorage.secret), place()];
  $("sign-in").hidden = signedIn;
  $("console").hidden = $("bar").hidden = !signedIn;
  if (!signedIn) return;
  const list = h("div", { id: "partitions" });
  const any = await paged(list, "partitions", {}, (item) => {
    here.partition ??= item.name;
    const about = h("small", {}, `${number(item.rows)} rows · ${size(item.bytes)} · `, item.state === "ready" ? ago(item.active_at) : item.state);
    list.append(h("a", { href: link({ partition: item.name }), "aria-current": item.name === here.partition ? "page" : null }, h("b", {}, item.name), about));
  });
  if (turn !== drawing) return;
  if (here.partition) history.replaceState(null, "", link(here));
  const failed = (error) => [h("p", { class: "card red" }, error.message)];
  const parts = any || here.partition ? await details(here).catch(failed) : [h("p", { class: "card" }, "No client has synced yet.")];
  if (turn !== drawing) return;
  say("");
  $("partitions").replaceWith(list);
  $("partition").replaceChildren(...parts);
}

function signOut() {
  sessionStorage.removeItem("secret");
  for (const name of ["partitions", "partition"]) $(name).replaceChildren();
  draw();
}

$("sign-in").onsubmit = guarded((event) => ((sessionStorage.secret = $("secret").value.trim()), event.target.reset(), draw()));
$("open").onsubmit = guarded((event) => (location.hash = link({ partition: new FormData(event.target).get("name") })));
$("sign-out").onclick = signOut;
$("refresh").onclick = onhashchange = guarded(draw);
guarded(draw)();
