"""A reply as its reader would have it, and the arrival of its text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from captures.jsonio import TooComplex, as_dict, shorten
from captures.wire.request import Request, ServerState, ToolCall

MAX_CALLS = 10_000


class Channel(StrEnum):
    REASONING = "reasoning"
    CONTENT = "content"
    CALL = "call"


class Delta(NamedTuple):
    """The text of one event."""

    at_ns: int
    channel: Channel
    text: str
    # The server's running count of completion tokens, where it sends one with each event.
    tokens_so_far: int | None = None


@dataclass(slots=True)
class Deltas:
    """A list of `Delta` with a column for each field, so that a run of tokens takes no object for each."""

    times_ns: list[int] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    tokens_so_far: list[int | None] = field(default_factory=list)

    def add(self, at_ns: int, channel: Channel, text: str, tokens_so_far: int | None = None) -> None:
        self.times_ns.append(at_ns)
        self.channels.append(channel)
        self.texts.append(text)
        self.tokens_so_far.append(tokens_so_far)

    def add_run(self, times_ns: Iterable[int], channel: Channel, texts: list[str]) -> None:
        self.times_ns += times_ns
        self.channels += [channel] * len(texts)
        self.texts += texts
        self.tokens_so_far += [None] * len(texts)

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Delta]:
        return map(Delta, self.times_ns, self.channels, self.texts, self.tokens_so_far)


class Load(NamedTuple):
    """The server said, before any token, that it was loading the model."""

    # When it last said so, or that it had finished.
    until_ns: int
    is_done: bool


@dataclass(slots=True)
class Usage:
    """The prompt includes its cached tokens, and the completion its reasoning, whichever API counted them."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(slots=True)
class Reply:
    streamed: bool = False
    model: str | None = None
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    # False where a call needs no id: in Ollama's own API, and in the older `function_call` field.
    calls_have_ids: bool = True
    # A refusal, audio or an image: an answer, though not content.
    other_output: bool = False
    # It used one of the API's built-in tools, which is a call to `tool_choice` and is not among `calls`.
    used_built_in_tool: bool = False
    # In the words of chat completions, whichever API it came by.
    finish_reason: str | None = None
    # The backend said that the reply is whole.
    finished: bool = False
    # With `n` above one, the text is that of the first choice and usage covers them all.
    several_choices: bool = False
    # Events with output that is not in `deltas`, which show that the reply has not stalled.
    other_choices_deltas: int = 0
    # The stream's last event came.
    is_closed: bool = False
    error: str | None = None
    error_param: str | None = None
    error_code: str | None = None
    # Why the bytes could not be read, when that is no sign that the reply failed.
    unreadable: str | None = None
    # How a later request may refer to the conversation up to here.
    kept_as: ServerState | None = None
    # The request referred to earlier turns, and the reply shows that the server went without them.
    ignored_history: bool = False
    # The server says that it summarised or cleared part of the prompt, as the client had asked.
    was_compacted: bool = False
    load: Load | None = None
    usage: Usage = field(default_factory=Usage)
    server_timings: dict[str, float] | None = None
    deltas: Deltas = field(default_factory=Deltas)
    # Ways in which the bytes would break the official client: rule, then explanation.
    quirks: dict[str, str] = field(default_factory=dict)

    def take_error(self, body: Any) -> None:
        """`body` is an error, or a body that holds one."""
        error = _error_in(body)
        causes = (as_dict(error).get(name) for name in ("param", "code"))
        self.error = _error_text(error)
        self.error_param, self.error_code = (
            shorten(str(cause), 80) if cause and isinstance(cause, str | int) else None for cause in causes
        )


def check_call_count(count: int) -> None:
    """Raises TooComplex. Each call takes a row, and may take several findings."""
    if count > MAX_CALLS:
        raise TooComplex(f"it has more than {MAX_CALLS:,} tool calls")


def ended_by_limit(request: Request, reply: Reply) -> bool:
    """Some servers say `stop` at the limit. A count well past it shows a server that ignored the limit."""
    if reply.finish_reason in ("length", "max_tokens"):
        return True
    limit, used = request.max_tokens, reply.usage.completion_tokens
    # The limit is on each choice, and usage covers them all.
    return bool(limit and used and not reply.several_choices and limit <= used <= limit + 1)


def _error_in(body: Any) -> Any:
    if isinstance(body, list) and body and isinstance(body[0], dict) and "error" in body[0]:
        body = body[0]
    return as_dict(as_dict(body).get("error")) or body


def _error_text(error: Any) -> str:
    """Its message, with the `param` and `code` that it gives."""
    if not isinstance(error, dict):
        return error if isinstance(error, str) else repr(error)
    message = error.get("error") or error.get("message") or error.get("detail")
    if not isinstance(message, str):
        return repr(message or error)
    causes = [f"{name}: {shorten(str(error[name]), 80)}" for name in ("param", "code") if _tells(error.get(name))]
    # Shortened here, so that the causes outlast the limit on a stored error.
    return f"{shorten(message, 300)} ({', '.join(causes)})" if causes else message


def _tells(value: Any) -> bool:
    """Many servers fill `code` with the HTTP status."""
    return bool(value) and isinstance(value, str | int) and not re.fullmatch(r"[1-5]\d\d", str(value))


def whole_prompt(prompt_tokens: int | None, cached_tokens: int | None) -> int:
    """A server whose cache count is the larger one leaves cached tokens out of the prompt count."""
    prompt, cached = prompt_tokens or 0, cached_tokens or 0
    return prompt + cached if 0 < prompt < cached else prompt


def cached_in_timings(prompt_tokens: int | None, timings: dict[str, float] | None) -> int | None:
    """llama-server's count. Its older builds say only how many tokens they read."""
    if timings and timings.get("cache_n", -1) >= 0:
        return int(timings["cache_n"])
    if timings and prompt_tokens and 0 < timings.get("prompt_n", 0) <= prompt_tokens:
        return prompt_tokens - int(timings["prompt_n"])
    return None
