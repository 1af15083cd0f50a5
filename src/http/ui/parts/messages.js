// Draws the messages of a session that are in no run: those typed by hand in the CLI, forked, or left by expired runs.

import { box, fold, note } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Markdown } from "../lib/markdown.js";
import { bubble } from "./items.js";

const MAX_MESSAGES = 200;

const promptsIn = (/** @type {Message[]} */ messages) => messages.filter(({ role }) => role === "user").length;

/** @param {Message[]} messages @param {string} [caption] For each prompt. */
function drawMessages(messages, caption) {
  const nodes = messages.slice(-MAX_MESSAGES).map(({ role, text }) => {
    if (role !== "assistant") return bubble(text, role === "user" ? caption : role);
    const markdown = new Markdown();
    markdown.set(text);
    return markdown.node;
  });
  return box("turn", messages.length > MAX_MESSAGES && note(`Only the last ${MAX_MESSAGES} messages are shown.`), ...nodes);
}

/** What was said by hand in this span of time. @param {SessionDetail} session @param {number} after @param {number} until */
export function drawByHand({ by_hand }, after, until) {
  const messages = by_hand.filter(({ at }) => after < at && at <= until);
  return messages.length > 0 && drawMessages(messages, "In the CLI");
}

/** All the messages, if some are shown nowhere else. @param {SessionDetail} session @param {Run[]} runs All of its runs. */
export function drawUncovered({ messages, by_hand }, runs) {
  const covered = promptsIn(by_hand) + runs.filter((run) => run.status === "done" && run.resultExpiresAt !== null).length;
  if (promptsIn(messages) <= covered) return null;
  const all = drawMessages(messages);
  return runs.length || by_hand.length ? fold("tool", [`The session's ${plural(messages.length, "message")}`], all) : all;
}
