"""Assembles a chat completion from its events, or from one JSON body."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, repeat
from operator import add, itemgetter
from typing import Any

import orjson

from captures.apis.base import FAILED_ENDINGS, Assembler
from captures.apis.chat.calls import CallJoiner
from captures.apis.chat.llama_swap import LoadingNotice
from captures.apis.fields import reasoning_of, text_of
from captures.edits import common_start
from captures.jsonio import SAFE_LENGTH, Json, as_count, as_dict, as_text, objects_in
from captures.wire.framing import EVENT_END, EVENT_START
from captures.wire.reply import Channel, Reply
from captures.wire.request import Request

# Where `prompt_tokens_details` has none: DeepSeek's, Moonshot's, Mistral's, and that of gateways to Anthropic.
_CACHE_COUNTS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
_FIELDS = {"content": Channel.CONTENT, "reasoning_content": Channel.REASONING, "reasoning": Channel.REASONING}
# A run of events is looked for in a little more than the bytes of the last, so that short runs cost little.
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 1 << 10, 48 << 10
_STRING = re.compile(rb' ?"(?:[^"\\]|\\.)*+"')


class EventTemplate:
    """Most events differ from the one before only in their text. Cutting that out saves parsing them."""

    def __init__(self) -> None:
        self.channel: Channel | None = None
        # What stands around the text in an event's data, and the same with the event's framing.
        self._before = self._after = self._opening = self._closing = b""
        # How many bytes an event has around its quoted text.
        self.around = 0
        self._run_bytes = _MOST_RUN_BYTES

    def text_of(self, data: bytes) -> tuple[Channel, str] | None:
        if self.channel is None or not (data.startswith(self._before) and data.endswith(self._after)):
            return None
        if len(data) > SAFE_LENGTH:
            return None
        try:
            text = orjson.loads(data[len(self._before) : -len(self._after)])
        except orjson.JSONDecodeError:
            return None
        return (self.channel, text) if text and isinstance(text, str) else None

    def text_in(self, data: bytes) -> tuple[str, int] | None:
        """The text of a read's first events that look alike, and their size. None if one of those holds something else.

        Unlike `run_in` it does not tell the events apart.
        """
        if not (0 < len(data) <= SAFE_LENGTH and self._opens(data, 0)):
            return None
        values, size = self._values_in(data)
        texts = _texts_in(values)
        return ("".join(texts), size) if texts else None

    def run_in(self, stream: bytes, start: int) -> tuple[list[str], list[int]]:
        """The texts of the events from `start` on that look alike, and where each of those ends.

        It may leave some to the next call. It gives no texts if one of the events holds something else.
        """
        if not self._opens(stream, start):
            return [], []
        values, size = self._values_in(stream[start : start + self._run_bytes])
        self._run_bytes = min(_MOST_RUN_BYTES, _LEAST_RUN_BYTES + size + size // 8)
        return _texts_in(values), list(accumulate(map(add, map(len, values), repeat(self.around)), initial=start))[1:]

    def _opens(self, stream: bytes, start: int) -> bool:
        """Whether the event at `start` looks alike."""
        end = stream.find(b"\n", start) + len(EVENT_END)
        return stream.startswith(self._opening, start) and stream.endswith(self._closing, start, end)

    def _values_in(self, events: bytes) -> tuple[list[bytes], int]:
        """What stands for the text in each of the first events that look alike, and the size of those events."""
        opening, closing = self._opening, self._closing
        # Each line is cut as if it fitted, which is several times quicker than searching for all that is around it.
        values = list(map(itemgetter(slice(len(opening), -len(self._after))), events.split(b"\n")[:-1:2]))
        # Putting the events together again shows how far that is true.
        whole = b"%s%s%s" % (opening, (closing + opening).join(values), closing)
        size = len(whole)
        if not events.startswith(whole):
            same = common_start(whole, events)
            while size > same and values:
                size -= len(values.pop()) + self.around
        return values, size

    def learn(self, data: bytes, event: dict[str, Any]) -> None:
        """Only from an event that says nothing but its text."""
        match event:
            case {"choices": [{"delta": dict(delta), **choice}]} if not (event.get("usage") or event.get("timings")):
                filled = [name for name, value in delta.items() if value and name != "role"]
            case _:
                return
        if len(filled) != 1 or filled[0] not in _FIELDS or choice.get("index") or choice.get("finish_reason"):
            return
        self._cut(data, filled[0], _FIELDS[filled[0]])

    def learn_call(self, data: bytes, event: dict[str, Any]) -> int | None:
        """Only from an event that says nothing but more arguments of one call. Returns that call's index if it did."""
        match event:
            case {"choices": [{"delta": {"tool_calls": [{"index": int(index), **call}], **delta}, **choice}]}:
                function = as_dict(call.get("function"))
            case _:
                return None
        others = (event.get("usage"), event.get("timings"), choice.get("index"), choice.get("finish_reason"))
        has_text = any(value for name, value in delta.items() if name != "role")
        if any(others) or has_text or call.get("id") is not None or not function.get("arguments"):
            return None
        is_plain = as_count(index) is not None and not function.get("name")
        return index if is_plain and self._cut(data, "arguments", Channel.CALL) else None

    def _cut(self, data: bytes, name: str, channel: Channel) -> bool:
        key = f'"{name}":'.encode()
        start = data.find(key) + len(key)
        # The value ends at the first quote that is not escaped.
        if data.count(key) == 1 and (value := _STRING.match(data, start)):
            self.channel, self._before, self._after = channel, data[:start], data[value.end() :]
            self._opening, self._closing = EVENT_START + self._before, self._after + EVENT_END
            self.around = len(self._opening) + len(self._closing)
            return True
        return False


class ChatAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.template = EventTemplate()
        # Apart from the other, because a call's text cannot be passed over, and with the index of its call.
        self._call_template, self._template_call_index = EventTemplate(), 0
        self._calls = CallJoiner(request.tools, self.reply.quirks)
        self._notice = LoadingNotice(self.reply)

    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None:
        reply = self.reply
        if not name and (alike := self.template.text_of(data)):
            channel, text = alike
            (self._content if channel is Channel.CONTENT else self._reasoning).append(text)
            reply.deltas.add(at_ns, channel, text)
            return
        if not name and (alike := self._call_template.text_of(data)):
            self._add_arguments(alike[1], at_ns)
            return
        if data.strip() == b"[DONE]":
            reply.finished = reply.is_closed = True
            return
        if (event := self._read_event(name, data)) is not None:
            if not self._notice.is_over and self._notice.takes(event, at_ns):
                return
            self._take_envelope(event)
            if not isinstance(event.get("choices"), list) and name in (b"", b"message"):
                reply.quirks["null_choices"] = "an event has no list of choices"
            tokens_so_far = reply.usage.completion_tokens if event.get("usage") else None
            known = len(reply.deltas)
            for choice in self._first_choices(event):
                self._take_delta(as_dict(choice.get("delta")), at_ns, tokens_so_far)
                self._take_ending(choice)
            if len(reply.deltas) > known:
                self._learn(data, event, reply.deltas.channels[-1])

    def _learn(self, data: bytes, event: Json, channel: Channel) -> None:
        if channel is not Channel.CALL:
            self.template.learn(data, event)
        elif (index := self._call_template.learn_call(data, event)) is not None:
            self._template_call_index = index

    def add_stream(self, stream: bytes, reads: list[tuple[int, int]]) -> bool:
        """The same as adding each event, with a run of those that differ only in their text taken at once.

        The stream must have no carriage return. False, with only its start added, unless each event is one data line.
        """
        read_ends, read_times = zip(*reads, strict=True)
        start = singly_until = 0
        while start < len(stream):
            end = stream.find(b"\n", start)
            if end < 0 or not (stream.startswith(EVENT_START, start) and stream.startswith(EVENT_END, end)):
                return False
            data, start = stream[start + len(EVENT_START) : end], end + len(EVENT_END)
            # An event arrives with its last byte.
            self.add_event(b"", data, read_times[bisect_left(read_ends, start)])
            for template in (self.template, self._call_template):
                if template.channel and start >= singly_until:
                    texts, ends = template.run_in(stream, start)
                    if texts:
                        reads_of_ends = map(bisect_left, repeat(read_ends), ends)
                        self._add_run(template.channel, texts, map(read_times.__getitem__, reads_of_ends))
                        start = ends[-1]
                    elif ends:
                        singly_until = ends[-1]
        return True

    def _add_run(self, channel: Channel, texts: list[str], times_ns: Iterable[int]) -> None:
        if channel is not Channel.CALL:
            (self._content if channel is Channel.CONTENT else self._reasoning).extend(texts)
        elif not self._calls.add_run(self._template_call_index, texts):
            for arguments, at_ns in zip(texts, times_ns, strict=True):
                self._add_arguments(arguments, at_ns)
            return
        self.reply.deltas.add_run(times_ns, channel, texts)

    def _add_arguments(self, arguments: str, at_ns: int) -> None:
        if text := self._calls.add_arguments(self._template_call_index, arguments):
            self.reply.deltas.add(at_ns, Channel.CALL, text)

    def add_document(self, document: Json) -> None:
        if self._take_error(document):
            return
        self._take_envelope(document)
        for choice in self._first_choices(document)[:1]:
            message = as_dict(choice.get("message") or choice.get("delta"))
            self._take_text(message)
            for call in self._calls_of(message):
                self._calls.add_whole(call)
            self._take_ending(choice)
            self.reply.finished = True

    def forget_text(self) -> None:
        super().forget_text()
        self._calls.forget_arguments()

    def finish(self) -> Reply:
        self.reply.calls = self._calls.calls()
        return super().finish()

    def _take_envelope(self, event: Json) -> None:
        self._take_model(event)
        if usage := as_dict(event.get("usage") or _usage_elsewhere(event)):
            cached = next((usage[name] for name in _CACHE_COUNTS if usage.get(name) is not None), None)
            self._take_usage(usage, "prompt_tokens", "completion_tokens", cached)
        if timings := event.get("timings"):
            self._take_timings(as_dict(timings))

    def _first_choices(self, event: Json) -> list[Json]:
        first = []
        for choice in objects_in(event.get("choices")):
            if choice.get("index"):
                self.reply.several_choices = True
                delta = as_dict(choice.get("delta"))
                self.reply.other_choices_deltas += any(value for name, value in delta.items() if name != "role")
            else:
                first.append(choice)
        return first

    def _take_text(self, part: Json) -> tuple[str, str]:
        reasoning, content = reasoning_of(part), text_of(part.get("content"))
        if reasoning:
            self._reasoning.append(reasoning)
        if content:
            self._content.append(content)
        elif part.get("refusal") or part.get("audio") or part.get("images"):
            self.reply.other_output = True
            content = as_text(part.get("refusal"))
        return reasoning, content

    def _take_delta(self, delta: Json, at_ns: int, tokens_so_far: int | None) -> None:
        reasoning, content = self._take_text(delta)
        if reasoning:
            self.reply.deltas.add(at_ns, Channel.REASONING, reasoning, tokens_so_far)
        if content:
            self.reply.deltas.add(at_ns, Channel.CONTENT, content, tokens_so_far)
        if call_text := "".join(map(self._calls.add_fragment, self._calls_of(delta))):
            self.reply.deltas.add(at_ns, Channel.CALL, call_text, tokens_so_far)

    def _calls_of(self, part: Json) -> list[Json]:
        if calls := part.get("tool_calls"):
            return objects_in(calls)
        if function := as_dict(part.get("function_call")):
            self.reply.calls_have_ids = False
            return [{"index": 0, "function": function}]
        return []

    def _take_ending(self, choice: Json) -> None:
        if reason := as_text(choice.get("finish_reason")):
            # A closing chunk may say `stop` after the real reason.
            if not (reason == "stop" and self.reply.finish_reason):
                self._end(reason)
            if reason in FAILED_ENDINGS and choice.get("error"):
                self.reply.take_error(choice["error"])


def _texts_in(values: list[bytes]) -> list[str]:
    """Empty unless each is a JSON string with some text."""
    try:
        # No string can hold a line end, so each text is from one event alone.
        texts: list[str] = orjson.loads(b"[%s]" % b",\n".join(values))
        return texts if len(texts) == len(values) and all(texts) and "".join(texts) else []
    except (orjson.JSONDecodeError, TypeError):
        return []


def _usage_elsewhere(event: Json) -> Any:
    """Groq puts it under a name of its own, and Moonshot in the choice."""
    holders = (as_dict(event.get("x_groq")), *objects_in(event.get("choices"))[:1])
    return next((holder["usage"] for holder in holders if holder.get("usage")), None)
