// The form that starts work.

import { ApiError, call, post } from "../lib/api.js";
import { box, element, fold, heading } from "../lib/dom.js";
import { Picker, field, form, nameInput, select, setOptions, tick } from "../lib/form.js";
import { runLink, sessionLink, sessionOf } from "../lib/links.js";
import { Once } from "../lib/once.js";
import { LABELS, PERMISSIONS, Problem, relabel } from "../lib/problem.js";

/** Where the choices of the last start are kept, as the defaults of the next. */
const CHOICES_KEY = "cli-bridge.choices";
const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/** @typedef {import("../lib/form.js").Option} Option */

const same = (/** @type {string} */ value) => /** @type {Option} */ ([value, value]);

/** @param {string} session_id @param {string | null} harness @returns {Option} */
const forkOption = (session_id, harness) => [JSON.stringify({ session_id, harness }), harness ? `${session_id} (${harness})` : session_id];

// The prompt outlasts a look at another view.
const prompt = element("textarea", { rows: 5, required: true, dir: "auto" });
const once = new Once();

/** @param {URLSearchParams} query @param {AbortSignal} closed @returns {View} */
export function startView(query, closed) {
  const last = new URLSearchParams(localStorage.getItem(CHOICES_KEY) ?? "");
  const forked = query.get("fork");
  const linkedFork = forked === null ? [] : [forkOption(forked, query.get("harness"))];
  const controls = {
    prompt,
    cwd: new Picker(LABELS.cwd, "Another directory"),
    worktree: element("input", { type: "checkbox" }),
    model: new Picker(LABELS.model, "Another model"),
    permissions: select([["", "As the harness is set"], ...Object.entries(PERMISSIONS)]),
    effort: select([["", "The model's default"], ...EFFORTS.map(same)]),
    session_id: nameInput({ placeholder: "Named after the run" }),
    fork_from: select([...linkedFork, ["", "Nothing"]]),
    on_limit: select([["", "Wait, then go on"], ["fail", "Fail"]]),
  };
  // A fork has its source's permissions unless others are chosen for it.
  controls.permissions.value = (forked === null && last.get("permissions")) || "";
  const labelled = (/** @type {"permissions" | "effort" | "session_id" | "fork_from" | "on_limit"} */ name) => field(LABELS[name], controls[name]);
  const more = fold("", ["More"], box("pair", labelled("effort"), labelled("on_limit"), labelled("fork_from")));
  more.open = forked !== null;
  const [problem, buttons] = [new Problem(), box("actions", element("button", { className: "primary" }, "Start"))];

  async function start() {
    const { cwd, worktree, model, permissions, effort, session_id, fork_from, on_limit } = controls;
    const choices = { cwd: cwd.value, model: model.value, permissions: permissions.value };
    const fields = { ...choices, prompt: prompt.value, effort: effort.value, session_id: session_id.value.trim(), on_limit: on_limit.value };
    const all = { ...fields, worktree: worktree.checked, fork_from: fork_from.value && JSON.parse(fork_from.value) };
    const body = Object.fromEntries(Object.entries(all).filter(([, value]) => value));
    /** @type {Run} */
    const run = await once.send(body, (run_id) => post("v1/runs", { ...body, run_id })).catch(pointAtField);
    localStorage.setItem(CHOICES_KEY, String(new URLSearchParams(choices)));
    if (prompt.value === fields.prompt) prompt.value = "";
    const session = sessionOf(run);
    if (!closed.aborted) location.hash = session ? sessionLink(session) : runLink(run.id);
  }

  /** @param {unknown} error @returns {never} */
  function pointAtField(error) {
    const name = error instanceof ApiError && error.body && relabel(error.body).field;
    const control = Object.entries(controls).find(([it]) => it === name)?.[1];
    more.open ||= control instanceof Node && more.contains(control);
    control?.focus();
    throw error;
  }

  /** The harnesses' states when the choices were last listed. @type {string | null} */
  let listedAt = null;
  return {
    title: "Start work",
    node: box("view", heading("Start work"), form(
      "card",
      problem,
      () => problem.attempt(start, buttons),
      field(LABELS.prompt, prompt),
      controls.cwd.node,
      tick(controls.worktree, LABELS.worktree, "The agent works on a git branch of its own, and leaves your files alone."),
      box("pair", controls.model.node, labelled("permissions"), labelled("session_id")),
      more,
      problem.node,
      buttons,
    )),
    async refresh({ health }) {
      const states = health.backends.map((it) => `${it.state} ${it.models}`).join();
      if (states === listedAt) return;
      /** @type {[Page<{ id: string }>, Page<{ path: string }>, Page<Session>]} */
      const [models, workspaces, sessions] = await Promise.all([call("v1/models"), call("v1/workspaces"), call("v1/sessions")]);
      listedAt = states;
      const [model, cwd] = [last.get("model"), forked === null && last.get("cwd")];
      const ids = new Set([...models.data.map(({ id }) => id), ...(model ? [model] : [])]);
      controls.model.offer([...ids].map(same), model ?? "");
      const none = forked === null ? "A new, empty directory" : "That of the forked session";
      controls.cwd.offer([["", none], ...workspaces.data.map(({ path }) => same(path))], cwd || "");
      const forks = new Map([["", "Nothing"], ...linkedFork, ...sessions.data.map((it) => forkOption(it.externalId, it.harness))]);
      setOptions(controls.fork_from, [...forks]);
    },
  };
}
