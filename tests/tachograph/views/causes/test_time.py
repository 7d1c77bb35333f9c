"""Causes that cost time, and healthy runs that look a little like each."""

import random

import pytest

from captures.exchange import Ending
from captures.sample import GpuReading, Sample
from tachograph.views.intervals import Intervals, length_of
from tests.support import caching
from tests.support.talk import HERMES, START, Talk
from tests.support.wire import completion, event, said, usage

TITLE = "Generate a short, descriptive title for this."


def title(bench, at, took, **fields):
    talk = Talk(bench, prompt=TITLE, task="User: Do the work", at=at, tools=[], stream=False, **fields)
    talk.send([completion(said("Work"))], [took])


HEALTHY = {
    "one answer": lambda talk: talk.turn(),
    "a tool loop": lambda talk: talk.runs("ls").runs("cat a", pause=1.5).runs("cat b", pause=0.9).turn(),
    "a slow but steady model": lambda talk: talk.runs("ls", wait=3, write=6).runs("pwd", wait=3, write=6).turn(wait=3),
    "brief thoughts": lambda talk: talk.runs("ls", think=3, write=1).turn(think=4, write=3),
    "lunch between questions": lambda talk: talk.turn().says("More", after=3600).turn(),
    "a new question before the result": lambda talk: talk.runs("ls").says("Stop that", after=600).turn(),
    "a question to the person": lambda talk: talk.turn(("clarify", {"question": "Which?"}), pause=90).turn(),
    "a brief tool in a long run": lambda talk: talk.runs("make", write=40, pause=3).turn(write=40),
    "a title that is slow in the background": lambda talk: title(talk.turn().bench, 1, 40),
    "a cold prefill at the usual pace": lambda talk: talk.runs("ls", wait=2.5).runs("pwd", wait=0.5).turn(wait=0.5),
    "a command that ends well": lambda talk: talk.runs("ls").turn().exits(0),
}


@pytest.mark.parametrize("shape", HEALTHY)
def test_a_healthy_run_gets_no_cause(bench, shape):
    HEALTHY[shape](talk := Talk(bench, server="ollama"))
    assert talk.told == []


def test_a_slow_tool_is_named_with_its_command_and_without_the_agents_own_time(bench):
    talk = Talk(bench).runs("ls", pause=0.4).runs("make all", pause=12.4).runs("cat log", pause=0.4).turn()
    (cause,) = talk.causes
    assert talk.told == [("slow_tool", [2], 12)]
    assert ("terminal `make all`" in cause.message, cause.is_estimate, cause.ended_run) == (True, True, False)


def test_parallel_calls_share_their_pause(bench):
    talk = Talk(bench).turn(("terminal", {"command": "make"}), ("read_file", {"path": "a"}), pause=9).turn()
    assert talk.told == [("slow_tool", [1], 9)]
    assert "terminal `make` and read_file `a`" in talk.causes[0].message


def test_a_title_beside_a_tool_takes_nothing_from_it(bench):
    talk = Talk(bench).runs("make", pause=12)
    title(bench, 1, 11)
    assert talk.turn().told == [("slow_tool", [1], 12)]


@pytest.mark.parametrize(("pause", "told"), [(0.1, []), (30, [("slow_tool", [2], 30)])])
def test_a_subagents_time_is_not_that_of_the_tool_that_started_it(bench, pause, told):
    goal = "Count the lines of every file in the project and report the longest"
    talk = Talk(bench).turn(("delegate_task", {"goal": goal}))
    child = Talk(bench, prompt="You are a focused subagent.", task=goal, at=talk.at)
    talk.at = child.runs("wc", write=6, pause=pause).turn(write=6).at
    assert [(kind, turns, round(seconds)) for kind, turns, seconds in talk.turn().told] == told


def test_a_turn_waits_behind_a_request_of_another_session(bench):
    Talk(bench, "other").turn(write=9.7)
    talk = Talk(bench, at=1).has_slots(1).turn(wait=9.3)
    assert talk.told == [("queued", [1], 9)]
    assert "turn 1 of session other" in talk.causes[0].message
    assert "-np" in talk.causes[0].fix
    assert bench.overview("other").causes == []


def test_a_turn_waits_behind_its_own_title(bench):
    talk = Talk(bench, server="ollama", prompt=HERMES).turn()
    title(bench, talk.at, 21)
    (cause,) = talk.says("More", after=1).turn(wait=20.3).causes
    assert (cause.kind, cause.turns, round(cause.seconds)) == ("queued", [3], 20)
    assert ("title" in cause.message, "OLLAMA_NUM_PARALLEL" in cause.fix, "title_generation" in cause.fix) == (
        True,
    ) * 3


@pytest.mark.parametrize(
    ("server", "slots", "turn", "other"),
    [
        ("llama.cpp", 4, {"wait": 9.3}, {}),
        ("vllm", None, {"wait": 12}, {}),
        (None, None, {"wait": 5}, {}),
        ("llama.cpp", None, {"wait": 9.3, "end": {"timings": {"prompt_ms": 9250}}}, {}),
        ("ollama", None, {"wait": 9.3}, {"backend": "http://127.0.0.1:10"}),
    ],
    ids=["free slots", "a server that batches", "a token meanwhile", "its own prefill", "another backend"],
)
def test_running_beside_a_request_is_not_waiting_for_it(bench, server, slots, turn, other):
    Talk(bench, "other").turn(write=9.7, **other)
    talk = Talk(bench, server=server, at=1)
    assert (talk.has_slots(slots) if slots else talk).turn(**turn).told == []


def test_with_every_slot_taken_the_first_to_end_lets_it_in(bench):
    Talk(bench, "short").turn(write=5.7)
    Talk(bench, "long").turn(write=60)
    talk = Talk(bench, at=1).has_slots(2).turn(wait=5.5)
    assert (talk.told, "session short" in talk.causes[0].message) == ([("queued", [1], 5)], True)


def test_a_load_after_a_pause_is_inferred_from_the_pace_of_other_turns(bench):
    talk = Talk(bench, server="ollama").runs("ls").turn(wait=0.1).says("More", after=600).turn(wait=25)
    (cause,) = talk.causes
    assert (cause.kind, cause.turns, cause.is_estimate) == ("model_load", [3], True)
    assert 24 < cause.seconds < 25
    assert ("probably" in cause.message, "OLLAMA_KEEP_ALIVE" in cause.fix) == (True, True)


@pytest.mark.parametrize(("model", "seconds"), [("m", pytest.approx(25.7, abs=0.1)), ("other", None)])
def test_a_load_before_a_long_prompt_is_judged_by_the_first_turn(bench, model, seconds):
    talk = caching.Talk(bench, counts=False).warm(2)
    talk.at, talk.body["model"] = talk.at + 600, model
    talk.turn(ttft=30)
    loads = [(one.turns, one.seconds) for one in bench.overview("s").causes if one.kind == "model_load"]
    assert loads == [([3], seconds)]


def test_a_first_prompt_far_longer_than_any_other_is_not_taken_for_a_load(bench):
    talk = Talk(bench)
    talk.prompt_tokens = 9000
    assert "model_load" not in [cause.kind for cause in talk.runs("ls", wait=9).turn(wait=0.01).causes]


def test_a_load_that_cannot_be_told_from_prefill_has_no_seconds(bench):
    talk = Talk(bench, server="ollama").lookup("/api/ps", {"models": []}).turn(wait=25)
    assert talk.told == [("model_load", [1], None)]


def test_ollamas_own_figure_for_a_load_is_used(bench):
    reply = b'{"model":"m","message":{"role":"assistant","content":"Hi"},"done":true,"load_duration":8000000000}\n'
    (talk := Talk(bench, stream=False)).send([reply], [9], path="/api/chat")
    assert (talk.told, talk.causes[0].is_estimate) == ([("model_load", [1], 8)], False)


def test_long_reasoning_gets_the_servers_own_switch(bench):
    talk = Talk(bench, server="llama.cpp").runs("ls", think=1).turn(think=40)
    assert talk.told == [("long_reasoning", [2], 40)]
    assert "--reasoning-budget" in talk.causes[0].fix


def test_reasoning_that_the_client_gave_up_on_is_still_named(bench):
    thoughts = [event({"reasoning_content": f" t{n}"}) for n in range(61)]
    (talk := Talk(bench)).send(thoughts, [1 + n for n in range(61)], ending=Ending.CLIENT_LEFT)
    assert talk.told == [("client_left", [1], 1), ("long_reasoning", [1], 60)]


def test_slow_decoding_is_no_fault_but_is_described(bench):
    Talk(bench).turn(write=19)
    facts = bench.overview()
    assert (facts.causes, facts.notes[0]) == ([], "Turn 1 wrote for 19.0 s; the reply had 20 tokens at 1.0 tok/s.")


def test_reasoning_in_a_reply_that_came_whole_is_an_estimate(bench):
    thoughts = " ".join(f"t{n * 7919 % 10007}" for n in range(1500))
    reply = completion(said("Yes") | {"reasoning_content": thoughts}, usage=usage(50, 3000))
    (talk := Talk(bench, stream=False)).send([reply], [60])
    assert (talk.told, talk.causes[0].is_estimate) == ([("long_reasoning", [1], 60)], True)


@pytest.mark.parametrize(
    ("reason", "since", "write", "told"),
    [
        ("thermal", 4, 10, [("throttled", [2], 7)]),
        ("power", 4, 3, []),
        ("thermal", 0, 10, [("throttled", [1, 2], None)]),
        ("power", 0, 10, []),
    ],
)
def test_throttling_costs_what_decoding_lost(bench, reason, since, write, told):
    talk = Talk(bench).turn(write=3).says("More", after=1).turn(write=write)
    with bench.store.db.writing():
        bench.store.samples.put(
            [Sample(START + at, gpus=[GpuReading(0, throttling=[reason])]) for at in range(since, 15)]
        )
    assert talk.told == told


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_client_that_leaves_in_prefill_and_retries_has_timed_out(bench, is_answered):
    talk = Talk(bench, prompt=HERMES).leaves(180).leaves(180)
    talk.turn(wait=100) if is_answered else talk.leaves(180)
    (cause,) = talk.causes
    assert talk.told == [("client_timeout", [1, 2], 360) if is_answered else ("client_timeout", [1, 2, 3], 540)]
    assert (cause.ended_run, "HERMES_LOCAL_STREAM_STALE_TIMEOUT" in cause.fix) == (not is_answered, True)


def test_a_client_that_leaves_once_may_have_been_interrupted(bench):
    assert Talk(bench).leaves(4).told == [("client_left", [1], 4)]


def test_no_cause_counts_suspect_time(bench):
    talk = Talk(bench).turn(think=40, suspect=["the machine slept"]).says("More")
    talk.runs("make", pause=50).turn(unattended_ns=50 * 10**9).says("Again")
    assert talk.refused(500, "no", took=30, suspect=["the machine slept"]).told == [("backend_error", [4], None)]


def test_requests_side_by_side_count_each_second_once(bench):
    for task in ("First", "Second", "Third"):
        talk = Talk(bench, task=task).turn(think=30)
    assert talk.told == [("long_reasoning", [1, 2, 3], 30)]


def test_the_most_costly_comes_first_and_no_second_is_in_two(bench):
    talk = (
        Talk(bench)
        .runs("make", think=50, pause=20)
        .turn(("absent", {}, "Error: no"), think=30, thoughts=300, write=9)
        .turn()
    )
    assert [kind for kind, _, _ in talk.told] == ["long_reasoning", "slow_tool", "unknown_tool", "tool_error"]
    assert [seconds for _, _, seconds in talk.told] == [80, 19.9, 9, None]


def test_intervals_agree_with_a_set_of_whole_seconds():
    chooser = random.Random(1)
    for _ in range(200):
        held, seconds = Intervals(), set()
        for _ in range(8):
            start, end = chooser.randrange(20), chooser.randrange(20)
            assert length_of(held.outside(start, end)) == len(set(range(start, end)) - seconds)
            held.add(start, end)
            seconds |= set(range(start, end))
