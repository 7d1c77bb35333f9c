"""What particular servers put in a reply, beyond the wire cases."""

import json

import pytest

from captures.wire.thinking import split_thinking
from tests.support.apis import MESSAGES, RESPONSES, SPEAKERS, named
from tests.support.bench import kinds
from tests.support.wire import call, content, ending, said, text_reply, usage, user


@pytest.mark.parametrize("api", SPEAKERS, ids=repr)
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("reason", "outcome", "found"),
    [("abort", "backend_error", []), ("error", "backend_error", []), ("repetition", "ok", ["loop"])],
)
def test_a_reply_that_the_server_ended(bench, api, streamed, reason, outcome, found):
    whole = [json.dumps(api.whole("First", was_cut=True)).encode()]
    body = b"".join(api.stream("First", was_cut=True) if streamed else whole)
    for limit in (b'"length"', b'"max_tokens"', b'"max_output_tokens"'):
        body = body.replace(limit, json.dumps(reason).encode())
    exchange = bench.put(api.request(stream=streamed), [body], **(api.recorded if streamed else {"path": api.path}))
    assert (exchange.outcome, exchange.finish_reason, kinds(exchange)) == (outcome, reason, found)
    assert exchange.content == "First"


@pytest.mark.parametrize(
    "text",
    [
        "[THINK]Hmm.[/THINK]Hi.",
        "<seed:think>Hmm.</seed:think>Hi.",
        "<|channel>thought\nHmm.<channel|>Hi.",
        "Hmm. </think> Hi.",
        "Hmm.\n</think>Hi.",
        "analysisHmm.assistantfinalHi.",
        "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Hi.<|return|>",
    ],
)
def test_reasoning_in_the_content(bench, text):
    exchange = bench.put(chunks=text_reply(*text))
    assert (exchange.reasoning, exchange.content, exchange.findings) == ("Hmm.", "Hi.", [])
    assert exchange.first_visible_s - exchange.ttft_s == pytest.approx(text.index("Hi.") * 0.01)


@pytest.mark.parametrize(
    "text",
    [
        "The tag </think> ends it.",
        "Split at `</think>` first.",
        '{"stop": "a</think>b"}',
        "Split at '</think>' first.",
        "```\na</think>b\n```",
        "</think> closes the block.",
        "It wrote <think>a</think>b.",
    ],
)
def test_text_about_the_closing_tag(text):
    assert split_thinking(text) == ("", text)


def test_a_call_after_the_analysis_channel_is_still_a_leak(bench):
    made = '<|start|>assistant<|channel|>commentary to=functions.find_book<|message|>{"title": "Dune"}'
    exchange = bench.put(chunks=text_reply("<|channel|>analysis<|message|>Hmm.<|end|>", made))
    assert (exchange.reasoning, exchange.content, kinds(exchange)) == ("Hmm.", made, ["leaked_call"])


def notice(*texts):
    return [f"data: {json.dumps({'choices': [{'delta': {'reasoning_content': text}}]})}\n\n".encode() for text in texts]


LOADING = notice("━━━━━\n", "llama-swap loading model: m\n", "━━━━━\n", " \n")


def test_a_loading_notice_is_not_the_first_token(bench):
    exchange = bench.put(chunks=[*LOADING, *notice("Hmm."), content("Hi."), ending()], times=[1, 2, 3, 4, 5, 6, 7])
    assert (exchange.reasoning, exchange.ttft_s) == ("Hmm.", 5)


def test_the_notice_is_load_time_and_no_part_of_the_prefill(bench):
    chunks = [
        *LOADING,
        content("Hi"),
        content(" there."),
        ending(),
        f"data: {json.dumps({'choices': [], 'usage': usage(1000, 2)})}\n\n".encode(),
    ]
    exchange = bench.put(chunks=chunks, times=[0.007, 0.01, 3, 3.1, 3.5, 4, 4, 4])
    assert (exchange.load_s, exchange.ttft_s, exchange.prefill_tok_s, exchange.estimated) == (3, 3.5, 2000, {})
    spent = bench.overview().time
    assert (spent.load_s, spent.waiting_s, spent.output_s) == (3, 0.5, 0.5)
    assert bench.put().load_s is None


def test_a_load_that_did_not_end_is_a_lower_bound(bench):
    exchange = bench.put(chunks=[*LOADING[:2], *notice(".")], times=[0.1, 0.2, 9])
    assert (exchange.load_s, exchange.ttft_s, list(exchange.estimated)) == (9, None, ["load_s"])


@pytest.mark.parametrize(
    "refusal",
    [
        b'{"error":{"code":400,"message":"no room"}}',
        b'{"object":"error","message":"no room"}',
        b'{"detail":"no room"}\n',
        b'data: {"error":{"message":"no room"}}\n\ndata: [DONE]\n\n',
        *notice("Unable to swap model err: no room\n"),
    ],
)
def test_a_refusal_after_the_notice_keeps_its_reason_and_the_load_time(bench, refusal):
    exchange = bench.put(chunks=[*LOADING, refusal], times=[1, 2, 3, 4, 5])
    assert (exchange.outcome, exchange.load_s, exchange.ttft_s, exchange.reasoning) == ("backend_error", 3, None, "")
    assert exchange.error.endswith("no room")


def test_a_refusal_of_several_lines_after_the_notice(bench):
    refusal = json.dumps({"error": {"message": "too long", "code": 1214}}, indent=2).encode()
    exchange = bench.put(chunks=[*LOADING, refusal, b"\n"])
    assert (exchange.outcome, exchange.error) == ("backend_error", "too long (code: 1214)")


def test_param_and_code_outlast_a_long_message(bench):
    refusal = {"object": "error", "message": "no " * 400, "param": "tools", "code": 400}
    assert bench.put(chunks=[json.dumps(refusal).encode()], status=400).error.endswith("(param: tools)")


@pytest.mark.parametrize("comes_again", [False, True])
def test_a_call_inside_message_start(bench, comes_again):
    rest = MESSAGES.stream(calls=[call()])[1:] if comes_again else [named("message_stop")]
    chunks = [named("message_start", message=MESSAGES.whole(calls=[call()])), *rest]
    exchange = bench.put(MESSAGES.request(), chunks, **MESSAGES.recorded)
    assert [(made.name, json.loads(made.arguments)) for made in exchange.tool_calls] == [
        ("find_book", {"title": "Dune"})
    ]
    assert (exchange.finish_reason, exchange.completion_tokens, exchange.findings) == ("tool_calls", 7, [])


LONG = user("one more word " * 500)
SUMMARY = {"type": "compaction", "content": "So far."}


@pytest.mark.parametrize(
    ("api", "output", "prompt"), [(MESSAGES, "content", "messages"), (RESPONSES, "output", "input")]
)
def test_a_servers_own_compaction_is_no_cut(bench, api, output, prompt):
    def found(body, reply):
        return kinds(bench.put(body | {"stream": False}, [json.dumps(reply).encode()], path=api.path))

    # Asking for it is not enough: local servers pass over the field.
    body, reply = api.request(LONG, context_management={}), api.whole("Fine.")
    assert found(body, reply) == ["context_truncated"]
    assert found(body, reply | {output: [SUMMARY, *reply[output]]}) == []
    body[prompt].append(said([SUMMARY]) if api is MESSAGES else SUMMARY)
    assert found(body | {prompt: [*body[prompt], user("Go on")]}, reply) == []
    assert found(body | {prompt: [*body[prompt], LONG]}, reply) == ["context_truncated"]


@pytest.mark.parametrize(("edit", "found"), [("clear_tool_uses_1", []), ("clear_thinking_1", ["context_truncated"])])
def test_results_that_the_server_cleared_are_no_cut(bench, edit, found):
    chunks = MESSAGES.stream("Fine.")
    chunks.insert(-1, named("message_delta", delta={}, context_management={"applied_edits": [{"type": edit}]}))
    assert kinds(bench.put(MESSAGES.request(LONG), chunks, **MESSAGES.recorded)) == found
