// The views, by the first part of their URL. `draw` gets the rest of the path.

import { empty } from "../parts/widgets.js";
import { gangs } from "./gangs.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { pending } from "./pending.js";
import { queues } from "./queues.js";
import { rebalance } from "./rebalance.js";
import { savings } from "./savings.js";
import { scaleUp } from "./scale-up.js";
import { status } from "./status.js";
import { why } from "./why.js";

const VIEWS = new Map([
  ["", { title: "Status", draw: status }],
  ["nodes", { title: "Nodes", draw: nodes }],
  ["node", { title: "Node", draw: node, tab: "nodes" }],
  ["pending", { title: "Pending", draw: pending }],
  ["why", { title: "Why", draw: why, tab: "pending" }],
  ["queues", { title: "Queues", draw: queues }],
  ["gangs", { title: "Gangs", draw: gangs }],
  ["scale-up", { title: "Scale-up", draw: scaleUp }],
  ["rebalance", { title: "Rebalance", draw: rebalance }],
  ["savings", { title: "Savings", draw: savings }],
]);
const NOT_FOUND = { title: "Not found", draw: () => empty("There is no such view", "Choose one of the tabs above.") };

export const TABS = [...VIEWS].filter(([, { tab }]) => !tab);
export const viewAt = (name) => VIEWS.get(name) ?? NOT_FOUND;
