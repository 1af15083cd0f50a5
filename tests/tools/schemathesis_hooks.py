"""Steers some of the random requests past validation and routing, so that successes are checked too."""

import zlib

import schemathesis

MESSAGES = {"messages": [{"role": "user", "content": "hi"}]}
VALID_BODIES = {
    "/v1/chat/completions": MESSAGES,
    "/v1/messages": MESSAGES | {"max_tokens": 100},
    "/v1/messages/count_tokens": MESSAGES,
    "/v1/responses": {"input": "hi"},
    "/v1/runs": {"prompt": "hi"},
}
KNOWN_IDS = {"runs": ["done", "cancelled"], "models": ["echo"], "profiles": ["coder"], "responses": []}


@schemathesis.hook
def before_call(context, case, kwargs):
    dice = zlib.crc32(ascii((case.body, case.path_parameters, case.query)).encode())
    if dice % 3:
        return
    dice //= 3
    known = KNOWN_IDS.get(case.path.split("/")[2]) if "{id}" in case.path else None
    if known:
        case.path_parameters |= {"id": known[dice % len(known)]}
    if case.path in VALID_BODIES and isinstance(case.body, dict):
        # One bad field is enough for a refusal, so only a few are kept.
        kept = {name: value for index, (name, value) in enumerate(case.body.items()) if (dice >> index) % 8 == 0}
        case.body = VALID_BODIES[case.path] | kept | {"model": "parrot" if dice % 5 else "echo/fast"}


@schemathesis.hook
def after_call(context, case, response):
    if case.path == "/v1/responses" and response.status_code == 200 and response.content.startswith(b"{"):
        KNOWN_IDS["responses"].append(response.json()["id"])
