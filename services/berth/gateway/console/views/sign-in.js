// The whole page while the gateway wants a token, so that nothing of the cluster stays on it.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { session } from "../core/session.js";
import { logo } from "../parts/widgets.js";

export function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    const input = event.target.elements.token;
    session.signIn(input.value.trim());
    input.select();
  };
  const unanswered = session.token && session.staleness;
  return h(
    "form.card",
    { id: "sign-in", onsubmit },
    h("h1.brand", logo(), "berth"),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", autocomplete: "off", required: "" }),
    h("p.bad", { role: "alert" }, unanswered ? sentence(unanswered.problem) : session.refusal),
    h("button.primary", "Sign in"),
    h("p.quiet", "A read token shows the nodes and the pending pods. A plan token also asks questions."),
  );
}
