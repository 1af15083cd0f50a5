// Draws the state of each harness, with its pool, and of each upstream.

import { badge, box, element, facts, fold, note, section } from "../lib/dom.js";
import { keyed } from "../lib/show.js";

function runsOn(/** @type {Backend} */ { pool, supports }) {
  if (pool) return `${pool.executor}: ${pool.busy} of ${pool.size} slots busy, ${pool.queued} waiting`;
  return supports ? "this host" : "an upstream";
}

function drawBackend(/** @type {Backend} */ backend) {
  const { harness, state, reason, version, login_method, detail } = backend;
  const tone = state === "ready" ? "good" : state === "checking" ? "busy" : "bad";
  return keyed(harness, box(
    "row",
    box("row-title", element("b", {}, harness), badge((reason ?? state).replace("_", " "), tone)),
    facts(runsOn(backend), version, login_method),
    detail && note(detail),
  ));
}

export function drawHarnesses(/** @type {Backend[]} */ backends) {
  const missing = backends.filter((it) => it.reason === "missing" && !it.pool);
  const names = missing.map((it) => it.harness).join(", ");
  return keyed("harnesses", section(
    "Harnesses, pools and upstreams",
    box("rows", ...backends.filter((it) => !missing.includes(it)).map(drawBackend)),
    names && fold("", [`Not installed: ${names}`], box("rows", ...missing.map(drawBackend))),
  ));
}
