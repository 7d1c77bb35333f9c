"""The guards' reading of a reply, without a socket."""

import hashlib
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures.apis import CHAT, api_of
from captures.apis.reader import ReplyReader
from captures.wire.reply import Channel
from captures.wire.request import Request
from proxy.guards.watch import Watch
from proxy.settings import Cuts
from tests.support.wire import DONE, ROLE, content, ending, event, fragment


def watched(reads):
    watch = Watch(Cuts(cut_loops=True), CHAT)
    watch.start(200, [("Content-Type", "text/event-stream")])
    released = []
    for number, data in enumerate(reads, 1):
        is_promised = watch.will_pass(data)
        released.append(watch.feed(data, number))
        assert released[-1] == data or not is_promised
    return watch, released


@given(st.sets(st.integers(0, 8), max_size=4), st.integers(1, 30), st.sampled_from(["All work. ", None]))
def test_a_read_of_one_event_counts_as_it_would_among_others(split, offset, repeated):
    events = [ROLE, *(content(repeated or f"{n} ") for n in range(150))]
    reads = [
        part for n, data in enumerate(events) for part in ([data[:offset], data[offset:]] if n in split else [data])
    ]
    watch, released = watched([*reads, ending()])
    assert [data for data in released if data] == [*events, ending()]
    assert (watch.last_token_ns, watch.reply_is_over) == (len(reads), True)
    assert watch.loop == watched([b"".join(events)])[0].loop
    assert bool(watch.loop) == bool(repeated)


OTHERS = [b": alive\n\n", ROLE, event({"reasoning": "Hm. "}), fragment("{}", "find_book", "c1"), b"data: {\n\n"]


@given(st.dictionaries(st.integers(0, 300), st.sampled_from(OTHERS), max_size=6), st.integers(0, 300), st.booleans())
def test_putting_off_the_parsing_moves_no_deadline_and_cuts_a_loop_no_later(others, length, is_looping):
    reads = [others.get(n) or content("All work. " if is_looping and n > 50 else f"{n} ") for n in range(length)]
    eager, lazy = (Watch(Cuts(cut_loops=True, stall_timeout=1), CHAT, lambda: 0) for _ in range(2))
    for watch in (eager, lazy):
        watch.start(200, [("Content-Type", "text/event-stream")])
    for number, data in enumerate(reads, 1):
        eager.feed(data, number)
        (lazy.note if lazy.will_pass(data) else lazy.feed)(data, number)
        if eager.loop or lazy.loop:
            break
    assert (lazy.loop, lazy.next_deadline()) == (eager.loop, eager.next_deadline())


def test_reads_do_not_pile_up_behind_a_last_event_that_keeps_coming():
    watch, _ = watched([ROLE, content("a")])
    for number in range(1000):
        watch.note(DONE, number)
    assert len(watch._unread) < 100


def test_a_loading_notice_runs_down_the_first_token_deadline_and_starts_no_stall():
    def notice(text):
        return b'data: {"choices":[{"delta":{"reasoning_content":"%s"}}]}\n\n' % text.encode()

    watch = Watch(Cuts(first_token_timeout=9, stall_timeout=1), CHAT, lambda: 0)
    watch.start(200, [("Content-Type", "text/event-stream")])
    for data in map(notice, ("━━━━━", "llama-swap loading model: m", ".", ".", ".")):
        assert watch.feed(data, 5) == data
    at_ns, stop = watch.next_deadline()
    assert (at_ns, stop.reason) == (9 * 10**9, "the model was still loading after 9 s (--first-token-timeout)")
    watch.feed(notice("━━━━━") + notice(" "), 6)
    assert watch.next_deadline()[1].reason.startswith("no output came within 9 s")
    refusal = b'{"error":{"message":"no room"}}'
    assert (watch.feed(refusal, 7) + watch.release(), watch.last_token_ns) == (refusal, None)


@given(st.sets(st.integers(1, 25_000), max_size=6), st.sampled_from(["All work. ", None]))
def test_reads_of_many_events_count_as_the_events_would_one_by_one(cuts, repeated):
    events = [ROLE, *(content(repeated or f"{n} ") for n in range(150)), ending()]
    stream = b"".join(events)
    edges = sorted({0, len(ROLE + events[1]), len(stream), *(cut % len(stream) for cut in cuts)})
    watch, released = watched([stream[start:end] for start, end in pairwise(edges)])
    assert (b"".join(released), watch.reply_is_over) == (stream, True)
    assert all(data.endswith(b"\n\n") for data in released if data)
    assert watch.loop == watched(events)[0].loop


@pytest.mark.parametrize("odd", [b"null", b'""', b"7", b'"a","b"', b'"a"\n', b'"a","reasoning":"b"'])
def test_a_run_of_events_is_passed_over_only_if_each_holds_just_a_text(odd):
    reader, (first, second) = ReplyReader(CHAT, Request()), (content("a"), content("b"))
    reader.feed(ROLE + first, 0)
    assert reader.bare_text(first + second + ending() + first[:-1]) == (Channel.CONTENT, "ab", len(first + second))
    # A line that ends early is not alike, so the run ends before it.
    expected = (Channel.CONTENT, "a", len(first)) if b"\n" in odd else None
    assert reader.bare_text(first + second.replace(b'"b"', odd) + first) == expected


def typed(kind, **fields):
    return {"type": kind, **fields}


def chat(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}


def item(number, step, **fields):
    return typed(f"response.output_item.{step}", output_index=number, item=typed("function_call", **fields))


LONG_REPLIES = {
    "text": ("/v1/chat/completions", lambda n, text: [chat(content=text) | {"created": n}]),
    "reasoning": ("/v1/chat/completions", lambda n, text: [chat(reasoning=text) | {"created": n}]),
    "one call": (
        "/v1/chat/completions",
        lambda n, text: [chat(tool_calls=[{"index": 0, "function": {"arguments": text}}])],
    ),
    "calls": (
        "/v1/chat/completions",
        lambda n, text: [chat(tool_calls=[{"index": n, "function": {"arguments": text}}])],
    ),
    "completion": ("/v1/completions", lambda n, text: [{"choices": [{"text": text}]}]),
    "block": ("/v1/messages", lambda n, text: [typed("content_block_delta", index=0, delta={"thinking": text})]),
    "blocks": (
        "/v1/messages",
        lambda n, text: [
            typed("content_block_start", index=n, content_block=typed("tool_use", name="f")),
            typed("content_block_delta", index=n, delta={"partial_json": text}),
        ],
    ),
    "item": ("/v1/responses", lambda n, text: [typed("response.output_text.delta", item_id="a", delta=text)]),
    "items": ("/v1/responses", lambda n, text: [item(n, "added", name="f"), item(n, "done", arguments=text)]),
    "lines": ("/api/chat", lambda n, text: [{"message": {"content": text}}]),
    "whole calls": ("/api/chat", lambda n, text: [{"message": {"tool_calls": [{"function": {"arguments": text}}]}}]),
}


@pytest.mark.parametrize("kind", LONG_REPLIES)
def test_a_long_reply_is_not_kept_and_its_loop_is_still_cut(kind):
    path, events = LONG_REPLIES[kind]
    api = api_of("POST", path)
    watch = Watch(Cuts(cut_loops=True), api)
    watch.start(200, [("Content-Type", api.framing)])

    def feed(number, text):
        data = b"".join(map(api.framing.frame, events(number, text)))
        assert watch.feed(data, number) == data

    tracemalloc.start()
    try:
        for number in range(500):
            feed(number, hashlib.shake_128(b"%d" % number).hexdigest(4000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < 1 << 20, watch.loop, watch.last_token_ns) == (True, None, 499)
    feed(500, "All work and no play. " * 100)
    assert watch.loop
