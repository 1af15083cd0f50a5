// The form that takes over a session which the user began by hand in a CLI.

import { post } from "../lib/api.js";
import { box, element, fold, note } from "../lib/dom.js";
import { field, form, nameInput } from "../lib/form.js";
import { sessionLink } from "../lib/links.js";
import { LABELS, Problem } from "../lib/problem.js";

export function adoptionForm() {
  const controls = {
    session_id: nameInput({ required: true }),
    cwd: nameInput({ placeholder: "Where you began it" }),
    internal_id: nameInput({ placeholder: "The latest in that directory" }),
  };
  const [problem, buttons] = [new Problem(), box("actions", element("button", { className: "primary" }, "Adopt"))];

  async function adopt() {
    const given = Object.entries(controls).map(([name, { value }]) => [name, value.trim() || null]);
    /** @type {{ session_id: string, harness: string }} */
    const { session_id: name, harness } = await post("v1/adoptions", Object.fromEntries(given));
    location.hash = sessionLink({ name, harness, key: null });
  }

  return fold("", ["Adopt a session that you began by hand"], form(
    "card",
    problem,
    () => problem.attempt(adopt, buttons),
    note("Quit the CLI first. The bridge then goes on with that session."),
    box("pair", field(LABELS.session_id, controls.session_id), field(LABELS.cwd, controls.cwd), field(LABELS.internal_id, controls.internal_id)),
    problem.node,
    buttons,
  ));
}
