"""Anthropic's Messages API."""

import re
from typing import Any

from captures import jsonio
from captures.apis.base import OWN_MODEL, Assembler, Events, ListApi, NewIds
from captures.apis.fields import arguments_of, attachments_of, id_of, model_of, name_of, reasoning_of, text_of
from captures.exchange import new_id
from captures.jsonio import Json, as_count, as_dict, as_list, as_text, objects_in
from captures.wire.reply import Channel, Reply, check_call_count
from captures.wire.request import Message, Request, ToolCall

# No other API's messages have these.
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "image")
# Agents drop the reasoning of earlier turns, so it must not tell messages apart.
_NOT_ATTACHMENTS = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class MessagesAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # Each call with the fragments of its input, and those fragments by the index of their block.
        self._calls: list[tuple[ToolCall, list[str]]] = []
        self._fragments: dict[int | None, list[str]] = {}
        self._usage: Json = {}
        # The message as `message_start` had it. That may be all of it.
        self._start: Json = {}
        self._ids_at_start: set[str | None] = set()

    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None:
        if data.strip() == b"[DONE]" or (event := self._read_event(name, data)) is None:
            return
        if not name:
            self.reply.quirks["unnamed_event"] = "an event has no name, so the official client passes over it"
        match event.get("type") or name.decode(errors="replace"):
            case "content_block_delta":
                self._take_delta(as_count(event.get("index")), as_dict(event.get("delta")), at_ns)
            case "content_block_start":
                self._take_block(as_count(event.get("index")), as_dict(event.get("content_block")), at_ns)
            case "message_start":
                message = self._start = as_dict(event.get("message"))
                self._take_model(message)
                self._take_edits(message)
                for index, block in enumerate(as_list(message.get("content"))):
                    self._take_block(index, as_dict(block), at_ns)
                self._ids_at_start = {call.id for call, _ in self._calls} - {None}
                # Not yet counts: the output has not begun, and Ollama guesses the input until the end.
                self._usage = as_dict(message.get("usage")) | {"output_tokens": None}
            case "message_delta":
                self._take_edits(event)
                self._take_ending(as_dict(event.get("delta")).get("stop_reason"), as_dict(event.get("usage")))
            case "message_stop":
                if not self.reply.finish_reason and (reason := self._start.get("stop_reason")):
                    usage = as_dict(self._start.get("usage")) if self.reply.usage.completion_tokens is None else {}
                    self._take_ending(reason, usage)
                self.reply.finished = self.reply.is_closed = True

    def add_document(self, document: Json) -> None:
        if self._take_error(document) or not isinstance(document.get("content"), list):
            return
        self._take_model(document)
        self._take_edits(document)
        for index, block in enumerate(as_list(document["content"])):
            self._take_block(index, as_dict(block), None)
        self._take_ending(document.get("stop_reason"), as_dict(document.get("usage")))
        self.reply.finished = True

    def forget_text(self) -> None:
        super().forget_text()
        self._calls.clear()
        self._fragments.clear()

    def finish(self) -> Reply:
        self.reply.calls = [
            ToolCall(call.id, call.name, jsonio.clean("".join(fragments) or call.arguments))
            for call, fragments in self._calls
        ]
        return super().finish()

    def _take_block(self, index: int | None, block: Json, at_ns: int | None) -> None:
        self._fragments.pop(index, None)
        match block.get("type"):
            case "text":
                self._add(Channel.CONTENT, as_text(block.get("text")), at_ns)
            case "thinking":
                self._add(Channel.REASONING, as_text(block.get("thinking")), at_ns)
            case "tool_use":
                # A stream opens each call with an empty input, and sends the real one in fragments.
                given = block.get("input") if at_ns is None else block.get("input") or None
                call = ToolCall(id_of(block.get("id")), name_of(block), arguments_of(given))
                if call.id in self._ids_at_start:
                    # It was only announced there.
                    self._ids_at_start.remove(call.id)
                    self._calls = [known for known in self._calls if known[0].id != call.id]
                self._calls.append((call, self._fragments.setdefault(index, [])))
                check_call_count(len(self._calls))
                self._add(Channel.CALL, call.name + call.arguments, at_ns)
            case "compaction":
                self.reply.was_compacted = self.reply.other_output = True
            case str(kind) if kind != "redacted_thinking":
                # A tool that the server runs itself, or its result.
                self.reply.used_built_in_tool = True

    def _take_delta(self, index: int | None, delta: Json, at_ns: int) -> None:
        if fragment := as_text(delta.get("partial_json")):
            self._fragments.get(index, []).append(fragment)
            self._add(Channel.CALL, fragment, at_ns)
        self._add(Channel.REASONING, as_text(delta.get("thinking")), at_ns)
        self._add(Channel.CONTENT, as_text(delta.get("text")), at_ns)

    def _take_edits(self, holder: Json) -> None:
        # Clearing old reasoning does not count: no prompt is expected to hold that.
        edits = objects_in(as_dict(holder.get("context_management")).get("applied_edits"))
        self.reply.was_compacted |= any(not as_text(edit.get("type")).startswith("clear_thinking") for edit in edits)

    def _take_ending(self, stop_reason: Any, usage: Json) -> None:
        reply = self.reply
        if reason := as_text(stop_reason):
            self._end(_FINISH_REASONS.get(reason, reason))
            reply.other_output |= reason == "refusal"
        # A zero at the end does not take back a count from the start.
        usage = self._usage = self._usage | {n: v for n, v in usage.items() if v or self._usage.get(n) is None}
        # `input_tokens` is only the part of the prompt that was neither read from the cache nor written to it.
        fresh, read, written = (
            as_count(usage.get(f"{part}input_tokens")) for part in ("", "cache_read_", "cache_creation_")
        )
        self._take_counts(
            prompt_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
            cached_tokens=read,
            completion_tokens=usage.get("output_tokens"),
            reasoning_tokens=as_dict(usage.get("output_tokens_details")).get("thinking_tokens"),
        )


class Messages(ListApi):
    name, path, path_endings = "messages", "/v1/messages", ("/v1/messages",)
    prompt_field, system_field, call_id_field = "messages", "system", "tool_use_id"
    assembler, last_line = MessagesAssembler, re.compile(rb'"type": ?"message_stop"')
    required_headers = (("anthropic-version", "2023-06-01"),)
    provider = "anthropic"
    has_seed = False

    def recognises(self, body: Json) -> bool:
        blocks = (block for item in objects_in(body["messages"]) for block in objects_in(item.get("content")))
        has_schemas = any("input_schema" in tool for tool in objects_in(body.get("tools")))
        return "system" in body or has_schemas or any(block.get("type") in _OWN_BLOCKS for block in blocks)

    def read_rest(self, body: Json, messages: list[Message]) -> Request:
        limit = as_count(body.get("max_tokens"))
        request = Request(model_of(body), body.get("stream") is True, messages, max_tokens=limit)
        if system := _paragraphs(body.get("system")):
            messages.insert(0, Message("system", system))
        for tool in as_list(body.get("tools")):
            request.add_tool(as_dict(tool), "input_schema")
        choice = as_dict(body.get("tool_choice"))
        request.parallel_calls = choice.get("disable_parallel_tool_use") is not True
        if choice.get("type") in ("none", "any", "tool"):
            request.tool_choice = "none" if choice["type"] == "none" else "required"
            request.only_tools = [name] if choice["type"] == "tool" and (name := name_of(choice)) else []
        wanted = as_dict(as_dict(body.get("output_config")).get("format") or body.get("output_format"))
        request.want_format(wanted.get("type"), wanted.get("schema"))
        return request

    def add_item(self, messages: list[Message], item: Json, index: int) -> None:
        """Tool results are blocks of a user's message here. Each becomes a message of its own."""
        role, content = as_text(item.get("role")), item.get("content")
        blocks = objects_in(content)
        messages += (results := [_result(block) for block in blocks if block.get("type") == "tool_result"])
        if not results or len(results) < len(blocks):
            calls = [
                ToolCall(id_of(block.get("id")), name_of(block), arguments_of(block.get("input")))
                for block in blocks
                if block.get("type") == "tool_use"
            ]
            text = text_of(content) if role == "assistant" else _paragraphs(content)
            messages.append(Message(role, text, calls, attachments=_attachments(blocks), items=range(index, index + 1)))
            messages[-1].reasoning = reasoning_of(item)
            messages[-1].is_compaction = any(block.get("type") == "compaction" for block in blocks)

    def tool_choice(self, request: Request, *, is_forced: bool) -> Json:
        choice: Json = {"type": "any" if is_forced else "auto"}
        return choice if request.parallel_calls else choice | {"disable_parallel_tool_use": True}

    def items_of(self, reply: Reply) -> list[Json]:
        blocks: list[Json] = [{"type": "text", "text": reply.content}] if reply.content.strip() else []
        for call in reply.calls:
            blocks += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed_arguments() or {}}]
        return [{"role": "assistant", "content": blocks}]

    def with_ids(self, item: Any, new_ids: NewIds) -> Any:
        blocks = [ListApi.with_ids(self, block, new_ids) for block in as_list(item.get("content"))]
        return item | {"content": blocks} if blocks else item

    def answer(self, text: str, request: Request) -> Json:
        head = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant", "model": OWN_MODEL}
        ending = {"stop_reason": "end_turn", "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        return {**head, "content": [{"type": "text", "text": text}], **ending}

    def events_of(self, reply: Json) -> Events:
        if not isinstance(reply.get("content"), list):
            return
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(map(as_dict, reply["content"])):
            kind, start, delta = as_text(block.get("type")), block, None
            if kind in ("text", "thinking"):
                start, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block.get(kind, "")}
            elif "input" in block:
                # claude-tap leaves the arguments of a call that was cut under this name.
                arguments = block.get("_partial_json") or jsonio.dumps(block["input"]).decode()
                start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": arguments}
                start.pop("_partial_json", None)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            if delta:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if reply.get("stop_reason"):
            ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
            yield {"type": "message_delta", "delta": ending, "usage": as_dict(reply.get("usage"))}
            yield {"type": "message_stop"}

    def error(self, message: str, kind: str, code: str) -> Json:
        return {"type": "error", **super().error(message, kind, code)}


def _result(block: Json) -> Message:
    content, call_id, is_error = block.get("content"), id_of(block.get("tool_use_id")), block.get("is_error") is True
    return Message("tool", text_of(content), call_id=call_id, attachments=_attachments(content), is_error=is_error)


def _paragraphs(content: Any) -> str:
    if isinstance(content, list):
        return "\n\n".join(filter(None, (text_of([block]) for block in content)))
    return as_text(content)


def _attachments(content: Any) -> list[Any]:
    """Without cache marks, which an agent moves forward at each turn."""
    return [
        {name: value for name, value in block.items() if name != "cache_control"}
        for block in attachments_of(content)
        if block.get("type") not in _NOT_ATTACHMENTS
    ]
