"""Builders for requests and replies."""

import json

DONE = b"data: [DONE]\n\n"
CHAT = "/v1/chat/completions"


def tool(name, properties=None, required=(), schema=None):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters if schema is None else schema}}


TOOLS = [
    tool("find_book", {"title": {"type": "string"}}, ["title"]),
    tool("set_lamp", {"room": {"type": "string"}, "on": {"type": "boolean"}}, ["room"]),
]


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def call(name="find_book", arguments='{"title":"Dune"}', id="c1"):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def called(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(content, id="c1"):
    return {"role": "tool", "tool_call_id": id, "content": content if isinstance(content, str) else json.dumps(content)}


def request(*messages, **fields):
    return {"model": "m", "stream": True, "tools": TOOLS, "messages": list(messages) or [user("hello")], **fields}


def event(delta=None, finish=None, **extra):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    head = {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return b"data: " + json.dumps({**head, "choices": choices, **extra}).encode() + b"\n\n"


def content(text):
    return event({"content": text})


def fragment(arguments=None, name=None, id=None, index=0):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    fields = {"index": index, "id": id, "type": id and "function", "function": function}
    return event({"tool_calls": [{key: value for key, value in fields.items() if value is not None}]})


ROLE = event({"role": "assistant", "content": ""})


def usage(prompt, completion, cached=None):
    details = {} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion, **details}


def ending(finish="stop", **extra):
    return event(finish=finish, **extra) + DONE


def text_reply(*parts, **extra):
    return [ROLE, *map(content, parts or ["Fine."]), ending(**extra)]


def call_reply(*calls, finish="tool_calls", **extra):
    fragments = [
        fragment(made["function"]["arguments"], made["function"]["name"], made["id"], index)
        for index, made in enumerate(calls or [call()])
    ]
    return [ROLE, *fragments, ending(finish, **extra)]


def completion(message, finish="stop", **extra):
    head = {"id": "r1", "object": "chat.completion", "created": 1, "model": "m"}
    return json.dumps(
        {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], **extra}
    ).encode()
