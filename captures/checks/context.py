"""A backend that answers 200 after dropping much of the prompt, or all of the tools."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from captures.checks.finding import Finding, found
from captures.checks.token_floor import fewest_tokens
from captures.jsonio import as_dict, as_text
from captures.servers import UNKNOWN
from captures.servers.base import Answerer
from captures.wire.reply import Reply, whole_prompt
from captures.wire.request import Message, Request, Tool, sum_over, sum_over_tools

MIN_PROMPT_TOKENS = 400
# Templates trim some text, so usage must fall well short of the floor.
SHORTFALL = 0.75
# Fewer tokens of tools could hide in the template's own.
_MIN_TOOL_TOKENS = 100
# The most that messages take: a multiple of their floor, the template's tokens for each, and its own preamble.
_ABOVE_FLOOR, _PER_MESSAGE, _PREAMBLE = 1.7, 8, 50
# A prompt that was cut to fit is within a few tokens of a context size, which is a multiple of this.
_CONTEXT_STEP, _NEAR = 512, 5


def check_context(request: Request, reply: Reply, answerer: Answerer | None = None) -> Iterator[Finding]:
    if reply.ignored_history:
        message = "the backend ignored previous_response_id, so the model saw no earlier turn; send the whole history"
        yield found("context_truncated", message, prompt_tokens=reply.usage.prompt_tokens)
        return
    # With such a template, some builds of llama-server describe the tools in words of their own. A call shows that.
    if request.tools and request.tool_choice != "none" and not reply.calls and answerer and answerer.denies_tools:
        yield _tools_ignored("its /props says that the chat template has none", answerer, evidence="props")
        return
    if not (counted := whole_prompt(reply.usage.prompt_tokens, reply.usage.cached_tokens)):
        return
    if reply.was_compacted or request.allows_truncation:
        return
    messages = _since_compaction(request.messages)
    in_messages = sum_over(messages, _message_floor)
    in_tools = sum_over_tools(request.tools, _tool_floor) if request.tool_choice != "none" else 0
    if _fits_the_messages_alone(counted, messages, in_messages, in_tools):
        why = f"it read {counted:,} tokens, which fits the messages alone, and the tools hold at least {in_tools:,}"
        yield _tools_ignored(why, answerer, evidence="usage", prompt_tokens=counted)
    elif (floor := in_messages + in_tools) >= MIN_PROMPT_TOKENS and counted < SHORTFALL * floor:
        remedy = (answerer.server if answerer else UNKNOWN).remedies.context
        message = f"the backend read {counted:,} tokens of a prompt that holds at least {floor:,}. {remedy}"
        yield found("context_truncated", message, prompt_tokens=counted, at_least=floor)


def _tools_ignored(why: str, answerer: Answerer | None, **details: Any) -> Finding:
    remedy = (answerer.server if answerer else UNKNOWN).remedies.tools
    return found("tools_ignored", f"the backend never showed the model the tools: {why}. {remedy}", **details)


def _fits_the_messages_alone(counted: int, messages: list[Message], in_messages: int, in_tools: int) -> bool:
    most = min(
        _ABOVE_FLOOR * in_messages + _PER_MESSAGE * len(messages) + _PREAMBLE, in_messages + SHORTFALL * in_tools
    )
    if in_tools < _MIN_TOOL_TOKENS or not 0.9 * in_messages <= counted < most:
        return False
    is_a_context_size = counted > _NEAR and (counted + _NEAR) % _CONTEXT_STEP <= 2 * _NEAR
    # A server that drops old messages to make room leaves such a count too. Calls show that the model had tools.
    return not is_a_context_size and not (counted >= in_tools and sum_over(messages, _calls))


def _calls(message: Message) -> int:
    return len(message.calls)


def _since_compaction(messages: list[Message]) -> list[Message]:
    if not sum_over(messages, _is_compaction):
        return messages
    return list(takewhile(lambda message: not message.is_compaction, reversed(messages)))


def _is_compaction(message: Message) -> int:
    return message.is_compaction


def _message_floor(message: Message) -> int:
    # Templates drop the reasoning of earlier turns on purpose.
    return sum(map(fewest_tokens, [message.text_without_thinking, *(call.arguments for call in message.calls)]))


def _tool_floor(tool: Tool) -> int:
    # Templates keep this much of a schema. Ollama's drop the rest.
    properties = as_dict(as_dict(tool.schema).get("properties")).items()
    described = (f"{name} {as_text(as_dict(schema).get('description'))}" for name, schema in properties)
    return sum(map(fewest_tokens, [tool.name, tool.description, *described]))
