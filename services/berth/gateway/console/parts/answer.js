// Asks a question and shows its answer, with its age and its warnings; or says why there is none.

import { h } from "../core/dom.js";
import { ago, sentence } from "../core/format.js";
import { redraw } from "../core/redraw.js";
import { session } from "../core/session.js";
import { question } from "../core/sources.js";
import { firstOf } from "./more.js";
import { empty, waiting } from "./widgets.js";

const OLD_MS = 15_000; // a busy cluster always changes, so only from then on is that worth a colour

/**
 * It is asked again when the cluster changes. A plan is not, since it should not shift while it is being read; and its
 * warnings come first, since someone may act on it.
 * `advise(error)` may give something to show in place of an error.
 */
export function answer(name, parameters, draw, { isPlan = false, advise = () => null } = {}) {
  if (!session.mayAsk) return needsPlan();
  const source = question(name, parameters, !isPlan);
  const { data, error } = source;
  const failure =
    error && !error.isBusy && (advise(error) || h("p.cause.bad", { role: "alert" }, sentence(error.message)));
  if (!data && !failure) return waiting(error ? "Waiting for other questions to finish…" : "Asking…");
  const parts = data ? [h("div.stack", draw(data)), warnings(data.warnings)] : [];
  return h("div.answer", age(source), failure, isPlan ? parts.toReversed() : parts);
}

function needsPlan() {
  const change = h("button", { onclick: () => session.signOut() }, "Use another token");
  return empty("This needs a token with the scope plan", "Yours has the scope read. ", change);
}

function age(source) {
  const { data, receivedAt, isLoading, isOutdated } = source;
  const onclick = () => {
    source.load();
    redraw();
  };
  const takenAt = data && Math.min(receivedAt - 1000 * data.snapshot.ageSeconds, session.staleness?.since ?? Infinity);
  const text = data && `As of ${ago(takenAt)}${isOutdated ? "; the cluster has changed since" : ""}`;
  return h(
    "p.age",
    h("span", { class: isOutdated && Date.now() - takenAt > OLD_MS && "warn" }, text),
    h("button", { onclick }, isLoading ? "Asking…" : "Ask again"),
  );
}

function warnings(all) {
  const [shown, more] = firstOf("warnings", all, 5);
  return (
    all.length > 0 &&
    h(
      "div.warnings",
      shown.map((warning) => h("p", h("b", "warning: "), warning)),
      more,
    )
  );
}

/** One of the gateway's own lists. If all data is old, the page's notice says so. */
export function listed({ data, error }, draw) {
  const failure = error && !session.staleness && h("p.cause.bad", `This list is not current: ${error.message}.`);
  return [failure, data ? draw(data) : !failure && waiting("Loading…")];
}
