// The data of the view on screen. A view names a source each time that it draws. The first time starts the request;
// a source that a drawing does not name is cancelled and forgotten, so one view's question never holds up the next.

import { get } from "./http.js";
import { redraw } from "./redraw.js";
import { queryString } from "./route.js";
import { session } from "./session.js";

// In milliseconds. After a request a source rests for ten times as long as it took, within these bounds, so that an
// open console costs a large cluster little.
const LIST = { leastRest: 500, mostRest: 5000, patience: 15_000 };
const QUESTION = { leastRest: 2000, mostRest: 60_000, patience: 130_000 };
const REST_PER_WORK = 10;
const BUSY_REST = 500;

class Source {
  data = null;
  error = null;
  receivedAt = 0;
  #path;
  #timing;
  #request = null;
  #version = null; // of the cluster, when it was last asked
  #restsUntil = 0;

  constructor(path, timing) {
    this.#path = path;
    this.#timing = timing;
  }

  get isLoading() {
    return this.#request !== null || Boolean(this.error?.isBusy);
  }

  get isOutdated() {
    return this.#version !== session.version;
  }

  loadIfDue(followsChanges) {
    const isWanted = this.#version === null || this.error?.isPassing || (followsChanges && this.isOutdated);
    if (isWanted && Date.now() >= this.#restsUntil) this.load();
  }

  async load() {
    if (this.#request) return;
    const [request, version, began] = [(this.#request = new AbortController()), session.version, Date.now()];
    this.#version ??= version;
    const { leastRest, mostRest, patience } = this.#timing;
    try {
      this.data = await get(this.#path, session.token, request.signal, patience);
      this.error = null;
      this.receivedAt = Date.now();
    } catch (error) {
      this.error = error;
      if (!error.isPassing) this.data = null;
    }
    if (!this.error?.isPassing) this.#version = version;
    const rest = Math.min(Math.max(REST_PER_WORK * (Date.now() - began), leastRest), mostRest);
    this.#restsUntil = Date.now() + (this.error?.isBusy ? BUSY_REST : rest);
    this.#request = null;
    redraw();
  }

  cancel() {
    this.#request?.abort();
  }
}

const sources = new Map();
const named = new Set();

function use(path, timing, followsChanges) {
  if (!sources.has(path)) sources.set(path, new Source(path, timing));
  named.add(path);
  const source = sources.get(path);
  source.loadIfDue(followsChanges);
  return source;
}

/** One of the gateway's own lists. While a search is typed, the last results stay until the next arrive. */
export function list(name, parameters = {}) {
  const [, earlier] = [...sources].find(([path]) => path.startsWith(`console/${name}`)) ?? [];
  const source = use(`console/${name}${queryString(parameters)}`, LIST, true);
  if (!source.error) source.data ??= earlier?.data;
  return source;
}

export function question(name, parameters, followsChanges) {
  return use(`v1/${name}${queryString(parameters)}`, QUESTION, followsChanges);
}

export function dropUnusedSources() {
  for (const [path, source] of sources) {
    if (named.has(path)) continue;
    source.cancel();
    sources.delete(path);
  }
  named.clear();
}
