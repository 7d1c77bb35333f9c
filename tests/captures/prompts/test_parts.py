"""The parts of a prompt, as `explain` gives them."""

import json
import random
from collections import Counter

import pytest

from captures.apis import CHAT, api_of
from captures.prompts import sizes, stored
from captures.prompts.parts import Counted, estimated_prompt
from captures.prompts.sizes import request_sizes
from captures.sessions.conversation import Conversation
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts
from tests.support.apis import CALLERS, MESSAGES, OLLAMA_CHAT, RESPONSES, SPEAKERS
from tests.support.backend import document
from tests.support.command import cli, cli_json
from tests.support.model_servers import ROUTES, answering
from tests.support.ports import reserved_port
from tests.support.recordings import record_long_session
from tests.support.wire import call, call_reply, called, request, result, said, system, text_reply, usage, user


def words(count):
    """That many tokens, by the estimate."""
    return " ".join(["tide"] * count)


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
BOOK, LAMP = call("find_book", id="a"), call("set_lamp", {"room": "hall"}, "b")
HISTORY = [system(words(1000)), user(words(200)), called(BOOK, LAMP), result(words(3000), "a"), result(words(500), "b")]


def split(body, count=0, api=CHAT, **flags):
    read = api.read_request(body)
    prompt = estimated_prompt(request_sizes(read), Counted(1, count, **flags), forbids_calls=read.tool_choice == "none")
    assert prompt.tokens == count or not count
    return Counter(
        {part.name or part.part.value: part.tokens for part in prompt.parts if part.part != "tool"}
    ) + Counter(tool=prompt.tokens_of("tool"))


def explained(bench, *options):
    return cli_json("explain", "--captures", bench.folder, *options)


def by_key(parts):
    return {(part["part"], part["name"]): part["tokens"] for part in parts}


@pytest.mark.parametrize("speaker", CALLERS, ids=str)
def test_every_api_gives_the_parts_that_chat_does(speaker):
    parts, in_chat = split(speaker.request(*HISTORY), api=api_of("POST", speaker.path)), split(request(*HISTORY))
    names = ("system", "user", "find_book", "set_lamp")
    assert [parts[name] for name in names] == [in_chat[name] for name in names] == [1000, 200, 3000, 500]
    assert parts["tool"] == in_chat["tool"] > 0


@pytest.mark.parametrize("speaker", SPEAKERS, ids=str)
def test_the_parts_add_up_to_the_count_of_every_api(bench, speaker):
    bench.put(speaker.request(user(words(40))), speaker.stream("Fine."), **speaker.recorded)
    found = explained(bench)
    assert sum(part["tokens"] for part in found["prompt"]) == found["prompt_tokens"] == 100
    assert all(part["is_estimate"] for part in found["prompt"])


@pytest.mark.parametrize("count", [1, 7, 4999, 5003, 1_000_003])
def test_the_shares_hold_at_any_count(count):
    parts, estimates = split(request(*HISTORY), count), split(request(*HISTORY))
    assert all(abs(parts[name] - count * size / estimates.total()) <= 1 for name, size in estimates.items())


def test_the_last_main_turn_is_shown_or_the_one_that_is_asked_for(bench):
    bench.put(request(*HISTORY[:2]), call_reply(BOOK, LAMP, usage=usage(1400, 9)), "s")
    bench.put(request(*HISTORY), text_reply(usage=usage(5000, 9)), "s")
    last, first = explained(bench), explained(bench, "--turn", "1")
    assert [(one["prompt_turn"], one["prompt_tokens"]) for one in (last, first)] == [(2, 5000), (1, 1400)]
    assert by_key(last["prompt"])["result", "find_book"] == pytest.approx(3000, rel=0.02)
    assert {part for part, _ in by_key(first["prompt"])} == {"system", "tool", "user", "template"}
    assert Counter(by_key(last["prompt_totals"])) == Counter(by_key(last["prompt"])) + Counter(by_key(first["prompt"]))


def test_no_count_leaves_estimates_and_says_so(bench):
    bench.put(request(*HISTORY))
    found = explained(bench)
    assert (found["prompt_tokens"], by_key(found["prompt"])["system", None]) == (None, 1000)
    assert "No count came" in cli("explain", "--captures", bench.folder).stdout


def test_a_count_that_leaves_out_cached_tokens_is_made_whole(bench):
    bench.put(request(*HISTORY), text_reply(usage=usage(100, 2, cached=4900)))
    assert sum(by_key(explained(bench)["prompt"]).values()) == 5000


def test_a_cut_prompt_is_said_to_be_cut_and_no_time_is_put_on_its_tools(bench):
    bench.put(request(*HISTORY), text_reply(usage=usage(2048, 2)), times=[20, 20, 21])
    found = explained(bench)
    assert sum(by_key(found["prompt"]).values()) == 2048
    assert found["unused_tools"] is None or found["unused_tools"]["seconds"] is None
    assert "read only 2,048 of ~4,9" in cli("explain", "--captures", bench.folder).stdout


def test_tools_that_the_model_never_saw_take_no_tokens():
    assert split(request(*HISTORY), 4800, tools_ignored=True)["tool"] == 0
    body = request(user("hello"), tool_choice="none")
    assert (split(body, 60)["tool"], split(body, 200)["tool"] > 100) == (0, True)


@pytest.mark.parametrize(
    ("count", "image", "text"), [(0, 800, 1000), (1800, 800, 990), (5000, 3970, 1020), (1050, 130, 910)]
)
def test_an_image_takes_what_the_text_leaves_whatever_its_bytes(count, image, text):
    parts = split({"messages": [user([{"type": "text", "text": words(1000)}, IMAGE])]}, count)
    assert (parts["image"], parts["user"]) == pytest.approx((image, text), abs=10)


def test_images_are_known_in_every_api():
    bodies = {
        MESSAGES: {"messages": [user([{"type": "image", "source": {"data": "QUJD"}}])]},
        RESPONSES: {"input": [user([{"type": "input_image", "image_url": "data:,QUJD"}])]},
        OLLAMA_CHAT: {"messages": [user("") | {"images": ["QUJD"]}]},
    }
    assert [split(body, api=api_of("POST", one.path))["image"] for one, body in bodies.items()] == [800] * 3


def test_history_that_the_server_holds_takes_the_rest():
    body = {"previous_response_id": "r1", "input": words(100)}
    parts = split(body, 9000, api_of("POST", RESPONSES.path))
    assert (parts["user"], parts["history that the server holds"]) == (100, 8892)


@pytest.mark.parametrize(("count", "reasoning"), [(0, 1000), (1150, 1000), (3150, 3000), (150, 0)])
def test_reasoning_counts_as_far_as_the_template_kept_it(count, reasoning):
    earlier, latest = said(f"<think>{words(2000)}</think>Yes."), called(BOOK) | {"reasoning_content": words(1000)}
    body = {"messages": [user(words(50)), earlier, user(words(40)), latest, result("4", "a")]}
    assert split(body, count)["reasoning"] == pytest.approx(reasoning, rel=0.02)


def test_each_message_is_sized_once_and_few_requests_are_read(bench, monkeypatch):
    record_long_session(bench, "long", 60)
    sized, read, add, stored_request = [], [], sizes._add, stored.stored_request
    monkeypatch.setattr(sizes, "_add", lambda *arguments: (sized.append(1), add(*arguments))[1])
    monkeypatch.setattr(stored, "stored_request", lambda *arguments: (read.append(1), stored_request(*arguments))[1])

    prompts = session_facts(bench.store, "long", Privacy()).prompts

    assert [sum(one.tokens.values()) for one in prompts.by_turn] == [900 * turn for turn in range(1, 61)]
    assert (len(sized), len(read) < 20) == (119, True)


def test_a_history_that_changes_anywhere_is_sized_as_it_is_afresh():
    chooser, history, messages = random.Random(0), sizes.HistorySizes(), []

    def step(number):
        size, made = chooser.randrange(1, 50), call(chooser.choice("abc"), id=f"c{number}")
        if chooser.random() < 0.3:
            return [said(f"<think>{words(size)}</think>{size}"), user(words(size))]
        return [called(made), result("the same", made["id"])]

    for _ in range(200):
        number = chooser.randrange(len(messages) // 2 + 1)
        messages[2 * number : chooser.choice([2 * number + 2] * 30 + [None])] = step(number)
        messages += step(len(messages) // 2)
        conversation = Conversation.of(CHAT.read_request(request(*messages)))
        expected = Counter()
        for message, key in sizes.keys_of(conversation):
            sizes._add(expected, message, key)
            if message.role == "user":
                expected[sizes.EARLIER_REASONING] += expected.pop(sizes.REASONING)
        assert history.read(conversation) == expected


def test_each_turn_of_the_session_is_as_it_is_alone_when_tools_and_history_change(bench):
    more = [{"type": "function", "function": {"name": "long", "description": words(2000)}}]
    again = call(id="c")
    shortened = [system(words(300)), *HISTORY[1:3], result("gone", "a"), HISTORY[4], called(again), result("5", "c")]
    turns = [
        (request(*HISTORY[:2]), call_reply(BOOK, LAMP, usage=usage(1400, 9))),
        (request(*HISTORY), call_reply(again, usage=usage(4950, 9))),
        (request(*shortened), text_reply(usage=usage(1300, 9))),
        (request(*shortened, said("Fine."), user("More"), tools=more), text_reply(usage=usage(3200, 9))),
    ]
    for body, reply in turns:
        bench.put(body, reply, "s")
    alone = (Counter(by_key(explained(bench, "--turn", str(turn))["prompt"])) for turn in range(1, 5))
    assert Counter(by_key(explained(bench)["prompt_totals"])) == sum(alone, Counter())


def test_the_chart_is_in_the_turn_and_in_the_report_and_redaction_drops_made_up_names(bench, tmp_path):
    made_up = call("<b>my_secret_plan", id="a")
    bench.put(request(user("hello")), call_reply(made_up, usage=usage(200, 9)), "s")
    bench.put(request(user("hello"), called(made_up), result("4", "a")), text_reply(usage=usage(230, 9)), "s")
    assert "█" in cli("show", "--turn", "2", "--captures", bench.folder).stdout.partition("What fills the prompt")[2]
    page = tmp_path / "report.html"
    cli("report", "s", "-o", page, "--captures", bench.folder, status=0)
    assert all(mark in page.read_text() for mark in ("prompt of turn 2", "tool schemas: ~", "were never called"))
    assert "<b>my_secret" not in page.read_text()
    for options in ((), ("--turn", "2")):
        found = explained(bench, "--redact", *options)
        assert {("tool", "find_book"), ("result", "[redacted]")} <= by_key(found["prompt"]).keys()
        assert "my_secret_plan" not in json.dumps(found)


def counting(received):
    """A llama-server with a token for each word, whose template drops reasoning."""
    path = received.path.partition("?")[0]
    if path == "/apply-template":
        tools = [f"tool {tool['function']['name']}" for tool in received.json.get("tools", [])]
        texts = [f"{one['role']} {one['content'] or ''}" for one in received.json["messages"]]
        return document({"prompt": " ".join(["start", *tools, *texts])})
    if path == "/tokenize":
        return document({"tokens": [1] * len(received.json["content"].split())})
    return document(ROUTES["llama.cpp"][path])


EXACT = {("system", None): 1000, ("user", None): 200, ("result", "find_book"): 3000, ("result", "set_lamp"): 500}
EXACT |= {("tool", "find_book"): 2, ("tool", "set_lamp"): 2, ("template", None): 6}


def test_a_backend_makes_the_parts_exact_unless_its_count_is_another(bench, backend):
    backend.reply = counting
    history = [*HISTORY[:2], HISTORY[2] | {"reasoning_content": words(70)}, *HISTORY[3:]]
    bench.put(request(*history), text_reply(usage=usage(4710, 2)), "same")
    bench.put(request(*history), text_reply(usage=usage(9420, 2)), "other")
    same, other = (explained(bench, name, "--backend", backend.url)["prompt"] for name in ("same", "other"))
    assert (by_key(same), {part["is_estimate"] for part in same}) == (EXACT, {False})
    assert (by_key(other), {part["is_estimate"] for part in other}) == ({k: 2 * n for k, n in EXACT.items()}, {True})


def test_no_image_is_sent_to_be_counted(bench, backend):
    backend.reply = counting
    bench.put(request(user([{"type": "text", "text": words(90)}, IMAGE]), tools=[]), text_reply(usage=usage(592, 2)))
    parts = explained(bench, "--backend", backend.url)["prompt"]
    assert [tuple(part.values()) for part in parts] == [
        ("user", None, 90, False),
        ("image", None, 500, True),
        ("template", None, 2, False),
    ]
    assert not any(b"QUJD" in received.body for received in backend.received)


def test_a_backend_that_cannot_count_leaves_estimates_and_one_that_is_down_is_an_error(bench, backend, monkeypatch):
    bench.put(request(*HISTORY), text_reply(usage=usage(5000, 2)))
    monkeypatch.setenv("TACHOGRAPH_BACKEND", backend.url)
    estimates = explained(bench)["prompt"]
    assert backend.received == []

    for server, reason in (("ollama", "Ollama is not known to render"), ("llama.cpp", "answered HTTP 404: no route")):
        backend.reply = answering(ROUTES[server])
        done = cli("explain", "--json", "--backend", backend.url, "--captures", bench.folder, status=0)
        assert (json.loads(done.stdout)["prompt"], reason in done.stderr) == (estimates, True)
    done = cli("explain", "--backend", f"http://127.0.0.1:{reserved_port()}", "--captures", bench.folder)
    assert (done.returncode != 0, "cannot be reached" in done.stderr) == (True, True)
