// Turns that fail, through OpenAI's SDK for Node with its default retries.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const OpenAI = require("openai");

const HALF = "say half; exit 1";

function dialects(url, model, input) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none" });
  return [
    () => client.chat.completions.create({ model, messages: [{ role: "user", content: input }], builtin_tools: true }),
    () => client.responses.create({ model, input, builtin_tools: true }),
  ];
}

test("half an answer throws", async () => {
  for (const call of dialects(process.env.BRIDGE, "sh", HALF)) {
    await assert.rejects(call, ({ status, error }) => status === 502 && error.partial_content === "half ");
  }
});

test("a padded failure has no answer to read", async () => {
  const [chat, respond] = dialects(process.env.PADDING_BRIDGE, "sh", HALF);
  const { choices, error } = await chat();
  assert.deepEqual([choices, error.partial_content], [undefined, "half "]);
  await assert.rejects(respond, TypeError);
});

test("a limit of hours is not slept through", async () => {
  const at = Math.floor(Date.now() / 1000) + 7200;
  for (const call of dialects(process.env.BRIDGE, "claude", `@@limit @${at}`)) {
    await assert.rejects(call, ({ status, error }) => status === 429 && error.resets_at === at);
  }
});
