// The form that sends a prompt, and opens its run in the viewer.

import { ApiError, call, send } from "./api.js";
import { element, find, findAs, show } from "./dom.js";
import { linkTo, open } from "./viewer.js";

const form = findAs("#prompt", HTMLFormElement);
const model = findAs("[name=model]", HTMLInputElement);
const session = findAs("[name=session]", HTMLInputElement);
const text = findAs("[name=text]", HTMLTextAreaElement);
let isSending = false;

export function startPrompt(/** @type {() => void} */ onChange) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!isSending) submit(onChange);
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
}

export async function listModels() {
  /** @type {Page<{ id: string }>} */
  const models = await call("v1/models?all=1");
  const ids = models.data.map((model) => model.id);
  show(find("#models"), ...ids.map((value) => element("option", { value })));
  // `echo` costs nothing. Setting the default leaves alone what the user has typed.
  model.defaultValue = ids.find((id) => id === "echo/slow") ?? ids[0] ?? "";
}

async function submit(/** @type {() => void} */ onChange) {
  const [button, problem, controller] = [find("#prompt button"), find("#prompt .problem"), new AbortController()];
  const messages = [{ role: "user", content: text.value }];
  const name = session.value.trim();
  // `session_id` or `mode` asks for an agent. A session is sent no `mode`, so that it keeps its own.
  const body = { model: model.value, ...(name ? { session_id: name } : { mode: "byob" }), messages, stream: true };
  isSending = true;
  show(button, "Starting…");
  show(problem);
  try {
    const response = await send("v1/chat/completions", { method: "POST", body, signal: controller.signal });
    if (!response.ok) throw await ApiError.of(response);
    const id = response.headers.get("X-Run-Id") ?? "";
    history.pushState(null, "", linkTo(id));
    open(id, onChange, { response, controller });
    if (text.value === messages[0].content) text.value = "";
    find("#viewer").scrollIntoView({ block: "nearest" });
  } catch (error) {
    show(problem, error instanceof ApiError ? error.message : "The daemon did not answer. Look for the run before you send it again.");
  }
  isSending = false;
  show(button, "Send");
  onChange();
}
