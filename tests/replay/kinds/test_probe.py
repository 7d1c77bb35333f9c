import re

import pytest

from replay.kinds import built_in_cases
from tests.support.able_model import able_reply, calls, chats, count_tokens, prompt_of, refusing_max_tokens, says, when
from tests.support.backend import document
from tests.support.receipts import by_name, modes
from tests.support.wire import ROLE, content, ending, event, usage

LEAK = '<tool_call>{"name": "add", "arguments": {"a": 19, "b": 23}}</tool_call>'
OLLAMA = {"/api/version": {"version": "1"}, "/api/ps": {"models": [{"name": "served", "context_length": 4096}]}}
LLAMA = {"/props": {"build_info": "b1", "default_generation_settings": {"n_ctx": 65536}}}


@pytest.fixture
def model(model):
    """Only the streaming probe needs pauses, and it needs them long enough for a busy reader to see two reads."""

    def brisk(received):
        if "Count from" in prompt_of(received):
            return [ROLE, content("one,"), 0.2, content(" two,"), 0.2, content(" three"), ending()]
        return [step for step in able_reply(received) if not isinstance(step, float)]

    return lambda fault=lambda _: None, **options: model(lambda r: fault(r) or brisk(r), **options)


def cut_to_4096(received):
    return count_tokens(received) > 4096 and says("I cannot tell.", usage=usage(4096, 3))


def result(receipt, backend, probe):
    return next(r for r in receipt["results"] if (r["backend"], r["source"]) == (backend, probe))


def test_a_sound_endpoint_passes_every_probe_at_the_depth_asked_for(command, model):
    backend = model()
    receipt = command("bench", "probe", "--depth", "30000", "--fail-if", "unfit", a=backend)
    assert modes(receipt, "a") == {} and len(receipt["results"]) == 11
    assert receipt["advice"] == ["a is fit for Hermes."]
    assert abs(result(receipt, "a", "recall")["prompt_tokens"] - 30_000) < 100
    assert 64_000 <= max(map(count_tokens, chats(backend))) < 64_500
    assert sum("exactly this number" in prompt_of(sent) for sent in chats(backend)) == 6


def test_each_failure_is_named_with_what_to_change(command, model):
    def forced(received):
        return received.json.get("tool_choice") == "required" and says("Hello.", received)

    def leaking(received):
        return "add tool" in prompt_of(received) and says(LEAK, received)

    thinking = [ROLE, event({"reasoning_content": "Let me see. "}), ending("length")]
    faults = {
        "chat": when("lantern", lambda received: says("lamp", received)),
        "leak": leaking,
        "deaf": when("receipt code", lambda received: len(received.json["messages"]) > 1 and says("42")),
        "buffered": when("Count from", [ROLE + content("one,") + content(" two") + ending()]),
        "uncounted": lambda received: "tools" not in received.json and when("Say hello", says("Hello."))(received),
        "forced": forced,
        "thinking": when("shelf", thinking),
        "forgetful": when("harbour", lambda received: says("12", received)),
        "busy": when("exactly this number", document({"error": "no free slot"}, 503)),
    }
    backends = {name: model(fault, routes=LLAMA) for name, fault in faults.items()}
    backends |= {"ollama": model(cut_to_4096, routes=OLLAMA), "unknown": model(cut_to_4096)}
    receipt = command("bench", "probe", "--depth", "8k", "--fail-if", "unfit", status=3, **backends)
    too_short = {"recall": "context_truncated", "context": "context_too_small"}
    assert {name: modes(receipt, name) for name in backends} == {
        "chat": {"chat": "wrong_answer"},
        "leak": {"tool_call": "leaked_call", "tool_result": "leaked_call", "tool_choice": "tool_choice_ignored"},
        "deaf": {"tool_result": "wrong_answer"},
        "buffered": {"streaming": "buffered"},
        "uncounted": {"usage": "no_usage"},
        "forced": {"tool_choice": "tool_choice_ignored"},
        "thinking": {"reasoning": "only_reasoning"},
        "forgetful": {"recall": "not_recalled"},
        "busy": {"concurrency": "backend_error"},
        "ollama": too_short,
        "unknown": too_short,
    }
    assert [name for name, backend in by_name(receipt).items() if backend["fit"]] == ["uncounted", "forced"]
    assert all(bool(r["fix"]) != r["passed"] for r in receipt["results"])
    assert "--jinja" in result(receipt, "leak", "tool_call")["fix"]
    assert result(receipt, "ollama", "recall")["fix"].startswith("Set OLLAMA_CONTEXT_LENGTH")
    assert (
        result(receipt, "unknown", "context")["fix"] == "Raise the context size that the server loads the model with."
    )
    assert result(receipt, "forced", "tool_choice")["honoured"] == {"required": False, "named": True, "none": True}


def test_no_model_is_blamed_for_its_servers_counts_or_fields_or_for_the_token_limit(command, model):
    def constant(received):
        number = re.search(r"harbour number is (\d+)", prompt_of(received))
        is_counted = number or ("tools" not in received.json and "hello" in prompt_of(received))
        return is_counted and says(number[1] if number else "Hello.", usage=usage(10, 20))

    def strict(received):
        return "stream_options" in received.json and document({"error": "unknown field stream_options"}, 400)

    def thinking(received):
        return "number" in prompt_of(received) and [ROLE, event({"reasoning_content": "Hm. "}), ending("length")]

    backends = {fault.__name__: model(fault, routes=LLAMA) for fault in (constant, strict, thinking)}
    receipt = command("bench", "probe", "--depth", "8k", **backends)
    assert modes(receipt, "constant") == {"usage": "wrong_usage"}
    assert result(receipt, "constant", "recall")["prompt_tokens"] is None
    assert set(modes(receipt, "strict").values()) == {"backend_error"}
    assert all("--no-include-usage" in result(receipt, "strict", probe)["fix"] for probe in modes(receipt, "strict"))
    for probe in ("recall", "concurrency"):
        found = result(receipt, "thinking", probe)
        assert found["mode"] == "token_limit" and "--reasoning-budget" in found["fix"]


def test_what_could_not_be_measured_is_not_called_fit(command, model):
    uncounted = model(when("one word", says("Yes")))
    receipt = command("bench", "probe", "--skip", "recall", a=uncounted, b=model(routes=LLAMA))
    assert result(receipt, "a", "context")["passed"] is None
    assert [backend["fit"] for backend in receipt["backends"]] == [None, None]
    assert "no probe 'recal'" in command("bench", "probe", "--skip", "recal", status=2, a=uncounted)


def test_a_wrong_call_blames_the_model_and_a_choice_of_models_is_the_users(command, model):
    weak = model(when("add 19", lambda received: calls("add", received, a=1, b=2)), routes=LLAMA)
    receipt = command("bench", "probe", "--depth", "500", weak=weak, two=model(models=("x", "y")))
    assert "larger model" in result(receipt, "weak", "tool_call")["fix"]
    assert "x, y; choose one with --model" in by_name(receipt)["two"]["reason"]


def test_a_server_that_refuses_hermes_own_request_is_unfit_until_the_cure_is_given(command, model):
    def refusing(is_refused, message):
        return lambda received: is_refused(received) and document({"error": {"message": message}}, 400)

    def total(received):
        return len(received.body) // 5 + received.json["max_tokens"]

    faults = {
        "above": refusing(lambda received: received.json["max_tokens"] > 64_000, "max_tokens is above the length"),
        "beside": refusing(lambda received: total(received) > 70_000, "the tokens pass the context"),
        "field": refusing_max_tokens,
        "small": refusing(lambda received: len(received.body) > 30_000, "the request exceeds the context size"),
    }
    backends = {name: model(fault, routes=LLAMA) for name, fault in faults.items()}
    receipt = command("bench", "probe", "--depth", "500", **backends)
    assert [modes(receipt, name) for name in backends] == [
        {"hermes_request": mode}
        for mode in ("limit_refused", "limit_refused", "limit_field_refused", "context_too_small")
    ]
    cures = ["--max-tokens 4096" in result(receipt, name, "hermes_request")["fix"] for name in backends]
    assert cures == [True, True, True, False]
    assert not any(backend["fit"] for backend in receipt["backends"])

    backends["above"].received.clear()
    cured = command("bench", "probe", "--depth", "500", "--max-tokens", "4096", **backends)
    assert [backend["fit"] for backend in cured["backends"]] == cures
    assert {sent.json["max_tokens"] for sent in chats(backends["above"])} == {1, 2048, 4096}


def test_a_probe_that_is_decided_without_a_turn_is_a_result(command, model):
    others = ",".join(probe["id"] for probe in built_in_cases("probe") if probe["id"] != "context")
    receipt = command("bench", "probe", "--skip", others, a=model(routes=OLLAMA))
    assert modes(receipt, "a") == {"context": "context_too_small"}
