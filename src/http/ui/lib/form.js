// Forms and their controls.

import { box, element } from "./dom.js";
import { owned, show } from "./show.js";

/**
 * Ctrl+Enter submits it too. Any edit clears its problem, which was about the old values.
 * @param {string} className @param {import("./problem.js").Problem} problem @param {() => unknown} submit
 * @param {import("./dom.js").Content[]} children
 */
export function form(className, problem, submit, ...children) {
  const node = owned(element("form", { className }, ...children));
  node.addEventListener("input", () => problem.say());
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  node.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
  });
  return node;
}

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => element("label", { className: "field" }, element("span", {}, label), control);

/** A checkbox or a radio button. @param {HTMLInputElement} control @param {import("./dom.js").Content} label */
export const tick = (control, label, hint = "") =>
  element("label", { className: "tick" }, control, element("span", {}, label, hint && element("small", {}, hint)));

/** For a name or a path, which a phone must not correct. @param {Partial<HTMLInputElement>} properties */
export const nameInput = (properties) => element("input", { autocapitalize: "off", autocomplete: "off", spellcheck: false, ...properties });

/** @typedef {[value: string, label: string]} Option */

const options = (/** @type {Option[]} */ all) => all.map(([value, label]) => element("option", { value }, label));

/** @param {Option[]} all */
export const select = (all) => element("select", {}, ...options(all));

/** Keeps the choice, if it is still offered. @param {HTMLSelectElement} node @param {Option[]} all */
export function setOptions(node, all, chosen = node.value) {
  show(node, ...options(all));
  node.selectedIndex = Math.max(0, all.findIndex(([value]) => value === chosen));
}

const OTHER = "\0";

/** A list to choose from, whose last choice lets the user type a value. */
export class Picker {
  /** @param {string} label @param {string} otherLabel */
  constructor(label, otherLabel) {
    this.otherLabel = otherLabel;
    this.list = select([]);
    this.typed = nameInput({ hidden: true, ariaLabel: otherLabel });
    this.node = box("picker", field(label, this.list), this.typed);
    this.list.addEventListener("change", () => {
      this.#showTyped();
      this.focus();
    });
  }

  get value() {
    return this.list.value === OTHER ? this.typed.value.trim() : this.list.value;
  }

  /** `preferred` is chosen if the list was empty. @param {Option[]} all @param {string} preferred */
  offer(all, preferred) {
    setOptions(this.list, [...all, [OTHER, `${this.otherLabel}…`]], this.list.length ? this.list.value : preferred);
    this.#showTyped();
  }

  focus() {
    (this.typed.hidden ? this.list : this.typed).focus();
  }

  #showTyped() {
    this.typed.required = this.list.value === OTHER;
    this.typed.hidden = !this.typed.required;
  }
}
