"""A backend that answers 200 after dropping much of the prompt."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from captures.checks.finding import Finding, found
from captures.jsonio import as_dict, as_text
from captures.servers import UNKNOWN
from captures.servers.base import Server
from captures.wire.reply import Reply, whole_prompt
from captures.wire.request import Message, Request, sum_over

MIN_PROMPT_TOKENS = 400
# Templates trim some text, so usage must fall well short of the floor.
SHORTFALL = 0.75

# Tokenisers split text into such pieces first, and never merge two of them.
_PIECE = re.compile(r"(?:[^\w\n]|_)?[^\W\d_]{1,24}|\d{1,3}|[^\w\s]+")
_REMEMBERED = 20_000
_floors: dict[int, int] = {}


def check_context(request: Request, reply: Reply, server: Callable[[], Server] | None = None) -> Iterator[Finding]:
    """`server` finds out which one answered. That takes reading, so it is called only for a remedy."""
    if reply.ignored_history:
        message = "the backend ignored previous_response_id, so the model saw no earlier turn; send the whole history"
        yield found("context_truncated", message, prompt_tokens=reply.usage.prompt_tokens)
        return
    if not (counted := whole_prompt(reply.usage.prompt_tokens, reply.usage.cached_tokens)):
        return
    if reply.was_compacted or request.allows_truncation:
        return
    floor = sum_over(_since_compaction(request.messages), _message_floor) + sum(
        map(_fewest_tokens, _tool_texts(request))
    )
    if floor >= MIN_PROMPT_TOKENS and counted < SHORTFALL * floor:
        remedy = (server() if server else UNKNOWN).remedies.context
        message = f"the backend read {counted:,} tokens of a prompt that holds at least {floor:,}. {remedy}"
        yield found("context_truncated", message, prompt_tokens=counted, at_least=floor)


def _since_compaction(messages: list[Message]) -> list[Message]:
    if not sum_over(messages, _is_compaction):
        return messages
    return list(takewhile(lambda message: not message.is_compaction, reversed(messages)))


def _is_compaction(message: Message) -> int:
    return message.is_compaction


def _message_floor(message: Message) -> int:
    # Templates drop the reasoning of earlier turns on purpose.
    return sum(map(_fewest_tokens, [message.text_without_thinking, *(call.arguments for call in message.calls)]))


def _tool_texts(request: Request) -> Iterator[str]:
    for tool in request.tools.values() if request.tool_choice != "none" else ():
        # Templates keep this much of a schema. Ollama's drop the rest.
        yield tool.name
        yield tool.description
        for name, schema in as_dict(as_dict(tool.schema).get("properties")).items():
            yield f"{name} {as_text(as_dict(schema).get('description'))}"


def _fewest_tokens(text: str) -> int:
    """A floor for any common tokeniser. History comes again in every request, so each text is counted once."""
    key = hash(text)
    if key not in _floors:
        if len(_floors) > _REMEMBERED:
            _floors.clear()
        pieces = _PIECE.subn("", text)[1]
        # Scripts without spaces take at least a token for four characters.
        wide_chars = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
        _floors[key] = max(pieces, wide_chars // 4)
    return _floors[key]
