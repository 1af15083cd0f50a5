// The inbox: what waits for the user, then what is under way and what has just ended.

import { call } from "../lib/api.js";
import { box, heading, linkButton, note, section } from "../lib/dom.js";
import { keyed, owned, show } from "../lib/show.js";
import { PendingInteraction } from "../parts/interaction.js";
import { drawQuotas } from "../parts/quota.js";
import { runRows } from "../parts/run_state.js";
import { drawDialog } from "../parts/terminals.js";

const MAX_UNDER_WAY = 100;
const ENDED_ROWS = 5;

/** @param {string} title @param {Run[]} runs */
const runSection = (title, runs) => runs.length > 0 && keyed(title, section(title, runRows(runs)));

/** @returns {View} */
export function inboxView() {
  const [forms, rest] = [owned(box("stack")), box("view")];
  /** @type {Map<string, PendingInteraction>} */
  let pending = new Map();

  /** @param {Interaction[]} interactions @param {Run[]} runs */
  function drawForms(interactions, runs) {
    const old = pending;
    pending = new Map(interactions.map((it) => [it.id, old.get(it.id) ?? new PendingInteraction(it, true)]));
    const oldOrder = [...old.keys()];
    [...pending].forEach(([id, form], index) => {
      if (oldOrder[index] !== id) form.pause();
      form.drawFacts(runs.find((run) => run.id === interactions[index].run_id));
    });
    show(forms, ...[...pending.values()].map(({ node }) => node));
  }

  return {
    title: "Inbox",
    node: box("view", heading("Inbox"), forms, rest),
    async refresh({ interactions, terminals }) {
      /** @type {[Page<Run>, Page<Run>, Page<Quota>]} */
      const [unfinished, latest, quotas] = await Promise.all([
        call(`v1/runs?status=running&limit=${MAX_UNDER_WAY}`),
        call(`v1/runs?limit=${4 * ENDED_ROWS}`),
        call("v1/quota"),
      ]);
      if (interactions) drawForms(interactions.data, unfinished.data);
      const dialogs = terminals?.data.filter((it) => it.question) ?? [];
      const isClear = interactions?.data.length === 0 && !dialogs.length;
      show(
        rest,
        isClear && keyed("clear", box("card empty", note("Nothing waits for you."), linkButton("Start work", "#/start", "primary"))),
        interactions?.has_more && note("More wait behind these."),
        dialogs.length > 0 && keyed("dialogs", section("Terminals at a dialog", ...dialogs.map(drawDialog))),
        runSection("Waiting for a limit", unfinished.data.filter((run) => run.waitingFor === "limit")),
        runSection("Under way", unfinished.data.filter((run) => !run.waitingFor)),
        unfinished.has_more && note(`Only the latest ${MAX_UNDER_WAY} unfinished runs are shown.`),
        runSection("Ended lately", latest.data.filter((run) => run.terminal).slice(0, ENDED_ROWS)),
        drawQuotas(quotas.data),
      );
    },
  };
}
