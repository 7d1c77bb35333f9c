import random
from copy import deepcopy

import pytest

from captures.sample import GpuReading, Sample
from replay.ranking.scores import Concentration, FailureMode, Scores
from replay.ranking.table import Entrant, RankingSettings, advice_from, rank, set_fitness
from replay.results.benchmark import mean_temperature
from replay.results.statistics import paired_difference, wilson_interval
from replay.runs.defaults import FIXED_ANCHORS
from replay.runs.rows import Result

# A published ranking: shortform, chat, TTFT, tok/s, GPU °C, and the fitness that it printed.
PUBLISHED = {
    "gemma3:4b": (60.0, 93.3, 11.2, 89.3, 45.3, 88.7),
    "gemma3:12b": (68.0, 93.3, 11.3, 38.7, 45.1, 81.6),
    "deepseek-r1:8b": (54.0, 83.3, 18.4, 36.6, 78.5, 65.0),
    "qwen3:8b": (58.0, 66.7, 16.2, 34.5, 72.3, 59.8),
    "qwen3:4b": (54.0, 60.0, 15.4, 49.9, 68.6, 59.2),
    "gpt-oss:20b": (64.0, 80.0, 25.4, 41.4, 58.1, 57.8),
    "deepseek-r1:14b": (28.0, 63.3, 19.8, 20.0, 81.0, 45.4),
    "qwen3:14b": (50.0, 70.0, 26.3, 17.7, 82.6, 45.0),
}


def backend(name, ttft=None, decode=None, heat=None, **parts):
    return Entrant(backend=name, ttft_s=ttft, decode_tok_s=decode, gpu_temperature_c=heat, parts=parts)


FIELD = [backend(name, *row[2:5], shortform=row[0], chat=row[1]) for name, row in PUBLISHED.items()]


def fitness(field, **settings):
    set_fitness(field := deepcopy(field), RankingSettings(**settings))
    return {entrant.backend: entrant.fitness for entrant in field}


def results(backend, **categories):
    return [
        Result(
            backend=backend, source=f"{category}{n}", repeat=1, category=category, score=float(mark == "+"), mode=mark
        )
        for category, marks in categories.items()
        for n, mark in enumerate(marks)
    ]


def test_the_published_ranking_is_reproduced():
    assert fitness(FIELD) == pytest.approx({name: row[-1] for name, row in PUBLISHED.items()}, abs=0.06)


def test_the_order_depends_on_the_field_unless_the_anchors_are_fixed():
    whole, rest = fitness(FIELD), fitness(FIELD[1:])
    assert whole["qwen3:8b"] > whole["qwen3:4b"] and rest["qwen3:8b"] < rest["qwen3:4b"]
    assert fitness(FIELD[1:], anchors=FIXED_ANCHORS).items() <= fitness(FIELD, anchors=FIXED_ANCHORS).items()


def test_weights_are_shares_of_what_has_data():
    assert fitness(FIELD, weights={"chat": 3, "shortform": 1, "math": 9})["qwen3:8b"] == pytest.approx(64.525)
    assert fitness(FIELD, weights={"thermal": 1})["gemma3:12b"] == 100
    assert fitness([*FIELD, backend("untimed", shortform=100, chat=100)])["untimed"] is None


def test_an_axis_without_data_is_left_out():
    scored = results("a", math="+w", logic="++", instruction="+", memory="w")
    full = rank([backend("a", 1, 50, 60)], scored, RankingSettings())
    assert full.axes == ["ttft", "throughput", "math", "reasoning", "instruction", "chat", "thermal"]
    assert [full.entries[0].parts[axis] for axis in full.axes[1:6]] == [50, 50, 100, 100, 50]
    assert full.outside_fitness == ["math"]
    assert rank([backend("a", 1)], results("a", Math="+"), RankingSettings()).axes == ["ttft", "math"]


def test_a_users_own_categories_count_in_fitness():
    field = [backend("quick", 0.1, 90), backend("right", 0.2, 80)]
    ranking = rank(field, results("quick", sql="wwww") + results("right", sql="++++"), RankingSettings())
    assert [(entry.backend, entry.fitness) for entry in ranking.entries] == [("right", 70), ("quick", 30)]


def test_answers_too_short_for_a_decode_rate_do_not_cost_a_model_its_fitness():
    field = [backend("terse", 0.1), backend("wordy", 0.2, 80)]
    ranking = rank(field, results("terse", sql="++++") + results("wordy", sql="wwww"), RankingSettings())
    assert [(entry.backend, entry.fitness) for entry in ranking.entries] == [("terse", 100), ("wordy", 0)]


def test_the_pass_rate_leads_whatever_the_fitness():
    field = [backend("quick", 0.1, 90), backend("right", 2, 20)]
    scored = results("quick", memory="+" * 10, tool_use="w" * 14) + results(
        "right", memory="+" * 9 + "w", tool_use="+" * 14
    )
    ranking = rank(field, scored, RankingSettings())
    assert [(entry.backend, round(entry.fitness)) for entry in ranking.entries] == [("right", 56), ("quick", 100)]
    assert next(advice_from(ranking)) == "right has the highest pass rate, 96% (80–99) over 24 cases."


def test_no_one_wins_or_is_best_when_every_case_failed():
    field = [backend("a", 0.1, 90), backend("b", 2, 20)]
    ranking = rank(field, results("a", sql="ww") + results("b", sql="ww"), RankingSettings())
    assert (list(advice_from(ranking)), ranking.best_for) == (
        ["Every backend failed every case, so there is no winner."],
        [],
    )


@pytest.mark.parametrize(
    ("passed", "written"),
    [
        (1536, "99.9% (99.5–100)"),
        (1538, "100% (99.8–100)"),
        (769, "50% (48–52)"),
        (1, "0.1% (0–0.4)"),
        (0, "0% (0–0.2)"),
    ],
)
def test_a_rate_is_written_within_its_interval(passed, written):
    assert str(Scores(results("a", math="+" * passed + "w" * (1538 - passed))).rate()) == written


def test_a_category_is_one_however_it_is_spelt():
    ranking = rank([backend("a")], results("a", Tool_Use="+", tool_use="w"), RankingSettings())
    assert [rate.cases for rate in ranking.entries[0].categories.values()] == [2]


def test_a_ladder_shows_its_losses_its_failures_and_the_best_for_each_use():
    scored = [
        *results("f16", os="+" * 20, web="+" * 19 + "w"),
        *results("q8", os="+" * 19 + "w", web="+" * 20),
        *results("q4", os="+" * 8 + "t" * 9 + "www", web="+" * 19 + "w"),
    ]
    field = [backend("q4", 1, 40), backend("q8", 1.02, 30), backend("f16", 2, 20)]
    ranking = rank(field, scored, RankingSettings(baseline="f16"))
    q4, q8 = ranking.against_baseline
    assert (q4.overall.difference, q4.overall.verdict) == (-0.3, "worse")
    assert (q4.categories["os"].difference, q4.categories["web"].verdict) == (-0.6, "inconclusive")
    assert (q8.overall.difference, q8.overall.verdict) == (0, "inconclusive")
    entry = next(entry for entry in ranking.entries if entry.backend == "q4")
    assert entry.failure_modes[0] == FailureMode("t", 9, 9 / 13)
    assert entry.concentration[0] == Concentration("os", share_of_failures=12 / 13, share_of_cases=0.5)
    assert {best.use: (best.backend, sorted(best.close)) for best in ranking.best_for} == {
        "os": ("f16", ["q8"]),
        "web": ("q8", ["f16", "q4"]),
        "quick first token": ("q4", ["q8"]),
        "long output": ("q4", []),
    }


def test_repeats_of_a_case_do_not_narrow_its_interval():
    once = results("a", math="+++w")
    rates = [rank([backend("a")], once * n, RankingSettings()).entries[0].overall for n in (1, 10)]
    assert rates[0] == rates[1] and rates[0].cases == 4


def test_wilson_intervals_have_their_textbook_values():
    assert wilson_interval(0.8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


@pytest.mark.parametrize("cases", [5, 12, 120])
def test_equal_backends_are_seldom_told_apart(cases):
    chooser = random.Random(0)
    trials = [
        paired_difference([(chooser.random() < 0.7) - (chooser.random() < 0.7) for _ in range(cases)])
        for _ in range(2000)
    ]
    assert sum(low > 0 or high < 0 for low, high in trials) / len(trials) < 0.065


def test_a_backends_heat_is_that_of_its_own_time_and_host(bench):
    with bench.store.db.writing():
        bench.store.samples.add([Sample(at, gpus=[GpuReading(0, temperature_c=at)]) for at in range(40, 90)])
    assert mean_temperature(bench.store, "http://127.0.0.1:1", [(50, 52), (51, 52), (80, 80.5)]) == (153 + 80) / 4
    assert mean_temperature(bench.store, "http://192.0.2.1:1", [(50, 52)]) is None
