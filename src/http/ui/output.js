// A run's text, reasoning and tools, in the order that they came.

import { element } from "./dom.js";

// A run may print 64 MiB, which would hang the tab.
const MOST_CHARACTERS = 200_000;
const MOST_PARTS = 1000;
const MOST_OF_A_TOOL = 400;

export class Output {
  #parts = [];
  #isCut = false;
  #isDue = false;

  constructor(view) {
    this.view = view;
    view.replaceChildren();
  }

  addChunk({ choices, bridge }) {
    if (bridge?.type === "retract") return this.#retract(bridge.bytes);
    const delta = choices?.[0]?.delta ?? {};
    const tool = (kind, text) => this.add(kind, text.length > MOST_OF_A_TOOL ? `${text.slice(0, MOST_OF_A_TOOL)}…` : text);
    this.add("reasoning", delta.reasoning_content);
    this.add("text", delta.content);
    for (const { function: call } of delta.tool_calls ?? []) {
      this.add("tool", `${call?.name ? `\n${call.name} ` : ""}${call?.arguments ?? ""}`);
    }
    if (bridge?.type === "tool_use") tool("tool", `\n${bridge.name} ${JSON.stringify(bridge.input ?? {})}`);
    if (bridge?.type === "tool_result") tool("result", `\n${bridge.output}`);
  }

  add(kind, text) {
    if (!text) return;
    if (this.#parts.at(-1)?.kind === kind) this.#parts.at(-1).text += text;
    else this.#parts.push({ kind, text: kind === "text" ? text : text.trimStart() });
    this.#drawSoon();
  }

  /** Nothing more is drawn. */
  close() {
    this.view = null;
  }

  #retract(bytes) {
    for (const part of this.#parts.filter(({ kind }) => kind === "text").toReversed()) {
      const encoded = new TextEncoder().encode(part.text);
      const taken = Math.min(bytes, encoded.length);
      part.text = new TextDecoder().decode(encoded.subarray(0, encoded.length - taken));
      bytes -= taken;
    }
    this.#drawSoon();
  }

  #drawSoon() {
    if (this.#isDue) return;
    this.#isDue = true;
    setTimeout(() => this.#draw(), 30);
  }

  #trim() {
    let room = MOST_CHARACTERS;
    const first = this.#parts.findLastIndex((part) => (room -= part.text.length) < 0);
    if (first >= 0) this.#parts[first].text = this.#parts[first].text.slice(-room);
    const dropped = this.#parts.splice(0, Math.max(first, this.#parts.length - MOST_PARTS));
    this.#isCut ||= first >= 0 || dropped.length > 0;
  }

  #draw() {
    const { view } = this;
    this.#isDue = false;
    if (!view) return;
    this.#trim();
    const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    const cut = this.#isCut ? [{ kind: "note", text: "Only the end is shown. `cli-bridge runs show` has all of it." }] : [];
    view.replaceChildren(...[...cut, ...this.#parts].map(({ kind, text }) => element("span", { className: kind }, text)));
    if (wasAtEnd) view.scrollTop = view.scrollHeight;
  }
}
