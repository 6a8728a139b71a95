// How a node's resources and states are shown, wherever they are.

import { bytes, number } from "../core/format.js";
import { badge } from "./widgets.js";

/** By their fields in the gateway's list of nodes, each of which is [requested, allocatable]. */
export const RESOURCES = [
  { name: "cpu", title: "CPU", format: number },
  { name: "memory", title: "Memory", format: bytes },
  { name: "pods", title: "Pods", format: number },
  { name: "gpus", title: "GPUs", format: number },
];

/** As it is in a URL, where an empty parameter is none. No label has the value "-". */
export const zoneParameter = (zone) => zone || "-";

export const resourcesOf = (nodes) => RESOURCES.filter(({ name }) => name !== "gpus" || nodes.some(hasGpus));
export const hasGpus = (node) => node.gpus[1] > 0;
export const isCordoned = (node) => node.states.includes("cordoned");
export const statesOf = (node) => (node.states.length ? node.states : ["ready"]);
export const isDown = (node) => node.states.some((state) => state !== "cordoned");

export const stateBadge = (state, text = state) => badge(text, { ready: "good", cordoned: "warn" }[state] ?? "bad");
export const stateBadges = (node) => statesOf(node).map((state) => stateBadge(state));
