// Renders a model's markdown. Its HTML stays text, its images become links, and a link leads only to the web or to mail.

import purify from "../vendor/dompurify.js";
import { Marked } from "../vendor/marked.js";
import { box, element } from "./dom.js";
import { holdsSelection, isExtendedBy, owned, show } from "./show.js";

const ALLOWED_TAGS = "p br hr h2 blockquote ul ol li pre code em strong del a table thead tbody tr th td".split(" ");
const ALLOWED_ATTR = ["href", "start", "align"];

const escaped = (/** @type {string} */ text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

const marked = new Marked({
  breaks: true,
  // With no rule that matches HTML, marked escapes it like any other text.
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    // The page's outline has one level below its title.
    heading({ tokens }) {
      return `<h2>${this.parser.parseInline(tokens)}</h2>`;
    },
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(`[image: ${text || href}]`)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

/** @typedef {import("../vendor/marked.js").Token} Token */

function render(/** @type {Token} */ token) {
  // marked ends a block of code with a line break, so one that grows would never be a mere extension of itself.
  const html = marked.parser([token]).replaceAll("\n</code></pre>", "</code></pre>").trimEnd();
  const options = /** @type {const} */ ({ ALLOW_DATA_ATTR: false, ALLOW_ARIA_ATTR: false, RETURN_DOM_FRAGMENT: true });
  const block = box("block", purify.sanitize(html, { ALLOWED_TAGS, ALLOWED_ATTR, ...options }));
  for (const link of block.querySelectorAll("a")) {
    const title = link.getAttribute("href") ?? "";
    if (/^(https?:\/\/|mailto:)/i.test(title)) Object.assign(link, { title, target: "_blank", rel: "noopener noreferrer" });
    else link.replaceWith(element("span", { title }, ...link.childNodes));
  }
  // A wide table scrolls, which a keyboard must be able to do too.
  for (const table of block.querySelectorAll("table")) table.tabIndex = 0;
  return block;
}

/** Text that grows. Only the blocks that have changed are drawn again. */
export class Markdown {
  node = owned(box("markdown"));
  /** @type {{ source: string, node: HTMLElement }[]} */
  #blocks = [];
  #text = "";
  #drawnText = "";
  #redraw = () => this.set(this.#text);

  set(/** @type {string} */ text) {
    this.#text = text;
    if (text === this.#drawnText) return;
    this.#drawnText = text;
    try {
      const tokens = marked.lexer(text).filter(({ type }) => type !== "space" && type !== "def");
      this.#blocks = tokens.map((token, index) => this.#block(token, this.#blocks[index]));
      show(this.node, ...this.#blocks.map(({ node }) => node));
    } catch {
      // marked runs out of stack on deep nesting.
      this.#blocks = [];
      show(this.node, element("pre", {}, text));
    }
  }

  /** @param {Token} token @param {{ source: string, node: HTMLElement } | undefined} old */
  #block(token, old) {
    // The tokens, unlike the raw text, also change when a later line defines one of the block's links.
    const source = token.raw.includes("[") ? JSON.stringify(token) : token.raw;
    if (old?.source === source) return old;
    const fresh = render(token);
    if (!old) return { source, node: owned(fresh) };
    if (holdsSelection(old.node) && !isExtendedBy(old.node, fresh)) {
      // Drawing would replace what the user is about to copy, so this block waits.
      this.#drawnText = "";
      document.addEventListener("selectionchange", this.#redraw, { once: true });
      return old;
    }
    show(old.node, ...fresh.childNodes);
    return { source, node: old.node };
  }
}
