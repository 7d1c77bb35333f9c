"""Where a run was lost: between a turn from which tries pass, and a later one from which they pass less often."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from replay.results.statistics import Share

_LEVEL = Fraction(1, 20)


@dataclass(frozen=True, slots=True)
class Loss:
    # The harm was done from the first of these turns on, and before the second.
    passes_from: int
    fails_from: int


def find_loss(passes: Mapping[int, Share]) -> Loss | None:
    """By turn, in order. None unless chance would give such a fall in at most 5% of forks."""
    turns, shares = list(passes), list(passes.values())
    # Any place could have shown a fall, so each gets its part of the 5%.
    chances = {place: _chance_of_fall(shares[:place], shares[place:]) for place in range(1, len(turns))}
    if not chances or chances[place := min(chances, key=chances.__getitem__)] * len(chances) > _LEVEL:
        return None
    pairs = [(a, b) for a in range(place) for b in range(place, len(turns))]
    shown = [(a, b) for a, b in pairs if _chance_of_fall([shares[a]], [shares[b]]) <= _LEVEL]
    first, last = min(shown, key=lambda pair: pair[1] - pair[0], default=(0, -1))
    return Loss(turns[first], turns[last])


def _chance_of_fall(earlier: list[Share], later: list[Share]) -> Fraction:
    """Fisher's exact test, on one side."""
    (passed, tries), (later_passed, later_tries) = (
        (sum(one.count for one in side), sum(one.of for one in side)) for side in (earlier, later)
    )
    total = passed + later_passed
    ways = sum(math.comb(tries, n) * math.comb(later_tries, total - n) for n in range(passed, min(tries, total) + 1))
    return Fraction(ways, math.comb(tries + later_tries, total))
