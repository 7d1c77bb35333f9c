"""How a session ended."""

from collections import Counter
from typing import NamedTuple

from captures.output.text import plural, tallies
from captures.sessions.records import CheckState, ExpectedFile, FileState
from tachograph.views.facts import SessionFacts, TurnFacts, Verdict

_ENDINGS = {
    "backend_error": "The backend failed in the last turn",
    "truncated": "The last reply broke off",
    "client_left": "The client left during the last turn",
    "interrupted": "The proxy ended during the last turn",
}


class Unfinished(NamedTuple):
    # The kind of finding that says so, if there is one.
    kind: str | None
    reason: str


def verdict_of(facts: SessionFacts) -> Verdict:
    """It says how the run ended. Whether the task was done well is not on the wire."""
    if not facts.main_turns:
        return Verdict("neutral", "No turns", "No main turn reached the proxy.")
    last = facts.main_turns[-1]
    if last.outcome is None:
        return Verdict("live", "Running", f"Turn {last.turn} is in flight.")
    if stop := last.stop or facts.ended_by:
        since = " The session has been reset since." if last.turn <= (facts.reset_after or 0) else ""
        return Verdict("bad", f"Stopped: {stop.code.replace('_', ' ')}", f"{stop.reason}.{since}")
    if last.outcome == "no_reply":
        return Verdict("neutral", "No reply", "The last request was imported without its reply.")
    if last.outcome in _ENDINGS:
        return Verdict("bad", "Failed", _ENDINGS[last.outcome] + (f": {last.error}" if last.error else "."))
    if missing := [file.path for file in facts.deliverables if file.state == "missing"]:
        return Verdict("bad", "Failed", f"The run ended without {', '.join(missing)}.")
    if failed := failed_files(facts):
        return Verdict("bad", "Failed", " ".join(f"Expected file {file.path}: {file.state}." for file in failed))
    if facts.check and facts.check.state != CheckState.PASSED:
        if facts.check.has_failed:
            return Verdict("bad", "Failed", f"The {facts.check}")
        return Verdict("warn", "Unconfirmed", f"The {facts.check}")
    if facts.exit_status:
        return Verdict("bad", "Failed", f"The run ended with status {facts.exit_status}.")
    if last.outcome == "incomplete":
        return Verdict("neutral", "Not analysed", "The last reply was relayed whole, but only its start was kept.")
    if last.not_analysed and not last.finish_reason:
        return Verdict("neutral", "Not analysed", "The last reply is stored, but could not be read.")
    if last.calls and facts.may_go_on:
        called = f"Turn {last.turn} called {tallies(Counter(last.calls))}"
        return Verdict("live", "Waiting for a tool", f"{called}, and no result has come yet.")
    if why := unfinished(last):
        return Verdict("warn", "Unfinished", why.reason)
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


def failed_files(facts: SessionFacts) -> list[ExpectedFile]:
    return [file for file in facts.deliverables if file.has_failed]


def unfinished(last: TurnFacts) -> Unfinished | None:
    """Why a reply that ended well is no answer."""
    only_reasoned = any(one.kind == "token_limit" and one.is_no_step for one in last.findings)
    was_cut = last.has("token_limit") or last.finish_reason in ("length", "max_tokens")
    reasons = (
        (last.calls, None, "The last reply called a tool, and no result has come."),
        (last.has("leaked_call"), "leaked_call", "The last reply wrote its call as text, which ended the turn."),
        (_ends_in_a_loop(last), "loop", "The last reply kept repeating."),
        (only_reasoned, "token_limit", "Reasoning used up the token limit of the last reply, so no answer came."),
        (was_cut, "token_limit", "The token limit cut the last reply."),
        (last.has("empty_reply"), "empty_reply", "The last reply was empty."),
        (last.has("repeated_reply"), "repeated_reply", "The last three replies were the same."),
        (last.finish_reason == "content_filter", None, "A content filter ended the last reply."),
    )
    return next((Unfinished(kind, reason) for applies, kind, reason in reasons if applies), None)


def _ends_in_a_loop(turn: TurnFacts) -> bool:
    """A model may get out of a loop in its reasoning, and then answer."""
    was_ended = turn.finish_reason != "stop" or turn.has("empty_reply")
    return any(one.kind == "loop" and (was_ended or one.details.get("place") != "reasoning") for one in turn.findings)
