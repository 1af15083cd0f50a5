// Draws the runs and tokens of each day, by harness and by key.

import { now } from "../lib/clock.js";
import { badge, box, element, fold, scroller, section, table } from "../lib/dom.js";
import { count, sum } from "../lib/format.js";
import { keyed } from "../lib/show.js";

export const DAYS = 30;
const DAY_MS = 86_400_000;
// Okabe and Ito's palette, whose colours most colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];

export const dayOf = (/** @type {number} */ time) => new Date(time).toISOString().slice(0, 10);

export const runs = (/** @type {DailyUsage} */ row) => row.runs;

export const failures = (/** @type {DailyUsage} */ row) => (["done", "cancelled"].includes(row.outcome) ? 0 : row.runs);

export const tokens = (/** @type {DailyUsage} */ row) => row.inputTokens + row.outputTokens;

export function drawUsage(/** @type {DailyUsage[]} */ rows) {
  const days = Array.from({ length: DAYS }, (_, index) => dayOf(now() - (DAYS - 1 - index) * DAY_MS));
  const harnesses = [...new Set(rows.map((row) => row.harness))].sort();
  /** @param {string} day @param {string} harness */
  const rowsOf = (day, harness) => rows.filter((row) => row.day === day && row.harness === harness);
  const charts = Object.entries({ runs, tokens }).map(([name, amount]) =>
    chart(name, days, harnesses, (day, harness) => sum(rowsOf(day, harness), amount)));
  const used = days.toReversed().flatMap((day) => harnesses.filter((name) => rowsOf(day, name).length).map((name) => [day, name]));
  const totals = used.map(([day, name]) =>
    [day, name, ...[runs, failures, tokens].map((amount) => sum(rowsOf(day, name), amount).toLocaleString("en"))]);
  return keyed("usage", section(`Last ${DAYS} days, in UTC`, box(
    "card",
    element("ul", { className: "legend" }, ...harnesses.map((name, index) => element("li", {}, swatch(index), name))),
    box("tiles wide", ...charts),
    fold("", ["As a table"], scroller("Usage by day", table(["Day", "Harness", "Runs", "Failed", "Tokens"], totals, 2))),
  )));
}

/** @param {string} name @param {string[]} days @param {string[]} harnesses @param {(day: string, harness: string) => number} amount */
function chart(name, days, harnesses, amount) {
  const totals = days.map((day) => sum(harnesses, (harness) => amount(day, harness)));
  const [all, most] = [sum(totals, Number), Math.max(...totals)];
  const columns = days.map((day) => {
    const parts = harnesses.map((harness, index) => ({ harness, index, size: amount(day, harness) })).filter((part) => part.size);
    const title = [day, ...parts.map((part) => `${part.harness}: ${part.size.toLocaleString("en")}`)].join("\n");
    return element("div", { title }, ...parts.map((part) => swatch(part.index, `${(100 * part.size) / most}%`)));
  });
  return element(
    "figure",
    {},
    element("figcaption", { className: "bar" }, element("b", {}, `${count(all)} ${name}`), element("small", {}, `up to ${count(most)} a day`)),
    element("div", { className: "plot", role: "img", ariaLabel: `${name} by day; a table follows` }, ...columns),
    element("small", { className: "bar" }, element("span", {}, days[0]), element("span", {}, "today")),
  );
}

function swatch(/** @type {number} */ index, height = "") {
  const node = element("i");
  Object.assign(node.style, { height, background: COLOURS[index % COLOURS.length], opacity: index < COLOURS.length ? 1 : 0.5 });
  return node;
}

/** Keys that have had the same name share a row. @param {Key[]} keys @param {DailyUsage[]} usage */
export function drawKeys(keys, usage) {
  const activeLast = keys.toSorted((one, other) => Number(one.state === "active") - Number(other.state === "active"));
  const byName = [...new Map(activeLast.map((key) => [key.name, key])).values()];
  const shown = byName.filter((key) => key.state === "active" || usage.some((row) => row.key === key.name));
  const used = (/** @type {number} */ amount, /** @type {number | null} */ limit) => (limit ? `${count(amount)} of ${count(limit)}` : count(amount));
  const rows = shown.map(({ name, state, requestsToday, tokensToday, limits }) => [
    name,
    badge(state, state === "active" ? "good" : ""),
    used(requestsToday, limits.requestsPerDay),
    used(tokensToday, limits.tokensPerDay),
    ...[runs, failures, tokens].map((amount) => count(sum(usage.filter((row) => row.key === name), amount))),
  ]);
  const headings = ["Key", "State", "Requests today", "Tokens today", `Runs in ${DAYS} days`, "Failed", `Tokens in ${DAYS} days`];
  return rows.length > 0 && keyed("keys", section("Keys", box("card", scroller("Usage by key", table(headings, rows, 2)))));
}
