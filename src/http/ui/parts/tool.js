// Draws a tool's input, and a whole call as a fold.

import { compare, drawLines } from "../lib/diff.js";
import { badge, box, element, fold, note } from "../lib/dom.js";
import { exact, exactBlock } from "../lib/exact.js";

const GIST_CHARACTERS = 200;
const MAX_DEPTH = 4;
/** The fields that tell most about a call, best first. */
const GIST_FIELDS = ["command", "cmd", "file_path", "path", "url", "pattern", "query", "description"];

/** @param {unknown} input @returns {Record<string, unknown>} */
const fieldsOf = (input) => (typeof input === "object" && !Array.isArray(input) ? { ...input } : { input });

const isObject = /** @param {unknown} value @returns {value is object} */ (value) => typeof value === "object" && value !== null;

const asText = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @param {string} name @param {Node} value */
const labelled = (name, value) => box("argument", element("small", {}, exact(name)), value);

/** Nested fields are drawn one by one, so that their text has no JSON escapes. @param {Record<string, unknown>} fields @returns {HTMLElement[]} */
function drawFields(fields, path = "", depth = 0) {
  const { old_string: before, new_string: after, ...others } = fields;
  const edit = typeof before === "string" && typeof after === "string" ? [labelled(`${path}change`, drawLines(compare(before, after)))] : [];
  const listed = Object.entries(edit.length ? others : fields).flatMap(([name, value]) => {
    const isNested = isObject(value) && depth < MAX_DEPTH && Object.values(value).some(Array.isArray(value) ? isObject : () => true);
    if (isNested) return drawFields({ ...value }, `${path}${name}.`, depth + 1);
    if (value === null) return [];
    const text = asText(value);
    const isPatch = name === "diff" && text.startsWith("@@");
    return labelled(path + name, isPatch ? drawLines(text.replace(/\n$/, "").split("\n").map((text) => ({ text }))) : exactBlock(text));
  });
  return [...listed, ...edit];
}

/** Every field of the input in full, except the one that is `shown` already. @param {unknown} input @param {string | null} [shown] */
export function drawInput(input, shown) {
  const fields = fieldsOf(input);
  const repeats = Object.keys(fields).filter((name) => fields[name] === shown);
  if (repeats.length === 1) delete fields[repeats[0]];
  return drawFields(fields);
}

/** @param {ToolItem} tool @param {boolean} isWorking Whether a call with no result yet is running. */
export function drawTool({ name, input, output, is_error, truncated }, isWorking) {
  const fields = fieldsOf(input);
  const gist = GIST_FIELDS.map((field) => fields[field]).find(Boolean) ?? "";
  const words = (Array.isArray(gist) ? gist.join(" ") : asText(gist)).slice(0, GIST_CHARACTERS);
  const state = is_error ? badge("failed", "bad") : output === null && isWorking && badge("running", "busy");
  return fold(
    "tool",
    [element("b", {}, name), element("span", { className: "gist" }, exact(words)), state],
    ...drawInput(input),
    output ? labelled("output", element("pre", {}, output)) : null,
    truncated && note("Only a part of this call was kept."),
  );
}
