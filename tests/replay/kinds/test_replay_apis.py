import json
import re

import pytest

from captures.apis import api_of
from captures.exchange import Ending, Stop
from tests.support.apis import CALLERS, COMPLETIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES, SPEAKERS
from tests.support.backend import document
from tests.support.clients import ask, client_errors
from tests.support.command import cli
from tests.support.wire import call, called, result, said, system, user

BY_PATH = {api.path: api for api in SPEAKERS}
MONDAY, TUESDAY = system("Today is Monday, March 2, 2026."), system("Today is Tuesday, March 3, 2026.")
RECORDED = [call(id="recorded_1"), call("set_lamp", {"room": "hall"}, "recorded_2")]
OWN = [call("set_lamp", {"room": "hall"}, "own_2"), call(id="own_1")]


def history_of(api, opening=MONDAY):
    if api.has_calls:
        return [opening, user("Go"), called(*RECORDED), result("shelf 4", "recorded_1"), result("lit", "recorded_2")]
    return [user("Tell me of the sea"), said("Salt."), user("More")]


def record_two_turns(bench, api, session):
    history = history_of(api)
    first = api.stream(calls=RECORDED) if api.has_calls else api.stream("Salt.")
    bench.put(api.request(*history[: 1 + api.has_calls]), first, session, **api.recorded)
    bench.put(api.request(*history), api.stream("Done."), session, **api.recorded)


def agreeing(received):
    if received.path == "/v1/models":
        return document({"data": [{"id": "served"}]})
    if (api := BY_PATH.get(received.path)) is None:
        return document({}, 404)
    is_first = api.has_calls and b"shelf 4" not in received.body
    return api.steps("My own words.", calls=OWN) if is_first else api.steps("Finished.")


def replay(bench, backend, *options):
    backend.reply = agreeing
    arguments = ("--backend", f"b={backend.url}", "--warmup", "0", "--captures", bench.folder, "--json")
    return cli("replay", *options, *arguments)


def sent(backend, api):
    return [received for received in backend.received if received.path == api.path]


def test_each_turn_is_replayed_in_its_own_api(bench, backend):
    for api in SPEAKERS:
        record_two_turns(bench, api, api.name)

    done = replay(bench, backend, "--all")

    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert [(row["outcome"], row["same_decision"], row["findings"]) for row in rows] == [("ok", True, {})] * 10
    for api in SPEAKERS:
        last = sent(backend, api)[-1]
        opening = api_of("POST", api.path).read_request(last.json).messages[0].text
        nonce = re.match(r"\[\d{9}\]\\n", json.dumps(opening)[1:])[0]
        usage = {"stream_options": {"include_usage": True}} if api is COMPLETIONS else {}
        assert json.loads(last.body.decode().replace(nonce, "")) == api.request(
            *history_of(api), model="served", **usage
        )
        assert last.headers["anthropic-version"] == ("2023-06-01" if api is MESSAGES else None)


def test_a_follower_gets_its_own_reply_and_the_recorded_results_under_its_own_ids(bench, backend):
    for api in CALLERS:
        record_two_turns(bench, api, api.name)

    done = replay(bench, backend, "--all", "--follow", "--cache", "verbatim")

    assert done.returncode == 0, done.stderr
    for api in CALLERS:
        second = sent(backend, api)[1]
        _, _, answer, *results = api_of("POST", api.path).read_request(second.json).messages
        assert (answer.text, b"recorded_" in second.body) == ("My own words.", False), api
        by_id = {made.id: made.name for made in answer.calls}
        names = [made.name for made in answer.calls] if api is OLLAMA_CHAT else [by_id[r.call_id] for r in results]
        assert list(zip(names, (r.text for r in results), strict=True)) == [
            ("find_book", "shelf 4"),
            ("set_lamp", "lit"),
        ]


def test_turns_that_depend_on_the_recorded_server_are_named_and_not_sent(bench, backend):
    def record(session, **fields):
        bench.put(RESPONSES.request(**fields), RESPONSES.stream("Hi."), session, **RESPONSES.recorded)

    record("chain")
    record("chain", previous_response_id="resp_1")
    record("kept", conversation={"id": "conv_1"})

    partly, not_at_all = replay(bench, backend, "chain"), replay(bench, backend, "kept")

    assert (partly.returncode, len(sent(backend, RESPONSES))) == (0, 1)
    assert (
        " ".join(partly.stderr.split()).count("1 of the 2 turns of hello cannot be replayed: by previous_response_id")
        == 1
    )
    assert not_at_all.returncode != 0
    assert "by conversation" in " ".join(not_at_all.stderr.split())


@pytest.mark.parametrize(
    ("api", "body", "marked"),
    [
        (RESPONSES, {"input": "a"}, {"input": "[1]\na"}),
        (
            RESPONSES,
            {"input": [user([{"type": "input_image"}])]},
            {"input": [user([{"type": "input_text", "text": "[1]\n"}, {"type": "input_image"}])]},
        ),
        (RESPONSES, {"input": [{"type": "reasoning"}]}, {"input": [user("[1]\n"), {"type": "reasoning"}]}),
        (MESSAGES, {"system": [{"text": "a"}]}, {"system": [{"type": "text", "text": "[1]\n"}, {"text": "a"}]}),
        (MESSAGES, {"messages": [user("a")]}, {"messages": [user("[1]\na")]}),
        (COMPLETIONS, {"prompt": ["a", "b"]}, {"prompt": ["[1]\na", "[1]\nb"]}),
        (COMPLETIONS, {"prompt": [1, 2]}, None),
        (OLLAMA_GENERATE, {"system": "s", "prompt": "a"}, {"system": "[1]\ns", "prompt": "a"}),
    ],
)
def test_the_nonce_opens_the_prompt_however_it_is_written(api, body, marked):
    before = json.loads(json.dumps(body))
    assert api_of("POST", api.path).mark_start(body, "[1]\n") == (marked is not None)
    assert body == (marked or before)


@pytest.mark.usefixtures("offline")
def test_playback_serves_each_client_its_replies_its_cuts_and_its_misses(bench, listen):
    stop = Stop("stall_timeout", "the output stalled")
    for api in SPEAKERS:
        record_two_turns(bench, api, "one")
        begun = api.stream("a", "b")[: -api.closing]
        cut = {"ending": Ending.STOPPED, "stop": stop, **api.recorded}
        bench.put(api.request(user("Stall")), [*begun, begun[-1][:30]], "one", **cut)
    player = listen("playback", "one", "--pace", "instant")

    for api in SPEAKERS:
        assert ask(api, player.url, api.request(*history_of(api, TUESDAY))) == "Done."
        for words, message in (("Stall", stop.message), ("Something new", "no recorded request matches")):
            with pytest.raises(client_errors(), match=message):
                ask(api, player.url, api.request(user(words)))
