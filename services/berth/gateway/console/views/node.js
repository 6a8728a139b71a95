// One node: its resources, pods and devices.

import { h } from "../core/dom.js";
import { bytes, number, percent, plural, share } from "../core/format.js";
import { answer } from "../parts/answer.js";
import { inline } from "../parts/more.js";
import { stateBadge } from "../parts/node-states.js";
import { column, numeric, table } from "../parts/table.js";
import { badge, card, fullness, pageTitle, podLink, tile, tiles } from "../parts/widgets.js";

const POD_TONES = { Running: "good", Reserved: "warn", Terminating: "warn" };
const DEVICE_TONES = { Free: "good", Tainted: "bad" };

export const node = (name) => [pageTitle(name), answer("node", { name }, details)];

function details({ state, usage, labels, taints, pods, devices }) {
  const place = [usage.zone && `zone ${usage.zone}`, usage.pool && `pool ${usage.pool}`].filter(Boolean).join(", ");
  const resources = [
    ["CPU", usage.cpu],
    ["Memory", usage.memory, bytes],
    ["GPUs", usage.gpus],
    ...Object.entries(usage.extended).sort(),
  ];
  const chips = (texts) =>
    h(
      "span.inline",
      texts.map((text) => h("code", text)),
    );
  return [
    tiles(
      tile("State", stateBadge(state || "ready"), place),
      resources.filter(([, amounts]) => amounts?.allocatable).map(requested),
    ),
    card(plural(pods.length, "pod"), podTable(pods)),
    devices.length > 0 && card(plural(devices.length, "device"), deviceTable(devices)),
    taints.length > 0 && card("Taints", chips(taints)),
    card(
      "Labels",
      chips(
        Object.entries(labels)
          .map((label) => label.join("="))
          .sort(),
      ),
    ),
  ];
}

function requested([title, { allocatable, requested, free }, format = number]) {
  const figure = [percent(share(requested, allocatable)), fullness(requested, allocatable)];
  return tile(title, figure, `${format(requested)} of ${format(allocatable)} requested, ${format(free)} free`);
}

function podTable(pods) {
  const amount = (title, name, format) => ({
    ...numeric(title, (pod) => pod[name], format),
    sort: { name, by: (pod) => pod[name], descending: true },
  });
  const others = ({ extended }) =>
    Object.entries(extended)
      .sort()
      .map(([name, amount]) => `${amount} ${name}`)
      .join(", ");
  const columns = [
    column("Pod", ({ pod }) => podLink(pod), { name: "pod", by: ({ pod }) => pod }),
    column("State", ({ state }) => badge(state, POD_TONES[state])),
    column("Owner", ({ owner }) => owner && podLink(owner)),
    amount("Priority", "priority"),
    amount("CPU", "cpu"),
    amount("Memory", "memory", bytes),
    pods.some(others) && column("Also", others),
  ];
  return table("pods", pods, columns, 120);
}

function deviceTable(devices) {
  const columns = [
    column("Device", ({ device }) => device),
    column("Driver", ({ driver }) => driver),
    column("Pool", ({ pool }) => pool),
    column("State", ({ state, taints }) => [badge(state, DEVICE_TONES[state]), " ", taints.join(", ")]),
    column("Pods", ({ device, pods }) => inline(`pods of ${device}`, pods, podLink)),
    column("Claims", ({ device, claims }) => inline(`claims of ${device}`, claims, (claim) => h("span", claim))),
  ];
  return table("devices", devices, columns, 64);
}
