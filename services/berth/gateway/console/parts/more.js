// Long lists show their beginning, and always say how much is left out.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { redraw } from "../core/redraw.js";

const STEP = 200;

const added = new Map(); // by a list's key: how many more than at first the user has asked for

export const collapseAll = () => added.clear();

/** The items to show, and what to put after them. `total` also counts those that the server has left out. */
export function firstOf(key, items, atFirst, total = items.length) {
  const shown = items.slice(0, atFirst + (added.get(key) ?? 0));
  const text = `and ${number(total - shown.length)} more`;
  const onclick = () => {
    added.set(key, (added.get(key) ?? 0) + STEP);
    redraw();
  };
  if (shown.length < items.length) return [shown, h("button.more", { onclick }, text)];
  return [shown, shown.length < total && h("span.more.quiet", `${text}; search to find them`)];
}

/** Items side by side. */
export function inline(key, items, draw, atFirst = 8, total = items.length) {
  const [shown, more] = firstOf(key, items, atFirst, total);
  return h(
    "span.inline",
    shown.map((item) => [draw(item), " "]),
    more,
  );
}
