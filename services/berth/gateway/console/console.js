// Everything from the cluster reaches the page through `make`, as text nodes, so none of it can be markup.
const byId = (id) => document.getElementById(id);
const SHOWN_ROWS = 30;
const ZONE_WIDTH = 420;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== null && child !== ""));
  return element;
}

const line = (text, className = "") => make("p", { className }, text);

function table(headings, rows) {
  if (!rows.length) return "";
  const row = (tag, cells) => make("tr", {}, cells.map((cell) => make(tag, {}, cell)));
  const more = rows.length > SHOWN_ROWS ? line(`and ${rows.length - SHOWN_ROWS} more`, "quiet") : "";
  return make("div", {}, make("table", {}, row("th", headings), rows.slice(0, SHOWN_ROWS).map((cells) => row("td", cells))), more);
}

function bar(part, whole) {
  const element = make("span", { className: "bar" });
  element.style.width = `${(100 * part) / Math.max(whole, 1)}%`;
  return element;
}

async function call(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}`, "Content-Type": "application/json" };
  const reply = await fetch(`api/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  byId("sign-in").hidden = reply.status !== 401;
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function show(id, method, request, view) {
  // A later question removes the placeholder, so an earlier answer that comes late replaces nothing.
  const placeholder = line("Asking…", "quiet");
  byId(id).replaceChildren(placeholder);
  try {
    const answer = await call(method, request);
    const warnings = answer.warnings.slice(0, 5).map((each) => line(`warning: ${each}`, "quiet"));
    placeholder.replaceWith(make("div", {}, view(answer), warnings));
  } catch (error) {
    placeholder.replaceWith(line(error.message));
  }
}

function heatMap({ zone, nodes }, cell) {
  const columns = Math.min(Math.floor(ZONE_WIDTH / cell), nodes.length);
  const canvas = make("canvas", { width: columns * cell, height: Math.ceil(nodes.length / columns) * cell });
  const pen = canvas.getContext("2d");
  const resource = Number(byId("resource").value);
  nodes.forEach((node, index) => {
    pen.fillStyle = node[4] ? "#9ca3af" : `hsl(215 70% ${90 - 0.65 * Math.min(node[resource], 100)}%)`;
    pen.fillRect((index % columns) * cell, Math.floor(index / columns) * cell, cell - 1, cell - 1);
  });
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const node = nodes[Math.floor(offsetY / cell) * columns + Math.floor(offsetX / cell)];
    if (node) byId("hover").textContent = `${node[0]}: CPU ${node[1]}%, memory ${node[2]}%, pods ${node[3]}%`;
  };
  return make("div", {}, make("h3", {}, `${zone || "no zone"} (${nodes.length})`), canvas);
}

function drawRate(binds) {
  const canvas = byId("rate");
  const pen = canvas.getContext("2d");
  const [peak, width] = [Math.max(...binds, 1), canvas.width / binds.length];
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = "#2f6fde";
  binds.forEach((count, index) => pen.fillRect(index * width, canvas.height, width - 1, -1 - (canvas.height * count) / peak));
}

let latest = null;
let reasonsShown = "";

function draw() {
  const count = latest.zones.reduce((sum, each) => sum + each.nodes.length, 0);
  const figures = { nodes: count, pods: latest.pods, pending: latest.pending, binding: latest.assumed, "binds a second": latest.binds.at(-1) };
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value.toLocaleString("en")))),
  );
  drawRate(latest.binds);
  const cell = count > 20000 ? 3 : count > 1500 ? 6 : count > 150 ? 12 : 28;
  byId("zones").replaceChildren(...latest.zones.map((each) => heatMap(each, cell)));
  if (reasonsShown === (reasonsShown = JSON.stringify(latest.reasons))) return; // so that focus and selection stay
  const link = (pod) => make("button", { className: "link", onclick: () => askWhy(pod) }, pod);
  const groups = latest.reasons.map((each) => make("div", {}, make("h3", {}, `${each.count} × ${each.reason}`), each.pods.map(link)));
  byId("reasons").replaceChildren(...(groups.length ? groups : [line("No pod is pending.", "quiet")]));
}

function scoreBars(leaders) {
  const top = Math.max(...leaders.flatMap((each) => Object.values(each.scores)));
  return leaders.map(({ node, total, scores }) =>
    table([`${node}: ${total}`, "", ""], Object.entries(scores).sort().map(([plugin, score]) => [plugin, score, bar(score, top)])),
  );
}

function whyHeading(why) {
  if (!why.pod) return why.workload ? `${why.workload.name}: ${why.workload.running} running, none pending` : "Name a pod or a workload";
  if (["Failed", "Succeeded", "Terminating"].includes(why.phase)) return `${why.pod}: ${why.phase}`;
  return `${why.pod} ${why.node ? `is on ${why.node}` : "is pending"}, and fits ${why.feasible} of ${why.nodes} nodes now`;
}

function askWhy(pod) {
  byId("pod-name").value = pod;
  show("pod", "Why", { pod }, (why) => [
    make("h3", {}, whyHeading(why)),
    ...[...(why.workload?.causes ?? []), ...why.causes].map((cause) => line(cause.message)),
    why.preemption ? line(`It would run on ${why.preemption.node} by preempting ${why.preemption.victims.join(", ")}.`) : "",
    table(["filter", "reason", "left", ""], why.funnel.map((each) => [each.plugin, each.reason, each.left, bar(each.left, why.nodes)])),
    ...why.remedies.map((each) => line(`${each.change} fits ${each.fits} node(s)`, "good")),
    why.recorded ? line(`As recorded at ${why.recorded.time} ${why.recorded.traceId}`, "quiet") : "",
    ...scoreBars((why.recorded ?? why).leaders),
  ]);
}

byId("find").onsubmit = (event) => {
  event.preventDefault();
  askWhy(byId("pod-name").value.trim());
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
};
byId("resource").onchange = () => latest && draw();
byId("ask-estimate").onclick = () =>
  show("estimate", "Estimate", {}, (plan) => [
    line(`${plan.placements.length} pending pods would run and ${plan.unschedulable.length} would not, for ${plan.pricePerHour} an hour.`),
    table(["group", "add"], plan.scaleUp.map((each) => [each.group, each.add])),
  ]);
byId("ask-rebalance").onclick = () =>
  show("rebalance", "Rebalance", {}, (plan) => [
    line(`${plan.evictions.length} to evict, ${plan.kept.length} kept.`),
    table(["evict", "from", "to", "strategy"], plan.evictions.map((each) => [each.pod, each.from, each.to, each.strategy])),
    table(["kept", "why"], plan.kept.map((each) => [each.pod, each.why])),
  ]);

for (;;) {
  try {
    if (!document.hidden) {
      latest = await call("overview");
      draw();
      byId("notice").textContent = latest.paused.length ? `Paused: ${latest.paused.join(", ")}` : "";
    }
  } catch (error) {
    byId("notice").textContent = error.message;
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
