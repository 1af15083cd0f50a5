// One run, followed live across restarts of the daemon. The address's fragment names it.

import { Refusal, call, frames, runPath, send } from "./api.js";
import { element, find, show } from "./dom.js";
import { Output } from "./output.js";
import { condition, count, took } from "./words.js";

const RETRY_MS = 500;

let current = null;

export const linkTo = (id) => `#${new URLSearchParams({ run: id })}`;

/** `changed` is called when a run has ended or been cancelled. */
export function startViewer(changed) {
  addEventListener("hashchange", () => openLinked(changed));
  find("#close-viewer").addEventListener("click", () => {
    const link = [...document.querySelectorAll("#runs a")].find((it) => it.hash === location.hash);
    history.pushState(null, "", location.pathname);
    close();
    (link ?? find("#run-filter")).focus();
  });
  find("#cancel").addEventListener("click", () => {
    find("#viewer-title").focus();
    call(runPath(current.id, "/cancel"), { method: "POST" }).then(changed, complain);
  });
}

export function openLinked(changed) {
  const id = new URLSearchParams(location.hash.slice(1)).get("run");
  if (!id) return close();
  if (id === current?.id) return;
  open(id, changed);
  find("#viewer-title").focus();
}

/** `begun` is the run's stream, if the caller has it, with the controller that would abort it. */
export function open(id, changed, begun = { controller: new AbortController() }) {
  close();
  const viewing = (current = { id, cursor: "0", output: new Output(find("#output")), ...begun });
  find("#viewer").hidden = false;
  show(find("#viewer-title"), id);
  show(find("#run-facts"));
  complain();
  refreshViewer();
  follow(viewing).catch((error) => viewing === current && complain(error)).then(changed);
}

export async function refreshViewer() {
  const viewing = current;
  if (!viewing || viewing.hasEnded) return;
  // The stream tells of whatever is wrong.
  const run = await call(runPath(viewing.id)).catch(() => null);
  if (!run || viewing !== current || viewing.hasEnded) return;
  viewing.hasEnded = run.terminal;
  const usage = run.usage && `${count(run.usage.prompt_tokens)} tokens in, ${count(run.usage.completion_tokens)} out`;
  const facts = [run.model, run.sessionId && `session ${run.sessionId}`, took(run), usage].filter(Boolean);
  show(find("#run-facts"), condition(run), element("span", { className: "quiet" }, ` · ${facts.join(" · ")}`));
  find("#cancel").hidden = run.terminal;
  if (run.status === "error") complain(run.error);
}

function close() {
  current?.controller.abort();
  current?.output.close();
  current = null;
  find("#viewer").hidden = find("#cancel").hidden = true;
}

function complain(error) {
  show(find("#viewer .problem"), error?.message);
}

async function follow(viewing) {
  while (viewing === current) {
    try {
      if (await read(viewing)) return;
    } catch (error) {
      // Anything else is a daemon that has gone, or a proxy saying so.
      if (error instanceof Refusal && error.status < 500) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Resolves to whether it has read the run to its end. */
async function read(viewing) {
  const { id, cursor, output, controller, response: begun } = viewing;
  viewing.response = null;
  const response = begun ?? (await send(runPath(id, `/events?after=${cursor}`), { signal: controller.signal }));
  if (response.status === 410) return catchUp(viewing);
  if (!response.ok) throw await Refusal.of(response);
  for await (const frame of frames(response)) {
    if (frame.data === "[DONE]") return true;
    output.addChunk(JSON.parse(frame.data));
    viewing.cursor = frame.id ?? viewing.cursor;
  }
  return false;
}

/** A run's answer outlasts its events. */
async function showResult({ id, output, controller }) {
  const response = await send(runPath(id, "/result"), { signal: controller.signal });
  if (response.status === 410) return output.add("note", "Its output has expired.");
  const { choices, error } = await response.json();
  output.addChunk({ choices: [{ delta: { content: choices?.[0]?.message.content ?? error?.partial_content } }] });
}

async function catchUp(viewing) {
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
