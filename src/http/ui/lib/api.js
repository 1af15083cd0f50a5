// Calls to the daemon. Paths are relative, so the page also works below a proxy's prefix.

import { authorization } from "./bearer.js";

const TIMEOUT_MS = 30_000;

/** The daemon's refusal. */
export class ApiError extends Error {
  /** @param {number} status @param {ErrorBody} [body] */
  constructor(status, body) {
    super(body?.message ?? `The request was refused with status ${status}.`);
    this.status = status;
    this.body = body;
  }

  get needsBearer() {
    return this.body?.code === "invalid_authentication_error";
  }
}

/** No reply came, so the request may or may not have taken effect. */
export class AwayError extends Error {
  constructor() {
    super("The daemon did not answer.");
  }
}

/** @typedef {Record<string, string | number | null | undefined>} Query */
/** @typedef {{ method?: string, body?: object, signal?: AbortSignal }} Options */

/** Leaves out the parameters that have no value. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : path;
}

export const runPath = (/** @type {string} */ id, rest = "") => `v1/runs/${encodeURIComponent(id)}${rest}`;

export const sessionPath = (/** @type {string} */ name, rest = "") => `v1/sessions/${encodeURIComponent(name)}${rest}`;

/** @returns {never} */
function away() {
  throw new AwayError();
}

/** Resolves to a reply of any status. A `signal` replaces the time limit. @param {string} path @param {Options} options */
function send(path, { method = "GET", body, signal = AbortSignal.timeout(TIMEOUT_MS) }) {
  const [headers, bearer] = [new Headers(), authorization()];
  if (bearer) headers.set("Authorization", bearer);
  if (body) headers.set("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
  const bytes = body instanceof Blob ? body : body && JSON.stringify(body);
  return fetch(path, { method, headers, signal, body: bytes, cache: "no-store" }).catch(away);
}

/** Resolves to a successful reply. @param {string} path @param {Options} options */
export async function request(path, options = {}) {
  const response = await send(path, options);
  if (response.ok) return response;
  const body = (await response.json().catch(() => null))?.error;
  // A 5xx that is not in the daemon's shape is a proxy's word that the daemon is down.
  throw body?.message || response.status < 500 ? new ApiError(response.status, body) : new AwayError();
}

/** @template T @param {string} path @param {Options} [options] @returns {Promise<T>} */
export const call = async (path, options) => (await request(path, options)).json().catch(away);

/** @template T @param {string} path @param {object} [body] @returns {Promise<T>} */
export const post = (path, body) => call(path, { method: "POST", body });

/** @param {string} path @param {AbortSignal} signal */
export const download = async (path, signal) => (await request(path, { signal })).blob().catch(away);

/** A 503 has the same body as a 200. @returns {Promise<Health>} */
export async function readHealth() {
  const body = await (await send("health", {})).json().catch(away);
  return body.backends ? body : away();
}

/** Parses server-sent events, because `EventSource` cannot send a bearer. @param {string} path @param {AbortSignal} signal */
export async function* events(path, signal) {
  const reader = ((await request(path, { signal })).body ?? away()).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const piece = await reader.read().catch(away);
    // A whole stream ends in `[DONE]`.
    const texts = (unfinished + (piece.value ?? away())).split("\n\n");
    unfinished = texts.pop() ?? "";
    for (const text of texts) {
      const lines = text.split("\n");
      const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      const data = field("data: ");
      if (data === "[DONE]") return;
      if (data) yield { seq: Number(field("id: ") ?? 0), data };
    }
  }
}
