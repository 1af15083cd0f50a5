// Drives the status page. It prints what it needs done to the daemon, and reads a line once that is done.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { chromium } = require("playwright-core");

const { BRIDGE, CHROMIUM, SCREENSHOTS } = process.env;
const MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=2</script>&amp;';

async function have(done) {
  console.log(done);
  await once(process.stdin, "data");
}

async function api(path, body) {
  const headers = { Authorization: "Bearer sesame", "Content-Type": "application/json", Connection: "close" };
  return (await fetch(BRIDGE + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })).json();
}

const chat = (model, content, rest) => api("/v1/chat/completions", { model, messages: [{ role: "user", content }], ...rest });
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const output = (page) => page.locator("#output").textContent();

async function tabTo(page, selector) {
  for (let presses = 0; !(await page.locator(`${selector}:focus`).count()); presses++) {
    assert(presses < 80, `Tab never reaches ${selector}`);
    await page.keyboard.press("Tab");
  }
}

async function send(page, model, text, session = "") {
  for (const [name, value] of Object.entries({ model, session, text })) await page.fill(`[name=${name}]`, value);
  await page.keyboard.press("Control+Enter");
}

async function signsIn(page) {
  await page.goto(`${BRIDGE}/ui/`);
  for (const [bearer, selector, text] of [["wröng", "#login", "not the bearer"], [" sesame ", "#connection", "ready"]]) {
    await page.locator("[name=bearer]:focus").waitFor();
    await page.keyboard.type(bearer);
    await page.keyboard.press("Enter");
    await sees(page, selector, text);
  }
}

async function showsWhatThereIs(page) {
  await chat("claude", "hi", { run_id: "good", session_id: "<i>named</i>" });
  await chat("sh", "say part; exit 3", { run_id: "bad" });
  await sees(page, "#runs tr", /bad.*failed.*exited/);
  await sees(page, "#sessions tr", "<i>named</i>");
  await sees(page, "#harnesses tr", /claude.*ready/);
  await sees(page, "#harnesses tr", "docker: 0 of 2 slots busy");
  await sees(page, "#terminals pre", "<b>on screen</b>");
  await sees(page, "#runs-chart", "2 runs");
  await sees(page, "#tokens-chart", "18 tokens");
  assert.equal(await page.locator("#runs-chart .plot i").count(), 2);

  await page.selectOption("#run-filter", "error");
  await page.locator("#runs a", { hasText: "good" }).waitFor({ state: "detached" });
  await tabTo(page, "#runs a");
  // A refresh that adds a row leaves the focus where it was.
  await chat("sh", "exit 4", { run_id: "worse" });
  await sees(page, "#runs a", "worse");
  await page.keyboard.press("Enter");
  await sees(page, "#viewer-title:focus", "bad");
  await sees(page, "#output", "part");
  await sees(page, "#viewer .problem", "exited");
  await page.selectOption("#run-filter", "");
}

async function keepsOutputAsText(page) {
  await send(page, "echo/fast", MARKUP);
  await sees(page, "#output", "&amp;");
  assert.deepEqual([await output(page), await page.title()], [MARKUP, "cli-bridge"]);
  await send(page, "claude", "@@waver error");
  await sees(page, "#output", "a b c");
  assert.equal(await output(page), "a b c ");
  await send(page, "claude", "@@shell echo '<hr>'");
  await sees(page, "#output .tool", "Bash");
  await sees(page, "#output .text", "result: <hr>");
  await send(page, "echo/fast", `${"x".repeat(300_000)} end`);
  await sees(page, "#output", /^Only the end is shown.*x end$/);
  await send(page, "<u>none</u>", "hi");
  await sees(page, "#prompt .problem", "no backend matches");
  assert.equal(await page.locator("main img, main script, main hr, main u").count(), 0);
}

async function followsThroughACrashAndCancels(page) {
  await send(page, "sh", "say before; hold; say after; hold", "live");
  await sees(page, "#output", "before");
  await have("crash");
  await sees(page, "#connection", "does not answer");
  await have("open the gate");
  await have("restart");
  await sees(page, "#output", "after");
  assert.equal(await output(page), "before after ");
  await page.reload();
  await sees(page, "#output", "before after");
  await page.locator("#cancel").waitFor();
  await tabTo(page, "#cancel");
  await page.keyboard.press("Space");
  await sees(page, "#run-facts", "cancelled");
  assert.equal((await api("/v1/runs?session_id=live")).data[0].status, "cancelled");
}

async function turnsPages(page) {
  for (let made = 0; made < 5; made++) await chat("echo", "hi");
  await sees(page, "#runs-chart", "13 runs");
  await page.click("#older-runs");
  await sees(page, "#runs a", "good");
  await page.click("#newer-runs");
  await sees(page, "#runs tr", "cancelled");

  const session = (_, number) => ({ externalId: `imported-${number}`, backend: "echo", internalId: "x" });
  await api("/v1/sessions", { data: Array.from({ length: 10 }, session) });
  await page.click("#older-sessions");
  await sees(page, "#sessions tr", "<i>named</i>");
  await page.click("#newer-sessions");
  await sees(page, "#sessions tr", "imported-0");
}

async function showsKeysAndCancelsTheirRuns(page) {
  const { key } = await api("/v1/keys", { name: "notes", limits: { requestsPerDay: 5 } });
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  const body = JSON.stringify({ model: "echo/slow", input: "word ".repeat(10_000), background: true, run_id: "good" });
  await (await fetch(`${BRIDGE}/v1/responses`, { method: "POST", headers, body })).json();
  await sees(page, "#keys tr", /notes.*active.*1 of 5/);
  await page.click("#runs a:has-text('good@notes')");
  await sees(page, "#output", "word");
  await page.click("#cancel");
  await sees(page, "#runs tr", /good@notes.*cancelled/);
}

async function suitsEachScreen(page) {
  await page.evaluate(require("axe-core").source);
  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    for (const width of [1280, 360]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
      assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), []);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${colorScheme}-${width}.png`, fullPage: true });
    }
  }
  assert.equal(backgrounds.size, 2);
}

async function tellsOfChangedSettings(page) {
  await have("change the settings");
  await sees(page, "#settings-changed", "changed since the start (health.cache_ms)");
}

async function main() {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  const [page, faults] = [await browser.newPage(), []];
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(BRIDGE) || faults.push(request.url()));
  try {
    const steps = [signsIn, showsWhatThereIs, keepsOutputAsText, followsThroughACrashAndCancels, turnsPages];
    for (const step of [...steps, showsKeysAndCancelsTheirRuns, tellsOfChangedSettings, suitsEachScreen]) {
      await step(page);
    }
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, (await page.innerText("body")).slice(0, 3000));
    process.exitCode = 1;
  }
  await browser.close();
  process.stdin.destroy();
}

main();
