// Every change goes through here: a button, a question that names the tenant and the effect, and a notice.
import { html, useContext, useLayoutEffect, useRef, useState } from "./html.js";
import { Field, quoted } from "./parts.js";
import { Console, Tenant } from "./state.js";

/**
 * `question` gets the tenant's quoted name. `run` gets the tenant's name, the `fields` as filled in, and a function that
 * shows its progress. It gives the notice's text.
 */
export function Action({ label, reads = false, small = false, ...asked }) {
  const [{ mayChange }, { ask }] = [useContext(Console), useContext(Tenant)];
  const kind = `${asked.danger ? "danger" : ""} ${small ? "small" : ""}`;
  return (mayChange || reads) && html`<button class=${kind} onClick=${() => ask({ label, ...asked })}>${label}</button>`;
}

export function Question({ tenant, asked: { label, question, effect, fields, danger, needsName, run }, onClose }) {
  const { say, refresh } = useContext(Console);
  const [dialog, isShown] = [useRef(), useRef(true)];
  const [{ progress, failure }, setState] = useState({});
  useLayoutEffect(() => {
    dialog.current.showModal();
    return () => (isShown.current = false);
  }, []);

  async function submit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    if (progress) return;
    if (needsName && values.typed !== tenant) return setState({ failure: "That is not the tenant's name, so nothing was done." });
    setState({ progress: "Working…" });
    try {
      say(`${quoted(tenant)}: ${await run(tenant, values, (progress) => setState({ progress }))}`);
      dialog.current?.close();
    } catch (error) {
      if (isShown.current && dialog.current.open) setState({ failure: error.message });
      else say(`${quoted(tenant)}: ${label} failed. ${error.message}`, true);
    }
    refresh();
  }

  return html`
    <dialog ref=${dialog} onClose=${onClose} aria-labelledby="question" aria-describedby="effect">
      <form class="stack" onSubmit=${submit}>
        <h3 id="question">${question(quoted(tenant))}</h3>
        <p id="effect">${effect}</p>
        ${fields}
        ${needsName && html`<${Field} label="Type the tenant's name" name="typed" required />`}
        ${failure && html`<p class="note red" role="alert">${failure}</p>`}
        ${progress && html`<p class="loading" aria-live="polite">${progress}</p>`}
        <div class="buttons end">
          <button type="button" autofocus=${!fields && !needsName} onClick=${() => dialog.current.close()}>${progress ? "Hide" : "Cancel"}</button>
          <button class=${danger ? "solid danger" : "solid"} aria-disabled=${Boolean(progress)}>${label}</button>
        </div>
      </form>
    </dialog>
  `;
}
