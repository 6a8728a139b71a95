// A view's search box, whose text is the URL's parameter `search`.

import { h } from "../core/dom.js";
import { route, setParameters } from "../core/route.js";

export const searchText = () => route().parameters.search ?? "";

export function searchBox(label) {
  const oninput = (event) => setParameters({ search: event.target.value });
  const attributes = { id: "search", type: "search", placeholder: label, "aria-label": label, autocomplete: "off" };
  return h("input", { ...attributes, value: searchText(), oninput });
}

/** The rows whose text has each of the words. */
export function found(rows, textOf) {
  const words = searchText().toLowerCase().split(/\s+/).filter(Boolean);
  return rows.filter((row) => words.every((word) => textOf(row).toLowerCase().includes(word)));
}
