// Vercel's AI SDK, which retries by the status alone. The caller checks that each prompt to `sh` ran once.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const net = require("node:net");
const { test } = require("node:test");
const { createAnthropic } = require("@ai-sdk/anthropic");
const { createOpenAI } = require("@ai-sdk/openai");
const { APICallError, generateText, streamText } = require("ai");

function dialects(url, name, session) {
  const settings = (dialect) => ({ baseURL: `${url}/v1`, apiKey: "none", headers: { "X-Session-Id": session + dialect } });
  return [createOpenAI(settings("chat")).chat(name), createOpenAI(settings("responses"))(name), createAnthropic(settings("messages"))(name)];
}

// After a retry, the SDK would throw a RetryError instead.
const isFirstTry = (status, words) => (error) => APICallError.isInstance(error) && error.statusCode === status && error.message.includes(words);

test("a failure after a command is not retried", async () => {
  for (const model of dialects(process.env.BRIDGE, "sh", "json")) {
    const prompt = `used execute; say half; exit 1 # ${model.provider}`;
    await assert.rejects(generateText({ model, prompt }), isFirstTry(424, "exited 1"));
  }
});

test("nor is a stream that fails after a command and before any text", async () => {
  for (const model of dialects(process.env.BRIDGE, "sh", "stream")) {
    const errors = [];
    const prompt = `used execute; exit 1 # ${model.provider}`;
    await streamText({ model, prompt, onError: ({ error }) => errors.push(error) }).consumeStream();
    assert.match(JSON.stringify(errors[0]), /exited 1/);
  }
});

test("a padded failure throws", async () => {
  for (const model of dialects(process.env.PADDING_BRIDGE, "sh", "padded")) {
    await assert.rejects(generateText({ model, prompt: "used execute; say half; exit 1" }), (error) => APICallError.isInstance(error));
  }
});

test("a limit of hours fails at once", async () => {
  for (const model of dialects(process.env.BRIDGE, "claude", "limit")) {
    await assert.rejects(generateText({ model, prompt: "@@limit 7200" }), isFirstTry(424, "the limit lifts at"));
  }
});

test("the retry after a broken connection attaches", async (context) => {
  const bridge = new URL(process.env.BRIDGE);
  const sockets = [];
  const proxy = net.createServer((client) => {
    const server = net.connect(bridge.port, bridge.hostname);
    sockets.push(client, server);
    client.pipe(server).pipe(client);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.forEach((socket) => socket.destroy());
  context.after(() => cut(proxy.close()));
  const [model] = dialects(`http://127.0.0.1:${proxy.address().port}`, "sh", "broken");
  const reply = generateText({ model, prompt: "used execute; hold; say done" });
  // The gate is a pipe, so it opens only once the agent waits there.
  const gate = await require("node:fs/promises").open(process.env.GATE, "w");
  cut();
  const runs = async () => (await (await fetch(`${bridge}v1/runs?session_id=brokenchat`)).json()).data;
  while ((await runs())[0].state !== "detached");
  await gate.close();
  assert.equal((await reply).text, "done ");
});
