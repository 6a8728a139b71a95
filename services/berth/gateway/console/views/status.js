// The cluster on one screen. A read token sees all but the last part, which is the question `status`.

import { h } from "../core/dom.js";
import { bytes, number, percent, plural, share, sum, withoutPreemption } from "../core/format.js";
import { href, hrefWith, route } from "../core/route.js";
import { session } from "../core/session.js";
import { list } from "../core/sources.js";
import { answer, listed } from "../parts/answer.js";
import { hasHeat, heatMap } from "../parts/heat-map.js";
import { inline } from "../parts/more.js";
import { RESOURCES, resourcesOf, stateBadge } from "../parts/node-states.js";
import { column, numeric, table } from "../parts/table.js";
import { card, empty, fullness, nodeLink, podLink, tile, tiles, usage } from "../parts/widgets.js";

export function status() {
  const nodes = list("nodes");
  return [
    figures(session.summary.figures, nodes.data ?? []),
    h("section.card", listed(nodes, nodesByZone)),
    answer("status", {}, details),
  ];
}

function figures({ nodes: count, pods, pending, assumed, binds, countedSeconds }, nodes) {
  const unavailable = nodes.filter((node) => node.states.length).length;
  const requested = ({ name, title, format }) => {
    const [used, total] = [0, 1].map((part) => sum(nodes.map((node) => node[name][part])));
    return tile(
      `${title} requested`,
      [percent(share(used, total)), fullness(used, total)],
      `${format(used)} of ${format(total)}`,
    );
  };
  return tiles(
    tile(
      "Nodes",
      h("a", { href: href("nodes") }, number(count)),
      unavailable ? `${number(unavailable)} taking no pods` : "",
    ),
    tile("Pods", number(pods), `${number(assumed)} being bound`),
    tile("Pending", h("a", { href: href("pending"), class: pending > 0 && "warn" }, number(pending))),
    tile(
      "Binds a second",
      [number(binds.at(-1)), sparkline(binds)],
      `${number(sum(binds))} in the last ${countedSeconds} s`,
    ),
    nodes.length > 0 &&
      resourcesOf(nodes)
        .filter(({ name }) => name !== "pods")
        .map(requested),
  );
}

function sparkline(counts) {
  const peak = Math.max(...counts, 1);
  const d = counts.map((count, second) => `M${second} 20v${-0.5 - (19.5 * count) / peak}h.8V20z`).join("");
  return h(
    "svg.sparkline",
    { viewBox: `0 0 ${counts.length} 20`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path", { d }),
  );
}

function nodesByZone(nodes) {
  if (!nodes.length)
    return empty("There are no nodes", "A standalone berth gets them from ", h("code", "berth apply"), ".");
  const chosen = RESOURCES.find(({ name }) => name === route().parameters.by)?.name ?? "cpu";
  const choice = ({ name, title }) =>
    h("a", { href: hrefWith({ by: name }), "aria-current": name === chosen && "true" }, title);
  return [
    h("h2", "Nodes by zone", hasHeat(nodes) && h("span.choices", resourcesOf(nodes).map(choice))),
    heatMap(nodes, chosen),
  ];
}

function details({ total, pools, largest, pending, coming }) {
  const withGpus = total.gpus?.allocatable > 0;
  return [
    pools.length > 0 && card("Pools", poolTable(pools, withGpus)),
    h(
      "div.columns",
      card("Pending", pendingTable(pending)),
      card("The largest pods that fit", largestTable(largest, withGpus)),
    ),
    coming.length > 0 && card("Nodes on their way", comingTable(coming)),
  ];
}

function poolTable(pools, withGpus) {
  const amounts = ({ requested, allocatable, free }, format) =>
    usage(requested, allocatable, format, ` · ${format(free)} free`);
  const resource = ({ name, title, format }) =>
    (name !== "gpus" || withGpus) && column(title, (pool) => amounts(pool[name], format));
  const states = ({ unavailable }) =>
    Object.entries(unavailable)
      .sort()
      .map(([state, count]) => stateBadge(state, `${number(count)} ${state}`));
  const columns = [
    column("Pool", ({ pool }) => pool || "–"),
    column("Zone", ({ zone }) => zone || "–"),
    column("Nodes", (pool) => [number(pool.nodes), " ", states(pool)]),
    ...RESOURCES.filter(({ name }) => name !== "pods").map(resource),
  ];
  return table("pools", pools, columns, 12);
}

function pendingTable(groups) {
  const columns = [
    column("Owner", ({ owner }) => podLink(owner)),
    numeric("Pods", ({ pods }) => pods.length),
    column("Reason", ({ reason, message }) => [h("b", reason), h("div.quiet", withoutPreemption(message))]),
  ];
  return table("pending", groups, columns, 5) ?? h("p.quiet", "No pod is pending.");
}

function largestTable(largest, withGpus) {
  const columns = [
    column("By", ({ by }) => by),
    numeric("CPU", ({ cpu }) => cpu),
    numeric("Memory", ({ memory }) => memory, bytes),
    withGpus && numeric("GPUs", ({ gpus }) => gpus),
    column("On", ({ node, tolerates }) => [
      nodeLink(node),
      tolerates.length > 0 && h("div.quiet", `tolerating ${tolerates.join(", ")}`),
    ]),
  ];
  return table("largest pods", largest, columns) ?? h("p.bad", "No further pod fits.");
}

function comingTable(coming) {
  return table("coming nodes", coming, [
    column("Pool", ({ pool }) => pool || "–"),
    numeric("Ordered", ({ ordered }) => ordered),
    column("Starting", ({ pool, starting }) => inline(`starting ${pool}`, starting, nodeLink)),
  ]);
}
