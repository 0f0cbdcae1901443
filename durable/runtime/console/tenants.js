// The views of the whole server.
import { html, useContext } from "./html.js";
import { Listing } from "./listing.js";
import { Section, ago, badge, column, moment, number, size } from "./parts.js";
import { Console, Tenant, link } from "./state.js";

export const stateBadge = (state) => badge({ ready: "green", suspended: "red" }[state] ?? "amber", state);
const tenantLink = (name) => html`<a class="strong" href=${link({ partition: name })}>${name}</a>`;

export function Tenants() {
  const databases = Object.keys(useContext(Console).schema.unique_indexes);
  const filters = [
    { name: "state", label: "State", options: ["ready", "suspended", "moving", "importing", "deleting"] },
    ...(databases.length > 1 ? [{ name: "database", label: "Database", options: databases }] : []),
  ];
  const columns = [
    column("Tenant", (item) => tenantLink(item.name), "name"),
    column("State", (item) => stateBadge(item.state)),
    column("Database", (item) => item.database),
    column("Rows", (item) => number(item.rows), "rows"),
    column("Size", (item) => size(item.bytes), "bytes"),
    column("Blobs", (item) => size(item.blob_bytes), "blob_bytes"),
    column("Commits", (item) => number(item.seq), "seq"),
    column("Last commit", (item) => (item.seq ? ago(item.active_at) : "–"), "active_at"),
  ];
  return html`<${Listing} action="partitions" what="tenants" search="Any part of a name" filters=${filters} columns=${columns} empty="No client has synced yet." />`;
}

export function AdminActions() {
  const tenant = useContext(Tenant);
  const outcome = ({ outcome }) => (outcome === "ok" ? badge("green", "ok") : outcome ? html`<span class="red">${outcome}</span>` : badge("amber", "no answer seen"));
  const columns = [
    column("When", (item) => html`<time>${moment(item.first_at)}</time>`),
    ...(tenant ? [] : [column("Tenant", (item) => tenantLink(item.partition))]),
    column("Action", (item) => html`<b>${item.action}</b>${item.calls > 1 && html`<span class="soft"> in ${number(item.calls)} steps</span>`}`),
    column("Parameters", (item) => item.parameters !== "{}" && html`<code>${item.parameters}</code>`),
    column("Outcome", outcome),
    column("From", (item) => html`<span title=${item.agent}>${item.address || "–"}</span>`),
  ];
  const listing = html`<${Listing} action="actions" what="actions" search="Tenant, action, parameter or address" columns=${columns} empty="No operator has changed anything." />`;
  return tenant ? html`<${Section} title="Admin actions" about="What operators have changed, newest first.">${listing}<//>` : listing;
}
