"""A session in sentences. Each is put together from its facts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from itertools import pairwise

from captures.checks.finding import KINDS
from captures.output.text import count, percent, plural, rate, seconds, tallies
from captures.sessions.records import CheckState, FileState
from captures.timing import percentile
from tachograph.views.facts import SessionFacts, TurnFacts, Verdict

# A turn is slow at this many times the session's lower quartile. The longest is slow from a fixed time too.
_SLOW_FACTOR, _SLOW_AT_LEAST_S, _LONGEST_SLOW_S = 2.5, 1, 10
_ENDINGS = {
    "backend_error": "The backend failed in the last turn",
    "truncated": "The last reply broke off",
    "client_left": "The client left during the last turn",
    "interrupted": "The proxy ended during the last turn",
}


def add_conclusions(facts: SessionFacts) -> None:
    facts.verdict, facts.strengths, facts.weaknesses = _verdict(facts), [*_strengths(facts)], [*_weaknesses(facts)]
    timed = [(turn, turn.duration_s) for turn in facts.main_turns if turn.duration_s is not None and not turn.suspect]
    times = sorted(took for turn, took in timed if turn.ttft_s or turn.outcome != "stopped") or [0]
    least = min(max(_SLOW_FACTOR * percentile(times, 0.25), _SLOW_AT_LEAST_S), max(times[-1], _LONGEST_SLOW_S))
    before = None
    for turn, took in timed:
        turn.slow_because, before = " ".join(_causes(turn, took, before)) if took >= least else None, turn


def _verdict(facts: SessionFacts) -> Verdict:
    """It says how the run ended. Whether the task was done well is not on the wire."""
    if not facts.main_turns:
        return Verdict("neutral", "No turns", "No main turn reached the proxy.")
    last = facts.main_turns[-1]
    if last.outcome is None:
        return Verdict("live", "Running", f"Turn {last.turn} is in flight.")
    if last.stop:
        since = " The session has been reset since." if last.turn <= (facts.reset_after or 0) else ""
        return Verdict("bad", f"Stopped: {last.stop.code.replace('_', ' ')}", f"{last.stop.reason}.{since}")
    if last.outcome == "no_reply":
        return Verdict("neutral", "No reply", "The last request was imported without its reply.")
    if last.outcome in _ENDINGS:
        return Verdict("bad", "Failed", _ENDINGS[last.outcome] + (f": {last.error}" if last.error else "."))
    if missing := [file.path for file in facts.deliverables if file.state == "missing"]:
        return Verdict("bad", "Failed", f"The run ended without {', '.join(missing)}.")
    if failed := [file for file in facts.deliverables if file.state not in (FileState.PRESENT, FileState.UNCHANGED)]:
        return Verdict("bad", "Failed", " ".join(f"Expected file {file.path}: {file.state}." for file in failed))
    if facts.check and facts.check.state != CheckState.PASSED:
        if facts.check.state in (CheckState.FAILED, CheckState.TIMED_OUT):
            return Verdict("bad", "Failed", f"The {facts.check}")
        return Verdict("warn", "Unconfirmed", f"The {facts.check}")
    if facts.exit_status:
        return Verdict("bad", "Failed", f"The run ended with status {facts.exit_status}.")
    if last.outcome == "incomplete":
        return Verdict("neutral", "Not analysed", "The last reply was relayed whole, but only its start was kept.")
    if last.not_analysed and not last.finish_reason:
        return Verdict("neutral", "Not analysed", "The last reply is stored, but could not be read.")
    if unfinished := _unfinished(last):
        return Verdict("warn", "Unfinished", unfinished)
    if unchanged := [file.path for file in facts.deliverables if file.state == FileState.UNCHANGED]:
        return Verdict("warn", "Unconfirmed", f"Nothing shows that this session wrote {', '.join(unchanged)}.")
    answered = f"The model gave its answer in turn {last.turn}."
    if facts.unread_results:
        answered += f" {unread_note(facts.unread_results)}."
    if errors := facts.session.errors:
        return Verdict("warn", f"Finished, with {plural(errors, 'error')}", answered)
    may_have_failed = any(call.is_unread and call.status == "unknown" for call in facts.calls)
    return Verdict("neutral" if may_have_failed else "good", "Finished", answered)


def unread_note(results: int) -> str:
    return f"{plural(results, 'tool result')} could not be read as success or failure, so errors may be missing"


def _unfinished(last: TurnFacts) -> str | None:
    reasons = (
        (last.calls, "The last reply called a tool, and no result has come."),
        (last.has("leaked_call"), "The last reply wrote its call as text, which ended the turn."),
        (_ends_in_a_loop(last), "The last reply kept repeating."),
        (
            any(one.kind == "token_limit" and one.is_no_step for one in last.findings),
            "Reasoning used up the token limit of the last reply, so no answer came.",
        ),
        (
            last.has("token_limit") or last.finish_reason in ("length", "max_tokens"),
            "The token limit cut the last reply.",
        ),
        (last.has("empty_reply"), "The last reply was empty."),
        (last.has("repeated_reply"), "The last three replies were the same."),
        (last.finish_reason == "content_filter", "A content filter ended the last reply."),
    )
    return next((reason for applies, reason in reasons if applies), None)


def _ends_in_a_loop(turn: TurnFacts) -> bool:
    """A model may get out of a loop in its reasoning, and then answer."""
    was_ended = turn.finish_reason != "stop" or turn.has("empty_reply")
    return any(one.kind == "loop" and (was_ended or one.details.get("place") != "reasoning") for one in turn.findings)


def _causes(turn: TurnFacts, duration_s: float, before: TurnFacts | None) -> Iterator[str]:
    spans = turn.spans
    if spans.untimed_s:
        yield "It was imported with no times for its parts, so its time cannot be split."
        return
    longest = max(spans.load_s, spans.waiting_s, spans.reasoning_s, spans.output_s, spans.not_streamed_s)
    silence_s = duration_s - (turn.arrival[-1][0] if turn.arrival else 0)
    if longest == spans.load_s:
        yield f"The server loaded the model for {seconds(longest)}."
    elif longest == spans.waiting_s and turn.ttft_s is None:
        yield f"No token came in {seconds(longest)}."
    elif longest == spans.waiting_s:
        yield f"It waited {seconds(longest)} for the first token. {_why_it_waited(turn, before)}"
    elif longest == spans.not_streamed_s:
        yield "It was not streamed, so its time cannot be split."
    elif silence_s > longest / 2:
        yield f"After its last token, nothing came for {seconds(silence_s)}."
    elif (turn.gap_max_s or 0) > longest / 2:
        yield f"The output paused for {seconds(turn.gap_max_s)}."
    else:
        tokens = count(turn.completion_tokens, turn.completion_tokens_estimate)
        speed = f"; the reply had {tokens} tokens at {rate(turn.decode_tok_s, turn.decode_is_estimate)} tok/s"
        doing = "reasoned" if longest == spans.reasoning_s else "wrote"
        yield f"It {doing} for {seconds(longest)}{speed if turn.decode_tok_s else ''}."
    if turn.has("loop"):
        yield "Its output kept repeating."
    if turn.overlaps:
        yield "Another request ran at the same time."
    if turn.was_throttled:
        yield "A GPU was throttled."


def _why_it_waited(turn: TurnFacts, before: TurnFacts | None) -> str:
    prompt, cached = turn.whole_prompt, turn.cached_tokens
    changed = next((f.details["message_index"] for f in turn.findings if f.kind == "prefix_changed"), None)
    if changed is not None:
        if prompt and cached is not None:
            return f"Message {changed} changed, so {count(prompt - cached)} tokens were read again."
        return f"Message {changed} changed, so the cache was lost from there" + (
            f", in a prompt of {count(prompt)} tokens." if prompt else "."
        )
    if not prompt:
        return "The backend gave no token count to explain it."
    if cached is not None:
        return f"It read {count(prompt - cached)} uncached tokens of {count(prompt)}."
    if before is None or not before.prompt_tokens:
        return f"The prompt had {count(prompt)} tokens."
    growth = f"from {count(before.whole_prompt)} to {count(prompt)} tokens"
    return f"The prompt went {growth}; the backend gives no cache count."


def _strengths(facts: SessionFacts) -> Iterator[str]:
    calls = facts.calls
    worked = [call.status == "ok" and not call.is_unread for call in calls]
    if good := sum(worked):
        yield f"{good} of {plural(len(calls), 'call')} had valid arguments and a good result."
    steps = zip(pairwise(calls), worked[1:], strict=True)
    if recovered := sum(a.status == "failed" and b_worked and b.turn > a.turn for (a, b), b_worked in steps):
        yield f"After {plural(recovered, 'failed call')}, the next turn's call worked."
    if (hits := facts.figures.cache_hit_rate or 0) >= 0.5:
        yield f"The backend's cache held {percent(hits)} of the prompt tokens."
    all_ended_well = {(turn.outcome, turn.not_analysed) for turn in facts.turns} == {("ok", None)}
    if all_ended_well and not (facts.session.findings or facts.unread_results):
        yield "No check found a fault."


def _weaknesses(facts: SessionFacts) -> Iterator[str]:
    if (hits := facts.figures.cache_hit_rate) is not None and hits < 0.5:
        yield f"The backend's cache held {percent(hits)} of the prompt tokens."
    if bad := Counter(str(turn.outcome) for turn in facts.turns if turn.outcome in (*_ENDINGS, "stopped")):
        yield f"{plural(bad.total(), 'request')} did not end well: {tallies(bad)}."
    if failed := Counter(call.name for call in facts.calls if call.status == "failed"):
        yield f"{plural(failed.total(), 'call')} failed: {tallies(dict(failed.most_common(6)))}."
    if repaired := sum(call.status == "repaired" for call in facts.calls):
        yield f"The agent had to repair {plural(repaired, 'invalid call')}."
    for name, kind in KINDS.items():
        if kind.sentence and (times := facts.session.findings.get(name)):
            yield f"{kind.sentence} ({'once' if times == 1 else f'{times} times'})."
    if (total := sum(astuple(facts.time))) and facts.time.waiting_s > max(total / 2, _LONGEST_SLOW_S):
        yield f"{percent(facts.time.waiting_s / total)} of the time went on waiting for the first token."
