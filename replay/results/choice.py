"""Which backend to recommend: the one that beats each of the others, whatever their order.

One beats another by better results, or else by speed while its results are not seen to be worse. The tests of results
and of speed share an error rate of 5%, so each is stricter than that.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import combinations, permutations
from statistics import NormalDist
from typing import NamedTuple

from replay.results.comparison import Comparison
from replay.results.statistics import Distribution
from replay.results.summary import METRICS, Metric, Summary

# Two-sided p-values. Time per turn gets most of the 5% when the results are the same, as they then need none of it.
_ALONE, _BESIDE_RESULTS = 0.035, 0.015
# For TTFT or the decode rate, when whole turns do not show the lead.
_ONE_PART = 0.002
# For the rivals that are further behind than the runner-up: 5% on one side.
_FURTHER_BEHIND = 0.1


class Lead(IntEnum):
    """Of one backend's results over another's."""

    IDENTICAL = 0
    NONE = 1
    # Chance often gives as much, so it never counts against a faster backend.
    HINT = 2
    # Enough to keep the other from winning by speed.
    POSSIBLE = 3
    # Enough to be preferred to a faster backend.
    LIKELY = 4
    SHOWN = 5


class Gap(NamedTuple):
    # How many times as fast one backend is as another.
    factor: float = 1
    p_value: float = 1
    is_within_margin: bool = False


@dataclass(slots=True)
class Speeds:
    margin_percent: float
    _gaps: dict[tuple[str, str, Metric], Gap] = field(default_factory=dict)

    def add_comparisons(self, comparisons: Iterable[Comparison]) -> "Speeds":
        for c in comparisons:
            if c.ratio and c.p_value is not None:
                self._add(c.a, c.b, c.metric, c.ratio, c.p_value, c.verdict == "equivalent")
        return self

    def add_medians(self, sides: Mapping[str, Summary]) -> "Speeds":
        """For backends whose turns cannot be paired."""
        for a, b in combinations(sides, 2):
            for metric in METRICS:
                first, second = getattr(sides[a], metric), getattr(sides[b], metric)
                if all(spread and spread.n > 2 and spread.p50 for spread in (first, second)):
                    ratio, error = second.p50 / first.p50, math.hypot(_error(first), _error(second))
                    self._add(a, b, metric, ratio, 2 * NormalDist().cdf(-abs(math.log(ratio)) / error), False)
        return self

    def _add(self, a: str, b: str, metric: Metric, ratio: float, p_value: float, is_within_margin: bool) -> None:
        factor = 1 / ratio if metric == "decode_tok_s" else ratio
        self._gaps[a, b, metric] = Gap(factor, p_value, is_within_margin)
        self._gaps[b, a, metric] = Gap(1 / factor, p_value, is_within_margin)

    def gap(self, a: str, b: str, metric: Metric = "duration_s") -> Gap:
        return self._gaps.get((a, b, metric), Gap())

    def leads(self, a: str, b: str, metric: Metric, level: float) -> bool:
        gap = self.gap(a, b, metric)
        return gap.factor > 1 + self.margin_percent / 100 and gap.p_value <= level

    def is_faster(self, a: str, b: str, level: float = _ALONE) -> bool:
        """In whole turns, or in a part of them while it is slower in nothing."""
        if self.leads(a, b, "duration_s", level):
            return True
        if self.gap(a, b).factor < 1 or any(self.leads(b, a, metric, 1) for metric in METRICS):
            return False
        parts: tuple[Metric, ...] = ("ttft_s", "decode_tok_s")
        in_both = all(self.leads(a, b, part, level) for part in parts)
        return in_both or any(self.leads(a, b, part, _ONE_PART) for part in parts)


def _error(spread: Distribution) -> float:
    """Of the logarithm of a median. It is taken wide, since a few turns of one session show little of the spread."""
    return max(0.1, math.log(spread.p95 / spread.p50)) / math.sqrt(spread.n)


@dataclass(frozen=True, slots=True)
class Choice:
    winner: str | None
    # Those that no other beats, in the order of their names.
    contenders: list[str]


def leads_among(
    names: Sequence[str], lead: Callable[[str, str], Lead], is_faster: Callable[[str, str], bool] = lambda *_: False
) -> dict[tuple[str, str], Lead]:
    """Less evidence will do against one that is no better than a backend which is shown to be worse."""
    direct = {pair: lead(*pair) for pair in permutations(names, 2)}

    def follows(a: str, b: str) -> bool:
        if direct[a, b] < (Lead.POSSIBLE if is_faster(b, a) else Lead.HINT):
            return False
        return any(direct[a, c] is Lead.SHOWN and direct[b, c] <= Lead.NONE for c in names if c not in (a, b))

    return {pair: Lead.SHOWN if follows(*pair) else own for pair, own in direct.items()}


def choose(names: Sequence[str], lead: Callable[[str, str], Lead], speeds: Speeds) -> Choice:
    """`lead(a, b)` is that of a's results over b's."""
    leads = leads_among(names, lead, partial(speeds.is_faster, level=_FURTHER_BEHIND))

    def by_results(a: str, b: str) -> bool:
        return leads[a, b] is Lead.SHOWN or (leads[a, b] is Lead.LIKELY and speeds.is_faster(b, a))

    def beats(a: str, b: str, level: float | None = None) -> bool:
        level = level or (_BESIDE_RESULTS if leads[a, b] in (Lead.NONE, Lead.HINT) else _ALONE)
        return leads[b, a] <= Lead.HINT and (by_results(a, b) or speeds.is_faster(a, b, level))

    def beats_all(a: str, rivals: Collection[str]) -> bool:
        level_with = [b for b in sorted(rivals) if not by_results(a, b)]
        runner_up = min(level_with, key=lambda b: speeds.gap(a, b).factor, default=None)
        return all(beats(a, b, None if b == runner_up else _FURTHER_BEHIND) for b in rivals)

    if winner := next((name for name in names if beats_all(name, set(names) - {name})), None):
        return Choice(winner, [winner])
    unbeaten = [b for b in names if not any(beats(a, b) for a in names if a != b)]
    return Choice(None, sorted(unbeaten if len(unbeaten) > 1 else names))
