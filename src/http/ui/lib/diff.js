// Draws diffs in colour.

import "../vendor/diff.js";
import { box, element } from "./dom.js";
import { exact } from "./exact.js";

/** @typedef {import("../vendor/diff.js").Patch} Patch */
/** `text` begins with its sign. `number` is in the new file, or for a removed line in the old. @typedef {{ text: string, number?: number }} Line */
/** @typedef {{ path: string, detail: string, lines: Line[] }} FileDiff */

const COMPARE_MS = 200;
/** @type {Record<string, string>} */
const CLASSES = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

export function drawLines(/** @type {Line[]} */ lines) {
  const node = box("diff");
  for (const { text, number } of lines) {
    const row = box(CLASSES[text[0]] ?? "", exact(text));
    if (number !== undefined) row.dataset.number = String(number);
    node.append(row);
  }
  return node;
}

/** @param {number} added @param {number} removed */
export const tally = (added, removed) =>
  element("span", { className: "tally" }, element("ins", {}, `+${added}`), " ", element("del", {}, `−${removed}`));

/** Every line of both texts. @param {string} before @param {string} after @returns {Line[]} */
export function compare(before, after) {
  const replacement = [{ value: before, added: false, removed: true }, { value: after, added: true, removed: false }];
  return (Diff.diffLines(before, after, { timeout: COMPARE_MS }) ?? replacement).flatMap(({ value, added, removed }) =>
    value.replace(/\n$/, "").split("\n").map((line) => ({ text: (added ? "+" : removed ? "-" : " ") + line })));
}

/** Splits a diff in git's format into its files. @param {string} diff @returns {FileDiff[]} */
export const parseDiff = (diff) => diff.split(/(?<=\n)(?=diff --git )/).filter(Boolean).map(parseFile);

/** @param {string} text @returns {FileDiff} */
function parseFile(text) {
  try {
    return describe(Diff.parsePatch(text)[0]);
  } catch {
    // A diff that was cut off ends in the middle of a hunk.
    const [header, ...lines] = text.split("\n");
    return { path: header.split(" b/").at(-1) ?? header, detail: "cut off", lines: lines.map((text) => ({ text })) };
  }
}

/** @param {Patch} patch @returns {FileDiff} */
function describe({ oldFileName, newFileName, oldMode, newMode, hunks, isCreate, isDelete, isRename, isBinary }) {
  const [before, after] = [oldFileName, newFileName].map((name) => name?.replace(/^[ab]\//, "") ?? "");
  const mode = oldMode && newMode && `mode ${oldMode} to ${newMode}`;
  const details = [isCreate && "new", isDelete && "deleted", isRename && `was ${before}`, isBinary && "binary", mode];
  const lines = hunks.flatMap(({ oldStart, newStart, lines }) => {
    const numbered = lines.map((text) => {
      if (text[0] === "\\") return { text };
      const number = text[0] === "-" ? oldStart : newStart;
      oldStart += Number(text[0] !== "+");
      newStart += Number(text[0] !== "-");
      return { text, number };
    });
    return [{ text: "@@" }, ...numbered];
  });
  return { path: isDelete ? before : after, detail: details.filter(Boolean).join(", "), lines: lines.slice(1) };
}
