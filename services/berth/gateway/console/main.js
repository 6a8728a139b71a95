// The page is a function of the URL and of what has been fetched. Whenever either changes, and once a second, it is
// built anew and the document is patched to match. A view asks for its data as it draws: see core/sources.js.

import { patchChildren } from "./core/dom.js";
import { onRedraw, redraw } from "./core/redraw.js";
import { route } from "./core/route.js";
import { session } from "./core/session.js";
import { dropUnusedSources } from "./core/sources.js";
import { frame } from "./parts/frame.js";
import { collapseAll } from "./parts/more.js";
import { signIn } from "./views/sign-in.js";
import { viewAt } from "./views/catalogue.js";

const TICK_MS = 1000;

let shown = route().path;

onRedraw(() => {
  const { view, name } = route();
  const { title, tab, draw } = viewAt(view);
  const wasSigningIn = Boolean(document.getElementById("token"));
  patchChildren(document.body, session.needsToken ? [signIn()] : frame(tab ?? view, () => draw(name)));
  if (!wasSigningIn) document.getElementById("token")?.focus(); // autofocus works only once in a page's life
  document.title = `${session.needsToken ? "Sign in" : name || title} · berth`;
  dropUnusedSources();
});

addEventListener("hashchange", () => {
  if (route().path !== shown) {
    shown = route().path;
    collapseAll();
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true }); // the link that had the focus is about to go
  }
  redraw();
});

addEventListener("keydown", (event) => {
  const search = document.getElementById("search") ?? document.getElementById("why");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.select();
  }
});

function tick() {
  if (document.hidden) return;
  session.refresh();
  redraw();
}

document.addEventListener("visibilitychange", tick);
setInterval(tick, TICK_MS);
tick();
