// What a run has said and done: its record, with the events that have come since.

// A run may print 64 MiB, which would hang the tab.
const MAX_CHARACTERS = 200_000;
const MAX_ITEMS = 1000;

export class Transcript {
  /** An item is replaced and never changed, so whoever draws it can tell that it is new. @type {Item[]} */
  items;
  isTruncated = false;
  lastSeq = 0;

  constructor(/** @type {RunRecord} */ { items, truncated, last_seq }) {
    [this.items, this.isTruncated, this.lastSeq] = [[...items], truncated, last_seq];
    this.#trim();
  }

  /** @param {number} seq @param {Chunk} chunk */
  add(seq, { choices, bridge }) {
    const delta = choices?.[0]?.delta ?? {};
    // A chunk with no number is no part of the run.
    if (!seq) return;
    this.lastSeq = seq;
    if (bridge?.type === "retract") return this.#retract(bridge.bytes);
    this.#append("reasoning", delta.reasoning_content);
    this.#append("text", delta.content);
    if (bridge?.type === "input") this.items.push(bridge);
    if (bridge?.type === "tool_use") {
      this.items.push({ ...bridge, type: "tool", output: null, is_error: false, truncated: bridge.truncated ?? false });
    }
    if (bridge?.type === "tool_result") {
      const index = this.items.findLastIndex((item) => item.type === "tool" && item.id === bridge.id);
      const [call, { output, is_error, truncated }] = [this.items[index], bridge];
      if (call?.type === "tool") this.items[index] = { ...call, output, is_error, truncated: call.truncated || truncated };
    }
    this.#trim();
  }

  /** @param {"text" | "reasoning"} type @param {string | null} [text] */
  #append(type, text) {
    if (!text) return;
    const last = this.items.at(-1);
    if (last?.type === type) this.items[this.items.length - 1] = { type, text: last.text + text };
    else this.items.push({ type, text });
  }

  #retract(/** @type {number} */ bytes) {
    for (let index = this.items.length - 1; index >= 0 && bytes > 0; index--) {
      const item = this.items[index];
      if (item.type !== "text") continue;
      const encoded = new TextEncoder().encode(item.text);
      const text = new TextDecoder().decode(encoded.subarray(0, Math.max(0, encoded.length - bytes)));
      this.items.splice(index, 1, ...(text ? [{ ...item, text }] : []));
      bytes -= encoded.length;
    }
  }

  /** Drops a quarter more than it must, so that the text stands still between two cuts. */
  #trim() {
    const length = (/** @type {Item} */ item) => ("text" in item ? item.text.length : 0);
    if (this.items.length <= MAX_ITEMS && this.items.reduce((total, item) => total + length(item), 0) <= MAX_CHARACTERS) return;
    let room = MAX_CHARACTERS * 0.75;
    const first = this.items.findLastIndex((item) => (room -= length(item)) < 0);
    const item = this.items[first];
    if (item && "text" in item) this.items[first] = { ...item, text: item.text.slice(-room) };
    this.items.splice(0, Math.max(first, this.items.length - MAX_ITEMS * 0.75));
    this.isTruncated = true;
  }
}
