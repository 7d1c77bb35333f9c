"""The agent waited for its tools. The wire shows only the pause between a call and its result."""

from collections import defaultdict
from collections.abc import Iterator

from captures.jsonio import shorten
from captures.output.text import percent, plural, seconds
from captures.timing import percentile
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import MOST_EXAMPLES, about, describe, numbers_of
from tachograph.views.facts import CallFacts, TurnFacts
from tachograph.views.intervals import length_of

# An agent's own work between two turns takes less than this.
_SLOW_S = 2
_DETAIL_CHARS = 80


def find(scope: Scope) -> Iterator[Cause]:
    pauses = (length_of(turn.clock.tools) for turn in scope.facts.turns if turn.clock.tools)
    quick = sorted(pause for pause in pauses if pause < _SLOW_S)
    own_s = percentile(quick, 0.25) if quick else 0
    by_tools: dict[tuple[str, ...], list[TurnFacts]] = defaultdict(list)
    for turn in scope.turns:
        names = {call.name for call in scope.calls[turn.turn]}
        if names and scope.left(turn, "tools_s") >= _SLOW_S and not any(call.asks for call in scope.calls[turn.turn]):
            by_tools[tuple(sorted(names))].append(turn)
    for turns in by_tools.values():
        if scope.matters(sum(scope.left(turn, "tools_s") - own_s for turn in turns)):
            yield _cause(scope, turns, own_s)


def _cause(scope: Scope, turns: list[TurnFacts], own_s: float) -> Cause:
    pauses = {turn.turn: scope.left(turn, "tools_s") for turn in turns}
    costs: dict[str, float] = defaultdict(float)
    for turn in turns:
        costs[describe(scope.calls[turn.turn])] += scope.take(turn, "tools_s", pauses[turn.turn] - own_s)
    lost_s, worst = sum(costs.values()), sorted(pauses, key=lambda number: -pauses[number])[:MOST_EXAMPLES]
    what = max(costs, key=costs.__getitem__)
    is_shared = any(len(scope.calls[number]) > 1 for number in pauses)
    if len(costs) > 1:
        names = " and ".join(sorted({call.name for call in scope.calls[worst[0]]}))
        what, most = f"Calls of {names}", f" The slowest was {what}, with {about(costs[what])}."
    else:
        what, most = f"{'Calls' if is_shared or len(turns) > 1 else 'A call'} of {what}", ""
    over = f" in {plural(len(turns), 'turn')}" if len(turns) > 1 else ""
    evidence = [_evidence(number, scope.calls[number], pauses[number]) for number in worst]
    if is_shared:
        evidence.append("Calls of one reply share its pause, so the wire does not show which of them was slow.")
    own = f", less the {seconds(own_s)} that quick calls took" if own_s else ", with the agent's own work"
    evidence.append(f"This is the pause until the result came{own}. A wait for your approval would be in it too.")
    return Cause(
        kind="slow_tool",
        turns=numbers_of(turns),
        seconds=lost_s,
        is_estimate=True,
        message=f"{what} took {about(lost_s)}{over}, {percent(lost_s / scope.total_s)} of the time.{most}",
        evidence=evidence,
        fix="Time the call by hand, then make it do less, cache its work, or have the agent run it in the background. "
        "A quicker model would not help.",
    )


def _evidence(number: int, calls: list[CallFacts], pause_s: float) -> str:
    failed = next((call for call in calls if call.status == "failed"), None)
    how = f", a failure{f': {shorten(failed.detail, _DETAIL_CHARS)}' if failed.detail else ''}" if failed else ""
    return f"Turn {number} waited {seconds(pause_s)} for the result of {describe(calls)}{how}."
