"""Judges each call against the tools of its own request, and the reply against what the request asked for."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial

from captures import jsonio
from captures.checks.finding import Finding, found
from captures.checks.schemas import BadSchema, TimeBudget, violations
from captures.wire.reply import Reply
from captures.wire.request import Request, ToolCall

# Names that share only a word, such as `delete_file` and `write_file`, are less alike than this.
_NEAR = 0.8


def check_calls(request: Request, reply: Reply) -> Iterator[Finding]:
    seen_ids: set[str | None] = set()
    budget = TimeBudget()
    for position, call in enumerate(reply.calls):
        if reply.calls_have_ids and (call.id is None or call.id in seen_ids):
            problem = "has no id" if call.id is None else f"repeats the id {call.id}"
            yield found("bad_call_id", f"the call of {call.name} {problem}", call=position, tool=call.name)
        seen_ids.add(call.id)
        yield from _check_call(request, reply, call, position, budget)


def hit_token_limit(request: Request, reply: Reply) -> bool:
    # The limit is on each choice, and usage covers them all.
    used = (not reply.several_choices and reply.usage.completion_tokens) or len(reply.deltas)
    return reply.finish_reason in ("length", "max_tokens") or bool(used and used >= (request.max_tokens or used + 1))


def _check_call(request: Request, reply: Reply, call: ToolCall, position: int, budget: TimeBudget) -> Iterator[Finding]:
    against = partial(found, call=position, tool=call.name)
    may_be_cut = position == len(reply.calls) - 1 and hit_token_limit(request, reply)
    cut = partial(against, "truncated_call", f"the token limit cut the call of {call.name}")
    tool = request.tools.get(call.name)
    if tool is None:
        if may_be_cut and not call.arguments and any(name.startswith(call.name) for name in request.tools):
            yield cut()
            return
        nearest = _nearest(call.name, request.tools)
        hint = "no offered name is like it" if request.tools else "the request offered none"
        hint = f"the nearest is {nearest}" if nearest else hint
        yield against("unknown_tool", f"no tool is named {jsonio.shorten(call.name, 80)!r}; {hint}", nearest=nearest)
    elif tool.free_text:
        return
    try:
        arguments = jsonio.loads_exact(call.arguments, strict=True) if call.arguments.strip() else {}
    except ValueError as error:
        is_cut = may_be_cut and _only_lacks_its_end(error)
        yield cut() if is_cut else against("invalid_json", f"the arguments of {call.name} are not JSON: {error}")
        return
    if tool is None:
        return
    schema = tool.schema or ({"type": "object"} if tool.schema is not False else False)
    try:
        problems = violations(schema, arguments, len(call.arguments), budget)
    except BadSchema as error:
        yield against("bad_schema", f"the schema of {call.name} is unusable: {error}")
        return
    if problems and may_be_cut and not call.arguments.strip():
        yield cut()
        return
    for path, rule, message in problems:
        yield against("schema_violation", f"{call.name} at {path}: {message}", path=path, rule=rule)


def _nearest(name: str, offered: Iterable[str]) -> str | None:
    """The offered name that this one misspells, or has with words added, dropped or reordered."""
    import difflib

    words, near = _words(name), list[tuple[float, str]]()
    for candidate in offered:
        others = _words(candidate)
        fewer, more = sorted((set(words), set(others)), key=len)
        shares_words = bool(fewer) and fewer <= more and (len(fewer) > 1 or len(more) <= 2 or words[-1] == others[-1])
        likeness = difflib.SequenceMatcher(None, "".join(words), "".join(others))
        if shares_words or (words and likeness.quick_ratio() >= _NEAR and likeness.ratio() >= _NEAR):
            near.append((likeness.ratio(), candidate))
    return max(near)[1] if near else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())


def _only_lacks_its_end(error: ValueError) -> bool:
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    # What is left may be the start of a literal, a number or an escape.
    return error.msg.startswith("Unterminated") or bool(re.fullmatch(r"[\w.+\\-]{0,6}\s*", error.doc[error.pos :]))


def check_compliance(request: Request, reply: Reply) -> Iterator[Finding]:
    names = [call.name for call in reply.calls]
    # A reply that the token limit cut had no chance to comply.
    was_cut = hit_token_limit(request, reply)
    if request.tool_choice == "none" and names:
        yield found("tool_choice_ignored", f"tool_choice was none, and the reply calls {names[0]}")
    elif request.tool_choice == "required" and not (names or was_cut or reply.used_built_in_tool):
        yield found("tool_choice_ignored", "tool_choice asked for a call, and the reply has none")
    elif request.only_tools and (others := [name for name in names if name not in request.only_tools]):
        allowed = ", ".join(request.only_tools)
        yield found("tool_choice_ignored", f"tool_choice named {allowed}, and the reply calls {others[0]}")
    if not request.parallel_calls and len(names) > 1:
        yield found("parallel_not_allowed", f"parallel_tool_calls was false, and the reply has {len(names)} calls")
    if request.wants_json and reply.content.strip() and not names and not was_cut:
        yield from _check_format(request, reply.content)


def _check_format(request: Request, content: str) -> Iterator[Finding]:
    try:
        value = jsonio.loads_exact(content, strict=True)
    except ValueError as error:
        yield found("response_format_violation", f"JSON was asked for, and the reply is not JSON: {error}")
        return
    try:
        problems = violations(request.response_schema, value, len(content), TimeBudget())
    except BadSchema as error:
        yield found("bad_schema", f"the schema of response_format is unusable: {error}")
        return
    for path, rule, message in problems:
        yield found("response_format_violation", f"the reply at {path}: {message}", path=path, rule=rule)
