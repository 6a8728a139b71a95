// Small things that many views show. A tone is "good", "warn", "bad" or none.

import { h } from "../core/dom.js";
import { percent, share } from "../core/format.js";
import { href } from "../core/route.js";

const NEARLY_FULL = 0.9;

export const podLink = (name) => h("a", { href: href("why", name) }, name);
export const nodeLink = (name) => name && h("a", { href: href("node", name) }, name);
export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const waiting = (text) => h("p.waiting", text);
export const empty = (title, ...advice) => h("div.empty", h("b", title), h("p", advice));
export const pageTitle = (title, ...beside) => h("div.title", h("h1", title), beside);
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const cause = ({ reason, message }, tone = "warn") =>
  h("p.cause", { class: tone }, h("b", reason), " ", message);

export function tile(label, value, ...below) {
  return h("div.tile", h("div.quiet", label), h("div.figure", value), h("div.quiet.below", below));
}

export const tiles = (...all) => h("div.tiles", all);

/** The figure that it stands for must be beside it. */
export function bar(part, total, tone) {
  return h("progress", { value: Math.min(share(part, total), 1), class: tone, "aria-hidden": "true" });
}

export const fullness = (used, total) => bar(used, total, share(used, total) >= NEARLY_FULL && "full");

export function usage(used, total, format, after = "") {
  if (!total) return h("span.quiet", "–");
  const amounts = h("span.quiet", `${format(used)} of ${format(total)}${after}`);
  return h("div.usage", fullness(used, total), h("span.share", percent(share(used, total))), amounts);
}

export function logo() {
  const squares = [
    h("path", { d: "M1 1h6v6H1zM1 9h6v6H1zM9 9h6v6H9z" }),
    h("path", { d: "M9 1h6v6H9z", opacity: 0.3 }),
  ];
  return h("svg.logo", { viewBox: "0 0 16 16", "aria-hidden": "true" }, squares);
}
