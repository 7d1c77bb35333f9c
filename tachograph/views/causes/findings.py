"""Each kind of finding that has no finder of its own."""

from collections import defaultdict
from collections.abc import Iterator

from captures.checks.finding import INVALID_CALL, KINDS, Finding
from captures.output.text import count, tallies
from tachograph.records import Cause
from tachograph.views.causes.fixes import filled
from tachograph.views.causes.scope import GENERATING, Scope
from tachograph.views.causes.wording import describe, examples, numbers_of
from tachograph.views.facts import TurnFacts
from tachograph.views.verdict import unfinished

_BETTER = "a larger model or quantisation"
_AGAIN = "`tachograph replay {again} --repeats 5` shows how often it happens."
FIXES = {
    "unknown_tool": f"Offer the tool if the prompt names it. Otherwise offer fewer tools, or use {_BETTER}. {_AGAIN}",
    "invalid_json": f"{{server.template}} If it stays, lower the temperature or use {_BETTER}.",
    "schema_violation": f"Make the tool's schema simpler or its description clearer, or use {_BETTER}. {_AGAIN}",
    "truncated_call": "Allow a longer reply. {agent.max_tokens} A full context cuts a reply too. {server.context}",
    "leaked_call": "{server.tools} {server.template}",
    "tool_choice_ignored": "Ask for the call in the prompt too. `tachograph bench probe` shows what a server obeys.",
    "parallel_not_allowed": "Have the agent accept several calls, or ask for one call at a time in the prompt.",
    "response_format_violation": "Upgrade the server, and describe the format in the prompt too. "
    "`tachograph bench probe` shows what a server obeys.",
    "bad_call_id": "Upgrade the server, since it makes the ids. `tachograph shrink {again}` writes a bug report.",
    "empty_reply": "A server may swallow a call that it cannot parse, or leave it in the reasoning. {server.template}",
    "token_limit": "Allow a longer reply. {agent.max_tokens}",
    "stray_token": "{server.template}",
    "repeated_reply": "Start a new conversation, since the history now feeds the repeats. {server.repetition}",
    "bad_history": "Start a new conversation, since each request will carry the broken history. "
    "`tachograph shrink {again}` writes a bug report for the agent's authors.",
    "tool_error": "Run the call by hand. Repair the tool if it is at fault, or else tell the model what works.",
    "bad_schema": "Correct the schema where the tool is defined, or leave the tool out.",
    "protocol": "Upgrade the server, or the gateway before it. `tachograph shrink {again}` writes a bug report.",
    "loop": "{server.repetition} --cut-loops ends such a reply early.",
    "repeated_call": f"Tell the model what to do with that result, or use {_BETTER}. --max-repeats ends such a run.",
    "context_truncated": "{server.context} {agent.context}",
    "prefix_changed": "Put what changes, such as the time or a memory, in the newest message and not an earlier one.",
}
# These make a whole reply useless, unless a call of it ran.
_WASTE = INVALID_CALL | {"leaked_call", "empty_reply", "loop", "repeated_reply"}

Found = list[tuple[TurnFacts, Finding]]


def find(scope: Scope) -> Iterator[Cause]:
    by_kind: dict[str, Found] = defaultdict(list)
    for turn in scope.turns:
        for finding in turn.findings:
            if finding.kind in FIXES and not _is_told_elsewhere(turn, finding):
                by_kind[finding.kind].append((turn, finding))
    last, ending = scope.last, _ending(scope)
    # Captures from before this finding existed have only the reason for finishing.
    if last and ending == "token_limit" and not last.has(ending) and last in scope.turns:
        by_kind[ending].append((last, Finding(ending, "backend", f"its finish_reason is {last.finish_reason}")))
    has_failed = bool(ending or scope.facts.verdict.state == "bad") and bool(last and last.outcome == "ok")
    for kind, found in by_kind.items():
        turns = list({turn.turn: turn for turn, _ in found}.values())
        yield Cause(
            kind=kind,
            turns=numbers_of(turns),
            seconds=scope.take_all(_wasted(scope, found), GENERATING),
            ended_run=turns[-1] is last and (kind == ending or (kind == "context_truncated" and has_failed)),
            message=_message(kind, found),
            evidence=[*examples((turn.turn, _words(one)) for turn, one in found), *_more(scope, *found[-1])],
            fix=filled(_fix(scope, *found[-1]), scope, turns[-1]),
        )


def _is_told_elsewhere(turn: TurnFacts, finding: Finding) -> bool:
    if finding.kind == "loop":
        return bool(turn.stop and turn.stop.code == "loop")
    return finding.kind == "prefix_changed" and turn.has("cache_lost")


def _ending(scope: Scope) -> str | None:
    """The kind of finding that left the last reply neither an answer nor a call that could run."""
    last = scope.last
    if last is None or last.outcome != "ok":
        return None
    calls = scope.calls[last.turn]
    if calls and all(call.status == "failed" for call in calls):
        return next((finding.kind for finding in last.findings if finding.kind in INVALID_CALL), None)
    return reason.kind if (reason := unfinished(last)) else None


def _wasted(scope: Scope, found: Found) -> Iterator[TurnFacts]:
    for turn, finding in found:
        if finding.kind == "repeated_call":
            # It is on the request that brings the result.
            yield from filter(None, [scope.by_number.get(turn.previous_turn or 0)])
        elif (finding.kind in _WASTE or finding.is_no_step) and not _was_used(scope, turn, finding):
            yield turn


def _was_used(scope: Scope, turn: TurnFacts, finding: Finding) -> bool:
    return finding.kind != "loop" and any(call.status != "failed" for call in scope.calls[turn.turn])


def _message(kind: str, found: Found) -> str:
    if kind == "tool_error":
        names: dict[str, int] = defaultdict(int)
        for _, finding in found:
            names[finding.details.get("tool") or ""] += 1
        which = tallies({name: times for name, times in list(names.items())[:4] if name})
        return f"{'A tool call' if len(found) == 1 else f'{len(found):,} tool calls'} failed{which and f': {which}'}."
    if all(finding.kind == "token_limit" and finding.is_no_step for _, finding in found):
        what = "Reasoning used up the token limit, so no answer came"
    else:
        what = KINDS[kind].sentence
    turns = len({turn.turn for turn, _ in found})
    return f"{what}{f', in {turns:,} turns' if turns > 1 else ''}."


def _words(finding: Finding) -> str:
    # Its remedy is in the fix.
    return finding.message.partition(". ")[0] if finding.kind == "context_truncated" else finding.message


def _more(scope: Scope, turn: TurnFacts, finding: Finding) -> Iterator[str]:
    size = scope.served(turn).context_tokens
    if size and (finding.kind == "context_truncated" or _filled_context(scope, turn, finding)):
        yield f"The server gives a request {count(size)} tokens of context."
    if finding.kind in INVALID_CALL and any(call.status == "repaired" for call in scope.calls[turn.turn]):
        yield f"The agent repaired the call of turn {turn.turn}, and it ran."
    if finding.kind == "repeated_call" and (calls := scope.calls[turn.previous_turn or 0]):
        yield f"Turn {turn.previous_turn} called {describe(calls)}."
    if finding.kind == "prefix_changed" and _follows_compression(scope, turn):
        yield f"The agent had compressed its history just before turn {turn.turn}."


def _fix(scope: Scope, turn: TurnFacts, finding: Finding) -> str:
    if _filled_context(scope, turn, finding):
        return "{server.context} {agent.context}"
    if finding.kind == "token_limit":
        backends_own = " A full context cuts a reply too. {server.context}" if finding.fault == "backend" else ""
        return FIXES[finding.kind] + backends_own + (" {server.thinking}" if finding.is_no_step else "")
    if finding.kind == "prefix_changed" and _follows_compression(scope, turn):
        return "The agent meant this. With a larger context it compresses less often. {server.context}"
    if finding.kind == "context_truncated" and "at_least" not in finding.details:
        return "Have the agent send the whole history, in place of previous_response_id."
    return FIXES[finding.kind]


def _filled_context(scope: Scope, turn: TurnFacts, finding: Finding) -> bool:
    size, used = scope.served(turn).context_tokens, turn.whole_prompt + (turn.completion_tokens or 0)
    return finding.kind in ("token_limit", "truncated_call") and bool(size and used >= 0.98 * size)


def _follows_compression(scope: Scope, turn: TurnFacts) -> bool:
    before = scope.by_number.get(turn.turn - 1)
    return bool(before and before.role == "compression")
