"""Whose turns are better in a replay. Two things count: turns without a fault, and taking the recorded step."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from captures.checks.finding import NO_STEP
from replay.results.choice import Lead
from replay.results.statistics import Share, share
from replay.runs.rows import PROMPT_CUT, Row

_SPOILT = NO_STEP | {PROMPT_CUT, "tools_ignored", "token_limit", "loop", "stray_token"}
# Until the sessions show their own spread, a backend's rate of misses is taken to vary between them by this share of
# itself, up to a limit. That guess weighs as much as this many sessions.
_USUAL_SPREAD, _WIDEST_SPREAD, _GUESS_WEIGHT = 0.52, 0.18, 2
_HINT_P = 0.07
# Against a backend that never misses, this share of misses in every session is no accident.
_EVERYWHERE = 0.2


class _Measure(NamedTuple):
    # Rates that differ by less count as equal.
    tolerance: float
    # A gap that no reader would pass over, however few the turns.
    wide_gap: float
    # One-sided chances of error, shared among a backend's rivals: to win on this measure, and to stop a faster backend.
    to_win: float
    to_stop: float


# Faults matter more, so they get more of the 5%. Two good models often word an argument differently.
_FAULTS, _AGREEMENT = _Measure(0.02, 0.3, 0.007, 0.025), _Measure(0.1, 0.6, 0.003, 0.008)

# From 0 to 1, by session, repeat and turn.
Marks = Mapping[tuple[str, int, int], float]


@dataclass(frozen=True, slots=True)
class Quality:
    sound: Marks
    agreeing: Marks


def quality_of(rows: list[Row], passes: Marks | None = None, failed: Container[str] = ()) -> Quality:
    """With `--follow`, a whole pass gets one mark for agreement, since one divergence costs all its later turns.

    Agreement with the `failed` recordings gets no mark.
    """
    by_turn = {(row.source, row.repeat, row.turn): row for row in rows}
    agreeing = {turn: not row.difference for turn, row in by_turn.items() if row.same_decision is not None}
    counted = {turn: mark for turn, mark in (passes or agreeing).items() if turn[0] not in failed}
    return Quality({turn: _is_sound(row) for turn, row in by_turn.items()}, counted)


def _is_sound(row: Row) -> bool:
    # The same words may introduce different calls.
    is_stuck = "repeated_reply" in row.findings and not row.calls
    return not (row.has_failed or is_stuck) and row.valid_calls == row.calls and _SPOILT.isdisjoint(row.findings)


def lead_in_quality(field: Mapping[str, Quality], a: str, b: str) -> Lead:
    return max(
        _lead(field[a].sound, field[b].sound, _FAULTS, len(field) - 1),
        _lead(field[a].agreeing, field[b].agreeing, _AGREEMENT, len(field) - 1),
    )


def _lead(own: Marks, other: Marks, measure: _Measure, rivals: int) -> Lead:
    gaps = {turn: mark - other[turn] for turn, mark in own.items() if turn in other}
    if not any(gaps.values()):
        return Lead.IDENTICAL
    if (gap := fmean(gaps.values())) <= measure.tolerance:
        return Lead.NONE
    # The tests against several rivals share one backend's turns, so chance has fewer openings than there are rivals.
    to_win, to_stop = (level / math.sqrt(rivals) for level in (measure.to_win, measure.to_stop))
    p_value = NormalDist().cdf(-_moderated_z(own, other, gaps))
    if p_value <= to_win or _is_steady(own, gaps):
        return Lead.SHOWN
    # Sessions cannot differ on a backend that never misses, so each miss of the other counts as a toss of a coin.
    p_of_tosses = NormalDist().cdf(-math.sqrt(sum(map(bool, gaps.values())))) if min(own.values()) == 1 else 1
    if p_of_tosses <= to_win:
        return Lead.SHOWN if min(_by_unit(gaps)) >= _EVERYWHERE else Lead.LIKELY
    if min(p_value, p_of_tosses) <= to_stop or gap >= measure.wide_gap:
        return Lead.POSSIBLE
    return Lead.HINT if p_value <= _HINT_P else Lead.NONE


def _is_steady(own: Marks, gaps: Marks) -> bool:
    """Three passes or more all went the same way, turn for turn, as they do at temperature 0."""
    passes: dict[tuple[str, int], set[tuple[int, float, float]]] = {}
    for (source, repeat, turn), gap in gaps.items():
        passes.setdefault((source, repeat), set()).add((turn, own[source, repeat, turn], gap))
    first, *others = passes.values()
    return len(others) >= 2 and all(other == first for other in others)


def _moderated_z(own: Marks, other: Marks, gaps: Marks) -> float:
    """The mean gap over its error. Three units say little of their own spread, so the turns' spread steadies it."""
    by_turn: dict[tuple[str, int], list[float]] = {}
    for key in gaps:
        by_turn.setdefault((key[0], key[2]), []).extend((own[key], other[key]))
    # Among equals, a turn's marks could have fallen to either backend.
    expected = sum(len(marks) * _variance(marks) for marks in by_turn.values()) / len(gaps) ** 2
    rate, units = fmean(mark for marks in by_turn.values() for mark in marks), _by_unit(gaps)
    if (sessions := len({source for source, _ in by_turn})) > 1:
        expected += 2 * min(_USUAL_SPREAD * min(rate, 1 - rate), _WIDEST_SPREAD) ** 2 / (sessions - 1)
    degrees = len(units) - 1
    seen = _variance(units) / len(units) if degrees else 0
    blended = (_GUESS_WEIGHT * expected + degrees * seen) / (_GUESS_WEIGHT + degrees)
    return fmean(gaps.values()) / math.sqrt(max(expected, blended))


def _variance(values: list[float]) -> float:
    """That of `statistics` works in fractions, which is slow."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _by_unit(marks: Marks) -> list[float]:
    """The mean of each session, or of each pass over the only one."""
    by_session = len({source for source, _, _ in marks}) > 1
    groups: dict[object, list[float]] = {}
    for (source, repeat, _), mark in marks.items():
        groups.setdefault(source if by_session else repeat, []).append(mark)
    return list(map(fmean, groups.values()))


def self_agreement(rows: Iterable[Row]) -> Share:
    """Of all pairs of repeats of a turn, those that took the same step. A failed turn agrees with nothing."""
    judged = [row for row in rows if row.step]
    repeats = Counter((row.source, row.turn) for row in judged)
    alike = Counter((row.source, row.turn, row.step) for row in judged if not row.has_failed)
    same, pairs = (sum(math.comb(count, 2) for count in counts.values()) for counts in (alike, repeats))
    return share(same, pairs)
