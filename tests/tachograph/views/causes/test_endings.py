"""What ended a run, and the cause that each finding, stop and outcome gets."""

import pytest

from captures.checks.finding import KINDS, found
from captures.exchange import Ending, Stop
from captures.servers.refusals import Problem
from captures.sessions import limits
from captures.sessions.records import CheckResult, ExpectedFile, Outcome
from tachograph.views.causes import FINDERS, causes_in, findings, outcomes, stops
from tachograph.views.causes.scope import Scope
from tests.support.command import cli_json
from tests.support.talk import HERMES, Talk
from tests.support.wire import ROLE, call, call_reply, content, result, usage

STOP_CODES = {*limits.CUT_CODES, *limits.SESSION_CODES, limits.NO_COUNT, limits.NO_TEMPERATURE}
LEAK = '<tool_call>{"name": "terminal", "arguments": {"command": "ls"}}</tool_call>\n\n'


def test_every_kind_of_finding_stop_and_outcome_has_a_cause_and_a_fix(bench):
    own_finders = {find.__module__.rpartition(".")[2] for find in FINDERS}
    assert set(KINDS) - own_finders == set(findings.FIXES)
    assert (set(stops.FIXES), set(outcomes.PROBLEMS)) == (STOP_CODES, set(Problem))
    Talk(bench).turn()
    changes = {kind: {"findings": [found(kind, "it happened")]} for kind in findings.FIXES}
    changes |= {one: {"outcome": one} for one in set(Outcome) - {Outcome.OK, Outcome.STOPPED}}
    changes = [*changes.items(), *((code, {"outcome": "stopped", "stop": Stop(code, "why")}) for code in STOP_CODES)]
    for kind, fields in changes:
        facts = bench.overview()
        for name, value in fields.items():
            setattr(facts.turns[0], name, value)
        (cause,) = causes_in(Scope(facts))
        assert (cause.kind, cause.turns) == (kind, [1])
        assert (len(cause.message) > 15, len(cause.fix) > 30, "{" in cause.fix) == (True, True, False), cause


# A status, the words that come with it, and what the fix must name.
ERRORS = [
    (400, {"error": {"message": "too much for the context size", "type": "exceed_context_size_error"}}, "-c (ctx-size"),
    (500, {"error": "model requires more system memory (9.1 GiB) than is available (6.0 GiB)"}, "`ollama ps`"),
    (500, {"error": "llama runner process has terminated: exit status 2"}, "journalctl -u ollama"),
    (400, {"error": "registry.ollama.ai/library/tiny:latest does not support tools"}, "`ollama show`"),
    (404, {"error": 'model "tiny" not found, try pulling it first'}, "`ollama pull`"),
    (400, '"auto" tool choice requires --enable-auto-tool-choice to be set', "Start vLLM with"),
    (400, "max_tokens=65536 cannot be greater than max_model_len=64000", "model.max_tokens in Hermes"),
    (400, "The maximum context length is 65536 tokens, not 77536 (12000 in the messages, 65536 more)", "--max-tokens"),
    (400, "The maximum context length is 8192 tokens, not 12100 (12000 in the messages, 100 more)", "context_length"),
    (500, "Jinja Exception: System message must be at the beginning.", "own chat template"),
    (400, "Failed to initialize samplers: failed to parse grammar", "leave that tool out"),
    (503, "Loading model", "once the server is ready"),
    (401, "Who are you?", "TACHOGRAPH_BACKEND_KEY"),
    (429, "Later", "at once"),
    (504, "Gateway Time-out", "read timeout"),
    (404, "Not Found", "base URL"),
    (500, "Something odd", "tachograph shrink s --turn 1"),
]


@pytest.mark.parametrize(("status", "error", "remedy"), ERRORS)
def test_a_backends_error_comes_in_its_own_words_with_that_servers_remedy(bench, status, error, remedy):
    (cause,) = Talk(bench, prompt=HERMES).refused(status, error).exits(1).causes
    words = error if isinstance(error, str) else error["error"]
    assert (cause.kind, cause.ended_run) == ("backend_error", True)
    assert (words if isinstance(words, str) else words["message"]) in cause.message
    assert remedy in cause.fix


def test_what_ended_the_run_comes_before_what_cost_more(bench):
    talk = Talk(bench).runs("make", pause=60).refused(500, "no").refused(500, "no")
    assert talk.told == [("backend_error", [2, 3], 0.2), ("slow_tool", [1], 60)]


def test_what_the_run_recovered_from_did_not_end_it(bench):
    talk = Talk(bench).refused(500, "no").turn(text=LEAK).says("Call it").runs("make", pause=60).turn()
    assert [(cause.kind, cause.ended_run) for cause in talk.causes] == [
        ("slow_tool", False),
        ("leaked_call", False),
        ("backend_error", False),
    ]


def test_a_leak_ends_the_run_and_the_missing_file_follows_from_it(bench):
    talk = Talk(bench, server="vllm").turn(text=LEAK).exits(0, [ExpectedFile("out.md", "missing")])
    assert [(cause.kind, cause.ended_run) for cause in talk.causes] == [("leaked_call", True), ("expected_file", False)]
    assert "--tool-call-parser" in talk.causes[0].fix


def test_a_prompt_that_was_cut_comes_before_the_leak_that_follows_from_it(bench):
    talk = Talk(bench, server="ollama").says(" ".join(f"word{n}" for n in range(2000))).turn(text=LEAK)
    assert [(one.kind, one.ended_run) for one in talk.causes] == [("context_truncated", True), ("leaked_call", False)]
    assert "OLLAMA_CONTEXT_LENGTH" in talk.causes[0].fix


@pytest.mark.parametrize(("words", "remedy"), [("cannot reach", "Start the server"), ("got no reply from", "crashed")])
def test_a_server_that_is_down_is_told_from_one_that_hangs_up(bench, words, remedy):
    error = f"{words} the backend at http://127.0.0.1:9: it closed the connection"
    (talk := Talk(bench)).send([b"{}"], [0.1], status=502, made_by_proxy=True, ending=Ending.UNREACHABLE, error=error)
    assert remedy in talk.causes[0].fix


def test_a_broken_call_that_is_asked_for_again_and_again_ends_the_run(bench):
    talk = Talk(bench)
    for _ in range(3):
        talk.send(call_reply(call("terminal", "{'command': 1}")), [0.1, 0.2, 1.2])
    assert (talk.told, talk.causes[0].ended_run) == ([("invalid_json", [1, 2, 3], 3)], True)


def test_a_reply_that_fills_the_context_is_not_blamed_on_max_tokens(bench):
    talk = Talk(bench).has_slots(1, 4096).turn(end={"finish": "length", "usage": usage(4076, 20)})
    (cause,) = talk.causes
    assert (cause.kind, cause.ended_run, "-c" in cause.fix, "--max-tokens" in cause.fix) == (
        "token_limit",
        True,
        True,
        False,
    )


def test_a_refusal_of_a_broken_history_gets_the_fix_for_that(bench):
    talk = Talk(bench)
    talk.messages.append(result("stray"))
    ended, finding = talk.refused(400, "Bad request").causes
    assert (ended.kind, finding.kind, ended.fix) == ("backend_error", "bad_history", finding.fix)


def test_a_reply_that_breaks_off_says_how_far_it_came(bench):
    (talk := Talk(bench)).send([ROLE, content("a"), content("b")], [1, 2, 3], ending=Ending.BROKEN)
    assert (talk.told, talk.causes[0].evidence) == ([("truncated", [1], 3)], ["Turn 1 had sent ~2 tokens in 3.00 s."])


def test_a_cap_lists_what_it_counted(bench):
    talk = Talk(bench).turn(("terminal", {"command": "a"}, {"exit_code": 1, "output": "no such thing"}))
    stop = Stop("error_cap", "1 tool error, and --max-errors is 0")
    talk.refused(422, stop.message, stop=stop, ending=Ending.STOPPED, made_by_proxy=True, connect_ns=None)
    cause = talk.causes[0]
    assert (cause.kind, cause.ended_run, cause.seconds) == ("error_cap", True, None)
    assert ("Turn 1: terminal failed" in cause.evidence[0], "tachograph reset s" in cause.fix) == (True, True)


def test_a_command_that_is_killed_in_a_tool_names_the_tool(bench):
    (cause,) = Talk(bench).runs("npm run dev", pause=0).exits(143, after=60).causes
    assert (cause.kind, cause.ended_run) == ("exit_status", True)
    assert cause.evidence == [
        "Turn 1 called terminal `npm run dev`, and no result came in the 60.0 s until the command ended."
    ]


def test_a_failed_check_is_what_ended_a_run_that_answered(bench):
    (cause,) = Talk(bench).turn().exits(check=CheckResult("failed", 1, output="2 tests failed")).causes
    assert (cause.kind, cause.ended_run, "2 tests failed" in cause.message) == ("check_failed", True, True)


def test_a_deadline_is_what_ended_a_command_in_the_middle_of_a_reply(bench):
    (talk := Talk(bench)).send([ROLE, content("a")], [1, 2], ending=Ending.CLIENT_LEFT)
    causes = talk.exits(137, stop=Stop("timeout", "--timeout is 60")).causes
    assert [(one.kind, one.message) for one in causes if one.ended_run] == [
        ("timeout", "Stopped by tachograph: --timeout is 60.")
    ]


def test_a_fix_names_a_session_by_its_label_or_else_by_a_short_id(bench):
    Talk(bench, "0123456789abcdef").refused(500, "Something odd")
    for words, name in (([], "do-the-work"), (["--redact"], "01234567")):
        (cause,) = cli_json("explain", *words, "--captures", bench.folder)["causes"]
        assert f"tachograph shrink {name} --turn 1" in cause["fix"]
