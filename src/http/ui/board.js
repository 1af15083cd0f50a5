// The figures and the tables.

import { badge, clipped, element, find, keyed, prose, show, showRows } from "./dom.js";
import { dayOf } from "./usage.js";
import { linkTo } from "./viewer.js";
import { ago, bytes, condition, count, failures, span, sum, tokens, took } from "./words.js";

export function showFigures({ version, startedAt, admission, upstreamAdmission, workers, store }, usage, now) {
  const today = usage.filter((row) => row.day === dayOf(now));
  const load = (kind) => admission[kind] + upstreamAdmission[kind];
  const figures = [
    ["Running", load("active"), `${load("queued")} queued`],
    ["Runs today", count(sum(today, (row) => row.runs)), `${sum(today, failures)} failed`],
    ["Tokens today", count(sum(today, tokens)), `${count(sum(today, (row) => row.outputTokens))} of output`],
    ["Workers", workers.busy + workers.idle + workers.spare, `${workers.busy} busy, ${workers.idle} idle, ${workers.spare} spare`],
    ["Store", bytes(store.bytes), `${bytes(store.freeBytes)} free`],
  ];
  const tile = ([name, value, detail]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, element("b", {}, value), element("small", {}, detail)));
  show(find("#figures"), ...figures.map(tile));
  show(find("#uptime"), `${version}, up ${span(now - startedAt)}`);
}

export function showRuns(runs) {
  const row = (run) => [
    run.id,
    clipped("a", run.id, { href: linkTo(run.id) }),
    element("div", {}, condition(run), run.status === "error" ? clipped("small", run.error.message) : null),
    clipped("span", run.model),
    ago(run.startedAt),
    took(run),
    run.usage && count(run.usage.total_tokens),
  ];
  showRows(find("#runs"), runs.map(row));
}

export function showHarnesses(backends) {
  const missing = backends.filter((it) => it.reason === "missing" && !it.pool);
  const tones = { ready: "good", checking: "busy" };
  const place = ({ pool, supports }) => {
    if (pool) return prose(`${pool.executor}: ${pool.busy} of ${pool.size} slots busy, ${pool.queued} waiting`);
    return supports ? "this host" : "an upstream";
  };
  const row = (it) => [
    it.harness,
    it.harness,
    badge((it.reason ?? it.state).replace("_", " "), tones[it.state] ?? "bad"),
    place(it),
    prose(it.detail ?? [it.version, it.login_method].filter(Boolean).join(", ")),
  ];
  showRows(find("#harnesses"), backends.filter((it) => !missing.includes(it)).map(row));
  find("#missing").hidden = !missing.length;
  show(find("#missing summary"), `Not installed: ${missing.map((it) => it.harness).join(", ")}`);
  showRows(find("#missing table"), missing.map((it) => [it.harness, it.harness, prose(it.detail)]));
}

export function showSessions(sessions) {
  const row = (it) => [
    `${it.harness}/${it.externalId}`,
    clipped("span", it.externalId),
    it.harness,
    it.turns,
    ago(it.lastUsedAt),
    it.cwd && clipped("span", it.cwd),
  ];
  showRows(find("#sessions"), sessions.map(row));
}

export function showTerminals(terminals) {
  const tones = { idle: "good", dead: "bad" };
  const figure = ({ name, state, screen }) => {
    const caption = element("figcaption", {}, element("b", {}, name), state && badge(state, tones[state] ?? "busy"));
    const text = screen?.trimEnd() ?? "tmux did not give its screen";
    const view = element("pre", { tabIndex: 0, role: "region", ariaLabel: `The screen of ${name}` }, text);
    return keyed(name, element("figure", { className: "terminal" }, caption, keyed("screen", view)));
  };
  show(find("#terminals"), ...terminals.map(figure));
}
