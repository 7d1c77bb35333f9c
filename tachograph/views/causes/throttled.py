"""The backend's GPU had its clocks held down."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from captures.output.text import rate
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import about, numbers_of, turns_named

# Decoding varies by less than this without throttling.
_SLOWER = 0.85
_DECODING = ("reasoning_s", "output_s")
# By the reason that the driver gives: what it means, and the fix.
_REASONS = {
    "thermal": (
        "heat",
        "Improve the GPU's cooling, or lower its power limit (`nvidia-smi -pl`) so that it stays cool.",
    ),
    "hardware": ("its hardware's own protection", "Check the GPU's power supply, its cables and its cooling."),
    "power": ("its power limit", "Raise the power limit (`nvidia-smi -pl`), or plug the laptop in."),
}


def find(scope: Scope) -> Iterator[Cause]:
    turns = [turn for turn in scope.turns if turn.circumstances.throttling]
    rates = defaultdict(list)
    for turn in scope.facts.turns if turns else ():
        if turn.decode_tok_s and not (turn.suspect or turn.circumstances.throttling):
            rates[turn.model].append(turn.decode_tok_s)
    usual = {model: median(own) for model, own in rates.items()}
    compared = [(t, t.decode_tok_s) for t in turns if t.decode_tok_s and not t.suspect and t.model in usual]
    lost_s = None
    if compared:
        slow = [
            (turn, 1 - speed / usual[turn.model]) for turn, speed in compared if speed < _SLOWER * usual[turn.model]
        ]
        shares = [(turn, part, share * scope.left(turn, part)) for turn, share in slow for part in _DECODING]
        if not scope.matters(sum(most for _, _, most in shares)):
            return
        lost_s, turns = sum(scope.take(*one) for one in shares), [turn for turn, _ in slow]
        speed = median(turn.decode_tok_s or 0 for turn in turns)
        evidence = f"Decoding ran at {rate(speed)} tok/s then, and at {rate(usual[turns[0].model])} in the other turns."
    else:
        # A GPU at full load reaches its power limit as a matter of course.
        turns = [turn for turn in turns if turn.circumstances.throttling != ["power"]]
        evidence = "There is no decode rate with and without throttling to compare, so the cost is not known."
    reasons = [_REASONS[name] for name in _REASONS if any(name in turn.circumstances.throttling for turn in turns)]
    if reasons:
        numbers, cost = numbers_of(turns), f", which cost {about(lost_s)}" if lost_s else ""
        why = " and ".join(meaning for meaning, _ in reasons)
        yield Cause(
            kind="throttled",
            turns=numbers,
            seconds=lost_s,
            is_estimate=lost_s is not None,
            message=f"The GPU was throttled by {why}{cost}.",
            evidence=[f"The driver reported it during {turns_named(numbers)}.", evidence],
            fix=reasons[0][1],
        )
