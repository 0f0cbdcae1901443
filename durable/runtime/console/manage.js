// What an operator can do to a tenant as a whole.
import { Action } from "./action.js";
import { Failure, get, post, untilDone } from "./api.js";
import { html, useContext } from "./html.js";
import { Choice, Field, Section, ago, counted, number, quoted, size } from "./parts.js";
import { Console, Tenant, currentPlace, link } from "./state.js";

const KEEPS = "They keep their rows and unsent changes, and try again later.";
const backups = () =>
  import("./backup.js").catch(() => {
    throw new Failure("A part of the console could not be loaded. Reload the page.");
  });

/** Suspends or resumes an actor, or with none the tenant. */
export function Suspension({ actor, small }) {
  const { suspended } = useContext(Tenant).status;
  const [whom, subject] = actor == null ? [(tenant) => tenant, "It"] : [(tenant) => `${quoted(actor)} in ${tenant}`, quoted(actor)];
  const run = (action, words) => async (tenant) => (await post(action, tenant, { actor }), `${subject} ${words}.`);
  return (actor == null ? suspended.partition != null : Object.hasOwn(suspended.actors, actor))
    ? html`<${Action} small=${small} label="Resume" question=${(tenant) => `Lift the suspension of ${whom(tenant)}?`} effect="Its devices sync again, and send the changes that they have kept." run=${run("resume", "is no longer suspended")} />`
    : html`<${Action} small=${small} danger label="Suspend" question=${(tenant) => `Suspend ${whom(tenant)}?`} effect=${`Its devices are turned away at once, whatever their tokens. ${KEEPS}`} run=${run("suspend", "is suspended")} />`;
}

async function suspendTyped(tenant, { actor }) {
  await post("suspend", tenant, { actor });
  const hasClients = (await get("clients", { partition: tenant, actor, limit: 1 }).catch(() => null))?.items.length !== 0;
  return `${quoted(actor)} is suspended.${hasClients ? "" : " But no client has synced under exactly this name. Check it under Actors."}`;
}

export const CancelMove = () => html`
  <${Action} label="Cancel the move" question=${(tenant) => `Cancel the move of ${tenant}?`} effect="It stays where it is, and the copy is erased. A move that has passed its last step is finished instead."
    run=${async (tenant) => `It is in ${(await untilDone(() => post("move/cancel", tenant))).database}.`} />
`;

async function move(tenant, { database }, progress) {
  const done = await untilDone(({ id, phase = "starting", rows = 0 }) => (progress(`${counted(rows, "record")} copied; ${phase}…`), post("move", tenant, { database, id })));
  const left = done.left.length ? ` Rows under its name are left in ${done.left.join(", ")}.` : "";
  return `It is in ${done.database}.${done.pause_ms == null ? "" : ` Writes were paused for ${number(done.pause_ms)} ms.`}${left}`;
}

async function erase(tenant) {
  const { left } = await untilDone(() => post("delete", tenant));
  if (currentPlace().partition === tenant) location.replace(link({}));
  return `Deleted.${left.length ? ` Your own tables still have rows under its name: ${left.join(", ")}.` : ""}`;
}

function SetQuota({ quota }) {
  const caps = [["row_bytes", "Bytes in D1"], ["blob_bytes", "Bytes of blobs"], ["clients", "Client ids"]];
  const fields = html`
    ${caps.map(([name, label]) => html`<${Field} label=${label} name=${name} type="number" min="0" step="1" placeholder="No cap" defaultValue=${quota[name] ?? ""} />`)}
    <${Choice} label="A commit past a cap" name="when_full" options=${[["wait", "Waits on its device"], ["reject", "Is rejected, and lost"]].sort(([each]) => (each === quota.when_full ? -1 : 1))} />
  `;
  async function run(tenant, values) {
    await post("quota", tenant, { quota: { ...Object.fromEntries(caps.map(([name]) => [name, values[name] === "" ? null : Number(values[name])])), when_full: values.when_full } });
    return "It has its own quota now.";
  }
  return html`<${Action} label="Set the quota" question=${(tenant) => `Give ${tenant} its own quota?`} effect="It replaces all of the app's. A cap below what is used stops growth at once." fields=${fields} run=${run} />`;
}

const Setting = ({ title, about, children }) => html`<li class="heading"><div><b>${title}</b><p class="soft">${about}</p></div><div class="buttons">${children}</div></li>`;

export function Manage() {
  const [{ schema, mayChange }, { status }] = [useContext(Console), useContext(Tenant)];
  const { quota, suspended } = status;
  const others = Object.keys(schema.unique_indexes).filter((name) => name !== status.database);
  const cap = (value, shown) => (value == null ? "no cap" : shown(value));
  const lastMove = status.move?.phase === "ended" && (status.move.failure ? ` The last move was backed out: ${status.move.failure}.` : status.move.pause_ms != null && ` The last move paused writes for ${number(status.move.pause_ms)} ms.`);
  return html`
    ${!mayChange && html`<p class="note">This secret only reads, so the buttons that change something are left out.</p>`}
    <${Section} title="Access">
      <ul class="card settings">
        <${Setting} title="The whole tenant" about=${suspended.partition ? html`Suspended ${ago(suspended.partition)}.` : "Its devices sync. The app's own code goes on during a suspension."}><${Suspension} /><//>
        <${Setting} title="One actor" about="By its exact name, also if it has not synced yet.">
          <${Action} danger label="Suspend an actor" question=${(tenant) => `Suspend an actor in ${tenant}?`} effect=${`Its devices are turned away at once, whatever their tokens. ${KEEPS}`}
            fields=${html`<${Field} label="Actor" name="actor" required />`} run=${suspendTyped} />
        <//>
        ${Object.entries(suspended.actors).map(([actor, since]) => html`<${Setting} key=${actor} title=${actor} about=${html`Suspended ${ago(since)}.`}><${Suspension} actor=${actor} /><//>`)}
      </ul>
    <//>
    <${Section} title="Storage">
      <ul class="card settings">
        <${Setting} title="Quota" about=${`${status.has_own_quota ? "Its own" : "The app's"}. D1: ${cap(quota.row_bytes, size)}. Blobs: ${cap(quota.blob_bytes, size)}. Client ids: ${cap(quota.clients, number)}.`}>
          ${status.has_own_quota && html`<${Action} label="Use the app's" question=${(tenant) => `Drop the own quota of ${tenant}?`} effect="The app's quota holds for it again." run=${async (tenant) => (await post("quota", tenant, { quota: null }), "It has the app's quota again.")} />`}
          <${SetQuota} quota=${quota} />
        <//>
        <${Setting} title="Database" about=${`It is in ${status.database}.${others.length ? "" : " The server has no other."}${lastMove || ""}`}>
          ${others.length > 0 && html`
            <${Action} label="Move" question=${(tenant) => `Move ${tenant} out of ${status.database}?`} fields=${html`<${Choice} label="To the database" name="database" options=${others.map((name) => [name])} />`} run=${move}
              effect=${`It goes on serving, and writes wait for the last step. No device is reset. It is then erased from ${status.database}.`} />`}
        <//>
        <${Setting} title="Size" about=${`${counted(status.rows, "row")} and ${size(status.bytes)}, as commits have kept count.`}>
          <${Action} label="Recount" question=${(tenant) => `Measure ${tenant} anew?`} effect="This reads all of its records, and corrects its size." run=${async (tenant) => (await untilDone(() => post("recount", tenant)), "Its size is measured anew.")} />
        <//>
        <${Setting} title="Backup" about="A consistent snapshot with its blobs. For CSV, use durable partitions dump and load, which need the app's folder.">
          <${Action} reads label="Export" question=${(tenant) => `Download a backup of ${tenant}?`} effect="The file has every row, hidden columns included, and is not encrypted." run=${async (tenant, _, progress) => (await backups()).exportBackup(tenant, progress)} />
        <//>
      </ul>
    <//>
    <${Section} title="What cannot be undone">
      <ul class="card settings risky">
        <${Setting} title="Prune the log" about=${`It has ${counted(status.seq - status.horizon, "commit")}. Pruning also runs by itself.`}>
          <${Action} danger label="Prune" question=${(tenant) => `Prune the log of ${tenant}?`}
            effect=${`Of its ${counted(status.seq - status.horizon, "commit")}, those that the app's retention lets go are deleted. They can then not be undone or shown in a history, and a device that lacks them bootstraps again.`}
            run=${async (tenant) => `The log now starts after commit ${number((await untilDone(() => post("prune", tenant))).horizon)}.`} />
        <//>
        <${Setting} title="Reset all devices" about="For after rows were changed in SQL.">
          <${Action} danger label="Rotate the epoch" question=${(tenant) => `Rotate the epoch of ${tenant}?`} effect=${`Each of its ${counted(status.clients, "client")} drops its rows, downloads them again, and then sends its unsent changes.`}
            run=${async (tenant) => (await post("rotate", tenant), "The epoch is rotated.")} />
        <//>
        <${Setting} title="Restore a backup" about="To take back a few commits, use Undo.">
          <${Action} danger needsName label="Import" question=${(tenant) => `Replace ${tenant} with a backup?`} effect=${`Its ${counted(status.rows, "row")} and its log are replaced, and every commit since the export is lost. All its devices bootstrap again.`}
            fields=${html`<${Field} label="Backup file" name="file" type="file" required />`} run=${async (tenant, { file }, progress) => (await backups()).importBackup(tenant, file, progress)} />
        <//>
        <${Setting} title="Delete the tenant" about="End its sign-in first, or a device with a valid token starts it anew.">
          <${Action} danger needsName label="Delete" question=${(tenant) => `Delete ${tenant}?`} effect=${`Its ${counted(status.rows, "row")}, its log and its blobs are erased for good.`} run=${erase} />
        <//>
      </ul>
    <//>
  `;
}
