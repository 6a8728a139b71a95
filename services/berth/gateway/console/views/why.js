// All that `berth why` prints, in the same words. Keep it in step with cli/views/why.py.

import { h } from "../core/dom.js";
import { clock, number, plural } from "../core/format.js";
import { route } from "../core/route.js";
import { answer } from "../parts/answer.js";
import { inline } from "../parts/more.js";
import { column, numeric, table } from "../parts/table.js";
import { bar, card, cause, nodeLink, pageTitle, podLink } from "../parts/widgets.js";

const NOTHING_WRONG = "Schedulable";
const ENDINGS = { Failed: "has Failed", Succeeded: "has Succeeded", Terminating: "is terminating" };
const POD_STATES = ["running", "starting", "pending", "terminating", "succeeded", "failed"];

export const why = (name) => [pageTitle(name || "All that is pending"), whyAnswer(name, route().parameters.node, card)];

export function whyAnswer(pod, node = "", wrap = (_, content) => content) {
  return answer("why", { pod, node }, (said) => wrap("", h("div.why", whole(said))));
}

function whole(said) {
  const nothingNamed = !said.workload && !said.pod;
  return [
    said.workload && workload(said.workload),
    (nothingNamed || said.pending.length > 1) && pendingTable(said.pending),
    said.pod && (ENDINGS[said.phase] ? endedPod(said) : livePod(said)),
  ];
}

const causes = (all) => all.map((one) => cause(one, one.reason === NOTHING_WRONG ? "good" : "warn"));

function workload(summary) {
  const counts = POD_STATES.filter((state) => summary[state]).map((state) => `${number(summary[state])} ${state}`);
  return [
    h("h2", counts.length ? `${summary.name}: ${counts.join(", ")}` : `${summary.name} has no pods`),
    causes(summary.causes),
  ];
}

function pendingTable(groups) {
  const columns = [
    column("Owner", ({ owner }) => podLink(owner)),
    numeric("Pending", ({ pods }) => pods.length),
    column("Reason", ({ reason, message }) => [h("b", reason), h("div.quiet", message)]),
    column("Such as", ({ pods }) => podLink(pods[0])),
  ];
  return table("pending", groups, columns) ?? h("h2", "No pod is pending");
}

function endedPod({ pod, phase, node, causes: all }) {
  return [h("h2", h("span", `${pod} ${ENDINGS[phase]}`, node && [" on ", nodeLink(node)])), causes(all)];
}

function livePod(said) {
  const { pod, node, feasible, nodes, waiting, message } = said;
  const where = node ? ["is on ", nodeLink(node)] : "is pending";
  const all = said.causes.length || !waiting ? said.causes : [waiting];
  return [
    h("h2", h("span", `${pod} `, where, `, and fits ${number(feasible)} of ${plural(nodes, "node")}`)),
    causes(all),
    message && !all.some((one) => message.startsWith(one.message)) && h("p", message),
    hints(said),
    said.remedies.length > 0 && [h("h3", "What would help"), said.remedies.map(remedy)],
    funnel(said),
    deviceRequests(said.deviceRequests),
    nearest(said.nearest),
    decision(said),
  ];
}

function hints({ preemption, finishedPods }) {
  const finished = "Finished pods that its rules would see with berth.dev/count-finished: ";
  return [
    preemption &&
      h(
        "p",
        "It would run on ",
        nodeLink(preemption.node),
        " by preempting ",
        inline("victims", preemption.victims, podLink),
      ),
    finishedPods.length > 0 && h("p", finished, inline("finished", finishedPods, podLink)),
  ];
}

function remedy({ change, fits, moves }, index) {
  const move = ({ pod, from, to }) => h("span", podLink(pod), " from ", nodeLink(from), " to ", nodeLink(to));
  return h(
    "p.cause.good",
    `${change} fits ${plural(fits, "node")}`,
    moves.length > 0 && [h("br"), inline(`moves ${index}`, moves, move)],
  );
}

function funnel({ funnel: steps, nodes }) {
  return table("filters", steps, [
    column("Filter", ({ plugin }) => plugin),
    column("Reason", ({ reason }) => reason),
    numeric("Rejects", ({ rejected }) => rejected),
    numeric("Left", ({ left }) => left),
    column("", ({ left }) => bar(left, nodes)),
  ]);
}

function deviceRequests(requests) {
  return table("device requests", requests, [
    column("Device request", ({ request }) => request),
    column("Asks for", ({ count, deviceClass }) => `${count || "all"} of ${deviceClass}`),
    numeric("Matching", ({ matching }) => matching),
    numeric("Free", ({ free }) => free),
    numeric("Nodes with enough", ({ nodes }) => nodes),
  ]);
}

function nearest(nodes) {
  return table(
    "nearest nodes",
    nodes.flatMap(({ node, blockers }) => blockers.map((blocker) => ({ node, ...blocker }))),
    [
      column("Nearest", ({ node }) => nodeLink(node)),
      column("Blocker", ({ reason }) => reason),
      column("Detail", ({ detail }) => detail),
    ],
  );
}

function decision({ recorded, summary, leaders, waiting }) {
  // Scores would only distract from a cause that holds the pod back wherever it fits.
  if (!recorded) return [summary && h("p", `When it was bound: ${summary}`), !waiting && scores(leaders)];
  const { time, feasible, nodes, traceId, notes } = recorded;
  return [
    h("h3", `Decided at ${clock(time)}, when ${number(feasible)} of ${number(nodes)} nodes were feasible`),
    scores(recorded.leaders),
    traceId && h("p.quiet", "trace ", h("code", traceId)),
    notes.map((note) => h("p.warn", note)),
  ];
}

function scores(leaders) {
  if (!leaders.length) return null;
  const plugins = [...new Set(leaders.flatMap((leader) => Object.keys(leader.scores)))].sort();
  const rows = [
    ...plugins.map((plugin) => ({ title: plugin, of: (leader) => leader.scores[plugin] ?? 0 })),
    { title: h("b", "total"), of: (leader) => leader.total },
  ];
  const ofLeader = (leader) => numeric(nodeLink(leader.node), (row) => row.of(leader));
  return table("scores", rows, [column("Score", ({ title }) => title), ...leaders.map(ofLeader)], 40);
}
