"""The geometry of the charts, in percent, so that they stretch to any width while their text stays one size."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from captures.output.sections import Lane, Lanes, Plot, Radar, Stacks, text_of

Point = tuple[float, float]
_MOST_DOTS = 150
# The classes c0 to c11 of the style sheet.
_COLOURS = 12


class Palette:
    """Gives a backend the same class of the style sheet wherever it is shown, and that class to nothing else."""

    def __init__(self, backends: Sequence[str] = ()) -> None:
        self._places = {name: place for place, name in enumerate(backends)}

    def of_each(self, names: Iterable[str]) -> list[str]:
        return [colour_class(self._places.get(name, len(self._places) + place)) for place, name in enumerate(names)]

    def of_lane(self, lane: Lane) -> str:
        name = lane.backend or text_of(lane.label)
        return "grey" if self._places and name not in self._places else self.of_each([name])[0]

    def of_name(self, text: str) -> str:
        """Empty unless it is the name of one backend among several."""
        return colour_class(self._places[text]) if len(self._places) > 1 and text in self._places else ""


def colour_class(colour: int) -> str:
    return f"c{colour % _COLOURS}"


class Axis:
    def __init__(
        self, values: Sequence[float], *, is_whole: bool = False, ticks: dict[float, str] | None = None
    ) -> None:
        """Without `ticks` it includes zero, and ends on round numbers."""
        if not ticks:
            low, high = min([0, *values]), max([0, *values])
            rough = (high - low or 1) / 4
            power = 10.0 ** math.floor(math.log10(rough))
            step = max(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough), is_whole)
            first = math.floor(low / step)
            ticks = {n * step: _short(n * step) for n in range(first, max(math.ceil(high / step), first + 1) + 1)}
        self._low, self._high = min(ticks), max(ticks)
        self.ticks = [(self.at(value), label) for value, label in ticks.items()]

    def at(self, value: float) -> float:
        return round(max(0, min(100, 100 * (value - self._low) / (self._high - self._low))), 2)


class Series(NamedTuple):
    name: str
    colour: str
    points: list[Point]

    def stretches(self, are_samples: bool) -> list[list[Point]]:
        """A line across a time in which nothing was sampled would show readings that nobody took."""
        steps = [after[0] - before[0] for before, after in pairwise(self.points)]
        longest = 8 * median(steps) if are_samples and steps else math.inf
        starts = [0, *(index for index, step in enumerate(steps, 1) if step > max(longest, 2)), len(self.points)]
        return [self.points[start:end] for start, end in pairwise(starts)]


def plot(chart: Plot, palette: Palette) -> tuple[Axis, Axis, list[Series]]:
    known = {name: [(x, y) for x, y in own if x is not None and y is not None] for name, own in chart.series.items()}
    everything = [point for points in known.values() for point in points]
    x = Axis([chart.x_from, *(point[0] for point in everything)], is_whole=chart.x_is_whole)
    y = Axis([point[1] for point in everything])
    drawn = [
        Series(name, colour, [(x.at(a), round(100 - y.at(b), 2)) for a, b in points])
        for colour, (name, points) in zip(palette.of_each(known), known.items(), strict=True)
        if points
    ]
    return x, y, drawn


def lanes_axis(chart: Lanes) -> Axis:
    ends = [bar.start + bar.length for lane in chart.lanes for bar in lane.bars]
    return Axis([*ends, *(value for lane in chart.lanes for value in lane.values)], ticks=chart.ticks)


def dots(values: Sequence[float]) -> tuple[list[float], float]:
    """The values thinned by rank, and their median."""
    ordered = sorted(values)
    return [*ordered[:: len(ordered) // _MOST_DOTS + 1], ordered[-1]], ordered[(len(ordered) - 1) // 2]


def stacks(chart: Stacks) -> tuple[Axis, Axis, dict[int, str]]:
    """Also gives an SVG path for each colour."""
    x = Axis(list(chart.columns), is_whole=True)
    y = Axis([sum(length for _, length in parts) for parts in chart.columns.values()])
    paths: dict[int, str] = {}
    for place, parts in chart.columns.items():
        top, left = 100.0, x.at(place - 1)
        for colour, length in parts:
            if height := y.at(length):
                top -= height
                paths[colour] = paths.get(colour, "") + f"M{left} {top:.2f}H{x.at(place)}v{height}H{left}z"
    return x, y, paths


def corners(chart: Radar, values: dict[str, float] | float) -> list[Point]:
    """A shape with no value on an axis has no corner there. One number gives a ring."""
    by_axis = values if isinstance(values, dict) else dict.fromkeys(chart.axes, values)
    angles = {axis: 2 * math.pi * place / len(chart.axes) for place, axis in enumerate(chart.axes) if axis in by_axis}
    return [(round(by_axis[n] * math.sin(a), 1), round(-by_axis[n] * math.cos(a), 1)) for n, a in angles.items()]


def _short(value: float) -> str:
    size, suffix = next(((n, s) for n, s in ((1e6, "M"), (1e3, "K")) if abs(value) >= n), (1, ""))
    return f"{value / size:.4g}{suffix}".replace("-", "−")
