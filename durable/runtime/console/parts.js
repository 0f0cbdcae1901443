// What all views are made of.
import { html, useContext, useEffect, useLayoutEffect, useRef } from "./html.js";
import { Console, useGo } from "./state.js";

export const number = (value) => value?.toLocaleString() ?? "–";
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const badge = (colour, text) => html`<span class="badge ${colour}">${text}</span>`;
export const id = (text) => html`<code class="id" title=${text}>${text}</code>`;
export const quoted = (text) => `“\u2068${text}\u2069”`;
export const moment = (at) => `${new Date(at).toISOString().slice(0, 19).replace("T", " ")}Z`;

export function size(bytes) {
  if (bytes == null) return "–";
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function ago(at) {
  if (at == null) return "–";
  const seconds = (Date.now() - at) / 1000;
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const span = `${Math.floor(Math.abs(seconds) / length)} ${unit}`;
  return html`<time title=${moment(at)}>${!unit ? "just now" : seconds > 0 ? `${span} ago` : `in ${span}`}</time>`;
}

/** Shows that it loads, why it failed, or its child called with the data. */
export function Loaded({ state: { data, error, isBusy }, what, children }) {
  const { refresh } = useContext(Console);
  return html`
    ${error && html`
      <div class="note red" role="alert">
        <span>Could not load ${what}. ${error.message} ${data && "What follows is from before."}</span>
        <button onClick=${refresh}>${isBusy ? "Trying…" : "Try again"}</button>
      </div>`}
    ${data ? html`<div class="stack" aria-busy=${isBusy}>${children(data)}</div>` : !error && html`<p class="empty loading">Loading ${what}…</p>`}
  `;
}

/** On a phone each row is a card, unless it is a `grid`. A column has a `title`, a `cell`, and perhaps a `head`. */
export function Table({ label, columns, items, grid = false }) {
  return html`
    <div class="table ${grid ? "grid" : "cards"}" role="region" aria-label=${label} tabindex=${grid ? 0 : null}>
      <table>
        <thead>
          <tr>${columns.map((column) => html`<th scope="col" aria-sort=${column.sort}>${column.head ?? column.title}</th>`)}</tr>
        </thead>
        <tbody>
          ${items.map((item) => html`<tr>${columns.map(({ title, cell }) => html`<td data-title=${title}><div>${cell(item)}</div></td>`)}</tr>`)}
        </tbody>
      </table>
    </div>
  `;
}

export const column = (title, cell, order) => ({ title, cell, order });

/** Its fields show `values`, which come from the URL. Submitting it goes to the place that `to` makes of them. */
export function PlaceForm({ values, to, children, isLive = false }) {
  const [form, timer, go] = [useRef(), useRef(), useGo()];
  useLayoutEffect(() => {
    for (const field of form.current.elements) {
      if (field.name && !(field === document.activeElement && timer.current)) field.value = values[field.name] ?? "";
    }
  }, [JSON.stringify(values)]);
  useEffect(() => () => clearTimeout(timer.current), []);
  const latest = useRef();
  latest.current = (options) => go(to(Object.fromEntries(new FormData(form.current))), options);
  const onSubmit = (event) => {
    event.preventDefault();
    clearTimeout(timer.current);
    timer.current = null;
    latest.current();
  };
  const onInput = ({ target }) => {
    clearTimeout(timer.current);
    if (isLive) timer.current = setTimeout(() => ((timer.current = null), latest.current({ replace: true })), target.tagName === "SELECT" ? 0 : 300);
  };
  return html`<form class="toolbar" ref=${form} onSubmit=${onSubmit} onInput=${onInput}>${children}</form>`;
}

export const Field = ({ label, wide, ...input }) =>
  html`<label class=${wide && "wide"}><span>${label}</span><input autocomplete="off" autocapitalize="off" spellcheck=${false} ...${input} /></label>`;

export const Choice = ({ label, options, ...select }) =>
  html`<label><span>${label}</span><select ...${select}>${options.map(([value, text]) => html`<option value=${value}>${text ?? value}</option>`)}</select></label>`;

export const Section = ({ title, about, actions, children }) => html`
  <section class="stack">
    <div class="heading">
      <div><h3>${title}</h3>${about && html`<p class="soft">${about}</p>`}</div>
      <div class="buttons">${actions}</div>
    </div>
    ${children}
  </section>
`;

export const Figures = ({ of }) =>
  html`<dl class="figures">${Object.entries(of).map(([name, value]) => html`<div class="card"><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
