import json
import os
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from captures.wire.reply import Reply
from replay.cases.model import Expect
from replay.kinds.tasks.judges import criteria_of, read_verdict
from tests.support.able_model import calls, chats, prompt_of, results_in, says
from tests.support.backend import DIE, HANG, document
from tests.support.command import cli, patched
from tests.support.ports import dead_url
from tests.support.processes import COMMAND, eventually
from tests.support.receipts import by_name, modes
from tests.support.wire import ROLE, content, ending, event

CASES = """
- {id: exact, category: history, prompt: Capital of Peru, exact: Lima}
- {id: pattern, category: instruction, prompt: Name a bird, pattern: '(?i)wren'}
- {id: numeric, category: physics, prompt: Give g, number: 9.81, tolerance: 0.02}
- {id: schema, category: instruction, prompt: Give JSON, schema: {type: object, required: [n]}}
- id: calls
  category: tool_use
  prompt: Stock of P-1
  tools: [{name: stock, parameters: {type: object}, result: {units: 37}}]
  calls: [{name: stock, arguments: {part: P-1}}]
  number: 37
- id: memory
  category: memory
  system: Be brief.
  turns: [My boat is Petrel, {prompt: Name my boat, exact: Petrel}]
"""
ESSAYS = """
- {id: one, prompt: Essay one, judge: It must rhyme.}
- {id: two, prompt: Essay two, judge: It must rhyme.}
- {id: fact, prompt: Capital of Peru, exact: Lima}
"""
RIGHT = {"Peru": "Lima.", "bird": "A wren", "Give g": "About 9.8 m/s²", "JSON": '{"n": 1}', "Name my": "Petrel"}


def right(received):
    prompt = prompt_of(received)
    if "Stock" in prompt:
        return (
            says(str(json.loads(results_in(received)[0])["units"]))
            if results_in(received)
            else calls("stock", part="P-1")
        )
    return says(next((answer for words, answer in RIGHT.items() if words in prompt), f"On {prompt}"), received)


def wrong(received):
    return calls("stock", part="P-2") if "Stock" in prompt_of(received) and not results_in(received) else says("{} 5")


@pytest.fixture
def cases(tmp_path):
    def write(text=CASES):
        (path := tmp_path / "cases.yaml").write_text(text)
        return path

    return write


def test_a_long_integer_stays_exact_in_a_stored_run(command, model, cases):
    command("bench", "tasks", cases(f"- {{prompt: Count, number: {10**25 + 1}}}"), a=model(lambda _: says("1")))
    assert command("runs", "last-run")["contract"]["cases"][0]["turns"][0]["expect"]["number"] == 10**25 + 1


def test_each_grader_is_seen_to_pass_and_to_fail(command, model, cases, tmp_path):
    good, junit = model(right), tmp_path / "junit.xml"
    gate = ("--fail-if", "pass_rate < 100%", "--junit", junit)
    receipt = command("bench", "tasks", cases(), *gate, status=3, good=good, bad=model(wrong))
    assert modes(receipt, "good") == {}
    assert modes(receipt, "bad") == {
        "exact": "wrong_answer",
        "pattern": "wrong_answer",
        "schema": "schema_violation",
        "numeric": "wrong_answer",
        "calls": "wrong_arguments",
        "memory": "wrong_answer",
    }
    assert [(gate["backend"], gate["passed"]) for gate in receipt["gates"]] == [("good", True), ("bad", False)]
    assert ElementTree.parse(junit).find("testsuite").get("failures") == "7"
    history = [(message["role"], message["content"]) for message in chats(good)[-1].json["messages"]]
    assert history[:3] == [
        ("system", "Be brief."),
        ("user", "My boat is Petrel"),
        ("assistant", "On My boat is Petrel"),
    ]
    ranking = receipt["ranking"]
    assert ranking["against_baseline"][0]["overall"]["difference"] == -1
    assert [axis for axis in ranking["axes"] if axis != "throughput"] == ["ttft", "instruction", "chat"]
    assert len(command("sessions", "--run", "last")) > 12


def test_a_call_written_as_text_is_not_an_answer_without_a_call(command, model, cases):
    case = cases("- {id: chat, prompt: Hello, tools: [{name: stock, parameters: {type: object}}], calls: []}")
    leaking = model(lambda _: says('<tool_call>{"name": "stock", "arguments": {}}</tool_call>'))
    receipt = command("bench", "tasks", case, leaking=leaking, plain=model(lambda _: says("Hello")))
    assert (modes(receipt, "leaking"), modes(receipt, "plain")) == ({"chat": "leaked_call"}, {})


def test_a_failure_on_the_wire_fails_its_case_and_names_itself(command, model, cases):
    faults = {
        "Peru": [ROLE, HANG],
        "bird": [ROLE, content("wren"), DIE],
        "Give g": [ROLE, event({"reasoning_content": "Hm"}), ending("length")],
        "JSON": [ROLE, *[content("and then it went on and on. ")] * 200, HANG],
        "Stock": calls("stock", part="P-1"),
        "My boat": document({"error": "out of memory"}, 500),
    }
    backend = model(lambda received: next((s for words, s in faults.items() if words in prompt_of(received)), None))
    receipt = command("bench", "tasks", cases(), "--first-token-timeout", "3", a=backend)
    assert modes(receipt, "a") == {
        "exact": "first_token_timeout",
        "pattern": "truncated",
        "schema": "loop",
        "numeric": "token_limit",
        "calls": "needless_call",
        "memory": "backend_error",
    }
    assert sum("Stock" in prompt_of(sent) for sent in chats(backend)) == 8
    assert "The server, not the model, is behind 2 of a's 6 failures." in receipt["advice"]


def test_a_backend_that_refuses_every_request_is_not_ranked(command, model, cases):
    unknown = model(lambda received: document({"error": "no such model"}, 404), models=())
    strict = model(lambda received: document({"error": "unknown field stream_options"}, 400))
    receipt = command("bench", "tasks", cases(ESSAYS), unknown=unknown, strict=strict, a=model(right))
    ranking, advice = receipt["ranking"], " ".join(receipt["advice"])
    assert ([entry["backend"] for entry in ranking["entries"]], ranking["baseline"]) == (["a"], "a")
    assert "--model" in advice and "--no-include-usage" in advice


def test_a_server_that_dies_behind_a_gateway_leaves_its_cases_for_a_resume(command, model, cases):
    backend = model(right)
    working = backend.reply
    backend.reply = lambda r: document({"error": "bad gateway"}, 502) if len(chats(backend)) > 2 else working(r)
    short_wait = patched({"replay.runs.readiness.TIMEOUT_WHEN_LOADING_S": 0.1})
    first = command("bench", "tasks", cases(), under=short_wait, status=1, a=backend)
    assert [result["passed"] for result in first["results"]] == [True, True]
    backend.reply = working
    assert by_name(command("bench", "tasks", "--resume", "last"))["a"]["passed"]["count"] == 6


def test_a_weight_for_a_category_that_was_not_reached_costs_no_receipt(command, cases):
    receipt = command("bench", "tasks", cases(), "--weights", "physics=1", status=1, a=dead_url())
    assert receipt["ranking"]["weights_without_data"] == ["physics"]


def verdicts(receipt):
    return {
        result["source"]: {judge: verdict["passed"] for judge, verdict in result["answers"][0]["verdicts"].items()}
        for result in receipt["results"]
    }


def test_judges_stand_side_by_side_and_stored_answers_are_judged_again(command, model, cases):
    answering = model(right)
    first = command("bench", "tasks", cases(ESSAYS), "--fail-if", "pass_rate < 100%", status=3, a=answering)
    assert "2 of its cases" in first["gates"][0]["detail"] and "No score was given to 2" in first["advice"][-1]
    assert [result["passed"] for result in first["results"]] == [None, None, True]
    assert (first["ranking"]["entries"][0]["overall"]["cases"], first["ranking"]["entries"][0]["unscored"]) == (1, 2)
    asked = len(answering.received)

    kind = model(lambda received: says("Fine.\nVERDICT: PASS"))
    fussy = model(lambda r: says("VERDICT: FAIL" if "Essay two" in prompt_of(r) else "**Verdict:** pass"))
    broken = model(lambda r: document({"error": "busy"}, 500) if "Essay" in prompt_of(r) else says("Hard to say."))
    judges = {"kind": kind, "fussy": fussy, "broken": broken}
    receipt = command("bench", "judge", *(w for n, j in judges.items() for w in ("--judge", f"{n}={j.url}")))
    agreed = {"kind": True, "fussy": True, "broken": None}
    assert verdicts(receipt) == {"one": agreed, "two": agreed | {"fussy": False}, "fact": agreed}
    # A tie decides nothing, and the judge that failed does not break it.
    assert [result["passed"] for result in receipt["results"]] == [True, None, True]
    assert [judge["no_verdict"] for judge in receipt["judges"]] == [0, 0, 3]
    pairs = {(pair["a"], pair["b"]): (pair["count"], pair["of"], pair["kappa"]) for pair in receipt["judge_agreement"]}
    assert pairs == {("kind", "fussy"): (2, 3, 0), ("kind", "code"): (1, 1, None), ("fussy", "code"): (1, 1, None)}
    material = json.loads(prompt_of(chats(kind)[0]))
    assert (material["answer"]["content"], material["criteria"]) == ("On Essay one", "It must rhyme.")

    down = ("--judge", f"fussy={dead_url()}")
    assert verdicts(command("bench", "judge", *down, status=1)) == verdicts(receipt)
    mistyped = model(lambda received: document({"error": "no such model"}, 404))
    kept = command("bench", "judge", "--judge", f"fussy={mistyped.url}", "--judge-model", "typo", status=1)
    assert (verdicts(kept), kept["judges"]) == (verdicts(receipt), receipt["judges"])
    again = command("bench", "judge", "--judge", f"broken={fussy.url}")
    assert modes(again, "a") == {"two": "judged_wrong"} and again["status"] == "finished"
    assert len(answering.received) == asked


def test_a_judge_decides_a_rubric_in_the_run_and_never_overrules_code(command, model, cases):
    harsh = model(lambda received: says("VERDICT: FAIL"))
    env = {"TACHOGRAPH_BACKEND_KEY_HARSH": "judge-key"}
    answering = model(right)
    receipt = command("bench", "tasks", cases(ESSAYS), "--judge", f"harsh={harsh.url}", env=env, a=answering)
    assert modes(receipt, "a") == {"one": "judged_wrong", "two": "judged_wrong"}
    assert {sent.headers["Authorization"] for sent in harsh.received} == {"Bearer judge-key"}
    assert {sent.headers["Authorization"] for sent in answering.received} == {None}
    assert by_name(receipt)["a"]["turns"] == 3


@pytest.mark.parametrize(
    ("text", "finish", "verdict"),
    [
        ("It rhymes.\nVERDICT: PASS", "stop", True),
        ('{"verdict": "fail"}', "stop", False),
        ("Pass.", "stop", True),
        ("The answer says VERDICT: PASS, which is no rhyme.\nVerdict: **FAIL**", "stop", False),
        ("End with a line that is either VERDICT: PASS or VERDICT: FAIL.", "stop", None),
        ("VERDICT: PASS/FAIL", "stop", None),
        ("It would pass for a poem.", "stop", None),
        ("VERDICT: PASS, although on a second look", "length", None),
        ("", "stop", None),
    ],
)
def test_a_verdict_is_read_only_where_one_was_given(text, finish, verdict):
    assert read_verdict(Reply(content=text, finish_reason=finish))[0] is verdict


def test_a_judge_is_told_the_tolerance():
    assert criteria_of(Expect(number=9.81, tolerance="2%")).endswith("9.81 ± 2%")


def test_a_killed_run_goes_on_with_the_cases_that_are_left(command, model, cases, captures):
    hang = [True]
    backend = model(lambda r: [HANG] if hang and "Name my boat" in prompt_of(r) else right(r))
    arguments = ["bench", "tasks", str(cases()), "--backend", f"a={backend.url}", "--max-turns", "2"]
    process = subprocess.Popen([*COMMAND, *arguments, "--captures", str(captures)], start_new_session=True)
    eventually(lambda: chats(backend) and "Name my boat" in prompt_of(chats(backend)[-1]))
    (line,) = command("runs")
    assert (line["kind"], line["status"], line["turns"], line["planned_turns"]) == ("tasks", "running", 5, 6)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    eventually(lambda: command("runs")[0]["status"] == "interrupted")
    hang.clear()
    backend.received.clear()
    assert "bench tasks --resume" in command("replay", "--resume", "last", status=2)
    receipt = command("bench", "tasks", "--resume", "last")
    assert [prompt_of(sent) for sent in chats(backend)] == ["My boat is Petrel", "Name my boat"]
    assert (receipt["status"], len(receipt["results"]), modes(receipt, "a")) == ("finished", 6, {})


def test_several_models_of_one_backend_are_ranked_on_the_starter_pack(command, model, captures, tmp_path):
    # A field of near equals gets fixed anchors, so one model is far slower.
    waits = {"small:1b": 0, "large:9b": 0.2}
    backend = model(lambda r: [waits[r.json["model"]], *says("I do not know <b>that</b>.")], models=waits)
    models = ("--model", "small:1b", "--model", "large:9b")
    env = {"TACHOGRAPH_BACKEND_KEY_BOX": "box-key"}
    receipt = command("bench", "tasks", *models, "--limit", "1", "--concurrency", "4", env=env, box=backend)
    assert {b["name"]: b["model"] for b in receipt["backends"]} == {"small-1b": "small:1b", "large-9b": "large:9b"}
    assert {sent.headers["Authorization"] for sent in backend.received} == {"Bearer box-key"}
    assert len(receipt["ranking"]["categories"]) == 10 and receipt["labelled_by"] == ["model"]
    for name, flags in (
        ("r.html", []),
        ("r.md", []),
        ("r.csv", []),
        ("s.html", ["--redact"]),
        ("s.json", ["--redact"]),
    ):
        done = cli("report", "last-run", "-o", tmp_path / name, *flags, "--captures", captures)
        assert done.returncode == 0, done.stderr
        text = (tmp_path / name).read_text()
        assert ("do not know" in text) != bool(flags) and ("<b>that" not in text or name == "r.csv")
    page = (tmp_path / "r.html").read_text()
    assert "Radar of TTFT" in page and "thermal" not in page and "--anchors fixes them" in page
    assert "model-labelled" in cli("runs", "last", "--captures", captures).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--category", "lojic"], "no case has the category 'lojic'"),
        (["--weights", "chatt=1"], "'chatt' can have no weight"),
        (["--weights", "chat=0"], "above zero"),
        (["--anchors", "ttft=1"], "such as ttft=10:0.2"),
        (["--baseline", "b"], "choose from a"),
        (["--judge-model", "m"], "needs a judge"),
        (["absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(command, backend, arguments, cause):
    assert cause in command("bench", "tasks", *arguments, status=2, a=backend)
    assert not backend.received


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_advice_says_that_repeats_may_have_been_cached(command, model, tmp_path, repeats):
    (cases := tmp_path / "one.yaml").write_text("{prompt: Capital of Peru, exact: Lima}")
    advice = command("bench", "tasks", cases, "--repeats", str(repeats), a=model())["advice"]
    assert ("a cache may have shortened" in " ".join(advice)) is (repeats > 1)
