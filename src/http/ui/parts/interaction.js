// An approval or a question: a form while it waits, and a line of the record afterwards.

import { ApiError, post, runPath } from "../lib/api.js";
import { badge, box, button, element, facts, fold, note } from "../lib/dom.js";
import { exact, exactBlock } from "../lib/exact.js";
import { form, tick } from "../lib/form.js";
import { ago, shortId, until } from "../lib/format.js";
import { runLink } from "../lib/links.js";
import { LABELS, Problem, explain } from "../lib/problem.js";
import { show } from "../lib/show.js";
import { toast } from "../lib/toast.js";
import { drawInput } from "./tool.js";

/** Long enough to outlast a double tap. */
const PAUSE_MS = 700;
/** @type {Map<string | null, [title: string, covered: string]>} */
const SCOPES = new Map([
  ["shell", ["Run this command?", "every command"]],
  ["edit", ["Make this edit?", "every edit"]],
  ["web", ["Use the web?", "every use of the web"]],
]);

/** All that the tool will be given. @param {Interaction} approval */
function drawRequest({ summary, input }) {
  const parts = box("stack", summary && exactBlock(summary), ...drawInput(input, summary));
  if (parts.querySelector("mark")) parts.prepend(box("reason bad", "This holds hidden characters. Each is shown as its code."));
  return parts;
}

/** A question's controls, and the function that reads its answers. @param {Question} question */
function ask({ id, question, options, multiple }) {
  const choices = options.map(({ label }) => element("input", { type: multiple ? "checkbox" : "radio", name: `of ${id}`, value: label }));
  const placeholder = options.length ? "Another answer" : "Your answer";
  const typed = element("input", { placeholder, ariaLabel: placeholder });
  if (!multiple) {
    typed.addEventListener("input", () => choices.forEach((choice) => (choice.checked = false)));
    choices.forEach((choice) => choice.addEventListener("change", () => (typed.value = "")));
  }
  const ticks = options.map(({ label, description }, index) => tick(choices[index], label, description));
  const read = () => [...choices.filter((it) => it.checked).map((it) => it.value), typed.value.trim()].filter(Boolean);
  return { id, question, read, node: element("fieldset", {}, element("legend", {}, question), ...ticks, typed) };
}

export class PendingInteraction {
  #interaction;
  #problem = new Problem();
  #facts = box("");
  #smallPrint = box("small-print");
  #coverage;
  #reason = element("input", { placeholder: `${LABELS.message}, if you deny`, ariaLabel: LABELS.message });
  #buttons = element("fieldset", { className: "actions" });
  #questions;

  /** @param {Interaction} interaction @param {boolean} isAwayFromRun Whether it must say which run it is from. */
  constructor(interaction, isAwayFromRun) {
    const { kind, tool, scope, questions, run_id, session_id } = (this.#interaction = interaction);
    const [title, covered] = SCOPES.get(scope) ?? [`Use ${tool}?`, `every use of ${scope}`];
    const isApproval = kind === "approval";
    this.#coverage = isApproval && `“Allow for session” covers ${covered} in this session. `;
    this.#questions = questions.map(ask);
    const allow = [
      button("Allow", () => this.#respond({ decision: "allow" }), "primary"),
      button("Allow for session", () => this.#respond({ decision: "allow_for_session" })),
    ];
    const deny = () => this.#respond({ decision: "deny", message: this.#reason.value.trim() || undefined });
    this.#buttons.append(...(isApproval ? allow : [element("button", { className: "primary" }, "Answer")]), button("Deny", deny, "danger"));
    // An approval has no submit button, and Enter in its only field means a denial with that reason.
    this.node = form(
      `card interaction ${kind}`,
      this.#problem,
      () => (isApproval ? this.#reason.value.trim() && deny() : this.#answer()),
      box(
        "bar",
        element("h2", {}, isApproval ? title : "The agent asks"),
        isAwayFromRun && element("a", { className: "origin", href: runLink(run_id) }, element("span", {}, shortId(session_id ?? run_id))),
      ),
      this.#facts,
      ...(isApproval ? [drawRequest(interaction)] : this.#questions.map(({ node }) => node)),
      this.#reason,
      this.#buttons,
      this.#problem.node,
      this.#smallPrint,
    );
    this.drawFacts();
  }

  /** @param {Run} [run] Its prompt and directory are shown too. */
  drawFacts(run) {
    const { harness, key, tool, created_at, expires_at } = this.#interaction;
    show(
      this.#facts,
      run?.prompt && element("p", { className: "brief", dir: "auto" }, run.prompt),
      facts(key !== "owner" && `for the key ${key}`, harness, tool, `asked ${ago(created_at)}`),
    );
    const expiry = `With no answer, it is denied ${until(expires_at)}.`;
    show(this.#smallPrint, run?.cwd && element("p", {}, "The agent works in ", exact(run.cwd)), element("p", {}, this.#coverage, expiry));
  }

  /** For when the form has just come under the user's finger, whose tap was meant for something else. */
  pause() {
    this.#buttons.disabled = true;
    setTimeout(() => (this.#buttons.disabled = false), PAUSE_MS);
  }

  #answer() {
    const open = this.#questions.find(({ read }) => !read().length);
    if (open) return this.#problem.say(`Answer “${open.question}” first.`);
    this.#respond({ answers: Object.fromEntries(this.#questions.map(({ id, read }) => [id, read()])) });
  }

  #respond(/** @type {object} */ response) {
    const { id, run_id } = this.#interaction;
    this.#problem.attempt(async () => {
      try {
        /** @type {Interaction} */
        const { status } = await post(runPath(run_id, `/interactions/${encodeURIComponent(id)}/respond`), response);
        toast(`${status[0].toUpperCase()}${status.slice(1).replaceAll("_", " ")}.`);
      } catch (error) {
        // The form is about to go, and would take this message with it.
        if (error instanceof ApiError && error.status === 409) return toast(explain(error));
        throw error;
      }
    }, this.#buttons);
  }
}

/** @param {Interaction} interaction */
export function drawClosed(interaction) {
  const { kind, status, summary, questions, answers, message } = interaction;
  const tone = ["denied", "expired"].includes(status) ? "bad" : status === "withdrawn" ? "" : "good";
  const answered = questions.map(({ id, question }) => box("argument", element("small", {}, question), [answers?.[id] ?? "No answer"].flat().join(", ")));
  const gist = element("span", { className: "gist" }, exact(summary ?? questions[0]?.question ?? ""));
  return fold(
    "tool",
    [element("b", {}, kind === "approval" ? "Approval" : "Question"), gist, badge(status.replaceAll("_", " "), tone)],
    ...(kind === "approval" ? [drawRequest(interaction)] : answered),
    message && note(`${LABELS.message}: ${message}`),
  );
}
