"""How long a session's backend took to read a stretch of a prompt."""

from collections.abc import Iterable
from typing import NamedTuple

from captures.sessions.cache.past import cached_of, size_of
from captures.sessions.cache.waits import wait_of
from captures.sessions.records import Turn

# The time of fewer tokens is mostly a request's fixed cost.
_LEAST_TOKENS = 500
# The slope is trusted when the readings lie this far apart, as a share of the deepest.
_LEAST_SPREAD = 0.25
# Where depth is nearly all of the cost, the line may start below zero by this share of the mean. More is a queue.
_MOST_BELOW_ZERO = 0.25


class Reading(NamedTuple):
    """The tokens of a prompt that the cache did not hold."""

    start: int
    end: int
    seconds: float | None
    # False where no cache count came and an earlier request may have left its start in the cache.
    is_sure: bool

    @classmethod
    def of(cls, turn: Turn, estimate: int = 0, *, lost_from: int | None = None) -> "Reading | None":
        """None if nothing shows how much was read.

        Where no count came, `estimate` stands in for the prompt's, and the place of a lost cache for the cache's.
        """
        cached, end = cached_of(turn), size_of(turn) or estimate
        start = cached if cached is not None else lost_from if turn.previous else 0
        if start is None or not 0 <= start < end:
            return None
        wait = wait_of(turn, None)
        seconds = wait.seconds if wait and wait.is_mostly_reading(end - start) else None
        return cls(start, end, seconds, cached is not None or not (turn.previous or turn.may_be_cached))


class Prefill:
    """A token takes longer the more stand before it, so its time is a line over its place in the prompt.

    Without readings at two depths the line is level, at the best rate: a slower one may hold a load or a queue.
    """

    def __init__(self, turns: Iterable[Turn]) -> None:
        readings = (one for one in map(Reading.of, turns) if one and one.is_sure)
        points = [
            (tokens, (one.start + one.end) / 2, one.seconds / tokens)
            for one in readings
            if one.seconds and (tokens := one.end - one.start) >= _LEAST_TOKENS
        ]
        self._is_measured = bool(points)
        self._base, self._slope = _line(points) or (min((each for *_, each in points), default=1.0), 0.0)

    @property
    def is_curved(self) -> bool:
        return self._slope > 0

    def seconds(self, reading: Reading, first: int, last: int) -> float | None:
        """What the tokens between those places took of a reading."""
        whole = self._between(reading.start, reading.end)
        spent = min(filter(None, (reading.seconds, whole if self._is_measured else None)), default=None)
        first, last = (min(max(place, reading.start), reading.end) for place in (first, last))
        return None if spent is None else spent * self._between(first, last) / whole

    def _between(self, first: int, last: int) -> float:
        return (last - first) * (self._base + self._slope * (first + last) / 2)


def _line(points: list[tuple[int, float, float]]) -> tuple[float, float] | None:
    """Least squares through each point's depth and seconds a token, weighted by its tokens."""
    depths = [depth for _, depth, _ in points]
    if not points or min(depths) > (1 - _LEAST_SPREAD) * max(depths):
        return None
    weight = sum(tokens for tokens, *_ in points)
    mean_depth = sum(tokens * depth for tokens, depth, _ in points) / weight
    mean_time = sum(tokens * each for tokens, _, each in points) / weight
    spread = sum(tokens * (depth - mean_depth) ** 2 for tokens, depth, _ in points)
    slope = sum(tokens * (depth - mean_depth) * each for tokens, depth, each in points) / spread
    base = mean_time - slope * mean_depth
    if slope <= 0 or base < -_MOST_BELOW_ZERO * mean_time:
        return None
    return (base, slope) if base > 0 else (0, mean_time / mean_depth)
