"""An agent on pydantic-ai, in each dialect: a tool that runs once, and a next turn with a text file."""

import os
import unittest

from pydantic_ai import Agent, BinaryContent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

URL, KEY, MODEL = (os.environ[name] for name in ("BRIDGE", "CLI_BRIDGE_KEY", "MODEL"))


class Jobs(unittest.IsolatedAsyncioTestCase):
    async def job(self, model):
        calls = []

        def add(pair: tuple[int, int]) -> str:
            """Adds."""
            calls.append(pair)
            return f"sum {sum(pair)}"

        agent = Agent(model, instructions="MARK-system", tools=[add])
        async with agent.run_stream('@@tool add {"pair": [40, 2]}') as first:
            self.assertEqual(await first.get_output(), "result: sum 42")
        file = BinaryContent(b"MARK-file", media_type="text/plain")
        second = await agent.run([file, "@@recall"], message_history=first.all_messages())
        self.assertEqual(second.output, "recall: MARK-file MARK-system")
        self.assertEqual(calls, [(40, 2)])

    async def test_chat(self):
        await self.job(OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"{URL}/v1", api_key=KEY)))

    async def test_responses(self):
        await self.job(OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=f"{URL}/v1", api_key=KEY)))

    async def test_messages(self):
        await self.job(AnthropicModel(MODEL, provider=AnthropicProvider(base_url=URL, api_key=KEY)))


if __name__ == "__main__":
    unittest.main()
