"""The Responses API through OpenAI's SDK."""

import os
import unittest
from urllib.request import urlopen

import openai
import pydantic
from openai.types.responses import Response

MODEL = "claude/sonnet"
# The SDK then refuses any reply or event that does not fit its types.
responses = openai.OpenAI(base_url=os.environ["BRIDGE"] + "/v1", _strict_response_validation=True).responses


class Responses(unittest.TestCase):
    def test_a_response_continues_the_previous_one(self):
        first = responses.create(model=MODEL, input="MARK-one", instructions="MARK-old")
        second = responses.create(model=MODEL, input="@@recall", instructions="MARK-new", previous_response_id=first.id)
        self.assertEqual(second.output_text, "recall: MARK-new MARK-one")
        self.assertEqual(responses.retrieve(second.id), second)
        responses.delete(second.id)
        with self.assertRaises(openai.NotFoundError):
            responses.retrieve(second.id)

    def test_the_stream_helper(self):
        with responses.stream(model=MODEL, input="@@think") as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            response = stream.get_final_response()
        self.assertEqual(("".join(deltas), response.output_text), ("thought", "thought"))
        self.assertEqual(response.output[0].summary[0].text, "let me think")
        self.assertEqual(response.usage.total_tokens, 18)
        Response.model_validate(response.to_dict())

    def test_parse(self):
        class Pet(pydantic.BaseModel):
            name: str

        response = responses.parse(model=MODEL, input='@@json {"name": "Rex"}', text_format=Pet)
        self.assertEqual(response.output_parsed, Pet(name="Rex"))

    def test_a_tool_loop_with_and_without_stored_state(self):
        class Double(pydantic.BaseModel):
            n: int

        request = {"model": MODEL, "tools": [openai.pydantic_function_tool(Double)]}
        for store in (True, False):
            items = [{"role": "user", "content": '@@tool Double {"n": 21}'}]
            with responses.stream(input=items, store=store, **request) as stream:
                asked = stream.get_final_response()
            (call,) = asked.output
            result = {"type": "function_call_output", "call_id": call.call_id, "output": str(call.parsed_arguments.n * 2)}
            rest = {"input": [result], "previous_response_id": asked.id} if store else {"input": [*items, call, result]}
            reply = responses.with_raw_response.parse(store=store, **rest, **request)
            self.assertEqual((reply.parse().output_text, reply.headers["x-session-resumed"]), ("result: 42", "true"))

    def test_a_background_stream_is_left_and_taken_up(self):
        text = ""
        with responses.create(model=MODEL, input="@@hold", background=True, stream=True) as stream:
            response = next(stream).response
            for event in stream:
                if event.type == "response.output_text.delta":
                    text, last = text + event.delta, event.sequence_number
                if text.endswith("w4\n"):
                    break
        self.assertEqual(responses.retrieve(response.id).status, "in_progress")
        urlopen(os.environ["MODEL_SERVER"] + "/release").close()
        with responses.stream(response_id=response.id, starting_after=last) as stream:
            text += "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            self.assertEqual(stream.get_final_response().output_text, text)
        self.assertEqual(text, "".join(f"- w{n}\n" for n in range(10)))

    def test_cancel(self):
        response = responses.create(model="echo/slow", input="word " * 9000, background=True)
        self.assertEqual(responses.cancel(response.id).status, "cancelled")

    def test_errors(self):
        with self.assertRaises(openai.BadRequestError) as refused:
            responses.create(model=MODEL, input="hi", tools=[{"type": "code_interpreter"}], tool_choice="required")
        self.assertIn("tool_choice", refused.exception.message)
        with self.assertRaisesRegex(openai.APIError, "scripted 400"):
            responses.create(model=MODEL, input="@@status 400")


if __name__ == "__main__":
    unittest.main()
