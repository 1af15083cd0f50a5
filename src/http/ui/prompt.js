// The box in which to try a prompt.

import { Refusal, call, send } from "./api.js";
import { element, find, show } from "./dom.js";
import { linkTo, open } from "./viewer.js";

const form = find("#prompt");
let isSending = false;

export function startPrompt(changed) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!isSending) submit(changed);
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
}

export async function offerModels() {
  const ids = (await call("v1/models")).data.map((model) => model.id);
  show(find("#models"), ...ids.map((value) => element("option", { value })));
  // The one that costs nothing. What the user has typed is left alone.
  form.elements.model.defaultValue = ids.find((id) => id === "echo/slow") ?? ids[0] ?? "";
}

async function submit(changed) {
  const { model, session, text } = form.elements;
  const [button, problem, controller] = [find("#prompt button"), find("#prompt .problem"), new AbortController()];
  const messages = [{ role: "user", content: text.value }];
  const name = session.value.trim();
  // Either field asks for an agent. A session keeps the mode that it has.
  const body = { model: model.value, ...(name ? { session_id: name } : { mode: "byob" }), messages, stream: true };
  isSending = true;
  show(button, "Starting…");
  show(problem);
  try {
    const response = await send("v1/chat/completions", { method: "POST", body, signal: controller.signal });
    if (!response.ok) throw await Refusal.of(response);
    const id = response.headers.get("X-Run-Id");
    history.pushState(null, "", linkTo(id));
    open(id, changed, { response, controller });
    if (text.value === messages[0].content) text.value = "";
    find("#viewer").scrollIntoView({ block: "nearest" });
  } catch (error) {
    show(problem, error instanceof Refusal ? error.message : "The daemon did not answer. Look for the run before you send it again.");
  }
  isSending = false;
  show(button, "Send");
  changed();
}
