"""Seeded simulations of a replay's recommendation."""

import math
import random
from functools import partial
from itertools import combinations, permutations, product
from typing import NamedTuple

import pytest

from replay.kinds.replay.quality import Quality, lead_in_quality, quality_of
from replay.ranking.scores import Scores
from replay.results.choice import Speeds, choose
from replay.results.comparison import Comparison, compare
from replay.results.summary import METRICS
from replay.runs.rows import Result, Row


class Truth(NamedTuple):
    time: float = 1
    invalid: float = 0
    differing: float = 0


def simulated(chooser, name, truth, sessions, turns, noise=0.1):
    """Each session has a speed of its own on each backend, and goes better or worse as a whole."""
    rows = []
    for session in range(sessions):
        shifts, luck = [chooser.gauss(0, noise * 0.55) for _ in range(2)], chooser.uniform(0.5, 1.5)
        for turn in range(turns):
            ttft, writing = (truth.time * math.exp(shift + chooser.gauss(0, noise * 0.84)) for shift in shifts)
            row = Row(backend=name, source=str(session), repeat=1, turn=turn, exchange="", session="", outcome="ok")
            row.ttft_s, row.decode_tok_s, row.duration_s = ttft, 50 / writing, ttft + writing
            row.calls, row.valid_calls, row.same_decision = 1, chooser.random() >= truth.invalid * luck, True
            row.difference = "other" if not row.valid_calls or chooser.random() < truth.differing * luck else None
            rows.append(row)
    return rows


def speeds_of(field):
    pairs = combinations(field.values(), 2)
    return Speeds(5).add_comparisons(compare(metric, a, b, 5) for a, b in pairs for metric in METRICS)


def recommended(field):
    quality = {name: quality_of(rows) for name, rows in field.items()}
    return choose(list(field), partial(lead_in_quality, quality), speeds_of(field)).winner


def winners(truths, trials, sessions, turns, noise=0.1):
    """By place in `truths`. The backends are listed in a new order each time."""
    chooser = random.Random(f"{truths} {sessions}")
    for _ in range(trials):
        order = chooser.sample(range(len(truths)), len(truths))
        yield recommended({str(n): simulated(chooser, str(n), truths[n], sessions, turns, noise) for n in order})


@pytest.mark.parametrize(("backends", "trials"), [(2, 1000), (3, 150), (4, 80), (5, 60)])
@pytest.mark.parametrize("truth", [Truth(), Truth(invalid=0.1, differing=0.3)], ids=["sound", "erratic"])
def test_equals_get_a_winner_at_most_one_time_in_twenty(backends, trials, truth):
    assert sum(map(bool, winners([truth] * backends, trials, 3, 5, noise=0.5))) <= 0.05 * trials


@pytest.mark.parametrize("backends", [2, 3, 4, 5])
@pytest.mark.parametrize(
    ("best", "others"),
    [
        (Truth(0.5), [Truth()] * 4),
        (Truth(0.5), [Truth(0.25, invalid=0.6), Truth(), Truth(0.5, differing=0.7), Truth(2)]),
        (Truth(), [Truth(invalid=0.7)] * 4),
    ],
    ids=["fastest", "fastest of the sound", "the only sound one"],
)
def test_the_clearly_best_is_recommended_nineteen_times_in_twenty(backends, best, others):
    assert list(winners([best, *others[: backends - 1]], 60, 3, 16)).count("0") >= 0.95 * 60


@pytest.mark.parametrize("backends", [2, 3, 4, 5])
def test_every_order_gives_the_same_winner(backends):
    chooser, truths = random.Random(0), [Truth(0.5), Truth(0.25, invalid=0.6), Truth(), Truth(2), Truth(0.8)]
    field = [(str(n), simulated(chooser, str(n), truth, 3, 16)) for n, truth in enumerate(truths[:backends])]
    assert {recommended(dict(order)) for order in permutations(field)} == {"0"}


@pytest.mark.parametrize(("faults", "winner"), [(0, "quick"), (2, "quick"), (5, None), (9, "slow")])
def test_only_more_faults_than_chance_gives_stop_a_faster_backend(faults, winner):
    chooser = random.Random(0)
    field = {name: simulated(chooser, name, Truth(time), 3, 16, 0) for name, time in (("quick", 1), ("slow", 2))}
    for row in chooser.sample(field["quick"], faults):
        row.valid_calls = 0
    assert recommended(field) == winner


def test_equal_models_get_a_winner_in_a_ranking_at_most_one_time_in_twenty():
    chooser, trials = random.Random(0), 600

    def scores(name):
        marks = [chooser.random() < 0.7 for _ in range(30)]
        return Scores([Result(backend=name, source=str(n), repeat=1, score=mark) for n, mark in enumerate(marks)])

    def winner():
        own, times = {n: scores(n) for n in "ab"}, {n: simulated(chooser, n, Truth(), 10, 1, 0.5) for n in "ab"}
        return choose("ab", lambda a, b: own[a].lead_over(own[b]), speeds_of(times)).winner

    assert sum(bool(winner()) for _ in range(trials)) <= 0.05 * trials


def wins(faults, shape, trials, *, first_is_faster=False, is_extreme=False):
    """The shares of trials won by the first backend and by the others. `faults` has each one's two rates of misses."""
    chooser, names, (sessions, turns, repeats) = random.Random(0), list("abcde"[: len(faults)]), shape
    twice = partial(Comparison, metric="duration_s", a="a", ratio=2, p_value=0.001, unit="session", units=3, pairs=3)
    speeds = Speeds(5).add_comparisons(twice(b=name) for name in names[1:] if first_is_faster)

    def in_a_session(rate):
        if is_extreme and rate:
            # Its turns are correlated by 0.3, on each backend apart.
            return chooser.betavariate(2.33 * rate, 2.33 * (1 - rate))
        return rate * (chooser.uniform(0.5, 1.5) if sessions > 1 else 1)

    def quality(rates):
        sound, agreeing = {}, {}
        for session in map(str, range(sessions)):
            invalid, differing = map(in_a_session, rates)
            for key in product([session], range(repeats), range(turns)):
                sound[key] = chooser.random() >= invalid
                agreeing[key] = sound[key] and chooser.random() >= differing
        return Quality(sound, agreeing)

    fields = (dict(zip(names, map(quality, faults), strict=True)) for _ in range(trials))
    won = [choose(names, partial(lead_in_quality, field), speeds).winner for field in fields]
    return won.count("a") / trials, (trials - won.count("a") - won.count(None)) / trials


# Sessions, turns of each, and the default repeats for them.
TINY, SHORT, TWO, THREE, LONG, MANY = (1, 4, 6), (1, 8, 6), (2, 8, 3), (3, 8, 2), (3, 20, 1), (8, 8, 1)


@pytest.mark.parametrize("backends", [2, 5])
@pytest.mark.parametrize(
    ("best", "others", "shape"),
    [(0, 0.3, SHORT), (0, 0.3, MANY), (0, 0.5, THREE), (0.1, 0.7, TINY), (0.1, 0.7, MANY)],
    ids=str,
)
def test_clearly_fewer_faults_win_at_the_same_speed(best, others, shape, backends):
    assert wins([(best, 0), *[(others, 0)] * (backends - 1)], shape, 60)[0] >= 0.95


@pytest.mark.parametrize(("backends", "trials"), [(2, 400), (5, 100)])
@pytest.mark.parametrize("shape", [SHORT, THREE, MANY], ids=str)
def test_equal_faults_neither_stop_nor_outvote_a_faster_backend(shape, backends, trials):
    faster, slower = wins([(0.05, 0.2)] * backends, shape, trials, first_is_faster=True)
    assert faster >= 0.95 and slower <= 0.025


@pytest.mark.parametrize("shape", [TINY, SHORT, TWO, THREE], ids=str)
@pytest.mark.parametrize("rate", [0.15, 0.4])
def test_equal_faults_leave_room_for_the_errors_of_speed(rate, shape):
    assert sum(wins([(rate, 0)] * 2, shape, 400)) <= 0.035


@pytest.mark.parametrize("shape", [TWO, THREE, LONG], ids=str)
@pytest.mark.parametrize("rates", [(0, 0.3), (0.1, 0.3), (0.3, 0), (0.5, 0.3)], ids=str)
def test_sessions_that_differ_widely_make_no_winner(rates, shape):
    assert sum(wins([rates] * 2, shape, 400, is_extreme=True)) <= 0.05
