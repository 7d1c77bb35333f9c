import asyncio
import json
import random
import signal
import subprocess

import pytest

from captures.apis import CHAT, api_of
from captures.checks.history import check_history
from captures.exchange import Ending
from replay.kinds.shrink.search import Search
from replay.kinds.shrink.symptom import Symptom
from replay.results.failure import error_pattern
from tests.support.apis import CALLERS, COMPLETIONS
from tests.support.backend import HANG, document
from tests.support.command import cli, cli_json
from tests.support.processes import COMMAND, eventually
from tests.support.wire import call, call_reply, called, request, result, said, system, text_reply, tool, user

KEY = "sk-" + "madeup4Tq9" * 4
FAILURE = Symptom("backend_error", "boom", "boom")


def prose(chooser, words):
    return " ".join(chooser.choices(["tide", "lamp", "harbour", "north", "shelf", "paper", "window"], k=words))


def long_history(chooser):
    history, needed = [system(prose(chooser, 900)), user(prose(chooser, 60))], chooser.randrange(8)
    for turn in range(20):
        calls = [call(arguments={"title": prose(chooser, 12)}, id=f"c{turn}{side}") for side in "ab"]
        texts = [prose(chooser, 50), f"{prose(chooser, 40)} {'TRIGGER' if turn == needed else ''} {prose(chooser, 40)}"]
        history += [called(*calls), *(result(text, made["id"]) for text, made in zip(texts, calls, strict=True))]
    return [*history, said("Found."), user(prose(chooser, 30))]


def large_request(chooser):
    names = [*(f"tool_{number}" for number in range(24)), "needed_tool"]
    chooser.shuffle(names)
    schemas = ({f"p{n}": {"type": "string", "description": prose(chooser, 30)} for n in range(5)} for _ in names)
    return request(*long_history(chooser), tools=[tool(n, s, ["p0"]) for n, s in zip(names, schemas, strict=True)])


def has_cause(body):
    return "needed_tool" in json.dumps(body.get("tools")) and "TRIGGER" in json.dumps(body["messages"])


def searched(api, body, fails, budget=300):
    async def send(candidate):
        return [FAILURE] if fails(candidate) else []

    search = Search(api, body, FAILURE, budget, send)
    asyncio.run(search.run())
    return search


@pytest.mark.parametrize("without_its_cause", [0, 0.1])
def test_60_kb_that_fail_four_times_in_five_shrink_to_under_5_percent(without_its_cause):
    for seed in range(20):
        body = large_request(chooser := random.Random(seed))
        search = searched(CHAT, body, lambda b, c=chooser: c.random() < (0.8 if has_cause(b) else without_its_cause))
        before, after = len(json.dumps(body)), len(json.dumps(search.best.body))
        assert before > 60_000 and after < 0.05 * before and search.sent <= 300, seed
        assert has_cause(search.best.body) and search.best.is_confirmed and search.best.tries == 10, seed


@pytest.mark.parametrize("speaker", CALLERS)
def test_in_each_api_a_call_stays_with_its_result(speaker):
    api, body = api_of("POST", speaker.path), speaker.request(*long_history(random.Random(1)))

    def fails(candidate):
        read = api.read_request(candidate)
        assert not list(check_history(read))
        assert all(made.parsed_arguments() is not None for message in read.messages for made in message.calls)
        return "set_lamp" in read.tools and any("TRIGGER" in message.text for message in read.messages)

    small = api.read_request(searched(api, body, fails).best.body)
    assert [(m.role, m.text.strip()) for m in small.messages] == [("assistant", ""), ("tool", "TRIGGER")]
    assert [(one.name, one.schema["properties"], one.schema["required"]) for one in small.tools.values()] == [
        ("set_lamp", {}, [])
    ]


def test_a_bare_prompt_shrinks_by_its_words():
    body = {"prompt": f"{prose(random.Random(0), 500)} TRIGGER and more"}
    search = searched(api_of("POST", COMPLETIONS.path), body, lambda candidate: "TRIGGER" in candidate["prompt"])
    assert search.best.body == {"prompt": " TRIGGER"}


@pytest.mark.parametrize("budget", [1, 7, 40])
def test_the_budget_holds(budget):
    search = searched(CHAT, large_request(random.Random(0)), has_cause, budget)
    assert search.sent <= budget and search.ran_out and search.best.is_confirmed and has_cause(search.best.body)


def test_an_error_is_known_by_its_status_and_words():
    def error(message):
        return Symptom("backend_error", message, error_pattern(message))

    recorded = error("HTTP 500: Failed to parse input at 12: tide")
    assert recorded.among([error("HTTP 500: Failed to parse input at 7: tide")])
    assert not recorded.among([error("HTTP 400: Failed to parse input at 12: tide"), error("HTTP 500: No slot")])
    quoting = [[error(f"HTTP 500: Failed to parse input at 3: {word}")] for word in ("lamp", "shelf")]
    assert recorded.loosened(quoting).marks == "HTTP 500: Failed to parse input at #: "
    assert recorded.loosened([quoting[0], quoting[0]]) is None


def refusal(message):
    return document({"error": {"message": message}}, 500)


def posted(backend):
    return [received for received in backend.received if received.path == CHAT.path]


@pytest.fixture
def failed(serve, backend):
    """Records one turn on `backend`, which gives each request the steps that `answer` has for its body."""

    def record(body, answer):
        backend.reply = lambda received: answer(received.json) if received.path == CHAT.path else document({}, 404)
        proxy = serve()
        proxy.send(body)
        proxy.exchanges()
        backend.received.clear()

    return record


def test_the_command_writes_a_masked_script_that_fails_in_the_same_way(failed, backend, captures, tmp_path):
    chooser, body = random.Random(1), large_request(random.Random(0))
    body["messages"] = json.loads(json.dumps(body["messages"]).replace("TRIGGER", f"TRIGGER {KEY}"))

    def answer(sent):
        if not (has_cause(sent) and ("[masked]" in str(sent) or KEY in str(sent))):
            return refusal("another fault")
        return refusal(f"grammar failed at {len(str(sent))}") if chooser.random() < 0.8 else text_reply()

    failed(body, answer)
    found = cli_json("shrink", "last", "--turn", 1, "-o", tmp_path / "bug.sh", "--captures", captures)

    assert (found["finding"], found["reproduced"]["of"], found["is_confirmed"]) == ("backend_error", 10, True)
    assert found["requests_sent"] == len(posted(backend)) <= 300 and found["bytes_after"] < 0.05 * found["bytes_before"]
    assert [sent.json for sent in posted(backend)[-10:]] == [found["request"]] * 10 and has_cause(found["request"])
    assert f"'{posted(backend)[-1].body.decode()}'" in (tmp_path / "bug.sh").read_text()
    assert not any(KEY.encode() in sent.body for sent in backend.received)
    assert "HTTP 500: grammar failed at" in (tmp_path / "bug.md").read_text()
    assert len(cli_json("sessions", "--captures", captures)) == 1


def test_a_cut_tool_makes_no_unknown_tool_and_the_users_file_stays(failed, captures, tmp_path):
    def answer(sent):
        return call_reply(call("fetch_novel" if "TRIGGER" in str(sent) else "find_book"))

    failed(request(user("TRIGGER"), said("Yes."), user("Go on")), answer)
    (tmp_path / "bug.md").write_text("My notes")
    found = cli_json("shrink", "last", "--turn", 1, "-o", tmp_path / "bug.sh", "--captures", captures)
    assert (found["finding"], found["request"]["messages"]) == ("unknown_tool", [user("TRIGGER")])
    assert (tmp_path / "bug.md").read_text() == "My notes"


def test_a_failure_that_does_not_come_back_and_a_bundle_from_elsewhere(failed, backend, captures, tmp_path):
    errors = iter(["first fault"])
    failed(request(), lambda _: refusal(next(errors, "second fault")))
    cli("export", "last", "-o", tmp_path / "one.tacho", "--captures", captures, status=0)
    cli("import", tmp_path / "one.tacho", "--captures", tmp_path / "other", status=0)
    shrink = ("shrink", "last", "--turn", 1, "-o", tmp_path / "bug.sh", "--max-requests", 8, "--captures")
    key = {"TACHOGRAPH_BACKEND_KEY": "made-up"}

    assert "give --backend URL" in cli(*shrink, tmp_path / "other", env=key, status=2).stderr and not backend.received
    told = cli(*shrink, captures, env=key, status=1).stderr
    assert "did not come back in 6 tries" in told and "second fault (6×)" in told and not (tmp_path / "bug.sh").exists()
    cli(*shrink, tmp_path / "other", "--backend", backend.url, env=key, status=1)
    assert [sent.headers["Authorization"] for sent in posted(backend)] == [None] * 6 + ["Bearer made-up"] * 6


def test_ctrl_c_keeps_the_best_so_far(failed, backend, captures, tmp_path):
    failed(request(user("one"), said("two"), user("three")), lambda s: refusal("boom") if s["messages"][2:] else [HANG])
    words = ["shrink", "last", "--turn", "1", "-o", tmp_path / "bug.sh", "--json", "--captures", str(captures)]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as process:
        try:
            eventually(lambda: any(len(sent.json["messages"]) < 3 for sent in posted(backend)), 60)
        finally:
            process.send_signal(signal.SIGINT)
        found = json.load(process.stdout)
    assert (process.returncode, found["status"], found["is_confirmed"]) == (130, "interrupted", False)
    assert "tools" not in found["request"] and "not confirmed" in (tmp_path / "bug.sh").read_text()


def test_ctrl_c_before_any_failure_is_no_verdict(failed, backend, captures):
    answers = iter([refusal("boom")])
    failed(request(), lambda _: next(answers, [HANG]))
    words = ["shrink", "last", "--turn", "1", "--captures", str(captures)]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: posted(backend), 60)
        finally:
            process.send_signal(signal.SIGINT)
        told = process.stderr.read()
    assert (process.returncode, "ended after 0 tries, before backend_error came back" in told) == (130, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ending": Ending.CLIENT_LEFT}, "a timeout cannot be shrunk"),
        ({"ending": Ending.UNREACHABLE, "connect_ns": None, "made_by_proxy": True}, "never reached a backend"),
    ],
)
def test_what_cannot_be_shrunk_is_named(bench, fields, words):
    bench.put(request(), [], **fields)
    assert words in cli("shrink", "last", "--turn", 1, "--captures", bench.folder, status=2).stderr
