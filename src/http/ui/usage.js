// Runs and tokens for each day, stacked by harness.

import { element, find, show, showRows } from "./dom.js";
import { count, failures, sum, tokens } from "./words.js";

export const DAYS = 30;
const DAY_MS = 86_400_000;
// Okabe and Ito's, which most colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];

export const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

const runs = (row) => row.runs;

export function showUsage(rows, now) {
  const days = Array.from({ length: DAYS }, (_, index) => dayOf(now - (DAYS - 1 - index) * DAY_MS));
  const harnesses = [...new Set(rows.map((row) => row.harness))].sort();
  const of = (day, harness) => rows.filter((row) => row.day === day && row.harness === harness);
  const plot = (figure, name, amount) =>
    chart(figure, name, days, harnesses, (day, harness) => sum(of(day, harness), amount));

  show(find("#legend"), ...harnesses.map((name, index) => element("li", {}, swatch(index), name)));
  plot(find("#runs-chart"), "runs", runs);
  plot(find("#tokens-chart"), "tokens", tokens);
  const used = days.toReversed().flatMap((day) => harnesses.filter((name) => of(day, name).length).map((name) => [day, name]));
  const totals = (day, name) => [runs, failures, tokens].map((amount) => sum(of(day, name), amount).toLocaleString("en"));
  showRows(find("#days"), used.map(([day, name]) => [`${day} ${name}`, day, name, ...totals(day, name)]));
}

function chart(figure, name, days, harnesses, amount) {
  const totals = days.map((day) => sum(harnesses, (harness) => amount(day, harness)));
  const [all, most] = [sum(totals, Number), Math.max(...totals)];
  const column = (day) => {
    const parts = harnesses.map((harness, index) => ({ harness, index, size: amount(day, harness) })).filter((part) => part.size);
    const title = [day, ...parts.map((part) => `${part.harness}: ${part.size.toLocaleString("en")}`)].join("\n");
    return element("div", { title }, ...parts.map((part) => swatch(part.index, `${(100 * part.size) / most}%`)));
  };
  show(
    figure,
    element("figcaption", {}, element("b", {}, `${count(all)} ${name}`), element("small", {}, `up to ${count(most)} a day`)),
    element("div", { className: "plot", role: "img", ariaLabel: `${name} by day; a table follows` }, ...days.map(column)),
    element("small", { className: "axis" }, element("span", {}, days[0]), element("span", {}, "today")),
  );
}

function swatch(index, height = "") {
  const made = element("i");
  Object.assign(made.style, { height, background: COLOURS[index % COLOURS.length], opacity: index < COLOURS.length ? 1 : 0.5 });
  return made;
}
