// A listing whose search, filters, order and page are in the URL, and are applied by the server.
import { get, given } from "./api.js";
import { html, useContext } from "./html.js";
import { Choice, Field, Loaded, PlaceForm, Table } from "./parts.js";
import { Console, Tenant, link, useLoad } from "./state.js";

const REQUESTS_PER_PAGE = 10;

/** One request searches only so far, and may find nothing yet. */
export function usePage(action, params) {
  return useLoad(async (isWanted) => {
    let page = await get(action, params);
    for (let n = 1; n < REQUESTS_PER_PAGE && isWanted() && page.next != null && !page.items?.length && page.items; n++) {
      page = await get(action, { ...params, after: page.next });
    }
    return { ...page, items: page.items ?? page.partitions };
  }, [action, params]);
}

export function Pager({ page }) {
  const { place } = useContext(Console);
  return (place.after || page.next != null) && html`
    <nav class="buttons end" aria-label="Pages">
      ${place.after && html`<a class="button" href=${link({ ...place, after: null })}>First page</a>`}
      ${page.next != null && html`<a class="button" href=${link({ ...place, after: page.next })}>${page.items.length ? "Next page" : "Search further"}</a>`}
    </nav>
  `;
}

/** A filter has a `name` and a `label`, and `options` unless it is typed. `order` is the one that it starts in. */
export function Listing({ action, what, columns, empty, search, filters = [], order }) {
  const [{ place }, tenant] = [useContext(Console), useContext(Tenant)];
  const narrowed = given(Object.fromEntries([...(search ? ["search"] : []), ...filters.map(({ name }) => name)].map((name) => [name, place[name]])));
  const orders = columns.filter((each) => each.order);
  const current = (orders.length && place.order) || order;
  const state = usePage(action, { partition: tenant?.name, ...given({ ...narrowed, order: current, after: place.after }) });
  const base = { partition: place.partition, tab: place.tab };

  const sortable = (column) => {
    const sort = { [column.order]: "ascending", [`-${column.order}`]: "descending" }[current];
    const href = link({ ...base, ...narrowed, order: sort === "descending" ? column.order : `-${column.order}` });
    return { ...column, sort, head: html`<a href=${href}>${column.title}</a>` };
  };
  const orderOptions = orders.flatMap(({ title, order }) => [[`-${order}`, `${title}, descending`], [order, `${title}, ascending`]]);
  const nothing = (page) =>
    page.next != null ? "Nothing so far. There is more to search." : place.after ? "There are no more." : Object.keys(narrowed).length ? `No ${what} match.` : empty;

  return html`
    ${search && html`
      <${PlaceForm} isLive values=${{ ...narrowed, order: place.order }} to=${(values) => ({ ...base, ...given(values) })}>
        <${Field} wide label="Search" name="search" type="search" placeholder=${search} />
        ${filters.map(({ options, ...rest }) => (options ? html`<${Choice} ...${rest} options=${[["", "Any"], ...options.map((each) => [each])]} />` : html`<${Field} ...${rest} />`))}
        ${orders.length > 0 && html`<${Choice} label="Order" name="order" options=${[["", "Default"], ...orderOptions]} />`}
        <button>Show</button>
      <//>`}
    <${Loaded} state=${state} what="the ${what}">${(page) => html`
      ${page.items.length
        ? html`<${Table} label=${what} items=${page.items} columns=${columns.map((each) => (each.order ? sortable(each) : each))} />`
        : html`<p class="empty">${nothing(page)}</p>`}
      <${Pager} page=${page} />
    `}<//>
  `;
}
