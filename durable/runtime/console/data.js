// The data browser: a table's rows, one row with its history, and one commit's changes.
import { given, send } from "./api.js";
import { html, useContext } from "./html.js";
import { Pager, usePage } from "./listing.js";
import { Choice, Field, Loaded, PlaceForm, Section, Table, ago, badge, column, counted, moment, number, save } from "./parts.js";
import { commitLink, rowLink } from "./records.js";
import { Console, Tenant, useGo, useLink } from "./state.js";
import { Differences, value } from "./values.js";

const tableOf = (schema, name) => schema.tables.find((table) => table.name === name);
const noSuchTable = (name) => html`<p class="empty">The app has no table called ${name}.</p>`;

export function Data() {
  const [{ place, schema }, go] = [useContext(Console), useGo()];
  const name = place.table ?? schema.tables[0]?.name;
  const [table, base] = [tableOf(schema, name), { partition: place.partition, tab: "data", table: name }];
  const filters = table ? schema.filters[name] : [];
  const names = filters[place.by] ?? [];
  const typed = Object.fromEntries(names.map((_, at) => [`is${at}`, place[`is${at}`]]));
  const isFiltered = names.length > 0 && Object.values(typed).every((each) => each != null);
  const where = isFiltered ? JSON.stringify(Object.fromEntries(names.map((each, at) => [each, typed[`is${at}`]]))) : null;
  return html`
    <${Section} title="Data" about="The rows as they are now, hidden columns included.">
      <${PlaceForm} values=${{ table: name, by: names.length ? place.by : "", ...typed }} to=${(values) => ({ ...base, ...values, by: values.by || null })}>
        <${Choice} label="Table" name="table" options=${schema.tables.map((each) => [each.name])} onChange=${({ target }) => go({ ...base, table: target.value })} />
        <${Choice} label="Filter by" name="by" options=${[["", "Nothing"], ...filters.map((each, at) => [at, each.join(", ")])]} onChange=${({ target }) => go({ ...base, by: target.value || null })} />
        ${names.map((each, at) => html`<${Field} wide key=${each} label=${`${each} is`} name="is${at}" />`)}
        <button>Show</button>
      <//>
      ${table ? html`<${Rows} table=${table} where=${where} />` : noSuchTable(name)}
    <//>
  `;
}

function Rows({ table, where }) {
  const [{ place }, to] = [useContext(Console), useLink()];
  const state = usePage("rows", { partition: useContext(Tenant).name, table: table.name, ...given({ where, after: place.after }) });
  const head = (name, type) => html`${name} <span class="type">${type}</span>`;
  const columns = [
    { ...column(table.primary_key, (row) => html`<a class="brief strong" href=${to("row", { table: table.name, row: row.id })}>${row.id || "(empty)"}</a>`), head: head(table.primary_key, "key") },
    ...table.columns
      .filter(({ name }) => name !== table.primary_key)
      .map(({ name, type, mapped }) => ({ ...column(name, (row) => value(row.values[name], { isBrief: true })), head: head(name, mapped ?? type) })),
    column("Version", (row) => (row.is_damaged ? badge("red", "damaged") : number(row.version))),
  ];
  const none = place.after ? "There are no more rows." : where ? "No row has exactly those values. Letter case and spaces count." : "This table has no rows.";
  return html`
    <${Loaded} state=${state} what="the rows">${(page) => html`
      ${page.items.length ? html`<${Table} grid label="Rows" columns=${columns} items=${page.items} />` : html`<p class="empty">${none}</p>`}
      <${Pager} page=${page} />
    `}<//>
  `;
}

function BlobButton({ reference }) {
  const [{ say }, partition] = [useContext(Console), useContext(Tenant).name];
  async function download() {
    const { blobId, name } = JSON.parse(reference);
    save(name ?? blobId.slice(7, 23), [await (await send("blob", { partition, id: blobId })).blob()]);
  }
  return html`<button class="small" onClick=${() => download().catch((error) => say(error.message, true))}>Download</button>`;
}

function Change({ change: { op, before, row, version, is_kept: isKept }, children }) {
  const isNew = op === "upsert" && !before && (isKept || version === 1);
  const columns = op === "delete" ? Object.entries(before ?? {}) : before ? Object.entries(before).map(([name, old]) => [name, old, row?.[name]]) : Object.entries(row ?? {}).map(([name, now]) => [name, undefined, now]);
  const kind = op === "delete" ? badge("red", "deleted") : isNew ? badge("green", "inserted") : badge("blue", "edited");
  return html`
    <li class="card stack">
      <div class="buttons">${kind}${children}${version && html`<span class="soft">version ${version}</span>`}</div>
      ${!isKept && !isNew && html`<p class="soft">The earlier values were not kept for this commit.</p>`}
      ${columns.length ? html`<${Differences} columns=${columns} />` : isKept && html`<p class="soft">No value was changed.</p>`}
    </li>
  `;
}

export function Row() {
  const [{ place, schema }, to] = [useContext(Console), useLink()];
  const [table, asked] = [tableOf(schema, place.table), { partition: useContext(Tenant).name, table: place.table, row: place.row ?? "" }];
  const [current, history] = [usePage("rows", asked), usePage("history", { ...asked, after: place.after })];
  if (!table) return noSuchTable(place.table);
  const now = ({ items: [row] }) =>
    row?.is_damaged
      ? html`<p class="note red">This row cannot be decoded. <a href=${to("check")}>The check</a> says why.</p>`
      : row
      ? html`<dl class="pairs card">
          ${table.columns.map(({ name, type }) => html`<dt>${name}</dt><dd>${value(row.values[name])}${type === "blob_ref" && row.values[name] && html`<${BlobButton} reference=${row.values[name]} />`}</dd>`)}
          <dt>Version</dt><dd>${number(row.version)}</dd>
        </dl>`
      : html`<p class="empty">No row has exactly this id now.</p>`;
  const past = (page) => {
    const changes = page.items.filter((each) => "is_kept" in each);
    const start = page.horizon ? `The log starts after commit ${number(page.horizon)}. Earlier changes were pruned, or came with an import.` : "";
    const none = page.next != null ? "No change so far. There is more of the log to search." : place.after ? "" : "The log has no change to this row.";
    return html`
      <ol class="stack">${changes.map((each) => html`<${Change} change=${each}><span>by <b>${each.actor}</b> in commit ${commitLink(each.seq)}, ${ago(each.created_at)}</span><//>`)}</ol>
      ${(!changes.length || (page.next == null && start)) && html`<p class="empty">${!changes.length && none} ${page.next == null && start}</p>`}
      <${Pager} page=${page} />
    `;
  };
  return html`
    <${Section} title=${html`<a href=${to("data", { table: table.name })}>${table.name}</a> / <bdi>${asked.row}</bdi>`}>
      <${Loaded} state=${current} what="the row">${now}<//>
    <//>
    <${Section} title="History"><${Loaded} state=${history} what="the history">${past}<//><//>
  `;
}

export function Commit() {
  const [{ place }, to] = [useContext(Console), useLink()];
  const state = usePage("changes", { partition: useContext(Tenant).name, seq: place.seq, after: place.after });
  const about = state.data && html`${counted(state.data.rows, "row")} by <b>${state.data.actor}</b> at ${moment(state.data.created_at)}`;
  const undo = state.data && html`
    <a class="button" href=${to("undo", { commit: place.seq })}>Undo this commit…</a>
    <a class="button" href=${to("undo", { since: place.seq - 1, actor: state.data.actor })}>Undo this actor's from here on…</a>
    <a class="button" href=${to("undo", { since: place.seq - 1 })}>Undo everyone's from here on…</a>`;
  return html`
    <${Section} title=${`Commit ${place.seq}`} about=${about} actions=${undo}>
      <${Loaded} state=${state} what="the commit">${(page) => html`
        <ol class="stack">${page.items.map((each) => html`<${Change} change=${each}>${rowLink(each.table, each.row_id)}<//>`)}</ol>
        <${Pager} page=${page} />
      `}<//>
    <//>
  `;
}
