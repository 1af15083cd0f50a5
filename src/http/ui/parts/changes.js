// What a run has changed, as a fold that loads its diff when it is opened.

import { call, runPath } from "../lib/api.js";
import { drawLines, parseDiff, tally } from "../lib/diff.js";
import { box, button, code, element, fold, note } from "../lib/dom.js";
import { exact, exactBlock } from "../lib/exact.js";
import { plural, sum } from "../lib/format.js";
import { Problem, explain } from "../lib/problem.js";
import { owned, show } from "../lib/show.js";

/** Files are unfolded until this many lines are on show, and a longer one is drawn in steps of this size. */
const LINES_AT_ONCE = 500;

/** @param {import("../lib/diff.js").FileDiff} file @param {boolean} isOpen */
function drawFile({ path, detail, lines }, isOpen) {
  const signed = (/** @type {string} */ sign) => lines.filter(({ text }) => text[0] === sign).length;
  const name = element("span", { className: "path" }, exact(path), detail && element("small", {}, " ", exact(detail)));
  const node = owned(fold("file", [name, lines.length > 0 && tally(signed("+"), signed("-"))]));
  let drawn = 0;
  const more = button("Show more lines", () => {
    more.before(drawLines(lines.slice(drawn, (drawn += LINES_AT_ONCE))));
    more.hidden = drawn >= lines.length;
  });
  node.append(more);
  node.addEventListener("toggle", () => drawn || more.click());
  node.open = isOpen;
  return node;
}

export class Changes {
  #runId;
  #summary = element("span", { className: "gist" });
  #body = box("stack");
  #problem = new Problem();
  node = owned(fold("tool changes", [element("b", {}, "Changes"), this.#summary], this.#body, this.#problem.node));
  /** @type {RunDiff | null} */
  #shown = null;

  constructor(/** @type {string} */ runId) {
    this.#runId = runId;
    this.node.addEventListener("toggle", () => this.node.open && !this.#shown?.is_final && this.#reload());
  }

  /** For the latest run, once it has ended: unfolds its diff, or takes the fold away if nothing has changed. */
  async reveal() {
    try {
      await this.#load();
      const hasChanges = Boolean(this.#shown?.files.length || this.#shown?.truncated);
      [this.node.open, this.node.hidden] = [hasChanges, !hasChanges];
    } catch (error) {
      // Many runs can have no diff. The reason waits inside the fold.
      show(this.#body, note(explain(error)));
    }
  }

  #reload() {
    if (!this.#shown) show(this.#body);
    this.#problem.attempt(() => this.#load(), this.node);
  }

  async #load() {
    /** @type {RunDiff} */
    const loaded = await call(runPath(this.#runId, "/diff"));
    // The diff of the run's end may have overtaken this one.
    if (this.#shown?.is_final) return;
    const { diff, files, truncated, branch, is_final } = (this.#shown = loaded);
    const totals = tally(sum(files, (file) => file.additions), sum(files, (file) => file.deletions));
    show(this.#summary, ...(files.length ? [`${plural(files.length, "file")} `, totals] : ["none"]));
    const parsed = parseDiff(diff);
    const paths = new Set(parsed.map(({ path }) => path));
    const leftOut = truncated ? files.map(({ path }) => path).filter((path) => !paths.has(path)) : [];
    let room = LINES_AT_ONCE;
    show(
      this.#body,
      branch && note("On the branch ", code(branch)),
      ...parsed.map((file) => drawFile(file, (room -= file.lines.length + 1) >= 0)),
      !files.length && !truncated && note("No file has changed."),
      truncated && note("A limit on size has left out some of the changes."),
      leftOut.length > 0 && fold("", [`${plural(leftOut.length, "file")} left out`], exactBlock(leftOut.join("\n"))),
      !is_final && box("bar", note("The run has not ended."), button("Look again", () => this.#reload())),
    );
  }
}
