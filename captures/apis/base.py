"""What the module of an API provides: an `Api`, and the `Assembler` of its replies. The defaults are OpenAI's."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from captures import jsonio
from captures.apis.fields import model_of
from captures.jsonio import Json, TooComplex, as_dict, as_list
from captures.wire.framing import Framing
from captures.wire.reply import Channel, Deltas, Reply, cached_in_timings
from captures.wire.request import Message, Request
from captures.wire.thinking import split_thinking

MAX_ITEMS = 100_000
# The model that the proxy's own answers name.
OWN_MODEL = "tachograph"
# Reasons for finishing with which a server gives up on a reply.
FAILED_ENDINGS = ("abort", "aborted", "error")

Events = Iterable[Json | str]
NewIds = Mapping[str | None, str]


class Assembler(ABC):
    """Builds a reply from a stream's events, or from one JSON body."""

    def __init__(self, request: Request) -> None:
        # Its deltas, error and `finished` are current after each event; the rest only after finish().
        self.reply, self._request = Reply(), request
        self._content: list[str] = []
        self._reasoning: list[str] = []

    @abstractmethod
    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None: ...

    @abstractmethod
    def add_document(self, document: Json) -> None: ...

    def forget_text(self) -> None:
        """For a reader that wants only the deltas and the ending. Afterwards `finish` lacks text and calls."""
        self._content.clear()
        self._reasoning.clear()
        del self.reply.calls[1:]

    def finish(self) -> Reply:
        # The content as it came may open with reasoning between tags.
        reply, written, reasoning = self.reply, "".join(self._content), "".join(self._reasoning)
        thinking, content = split_thinking(written)
        if len(content) < len(written):
            # Tokens that close the answer may follow it.
            start = written.rfind(content)
            _mark_thinking(reply.deltas, len(written) - len(content) if start < 0 else start)
        reply.reasoning = jsonio.clean(reasoning if reasoning.strip() == thinking else reasoning + thinking)
        reply.content = jsonio.clean(content)
        if reply.usage.cached_tokens is None:
            reply.usage.cached_tokens = cached_in_timings(reply.usage.prompt_tokens, reply.server_timings)
        return reply

    def _add(self, channel: Channel, text: str, at_ns: int | None) -> None:
        """Keeps text and reasoning, and notes the arrival of any output. What came in one body has no time."""
        if not text:
            return
        if channel is not Channel.CALL:
            (self._content if channel is Channel.CONTENT else self._reasoning).append(text)
        if at_ns is not None:
            self.reply.deltas.add(at_ns, channel, text)

    def _read_event(self, name: bytes, data: bytes) -> Json | None:
        """None for an error, and for what is not an object. Either is noted in the reply. Raises TooComplex."""
        jsonio.check_structure(data)
        try:
            event = jsonio.loads(data)
        except ValueError:
            event = None
        if name == b"error":
            self.reply.take_error(event or data.decode(errors="replace"))
        elif not isinstance(event, dict):
            self.reply.quirks["unparsable_event"] = "an event's data is not a JSON object"
        elif not self._take_error(event):
            return event
        return None

    def _take_error(self, event: Json) -> bool:
        if has_error := bool(event.get("error")) or "error" in (event.get("object"), event.get("type")):
            self.reply.take_error(event)
        return has_error

    def _end(self, reason: str) -> None:
        """Takes the reason for finishing, in the words of chat completions."""
        reply = self.reply
        reply.finish_reason, reply.finished = jsonio.shorten(reason, 40), True
        if reason in FAILED_ENDINGS:
            reply.error = reply.error or f"the backend gave up on the reply: its finish_reason is `{reason}`"

    def _take_model(self, holder: Json) -> None:
        self.reply.model = self.reply.model or model_of(holder)

    def _take_counts(self, **counts: Any) -> None:
        """Sets the fields of `Usage` with these names. What is no count leaves the earlier value."""
        for name, value in counts.items():
            if (count := jsonio.as_count(value)) is not None:
                setattr(self.reply.usage, name, count)

    def _take_usage(self, usage: Json, prompt: str, completion: str, cached: Any = None) -> None:
        """Reads OpenAI's `usage`, whose two APIs have different names for the prompt's and the completion's count."""
        self._take_counts(prompt_tokens=usage.get(prompt), completion_tokens=usage.get(completion))
        self._take_counts(cached_tokens=as_dict(usage.get(f"{prompt}_details")).get("cached_tokens", cached))
        self._take_counts(reasoning_tokens=as_dict(usage.get(f"{completion}_details")).get("reasoning_tokens"))

    def _take_timings(self, timings: Json) -> None:
        if timings:
            self.reply.server_timings = {
                jsonio.shorten(name, 40): value
                for name, value in list(timings.items())[:32]
                if isinstance(value, int | float) and abs(value) < 2**53 and math.isfinite(value)
            }


def _mark_thinking(deltas: Deltas, hidden_chars: int) -> None:
    """Moves to the reasoning channel each content delta that lies within the first `hidden_chars`."""
    for index, delta in enumerate(deltas):
        if delta.channel is Channel.CONTENT:
            hidden_chars -= len(delta.text)
            if hidden_chars < 0:
                return
            deltas.channels[index] = Channel.REASONING


class Api(ABC):
    name: str
    # Where a backend serves it. A client may use any path with one of the endings.
    path: str
    path_endings: tuple[str, ...]
    # The field that holds the prompt, and one that may hold a system prompt apart from it.
    prompt_field: str
    system_field: str | None = None
    assembler: type[Assembler]
    can_be_a_turn = True
    framing = Framing.EVENTS
    # Found in the last line of a whole stream, and in no other.
    last_line = re.compile(rb"\[DONE\]\s*\Z")
    # Only where it streams lines: found in each but the last, which tells a stream from one JSON body.
    earlier_line: re.Pattern[bytes]
    required_headers: tuple[tuple[str, str], ...] = ()
    # As OpenTelemetry's GenAI conventions name them.
    provider, operation = "openai", "chat"

    # For overrides. The first limit is always set, as some servers read no other; the rest where a request has them.
    max_tokens_fields: tuple[str, ...] = ("max_tokens",)
    # The one for a server that refuses the first.
    newer_limit_field: str | None = None
    has_seed = has_tool_choice = True
    # The object that holds the settings of sampling, if they are not at the top.
    sampling_field: str | None = None
    # A stream has usage only if `stream_options` asks for it.
    asks_for_usage = False

    @abstractmethod
    def read_request(self, body: Json) -> Request: ...

    def recognises(self, body: Json) -> bool:
        """Whether a request that came with no path shows that it is of this API, among those with its prompt field."""
        return False

    def without_bulk(self, body: bytes) -> bytes:
        """Takes out of a JSON body what is never read, so that it does not count against the limits on structure."""
        return body

    def has_ended(self, stream: bytes | bytearray) -> bool:
        """Whether the stream has its last event. It parses nothing, so that the event loop can ask."""
        return bool(self.last_line.search(stream, stream.rfind(b"\n", 0, -len("\r\n\r\n")) + 1))

    def tool_choice(self, request: Request, *, is_forced: bool) -> Any:
        """The value of `tool_choice` that forces a call, or that leaves it to the model."""
        return "required" if is_forced else "auto"

    def mark_start(self, body: Json, mark: str, *, may_add_description: bool = False) -> bool:
        """Puts `mark` at the very start of the prompt. False if that is token ids, which take no text."""
        _mark_first_tool(body, mark, may_add_description)
        field = self.system_field if self.system_field and body.get(self.system_field) else self.prompt_field
        if field == self.prompt_field and isinstance(body.get(field), list):
            return self._mark_list(body[field], mark)
        body[field] = marked(body.get(field), mark)
        return True

    def _mark_list(self, items: list[Any], mark: str) -> bool:
        items[:] = [mark + item if isinstance(item, str) else item for item in items]
        return any(isinstance(item, str) for item in items)

    def answer(self, text: str, request: Request) -> Json:
        """`text` as a model's whole reply. Every API that can be a turn has it."""
        raise NotImplementedError

    def answer_events(self, text: str, request: Request) -> Events:
        return self.events_of(self.answer(text, request))

    def events_of(self, reply: Json) -> Events:
        """The events that add up to a reply's body, or none. A reply that has no ending gets none here."""
        return ()

    def stream(self, events: Events) -> bytes:
        return b"".join(map(self.framing.frame, events))

    def error(self, message: str, kind: str, code: str) -> Json:
        """The body of an error, in the shape that this API's clients show to their users."""
        return {"error": {"message": message, "type": kind, "code": code}}

    def error_event(self, message: str, kind: str, code: str, stream: bytes) -> Json:
        """The event that ends `stream` with an error."""
        return self.error(message, kind, code)


class ListApi(Api):
    """An API whose prompt is a list of items. Its history is read once, and a replay can put other replies in it."""

    # On a tool's result: the id of its call.
    call_id_field = "tool_call_id"

    @abstractmethod
    def add_item(self, messages: list[Message], item: Json, index: int) -> None:
        """Adds the item's messages to those so far. It may add to the last one, if that is an assistant's."""

    @abstractmethod
    def read_rest(self, body: Json, messages: list[Message]) -> Request:
        """Reads all but the list, whose messages are given. It may put others before them.

        The body's lists of tools must bear on nothing but `Request.tools`, since they are read only once.
        """

    @abstractmethod
    def items_of(self, reply: Reply) -> list[Json]:
        """The reply as it stands in a later request's list."""

    def bears_on_rest(self, item: Json) -> bool:
        """Whether `read_rest` looks for this item in the body. It may be given a body without the others."""
        return False

    def items_in(self, body: Json) -> list[Any]:
        """Where one text may stand in the list's place, it is the user's."""
        given = body.get(self.prompt_field)
        return [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)

    def with_instruction(self, body: Json, text: str) -> Json:
        """The body with a paragraph at the end of its system prompt, which is the one place that every template has."""
        items = self.items_in(body)
        if not (self.system_field and body.get(self.system_field)):
            if items and as_dict(items[0]).get("role") in ("system", "developer"):
                first = items[0] | {"content": _followed_by(items[0].get("content"), text)}
                return body | {self.prompt_field: [first, *items[1:]]}
            if not self.system_field:
                return body | {self.prompt_field: [{"role": "system", "content": text}, *items]}
        return body | {self.system_field: _followed_by(body.get(self.system_field), text)}

    def messages_of(self, body: Json) -> list[Message]:
        items, messages = as_list(body.get(self.prompt_field)), list[Message]()
        if len(items) > MAX_ITEMS:
            raise TooComplex(f"it has more than {MAX_ITEMS:,} messages")
        for index, item in enumerate(items):
            if isinstance(item, dict):
                self.add_item(messages, item, index)
        return messages

    def read_request(self, body: Json) -> Request:
        return self.read_rest(body, self.messages_of(body))

    def with_ids(self, item: Any, new_ids: NewIds) -> Any:
        """The item, with each result in it answering the new id of its call."""
        old = as_dict(item).get(self.call_id_field)
        return item | {self.call_id_field: new_ids[str(old)]} if old is not None and str(old) in new_ids else item

    def _mark_list(self, items: list[Any], mark: str, text_type: str = "text") -> bool:
        index = next(index for index, item in enumerate(items) if isinstance(item, dict))
        items[index] = items[index] | {"content": marked(items[index].get("content"), mark, text_type)}
        return True


def _mark_first_tool(body: Json, mark: str, may_add_description: bool) -> None:
    """Many templates put the tools before the system prompt. The mark follows the name, which the model has to use."""
    for entry in map(as_dict, as_list(body.get("tools")) or as_list(body.get("functions"))):
        tool = as_dict(entry.get("function") or entry.get("custom")) or entry
        # A server's built-in tool takes no description.
        is_own = tool is not entry or tool.keys() & {"parameters", "input_schema"}
        if "description" in tool or (may_add_description and is_own):
            rest = {key: tool.pop(key) for key in list(tool) if key not in ("type", "name")}
            tool |= {"description": marked(rest.pop("description", ""), mark)} | rest
            return


def _followed_by(content: Any, text: str) -> Any:
    if isinstance(content, list) and content:
        return [*content, {"type": as_dict(content[-1]).get("type", "text"), "text": text}]
    return f"{content}\n\n{text}" if content else text


def marked(content: Any, mark: str, text_type: str = "text") -> Any:
    return [{"type": text_type, "text": mark}, *content] if isinstance(content, list) else f"{mark}{content or ''}"
