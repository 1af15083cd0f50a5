// Formats numbers and times for people.

import { now } from "./clock.js";

/** @type {[name: string, seconds: number][]} */
const TIME_UNITS = [["d", 86_400], ["h", 3600], ["min", 60]];
/** @type {[name: string, bytes: number][]} */
const SIZE_UNITS = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (/** @type {number} */ number) => compact.format(number);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

export function duration(/** @type {number} */ millis) {
  const seconds = Math.max(0, millis / 1000);
  const [unit, size] = TIME_UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${seconds < 10 ? seconds.toFixed(1) : Math.floor(seconds / size)} ${unit}`;
}

export const ago = (/** @type {number} */ at) => (now() - at < 10_000 ? "just now" : `${duration(now() - at)} ago`);

/** Such as "in 3 h (Sat 14:05)", in the browser's time zone. @param {number} at */
export function until(at) {
  if (at - now() < 10_000) return "in a moment";
  const time = new Date(at).toLocaleString(undefined, { weekday: "short", hour: "2-digit", minute: "2-digit" });
  return `in ${duration(at - now())} (${time})`;
}

export function bytes(/** @type {number} */ size) {
  const unit = SIZE_UNITS.find(([, unit]) => size >= unit);
  return unit ? `${(size / unit[1]).toFixed(1)} ${unit[0]}` : `${size} B`;
}

/** The start of an id that the bridge or the page has made up. The command line takes that too. @param {string} id */
export const shortId = (id) => (/^[\da-f-]{16,}$/.test(id) ? id.slice(0, 8) : id);

/** An argument of a command that the user may paste into a shell. @param {string} word */
export const shellWord = (word) => (/^\w[\w./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
