// Draws the charts and the table of runs and tokens for each day, by harness.

import { element, find, show, showRows } from "./dom.js";
import { count, failures, sum, tokens } from "./format.js";

export const DAYS = 30;
const DAY_MS = 86_400_000;
// Okabe and Ito's palette, whose colours most colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];

export const dayOf = (/** @type {number} */ time) => new Date(time).toISOString().slice(0, 10);

const runs = (/** @type {DailyUsage} */ row) => row.runs;

/** @param {DailyUsage[]} rows @param {number} now */
export function showUsage(rows, now) {
  const days = Array.from({ length: DAYS }, (_, index) => dayOf(now - (DAYS - 1 - index) * DAY_MS));
  const harnesses = [...new Set(rows.map((row) => row.harness))].sort();
  /** @param {string} day @param {string} harness */
  const rowsOf = (day, harness) => rows.filter((row) => row.day === day && row.harness === harness);

  show(find("#legend"), ...harnesses.map((name, index) => element("li", {}, swatch(index), name)));
  for (const [name, amount] of Object.entries({ runs, tokens })) {
    chart(name, days, harnesses, (day, harness) => sum(rowsOf(day, harness), amount));
  }
  const used = days.toReversed().flatMap((day) => harnesses.filter((name) => rowsOf(day, name).length).map((name) => [day, name]));
  showRows("#days", used.map(([day, name]) => {
    const totals = [runs, failures, tokens].map((amount) => sum(rowsOf(day, name), amount).toLocaleString("en"));
    return [`${day} ${name}`, day, name, ...totals];
  }));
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
  show(
    find(`#${name}-chart`),
    element("figcaption", {}, element("b", {}, `${count(all)} ${name}`), element("small", {}, `up to ${count(most)} a day`)),
    element("div", { className: "plot", role: "img", ariaLabel: `${name} by day; a table follows` }, ...columns),
    element("small", { className: "axis" }, element("span", {}, days[0]), element("span", {}, "today")),
  );
}

function swatch(/** @type {number} */ index, height = "") {
  const node = element("i");
  Object.assign(node.style, { height, background: COLOURS[index % COLOURS.length], opacity: index < COLOURS.length ? 1 : 0.5 });
  return node;
}
