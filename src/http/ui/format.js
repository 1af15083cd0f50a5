// Formats numbers, times and states for people.

import { badge } from "./dom.js";

/** @type {[name: string, seconds: number][]} */
const UNITS = [["d", 86_400], ["h", 3600], ["min", 60]];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (/** @type {number} */ number) => compact.format(number);

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

export function duration(/** @type {number} */ millis) {
  const seconds = Math.max(0, millis / 1000);
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${seconds < 10 ? seconds.toFixed(1) : Math.floor(seconds / size)} ${unit}`;
}

export const ago = (/** @type {number} */ at) => (Date.now() - at < 10_000 ? "just now" : `${duration(Date.now() - at)} ago`);

export const bytes = (/** @type {number} */ size) => (size < 2 ** 30 ? `${(size / 2 ** 20).toFixed(1)} MiB` : `${(size / 2 ** 30).toFixed(1)} GiB`);

export const runDuration = (/** @type {Run} */ run) => duration((run.endedAt ?? Date.now()) - run.startedAt);

export function statusBadge(/** @type {Run} */ run) {
  if (!run.terminal) return badge(run.state === "cancelling" ? run.state : run.queued ? "queued" : "running", "busy");
  return run.status === "error" ? badge("failed", "bad") : badge(run.status, run.status === "done" ? "good" : "");
}

export const failures = (/** @type {DailyUsage} */ day) => (["done", "cancelled"].includes(day.outcome) ? 0 : day.runs);

export const tokens = (/** @type {DailyUsage} */ day) => day.inputTokens + day.outputTokens;
