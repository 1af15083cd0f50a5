// Draws the summary figures, and the runs, harnesses, keys, sessions and terminals.

import { badge, clipped, element, find, keyed, prose, show, showRows } from "./dom.js";
import { dayOf } from "./usage.js";
import { linkTo } from "./viewer.js";
import { ago, bytes, statusBadge, count, failures, duration, sum, tokens, runDuration } from "./format.js";

/** @param {Status} status @param {DailyUsage[]} usage @param {number} now */
export function showFigures({ version, startedAt, admission, upstreamAdmission, workers, store }, usage, now) {
  const today = usage.filter((row) => row.day === dayOf(now));
  const figures = [
    ["Running", String(admission.active + upstreamAdmission.active), `${admission.queued + upstreamAdmission.queued} queued`],
    ["Runs today", count(sum(today, (row) => row.runs)), `${sum(today, failures)} failed`],
    ["Tokens today", count(sum(today, tokens)), `${count(sum(today, (row) => row.outputTokens))} of output`],
    ["Workers", String(workers.busy + workers.idle + workers.spare), `${workers.busy} busy, ${workers.idle} idle, ${workers.spare} spare`],
    ["Store", bytes(store.bytes), `${bytes(store.freeBytes)} free`],
  ];
  const tiles = figures.map(([name, value, detail]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, element("b", {}, value), element("small", {}, detail))));
  show(find("#figures"), ...tiles);
  show(find("#uptime"), `${version}, up ${duration(now - startedAt)}`);
}

export function showRuns(/** @type {Run[]} */ runs) {
  showRows("#runs", runs.map((run) => [
    run.id,
    clipped("a", run.id, { href: linkTo(run.id) }),
    element("div", {}, statusBadge(run), run.status === "error" && run.error ? clipped("small", run.error.message) : null),
    clipped("span", run.model),
    ago(run.startedAt),
    runDuration(run),
    run.usage && count(run.usage.total_tokens),
  ]));
}

function runsOn(/** @type {Backend} */ { pool, supports }) {
  if (pool) return prose(`${pool.executor}: ${pool.busy} of ${pool.size} slots busy, ${pool.queued} waiting`);
  return supports ? "this host" : "an upstream";
}

export function showHarnesses(/** @type {Backend[]} */ backends) {
  const missing = backends.filter((it) => it.reason === "missing" && !it.pool);
  showRows("#harnesses", backends.filter((it) => !missing.includes(it)).map((it) => [
    it.harness,
    it.harness,
    badge((it.reason ?? it.state).replace("_", " "), it.state === "ready" ? "good" : it.state === "checking" ? "busy" : "bad"),
    runsOn(it),
    prose(it.detail ?? [it.version, it.login_method].filter(Boolean).join(", ")),
  ]));
  find("#missing").hidden = !missing.length;
  show(find("#missing summary"), `Not installed: ${missing.map((it) => it.harness).join(", ")}`);
  showRows("#missing table", missing.map((it) => [it.harness, it.harness, prose(it.detail)]));
}

/** Keys that have had the same name share a row. @param {Key[]} keys @param {DailyUsage[]} usage */
export function showKeys(keys, usage) {
  const activeLast = keys.toSorted((one, other) => Number(one.state === "active") - Number(other.state === "active"));
  const byName = [...new Map(activeLast.map((key) => [key.name, key])).values()];
  const shown = byName.filter((key) => key.state === "active" || usage.some((row) => row.key === key.name));
  const used = (/** @type {number} */ amount, /** @type {number | null} */ limit) => (limit ? `${count(amount)} of ${count(limit)}` : count(amount));
  find("#keys-card").hidden = !shown.length;
  showRows("#keys", shown.map(({ name, state, requestsToday, tokensToday, limits }) => {
    const rows = usage.filter((row) => row.key === name);
    return [
      name,
      name,
      badge(state, state === "active" ? "good" : ""),
      used(requestsToday, limits.requestsPerDay),
      used(tokensToday, limits.tokensPerDay),
      ...[sum(rows, (row) => row.runs), sum(rows, failures), sum(rows, tokens)].map(count),
    ];
  }));
}

export function showSessions(/** @type {Session[]} */ sessions) {
  showRows("#sessions", sessions.map((it) => [
    `${it.harness}/${it.externalId}`,
    clipped("span", it.externalId),
    it.harness,
    String(it.turns),
    ago(it.lastUsedAt),
    it.cwd && clipped("span", it.cwd),
  ]));
}

export function showTerminals(/** @type {Terminal[]} */ terminals) {
  const figures = terminals.map(({ name, state, screen }) => {
    const tone = state === "idle" ? "good" : state === "dead" ? "bad" : "busy";
    const caption = element("figcaption", {}, element("b", {}, name), state && badge(state, tone));
    const text = screen?.trimEnd() ?? "tmux did not give its screen";
    const view = element("pre", { tabIndex: 0, role: "region", ariaLabel: `The screen of ${name}` }, text);
    return keyed(name, element("figure", { className: "terminal" }, caption, keyed("screen", view)));
  });
  show(find("#terminals"), ...figures);
}
