// An agent on Vercel's AI SDK, in each dialect: a tool that runs once, and a next turn.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { createAnthropic } = require("@ai-sdk/anthropic");
const { createOpenAI } = require("@ai-sdk/openai");
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const settings = { baseURL: `${process.env.BRIDGE}/v1`, apiKey: process.env.CLI_BRIDGE_KEY };
const name = process.env.MODEL;

for (const model of [createOpenAI(settings).chat(name), createOpenAI(settings)(name), createAnthropic(settings)(name)]) {
  test(model.provider, async () => {
    const calls = [];
    // The SDK writes a tuple as draft 7 does.
    const inputSchema = z.object({ pair: z.tuple([z.number(), z.number()]) });
    const execute = ({ pair }) => (calls.push(pair), `sum ${pair[0] + pair[1]}`);
    const options = { model, tools: { add: tool({ description: "Adds.", inputSchema, execute }) }, stopWhen: stepCountIs(5) };
    const messages = [{ role: "user", content: 'MARK-one @@tool add {"pair": [40, 2]}' }];
    const first = streamText({ ...options, messages });
    assert.equal(await first.text, "result: sum 42");

    messages.push(...(await first.response).messages, { role: "user", content: "@@recall" });
    assert.equal((await generateText({ ...options, messages })).text, "recall: MARK-one");
    assert.deepEqual(calls, [[40, 2]]);
  });
}
