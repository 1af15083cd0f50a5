// Shows a run's text, reasoning and tool calls, in the order in which they came.

import { element } from "./dom.js";

// A run may print 64 MiB, which would hang the tab.
const MAX_CHARACTERS = 200_000;
const MAX_PARTS = 1000;
const MAX_TOOL_CHARACTERS = 400;

const shortened = (/** @type {string} */ text) => (text.length > MAX_TOOL_CHARACTERS ? `${text.slice(0, MAX_TOOL_CHARACTERS)}…` : text);

export class Output {
  /** @type {{ kind: string, text: string }[]} */
  #parts = [];
  #isTruncated = false;
  #isDrawScheduled = false;

  constructor(/** @type {HTMLElement} */ view) {
    /** @type {HTMLElement | null} */
    this.view = view;
    view.replaceChildren();
  }

  addChunk(/** @type {Chunk} */ { choices, bridge }) {
    if (bridge?.type === "retract") return this.#retract(bridge.bytes);
    const delta = choices?.[0]?.delta ?? {};
    this.add("reasoning", delta.reasoning_content);
    this.add("text", delta.content);
    for (const { function: call } of delta.tool_calls ?? []) {
      this.add("tool", `${call?.name ? `\n${call.name} ` : ""}${call?.arguments ?? ""}`);
    }
    if (bridge?.type === "tool_use") this.add("tool", shortened(`\n${bridge.name} ${JSON.stringify(bridge.input ?? {})}`));
    if (bridge?.type === "tool_result") this.add("result", shortened(`\n${bridge.output}`));
  }

  /** @param {string} kind @param {string} [text] */
  add(kind, text) {
    if (!text) return;
    const last = this.#parts.at(-1);
    if (last?.kind === kind) last.text += text;
    else this.#parts.push({ kind, text: kind === "text" ? text : text.trimStart() });
    this.#drawSoon();
  }

  /** Stops drawing, so that the element can show another run. */
  close() {
    this.view = null;
  }

  #retract(/** @type {number} */ bytes) {
    for (const part of this.#parts.filter(({ kind }) => kind === "text").toReversed()) {
      const encoded = new TextEncoder().encode(part.text);
      const taken = Math.min(bytes, encoded.length);
      part.text = new TextDecoder().decode(encoded.subarray(0, encoded.length - taken));
      bytes -= taken;
    }
    this.#drawSoon();
  }

  #drawSoon() {
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    setTimeout(() => this.#draw(), 30);
  }

  #trim() {
    let remaining = MAX_CHARACTERS;
    const first = this.#parts.findLastIndex((part) => (remaining -= part.text.length) < 0);
    if (first >= 0) this.#parts[first].text = this.#parts[first].text.slice(-remaining);
    const dropped = this.#parts.splice(0, Math.max(first, this.#parts.length - MAX_PARTS));
    this.#isTruncated ||= first >= 0 || dropped.length > 0;
  }

  #draw() {
    const { view } = this;
    this.#isDrawScheduled = false;
    if (!view) return;
    this.#trim();
    const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    const cut = this.#isTruncated ? [{ kind: "note", text: "Only the end is shown. `cli-bridge runs show` has all of it." }] : [];
    view.replaceChildren(...[...cut, ...this.#parts].map(({ kind, text }) => element("span", { className: kind }, text)));
    if (wasAtEnd) view.scrollTop = view.scrollHeight;
  }
}
