from itertools import count

import pytest

from captures.sessions.records import CheckResult, Launch
from tests.support.able_model import prompt_of, says
from tests.support.command import cli
from tests.support.recordings import agreeing, turns_sent
from tests.support.wire import call, call_reply, text_reply, usage


def test_the_fastest_sound_backend_is_recommended_within_the_gates(replay, server, command, captures, tmp_path):
    sloppy = server(lambda turn: agreeing(turn) if turn else call_reply(call("nope")))
    receipt = replay("one", slow=server(delay=0.8), medium=server(delay=0.3), fast=sloppy)
    assert (receipt["recommended"], receipt["advice"][-1][:11]) == ("medium", "Use medium;")
    assert "is not success" in receipt["advice"][1] and "own default temperature" in receipt["advice"][1]
    gated = command("runs", "last", "--fail-if", "ttft_p50 > 200ms", "--fail-if", "valid_calls < 90%", status=3)
    assert (gated["recommended"], gated["advice"][-1][:29]) == (None, "No backend can be recommended")


def test_a_run_keeps_its_gates_for_later_outputs(replay, server, command, captures, tmp_path):
    options = ("--temperature", "0", "--fail-if", "ttft_p50 < 200ms")
    receipt = replay("one", *options, fast=server(), slow=server(delay=0.3), status=3)
    assert (receipt["recommended"], "temperature" in receipt["advice"][1]) == ("slow", False)
    assert command("runs", "last")["advice"] == receipt["advice"]
    cli("report", "last-run", "--redact", "-o", tmp_path / "r.md", "--captures", captures)
    assert "Use slow" in (tmp_path / "r.md").read_text()


def test_a_backend_that_never_calls_is_not_recommended(replay, server):
    numbers = count()
    erratic = server(lambda _: call_reply(call(arguments={"title": str(next(numbers))})), delay=0.5)
    receipt = replay("one", fast=server(lambda _: text_reply("No.")), erratic=erratic)
    assert receipt["advice"][-1] == "Use erratic (fast made no call where the recording did)."
    floors = [one["self_agreement"] for one in receipt["backends"]]
    assert [(floor["count"], floor["of"]) for floor in floors] == [(45, 45), (0, 45)]


def test_a_cold_run_marks_the_tools_and_does_not_time_a_cache_hit(replay, server):
    backend = server(lambda turn: text_reply(usage=usage(479, 5, cached=446 if turn else 30)))
    receipt = replay("one", "--cache", "cold", a=backend)
    assert len({got.json["tools"][0]["function"]["description"] for got in turns_sent(backend)}) == 3
    assert [row["is_cache_hit"] for row in receipt["rows"]] == [False, True, True]
    assert (receipt["backends"][0]["ttft_s"]["n"], receipt["recommended"]) == (1, None)
    assert "The cache was hit in 2 of a's 3 turns" in receipt["advice"][1]


@pytest.mark.parametrize(
    ("slow", "quick", "winner"), [(23, 10, "slow"), (23, 22, "quick"), (23, 20, None), (0, 0, None)]
)
def test_speed_decides_a_ranking_only_between_close_pass_rates(command, model, tmp_path, slow, quick, winner):
    def answering(right, delay):
        return model(lambda got: [delay, *says("yes" if prompt_of(got).count("#") < right else "no", got)])

    (path := tmp_path / "c.csv").write_text("prompt,answer\n" + "".join(f"Q{'#' * n},yes\n" for n in range(24)))
    receipt = command("bench", "tasks", path, slow=answering(slow, 1), quick=answering(quick, 0))
    assert receipt["recommended"] == winner
    assert [line.partition(":")[0] for line in receipt["advice"] if "Use" in line] == (
        [f"Use {winner}"] if winner else []
    )


def test_the_best_of_a_poor_field_is_not_recommended(replay, server):
    def sloppy(turn):
        return call_reply(call("nope")) if turn else agreeing(turn)

    receipt = replay("one", sloppy=server(sloppy), mute=server(lambda _: text_reply("No.")))
    assert receipt["advice"][-1].startswith("No backend can be recommended: sloppy leads, but most of its calls")
    assert receipt["recommended"] is None


@pytest.mark.parametrize(
    ("state", "ended_at", "winner"), [("passed", 2000, "same"), ("failed", 2000, None), ("failed", 1, "same")]
)
def test_taking_the_steps_of_a_run_that_failed_is_no_merit(replay, server, bench, state, ended_at, winner):
    """A session that went on after its launch has not ended in that failure."""
    with bench.store.db.writing():
        launch = Launch(0, ended_at, 0, [], check=CheckResult(state))
        bench.store.catalog.add_launch(bench.store.catalog.resolve("one"), launch)
    other = server(lambda _: call_reply(call(arguments={"title": "Another"})))
    receipt = replay("one", same=server(), other=other)
    assert (receipt["recommended"], "1 recorded run failed" in receipt["advice"][1]) == (winner, not winner)
