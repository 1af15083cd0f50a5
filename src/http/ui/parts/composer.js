// The box below a conversation, in which the user replies or steers.

import { ApiError, AwayError, call, post, runPath, sessionPath, withQuery } from "../lib/api.js";
import { box, button, element } from "../lib/dom.js";
import { form } from "../lib/form.js";
import { Once } from "../lib/once.js";
import { LABELS, Problem } from "../lib/problem.js";
import { show } from "../lib/show.js";
import { toast } from "../lib/toast.js";

/** `active` is the run to steer, and `reply` says how to add a turn. @typedef {{ active?: Run, reply?: { session_id: string, harness: string | null, model: string } }} Target */

/** `unconfirmed` is a request that the daemon may have accepted. @typedef {{ text: string, once: Once, unconfirmed: { text: string, send: (id: string) => Promise<string | null> } | null }} Draft */

/** By conversation. A draft outlasts a look at another view. @type {Map<string, Draft>} */
const drafts = new Map();

export class Composer {
  #text = element("textarea", { rows: 1, required: true, dir: "auto", ariaLabel: LABELS.text });
  #buttons = box("actions");
  #problem = new Problem();
  /** @type {Draft} */
  #draft;
  /** @type {Target} */
  #target = {};
  node = form("composer", this.#problem, () => this.#send(Boolean(this.#target.active)), this.#problem.node, box("bar", this.#text, this.#buttons));

  /** @param {string} name @param {(newRunId: string | null) => void} onSent */
  constructor(name, onSent) {
    this.onSent = onSent;
    this.node.hidden = true;
    this.#draft = drafts.get(name) ?? { text: "", once: new Once(), unconfirmed: null };
    this.#text.value = this.#draft.text;
    this.#text.addEventListener("input", () => {
      this.#draft.text = this.#text.value;
      drafts.set(name, this.#draft);
    });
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
    const [text, draft, { active, reply }] = [this.#text.value, this.#draft, this.#target];
    // The request is built once, so that trying again repeats it even if the run has ended in between.
    if (draft.unconfirmed?.text !== text) {
      draft.unconfirmed = { text, send: isSteering && active ? (id) => steer(active, text, id) : (id) => queue(reply, text, id) };
    }
    const { send } = draft.unconfirmed;
    this.#problem.attempt(async () => {
      const newRunId = await draft.once.send({ text }, send).catch((error) => {
        if (!(error instanceof AwayError)) draft.unconfirmed = null;
        throw error;
      });
      draft.unconfirmed = null;
      if (this.#text.value === text) this.#text.value = "";
      draft.text = this.#text.value;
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
  const { session_id = "", harness, model } = reply ?? {};
  // A turn in a session that is gone would have neither its history nor its permissions.
  await call(withQuery(sessionPath(session_id), { harness, limit: 1 })).catch((error) => {
    const message = "This session is gone or never began, so it cannot take a reply. Start the work again.";
    throw error instanceof ApiError && error.status === 404 ? new ApiError(404, { message, code: "no_session", param: null }) : error;
  });
  await post("v1/runs", { session_id, model, prompt, run_id });
  return run_id;
}
