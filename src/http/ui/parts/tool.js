// Draws a tool's input, and a whole call as a fold.

import { compare, drawLines } from "../lib/diff.js";
import { badge, box, element, fold, note } from "../lib/dom.js";
import { exact, exactBlock } from "../lib/exact.js";

const GIST_CHARACTERS = 200;
/** The fields that tell most about a call, best first. */
const GIST_FIELDS = ["command", "cmd", "file_path", "path", "url", "pattern", "query", "description"];

/** @param {unknown} input @returns {Record<string, unknown>} */
const fieldsOf = (input) => (typeof input === "object" && !Array.isArray(input) ? { ...input } : { input });

export const asText = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @param {string} name @param {Node} value */
const labelled = (name, value) => box("argument", element("small", {}, exact(name)), value);

/** Every field of the input in full, except one that is `shown` already. @param {unknown} input @param {string | null} [shown] */
export function drawInput(input, shown) {
  const fields = fieldsOf(input);
  const { old_string: before, new_string: after, ...others } = fields;
  const edit = typeof before === "string" && typeof after === "string" && labelled("change", drawLines(compare(before, after)));
  const listed = Object.entries(edit ? others : fields).filter(([, value]) => value !== shown && value !== null);
  return [...listed.map(([name, value]) => labelled(name, exactBlock(asText(value)))), edit];
}

/** @param {ToolItem} tool @param {boolean} hasRunEnded */
export function drawTool({ name, input, output, is_error, truncated }, hasRunEnded) {
  const fields = fieldsOf(input);
  const gist = GIST_FIELDS.map((field) => fields[field]).find(Boolean) ?? "";
  const words = (Array.isArray(gist) ? gist.join(" ") : asText(gist)).slice(0, GIST_CHARACTERS);
  const state = is_error ? badge("failed", "bad") : output === null && !hasRunEnded && badge("running", "busy");
  return fold(
    "tool",
    [element("b", {}, name), element("span", { className: "gist" }, exact(words)), state],
    ...drawInput(input),
    output ? labelled("output", element("pre", {}, output)) : null,
    truncated && note("Only a part of this call was kept."),
  );
}
