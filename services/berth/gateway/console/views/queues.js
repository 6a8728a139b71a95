// The queues as a tree, for one resource at a time.

import { h } from "../core/dom.js";
import { quantity } from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { answer } from "../parts/answer.js";
import { found, searchBox } from "../parts/search.js";
import { column, numeric, table } from "../parts/table.js";
import { bar, card, empty, pageTitle } from "../parts/widgets.js";

export const queues = () => [pageTitle("Queues", searchBox("Search queues")), answer("queues", {}, tree)];

function tree({ queues: all }) {
  if (!all.length) {
    const how = [
      "Pods go by priority, then by age. To share the cluster between teams, create ",
      h("code", "Queue"),
      " objects.",
    ];
    return empty("There are no queues", how);
  }
  const resources = resourcesOf(all);
  const chosen = resources.find((name) => name === route().parameters.resource) ?? resources[0];
  const choice = (resource) =>
    h("a", { href: hrefWith({ resource }), "aria-current": resource === chosen && "true" }, resource);
  const rows = withAncestors(
    found(all, ({ name }) => name),
    all,
  );
  return card(
    h("span.choices", resources.map(choice)),
    table("queues", rows, columns(rows, chosen), 200) ?? empty("No queue matches"),
  );
}

/** Those that are guaranteed come first, then those with a quota. */
function resourcesOf(all) {
  const named = ["guaranteed", "quota", "used", "waiting"].flatMap((field) =>
    all.flatMap((queue) => Object.keys(queue[field])).sort(),
  );
  return [...new Set([...named, "cpu"])];
}

function withAncestors(matching, all) {
  const kept = new Set(matching.map(({ name }) => name));
  for (const { name, parent } of all.toReversed()) {
    if (kept.has(name)) kept.add(parent);
  }
  return all.filter(({ name }) => kept.has(name));
}

function columns(rows, resource) {
  const amount = (title, field, tone) =>
    numeric(
      title,
      (queue) => queue[field][resource],
      (text) => h("span", { class: text ? tone : "quiet" }, text ?? "–"),
    );
  const branches = branchesOf(rows);
  const ofGuarantee = (queue) => {
    const [used, guaranteed] = [queue.used, queue.guaranteed].map((amounts) => quantity(amounts[resource]));
    return guaranteed > 0 && bar(used, guaranteed, used > guaranteed && "warn");
  };
  return [
    column("Queue", ({ name, error }) =>
      h("div.branch", branches.get(name), h("div", h("b", name), error && h("div.bad", error))),
    ),
    numeric("Weight", ({ weight }) => weight),
    numeric("Running pods", ({ runningPods }) => runningPods),
    numeric("Pending pods", ({ waitingPods }) => waitingPods),
    amount("Used", "used"),
    column("Of its guarantee", ofGuarantee),
    amount("Guaranteed", "guaranteed"),
    amount("Borrowed", "borrowed", "warn"),
    amount("Waiting", "waiting"),
    amount("Quota", "quota"),
  ];
}

/** By name: the lines of the tree in front of a queue. Each parent is followed by its children. */
function branchesOf(rows) {
  const lastChild = new Map(rows.map(({ name, parent }) => [parent, name]));
  const [inFront, below] = [new Map(), new Map()];
  for (const { name, parent } of rows) {
    const [above, isLast] = [below.get(parent), lastChild.get(parent) === name];
    inFront.set(name, above ? [...above, isLast ? "last" : "fork"] : []);
    below.set(name, above ? [...above, isLast ? "gap" : "trunk"] : []);
  }
  return new Map([...inFront].map(([name, lines]) => [name, lines.map((line) => h("i", { class: line }))]));
}
