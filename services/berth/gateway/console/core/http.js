// Calls to the gateway.

export class ApiError extends Error {
  constructor(code, message, reason = "") {
    super(message);
    this.code = code;
    this.reason = reason;
  }

  /** Every place for a question was taken. */
  get isBusy() {
    return this.reason === "Busy";
  }

  /** The same call may work later. */
  get isPassing() {
    return this.code === "UNAVAILABLE" || this.isBusy;
  }
}

/** Throws only ApiError. The path is relative, so the console also works under a proxy's prefix. */
export async function get(path, token, cancelled, patienceMs) {
  const signal = AbortSignal.any([cancelled, AbortSignal.timeout(patienceMs)]);
  let reply, body;
  try {
    reply = await fetch(`api/${path}`, { headers: token ? { Authorization: `Bearer ${token}` } : {}, signal });
    body = await reply.json();
  } catch {
    const detail = reply && !reply.ok ? ` (HTTP ${reply.status})` : "";
    throw new ApiError("UNAVAILABLE", `the gateway does not answer${detail}`);
  }
  if (!reply.ok) throw new ApiError(body?.code ?? "UNAVAILABLE", body?.message ?? `HTTP ${reply.status}`, body?.reason);
  return body;
}
