"""The size of each part of a request in tokens, estimated from its text alone."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import reduce
from typing import Any, NamedTuple

from captures.agents import text_results
from captures.edits import common_start
from captures.jsonio import Json, as_text
from captures.sessions.conversation import DIGEST_BYTES, Conversation
from captures.wire.request import Message, Request, Tool
from captures.wire.thinking import split_thinking


class Part(StrEnum):
    SYSTEM = "system"
    TOOL = "tool"
    USER = "user"
    # Earlier replies with the arguments of their calls, and history that the server holds.
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    RESULT = "result"
    # Other media too, which are named audio, video or files.
    IMAGE = "image"
    TEMPLATE = "template"


class Key(NamedTuple):
    part: Part
    name: str | None = None


Sizes = Counter[Key]

SYSTEM, REASONING, TEMPLATE = Key(Part.SYSTEM), Key(Part.REASONING), Key(Part.TEMPLATE)
# From before the person's last message. Most templates drop it.
EARLIER_REASONING = Key(Part.REASONING, "earlier")
HELD = Key(Part.ASSISTANT, "history that the server holds")
MEDIA = {"image": None, "audio": "audio", "video": "video", "file": "files", "document": "files"}

# A word, a few capitals, digits or signs, a run of spaces, a few letters of another alphabet, or any one character.
_TOKEN = re.compile(
    r" ?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,3}|[0-9]{1,2}| ?[!-/:-@\[-`{-~]{1,3}|\s{1,16}| ?[\x80-\u07ff]{1,3}|.", re.DOTALL
)
# What common templates add.
_PER_MESSAGE, _PER_CALL, _AROUND_TOOLS, _BEFORE_REPLY = 5, 18, 50, 3
# Models differ tenfold here, so the server's count corrects it.
_PER_IMAGE = 800
# A model can make up any number of tools.
_MOST_KEYS = 100
_REMEMBERED = 50_000
_estimates: dict[int, int] = {}


def estimate_tokens(text: str) -> int:
    """Each text is counted once, however many requests hold it."""
    if (tokens := _estimates.get(key := hash(text))) is None:
        if len(_estimates) > _REMEMBERED:
            _estimates.clear()
        tokens = _estimates[key] = _TOKEN.subn("", text)[1]
    return tokens


def is_opaque(key: Key) -> bool:
    """The request does not show how many tokens it takes."""
    return key.part is Part.IMAGE or key == HELD


def tool_entry(tool: Tool) -> Json:
    """As chat completions offer it, which is how most templates write it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema or {}}
    return {"type": "function", "function": function}


def head_sizes(request: Request, conversation: Conversation) -> Sizes:
    """Of what stands before the history: the leading system messages and the tools."""
    sizes = Sizes({TEMPLATE: 0 if request.is_bare_prompt else _BEFORE_REPLY + (_AROUND_TOOLS if request.tools else 0)})
    for message in request.messages[: conversation.preamble]:
        _add(sizes, message, SYSTEM)
    for tool in request.tools.values():
        sizes[Key(Part.TOOL, tool.name)] = _json_tokens(tool_entry(tool))
    return sizes


def request_sizes(request: Request) -> Sizes:
    conversation = Conversation.of(request)
    return joined(head_sizes(request, conversation), HistorySizes().read(conversation))


def joined(head: Sizes, history: Sizes) -> Sizes:
    """Unlike `+`, it keeps a part whose size is 0."""
    sizes = head.copy()
    sizes.update(history)
    return sizes


def keys_of(conversation: Conversation, start: int = 0) -> Iterator[tuple[Message, Key]]:
    """Each message from `start` on, with the part that its text belongs to."""
    messages, tools = conversation.messages, dict[int, str]()
    asked_at = next((index for index in range(start - 1, -1, -1) if messages[index].role == "assistant"), start)
    for index in range(asked_at, len(messages)):
        message = messages[index]
        if message.calls:
            tools = {place: call.name for call, place in conversation.results_of(index)}
        if index < start:
            continue
        if message.role == "tool":
            yield message, Key(Part.RESULT, tools.get(index) or message.tool_name or None)
        elif message.role == "assistant":
            yield message, HELD if conversation.held_as and index == conversation.preamble else Key(Part.ASSISTANT)
        elif results := text_results(messages[max(0, index - 1) : index + 1]):
            yield message, Key(Part.RESULT, results[0].call.name or None)
        else:
            yield message, SYSTEM if message.is_system else Key(Part.USER)


class _Span(NamedTuple):
    """Some messages in a row."""

    sizes: Sizes
    has_user: bool = False
    has_compaction: bool = False

    def followed_by(self, later: "_Span") -> "_Span":
        if later.has_compaction:
            return later
        sizes = self.sizes.copy()
        if later.has_user and REASONING in sizes:
            sizes[EARLIER_REASONING] += sizes.pop(REASONING)
        for key, size in later.sizes.items():
            is_too_many = key not in sizes and len(sizes) >= _MOST_KEYS and key.part is Part.RESULT
            sizes[Key(key.part) if is_too_many else key] += size
        return _Span(sizes, self.has_user or later.has_user, self.has_compaction)


class HistorySizes:
    """Totals over one conversation's messages, kept as a binary tree, so that a turn costs only what differs in it."""

    def __init__(self) -> None:
        self._digests = b""
        # At level L, the span numbered N covers 2**L messages from N * 2**L on. Level 0 has all of them.
        self._levels: defaultdict[int, dict[int, _Span]] = defaultdict(dict)

    def of(self, digests: bytes) -> Sizes | None:
        """Of the messages with these digests, if the request that was read last starts with them."""
        return self._total(len(digests) // DIGEST_BYTES) if self._digests.startswith(digests) else None

    def read(self, conversation: Conversation) -> Sizes:
        digests, old = conversation.digests[conversation.preamble * DIGEST_BYTES :], self._digests
        place, count = 0, len(digests) // DIGEST_BYTES
        while place < count:
            place += common_start(old[place * DIGEST_BYTES :], digests[place * DIGEST_BYTES :]) // DIGEST_BYTES
            for message, key in keys_of(conversation, conversation.preamble + place):
                own = slice(place * DIGEST_BYTES, (place + 1) * DIGEST_BYTES)
                # Up to the assistant's next message, since a result is named after its call.
                if message.role == "assistant" and old[own] == digests[own]:
                    break
                _add(sizes := Sizes(), message, key)
                if conversation.is_bare_prompt:
                    del sizes[TEMPLATE]
                for level, spans in self._levels.items():
                    spans.pop(place >> level, None)
                self._levels[0][place] = _Span(sizes, key.part is Part.USER, message.is_compaction)
                place += 1
        self._digests = digests
        return self._total(count)

    def _total(self, count: int) -> Sizes:
        levels = [level for level in reversed(range(count.bit_length())) if count >> level & 1]
        spans = (self._span(level, (count >> level) - 1) for level in levels)
        return reduce(_Span.followed_by, spans, _Span(Sizes())).sizes

    def _span(self, level: int, number: int) -> _Span:
        if number not in (spans := self._levels[level]):
            spans[number] = self._span(level - 1, 2 * number).followed_by(self._span(level - 1, 2 * number + 1))
        return spans[number]


def _add(sizes: Sizes, message: Message, key: Key) -> None:
    if key == HELD:
        sizes[HELD] = 0
        return
    thinking, text = split_thinking(message.text) if message.role == "assistant" else ("", message.text)
    sizes[key] += estimate_tokens(text) + sum(estimate_tokens(call.arguments) for call in message.calls)
    sizes[TEMPLATE] += _PER_MESSAGE + _PER_CALL * len(message.calls)
    if thinking or message.reasoning:
        sizes[REASONING] += estimate_tokens(message.reasoning or thinking)
    for attachment in message.attachments:
        # Ollama's images are bare strings.
        kind = as_text(attachment.get("type")) if isinstance(attachment, dict) else ""
        if media := next((word for word in MEDIA if word in kind), "image" if isinstance(attachment, str) else None):
            sizes[Key(Part.IMAGE, MEDIA[media])] += _PER_IMAGE
        elif kind in ("compaction", "item_reference") and "content" not in attachment:
            sizes[HELD] = 0
        elif isinstance(attachment, dict):
            sizes[key] += _json_tokens(attachment)
        else:
            # Token ids.
            sizes[key] += len(attachment) if isinstance(attachment, list) else 1


def _json_tokens(value: Any) -> int:
    try:
        return estimate_tokens(json.dumps(value, ensure_ascii=False))
    except RecursionError:
        return 0
