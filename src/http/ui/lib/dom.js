// Builds elements. Whatever the daemon sends becomes a text node, never markup.

/** What is false, null or undefined is left out. @typedef {Node | string | false | null | undefined} Content */
/** @typedef {"good" | "bad" | "busy" | "waiting" | ""} Tone */

/** @param {Content[]} contents */
export const nodesOf = (contents) => contents.flatMap((it) => (it instanceof Node ? [it] : it ? [new Text(it)] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Content[]} children
 */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties).append(...nodesOf(children));
  return node;
}

export function find(/** @type {string} */ selector) {
  const found = document.querySelector(selector);
  if (found instanceof HTMLElement) return found;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} className @param {Content[]} children */
export const box = (className, ...children) => element("div", { className }, ...children);

/** @param {Content[]} children */
export const note = (...children) => element("p", { className: "quiet" }, ...children);

export const code = (/** @type {Content} */ text) => element("code", {}, text);

/** @param {string} text @param {Tone} tone */
export const badge = (text, tone = "") => element("span", { className: `state ${tone}` }, text);

/** @param {string} label @param {() => unknown} onclick */
export const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick }, label);

/** A link that looks like a button. @param {string} label @param {string} href */
export const linkButton = (label, href, className = "") => element("a", { href, className: `button ${className}` }, label);

/** Short facts, with dots between them. @param {Content[]} items */
export const facts = (...items) => box("facts", ...nodesOf(items).map((item) => element("span", {}, item)));

export const heading = (/** @type {string} */ text) => element("h1", { tabIndex: -1 }, text);

/** @param {string} title @param {Content[]} children */
export const section = (title, ...children) => element("section", { ariaLabel: title }, element("h2", {}, title), ...children);

/** @param {string} className @param {Content[]} summary @param {Content[]} children */
export const fold = (className, summary, ...children) =>
  element("details", { className }, element("summary", {}, ...summary), ...children);

/** A part that may be wider than the screen. @param {string} label @param {Content} child */
export const scroller = (label, child) => element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: label }, child);

/** The columns from `firstNumber` on hold numbers. @param {string[]} headings @param {Content[][]} rows */
export function table(headings, rows, firstNumber = Infinity) {
  /** @param {"th" | "td"} tag @param {Content[]} cells */
  const row = (tag, cells) =>
    element("tr", {}, ...cells.map((cell, index) => element(tag, { className: index >= firstNumber ? "number" : "" }, cell)));
  return element("table", {}, element("thead", {}, row("th", headings)), element("tbody", {}, ...rows.map((cells) => row("td", cells))));
}
