// One tenant's pages. They are made anew for each name, so nothing of another tenant stays on them.
import { Question } from "./action.js";
import { get } from "./api.js";
import { Check } from "./check.js";
import { Commit, Data, Row } from "./data.js";
import { html, useContext, useEffect, useRef, useState } from "./html.js";
import { CancelMove, Manage, Suspension } from "./manage.js";
import { Overview } from "./overview.js";
import { Loaded, ago, badge, counted } from "./parts.js";
import { Actors, Clients, Commits, Failures, Reactions, Rejections, Results, Schedules } from "./records.js";
import { Console, Tenant, link, useLink, useLoad } from "./state.js";
import { AdminActions, stateBadge } from "./tenants.js";
import { Undo, undoPlace } from "./undo.js";

const MENU = [
  { overview: ["Overview", Overview], data: ["Data", Data], commits: ["Commits", Commits], actors: ["Actors", Actors], clients: ["Clients", Clients] },
  { rejections: ["Rejections", Rejections], failures: ["Failing", Failures], result: ["Find a commit", Results], reactions: ["Reactions", Reactions], schedules: ["Schedules", Schedules] },
  { undo: ["Undo", Undo], check: ["Check", Check], manage: ["Manage", Manage], actions: ["Admin actions", AdminActions] },
];
/** The last entry is the one in the menu. */
const VIEWS = new Map([...MENU.flatMap(Object.entries), ["row", [, Row, "data"]], ["history", [, Row, "data"]], ["commit", [, Commit, "commits"]]]);
/** These need nothing from D1, which may be what fails. */
const WITHOUT_STATUS = ["failures", "actions"];
const POLL_MS = 2000;

function Banners({ status: { suspended, move, undo, state } }) {
  const [{ refresh, round }, to] = [useContext(Console), useLink()];
  const isMoving = move != null && move.phase !== "ended";
  useEffect(() => {
    const timer = isMoving && setTimeout(refresh, POLL_MS);
    return () => clearTimeout(timer);
  }, [isMoving, round]);
  return html`
    ${suspended.partition != null && html`<div class="note red"><span>This tenant was suspended ${ago(suspended.partition)}. None of its devices can sync.</span><${Suspension} /></div>`}
    ${isMoving && html`<div class="note amber"><span>A move to ${move.database} is under way: ${move.phase}, with ${counted(move.rows, "record")} copied.</span>${move.phase === "copying" && html`<${CancelMove} />`}</div>`}
    ${undo && html`<div class="note amber"><span>An undo was begun, and is not finished.</span><a class="button" href=${to("undo", undoPlace(undo.asked))}>See the rest…</a></div>`}
    ${["importing", "deleting"].includes(state) && html`<p class="note amber">It is locked while it is ${state}. If that was cut off, run it again.</p>`}
  `;
}

export function TenantPage({ name }) {
  const { place } = useContext(Console);
  const [asked, ask] = useState();
  const state = useLoad(() => get("status", { partition: name }), [name]);
  const tab = VIEWS.has(place.tab) ? place.tab : "overview";
  const [, View, current = tab] = VIEWS.get(tab);
  const [status, menu] = [state.data, useRef()];
  useEffect(() => {
    const [box, item] = [menu.current, menu.current?.querySelector("[aria-current]")];
    if (item) box.scrollLeft = item.offsetLeft - (box.clientWidth - item.clientWidth) / 2;
  }, [current]);
  // An action's button is often gone once it has run, and the keyboard's place with it.
  const [heading, hasAsked] = [useRef(), useRef(false)];
  useEffect(() => {
    if (asked) hasAsked.current = true;
    else if (hasAsked.current && document.activeElement === document.body) heading.current?.focus({ preventScroll: true });
  }, [asked, status]);
  if (state.error?.status === 404) {
    return html`
      <main class="alone stack">
        <h2 tabindex="-1"><bdi>${name}</bdi></h2>
        <p class="empty">No tenant has exactly this name. <a href=${link({ search: name.trim() })}>Search for similar names</a></p>
      </main>`;
  }
  const item = ([each, [title]]) => html`<a href=${link({ partition: name, tab: each })} aria-current=${each === current ? "page" : null}>${title}</a>`;
  return html`
    <${Tenant.Provider} value=${{ name, status, ask }}>
      <div class="tenant">
        <div class="title buttons">
          <h2 tabindex="-1" ref=${heading}><bdi>${name}</bdi></h2>
          ${status && html`${stateBadge(status.state)}${badge("", status.database)}`}
        </div>
        <nav class="menu" aria-label="This tenant" ref=${menu}>${MENU.map((group) => html`<div>${Object.entries(group).map(item)}</div>`)}</nav>
        <main class="stack">
          ${status && html`<${Banners} status=${status} />`}
          ${WITHOUT_STATUS.includes(tab) ? html`<${View} key=${tab} />` : html`<${Loaded} state=${state} what="the tenant">${() => html`<${View} key=${tab} />`}<//>`}
        </main>
      </div>
      ${asked && html`<${Question} tenant=${name} asked=${asked} onClose=${() => ask(null)} />`}
    <//>
  `;
}
