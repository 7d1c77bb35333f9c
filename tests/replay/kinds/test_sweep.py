import csv
import re

import pytest

from captures.exchange import Exchange
from captures.wire.reply import Channel, Delta, Reply
from replay.kinds.sweep.cells import Cell, CellFigures, SweepResult, batch_rates
from replay.runs.case_engine import TurnResult
from replay.runs.filler import Calibration
from replay.runs.rows import Row
from tests.support.able_model import chats, count_tokens, prompt_of, says
from tests.support.backend import document
from tests.support.command import cli
from tests.support.scripted_times import LATENCY_S
from tests.support.wire import content, ending, usage

RATES = PREFILL_TOK_S, DECODE_TOK_S = 1000, 25


def on_schedule(received):
    tokens, wanted = count_tokens(received), received.json["max_tokens"]
    words = [step for number in range(wanted) for step in (1 / DECODE_TOK_S, content(f" w{number}"))]
    return [tokens / PREFILL_TOK_S - LATENCY_S, *words[1:], ending("length", usage=usage(tokens, wanted))]


def quick(received):
    return says("word " * received.json["max_tokens"], received, 0.025)


def test_each_figure_is_that_of_the_backends_schedule(command, model):
    sizes = ("--depth", 250, "--prompt", 750, "--output", 32, "--concurrency", "1,3")
    alone, together = command("bench", "sweep", "--model", "m", *sizes, "--runs", "1", a=model(on_schedule))["cells"]
    for at_once, cell in ((1, alone), (3, together)):
        assert (cell["depth"], cell["prompt"], cell["output"], cell["concurrency"]) == (250, 750, 32, at_once)
        assert (cell["prompt_tokens"], cell["completion_tokens"]) == (pytest.approx(1000, abs=3), 32)
        assert (cell["prefill_tok_s"]["n"], cell["prefill_tok_s"]["sd"] is None) == (at_once, at_once == 1)
        assert (cell["prefill_tok_s"]["mean"], cell["decode_tok_s"]["mean"]) == pytest.approx(RATES)
    assert alone["ttft_s"]["p50"] == pytest.approx(alone["prompt_tokens"] / PREFILL_TOK_S)
    assert (alone["total_prefill_tok_s"]["mean"], alone["total_tok_s"]["mean"]) == pytest.approx(RATES)
    assert alone["peak_tok_s"]["mean"] == pytest.approx(DECODE_TOK_S)
    # When each of several requests leaves is up to the machine, so their totals are tested below.
    assert together["total_tok_s"]["n"] == together["total_prefill_tok_s"]["n"] == 1


def stream(start, gaps):
    times = [start + sum(gaps[:number]) for number in range(len(gaps) + 1)]
    deltas = [Delta(round(at * 1e9), Channel.CONTENT, "a") for at in times]
    names = {"backend": "", "source": "", "repeat": 1, "turn": 1, "exchange": "", "session": "", "outcome": "ok"}
    rates = {"ttft_s": start, "prefill_tok_s": 600 / start, "decode_tok_s": len(gaps) / sum(gaps)}
    row = Row(**names, **rates, completion_tokens=len(times))
    return TurnResult(Exchange("", "", "", started_at=100, duration_ns=deltas[-1].at_ns), Reply(deltas=deltas), row)


@pytest.mark.parametrize(
    ("batch", "total", "peak"),
    [
        ([stream(1, [0.02] * 100)], 50, 50),
        ([stream(1, [0.4] * 10)], 2.5, 2.5),
        ([stream(1, [0.02] * 100), stream(1.01, [0.02] * 100)], 200 / 2.01, 100),
        # One waits for the other, so their rates do not add up.
        ([stream(1, [0.02] * 100), stream(4, [0.02] * 100)], 40, 50),
        ([stream(1, [0.1] * 20 + [0.01] * 100)], 40, 100),
        ([stream(1, [0.02] * 10)], 50, None),
        # The pause is in every window.
        ([stream(1, [0.01] * 20 + [0.9] + [0.01] * 20)], 41 / 1.3, 41 / 1.3),
    ],
)
def test_total_and_peak_throughput(batch, total, peak):
    rates = batch_rates(batch)
    assert rates["total_tok_s"] == pytest.approx(total)
    assert rates["peak_tok_s"] == (peak and pytest.approx(peak))


def cell_of(*streams):
    runs = [
        SweepResult(backend="a", source="", repeat=1, score=1, requests=[one.row], facts=batch_rates([one]))
        for one in streams
    ]
    for run in runs:
        run.facts["calibration"] = Calibration(is_measured=True)
    return CellFigures(Cell(0, 600, 10, 1), runs)


def test_a_run_shorter_than_the_window_does_not_leave_the_peak_below_the_mean():
    cell = cell_of(stream(1, [0.11] * 10), stream(1, [0.02] * 10))
    assert cell.peak_tok_s.mean == pytest.approx(cell.total_tok_s.mean)


def test_suspect_times_and_cache_hits_stay_out_of_a_cell():
    sound, late, cached = stream(1, [0.1] * 10), stream(9, [0.5] * 10), stream(0.01, [0.1] * 10)
    late.row.is_suspect = cached.row.is_cache_hit = True
    cell = cell_of(sound, late, cached)
    assert (cell.ttft_s.n, cell.ttft_s.max, cell.prefill_tok_s.mean, cell.total_prefill_tok_s.n) == (1, 1, 600, 1)
    assert (cell.decode_tok_s.mean, cell.total_tok_s.n) == (pytest.approx(10), 2)
    assert cell.notes == ["suspect_timing", "cache_hit"]


def test_the_total_prefill_runs_until_the_last_first_token_and_the_wall_rate_until_the_end():
    rates = batch_rates([stream(1, [0.1] * 39), stream(3, [0.1] * 9)])
    assert (rates["total_prefill_tok_s"], rates["total_wall_tok_s"]) == pytest.approx((1200 / 3, 50 / 4.9))


def test_the_cache_is_defeated_unless_asked_for(command, model):
    sizes = ("--depth", "600", "--prompt", "100", "--output", "12", "--concurrency", "2", "--runs", "2")
    cold, warm = model(quick), model(quick)
    command("bench", "sweep", *sizes, a=cold)
    assert len({prompt_of(sent)[:11] for sent in chats(cold)}) == len(chats(cold)) == 2 + 4
    (cell,) = command("bench", "sweep", *sizes, "--cache", "warm", a=warm)["cells"]
    primed = [prompt_of(sent) for sent in chats(warm)[2:] if sent.json["max_tokens"] == 1]
    measured = [prompt_of(sent) for sent in chats(warm) if sent.json["max_tokens"] == 12]
    assert sorted(text[: len(start)] for text, start in zip(sorted(measured), sorted(primed), strict=True)) == sorted(
        primed
    )
    assert len(primed) == 4 and cell["prefill_tok_s"]["mean"] is None and cell["decode_tok_s"]["mean"]


def test_cells_say_what_they_could_not_measure(command, model, captures, tmp_path):
    def strict(received):
        return document({"error": "unknown field"}, 400) if "ignore_eos" in received.json else says("a b", received)

    def cutting(received):
        return count_tokens(received) > 512 and says("word " * 12, usage=usage(512, 12))

    stumbles = [document({"error": "busy"}, 500)]
    backends = {
        "strict": model(strict),
        "constant": model(lambda received: says("word " * 12, pause=0.025, usage=usage(10, 20))),
        "stumbling": model(lambda r: stumbles.pop() if stumbles and "story" in prompt_of(r) else quick(r)),
        "uncounted": model(lambda received: says("word " * 12, pause=0.025)),
        "cutting": model(lambda received: cutting(received) or quick(received)),
    }
    receipt = command("bench", "sweep", "--prompt", "4,400,2k", "--output", "12", "--runs", "2", **backends)
    cells = {(cell["backend"], cell["prompt"]): cell for cell in receipt["cells"]}
    assert cells["strict", 400]["failed"] == 0 and "short_output" in cells["strict", 400]["notes"]
    assert {"uncalibrated", "estimated_decode"} <= set(cells["uncounted", 400]["notes"])
    assert cells["uncounted", 400]["prefill_tok_s"] == {"mean": None, "sd": None, "n": 0}
    assert cells["cutting", 400]["prefill_tok_s"]["n"] == 2 and cells["cutting", 2048]["prefill_tok_s"]["n"] == 0
    assert cells["constant", 400]["prefill_tok_s"]["n"] == 0
    assert {"miscounted", "estimated_decode"} <= set(cells["constant", 400]["notes"])
    assert "writes at about" in next(line for line in receipt["advice"] if line.startswith("uncounted"))
    assert "uncalibrated" not in cells["stumbling", 400]["notes"]
    assert ["long_prompt" in cells["stumbling", size]["notes"] for size in (4, 400)] == [True, False]
    whole_turns = [c for c in receipt["comparisons"] if (c["metric"], c["a"]) == ("duration_s", "strict")]
    assert {comparison["verdict"] for comparison in whole_turns} == {"inconclusive"}
    ttft = next(
        c for c in receipt["comparisons"] if (c["metric"], c["a"], c["b"]) == ("ttft_s", "stumbling", "cutting")
    )
    assert ttft["pairs"] == 4
    assert "read 512 tokens of 2,048" in cells["cutting", 2048]["first_failure"]

    for name in ("r.html", "r.csv"):
        assert cli("report", "last-run", "-o", tmp_path / name, "--captures", captures).returncode == 0
    curves = re.findall(r'aria-label="(\w+): [^"]* against prompt', (tmp_path / "r.html").read_text())
    assert curves == ["Prefill", "Decode", "TTFT"]
    assert len(set(re.findall(r'<i class="(\w+)"></i>cutting', (tmp_path / "r.html").read_text()))) == 1
    table = list(csv.DictReader((tmp_path / "r.csv").open()))
    assert float(table[13]["decode_tok_s_mean"]) == cells["cutting", 400]["decode_tok_s"]["mean"]


@pytest.mark.parametrize("given", ["0", "-1", "4,096", "1.5", "12,", "many", "9999999"])
def test_a_size_that_cannot_be_meant_is_refused(given):
    done = cli("bench", "sweep", "--backend", "a=http://127.0.0.1:9", f"--prompt={given}")
    assert done.returncode == 2 and "prompt" in done.stderr and "Traceback" not in done.stderr
