// The lists and the status view, with upstreams, keys and terminals. The keyboard does the steering.

const assert = require("node:assert/strict");
const { BRIDGE, api, chat, control, have, loses, press, sees, suitsEachScreen, visit } = require("./support.cjs");

async function tabTo(page, selector) {
  for (let presses = 0; !(await page.locator(`${selector}:focus`).count()); presses++) {
    assert(presses < 80, `Tab never reaches ${selector}`);
    await page.keyboard.press("Tab");
  }
}

async function listsRuns(page) {
  await chat("sh", "say fine", { run_id: "good", session_id: "<i>named</i>" });
  await chat("sh", "say part; exit 3", { run_id: "bad" });
  await visit(page, "runs");
  await sees(page, ".row", /failed.*bad.*exited/);
  await suitsEachScreen(page, "runs");
  await control(page, "Which runs").selectOption("Failed");
  await loses(page, ".row", "good");
  await tabTo(page, ".row");
  // A refresh that adds a row leaves the focus where it was.
  await chat("sh", "exit 4", { run_id: "worse" });
  await sees(page, ".row", "worse");
  await page.keyboard.press("Enter");
  await sees(page, "h1:focus", "bad");
  await sees(page, ".markdown", "part");
  await sees(page, ".reason", "exited");
}

async function usesAnUpstream(page) {
  await visit(page, "start");
  await control(page, "Model").selectOption("Another model…");
  await control(page, "Another model").fill("local/scripted");
  await control(page, "Prompt").fill("@@say from **afar**");
  await page.keyboard.press("Control+Enter");
  await sees(page, ".markdown strong", "afar");
  await sees(page, "h1", /^Run /);
  assert(!(await control(page, "Message").isVisible()));
  const body = JSON.stringify({ model: "local/scripted", stream: true, run_id: "streamed", messages: [{ role: "user", content: "@@hold" }] });
  const stream = await fetch(`${BRIDGE}/v1/chat/completions`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  await visit(page, "runs/streamed");
  await sees(page, ".markdown", "w4");
  await have("release the model");
  await stream.text();
  await sees(page, "article .state", "done");
  assert.equal(await page.locator(".markdown li").count(), 10);
  await chat("local/scripted", "@@status 500", { run_id: "refused" });
  await visit(page, "runs/refused");
  await sees(page, ".reason", "The run failed");
}

async function cancelsAKeysRun(page) {
  const { key } = await api("/v1/keys", { name: "notes", limits: { requestsPerDay: 5 } });
  await api("/v1/responses", { model: "echo/slow", input: "word ".repeat(10_000), background: true, run_id: "good" }, key);
  await visit(page, "");
  await page.locator(".row", { hasText: "good@notes" }).click();
  await sees(page, ".markdown", "word");
  await tabTo(page, ".danger");
  await page.keyboard.press("Space");
  await sees(page, "article .state", "cancelled");
}

async function showsTheStatus(page) {
  await have("change the settings");
  await press(page, "Status");
  await sees(page, "#notices", "changed since the start (health.cache_ms)");
  await sees(page, ".row", /^sh.*ready.*this host/);
  await sees(page, ".row", /^local.*ready.*an upstream/);
  await sees(page, "tr", /notes.*active.*1 of 5/);
  await sees(page, "figcaption", "7 runs");
  assert.equal(await page.locator(".plot").first().locator("i").count(), 3);
  await sees(page, ".terminal pre", "<b>on screen</b>");
  await suitsEachScreen(page, "status");
  page.once("dialog", (dialog) => dialog.accept());
  await press(page, "Kill");
  await sees(page, "[aria-label=Terminals]", "None is running");
}

async function turnsPages(page) {
  const session = (_, number) => ({ externalId: `imported-${number}`, backend: "echo", internalId: "x" });
  await api("/v1/sessions", { data: Array.from({ length: 20 }, session) });
  await press(page, "Sessions");
  await press(page, "Older");
  await sees(page, ".row", "<i>named</i>");
  await suitsEachScreen(page, "sessions");
  await press(page, "Newer");
  await sees(page, ".row", "imported-0");

  for (let turn = 0; turn < 21; turn++) await chat("echo/fast", `turn-${turn}`, { session_id: "long" });
  await visit(page, "sessions/long");
  await press(page, "Show earlier turns");
  await sees(page, "article .prompt", "turn-0");
  assert.equal(await page.locator("article").count(), 21);
}

module.exports = [listsRuns, usesAnUpstream, cancelsAKeysRun, showsTheStatus, turnsPages];
