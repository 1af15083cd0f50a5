// Shows the run that the URL's fragment names, and follows it live across restarts of the daemon.

import { ApiError, call, frames, runPath, send } from "./api.js";
import { element, find, show } from "./dom.js";
import { Output } from "./output.js";
import { statusBadge, count, runDuration } from "./format.js";

const RETRY_MS = 500;

/** @typedef {{ response?: Response, controller: AbortController }} Stream */
/** @typedef {Stream & { id: string, cursor: string | number, output: Output, hasEnded?: boolean }} Viewing */

/** @type {Viewing | null} */
let current = null;

export const linkTo = (/** @type {string} */ id) => `#${new URLSearchParams({ run: id })}`;

/** `onChange` is called when a run has ended or been cancelled. @param {() => void} onChange */
export function startViewer(onChange) {
  addEventListener("hashchange", () => openLinked(onChange));
  find("#close-viewer").addEventListener("click", () => {
    const link = [...find("#runs").querySelectorAll("a")].find((it) => it.hash === location.hash);
    history.pushState(null, "", location.pathname);
    close();
    (link ?? find("#run-filter")).focus();
  });
  find("#cancel").addEventListener("click", () => {
    find("#viewer-title").focus();
    if (current) call(runPath(current.id, "/cancel"), "POST").then(onChange, showError);
  });
}

export function openLinked(/** @type {() => void} */ onChange) {
  const id = new URLSearchParams(location.hash.slice(1)).get("run");
  if (!id) return close();
  if (id === current?.id) return;
  open(id, onChange);
  find("#viewer-title").focus();
}

/** The caller passes `stream` if it has opened the run's stream already. @param {string} id @param {() => void} onChange @param {Stream} stream */
export function open(id, onChange, stream = { controller: new AbortController() }) {
  close();
  const viewing = (current = { id, cursor: "0", output: new Output(find("#output")), ...stream });
  find("#viewer").hidden = false;
  show(find("#viewer-title"), id);
  show(find("#run-facts"));
  showError();
  refreshViewer();
  follow(viewing).catch((error) => viewing === current && showError(error)).then(onChange);
}

export async function refreshViewer() {
  const viewing = current;
  if (!viewing || viewing.hasEnded) return;
  /** An error is ignored here, since reading the stream reports it. @type {Run | null} */
  const run = await call(runPath(viewing.id)).catch(() => null);
  if (!run || viewing !== current || viewing.hasEnded) return;
  viewing.hasEnded = run.terminal;
  const usage = run.usage && `${count(run.usage.prompt_tokens)} tokens in, ${count(run.usage.completion_tokens)} out`;
  const facts = [run.model, run.sessionId && `session ${run.sessionId}`, runDuration(run), usage].filter(Boolean);
  show(find("#run-facts"), statusBadge(run), element("span", { className: "quiet" }, ` · ${facts.join(" · ")}`));
  find("#cancel").hidden = run.terminal;
  if (run.status === "error") showError(run.error);
}

function close() {
  current?.controller.abort();
  current?.output.close();
  current = null;
  find("#viewer").hidden = find("#cancel").hidden = true;
}

/** @param {{ message: string } | null} [error] */
function showError(error) {
  show(find("#viewer .problem"), error?.message);
}

async function follow(/** @type {Viewing} */ viewing) {
  while (viewing === current) {
    try {
      if (await read(viewing)) return;
    } catch (error) {
      // Any other error means that the daemon is down, or that a proxy says so, and is retried.
      if (error instanceof ApiError && error.status < 500) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Resolves to whether it has read the run to its end. @param {Viewing} viewing @returns {Promise<boolean>} */
async function read(viewing) {
  const { id, cursor, output, controller, response: opened } = viewing;
  viewing.response = undefined;
  const response = opened ?? (await send(runPath(id, `/events?after=${cursor}`), { signal: controller.signal }));
  if (response.status === 410) return catchUp(viewing);
  if (!response.ok) throw await ApiError.of(response);
  for await (const frame of frames(response)) {
    if (frame.data === "[DONE]") return true;
    output.addChunk(JSON.parse(frame.data));
    viewing.cursor = frame.id ?? viewing.cursor;
  }
  return false;
}

/** Shows the answer of a run whose events have expired. @param {Viewing} viewing */
async function showResult({ id, output, controller }) {
  const response = await send(runPath(id, "/result"), { signal: controller.signal });
  if (response.status === 410) return output.add("note", "Its output has expired.");
  /** @type {RunResult} */
  const { choices, error } = await response.json();
  output.addChunk({ choices: [{ delta: { content: choices?.[0]?.message.content ?? error?.partial_content } }] });
}

/** Goes on after the events at the cursor have been dropped. @param {Viewing} viewing */
async function catchUp(viewing) {
  /** @type {Run} */
  const { replay, terminal } = await call(runPath(viewing.id));
  if (replay.expired) {
    await showResult(viewing);
    return true;
  }
  viewing.output.add("note", "\nEarlier events are no longer kept. `cli-bridge runs show` has the whole answer.");
  // The oldest event of a fast run would be gone again by the next request.
  viewing.cursor = terminal ? replay.firstAvailableSeq - 1 : replay.lastSeq;
  return read(viewing);
}
