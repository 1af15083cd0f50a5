// Updates elements in place, so that a redraw disturbs neither the focus, a selection, an open fold nor a scroll position.

import { nodesOf } from "./dom.js";

/** @type {WeakMap<Node, string>} */
const keys = new WeakMap();
/** @type {WeakSet<Node>} */
const ownedNodes = new WeakSet();

/** Makes `show` match this node with the old one of the same key, wherever that is. @template {Node} T @param {string} key @param {T} node */
export function keyed(key, node) {
  keys.set(node, key);
  return node;
}

/**
 * Marks a node that its maker keeps and updates, such as a form. `show` places it, and never looks inside.
 * Its parent must be such a node too, or it would lose the focus whenever a new parent is built around it.
 * @template {Node} T @param {T} node
 */
export function owned(node) {
  ownedNodes.add(node);
  return node;
}

/** Makes the children of `parent` like these, and keeps as many of the old ones as it can. @param {Node} parent @param {import("./dom.js").Content[]} children */
export function show(parent, ...children) {
  const reusable = [...parent.childNodes].filter((node) => !ownedNodes.has(node));
  const byKey = Map.groupBy(reusable, (node) => `${node.nodeName} ${keys.get(node) ?? ""}`);
  const wanted = nodesOf(children).map((fresh) => {
    const old = ownedNodes.has(fresh) ? undefined : byKey.get(`${fresh.nodeName} ${keys.get(fresh) ?? ""}`)?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (old instanceof Text && fresh instanceof Text) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
  } else if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      // Whether a fold is open is the user's choice.
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      // The content security policy forbids setting this one as an attribute.
      else if (name === "style") old.style.cssText = value;
      else old.setAttribute(name, value);
    }
    old.onclick = fresh.onclick;
    show(old, ...fresh.childNodes);
  }
}

/** Whether `fresh` has all that `old` has, with more only at the ends. @param {Node} old @param {Node | undefined} fresh @returns {boolean} */
export function isExtendedBy(old, fresh) {
  if (old.nodeName !== fresh?.nodeName) return false;
  if (old instanceof Text) return fresh instanceof Text && fresh.data.startsWith(old.data);
  return [...old.childNodes].every((child, index) => isExtendedBy(child, fresh.childNodes[index]));
}

export function holdsSelection(/** @type {Node} */ node) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(node, true));
}
