"""How long a request in flight should wait for its first token, judged by the turns before it."""

from collections.abc import Callable
from statistics import StatisticsError, linear_regression
from typing import NamedTuple

from captures.sessions.records import Turn
from captures.store import Store
from captures.store.following import request_size

_EARLIER_TURNS = 40


class Size(NamedTuple):
    """Of a request, in bytes, since its tokens are not counted until it has ended."""

    new: int
    whole: int


class Expectation(NamedTuple):
    seconds: float
    # How many turns it rests on.
    turns: int


def expected_ttft(store: Store, turn: Turn) -> Expectation | None:
    """None unless an earlier turn of its session and model has a trusted TTFT."""
    seen = [
        (_size(store, one), one.report.ttft_s - (one.report.load_s or 0))
        for one in store.derived.turns_before(turn, _EARLIER_TURNS)
        # A request that may have been cached whole says nothing of the time that reading takes.
        if one.model == turn.model and one.report.ttft_s and not (one.report.suspect or one.is_retry)
    ]
    seen = [(size, took) for size, took in seen if size.whole]
    if not seen or turn.is_retry:
        return None
    return Expectation(fitted_ttft(seen, _size(store, turn)), len(seen))


def fitted_ttft(seen: list[tuple[Size, float]], size: Size) -> float:
    """A backend with a cache reads what is new, and one without reads all. The better fit says which this is."""
    times, fits = [took for _, took in seen], []
    for part in range(len(size)):
        line = _line([float(own[part]) for own, _ in seen], times)
        error = sum((line(own[part]) - took) ** 2 for own, took in seen)
        fits.append((round(error, 6), part, line(size[part])))
    return min(fits)[2]


def _size(store: Store, turn: Turn) -> Size:
    whole = request_size(store, turn.seq)
    before = request_size(store, turn.parent) if turn.parent and turn.extends_parent else 0
    return Size(max(1, whole - before), whole)


def _line(sizes: list[float], times: list[float]) -> Callable[[float], float]:
    """Through zero, unless more than two points show a fixed cost as well."""
    slope, intercept = sum(times) / sum(sizes), 0.0
    try:
        if len(sizes) > 2 and min(fit := linear_regression(sizes, times)) >= 0:
            slope, intercept = fit
    except StatisticsError:
        pass
    return lambda size: slope * size + intercept
