// Calls to the daemon. Paths are relative, so the page also works below a proxy's prefix.

const KEY = "cli-bridge.bearer";
const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  constructor(status, error) {
    super(error?.message ?? `the daemon answered ${status}`);
    this.status = status;
    this.error = error;
  }

  static async of(response) {
    const body = await response.json().catch(() => null);
    return new Refusal(response.status, body?.error);
  }

  get wantsBearer() {
    return this.error?.code === "invalid_authentication_error";
  }
}

export const hasBearer = () => sessionStorage.getItem(KEY) !== null;

export function setBearer(token) {
  // A header holds bytes, one for each character.
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

/** Resolves to a reply of any status. */
export function send(path, { method = "GET", body, signal = AbortSignal.timeout(PATIENCE_MS) } = {}) {
  const headers = new Headers();
  if (hasBearer()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
  if (body) headers.set("Content-Type", "application/json");
  return fetch(path, { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" });
}

export async function call(path, options) {
  const response = await send(path, options);
  if (!response.ok) throw await Refusal.of(response);
  return response.json();
}

export const runPath = (id, rest = "") => `v1/runs/${encodeURIComponent(id)}${rest}`;

/** A stream's whole frames, each `{ id, data }`. `EventSource` cannot send a bearer. */
export async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const texts = (unfinished + piece.value).split("\n\n");
    unfinished = texts.pop();
    for (const text of texts) {
      const lines = text.split("\n");
      const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      if (field("data: ")) yield { id: field("id: "), data: field("data: ") };
    }
  }
}
