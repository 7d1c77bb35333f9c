import json

import pytest

from captures.reanalysis import reanalyse
from captures.store.upkeep import remove
from captures.timing import FIGURES
from tests.support.wire import (
    ROLE,
    call,
    called,
    completion,
    content,
    ending,
    event,
    fragment,
    request,
    result,
    said,
    system,
    usage,
    user,
)


def paced(bench, events, first, step, body=None, **extra):
    times = [first + step * index for index in range(len(events))]
    return bench.put(body, [ROLE, *events, ending(**extra)], times=[0.001, *times, times[-1]])


@pytest.mark.parametrize(
    ("tokens", "ttft", "elapsed", "after_ttft", "wall"),
    [(256, 1.214, 7.074, 43.69, 36.19), (114, 11.082, 14.066, 38.20, 8.10), (64, 36.048, 37.712, 38.46, 1.70)],
)
def test_the_rates_of_published_reports(bench, tokens, ttft, elapsed, after_ttft, wall):
    exchange = paced(bench, [content("ab")] * tokens, ttft, (elapsed - ttft) / (tokens - 1), usage=usage(9, tokens))
    assert (round(exchange.after_ttft_tok_s, 2), round(exchange.wall_tok_s, 2)) == (after_ttft, wall)


def test_headers_comments_and_roles_are_not_tokens(bench):
    chunks = [b": wait\n\n", ROLE, event({"reasoning": "Hm"}), content("Yes"), content("."), ending(usage=usage(5, 3))]
    exchange = bench.put(chunks=chunks, times=[0.1, 0.2, 1, 3, 3.5, 4], duration=4.5)
    assert (exchange.first_byte_s, exchange.ttft_s, exchange.first_visible_s, exchange.duration_s) == (0.1, 1, 3, 4.5)
    assert (exchange.gap_p50_s, exchange.gap_p99_s, exchange.gap_max_s) == (0.5, 2, 2)
    assert (exchange.decode_tok_s, exchange.estimated) == (2 / 2.5, {})


def test_thinking_in_tags_is_not_visible(bench):
    exchange = paced(bench, list(map(content, ["<thi", "nk>Hm", "</think>", "\n\n", "Yes"])), 1, 1)
    assert (exchange.ttft_s, exchange.first_visible_s) == (1, 5)


@pytest.mark.parametrize("per_chunk", [1, 3])
def test_the_decode_rate_allows_for_several_tokens_a_chunk(bench, per_chunk):
    exchange = paced(bench, [content(" abc" * per_chunk)] * 10, 1, 0.1, usage=usage(5, 10 * per_chunk))
    assert exchange.decode_tok_s == pytest.approx(10 * per_chunk)


def test_a_running_count_is_used_as_it_is(bench):
    events = [event({"content": "a"}, usage=usage(5, count)) for count in (7, 8, 11)]
    assert paced(bench, events, 1, 1).decode_tok_s == 2


def test_the_token_that_ends_the_turn_does_not_speed_a_short_reply(bench):
    assert paced(bench, [content("ab")] * 3, 1, 0.1, usage=usage(5, 4)).decode_tok_s == pytest.approx(10)


def test_reasoning_that_the_server_hides_is_not_decoded_in_the_span(bench):
    counts = usage(5, 510) | {"completion_tokens_details": {"reasoning_tokens": 500}}
    assert paced(bench, [content("ab")] * 10, 9, 0.1, usage=counts).decode_tok_s == pytest.approx(10)


@pytest.mark.parametrize(
    ("shown", "estimated"),
    [([], {"prefill_tok_s"}), (["In short."], {"prefill_tok_s", "decode_tok_s"}), (["ab"] * 500, set())],
    ids=["hidden", "summarised", "shown"],
)
def test_reasoning_that_did_not_stream_makes_estimates(bench, shown, estimated):
    counts = usage(5, 510) | {"completion_tokens_details": {"reasoning_tokens": 500}}
    events = [*(event({"reasoning": text}) for text in shown), *[content("And so on")] * 10]
    assert paced(bench, events, 9, 0.1, usage=counts).estimated.keys() == estimated


def test_tokens_held_back_by_a_tool_parser_do_not_inflate_the_rate(bench):
    # As seen on llama-server: 43 tokens at 5.6 a second, of which the wire shows the last 20.
    events = [fragment("{", "find_book", "c1"), *[fragment("abc")] * 19]
    exchange = paced(bench, events, 4.2, 3.4 / 19, usage=usage(150, 43))
    assert exchange.decode_tok_s == pytest.approx(19 / 3.4)
    assert "held back" in exchange.estimated["decode_tok_s"]


def test_tokens_swallowed_between_fragments_do_not_lower_the_rate(bench):
    # Read times from llama-server, which measured 18.9 tokens a second. Their median gap is 55 ms.
    times = [2.054, 2.407, 2.460, 2.512, 2.620, 2.675, 2.729, 2.782, 2.837, 2.892, 3.335]
    chunks = [fragment("{", "find_book", "c1"), *[fragment("abc")] * 9, ending(usage=usage(316, 36))]
    assert bench.put(chunks=chunks, times=times).decode_tok_s == pytest.approx(1 / 0.055)


def test_a_call_with_three_tokens_a_chunk(bench):
    events = [fragment("abc def ghi ", "find_book", "c1"), *[fragment("abc def ghi ")] * 39]
    assert paced(bench, events, 1, 0.1, usage=usage(150, 120)).decode_tok_s == pytest.approx(30)


def test_a_whole_call_after_text_was_generated_within_the_span(bench):
    chunks = [
        *[content("abcd")] * 10,
        fragment('{"title":"' + "x" * 330 + '"}', "find_book", "c1"),
        ending(usage=usage(5, 101)),
    ]
    exchange = bench.put(chunks=chunks, times=[*(1 + n / 10 for n in range(10)), 11, 11])
    # Of 391 characters, the first read has 4.
    assert exchange.decode_tok_s == pytest.approx(101 * 387 / 391 / 10)


@pytest.mark.parametrize(
    ("events", "step"), [([fragment('{"title":"Dune"}', "find_book", "c1")], 0), ([content("ab")] * 41, 0.0001)]
)
def test_a_burst_has_no_decode_rate(bench, events, step):
    exchange = paced(bench, events, 2, step, usage=usage(5, 41))
    assert (exchange.ttft_s, exchange.decode_tok_s, exchange.after_ttft_tok_s) == (2, None, None)
    assert exchange.unknown["decode_tok_s"] == "the reply came in one burst"


def test_a_call_flushed_just_after_a_blank_line_is_a_burst(bench):
    events = [content("\n\n"), fragment('{"title":"Dune"}', "find_book", "c1")]
    assert paced(bench, events, 2.2, 0.03, usage=usage(5, 60)).decode_tok_s is None


@pytest.mark.parametrize(("sizes", "step"), [([20, *[1] * 20], 0.02), ([1, *[8] * 5], 0.16)])
def test_uneven_chunks_give_a_labelled_estimate(bench, sizes, step):
    exchange = paced(bench, [content(" abc" * size) for size in sizes], 1, step, usage=usage(5, sum(sizes)))
    assert (exchange.decode_tok_s, list(exchange.estimated)) == (pytest.approx(50), ["decode_tok_s"])


def test_a_prompt_that_was_sent_before_may_be_cached(bench):
    body = request(system("Be brief."), user("word " * 300))
    assert [paced(bench, [content("a")] * 5, 1, 0.1, body, usage=usage(300, 5)).prefill_tok_s for _ in "12"] == [
        300,
        None,
    ]


def test_a_reply_that_was_not_streamed_has_only_whole_figures(bench):
    exchange = bench.put(request(stream=False), [completion(said("Yes"), usage=usage(5, 8))], times=[2])
    assert {name for name in FIGURES if getattr(exchange, name)} == {"first_byte_s", "duration_s", "wall_tok_s"}
    assert exchange.unknown["ttft_s"] == "the reply was not streamed"
    assert exchange.unknown.keys() == {name for name in FIGURES if getattr(exchange, name) is None}


@pytest.mark.parametrize("extra", [{}, {"usage": usage(0, 0)}])
def test_without_a_count_the_rates_are_labelled_estimates(bench, extra):
    exchange = paced(bench, [content("abc")] * 11, 1, 0.1, **extra)
    assert (exchange.completion_tokens, exchange.completion_tokens_estimate) == (None, 11)
    assert exchange.decode_tok_s == pytest.approx(10)
    assert exchange.estimated.keys() == {"decode_tok_s", "after_ttft_tok_s", "wall_tok_s"}


def test_prefill_counts_only_uncached_tokens(bench):
    events, later = [content("a")] * 5, request(user("hello"), called(call()), result("ok"))
    assert paced(bench, events, 2, 0.1, usage=usage(1000, 5)).prefill_tok_s == 500
    assert paced(bench, events, 2, 0.1, later, usage=usage(1000, 5, cached=900)).prefill_tok_s == 50
    unknown = paced(bench, events, 2, 0.1, later, usage=usage(1000, 5))
    assert unknown.prefill_tok_s is None
    assert "no cache count" in unknown.unknown["prefill_tok_s"]


def test_removing_the_session_that_warmed_the_cache_does_not_make_a_prompt_cold(bench):
    for task in ("one", "two"):
        body = request(system("rule " * 900), user(task))
        warm = bench.put(body, [content("a"), ending(usage=usage(1000, 1))], task)
    remove(bench.store, ["one"], [])
    reanalyse(bench.store, "two")
    assert "no cache count" in bench.get(warm.id).unknown["prefill_tok_s"]


def test_a_long_system_prompt_from_another_session_may_be_cached(bench):
    bodies = [request(system("rule " * 900), user(task)) for task in ("one", "two")]
    rates = [paced(bench, [content("a")] * 5, 2, 0.1, body, usage=usage(1000, 5)).prefill_tok_s for body in bodies]
    assert rates == [500, None]


def test_the_servers_own_timings_stay_apart(bench):
    exchange = paced(bench, [content("a")] * 11, 1, 0.1, usage=usage(5, 11), timings={"predicted_per_second": 99.0})
    assert (exchange.server_timings, round(exchange.decode_tok_s)) == ({"predicted_per_second": 99.0}, 10)


def test_the_load_that_ollama_reports_is_no_part_of_the_prefill(bench):
    lines = [{"message": {"role": "assistant", "content": "Hi"}, "done": False}] * 2
    lines.append({"done": True, "load_duration": 8 * 10**9, "prompt_eval_count": 1000, "eval_count": 2})
    chunks = [json.dumps(line).encode() + b"\n" for line in lines]
    turn = bench.put(request(), chunks, path="/api/chat", times=[10, 10.5, 11])
    assert (turn.ttft_s, turn.prefill_tok_s) == (10, 500)
