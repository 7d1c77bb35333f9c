"""The GPUs' energy between two moments: from a counter where a GPU has one, and otherwise from its power."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

from captures.sample import GpuReading, Sample, Thinned

# Samples come once a second, and at each end of a request.
WIDEST_GAP_S = 2.5
# Thinning keeps a sample of each minute.
_WIDEST_THINNED_GAP_S = 120

Readings = list[tuple[Sample, GpuReading]]


class _Point(NamedTuple):
    at: float
    joules: float
    # Two points can be subtracted only if no reading is missing between them, and so this is the same.
    stretch: int = 0


class Energy:
    def __init__(self, samples: list[Sample]) -> None:
        by_gpu: dict[int, Readings] = {}
        for sample in samples:
            for gpu in sample.gpus:
                by_gpu.setdefault(gpu.index, []).append((sample, gpu))
        counted = _at_work(list(by_gpu.values()))
        self.includes_cpu = any(readings[0][1].power_includes_cpu for readings in counted)
        counters = [[_Point(s.at, gpu.energy_j) for s, gpu in own if gpu.energy_j is not None] for own in counted]
        self.is_estimate = not all(counters)
        self._curves = [counter or _integrated(own) for counter, own in zip(counters, counted, strict=True)]

    def between(self, start: float, end: float) -> float | None:
        """Returns the joules of all the GPUs, or None unless each was read all that time."""
        total = 0.0
        for curve in self._curves:
            first, last = _point_at(curve, start), _point_at(curve, end)
            if first is None or last is None or first.stretch != last.stretch or last.joules < first.joules:
                return None
            total += last.joules - first.joules
        return total or None


def _at_work(gpus: list[Readings]) -> list[Readings]:
    """Leaves out what slept throughout, and an APU beside a busier card: its power is then the CPU's."""

    def peak(readings: Readings) -> float:
        return max(gpu.utilisation_percent or 0 for _, gpu in readings)

    awake = [readings for readings in gpus if not all(gpu.is_asleep for _, gpu in readings)]
    cards = [readings for readings in awake if not readings[0][1].power_includes_cpu]
    return cards if cards and max(map(peak, cards)) >= max(map(peak, awake)) else awake


def _integrated(readings: Readings) -> list[_Point]:
    powers = [(sample, gpu.power_w or 0) for sample, gpu in readings if gpu.power_w is not None or gpu.is_asleep]
    curve = [_Point(sample.at, 0) for sample, _ in powers[:1]]
    for (before, watts_before), (after, watts) in pairwise(powers):
        span_s, last = after.at - before.at, curve[-1]
        was_thinned = isinstance(before, Thinned) and isinstance(after, Thinned)
        is_gap = span_s > (_WIDEST_THINNED_GAP_S if was_thinned else WIDEST_GAP_S)
        curve.append(_Point(after.at, last.joules + span_s * (watts_before + watts) / 2, last.stretch + is_gap))
    return curve


def _point_at(curve: list[_Point], moment: float) -> _Point | None:
    index = bisect_left(curve, moment, key=lambda point: point.at)
    if not 0 < index < len(curve):
        return None
    before, after = curve[index - 1 : index + 1]
    if after.at - before.at > WIDEST_GAP_S:
        return None
    share = (moment - before.at) / (after.at - before.at)
    return _Point(moment, before.joules + (after.joules - before.joules) * share, before.stretch)
