// The token, and the gateway's summary, which is fetched each second. It tells whether the token still holds, how old
// the gateway's data is, and whether the cluster has changed.

import { get } from "./http.js";
import { redraw } from "./redraw.js";

const LATE_MS = 3500; // without a summary, after which the page says that its data is old
const GIVE_UP_MS = 10_000;
const NOT_IN_A_TOKEN = /[^!-~]/u;

class Session {
  token = "";
  needsToken = false;
  refusal = ""; // why the last token was not taken
  summary = null;
  #startedAt = Date.now();
  #receivedAt = 0;
  #problem = "";
  #request = null;

  constructor() {
    const kept = sessionStorage.getItem("token") ?? "";
    if (!NOT_IN_A_TOKEN.test(kept)) this.token = kept;
  }

  /** Changes whenever the cluster does. */
  get version() {
    return `${this.summary?.epoch}/${this.summary?.position}`;
  }

  get mayAsk() {
    return this.summary?.scope !== "read";
  }

  /** Why the data is old, and when it was last current (null if there is none). Null while it is current. */
  get staleness() {
    const { stale, figures } = this.summary ?? {};
    const isLate = Date.now() - Math.max(this.#receivedAt, this.#startedAt) > LATE_MS;
    const problem = this.#problem || (isLate ? "the gateway does not answer" : stale?.problem);
    if (!problem) return null;
    return { problem, since: figures ? this.#receivedAt - 1000 * (stale?.seconds ?? 0) : null };
  }

  signIn(token) {
    const [stray] = token.match(NOT_IN_A_TOKEN) ?? [];
    if (stray) {
      this.signOut(`A token cannot contain ${stray.trim() || "a space"}. Paste it alone, without quotes or its scope.`);
      return;
    }
    this.#use(token);
    this.refusal = "";
    this.refresh();
  }

  signOut(refusal = "") {
    this.#use("");
    Object.assign(this, { needsToken: true, refusal });
  }

  #use(token) {
    this.#request?.abort();
    this.#request = null;
    this.token = token;
    this.summary = null;
    this.#problem = "";
    this.#startedAt = Date.now();
    sessionStorage.setItem("token", token);
    redraw();
  }

  async refresh() {
    if (this.#request || (this.needsToken && !this.token)) return;
    const request = (this.#request = new AbortController());
    const [summary, error] = await get("console/summary", this.token, request.signal, GIVE_UP_MS).then(
      (received) => [received, null],
      (failure) => [null, failure],
    );
    if (request.signal.aborted) return; // it was about another token
    this.#request = null;
    if (error) this.#failed(error);
    else this.#received(summary);
    redraw();
  }

  #received(summary) {
    Object.assign(this, { summary, needsToken: false });
    this.#receivedAt = Date.now();
    this.#problem = "";
  }

  #failed(error) {
    if (error.code !== "UNAUTHENTICATED") this.#problem = error.message;
    else if (!this.token) this.signOut();
    else this.signOut(this.needsToken ? "That token is not valid." : "Your token is no longer valid.");
  }
}

export const session = new Session();
