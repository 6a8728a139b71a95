// Tables. A column is { title, cell(row), numeric, sort }, and `sort` is { name, by(row), descending }.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { route, setParameters } from "../core/route.js";
import { firstOf } from "./more.js";

const collator = new Intl.Collator("en", { numeric: true });

export const column = (title, cell, sort) => ({ title, cell, sort });
export const numeric = (title, amount, format = number) => ({
  title,
  cell: (row) => format(amount(row)),
  numeric: true,
});

/** Nothing, if there are no rows. A column that is false is left out. A page may have one table that sorts. */
export function table(key, rows, allColumns, atFirst = 25) {
  if (!rows.length) return null;
  const columns = allColumns.filter(Boolean);
  const order = chosenOrder(columns);
  const [shown, more] = firstOf(key, order ? sorted(rows, order) : rows, atFirst);
  const cells = (row) => columns.map(({ cell, numeric }) => h("td", { class: numeric && "numeric" }, cell(row)));
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((column) => heading(column, order)),
    ),
  );
  return h(
    "div.table",
    h(
      "table",
      { "aria-label": key },
      head,
      h(
        "tbody",
        shown.map((row) => h("tr", cells(row))),
      ),
    ),
    more,
  );
}

/** From the URL: sort=cpu, or sort=-cpu for the largest first. */
function chosenOrder(columns) {
  const [, minus, name] = (route().parameters.sort ?? "").match(/^(-?)(.*)$/s);
  const sort = columns.find((column) => column.sort?.name === name)?.sort;
  return sort && { ...sort, descending: Boolean(minus) };
}

function sorted(rows, { by, descending }) {
  const compare = typeof by(rows[0]) === "string" ? collator.compare : (first, second) => first - second;
  return rows.toSorted((first, second) => (descending ? -1 : 1) * compare(by(first), by(second)));
}

function heading({ title, numeric, sort }, order) {
  const attributes = { scope: "col", class: numeric && "numeric" };
  if (!sort) return h("th", attributes, title);
  const isChosen = order?.name === sort.name;
  const nextIsDescending = isChosen ? !order.descending : sort.descending;
  const onclick = () => setParameters({ sort: `${nextIsDescending ? "-" : ""}${sort.name}` });
  const direction = isChosen && (order.descending ? "descending" : "ascending");
  return h("th", { ...attributes, "aria-sort": direction }, h("button", { onclick }, title));
}
