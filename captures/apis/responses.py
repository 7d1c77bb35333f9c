"""OpenAI's Responses API."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from captures import jsonio
from captures.apis.base import FAILED_ENDINGS, OWN_MODEL, Assembler, Events, ListApi
from captures.apis.fields import arguments_of, attachments_of, id_of, model_of, name_of, text_of
from captures.exchange import new_id
from captures.jsonio import Json, as_count, as_dict, as_list, as_text, objects_in
from captures.wire.reply import Channel, Reply
from captures.wire.request import Message, Request, ServerState, ToolCall

_ARGUMENT_FIELDS = ("arguments", "input", "action", "operation")
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number": ?(\d{1,15})')
_DELTAS = {
    "response.output_text.delta": Channel.CONTENT,
    "response.refusal.delta": Channel.CONTENT,
    "response.reasoning_text.delta": Channel.REASONING,
    "response.reasoning_summary_text.delta": Channel.REASONING,
    "response.reasoning.delta": Channel.REASONING,
    "response.function_call_arguments.delta": Channel.CALL,
    "response.custom_tool_call_input.delta": Channel.CALL,
}
_ITEMS = {
    "message": Channel.CONTENT,
    "reasoning": Channel.REASONING,
    "function_call": Channel.CALL,
    "custom_tool_call": Channel.CALL,
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_CUT_BY = {"max_output_tokens": "length", "max_tokens": "length"}

# Far more than a server streams at once.
_LAST_ITEMS = 256


@dataclass(slots=True)
class _Item:
    channel: Channel
    parts: list[str] = field(default_factory=list)
    call_id: str | None = None
    name: str = ""
    is_done: bool = False


class ResponsesAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._items: list[_Item] = []
        self._by_key: dict[tuple[Channel, str | int], _Item] = {}

    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None:
        if data.strip() == b"[DONE]" or (event := self._read_event(name, data)) is None:
            return
        kind, index = as_text(event.get("type")) or name.decode(errors="replace"), as_count(event.get("output_index"))
        if channel := _DELTAS.get(kind):
            if text := as_text(event.get("delta")):
                self._growing_item(channel, id_of(event.get("item_id")), index).parts.append(text)
                self.reply.deltas.add(at_ns, channel, text)
        elif kind == "response.function_call_arguments.done":
            item = self._find(Channel.CALL, [id_of(event.get("item_id")), index])
            self._take_whole(item, arguments_of(event.get("arguments")), at_ns)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            is_done = kind.endswith("done")
            self._take_item(as_dict(event.get("item")), index, at_ns, is_new=not is_done, is_done=is_done)
        elif kind in _ENDINGS:
            response = as_dict(event.get("response"))
            self._take_response(response, as_text(response.get("status")) or kind.removeprefix("response."), at_ns)
            self._take_timings(as_dict(event.get("timings")))
            self.reply.is_closed = True
        elif kind == "response.created":
            self._take_head(as_dict(event.get("response")))
        elif kind.endswith(".delta"):
            # Audio, or the input of a tool that the server runs. It shows that the model is at work.
            self.reply.other_choices_deltas += 1

    def add_document(self, document: Json) -> None:
        status = as_text(document.get("status"))
        if status in ("queued", "in_progress"):
            self.reply.unreadable = "the response runs in the background, so its output is not in this exchange"
        elif not self._take_error(document) and (status or "output" in document):
            self._take_response(document, status, None)

    def forget_text(self) -> None:
        self._items = self._items[-_LAST_ITEMS:]
        kept = set(map(id, self._items))
        self._by_key = {key: item for key, item in list(self._by_key.items())[-4 * _LAST_ITEMS :] if id(item) in kept}
        for item in self._items:
            # An item with no parts would take its whole text for a new token.
            item.parts = [""] if item.parts else []

    def finish(self) -> Reply:
        self._content, self._reasoning = (
            [part for item in self._items if item.channel is channel for part in item.parts]
            for channel in (Channel.CONTENT, Channel.REASONING)
        )
        self.reply.calls = [
            ToolCall(item.call_id, item.name, jsonio.clean("".join(item.parts)))
            for item in self._items
            if item.channel is Channel.CALL
        ]
        return super().finish()

    def _growing_item(self, channel: Channel, item_id: str | None, index: int | None) -> _Item:
        """As `_find`, which is needed only when a key is new."""
        item = None if item_id is None else self._by_key.get((channel, item_id))
        if item and (index is None or self._by_key.get((channel, index)) is item):
            return item
        return self._find(channel, [item_id, index])

    def _find(self, channel: Channel, keys: list[str | int | None], *, is_new: bool = False) -> _Item:
        """llama-server sends no index, and names a call by its `call_id`. Other servers change an item's id."""
        known = [(channel, key) for key in keys if key is not None]
        item = None if is_new else next((self._by_key[key] for key in known if key in self._by_key), None)
        if item is None and not is_new and self._items:
            last = self._items[-1]
            item = last if last.channel is channel and not last.is_done else None
        if item is None:
            self._items.append(item := _Item(channel))
        self._by_key |= dict.fromkeys(known, item)
        return item

    def _take_item(self, given: Json, index: int | None, at_ns: int | None, *, is_new: bool, is_done: bool) -> None:
        channel = _ITEMS.get(as_text(given.get("type")))
        if given.get("type") == "compaction":
            self.reply.was_compacted = self.reply.other_output = True
            return
        if channel is None:
            self.reply.used_built_in_tool |= bool(given)
            return
        call_id = id_of(given.get("call_id"))
        item = self._find(channel, [id_of(given.get("id")), call_id, index], is_new=is_new)
        if channel is Channel.CALL:
            if (name := name_of(given)) and not item.name:
                self._add(channel, name, at_ns)
            item.call_id, item.name = call_id or item.call_id, name or item.name
            if not isinstance(given.get("arguments"), str | None):
                self.reply.quirks["object_arguments"] = "arguments are sent as a JSON value instead of a string"
        if is_done:
            self._take_whole(item, _text_of_item(channel, given), at_ns)
            item.is_done = True

    def _take_whole(self, item: _Item, text: str, at_ns: int | None) -> None:
        """Clients take a finished item over its fragments. It is a token only if no fragment came."""
        if text and not item.parts and at_ns is not None:
            self.reply.deltas.add(at_ns, item.channel, text)
        if text:
            item.parts = [text]

    def _take_head(self, response: Json) -> None:
        reply, request = self.reply, self._request
        self._take_model(response)
        if request.keeps_reply and (response_id := id_of(response.get("id"))):
            reply.kept_as = ServerState("previous_response_id", response_id)
        if request.server_state and request.server_state.field == "previous_response_id":
            # A server that follows the chain repeats the field. Ollama answers 200 with null there.
            reply.ignored_history = response.get("previous_response_id", "") is None

    def _take_response(self, response: Json, status: str, at_ns: int | None) -> None:
        reply = self.reply
        self._take_head(response)
        # The last event repeats the output, at times under new ids. It adds only what was never streamed.
        streamed = {item.channel for item in self._items if item.parts or item.name}
        for given in map(as_dict, as_list(response.get("output"))):
            if _ITEMS.get(as_text(given.get("type"))) not in streamed:
                self._take_item(given, None, at_ns, is_new=True, is_done=True)
        self._take_usage(as_dict(response.get("usage")), "input_tokens", "output_tokens")
        if self._take_error(response):
            return
        if status in ("failed", "cancelled", *FAILED_ENDINGS):
            reply.error = f"the response's status is `{status}`"
        elif status == "incomplete":
            reason = as_text(as_dict(response.get("incomplete_details")).get("reason")) or status
            self._end(_CUT_BY.get(reason, reason))
        else:
            has_calls = any(item.channel is Channel.CALL for item in self._items)
            self._end("tool_calls" if has_calls else "stop")


def _text_of_item(channel: Channel, item: Json) -> str:
    if channel is Channel.CALL:
        return arguments_of(item.get("arguments", item.get("input")))
    refusals = (as_text(as_dict(part).get("refusal")) for part in as_list(item.get("content")))
    return text_of(item.get("content")) or text_of(item.get("summary")) or "".join(refusals)


class Responses(ListApi):
    name, path, path_endings = "responses", "/v1/responses", ("/responses",)
    prompt_field, system_field, call_id_field = "input", "instructions", "call_id"
    assembler = ResponsesAssembler
    max_tokens_fields = ("max_output_tokens",)
    has_seed = False
    last_line = re.compile(rb'"type": ?"response\.(?:completed|incomplete|failed)"|\[DONE\]\s*\Z')

    def read_rest(self, body: Json, messages: list[Message]) -> Request:
        limit = as_count(body.get("max_output_tokens"))
        request = Request(model_of(body), body.get("stream") is True, messages, max_tokens=limit)
        request.parallel_calls = body.get("parallel_tool_calls") is not False
        request.allows_truncation = body.get("truncation") == "auto"
        request.keeps_reply = body.get("store") is not False
        if isinstance(given := body.get("input"), str):
            self.add_item(messages, {"role": "user", "content": given}, 0)
        items = list(filter(self.bears_on_rest, objects_in(given)))
        request.refer_to(_server_state(body, items))
        if instructions := text_of(body.get("instructions")):
            request.messages.insert(0, Message("system", instructions))
        # Tools that a search found are offered by the item that holds them.
        for holder in (body, *items):
            _add_tools(request, holder)
        if (choice := body.get("tool_choice")) in ("none", "required"):
            request.tool_choice = choice
        elif isinstance(choice, dict):
            request.allow_only(map(name_of, objects_in(as_list(choice.get("tools")) or [choice])), choice.get("mode"))
        wanted = as_dict(as_dict(body.get("text")).get("format"))
        request.want_format(wanted.get("type"), wanted.get("schema"))
        return request

    def bears_on_rest(self, item: Json) -> bool:
        return "tools" in item or _kind(item) == "item_reference"

    def add_item(self, messages: list[Message], item: Json, index: int) -> None:
        """One reply is several items here: its reasoning, its text and each call. They become one message."""
        kind, content, place = _kind(item), item.get("content"), range(index, index + 1)
        if kind == "message" and item.get("role") != "assistant":
            role = as_text(item.get("role"))
            messages.append(Message(role, text_of(content), attachments=attachments_of(content), items=place))
        elif kind.endswith("_output"):
            output = item.get("output")
            text = arguments_of(output) if isinstance(output, dict) else text_of(output)
            result = Message("tool", text, call_id=id_of(item.get("call_id")), attachments=attachments_of(output))
            result.is_error = item.get("status") == "failed"
            messages.append(result)
        elif kind in ("message", "reasoning", "item_reference") or kind.endswith("_call"):
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant", "", items=place))
            answer = messages[-1]
            answer.items = range(answer.items.start, index + 1)
            if kind == "message":
                answer.text += text_of(content)
            elif kind == "reasoning":
                answer.reasoning += _text_of_item(Channel.REASONING, item)
            elif kind == "item_reference":
                answer.attachments.append(item)
            elif "call_id" in item or kind == "function_call":
                given = next((item[name] for name in _ARGUMENT_FIELDS if name in item), None)
                answer.calls.append(ToolCall(id_of(item.get("call_id")), name_of(item) or kind, arguments_of(given)))
        elif kind:
            messages.append(Message("user", "", attachments=[item], items=place, is_compaction=kind == "compaction"))

    def items_of(self, reply: Reply) -> list[Json]:
        said = [{"role": "assistant", "content": reply.content}] if reply.content or not reply.calls else []
        return said + [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}
            if call.parsed_arguments() is not None
            # Only a custom tool takes what is not a JSON object.
            else {"type": "custom_tool_call", "call_id": call.id, "name": call.name, "input": call.arguments}
            for call in reply.calls
        ]

    def _mark_list(self, items: list[Any], mark: str, text_type: str = "input_text") -> bool:
        if not items or as_dict(items[0]).get("role") not in ("system", "developer", "user"):
            items.insert(0, {"role": "user", "content": ""})
        return super()._mark_list(items, mark, text_type)

    def answer(self, text: str, request: Request) -> Json:
        # Under an id of its own, the answer would start a chain that no server and no session knows.
        state = request.server_state
        own_id = state.reference if state and state.field == "previous_response_id" else f"resp_{new_id()}"
        head = {"id": own_id, "object": "response", "created_at": int(time.time()), "model": OWN_MODEL}
        item: Json = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant", "status": "completed"}
        item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        no_tools = {"parallel_tool_calls": False, "tool_choice": "none", "tools": []}
        return {**head, "status": "completed", "output": [item], **no_tools}

    def events_of(self, reply: Json) -> Events:
        if not isinstance(reply.get("output"), list):
            return
        begun: Json = reply | {"output": [], "status": "in_progress", "usage": None}
        events: list[Json] = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(map(as_dict, reply["output"])):
            events += [event | {"output_index": index} for event in _item_events(item)]
        if reply.get("status") in ("completed", "incomplete", "failed"):
            events.append({"type": f"response.{reply['status']}", "response": reply})
        yield from (event | {"sequence_number": number} for number, event in enumerate(events))

    def error_event(self, message: str, kind: str, code: str, stream: bytes) -> Json:
        end = max(stream.rfind(b"\n\n"), stream.rfind(b"\r\n\r\n"), 0)
        last = _SEQUENCE_NUMBER.match(stream, max(0, stream.rfind(b'"sequence_number":', 0, end)))
        # The specification has these at the top. The official client raises only if `error` is there too.
        top = {"type": "error", "code": code, "message": message, "param": None}
        return self.error(message, kind, code) | top | {"sequence_number": int(last[1]) + 1 if last else 0}


def _server_state(body: Json, items: list[Json]) -> ServerState | None:
    for name in ("previous_response_id", "conversation", "prompt"):
        if reference := id_of(body.get(name)) or id_of(as_dict(body.get(name)).get("id")):
            is_named = name == "conversation"
            return ServerState(name, reference, holds_history=name != "prompt", names_conversation=is_named)
    ids = filter(None, (id_of(item.get("id")) for item in items if _kind(item) == "item_reference"))
    return next((ServerState("item_reference", reference, holds_history=False) for reference in ids), None)


def _kind(item: Json) -> str:
    return as_text(item.get("type")) or ("message" if "role" in item else "item_reference" if item else "")


def _add_tools(request: Request, holder: Json) -> None:
    for tool in map(as_dict, as_list(holder.get("tools"))):
        if tool.get("type") == "namespace":
            _add_tools(request, tool)
        else:
            request.add_tool(as_dict(tool.get("function")) or tool, free_text=tool.get("type") == "custom")


def _item_events(item: Json) -> Iterator[Json]:
    kind, place = item.get("type"), {"item_id": item.get("id")}
    empty: Json = {"content": []} if kind == "message" else {"arguments": ""} if kind == "function_call" else {}
    if "status" in item:
        empty["status"] = "in_progress"
    yield {"type": "response.output_item.added", "item": item | empty}
    if kind == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item.get("arguments")}
    for index, part in enumerate(map(as_dict, as_list(item.get("content"))) if kind == "message" else ()):
        here = place | {"content_index": index}
        yield {"type": "response.content_part.added", **here, "part": part | {"text": ""}}
        if part.get("type") == "output_text":
            yield {"type": "response.output_text.delta", **here, "delta": part.get("text"), "logprobs": []}
            yield {"type": "response.output_text.done", **here, "text": part.get("text"), "logprobs": []}
        yield {"type": "response.content_part.done", **here, "part": part}
    yield {"type": "response.output_item.done", "item": item}
