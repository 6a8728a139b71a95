// The question `savings`: what the nodes cost, the steps to cheaper ones, and why the others stay.

import { h } from "../core/dom.js";
import { monthly, number, percent, plural, price, share, sum } from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { session } from "../core/session.js";
import { answer } from "../parts/answer.js";
import { inline } from "../parts/more.js";
import { column, numeric, table } from "../parts/table.js";
import { bar, card, empty, nodeLink, pageTitle, podLink, tile, tiles } from "../parts/widgets.js";

const OPTIONS = [
  { name: "maxMoves", label: "Most pods to move", placeholder: "any number" },
  { name: "headroom", label: "Headroom", placeholder: "such as 10%" },
  { name: "price", label: "Hourly rates for nodes with no price", placeholder: "such as cpu=0.03,memory=0.004" },
];

export function savings() {
  const { parameters } = route();
  const options = Object.fromEntries(OPTIONS.map(({ name }) => [name, parameters[name] ?? ""]));
  return [
    pageTitle("Savings"),
    session.mayAsk && optionsForm(options),
    answer("savings", options, plan, { isPlan: true }),
  ];
}

function optionsForm(options) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.assign(hrefWith(Object.fromEntries(new FormData(event.target))));
  };
  const field = ({ name, label, placeholder }) =>
    h("label", h("span.quiet", label), h("input", { name, placeholder, value: options[name], autocomplete: "off" }));
  return h("form.options", { onsubmit }, OPTIONS.map(field), h("button", "Plan"));
}

function plan({ pricePerHour: prices, steps, kept }) {
  const saving = prices.now - prices.planned;
  const cost = (title, hourly) =>
    tile(title, [monthly(hourly), bar(hourly, prices.now)], `a month; ${price(hourly)} an hour`);
  const work = `${plural(steps.length, "step")} and ${plural(sum(steps.map(({ moves }) => moves.length)), "move")}`;
  return [
    tiles(
      tile(
        "Saving",
        h("span.good", monthly(saving)),
        `a month; ${percent(share(saving, prices.now))} of today's price`,
      ),
      cost("Now", prices.now),
      cost("Consolidated", prices.consolidated),
      cost("With other types", prices.planned),
      cost("No plan is below", prices.lowerBound),
    ),
    steps.length ? card(work, stepTable(steps)) : empty("No step saves anything"),
    kept.length > 0 && card(`${plural(kept.length, "node")} kept`, keptTable(kept)),
  ];
}

function stepTable(steps) {
  const added = new Set(steps.flatMap(({ add }) => add.map(({ name }) => name)));
  const move = ({ pod, to }) => h("span", podLink(pod), " to ", added.has(to) ? to : nodeLink(to));
  const newNode = (node) => h("span", kindOf(node), " ", h("span.quiet", node.name));
  const rows = steps.map((step, index) => ({ ...step, place: index + 1 }));
  return table("steps", rows, [
    column("Step", ({ place }) => number(place)),
    added.size > 0 && column("Add", ({ place, add }) => inline(`add ${place}`, add, newNode, 3)),
    column("Move", ({ place, moves }) => inline(`moves ${place}`, moves, move, 2)),
    column("Remove", ({ place, remove }) => inline(`remove ${place}`, remove, nodeLink, 4)),
    numeric("Saves a month", ({ savingPerHour }) => savingPerHour, monthly),
  ]);
}

function kindOf({ instanceType, capacityType, zone, group }) {
  if (!instanceType) return group;
  return instanceType + (capacityType === "on-demand" ? "" : ` (${capacityType})`) + (zone && ` in ${zone}`);
}

function keptTable(kept) {
  const dearestFirst = kept.toSorted((first, second) => second.pricePerHour - first.pricePerHour);
  return table("kept", dearestFirst, [
    column("Node", ({ node }) => nodeLink(node)),
    column("Why it stays", ({ why }) => why),
    numeric("A month", ({ pricePerHour }) => pricePerHour, monthly),
  ]);
}
