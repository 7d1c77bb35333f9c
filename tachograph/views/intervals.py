"""Stretches of time, in which no moment counts twice."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

Interval = tuple[float, float]


class Intervals:
    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        # A start, its end, the next start, and so on.
        self._edges: list[float] = []
        for start, end in intervals:
            self.add(start, end)

    def add(self, start: float, end: float) -> None:
        if end > start:
            low, high = bisect_left(self._edges, start), bisect_right(self._edges, end)
            self._edges[low:high] = [edge for edge, place in ((start, low), (end, high)) if place % 2 == 0]

    def outside(self, start: float, end: float) -> list[Interval]:
        """The parts of that time that it does not hold."""
        if end <= start:
            return []
        low, high = bisect_right(self._edges, start), bisect_left(self._edges, end)
        edges = [start, *self._edges[low:high], end][low % 2 :]
        return list(zip(edges[::2], edges[1::2], strict=False))


def length_of(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)
