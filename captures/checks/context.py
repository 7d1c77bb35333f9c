"""A backend that answers 200 after dropping much of the prompt."""

from collections.abc import Iterator

from captures.checks.finding import Finding, found
from captures.wire.reply import Reply
from captures.wire.request import Request
from captures.wire.think import split_thinking

MIN_PROMPT_TOKENS = 400
# Templates trim some text, so usage must fall well short of the floor.
SHORTFALL = 0.75


def check_context(request: Request, reply: Reply) -> Iterator[Finding]:
    counted, cached = reply.usage.prompt_tokens, reply.usage.cached_tokens or 0
    if not counted:
        return
    # A server whose cache count is the larger one leaves cached tokens out of the prompt count.
    counted += cached if cached > counted else 0
    texts = list(_prompt_texts(request))
    if counted >= SHORTFALL * sum(map(len, texts)) / 2:
        return
    floor = sum(map(_fewest_tokens, texts))
    if floor >= MIN_PROMPT_TOKENS and counted < SHORTFALL * floor:
        message = (
            f"the backend read {counted:,} tokens of a prompt that holds at least {floor:,}; "
            "raise its context size (num_ctx on Ollama)"
        )
        yield found("context_truncated", message, prompt_tokens=counted, at_least=floor)


def _prompt_texts(request: Request) -> Iterator[str]:
    for message in request.messages:
        # Templates drop the reasoning of earlier turns on purpose.
        yield split_thinking(message.text)[1] if message.role == "assistant" else message.text
        yield from (call.arguments for call in message.calls)
    if request.tool_choice != "none":
        yield from (tool.description for tool in request.tools.values())


def _fewest_tokens(text: str) -> int:
    """A floor for any common tokeniser: a token a word, or one for four characters of a script without spaces."""
    words = text.split()
    wide_chars = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return max(len(words), wide_chars // 4, sum(map(len, words)) // 20)
