"""The OpenAI Agents SDK, which uses the Responses API."""

import os
import unittest

import pydantic
from agents import (
    Agent,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

set_tracing_disabled(True)


def agent(name="helper", **options):
    client = AsyncOpenAI(base_url=os.environ["BRIDGE"] + "/v1")
    return Agent(name=name, model=OpenAIResponsesModel("claude/sonnet", client), **options)


@function_tool
def double(n: int) -> int:
    """Doubles a number."""
    return n * 2


class Agents(unittest.IsolatedAsyncioTestCase):
    async def test_a_tool_loop_and_a_next_turn(self):
        helper = agent(tools=[double])
        result = await Runner.run(helper, 'MARK-one @@tool double {"n": 21}')
        self.assertEqual(result.final_output, "result: 42")
        result = await Runner.run(helper, [*result.to_input_list(), {"role": "user", "content": "@@recall"}])
        self.assertEqual(result.final_output, "recall: MARK-one")

    async def test_a_streamed_run(self):
        result = Runner.run_streamed(agent(tools=[double]), '@@tools [["double", {"n": 1}], ["double", {"n": 2}]]')
        names = [event.name async for event in result.stream_events() if event.type == "run_item_stream_event"]
        self.assertEqual(names, ["tool_called"] * 2 + ["tool_output"] * 2 + ["message_output_created"])
        self.assertEqual(result.final_output, "result: 2 4")

    async def test_an_output_type(self):
        class Pet(pydantic.BaseModel):
            name: str

        result = await Runner.run(agent(output_type=Pet), '@@json {"name": "Rex"}')
        self.assertEqual(result.final_output, Pet(name="Rex"))

    async def test_a_handoff(self):
        expert = agent("expert", instructions="MARK-expert")
        result = await Runner.run(agent(handoffs=[expert]), "@@tool transfer_to_expert {}")
        self.assertIs(result.last_agent, expert)


if __name__ == "__main__":
    unittest.main()
