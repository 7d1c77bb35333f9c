"""Reads a chat completions request. A field of the wrong type reads as absent: the backend is its judge."""

from typing import Any

from captures import jsonio
from captures.jsonio import as_dict, as_list, as_text
from captures.wire.request import Message, Request, Tool, ToolCall

_ANY_VALUE: dict[str, Any] = {}


def read_request(body: dict[str, Any]) -> Request:
    request = Request(
        model=jsonio.shorten(as_text(body.get("model"))) or None,
        stream=body.get("stream") is True,
        messages=[_message(item) for item in as_list(body.get("messages")) if isinstance(item, dict)],
        parallel_calls=body.get("parallel_tool_calls") is not False,
        max_tokens=jsonio.as_count(body.get("max_completion_tokens") or body.get("max_tokens")),
    )
    for tool in map(as_dict, as_list(body.get("tools"))):
        _add_tool(request, as_dict(tool.get("function")), free_text=False)
        _add_tool(request, as_dict(tool.get("custom")), free_text=True)
    for function in as_list(body.get("functions")):
        _add_tool(request, as_dict(function), free_text=False)
    _read_tool_choice(request, body.get("tool_choice", body.get("function_call")))
    response_format = as_dict(body.get("response_format"))
    if response_format.get("type") in ("json_object", "json_schema"):
        request.wants_json = True
        schema = as_dict(response_format.get("json_schema")).get("schema", response_format.get("schema"))
        default = {"type": "object"} if response_format["type"] == "json_object" else _ANY_VALUE
        request.response_schema = default if schema is None else schema
    return request


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else as_text(as_dict(part).get("text")) for part in content)
    return as_text(content)


def _add_tool(request: Request, tool: dict[str, Any], *, free_text: bool) -> None:
    if name := jsonio.clean(as_text(tool.get("name"))):
        request.tools[name] = Tool(name, as_text(tool.get("description")), tool.get("parameters"), free_text)


def _read_tool_choice(request: Request, choice: Any) -> None:
    if choice in ("none", "required"):
        request.tool_choice = choice
    elif isinstance(choice, dict):
        allowed = as_dict(choice.get("allowed_tools"))
        named = map(as_dict, as_list(allowed.get("tools")) if allowed else [choice])
        names = (as_text(as_dict(tool.get("function") or tool.get("custom") or tool).get("name")) for tool in named)
        request.only_tools = [name for name in names if name]
        if request.only_tools and allowed.get("mode") != "auto":
            request.tool_choice = "required"


def _message(item: dict[str, Any]) -> Message:
    content = item.get("content")
    role = as_text(item.get("role"))
    message = Message("tool" if role == "function" else role, text_of(content))
    if isinstance(content, list):
        message.attachments = [part for part in content if isinstance(part, dict) and "text" not in part]
    elif isinstance(content, dict):
        message.text = jsonio.dumps(content).decode()
    if message.role == "tool":
        message.call_id = _id(item.get("tool_call_id"))
    elif item.get("tool_calls") or item.get("function_call"):
        calls = as_list(item.get("tool_calls")) or [{"function": item.get("function_call")}]
        message.calls = [_call(call) for call in calls if isinstance(call, dict)]
    return message


def _call(call: dict[str, Any]) -> ToolCall:
    function = as_dict(call.get("function") or call.get("custom"))
    arguments = function.get("arguments", function.get("input")) or ""
    if not isinstance(arguments, str):
        arguments = jsonio.dumps(arguments).decode()
    return ToolCall(_id(call.get("id")), jsonio.clean(as_text(function.get("name"))), arguments)


def _id(value: Any) -> str | None:
    return (jsonio.clean(str(value)) or None) if isinstance(value, str | int) else None
