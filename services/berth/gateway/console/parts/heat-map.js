// Every node, by zone. The fuller a node, the more it differs from the background, in either theme.

import { h } from "../core/dom.js";
import { number, percent, plural, share } from "../core/format.js";
import { redraw } from "../core/redraw.js";
import { href } from "../core/route.js";
import { isCordoned, isDown, resourcesOf, stateBadges, zoneParameter } from "./node-states.js";
import { fullness } from "./widgets.js";

const MOST_NAMED = 24; // up to so many nodes, each gets a tile with its name
const CELL = 10;
const LEVELS = 10;

let pointedAt = ""; // a node's name

export function heatMap(nodes, resource) {
  const zones = [...Map.groupBy(nodes, (node) => node.zone)].sort(([first], [second]) => first.localeCompare(second));
  const isSmall = nodes.length <= MOST_NAMED;
  const largest = Math.max(...zones.map(([, members]) => members.length));
  const columns = Math.max(20, Math.ceil(Math.sqrt(largest * (zones.length < 3 ? 6 : 2.2))));
  const resources = resourcesOf(nodes);
  const zone = ([name, members]) =>
    h(
      "div.zone",
      h(
        "h3",
        h("a", { href: href("nodes", "", { zone: zoneParameter(name) }) }, name || "No zone"),
        h("span.quiet", plural(members.length, "node")),
      ),
      isSmall ? members.map((node) => namedTile(node, resources)) : grid(members, columns, resource),
    );
  return [h("div.zones", { class: isSmall && "named" }, zones.map(zone)), !isSmall && legend(nodes, resources)];
}

export const hasHeat = (nodes) => nodes.length > MOST_NAMED;

function namedTile(node, resources) {
  const line = ({ name, title }) => [
    h("span.quiet", title),
    fullness(...node[name]),
    h("span.share", percent(share(...node[name]))),
  ];
  const lines = resources.filter(({ name }) => node[name][1] && name !== "pods").map(line);
  const head = h(
    "div.name",
    h("b", node.name),
    h("span.quiet", plural(node.pods[0], "pod")),
    node.states.length > 0 && stateBadges(node),
  );
  return h("a.node", { href: href("node", node.name) }, head, h("div.lines", lines));
}

/** One path for all the nodes that look alike, which keeps 5,000 of them to a few elements. */
function grid(nodes, columns, resource) {
  const places = Map.groupBy(nodes.keys(), (index) => lookOf(nodes[index], resource));
  const corner = (index) => `M${(index % columns) * CELL} ${Math.floor(index / columns) * CELL}`;
  const paths = [...places].map(([look, indexes]) => mark(look, indexes.map(corner)));
  const nodeAt = ({ currentTarget, clientX, clientY }) => {
    const { left, top, width } = currentTarget.getBoundingClientRect();
    const [column, row] = [clientX - left, clientY - top].map((offset) => Math.floor((offset * columns) / width));
    return nodes[row * columns + column]?.name ?? "";
  };
  const attributes = {
    viewBox: `0 0 ${columns * CELL} ${Math.ceil(nodes.length / columns) * CELL}`,
    role: "img",
    "aria-label": `${plural(nodes.length, "node")}; the Nodes tab has them as a table`,
    onpointermove: (event) => pointAt(nodeAt(event)),
    onpointerleave: () => pointAt(""),
    onclick: (event) => nodeAt(event) && location.assign(href("node", nodeAt(event))),
  };
  return h("svg.heat", attributes, paths);
}

function pointAt(name) {
  if (name === pointedAt) return;
  pointedAt = name;
  redraw();
}

/** A word, or a level of fullness. */
function lookOf(node, resource) {
  if (isDown(node)) return "down";
  if (isCordoned(node)) return "cordoned";
  return node[resource][1] ? Math.min(LEVELS, Math.round(LEVELS * share(...node[resource]))) : "none";
}

// States differ in shape as well as in colour.
const SQUARE = "m.6 .6h8.8v8.8h-8.8z";
const SHAPES = { down: "m2 2l6 6m0 -6l-6 6", cordoned: "m1.6 1.6h6.8v6.8h-6.8z", none: "m4 4h2v2h-2z" };

function mark(look, corners) {
  const d = corners.map((corner) => corner + (SHAPES[look] ?? SQUARE)).join("");
  if (look in SHAPES) return h("path", { d, class: look });
  return h("path.level", { d, "fill-opacity": 0.1 + 0.9 * (look / LEVELS) ** 1.6 });
}

function legend(nodes, resources) {
  const swatch = (look) =>
    h("svg.swatch", { viewBox: `0 0 ${CELL} ${CELL}`, "aria-hidden": "true" }, mark(look, ["M0 0"]));
  const state = (look, text, only, has) =>
    h("a", { href: href("nodes", "", { only }) }, swatch(look), ` ${number(nodes.filter(has).length)} ${text}`);
  const node = nodes.find(({ name }) => name === pointedAt);
  const shares =
    node &&
    resources.filter(({ name }) => node[name][1]).map(({ name, title }) => `${title} ${percent(share(...node[name]))}`);
  return h(
    "div.legend",
    h("span", "empty ", [0, 3, 5, 7, LEVELS].map(swatch), " full"),
    state("cordoned", "cordoned", "cordoned", isCordoned),
    state("down", "down", "down", isDown),
    h("span", { id: "pointed" }, node && [h("b", node.name), `: ${[...shares, ...node.states].join(", ")}`]),
  );
}
