// Both of OpenAI's APIs through its SDK for Node.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const OpenAI = require("openai");
const { zodResponseFormat, zodTextFormat } = require("openai/helpers/zod");
const { z } = require("zod");

const client = new OpenAI({ baseURL: `${process.env.BRIDGE}/v1` });
const model = "claude/sonnet";
const user = (content) => [{ role: "user", content }];
const Pet = z.object({ name: z.string() });
const held = Array.from({ length: 10 }, (_, n) => `- w${n}\n`).join("");
const release = () => fetch(`${process.env.MODEL_SERVER}/release`);
const parameters = { type: "object", properties: { n: { type: "integer" } } };

test("the chat stream helper takes heartbeats", async () => {
  const stream = client.chat.completions.stream({ model, messages: user("@@hold") });
  let released;
  stream.on("chunk", ({ choices }, { choices: [{ message }] }) => {
    if (!choices[0].delta.content && message.content?.endsWith("w4\n")) released ??= release();
  });
  assert.equal(await stream.finalContent(), held);
});

test("parse", async () => {
  const messages = user('@@json {"name": "Rex"}');
  const reply = await client.chat.completions.parse({ model, messages, response_format: zodResponseFormat(Pet, "pet") });
  assert.deepEqual(reply.choices[0].message.parsed, { name: "Rex" });
  const response = await client.responses.parse({ model, input: messages, text: { format: zodTextFormat(Pet, "pet") } });
  assert.deepEqual(response.output_parsed, { name: "Rex" });
});

test("runTools", async () => {
  const double = { name: "double", parameters, parse: JSON.parse, function: ({ n }) => n * 2 };
  for (const stream of [false, true]) {
    const messages = user('@@tools [["double", {"n": 1}], ["double", {"n": 2}]]');
    const runner = client.chat.completions.runTools({ model, stream, messages, tools: [{ type: "function", function: double }] });
    assert.equal(await runner.finalContent(), "result: 2 4");
  }
});

test("the responses stream helper takes heartbeats", async () => {
  const stream = client.responses.stream({ model, input: "@@hold" });
  let text = "";
  let released;
  stream.on("response.output_text.delta", ({ snapshot }) => (text = snapshot));
  stream.on("event", ({ type }) => {
    if (type === "keepalive" && text.endsWith("w4\n")) released ??= release();
  });
  assert.equal((await stream.finalResponse()).output_text, held);
});

test("a tool loop of responses", async () => {
  const tools = [{ type: "function", name: "double", parameters, strict: false }];
  const asked = await client.responses.stream({ model, tools, input: '@@tool double {"n": 21}' }).finalResponse();
  const input = asked.output.map((call) => ({
    type: "function_call_output",
    call_id: call.call_id,
    output: String(JSON.parse(call.arguments).n * 2),
  }));
  const reply = await client.responses.create({ model, tools, input, previous_response_id: asked.id });
  assert.equal(reply.output_text, "result: 42");
});
