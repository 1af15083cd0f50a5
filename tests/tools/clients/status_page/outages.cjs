// The page while things go wrong around it: the bearer, the daemon, the store and the browser's clock.

const assert = require("node:assert/strict");
const { BRIDGE, api, control, have, loses, owner, press, say, sees, start, suitsEachScreen, visit } = require("./support.cjs");

async function signIn(page, bearer) {
  await page.getByLabel("Bearer", { exact: true }).evaluate((input, value) => (input.value = value), bearer);
  await press(page, "Sign in");
}

async function refusesWrongBearers(page) {
  owner.bearer = "sesame";
  const { key } = await api("/v1/keys", { name: "app" });
  await page.clock.setSystemTime(new Date("2001-01-01"));
  await page.goto(`${BRIDGE}/ui/`);
  for (const [bearer, problem] of [["ses\x01ame", "control character"], ["x".repeat(200_000), "too long"], ["wröng", "not the bearer"], [key, "does not open this page"]]) {
    await signIn(page, bearer);
    await sees(page, ".login .problem", problem);
  }
  await suitsEachScreen(page, "sign-in");
  await signIn(page, " sesame ");
  await sees(page, "#connection", "ready");
}

async function countsQueuedTurnsByTheDaemonsClock(page) {
  await start("sh", "say before; hold; say after; hold; say last; hold", { session_id: "live" });
  await visit(page, "sessions/live");
  await sees(page, ".markdown", "before");
  await say(page, "say second", "Queue");
  await say(page, "say third", "Queue");
  await press(page, "Status");
  await sees(page, ".figures", "2 queued");
  await press(page, "Runs");
  await sees(page, ".row", /say before.*running.*(just now|\d+ s ago)(?!0\.0 s)[\d.]+ s/);
  await visit(page, "sessions/live");
}

async function resumesWithANewBearer(page) {
  const text = async () => (await page.locator(".markdown").first().innerText()).trim();
  await sees(page, ".markdown", "before");
  await control(page, "Message").fill("a draft");
  await have("crash");
  await have("open the gate");
  await have("change the bearer");
  await have("restart");
  owner.bearer = "barley";
  await signIn(page, "barley");
  await sees(page, ".markdown", "after");
  await have("open the gate");
  await sees(page, ".markdown", "last");
  assert.equal(await text(), "before after last");
  await sees(page.locator("article").first(), ".state", "running");
  assert.equal(await control(page, "Message").inputValue(), "a draft");
}

async function clearsAFailedCancel(page) {
  const turn = page.locator("article").first();
  await have("crash");
  await press(turn, "Cancel run");
  await sees(page, ".problem", "The daemon did not confirm that.");
  await sees(page, "#connection", "daemon is away");
  await page.evaluate(() => scrollTo(0, 1e6));
  const { x, y, width } = await page.locator("#connection").boundingBox();
  assert(x >= 0 && y >= 0 && x + width <= page.viewportSize().width);
  await suitsEachScreen(page, "away");
  await have("restart");
  await loses(page, ".problem", "did not confirm");
  await loses(page, "#notices", "does not answer");
  await press(turn, "Cancel run");
  await sees(turn, ".state", "cancelled");
  await sees(page, ".markdown", "third");
  await sees(page.locator("article").last(), ".state", "done");
}

async function sendsOnceIfTheReplyIsLost(page) {
  await page.route("**/v1/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await control(page, "Message").fill("say once");
  await press(page, "Send");
  await sees(page, ".problem", "safe to try again");
  await sees(page.locator("article").nth(3), ".state", "done");
  await press(page, "Runs");
  await sees(page, "h1", "Runs");
  await page.goBack();
  await say(page, "say once");
  assert.equal((await api("/v1/runs?session_id=live")).data.length, 4);
}

async function leavesAStreamThatHasStalled(page) {
  const stalled = new Promise((resolve) => page.route("**/events?*", resolve, { times: 1 }));
  await say(page, "hold; say unstuck");
  await stalled;
  await have("open the gate");
  await sees(page, ".markdown", "unstuck");
}

async function takesNoReplyInASessionThatIsGone(page) {
  const id = await start("sh", "say hi", { session_id: "gone" });
  await visit(page, `runs/${id}`);
  await sees(page, ".state", "done");
  await fetch(`${BRIDGE}/v1/sessions/gone`, { method: "DELETE", headers: { authorization: `Bearer ${owner.bearer}` } });
  await control(page, "Message").fill("say more");
  await press(page, "Send");
  await sees(page, ".problem", "This session is gone");
  await visit(page, "sessions/live");
}

async function tellsOfAFailingStore(page) {
  await have("lock the store");
  await control(page, "Message").fill("say stored");
  await press(page, "Send");
  await sees(page, ".composer .problem", "database is locked");
  await sees(page, "#notices", /The store is failing.*database is locked/);
  await sees(page, "#connection", "store failing");
  await suitsEachScreen(page, "store");
  await have("unlock the store");
  await sees(page, "#connection", "ready");
  await loses(page, "#notices", "store");
  await press(page, "Send");
  await sees(page, ".markdown", "stored");
}

async function signsOut(page) {
  await press(page, "Sign out");
  await page.getByLabel("Stay signed in").check();
  await signIn(page, "barley");
  await sees(page, "h1", "live");
  const other = await page.context().newPage();
  await visit(other, "");
  await sees(other, "#connection", "ready");
  await press(other, "Sign out");
  await sees(other, "h1", "Sign in");
}

module.exports = [refusesWrongBearers, countsQueuedTurnsByTheDaemonsClock, resumesWithANewBearer, clearsAFailedCancel, sendsOnceIfTheReplyIsLost, leavesAStreamThatHasStalled, takesNoReplyInASessionThatIsGone, tellsOfAFailingStore, signsOut];
