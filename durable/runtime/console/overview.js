// A tenant's figures and charts.
import { Bars } from "./charts.js";
import { html, useContext } from "./html.js";
import { Figures, Section, ago, number, size } from "./parts.js";
import { Tenant } from "./state.js";

const CHARTS = [["commits", "Commits", "blue"], ["rejections", "Rejections", "red"], ["rows_written", "D1 rows written", "amber"], ["rows_read", "D1 rows read", "green"]];

export function Overview() {
  const { status } = useContext(Tenant);
  const within = (text, cap, shown) => html`${text}${cap != null && html`<small> of ${shown(cap)}</small>`}`;
  const figures = {
    Rows: number(status.rows),
    "Size in D1": within(size(status.bytes), status.quota.row_bytes, size),
    Blobs: within(size(status.blob_bytes), status.quota.blob_bytes, size),
    Clients: within(number(status.clients), status.quota.clients, number),
    "Sockets open": number(status.connected),
    Commits: number(status.seq),
    "In the log": number(status.seq - status.horizon),
    "Last commit": status.seq ? ago(status.active_at) : "–",
  };
  const chart = ([field, title, colour]) => html`
    <div class="card">
      <div class="heading"><span class="soft">${title}</span><b>${number(status.activity.reduce((sum, bucket) => sum + bucket[field], 0))}</b></div>
      <div class=${colour}><${Bars} series=${status.activity} field=${field} label=${title} /></div>
    </div>
  `;
  return html`
    <${Figures} of=${figures} />
    <${Section} title="Activity, for up to 24 hours"><div class="charts">${CHARTS.map(chart)}</div><//>
  `;
}
