"""What other agents' results say of their calls. The forms and their readings are model-labelled."""

import pytest

from captures.exchange import Ending
from captures.recording import record
from tachograph.views.session_view import headline
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.wire import call, call_reply, called, request, result, said, system, text_reply, user

OPENING = [system("It is Monday."), user("Find Dune")]
RETRY = "\nNow let's retry: take care not to repeat previous errors! Try another way.\n"
LEAK = '<tool_call>{"name": "find_book", "arguments": {"title": "Dune"}}</tool_call>'
both_ways = pytest.mark.parametrize("session", [None, "named"])

FAILURES = [
    "File not found: /work/a.txt\n\nDid you mean one of these?\n/work/b.txt",
    "Could not find oldString in the file.",
    "The arguments provided to the tool are invalid: Model tried to call unavailable tool 'x'.",
    "The read tool was called with invalid arguments: [\n{}\n].",
    "ENOENT: no such file or directory, open 'a'",
    "The tool call returned the following error:\n-32603: locked",
    "unsupported call: run",
    "failed to parse function arguments: missing field `command`",
    "Exit code: 2\nWall time: 0.1 seconds\nOutput:\n",
    "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n",
    {"output": "no", "metadata": {"exit_code": 1}},
    "1 validation error:\n[]\n\nFix the errors and try again.",
    "An error occurred while running the tool. Please try again.",
]
SUCCESSES = [
    "Wrote file successfully.",
    "<path>/work/log</path>\n<type>file</type>\n<content>\n1: File not found: x\n</content>",
    "Exit code: 0\nWall time: 0.1 seconds\nOutput:\nfailed: 0",
    {"output": "", "metadata": {"exit_code": 0}},
    {"shelf": 4},
]


@pytest.mark.parametrize(
    ("texts", "if_valid", "if_invalid", "is_unread"),
    [
        (FAILURES, "failed", "failed", False),
        (SUCCESSES, "ok", "repaired", False),
        (["Shelf 4", ""], "ok", "failed", True),
        (["That shelf cannot be reached", {"detail": "Not Found"}, "{'error': 'no'}"], "unknown", "failed", True),
    ],
)
def test_a_call_is_repaired_only_on_evidence(bench, texts, if_valid, if_invalid, is_unread):
    calls = [call(id="valid"), call(arguments={}, id="invalid")]
    for number, text in enumerate(texts):
        bench.put(request(*OPENING), call_reply(*calls), session := f"s{number}")
        bench.put(request(*OPENING, called(*calls), result(text, "valid"), result(text, "invalid")), session=session)
        facts = bench.overview(session)
        assert ([made.status for made in facts.calls], facts.unread_results) == ([if_valid, if_invalid], is_unread), (
            text
        )
        assert any("could not be read" in line for line in headline(facts)) == is_unread
        assert any("good result" in line for line in facts.strengths) == (texts is SUCCESSES)


@pytest.mark.parametrize(
    ("tool", "text", "passes"),
    [
        ("bash", "3 passed, 0 failed", True),
        ("bash", "", True),
        ("bash", "a1b2c3 Reject invalid input\nd4e5f6 Add the missing test", True),
        ("glob", "/work/invalid.py\n/work/missing.py", True),
        ("find_book", "Shelf 4", True),
        ("bash", "/bin/bash: line 1: pytset: command not found", False),
        ("bash", "collected 900 items\n" + ".\n" * 2000 + "== 1 failed, 899 passed ==", False),
        ("find_book", "That shelf cannot be reached", False),
        ("terminal", '<persisted-output>\n{"output": "a", "exit_co', False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_check_passes_no_cap_that_a_result_in_doubt_could_break(bench, tool, text, passes):
    bench.put(request(*OPENING, called(call(tool)), result(text)), session="s")
    done = cli("check", "s", "--max-errors", "0", "--captures", bench.folder)
    assert (done.returncode, "1 call may have failed" in done.stdout) == ((0, False) if passes else (3, True))
    assert cli("check", "s", "--max-errors", "1", "--captures", bench.folder).returncode == 0


def test_a_shell_without_its_exit_code_is_unknown_and_check_says_so(bench):
    bench.put(request(*OPENING, called(call("bash")), result("3 tests ran")), session="s")
    assert (bench.statuses(), bench.overview().verdict.state) == (["unknown"], "neutral")
    assert "1 tool result had no status" in cli("check", "s", "--max-errors", "0", "--captures", bench.folder).stdout


@both_ways
def test_results_that_smolagents_joins_into_the_users_message(bench, session):
    error = f"\nError:\nError executing tool 'find_book' with arguments {{}}: KeyError{RETRY}"
    listing = "Calling tools:\n[{'id': 'c2', 'type': 'function', 'function': {'name': 'find_book', 'arguments': {}}}]"
    start = [OPENING[0], user("Find Dune" + 2 * error), said(listing)]
    histories = [OPENING, [OPENING[0], user("Find Dune" + error)], start[:2]]
    histories += [[*start, user("Observation:\nShelf 4")], [*start, user("Observation:\nShelf 4" + error)]]
    for number, history in enumerate(histories):
        bench.put(request(*history), call_reply(call(id=f"c{number}")), session)
    assert bench.statuses() == ["failed", "failed", "ok", "failed", "unknown"]
    assert (bench.session().errors, bench.overview().unread_results) == (3, 0)


@both_ways
@pytest.mark.parametrize(
    ("answer", "statuses"),
    [
        ([said(LEAK), user('<tool_response>\n{"shelf": 4}\n</tool_response>')], ["ok"]),
        ([said(LEAK), user('Observation: {"error": "no"}')], ["failed"]),
        (
            [said(LEAK), user("[find_book for 'Dune'] Result:\nThe tool execution failed with the following error:")],
            ["failed"],
        ),
        ([said(LEAK), result({"shelf": 4})], ["ok"]),
        ([called(call()), result({"shelf": 4})], ["ok"]),
        ([said(LEAK), user("Why did you stop?")], []),
        ([said(LEAK), user("[ERROR] You did not use a tool in your previous response!")], []),
        ([said(LEAK), user(f"Error:\nError while parsing tool call from model output{RETRY}")], []),
    ],
)
def test_a_call_written_as_text_is_no_leak_if_the_agent_ran_it(bench, session, answer, statuses):
    first = bench.put(request(*OPENING), text_reply(LEAK), session)
    for _ in range(2):
        bench.put(request(*OPENING, *answer), session=session)
    assert bench.statuses(first.session) == statuses
    assert ("leaked_call" in bench.session(first.session).findings) == (not statuses)


def test_an_agent_that_has_run_one_is_expected_to_run_the_next(bench):
    history = [system("Call the <tools> as text."), user("Go"), said(LEAK), user("<tool_response>ok</tool_response>")]
    reply = text_reply('[TOOL_CALLS]find_book[ARGS]{"title": "Dune"}')
    assert bench.put({"model": "m", "stream": True, "messages": history}, reply).findings == []


def test_nor_if_its_result_comes_before_the_reply_is_stored(bench):
    lingering = exchange_of(request(*OPENING), text_reply(LEAK), ending=None)
    record(bench.store, lingering)
    bench.put(request(*OPENING, said(LEAK), user("<tool_response>ok</tool_response>")))
    lingering.ending = Ending.COMPLETE
    record(bench.store, lingering)
    assert (bench.statuses(), bench.session().findings) == (["ok"], {})


def test_the_cap_holds_for_results_in_the_users_role(serve, backend):
    proxy, history = serve("--max-errors", "0"), list(OPENING)
    backend.reply = call_reply()
    assert proxy.send(request(*history), path="/s/one/v1/chat/completions").status == 200
    proxy.exchanges()
    history += [called(call()), user("Error executing tool 'find_book': no shelf")]
    assert proxy.send(request(*history), path="/s/one/v1/chat/completions").status == 422
