"""LangChain with a codex/ model, on both of OpenAI's APIs."""

import os
import unittest

import pydantic
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

chosen_by_name = ChatOpenAI(model="codex/scripted", base_url=os.environ["BRIDGE"] + "/v1")
MODELS = [chosen_by_name, chosen_by_name.model_copy(update={"use_responses_api": False})]


@tool
def double(n: int) -> int:
    """Doubles a number."""
    return n * 2


class LangChain(unittest.TestCase):
    def test_the_name_selects_responses(self):
        self.assertRegex(chosen_by_name.invoke("hi").response_metadata["id"], "^resp_")

    def test_a_chat_and_a_stream(self):
        for model in MODELS:
            chat = [HumanMessage("MARK-one")]
            chat += [model.invoke(chat), HumanMessage("@@recall")]
            self.assertEqual("".join(chunk.text for chunk in model.stream(chat)), "recall: MARK-one")

    def test_a_tool_loop(self):
        for model in MODELS:
            model = model.bind_tools([double])
            chat = [HumanMessage('@@tool double {"n": 21}')]
            chat.append(model.invoke(chat))
            chat += [double.invoke(call) for call in chat[-1].tool_calls]
            self.assertEqual(model.invoke(chat).text, "result: 42")

    def test_structured_output(self):
        class Pet(pydantic.BaseModel):
            name: str

        for model in MODELS:
            self.assertEqual(model.with_structured_output(Pet).invoke('@@say {"name": "Rex"}'), Pet(name="Rex"))
            by_call = model.with_structured_output(Pet, method="function_calling")
            self.assertEqual(by_call.invoke('@@tool Pet {"name": "Rex"}'), Pet(name="Rex"))


if __name__ == "__main__":
    unittest.main()
