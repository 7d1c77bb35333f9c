"""The command that `run` started failed, left an expected file unwritten, or did not pass its check."""

import signal
from collections.abc import Iterator
from typing import NamedTuple

from captures.output.text import seconds
from captures.sessions.records import UNMET_STATUS, CheckState
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import describe, sentence
from tachograph.views.verdict import failed_files

_OWN_OUTPUT = "Read the command's own output; the fault is not on the wire."
_FOLLOWS = "The run ended before its work was done, so deal with that first."
_NOT_ROUTED = (
    "Read the command's own output. If it did reach a model, it went round the proxy: "
    "give it OPENAI_BASE_URL, or {url} in its arguments."
)
_SIGNALS = {
    128 + signal.SIGINT: ("as after Ctrl-C", _OWN_OUTPUT),
    128 + signal.SIGKILL: (
        "as after SIGKILL",
        "Look for a supervisor's time limit, or for a lack of memory in `dmesg`.",
    ),
    128 + signal.SIGTERM: ("as after SIGTERM", "Look for a supervisor's time limit."),
}


class Failure(NamedTuple):
    kind: str
    message: str
    evidence: list[str]
    fix: str


def find_deadline(scope: Scope) -> Iterator[Cause]:
    """It comes before the outcomes, since a command that is ended leaves in the middle of a turn."""
    if (stop := scope.facts.ended_by) and scope.last in scope.turns and scope.last and not scope.last.stop:
        yield Cause(
            kind=stop.code,
            turns=[scope.last.turn],
            seconds=None,
            ended_run=True,
            message=sentence(stop.message),
            evidence=[_last_step(scope)],
            fix="If the run was making progress, raise the limit. Otherwise look at what its last step waited for.",
        )


def find(scope: Scope) -> Iterator[Cause]:
    """It comes last, since what it finds may only follow from another ending."""
    if scope.last and scope.last not in scope.turns:
        return
    has_ended = follows = any(cause.ended_run for cause in scope.causes)
    for kind, message, evidence, fix in [*([] if has_ended else _status(scope)), *_files(scope), *_check(scope)]:
        yield Cause(
            kind=kind,
            turns=[scope.last.turn] if scope.last else [],
            seconds=None,
            ended_run=not has_ended,
            message=message,
            evidence=[_last_step(scope), *evidence],
            fix=_FOLLOWS if follows else fix if scope.last else _NOT_ROUTED,
        )
        has_ended = True


def _status(scope: Scope) -> Iterator[Failure]:
    facts = scope.facts
    is_unmet = failed_files(facts) or (facts.check and facts.check.state != CheckState.PASSED)
    if (status := facts.exit_status) and not (status == UNMET_STATUS and is_unmet):
        meaning, fix = _SIGNALS.get(status, ("", _OWN_OUTPUT))
        yield Failure("exit_status", f"The command ended with status {status}{meaning and f', {meaning}'}.", [], fix)


def _files(scope: Scope) -> Iterator[Failure]:
    if files := failed_files(scope.facts):
        yield Failure(
            "expected_file",
            " ".join(f"The expected file {file.path} is {file.state}." for file in files),
            list(dict.fromkeys(line for file in files for line in _mentions(scope, file.path))),
            "Name the file and its folder in the task, and check that the agent has a tool that can write there.",
        )


def _check(scope: Scope) -> Iterator[Failure]:
    if (check := scope.facts.check) and check.state in (CheckState.FAILED, CheckState.TIMED_OUT):
        fix = "Put what the check demands into the task, and have the agent run it before it answers."
        yield Failure("check_failed", sentence(f"The {check}"), [], fix)


def _last_step(scope: Scope) -> str:
    if (last := scope.last) is None:
        return "No request for a model's output reached the proxy."
    if last.outcome != "ok":
        return f"The last turn, {last.turn}, ended as {last.outcome}."
    if not (calls := scope.calls[last.turn]):
        return f"The model's last reply, in turn {last.turn}, was text with no call."
    waited_s = scope.facts.launches[-1].ended_at - (last.started_at or 0) - (last.duration_s or 0)
    later = f" in the {seconds(waited_s)} until the command ended" if waited_s >= 1 else ""
    return f"Turn {last.turn} called {describe(calls)}, and no result came{later}."


def _mentions(scope: Scope, path: str) -> Iterator[str]:
    name = path.rpartition("/")[2]
    if call := next((one for one in reversed(scope.facts.calls) if name in one.arguments_preview), None):
        detail = f": {call.detail}" if call.detail else ""
        yield sentence(f"Turn {call.turn} named it in {describe([call])}, whose status is {call.status}{detail}")
    elif not scope.facts.calls:
        yield "The model called no tool in the whole run."
