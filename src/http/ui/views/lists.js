// The lists of all runs and of all sessions.

import { call } from "../lib/api.js";
import { box, element, facts, heading, note, section } from "../lib/dom.js";
import { select } from "../lib/form.js";
import { ago, plural } from "../lib/format.js";
import { sessionLink } from "../lib/links.js";
import { Pager } from "../lib/pager.js";
import { keyed, show } from "../lib/show.js";
import { adoptionForm } from "../parts/adoption.js";
import { runRows, stateBadge } from "../parts/run_state.js";

/** @returns {View} */
export function runsView() {
  /** @type {Pager<Run>} */
  const pager = new Pager();
  const rows = box("stack");
  const filter = select([["", "All"], ["running", "Unfinished"], ["waiting", "Waiting"], ["error", "Failed"], ["done", "Done"], ["cancelled", "Cancelled"]]);
  filter.ariaLabel = "Which runs";
  filter.addEventListener("change", () => pager.turnTo([]));
  return {
    title: "Runs",
    node: box("view", box("bar", heading("Runs"), filter), rows, pager.node),
    async refresh() {
      const chosen = filter.value;
      show(rows, runRows(await pager.load("v1/runs", chosen === "waiting" ? { state: chosen } : { status: chosen })));
    },
  };
}

/** @param {Session} session @param {Run[]} runs The latest ones, newest first. */
function sessionRow({ externalId: name, harness, turns, lastUsedAt, cwd, worktree }, runs) {
  const run = runs.find((it) => it.sessionId === name && it.harness === harness);
  return keyed(`${harness}/${name}`, element(
    "a",
    { className: "row", href: sessionLink({ name, harness, key: null }) },
    box("row-title", element("b", { className: "brief", dir: "auto" }, name), run && stateBadge(run)),
    run?.prompt && element("p", { className: "brief", dir: "auto" }, run.prompt),
    facts(harness, plural(turns, "turn"), ago(lastUsedAt), cwd, worktree && "own worktree"),
  ));
}

const worktreeRow = (/** @type {Worktree} */ { id, path, repository, branch, kept_because }) =>
  keyed(id, box("row", element("b", {}, branch), facts(repository, path), note(kept_because)));

/** @returns {View} */
export function sessionsView() {
  /** @type {Pager<Session>} */
  const pager = new Pager();
  const [rows, leftovers] = [box("stack"), box("stack")];
  return {
    title: "Sessions",
    node: box("view", heading("Sessions"), rows, pager.node, adoptionForm(), leftovers),
    async refresh() {
      /** @type {[Session[], Page<Run>, Page<Worktree>]} */
      const [sessions, runs, worktrees] = await Promise.all([pager.load("v1/sessions"), call("v1/runs?key=owner"), call("v1/worktrees")]);
      show(rows, sessions.length ? box("rows", ...sessions.map((it) => sessionRow(it, runs.data))) : note("There is no named session yet."));
      const kept = worktrees.data.filter((it) => it.kept_because).map(worktreeRow);
      show(leftovers, kept.length > 0 && section("Worktrees that have outlived their sessions", box("rows", ...kept)));
    },
  };
}
