// Bar charts of a partition's activity, as plain SVG.
const BUCKET_MS = 300_000;
const [WIDTH, HEIGHT, TOP, BOTTOM] = [260, 96, 14, 16];
const MOST_BARS = 48;
const FEWEST_BARS = 24;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const clock = (at) => new Date(at).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });

/** From two hours to a day, as far back as the series reaches. */
export function bars(series, field, label) {
  const now = Math.max(Date.now(), series.at(-1)?.at ?? 0);
  const span = now - (series[0]?.at ?? now);
  const step = BUCKET_MS * Math.max(1, Math.ceil(span / BUCKET_MS / MOST_BARS));
  const last = now - (now % step);
  const count = Math.max(FEWEST_BARS, Math.ceil(span / step) + 1);
  const first = last - (count - 1) * step;
  const values = Array(count).fill(0);
  for (const bucket of series) values[Math.floor((bucket.at - first) / step)] += bucket[field];
  const [most, floor, width] = [Math.max(...values), HEIGHT - BOTTOM, WIDTH / count];
  const drawn = values.flatMap((value, at) => {
    const height = Math.max(1.5, (value / most) * (floor - TOP));
    const box = { x: at * width + 1, y: floor - height, width: width - 2, height, rx: 1.5 };
    return value ? [shape("rect", box, shape("title", {}, `${clock(first + at * step)}: ${value.toLocaleString()}`))] : [];
  });
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ...[TOP, floor].map((y) => shape("line", { x1: 0, x2: WIDTH, y1: y, y2: y })),
    shape("text", { x: 0, y: TOP - 4 }, most ? `${most.toLocaleString()} in ${step / 60_000} min` : "none"),
    shape("text", { x: 0, y: HEIGHT - 2 }, clock(first)),
    shape("text", { x: WIDTH, y: HEIGHT - 2, "text-anchor": "end" }, "now"),
    ...drawn,
  );
}
