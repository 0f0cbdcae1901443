// Rows' values, and the differences between two of them.
import { html } from "./html.js";
import { size } from "./parts.js";

const BRIEF_CHARACTERS = 120;
const word = (text) => html`<i class="soft">${text}</i>`;

export function value(shown, { isBrief = false } = {}) {
  if (shown == null || shown === "") return word(shown == null ? "null" : "empty");
  if (shown.base64 != null) {
    const bytes = word(size(atob(shown.base64).length));
    return isBrief ? bytes : html`${bytes}, in base64:<span class="value" tabindex=${shown.base64.length > 1000 ? 0 : null}>${shown.base64}</span>`;
  }
  const text = String(shown.float ?? shown);
  return isBrief ? html`<span class="brief">${text.slice(0, BRIEF_CHARACTERS)}</span>` : html`<span class="value">${text}</span>`;
}

/** Of two long texts, only the part that differs is marked. */
function marked(shown, other) {
  if (typeof shown !== "string" || typeof other !== "string" || Math.min(shown.length, other.length) < 20) return value(shown);
  const [own, theirs] = [[...shown], [...other]];
  const most = Math.min(own.length, theirs.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === theirs[start]) start++;
  while (end < most - start && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return html`<span class="value">${part(0, start)}<mark>${part(start, own.length - end)}</mark>${part(own.length - end)}</span>`;
}

/** Takes each column's name, its value before and its value after. A side that is undefined has no row. */
export const Differences = ({ columns }) => html`
  <dl class="pairs">
    ${columns.map(([name, before, after]) => html`
      <dt>${name}</dt>
      <dd class="difference">
        ${before !== undefined && html`<del>${marked(before, after)}</del>`}
        ${before !== undefined && after !== undefined && html`<span class="soft" aria-label="becomes">→</span>`}
        ${after !== undefined && html`<ins>${marked(after, before)}</ins>`}
      </dd>`)}
  </dl>
`;
