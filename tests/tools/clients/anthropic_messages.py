"""The Messages API through Anthropic's SDK."""

import json
import os
import unittest
from urllib.request import urlopen

import anthropic
import pydantic

client = anthropic.Anthropic(base_url=os.environ["BRIDGE"], _strict_response_validation=True)


def ask(content, **options):
    return {"model": "claude/sonnet", "max_tokens": 2048, "messages": [{"role": "user", "content": content}], **options}


class Messages(unittest.TestCase):
    def test_a_chat_is_resumed(self):
        request = ask("MARK-one", system="MARK-system")
        first = client.messages.create(**request)
        self.assertEqual((first.stop_reason, first.usage.input_tokens, first.usage.output_tokens), ("end_turn", 11, 7))
        request["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": "@@recall"}]
        reply = client.messages.with_raw_response.create(**request)
        self.assertEqual(reply.parse().content[0].text, "recall: MARK-one MARK-system")
        self.assertEqual(reply.headers["x-session-resumed"], "true")

    def test_the_stream_helper_with_thinking(self):
        with client.messages.stream(**ask("@@think", thinking={"type": "enabled", "budget_tokens": 1024})) as stream:
            thinking, text = stream.get_final_message().content
        self.assertEqual((thinking.thinking, text.text), ("let me think", "thought"))

    def test_a_stream_that_waits(self):
        text = ""
        with client.messages.stream(**ask("@@hold")) as stream:
            for delta in stream.text_stream:
                text += delta
                if text.endswith("w4\n"):
                    urlopen(os.environ["MODEL_SERVER"] + "/release").close()
        self.assertEqual(text, "".join(f"- w{n}\n" for n in range(10)))

    def test_the_tool_runner(self):
        @anthropic.beta_tool
        def add(a: int, b: int) -> str:
            """Adds two numbers."""
            return str(a + b)

        calls = json.dumps([["add", {"a": 1, "b": 2}], ["add", {"a": 3, "b": 4}]])
        for stream in (False, True):
            runner = client.beta.messages.tool_runner(**ask(f"@@tools {calls}", tools=[add], stream=stream))
            self.assertEqual(runner.until_done().content[0].text, "result: 3 7")

    def test_parse(self):
        class Pet(pydantic.BaseModel):
            name: str

        message = client.messages.parse(**ask('@@json {"name": "Rex"}', output_format=Pet))
        self.assertEqual(message.parsed_output, Pet(name="Rex"))

    def test_an_image(self):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": os.environ["PIXEL"]}}
        message = client.messages.create(**ask([image, {"type": "text", "text": "@@say seen"}]))
        self.assertEqual(message.content[0].text, "seen")

    def test_limits(self):
        message = client.messages.create(**ask("@@say a b END c", stop_sequences=["END"]))
        self.assertEqual((message.content[0].text, message.stop_reason, message.stop_sequence), ("a b ", "stop_sequence", "END"))
        self.assertEqual(client.messages.create(**ask("@@count 50 0", max_tokens=2)).stop_reason, "max_tokens")

    def test_count_tokens(self):
        count = client.messages.count_tokens(model="claude/sonnet", messages=ask("word" * 100)["messages"])
        self.assertEqual((count.input_tokens, count.estimated), (100, True))

    def test_errors_are_the_sdks_own(self):
        with self.assertRaises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").messages.create(**ask("hi"))
        with self.assertRaises(anthropic.NotFoundError) as missing:
            client.messages.create(**ask("hi", model="nothing/here"))
        self.assertEqual(missing.exception.body["error"]["type"], "not_found_error")
        with self.assertRaisesRegex(anthropic.APIError, "scripted 400"):
            list(client.messages.create(**ask("@@status 400", stream=True)))


if __name__ == "__main__":
    unittest.main()
