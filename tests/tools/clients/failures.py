"""Turns that fail, through OpenAI's and Anthropic's SDKs with their default retries."""
import os
import time
import unittest

import anthropic
import openai

HALF = "say half; exit 1"
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)


def dialects(url, model, text):
    """For each: the call, and how a program reads its answer."""
    gpt = openai.OpenAI(base_url=url + "/v1", api_key="none")
    claude = anthropic.Anthropic(base_url=url, api_key="none")
    messages = [{"role": "user", "content": text}]
    common = {"model": model, "extra_body": {"builtin_tools": True}}
    return [
        (lambda: gpt.chat.completions.create(messages=messages, **common), lambda it: it.choices[0].message.content),
        (lambda: gpt.responses.create(input=text, **common), lambda it: it.output_text),
        (lambda: claude.messages.create(messages=messages, max_tokens=1000, **common), lambda it: it.content[0].text),
    ]


class Failures(unittest.TestCase):
    def error_of(self, call, status):
        with self.assertRaises(STATUS_ERRORS) as raised:
            call()
        response = raised.exception.response
        self.assertEqual((response.status_code, response.request.headers["x-stainless-retry-count"]), (status, "0"))
        return response.json()["error"]

    def test_half_an_answer_raises(self):
        for call, _ in dialects(os.environ["BRIDGE"], "sh", HALF):
            self.assertEqual(self.error_of(call, 502)["partial_content"], "half ")

    def test_a_padded_failure_has_no_answer_to_read(self):
        for call, read in dialects(os.environ["PADDING_BRIDGE"], "sh", HALF):
            reply = call()
            self.assertEqual(reply.to_dict()["error"]["partial_content"], "half ")
            with self.assertRaises(TypeError):
                read(reply)

    def test_a_limit_of_hours_is_not_slept_through(self):
        at = int(time.time()) + 7200
        for call, _ in dialects(os.environ["BRIDGE"], "claude", f"@@limit @{at}"):
            self.assertEqual(self.error_of(call, 429)["resets_at"], at)


if __name__ == "__main__":
    unittest.main()
