// The question `estimate`: the nodes to add, and the pods that no node would help.

import { h } from "../core/dom.js";
import { number, plural, price, sum, withoutPreemption } from "../core/format.js";
import { answer } from "../parts/answer.js";
import { firstOf, inline } from "../parts/more.js";
import { column, numeric, table } from "../parts/table.js";
import { card, empty, nodeLink, pageTitle, podLink, tile, tiles } from "../parts/widgets.js";

export const scaleUp = () => [pageTitle("Scale-up plan"), answer("estimate", {}, plan, { isPlan: true })];

const added = (increases) => sum(increases.map(({ add }) => add));

function plan(said) {
  const { placements, unschedulable, pricePerHour, lowerBound } = said;
  const advice = said.noGroupsGiven && noGroups();
  if (!placements.length && !unschedulable.length)
    return [empty("No pod is pending", "There is nothing to add."), advice];
  return [
    advice,
    tiles(
      tile("Nodes to add", number(added(said.scaleUp))),
      pricePerHour > 0 &&
        tile("Price an hour", price(pricePerHour), lowerBound > 0 && `no plan is below ${price(lowerBound)}`),
      tile("Pods that would run", number(placements.length)),
      tile(
        "Pods that would not",
        h("span", { class: unschedulable.length > 0 && "bad" }, number(unschedulable.length)),
      ),
    ),
    said.newNodes.length > 0 && card("Nodes", groupTable(said)),
    said.withMoves && instead(said.withMoves),
    unschedulable.length > 0 && card("Pods that would not run", leftOut(unschedulable)),
    placements.length > 0 && card("Pods that would run", placementTable(said)),
  ];
}

function noGroups() {
  const how = [
    "Describe the nodes that can be added, as NodeGroups or as NodePools with InstanceTypes. ",
    "Create them in the cluster, or give them to the estimator with ",
  ];
  return empty("berth has been given no node groups", how, h("code", "--node-groups"), ".");
}

function groupTable({ scaleUp: increases, newNodes }) {
  const adds = new Map(increases.map(({ group, add }) => [group, add]));
  return table(
    "groups",
    [...Map.groupBy(newNodes, ({ group }) => group)],
    [
      column("Group", ([group]) => group),
      numeric("Add", ([group]) => adds.get(group) ?? 0),
      numeric("On their way", ([group, nodes]) => nodes.length - (adds.get(group) ?? 0)),
    ],
  );
}

function instead({ moves, scaleUp: increases, pricePerHour }) {
  const cost = pricePerHour ? ` for ${price(pricePerHour)} an hour` : "";
  const purchase = added(increases) ? `add only ${plural(added(increases), "node")}${cost}` : "add no node";
  const columns = [
    column("Pod", ({ pod }) => podLink(pod)),
    column("From", ({ from }) => nodeLink(from)),
    column("To", ({ to }) => nodeLink(to)),
  ];
  return card(`Or move ${plural(moves.length, "pod")} and ${purchase}`, table("moves", moves, columns));
}

function leftOut(pods) {
  const reasonsOf = ({ message, groups }) => [
    withoutPreemption(message),
    ...Object.entries(groups)
      .map((entry) => entry.join(": "))
      .sort(),
  ];
  const [shown, more] = firstOf("reasons", [...Map.groupBy(pods, (pod) => JSON.stringify(reasonsOf(pod)))], 10);
  const alike = ([key, members]) => {
    const [message, ...ofGroups] = reasonsOf(members[0]);
    const [groups, moreGroups] = firstOf(`groups ${key}`, ofGroups, 8);
    const names = inline(
      key,
      members.map(({ pod }) => pod),
      podLink,
    );
    return h(
      "div.cause.bad",
      h("p", names),
      h("p", message),
      groups.map((text) => h("p.quiet", `Group ${text}`)),
      moreGroups,
    );
  };
  return [shown.map(alike), more];
}

function placementTable({ placements, newNodes }) {
  const isNew = new Set(newNodes.map(({ name }) => name));
  const columns = [
    column("Node", ([node]) => (isNew.has(node) ? node : nodeLink(node))),
    column("Pods", ([node, placed]) =>
      inline(
        `on ${node}`,
        placed.map(({ pod }) => pod),
        podLink,
      ),
    ),
  ];
  return table("placements", [...Map.groupBy(placements, ({ node }) => node)], columns, 10);
}
