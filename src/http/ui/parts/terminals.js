// Draws a terminal's screen, or the dialog at which it waits.

import { call } from "../lib/api.js";
import { badge, box, button, code, element, note, scroller } from "../lib/dom.js";
import { exactBlock } from "../lib/exact.js";
import { shellWord } from "../lib/format.js";
import { keyed } from "../lib/show.js";

/** @type {Map<string, import("../lib/dom.js").Tone>} */
const TONES = new Map([["idle", "good"], ["dialog", "waiting"], ["dead", "bad"]]);

export function drawDialog(/** @type {Terminal} */ { name, question }) {
  return question && keyed(name, box(
    "card terminal",
    box("bar", element("b", {}, name), badge("at a dialog", "waiting")),
    exactBlock([question.text, ...question.options.map(({ digit, label }) => `${digit}. ${label}`)].join("\n")),
    note("To answer, run ", code(`cli-bridge attach ${shellWord(name)}`)),
  ));
}

/** @param {Terminal} terminal @param {import("../lib/problem.js").Problem} problem */
export function drawScreen({ name, state, screen }, problem) {
  const kill = () => confirm(`Kill the terminal ${name}, and all that it has started?`)
    && problem.attempt(() => call(`v1/terminals/${encodeURIComponent(name)}`, { method: "DELETE" }));
  return keyed(name, box(
    "card terminal",
    box("bar", element("b", {}, name), state && badge(state, TONES.get(state) ?? "busy"), button("Kill", kill, "danger")),
    scroller(`The screen of ${name}`, element("pre", {}, screen?.trimEnd() ?? "tmux did not give its screen")),
  ));
}
