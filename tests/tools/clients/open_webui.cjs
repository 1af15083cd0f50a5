// Uses Open WebUI's page as a person does. Each line of input is an action and its arguments, as a JSON array.
// Each line of output is what the page then shows, as JSON.

const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

const { OPEN_WEBUI, CHROMIUM } = process.env;

const button = (within, name) => within.getByRole("button", { name, exact: typeof name === "string" });
const picker = (page) => button(page, /^Selected model/);
const answers = (page) => page.locator("[role=log] [id^=message-]:has(#response-content-container)");

/** Does something that makes the page begin an answer, and returns that answer. */
async function newAnswer(page, act) {
  const earlier = await answers(page).evaluateAll((all) => all.map(({ id }) => `:not(#${id})`));
  await act();
  return answers(page).and(page.locator(`*${earlier.join("")}`));
}

async function finished(answer) {
  await button(answer, "Regenerate").waitFor();
  return (await answer.locator(".markdown-prose").allInnerTexts()).join("\n").trim();
}

async function submit(page, text) {
  await page.locator("#chat-input").fill(text);
  return newAnswer(page, () => button(page, "Send message").click());
}

const actions = {
  async signUp(page) {
    await page.goto(OPEN_WEBUI);
    await button(page, "Get started").click();
    for (const [name, value] of Object.entries({ Name: "Ada", Email: "ada@example.com", Password: "open sesame" })) {
      await page.getByRole("textbox", { name }).fill(value);
    }
    await button(page, "Create Admin Account").click();
    await button(page, "Okay, Let's Go!").click();
  },

  /** Returns the models that the picker offers. */
  async newChat(page, model) {
    await page.goto(OPEN_WEBUI);
    await picker(page).click();
    const choice = page.getByRole("option", { name: `Select ${model} model`, exact: true });
    await choice.waitFor();
    const offered = await page.getByRole("listbox", { name: "Available models" }).getByRole("option").allInnerTexts();
    await choice.click();
    await picker(page).filter({ hasText: model }).waitFor();
    return offered.map((text) => text.trim());
  },

  async send(page, text) {
    return finished(await submit(page, text));
  },

  /** Leaves the answer running, once it shows `shown`. */
  async begin(page, text, shown) {
    await (await submit(page, text)).getByText(shown).waitFor();
  },

  async stop(page) {
    await button(page, "Stop").click();
    return finished(answers(page).last());
  },

  async regenerate(page) {
    await button(answers(page).last(), "Regenerate").click();
    return finished(await newAnswer(page, () => button(page, "Try Again").click()));
  },

  async attach(page, path) {
    await button(page, "More").click();
    const chooser = page.waitForEvent("filechooser");
    await page.getByRole("menuitem", { name: "Upload Files" }).click();
    const processed = page.waitForResponse(/\/process\/status/);
    await (await chooser).setFiles(path);
    await (await processed).finished();
  },

  async waitFor(page, role, name) {
    await page.getByRole(role, { name, exact: true }).waitFor();
  },
};

async function main() {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  const page = await browser.newPage({ locale: "en-US" });
  page.setDefaultTimeout(120_000);
  try {
    for await (const line of createInterface({ input: process.stdin })) {
      const [name, ...rest] = JSON.parse(line);
      console.log(JSON.stringify((await actions[name](page, ...rest)) ?? null));
    }
  } catch (error) {
    console.error(error, (await page.locator("body").ariaSnapshot()).slice(-3000));
    process.exitCode = 1;
  }
  await browser.close();
  process.stdin.destroy();
}

main();
