// A session as a conversation.

import { ApiError, call, sessionPath, withQuery } from "../lib/api.js";
import { box, button, code, facts, fold, heading, linkButton, note } from "../lib/dom.js";
import { shellWord } from "../lib/format.js";
import { runLink, sessionLink } from "../lib/links.js";
import { Problem } from "../lib/problem.js";
import { owned, show } from "../lib/show.js";
import { Composer } from "../parts/composer.js";
import { drawByHand, drawUncovered } from "../parts/messages.js";
import { followEnd, scrollToEnd } from "../parts/scrolling.js";
import { Turn } from "../parts/turn.js";

const TURNS_AT_ONCE = 20;

/** @param {SessionName} name @param {SessionDetail} session */
function drawAbout(name, { harness, cwd, worktree, permissions }) {
  const fork = withQuery("#/start", { fork: name.name, harness });
  const open = `cli-bridge sessions open ${shellWord(name.name)}`;
  return [
    box(
      "bar",
      facts(harness, name.key && `key ${name.key}`, cwd, worktree && "own worktree", permissions && `permissions: ${permissions}`),
      box("actions", linkButton("Files", sessionLink(name, "/files")), !name.key && linkButton("Fork", fork)),
    ),
    !name.key && fold("", ["Take over in a terminal"], note("Run ", code(open), " on the bridge's machine.")),
  ];
}

/** @param {SessionName} name @param {AbortSignal} closed @returns {View} */
export function sessionView(name, closed) {
  const { harness, key } = name;
  const [about, history, list, problem] = [box("stack"), owned(box("stack")), box("turns"), new Problem()];
  const composer = new Composer(sessionLink(name), scrollToEnd);
  /** Oldest first. @type {Turn[]} */
  let turns = [];
  /** @type {SessionDetail | null} */
  let session = null;
  /** The runs' ids and statuses when the session was last read. Reading it is costly, so it waits for a change. @type {string | null} */
  let readAt = null;
  let hasEarlier = false;
  // The user may have been away in the CLI itself, whose turns make no run.
  document.addEventListener("visibilitychange", () => (readAt = null), { signal: closed });
  followEnd(list, () => turns.at(-1)?.tail, closed);

  /** @param {string} [before] @returns {Promise<SessionDetail>} */
  const read = (before) => call(withQuery(sessionPath(name.name), { harness, key, limit: TURNS_AT_ONCE, before }));

  async function readLatest() {
    const latest = (session = await read());
    const known = new Map(turns.map((turn) => [turn.run.id, turn]));
    const earlier = turns.slice(0, Math.max(0, turns.findIndex(({ run }) => run.id === latest.runs[0]?.run.id)));
    turns = [...earlier, ...latest.runs.map((record) => known.get(record.run.id) ?? new Turn(record, closed))];
    if (!earlier.length) hasEarlier = latest.has_more;
    const last = turns.at(-1);
    if (last?.run.terminal && last.run.cwd && !known.has(last.run.id)) last.changes.reveal();
    show(about, ...drawAbout(name, latest));
    drawHistory(latest);
  }

  async function readEarlier() {
    const page = await read(turns[0].run.id);
    turns = [...page.runs.map((record) => new Turn(record, closed)), ...turns];
    hasEarlier = page.has_more;
    drawHistory(page);
  }

  function drawHistory(/** @type {SessionDetail} */ detail) {
    const runs = turns.map(({ run }) => run);
    const earlier = hasEarlier ? button("Show earlier turns", () => problem.attempt(readEarlier)) : drawUncovered(detail, runs);
    show(history, earlier, problem.node);
    let since = hasEarlier ? (runs[0]?.startedAt ?? 0) : 0;
    const parts = turns.flatMap(({ run, node }) => {
      const before = drawByHand(detail, since, run.endedAt ?? Infinity);
      since = run.endedAt ?? Infinity;
      return [before, node];
    });
    show(list, history, ...parts, drawByHand(detail, since, Infinity));
  }

  return {
    title: name.name,
    node: box("view conversation", box("stack", heading(name.name), about), list, composer.node),
    async refresh() {
      /** @type {Page<Run>} */
      const { data: runs } = await call(withQuery("v1/runs", { session_id: name.name, harness, key, limit: TURNS_AT_ONCE }));
      const [isFirst, state] = [!session, runs.map(({ id, status }) => `${id} ${status}`).join()];
      try {
        if (state !== readAt) await readLatest();
      } catch (error) {
        // A first run that fails before it starts leaves no session, and an upstream's run has none.
        if (!(error instanceof ApiError && error.status === 404 && runs.length && !closed.aborted)) throw error;
        return location.replace(runLink(runs[0].id));
      }
      readAt = state;
      const current = turns.map((turn) => runs.find(({ id }) => id === turn.run.id) ?? turn.run);
      const active = current.find((run) => !run.terminal);
      turns.forEach((turn, index) => turn.update(current[index], current[index] === active));
      const last = turns.at(-1)?.run;
      const model = last?.alias ?? last?.model ?? session?.metadata.model ?? session?.harness ?? "";
      // A key's session is not the owner's to add to.
      composer.aim({ active, reply: key ? undefined : { session_id: name.name, harness, model } });
      if (isFirst && !active && turns.length > 1 && !closed.aborted) turns.at(-1)?.node.scrollIntoView();
    },
  };
}
