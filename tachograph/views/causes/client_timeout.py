"""The client gave up before the first token, and sent the same request again."""

from collections.abc import Iterator
from statistics import median

from captures.output.text import count, seconds
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import numbers_of, turns_named
from tachograph.views.facts import TurnFacts

# Clients back off for less. After this long, a person sent it again.
_RETRY_WITHIN_S = 120


def timed_out(scope: Scope) -> list[TurnFacts]:
    """The attempts that were given up, the last of a series included."""
    found: set[int] = set()
    for turn in scope.facts.turns:
        before = scope.by_number.get(turn.previous_turn or 0) if turn.circumstances.is_retry else None
        if before and _left_waiting(before) and turn.clock.start_s - before.clock.end_s < _RETRY_WITHIN_S:
            found.update(one.turn for one in (before, turn) if _left_waiting(one))
    return [turn for turn in scope.turns if turn.turn in found]


def find(scope: Scope) -> Iterator[Cause]:
    if not (turns := timed_out(scope)):
        return
    numbers, waits = numbers_of(turns), [turn.duration_s for turn in turns if turn.duration_s and not turn.suspect]
    after = f", after {seconds(median(waits))}" if waits else ""
    times = "once" if len(turns) == 1 else f"{len(turns):,} times"
    ended_run, remedies = scope.last in turns, scope.agent.remedies
    evidence = [f"{turns_named(numbers).capitalize()} reached the backend, and the client closed the connection."]
    given_up = set(numbers)
    retries = (one for one in scope.facts.turns if one.circumstances.is_retry and one.previous_turn in given_up)
    if won := next((one for one in retries if one.ttft_s is not None and not one.suspect), None):
        prompt = f", for a prompt of {count(won.whole_prompt)} tokens" if won.whole_prompt else ""
        evidence.append(f"Turn {won.turn}, the same request, got its first token after {seconds(won.ttft_s)}{prompt}.")
    elif ended_run:
        evidence.append("No attempt got an answer.")
    is_compression = all(turn.role == "compression" for turn in turns)
    yield Cause(
        kind="client_timeout",
        turns=numbers,
        seconds=scope.take_all(turns),
        ended_run=ended_run,
        message=f"The client timed out {times}{after} with no token yet, and retried.",
        evidence=evidence,
        fix=remedies.compression if is_compression else f"{remedies.timeout} A smaller prompt is read sooner.",
    )


def _left_waiting(turn: TurnFacts) -> bool:
    return turn.outcome == "client_left" and turn.ttft_s is None and not turn.completion_tokens_estimate
