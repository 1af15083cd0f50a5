// Draws a transcript's items, and keeps the element of each, so that only what has changed is drawn again.

import { box, element, fold } from "../lib/dom.js";
import { Markdown } from "../lib/markdown.js";
import { owned, show } from "../lib/show.js";
import { PendingInteraction, drawClosed } from "./interaction.js";
import { drawTool } from "./tool.js";

/** @typedef {{ node: HTMLElement, drawn?: Item, markdown?: Markdown, pending?: PendingInteraction }} Slot */

/** What the user has said. @param {string} text */
export const bubble = (text, caption = "") =>
  box("prompt", caption && element("small", {}, caption), element("p", { dir: "auto" }, text));

export class Items {
  node = owned(box("items"));
  /** @type {Map<string, Slot>} */
  #slots = new Map();
  #isWorking = false;
  /** @type {PendingInteraction[]} */
  #forms = [];

  /** @param {Item[]} items @param {boolean} isWorking */
  draw(items, isWorking) {
    const [old, isStale] = [this.#slots, isWorking !== this.#isWorking];
    [this.#slots, this.#isWorking] = [new Map(), isWorking];
    let lastId = "";
    for (const item of items) {
      // Text has no id, and is known by what it follows. That holds when older items are dropped.
      lastId = item.type === "interaction" ? item.interaction.id : "id" in item ? item.id : lastId;
      let key = `${item.type} ${lastId}`;
      while (this.#slots.has(key)) key += "'";
      const slot = old.get(key) ?? { node: owned(box("item")) };
      if (slot.drawn !== item || isStale) show(slot.node, this.#content(item, slot));
      slot.drawn = item;
      slot.pending?.drawFacts();
      this.#slots.set(key, slot);
    }
    // When a form goes, the next one moves up under the user's finger.
    const forms = [...this.#slots.values()].flatMap(({ pending }) => pending ?? []);
    if (this.#forms.some((form) => !forms.includes(form))) forms.forEach((form) => form.pause());
    this.#forms = forms;
    show(this.node, ...[...this.#slots.values()].map(({ node }) => node));
  }

  /** @param {Item} item @param {Slot} slot */
  #content(item, slot) {
    switch (item.type) {
      case "text":
        (slot.markdown ??= new Markdown()).set(item.text);
        return slot.markdown.node;
      case "reasoning":
        return fold("tool reasoning", [element("b", {}, "Reasoning")], element("p", { dir: "auto" }, item.text));
      case "tool":
        return drawTool(item, this.#isWorking);
      case "input":
        return bubble(item.text, "While it worked");
      case "interaction":
        if (item.interaction.status !== "pending") {
          delete slot.pending;
          return drawClosed(item.interaction);
        }
        if (!slot.pending) (slot.pending = new PendingInteraction(item.interaction, false)).pause();
        return slot.pending.node;
    }
  }
}
