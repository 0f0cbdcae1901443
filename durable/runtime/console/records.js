// The listings of what the kit records about a tenant.
import { Action } from "./action.js";
import { post } from "./api.js";
import { html, useContext } from "./html.js";
import { Listing } from "./listing.js";
import { Suspension } from "./manage.js";
import { Section, ago, badge, column, counted, id, number, quoted, size } from "./parts.js";
import { Tenant, useLink } from "./state.js";

const To = ({ tab, place, children }) => html`<a href=${useLink()(tab, place)}>${children}</a>`;
export const rowLink = (table, row) => row != null && html`<${To} tab="row" place=${{ table, row }}>${table} / ${row}<//>`;
export const commitLink = (seq) => html`<${To} tab="commit" place=${{ seq }}>${number(seq)}<//>`;

const when = (order) => column("When", (item) => ago(item.created_at), order);
const actor = (order) => column("Actor", (item) => item.actor, order);
const origin = [column("Client", client), column("Commit id", (item) => id(item.commit_id))];
const row = column("Row", (item) => rowLink(item.table, item.row_id));
const byActor = { name: "actor", label: "Actor" };

/** The kit makes up the client id of a command, and of the app's own code. */
function client({ client_id: text }) {
  const [, , caller] = text.startsWith('["remote-command"') ? JSON.parse(text) : [, , text];
  return caller ? id(caller) : html`<i class="soft" title=${text}>the server</i>`;
}

function outcome({ seq, code, message }) {
  if (seq != null) return seq ? html`applied as commit ${commitLink(seq)}` : "changed nothing";
  return html`<code class="red">${code}</code>${message !== code && html`<div class="soft">${message}</div>`}`;
}

const Revoke = ({ actor }) => html`
  <${Action} small danger label="Revoke"
    question=${(tenant) => `Revoke ${quoted(actor)} in ${tenant}?`}
    effect="This closes the actor's sockets and ends its offline leases. While its token is valid it can connect and write again; suspend it to stop that."
    run=${async (tenant) => `Closed the sockets of ${quoted(actor)}, and revoked ${counted((await post("revoke", tenant, { actor })).leases, "lease")}. It can still connect with a valid token.`} />
`;

const Retry = ({ seq, reaction }) => html`
  <${Action} small label="Retry"
    question=${(tenant) => `Run the reaction ${quoted(reaction)} of commit ${seq} in ${tenant} again?`}
    effect="Its handler is called again, with whatever that sends or charges."
    run=${async (tenant) => ((await post("retry", tenant, { seq, key: reaction })).retried ? "It will be tried again." : "It is no longer a dead letter.")} />
`;

function Named({ actor }) {
  return html`${actor} ${Object.hasOwn(useContext(Tenant).status.suspended.actors, actor) && badge("red", "suspended")}`;
}

const view = (title, about, listing) => () => html`<${Section} title=${title} about=${about}><${Listing} ...${listing} /><//>`;
const STATUS_COLOURS = { completed: "green", "dead-letter": "red" };

export const Commits = view("Commits", "The log, newest first.", {
  action: "commits",
  what: "commits",
  search: "Actor, client or commit id",
  filters: [byActor],
  columns: [column("Commit", (item) => commitLink(item.seq), "seq"), when(), actor(), ...origin, column("Size", (item) => size(item.size), "size")],
  empty: "The log is empty. Older commits may have been pruned, or replaced by an import.",
});

export const Rejections = view("Rejections", "Commits that were refused for good, newest first.", {
  action: "rejections",
  what: "rejections",
  search: "Actor, code, message, row or commit id",
  filters: [byActor, { name: "code", label: "Code" }],
  columns: [when("created_at"), actor("actor"), column("Reason", outcome, "code"), row, ...origin],
  empty: "No commit has been rejected.",
});

export const Results = view("Find a commit", "Every commit with a stored result. One that is missing is still in its client's outbox, or under Failing.", {
  action: "results",
  what: "stored results",
  search: "Any part of a commit id, client id or actor",
  filters: [{ name: "client_id", label: "Whole client id" }],
  columns: [when(), actor(), column("Outcome", outcome), row, ...origin],
  empty: "No commit has arrived yet.",
});

export const Failures = view("Failing", "Commits that keep getting a retryable answer.", {
  action: "failures",
  what: "failing commits",
  columns: [
    column("Last tried", (item) => ago(item.last_at)),
    column("First tried", (item) => ago(item.first_at)),
    column("Attempts", (item) => number(item.attempts)),
    actor(),
    column("Cause", (item) => item.cause),
    ...origin,
  ],
  empty: "No commit is failing.",
});

export const Actors = view("Actors", "Who is behind the last 20,000 commits and rejections.", {
  action: "actors",
  what: "actors",
  search: "Any part of a name",
  order: "-commits",
  columns: [
    column("Actor", (item) => html`<${Named} actor=${item.actor} />`, "actor"),
    column("Commits", (item) => html`<${To} tab="commits" place=${{ actor: item.actor }}>${number(item.commits)}<//>`, "commits"),
    column("Rejections", (item) => html`<${To} tab="rejections" place=${{ actor: item.actor }}>${number(item.rejections)}<//>`, "rejections"),
    column("Last", (item) => ago(item.last_at), "last_at"),
    column("Actions", (item) => html`<div class="buttons"><${Suspension} small actor=${item.actor} /><${To} tab="undo" place=${{ actor: item.actor }}>Undo…<//></div>`),
  ],
  empty: "Nobody has written lately.",
});

export const Clients = view("Clients", "Each device, and how far behind it is.", {
  action: "clients",
  what: "clients",
  search: "Actor or client id",
  filters: [byActor],
  columns: [
    origin[0],
    column("Actor", (item) => html`<${Named} actor=${item.actor} />`, "actor"),
    column("Socket", (item) => (item.connected ? badge("green", "open") : "–")),
    column("Cursor", (item) => html`${number(item.cursor)} ${item.lag > 0 && badge("amber", `${number(item.lag)} behind`)}`, "cursor"),
    column("Subscribed to", (item) => [...new Set(item.subscriptions?.map(([, table]) => table))].join(", ")),
    column("Seen", (item) => ago(item.seen_at), "seen_at"),
    column("Actions", (item) => html`<div class="buttons"><${Suspension} small actor=${item.actor} /><${Revoke} actor=${item.actor} /></div>`),
  ],
  empty: "No client has synced yet.",
});

export const Reactions = view("Reactions", "Work that commits have asked for, such as webhooks.", {
  action: "reactions",
  what: "reactions",
  search: "Key, type or failure",
  filters: [{ name: "status", label: "Status", options: ["pending", "leased", "completed", "dead-letter"] }],
  columns: [
    column("Commit", (item) => commitLink(item.seq), "seq"),
    column("Type", (item) => item.type),
    column("Key", (item) => id(item.key)),
    column("Status", (item) => html`${badge(STATUS_COLOURS[item.status] ?? "amber", item.status)}<div class="soft">${item.failure}</div>`),
    column("Attempts", (item) => `${item.attempts} of ${item.max_attempts}`, "attempts"),
    column("Changed", (item) => ago(item.changed_at), "changed_at"),
    column("Actions", (item) => item.status === "dead-letter" && html`<${Retry} seq=${item.seq} reaction=${item.key} />`),
  ],
  empty: "No commit has planned a reaction.",
});

export const Schedules = view("Schedules", "The app's jobs in this tenant. Their times are in UTC.", {
  action: "schedules",
  what: "schedules",
  columns: [
    column("Job", (item) => item.name),
    column("Times", (item) => html`<code>${item.expression}</code>`),
    column("Last run", (item) => ago(item.last_at)),
    column("Outcome", (item) => item.outcome ?? "–"),
    column("Next run", (item) => ago(item.next_at)),
    column("Failures", (item) => number(item.failures)),
  ],
  empty: "The app has no scheduled job.",
});
