// Builds and updates elements. Whatever the daemon sends becomes a text node, never markup.

/** @typedef {Node | string | null | undefined} Content */

/** @template {Element} T @param {string} selector @param {new () => T} type */
export function findAs(selector, type) {
  const found = document.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${selector}`);
}

export const find = (/** @type {string} */ selector) => findAs(selector, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Content[]} children
 */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties).append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

/** @param {string} text @param {"good" | "bad" | "busy" | ""} tone */
export const badge = (text, tone = "") => element("span", { className: `state ${tone}` }, text);

/** One line, cut off if it is too long. @param {"a" | "small" | "span"} tag @param {string} text */
export const clipped = (tag, text, properties = {}) => element(tag, { className: "clipped", title: text, ...properties }, text);

export const prose = (/** @type {Content} */ text) => element("span", { className: "prose" }, text);

const keyOf = (/** @type {Node} */ node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Gives `parent` these children, but keeps each old one that is equal, or has the same `data-key`.
 * So a refresh disturbs neither the focus, nor a selection, nor a scroll position.
 * @param {Node} parent @param {Content[]} children
 */
export function show(parent, ...children) {
  const old = [...parent.childNodes];
  const kept = children.map((child, index) => {
    const fresh = child instanceof Node ? child : new Text(child ?? "");
    const key = keyOf(fresh);
    if (key === undefined) return old[index]?.isEqualNode(fresh) ? old[index] : fresh;
    const match = old.find((node) => keyOf(node) === key);
    if (match) show(match, ...fresh.childNodes);
    return match ?? fresh;
  });
  old.filter((node) => !kept.includes(node)).forEach((node) => node.remove());
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {string} key @param {HTMLElement} node */
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** Each row is a key and then its cells, which are aligned as their headings are. @param {string} table @param {[string, ...Content[]][]} rows */
export function showRows(table, rows) {
  const headings = find(`${table} thead tr`).children;
  const cells = (/** @type {Content[]} */ row) => row.map((content, index) => element("td", { className: headings[index].className }, content));
  show(find(`${table} tbody`), ...rows.map(([key, ...row]) => keyed(key, element("tr", {}, ...cells(row)))));
}
