import time

import pytest

from captures.exchange import Ending
from captures.output.serialise import to_json
from captures.reanalysis import reanalyse
from captures.recording import record
from tests.support.bench import exchange_of, kinds
from tests.support.wire import (
    call,
    call_reply,
    called,
    completion,
    request,
    result,
    said,
    system,
    text_reply,
    tool,
    usage,
    user,
)

FAILURE = {"error": "no such shelf"}
OPENING = [system("It is Monday."), user("Find Dune")]
both_ways = pytest.mark.parametrize("session", [None, "named"])


def side_call(*messages):
    return {"model": "m", "messages": list(messages)}, [completion(said("Short."))]


@both_ways
def test_history_as_an_agent_rewrites_it_is_the_same_conversation(bench, session):
    made = call("set_lamp", '{"room": "hall", "on": true}')
    first = bench.put(request(*OPENING), [*text_reply("<think>Hm</think>")[:-1], *call_reply(made)], session)
    history = [*OPENING, called(made) | {"reasoning_content": "Hm"}, result("lit") | {"name": "set_lamp"}]
    second = bench.put(request(*history), text_reply("<think>So</think>", "It is lit."), session)
    resumed = [
        *OPENING,
        called(call("set_lamp", '{"on":true,"room":"hall"}')),
        result("lit"),
        said("It is lit."),
        user("Thanks"),
    ]
    third = bench.put(request(*resumed), session=session)
    assert first.session == second.session == third.session
    assert kinds(second) == kinds(third) == []
    assert (bench.session().label, bench.statuses()) == ("find-dune", ["ok"])


@pytest.mark.parametrize("ids", ["same", "own"])
def test_agents_with_one_opening_stay_apart_when_interleaved(bench, ids):
    histories, sessions = [list(OPENING) for _ in range(3)], [set(), set(), set()]
    for turn in range(4):
        for agent, history in enumerate(histories):
            made = call("no_such_tool", {"n": turn}, "c" if ids == "same" else f"c{agent}{turn}")
            sessions[agent].add(bench.put(request(*history), call_reply(made)).session)
            history += [called(made), result(FAILURE, made["id"])]
    found = {session for own in sessions for session in own}
    assert [bench.session(session).turns for session in found] == [4, 4, 4]
    assert ids == "same" or all(len(own) == 1 for own in sessions)


def test_agents_whose_opening_holds_an_example_stay_apart(bench):
    body = request(*OPENING, said("Shelf 4."), user("Find Emma"))
    assert len({bench.put(body, call_reply(call("nope"))).session for _ in range(3)}) == 3


def test_a_stray_side_call_is_not_the_last_session(bench):
    agent = bench.put().session
    assert bench.put({"input": "a"}, [b"{}"], path="/v1/embeddings").role == "auxiliary"
    assert bench.session("last").id == agent


def test_a_named_session_takes_in_no_stranger(bench):
    bench.put(request(*OPENING), call_reply(), "named")
    assert bench.put(request(*OPENING, called(call()), result("ok"))).session != "named"


def test_a_retry_after_a_failure_joins_its_session_but_not_much_later(bench):
    first = bench.put(request(*OPENING), [b"busy"], status=503)
    assert bench.put(request(*OPENING), [b"busy"], status=503).session == first.session
    assert bench.put(request(*OPENING), started_at=time.time() + 600).session != first.session


@both_ways
def test_compression_keeps_the_session_and_names_the_changed_message(bench, session):
    history = list(OPENING)
    for turn in range(3):
        made = call(arguments={"title": str(turn)}, id=f"call_{turn}")
        first = bench.put(request(*history), call_reply(made), session)
        history += [called(made), result(FAILURE, made["id"])]
    compressed = bench.put(request(*OPENING, user("A summary."), *history[-2:]), session=session)
    assert compressed.session == first.session
    assert [f.details["message_index"] for f in compressed.findings if f.kind == "prefix_changed"] == [2]
    assert bench.session().errors == 3


@both_ways
def test_a_clock_in_the_system_prompt_loses_the_cache(bench, session):
    bench.put(request(*OPENING), text_reply("Shelf 4."), session)
    (finding,) = bench.put(
        request(system("It is Tuesday."), OPENING[1], said("Shelf 4."), user("And?")), session=session
    ).findings
    assert (finding.kind, finding.fault, finding.details["message_index"]) == ("prefix_changed", "client", 0)


def test_a_new_conversation_in_a_named_session_rewrote_nothing(bench):
    bench.put(request(*OPENING), session="named")
    assert kinds(bench.put(request(system("Other."), user("Other")), session="named")) == []


@both_ways
def test_side_calls_are_marked_and_stay_out_of_the_main_figures(bench, session):
    delegate = call("delegate_task", {"goal": "count"})
    bench.put(request(*OPENING, tools=[tool("delegate_task")]), call_reply(delegate), session)
    history = [*OPENING, called(delegate), result("3")]
    others = [
        bench.put(request(system("You are a focused subagent."), user("count")), session=session),
        bench.put(request(*history), text_reply("Three."), session),
        bench.put(*side_call(system("Give a descriptive title."), user("User: Find Dune")), session),
        bench.put(*side_call(user("You are a summarization agent.")), session),
        bench.put(request(*history, said("Three."), user("Review the conversation above")), session=session),
        bench.put(request(*history, said("Three."), user("Thanks")), session=session),
    ]
    assert [exchange.role for exchange in others] == ["subagent", "main", "title", "compression", "review", "main"]
    assert (bench.session().turns, bench.session().side_calls, bench.session().findings) == (3, 4, {})


def test_a_sessions_tokens_are_those_of_its_main_turns(bench):
    bench.put(request(*OPENING), text_reply("Found.", usage=usage(100, 10)), "s")
    aside = bench.put(request(system("You are a focused subagent."), user("count")), text_reply(usage=usage(7, 5)), "s")
    bench.put(request(*OPENING, said("Found."), user("Thanks")), text_reply(usage=usage(200, 20)), "s")
    assert (aside.role, aside.completion_tokens) == ("subagent", 5)
    assert (bench.session().prompt_tokens, bench.session().completion_tokens) == (300, 30)


def test_plain_chat_is_a_main_turn_but_not_beside_an_agent(bench):
    assert bench.put(*side_call(user("Hi")), "chat").role == "main"
    bench.put(request(*OPENING), session="agent")
    assert bench.put(*side_call(user("Describe this picture")), "agent").role == "auxiliary"


@both_ways
def test_each_status_of_a_call(bench, session):
    calls = [
        call(id="a"),
        call(id="b"),
        call("findbook", id="c"),
        call(id="d"),
        call(arguments={}, id="e"),
        call(id="f"),
    ]
    first = bench.put(request(*OPENING), call_reply(*calls), session)
    results = [result("ok", "c"), result(FAILURE, "b"), result("ok", "a"), result("<persisted-output>", "d")]
    bench.put(request(*OPENING, called(*calls), *results), session=session)
    statuses = [made.status for made in bench.get(first.id).tool_calls]
    assert statuses == ["ok", "failed", "repaired", "unknown", "failed", "unknown"]


@both_ways
def test_a_result_is_counted_once_through_retries_and_resumption(bench, session):
    bench.put(request(*OPENING), call_reply(), session)
    history = [*OPENING, called(call()), result(FAILURE)]
    found = [
        bench.put(request(*history), [b"busy"], session, status=500),
        bench.put(request(*history), [], session, ending=Ending.CLIENT_LEFT),
        bench.put(request(*history, user("Go on")), text_reply("No."), session),
        bench.put(request(*history, user("Go on"), said("No."), user("Why?")), session=session),
    ]
    assert list(map(kinds, found)) == [["tool_error"], [], [], []]
    assert (bench.session().turns, bench.session().calls, bench.session().errors) == (5, 1, 1)


@pytest.mark.parametrize("given_id", [None, "call_0"])
def test_results_are_joined_when_ids_are_missing_or_constant(bench, given_id):
    history = list(OPENING)
    for turn, outcome in enumerate([FAILURE, "ok", FAILURE, None]):
        bench.put(request(*history), call_reply(call(arguments={"title": str(turn)}, id=given_id)))
        agents_id = given_id or f"made_up_{turn}"
        history += [called(call(arguments={"title": str(turn)}, id=agents_id)), result(outcome, agents_id)]
    assert bench.statuses() == ["failed", "ok", "failed", "unknown"]


@pytest.mark.parametrize(
    ("results", "expected"), [(["a", "a", "a"], True), (["a", "a"], False), (["a", "b", "a"], False)]
)
def test_the_same_call_with_the_same_result_three_times(bench, results, expected):
    history = list(OPENING)
    for turn, text in enumerate(results):
        warned = text + f"\n\n[Tool loop warning: {turn}]" * bool(turn)
        history += [called(call(id=f"c{turn}")), result(warned, f"c{turn}")]
    assert kinds(bench.put(request(*history))) == ["repeated_call"] * expected


def test_a_result_that_comes_before_its_call_is_stored_is_joined(bench):
    lingering = exchange_of(request(*OPENING), call_reply(call(arguments={})), ending=None)
    record(bench.store, lingering)
    bench.put(request(*OPENING, called(call(arguments={})), result("ok")))
    lingering.ending = Ending.COMPLETE
    record(bench.store, lingering)
    assert bench.statuses() == ["repaired"]


def test_where_the_time_went(bench):
    thinking = text_reply("<think>a", "</think>")[:-1]
    bench.put(request(*OPENING), [*thinking, *call_reply()[1:]], times=[0, 2, 3, 5, 6], started_at=100)
    history = [*OPENING, called(call()), result("ok")]
    bench.put(request(*history), text_reply("A"), times=[0, 1, 2], started_at=116)
    bench.put(request(*history, said("A"), user("B"), stream=False), [completion(said("C"))], times=[4], started_at=148)
    overview = bench.overview()
    assert to_json(overview.time) == {
        "load_s": 0,
        "proxy_s": 0,
        "suspect_s": 0,
        "waiting_s": 3,
        "reasoning_s": 3,
        "output_s": 2,
        "not_streamed_s": 4,
        "untimed_s": 0,
        "tools_s": 10,
        "side_calls_s": 0,
        "between_turns_s": 30,
    }
    assert overview.wall_s == 52


def test_reanalysing_rebuilds_what_was_derived(bench):
    history = list(OPENING)
    for turn in range(4):
        made = call(arguments={"title": turn}, id=f"c{turn}")
        bench.put(request(*history), call_reply(made))
        history += [called(made), result(FAILURE if turn % 2 else "ok", made["id"])]
    before = bench.overview()
    with bench.store.db.writing():
        bench.store.db.run("DELETE FROM findings")
        bench.store.db.run("UPDATE turns SET report = '{}'")
    assert bench.overview() != before
    assert reanalyse(bench.store, bench.session().id) == 4
    assert bench.overview() == before
