import json

import pytest

from proxy.metrics.registry import Metrics
from proxy.metrics.summary import summarise
from proxy.relay.lag import RAN_LATE
from tachograph.cli.live_log import describe_turn
from tachograph.views.session_view import headline
from tests.support.command import cli
from tests.support.wire import call, call_reply, called, content, ending, request, result, usage, user

CHUNKS = [content("a"), content("b"), content("c"), ending(usage=usage(9, 3))]


def put(bench, times, late_s=None, **fields):
    late = {"suspect": [RAN_LATE], "late_ns": int(late_s * 1e9)} if late_s else {}
    return bench.put(request(user(str(times))), CHUNKS, "s", times=times, **late, **fields)


def test_a_suspect_turn_is_in_no_median_and_no_conclusion(bench):
    put(bench, [0.3, 0.4, 0.5, 0.5])
    put(bench, [30, 31, 32, 32], late_s=30)
    facts = bench.overview()
    assert (facts.figures.median_ttft_s, facts.figures.median_decode_tok_s) == pytest.approx((0.3, 10))
    assert (facts.time.waiting_s, facts.time.suspect_s) == pytest.approx((0.3, 32))
    assert (facts.causes, facts.notes) == ([], [])
    assert "1 turn with suspect timing" in " ".join(headline(facts))


@pytest.mark.parametrize(
    "words", [["show"], ["show", "--turn", "1"], ["report", "-o", "r.md"], ["report", "-o", "r.html"]]
)
def test_it_is_marked_wherever_it_is_shown(bench, tmp_path, words):
    put(bench, [30, 31, 32, 32], late_s=30)
    shown = cli(words[0], "s", *words[1:], "--captures", bench.folder, cwd=tmp_path).stdout
    shown = (tmp_path / words[-1]).read_text() if words[0] == "report" else shown
    assert shown.count("30.0 s") == shown.count("30.0 s?") > 0
    assert RAN_LATE in " ".join(shown.split())


def test_the_log_marks_it_and_the_histograms_leave_it_out(bench):
    entry = bench.store.raw.find(put(bench, [30, 31, 32, 32], late_s=30).id)
    summary = summarise(bench.store, bench.store.raw.load(entry.seq), bench.store.derived.turn(entry.seq))
    (metrics := Metrics()).count(summary)
    lines = metrics.render().decode().splitlines()
    assert {line.split()[-1] for line in lines if "_seconds_count" in line} == {"0.0"}
    assert [line.split()[-1] for line in lines if line.startswith("tachograph_suspect_turns_total")] == ["1.0"]
    assert "TTFT 30.0 s?" in describe_turn(summary, [])


@pytest.mark.parametrize(
    ("times", "late_s", "limit", "codes"),
    [
        ([0.1, 3.1, 3.2, 3.2], 3, "--stall-timeout=2", ["suspect_timing"]),
        ([0.1, 3.1, 3.2, 3.2], 3, "--total-timeout=2", ["suspect_timing"]),
        ([3, 3, 3, 3], 3, "--first-token-timeout=2", ["suspect_timing"]),
        # The stall may be hidden among what was read at once.
        ([3, 3, 3, 3], 3, "--stall-timeout=2", ["suspect_timing"]),
        ([0.1, 3.1, 3.2, 3.2], 3, "--stall-timeout=60", []),
        ([0.1, 30, 30.1, 30.1], 0.2, "--stall-timeout=2", ["stall_timeout"]),
    ],
)
def test_check_decides_only_what_the_lateness_cannot_change(bench, times, late_s, limit, codes):
    put(bench, times, late_s)
    done = cli("check", "s", limit, "--json", "--captures", bench.folder)
    assert [breach["code"] for breach in json.loads(done.stdout)["breaches"]] == codes
    assert done.returncode == (3 if codes else 0)


def test_the_proxys_own_time_is_not_the_tools(bench):
    bench.put(request(user("Go")), call_reply(), "s", started_at=100, duration=1, held_ns=900_000_000)
    history = request(user("Go"), called(call()), result("ok"))
    bench.put(history, session="s", started_at=104.2, unattended_ns=2_000_000_000)
    spent = bench.overview().time
    assert (spent.tools_s, spent.proxy_s, spent.suspect_s) == pytest.approx((0.3, 0.9, 2))
