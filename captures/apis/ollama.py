"""Ollama's own /api/chat and /api/generate."""

import re
from abc import abstractmethod
from datetime import UTC, datetime
from hashlib import sha256

from captures import jsonio
from captures.apis.base import OWN_MODEL, Api, Assembler, Events, ListApi
from captures.apis.fields import arguments_of, id_of, model_of, name_of, reasoning_of
from captures.jsonio import Json, as_count, as_dict, as_list, as_text, objects_in
from captures.wire.framing import Framing
from captures.wire.reply import Channel, Reply
from captures.wire.request import Message, Request, ServerState, ToolCall

# No other API's request has these.
OWN_FIELDS = ("options", "keep_alive")
_DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")


class OllamaAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.reply.calls_have_ids, self.reply.other_output = False, request.only_loads

    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None:
        if (event := self._read_event(name, data)) is not None:
            self._take(event, at_ns)

    def add_document(self, document: Json) -> None:
        if not self._take_error(document):
            self._take(document, None)

    def _take(self, event: Json, at_ns: int | None) -> None:
        reply, message = self.reply, as_dict(event.get("message"))
        self._take_model(event)
        self._add(Channel.REASONING, as_text(message.get("thinking") or event.get("thinking")), at_ns)
        self._add(Channel.CONTENT, as_text(message.get("content") or event.get("response")), at_ns)
        if message.get("tool_calls"):
            reply.calls += (calls := _calls_of(message))
            self._add(Channel.CALL, "".join(call.name + call.arguments for call in calls), at_ns)
        reply.other_output |= bool(event.get("image") or message.get("images"))
        if event.get("done") is True:
            reason = as_text(event.get("done_reason")) or "stop"
            self._end("tool_calls" if reply.calls and reason == "stop" else reason)
            reply.is_closed = True
            reply.kept_as = _context_of(event)
            self._take_counts(prompt_tokens=event.get("prompt_eval_count"), completion_tokens=event.get("eval_count"))
            self._take_timings(durations_of(event))


class Ollama(Api):
    """What all of Ollama's routes share."""

    provider, sampling_field = "ollama", "options"

    def error(self, message: str, kind: str, code: str) -> Json:
        return {"error": message, "type": kind, "code": code}


class _OllamaTurn(Ollama):
    assembler, framing = OllamaAssembler, Framing.LINES
    earlier_line, last_line = re.compile(rb'"done": ?false'), re.compile(rb'"done": ?true')
    max_tokens_fields, has_tool_choice = ("num_predict",), False

    @abstractmethod
    def _output(self, text: str) -> Json: ...

    def answer(self, text: str, request: Request) -> Json:
        return self._line(text, done=True, done_reason="stop")

    def answer_events(self, text: str, request: Request) -> Events:
        return self._line(text, done=False), self.answer("", request)

    def _line(self, text: str, **ending: bool | str) -> Json:
        return {"model": OWN_MODEL, "created_at": datetime.now(UTC).isoformat(), **self._output(text), **ending}


class OllamaChat(_OllamaTurn, ListApi):
    name, path, path_endings, prompt_field = "ollama_chat", "/api/chat", ("/api/chat",), "messages"

    def recognises(self, body: Json) -> bool:
        names_tools = any("tool_name" in item for item in objects_in(body["messages"]))
        return names_tools or not body.keys().isdisjoint(OWN_FIELDS)

    def read_rest(self, body: Json, messages: list[Message]) -> Request:
        request = _settings(body)
        request.messages, request.only_loads = messages, not messages
        for tool in as_list(body.get("tools")):
            request.add_tool(as_dict(as_dict(tool).get("function")))
        return request

    def add_item(self, messages: list[Message], item: Json, index: int) -> None:
        # Some clients send a call's id back and the official one drops it, so history is read without.
        calls = [ToolCall(None, call.name, call.arguments) for call in _calls_of(item)]
        message = Message(as_text(item.get("role")).lower(), as_text(item.get("content")), calls)
        message.call_id, message.attachments = id_of(item.get("tool_call_id")), as_list(item.get("images"))
        message.tool_name, message.items = as_text(item.get("tool_name") or item.get("name")), range(index, index + 1)
        message.reasoning = reasoning_of(item)
        messages.append(message)

    def items_of(self, reply: Reply) -> list[Json]:
        calls = [
            ({"id": call.id} if call.id else {})
            | {"function": {"name": call.name, "arguments": call.parsed_arguments() or {}}}
            for call in reply.calls
        ]
        return [{"role": "assistant", "content": reply.content} | ({"tool_calls": calls} if calls else {})]

    def _output(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}


class OllamaGenerate(_OllamaTurn):
    name, path, path_endings = "ollama_generate", "/api/generate", ("/api/generate",)
    prompt_field, system_field, operation = "prompt", "system", "text_completion"

    def recognises(self, body: Json) -> bool:
        return not body.keys().isdisjoint((*OWN_FIELDS, "system", "context", "raw", "think"))

    def read_request(self, body: Json) -> Request:
        request = _settings(body)
        prompt, images = as_text(body.get("prompt")), as_list(body.get("images"))
        if not (prompt or images):
            request.only_loads = True
            return request
        request.messages, request.is_bare_prompt = [Message("user", prompt, attachments=images)], True
        request.refer_to(_context_of(body))
        if system := as_text(body.get("system")):
            request.messages.insert(0, Message("system", system))
        return request

    def _output(self, text: str) -> Json:
        return {"response": text}


def durations_of(event: Json) -> Json:
    return {name: event[name] for name in _DURATIONS if name in event}


def _context_of(holder: Json) -> ServerState | None:
    """The conversation so far as token ids, which mean something only to the model that gave them."""
    if tokens := as_list(holder.get("context")):
        return ServerState("context", sha256(jsonio.dumps(tokens)).hexdigest()[:16], follows_system=False)
    return None


def _calls_of(message: Json) -> list[ToolCall]:
    return [_call(call) for call in objects_in(message.get("tool_calls")) if call]


def _call(call: Json) -> ToolCall:
    function = as_dict(call.get("function"))
    return ToolCall(id_of(call.get("id")), name_of(function), jsonio.clean(arguments_of(function.get("arguments"))))


def _settings(body: Json) -> Request:
    # A negative limit means none, and so does zero.
    limit = as_count(as_dict(body.get("options")).get("num_predict")) or None
    request = Request(model_of(body), body.get("stream") is not False, max_tokens=limit)
    if isinstance(wanted := body.get("format"), dict):
        request.want_format("json_schema", wanted)
    elif wanted == "json":
        request.want_format("json_object", None)
    return request
