// The question `rebalance`: the evictions that the policy asks for, and the pods that stay.

import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { answer } from "../parts/answer.js";
import { column, table } from "../parts/table.js";
import { card, empty, nodeLink, pageTitle, podLink } from "../parts/widgets.js";

export const rebalance = () => [pageTitle("Rebalance plan"), answer("rebalance", {}, plan, { isPlan: true, advise })];

function advise({ reason }) {
  const how = [
    "Write a ",
    h("code", "DeschedulerPolicy"),
    ", and give it to the rebalancer with ",
    h("code", "--policy"),
    ". ",
  ];
  const trial = ["To try one first: ", h("code", "berth rebalance --server HOST:PORT -f policy.yaml")];
  return reason === "NoPolicy" && empty("berth has been given no policy", how, trial);
}

function plan({ evictions, reservations, kept }) {
  if (!evictions.length && !kept.length)
    return empty("Nothing to move", "No strategy of the policy objects to any pod.");
  const pod = column("Pod", (row) => podLink(row.pod));
  const evictionTable = table("evictions", evictions, [
    pod,
    column("From", ({ from }) => nodeLink(from)),
    column("To", ({ to }) => nodeLink(to)),
    column("Strategy", ({ strategy, forPod }) => [strategy, forPod && [", for ", podLink(forPod)]]),
  ]);
  const reservationTable = table("reservations", reservations, [pod, column("Node", ({ node }) => nodeLink(node))]);
  const keptTable = table("kept", kept, [pod, column("Why", ({ why }) => why)]);
  return [
    card(plural(evictions.length, "eviction"), evictionTable),
    reservationTable && card("Pending pods that would then run", reservationTable),
    keptTable && card(`${plural(kept.length, "pod")} kept`, keptTable),
  ];
}
