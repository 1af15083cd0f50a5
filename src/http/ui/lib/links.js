// The page's own addresses, which are in the URL's fragment.

import { withQuery } from "./api.js";

export const runLink = (/** @type {string} */ id, rest = "") => `#/runs/${encodeURIComponent(id)}${rest}`;

/** @param {SessionName} session */
export const sessionLink = ({ name, harness, key }, rest = "", query = {}) =>
  withQuery(`#/sessions/${encodeURIComponent(name)}${rest}`, { harness, key, ...query });

/** @param {Run} run @returns {SessionName | null} */
export function sessionOf({ id, sessionId, harness, alias }) {
  // An alias's session may move between harnesses. A key's run is `<id>@<key>`.
  return sessionId === null ? null : { name: sessionId, harness: alias ? null : harness, key: id.split("@")[1] ?? null };
}

/** `null` if the fragment is not a valid address. */
export function currentRoute() {
  const linkedRun = new URLSearchParams(location.hash.slice(1)).get("run");
  if (location.hash.startsWith("#run=") && linkedRun) history.replaceState(null, "", runLink(linkedRun));
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  try {
    return { path: path.split("/").map(decodeURIComponent), query: new URLSearchParams(query) };
  } catch {
    return null;
  }
}
