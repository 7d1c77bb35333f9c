"""An agent with two tools, which work on a folder that exists only in memory."""

import asyncio
import json
from typing import Any

import aiohttp

from captures import jsonio
from captures.apis import CHAT
from captures.apis.reader import ReplyReader
from captures.wire.reply import Reply
from captures.wire.request import Request, ToolCall

_FILES = {"notes/rain.csv": "month,mm\nMarch,61\nApril,48\nMay,55\n"}
_TOOL_TIME_S = 0.08
_RULES = (
    "You answer questions from the user's files. Look a figure up before you give it, and never guess one. "
    "If a file is not where you expect it, list the folders and look again. Add up in your head, show the parts "
    "of each sum, and give every figure with its unit. Answer in one sentence."
)


def _tool(name: str, description: str, **properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


_TOOLS = [
    _tool("read_file", "Read a text file.", path={"type": "string"}),
    _tool("list_files", "List the files under a folder.", folder={"type": "string"}, depth={"type": "integer"}),
]


async def run_agent(base_url: str) -> None:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": _RULES},
        {"role": "user", "content": "How much rain fell this spring?"},
    ]
    async with aiohttp.ClientSession(raise_for_status=True) as client:
        while (reply := await _ask(client, base_url, messages)).calls:
            messages += CHAT.items_of(reply)
            for call in reply.calls:
                await asyncio.sleep(_TOOL_TIME_S)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(_run(call))})
                if call.name == "list_files":
                    # A mistake that real agents make: what it has learnt goes before all that the backend has cached.
                    messages[0] = {"role": "system", "content": f"Known files: {', '.join(_FILES)}\n{_RULES}"}


async def _ask(client: aiohttp.ClientSession, base_url: str, messages: list[dict[str, Any]]) -> Reply:
    body = {"model": "simulated", "messages": messages, "tools": _TOOLS, "stream": True}
    body["stream_options"] = {"include_usage": True}
    reader = ReplyReader(CHAT, Request())
    async with client.post(f"{base_url}/chat/completions", json=body) as response:
        reader.feed(await response.read(), 0)
    return reader.finish()


def _run(call: ToolCall) -> dict[str, Any]:
    if call.name == "list_files":
        return {"files": list(_FILES)}
    path = jsonio.loads_exact(call.arguments)["path"]
    return {"content": _FILES[path]} if path in _FILES else {"error": f"File not found: {path}"}
