// What the scenarios of the page share.

const assert = require("node:assert/strict");
const { once } = require("node:events");

const { BRIDGE, HOME, SCREENSHOTS } = process.env;
const SIZES = { phone: { width: 390, height: 844 }, desktop: { width: 1280, height: 800 } };
const owner = { bearer: "" };

/** Prints what the Rust test must do to the daemon, and reads a line once that is done. */
async function have(done) {
  console.log(done);
  await once(process.stdin, "data");
}

async function api(path, body, bearer = owner.bearer) {
  const headers = { "Content-Type": "application/json", Connection: "close", ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  return (await fetch(BRIDGE + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })).json();
}

const chat = (model, content, rest) => api("/v1/chat/completions", { model, messages: [{ role: "user", content }], ...rest });

async function start(model, prompt, rest) {
  const run = await api("/v1/runs", { model, prompt, ...rest });
  assert(run.id, JSON.stringify(run));
  return run.id;
}

/** The directive that makes the scripted model say this. */
const saying = (text) => `@@b64 ${Buffer.from(text).toString("base64")}`;
const visit = (page, place) => page.goto(`${BRIDGE}/ui#/${place}`);
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).filter({ visible: true }).first().waitFor();
const loses = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor({ state: "hidden" });
const control = (page, name) => page.getByRole("textbox", { name, exact: true }).or(page.getByRole("combobox", { name, exact: true }));

/** Taps on a phone, and clicks elsewhere. */
const touch = (locator) => (locator.page().viewportSize().width === SIZES.phone.width ? locator.tap() : locator.click());
const press = (within, name) => touch(within.getByRole("button", { name, exact: true }).or(within.getByRole("link", { name, exact: true })));

async function say(page, text, button = "Send") {
  await control(page, "Message").fill(text);
  await press(page, button);
  await page.waitForFunction(() => !document.querySelector(".composer textarea").value);
}

function smallTargets() {
  const targets = [...document.querySelectorAll("a:not(.markdown a), button, summary, select, textarea, input:not(.tick input), .tick")];
  const isSmall = ({ width, height }) => Math.min(width, height) < 43.5;
  return targets.filter((it) => it.checkVisibility() && isSmall(it.getBoundingClientRect())).map((it) => it.outerHTML);
}

/** Checks that what is on show fits both screens, can be tapped, and passes axe's rules in both colour schemes. */
async function suitsEachScreen(page, name) {
  const original = page.viewportSize();
  await page.evaluate(require("axe-core").source);
  for (const [size, colorScheme] of [["phone", "dark"], ["desktop", "light"]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(SIZES[size]);
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${size}.png` });
    // The rule would count a target that is half scrolled under the header. `smallTargets` is stricter anyway.
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false, rules: { "target-size": { enabled: false } } }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), SIZES[size].width);
    assert.deepEqual(await page.evaluate(smallTargets), []);
  }
  await page.setViewportSize(original);
}

module.exports = { BRIDGE, HOME, SIZES, api, chat, control, have, loses, owner, press, say, saying, sees, start, suitsEachScreen, touch, visit };
