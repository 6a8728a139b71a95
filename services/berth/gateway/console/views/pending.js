// The pending pods by reason. The answer about the chosen one stays in view beside the list.

import { h } from "../core/dom.js";
import { number, plural, sum } from "../core/format.js";
import { href, hrefWith, route } from "../core/route.js";
import { list } from "../core/sources.js";
import { listed } from "../parts/answer.js";
import { inline } from "../parts/more.js";
import { searchBox, searchText } from "../parts/search.js";
import { badge, empty, pageTitle } from "../parts/widgets.js";
import { whyAnswer } from "./why.js";

const PODS_AT_FIRST = 36;

export function pending() {
  const { pod } = route().parameters;
  const source = list("pending", { search: searchText() });
  const reasons = h(
    "div.stack",
    { id: "reasons" },
    listed(source, (all) => byReason(all, pod)),
  );
  // It keeps the answer's place, so that the list does not move under the pointer.
  const hint = source.data?.count > 0 && empty("Choose a pod", "Why it waits, and what would help, appears here.");
  return [pageTitle("Pending", searchBox("Search pods and reasons")), h("div.split", reasons, pod ? panel(pod) : hint)];
}

function byReason({ count, reasons }, chosen) {
  if (!count) return empty(searchText() ? "No pending pod matches" : "No pod is pending");
  const link = (pod) => h("a", { href: hrefWith({ pod }), "aria-current": pod === chosen && "true" }, pod);
  const group = ({ reason, count, pods }) =>
    h(
      "section.card",
      h("h2.reason", badge(plural(count, "pod"), "warn"), h("span", reason)),
      // One key for all: a reason counts nodes, so a list under its own would close whenever a node came or went.
      inline("pending", pods, link, PODS_AT_FIRST, count),
    );
  const others = count - sum(reasons.map((reason) => reason.count));
  return [
    reasons.map(group),
    others > 0 && h("p.more.quiet", `and ${number(others)} more, for other reasons; search to find them`),
  ];
}

function panel(pod) {
  const links = h(
    "p.links",
    h("a", { href: hrefWith({ pod: "" }) }, "Close"),
    h("a", { href: href("why", pod) }, "Open as a page"),
  );
  // With the pod in its id it is made anew for another pod, and so starts scrolled to the top.
  return h("aside.card", { id: `why ${pod}`, "aria-label": `Why ${pod}` }, links, whyAnswer(pod));
}
