"""Subagents and side calls. The prompts and notes of later Hermes versions are stand-ins."""

import json
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import pytest

from captures.ordering import record_in_order
from captures.reanalysis import reanalyse
from captures.store.copying import Scratch, copy_counts
from tachograph.views.facts import Starter
from tests.support.backend import HANG
from tests.support.bench import exchange_of, kinds
from tests.support.command import cli
from tests.support.wire import (
    CHAT,
    ROLE,
    call,
    call_reply,
    called,
    request,
    result,
    said,
    system,
    text_reply,
    tool,
    user,
)

GOAL = "Count the atlases on the top shelf"
MARKED = system("You are a focused subagent.")
FAILURE = {"error": "no such shelf"}
both_ways = pytest.mark.parametrize("session", [None, "named"])


def delegating(bench, arguments=None, name="delegate_task", session=None, opening="Survey", **fields):
    made = call(name, arguments or {"goal": GOAL}, f"call_{opening}")
    body = request(system("Lead."), user(opening), tools=[tool(name), tool("find_book")])
    return bench.put(body, call_reply(made), session, **fields), made, body


def plain(*messages, **fields):
    return {"model": "m", "messages": list(messages), **fields}


@both_ways
@pytest.mark.parametrize(
    ("name", "arguments", "prompt"),
    [
        ("delegate_task", {"goal": GOAL}, MARKED),
        ("delegate_task", {"goal": GOAL}, system("A later version's words.")),
        ("delegate_task", {"tasks": [{"goal": "Other"}, {"goal": GOAL}]}, MARKED),
        ("delegate_task", {"tasks": json.dumps([{"goal": GOAL}])}, MARKED),
        ("delegate_task", f'{{"goal": "{GOAL}",', MARKED),
        ("task", {"description": "Count", "prompt": GOAL}, system("Lead.")),
        ("spawn_agent", {"message": GOAL}, system("Help.")),
        ("librarian", {"input": GOAL}, system("Help.")),
    ],
)
def test_a_subagent_joins_the_call_that_gave_its_task(bench, session, name, arguments, prompt):
    parent, _, _ = delegating(bench, arguments, name, session)
    first = bench.put(request(prompt, user(GOAL)), call_reply(), session)
    second = bench.put(request(prompt, user(GOAL), called(call()), result(FAILURE)), session=session)
    assert {(one.session, one.role) for one in (first, second)} == {(parent.session, "subagent")}
    before = bench.overview()
    assert [turn.started_by for turn in before.turns] == [None, Starter(1, name, "call_Survey"), None]
    assert [turn.previous_turn for turn in before.turns] == [None, None, 2]
    assert [turn.starts_conversation for turn in before.turns] == [True, True, False]
    reanalyse(bench.store, parent.session)
    assert bench.overview() == before


def test_a_subagent_in_the_background_counts_towards_its_parents_cap(bench):
    _, made, body = delegating(bench)
    history = [*body["messages"], called(made), result({"status": "dispatched"}, made["id"])]
    bench.put(request(*history), text_reply("Started."))
    bench.put(request(MARKED, user(GOAL)), call_reply())
    assert bench.guarded(request(MARKED, user(GOAL), called(call()), result(FAILURE)), max_errors=0).code == "error_cap"
    assert bench.guarded(request(*history, said("Started."), user("Well?")), max_errors=0).code == "error_cap"


def test_two_parents_at_once_each_get_their_own(bench):
    given = [{"goal": "Count"}, {"goal": GOAL, "context": "In the attic"}, {"goal": GOAL, "context": "In the hall"}]
    parents = [delegating(bench, arguments, opening=f"P{n}")[0].session for n, arguments in enumerate(given)]
    for parent, arguments in reversed(list(zip(parents, given, strict=True))):
        prompt = system(f"{MARKED['content']}\n{arguments.get('context')}")
        assert bench.put(request(prompt, user(arguments["goal"]))).session == parent


@pytest.mark.parametrize(
    "stranger",
    [
        request(MARKED, user("Another task")),
        plain(user(GOAL)),
        plain(system("Be kind."), user(GOAL)),
        request(system("Lead."), user(GOAL), tools=[tool("delegate_task")]),
    ],
)
def test_a_stranger_does_not_join(bench, stranger):
    assert delegating(bench)[0].session != bench.put(stranger).session


def test_a_task_starts_one_subagent_and_not_a_day_later(bench):
    parent = delegating(bench, {"tasks": [{"goal": GOAL}] * 2})[0].session
    assert bench.put(request(MARKED, user(GOAL)), started_at=time.time() + 86400).session != parent
    assert [bench.put(request(MARKED, user(GOAL))).session == parent for _ in range(3)] == [True, True, False]


def test_a_search_for_the_same_words_starts_nothing(bench):
    assert delegating(bench, {"query": GOAL}, "search")[0].session != bench.put(request(user(GOAL))).session


def test_the_side_calls_of_a_subagent_belong_to_its_session(bench):
    parent = delegating(bench)[0].session
    bench.put(request(MARKED, user(GOAL)), call_reply(call(id="call_first_of_two"), call(id="call_second_of_two")))
    bench.put(request(user("A bystander")))
    asides = [
        plain(system("You name chat sessions."), user(GOAL)),
        plain(user("You are a summarization agent.\n[TOOL RESULT call_first_of_two]: 4")),
        plain(user("Condense these steps: call_first_of_two gave 4, and call_second_of_two gave 5")),
    ]
    found = [(one.session, one.role) for one in map(bench.put, asides)]
    assert found == [(parent, "title"), (parent, "compression"), (parent, "compression")]


@pytest.mark.parametrize("summary", ["Two shelves are counted. " * 5, "Two done."])
def test_a_subagent_goes_on_from_the_summary_that_replaces_its_history(bench, summary):
    parent = delegating(bench, {"prompt": GOAL}, "task")[0].session
    bench.put(request(system("Lead."), user(GOAL)), call_reply())
    bench.put(request(user("top")))
    prompt = system("You are a context summarization agent. You are given a conversation.")
    bench.put(plain(prompt, user(f"[User]: {GOAL}\n\n[Assistant]: On it"), stream=True), text_reply(summary))
    bench.put(request(system("Lead."), user("So far?"), said(summary), user("Go on")))
    turns = bench.overview(parent).turns
    assert [turn.role for turn in turns] == ["main", "subagent", "compression", "subagent"]
    assert (turns[3].previous_turn, turns[3].conversation) == (2, turns[1].id)


def test_a_streak_of_calls_survives_another_subagents_turns(bench):
    delegating(bench, {"tasks": [{"goal": "A"}, {"goal": "B"}]})
    histories, stop = {goal: [MARKED, user(goal)] for goal in "AB"}, None
    for step in range(4):
        for goal, history in histories.items():
            made = call(arguments={"title": goal}, id=f"{goal}{step}")
            stop = bench.guarded(request(*history), call_reply(made), max_repeats=2)
            history += [called(made), result(f"shelf {step}", made["id"])]
    assert "3 identical calls" in stop.reason


ONLY_A_TITLE = {"type": "json_schema", "json_schema": {"schema": {"properties": {"title": {"type": "string"}}}}}
LATER_HERMES = plain(system("You name chat sessions. Answer in JSON."), user("Find Dune"))
OPENCODE = plain(
    system("You are a title generator."), user("Generate a title for this conversation:"), user("Find Dune")
)
BY_SHAPE = [
    plain(system("Think up a title for it."), user("<request>Find Dune</request>"), stream=True),
    plain(system("Nomme-la."), user("Find Dune"), response_format=ONLY_A_TITLE),
]


@both_ways
@pytest.mark.parametrize("title", [LATER_HERMES, OPENCODE, *BY_SHAPE])
def test_a_title_is_not_a_turn(bench, session, title):
    agent = bench.put(request(user("Find Dune")), session=session).session
    aside = bench.put(title, session=session)
    assert (aside.session, aside.role, bench.session().turns) == (agent, "title", 1)


@pytest.mark.parametrize("title", [LATER_HERMES, OPENCODE])
def test_a_title_that_comes_first_is_joined_by_its_own_agent(bench, title):
    pairs = [{bench.put(title).session, bench.put(request(user("Find Dune"))).session} for _ in range(2)]
    assert [len(pair) for pair in pairs] == [1, 1]
    assert pairs[0] != pairs[1]


@pytest.mark.parametrize(
    "body",
    [
        plain(user("Find Dune")),
        plain(system("Be kind."), user("Find Dune")),
        plain(system("Give a short, descriptive title to each poem."), user("Find Dune, said the wind")),
        plain(system("You are a title generator."), user("A poem")),
        plain(user("A poem"), response_format=ONLY_A_TITLE),
        plain(system("You are a summarization agent."), user("A report")),
        plain(user("Summarise this error in call_first_of_two")),
        plain(user("Hi"), said("Hello."), user("Review the conversation above")),
        request(system("Hand long jobs to a focused subagent, with a title."), user("Find Dune")),
    ],
)
def test_a_real_turn_is_no_side_call(bench, body):
    agent = bench.put(request(user("Find Dune")), call_reply(call(id="call_first_of_two"))).session
    other = bench.put(body)
    assert (other.role, other.session == agent) == ("main", False)


SAME = "[hermes note: byte-identical to the result of (tool_call_id c0).]"
THIRD, FOURTH = (f"\n\n[hermes note: that makes {count} such calls.]" for count in (3, 4))


@pytest.mark.parametrize(
    ("results", "is_repeated", "status"),
    [
        (['{"a": 1}', '{"a": 1}', '{"a": 1}' + THIRD], True, "ok"),
        (['{"a": 1}', SAME, SAME + THIRD], True, "ok"),
        (['{"a": 1}', SAME, SAME + THIRD, f"{SAME}\n[It is in a file.]{FOURTH}"], True, "ok"),
        ([json.dumps(FAILURE), SAME, SAME + THIRD], True, "failed"),
        (['{"a": 1}', SAME, '{"a": 2}', SAME], False, "ok"),
    ],
)
def test_a_repeated_call_is_seen_through_the_notes_of_later_versions(bench, results, is_repeated, status):
    history = [user("Find Dune")]
    for turn, text in enumerate(results):
        bench.put(request(*history), call_reply(call(id=f"c{turn}")))
        history += [called(call(id=f"c{turn}")), result(text, f"c{turn}")]
    assert ("repeated_call" in kinds(bench.put(request(*history)))) == is_repeated
    assert set(bench.statuses()) == {status}


def test_show_and_reports_mark_new_conversations_and_models(bench, tmp_path):
    _, made, body = delegating(bench, session="s")
    bench.put(request(MARKED, user(GOAL), model="small"), session="s")
    bench.put(request(*body["messages"], called(made), result("ok", made["id"]), model="large"), session="s")
    bench.put(request(user("Something else"), model="large"), session="s")
    assert [turn.previous_model for turn in bench.overview().turns] == [None, "m", "m", None]
    started = "new subagent, started by delegate_task (call_Survey) of turn 1; the model changes from m to small"
    shown = cli("show", "s", "--captures", bench.folder, env={"COLUMNS": "200"}).stdout
    for row in ("1 new conversation 1, 3", f"2 {started} 2", "3 follows turn 1; the model changes from m to large"):
        assert row in " ".join(shown.split())
    assert started in " ".join(cli("show", "s", "--turn", "2", "--captures", bench.folder).stdout.split())
    cli("report", "s", "-o", tmp_path / "report.html", "--captures", bench.folder)
    assert started in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("asked", "answer"), [("Find Dune", "Here it"), ("And Emma?", "Here it is.")])
def test_a_second_title_stays_with_its_agent(bench, asked, answer):
    agent = bench.put(request(user("Find Dune")), text_reply("Here it is.")).session
    bench.put(request(user("A bystander")))
    prompt = system("Write a short, descriptive title.")
    for subject in ("Find Dune\n\nAssistant: Here it is.", f"{asked}\n\nAssistant: {answer}"):
        assert bench.put(plain(prompt, user(f"User: {subject}"))).session == agent


@pytest.mark.parametrize("asked", ["And Emma?", "Emma? " * 200])
def test_a_second_title_that_cuts_its_quotations_short_stays_with_its_agent(bench, asked):
    prompt, answer = system("Write a short, descriptive title."), "It is out. " * 100
    agent = bench.put(request(user("Find Dune")), text_reply("Here it is.")).session
    bench.put(request(user("Find Dune"), said("Here it is."), user(asked)), text_reply(answer))
    bench.put(request(user("A bystander")))
    assert bench.put(plain(prompt, user(f"User: {asked[:500]}\n\nAssistant: {answer[:500]}"))).session == agent


@pytest.mark.parametrize("subject", ["Find Dune", "And Emma?"])
def test_a_second_title_without_an_answer_joins_its_agent_at_the_next_turn(bench, subject):
    agent = bench.put(request(user("Find Dune")), text_reply("Here it is.")).session
    bench.put(LATER_HERMES)
    other = bench.put(plain(system("You name chat sessions."), user("A stranger's words"))).session
    bench.put(plain(system("You name chat sessions."), user(subject)))
    record_in_order(bench.store, exchange_of(request(user("Find Dune"), said("Here it is."), user("And Emma?"))), None)
    assert set(bench.store.catalog.every()) == {agent, other}
    assert [turn.role for turn in bench.overview(agent).turns] == ["main", "title", "title", "main"]


@both_ways
@pytest.mark.parametrize("prompt", [MARKED, system("Lead.")])
def test_subagents_that_start_early_join_their_parents_and_count_towards_the_cap(bench, session, prompt):
    goals = {"Attic": f"{GOAL} of the attic", "Hall": f"{GOAL} of the hall"}
    parents, histories = {}, {}
    for opening, goal in goals.items():
        made = call("task", {"prompt": goal}, f"call_{opening}")
        body = request(system("Lead."), user(opening), tools=[tool("task")])
        parents[opening] = exchange_of(body, call_reply(made), named_session=session and opening)
        histories[opening] = request(*body["messages"], called(made), result("Done.", made["id"]))
        record_in_order(bench.store, replace(parents[opening], ending=None), None)
    stranger, cache = bench.put(request(user("A bystander"))).session, Scratch()
    for opening, goal in goals.items():
        made = call(id=f"call_in_{opening}")
        bench.put(request(prompt, user(goal)), call_reply(made), session and opening)
        early = bench.put(
            request(prompt, user(goal), called(made), result(FAILURE, made["id"])), session=session and opening
        )
        copy_counts(bench.store, cache, early.session)

    for opening, parent in parents.items():
        own = record_in_order(bench.store, parent, None).session
        turns = bench.overview(own).turns
        assert [turn.role for turn in turns] == ["main", "subagent", "subagent"]
        assert turns[1].started_by == Starter(1, "task", f"call_{opening}")
        copy_counts(bench.store, cache, own)
        assert len(cache.derived.failed_calls(own)) == 1
        assert bench.guarded(histories[opening], session=session and opening, max_errors=0).code == "error_cap"
    sessions = bench.store.catalog.every()
    assert (len(sessions), stranger in sessions) == (3, True)
    cache.close()


def test_a_subagent_that_starts_before_its_parents_reply_has_ended_joins_it(serve, backend):
    backend.reply = lambda got: text_reply() if GOAL.encode() in got.body else [ROLE, HANG]
    proxy = serve()
    with closing(HTTPConnection(proxy.url.removeprefix("http://"))) as parent:
        parent.request("POST", CHAT, json.dumps(request(user("Survey"), tools=[tool("delegate_task")])))
        assert parent.getresponse().status == 200
        assert proxy.send(request(MARKED, user(GOAL))).status == 200
        proxy.exchanges()
    first, second = proxy.exchanges(2)
    assert (first.session, {first.role, second.role}) == (second.session, {"main", "subagent"})


@pytest.mark.parametrize(("state", "status"), [("completed", "ok"), ("running", "ok"), ("error", "failed")])
def test_opencodes_task_is_judged_by_its_state(bench, state, status):
    _, made, body = delegating(bench, {"prompt": GOAL}, "task")
    text = f'<task id="ses_1" state="{state}">\nError: the shelf is gone\n</task>'
    bench.put(request(*body["messages"], called(made), result(text, made["id"])))
    assert bench.statuses() == [status]
