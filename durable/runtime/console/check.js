// The check of a tenant, and the correction of what is derived.
import { Action } from "./action.js";
import { get, patiently, post } from "./api.js";
import { html, useContext, useEffect, useRef, useState } from "./html.js";
import { Section, Table, badge, column, counted, moment } from "./parts.js";
import { rowLink } from "./records.js";
import { Tenant } from "./state.js";

const LISTED_FAULTS = 500;
const FIX = "Run the check with --fix.";
const COLUMNS = [
  column("Kind", (fault) => badge(fault.fixed ? "green" : "red", fault.kind)),
  column("Where", (fault) => rowLink(fault.table, fault.row) || fault.table),
  column("Fault", (fault) => fault.message),
  column("Remedy", (fault) => fault.remedy.replace(FIX, fault.fixed ? "Fixed." : "Press Fix.")),
];

/** The last check that ended, so that following a fault and coming back costs no second scan. */
let last = {};

export function Check() {
  const [partition, runs] = [useContext(Tenant).name, useRef(0)];
  const [state, setState] = useState(last.partition === partition ? last.state : undefined);
  useEffect(() => () => runs.current++, []);
  if (state) last = state.endedAt ? { partition, state } : {};

  async function check(call, { mayStop }) {
    const [run, faults, checked] = [++runs.current, new Map(), { rows: 0, commits: 0, blobs: 0 }];
    let [after, unlisted] = ["", 0];
    const show = (more) => run === runs.current && setState({ faults: [...faults.values()], checked, unlisted, ...more });
    try {
      while (after != null && (run === runs.current || !mayStop)) {
        show({ isRunning: true });
        const page = await patiently(() => call(after));
        for (const fault of page.faults) faults.size < LISTED_FAULTS ? faults.set(JSON.stringify(fault), fault) : (unlisted += !fault.fixed);
        for (const name in checked) checked[name] += page.checked[name] ?? 0;
        [after, unlisted] = [page.next, unlisted + page.unlisted];
      }
      show({ endedAt: Date.now() });
    } catch (error) {
      show({ error });
      if (!mayStop) throw error;
    }
  }

  const start = () => check((after) => get("check", { partition, after }), { mayStop: true });
  const fix = async (tenant) => (await check((after) => post("check/fix", tenant, { after }), { mayStop: false }), "What is derived has been corrected.");
  const left = state ? state.faults.filter((fault) => !fault.fixed) : [];
  const actions = html`
    ${left.some((fault) => fault.remedy.startsWith(FIX)) && html`
      <${Action} label="Fix" question=${(tenant) => `Correct what is derived in ${tenant}?`} effect="This rewrites search entries, the log's index and the size where they are wrong. No row is changed." run=${fix} />`}
    <button class="solid" onClick=${start}>${state ? "Check again" : "Run the check"}</button>
  `;
  const counts = state && `${counted(state.checked.rows, "row")}, ${counted(state.checked.commits, "commit")} and ${counted(state.checked.blobs, "blob")}`;
  const faults = state && left.length + state.unlisted;
  return html`
    <${Section} title="Check" about="Verifies types, invariants, references, the log, the search index, blobs and the size, while the tenant serves. It reads every row." actions=${actions}>
      <div aria-live="polite">
        ${!state ? html`<p class="empty">The check has not been run.</p>`
          : state.error ? html`<p class="note red">The check stopped after ${counts}. ${state.error.message}</p>`
          : state.isRunning ? html`<p class="empty loading">Checked ${counts} so far…</p>`
          : html`<p class="note ${faults ? "red" : "green"}">Checked ${counts} at ${moment(state.endedAt)}. ${faults ? `${counted(faults, "fault")} left.` : "All is well."}</p>`}
      </div>
      ${state?.faults.length > 0 && html`<${Table} label="Faults" columns=${COLUMNS} items=${state.faults} />`}
    <//>
  `;
}
