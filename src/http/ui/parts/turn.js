// One run in a conversation. It follows the run live, across restarts of the daemon and changes of the bearer.

import { ApiError, AwayError, call, events, post, runPath } from "../lib/api.js";
import { now } from "../lib/clock.js";
import { box, button, element, facts, note } from "../lib/dom.js";
import { ago, count } from "../lib/format.js";
import { runLink } from "../lib/links.js";
import { Problem, explain } from "../lib/problem.js";
import { refreshNow } from "../lib/pulse.js";
import { owned, show } from "../lib/show.js";
import { Changes } from "./changes.js";
import { Items, bubble } from "./items.js";
import { reason, runTime, stateBadge } from "./run_state.js";
import { Transcript } from "./transcript.js";

const DRAW_MS = 50;
/** How long after its end a run's last words are still scrolled to. */
const FRESH_MS = 5000;
/** A connection can die without a word. A stream that stays behind its run for this long is opened again. */
const STALL_MS = 3000;

export class Turn {
  node = owned(element("article", { className: "turn" }));
  /** @type {Run} */
  run;
  changes;
  /** @type {string | null} */
  #prompt;
  /** @type {Transcript} */
  #transcript;
  #items = new Items();
  #problem = new Problem();
  #closed;
  /** Set while the run is being read. @type {AbortController | null} */
  #reading = null;
  #readFailure = "";
  #drawTimer = 0;
  #stallTimer = 0;

  /** @param {RunRecord} record @param {AbortSignal} closed */
  constructor(record, closed) {
    [this.run, this.#prompt, this.#transcript] = [record.run, record.prompt, new Transcript(record)];
    this.changes = new Changes(record.run.id);
    this.#closed = closed;
    // A browser has six connections to a host, and tabs that wait for hours would use them up.
    document.addEventListener("visibilitychange", () => document.hidden && this.#reading?.abort(), { signal: closed });
    closed.addEventListener("abort", () => this.#reading?.abort());
    this.#draw();
  }

  /** The part that a reader who follows the run should have in view. Once it has ended, that is not its diff. */
  get tail() {
    const { endedAt, status } = this.run;
    if (endedAt === null) return this.node;
    return now() - endedAt > FRESH_MS ? null : status === "done" ? this.#items.node : this.node;
  }

  /**
   * Called at each refresh, which is also what takes up a broken stream again.
   * @param {Run} run @param {boolean} isNext False for a turn that waits behind another, and so needs no stream yet.
   */
  update(run, isNext) {
    if (this.run.terminal) return this.#draw();
    // The end is taken only from a record, which has all the output too.
    if (!run.terminal) this.run = run;
    if (this.#reading && (run.terminal || run.lastSeq > this.#transcript.lastSeq)) {
      this.#stallTimer ||= setTimeout(() => this.#reading?.abort(), STALL_MS);
    }
    if ((isNext || run.terminal) && !this.#reading && !document.hidden && !this.#closed.aborted) this.#read();
    this.#draw();
  }

  async #read() {
    const reading = (this.#reading = new AbortController());
    try {
      await this.#loadRecord();
      if (!this.run.terminal) await this.#follow(reading.signal);
      this.#readFailure = "";
    } catch (error) {
      // The page as a whole tells of an absent daemon or a wrong bearer. A fast run can outrun its replay.
      const isPassing = error instanceof AwayError || (error instanceof ApiError && (error.needsBearer || error.status === 410));
      this.#readFailure = isPassing ? "" : explain(error);
    }
    reading.abort();
    this.#noteProgress();
    this.#reading = null;
    this.#draw();
  }

  async #loadRecord() {
    /** @type {RunRecord} */
    const record = await call(runPath(this.run.id, "/record"));
    [this.run, this.#prompt, this.#transcript] = [record.run, record.prompt, new Transcript(record)];
    this.#readFailure = "";
    this.#draw();
    if (record.run.terminal && !this.#closed.aborted) this.#ended();
  }

  async #follow(/** @type {AbortSignal} */ signal) {
    for await (const { seq, data } of events(runPath(this.run.id, `/events?after=${this.#transcript.lastSeq}`), signal)) {
      this.#noteProgress();
      if (seq <= this.#transcript.lastSeq) continue;
      /** @type {Chunk} */
      const chunk = JSON.parse(data);
      this.#transcript.add(seq, chunk);
      this.#drawTimer ||= setTimeout(() => this.#draw(), DRAW_MS);
      // The record has an interaction whole, with its times and its response.
      if (chunk.bridge?.type.startsWith("interaction")) {
        await this.#loadRecord();
        if (this.run.terminal) return;
        refreshNow();
      }
    }
    await this.#loadRecord();
  }

  #noteProgress() {
    clearTimeout(this.#stallTimer);
    this.#stallTimer = 0;
  }

  #ended() {
    this.#problem.say();
    if (this.run.cwd) this.changes.reveal();
    refreshNow();
  }

  #draw() {
    const { run } = this;
    const { items, isTruncated } = this.#transcript;
    clearTimeout(this.#drawTimer);
    this.#drawTimer = 0;
    this.#items.draw(items, !run.terminal && !run.waitingFor);
    const usage = run.usage && `${count(run.usage.prompt_tokens)} tokens in, ${count(run.usage.completion_tokens)} out`;
    const cancel = () => this.#problem.attempt(() => post(runPath(run.id, "/cancel")));
    const hasExpired = run.terminal && run.resultExpiresAt === null;
    // The boxes that may be empty keep each part in its place, so that none is drawn into another's element.
    show(
      this.node,
      box("slot", this.#prompt && bubble(this.#prompt)),
      box("slot", isTruncated && note("Only the end is shown."), hasExpired && note("Its output has expired.")),
      this.#items.node,
      box("slot", reason(run), this.#readFailure && box("reason bad", this.#readFailure)),
      run.cwd && !run.queued && this.changes.node,
      box(
        "bar",
        facts(stateBadge(run), run.model, ago(run.startedAt), runTime(run), usage),
        element("a", { className: "origin", href: runLink(run.id), ariaLabel: `Link to the run ${run.id}` }, "Link"),
        !run.terminal && button("Cancel run", cancel, "danger"),
      ),
      this.#problem.node,
    );
  }
}
