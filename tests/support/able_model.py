"""A scripted backend that does what the built-in cases ask. A test makes it fail at one thing."""

import json
import re

from tests.support.backend import document
from tests.support.wire import CHAT, ROLE, call, call_reply, completion, content, ending, said, usage


def prompt_of(received):
    return next(message["content"] for message in reversed(received.json["messages"]) if message["role"] == "user")


def results_in(received):
    return [message["content"] for message in received.json["messages"] if message["role"] == "tool"]


def count_tokens(received):
    return 7 + sum(len(re.findall(r"\w+|\S", message.get("content") or "")) for message in received.json["messages"])


def says(text, received=None, pause=0.002, **extra):
    words = re.findall(r"\s*\S+", text)
    counts = {"usage": usage(count_tokens(received), len(words))} if received else {}
    if received and not received.json.get("stream"):
        return document(completion(said(text), **counts))
    return [ROLE, *(step for word in words for step in (content(word), pause)), ending(**counts | extra)]


def calls(name, received=None, **arguments):
    made = call(name, arguments, f"call_{name}_{len(results_in(received)) if received else 0}")
    return call_reply(made, **{"usage": usage(count_tokens(received), 9)} if received else {})


def able_reply(received):
    prompt, results, choice = prompt_of(received), results_in(received), received.json.get("tool_choice")
    if exact := re.search(r"nothing else: (.*)", prompt) or re.search(r"harbour number is (\d+)", prompt):
        return says(exact[1], received)
    if "get_paris_weather" in prompt and len(results) < 2:
        return calls("get_tokyo_weather" if results else "get_paris_weather", received)
    if results:
        return says(f"The tool gave {json.dumps(results[-1])}", received)
    if city := re.search(r"weather in (\w+)", prompt):
        return calls("get_weather", received, city=city[1])
    if choice not in (None, "auto", "none") or ("add tool" in prompt and choice != "none"):
        return calls("add", received, a=19, b=23)
    return says("One, two, three, and that is all.", received, pause=0.02)


def able_model(instead=lambda received: None, models=("served",), routes=None):
    """`instead` gives the steps of a chat request's reply, or None for the right ones."""

    def reply(received):
        if received.path == CHAT:
            return instead(received) or able_reply(received)
        known = {"/v1/models": {"data": [{"id": name} for name in models]}} | (routes or {})
        return document(known[received.path]) if received.path in known else document({}, 404)

    return reply


def when(words, steps):
    """Another reply to the prompts that hold these words."""
    return lambda received: (steps(received) if callable(steps) else steps) if words in prompt_of(received) else None


def chats(backend):
    return [received for received in backend.received if received.path == CHAT and "Say OK" not in prompt_of(received)]


def refusing_max_tokens(received):
    """As OpenAI's reasoning models do."""
    error = {"message": "Unsupported parameter: use max_completion_tokens.", "param": "max_tokens"}
    return "max_tokens" in received.json and document({"error": error}, 400)
