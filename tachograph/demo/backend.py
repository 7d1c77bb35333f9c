"""A backend that follows a script at a set pace. It makes the mistakes that small models make."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from aiohttp import web


class Manner(NamedTuple):
    ttft_s: float
    token_s: float
    # What it writes in place of the script's text.
    slips: Mapping[str, str] = {}
    # For each token of the prompt that is not cached.
    prefill_s: float = 0


RECORDED = Manner(0.03, 0.015, prefill_s=0.002)
CAREFUL = Manner(0.06, 0.003, {'"2"': "2"})
SLOPPY = Manner(0.15, 0.006, {"list_files": "ls", '"path": "notes': '"file": "notes'})


class _Step(NamedTuple):
    reasoning: str
    text: str = ""
    tool: str = ""
    arguments: str = ""


_SCRIPT = (
    _Step("The figures should be in a file about rain.", tool="read_file", arguments='{"path": "rain.csv"}'),
    _Step("It is not there, so I will look around.", tool="list_files", arguments='{"folder": ".", "depth": "2"}'),
    _Step("It is in the notes folder.", tool="read_file", arguments='{"path": "notes/rain.csv"}'),
    _Step(
        "61 and 48 make 109, and 55 more make 164.", "164 mm fell this spring: 61 in March, 48 in April and 55 in May."
    ),
)


@asynccontextmanager
async def simulated_backend(manner: Manner) -> AsyncIterator[str]:
    """Yields its URL."""
    runner = web.ServerRunner(web.Server(partial(_reply, manner, []), access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _reply(manner: Manner, cache: list[str], request: web.BaseRequest) -> web.StreamResponse:
    """`cache` holds the tokens of the last prompt."""
    if request.method == "GET":
        return web.json_response({"object": "list", "data": [{"id": "simulated", "object": "model"}]})
    body = await request.json()
    turn = min(sum(message["role"] == "assistant" for message in body["messages"]), len(_SCRIPT) - 1)
    step = _SCRIPT[turn]
    for right, slip in manner.slips.items():
        step = step._replace(tool=step.tool.replace(right, slip), arguments=step.arguments.replace(right, slip))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    prompt = _tokens(json.dumps([body["messages"][0], body.get("tools"), *body["messages"][1:]])[:-1])
    cached = sum(takewhile(bool, map(eq, cache, prompt[:-1])))
    cache[:] = prompt
    await asyncio.sleep(manner.ttft_s + manner.prefill_s * (len(prompt) - cached))
    deltas = list(_deltas(step, f"call_{turn}"))
    for delta in deltas:
        await response.write(_event(delta))
        await asyncio.sleep(manner.token_s)
    usage = {
        "prompt_tokens": len(prompt),
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": len(deltas),
    }
    await response.write(_event({}, "tool_calls" if step.tool else "stop", usage=usage) + b"data: [DONE]\n\n")
    return response


def _tokens(text: str) -> list[str]:
    return re.findall(r"\s*(?:\w+|\W)", text)


def _deltas(step: _Step, call_id: str) -> Iterator[dict[str, Any]]:
    yield from ({"reasoning_content": token} for token in _tokens(step.reasoning))
    yield from ({"content": token} for token in _tokens(step.text))
    if step.tool:
        yield {"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": {"name": step.tool}}]}
        yield from (
            {"tool_calls": [{"index": 0, "function": {"arguments": token}}]} for token in _tokens(step.arguments)
        )


def _event(delta: dict[str, Any], finish_reason: str | None = None, **extra: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice], **extra})}\n\n".encode()
