// Tells of an action that failed, in the page's own words.

import { ApiError, AwayError } from "./api.js";
import { element } from "./dom.js";
import { nextAnswer, refreshNow } from "./pulse.js";
import { owned, show } from "./show.js";

/** How long a message stays, even if its cause has gone. */
const READING_MS = 4000;

/** The forms' labels, by the API's names for their fields. */
export const LABELS = {
  prompt: "Prompt",
  text: "Message",
  cwd: "Workspace",
  worktree: "Own worktree",
  model: "Model",
  permissions: "Permissions",
  effort: "Effort",
  session_id: "Session name",
  internal_id: "The CLI's session id",
  fork_from: "Fork from",
  on_limit: "At a limit",
  message: "Reason",
  answers: "Answers",
};
export const PERMISSIONS = { ask: "Ask me first", "read-only": "Read only", none: "No tools" };
const labels = new Map(Object.entries({ ...LABELS, ...PERMISSIONS }));

/** The field that an error is about, and its message with labels in place of the API's names. @param {ErrorBody} error */
export function relabel({ message, param, code }) {
  if (!["invalid_request_error", "permission_error", "not_found_error"].includes(code)) return { field: null, message };
  const field = (param ?? /^`?(\w+)[`: ]/.exec(message)?.[1])?.split(/[.[]/)[0] ?? "";
  const labelled = message
    .replace(/^(\w+)[\w.[\]]*(?=[: ])/, (whole, name) => labels.get(name) ?? whole)
    // A name that is also a plain word counts only in backticks.
    .replace(/`([\w-]+)`|(?<= )(cwd|\w+_\w+)(?=[ ,;]|$)/g, (whole, quoted, bare) => (labels.has(quoted ?? bare) ? `“${labels.get(quoted ?? bare)}”` : whole));
  return { field: labels.has(field) ? field : null, message: labelled };
}

export function explain(/** @type {unknown} */ error) {
  if (error instanceof ApiError && error.body) return relabel(error.body).message;
  return error instanceof Error ? error.message : String(error);
}

export class Problem {
  node = owned(element("p", { className: "problem", role: "alert" }));
  #isBusy = false;
  /** Counts the messages, so that the end of one does not clear the next. */
  #serial = 0;

  say(message = "") {
    this.#serial++;
    show(this.node, message);
  }

  /**
   * Does what the user has asked for, unless the last thing is still under way, and tells of its failure.
   * @param {() => Promise<unknown>} action @param {HTMLElement} [controls] Marked as busy meanwhile.
   */
  async attempt(action, controls) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    controls?.setAttribute("aria-busy", "true");
    this.say();
    try {
      await action();
    } catch (error) {
      this.#report(error);
    }
    this.#isBusy = false;
    controls?.removeAttribute("aria-busy");
    refreshNow();
  }

  async #report(/** @type {unknown} */ error) {
    const isPassing = error instanceof AwayError || (error instanceof ApiError && error.needsBearer);
    this.say(isPassing ? "The daemon did not confirm that. It is safe to try again." : explain(error));
    this.node.scrollIntoView({ block: "nearest" });
    if (!isPassing) return;
    const serial = this.#serial;
    await new Promise((resolve) => setTimeout(resolve, READING_MS));
    await nextAnswer();
    if (serial === this.#serial) this.say();
  }
}
