import json
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures import apis
from captures.apis.reader import ReplyReader
from captures.wire.request import Request
from tests.support.bench import kinds, reading
from tests.support.cases import CASES, chunks_of
from tests.support.wire import DONE, ROLE, call, completion, content, ending, event, fragment, request, text_reply

ARGUMENTS = '{"title":"Dune"}'


@given(st.sampled_from(CASES), st.lists(st.integers(0, 3000), max_size=40))
def test_a_stream_split_at_any_bytes_reads_the_same(case, cuts):
    whole = b"".join(chunks_of(case))
    places = sorted({0, len(whole), *(cut % len(whole) for cut in cuts)})
    pieces = [whole[start:end] for start, end in pairwise(places)]
    assert reading(case["request"], pieces) == reading(case["request"], [whole])


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_fed_byte_by_byte_reads_the_same(line_end):
    whole = b"\xef\xbb\xbf" + b"".join(text_reply("né", "e")[1:]).replace(b"\n", line_end)
    reply = reading(request(), [whole[index : index + 1] for index in range(len(whole))])
    assert (reply.content, reply.finished, reply.quirks) == ("née", True, {})


BENT_CALLS = {
    "a new id in each fragment": (
        [fragment("", "find_book", "a"), fragment('{"title":', id="b"), fragment('"Dune"}', id="c")],
        "new_id",
    ),
    "a new id and the name in each fragment": (
        [fragment('{"title":', "find_book", "a"), fragment('"Dune"}', "find_book", "b")],
        "new_id",
    ),
    "the arguments again at the end": (
        [fragment('{"title":', "find_book", "a"), fragment('"Dune"}'), fragment(ARGUMENTS)],
        "resent_arguments",
    ),
    "the arguments again, spaced": (
        [fragment(ARGUMENTS, "find_book", "a"), fragment('{"title": "Dune"}')],
        "resent_arguments",
    ),
    "all arguments so far in each fragment": (
        [fragment('{"ti', "find_book", "a"), fragment('{"title":'), fragment('{"title":"Du'), fragment(ARGUMENTS)],
        "resent_arguments",
    ),
    "an empty object first": ([fragment("{}", "find_book", "a"), fragment(ARGUMENTS)], "resent_arguments"),
    "the whole call twice": ([fragment(ARGUMENTS, "find_book", "a")] * 2, "resent_arguments"),
    "fragments with no index": (
        [fragment('{"title":', "find_book", "a", None), fragment('"Dune"}', index=None)],
        "missing_index",
    ),
    "null choices": ([fragment(ARGUMENTS, "find_book", "a"), b'data: {"choices": null}\n\n'], "null_choices"),
    "the id in each fragment": ([fragment('{"title":', "find_book", "a"), fragment('"Dune"}', "", "a")], None),
    "an index that starts at 1": ([fragment(ARGUMENTS, "find_book", "a", 1)], None),
    "the id after the name": ([fragment(name="find_book"), fragment(ARGUMENTS, id="a")], None),
}


@pytest.mark.parametrize("shape", BENT_CALLS)
def test_a_bent_call_is_read_as_one(bench, shape):
    fragments, rule = BENT_CALLS[shape]
    exchange = bench.put(chunks=[ROLE, *fragments, ending("tool_calls")])
    assert [(c.id, c.name, c.arguments) for c in exchange.tool_calls] == [("a", "find_book", ARGUMENTS)]
    assert kinds(exchange) == ["protocol"] * bool(rule)
    assert not rule or rule in [finding.details["rule"] for finding in exchange.findings]


@pytest.mark.parametrize("index", [0, None])
@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
def test_two_calls_of_one_tool_under_one_index_stay_two(index, ids):
    fragments = [fragment(f'{{"title":"{n}"}}', "find_book", call_id, index) for n, call_id in enumerate(ids)]
    assert [c.arguments for c in reading(request(), [*fragments, DONE]).calls] == ['{"title":"0"}', '{"title":"1"}']


@pytest.mark.parametrize("parts", [['{"a":', '{"a":', "1}}"], ['{"a":', '{"a":1}}'], ['{"', 'a":', '{"', 'b":1}}']])
def test_a_nested_object_is_not_taken_for_resent_arguments(parts):
    reply = reading(request(), [fragment("", "find_book", "a"), *map(fragment, parts), DONE])
    assert (reply.calls[0].arguments, reply.quirks) == ("".join(parts), {})


@pytest.mark.parametrize(
    ("ids", "arguments"), [("aa", ['{"n":1}', '{"n":2}']), ("ab", ['{"n":1,}', '{"n":2}']), ("ab", ["", ""])]
)
def test_whole_calls_under_one_index_stay_apart_however_bad(ids, arguments):
    fragments = [fragment(text, "find_book", call_id) for call_id, text in zip(ids, arguments, strict=True)]
    assert [made.arguments for made in reading(request(), [*fragments, DONE]).calls] == arguments


def test_reasoning_that_the_template_opened():
    reply = reading(request(), text_reply("Hm.", "\n</think>", "\n\nYes."))
    assert (reply.reasoning, reply.content) == ("Hm.", "Yes.")


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@given(st.lists(st.sampled_from(["a", "", "m", "r1", '"', '","content":"', "\ud800", "é", None, 1, ["b"]]), max_size=8))
def test_events_that_differ_only_in_their_text_read_as_they_do_alone(field, texts):
    chunks = [event({field: text}).replace(b'": ', b'":') for text in texts]
    assert reading(request(), chunks).deltas == [
        delta for chunk in chunks for delta in reading(request(), [chunk]).deltas
    ]


def test_an_event_with_more_than_new_text_is_read_in_full():
    assert len(reading(request(), [content("a"), event({"content": "b", "reasoning": "c"})]).deltas) == 3


def test_a_character_split_between_two_events_is_joined():
    assert reading(request(), text_reply("\ud83c", "\udf72")).content == "🍲"


def test_only_the_first_of_several_choices_is_read():
    other = b'data: {"choices": [{"index": 1, "delta": {"content": "No"}}]}\n\n'
    assert reading(request(), [content("Yes"), other, ending()]).content == "Yes"


@pytest.mark.parametrize(
    ("chunks", "outcome"),
    [
        ([content("a"), b'event: error\ndata: {"message": "out of memory"}\n\n'], "backend_error"),
        ([content("a"), b'error: {"message": "out of memory"}\n\n'], "backend_error"),
        ([b'{"error": "out of memory"}'], "backend_error"),
        ([b'{"object": "error", "message": "out of memory"}'], "backend_error"),
        ([content("a"), event(error=None), DONE], "ok"),
        ([content("a"), b"data: [DONE]"], "ok"),
        ([content("a"), b'data: {"choi'], "truncated"),
        ([completion(call())[:-9]], "truncated"),
        ([], "truncated"),
    ],
)
def test_outcomes(bench, chunks, outcome):
    exchange = bench.put(chunks=chunks)
    assert exchange.outcome == outcome
    assert exchange.error == ("out of memory" if outcome == "backend_error" else None)


KEYS = [
    *("choices", "delta", "message", "content", "tool_calls", "function", "name", "arguments", "id", "index", "usage"),
    *("finish_reason", "error", "timings", "completion_tokens", "prompt_tokens", "role", "messages", "tools", "text"),
    *("parameters", "tool_choice", "response_format", "type", "tool_call_id", "model", "cache_n", "function_call"),
]
LEAVES = st.sampled_from(
    [None, True, 0, -1, 1.5, float("nan"), 10**400, "", "{", "\ud800", "tool", "assistant", "stop"]
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner), max_leaves=8
)


def mutated(value, draw):
    """The value with one part of it replaced."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 4)) == 0:
        return draw(VALUES)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    value[key] = mutated(value[key], draw)
    return value


STREAMS = [
    case
    for case in CASES
    if all(isinstance(c, str) and c[:7] in ("data: {", "data: [") for c in case["response"]["chunks"])
]


@given(data=st.data())
def test_no_wrong_type_fails_the_analysis(bench, data):
    case = data.draw(st.sampled_from(STREAMS))
    events = [json.loads(line[6:]) for line in b"".join(chunks_of(case)).split(b"\n") if line.startswith(b"data: {")]
    chunks = [b"data: " + json.dumps(mutated(value, data.draw)).encode() + b"\n\n" for value in events]
    exchange = bench.put(json.dumps(mutated(case["request"], data.draw)).encode(), [*chunks, DONE])
    assert "analysis failed" not in (exchange.not_analysed or "")


ALIKE_BUT_ODD = [
    *map(content, ["a", 'b"', "", "é\n", "\ud83d", 7, None, ["x"]]),
    content("c").replace(b'"c"', b'"c", "refusal": "no"'),
    content("c").replace(b'"c"', b'"c", "d"'),
    *(content("c").replace(b'"c"', half) for half in (b'"half', b'half"', b"", b'["x"', b'"y"]')),
    *(event({"tool_calls": [{"index": 0, "function": {"arguments": text}}]}) for text in ('{"a":', "1", "}", " ", "")),
    event({"reasoning": "r"}),
    event({"content": "u"}, usage={"completion_tokens": 3}),
    fragment("{}", "find_book", "c1"),
    b"data: [DONE]\n\n",
]


RUNS = st.builds(lambda one, count: one * count, st.sampled_from(ALIKE_BUT_ODD), st.sampled_from([1, 1, 3, 40]))


@pytest.mark.parametrize("odd", [b": note\n\n", b"event: error\n", b"\n", b"data: 1\ndata: 2\n\n", b"data: 1\r\n\r\n"])
def test_a_stream_with_other_lines_is_not_read_at_once(odd):
    body, reader = content("a") * 5 + odd + content("b") * 5, ReplyReader(apis.CHAT, Request())
    assert not reader.feed_whole(body, [(len(body), 1)])
    assert not reader.reply.deltas


@given(st.lists(RUNS, max_size=25), st.lists(st.integers(1, 400), max_size=30))
def test_a_stored_stream_reads_the_same_at_once_as_read_by_read(events, sizes):
    body = b"".join([content("start"), *events, content("end")])
    ends = [*(end for end in accumulate(sizes) if end < len(body)), len(body)]
    reads = [(end, 1000 * number) for number, end in enumerate(ends)]
    quick, plain = (ReplyReader(apis.CHAT, Request()) for _ in range(2))
    assert quick.feed_whole(body, reads)
    for start, (end, at_ns) in zip([0, *ends], reads, strict=False):
        plain.feed(body[start:end], at_ns)
    assert quick.finish() == plain.finish()
