// Bar charts of a tenant's activity, as plain SVG.
import { html } from "./html.js";

const BUCKET_MS = 300_000;
const [WIDTH, HEIGHT, TOP, BOTTOM] = [360, 104, 16, 18];
const MOST_BARS = 48;
const FEWEST_BARS = 24;

const clock = (at) => `${new Date(at).toISOString().slice(11, 16)}Z`;

/** From two hours to a day, as far back as the series reaches. */
export function Bars({ series, field, label }) {
  const now = Math.max(Date.now(), series.at(-1)?.at ?? 0);
  const span = now - (series[0]?.at ?? now);
  const step = BUCKET_MS * Math.max(1, Math.ceil(span / BUCKET_MS / MOST_BARS));
  const last = now - (now % step);
  const count = Math.max(FEWEST_BARS, Math.ceil(span / step) + 1);
  const first = last - (count - 1) * step;
  const values = Array(count).fill(0);
  for (const bucket of series) values[Math.floor((bucket.at - first) / step)] += bucket[field];
  const [most, floor, width] = [Math.max(...values), HEIGHT - BOTTOM, WIDTH / count];
  const bar = (value, at) => {
    const height = Math.max(1.5, (value / most) * (floor - TOP));
    const title = `${clock(first + at * step)}: ${value.toLocaleString()}`;
    return value > 0 && html`<rect x=${at * width + 1} y=${floor - height} width=${width - 2} height=${height} rx="1.5"><title>${title}</title></rect>`;
  };
  return html`
    <svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label=${label}>
      ${[TOP, floor].map((y) => html`<line x1="0" x2=${WIDTH} y1=${y} y2=${y} />`)}
      <text x="0" y=${TOP - 5}>${most ? `${most.toLocaleString()} in ${step / 60_000} min` : "none"}</text>
      <text x="0" y=${HEIGHT - 3}>${clock(first)}</text>
      <text x=${WIDTH} y=${HEIGHT - 3} text-anchor="end">now</text>
      ${values.map(bar)}
    </svg>
  `;
}
