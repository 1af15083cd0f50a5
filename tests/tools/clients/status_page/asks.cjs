// The inbox with several things in it: edits by the real claude and codex, and a terminal at a dialog.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { HOME, api, control, loses, press, say, sees, start, suitsEachScreen, touch, visit } = require("./support.cjs");

const cwd = path.join(HOME, "project");
const file = (name) => path.join(cwd, name);
const card = (page, session) => page.locator(".approval", { has: page.locator(".origin", { hasText: session }) });

async function showsEditsAsDiffs(page) {
  const edit = { file_path: file("a"), old_string: "old", new_string: "new" };
  const script = [`tool Read ${JSON.stringify({ file_path: file("a") })}`, `tool Edit ${JSON.stringify(edit)}`, "say edited"];
  await start("claude", `@@script ${JSON.stringify(script)}`, { session_id: "first", cwd, permissions: "ask" });
  await visit(page, "");
  await sees(card(page, "first"), ".diff", "-old+new");
  await sees(card(page, "first"), ".small-print", `in ${cwd}`);
  const patch = "shell apply_patch <<'E'\n*** Begin Patch\n*** Update File: b\n@@\n-old\n+new\n*** End Patch\nE";
  await start("codex", `@@script ${JSON.stringify([patch, "say patched"])}`, { session_id: "second", cwd, permissions: "ask" });
  await sees(card(page, "second"), ".diff .added", "+new");
  await sees(page, ".terminal", /at a dialog.*1\. Yes.*cli-bridge attach/s);
  await sees(page, "#waiting", "3");
  await suitsEachScreen(page, "edits");
}

async function guardsTheFormThatMovesUp(page) {
  await card(page, "second").locator(".actions:enabled").waitFor();
  const wasOff = card(page, "second").locator(".actions").evaluate((buttons) =>
    new Promise((resolve) => new MutationObserver(() => resolve(buttons.disabled)).observe(buttons, { attributeFilter: ["disabled"] })));
  await control(card(page, "second"), "Reason").fill("kept");
  await press(card(page, "first"), "Allow");
  await card(page, "first").waitFor({ state: "detached" });
  assert(await wasOff);
  assert.equal(await control(page, "Reason").inputValue(), "kept");
  await sees(page, ".row", /done.*first/);
  assert.deepEqual(["a", "b"].map((name) => fs.readFileSync(file(name), "utf8")), ["new\n", "old\n"]);
}

async function dropsWhatWasAnsweredElsewhere(page) {
  const [{ id, run_id }] = (await api("/v1/interactions")).data;
  await api(`/v1/runs/${run_id}/interactions/${id}/respond`, { decision: "deny" });
  await loses(page, ".approval");
}

async function adoptsASession(page) {
  await press(page, "Sessions");
  await touch(page.locator("summary", { hasText: "Adopt" }));
  await control(page, "Session name").fill("mine");
  await press(page, "Adopt");
  await sees(page, ".problem", "Workspace: is needed when there is no “The CLI's session id”");
  await control(page, "Workspace").fill(path.join(HOME, "by-hand"));
  await suitsEachScreen(page, "adopt");
  await press(page, "Adopt");
  await sees(page, ".prompt", "typed by hand");
  await say(page, "sent from the page");
  await sees(page, "article .state", "done");
  assert.deepEqual(await page.locator(".prompt p").allTextContents(), ["typed by hand", "sent from the page"]);
}

module.exports = [showsEditsAsDiffs, guardsTheFormThatMovesUp, dropsWhatWasAnsweredElsewhere, adoptsASession];
