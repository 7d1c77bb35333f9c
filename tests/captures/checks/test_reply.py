import json

import pytest

from captures.reanalysis import reanalyse
from captures.store.runs import Run
from tests.support.apis import CALLERS, OUTPUT, SPEAKERS
from tests.support.bench import kinds
from tests.support.wire import (
    DONE,
    call,
    call_reply,
    called,
    content,
    ending,
    event,
    request,
    result,
    said,
    text_reply,
    user,
)

each_api = pytest.mark.parametrize("api", SPEAKERS, ids=repr)
each_caller = pytest.mark.parametrize("api", CALLERS, ids=repr)
each_way = pytest.mark.parametrize("streamed", [True, False])


def put(bench, api, streamed, *parts, body=None, **output):
    body = (body or api.request()) | {"stream": streamed}
    if streamed:
        return bench.put(body, api.stream(*parts, **output), **api.recorded)
    return bench.put(body, [json.dumps(api.whole(*parts, **output)).encode()], path=api.path)


def cut(text):
    return [content(text), ending("length"), DONE]


def limited(api, limit):
    fields = {"max_tokens": limit, "max_output_tokens": limit, "options": {"num_predict": limit}}
    return api.request(**fields)


@each_api
@each_way
def test_the_token_limit_by_its_reason_and_by_usage(bench, api, streamed):
    assert kinds(put(bench, api, streamed, "First pick", was_cut=True)) == ["token_limit"]
    (finding,) = put(bench, api, streamed, "First pick", body=limited(api, OUTPUT)).findings
    assert (finding.kind, finding.fault, finding.details) == ("token_limit", "client", {"limit": OUTPUT})
    assert bench.overview().verdict.reason == "The token limit cut the last reply."


@each_api
@pytest.mark.parametrize("limit", [OUTPUT + 1, 3], ids=["not reached", "ignored"])
def test_a_limit_that_did_not_end_the_reply(bench, api, limit):
    assert kinds(put(bench, api, True, *"Fine, thanks.", body=limited(api, limit))) == []


@each_caller
@each_way
def test_reasoning_that_uses_up_the_limit_is_no_empty_reply(bench, api, streamed):
    (finding,) = put(bench, api, streamed, reasoning="Let me see", was_cut=True).findings
    assert (finding.kind, finding.is_no_step, finding.is_retried) == ("token_limit", True, True)
    assert bench.overview().verdict.reason.startswith("Reasoning used up")
    assert kinds(put(bench, api, streamed, reasoning="Let me see")) == ["empty_reply"]


@pytest.mark.parametrize(
    ("kind", "session", "expected"),
    [
        ("sweep", "r.a.1.1", []),
        ("probe", "r.a.1.1", []),
        ("tasks", "r.a.setup", []),
        ("tasks", "r.a.1.1", ["token_limit"]),
    ],
)
def test_a_length_that_a_benchmark_chose_is_no_fault(bench, kind, session, expected):
    with bench.store.db.writing():
        bench.store.runs.save(Run("r", kind, 0, None, None, {}))
    exchange = bench.put(chunks=[event({"reasoning": "Hmm"}), ending("length")], session=session, run="r")
    reanalyse(bench.store, session)
    assert kinds(exchange) == kinds(bench.get(exchange.id)) == expected


def test_a_model_that_may_not_stop_is_not_blamed(bench):
    assert kinds(bench.put(request(ignore_eos=True), cut("Done.<|im_end|>" + "and on " * 40))) == []


@pytest.mark.parametrize(
    "chunks",
    [
        cut("G" * 150),
        cut("Sure. " + "I will try again. " * 12 + "I wi"),
        cut("{" + "\n" * 300),
        cut("0, " * 100),
        cut("<|im_start|>" * 30),
        [content("G" * 31)],
        text_reply("!" * 300),
        [content("and so on, and so on"), ending("repetition")],
    ],
    ids=range(8),
)
def test_a_short_reply_that_is_all_one_loop(bench, chunks):
    assert kinds(bench.put(chunks=chunks)) == ["loop"]
    assert bench.overview().verdict.state != "good"


@pytest.mark.parametrize("text", ["ha " * 60, "A" * 50, "=" * 400, "0" * 300, "No, no, no, no, no, no, no!"])
def test_a_repetitive_answer_that_the_model_ended_is_no_loop(bench, text):
    assert kinds(bench.put(chunks=text_reply(text))) == []


@pytest.mark.parametrize(
    "text",
    ["zeros = [" + "0, " * 200, "| a | b |\n" + "| n/a | n/a |\n" * 40, "iVBORw0KGgo" + "A" * 500, "very " * 8],
    ids=range(4),
)
def test_data_that_the_limit_cut_is_no_loop(bench, text):
    assert kinds(bench.put(chunks=cut(text))) == ["token_limit"]


def test_a_loop_that_the_model_left_before_answering_does_not_spoil_the_verdict(bench):
    bench.put(chunks=[event({"reasoning": "I will try again. " * 100}), *text_reply("Seven.")])
    assert bench.overview().verdict.state == "good"


@each_api
@each_way
def test_a_stray_token_in_each_api(bench, api, streamed):
    (finding,) = put(bench, api, streamed, "Good morning.<|eot", "_id|>").findings
    assert (finding.kind, finding.details) == ("stray_token", {"token": "<|eot_id|>"})


@pytest.mark.parametrize(
    "text",
    [
        "Done. <|im_end|>\n<|im_start|>user\nMore",
        "<|assistant|> Hello there.",
        "It's done, that's all<end_of_turn>",
        "Hello</s>",
        "Hello there <|im_end|>",
        "That is what it is<|im_end|>",
        "The stop token is <|eot_id|>.<|im_end|>",
        "好。<｜end▁of▁sentence｜>",
        "Sure. [/INST] Next",
        "GoodĠmorning.ĊHowĠareĠyou",
        "Good▁morning",
        "I▁am▁here",
        "| a | b |\n|---|---|\n| 1 | 2 |<|im_end|>",
        "One<0x0A>two",
        "```py\nx = 1\n```<|im_end|>",
        '{"a": "b"}<|endoftext|>',
        "Good morning.</think>",
    ],
)
def test_stray_tokens(bench, text):
    assert kinds(bench.put(chunks=text_reply(text))) == ["stray_token"]


@pytest.mark.parametrize(
    "text",
    [
        "It ends with `<|im_end|>`",
        'Set the stop to "<|im_end|>"',
        "Use '</s>'",
        "```\n<|im_start|>user\nHi<|im_end|>\n```",
        "It wrote:\n> Hi<|im_end|>",
        "The token <|im_end|> ends a turn, and so does <|eot_id|>.",
        "<|im_end|> marks the end of a turn.",
        "- <|im_end|>: the end\n- <pad>: filler",
        "It was <s>ten</s>nine.",
        "Mort il-Ġgantija u Ċirkewwa f'Ġunju.",
        "Load: ▁▂▃▅▁▁",
        "Write a▁b for the pair.",
        "| Model | End |\n|---|---|\n| Qwen | <|im_end|> |\n|Llama|</s>|",
        "Model | End\n--- | ---\nQwen | <|im_end|>\nGemma | <end_of_turn>",
        "Match (?P<pad> +)",
        "x <| f |> g, a[0] < b",
        "Set the stop token to <|im_end|>",
        "The EOS token is <|eot_id|>\nIt ends a turn.",
        "The tokens are:\n<|im_start|>\n<|im_end|>",
        "Special tokens: <bos>, <eos>, <pad>",
        "Use [INST]...[/INST] around it.",
        "The format is <|im_start|>user and then the text.",
        "- <|endoftext|>\n- <|im_end|>\n",
        "结束标记是<|im_end|>。",
        "<thinking> tags hold a model's reasoning.",
    ],
)
def test_tokens_that_are_only_shown(bench, text):
    assert kinds(bench.put(chunks=text_reply(text))) == []


STUCK = "I will get right on that."


def converse(bench, prompts, replies):
    history, found = [], []
    for prompt, reply in zip(prompts, replies, strict=True):
        found.append(kinds(bench.put(request(*history, user(prompt)), text_reply(reply))))
        history += [user(prompt), said(reply)]
    return found


@each_caller
@each_way
def test_the_same_reply_in_three_turns_running(bench, api, streamed):
    history, found = [], []
    for prompt in ("Write it", "Well?", "Go on", "Now"):
        found.append(kinds(put(bench, api, streamed, STUCK, body=api.request(*history, user(prompt)))))
        history += [user(prompt), said(STUCK)]
    assert found == [[], [], ["repeated_reply"], ["repeated_reply"]]
    assert bench.overview().verdict.reason == "The last three replies were the same."


def test_a_short_answer_repeats_too(bench):
    assert converse(bench, ["Is 2 prime?", "Is 3?", "Is 5?"], ["Yes."] * 3) == [[], [], ["repeated_reply"]]


def test_replies_that_do_not_run_on_are_not_repeated(bench):
    assert converse(bench, "abcd", [STUCK, STUCK, "Here it is.", STUCK]) == [[]] * 4
    examples = request(user("x"), said(STUCK), user("y"), said(STUCK), user("z"))
    assert [kinds(bench.put(examples, text_reply(STUCK), session="again")) for _ in range(3)] == [[]] * 3


def test_the_same_words_before_different_calls_repeat_too(bench):
    history = [user("Find them")]
    for number in "123":
        made = call(arguments={"title": number}, id=f"c{number}")
        found = kinds(bench.put(request(*history), [content(STUCK), *call_reply(made)]))
        assert found == (["repeated_reply"] if number == "3" else [])
        history += [called(made) | {"content": STUCK}, result(f"shelf {number}", f"c{number}")]


REFUSAL = [b'{"error": {"message": "Invalid", "param": "messages", "code": "invalid_value"}}']
TWO = called(call(), call(id="c2"))


@each_caller
def test_a_call_without_its_result(bench, api):
    body = api.request(user("Go"), TWO, result("found"))
    exchange = bench.put(body, REFUSAL, status=400, path=api.path)
    assert [(f.kind, f.details) for f in exchange.findings] == [
        ("bad_history", {"message_index": 1, "rule": "no_result"})
    ]
    assert exchange.error == "HTTP 400: Invalid (param: messages, code: invalid_value)"
    assert (exchange.error_param, exchange.error_code) == ("messages", "invalid_value")
    assert kinds(bench.put(body, [api.failure("no")], **api.recorded)) == ["bad_history"]
    assert kinds(put(bench, api, True, "Fine.", body=body)) == []
    assert kinds(bench.put(body, REFUSAL, status=429, path=api.path)) == []


@each_caller
def test_a_refusal_of_a_sound_history(bench, api):
    body = api.request(user("Go"), TWO, result("b", "c2"), result("a"), said("Done."), user("More"))
    assert kinds(bench.put(body, REFUSAL, status=400, path=api.path)) == []


@pytest.mark.parametrize("before", [[], [called(call(id="other"))], [called(call()), result("found")]])
def test_a_result_without_its_call(bench, before):
    (finding,) = bench.put(request(user("Go"), *before, result("found")), REFUSAL, status=400).findings
    assert finding.details == {"message_index": len(before) + 1, "rule": "no_call"}


def test_a_result_whose_call_the_server_holds(bench):
    output = {"type": "function_call_output", "call_id": "c1", "output": "found"}
    body = {"model": "m", "previous_response_id": "resp_1", "input": [output]}
    assert kinds(bench.put(body, REFUSAL, status=400, path="/v1/responses")) == []
