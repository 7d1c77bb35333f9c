"""The parts of a prompt as a live backend counts them: each is what the prompt loses without it.

That holds for any template, also one that drops or rewrites a part. No image is sent, and no token is generated.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable

from captures.apis import CHAT
from captures.apis.fields import REASONING_FIELDS
from captures.apis.tool_lists import TOOL_LISTS, only_tools
from captures.jsonio import Json, as_dict, as_list, objects_in
from captures.prompts.sizes import HELD, REASONING, TEMPLATE, Key, Part, keys_of, tool_entry
from captures.sessions.conversation import Conversation
from captures.wire.request import Message, Request, Tool

# The tokens of a chat completion's prompt.
Count = Callable[[Json], Awaitable[int]]

# Each tool is counted beside this one, so that what a template says of tools in general is not in its size.
_FIRST_TOOL = tool_entry(Tool("first", "The first tool.", {"type": "object", "properties": {}}))
_GREETING = [{"role": "user", "content": "Hello"}]


async def measured_sizes(request: Request, chat_body: Json | None, count: Count) -> dict[Key, int]:
    """`chat_body` is the request as it was sent, if that was as a chat completion."""
    body = chat_body or _as_chat(request)
    pairs = zip(objects_in(body[CHAT.prompt_field]), keys_of(Conversation.of(request)), strict=True)
    kept = [(_text_only(item, message), message, key) for item, (message, key) in pairs if key != HELD]
    items, places = [item for item, *_ in kept], defaultdict(list)
    for index, (_, message, key) in enumerate(kept):
        if message.reasoning or message.text != message.text_without_thinking:
            places[REASONING].append(index)
        places[key].append(index)

    sizes: dict[Key, int] = {}
    total = left = await count(body | {"messages": items})
    # Reasoning goes first, since it may be inside the assistant's text.
    for key in sorted(places, key=lambda key: key != REASONING):
        for index in places[key]:
            item, message = items[index], kept[index][1]
            items[index] = _without_reasoning(item, message) if key == REASONING else _blank(item)
        sizes[key] = left - (left := await count(body | {"messages": items}))

    bare = {name: value for name, value in body.items() if name not in TOOL_LISTS} | {"messages": _GREETING}
    if body.get("tool_choice") != "none":
        bare.pop("tool_choice", None)
    base = await count(bare | {"tools": [_FIRST_TOOL]}) if request.tools else 0
    for name in request.tools:
        own = as_list((body | only_tools(body, {name})).get("tools"))
        sizes[Key(Part.TOOL, name)] = await count(bare | {"tools": [_FIRST_TOOL, *own]}) - base
    return sizes | {TEMPLATE: total - sum(sizes.values())}


def _as_chat(request: Request) -> Json:
    """As a server passes another API's request to its template."""
    body: Json = {"model": request.model, "messages": list(map(_chat_item, request.messages))}
    return body | {"tools": list(map(tool_entry, request.tools.values()))} if request.tools else body


def _chat_item(message: Message) -> Json:
    calls = [
        {"id": call.id or "", "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
        for call in message.calls
    ]
    more = {"tool_calls": calls, "tool_call_id": message.call_id, "reasoning_content": message.reasoning}
    item = {"role": "system" if message.is_system else message.role, "content": message.text}
    return item | {name: value for name, value in more.items() if value}


def _text_only(item: Json, message: Message) -> Json:
    """A backend would fetch an image's address."""
    return item | {"content": message.text} if message.attachments or isinstance(item.get("content"), dict) else item


def _without_reasoning(item: Json, message: Message) -> Json:
    rest = {name: value for name, value in item.items() if name not in REASONING_FIELDS}
    return rest | {"content": message.text_without_thinking}


def _blank(item: Json) -> Json:
    """Its calls stay, with no arguments, since a template may refuse a result without its call."""
    calls = [
        call | {"function": as_dict(call.get("function")) | {"arguments": "{}"}}
        for call in objects_in(item.get("tool_calls"))
    ]
    return item | {"content": ""} | ({"tool_calls": calls} if calls else {})
