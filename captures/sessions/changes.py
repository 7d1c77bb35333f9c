"""The first place in which a request differs from an earlier one, other than by going on from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, count
from operator import is_not
from typing import Literal

from captures import jsonio
from captures.edits import common_chars
from captures.wire.request import Message, Request, Tool, sum_over, sum_over_tools
from captures.wire.thinking import split_thinking

Part = Literal["model", "tools", "history", "reasoning"]
How = Literal["added", "removed", "reordered", "edited"]


@dataclass(frozen=True, slots=True)
class Change:
    part: Part
    how: How
    # Whole and unmasked: the model's name, the list of tools, one tool, one message, or its reasoning.
    before: str
    after: str
    # The number of the message in the later request.
    index: int | None = None
    # The name of the tool, or the role of the message.
    name: str = ""
    # How much of the earlier prompt stands before it, by characters.
    kept_share: float = 0


def first_change(earlier: Request, later: Request) -> Change | None:
    """Looks at the model, the tools, the messages and their reasoning, in that order."""
    if earlier.model and later.model and earlier.model != later.model:
        return Change("model", "edited", earlier.model, later.model)
    return _in_tools(earlier.tools, later.tools) or _in_messages(earlier, later)


def prompt_chars(request: Request) -> int:
    return sum_over_tools(request.tools, _tool_chars) + sum_over(request.messages, message_chars)


def message_chars(message: Message) -> int:
    return len(message.text) + len(message.reasoning) + sum(len(call.arguments) for call in message.calls)


def reasoning_of(message: Message) -> str:
    return message.reasoning or (split_thinking(message.text)[0] if message.role == "assistant" else "")


def _in_tools(old: dict[str, Tool], new: dict[str, Tool]) -> Change | None:
    if old is new:
        return None
    if list(old) != list(new):
        added, removed = ([name for name in one if name not in other] for one, other in ((new, old), (old, new)))
        how: How = "added" if added else "removed" if removed else "reordered"
        return Change("tools", how, ", ".join(old), ", ".join(new), name=next(iter(added + removed), ""))
    for name, tool in new.items():
        # As text, since a template keeps the order of a schema's keys.
        if (before := _tool_text(old[name])) != (after := _tool_text(tool)):
            return Change("tools", "edited", before, after, name=name)
    return None


def _tool_text(tool: Tool) -> str:
    return f"{tool.description} {jsonio.dumps(tool.schema).decode()}"


def _tool_chars(tool: Tool) -> int:
    return len(_tool_text(tool))


def _in_messages(earlier: Request, later: Request) -> Change | None:
    old, new, thought = earlier.messages, later.messages, None
    if later.server_state and later.server_state.holds_history:
        # The server has the rest, which the client cannot change.
        old, new = ([message for message in messages[:1] if message.is_system] for messages in (old, new))
    for index in _not_shared(old, new):
        before, after = _message_text(old[index]), _message_text(new[index])
        # A bare prompt grows, and so does the last message of some agents.
        has_grown = index == len(earlier.messages) - 1 and after.startswith(before)
        if old[index].role != new[index].role or (before != after and not has_grown):
            share = _share_before(earlier, index, before, after)
            return Change("history", _how(old, new, index), before, after, index, new[index].role, share)
        if thought is None and reasoning_of(old[index]) != reasoning_of(new[index]):
            thought = index
    if thought is None:
        return None
    before, after = reasoning_of(old[thought]), reasoning_of(new[thought])
    how: How = "edited" if before and after else "removed" if before else "added"
    return Change("reasoning", how, before, after, thought, "assistant", _share_before(earlier, thought, before, after))


def _not_shared(old: list[Message], new: list[Message]) -> Iterator[int]:
    """Requests that were read one after the other share the objects of the messages that stayed."""
    return compress(count(), map(is_not, old, new))


def _message_text(message: Message) -> str:
    thinking, rest = split_thinking(message.text) if message.role == "assistant" else ("", message.text)
    parts = [rest.lstrip() if thinking else rest, *(f"{call.name} {call.arguments}" for call in message.calls)]
    return "\n".join(filter(None, [*parts, *(jsonio.dumps(part).decode() for part in message.attachments)]))


def _how(old: list[Message], new: list[Message], index: int) -> How:
    def is_next_in(messages: list[Message], message: Message) -> bool:
        return any(_message_text(one) == _message_text(message) for one in messages[index + 1 : index + 9])

    return "removed" if is_next_in(old, new[index]) else "added" if is_next_in(new, old[index]) else "edited"


def _share_before(request: Request, index: int, before: str, after: str) -> float:
    same = common_chars(before, after)
    if index == 0:
        # Templates put the tools before or after the system prompt, so the tools may be lost with it.
        return min(1, same / max(1, prompt_chars(request)))
    rest = sum(map(message_chars, request.messages[index:])) - same
    return min(1, 1 - rest / max(1, prompt_chars(request)))
