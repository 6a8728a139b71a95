// What surrounds every view: the tabs, the session, and the notices.

import { h } from "../core/dom.js";
import { ago, clock, sentence } from "../core/format.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { TABS } from "../views/catalogue.js";
import { empty, logo, waiting } from "./widgets.js";

export function frame(currentTab, drawView) {
  const { summary, staleness } = session;
  const content = summary?.figures ? guarded(drawView) : waiting("Reading the cluster…");
  return [
    h("header", bar(currentTab, staleness), h("div", { id: "notices", role: "status" }, notices(staleness))),
    h("main", { class: staleness && "stale", tabindex: -1 }, content),
  ];
}

/** A fault in a view must not leave the last drawing on screen as if it were live. */
function guarded(drawView) {
  try {
    return drawView();
  } catch (error) {
    reportError(error);
    return empty("This view has failed", "If berth has been upgraded, reload the page. ", h("code", error.message));
  }
}

function bar(currentTab, staleness) {
  const { cluster, scope } = session.summary ?? {};
  const tab = ([view, { title }]) => h("a", { href: href(view), "aria-current": view === currentTab && "page" }, title);
  const [tone, state] = staleness ? ["bad", "Not live"] : session.summary ? ["good", "Live"] : ["", "Connecting"];
  return h(
    "div.bar",
    h("a.brand", { href: href("") }, logo(), "berth", cluster !== "default" && h("span.quiet", cluster)),
    h("nav", TABS.map(tab)),
    whyForm(),
    h("span.pulse", { id: "pulse", class: tone }, state),
    scope && h("button", { onclick: () => session.signOut() }, `Sign out (${scope})`),
  );
}

function whyForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const input = event.target.elements.why;
    location.hash = href("why", input.value.trim());
    input.value = "";
  };
  const label = "Why? A pod or workload";
  return h(
    "form",
    { onsubmit },
    h("input", { id: "why", placeholder: label, "aria-label": label, autocomplete: "off" }),
  );
}

function notices(staleness) {
  const { figures, troubles = [] } = session.summary ?? {};
  const paused = figures?.paused ?? [];
  return [
    staleness && h("p.notice.bad", { id: "stale" }, staleText(staleness)),
    paused.length > 0 &&
      h("p.notice.warn", h("b", `Paused: ${paused.join(", ")}. `), h("code", "berth resume"), " ends that."),
    troubles.length > 0 && h("p.notice.warn", troubles.map(({ message }) => sentence(message)).join(" ")),
  ];
}

function staleText({ problem, since }) {
  if (since === null) return [h("b", "There is no data yet. "), sentence(problem)];
  const age = h("span", { "aria-hidden": "true" }, ` (${ago(since)})`); // or a screen reader would repeat it each second
  const time = h("time", { datetime: new Date(since).toISOString() }, clock(since));
  return [h("b", "This data is old: it is from ", time, age, ". "), sentence(problem)];
}
