"""OpenAI's chat completions."""

import time
from typing import Any

from captures import jsonio
from captures.apis.base import OWN_MODEL, Events, ListApi
from captures.apis.chat.reply import ChatAssembler
from captures.apis.fields import (
    arguments_of,
    attachments_of,
    id_of,
    model_of,
    name_of,
    reasoning_of,
    runs_to_limit,
    text_of,
)
from captures.jsonio import Json, as_dict, as_list, as_text, objects_in
from captures.wire.reply import Reply
from captures.wire.request import Message, Request, ToolCall


class Chat(ListApi):
    name, path, path_endings = "chat", "/v1/chat/completions", ("/chat/completions",)
    prompt_field = "messages"
    assembler = ChatAssembler
    max_tokens_fields = ("max_tokens", "max_completion_tokens", "n_predict")
    newer_limit_field = "max_completion_tokens"
    asks_for_usage = True

    def recognises(self, body: Json) -> bool:
        return "stream_options" in body or any("tool_call_id" in item for item in objects_in(body["messages"]))

    def read_rest(self, body: Json, messages: list[Message]) -> Request:
        limit = jsonio.as_count(body.get("max_completion_tokens") or body.get("max_tokens"))
        request = Request(model_of(body), body.get("stream") is True, messages, max_tokens=limit)
        request.runs_to_limit = runs_to_limit(body, limit)
        request.parallel_calls = body.get("parallel_tool_calls") is not False
        for tool in map(as_dict, as_list(body.get("tools"))):
            request.add_tool(as_dict(tool.get("function")))
            if "custom" in tool:
                request.add_tool(as_dict(tool["custom"]), free_text=True)
        for function in as_list(body.get("functions")):
            request.add_tool(as_dict(function))
        _read_tool_choice(request, body.get("tool_choice", body.get("function_call")))
        response_format = as_dict(body.get("response_format"))
        schema = as_dict(response_format.get("json_schema")).get("schema", response_format.get("schema"))
        request.want_format(response_format.get("type"), schema)
        return request

    def add_item(self, messages: list[Message], item: Json, index: int) -> None:
        content = item.get("content")
        role = as_text(item.get("role"))
        message = Message("tool" if role == "function" else role, text_of(content))
        if isinstance(content, list):
            # Agents drop the reasoning of earlier turns, so it must not tell messages apart.
            message.attachments = [part for part in attachments_of(content) if part.get("type") != "thinking"]
        elif isinstance(content, dict):
            message.text = jsonio.dumps(content).decode()
        if role == "assistant":
            message.items, message.reasoning = range(index, index + 1), reasoning_of(item)
        if message.role == "tool":
            message.call_id, message.is_error = id_of(item.get("tool_call_id")), item.get("is_error") is True
        elif item.get("tool_calls") or item.get("function_call"):
            calls = as_list(item.get("tool_calls")) or [{"function": item.get("function_call")}]
            message.calls = list(map(_call, objects_in(calls)))
        messages.append(message)

    def items_of(self, reply: Reply) -> list[Json]:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
            for call in reply.calls
        ]
        if calls:
            return [{"role": "assistant", "content": reply.content or None, "tool_calls": calls}]
        return [{"role": "assistant", "content": reply.content}]

    def answer(self, text: str, request: Request) -> Json:
        return own_completion("chat.completion", message={"role": "assistant", "content": text})

    def events_of(self, reply: Json) -> Events:
        head = {name: reply.get(name) for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        for choice in map(as_dict, as_list(reply.get("choices"))[:1]):
            delta = dict(as_dict(choice.get("message")))
            if calls := as_list(delta.get("tool_calls")):
                delta["tool_calls"] = [as_dict(call) | {"index": index} for index, call in enumerate(calls)]
            yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
            if reason := choice.get("finish_reason"):
                ending = {"index": 0, "delta": {}, "finish_reason": reason}
                yield head | {"choices": [ending], "usage": reply.get("usage")}
                yield "[DONE]"


def own_completion(kind: str, **choice: Any) -> Json:
    head = {"id": "chatcmpl-tachograph", "object": kind, "created": int(time.time()), "model": OWN_MODEL}
    return head | {"choices": [{"index": 0, **choice, "finish_reason": "stop"}]}


def _read_tool_choice(request: Request, choice: Any) -> None:
    if choice in ("none", "required"):
        request.tool_choice = choice
    elif isinstance(choice, dict):
        allowed = as_dict(choice.get("allowed_tools"))
        named = map(as_dict, as_list(allowed.get("tools")) if allowed else [choice])
        names = (as_text(as_dict(tool.get("function") or tool.get("custom") or tool).get("name")) for tool in named)
        request.allow_only(names, allowed.get("mode"))


def _call(call: Json) -> ToolCall:
    function = as_dict(call.get("function") or call.get("custom"))
    arguments = arguments_of(function.get("arguments", function.get("input")) or "")
    return ToolCall(id_of(call.get("id")), name_of(function), arguments)
