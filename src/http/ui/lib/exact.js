// Shows text in which every character matters, such as a command that waits for approval.

import { element } from "./dom.js";

// Control and direction marks, and whatever else draws nothing or passes for a space. Not a space, tab or line feed.
const HIDDEN = /((?:(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

const codePoint = (/** @type {string} */ character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** The text, with each hidden character replaced by its code. Its style keeps the characters in their true order. @param {string} text */
export function exact(text) {
  const node = element("span", { className: "exact" });
  text.split(HIDDEN).forEach((part, index) => {
    node.append(index % 2 ? element("mark", { title: "Hidden characters" }, Array.from(part, codePoint).join(" ")) : part);
  });
  return node;
}

export const exactBlock = (/** @type {string} */ text) => element("pre", {}, exact(text));
