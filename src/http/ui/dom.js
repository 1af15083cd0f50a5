// Building and updating elements. Whatever the daemon says becomes a text node, never markup.

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== undefined));
  return made;
}

/** `tone` is `good`, `bad`, `busy` or nothing. */
export const badge = (text, tone = "") => element("span", { className: `state ${tone}` }, text);

export const clipped = (tag, text, properties) => element(tag, { className: "clipped", title: text, ...properties }, text);

export const prose = (text) => element("span", { className: "prose" }, text);

/**
 * Gives `parent` these children, but keeps each old one that looks the same, or has the same `data-key`.
 * So a refresh disturbs neither the focus, nor a selection, nor a scroll position.
 */
export function show(parent, ...children) {
  const old = [...parent.childNodes];
  const kept = children.map((child, index) => {
    const fresh = child instanceof Node ? child : new Text(child ?? "");
    const key = fresh.dataset?.key;
    if (key === undefined) return old[index]?.isEqualNode(fresh) ? old[index] : fresh;
    const twin = old.find((node) => node.dataset?.key === key);
    if (twin) show(twin, ...fresh.childNodes);
    return twin ?? fresh;
  });
  old.filter((node) => !kept.includes(node)).forEach((node) => node.remove());
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** Each of `rows` is a key, then its cells, which are aligned as their headings are. */
export function showRows(table, rows) {
  const headings = table.tHead.rows[0].cells;
  const cell = (content, index) => element("td", { className: headings[index].className }, content);
  show(table.tBodies[0], ...rows.map(([key, ...cells]) => keyed(key, element("tr", {}, ...cells.map(cell)))));
}
