import json
import random

import pytest

from captures.exchange import Ending
from captures.reanalysis import reanalyse
from captures.store.runs import Run
from tests.support.bench import kinds
from tests.support.caching import Talk
from tests.support.wire import ROLE, call_reply, content, ending, event, request, text_reply, tool, usage, user


def other_request(talk, session="other", **fields):
    body = {"model": "m", "messages": [user("Something else")]}
    return talk.bench.put(body, text_reply(usage=usage(900, 2)), session, **{"started_at": talk.at - 5} | fields)


def change_model(talk):
    talk.body["model"] = "bigger"


def add_tool(talk):
    talk.body["tools"].append(tool("ring_bell"))


def reverse_tools(talk):
    talk.body["tools"].reverse()


def reverse_a_schemas_keys(talk):
    function = talk.body["tools"][0]["function"]
    function["parameters"] = dict(reversed(function["parameters"].items()))


def indent_system_prompt(talk):
    talk.messages[0]["content"] = " " + talk.messages[0]["content"]


PLANTED = [
    (change_model, "model_changed", None),
    (add_tool, "tools_changed", "added"),
    (lambda talk: talk.body["tools"].pop(), "tools_changed", "removed"),
    (reverse_tools, "tools_changed", "reordered"),
    (reverse_a_schemas_keys, "tools_changed", "edited"),
    (indent_system_prompt, "history_changed", "edited"),
    (other_request, "evicted", None),
    (lambda talk: None, "backend", None),
]


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize(("plant", "cause", "change"), PLANTED)
def test_each_cause_with_and_without_a_count(bench, counts, plant, cause, change):
    talk = Talk(bench, counts=counts).warm()
    plant(talk)
    loss = talk.turn(0)
    assert (loss["cause"], loss.get("change"), loss["is_estimate"]) == (cause, change, not counts)
    assert (loss["lost_tokens"], loss["lost_s"]) == (4200, pytest.approx(4.35 * 4200 / 4300))
    assert (talk.turn(), bench.session("s").errors) == (None, 0)


def test_the_first_cause_that_applies_is_named(bench):
    plants = [change_model, add_tool, indent_system_prompt, other_request]
    causes = []
    for first in range(len(plants)):
        talk = Talk(bench, f"s{first}", at=1e9 + 1e4 * first).warm()
        for plant in plants[first:]:
            plant(talk)
        causes.append(talk.turn(0)["cause"])
    assert causes == ["model_changed", "tools_changed", "history_changed", "evicted"]


@pytest.mark.parametrize("counts", [True, False])
def test_a_change_or_another_request_that_cost_nothing_is_no_loss(bench, counts):
    talk = Talk(bench, counts=counts).warm()
    add_tool(talk)
    other_request(talk)
    assert talk.turn() is None


@pytest.mark.parametrize("answer", [{"reasoning_content": "Hm."}, {"content": "<think>Hm.</think>Step 2 is now done."}])
def test_reasoning_that_was_sent_back_and_then_dropped(bench, answer):
    talk = Talk(bench)
    talk.turn(answer=answer)
    talk.warm()
    talk.messages[2] = {"role": "assistant", "content": "Step 2 is now done."}
    loss = talk.turn(1000)
    assert (loss["cause"], loss["message_index"], loss["lost_tokens"]) == ("reasoning_dropped", 2, 3300)


def pause(talk):
    talk.at += 600


@pytest.mark.parametrize(
    ("thinking_turns", "plant", "cause"),
    [
        (1, other_request, "reasoning_dropped"),
        (2, lambda talk: None, "reasoning_dropped"),
        (2, other_request, "evicted"),
        (2, pause, "backend"),
    ],
)
def test_reasoning_that_the_cache_has_survived_gives_way_to_other_evidence(bench, thinking_turns, plant, cause):
    talk = Talk(bench).warm(1)
    for _ in range(thinking_turns):
        words = content(f"Step {len(talk.messages)} is now done.")
        talk.turn(chunks=[ROLE, event({"reasoning": "Hm."}), words, ending(usage=usage(talk.size, 9, talk.kept))])
    plant(talk)
    assert talk.turn(0)["cause"] == cause


@pytest.mark.parametrize(
    "counts",
    [
        lambda size, cached: {"usage": usage(size, 4) | {"prompt_cache_hit_tokens": cached}},
        lambda size, cached: {"usage": usage(size, 4) | {"cached_tokens": cached}},
        lambda size, cached: {"usage": usage(size, 4) | {"cache_read_input_tokens": cached}},
        lambda size, cached: {"usage": usage(size, 4), "timings": {"prompt_n": size - cached}},
        lambda size, cached: {"timings": {"cache_n": cached, "prompt_n": size - cached}},
        lambda size, cached: {"usage": usage(size, 4, cached or None), "system_fingerprint": "vllm-0.9"},
    ],
)
def test_each_form_of_a_count(bench, counts):
    talk = Talk(bench)
    losses = [talk.turn(ttft=0.01, extra=counts(talk.size, cached)) for cached in (0, 4000, 0)]
    assert [loss and (loss["lost_tokens"], loss["is_estimate"]) for loss in losses] == [None, None, (4100, False)]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses", "/v1/completions"])
def test_the_other_apis(bench, path):
    history, findings = [user("Start")], []
    for size, cached in [(4000, 0), (4100, 4000), (4200, 0)]:
        text = f"Answer {size}"
        body, reply = {
            "/v1/messages": (
                {"messages": history},
                {
                    "content": [{"type": "text", "text": text}],
                    "usage": {"input_tokens": size - cached, "cache_read_input_tokens": cached},
                },
            ),
            "/v1/responses": (
                {"input": history},
                {
                    "output": [{"type": "message", "content": [{"text": text}]}],
                    "usage": {"input_tokens": size, "input_tokens_details": {"cached_tokens": cached}},
                },
            ),
            "/v1/completions": (
                {"prompt": "A long enough opening. " + "".join(one["content"] for one in history)},
                {"choices": [{"text": text, "finish_reason": "stop"}], "usage": usage(size, 2, cached)},
            ),
        }[path]
        findings = bench.put(body, [json.dumps(reply).encode()], "s", path=path).findings
        history += [{"role": "assistant", "content": text}, user("More")]
    assert [(one.details["cause"], one.details["lost_tokens"], one.details["lost_s"]) for one in findings] == [
        ("backend", 4100, None)
    ]


def test_a_count_that_is_always_zero_shows_nothing_by_itself(bench):
    talk = Talk(bench)
    assert [talk.turn(extra={"usage": usage(talk.size, 4, 0)}) for _ in range(4)] == [None] * 4
    add_tool(talk)
    assert talk.turn(extra={"usage": usage(talk.size, 4, 0)}) is None
    assert talk.turn(0)["lost_tokens"] == 4400


@pytest.mark.parametrize(("first_s", "later_s"), [(0.5, 0.5), (0.05, 2)])
def test_a_zero_that_the_wait_bears_out_needs_no_earlier_hit(bench, first_s, later_s):
    talk = Talk(bench)
    talk.turn(0, ttft=first_s)
    losses = [talk.turn(0, ttft=later_s) for _ in range(2)]
    assert [(one["cause"], one["lost_tokens"], one["is_estimate"]) for one in losses] == [
        ("backend", 4000, False),
        ("backend", 4100, False),
    ]


def test_a_zero_is_trusted_long_after_the_last_hit(bench):
    talk = Talk(bench).warm(2)
    assert {talk.turn(0, ttft=0.01)["is_estimate"] for _ in range(20)} == {False}


def test_a_cache_of_whole_blocks_loses_nothing_by_rounding(bench):
    talk = Talk(bench)
    assert [talk.turn(talk.kept // 2096 * 2096, adds=700) for _ in range(8)] == [None] * 8
    assert talk.turn(2096)["cause"] == "backend"


@pytest.mark.parametrize("counts", [True, False])
def test_a_time_in_the_system_prompt_loses_the_cache_at_every_turn(bench, counts):
    talk, causes = Talk(bench, counts=counts), []
    for minute in range(4):
        talk.messages[0]["content"] = f"It is 10:0{minute}. " + "Be exact. " * 200
        causes.append((talk.turn(0) or {}).get("cause"))
    assert causes == [None, *["history_changed"] * 3]


def test_a_server_that_never_reuses_is_told_from_one_with_a_fixed_delay(bench):
    never, fixed = Talk(bench, "never", counts=False), Talk(bench, "fixed", counts=False, at=2e9)
    assert [bool(never.turn(0, adds=500)) for _ in range(4)] == [False, True, True, True]
    assert [fixed.turn(ttft=2, adds=500) for _ in range(4)] == [None] * 4


@pytest.mark.parametrize(
    "slow_turn",
    [
        lambda talk: talk.turn(0, suspect=["the event loop ran late"]),
        lambda talk: talk.turn(ttft=60),
        lambda talk: talk.turn(ttft=0.8),
        lambda talk: other_request(talk, duration=9.2) and talk.turn(ttft=4.35),
        lambda talk: other_request(talk, duration=60) and talk.turn(ttft=4.35),
        lambda talk: talk.turn(ttft=4.35, chunks=call_reply(usage=usage(talk.size, 210))),
        lambda talk: talk.turn(ttft=4.35, extra={"usage": usage(talk.size, 4), "timings": {"prompt_ms": 100}}),
        lambda talk: talk.turn(chunks=[ROLE], ttft=30, ending=Ending.CLIENT_LEFT) or talk.turn(ttft=4.35),
    ],
    ids=["suspect", "load", "pause", "queue", "beside", "held call", "server's time", "abandoned attempt"],
)
def test_a_wait_with_another_explanation_is_no_evidence(bench, slow_turn):
    assert slow_turn(Talk(bench, counts=False).warm()) is None


def test_healthy_conversations_with_noisy_waits_have_no_loss_and_planted_ones_are_found(bench):
    chooser = random.Random(0)
    for number in range(12):
        talk = Talk(bench, f"s{number}", counts=False, at=1e9 + 1e5 * number)
        load_s, planted, found = chooser.choice([0, 3]), chooser.randrange(3, 10), []
        for turn in range(10):
            read = talk.size - (0 if turn == planted else talk.kept)
            ttft = (0.05 + read / 1000) * chooser.uniform(0.8, 1.3) + (0 if turn else load_s)
            adds = 100 if turn + 1 == planted else chooser.choice([20, 100, 600, 5000])
            found += [turn] if talk.turn(ttft=ttft, adds=adds) else []
        assert found == [planted]


def test_a_retry_is_set_against_the_last_prompt_that_was_read(bench):
    talk = Talk(bench).warm()
    assert talk.turn(chunks=[b"{}"], status=500) is None
    loss = talk.turn(0)
    assert (loss["cause"], loss["lost_tokens"]) == ("backend", 4200)


def test_only_a_request_that_the_same_backend_took_evicts(bench):
    talk = Talk(bench).warm()
    other_request(talk, status=404)
    other_request(talk, connect_ns=None, ending=Ending.UNREACHABLE)
    elsewhere = other_request(talk)
    with bench.store.db.writing():
        bench.store.db.run("UPDATE exchanges SET backend = 'http://127.0.0.1:10' WHERE id = ?", (elsewhere.id,))
    assert talk.turn(0)["cause"] == "backend"
    side_call = other_request(talk, "s")
    loss = talk.turn(0)
    assert [loss[f"evicted_by{name}"] for name in ("", "_session", "_role")] == [side_call.id, "s", "auxiliary"]


def test_compression_is_named_and_new_messages_are_not_counted_as_lost(bench):
    talk = Talk(bench).warm(4)
    talk.messages[0]["content"] = "Be exact."
    talk.messages[2:6] = [user("[CONTEXT COMPACTION] Three steps were done.")]
    talk.messages[-1] = user("word " * 60)
    talk.size = 3000
    loss = talk.turn(0)
    assert (loss["cause"], loss["is_compression"], loss["is_estimate"]) == ("history_changed", True, True)
    assert 1000 < loss["lost_tokens"] < 2000


@pytest.mark.parametrize(
    ("kind", "cache", "is_lost"), [("replay", "cold", 0), ("sweep", "warm", 0), ("replay", "warm", 1)]
)
def test_a_run_that_defeats_the_cache_on_purpose_loses_none(bench, kind, cache, is_lost):
    with bench.store.db.writing():
        bench.store.runs.save(Run("run-1", kind, 0, None, None, {"contract": {"cache": cache}}))
    talk = Talk(bench)
    talk.turn(run="run-1")
    indent_system_prompt(talk)
    assert bool(talk.turn(0, run="run-1")) == is_lost


def test_reanalysis_finds_the_same(bench):
    talk = Talk(bench, counts=False).warm()
    lost = []
    for plant in (other_request, add_tool):
        plant(talk)
        talk.turn(0)
        lost.append(talk.last)
    reanalyse(bench.store, "s")
    assert [kinds(one) for one in lost] == [["cache_lost"]] * 2
    assert [bench.get(one.id).findings for one in lost] == [one.findings for one in lost]


def test_a_loss_at_every_turn_reads_no_stored_request(bench, monkeypatch):
    talk = Talk(bench).warm()
    monkeypatch.setattr("captures.store.past._read_again", None)
    for _ in range(3):
        indent_system_prompt(talk)
        assert talk.turn(0)["cause"] == "history_changed"


def test_a_new_conversation_has_nothing_to_lose(bench):
    Talk(bench).warm()
    assert kinds(bench.put(request(user("Anew")), text_reply(usage=usage(4000, 2, 0)), "s")) == []
