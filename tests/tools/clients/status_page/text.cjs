// What a model writes: markup, text that it takes back, too much text, and text that is selected while it grows.

const assert = require("node:assert/strict");
const { BRIDGE, chat, have, loses, sees, start, suitsEachScreen, visit } = require("./support.cjs");

const HTML = '<img src="x" onerror="document.title=1"><script>document.title=2</script><form><input></form>';
const answer = async (page) => (await page.innerText(".items")).trim();

async function opens(page, model, prompt, rest) {
  const id = await start(model, prompt, rest);
  await visit(page, `runs/${id}`);
  await sees(page, "h1", id);
}

async function keepsMarkupAsText(page) {
  const links = `[run](javascript:alert(1)) [near](../v1/keys) [web](${BRIDGE}/health) ![cat](${BRIDGE}/cat.png)`;
  await opens(page, "echo/fast", `${HTML}\n\n${links}\n\n${"long".repeat(200)}`, { session_id: `<i>${"wide".repeat(60)}</i>` });
  await sees(page, "article .state", "done");
  assert.equal(await page.locator(".markdown p").first().textContent(), HTML);
  assert.equal(await page.locator("main :is(img, script, i), article :is(form, input)").count(), 0);
  const found = await page.locator(".markdown a").evaluateAll((all) => all.map((it) => [it.text, it.href, it.rel]));
  assert.deepEqual(found, [["web", `${BRIDGE}/health`, "noopener noreferrer"], ["[image: cat]", `${BRIDGE}/cat.png`, "noopener noreferrer"]]);
  await suitsEachScreen(page, "markup");
  await page.getByRole("link", { name: "Whole session" }).click();
  await sees(page, "h1", /^<i>wide/);
  await sees(page, ".markdown", "web");
  await suitsEachScreen(page, "long-name");
}

async function takesBackRetractedText(page) {
  await start("claude", "@@hold", { session_id: "wavering" });
  const following = page.waitForRequest("**/events?after=0");
  await opens(page, "claude", "@@waver error", { session_id: "wavering" });
  await following;
  // The final record is held back, so what is on show comes from the stream alone.
  const { promise: released, resolve: release } = Promise.withResolvers();
  await page.route("**/record", (route) => released.then(() => route.continue()), { times: 1 });
  await have("release the model");
  await sees(page, ".markdown", "a b c");
  assert.equal(await answer(page), "a b c");
  release();
  await sees(page, "article .state", "done");
  assert.equal(await answer(page), "a b c");
}

async function keepsASelection(page) {
  const selected = () => page.evaluate(() => String(getSelection()));
  await opens(page, "sh", "say copy this; hold; say and '**bold'; hold; say 'text**'; hold");
  await sees(page, ".markdown", "copy this");
  await page.locator(".markdown p").evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 9));
  await have("open the gate");
  await sees(page, ".markdown", "and **bold");
  assert.equal(await selected(), "copy this");
  // This piece turns the paragraph's text into other elements, and the end of the run draws everything again.
  await have("open the gate");
  await have("open the gate");
  await sees(page, "article .state", "done");
  assert.equal(await selected(), "copy this");
  await page.evaluate(() => getSelection().removeAllRanges());
  await sees(page, ".markdown strong", "bold text");
}

async function survivesTooMuch(page) {
  await opens(page, "echo/fast", `${">".repeat(30_000)} deep`);
  await sees(page, ".markdown pre", "deep");
  await chat("echo/fast", `${"x".repeat(300_000)} end`, { run_id: "huge" });
  await page.goto(`${BRIDGE}/ui#run=huge`);
  await sees(page, "article", /Only the end is shown.*x end/s);
  await visit(page, "runs/%E0%A4");
  await sees(page, "h1", "no such page");
  await visit(page, "runs/unknown");
  await sees(page, "#notices", "not found");
  await visit(page, "runs");
  await loses(page, "#notices", "not found");
}

module.exports = [keepsMarkupAsText, takesBackRetractedText, keepsASelection, survivesTooMuch];
