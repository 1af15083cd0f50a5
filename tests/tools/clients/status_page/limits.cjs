// A subscription's limit, on the real claude.

const assert = require("node:assert/strict");
const { api, control, press, sees, start, suitsEachScreen, touch, visit } = require("./support.cjs");

async function showsTheFailedRunWithItsWholeReason(page) {
  await visit(page, "start");
  await control(page, "Prompt").fill("@@limit 7200");
  await control(page, "Model").selectOption("Another model…");
  await control(page, "Another model").fill("claude");
  await touch(page.locator("summary", { hasText: "More" }));
  await control(page, "At a limit").selectOption("Fail");
  await touch(page.getByRole("button", { name: "Start" }));
  await sees(page, "article .reason", /subscription's limit.*The limit lifts in \d+ (min|h)/);
  const { error } = (await api("/v1/runs")).data[0];
  assert((await page.innerText("article .reason")).includes(error.message));
  await suitsEachScreen(page, "failed");
}

async function showsAParkedRunAndTheWindows(page) {
  await start("claude", "@@limit 7200", { session_id: "parked" });
  await visit(page, "");
  await sees(page, "[aria-label='Waiting for a limit'] .row", /parked.*It goes on in \d+ (min|h)/);
  await sees(page, "[aria-label=Subscriptions]", /claude.*used up.*resets in/);
  await suitsEachScreen(page, "parked");
  await touch(page.locator(".row", { hasText: "parked" }));
  await sees(page, "article .state", "waits for a limit");
  await press(page, "Cancel run");
  await sees(page, "article .state", "cancelled");
}

module.exports = [showsTheFailedRunWithItsWholeReason, showsAParkedRunAndTheWindows];
