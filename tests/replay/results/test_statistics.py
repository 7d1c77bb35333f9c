import math
import random

import pytest

from replay.results.comparison import compare
from replay.results.statistics import Distribution, distribution, t_critical
from replay.results.summary import summarise
from replay.runs.rows import Row


def test_t_against_the_tables():
    found = [round(t_critical(degrees), 3) for degrees in (1, 2, 3, 4, 9, 30, 1000)]
    assert found == [12.706, 4.303, 3.182, 2.776, 2.262, 2.042, 1.962]


def test_percentiles_are_measured_values():
    assert distribution(list(range(200, 0, -1))) == Distribution(n=200, p50=100, p95=190, p99=198, max=200)


def rows(values, **fields):
    """`values` holds a list of turns for each session."""
    fixed = {"backend": "", "repeat": 1, "exchange": "", "session": "", "outcome": "ok"} | fields
    return [
        Row(source=str(session), turn=turn, ttft_s=value, decode_tok_s=value, duration_s=value, **fixed)
        for session, turns in enumerate(values)
        for turn, value in enumerate(turns)
    ]


def noisy(chooser, sessions, factor=1.0, spread=0.5):
    """Twenty turns a session, with a correlation of 0.3."""
    shifts = [chooser.gauss(0, spread * math.sqrt(0.3)) for _ in range(sessions)]
    return rows([[factor * math.exp(s + chooser.gauss(0, spread * math.sqrt(0.7))) for _ in range(20)] for s in shifts])


@pytest.mark.parametrize("sessions", [3, 10])
def test_equal_backends_get_a_false_winner_at_most_one_time_in_twenty(sessions):
    chooser, trials = random.Random(sessions), 1500
    found = [compare("ttft_s", noisy(chooser, sessions), noisy(chooser, sessions), 5) for _ in range(trials)]
    error = 2.5 * math.sqrt(0.05 * 0.95 / trials)
    assert sum(one.verdict.endswith("better") for one in found) / trials <= 0.05 + error
    assert sum(one.low <= 1 <= one.high for one in found) / trials == pytest.approx(0.95, abs=error)


@pytest.mark.parametrize(
    ("factor", "metric", "verdict"),
    [
        (1.3, "ttft_s", "a_better"),
        (0.7, "duration_s", "b_better"),
        (1.3, "decode_tok_s", "b_better"),
        (1.02, "ttft_s", "equivalent"),
    ],
)
def test_verdicts(factor, metric, verdict):
    chooser = random.Random(0)
    found = compare(metric, noisy(chooser, 10, spread=0.02), noisy(chooser, 10, factor, spread=0.02), 5)
    assert (found.verdict, found.ratio) == (verdict, pytest.approx(factor, rel=0.02))


def test_one_pass_over_one_session_is_inconclusive_however_many_turns():
    found = compare("ttft_s", rows([[1] * 100]), rows([[9] * 100]), 5)
    assert (found.verdict, found.ratio, found.low) == ("inconclusive", pytest.approx(9), None)


def test_a_backend_does_not_win_by_failing_its_hard_turns():
    quick = rows([[1, 1]] * 3)
    quick[1].outcome = "backend_error"
    assert compare("ttft_s", rows([[2, 2]] * 3), quick, 5).verdict == "inconclusive"


def test_a_prompt_that_was_cut_gives_no_pair():
    cutting = rows([[1, 1]] * 3, findings={"context_truncated": 1})
    found = compare("ttft_s", rows([[2, 2]] * 3), cutting, 5)
    assert (found.verdict, found.ratio, "cut" in found.reason) == ("inconclusive", None, True)


def test_a_cache_count_above_the_prompts_is_added_to_it():
    assert summarise(rows([[1]], prompt_tokens=100, cached_tokens=900)).cache_hits.rate == 0.9


def test_repeats_that_ran_at_once_count_as_one():
    a, b = ([row for repeat in range(1, 5) for row in rows([[value] * 3], repeat=repeat)] for value in (1, 2))
    assert [compare("ttft_s", a, b, 5, at_once).verdict for at_once in (1, 4)] == ["a_better", "inconclusive"]


def test_two_timeouts_are_not_equivalent():
    hung = rows([[5, 5]] * 3, outcome="stopped", stop="total_timeout")
    assert compare("ttft_s", hung, hung, 5).verdict == "inconclusive"


def test_a_suspect_time_is_in_no_median_and_no_comparison():
    sound, late = rows([[1, 1]] * 3), rows([[1, 50]] * 3)
    for row in late[1::2]:
        row.is_suspect, row.suspect = True, ["late"]
    assert summarise(late).suspect_reasons == {"late": 3}
    assert (summarise(late).ttft_s, summarise(late).suspect_turns) == (Distribution(3, 1, 1, 1, 1), 3)
    assert compare("ttft_s", sound, late, 5).verdict == "equivalent"
    assert compare("ttft_s", sound[1::2], late[1::2], 5).reason == "the times are suspect"
