import json

import pytest

from captures.reanalysis import reanalyse
from tests.support.apis import CALLERS, COMPLETIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from tests.support.bench import kinds
from tests.support.wire import call, called, result, said, system, user

each_caller = pytest.mark.parametrize("api", CALLERS, ids=repr)
FAILURE = {"error": "no such book"}


def book(number, id=None):
    return call(arguments={"title": f"Volume {number}"}, id=id or f"call_{number:012}")


def put(bench, api, body, *parts, session=None, **output):
    return bench.put(body, api.stream(*parts, **output), session, **api.recorded)


@each_caller
def test_twin_agents_keep_their_own_sessions_and_caps(bench, api):
    histories = {name: [system("Be brief."), user("Find it")] for name in ("failing", "working")}
    stops = []
    for turn in range(4):
        for number, (name, history) in enumerate(histories.items(), 10 * turn):
            made = book(number)
            stop = bench.guarded(api.request(*history), api.stream(calls=[made]), fields=api.recorded, max_errors=2)
            stops += [(name, turn, stop.code)] if stop else []
            history += [called(made), result(FAILURE if name == "failing" else "shelf 4", made["id"])]
    assert stops == [("failing", 3, "error_cap")]
    assert bench.statuses() == ["ok", "ok", "ok", "unknown"]
    assert bench.session().findings == {}


@each_caller
def test_results_in_another_order_join_their_own_calls(bench, api):
    calls = [call(), call("set_lamp", {"room": "hall"}, "c2")]
    put(bench, api, api.request(user("Go")), calls=calls)
    put(bench, api, api.request(user("Go"), called(*calls), result(FAILURE, "c2"), result("shelf 4")), "Done.")
    assert bench.statuses() == ["ok", "failed"]


@each_caller
def test_repeats_and_rewritten_history_are_found(bench, api):
    history = [user("Go")]
    for number in range(4):
        made = call(id=f"call_{number:012}")
        last = put(bench, api, api.request(system("Be brief."), *history), calls=[made])
        history += [called(made), result("shelf 4", made["id"])]
    assert kinds(last) == ["repeated_call"]
    compressed = put(bench, api, api.request(system("Be brief."), user("A summary"), *history[-2:]), "Done.")
    assert (compressed.session, kinds(compressed)) == (last.session, ["prefix_changed"])


def test_a_result_flagged_as_an_error_is_one_whatever_it_says(bench):
    put(bench, MESSAGES, MESSAGES.request(user("Go")), calls=[call()])
    flagged = result("The shelf is locked") | {"is_error": True}
    exchange = put(bench, MESSAGES, MESSAGES.request(user("Go"), called(call()), flagged), "Sorry.")
    assert [finding.message for finding in exchange.findings] == ["find_book failed: The shelf is locked"]
    assert bench.statuses() == ["failed"]


def test_moving_cache_marks_and_dropped_thinking_change_no_history(bench):
    mark, image = {"cache_control": {"type": "ephemeral"}}, {"type": "image", "source": {"data": "AAAA"}}
    text = {"type": "text", "text": "What is this?"}
    first = put(bench, MESSAGES, MESSAGES.request(user([text | mark, image | mark])), "A cat.", reasoning="Hmm.")
    second = put(bench, MESSAGES, MESSAGES.request(user([text, image]), said("A cat."), user("Sure?")), "Yes.")
    assert (second.session, second.findings) == (first.session, [])


def test_ollama_results_join_by_id_when_the_client_sends_ids_back(bench):
    calls = [book(1), book(2)]
    put(bench, OLLAMA_CHAT, OLLAMA_CHAT.request(user("Go")), calls=calls)
    body = OLLAMA_CHAT.request(user("Go"), called(*calls))
    body["messages"] += [result(FAILURE, calls[1]["id"]), result("shelf 4", calls[0]["id"])]
    put(bench, OLLAMA_CHAT, body, "Done.")
    assert bench.statuses() == ["ok", "failed"]


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
@pytest.mark.parametrize("call_id", [None, "same"])
def test_a_chain_on_the_server_is_one_session_whose_cap_holds(bench, field, call_id):
    stops, pending = [], {"failing": user("Find it"), "working": user("Find it")}
    for turn in range(4):
        for number, name in enumerate(pending, 10 * turn):
            state = {field: name} if field == "conversation" else {field: f"{name}_{turn - 1}"} if turn else {}
            made = book(number, call_id)
            body, chunks = (
                RESPONSES.request(pending[name], **state),
                RESPONSES.stream(calls=[made], id=f"{name}_{turn}"),
            )
            stop = bench.guarded(body, chunks, fields=RESPONSES.recorded, max_errors=2)
            stops += [(name, turn, stop.code)] if stop else []
            pending[name] = result(FAILURE if name == "failing" else "shelf 4", made["id"])
    assert stops == [("failing", 3, "error_cap")]
    for _ in range(2):
        assert (bench.statuses(), bench.session().findings) == (["ok", "ok", "ok", "unknown"], {})
        reanalyse(bench.store, bench.session().id)


def test_a_chained_request_that_is_sent_again_counts_its_error_once(bench):
    put(bench, RESPONSES, RESPONSES.request(), calls=[call()], id="first")
    chained = RESPONSES.request(result(FAILURE), previous_response_id="first")
    bench.put(chained, [b"busy"], status=503, path=RESPONSES.path)
    put(bench, RESPONSES, chained, "Sorry.", id="second")
    last = put(bench, RESPONSES, RESPONSES.request(user("And now?"), previous_response_id="second"), "No.", id="third")
    assert (bench.session().turns, bench.statuses(), last.findings) == (4, ["failed"], [])


def play(bench, turns, field, *, retried=False):
    """Each turn is the (title, result) of its calls. Returns each request's kinds. No `field` sends the history."""
    history, new, found = [], [user("Go")], []
    for turn, steps in enumerate([*turns, []]):
        history += new
        state = {field: "c"} if field == "conversation" else {field: f"r{turn - 1}"} if field and turn else {}
        body = RESPONSES.request(*(new if field else history), **state)
        calls = [call(arguments={"title": title}, id=f"call_{turn}_{n:09}") for n, (title, _) in enumerate(steps)]
        sent = [bench.put(body, [b"busy"], field or "whole", status=503, path=RESPONSES.path)] if retried else []
        sent.append(put(bench, RESPONSES, body, f"So {turn}.", calls=calls, id=f"r{turn}", session=field or "whole"))
        found.append([kind for exchange in sent for kind in kinds(exchange)])
        history.append(called(*calls) | {"content": f"So {turn}."})
        new = [result(text, made["id"]) for made, (_, text) in zip(calls, steps, strict=True)] or [user("Go on")]
    return found


@pytest.mark.parametrize("retried", [False, True])
@pytest.mark.parametrize(
    ("turns", "repeating"),
    [
        ([["a1"]] * 4, [3, 4]),
        ([["a1"], ["a2"], ["a1"], ["a1"]], []),
        ([["a1"], ["b1"], ["a1"], ["a1"]], []),
        ([["a1", "b2"]] * 3, [3]),
        ([["a1", "b1"], ["a1", "b2"], ["a1", "b3"]], []),
        ([["a1"] * 3], [1]),
        ([["a1"], ["a1"] * 2], [2]),
        ([["a1"] * 2, [], ["a1"]], [3]),
    ],
)
def test_a_chain_repeats_itself_where_its_whole_history_would(bench, turns, repeating, retried):
    expected = [["repeated_call"] * (turn in repeating) for turn in range(len(turns) + 1)]
    for field in (None, "previous_response_id", "conversation"):
        assert play(bench, turns, field, retried=retried) == expected, field


def test_new_instructions_in_a_chain_lose_the_cache(bench):
    found = []
    for turn, day in enumerate(["Monday", "Monday", "Tuesday", "Tuesday"]):
        state = {"previous_response_id": f"r{turn - 1}"} if turn else {}
        body = RESPONSES.request(system(f"It is {day}."), user(f"Question {turn}"), **state)
        found.append([(f.kind, f.details) for f in put(bench, RESPONSES, body, f"So {turn}.", id=f"r{turn}").findings])
    assert found == [[], [], [("prefix_changed", {"message_index": 0, "role": "system"})], []]


def test_a_backend_that_ignores_the_chain_is_found_out(bench):
    body = RESPONSES.request(previous_response_id="first")
    assert kinds(put(bench, RESPONSES, body, "Hi.", previous_response_id=None)) == ["context_truncated"]
    assert kinds(put(bench, RESPONSES, body, "Hi.", previous_response_id="first")) == []


@pytest.mark.parametrize("api", [COMPLETIONS, OLLAMA_GENERATE], ids=repr)
def test_a_prompt_that_extends_an_earlier_one_joins_its_session(bench, api):
    opening = [user("Tell me of the sea")]
    first, other = (
        put(bench, api, api.request(*opening), "Salt."),
        put(bench, api, api.request(user("Tell me of hills")), "Up."),
    )
    second = put(bench, api, api.request(*opening, said("Salt."), user("More")), "Wet.")
    assert second.session == first.session != other.session
    # With no cache count, the speed of reading a prompt that was half cached is not known.
    assert (second.prefill_tok_s is None) == (api.cached is None)


def test_ollamas_context_continues_the_reply_that_gave_it(bench):
    def generate(given, **fields):
        reply = json.dumps(OLLAMA_GENERATE.whole("Fine.") | {"context": given}).encode()
        return bench.put({"model": "m", "prompt": "Go on", "stream": False, **fields}, [reply], path="/api/generate")

    first, other = generate([1, 2]), generate([3, 4])
    assert generate([1, 2, 5], context=[1, 2]).session == first.session != other.session
