// Calls to the daemon. Paths are relative, so the page also works below a proxy's prefix.

const KEY = "cli-bridge.bearer";
const TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  /** @param {number} status @param {ErrorBody} [error] */
  constructor(status, error) {
    super(error?.message ?? `the daemon answered ${status}`);
    this.status = status;
    this.error = error;
  }

  /** @param {Response} response */
  static async of(response) {
    const body = await response.json().catch(() => null);
    return new ApiError(response.status, body?.error);
  }

  get needsBearer() {
    return this.error?.code === "invalid_authentication_error";
  }
}

export const hasBearer = () => sessionStorage.getItem(KEY) !== null;

/** @param {string} token */
export function setBearer(token) {
  // A header holds bytes, one for each character.
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

/** Resolves to a reply of any status. @param {string} path @param {{ method?: string, body?: object, signal?: AbortSignal }} options */
export function send(path, { method = "GET", body, signal = AbortSignal.timeout(TIMEOUT_MS) } = {}) {
  const headers = new Headers();
  if (hasBearer()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
  if (body) headers.set("Content-Type", "application/json");
  return fetch(path, { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" });
}

/** Resolves to the JSON of a successful reply. @template T @param {string} path @returns {Promise<T>} */
export async function call(path, method = "GET") {
  const response = await send(path, { method });
  if (!response.ok) throw await ApiError.of(response);
  return response.json();
}

/** @param {string} id */
export const runPath = (id, rest = "") => `v1/runs/${encodeURIComponent(id)}${rest}`;

/** Parses server-sent events, because `EventSource` cannot send a bearer. @param {Response} response */
export async function* frames(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const texts = (unfinished + piece.value).split("\n\n");
    unfinished = texts.pop() ?? "";
    for (const text of texts) {
      const lines = text.split("\n");
      const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      const data = field("data: ");
      if (data) yield { id: field("id: "), data };
    }
  }
}
