// A session as a conversation.

import { ApiError, call, sessionPath, withQuery } from "../lib/api.js";
import { box, button, code, facts, fold, heading, linkButton, note } from "../lib/dom.js";
import { plural, shellWord } from "../lib/format.js";
import { runLink, sessionLink } from "../lib/links.js";
import { Markdown } from "../lib/markdown.js";
import { Problem } from "../lib/problem.js";
import { owned, show } from "../lib/show.js";
import { Composer } from "../parts/composer.js";
import { bubble } from "../parts/items.js";
import { followEnd, scrollToEnd } from "../parts/scrolling.js";
import { Turn } from "../parts/turn.js";

const TURNS_AT_ONCE = 20;
const MAX_MESSAGES = 200;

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

/** The session's own messages, which also cover turns that have no run: forked, adopted, typed by hand or expired. @param {Message[]} messages */
function drawMessages(messages) {
  const nodes = messages.slice(-MAX_MESSAGES).map(({ role, text }) => {
    if (role !== "assistant") return bubble(text, role === "user" ? "" : role);
    const markdown = new Markdown();
    markdown.set(text);
    return markdown.node;
  });
  return box("turn", messages.length > MAX_MESSAGES && note(`Only the last ${MAX_MESSAGES} are shown.`), ...nodes);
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
    drawHistory();
  }

  async function readEarlier() {
    const page = await read(turns[0].run.id);
    turns = [...page.runs.map((record) => new Turn(record, closed)), ...turns];
    hasEarlier = page.has_more;
    drawHistory();
  }

  function drawHistory() {
    const messages = session?.messages ?? [];
    const prompts = messages.filter(({ role }) => role === "user").length;
    const answered = turns.filter(({ run }) => run.status === "done" && run.resultExpiresAt !== null).length;
    const all = !hasEarlier && prompts > answered && drawMessages(messages);
    show(
      history,
      hasEarlier && button("Show earlier turns", () => problem.attempt(readEarlier)),
      all && (turns.length ? fold("tool", [`The session's ${plural(messages.length, "message")}`], all) : all),
      problem.node,
    );
    show(list, history, ...turns.map(({ node }) => node));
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
      composer.aim({ active, reply: key ? undefined : { session_id: name.name, model } });
      if (isFirst && !active && turns.length > 1 && !closed.aborted) turns.at(-1)?.node.scrollIntoView();
    },
  };
}
