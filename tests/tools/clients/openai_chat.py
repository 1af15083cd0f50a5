"""Chat completions through OpenAI's SDK. tests/e2e/clients.rs starts the bridges, and names them in the environment."""

import os
import unittest
from urllib.request import urlopen

import openai
import pydantic

client = openai.OpenAI(base_url=os.environ["BRIDGE"] + "/v1")


def chat(text, model="claude/sonnet", via=client, **options):
    return via.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **options)


class Sdk(unittest.TestCase):
    def test_a_session_remembers(self):
        chat("MARK-one", extra_body={"session_id": "s"}, temperature=0, max_tokens=None)
        reply = chat("@@recall", extra_headers={"X-Session-Id": "s"})
        self.assertEqual(reply.choices[0].message.content, "recall: MARK-one")
        self.assertEqual(reply.usage.total_tokens, 18)

    def test_a_providers_tool_call_survives_the_stream_helper(self):
        tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
        messages = [{"role": "user", "content": '@@tool add {"a": 1}'}]
        with client.chat.completions.stream(model="openai/scripted", messages=messages, tools=tools) as stream:
            reply = stream.get_final_completion()
        message = reply.choices[0].message
        self.assertEqual((message.role, reply.choices[0].finish_reason, reply.usage.total_tokens), ("assistant", "tool_calls", 18))
        messages += [message.to_dict(), {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "2"}]
        reply = client.chat.completions.create(model="openai/scripted", messages=messages, tools=tools)
        self.assertEqual(reply.choices[0].message.content, "result: 2")
        with self.assertRaises(openai.AuthenticationError):
            chat("@@status 401", model="openai/scripted", stream=True)

    def test_a_tool_loop_goes_on_in_the_same_turn(self):
        class Add(pydantic.BaseModel):
            a: int
            b: int

        request = {"model": "claude/sonnet", "tools": [openai.pydantic_function_tool(Add)]}
        messages = [{"role": "user", "content": '@@tools [["Add", {"a": 1, "b": 2}], ["Add", {"a": 3, "b": 4}]]'}]
        with client.chat.completions.stream(messages=messages, **request) as stream:
            choice = stream.get_final_completion().choices[0]
        self.assertEqual(choice.finish_reason, "tool_calls")
        messages.append(choice.message)
        for call in choice.message.tool_calls:
            terms = call.function.parsed_arguments
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(terms.a + terms.b)})
        reply = client.chat.completions.with_raw_response.create(messages=messages, **request)
        self.assertEqual(reply.parse().choices[0].message.content, "result: 3 7")
        self.assertEqual(reply.headers["x-session-resumed"], "true")

    def test_parse_gives_the_model_that_was_asked_for(self):
        class Pet(pydantic.BaseModel):
            name: str
            age: int

        messages = [{"role": "user", "content": '@@json {"name": "Rex", "age": 3}'}]
        reply = client.chat.completions.parse(model="claude/sonnet", messages=messages, response_format=Pet)
        self.assertEqual(reply.choices[0].message.parsed, Pet(name="Rex", age=3))
        reply = chat('@@json {"a": 1}', response_format={"type": "json_object"})
        self.assertEqual(reply.choices[0].message.content, '{"a":1}')

    def test_heartbeats_after_an_event_with_an_id_are_harmless(self):
        text, released = "", False
        for chunk in chat("@@hold", stream=True, stream_options={"include_usage": True}):
            content = chunk.choices[0].delta.content
            text += content or ""
            if content is None and text.endswith("w4\n") and not released:
                released = True
                urlopen(os.environ["MODEL_SERVER"] + "/release").close()
        self.assertEqual(text, "".join(f"- w{n}\n" for n in range(10)))

    def test_the_stream_helper_sees_no_tool_calls_in_the_clis_own_tools(self):
        messages = [{"role": "user", "content": "@@shell echo hi"}]
        agent = {"builtin_tools": True}
        with client.chat.completions.stream(model="claude/sonnet", messages=messages, extra_body=agent) as stream:
            choice = stream.get_final_completion().choices[0]
        self.assertEqual((choice.message.content, choice.message.tool_calls), ("result: hi", None))
        self.assertEqual(choice.finish_reason, "stop")

    def test_a_padded_reply_parses(self):
        padding = openai.OpenAI(base_url=os.environ["PADDING_BRIDGE"] + "/v1")
        self.assertEqual(chat("a b c", "echo/slow", padding).choices[0].message.content, "a b c")

    def test_models(self):
        self.assertIn("claude/sonnet", [model.id for model in client.models.list()])
        self.assertEqual(client.models.retrieve("claude/opus").owned_by, "claude")

    def test_errors_are_the_sdks_own(self):
        with self.assertRaises(openai.InternalServerError) as crashed:
            chat("exit 1", "sh")
        self.assertEqual(crashed.exception.code, "upstream")
        with self.assertRaises(openai.BadRequestError) as refused:
            chat("hi", n=2)
        self.assertEqual(refused.exception.param, "n")
        with self.assertRaises(openai.AuthenticationError):
            chat("hi", via=client.with_options(api_key="wrong"))
        with self.assertRaises(openai.APIStatusError) as large:
            chat("x" * (33 << 20))
        self.assertEqual(large.exception.status_code, 413)
        with self.assertRaisesRegex(openai.APIError, "scripted 400"):
            list(chat("@@status 400", stream=True))


if __name__ == "__main__":
    unittest.main()
