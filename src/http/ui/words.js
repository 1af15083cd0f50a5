// Numbers, times and states, as people say them.

import { badge } from "./dom.js";

const UNITS = [["d", 86_400], ["h", 3600], ["min", 60]];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => compact.format(number);

export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

export function span(millis) {
  const seconds = Math.max(0, millis / 1000);
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${seconds < 10 ? seconds.toFixed(1) : Math.floor(seconds / size)} ${unit}`;
}

export const ago = (at) => (Date.now() - at < 10_000 ? "just now" : `${span(Date.now() - at)} ago`);

export const bytes = (size) => (size < 2 ** 30 ? `${(size / 2 ** 20).toFixed(1)} MiB` : `${(size / 2 ** 30).toFixed(1)} GiB`);

export const took = (run) => span((run.endedAt ?? Date.now()) - run.startedAt);

export function condition(run) {
  if (!run.terminal) return badge(run.state === "cancelling" ? run.state : run.queued ? "queued" : "running", "busy");
  return run.status === "error" ? badge("failed", "bad") : badge(run.status, run.status === "done" ? "good" : "");
}

/** Of a row of `/v1/usage`. */
export const failures = (day) => (["done", "cancelled"].includes(day.outcome) ? 0 : day.runs);

export const tokens = (day) => day.inputTokens + day.outputTokens;
