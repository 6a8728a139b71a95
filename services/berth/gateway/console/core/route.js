// The URL holds all that a view shows: #/VIEW/NAME?PARAMETERS. It never holds the token.

import { redraw } from "./redraw.js";

export function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [view, ...name] = path.split("/").map(decoded);
  return { path, view, name: name.join("/"), parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** A URL that was cut short may end in half an escape. */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function queryString(parameters) {
  const given = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return given.size ? `?${given}`.replaceAll("%2F", "/") : "";
}

export function href(view, name = "", parameters = {}) {
  const path = [view, ...(name ? name.split("/") : [])].map(encodeURIComponent).join("/");
  return `#/${path}${queryString(parameters)}`;
}

/** This view, with some parameters changed. */
export function hrefWith(changes) {
  const { view, name, parameters } = route();
  return href(view, name, { ...parameters, ...changes });
}

/** For typing and sorting, which should not fill the browser's history. */
export function setParameters(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}
