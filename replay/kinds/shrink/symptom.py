"""What a request has to keep showing as it shrinks: one backend error, or one finding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from captures.checks.calls import check_calls
from captures.checks.finding import INVALID_CALL, NO_STEP, OF_HISTORY, Finding
from captures.errors import BadInput
from captures.exchange import Ending
from captures.masking import Masker
from captures.reading import read_bodies
from captures.sessions.records import Outcome
from captures.store import Store
from captures.wire.request import Request
from replay.results.failure import error_pattern

_ERRORS = (Outcome.BACKEND_ERROR, Outcome.TRUNCATED)
# One request cannot show these.
_OF_SESSION = OF_HISTORY | {"repeated_reply"}
# These often come with every reply of a server, beside what went wrong with this one.
_COMMON = ("protocol", "context_truncated", "tools_ignored", "bad_call_id")
_A_WAIT = "and a timeout cannot be shrunk, since every cut also shortens the wait"
_NOT_THE_REQUESTS = {
    Ending.CLIENT_LEFT: f"ended when its client left, {_A_WAIT}",
    Ending.STOPPED: f"was stopped by a guard with no fault in its reply, {_A_WAIT}",
    Ending.UNREACHABLE: "never reached a backend, so nothing in its request is at fault",
}
_TELLING = ("tool", "rule", "place")
# The status, and three words or more before a colon.
_HEAD = re.compile(r"(?:HTTP \d+: )?(?:[^\s:]+ ){2,}[^\s:]+: ")


@dataclass(frozen=True, slots=True)
class Symptom:
    # A finding's kind, or the outcome of a failed turn.
    kind: str
    message: str
    # An error's pattern, or the details that tell a finding from others of its kind.
    marks: str
    # Only the start of the marks counts, because the rest differs with each try.
    is_loose: bool = False

    @property
    def is_error(self) -> bool:
        return self.kind in _ERRORS

    def describe(self) -> str:
        return f"{self.kind}: {self.message}"

    def masked(self, masker: Masker) -> Self:
        """A backend may quote a credential, and then quotes the mask in its place."""
        message = masker.text(self.message)
        return replace(self, message=message, marks=error_pattern(message) if self.is_error else self.marks)

    def among(self, seen: Sequence["Symptom"]) -> "Symptom | None":
        alike = (one for one in seen if one.kind == self.kind)
        end = len(self.marks) if self.is_loose else None
        return next((one for one in alike if one.marks[:end] == self.marks), None)

    def loosened(self, tries: Sequence[Sequence["Symptom"]]) -> Self | None:
        """For one that never came back as it was, since it quotes a model that words it differently each time."""
        head = _HEAD.match(self.marks) if self.is_error else None
        if self.is_error and not head:
            return None
        loose = replace(self, marks=head[0] if head else "", is_loose=True)
        return loose if len({found.marks for seen in tries if (found := loose.among(seen))}) > 1 else None


def symptoms_of(store: Store, seq: int, whole: Request | None = None) -> list[Symptom]:
    """The most telling first. A call counts as invalid only if it is so for `whole` too, the request before any cut."""
    exchange, turn = store.raw.load_what_is_left(seq), store.derived.turn(seq)
    if turn is None or (exchange.made_by_proxy and exchange.connect_ns is None):
        return []
    findings = [one for one in store.derived.findings_of(seq) if one.kind not in _OF_SESSION]
    if whole and any(one.kind in INVALID_CALL for one in findings):
        own = {(one.kind, _marks(one)) for one in check_calls(whole, read_bodies(exchange, turn)[1])}
        findings = [one for one in findings if one.kind not in INVALID_CALL or (one.kind, _marks(one)) in own]
    findings.sort(key=lambda one: (one.kind not in INVALID_CALL | NO_STEP, one.kind in _COMMON))
    seen = [Symptom(one.kind, one.message, _marks(one)) for one in findings]
    if turn.outcome in _ERRORS:
        error = turn.report.error or "the reply ended early"
        seen.insert(0, Symptom(str(turn.outcome), error, error_pattern(error)))
    return seen


def _marks(finding: Finding) -> str:
    # A place in an array changes with what the model put before it.
    return repr([*map(finding.details.get, _TELLING), error_pattern(finding.details.get("path"))])


def chosen_symptom(recorded: list[Symptom], kind: str | None, number: int, ending: Ending | None) -> Symptom:
    """Raises BadInput."""
    if not recorded and ending in _NOT_THE_REQUESTS:
        advice = f"`tachograph replay SESSION --turn {number}` sends it again"
        raise BadInput(f"turn {number} {_NOT_THE_REQUESTS[ending]}; {advice}")
    if not recorded:
        advice = "`tachograph show` lists the turns that have"
        raise BadInput(f"turn {number} has no backend error, and no finding that one request can show; {advice}")
    if chosen := next((one for one in recorded if kind in (None, one.kind)), None):
        return chosen
    raise BadInput(f"turn {number} has no {kind} to shrink; it has {', '.join(sorted({one.kind for one in recorded}))}")
