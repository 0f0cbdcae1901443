// Undo: choose commits, see what would change, and run exactly that.
import { Action } from "./action.js";
import { get, given, post, untilDone } from "./api.js";
import { html, useContext, useEffect, useState } from "./html.js";
import { Field, Loaded, PlaceForm, Section, Table, badge, column, counted, moment, number } from "./parts.js";
import { rowLink } from "./records.js";
import { Console, Tenant, useLink, useLoad } from "./state.js";
import { Differences } from "./values.js";

const EFFECTS = { restored: ["blue", "Restored"], brought_back: ["green", "Brought back"], removed: ["red", "Removed"] };
const rowsOf = (tables) => Object.values(tables).flatMap(Object.values).reduce((sum, count) => sum + count, 0);
/** In the URL, `after` is a page's. */
export const undoPlace = ({ after, through, commit, actor }) => given({ since: after, through, commit, actor });

export function Undo() {
  const { place } = useContext(Console);
  const asked = given({ after: place.since, through: place.through, commit: place.commit, actor: place.actor });
  const [key, [editedSince, setEditedSince]] = [JSON.stringify(asked), useState()];
  useEffect(() => setEditedSince(undefined), [key]);
  const result = editedSince === key
    ? html`<p class="empty">The choice has changed. Press Preview to see what it would undo.</p>`
    : asked.after || asked.commit
    ? html`<${Preview} key=${key} asked=${asked} />`
    : html`<p class="empty">Say where to start. Nothing changes until you have seen the preview and confirmed it.</p>`;
  return html`
    <${Section} title="Undo" about="Reverses commits with new ones. No device is reset, and what others changed later is kept. Rules do not block it, and no reaction fires.">
      <div onInput=${() => setEditedSince(key)} onSubmit=${() => setEditedSince(undefined)}>
        <${PlaceForm} values=${asked} to=${(values) => ({ partition: place.partition, tab: "undo", ...undoPlace(values) })}>
          <${Field} label="After commit or time" name="after" placeholder="120 or 2026-01-02 03:04Z" />
          <${Field} label="Through" name="through" placeholder="The last" />
          <${Field} label="Or only commit" name="commit" inputmode="numeric" pattern="[0-9]+" />
          <${Field} label="Only by actor" name="actor" placeholder="Anyone" />
          <button>Preview</button>
        <//>
      </div>
      ${result}
    <//>
  `;
}

function Outcome({ of: { tables, kept, kept_rows: keptRows } }) {
  const counts = [column("Table", ([name]) => name), ...Object.entries(EFFECTS).map(([effect, [, title]]) => column(title, ([, each]) => number(each[effect] ?? 0)))];
  const reasons = [column("Row", (each) => rowLink(each.table, each.row)), column("Columns", (each) => each.columns.join(", ") || "all"), column("Because", (each) => each.reason)];
  return html`
    ${rowsOf(tables) > 0 && html`<${Table} label="Rows by table" columns=${counts} items=${Object.entries(tables)} />`}
    ${keptRows > 0 && html`<${Section} title=${`Kept as they are: ${counted(keptRows, "row")}`}><${Table} label="Kept" columns=${reasons} items=${kept} /><//>`}
  `;
}

function Preview({ asked }) {
  const [partition, to] = [useContext(Tenant).name, useLink()];
  const [done, setDone] = useState();
  const state = useLoad((isWanted) => untilDone(async () => (isWanted() && !done ? get("undo/preview", { partition, ...asked }) : { done: true })), [asked]);
  if (done) {
    const back = { since: done.first_seq - 1, through: done.last_seq, actor: done.actor };
    return html`
      <div class="note green"><span>Undone: ${counted(rowsOf(done.tables), "row")} changed.</span>${done.first_seq && html`<a class="button" href=${to("undo", back)}>Take it back…</a>`}</div>
      <${Outcome} of=${done} />
    `;
  }
  const show = (preview) => {
    if (!preview.commits) return html`<p class="empty">No commit matches, so there is nothing to undo.</p>`;
    const [commits, rows] = [counted(preview.commits, "commit"), `${preview.is_whole ? "" : "at least "}${counted(rowsOf(preview.tables), "row")}`];
    const actors = Object.entries(preview.actors).map(([actor, count]) => `${actor} (${number(count)})`).join(", ");
    async function run(tenant, _, progress) {
      const answer = await untilDone((before) => (progress(`${counted(rowsOf(before.tables ?? {}), "row")} so far…`), post("undo", tenant, preview.undo)));
      setDone(answer);
      return `Undid ${commits}.`;
    }
    const isIdle = preview.is_whole && !rowsOf(preview.tables) && !preview.resumes;
    return html`
      <div class="note">
        <span>
          <b>${commits}</b> by ${actors}, from ${moment(preview.first_at)} to ${moment(preview.last_at)}.${" "}
          ${preview.resumes && "This undo was begun before, and the rest is shown. "}
          ${isIdle ? "Nothing would change." : `It would change ${rows}.`}${" "}
          ${!preview.is_whole && `It has ${counted(preview.writes, "write")}, and only the newest are shown.`}
        </span>
        ${!isIdle && html`<${Action} danger label="Undo" question=${(tenant) => `Undo ${commits} in ${tenant}?`} effect=${`They are by ${actors}. This changes ${rows} on every device. It can be undone in its turn.`} run=${run} />`}
      </div>
      <${Outcome} of=${preview} />
      ${preview.rows.length > 0 && html`
        <${Section} title=${preview.rows.length < rowsOf(preview.tables) ? `The first ${preview.rows.length} changes` : "The changes"}>
          <ol class="stack">${preview.rows.map(({ table, row, effect, columns }) => html`
            <li class="card stack">
              <div class="buttons">${badge(EFFECTS[effect][0], EFFECTS[effect][1].toLowerCase())}${rowLink(table, row)}</div>
              <${Differences} columns=${Object.entries(columns).map(([name, [now, then]]) => [name, effect === "brought_back" ? undefined : now, effect === "removed" ? undefined : then])} />
            </li>`)}
          </ol>
        <//>`}
    `;
  };
  return html`<${Loaded} state=${state} what="the preview">${show}<//>`;
}
