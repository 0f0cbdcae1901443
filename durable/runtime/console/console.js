// The console: sign-in, the frame, and the choice of a page by the URL.
import { get, session } from "./api.js";
import { html, render, useEffect, useRef, useState } from "./html.js";
import { Field, Loaded, badge } from "./parts.js";
import { Console, currentPlace, link, useLoad, useWindowEvent } from "./state.js";
import { TenantPage } from "./tenant.js";
import { AdminActions, Tenants } from "./tenants.js";

const TITLE = "Durable Edge Sync";
const NOTICE_MS = 15_000;

function SignIn() {
  const [message, setMessage] = useState("");
  async function submit(event) {
    event.preventDefault();
    const secret = new FormData(event.target).get("secret").trim();
    setMessage("Signing in…");
    await get("access", {}, { secret }).then(() => (session.secret = secret), (error) => setMessage(error.message));
  }
  return html`
    <main>
      <form class="sign-in card stack" onSubmit=${submit}>
        <h1>${TITLE}</h1>
        <${Field} label="Admin secret" name="secret" type="password" autocomplete="current-password" required autofocus />
        <button class="solid">Sign in</button>
        <p role="status" class=${message.endsWith("…") ? "soft" : "red"}>${message}</p>
        <p class="soft">The value of SYNC_ADMIN_SECRET, or of SYNC_ADMIN_READ_SECRET to look only. It is kept in this tab.</p>
      </form>
    </main>
  `;
}

function Page({ place }) {
  const shown = [place.partition, place.tab, place.row, place.seq, place.after].join("\n");
  const [isFirst, partition] = [useRef(true), useRef(place.partition)];
  useEffect(() => {
    document.title = place.partition ? `${place.partition} · ${TITLE}` : TITLE;
    scrollTo(0, 0);
    const hasLostFocus = document.activeElement === document.body || partition.current !== place.partition;
    if (hasLostFocus && !isFirst.current) document.querySelector("h2").focus({ preventScroll: true });
    [isFirst.current, partition.current] = [false, place.partition];
  }, [shown]);
  if (place.partition) return html`<${TenantPage} key=${place.partition} name=${place.partition} />`;
  const [title, View] = place.tab === "actions" ? ["Admin actions", AdminActions] : ["Tenants", Tenants];
  return html`<main class="alone stack"><h2 tabindex="-1">${title}</h2><${View} /></main>`;
}

function SignedIn() {
  const place = useWindowEvent("hashchange", currentPlace);
  const [round, setRound] = useState(0);
  const [notice, setNotice] = useState();
  const server = useLoad(() => Promise.all([get("access"), get("schema")]), [], round);
  const [access, schema] = server.data ?? [];
  useEffect(() => {
    const timer = notice && !notice.isBad && setTimeout(setNotice, NOTICE_MS);
    return () => clearTimeout(timer);
  }, [notice]);
  const refresh = () => setRound((old) => old + 1);
  const value = { place, round, refresh, schema, mayChange: access?.may_change, say: (text, isBad) => setNotice({ text, isBad }) };
  const top = (tab, title) => html`<a href=${link({ tab })} aria-current=${!place.partition && (place.tab ?? null) === tab ? "page" : null}>${title}</a>`;
  return html`
    <${Console.Provider} value=${value}>
      <header>
        <h1>${TITLE}</h1>
        <nav aria-label="Server">${top(null, "Tenants")}${top("actions", "Admin actions")}</nav>
        <div class="buttons">
          ${access && !access.may_change && badge("amber", "read-only")}
          <button class="small" onClick=${refresh}>Refresh</button>
          <button class="small" onClick=${() => (session.secret = null)}>Sign out</button>
        </div>
      </header>
      ${schema ? html`<${Page} place=${place} />` : html`<main class="alone stack"><${Loaded} state=${server} what="the app's schema" /></main>`}
      <div class="notice" role="status">
        ${notice && html`<div class="note ${notice.isBad ? "red" : "green"}"><span>${notice.text}</span><button class="small" onClick=${() => setNotice()}>Dismiss</button></div>`}
      </div>
    <//>
  `;
}

function App() {
  const secret = useWindowEvent("secretchange", () => session.secret);
  return secret == null ? html`<${SignIn} />` : html`<${SignedIn} key=${secret} />`;
}

render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
