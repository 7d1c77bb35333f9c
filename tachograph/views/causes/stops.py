"""A guard cut a reply, or refused a request."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from captures.exchange import Stop
from captures.sessions.limits import SESSION_CODES
from tachograph.records import Cause
from tachograph.views.causes.fixes import filled, session_name
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import examples, how_far, numbers_of, sentence
from tachograph.views.facts import TurnFacts

FIXES = {
    "error_cap": "Remove the reason for these errors, or raise the cap.",
    "budget": "If the run was making progress, raise the budget. If it was going round in circles, narrow the task.",
    "thermal": "Let the GPU cool, and improve its cooling or lower its power limit.",
    "no_count": "Check the store with `tachograph verify`, and free some disk space. Without a limit, requests pass.",
    "no_temperature": "Check the GPU's driver, or run without --max-gpu-temp.",
    "connect_timeout": "Check that the backend runs and can be reached at that address, or raise --connect-timeout.",
    "first_token_timeout": "Raise --first-token-timeout to cover loading the model and reading the whole prompt.",
    "stall_timeout": "Raise --stall-timeout if the server holds a long call back until it is whole. {server.log}",
    "total_timeout": "Raise --total-timeout, or bound the reply with --max-tokens.",
    "loop": "{server.repetition}",
}


def find(scope: Scope) -> Iterator[Cause]:
    by_code: dict[str, list[tuple[TurnFacts, Stop]]] = defaultdict(list)
    for turn in scope.turns:
        if turn.stop:
            by_code[turn.stop.code].append((turn, turn.stop))
    for code, stopped in by_code.items():
        turns, (last, stop) = [turn for turn, _ in stopped], stopped[-1]
        fix = filled(FIXES.get(code, "See the guard's own words."), scope, last)
        if code in SESSION_CODES and last is scope.last and last.turn > (scope.facts.reset_after or 0):
            fix += f" To go on with this session: {shlex.join(['tachograph', 'reset', session_name(scope)])}"
        yield Cause(
            kind=code,
            turns=numbers_of(turns),
            seconds=scope.take_all(turns),
            ended_run=last is scope.last,
            message=sentence(stop.message),
            evidence=_errors(scope, last) if code == "error_cap" else [*how_far(turns[0])],
            fix=fix,
        )


def _errors(scope: Scope, stopped: TurnFacts) -> list[str]:
    earlier = [turn for turn in scope.facts.turns if turn.turn < stopped.turn]
    if stopped.stop and "--max-backend-errors" in stopped.stop.reason:
        return examples((turn.turn, turn.error or "") for turn in earlier if turn.outcome != "stopped")
    calls = (call for turn in earlier for call in scope.calls[turn.turn] if call.error_number)
    said = [(call.turn, f"{call.name} failed{f': {call.detail}' if call.detail else ''}") for call in calls]
    return examples(said + [(turn.turn, kind) for turn in earlier for kind in turn.error_numbers])
