// Says how a run stands, and why it has failed or waits.

import { now } from "../lib/clock.js";
import { badge, box, element, facts, note } from "../lib/dom.js";
import { ago, count, duration, shortId, until } from "../lib/format.js";
import { runLink } from "../lib/links.js";
import { relabel } from "../lib/problem.js";
import { keyed } from "../lib/show.js";

const WAITS = { approval: "needs approval", question: "has a question", limit: "waits for a limit" };
/** By the error's code. @type {Map<string, string>} */
const FAILURES = new Map([
  ["rate_limit_error", "Stopped by a rate limit, or a subscription's limit"],
  ["insufficient_quota", "The account is out of credit"],
  ["not_logged_in", "The CLI is not logged in"],
  ["timeout", "The run passed its deadline"],
  ["run_interrupted", "The run was interrupted"],
]);

export function stateBadge(/** @type {Run} */ run) {
  if (run.terminal) return run.status === "error" ? badge("failed", "bad") : badge(run.status, run.status === "done" ? "good" : "");
  if (run.state === "cancelling") return badge("cancelling", "busy");
  return run.waitingFor ? badge(WAITS[run.waitingFor], "waiting") : badge(run.queued ? "queued" : "running", "busy");
}

export const runTime = (/** @type {Run} */ run) => duration((run.endedAt ?? now()) - run.startedAt);

/** The whole reason for a failure, or for a wait at a limit. @param {Run} run */
export function reason({ status, error, waitingFor, limitMessage, resumesAt }) {
  if (waitingFor === "limit") {
    const title = element("b", {}, `At a subscription's limit. It goes on ${resumesAt ? until(resumesAt) : "when that lifts"}.`);
    return box("reason waiting", title, limitMessage && element("p", {}, limitMessage));
  }
  if (status !== "error" || !error) return null;
  const liftsAt = (error.resets_at ?? 0) * 1000;
  return box(
    "reason bad",
    element("b", {}, FAILURES.get(error.code) ?? "The run failed"),
    element("p", {}, relabel(error).message),
    liftsAt > now() && element("p", {}, `The limit lifts ${until(liftsAt)}.`),
  );
}

function runRow(/** @type {Run} */ run) {
  const session = run.sessionId !== run.id && run.sessionId;
  const tokens = run.usage && `${count(run.usage.total_tokens)} tokens`;
  return keyed(run.id, element(
    "a",
    { className: "row", href: runLink(run.id) },
    box("row-title", element("b", { className: "brief", dir: "auto" }, run.prompt || run.id), stateBadge(run)),
    facts(session && shortId(session), run.model, ago(run.startedAt), runTime(run), tokens, run.prompt && shortId(run.id)),
    reason(run),
  ));
}

export const runRows = (/** @type {Run[]} */ runs) => (runs.length ? box("rows", ...runs.map(runRow)) : note("No such runs."));
