// The box below a conversation, in which the user replies or steers.

import { AwayError, post, runPath } from "../lib/api.js";
import { box, button, element } from "../lib/dom.js";
import { form } from "../lib/form.js";
import { Once } from "../lib/once.js";
import { LABELS, Problem } from "../lib/problem.js";
import { show } from "../lib/show.js";
import { toast } from "../lib/toast.js";

/** `active` is the run to steer, and `reply` says how to add a turn. @typedef {{ active?: Run, reply?: { session_id: string, model: string } }} Target */

/** Unsent text, by conversation, which outlasts a look at another view. @type {Map<string, string>} */
const drafts = new Map();

export class Composer {
  #text = element("textarea", { rows: 1, required: true, dir: "auto", ariaLabel: LABELS.text });
  #buttons = box("actions");
  #problem = new Problem();
  #once = new Once();
  /** @type {Target} */
  #target = {};
  /** @type {{ text: string, send: (id: string) => Promise<string | null> } | null} */
  #unconfirmed = null;
  node = form("composer", this.#problem, () => this.#send(Boolean(this.#target.active)), this.#problem.node, box("bar", this.#text, this.#buttons));

  /** @param {string} name @param {(newRunId: string | null) => void} onSent */
  constructor(name, onSent) {
    this.name = name;
    this.onSent = onSent;
    this.node.hidden = true;
    this.#text.value = drafts.get(name) ?? "";
    this.#text.addEventListener("input", () => (this.#text.value ? drafts.set(name, this.#text.value) : drafts.delete(name)));
  }

  aim(/** @type {Target} */ target) {
    const { active, reply } = (this.#target = target);
    this.node.hidden = !active && !reply;
    this.#text.placeholder = active ? "Steer it" : "Reply";
    show(
      this.#buttons,
      element("button", { className: "primary" }, active ? "Steer" : "Send"),
      active && reply && button("Queue", () => this.node.reportValidity() && this.#send(false)),
    );
  }

  #send(/** @type {boolean} */ isSteering) {
    const [text, { active, reply }] = [this.#text.value, this.#target];
    // The request is built once, so that trying again repeats it even if the run has ended in between.
    if (this.#unconfirmed?.text !== text) {
      this.#unconfirmed = { text, send: isSteering && active ? (id) => steer(active, text, id) : (id) => queue(reply, text, id) };
    }
    const { send } = this.#unconfirmed;
    this.#problem.attempt(async () => {
      const newRunId = await this.#once.send({ text }, send).catch((error) => {
        if (!(error instanceof AwayError)) this.#unconfirmed = null;
        throw error;
      });
      this.#unconfirmed = null;
      if (this.#text.value === text) this.#text.value = "";
      drafts.delete(this.name);
      this.onSent(newRunId);
    }, this.#buttons);
  }
}

/** Resolves to the id of the run that it has started, if any. @param {Run} run @param {string} text @param {string} id */
async function steer(run, text, id) {
  /** @type {{ delivery: "steered" | "next_turn", run_id: string }} */
  const { delivery, run_id } = await post(runPath(run.id, "/input"), { text, id });
  toast(delivery === "steered" ? "The running turn has it." : "This turn cannot take it, so it is the next turn.");
  return delivery === "steered" ? null : run_id;
}

/** @param {Target["reply"]} reply @param {string} prompt @param {string} run_id */
async function queue(reply, prompt, run_id) {
  await post("v1/runs", { ...reply, prompt, run_id });
  return run_id;
}
