"""Intervals and distributions. SciPy would be a hundred megabytes for one quantile."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, fmean, stdev

from captures.output.text import UNKNOWN, percent
from captures.timing import percentile

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True, slots=True)
class Distribution:
    n: int
    p50: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True, slots=True)
class Share:
    count: int
    of: int
    rate: float | None

    def __str__(self) -> str:
        return f"{percent(self.rate)} ({self.count:,} of {self.of:,})" if self.of else UNKNOWN


def distribution(values: Iterable[float | None]) -> Distribution | None:
    if not (ordered := sorted(value for value in values if value is not None)):
        return None
    p50, p95, p99 = (percentile(ordered, rank) for rank in (0.5, 0.95, 0.99))
    return Distribution(len(ordered), p50, p95, p99, ordered[-1])


def share(part: int, whole: int) -> Share:
    return Share(part, whole, part / whole if whole else None)


def share_true(verdicts: Iterable[bool | None]) -> Share:
    """Of those that are not None."""
    known = [verdict for verdict in verdicts if verdict is not None]
    return share(sum(known), len(known))


def wilson_interval(rate: float, cases: int) -> tuple[float, float]:
    """For scores between 0 and 1 it errs on the wide side, since they vary less than passes and failures do."""
    weight = _Z**2 / cases
    middle = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return max(0, min(rate, middle - reach)), min(1, max(rate, middle + reach))


def paired_difference(differences: list[float]) -> tuple[float, float]:
    """Agresti and Min's interval: half a case is added to each of the four outcomes of a pair.

    Without them, two backends that agree on five cases would be shown to be exactly equal.
    """
    cases = len(differences) + 2
    mean = sum(differences) / cases
    reach = _Z * math.sqrt(((sum(value**2 for value in differences) + 1) / cases - mean**2) / cases)
    return max(-1, mean - reach), min(1, mean + reach)


def mean_interval(values: list[float]) -> tuple[float, float] | None:
    """Student's t. None for a single value, which shows no spread."""
    if len(values) < 2:
        return None
    reach = t_critical(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - reach, fmean(values) + reach


def p_of_mean(values: list[float]) -> float:
    """The two-sided p-value of Student's t against a mean of zero. It needs two values."""
    mean, error = abs(fmean(values)), stdev(values) / math.sqrt(len(values))
    if error < 1e-12:
        return float(mean < 1e-12)
    degrees = len(values) - 1
    return max(0, 1 - _probability_within(math.atan(mean / error / math.sqrt(degrees)), degrees))


@cache
def t_critical(degrees: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _probability_within(middle, degrees) < CONFIDENCE else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def _probability_within(angle: float, degrees: int) -> float:
    """P(|T| < t), where tan(angle) = t / sqrt(degrees): the finite series for whole degrees of freedom."""
    is_odd = degrees % 2
    term, total = math.cos(angle) if is_odd else 1.0, 0.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if is_odd else math.sin(angle) * total
