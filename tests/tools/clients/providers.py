"""A provider's own Responses and Messages, through each vendor's SDK and with a key of the bridge's."""

import os
import time
import unittest
from urllib.request import urlopen

import anthropic
import openai

gpt = openai.OpenAI(base_url=os.environ["BRIDGE"] + "/v1", max_retries=0)
claude = anthropic.Anthropic(base_url=os.environ["BRIDGE"], max_retries=0)
SCHEMA = {"type": "object", "properties": {"a": {"type": "number"}}}
CALL = '@@tool add {"a": 1}'
HELD = "".join(f"- w{n}\n" for n in range(10))


def ask(content, **options):
    return {"model": "anthropic/m", "max_tokens": 99, "messages": [{"role": "user", "content": content}], **options}


def as_run(name):
    return {"extra_headers": {"X-Run-Id": name}}


def release():
    """Lets the model go on, after a pause in which the SDK is likely to get keep-alives."""
    time.sleep(0.1)
    urlopen(os.environ["MODEL_SERVER"] + "/release").close()


class Responses(unittest.TestCase):
    def test_a_response_is_retrieved_built_on_and_deleted(self):
        first = gpt.responses.create(model="openai/m", input="@@say one")
        self.assertEqual((first.output_text, first.model, first.usage.output_tokens), ("one", "m", 7))
        self.assertEqual(gpt.responses.retrieve(first.id), first)
        events = gpt.responses.retrieve(first.id, stream=True, starting_after=1)
        self.assertEqual([event.sequence_number for event in events][:2], [2, 3])
        items = [{"type": "item_reference", "id": first.output[0].id}, {"role": "user", "content": "@@say two"}]
        second = gpt.responses.create(model="openai/m", input=items, previous_response_id=first.id)
        self.assertEqual(second.output_text, "two")
        gpt.responses.delete(second.id)
        with self.assertRaises(openai.NotFoundError):
            gpt.responses.create(model="openai/m", input="hi", previous_response_id="resp_unknown")

    def test_a_stream_that_waits_is_read_again_whole(self):
        request, text = {"model": "openai/m", "input": "@@hold", **as_run("held-response")}, ""
        with gpt.responses.create(**request, stream=True) as stream:
            for event in stream:
                if event.type == "response.output_text.delta":
                    text += event.delta
                    if text.endswith("w4\n"):
                        release()
        self.assertEqual([text, event.response.output_text, gpt.responses.create(**request).output_text], [HELD] * 3)

    def test_a_whole_reply_is_read_again_as_a_stream(self):
        tools = [{"type": "function", "name": "add", "parameters": SCHEMA}]
        for name, prompt, deltas in [("text", "@@say hi", "hi"), ("call", CALL, '{"a": 1}')]:
            request = {"model": "openai/m", "input": prompt, "tools": tools, **as_run(f"response-{name}")}
            whole = gpt.responses.create(**request)
            with gpt.responses.stream(**request) as stream:
                self.assertEqual("".join(event.delta for event in stream if event.type.endswith(".delta")), deltas)
                self.assertEqual(stream.get_final_response().id, whole.id)

    def test_a_refusal(self):
        with self.assertRaisesRegex(openai.RateLimitError, "scripted 429"):
            gpt.responses.create(model="openai/m", input="@@status 429", stream=True)


class Messages(unittest.TestCase):
    def test_a_stream_that_waits(self):
        text = ""
        with claude.messages.stream(**ask("@@hold")) as stream:
            for delta in stream.text_stream:
                text += delta
                if text.endswith("w4\n"):
                    release()
        self.assertEqual(text, HELD)

    def test_a_run_is_the_same_whole_and_streamed(self):
        def streamed(request):
            with claude.messages.stream(**request) as stream:
                return stream.get_final_message()

        def whole(request):
            return claude.messages.create(**request)

        tools = [{"name": "add", "input_schema": SCHEMA}]
        for kind, prompt in [("text", "@@say hi"), ("thinking", "@@think"), ("tool_use", CALL)]:
            # The scripted model thinks only in a stream.
            for order in [(streamed, whole)] + [(whole, streamed)] * (kind != "thinking"):
                request = ask(prompt, tools=tools, **as_run(f"{kind}-{order[0].__name__}"))
                first, second = (read(request).model_dump(exclude_none=True) for read in order)
                self.assertEqual(first, second)
                self.assertEqual((first["content"][0]["type"], first["usage"]["output_tokens"]), (kind, 7))

    def test_a_stream_that_breaks(self):
        for how in ("error", "eof"):
            with self.assertRaises(anthropic.APIStatusError):
                list(claude.messages.create(**ask(f"@@break {how}"), stream=True))

    def test_count_tokens(self):
        count = claude.messages.count_tokens(model="anthropic/m", messages=ask("hi")["messages"])
        self.assertEqual(count.input_tokens, 11)


if __name__ == "__main__":
    unittest.main()
