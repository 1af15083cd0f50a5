// Runs one scenario of the page in Chromium. Usage: main.cjs SCENARIO phone|desktop

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");
const { BRIDGE, SIZES } = require("./support.cjs");

const { CHROMIUM, PAGE_FILES, SCREENSHOTS } = process.env;
const [scenario, size] = process.argv.slice(2);

/** Keeps the daemon's headers, and with them its content security policy. */
async function serveWorkingFiles(context) {
  await context.route(/\/ui(\/.+)?$/, async (route) => {
    const name = new URL(route.request().url()).pathname.slice("/ui/".length) || "index.html";
    const policy = (await route.fetch()).headers()["content-security-policy"];
    await route.fulfill({ path: `${PAGE_FILES}/${name}`, headers: policy ? { "content-security-policy": policy } : {} });
  });
}

async function main() {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  const context = await browser.newContext({ viewport: SIZES[size], hasTouch: size === "phone" });
  if (PAGE_FILES) await serveWorkingFiles(context);
  const [page, faults] = [await context.newPage(), []];
  page.setDefaultTimeout(Number(process.env.PATIENCE_MS));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().replace(/^blob:/, "").startsWith(BRIDGE) || faults.push(request.url()));
  try {
    for (const step of require(`./${scenario}.cjs`)) await step(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, page.url(), (await page.innerText("body")).slice(0, 3000));
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/failed-${scenario}.png` });
    process.exitCode = 1;
  }
  await context.unrouteAll({ behavior: "ignoreErrors" });
  await browser.close();
  process.stdin.destroy();
}

main();
