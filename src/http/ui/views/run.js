// One run, with the way to its session.

import { call, runPath } from "../lib/api.js";
import { box, facts, heading, linkButton } from "../lib/dom.js";
import { runLink, sessionLink, sessionOf } from "../lib/links.js";
import { show } from "../lib/show.js";
import { Composer } from "../parts/composer.js";
import { followEnd } from "../parts/scrolling.js";
import { Turn } from "../parts/turn.js";

/** @param {string} id @param {AbortSignal} closed @returns {View} */
export function runView(id, closed) {
  const [about, turns] = [box("bar"), box("turns")];
  /** @type {Turn | null} */
  let turn = null;
  const composer = new Composer(runLink(id), (newRunId) => {
    const session = turn && sessionOf(turn.run);
    if (newRunId && session && !closed.aborted) location.hash = sessionLink(session);
  });
  followEnd(turns, () => turn?.tail, closed);

  return {
    title: `Run ${id}`,
    node: box("view conversation", box("stack", heading(`Run ${id}`), about), turns, composer.node),
    async refresh({ health }) {
      if (!turn) {
        turn = new Turn(await call(runPath(id, "/record")), closed);
        show(turns, turn.node);
        if (turn.run.terminal && turn.run.cwd) turn.changes.reveal();
      }
      turn.update(await call(runPath(id)), true);
      const { run } = turn;
      // An upstream keeps no conversation here, so a reply to it would begin from nothing.
      const isUpstream = health.backends.some(({ harness, supports }) => harness === run.harness && !supports);
      const session = isUpstream ? null : sessionOf(run);
      show(
        about,
        facts(session && `in ${session.name}`, run.cwd),
        box("actions", session && linkButton("Whole session", sessionLink(session)), run.cwd && linkButton("Files", runLink(id, "/files"))),
      );
      // A key's session is not the owner's to add to.
      const reply = session && !session.key ? { session_id: session.name, harness: session.harness, model: run.alias ?? run.model } : undefined;
      composer.aim({ active: run.terminal || isUpstream ? undefined : run, reply });
    },
  };
}
