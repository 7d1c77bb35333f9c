import json
import random
import sqlite3
from contextlib import closing

import pytest

from captures.reanalysis import reanalyse
from captures.search import texts
from captures.search.hits import search
from captures.search.indexing import index_steps
from captures.search.words import Query, terms_of
from captures.store.filters import EVERY_SESSION
from captures.store.runs import Run
from captures.store.upkeep import damage, prune, remove
from tests.captures.search.test_words import CASES
from tests.support.apis import CALLERS, COMPLETIONS, OLLAMA_GENERATE, RESPONSES
from tests.support.command import cli, cli_json
from tests.support.wire import call, call_reply, called, event, request, result, said, system, text_reply, user


def index(bench):
    return sum(index_steps(bench.store))


def hits(bench, words, limit=100):
    return search(bench.store, Query(words), limit, EVERY_SESSION).hits


def found(bench, *queries):
    """The same whether the turns are read directly or from the index."""

    def answers():
        return [[(hit.session, hit.turn, hit.place) for hit in hits(bench, words)] for words in queries]

    direct = answers()
    index(bench)
    assert (bench.store.index.count_waiting(), answers()) == (0, direct)
    return direct


def rows(bench, table):
    return bench.store.db.value(f"SELECT count(*) FROM {table}")


def test_the_index_gives_what_the_words_say_in_any_script(bench):
    for number, (text, _, _) in enumerate(CASES):
        bench.put(request(user(text)), session=str(number))
    index(bench)
    for number, (_, finding, missing) in enumerate(CASES):
        assert [w for w in finding + missing if str(number) in [hit.session for hit in hits(bench, w)]] == finding


@pytest.mark.parametrize("api", CALLERS, ids=str)
def test_each_text_is_found_once_at_the_turn_that_brought_it(bench, api):
    made, history = call(arguments='{"title": "Dune\\nMessiah \\u00e9"}'), [system("be brief"), user("which book")]
    bench.put(api.request(*history), api.stream("looking", calls=[made], reasoning="pondering"), "s", **api.recorded)
    again = call(arguments='{"title":"Dune\\nMessiah é"}')
    history += [called(again) | {"content": "looking"}, result(json.dumps({"error": "shelf\nempty"}))]
    bench.put(api.request(*history), api.stream("sorry"), "s", **api.recorded)
    history += [said("sorry"), user("again")]
    for _ in range(2):
        bench.put(api.request(*history), [b'{"error": "backend exploded"}'], "s", status=500, path=api.path)
    queries = ("brief", "which", "pondering", "looking", "messiah é", "find_book empty", "sorry", "again")
    places = [(1, "system"), (1, "user"), (1, "reasoning"), (1, "assistant"), (1, "arguments"), (2, "result")]
    assert found(bench, *queries, "exploded", "brief which") == [
        *([("s", *place)] for place in [*places, (2, "assistant"), (3, "user")]),
        [("s", 4, "error"), ("s", 3, "error")],
        [],
    ]


@pytest.mark.parametrize("api", [COMPLETIONS, OLLAMA_GENERATE], ids=str)
def test_a_bare_prompt_is_indexed_by_what_it_adds(bench, api):
    opening = "Once upon a time there was a fox"
    for prompt, reply in ((opening, " that ran"), (f"{opening} that ran far away", " home")):
        bench.put({"model": "m", "prompt": prompt}, api.stream(reply), "s", **api.recorded)
    assert found(bench, "fox", "ran", "far") == [[("s", 1, "user")], [("s", 1, "assistant")], [("s", 2, "user")]]


def test_history_that_the_server_holds_is_no_text(bench):
    for words, state in (("first", {}), ("second", {"previous_response_id": "resp_1"})):
        bench.put(RESPONSES.request(user(words), **state), RESPONSES.stream("Yes"), "s", **RESPONSES.recorded)
    assert found(bench, "second", "earlier", "yes") == [[("s", 2, "user")], [], [("s", n, "assistant") for n in (2, 1)]]


def test_a_shared_text_is_kept_once_and_a_repeated_result_is_found_each_time(bench):
    for session in "ab":
        history = [system("shared rules"), user("go")]
        for turn in range(3):
            bench.put(request(*history), call_reply(made := call(id=f"c{turn}")), session)
            history += [called(made), result("disk full", f"c{turn}")]
        # Compressed, and with a system prompt that has changed.
        bench.put(request(system("new rules"), user("summary"), *history[-4:]), text_reply("done"), session)
    shared, full = found(bench, "shared", "full")
    assert shared == [("b", 1, "system"), ("a", 1, "system")]
    assert full == [(session, turn, "result") for session in "ba" for turn in (4, 3, 2)]
    assert rows(bench, "texts") == 7


def test_a_replay_adds_only_what_its_models_said_and_a_trial_keeps_each_try(bench):
    def converse(session, answer, model="m", **fields):
        history = [user("needle asked")]
        bench.put(request(*history, model=model), text_reply(answer), session, **fields)
        history += [said("needle recorded"), user("needle again")]
        bench.put(request(*history, model=model), text_reply(answer), session, **fields)

    bench.store.runs.save(Run("run-t", "trial", 0, None, None, {"has_an_agent": True}))
    converse("own", "needle recorded")
    for repeat in "12":
        converse(f"try{repeat}", "needle recorded", run="run-t")
    for model, repeat in ("a1", "a2", "b1", "b2"):
        converse(model + repeat, "needle replayed", model, run="run-r")
    whole = [(2, "user"), (2, "assistant"), (1, "user"), (1, "assistant")]
    assert found(bench, "needle") == [
        [
            *(("own", *place) for place in whole),
            *((session, turn, "assistant") for session in ("b2", "a2") for turn in (2, 1)),
            *((session, *place) for session in ("try2", "try1") for place in whole),
        ]
    ]
    remove(bench.store, ["own", "try1", "try2"], [])
    assert found(bench, "asked") == [[("b2", 1, "user")]]


def test_words_far_apart_in_a_very_long_text_and_common_words(bench, monkeypatch):
    monkeypatch.setattr("captures.store.index._FEW_TEXTS", 2)
    bench.put(request(user(" ".join(["alpha", *(f"w{n}" for n in range(160_000)), "omega"]))), session="long")
    for number in range(5):
        bench.put(request(user(f"alpha {number}")), session=str(number))
    assert found(bench, "omega alpha w80000", "omega zeta") == [[("long", 1, "user")], []]
    assert [hit.session for hit in hits(bench, "alpha", 3)] == ["4", "3", "2"]
    assert hits(bench, "omega")[0].snippet.endswith(" w159999 omega")


def test_a_turn_in_flight_and_one_that_was_derived_afresh_are_found(bench):
    bench.put(request(user("ended")), session="s")
    bench.put(request(user("streaming")), session="s", ending=None)
    index(bench), reanalyse(bench.store, "s")
    assert found(bench, "ended", "streaming") == [[("s", 1, "user")], [("s", 2, "user")]]
    assert (rows(bench, "texts"), rows(bench, "mentions"), list(damage(bench.store))) == (2, 2, [])


def filled(bench, sessions, words=400):
    chance = random.Random(1)
    for number in range(sessions):
        text = " ".join(f"w{chance.getrandbits(40)}" for _ in range(words))
        bench.put(request(system("rules"), user(f"only{number} {text}")), session=f"s{number}", started_at=1e9 + number)
        index(bench)


def test_removing_takes_its_texts_out_and_leaves_the_shared_ones(bench):
    def traces():
        stored = (bench.folder / "captures.db").read_bytes()
        terms = [(terms_of(f"only{n}")[0] | 0x80808080).to_bytes(4) for n in range(6)]
        return [trace for trace in [b"only", *terms] if trace in stored]

    filled(bench, 6)
    bench.store.db.checkpoint(wait=True)
    assert bench.store.location.is_shared or set(traces()) - {b"only"}
    remove(bench.store, ["s1", "s4"], [])
    gone, kept, shared = found(bench, "only1", "only2", "rules")
    assert (gone, len(kept), len(shared), rows(bench, "texts"), list(damage(bench.store))) == ([], 1, 4, 6, [])
    remove(bench.store, ["s0", "s2", "s3", "s5"], [])
    assert [rows(bench, "texts"), rows(bench, "mentions"), list(damage(bench.store))] == [0, 0, []]
    assert bench.store.location.is_shared or traces() == []


def test_pruning_to_a_size_counts_on_what_the_index_will_free(bench):
    filled(bench, 12, words=3000)
    most = bench.store.db.used_bytes() * 7 // 10
    removal = prune(bench.store, before=None, max_bytes=most)
    assert bench.store.db.used_bytes() <= most
    assert 4 <= len(removal.sessions) <= 5


@pytest.mark.sqlite_only
def test_a_damaged_index_is_named_and_built_again(bench):
    filled(bench, 3)
    with closing(sqlite3.connect(bench.folder / "captures.db")) as connection, connection:
        connection.execute("UPDATE words_data SET block = zeroblob(length(block)) WHERE id > 10")
    where = ("--captures", bench.folder)
    cli("verify", *where, status=1), cli("verify", "--repair", *where), cli("verify", *where, status=0)
    assert [hit["session"] for hit in cli_json("search", "only1", *where)] == ["s1"]
    assert bench.store.index.count_waiting() == 0


def test_snippets_are_masked_wherever_the_credential_is_given_away(bench):
    key, password = "sk-" + "made1up2" * 6, "hunter" + "22zebra9"
    for session, filler in (("short", ""), ("long", "filler " * 5000)):
        history = [user(f"{filler}\nDB_PASSWORD={password}{session}\n"), said("ok")]
        bench.put(request(*history, user(f"{'a ' * 60}{key} needle {password}{session} end")), session=session)
    index(bench)
    assert [hit.snippet.partition("a [")[2] for hit in hits(bench, "needle")] == ["masked] needle [masked] end"] * 2
    assert ["made1up2" in hit.snippet or "[masked] needle" not in hit.snippet for hit in hits(bench, key)] == [
        False
    ] * 2


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("teller", ["message", "reasoning", "tool"])
def test_a_snippet_masks_a_password_of_letters_that_any_text_of_its_session_gives_away(bench, teller, is_indexed):
    told = {teller: f"DB_PASSWORD={(password := 'zebra' + 'crossing')}"}
    history = [system("filler " * 5000), user(told.get("message", "Hello"))]
    tools = [{"type": "function", "function": {"name": "login", "description": told.get("tool", "")}}]
    bench.put(request(*history, tools=tools), [event({"reasoning": told.get("reasoning", "")}), *text_reply()], "s")
    bench.put(request(*history, said("Fine."), user(f"needle {password} end"), tools=tools), session="s")
    if is_indexed:
        index(bench)
    assert [hit.snippet for hit in hits(bench, "needle")] == ["needle [masked] end"]


def test_a_clock_in_the_system_prompt_has_no_history_looked_at_again(bench, monkeypatch):
    sizes, split, history = [], texts.split_digests, [user("Read every file")]
    monkeypatch.setattr(texts, "split_digests", lambda joined: sizes.append(len(split(joined))) or split(joined))
    for turn in range(12):
        made = call(id=f"call_{turn:012}")
        bench.put(request(system(f"It is minute{turn}"), *history), call_reply(made), session="s")
        history += [called(made), result(f"page{turn}", made["id"])]
    assert found(bench, "minute7", "page3", "every") == [[("s", 8, "system")], [("s", 5, "result")], [("s", 1, "user")]]
    assert max(sizes) == 1
