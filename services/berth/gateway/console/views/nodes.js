// Every node, in a table to sort and search.

import { h } from "../core/dom.js";
import { number, plural, share } from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { list } from "../core/sources.js";
import { listed } from "../parts/answer.js";
import { hasGpus, isCordoned, isDown, resourcesOf, stateBadges, statesOf, zoneParameter } from "../parts/node-states.js";
import { found, searchBox } from "../parts/search.js";
import { column, table } from "../parts/table.js";
import { card, empty, nodeLink, pageTitle, usage } from "../parts/widgets.js";

const FILTERS = [
  { only: "", title: "All", has: () => true },
  { only: "cordoned", title: "Cordoned", has: isCordoned },
  { only: "down", title: "Down", has: isDown },
  { only: "gpus", title: "With GPUs", has: hasGpus },
];

export function nodes() {
  return [pageTitle("Nodes", searchBox("Search names, zones, pools and states")), listed(list("nodes"), filtered)];
}

function filtered(all) {
  const { only, zone } = route().parameters;
  const chosen = FILTERS.find((filter) => filter.only === only) ?? FILTERS[0];
  const matching = found(zone ? all.filter((node) => zoneParameter(node.zone) === zone) : all, textOf);
  const choice = (filter) =>
    h(
      "a",
      { href: hrefWith({ only: filter.only }), "aria-current": filter === chosen && "true" },
      `${filter.title} `,
      h("span.quiet", number(matching.filter(filter.has).length)),
    );
  const zoneChoice =
    zone && h("span.choices", h("a", { href: hrefWith({ zone: "" }), "aria-current": "true" }, `Zone ${zone} ×`));
  const rows = table("nodes", matching.filter(chosen.has), columns(all), 100);
  return card(
    [h("span.choices", FILTERS.map(choice)), zoneChoice],
    rows ?? empty("No node matches", `The cluster has ${plural(all.length, "node")}.`),
  );
}

function textOf(node) {
  const filters = FILTERS.filter(({ has }) => has(node)).map(({ only }) => only);
  return [node.name, node.zone, node.pool, ...statesOf(node), ...filters].join(" ");
}

function columns(all) {
  const text = (title, name, cell = (node) => node[name]) => column(title, cell, { name, by: (node) => node[name] });
  const resource = ({ name, title, format }) => {
    const by = (node) => (node[name][1] ? share(...node[name]) : -1);
    return column(title, (node) => usage(...node[name], format), { name, by, descending: true });
  };
  return [
    text("Name", "name", (node) => nodeLink(node.name)),
    column("State", stateBadges, {
      name: "state",
      by: (node) => 2 * isDown(node) + isCordoned(node),
      descending: true,
    }),
    all.some((node) => node.zone) && text("Zone", "zone"),
    all.some((node) => node.pool) && text("Pool", "pool"),
    ...resourcesOf(all).map(resource),
  ];
}
